"""Columns as the cells of an xlsx sheet, each with the type that a spreadsheet would give it.

A cell is given as its XML from the attributes on, or as null if it is empty.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

import numpy as np
import polars as pl

from metaseed.tables.read.cells import is_missing, tidy
from metaseed.tables.read.dates import choose_format, parse_dates
from metaseed.tables.read.numbers import AMOUNT
from metaseed.tables.read.table import Table
from metaseed.tables.read.vectors import as_text

MAX_TEXT_LENGTH = 32_767
# The number format of each style. A style for each unit of the table follows these.
FORMATS = (
    "General",
    "General",
    "yyyy-mm-dd",
    "yyyy-mm-dd hh:mm:ss",
    "0.00%",
    "#,##0.00",
    "hh:mm:ss",
    "[h]:mm:ss",
)
PLAIN, BOLD, DAY, DATETIME, PERCENT, DECIMALS, TIME, DURATION = range(8)
_MAX_FORMATS = 200  # Excel's limit is a little higher
_SERIAL_OF_1970, _FIRST_SURE_SERIAL = 25_569, 61  # spreadsheets disagree before March 1900
_MAX_EXACT = 1e15  # a spreadsheet rounds longer numbers
_CLOCK = (
    r"^(?:(?<days>\d+) days?, )?(?<hours>\d+):(?<minutes>[0-5]\d):(?<seconds>[0-5]\d(?:\.\d+)?)$"
)
_CODE = r"^0\d|^\+\d{7}"  # a postcode or a phone number would lose its first character
_ZONED = r":\d\d.*(?:[-+]\d|[B-LN-OQ-Z])"  # a spreadsheet has no time zones
# XML cannot hold most control characters, so the format spells them _x0001_.
_ESCAPES = {"&": "&amp;", "<": "&lt;", ">": "&gt;"} | {
    chr(code): f"_x{code:04X}_" for code in (*range(9), *range(11, 32), 0xFFFE, 0xFFFF)
}

Writer = Callable[[pl.Series], pl.Series]


def text_cells(cells: pl.Series) -> pl.Series:
    """Return text as text, whatever it looks like."""
    text = cells.replace("", None).str.head(MAX_TEXT_LENGTH)
    text = text.str.replace_all(r"_(x[0-9A-Fa-f]{4})", "_x005F_${1}").str.replace_many(_ESCAPES)
    return ' t="inlineStr"><is><t xml:space="preserve">' + text + "</t></is>"


def typed_cells(cells: pl.Series) -> pl.Series:
    """Return the cells of a column that has a type of its own."""
    if cells.dtype == pl.Boolean:
        return _booleans(cells)
    text = as_text(cells).cast(pl.String)
    if cells.dtype in (pl.Date, pl.Datetime):
        days = cells.dt.epoch("ms") / 86_400_000
        return _dates(days, DAY if cells.dtype == pl.Date else DATETIME).fill_null(text_cells(text))
    if cells.dtype.is_integer() and (cells.cast(pl.Float64).abs() >= _MAX_EXACT).any():
        return text_cells(text)
    return _numbers(cells) if cells.dtype.is_numeric() else text_cells(text)


def restored_cells(cells: pl.Series, is_text: np.ndarray) -> pl.Series:
    """Return the cells of a workbook, which were read as text, with the types that they had."""
    stored = cells.set(pl.Series(is_text), None)
    xml = _numbers(stored)
    if xml.count() < stored.count():
        xml = xml.fill_null(_booleans(stored.replace_strict({"TRUE": 1, "FALSE": 0}, default=None)))
        for form, style in (("%Y-%m-%d", DAY), ("%Y-%m-%d %H:%M:%S%.f", DATETIME)):
            times = stored.str.to_datetime(form, time_unit="ms", strict=False)
            xml = xml.fill_null(_dates(times.to_physical() / 86_400_000, style))
        xml = xml.fill_null(_clock_times(stored))
    return xml.fill_null(text_cells(cells)) if xml.count() < cells.count() else xml


def column_writer(table: Table, name: str, formats: list[str]) -> Writer:
    """Return how a column is written, judged by its sample. A unit's format joins `formats`."""
    cells = table.sample[name]
    if cells.dtype != pl.String:
        return typed_cells
    filled = cells.filter(~is_missing(cells))
    parse: Writer | None = None
    if len(filled) and filled.str.contains(_CLOCK).all():
        parse = _clock_times
    elif table.origin.separator:  # elsewhere, text was stored as text on purpose
        with suppress(ValueError):  # what could be read in two ways stays as it was typed
            parse = _number_parser(table, filled, formats) or _date_parser(filled)
    return (lambda cells: parse(cells).fill_null(text_cells(cells))) if parse else text_cells


def _number_parser(table: Table, filled: pl.Series, formats: list[str]) -> Writer | None:
    notation = table.notations[filled.name]
    if notation.is_zero_padded or len(notation.affixes.units) > 1:
        return None
    if 2 * np.isfinite(table.numbers(filled.to_frame())).sum() <= len(filled):
        return None
    if notation.either_way:
        table.check_decimal_mark(filled.name)
    unit = "".join(notation.affixes.units)
    form = FORMATS[PERCENT] if unit == "%" else f'General" {unit}"' if unit else FORMATS[PLAIN]
    if form not in formats:
        if '"' in unit or not unit.isprintable() or len(formats) >= _MAX_FORMATS:
            return None
        formats.append(form)
    return partial(_parsed_numbers, table, formats.index(form))


def _parsed_numbers(table: Table, style: int, cells: pl.Series) -> pl.Series:
    """A cell that says more than its number, as `5000+` does, stays text."""
    numbers = pl.Series(table.numbers(cells.to_frame())[:, 0])
    text = tidy(cells)
    is_number = text.str.contains(AMOUNT) & ~text.str.contains(_CODE) & (numbers.abs() < _MAX_EXACT)
    return _numbers(numbers.set(~is_number.fill_null(False), None), style)


def _date_parser(filled: pl.Series) -> Writer | None:
    if not (form := choose_format(filled, None)) or filled.str.contains(_ZONED).any():
        return None
    style = DATETIME if filled.str.contains(":").any() else DAY
    return lambda cells: _dates(parse_dates(cells, form), style)


def _numbers(cells: pl.Series, style: int = PLAIN) -> pl.Series:
    is_finite = cells.cast(pl.Float64, strict=False).is_finite().fill_null(False)
    text = cells.cast(pl.String).set(~is_finite, None)
    return (f' s="{style}"' if style else "") + ("><v>" + text + "</v>")


def _dates(days_since_1970: pl.Series, style: int) -> pl.Series:
    serials = days_since_1970 + _SERIAL_OF_1970
    return _numbers(serials.set((serials < _FIRST_SURE_SERIAL).fill_null(False), None), style)


def _clock_times(cells: pl.Series) -> pl.Series:
    """Times of day and durations, as Python prints them."""
    parts = cells.str.extract_groups(_CLOCK).struct.unnest().cast(pl.Float64)
    hours = 24 * parts["days"].fill_null(0) + parts["hours"]
    days = (3600 * hours + 60 * parts["minutes"] + parts["seconds"]) / 86_400
    return _numbers(days, TIME).zip_with((days < 1).fill_null(True), _numbers(days, DURATION))


def _booleans(cells: pl.Series) -> pl.Series:
    return ' t="b"><v>' + cells.cast(pl.UInt8).cast(pl.String) + "</v>"
