"""What calamine does not tell of an xlsx sheet: what is hidden, and what was never computed."""

import posixpath
import re
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import IO
from xml.etree import ElementTree

_HIDDEN = re.compile(rb"""\s(?:hidden=["'](?:1|true)|width=["']0(?:\.0+)?)["']""")
_FORMULA = re.compile(
    rb"""<c r="([A-Z]+)(\d+)"([^>]*)>\s*<f\b[^>]*?(?:/>|>([^<]*)</f>)\s*(?:<v>([^<]*)</v>)?"""
)
_COLUMNS_IN_A_SHEET = 16_384


@dataclass
class SheetMarkup:
    """Rows count from 1, as in a spreadsheet, and columns from 0."""

    hidden_rows: list[int] = field(default_factory=list)
    hidden_columns: set[int] = field(default_factory=set)
    uncomputed: dict[int, list[int]] = field(default_factory=dict)  # formulas' rows, by column
    has_merged_cells: bool = False


def read_markup(archive: zipfile.ZipFile, sheet: str) -> SheetMarkup:
    """Go through the XML of a sheet once."""
    markup = SheetMarkup()
    book = next(name for name in archive.namelist() if name.lower().endswith("workbook.xml"))
    if (part := _part_of(archive, book, sheet)) is None:
        return markup
    zeros: dict[int, list[int]] = {}
    computed = set()
    with archive.open(part) as xml:
        for text in whole_rows(xml):
            markup.has_merged_cells |= b"mergeCell" in text
            if b"hidden=" in text or b"width=" in text:
                _note_hidden(text, markup)
            for letters, row, kind, formula, value in (
                _FORMULA.findall(text) if b"<f" in text else ()
            ):
                column = column_number(letters) - 1
                if formula.startswith(b"HYPERLINK("):  # no number, and no category
                    continue
                if value == b"0":
                    zeros.setdefault(column, []).append(int(row))
                elif value or b'"str"' in kind:
                    computed.add(column)
                else:
                    markup.uncomputed.setdefault(column, []).append(int(row))
    # A library that cannot compute stores 0, and asks the spreadsheet to compute on opening.
    if re.search(rb'fullCalcOnLoad="(1|true)"', archive.read(book)):
        for column in zeros.keys() - computed:
            markup.uncomputed.setdefault(column, []).extend(zeros[column])
    return markup


def column_number(letters: bytes) -> int:
    """Return 1 for column A, and 27 for AA."""
    return sum((letter - ord("A") + 1) * 26**i for i, letter in enumerate(reversed(letters)))


def column_letters(column: int) -> str:
    """Return A for column 0, and AA for 26."""
    return (column_letters(column // 26 - 1) if column >= 26 else "") + chr(ord("A") + column % 26)


def _note_hidden(text: bytes, markup: SheetMarkup) -> None:
    for match in _HIDDEN.finditer(text):
        tag = text[text.rfind(b"<", 0, match.start()) : text.find(b">", match.end())]
        numbers = {k: int(v) for k, v in re.findall(rb"""\s(\w+)=["'](\d+)["']""", tag)}
        if re.match(rb"<(\w+:)?row\s", tag) and b"r" in numbers:
            markup.hidden_rows.append(numbers[b"r"])
        elif re.match(rb"<(\w+:)?col\s", tag) and numbers.keys() >= {b"min", b"max"}:
            last = min(numbers[b"max"], _COLUMNS_IN_A_SHEET)
            markup.hidden_columns.update(range(numbers[b"min"] - 1, last))


def whole_rows(xml: IO[bytes]) -> Iterator[bytes]:
    """Yield a part of a workbook in pieces that end before a row, or at least before a tag."""
    rest = b""
    while text := rest + (chunk := xml.read(1 << 22)):
        starts = [text.rfind(tag, -(1 << 20)) for tag in (b"<row ", b"<") if chunk]
        cut = next((start for start in starts if start >= 0), len(text))
        rest = text[cut:]
        yield text[:cut]


def _part_of(archive: zipfile.ZipFile, book: str, sheet: str) -> str | None:
    parts = {name.lower(): name for name in archive.namelist()}
    folder = posixpath.dirname(book).lower()
    if (links := parts.get(posixpath.join(folder, "_rels", "workbook.xml.rels"))) is None:
        return None
    targets = {e.get("Id"): e.get("Target", "") for e in ElementTree.XML(archive.read(links))}
    for entry in ElementTree.XML(archive.read(book)).iterfind(".//{*}sheet"):
        if entry.get("name") == sheet:
            link = next((value for key, value in entry.items() if key.endswith("}id")), None)
            path = posixpath.normpath(posixpath.join(folder, targets.get(link, "")))
            return parts.get(path.lstrip("/").lower())
    return None
