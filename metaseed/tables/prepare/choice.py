"""Choosing the columns to cluster on, with a reason for each one that is left out."""

import warnings
from collections.abc import Sequence

import numpy as np
import polars as pl

from metaseed.tables.prepare import identifiers
from metaseed.tables.prepare.columns import Column, level_keys
from metaseed.tables.prepare.placeholders import are_among, find_placeholders
from metaseed.tables.read.dates import choose_format, fitting_formats
from metaseed.tables.read.numbers import are_bounds, is_missing, tidy, units_shown
from metaseed.tables.read.table import Table, suggestion
from metaseed.tables.writing import RESULT_COLUMNS

MAX_LEVELS = 100
_MOST_GRADES = 12
_EMPTY, _CONSTANT, _TEXT, _CATEGORY = "empty", "constant", "text", "category"
_MIXED = "mixes numbers and text"
_NUMBER_LIKE = r"^\D{0,4}\d[\d.,:' ]*\D{0,12}$"


def choose_columns(
    table: Table,
    named: Sequence[str] | None,
    ignored: Sequence[str],
    date_format: str | None,
    seek_placeholders: bool,
) -> tuple[list[Column], dict[str, str]]:
    """Return the columns to use, and the reason for each other one.

    Without `named`, the measurements are used. With it, exactly those are, whatever they hold.
    """
    wanted = None if named is None else set(_resolve(table, named))
    unwanted = set(_resolve(table, ignored))
    numbers = table.numbers(table.sample).get_columns()
    categories = {table.columns[i] for i in table.origin.categories}
    used, left_out, placeholders = [], {}, {}
    for cells, parsed in zip(table.sample.get_columns(), numbers, strict=True):
        if cells.name in unwanted:
            left_out[cells.name] = "named in --ignore"
            continue
        if wanted is not None and cells.name not in wanted:
            left_out[cells.name] = "not named in --columns"
            continue
        # They would hide what the column is: a postcode of -999 looks like a measurement.
        known = cells
        if seek_placeholders and (codes := find_placeholders(cells, parsed.to_numpy())):
            placeholders[cells.name] = codes
            absent = np.flatnonzero(are_among(parsed.to_numpy(), codes))
            known, parsed = (series.clone().scatter(absent, None) for series in (cells, parsed))
        reason = _why_left_out(known, parsed)
        if reason is None and cells.name in categories:
            reason = _CATEGORY
        # Standardised, a yes or no written as 1 or 0 would split every group in two.
        if reason is None and table.has_header and identifiers.is_flag(_finite(parsed)):
            reason = identifiers.FLAG
        if reason is None:
            used.append(_number_column(table, cells))
            if wanted is None and identifiers.resembles_id(_finite(parsed)):
                warnings.warn(
                    f"Column {cells.name!r} was used, but its whole numbers all differ and are "
                    "evenly spread, as ids are; if it is one, leave it out with --ignore.",
                    stacklevel=2,
                )
        elif wanted is not None and reason not in (_EMPTY, _CONSTANT):
            used.append(_named_column(table, cells, parsed, reason, date_format))
        else:
            is_guess = reason in (_EMPTY, _CONSTANT) and len(cells) < table.n_rows
            left_out[cells.name] = (
                f"{reason} in {len(cells):,} sampled rows" if is_guess else reason
            )
            if reason == _MIXED or wanted is not None:
                warnings.warn(f"Column {cells.name!r} was left out: {reason}.", stacklevel=2)
    if not used:  # a table of ticks has nothing else to go by
        for name in [name for name, why in left_out.items() if why == identifiers.FLAG]:
            used.append(_number_column(table, table.sample[name]))
            del left_out[name]
    if not used:
        reasons = ", ".join(f"{name!r}: {why}" for name, why in list(left_out.items())[:8])
        raise ValueError(
            f"{table.origin.name} has no column of measurements to cluster ({reasons}); "
            "name the columns to use with --columns."
        )
    for column in used:
        if column.kind == "number":
            column.placeholders = placeholders.get(column.name, [])
    return used, left_out


def _resolve(table: Table, names: Sequence[str]) -> list[str]:
    """Find each name; one that is no column may be several, separated by commas."""
    found = []
    for text in [names] if isinstance(names, str) else map(str, names):
        for name in [text] if table.find(text) else filter(str.strip, text.split(",")):
            if (column := table.find(name)) is None:
                hint = suggestion(name, table.columns)
                raise ValueError(f"{table.origin.name} has no column {name.strip()!r}{hint}")
            found.append(column)
    return found


def _finite(parsed: pl.Series) -> np.ndarray:
    return parsed.filter(parsed.is_finite()).to_numpy()


def _why_left_out(cells: pl.Series, parsed: pl.Series) -> str | None:
    if cells.dtype in (pl.Date, pl.Datetime):
        return identifiers.DATE
    values = parsed.to_numpy()
    is_number = np.isfinite(values)
    if are_bounds(cells).sum() == is_number.sum():  # only bands, such as <18, 18-64 and 65+
        is_number[:] = False
    numbers, words = values[is_number], cells.filter(~is_number)
    if len(words):
        words = words.filter(~is_missing(words))
    if len(numbers) + len(words) == 0:
        return _EMPTY
    if len(numbers) <= len(words):
        if fitting_formats(cells):
            return identifiers.DATE
        n_levels = level_keys(cells).drop_nulls().n_unique()
        if n_levels == 1 and not is_missing(cells).any():
            return _CONSTANT
        return _CATEGORY if n_levels <= min(MAX_LEVELS, len(cells) / 4) else _TEXT
    if numbers.min() == numbers.max():
        return _CONSTANT
    if cells.name.removesuffix(" (input)") in RESULT_COLUMNS:
        return "result of an earlier run"
    if cells.dtype == pl.Boolean or _are_grades(cells, numbers):
        return _CATEGORY
    if reason := identifiers.why_no_measurement(cells, numbers):
        return reason
    # A few remarks, or one word such as "refused" many times, are missing values.
    if len(words) > len(numbers) / 9 and words.n_unique() > 2:
        return _MIXED
    return "mostly empty" if 2 * len(numbers) < len(cells) else None


def _are_grades(cells: pl.Series, numbers: np.ndarray) -> bool:
    """Whether the cells are a few names such as 6M or 4K, which only look like amounts."""
    if cells.dtype != pl.String or len(np.unique(numbers)) > min(_MOST_GRADES, len(numbers) / 4):
        return False
    return cells.str.contains(r"^\s*\d+[KM]\s*$").sum() >= len(numbers)


def _number_column(table: Table, cells: pl.Series) -> Column:
    return Column(cells.name, unit=single_unit(table, cells))


def single_unit(table: Table, cells: pl.Series) -> str:
    """Return the unit of a column of numbers, or "", having checked that it reads in one way."""
    table.check_decimal_mark(cells.name)
    if len(bounds := cells.filter(are_bounds(cells))):
        warnings.warn(
            f"In column {cells.name!r}, capped cells such as {bounds[0]!r} are read as their "
            f"bound: {100 * len(bounds) / len(cells):.3g}% of the rows.",
            stacklevel=2,
        )
    units = units_shown(cells)
    if len(units) > 1:
        raise ValueError(
            f"Column {cells.name!r} mixes the units {units[0]} and {units[1]}; "
            "convert it to one, or leave it out with --ignore."
        )
    return "".join(units)


def _named_column(
    table: Table, cells: pl.Series, parsed: pl.Series, reason: str, date_format: str | None
) -> Column:
    """Encode a column that the user asked for, though it is not a plain measurement."""
    may_be_date = reason == identifiers.DATE or (date_format and reason in (_TEXT, _CATEGORY))
    if may_be_date and (found := choose_format(cells, date_format)):
        return Column(cells.name, "date", date_format=found)
    spellings = pl.DataFrame({"key": level_keys(cells), "typed": tidy(cells)}).drop_nulls()
    levels = spellings.unique("key", keep="first").sort("key")["typed"].to_list()
    is_code = reason in (
        identifiers.POSTCODE,
        identifiers.CODE,
        identifiers.LABEL,
        identifiers.FLAG,
    )
    repeats = len(levels) <= min(MAX_LEVELS, len(cells) / 2)
    has_numbers = len(_finite(parsed)) > 0
    if reason not in (_TEXT, _CATEGORY) and has_numbers and not (is_code and repeats):
        return _number_column(table, cells)
    unread = tidy(cells.filter(parsed.is_null()))
    unread = unread.filter(unread.str.contains(_NUMBER_LIKE))
    if not repeats and 2 * len(unread) > spellings.height:
        raise ValueError(
            f"In column {cells.name!r}, cells such as {unread[0]!r} cannot be read as numbers; "
            "write them as plain numbers, or drop it from --columns."
        )
    if len(levels) > MAX_LEVELS:
        raise ValueError(
            f"Column {cells.name!r} has {len(levels):,} different values, and a category may have "
            f"{MAX_LEVELS}; group them, or drop it from --columns."
        )
    return Column(cells.name, "category", levels=levels)
