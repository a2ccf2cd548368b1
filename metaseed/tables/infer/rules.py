"""The decision list that proposes each column's type and role in the data dictionary."""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import polars as pl

from metaseed.tables.dictionary.entry import (
    BOXES,
    CATEGORY,
    DATE,
    DESCRIBE,
    ID,
    INPUT,
    LATITUDE,
    LONGITUDE,
    NUMBER,
    RATING,
    SKIP,
    TEXT,
    VECTOR,
)
from metaseed.tables.infer import names
from metaseed.tables.infer.evidence import FEW_VALUES, FIRST_SERIAL, LEAST_ROWS, is_evenly_spread
from metaseed.tables.infer.names import either_end, last, only
from metaseed.tables.infer.profile import ColumnProfile as Profile
from metaseed.tables.infer.ratings import LEAST_GRADES, LEAST_QUESTIONS, are_ordered

EMPTY, CONSTANT, ROW_NUMBER, IDENTIFIER = "empty", "constant", "row number", "identifier"
FLAG, LABEL, SURVEY_WEIGHT = "two-valued code", "class label or code", "survey weight"
MEASUREMENT, MOSTLY_EMPTY = "measurement", "mostly empty"
MIXED, MIXED_DATES = "mixes numbers and text", "mixes numbers and dates"
CODE = "code"  # in place of a type: a category if its values repeat, and else of no use
ANSWER = "answer"  # in place of a role: an input where such columns are the table's subject
_LONGEST_NAME = 60  # letters on average; longer cells are remarks
_LETTERED_CODE = r"^\s*(?:#|[\pL/]+[-_#. ]?)\d+(?:[-_/]\d+|\pL\w*)*\s*$"  # C1042, INV-2024-7
_MEASURED = r"^\W*[\d.,]*\d ?\p{Ll}+\s*$"  # 12 acres
_ANY = ".*"


class Rule(NamedTuple):
    """A column whose name's subject matches `name`, and which passes `test`, gets this entry.

    A `doubt` marks the proposal as unsure, and is told to the user.
    """

    reason: str
    role: str
    type: str
    test: Callable[[Profile], object]
    name: str = _ANY
    doubt: str = ""


BY_NAME = "such numbers could be measurements"
_UNREADABLE = "it is mostly digits or amounts, but {word!r} is no number"
_MIXED = MIXED + ", such as {word!r}"
DECIMALS_AS_DATES = (
    MIXED_DATES + ", such as {number:g} and {word!r}: a spreadsheet may have turned some decimals "
    "into dates"
)
_WITH_DATES = f"it {DECIMALS_AS_DATES}"
_MOSTLY_CODES = "{code_share:.0%} {code}, which is taken for a placeholder"
_KEEP_CODES = f"it is {_MOSTLY_CODES}; if that is a real value, pass --keep-placeholders"


def _are_lettered_codes(p: Profile) -> bool:
    """Codes count things off, or are drawn evenly; amounts after an unknown sign are neither."""
    if not p.words_match(_LETTERED_CODE):
        return False
    numbers = p.words.str.extract(r"([0-9]+)[^0-9]*$").cast(pl.Float64).drop_nulls().to_numpy()
    distinct = np.unique(numbers)
    is_counted = len(distinct) < LEAST_ROWS or (np.diff(numbers) >= 0).mean() > 0.9
    repeat_by_chance = len(numbers) / 2 < len(distinct) < len(numbers)
    return is_counted or (is_evenly_spread(distinct) and not repeat_by_chance)


def are_names(p: Profile) -> bool:
    is_short = p.words.str.len_chars().sum() <= _LONGEST_NAME * len(p.words)
    return is_short and 2 * len(p.counts) >= len(p.cells)


def _are_sizes(p: Profile) -> bool:
    """A few names such as 6M or 4K only look like amounts."""
    return (
        p.whole_within(1000, np.inf)
        and len(p.distinct) <= min(FEW_VALUES, p.n / 4)
        and p.cells.cast(pl.String).str.contains(r"^\s*\d+[KM]\s*$").sum() >= p.n
    )


def _are_labelled_grades(p: Profile) -> bool:
    """Both ends have labels, which are ordered, shared by a battery, or not on all values."""
    labels = list(p.known.values.values())
    if not (labels and len(p.distinct) >= LEAST_GRADES and p.labelled[[0, -1]].all()):
        return False
    is_shared = p.n_same_labels >= LEAST_QUESTIONS or (p.known.line and p.scale_max)
    return bool(is_shared or not p.labelled.all() or are_ordered(labels))


def _by_name(reason: str, role: str, type: str, name: str, test: Callable[..., object]) -> Rule:
    return Rule(reason, role, type, test, name, BY_NAME)


def _fills(cycles: list[tuple[int, int]]) -> Callable[[Profile], bool]:
    return lambda p: any(p.cover_cycle(*cycle) for cycle in cycles)


# In each list, the first rule that fits decides. This one is for columns that are mostly words.
WORD_RULES = [
    Rule(DATE, DESCRIBE, DATE, lambda p: p.has_dates and not p.n),
    Rule(MIXED_DATES, SKIP, NUMBER, lambda p: p.has_dates, doubt=_WITH_DATES),
    Rule("vectors of {length:,} numbers", DESCRIBE, VECTOR, lambda p: p.vector_length),
    Rule(
        *(TEXT, SKIP, TEXT, lambda p: p.cells.dtype == pl.List and p.cells.count()),
        doubt="its lists of numbers have different lengths",
    ),
    Rule(EMPTY, SKIP, TEXT, lambda p: not p.filled_share),
    Rule(CONSTANT, SKIP, TEXT, lambda p: len(p.counts) == 1 and not p.n_blank),
    Rule(RATING, INPUT, RATING, lambda p: p.grades),
    Rule("several answers in a cell", ANSWER, BOXES, Profile.has_several_answers),
    Rule(CATEGORY, ANSWER, CATEGORY, lambda p: p.has_levels(rows_each=4)),
    Rule(IDENTIFIER, ID, TEXT, lambda p: p.digit_excess > 0 and names.names_a_key(p.name)),
    Rule(
        *(TEXT, DESCRIBE, TEXT, lambda p: p.n > len(p.words) / 4 or p.words_match(_MEASURED)),
        doubt=_UNREADABLE,
    ),
    Rule(IDENTIFIER, ID, TEXT, lambda p: p.digit_excess > 0 and _are_lettered_codes(p)),
    Rule(TEXT, DESCRIBE, TEXT, lambda p: p.digit_excess > 0, doubt=_UNREADABLE),
    Rule(TEXT, ID, TEXT, are_names),
    Rule(TEXT, DESCRIBE, TEXT, lambda p: True),
]

_DATE = (DATE, DESCRIBE, DATE)
_IDENTIFIER = (IDENTIFIER, ID, NUMBER)
_RANK = ("rank", DESCRIBE, NUMBER)
_AREA = ("area code", DESCRIBE, CODE)
_LABEL = (LABEL, ANSWER, CODE)
_WEIGHT = (SURVEY_WEIGHT, DESCRIBE, NUMBER)
_IF_WEIGHT = "it seems to weigh the respondents; to weight the fit by it, pass --weight {quoted}"
_WHEN = f"{names.STAMP}|{names.TIME}"

NUMBER_RULES = [
    Rule("tick box", ANSWER, CATEGORY, lambda p: p.low == p.high and p.n_blank),
    Rule(CONSTANT, SKIP, NUMBER, lambda p: p.low == p.high),
    Rule(RATING, INPUT, RATING, lambda p: p.grades or _are_labelled_grades(p)),
    Rule(CATEGORY, ANSWER, CATEGORY, lambda p: p.known.values and p.labelled.all()),
    Rule("several answers in a cell", ANSWER, BOXES, Profile.has_several_answers),
    Rule(CATEGORY, ANSWER, CATEGORY, lambda p: p.is_stored_category or _are_sizes(p)),
    Rule("place", INPUT, LATITUDE, lambda p: p.coordinate == LATITUDE),
    Rule("place", INPUT, LONGITUDE, lambda p: p.coordinate == LONGITUDE),
    Rule(*_WEIGHT, lambda p: p.low >= 0, names.SURVEY_WEIGHT, _IF_WEIGHT),
    Rule(*_WEIGHT, lambda p: 0.8 < p.numbers.mean() < 1.25, names.WEIGHT, _IF_WEIGHT),
    _by_name(*_LABEL, last(names.CLASS), Profile.are_nominal),
    # The scale that a question shares with others outweighs its name.
    Rule(RATING, INPUT, RATING, lambda p: 0 < p.scale_max == p.high),
    # After that, since SPSS calls any column of few values nominal unless it is told otherwise.
    Rule(CATEGORY, ANSWER, CATEGORY, lambda p: p.measure == "nominal" and p.has_levels(4)),
    Rule(*_DATE, Profile.are_compact_dates),
    Rule(*_DATE, Profile.are_epochs, last(f"{names.STAMP}|at")),
    _by_name(*_DATE, either_end(f"{_WHEN}|{names.EVENT}|on"), Profile.are_epochs),
    Rule(*_DATE, lambda p: p.are_compact_dates(digits=6), either_end(_WHEN)),
    _by_name(*_DATE, either_end(names.STAMP), lambda p: p.within(FIRST_SERIAL, 60_000)),
    _by_name(*_DATE, last(f"{names.EVENT}|at|on"), lambda p: p.within(20_000, 55_000)),
    Rule("year of birth", INPUT, NUMBER, Profile.is_birth_year),
    Rule(*_DATE, lambda p: p.whole_within(1800, 2100), only(names.YEAR)),
    _by_name(*_DATE, either_end(names.YEAR), lambda p: p.whole_within(1800, 2100)),
    *(Rule(*_DATE, _fills(cycles), only(part)) for part, cycles in names.CALENDAR.items()),
    *(_by_name(*_DATE, last(part), _fills(cycles)) for part, cycles in names.CALENDAR.items()),
    _by_name(*_DATE, only(names.PERIOD), lambda p: p.whole_within(0, 53)),
    Rule("postcode", DESCRIBE, CODE, Profile.are_natural, names.POSTCODE),
    Rule(*_IDENTIFIER, Profile.all_differ, names.ID),
    _by_name(*_IDENTIFIER, names.ID, Profile.are_natural),
    _by_name(*_IDENTIFIER, names.PHONE, lambda p: p.whole_within(1e6, 1e15)),
    Rule("code with leading zeros", ID, CODE, lambda p: p.notation.is_zero_padded and p.is_whole),
    Rule(*_RANK, lambda p: p.are_ranks() or p.are_sequential(), last(names.RANK)),
    Rule(ROW_NUMBER, ID, NUMBER, lambda p: p.low <= 1 and p.are_row_ids()),
    Rule(*_IDENTIFIER, Profile.are_row_ids),
    Rule("counter", SKIP, NUMBER, Profile.are_sequential),
    Rule(*_RANK, Profile.are_ranks),
    _by_name(ROW_NUMBER, ID, NUMBER, names.ROW, Profile.all_differ),
    _by_name(*_RANK, only(names.RANK), lambda p: p.whole_within(1, 1e9)),
    _by_name(*_RANK, either_end(names.RANK), Profile.are_drawn_evenly),
    _by_name(*_AREA, only(names.AREA), lambda p: p.n_digits() >= 4 or p.are_drawn_evenly()),
    _by_name(*_AREA, last(names.AREA), Profile.are_nominal),
    _by_name(*_LABEL, only(f"{names.LABEL}|{names.UNIT}"), Profile.have_repeats),
    _by_name(*_IDENTIFIER, names.KEY, Profile.are_keys),
    _by_name(*_LABEL, last(names.LABEL), Profile.are_nominal),
    _by_name(*_LABEL, only("gender|sex"), lambda p: p.whole_within(0, 3)),
    _by_name("counter", SKIP, NUMBER, last(names.NUMBER), Profile.are_drawn_evenly),
    # At the start of a name, such a word may also count things: "No. employees".
    _by_name(*_IDENTIFIER, f"({names.NUMBER}) .*", lambda p: p.all_differ() and p.n_digits() >= 5),
    _by_name(*_IDENTIFIER, _ANY, Profile.are_long_ids),
    _by_name(*_LABEL, _ANY, lambda p: p.may_be_class and p.are_classes()),
    # Standardised, a yes or no written as 1 or 0 would split every group in two.
    Rule(FLAG, ANSWER, CATEGORY, lambda p: p.has_name and p.are_binary()),
    Rule(MIXED_DATES, SKIP, NUMBER, lambda p: p.is_mixed and p.has_dates, doubt=_WITH_DATES),
    Rule(MIXED, DESCRIBE, NUMBER, lambda p: p.is_mixed, doubt=_MIXED),
    Rule(_MOSTLY_CODES, DESCRIBE, NUMBER, lambda p: p.n < p.n_placeholders, doubt=_KEEP_CODES),
    Rule(MOSTLY_EMPTY, DESCRIBE, NUMBER, lambda p: 2 * p.n < len(p.cells)),
    Rule(RATING, INPUT, RATING, lambda p: p.scale_max),
    Rule(MEASUREMENT, INPUT, NUMBER, lambda p: True),
]


def find_rule(profile: Profile) -> Rule:
    """Return the first rule that fits a column."""
    # A wide table's names differ only in digits.
    rules = _number_rules(re.sub(r"\d+", "0", profile.name)) if profile.is_numeric else WORD_RULES
    return next(rule for rule in rules if rule.test(profile))


@lru_cache(maxsize=256)
def _number_rules(name: str) -> list[Rule]:
    words = names.subject(name)
    return [rule for rule in NUMBER_RULES if re.fullmatch(rule.name, words)]
