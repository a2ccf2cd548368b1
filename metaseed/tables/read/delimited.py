"""Reading text: CSV, TSV and other delimited files, and the way in for JSON lines."""

import csv
import io
import re
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from typing import TextIO

import numpy as np
import polars as pl

from metaseed.tables.read.dialect import (
    MAX_LINE,
    Dialect,
    aligned_rows,
    find_dialect,
    long_cells,
    usual_width,
)
from metaseed.tables.read.encoding import codec_name, detect_encoding, undecodable
from metaseed.tables.read.json_lines import is_record, read_json_lines
from metaseed.tables.read.layout import HEAD_ROWS, find_layout, without_empty_rows
from metaseed.tables.read.table import LINE, Origin, Table, check_width
from metaseed.tables.read.totals import drop_totals, names_summary

MAX_BYTES = 4 * 10**9
_BLOCK_CHARACTERS = 2_000_000
_HEAD_CHARACTERS = 200_000
_END_OF_FILE = "\x1a"  # Ctrl-Z, with which DOS programs and `copy` end a file
_CLOSING_FENCE = re.compile(r"\n```\r?\n?$")  # of a table that was copied out of Markdown
_MARKUP = re.compile(r'(?i)\s*(\[\s*[\[{]|\{\s*"|<(\?xml|!doctype|html|table))')


def read_text(path: Path, origin: Origin, header_row: int | None) -> Table:
    """Read delimited text or JSON lines; `origin` holds the encoding and separator, if given."""
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"{path} is over the limit of 4 GB for text; save it as Parquet.")
    origin.encoding = codec_name(origin.encoding or detect_encoding(path))
    with _opened(path, origin.encoding) as file:
        lines = _head_lines(file, path)
        if is_record(next(filter(str.strip, lines), "")):
            origin.separator = None
            return read_json_lines(
                path, chain(lines, iter(lambda: _read_line(file, path), "")), origin
            )
        table = _read_delimited(path, lines, origin, header_row)
    drop_totals(table)
    return table


def read_cells(path: Path) -> list[tuple[int, list[str]]]:
    """Return every row of a small text file as typed, with the line on which it starts."""
    with _opened(path, detect_encoding(path)) as file:
        lines = list(iter(lambda: _read_line(file, path), ""))
    lines[:1] = [line.lstrip("\ufeff") for line in lines[:1]]
    separator = _take_separator_hint(lines)
    if not (header := next(filter(str.strip, lines), "")):
        return []
    # Cells may be full of bars and spaces, so the header alone decides.
    dialect = Dialect(separator or max(",;\t|", key=header.count), padded=False)
    rows, ends = _parse_head(lines, dialect)
    return list(zip([1, *(end + 1 for end in ends)], rows, strict=False))


@contextmanager
def _opened(path: Path, encoding: str) -> Iterator[TextIO]:
    try:
        with path.open(encoding=encoding, newline="") as file:
            yield file
    except UnicodeError as error:
        raise undecodable(path, encoding) from error


def _take_separator_hint(lines: list[str]) -> str | None:
    """Return the separator that Excel's first line `sep=;` names, and blank that line."""
    if hint := re.fullmatch(r'"?sep=(.)"? *\r?\n?', "".join(lines[:1])):
        lines[0] = "\n"
    return hint[1] if hint else None


def _parse_head(lines: list[str], dialect: Dialect) -> tuple[list[list[str]], list[int]]:
    """Return the rows, and the line on which each ends."""
    with long_cells():
        reader = dialect.reader(lines, strict=False)
        parsed = [(row, reader.line_num) for row in reader]
    return [row for row, _ in parsed], [end for _, end in parsed]


def _read_delimited(path: Path, lines: list[str], origin: Origin, header_row: int | None) -> Table:
    hint = _take_separator_hint(lines)
    if not any(line.strip() for line in lines):
        raise ValueError(f"{path} is empty.")
    if _MARKUP.match("".join(lines[:5])):
        raise ValueError(f"{path} is JSON, XML or HTML; save the table as CSV, xlsx or JSON lines.")
    with long_cells():
        dialect = find_dialect(lines, origin.separator or hint)
    rows, ends = _parse_head(lines, dialect)
    origin.separator, head = dialect.separator, aligned_rows(rows, dialect)
    check_width(max(map(len, head)), origin.name)
    header, start = find_layout(head, [1, *(end + 1 for end in ends)], origin, header_row)
    body = [row for row in head[start:] if any(row)]
    fields = usual_width(body)
    if _are_lists(header, body):
        raise ValueError(
            f"The rows of {path} are lists of unequal length, such as shopping baskets, and no "
            "table. Put each list in one cell, or write a row for each item with its list's number "
            "and pass --per and --spread."
        )
    header = header and _fit_header(header, body, dialect.separator)
    width = len(header) if header else fields
    skipped = ends[start - 1] if start else 0
    text = _DelimitedText(path, origin.encoding, dialect, skipped, width, max(width, fields))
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
    return line.rstrip(_END_OF_FILE)


def _are_lists(header: list[str] | None, body: list[list[str]]) -> bool:
    """Whether the rows have no common length, and no header says what each position holds.

    Rows that omit their last empty cells are only ever shorter than the header. Rows with unquoted
    separators are only ever longer.
    """
    widths = Counter(map(len, body))
    if len(widths) < 3 or 3 * max(widths.values()) > 2 * len(body):
        return False
    if header is None:
        return usual_width(body) < max(widths)
    items = {cell for row in body if row != header for cell in row} - {""}
    return min(widths) < len(header) < max(widths) or 2 * len(items & {*header}) > len(header)


def _fit_header(header: list[str], body: list[list[str]], separator: str) -> list[str]:
    widths = {len(row) for row in body[:-1] or body}  # the last row may be cut short
    if header[0] == "#" and widths == {len(header) - 1}:  # as numpy writes it
        return header[1:]
    has_row_names = separator != "," and all(row[-1] for row in body)
    if has_row_names and widths == {len(header) + 1}:  # as R writes it
        return ["", *header]
    if separator == " " and len(header) > max(widths, default=len(header)):
        warnings.warn(
            f"The header has {len(header)} words and the rows {max(widths)} cells, so names may "
            "stand over the wrong columns; put names that contain spaces in quotes.",
            stacklevel=2,
        )
    return header


@dataclass(frozen=True)
class _DelimitedText:
    """The data rows of a file. They have `fields` cells, of which those past `width` are empty."""

    path: Path
    encoding: str | None
    dialect: Dialect
    skipped_lines: int
    width: int
    fields: int

    def blocks(self) -> Iterator[pl.DataFrame]:
        with self.path.open(encoding=self.encoding, newline="") as file:
            lines_read = sum(1 for _ in islice(iter(file.readline, ""), self.skipped_lines))
            while text := self._next_text(file):
                text = text if lines_read else text.lstrip("\ufeff")
                block, n_lines = self._parse_regular(text) or self._parse_irregular(
                    text, file, lines_read
                )
                yield without_empty_rows(block.with_columns(pl.col(LINE) + lines_read))
                lines_read += n_lines

    def _next_text(self, file: TextIO) -> str:
        """Read whole lines, and a few more if that ends a quoted cell."""
        parts = [file.read(max(_BLOCK_CHARACTERS, 10_000 * self.width))]
        parts.append(_read_line(file, self.path))
        quotes = sum(part.count('"') for part in parts if '"' in part)
        while quotes % 2 and len(parts) < 100:
            parts.append(_read_line(file, self.path))
            quotes += parts[-1].count('"')
        text = "".join(parts).rstrip(_END_OF_FILE)
        return text[: text.rindex("```")] if _CLOSING_FENCE.search(text[-6:]) else text

    def _parse_regular(self, text: str) -> tuple[pl.DataFrame, int] | None:
        """Parse with polars, which is fast but takes only well-formed CSV. Count the lines."""
        if self.dialect.padded or ("\r" in text and re.search(r"\r(?!\n)", text)):
            return None
        if self.dialect.escaped and "\\" in text:
            return None
        if '"' in text and not self._is_well_quoted(text):
            return None
        try:
            block = pl.read_csv(
                text.encode(),
                has_header=False,
                separator=self.dialect.separator,
                schema={str(i): pl.String for i in range(self.fields)},
                missing_columns="insert",
            )
        except (pl.exceptions.PolarsError, OSError):  # it takes a leading x^ for compressed data
            return None
        if self.fields > self.width:
            if any(cells.count() for cells in block.get_columns()[self.width :]):
                return None
            block = block[:, : self.width]
        spans = np.ones(block.height, np.int64)
        if '"' in text and text.count("\n") + (text[-1] != "\n") > block.height:
            breaks = pl.sum_horizontal(pl.all().str.count_matches("\n", literal=True))
            spans += block.select(breaks).to_series().to_numpy()
        return block.hstack([pl.Series(LINE, spans.cumsum() - spans + 1)]), int(spans.sum())

    def _is_well_quoted(self, text: str) -> bool:
        """polars does not check, and would read the cell `"a" or "b"` without its quotes."""
        ends = rf"\x{ord(self.dialect.separator):02x}\r\n"
        cell = f'(?:"(?:[^"]|"")*"|[^"{ends}]*)'
        return bool(pl.Series([text]).str.contains(f"^{cell}(?:[{ends}]{cell})*$").item())

    def _parse_irregular(self, text: str, rest: TextIO, above: int) -> tuple[pl.DataFrame, int]:
        """Parse with Python's reader, which takes stray quotes and knows the line of a fault."""
        end = rest.tell()
        try:
            with long_cells():
                return self._parse_lines(io.StringIO(text, newline="").readlines(), rest, above)
        except ValueError:
            if self.dialect.escaped or not self.dialect.has_escapes(text):
                raise
        rest.seek(end)  # the first lines had no backslash to show the dialect
        escaped = replace(self, dialect=replace(self.dialect, escaped=True))
        return escaped._parse_irregular(text, rest, above)

    def _parse_lines(self, lines: list[str], rest: TextIO, above: int) -> tuple[pl.DataFrame, int]:
        reader = self.dialect.reader(chain(lines, iter(rest.readline, "")), strict=True)
        rows, starts = [], []
        while reader.line_num < len(lines):
            typed, start = lines[reader.line_num], reader.line_num + 1
            try:
                row = next(reader)
            except csv.Error as error:
                # A program that never quotes leaves the quotes of `"Best" shop` in their cell.
                row = typed.rstrip("\r\n").split(self.dialect.separator)
                are_paired = all(cell.count('"') % 2 == 0 for cell in row)
                if reader.line_num > start or len(row) != self.fields or not are_paired:
                    raise ValueError(
                        f"Line {above + start} of {self.path} has a quoted cell that is not closed "
                        "at its end."
                    ) from error
            rows.append(row if len(row) == self.width else self._fitted(row, above + start))
            starts.append(start)
        columns = (pl.Series(str(i), c, pl.String) for i, c in enumerate(zip(*rows, strict=True)))
        return pl.DataFrame([*columns, pl.Series(LINE, starts)]), reader.line_num

    def _fitted(self, row: list[str], line: int) -> list[str]:
        """Give a row the table's width, if no cell is lost by that."""
        row = self.dialect.closed_up(row, self.width)
        cells, surplus = (row + [""] * self.width)[: self.width], "".join(row[self.width :]).strip()
        if "" in cells and names_summary(surplus):  # some reports label their totals at the side
            cells[cells.index("")] = surplus
        elif surplus:
            raise ValueError(
                f"Line {line} of {self.path} has {len(row)} cells, not {self.width}; put cells "
                f"that contain {self.dialect.separator!r} in quotes, or pass --separator."
            )
        return cells
