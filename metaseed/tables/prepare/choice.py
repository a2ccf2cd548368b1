"""Choosing the columns to cluster on, with a reason for each one that is left out."""

import warnings
from collections.abc import Sequence

import polars as pl

from metaseed.tables.prepare import roles
from metaseed.tables.prepare.columns import Column, level_keys, vector_columns
from metaseed.tables.prepare.survey import (
    CATEGORY,
    CONSTANT,
    EMPTY,
    MAX_LEVELS,
    TEXT,
    Finding,
    survey,
)
from metaseed.tables.read.cells import tidy
from metaseed.tables.read.dates import choose_format
from metaseed.tables.read.table import Table, suggestion

_NUMBER_LIKE = r"^\D{0,4}\d[\d.,:' ]*\D{0,12}$"
_CODES = (roles.POSTCODE, roles.CODE, roles.LABEL, roles.FLAG, roles.AREA)
_MOST_TOLD = 8  # columns in one message, and warnings about single columns
_EMBEDDING_LENGTH = 32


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
    wanted = set(table.columns if named is None else _resolve(table, named))
    unwanted = set(_resolve(table, ignored))
    findings = survey(table, wanted - unwanted, seek_placeholders)
    chosen = _unasked(findings) if named is None else _usable(findings)
    reasons = dict.fromkeys(table.columns, "not named in --columns")
    reasons |= dict.fromkeys(unwanted, "named in --ignore") | {f.name: f.reason for f in findings}
    left_out = {name: reason for name, reason in reasons.items() if name not in chosen}
    if named is None:
        _warn_of_doubts(findings, chosen)
    else:
        for name in (f.name for f in findings if f.name not in chosen):
            warnings.warn(f"Column {name!r} was left out: {left_out[name]}.", stacklevel=2)
    if not chosen:
        listed = ", ".join(f"{name!r}: {why}" for name, why in list(left_out.items())[:_MOST_TOLD])
        raise ValueError(
            f"{table.origin.name} has no column of measurements to cluster ({listed}); "
            "name the columns to use with --columns."
        )
    used = [finding for finding in findings if finding.name in chosen]
    _warn_of_few([text for finding in used for text in finding.cautions])
    encoded = [_encoded(table, finding, named is not None, date_format) for finding in used]
    warn_of_notations(table, [each[0].name for each in encoded if each[0].kind == "number"])
    return [column for columns in encoded for column in columns], left_out


def _unasked(findings: Sequence[Finding]) -> set[str]:
    """The measurements; where there are none, the longest vectors, or else the ticks."""
    vectors = [f for f in findings if f.vector_length and not f.is_set_aside]
    return (
        {f.name for f in findings if not f.reason}
        or {f.name for f in sorted(vectors, key=lambda f: -f.vector_length)[:1]}
        or {f.name for f in findings if f.reason == roles.FLAG}
    )


def _usable(findings: Sequence[Finding]) -> set[str]:
    return {f.name for f in findings if not f.holds.startswith((EMPTY, CONSTANT))}


def _warn_of_doubts(findings: Sequence[Finding], chosen: set[str]) -> None:
    left_out = [finding for finding in findings if finding.name not in chosen]
    if by_name := [f"{f.name!r} ({f.reason})" for f in left_out if f.is_guess]:
        more = f" and {len(by_name) - _MOST_TOLD:,} more" * (len(by_name) > _MOST_TOLD)
        warnings.warn(
            f"Left out, though such numbers could be measurements: "
            f"{', '.join(by_name[:_MOST_TOLD])}{more}. To use one, name it in --columns.",
            stacklevel=3,
        )
    doubts = [f"Column {f.name!r} was left out: {f.doubt}." for f in left_out if f.doubt]
    doubts += [
        f"Column {f.name!r} holds {f.reason}, and was left out; to use it, name it in --columns."
        for f in left_out
        if f.vector_length >= _EMBEDDING_LENGTH
    ]
    doubts += [
        f"Column {f.name!r} was used, but its whole numbers all differ and are evenly spread, as "
        "ids are; if it is one, leave it out with --ignore."
        for f in findings
        if f.resembles_id and f.name in chosen
    ]
    _warn_of_few(doubts)


def _warn_of_few(texts: list[str]) -> None:
    """A table of thousands of columns must not bury its summary."""
    if len(texts) > 4 * _MOST_TOLD:
        texts = [*texts[:_MOST_TOLD], f"{len(texts) - _MOST_TOLD:,} more columns are as doubtful."]
    for text in texts:
        warnings.warn(text, stacklevel=3)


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
    _warn_of_few(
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


def _encoded(
    table: Table, finding: Finding, is_named: bool, date_format: str | None
) -> list[Column]:
    if finding.vector_length:
        return vector_columns(finding.cells, finding.vector_length)
    if is_named and finding.holds and (column := _date_or_category(finding, date_format)):
        return [column]
    column = Column(finding.name, unit=single_unit(table, finding.name))
    column.placeholders = finding.placeholders
    if notation := table.notations.get(finding.name):
        column.affixes = {s: f for s, f in notation.affixes.factors.items() if s != "0"}
    return [column]


def _date_or_category(finding: Finding, date_format: str | None) -> Column | None:
    """Encode a column that the user asked for, or return None if its numbers will do."""
    cells, holds = finding.cells, finding.holds
    is_words = len(finding.numbers) <= len(finding.words)
    may_be_date = holds == roles.DATE or (date_format and is_words)
    if may_be_date and (found := choose_format(cells, date_format)):
        return Column(cells.name, "date", date_format=found)
    spellings = pl.DataFrame({"key": level_keys(cells), "typed": tidy(cells)}).drop_nulls()
    levels = spellings.unique("key", keep="first").sort("key")["typed"].to_list()
    repeats = len(levels) <= min(MAX_LEVELS, len(cells) / 2)
    is_code = holds in (TEXT, CATEGORY) or (holds in _CODES and repeats)
    if len(finding.numbers) and not is_code:
        return None
    unread = tidy(finding.words)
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
