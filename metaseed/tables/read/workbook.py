"""Reading Excel workbooks."""

import datetime
import re
import warnings
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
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

from metaseed.tables.read.compressed import check_unpacked_size
from metaseed.tables.read.layout import HEAD_ROWS, find_layout, without_empty_rows
from metaseed.tables.read.sheet_xml import (
    SheetMarkup,
    column_letters,
    column_number,
    read_markup,
    whole_rows,
)
from metaseed.tables.read.table import LINE, MAX_CELLS, Origin, Table, block_rows, some_lines
from metaseed.tables.read.totals import drop_totals

MAX_UNPACKED_BYTES = 2 * 10**9
_CELLS_NAMED = 5  # in an error
# Rows and cells that have a format but no value take no memory.
_ROW_NUMBER = re.compile(rb'row r="(\d+)"(?![^>]*/>|[^>]*>(?:<c [^>]*/>)*</row>)')
_FAR_COLUMN = re.compile(rb' r="([A-Z]{2,3})\d+"[^>/]*>')
_DAMAGE = (CalamineError, zipfile.BadZipFile, zlib.error, ParseError, EOFError, NotImplementedError)


def read_workbook(path: Path, origin: Origin, header_row: int | None) -> Table:
    """Read the sheet that `origin` names, or else the one that holds the table."""
    try:
        if is_xlsx := zipfile.is_zipfile(path):
            _check_size(path)
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            sheet = _choose_sheet(book, origin)
            markup = SheetMarkup(has_merged_cells=True)
            if is_xlsx:
                with zipfile.ZipFile(path) as archive:
                    markup = read_markup(archive, sheet.name)
            if markup.has_merged_cells:  # finding them takes a second pass
                sheet = book.get_sheet_by_name(sheet.name, load_merged_cells=True)
            return _read_sheet(sheet, markup, origin, header_row)
    except OverflowError as error:
        raise ValueError(
            f"{path} has a number that is formatted as a time, and is too large for one."
        ) from error
    except _DAMAGE as error:
        raise ValueError(
            f"{path} is cut off, damaged or locked by a password ({error}); save it again as xlsx."
        ) from error


def _read_sheet(
    sheet: CalamineSheet, markup: SheetMarkup, origin: Origin, header_row: int | None
) -> Table:
    origin.sheet = sheet.name
    # calamine counts rows from the top of the sheet, but columns from the first that is filled.
    top, left = sheet.start or (0, 0)
    head: Iterable[Any] = islice(sheet.iter_rows(preserve_errors=True), top + HEAD_ROWS)
    grid = [[_text(cell) for cell in row] for row in head]
    header, start = find_layout(grid, range(1, len(grid) + 1), origin, header_row)

    rows: Iterator[list[Any]] = islice(sheet.iter_rows(preserve_errors=True), start, None)
    if markup.has_merged_cells:
        rows = _filled_downward(rows, sheet.merged_cell_ranges, start, left)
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
    if not any(map(len, blocks)):
        _refuse_uncomputed(markup, np.arange(len(grid) + HEAD_ROWS), origin)
    table = Table(blocks.copy, header, sheet.width, origin, stored_numbers)
    _note_hidden(markup, left, table)
    drop_totals(table)
    _refuse_uncomputed(markup, table.lines(np.arange(table.n_rows)), origin)
    return table


def _filled_downward(
    rows: Iterable[list[Any]],
    merged: Iterable[tuple[tuple[int, int], tuple[int, int]]],
    first_row: int,
    first_column: int,
) -> Iterator[list[Any]]:
    """Give each row the value of a cell that is merged over it, unless it has none of its own."""
    starting: dict[int, list[tuple[int, int]]] = {}
    for (top, column), (bottom, _) in merged:
        starting.setdefault(top, []).append((column - first_column, bottom))
    covering: dict[int, tuple[int, Any]] = {}  # by column: the last row, and the value
    for i, row in enumerate(rows, first_row):
        if any(cell != "" for cell in row):
            for j, (bottom, value) in covering.items():
                if i <= bottom:
                    row[j] = value
        covering |= {j: (end, row[j]) for j, end in starting.get(i, ()) if 0 <= j < len(row)}
        yield row


def _refuse_uncomputed(markup: SheetMarkup, lines: np.ndarray, origin: Origin) -> None:
    """A formula that was never computed would be read as 0, or as missing."""
    cells = [
        f"{column_letters(column)}{row}"
        for column in sorted(markup.uncomputed.keys() - markup.hidden_columns)
        for row in np.intersect1d(markup.uncomputed[column], lines).tolist()
    ]
    if cells:
        more = f" and {len(cells) - _CELLS_NAMED:,} more" * (len(cells) > _CELLS_NAMED)
        raise ValueError(
            f"{origin.name} has formulas that were never computed, in "
            f"{', '.join(cells[:_CELLS_NAMED])}{more}; open it in a spreadsheet program, "
            "recalculate it and save it."
        )


def _note_hidden(markup: SheetMarkup, first_column: int, table: Table) -> None:
    """A hidden column is no part of what its owner sees. A hidden row is still data."""
    origin, rows, width = table.origin, markup.hidden_rows, len(table.columns)
    origin.hidden_columns = [j for j in range(width) if first_column + j in markup.hidden_columns]
    origin.unusable = dict.fromkeys(origin.hidden_columns, "hidden")
    origin.hidden_lines = np.intersect1d(rows, table.lines(np.arange(table.n_rows))).astype(int)
    if lines := origin.hidden_lines.tolist():
        note = f"The sheet hides {len(lines):,} rows, which were used like the others"
        origin.notes.append(f"{note}: {some_lines(lines)}.")
        warnings.warn(f"{note}; to leave them out, copy the rest to a new sheet.", stacklevel=4)


def _check_size(path: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        parts = archive.infolist()
        unpacked = sum(part.file_size for part in parts)
        check_unpacked_size(path, unpacked, MAX_UNPACKED_BYTES, "save the sheet as CSV")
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
            width = max(width, column_number(letters))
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
    tables = [sheet for sheet in sheets if 10 * sheet.height * sheet.width > largest]
    if len(tables) > 1:
        there = ", ".join(repr(sheet.name) for sheet in tables)
        raise ValueError(f"{origin.name} has tables on the sheets {there}; pick one with --sheet.")
    return tables[0]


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
