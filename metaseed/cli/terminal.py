"""Printing that shows users' text and never lets it steer the terminal."""

import os
import re
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TextIO

# Control characters, line separators, and the marks that reverse the direction of what follows.
_STEERING = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def visible(text: object) -> str:
    """Return `text` on one line, with each control character spelled out, as in `\\x1b`."""
    return _STEERING.sub(lambda match: ascii(match[0])[1:-1], str(text))


def show(line: object = "") -> None:
    """Print one line of the result to standard output."""
    _write(sys.stdout, line)


def tell(line: object) -> None:
    """Print one line about the run, such as a warning, to standard error."""
    _write(sys.stderr, line)


def show_table(header: Sequence[str], rows: Iterable[Sequence[object]], right: int = 0) -> None:
    """Print aligned columns that are never cut or wrapped; the first `right` are flush right."""
    from rich.cells import cell_len

    lines = [[visible(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True)]
        cells = [gaps[i] + cell if i < right else cell + gaps[i] for i, cell in enumerate(line)]
        show("  ".join(cells).rstrip())


def _write(stream: TextIO, line: object) -> None:
    # A Windows pipe cannot encode most scripts; that must not fail a finished run.
    encoding = stream.encoding or "utf-8"
    text = visible(line).encode(encoding, "backslashreplace").decode(encoding)
    try:
        print(text, file=stream, flush=True)
    except BrokenPipeError:  # a reader such as `head` has seen enough; the work goes on
        with Path(os.devnull).open("wb") as nowhere:
            os.dup2(nowhere.fileno(), stream.fileno())
