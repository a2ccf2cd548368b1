"""Finding the rows and columns that an xlsx sheet hides, which calamine does not tell."""

import posixpath
import re
import zipfile
from collections.abc import Iterator
from typing import IO
from xml.etree import ElementTree

_HIDDEN = re.compile(rb"""\s(?:hidden=["'](?:1|true)|width=["']0(?:\.0+)?)["']""")
_COLUMNS_IN_A_SHEET = 16_384


def hidden_parts(archive: zipfile.ZipFile, sheet: str) -> tuple[list[int], set[int]]:
    """Return the sheet's hidden rows, counted from 1, and its hidden columns, counted from 0."""
    rows: list[int] = []
    columns: set[int] = set()
    if (part := _part_of(archive, sheet)) is None:
        return rows, columns
    with archive.open(part) as xml:
        for text in whole_rows(xml):
            if b"hidden=" not in text and b"width=" not in text:
                continue
            for match in _HIDDEN.finditer(text):
                tag = text[text.rfind(b"<", 0, match.start()) : text.find(b">", match.end())]
                numbers = {k: int(v) for k, v in re.findall(rb"""\s(\w+)=["'](\d+)["']""", tag)}
                if re.match(rb"<(\w+:)?row\s", tag) and b"r" in numbers:
                    rows.append(numbers[b"r"])
                elif re.match(rb"<(\w+:)?col\s", tag) and numbers.keys() >= {b"min", b"max"}:
                    last = min(numbers[b"max"], _COLUMNS_IN_A_SHEET)
                    columns.update(range(numbers[b"min"] - 1, last))
    return rows, columns


def whole_rows(xml: IO[bytes]) -> Iterator[bytes]:
    """Yield a part of a workbook in pieces that end before a row, or at least before a tag."""
    rest = b""
    while text := rest + (chunk := xml.read(1 << 22)):
        starts = [text.rfind(tag, -(1 << 20)) for tag in (b"<row ", b"<") if chunk]
        cut = next((start for start in starts if start >= 0), len(text))
        rest = text[cut:]
        yield text[:cut]


def _part_of(archive: zipfile.ZipFile, sheet: str) -> str | None:
    parts = {name.lower(): name for name in archive.namelist()}
    book = next(name for name in parts if name.endswith("workbook.xml"))
    folder = posixpath.dirname(book)
    if (links := parts.get(posixpath.join(folder, "_rels", "workbook.xml.rels"))) is None:
        return None
    targets = {e.get("Id"): e.get("Target", "") for e in ElementTree.XML(archive.read(links))}
    for entry in ElementTree.XML(archive.read(parts[book])).iterfind(".//{*}sheet"):
        if entry.get("name") == sheet:
            link = next((value for key, value in entry.items() if key.endswith("}id")), None)
            path = posixpath.normpath(posixpath.join(folder, targets.get(link, "")))
            return parts.get(path.lstrip("/").lower())
    return None
