"""Which of the columns that could be inputs are inputs, given what the table is about.

A questionnaire's export also holds such things as the time taken, and a list of places has a number
or two that would only cut across the map. Categories are inputs where they are the majority.
"""

import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from metaseed.tables.dictionary.entry import (
    BOXES,
    INPUT,
    LATITUDE,
    LONGITUDE,
    NUMBER,
    RATING,
    VECTOR,
    Entry,
)
from metaseed.tables.infer import names
from metaseed.tables.infer.evidence import FEW_VALUES
from metaseed.tables.infer.profile import MOST_ANSWERS, ColumnProfile
from metaseed.tables.infer.ratings import LEAST_QUESTIONS
from metaseed.tables.infer.rules import ANSWER
from metaseed.tables.prepare.columns import Column, read_values
from metaseed.tables.prepare.inputs import to_columns
from metaseed.tables.prepare.skew import find_cofactor
from metaseed.tables.prepare.weights import relate
from metaseed.tables.read.table import Table

_CLOSE = 0.5  # Cramér's V or rank correlation; Cohen calls it a large effect
_PLACE = (LATITUDE, LONGITUDE)


def choose_inputs(
    table: Table, profiles: Mapping[str, ColumnProfile], entries: Sequence[Entry]
) -> dict[str, str]:
    """Return "" for each input among these entries, and the reason for each one that is refused."""
    context = _Context(table, profiles, entries)
    candidates = context.measurements + context.answers
    if not context.measurements and (vectors := [e for e in entries if e.type == VECTOR]):
        return {max(vectors, key=lambda e: profiles[e.column].vector_length).column: ""}
    reasons = {}
    for entry in candidates:
        reason = next((reason for reason, test in RULES if test(context, entry)), "")
        reasons[entry.column] = reason.format(reason=entry.reason, subject=context.subject_name)
    return reasons


class _Context:
    """The candidates for inputs, and how they are associated with one another."""

    def __init__(
        self, table: Table, profiles: Mapping[str, ColumnProfile], entries: Sequence[Entry]
    ) -> None:
        self._table, self.profiles = table, profiles
        inputs = [e for e in entries if e.role == INPUT]
        ratings = [e for e in inputs if e.type == RATING]
        # The few steps of a lone "Low, Medium, High" would cut every group, as a category's would.
        lone = [e for e in ratings if len(ratings) < LEAST_QUESTIONS and not profiles[e.column].n]
        self.measurements = [e for e in inputs if e not in lone]
        self.answers = lone + [e for e in entries if e.role == ANSWER]
        self.answer_names = {e.column for e in self.answers}
        places = [e for e in inputs if e.type in _PLACE]
        usable = [e for e in self.answers if self.is_question(e) and not _is_outcome(e)]
        n_answers = sum(len(e.values) if e.type == BOXES else 1 for e in usable)
        self.uses_answers = n_answers > len(self.measurements) and not places
        self._used = self.measurements + usable * self.uses_answers
        is_survey = len(ratings) >= LEAST_QUESTIONS and 2 * len(ratings) > len(self._used)
        self.subject_name = "ratings" if is_survey else "place"
        subject = ratings if is_survey else places * (2 * len(places) >= len(self._used))
        self.subject = {e.column for e in subject}

    def is_question(self, entry: Entry) -> bool:
        """Whether it has a few values, which most rows have or which are ticked boxes."""
        profile = self.profiles[entry.column]
        is_ticked = entry.type == BOXES or len(profile.counts) == 1
        return is_ticked or (profile.filled_share > 0.5 and len(profile.counts) <= MOST_ANSWERS)

    @cached_property
    def association(self) -> dict[str, float]:
        """Each candidate's closest association with the subject, or else with any other one."""
        columns: list[Column] = []
        for entry in self._used:
            with suppress(ValueError):  # it is refused later, unless the user has left it out
                columns += to_columns(self._table, self.profiles[entry.column], entry, None)
        references = np.array([not self.subject or c.input_name in self.subject for c in columns])
        values = read_values(self._table, self._table.sample, columns)
        closest: dict[str, float] = {}
        for column, own in zip(
            columns, relate(columns, values, references)[1].tolist(), strict=True
        ):
            name = LATITUDE if column.kind in _PLACE else column.input_name
            closest[name] = max(own, closest.get(name, 0))
        return closest

    def is_unassociated(self, entry: Entry) -> bool:
        """Whether chance explains its associations, while something else is left to cluster."""
        has_others = self.measurements or any(self.association.values())
        return bool(has_others) and not self.association.get(entry.column, 1)

    def is_beside_subject(self, entry: Entry) -> bool:
        """Whether it neither goes closely with the subject, nor holds groups of its own."""
        if not self.subject or entry.column in self.subject:
            return False
        if self.association.get(LATITUDE if entry.type in _PLACE else entry.column, 1) >= _CLOSE:
            return False
        return entry.type != NUMBER or not _has_groups(self.profiles[entry.column])


def _is_outcome(entry: Entry) -> bool:
    return bool(re.fullmatch(names.OUTCOME, names.subject(entry.column)))


def _has_groups(profile: ColumnProfile) -> bool:
    """Whether automatic k finds separated groups in it. Few distinct values always seem to be."""
    from metaseed import KMeans

    if len(profile.distinct) <= FEW_VALUES:
        return False
    cofactor = find_cofactor(profile.numbers)
    values = np.arcsinh(profile.numbers / cofactor) if cofactor else profile.numbers
    with warnings.catch_warnings(action="ignore"):
        fitted: Any = KMeans(range(1, 7), optimizer=None, random_state=0).fit(values[:, None])
    # A few mistyped values are no group.
    return fitted.k_selection_.separated and np.bincount(fitted.labels_).max() < 0.95 * profile.n


UNSURE_BESIDE = "unsure: unrelated to the {subject}"
# The first rule that fits leaves a candidate out, for this reason. One that fits none is an input.
RULES: list[tuple[str, Callable[[_Context, Entry], bool]]] = [
    (UNSURE_BESIDE, lambda c, e: e.column not in c.answer_names and c.is_beside_subject(e)),
    ("", lambda c, e: e.column not in c.answer_names),
    ("{reason}", lambda c, e: not (c.uses_answers and c.is_question(e))),
    ("outcome", lambda c, e: _is_outcome(e)),
    ("category, unrelated to the other columns", _Context.is_unassociated),
]
