"""The `metaseed` command: one module a sub-command, and one place where failures become a sentence.

A sub-command is the function `command` of its module. The modules import nothing heavy at their
top, so that `--help` answers at once.
"""

import signal
import warnings
from collections.abc import Sequence
from importlib import import_module
from typing import Any

import typer

from metaseed.cli import process
from metaseed.cli.terminal import tell

COMMANDS = ("cluster", "predict", "optimizers", "compare", "check", "reproduce")
INTERRUPTED = 130  # the shell's status for Ctrl-C


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command on `arguments` (by default the process's own) and return its exit status."""
    if arguments is None:
        process.tune()
    # Being asked to end unwinds as Ctrl-C does, so that no half-written file stays behind.
    previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            _build_app()(args=arguments, prog_name="metaseed")
    except SystemExit as end:
        if end.code == INTERRUPTED:
            tell("Interrupted.")
        return int(end.code or 0)
    except KeyboardInterrupt:
        tell("Interrupted.")
        return INTERRUPTED
    except (ValueError, OSError, MemoryError, ImportError) as error:
        tell(f"Error: {_cause(error)}")
        return 1
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
    return 0


def _build_app() -> typer.Typer:
    app = typer.Typer(
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_root)
    for name in COMMANDS:
        app.command(name)(import_module(f"metaseed.cli.{name}").command)
    return app


def _root() -> None:
    """Cluster tables with K-means, and compare the optimizers that search for the centres."""


def _show_warning(message: Warning | str, *where: Any, **more: Any) -> None:
    tell(f"Warning: {message}")


def _cause(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.strerror}: {error.filename}" if error.filename else f"{error.strerror}."
    if isinstance(error, MemoryError):
        return f"Not enough memory. {error}".strip()
    return " ".join(str(error).split("\n")) or type(error).__name__
