"""Printing that shows users' text and escapes its control characters."""

import os
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TextIO

from metaseed._text import visible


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
