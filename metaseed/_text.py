"""Users' text, made harmless for terminals, spreadsheets and LaTeX."""

import csv
import re
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, TextIO

# Control characters, line separators, and the marks that reverse the direction of what follows.
_CONTROL_CHARACTERS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_FORMULA_SIGNS = tuple("=+-@＝＋－＠")
_LATEX = {sign: f"\\{sign}" for sign in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # at the start of a row, these two would belong to the line break before it
    "*": "{*}",
    "−": "$-$",
    "±": r"$\pm$",
}
# pdfLaTeX has no Greek text, and parameters are named in it. It has no omicron at all.
_LATEX |= {
    letter: "$\\" + unicodedata.name(letter).split()[-1].lower().replace("lamda", "lambda") + "$"
    for letter in "αβγδεζηθικλμνξπρστυφχψω"
}


def visible(text: object) -> str:
    """Return `text` on one line, with each control character spelled out, as in `\\x1b`."""
    return _CONTROL_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], str(text))


def inert(text: str) -> str:
    """Return `text` as a CSV cell that no spreadsheet takes for a formula, even one that trims."""
    shown = visible(text)
    return f"'{shown}" if shown.lstrip().startswith(_FORMULA_SIGNS) else shown


def latex(text: str) -> str:
    """Return `text` so that LaTeX sets it as typed."""
    return "".join(_LATEX.get(sign, sign) for sign in visible(text))


def write_csv(path: Path, rows: Iterable[Sequence[Any]]) -> None:
    """Write rows in which all text is `inert`."""
    with path.open("w", encoding="utf-8", newline="") as file:
        append_csv(file, rows)


def append_csv(file: TextIO, rows: Iterable[Sequence[Any]]) -> None:
    cells = ([inert(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
    csv.writer(file, lineterminator="\n").writerows(cells)
