"""What each column of a table holds, judged from its sampled rows."""

from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from metaseed.tables.prepare import roles
from metaseed.tables.prepare.columns import level_keys
from metaseed.tables.prepare.evidence import Values
from metaseed.tables.prepare.placeholders import (
    are_among,
    are_codes,
    far_repeat,
    find_placeholders,
)
from metaseed.tables.read.cells import is_missing, stacked, unstacked
from metaseed.tables.read.dates import fitting_formats
from metaseed.tables.read.numbers import Notation
from metaseed.tables.read.table import Table
from metaseed.tables.read.vectors import as_text, usual_length
from metaseed.tables.writing import RESULT_COLUMNS

MAX_LEVELS = 100
EMPTY, CONSTANT, TEXT, CATEGORY = "empty", "constant", "text", "category"
MIXED, MIXED_DATES = "mixes numbers and text", "mixes numbers and dates"
_MOST_GRADES = 12
_LETTERED_CODE = r"^\s*(?:#|[\pL/]+[-_#.]?)\d[\w./-]*\s*$"  # C1042, INV-2024-7
_NO_WORDS, _NO_NOTATION = pl.Series(dtype=pl.String), Notation()


@dataclass
class Finding:
    """One column's sampled `cells`: its finite `numbers`, and the `words` that are none.

    `holds` says what it is if no measurement. `reason` is that too, unless the file itself sets
    the column aside. A `doubt` is told if the column is left out, and `cautions` if it is used.
    """

    name: str
    cells: pl.Series
    numbers: np.ndarray
    words: pl.Series
    holds: str = ""
    reason: str = ""
    is_set_aside: bool = False
    is_guess: bool = False  # its role rests on its name, or its place
    resembles_id: bool = False
    doubt: str = ""
    cautions: list[str] = field(default_factory=list)
    placeholders: list[float] = field(default_factory=list)
    vector_length: int = 0


def survey(table: Table, names: Collection[str], seek_placeholders: bool) -> list[Finding]:
    """Examine these columns, in the table's order."""
    columns, values = table.sample.get_columns(), table.sample_numbers
    is_number = np.isfinite(values)
    is_word = _are_words(columns, is_number)
    n_words, n_codes = is_word.sum(axis=0), are_codes(values).sum(axis=0)
    n_fractional = (is_number & (values != np.rint(values))).any(axis=0).sum()
    ends = (0, len(columns) - 1) if n_fractional == len(columns) - 1 >= 3 else ()
    categories, findings = set(table.origin.categories), []
    for j, (name, cells) in enumerate(zip(table.columns, columns, strict=True)):
        if name not in names:
            continue
        notation, known = table.notations.get(name, _NO_NOTATION), is_number[:, j]
        words = cells.filter(is_word[:, j]) if n_words[j] else _NO_WORDS
        found = Finding(name, cells, values[known, j], words)
        # They would hide what the column is: a postcode of -999 looks like a measurement.
        if seek_placeholders and n_codes[j]:
            found.placeholders = find_placeholders(name, values[:, j], notation)
            known = known & ~are_among(values[:, j], found.placeholders)
            found.numbers = values[known, j]
        if _are_bands(found, notation) or len(found.numbers) <= len(words):
            _examine_words(found)
        else:
            evidence = Values(
                found.numbers,
                table.sample_rows[known],
                notation.is_zero_padded,
                table.has_header,
                j in ends,
            )
            _examine_numbers(found, evidence, j in categories, int(is_number[:, j].sum()))
            if seek_placeholders and not found.holds:
                _caution_of_far_repeat(found)
        _give_reason(found, table.origin.unusable.get(j), table.n_rows)
        findings.append(found)
    return findings


def _are_words(columns: list[pl.Series], is_number: np.ndarray) -> np.ndarray:
    """Mark the cells of text that are neither numbers nor missing."""
    is_word = np.zeros_like(is_number)
    at = [j for j in np.flatnonzero(~is_number.all(axis=0)) if columns[j].dtype == pl.String]
    if at:
        others = np.flatnonzero(~is_number[:, at].ravel("F"))
        marks = np.zeros(is_number[:, at].size, bool)
        marks[others] = ~is_missing(stacked([columns[j] for j in at]).gather(others)).to_numpy()
        is_word[:, at] = unstacked(marks, len(at))
    return is_word


def _are_bands(found: Finding, notation: Notation) -> bool:
    """Whether the only numbers are the ends of bands, such as <18, 18-64 and 65+."""
    return sum(n for _, n in notation.bounds()) == len(found.numbers) > 0


def _examine_words(found: Finding) -> None:
    cells, words = found.cells, found.words
    if cells.dtype in (pl.Date, pl.Datetime):
        found.holds = roles.DATE
    elif length := usual_length(cells):
        found.holds, found.vector_length = f"vectors of {length:,} numbers", length
    elif cells.dtype == pl.List and cells.count():
        found.holds = TEXT
        found.cells = as_text(cells)
        found.doubt = "its lists of numbers have different lengths"
    elif len(words) + len(found.numbers) == 0:
        found.holds = EMPTY
    elif len(words) and fitting_formats(words):
        found.holds = roles.DATE
        if len(found.numbers):
            found.holds, found.doubt = MIXED_DATES, f"it {_mixture(found)}"
    else:
        n_levels = level_keys(cells).drop_nulls().n_unique()
        if n_levels == 1 and not is_missing(cells).any():
            found.holds = CONSTANT
        else:
            found.holds = CATEGORY if n_levels <= min(MAX_LEVELS, len(cells) / 4) else TEXT
        if found.holds == TEXT and len(words) and _may_be_amounts(found):
            found.doubt = f"it is mostly digits, but cells such as {words[0][:40]!r} are no numbers"


def _may_be_amounts(found: Finding) -> bool:
    """Whether a column of text is mostly digits, and not plainly one of codes."""
    cells = found.cells.filter(~is_missing(found.cells))
    n_digits, n_letters = (cells.str.count_matches(kind).sum() for kind in (r"\d", r"\pL"))
    if n_digits <= n_letters or roles.names_a_key(found.name):
        return False
    if 2 * cells.str.contains(_LETTERED_CODE).sum() <= len(cells):
        return True
    # Codes have one length, or count things off; amounts after an unknown sign do neither.
    numbers = cells.str.extract(r"(\d+)\D*$").cast(pl.Float64, strict=False).drop_nulls().to_numpy()
    is_dense = np.ptp(numbers) < 2 * len(numbers) or (np.diff(numbers) >= 0).all()
    return not is_dense and cells.str.len_chars().n_unique() > 1


def _mixture(found: Finding) -> str:
    return (
        f"{MIXED_DATES}, such as {found.numbers[0]:g} and {found.words[0][:40]!r}: a spreadsheet "
        "may have turned some decimals into dates"
    )


def _examine_numbers(found: Finding, values: Values, is_category: bool, n_typed: int) -> None:
    cells, words, n_rows = found.cells, found.words, len(found.cells)
    if values.low == values.high:
        found.holds = CONSTANT
    elif found.name.removesuffix(" (input)") in RESULT_COLUMNS:
        found.holds = "result of an earlier run"
    elif cells.dtype == pl.Boolean or _are_grades(cells, values):
        found.holds = CATEGORY
    elif rule := roles.find_role(found.name, values):
        found.holds, found.is_guess = rule.role, not rule.is_sure
    elif is_category:
        found.holds = CATEGORY
    # A few remarks, or one word such as "refused" many times, are missing values.
    elif len(words) > values.n / 9 and words.n_unique() > 2:
        found.holds, found.doubt = MIXED, f"{MIXED}, such as {words[0][:40]!r}"
    elif 2 * values.n < n_rows:
        found.holds = "mostly empty"
    else:
        found.resembles_id = values.all_differ() and values.are_drawn_evenly()

    if len(words) and found.holds in ("", MIXED) and fitting_formats(words):
        found.cautions.append(f"Column {found.name!r} {_mixture(found)}.")
        if found.holds:
            found.holds, found.doubt = MIXED_DATES, f"it {_mixture(found)}"
    if found.holds == "mostly empty" and 2 * n_typed >= n_rows:
        share = (n_typed - values.n) / n_rows
        found.holds = f"{share:.0%} {found.placeholders[0]:g}, which is taken for a placeholder"
        found.doubt = f"it is {found.holds}; if that is a real value, pass --keep-placeholders"


def _are_grades(cells: pl.Series, values: Values) -> bool:
    """Whether the cells are a few names such as 6M or 4K, which only look like amounts."""
    if values.low < 1000 or not values.is_whole or cells.dtype != pl.String:
        return False
    if len(values.distinct) > min(_MOST_GRADES, values.n / 4):
        return False
    return cells.str.contains(r"^\s*\d+[KM]\s*$").sum() >= values.n


def _caution_of_far_repeat(found: Finding) -> None:
    if repeat := far_repeat(found.numbers):
        found.cautions.append(
            f"In column {found.name!r}, {repeat[0]:.12g} stands in "
            f"{100 * repeat[1] / len(found.cells):.3g}% of the rows, far from all other values. "
            "It was used as it is; if it means that there is no value, empty those cells."
        )


def _give_reason(found: Finding, set_aside: str | None, n_rows: int) -> None:
    found.reason, found.is_set_aside = set_aside or found.holds, set_aside is not None
    if set_aside:
        found.is_guess, found.doubt = False, set_aside if found.holds == EMPTY else ""
    elif found.holds in (EMPTY, CONSTANT) and len(found.cells) < n_rows:
        found.reason += f" in {len(found.cells):,} sampled rows"
