"""What each column of a table holds, judged from its sampled rows."""

from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from metaseed.tables.prepare import roles
from metaseed.tables.prepare.coded import find_coded
from metaseed.tables.prepare.columns import level_keys
from metaseed.tables.prepare.evidence import Values, is_evenly_spread
from metaseed.tables.prepare.placeholders import (
    are_among,
    are_codes,
    far_repeat,
    find_placeholders,
)
from metaseed.tables.prepare.ratings import MOST_ANSWERS, find_ratings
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
_LEAST_CODES = 20  # fewer show no pattern
_LETTERED_CODE = r"^\s*(?:#|[\pL/]+[-_#. ]?)\d+(?:[-_/]\d+|\pL\w*)*\s*$"  # C1042, INV-2024-7
_MEASURED = r"^\W*[\d.,]*\d ?\p{Ll}+\s*$"  # 12 acres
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
    is_coded: bool = False  # a rating in numbers
    grades: dict[str, int] = field(default_factory=dict)  # of a rating: each answer's number


def survey(table: Table, names: Collection[str], seek_placeholders: bool) -> list[Finding]:
    """Examine these columns, in the table's order."""
    columns, values = table.sample.get_columns(), table.sample_numbers
    is_number = np.isfinite(values)
    is_word, has_digits, n_levels = _census(columns, is_number)
    n_words, n_codes = is_word.sum(axis=0), are_codes(values).sum(axis=0)
    n_fractional = (is_number & (values != np.rint(values))).any(axis=0).sum()
    ends = (0, len(columns) - 1) if n_fractional == len(columns) - 1 >= 3 else ()
    categories, findings, worded = set(table.origin.categories), [], {}
    coded = find_coded(values)
    for j, (name, cells) in enumerate(zip(table.columns, columns, strict=True)):
        if name not in names:
            continue
        notation, known = table.notations.get(name, _NO_NOTATION), is_number[:, j]
        words = cells.filter(is_word[:, j]) if n_words[j] else _NO_WORDS
        found = Finding(name, cells, values[known, j], words, is_coded=j in coded)
        # They would hide what the column is: a postcode of -999 looks like a measurement.
        if seek_placeholders and (n_codes[j] or coded.get(j)):
            own = find_placeholders(name, values[:, j], notation)
            found.placeholders = sorted({*own, *coded.get(j, ())})
            known = known & ~are_among(values[:, j], found.placeholders)
            found.numbers = values[known, j]
        if _are_bands(found, notation) or len(found.numbers) <= len(words):
            _examine_words(found, has_digits[j], n_levels[j])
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
        if 1 < n_levels[j] <= MOST_ANSWERS:
            worded[name] = cells
    ratings = find_ratings(worded)
    for found in findings:
        found.grades = ratings.get(found.name, {})
    return findings


def _census(columns: list[pl.Series], is_number: np.ndarray) -> tuple[np.ndarray, ...]:
    """Go through all columns of text at once.

    Mark the words: cells that are neither numbers nor missing. Say which columns have a digit in
    one, and count each column's different cells.
    """
    is_word, n_rows = np.zeros_like(is_number), len(is_number)
    has_digits, n_levels = np.zeros(len(columns), bool), np.zeros(len(columns), int)
    at = [j for j in np.flatnonzero(~is_number.all(axis=0)) if columns[j].dtype == pl.String]
    if at:
        cells = stacked([columns[j] for j in at])
        others = np.flatnonzero(~is_number[:, at].ravel("F"))
        texts = cells.gather(others)
        marks = np.zeros((2, len(cells)), bool)
        marks[0, others] = ~is_missing(texts).to_numpy()
        marks[1, others] = texts.str.contains(r"\d").fill_null(False).to_numpy()
        is_word[:, at] = unstacked(marks[0], len(at))
        has_digits[at] = unstacked(marks[0] & marks[1], len(at)).any(axis=0)
    at = [j for j in at if is_word[:, j].any()]
    if at:
        keys = level_keys(stacked([columns[j] for j in at]))
        levels = pl.DataFrame({"key": keys, "j": np.repeat(at, n_rows)}).drop_nulls().unique()
        n_levels = np.bincount(levels["j"].to_numpy(), minlength=len(columns))
    return is_word, has_digits, n_levels


def _are_bands(found: Finding, notation: Notation) -> bool:
    """Whether the only numbers are the ends of bands, such as <18, 18-64 and 65+."""
    return sum(n for _, n in notation.bounds()) == len(found.numbers) > 0


def _examine_words(found: Finding, has_digits: bool, n_levels: int) -> None:
    cells, words = found.cells, found.words
    if cells.dtype in (pl.Date, pl.Datetime):
        found.holds = roles.DATE
    elif (has_digits or cells.dtype == pl.List) and (length := usual_length(cells)):
        found.holds, found.vector_length = f"vectors of {length:,} numbers", length
    elif cells.dtype == pl.List and cells.count():
        found.holds = TEXT
        found.cells = as_text(cells)
        found.doubt = "its lists of numbers have different lengths"
    elif len(words) + len(found.numbers) == 0:
        found.holds = EMPTY
    elif has_digits and fitting_formats(words):
        found.holds = roles.DATE
        if len(found.numbers):
            found.holds, found.doubt = MIXED_DATES, f"it {_mixture(found)}"
    else:
        if n_levels == 1 and len(words) == len(cells):
            found.holds = CONSTANT
        else:
            found.holds = CATEGORY if n_levels <= min(MAX_LEVELS, len(cells) / 4) else TEXT
        if found.holds == TEXT and len(words) and (has_digits or len(found.numbers)):
            _examine_digits(found)


def _examine_digits(found: Finding) -> None:
    """Tell codes from amounts that cannot be read, in a column of text that has digits."""
    words = found.words
    n_digits, n_letters = (words.str.count_matches(kind).sum() for kind in (r"\d", r"\pL"))
    has_amounts = len(found.numbers) > len(words) / 4 or _are_mostly(words, _MEASURED)
    is_lettered = _are_mostly(words, _LETTERED_CODE)
    if roles.names_a_key(found.name) or (is_lettered and not has_amounts and _are_codes(words)):
        found.holds = roles.IDENTIFIER if n_digits > n_letters else TEXT
    elif has_amounts or n_digits >= n_letters:
        found.doubt = f"it is mostly digits or amounts, but {words[0][:40]!r} is no number"


def _are_mostly(words: pl.Series, pattern: str) -> bool:
    return 2 * words.str.contains(pattern).sum() > len(words)


def _are_codes(words: pl.Series) -> bool:
    """Codes count things off, or are drawn evenly; amounts after an unknown sign are neither."""
    numbers = words.str.extract(r"([0-9]+)[^0-9]*$").cast(pl.Float64).drop_nulls().to_numpy()
    distinct = np.unique(numbers)
    if len(distinct) < _LEAST_CODES or (np.diff(numbers) >= 0).mean() > 0.9:
        return True
    repeat_by_chance = len(numbers) / 2 < len(distinct) < len(numbers)
    return is_evenly_spread(distinct) and not repeat_by_chance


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
