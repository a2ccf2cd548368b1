"""Choosing the columns to cluster on, with a reason for each one that is left out."""

import re
import shlex
import warnings
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from metaseed.tables.prepare import roles
from metaseed.tables.prepare.columns import LEAST_EMBEDDING, Column, level_keys, read_values
from metaseed.tables.prepare.kinds import (
    MOST_TOLD,
    as_description,
    as_inputs,
    find_places,
    is_birth_year,
    is_earlier_result,
    warn_of_few,
    warn_of_notations,
)
from metaseed.tables.prepare.places import LATITUDE, LONGITUDE
from metaseed.tables.prepare.survey import CATEGORY, CONSTANT, EMPTY, Finding, survey
from metaseed.tables.prepare.weights import MOST_FEATURES, relate
from metaseed.tables.read.cells import is_missing
from metaseed.tables.read.table import Table, suggestion

_MOST_LEVELS_UNASKED = 30  # more are names of things, such as towns, and no answers
# Fewer are no questionnaire, and the few steps of a lone "Low, Medium, High" would cut every group.
_LEAST_RATINGS = 3
_LEAST_WEIGHT = 0.1  # of a category that was asked for
# What an analyst wants to see by segment. As an input, it would explain itself.
_OUTCOME = re.compile(
    r"(.* )?(churn(ed)?|attrition|exited|retained|cancell?ed|converted|conversion|response|"
    r"responded|default(ed)?|fraud|survived|outcome|target|label|class|cluster|segment|y)"
    r"( (flag|label|status|value|ind|yn))?"
)
IDLE, OUTCOME = "category, unrelated to the other columns", "outcome"
ASIDE, APART = "unrelated to the ratings", "unrelated to the place and the other columns"


@dataclass
class Wishes:
    """What the user said about the columns."""

    columns: Sequence[str] | None = None
    add: Sequence[str] = ()
    ignore: Sequence[str] = ()
    scale: str = "standard"
    seek_placeholders: bool = True
    date_format: str | None = None
    describing: Mapping[str, str] = field(default_factory=dict)  # no inputs unasked, and why
    measured: Collection[str] = ()  # known to be measurements, whatever they look like


@dataclass
class Choice:
    """The columns to use, the reason for each other one, and the survey of all."""

    table: Table
    used: list[Column]
    left_out: dict[str, str]
    findings: list[Finding]
    date_format: str | None

    @cached_property
    def describing(self) -> list[Column]:
        """The unused columns that can say something about clusters."""
        unused = (finding for finding in self.findings if finding.name in self.left_out)
        columns = (as_description(self.table, finding, self.date_format) for finding in unused)
        return [column for column in columns if column]


def choose_columns(table: Table, wishes: Wishes) -> Choice:
    """Use the columns that are named, whatever they hold; if none is, those that suit."""
    added, unwanted = (set(resolve(table, names)) for names in (wishes.add, wishes.ignore))
    if both := sorted(added & unwanted):
        raise ValueError(f"Column {both[0]!r} is named in both --add and --ignore.")
    named = (added | set(resolve(table, wishes.columns or ()))) - unwanted
    findings = survey(table, set(table.columns), wishes.seek_placeholders)
    rated = [f for f in findings if f.grades and not f.is_set_aside]
    measured = {*wishes.measured} | {
        f.name for f in rated if len(rated) >= _LEAST_RATINGS or f.name in named or len(f.numbers)
    }
    for f in findings:
        if f.name in measured and _has_variety(f):
            f.holds, f.reason, f.is_guess, f.resembles_id = "", "", False, False
    reasons = {f.name: f.reason or wishes.describing.get(f.name, "") for f in findings}
    free = [f for f in findings if f.name not in unwanted and f.name not in wishes.describing]
    chosen = {f.name for f in findings if f.name in named and _has_variety(f)}
    if wishes.columns is None:
        chosen |= _unasked(free, reasons)
    else:
        reasons |= dict.fromkeys(reasons.keys() - named, "not named in --columns")
    reasons |= dict.fromkeys(unwanted, "named in --ignore")

    used = _columns(table, [f for f in findings if f.name in chosen], wishes)
    coded = {f.name for f in findings if f.is_coded}
    used, why = _weighted(table, used, named, coded, wishes.scale != "none")
    reasons |= dict.fromkeys(chosen, why)
    chosen = {column.input_name for column in used}
    left_out = {name: reason for name, reason in reasons.items() if name not in chosen}
    if wishes.columns is None:
        _warn_of_doubts([f for f in free if f.name not in named], chosen)
    for name in (name for name in left_out if name in named):
        warnings.warn(f"Column {name!r} was left out: {left_out[name]}.", stacklevel=2)
    if not chosen:
        listed = ", ".join(f"{name!r}: {why}" for name, why in list(left_out.items())[:MOST_TOLD])
        raise ValueError(
            f"{table.origin.name} has no column of measurements to cluster ({listed}); "
            "name the columns to use with --columns."
        )
    warn_of_few([text for f in findings if f.name in chosen for text in f.cautions])
    warn_of_notations(table, [column.name for column in used if column.kind == "number"])
    return Choice(table, used, left_out, findings, wishes.date_format)


def keep_columns(table: Table, used: list[Column], wishes: Wishes) -> Choice:
    """Use the columns of an earlier model."""
    findings = survey(table, set(table.columns) - {c.input_name for c in used}, True)
    left_out = {f.name: f.reason or "not in the earlier model" for f in findings}
    return Choice(table, used, left_out, findings, wishes.date_format)


def _unasked(findings: Sequence[Finding], reasons: dict[str, str]) -> set[str]:
    """The measurements or else the longest vectors, and the categories if they are the most."""
    findings = [f for f in findings if not f.is_set_aside]
    measured = [f for f in findings if not f.reason or is_birth_year(f)]
    vectors = sorted((f for f in findings if f.vector_length), key=lambda f: -f.vector_length)
    if not measured and vectors:
        return {vectors[0].name}
    names = {f.name for f in measured}
    answers = {f.name for f in findings if f.name not in names and _holds_answers(f)}
    outcomes = {name for name in answers if _OUTCOME.fullmatch(roles.subject(name))}
    if len(answers - outcomes) <= len(measured) or find_places(measured):
        return names
    reasons |= dict.fromkeys(outcomes, OUTCOME)
    return names | (answers - outcomes)


def _holds_answers(finding: Finding) -> bool:
    """Whether it is a category of a few values, which most rows have or which is a tick box."""
    if finding.holds not in (CATEGORY, roles.FLAG, roles.LABEL) or is_earlier_result(finding.name):
        return False
    counts = finding.cells.rename("cell").value_counts()
    n_levels = level_keys(counts["cell"]).drop_nulls().n_unique()
    n_missing = counts["count"].filter(is_missing(counts["cell"])).sum()
    is_filled = n_levels == 1 or 2 * n_missing < len(finding.cells)
    return is_filled and n_levels <= _MOST_LEVELS_UNASKED


def _has_variety(finding: Finding) -> bool:
    return not finding.holds.startswith((EMPTY, CONSTANT))


def _columns(table: Table, findings: Sequence[Finding], wishes: Wishes) -> list[Column]:
    """In the table's order, but for a longitude, which follows its latitude."""
    columns = {f.name: as_inputs(table, f, wishes.date_format) for f in findings}
    for latitude, longitude in find_places(findings) if wishes.scale != "none" else ():
        pair = zip((*columns[latitude], *columns[longitude]), (LATITUDE, LONGITUDE), strict=True)
        columns[latitude] = [replace(column, kind=kind, levels=[]) for column, kind in pair]
        del columns[longitude]
    return [column for own in columns.values() for column in own]


def _are_most_ratings(is_rating: np.ndarray, n_columns: int) -> bool:
    return bool(is_rating.sum() >= _LEAST_RATINGS and 2 * is_rating.sum() > n_columns)


def _subject(
    columns: Sequence[Column], values: np.ndarray, coded: set[str], n_inputs: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, str]:
    """Mark what the table is about, and relate the columns; say why an idle one is left out.

    A questionnaire's export also holds such things as the time taken and the place of the
    computer, and a list of places has a number or two that would only cut across the map.
    """
    is_worded = np.array([column.kind == "rating" for column in columns])
    is_rating = is_worded | [column.name in coded and not column.levels for column in columns]
    if _are_most_ratings(is_rating, n_inputs):
        firsts, telling = relate(columns, values, is_rating)
        # Small numbers are only known for answers if they hang together.
        if _are_most_ratings(is_worded | (is_rating & (telling > 0)), is_rating.sum()):
            return is_rating, firsts, telling, ASIDE
    everything = np.ones(len(columns), bool)
    firsts, telling = relate(columns, values, everything)
    is_place = np.array([column.kind in (LATITUDE, LONGITUDE) for column in columns])
    if 2 * is_place.sum() >= n_inputs:
        return is_place, firsts, telling, APART
    return everything, firsts, telling, IDLE


def _weighted(
    table: Table, columns: list[Column], named: set[str], coded: set[str], is_scaled: bool
) -> tuple[list[Column], str]:
    """Weigh categories by what they tell, drop the idle ones, and let copies share one weight.

    Numbers beside the table's subject are weighed as categories are.
    """
    single = [column for column in columns if column.kind != "vector"]
    if len(single) < 2 or sum(column.width for column in single) > MOST_FEATURES:
        return columns, IDLE
    values = read_values(table, table.sample, single)
    subject, firsts, telling, why = _subject(single, values, coded, len(columns))
    for j in (j for j, column in enumerate(single) if column.kind == LATITUDE):
        is_named = {single[j].name, single[j + 1].name} & named
        telling[j : j + 2] = 1 if is_named else telling[j : j + 2].max()
    if telling.any() or not all(column.levels for column in columns):
        for column, weight, is_subject in zip(single, telling.tolist(), subject, strict=True):
            if column.levels:
                column.weight = max(weight, _LEAST_WEIGHT * (column.name in named))
            elif not is_subject and column.name not in named:
                column.weight = weight
    plain = [j for j, c in enumerate(single) if c.weight and c.kind not in (LATITUDE, LONGITUDE)]
    copies = Counter(firsts[plain].tolist())
    for j in plain:
        column, count = single[j], copies[firsts[j]]
        column.weight = column.weight / count if is_scaled else 1.0
        column.copy_of = single[firsts[j]].name if count > 1 and is_scaled else ""
    return [column for column in columns if column.weight], why


def _warn_of_doubts(findings: Sequence[Finding], chosen: set[str]) -> None:
    left_out = [finding for finding in findings if finding.name not in chosen]
    if by_name := [f"{f.name!r} ({f.reason})" for f in left_out if f.is_guess]:
        more = f" and {len(by_name) - MOST_TOLD:,} more" * (len(by_name) > MOST_TOLD)
        warnings.warn(
            f"Left out, though such numbers could be measurements: "
            f"{', '.join(by_name[:MOST_TOLD])}{more}. To use one, name it in --columns or --add.",
            stacklevel=3,
        )
    doubts = [f"Column {f.name!r} was left out: {f.doubt}." for f in left_out if f.doubt]
    doubts += [
        f"Column {f.name!r} holds {f.reason}, and was left out; "
        f"pass --columns {shlex.quote(f.name)} to cluster on it alone."
        for f in left_out
        if f.vector_length >= LEAST_EMBEDDING
    ]
    doubts += [
        f"Column {f.name!r} was used, but its whole numbers all differ and are evenly spread, as "
        "ids are; if it is one, leave it out with --ignore."
        for f in findings
        if f.resembles_id and f.name in chosen
    ]
    warn_of_few(doubts)


def resolve(table: Table, names: Sequence[str]) -> list[str]:
    """Find each name; one that is no column may be several, separated by commas, or a pattern."""
    found = []
    for text in [names] if isinstance(names, str) else map(str, names):
        for name in [text] if table.find(text) else filter(str.strip, text.split(",")):
            if not (columns := table.matching(name)):
                hint = suggestion(name, table.columns)
                raise ValueError(f"{table.origin.name} has no column {name.strip()!r}{hint}")
            found += columns
    return found
