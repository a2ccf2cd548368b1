"""Reading Excel workbooks."""

import datetime
import re
import warnings
import zipfile
import zlib
from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import Path
from typing import IO, Any
from xml.etree.ElementTree import ParseError

import numpy as np
import polars as pl
from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    CellError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from metaseed.tables.read.hidden import hidden_parts, whole_rows
from metaseed.tables.read.layout import HEAD_ROWS, find_layout, without_empty_rows
from metaseed.tables.read.table import LINE, Origin, Table, block_rows, some_lines

MAX_UNPACKED_BYTES = 2 * 10**9
MAX_CELLS = 50_000_000
# Real workbooks pack 5 to 30 times; one that packs far more is filler.
_MAX_PACKING, _HARMLESS_BYTES = 200, 50_000_000
# Rows and cells that have a format but no value take no memory.
_ROW_NUMBER = re.compile(rb'row r="(\d+)"(?![^>]*/>|[^>]*>(?:<c [^>]*/>)*</row>)')
_FAR_COLUMN = re.compile(rb' r="([A-Z]{2,3})\d+"[^>/]*>')
_DAMAGE = (CalamineError, zipfile.BadZipFile, zlib.error, ParseError, EOFError, NotImplementedError)


def read_workbook(path: Path, origin: Origin, header_row: int | None) -> Table:
    """Read the sheet that `origin` names, or else the one that holds the table."""
    try:
        if zipfile.is_zipfile(path):
            _check_size(path)
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            sheet = _choose_sheet(book, origin)
            table = _read_sheet(sheet, origin, header_row)
        if zipfile.is_zipfile(path):
            _note_hidden(path, sheet, table)
        return table
    except OverflowError as error:
        raise ValueError(
            f"{path} has a number that is formatted as a time, and is too large for one."
        ) from error
    except _DAMAGE as error:
        raise ValueError(
            f"{path} is cut off, damaged or locked by a password ({error}); save it again as xlsx."
        ) from error


def _read_sheet(sheet: CalamineSheet, origin: Origin, header_row: int | None) -> Table:
    origin.sheet = sheet.name
    # calamine counts rows from the top of the sheet, but columns from the first that is filled.
    top = sheet.start[0] if sheet.start else 0
    head: Iterable[Any] = islice(sheet.iter_rows(preserve_errors=True), top + HEAD_ROWS)
    grid = [[_text(cell) for cell in row] for row in head]
    header, start = find_layout(grid, range(1, len(grid) + 1), origin, header_row)

    rows = islice(sheet.iter_rows(preserve_errors=True), start, None)
    blocks, stored_numbers = [], set(range(sheet.width))
    origin.text_cells = {}
    while batch := list(islice(rows, block_rows(sheet.width) // 4)):
        columns = []
        for i, cells in enumerate(zip(*batch, strict=True)):
            columns.append(_column(cells))
            if str in set(map(type, cells)):
                is_text = [type(cell) is str for cell in cells]
                origin.text_cells.setdefault(i, []).append(np.flatnonzero(is_text) + start + 1)
        stored_numbers -= {i for i, (_, is_numeric) in enumerate(columns) if not is_numeric}
        block = pl.DataFrame({str(i): cells for i, (cells, _) in enumerate(columns)})
        lines = pl.Series(LINE, np.arange(len(batch)) + start + 1)
        blocks.append(without_empty_rows(block.hstack([lines])))
        start += len(batch)
    return Table(blocks.copy, header, sheet.width, origin, stored_numbers)


def _note_hidden(path: Path, sheet: CalamineSheet, table: Table) -> None:
    """A hidden column is no part of what its owner sees. A hidden row is still data."""
    with zipfile.ZipFile(path) as archive:
        rows, columns = hidden_parts(archive, sheet.name)
    origin, left = table.origin, sheet.start[1] if sheet.start else 0
    origin.unusable = {j: "hidden" for j in range(sheet.width) if left + j in columns}
    origin.hidden_lines = np.intersect1d(rows, table.lines(np.arange(table.n_rows))).astype(int)
    if lines := origin.hidden_lines.tolist():
        note = f"The sheet hides {len(lines):,} rows, which were used like the others"
        origin.notes.append(f"{note}: {some_lines(lines)}.")
        warnings.warn(f"{note}; to leave them out, copy the rest to a new sheet.", stacklevel=4)


def _check_size(path: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        parts = archive.infolist()
        if not any(part.filename.lower().endswith("workbook.xml") for part in parts):
            raise ValueError(f"{path} is not an xlsx workbook; unpack it, or save it as xlsx.")
        unpacked = sum(part.file_size for part in parts)
        allowed = max(_HARMLESS_BYTES, _MAX_PACKING * path.stat().st_size)
        if unpacked > min(MAX_UNPACKED_BYTES, allowed):
            raise ValueError(
                f"{path} unpacks to {unpacked / 1e6:,.0f} MB, over the limit of 2 GB or "
                f"{_MAX_PACKING} times its size; save the sheet as CSV."
            )
        if any(part.flag_bits & 1 for part in parts):
            raise zipfile.BadZipFile("it is encrypted")
        for part in parts:
            # Reading to the end also proves the size that the part declares.
            with archive.open(part) as xml:
                if _cells_spanned(xml) > MAX_CELLS:
                    raise ValueError(
                        f"A sheet of {path} spans more than the limit of {MAX_CELLS:,} cells; "
                        "delete stray cells far from the table, or save it as CSV."
                    )


def _cells_spanned(xml: IO[bytes]) -> int:
    """The area up to the farthest cell, all of which calamine allocates, filled or not."""
    height, width = 0, 26
    for text in whole_rows(xml):
        height = max([height, *map(int, _ROW_NUMBER.findall(text))])
        for letters in set(_FAR_COLUMN.findall(text)):
            width = max(width, sum((c - 64) * 26**i for i, c in enumerate(reversed(letters))))
    return height * width


def _choose_sheet(book: CalamineWorkbook, origin: Origin) -> CalamineSheet:
    listed = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    if origin.sheet is not None:
        wanted = origin.sheet.strip().casefold()
        names = [sheet.name for sheet in listed if sheet.name.strip().casefold() == wanted]
        if not names and wanted.isdecimal() and 1 <= int(wanted) <= len(listed):
            names = [listed[int(wanted) - 1].name]
        if not names:
            there = ", ".join(repr(sheet.name) for sheet in listed)
            raise ValueError(f"{origin.name} has no sheet {origin.sheet!r}, only {there}.")
    else:
        names = [sheet.name for sheet in listed if sheet.visible == SheetVisibleEnum.Visible]
    sheets = [book.get_sheet_by_name(name, load_merged_cells=False) for name in names]
    sheets = [sheet for sheet in sheets if sheet.height]
    if not sheets:
        raise ValueError(f"{origin.name} is empty{' on that sheet' if origin.sheet else ''}.")
    # Notes and summaries beside the data are much smaller than it, or a single column.
    sheets = [sheet for sheet in sheets if sheet.width > 1] or sheets
    largest = max(sheet.height * sheet.width for sheet in sheets)
    rivals = [sheet for sheet in sheets if 10 * sheet.height * sheet.width > largest]
    if len(rivals) > 1:
        there = ", ".join(repr(sheet.name) for sheet in rivals)
        raise ValueError(f"{origin.name} has tables on the sheets {there}; pick one with --sheet.")
    return rivals[0]


def _column(cells: Sequence[Any]) -> tuple[pl.Series, bool]:
    """A column as text, and whether all of its values were stored as numbers."""
    if set(map(type, cells)) == {float}:
        return pl.Series(cells).cast(pl.String).str.strip_suffix(".0"), True
    has_typed_digits = any(isinstance(cell, str) and re.search(r"\d[.,]\d", cell) for cell in cells)
    return pl.Series([_text(cell) for cell in cells], dtype=pl.String), not has_typed_digits


def _text(cell: Any) -> str:
    match cell:
        case str():
            return cell
        case bool():
            return str(cell).upper()
        case float():
            return repr(cell).removesuffix(".0")
        case CellError():
            return cell.value
        case datetime.datetime():
            return cell.isoformat(" ")
    return str(cell)
