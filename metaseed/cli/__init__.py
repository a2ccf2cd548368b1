"""The `metaseed` command: one module a sub-command, and one place where failures become a sentence.

A module has `add_options(parser)` and `command(given)`, which may return an exit status. It imports
nothing heavy at its top, so that `--help` answers at once.
"""

import signal
import sys
import warnings
from argparse import ArgumentError, ArgumentParser
from collections.abc import Sequence
from importlib import import_module
from typing import Any, NoReturn

import metaseed
from metaseed._files import ENDING_SIGNALS
from metaseed.cli import process
from metaseed.cli.terminal import show, tell

COMMANDS = ("cluster", "predict", "optimizers", "compare", "check", "reproduce", "compile")
MISUSED, INTERRUPTED = 2, 130  # the usual statuses for a bad option, and for Ctrl-C


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command on `arguments` (by default the process's own) and return its exit status."""
    if arguments is None:
        process.tune()
    # Being asked to end unwinds as Ctrl-C does, so that no half-written file stays behind.
    endings = [n for n in ENDING_SIGNALS if signal.getsignal(n) != signal.SIG_IGN]  # as by nohup
    previous_handlers = {n: signal.signal(n, signal.default_int_handler) for n in endings}
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            parser = _build_parser()
            given, unknown = parser.parse_known_args(arguments)
            if unknown:
                given.parser.error(f"unrecognized arguments: {' '.join(unknown)}")
            if given.version:
                show(f"metaseed {metaseed.__version__}")
                return 0
            if "command" not in given:
                parser.print_help(sys.stderr)
                return MISUSED
            return given.command(given) or 0
    except SystemExit as end:
        return int(end.code or 0)
    except KeyboardInterrupt:
        tell("Interrupted.")
        return INTERRUPTED
    except (ArgumentError, ValueError, OSError, MemoryError, ImportError) as error:
        tell(f"Error: {_cause(error)}")
        return MISUSED if isinstance(error, ArgumentError) else 1
    except BaseException as error:
        if not process.ran_out_of_memory(error):
            raise
        tell(process.NOT_ENOUGH_MEMORY)
        return 1
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        tell(f"Error: {message}; see {self.prog} --help.")
        raise SystemExit(MISUSED)


def _build_parser() -> ArgumentParser:
    parser = _Parser(
        prog="metaseed",
        description="Cluster tables with K-means, and compare the optimizers that search for the "
        "centres.",
    )
    parser.add_argument("--version", action="store_true", help="Print the version.")
    parser.set_defaults(parser=parser)
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    for name in COMMANDS:
        module = import_module(f"metaseed.cli.{name}")
        about = module.command.__doc__
        own = commands.add_parser(name, help=about, description=about, allow_abbrev=False)
        own.set_defaults(command=module.command, parser=own)
        module.add_options(own)
    return parser


def _show_warning(message: Warning | str, *where: Any, **more: Any) -> None:
    tell(f"Warning: {message}")


def _cause(error: BaseException) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.strerror}: {error.filename}" if error.filename else f"{error.strerror}."
    if isinstance(error, MemoryError):
        return f"Not enough memory. {error}".strip()
    return " ".join(str(error).split("\n")) or type(error).__name__
