"""From what the survey found in a column to the kind of `Column` that reads it."""

import datetime
import re
import warnings
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import polars as pl

from metaseed.tables.prepare import places, roles
from metaseed.tables.prepare.columns import BLANK, Column, level_keys, vector_columns
from metaseed.tables.prepare.survey import (
    CATEGORY,
    CONSTANT,
    EMPTY,
    MAX_LEVELS,
    MIXED_DATES,
    TEXT,
    Finding,
)
from metaseed.tables.read.cells import tidy
from metaseed.tables.read.dates import choose_format
from metaseed.tables.read.table import Table
from metaseed.tables.read.vectors import as_text
from metaseed.tables.writing import NAME_COLUMN, RESULT_COLUMNS

MOST_TOLD = 8  # columns in one message, and warnings about single columns
_NUMBER_LIKE = r"^\D{0,4}\d[\d.,:' ]*\D{0,12}$"
_CODES = (roles.POSTCODE, roles.CODE, roles.LABEL, roles.FLAG, roles.AREA)
_KEYS = (roles.ROW_NUMBER, roles.IDENTIFIER, roles.COUNTER, TEXT, EMPTY, CONSTANT, MIXED_DATES)
_BIRTH = re.compile(r"birth|born|\byob\b|geburt|jahrgang|naissance|nacimiento|рожд|出生|生年", re.I)
_FIRST_YEAR = 1800


def warn_of_few(texts: list[str]) -> None:
    """A table of thousands of columns must not bury its summary."""
    if len(texts) > 4 * MOST_TOLD:
        texts = [*texts[:MOST_TOLD], f"{len(texts) - MOST_TOLD:,} more columns are as doubtful."]
    for text in texts:
        warnings.warn(text, stacklevel=3)


def single_unit(table: Table, name: str) -> str:
    """Return the unit of a column of numbers, or "", having checked that it reads in one way."""
    if name not in table.notations:
        return ""
    table.check_decimal_mark(name)
    units = table.notations[name].affixes.units
    if len(units) > 1:
        raise ValueError(
            f"Column {name!r} mixes the units {units[0]} and {units[1]}; "
            "convert it to one, or leave it out with --ignore."
        )
    return "".join(units)


def warn_of_notations(table: Table, names: Sequence[str]) -> None:
    """Tell of the cells in these columns that say more than their number does."""
    notations = {name: table.notations[name] for name in names if name in table.notations}
    warn_of_few(
        [
            f"In column {name!r}, capped cells such as {bounds[0][0]!r} are read as their bound: "
            f"{100 * sum(n for _, n in bounds) / table.sample.height:.3g}% of the rows."
            for name, notation in notations.items()
            if (bounds := notation.bounds())
        ]
    )
    if flagged := [name for name, notation in notations.items() if notation.affixes.flagged]:
        first = notations[flagged[0]]
        others = f" and {len(flagged) - 1:,} more" * (len(flagged) > 1)
        warnings.warn(
            f"In column {flagged[0]!r}{others}, letters after numbers, as in "
            f"{first.examples[first.affixes.flagged[0]][0]!r}, are taken for footnote flags.",
            stacklevel=3,
        )


def is_birth_year(finding: Finding) -> bool:
    """Whether the name speaks of birth, and the values are years that have come."""
    years = finding.numbers
    if not (_BIRTH.search(finding.name) and len(years) > len(finding.words)) or (years % 1).any():
        return False
    low, high = np.quantile(years, [0.01, 0.99])
    return bool(_FIRST_YEAR <= low < high <= datetime.date.today().year)


def is_earlier_result(name: str) -> bool:
    """Whether the column is one of those that a run adds."""
    return name.removesuffix(" (input)") in (*RESULT_COLUMNS, NAME_COLUMN)


def find_places(findings: Sequence[Finding]) -> list[tuple[str, str]]:
    """Return the names of each latitude and longitude whose values are degrees."""
    numbers = {f.name: f.numbers for f in findings if len(f.numbers) > len(f.words)}

    def are_degrees(name: str, kind: str) -> bool:
        low, high = places.LIMITS[kind]
        return bool(((numbers[name] >= low) & (numbers[name] <= high)).mean() > 0.95)

    return [
        (latitude, longitude)
        for latitude, longitude in places.find_pairs(numbers)
        if are_degrees(latitude, places.LATITUDE) and are_degrees(longitude, places.LONGITUDE)
    ]


def as_inputs(table: Table, finding: Finding, date_format: str | None) -> list[Column]:
    """Return the columns that a table's column is clustered as, or say why it cannot be."""
    if finding.vector_length:
        return vector_columns(finding.cells, finding.vector_length)
    if finding.grades and not finding.holds:
        unit = f"of {max(finding.grades.values())}"
        return [Column(finding.name, "rating", unit, grades=finding.grades)]
    if is_birth_year(finding):
        year = datetime.date.today().year
        return [Column(finding.name, "age", placeholders=finding.placeholders, as_of=year)]
    if finding.holds and (column := _date_or_category(finding, date_format)):
        return [column]
    column = Column(finding.name, unit=single_unit(table, finding.name))
    column.placeholders = finding.placeholders
    if notation := table.notations.get(finding.name):
        column.affixes = {s: f for s, f in notation.affixes.factors.items() if s != "0"}
    return [column]


def as_description(table: Table, finding: Finding, date_format: str | None) -> Column | None:
    """Return how an unused column describes clusters, unless it only names rows or is in doubt."""
    if finding.is_set_aside or finding.vector_length or finding.holds in _KEYS:
        return None
    if is_earlier_result(finding.name) and finding.holds != CATEGORY:
        return None
    with suppress(ValueError):
        (column,) = as_inputs(table, finding, date_format)
        if column.kind != "number":
            return column
        if finding.holds == roles.DATE:  # a year, month or hour; a serial number would say nothing
            is_year = finding.numbers.min() >= _FIRST_YEAR
            column.kind = "year" if is_year else "number"
            return column if finding.numbers.max() < 2 * _FIRST_YEAR else None
        return None if finding.holds in _CODES else column
    return None


def _date_or_category(finding: Finding, date_format: str | None) -> Column | None:
    """Return None if the column's numbers will do."""
    cells, holds = finding.cells, finding.holds
    is_words = len(finding.numbers) <= len(finding.words)
    may_be_date = holds == roles.DATE or (date_format and is_words)
    if may_be_date and (found := choose_format(cells, date_format)):
        return Column(cells.name, "date", date_format=found)
    distinct = as_text(cells).unique().sort()
    spellings = pl.DataFrame({"key": level_keys(distinct), "typed": tidy(distinct)}).drop_nulls()
    levels = spellings.unique("key", keep="first").sort("key")["typed"].to_list()
    repeats = len(levels) <= min(MAX_LEVELS, len(cells) / 2)
    is_code = holds in (TEXT, CATEGORY) or (holds in _CODES and repeats)
    if len(finding.numbers) and not is_code:
        return None
    unread = tidy(finding.words)
    unread = unread.filter(unread.str.contains(_NUMBER_LIKE))
    if not repeats and 2 * len(unread) > level_keys(cells).count():
        raise ValueError(
            f"In column {cells.name!r}, cells such as {unread[0]!r} cannot be read as numbers; "
            "write them as plain numbers, or drop it from --columns."
        )
    if len(levels) > MAX_LEVELS:
        raise ValueError(
            f"Column {cells.name!r} has {len(levels):,} different values, and a category may have "
            f"{MAX_LEVELS}; group them, or drop it from --columns."
        )
    order = {answer.lower(): grade for answer, grade in finding.grades.items()}
    levels.sort(key=lambda level: order.get(level.lower(), np.inf))
    if len(levels) == 1 and levels != [BLANK]:  # a box that is ticked or left empty
        levels.append(BLANK)
    return Column(cells.name, "category", levels=levels)
