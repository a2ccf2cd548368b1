"""From a column's entry in the data dictionary to the `Column`s that read it."""

import datetime
import warnings
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
import polars as pl

from metaseed.tables.dictionary.entry import (
    BOXES,
    CATEGORY,
    DATE,
    ID,
    LATITUDE,
    LONGITUDE,
    RATING,
    SKIP,
    TEXT,
    VECTOR,
    Entry,
    as_number,
    number_text,
)
from metaseed.tables.infer.profile import MAX_LEVELS, ColumnProfile
from metaseed.tables.prepare.columns import BLANK, Column, level_keys, vector_columns
from metaseed.tables.read.cells import tidy
from metaseed.tables.read.dates import choose_format
from metaseed.tables.read.table import Table, suggestion
from metaseed.tables.read.vectors import as_text

MOST_TOLD = 8  # columns in one message, and warnings about single columns
_NUMBER_LIKE = r"^\D{0,4}\d[\d.,:' ]*\D{0,12}$"
_FIRST_YEAR = 1800
# A category's value is the index of its level, to which no range or code applies.
_NO_RANGE: dict[str, Any] = {"min": None, "max": None, "placeholders": []}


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


def to_columns(
    table: Table, profile: ColumnProfile, entry: Entry, date_format: str | None
) -> list[Column]:
    """Return the columns that read a table's column as its entry says, or say why none can."""
    low, high = entry.bounds
    base = Column(entry.column, label=entry.label, min=low, max=high)
    base.placeholders = entry.missing_numbers
    # Numbers that the rules took for codes are counted aloud; declared ones are no news.
    base.missing = list(profile.known.missing) or [x for x in entry.missing if as_number(x) is None]
    if entry.type == VECTOR:
        if not profile.vector_length:
            raise entry.error("holds no lists of numbers, so it cannot be a vector")
        return vector_columns(profile.cells, profile.vector_length)
    if entry.type == BOXES:
        return _boxes(profile, entry, base)
    if entry.type in (CATEGORY, TEXT):
        return [_category(profile, entry, base)]
    found = entry.type == DATE and choose_format(as_text(profile.cells), date_format)
    if any((as_number(text) is None) != bool(found) for text in (entry.min, entry.max) if text):
        raise entry.error(f"takes {'ISO dates' if found else 'numbers'} as its min and max")
    if found:
        return [replace(base, kind="date", date_format=found, placeholders=[])]
    if entry.type == RATING and entry.values:
        return [_rating(table, profile, entry, base)]
    if not (profile.is_numeric if entry.type == RATING else profile.n):
        advice = {RATING: "list its answers in order under values", DATE: "pass --date-format"}
        raise entry.error(
            f"cannot be read as a {entry.type}; {advice.get(entry.type, 'it holds no numbers')}"
        )
    if profile.is_birth_year():
        return [replace(base, kind="age", as_of=datetime.date.today().year)]
    base.unit = single_unit(table, entry.column)
    base.affixes = {s: f for s, f in profile.notation.affixes.factors.items() if s != "0"}
    return [replace(base, kind=entry.type) if entry.type in (LATITUDE, LONGITUDE) else base]


def to_description(
    table: Table, profile: ColumnProfile, entry: Entry, date_format: str | None
) -> list[Column]:
    """Return how an unused column describes the segments; with none if it would say nothing."""
    if entry.role in (ID, SKIP) or entry.type in (TEXT, VECTOR):
        return []
    columns = to_columns(table, profile, entry, date_format)
    if entry.type == DATE and columns[0].kind == "number":  # a year, month or serial number
        columns[0].kind = "year" if profile.low >= _FIRST_YEAR else "number"
        return columns * (profile.high < 2 * _FIRST_YEAR)
    return [replace(c, kind="number") if c.kind in (LATITUDE, LONGITUDE) else c for c in columns]


def as_ordered_category(column: Column) -> Column:
    """Return a rating in words as a category whose levels are its answers, in order."""
    return replace(column, kind="category", unit="", levels=list(column.grades), grades={})


def _category(profile: ColumnProfile, entry: Entry, base: Column) -> Column:
    """Listed values come first, under their labels; values with one label are one level."""
    seen = profile.levels(entry.missing)
    seen = list(compress(seen, ~entry.excludes(np.array(list(map(as_number, seen)), float))))
    unread = tidy(profile.words).str.contains(_NUMBER_LIKE)
    if entry.type == TEXT and not profile.has_levels(2) and 2 * unread.sum() > len(profile.cells):
        raise entry.error(
            f"has too many values for a category, and such cells as "
            f"{profile.words.filter(unread)[0]!r} cannot be read as numbers; leave it out, or "
            "write them as plain numbers"
        )
    if len(seen) > MAX_LEVELS:
        raise entry.error(
            f"has {len(seen):,} different values, and a category may have {MAX_LEVELS}; "
            "group them, or leave it out"
        )
    _warn_of_misspelling(entry, seen)
    listed = {key: label for value, label in entry.values.items() for key in _keys(label, value)}
    codes = {value: listed.get(key, value) for value, key in zip(seen, _keys(*seen), strict=True)}
    ordered = [label for label in entry.values.values() if label in codes.values()]
    levels = _distinct([*ordered, *codes.values()])
    if len(levels) == 1 and levels != [BLANK] and profile.n_blank:  # a box that may be left empty
        levels.append(BLANK)
    codes |= {value: label for value, label in entry.values.items() if label in levels}
    return replace(base, kind="category", levels=levels, codes=_aliases(codes, levels), **_NO_RANGE)


def _rating(table: Table, profile: ColumnProfile, entry: Entry, base: Column) -> Column:
    """Rising numbers are their own grades, as are those between them. Other values count from 1."""
    values = {x: label for x, label in entry.values.items() if x not in entry.missing}
    numbers = np.array(list(map(as_number, values)), float)
    if not (np.isfinite(numbers).all() and (np.diff(numbers) > 0).all()):
        labels = _distinct(list(values.values()))
        grades: dict[str, float] = {label: i for i, label in enumerate(labels, 1)}
    else:
        between = profile.distinct[
            (profile.distinct > numbers[0]) & (profile.distinct < numbers[-1])
        ]
        named = {x: number_text(x) for x in between.tolist()}
        named |= dict(zip(numbers.tolist(), values.values(), strict=True))
        kept = _distinct([named[x] for x in sorted(named)])
        grades = {named[x]: x if x % 1 else int(x) for x in sorted(named) if named[x] in kept}
        # Such cells as "1 - Poor" are numbers too.
        spellings = profile.cells.unique().sort()
        read = table.numbers(spellings.to_frame())[:, 0].tolist()
        values |= {str(x): named[n] for x, n in zip(spellings, read, strict=True) if n in named}
    if len(grades) < 2 or not profile.keys & {*_keys(*grades, *values)}:
        raise entry.error(f"holds such answers as {profile.levels([])[0]!r}, which values lacks")
    unit, codes = f"of {max(grades.values()):g}", _aliases(values, list(grades))
    return replace(base, kind="rating", unit=unit, grades=grades, codes=codes, placeholders=[])


def _boxes(profile: ColumnProfile, entry: Entry, base: Column) -> list[Column]:
    options = entry.values or {option: option for option in profile.options}
    if not 0 < len(options) <= MAX_LEVELS:
        raise entry.error(
            f"has {len(options):,} different answers; boxes may have 1 to {MAX_LEVELS}"
        )
    _warn_of_misspelling(entry, profile.options)
    first = replace(base, kind="category", source=entry.column, levels=["No", "Yes"], **_NO_RANGE)
    return [
        replace(
            first,
            name=f"{entry.column}: {option}",
            label=f"{entry.label or entry.column}: {label}",
            option=option,
            position=i,
        )
        for i, (option, label) in enumerate(options.items())
    ]


def _warn_of_misspelling(entry: Entry, seen: list[str]) -> None:
    """Tell of a listed value that no cell has, where cells have one that is not listed."""
    if not entry.line:
        return
    listed, keys = {*_keys(*entry.values, *entry.values.values())}, _keys(*seen)
    unlisted = [value for value, key in zip(seen, keys, strict=True) if key not in listed]
    unseen = [x for x, label in entry.values.items() if not {*_keys(x, label)} & {*keys}]
    if unlisted and unseen:
        hint = suggestion(unseen[0], unlisted).removesuffix(".")
        warnings.warn(str(entry.error(f"has no value {unseen[0]!r}{hint}")), stacklevel=2)


def _keys(*values: str) -> list[str]:
    return level_keys(pl.Series(values, dtype=pl.String)).to_list()


def _distinct(values: list[str]) -> list[str]:
    """The first spelling of each value."""
    first: dict[str, str] = {}
    return [*dict.fromkeys(map(first.setdefault, _keys(*values), values))]


def _aliases(codes: dict[str, str], levels: list[str]) -> dict[str, str]:
    """The codes that differ from their level, each with that level's own spelling."""
    spelled = dict(zip(_keys(*levels), levels, strict=True))
    keyed = zip(codes, _keys(*codes), _keys(*codes.values()), strict=True)
    return {code: spelled[level] for code, own, level in keyed if own != level}
