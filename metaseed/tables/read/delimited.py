"""Reading CSV, TSV and other delimited text."""

import codecs
import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any, TextIO

import chardet
import polars as pl

from metaseed.tables.read.layout import HEAD_ROWS, find_layout, without_empty_rows
from metaseed.tables.read.numbers import cell_kind
from metaseed.tables.read.table import Origin, Table, check_width

MAX_BYTES = 4 * 10**9
MAX_LINE = 10**7
# Left open, detection mistakes ordinary Windows-1252 town names for rarer encodings.
ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"),
    *("cp1250", "cp1251", "cp1252", "gb18030", "cp932"),
)
SEPARATORS = (
    "\t;|, "  # of two that split the rows equally well, the earlier is less often in a cell
)
_BLOCK_CHARACTERS = 2_000_000
_HEAD_CHARACTERS = 200_000
_MARKUP = re.compile(r'(?i)\s*(\[\s*[\[{]|\{\s*"|<(\?xml|!doctype|html|table))')
_SPACE_AFTER_LAST_QUOTE = re.compile(r'(?<=") +(?=\r?$)')


def read_delimited(path: Path, origin: Origin, header_row: int | None) -> Table:
    """Read a text file; `origin` holds the encoding and separator, or is given them."""
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"{path} is over the limit of 4 GB for text; save it as Parquet.")
    origin.encoding = codec_name(origin.encoding or _detect_encoding(path))
    # Python's reader stops at cells of 128 kB, which real notes exceed.
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))
    try:
        return _read(path, origin, header_row)
    except UnicodeError as error:
        raise ValueError(
            f"{path} is not {origin.encoding} text; name its encoding with --encoding."
        ) from error


def codec_name(encoding: str) -> str:
    """Return Python's name for a text encoding, or refuse it."""
    try:
        "".encode(encoding)
        return codecs.lookup(encoding).name
    except LookupError as error:
        raise ValueError(f"Unknown encoding {encoding!r}; try utf-8 or cp1252.") from error


def _detect_encoding(path: Path) -> str:
    data = path.read_bytes()
    found = chardet.detect(data, max_bytes=len(data), include_encodings=ENCODINGS)["encoding"]
    if found is None:
        raise ValueError(
            f"{path} is not text, xlsx, Parquet or npy; if it is text, pass its --encoding."
        )
    return found


def _read(path: Path, origin: Origin, header_row: int | None) -> Table:
    with path.open(encoding=origin.encoding, newline="") as file:
        lines = _head_lines(file, path)
    if not any(line.strip() for line in lines):
        raise ValueError(f"{path} is empty.")
    if _MARKUP.match("".join(lines[:5])):
        raise ValueError(f"{path} is JSON, XML or HTML; save the table as CSV or xlsx.")
    if hint := re.fullmatch(r'"?sep=(.)"? *\r?\n?', lines[0]):  # Excel's own
        origin.separator, lines[0] = origin.separator or hint[1], "\n"
    separator = origin.separator = origin.separator or _detect_separator(lines)
    padded = _is_padded(lines, separator)

    reader = _reader(lines, separator, padded, strict=False)
    head, ends = zip(*((row, reader.line_num) for row in reader), strict=True)
    check_width(max(map(len, head)), origin.name)
    layout = find_layout(head, header_row)
    origin.notes += layout.notes
    body = [row for row in head[layout.start :] if any(row)]
    fields = _usual_width(body)
    header = layout.header and _fit_header(layout.header, body, separator)
    width = len(header) if header else fields
    skipped = ends[layout.start - 1] if layout.start else 0
    text = _Text(path, origin.encoding, separator, padded, skipped, width, max(width, fields))
    return Table(text.blocks, header, width, origin)


def _head_lines(file: TextIO, path: Path) -> list[str]:
    lines: list[str] = []
    size = 0
    while len(lines) < 20 or (len(lines) < HEAD_ROWS and size < _HEAD_CHARACTERS):
        if not (line := _read_line(file, path)):
            break
        lines.append(line if lines else line.lstrip("\ufeff"))
        size += len(line)
    return lines


def _read_line(file: TextIO, path: Path) -> str:
    line = file.readline(MAX_LINE)
    if len(line) == MAX_LINE:
        raise ValueError(f"{path} has a line over the limit of {MAX_LINE:,} characters.")
    return line


def _reader(lines: Iterable[str], separator: str, padded: bool, strict: bool) -> Any:
    if separator == " ":
        lines = (line.strip().replace("\t", " ") + "\n" for line in lines)
    else:
        lines = (_SPACE_AFTER_LAST_QUOTE.sub("", line) if '" ' in line else line for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=padded, strict=strict)


def _usual_width(rows: Iterable[list[str]]) -> int:
    widths = Counter(len(row) for row in rows)
    return max(widths, key=lambda width: (widths[width], width), default=1)


def _detect_separator(lines: list[str]) -> str:
    """Choose the separator that gives rows of one width, and the most cells that are numbers."""
    filled = [line.strip() for line in lines if line.strip()]
    if "," not in filled[0] and all(re.fullmatch(r"-?[\d.]+(,\d+)?", x) for x in filled[1:]):
        return ";" if any("," in line for line in filled) else ","  # one column

    def merit(separator: str) -> float:
        rows = [row for row in _reader(lines, separator, True, strict=False) if any(row)]
        width = _usual_width(rows[len(rows) // 2 :])
        regular = [row for row in rows if len(row) == width]
        if width == 1 or not regular:
            return 0.5 if separator == "," else 0
        cells = [cell for row in regular[-20:] for cell in row[:500]]
        numbers = sum(cell_kind(cell) == "number" for cell in cells) / len(regular[-20:])
        # Spaces also stand inside cells, as in "12 kg", so they must do clearly better.
        return len(regular) / len(rows) * (1 + numbers) * (0.8 if separator == " " else 1)

    return max(SEPARATORS, key=merit)


def _is_padded(lines: list[str], separator: str) -> bool:
    """Whether spaces follow the separators as a matter of style, and so are no part of a cell."""
    text = "".join(lines)
    return separator == " " or text.count(f"{separator} ") > 0.8 * text.count(separator)


def _fit_header(header: list[str], body: list[list[str]], separator: str) -> list[str]:
    widths = {len(row) for row in body[:-1] or body}  # the last row may be cut short
    if header[0] == "#" and widths == {len(header) - 1}:  # as numpy writes it
        return header[1:]
    has_row_names = separator != "," and all(row[-1] for row in body)
    if has_row_names and widths == {len(header) + 1}:  # as R writes it
        return ["", *header]
    return header


@dataclass(frozen=True)
class _Text:
    """The data rows of a file. They have `fields` cells, of which those past `width` are empty."""

    path: Path
    encoding: str | None
    separator: str
    padded: bool
    skipped_lines: int
    width: int
    fields: int

    def blocks(self) -> Iterator[pl.DataFrame]:
        with self.path.open(encoding=self.encoding, newline="") as file:
            lines_read = sum(1 for _ in islice(iter(file.readline, ""), self.skipped_lines))
            while text := self._next_text(file):
                text = text if lines_read else text.lstrip("\ufeff")
                block = self._parse_regular(text)
                if block is None:
                    block, n_lines = self._parse_irregular(text, file, lines_read)
                else:
                    n_lines = text.count("\n") if '"' in text else block.height
                lines_read += n_lines
                yield without_empty_rows(block)

    def _next_text(self, file: TextIO) -> str:
        """Read whole lines, and a few more if that ends a quoted cell."""
        parts = [file.read(max(_BLOCK_CHARACTERS, 10_000 * self.width))]
        parts.append(_read_line(file, self.path))
        quotes = sum(part.count('"') for part in parts if '"' in part)
        while quotes % 2 and len(parts) < 100:
            parts.append(_read_line(file, self.path))
            quotes += parts[-1].count('"')
        return "".join(parts)

    def _parse_regular(self, text: str) -> pl.DataFrame | None:
        """Parse with polars, which is fast but takes only well-formed CSV."""
        if self.padded or ("\r" in text and re.search(r"\r(?!\n)", text)):
            return None
        if '"' in text and not self._is_well_quoted(text):
            return None
        try:
            block = pl.read_csv(
                text.encode(),
                has_header=False,
                separator=self.separator,
                schema={str(i): pl.String for i in range(self.fields)},
                missing_columns="insert",
            )
        except (pl.exceptions.PolarsError, OSError):  # it takes a leading x^ for compressed data
            return None
        has_surplus = any(cells.count() for cells in block.get_columns()[self.width :])
        return None if has_surplus else block[:, : self.width]

    def _is_well_quoted(self, text: str) -> bool:
        """polars does not check, and would read the cell `"a" or "b"` without its quotes."""
        ends = rf"\x{ord(self.separator):02x}\r\n"
        cell = f'(?:"(?:[^"]|"")*"|[^"{ends}]*)'
        return bool(pl.Series([text]).str.contains(f"^{cell}(?:[{ends}]{cell})*$").item())

    def _parse_irregular(self, text: str, rest: TextIO, above: int) -> tuple[pl.DataFrame, int]:
        """Parse with Python's reader, which takes stray quotes and knows the line of a fault."""
        lines = io.StringIO(text, newline="").readlines()
        reader = _reader(chain(lines, iter(rest.readline, "")), self.separator, self.padded, True)
        rows = []
        while reader.line_num < len(lines):
            typed, line = lines[reader.line_num], above + reader.line_num + 1
            try:
                row = next(reader)
            except csv.Error as error:
                # A program that never quotes leaves the quotes of `"Best" shop` in their cell.
                row = typed.rstrip("\r\n").split(self.separator)
                are_paired = all(cell.count('"') % 2 == 0 for cell in row)
                if above + reader.line_num > line or len(row) != self.fields or not are_paired:
                    raise ValueError(
                        f"Line {line} of {self.path} has a quoted cell that is not closed at its "
                        "end."
                    ) from error
            if len(row) != self.width:
                if "".join(row[self.width :]).strip():
                    raise ValueError(
                        f"Line {line} of {self.path} has {len(row)} cells, not {self.width}; put "
                        f"cells that contain {self.separator!r} in quotes, or pass --separator."
                    )
                row = (row + [""] * self.width)[: self.width]
            rows.append(row)
        columns = (pl.Series(str(i), c, pl.String) for i, c in enumerate(zip(*rows, strict=True)))
        return pl.DataFrame(list(columns)), reader.line_num
