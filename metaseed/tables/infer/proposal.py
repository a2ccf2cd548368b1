"""From the columns' profiles to their proposed entries, and what the user is told of the doubts."""

import shlex
import warnings
from collections.abc import Collection, Mapping
from dataclasses import replace
from itertools import compress

from metaseed.tables.dictionary.entry import (
    BOXES,
    CATEGORY,
    DATE,
    DESCRIBE,
    ID,
    INPUT,
    NUMBER,
    RATING,
    SKIP,
    TEXT,
    VECTOR,
    Entry,
    overlay,
)
from metaseed.tables.dictionary.labels import short_labels
from metaseed.tables.infer import rules
from metaseed.tables.infer.evidence import FEW_VALUES
from metaseed.tables.infer.placeholders import repeated_outlier
from metaseed.tables.infer.profile import MOST_ANSWERS, ColumnProfile, profile_columns
from metaseed.tables.infer.ratings import is_nonresponse
from metaseed.tables.infer.roles import choose_inputs
from metaseed.tables.prepare.columns import LEAST_EMBEDDING
from metaseed.tables.prepare.inputs import MOST_TOLD, warn_of_few
from metaseed.tables.read.table import ColumnMetadata, Table
from metaseed.tables.writing import NAME_COLUMN, RESULT_COLUMNS

# Codes that repeat describe the segments. The mean of others would say nothing.
_CODE_ROLES = {(ID, CATEGORY): DESCRIBE, (DESCRIBE, NUMBER): SKIP, (rules.ANSWER, NUMBER): SKIP}
_ROLE_OF_TYPE = dict.fromkeys((CATEGORY, BOXES), rules.ANSWER)  # where the type was declared
_ROLE_OF_TYPE |= dict.fromkeys((DATE, VECTOR, TEXT), DESCRIBE)
_LONGEST_VALUE = 1_000  # letters; so many of each answer fit one cell of a spreadsheet
_EARLIER_RESULTS = dict.fromkeys(RESULT_COLUMNS, SKIP) | {NAME_COLUMN: DESCRIBE}


class Proposal:
    """What the rules say of a table, given what is `declared`.

    A declared type, range or missing code changes what the rules see. A declared role does not, so
    one edit of a role changes no other column. `derived` are the entries of columns made by --per.
    """

    def __init__(
        self,
        table: Table,
        declared: Mapping[str, Entry],
        seek_placeholders: bool,
        date_format: str | None,
        derived: Mapping[str, Entry] = {},
    ) -> None:
        stored = {name: _stored_entry(name, own) for name, own in table.metadata.items()}
        known = overlay(stored, derived, declared)
        self.table = table
        self.profiles = profile_columns(table, known, seek_placeholders, date_format)
        self.rules = {name: rules.find_rule(profile) for name, profile in self.profiles.items()}
        labels = short_labels(table.columns, *table.origin.header_rows[-1:])
        self._seeks_placeholders = seek_placeholders
        self.entries: dict[str, Entry] = {}
        for j, (name, profile) in enumerate(self.profiles.items()):
            entry = replace(self._entry(profile), label=labels.get(name, ""))
            if name in derived and self.has_variety(name):
                self.rules[name], entry = rules.NUMBER_RULES[-1], derived[name]
            if role := _EARLIER_RESULTS.get(name.removesuffix(" (input)")):
                entry = replace(entry, role=role, reason="result of an earlier run")
            if reason := table.origin.unusable.get(j):
                entry = replace(entry, role=SKIP, reason=reason)
                self.rules[name] = self.rules[name]._replace(
                    doubt=reason * (not profile.filled_share)
                )
            self.entries[name] = stored[name].merged_onto(entry) if name in stored else entry

    def has_variety(self, name: str) -> bool:
        """Whether the column has two different values or more."""
        return self.rules[name].reason not in (rules.EMPTY, rules.CONSTANT)

    def _entry(self, profile: ColumnProfile) -> Entry:
        rule = self.rules[profile.name]
        role, kind, reason = rule.role, rule.type, self._filled_in(rule.reason, profile)
        if kind == rules.CODE:
            kind = CATEGORY if profile.has_levels(rows_each=2) else NUMBER
            role = _CODE_ROLES.get((role, kind), role)
        if profile.known.type not in ("", kind):
            kind = reason = profile.known.type
            role = _ROLE_OF_TYPE.get(kind, INPUT) if self.has_variety(profile.name) else role
        if not self.has_variety(profile.name) and len(profile.cells) < self.table.n_rows:
            reason += f" in {len(profile.cells):,} sampled rows"
        values, missing = _values(profile, kind), tuple(profile.missing)
        return Entry(profile.name, role, kind, values=values, missing=missing, reason=reason)

    def choose_roles(self, ignored: Collection[str] = ()) -> None:
        """Settle which candidates are inputs, as if the table lacked the `ignored` columns."""
        candidates = [
            replace(self.profiles[name].known, role="").merged_onto(entry)
            for name, entry in self.entries.items()
            if name not in ignored and entry.role != SKIP
        ]
        reasons = choose_inputs(self.table, self.profiles, candidates)
        for name, entry in self.entries.items():
            if reasons.get(name) == "":
                self.entries[name] = replace(entry, role=INPUT)
            elif entry.role in (INPUT, rules.ANSWER):
                reason = reasons.get(name, entry.reason)
                self.entries[name] = replace(entry, role=DESCRIBE, reason=reason)

    def doubt(self, name: str) -> str:
        """Return why the proposal for a column is unsure, or ""."""
        profile = self.profiles[name]
        if self.entries[name].type == VECTOR and profile.vector_length >= LEAST_EMBEDDING:
            holds = f"it holds {self.entries[name].reason}"
            return f"{holds}; pass --columns {shlex.quote(name)} to cluster on it alone"
        return self._filled_in(self.rules[name].doubt, profile)

    def warn(self, entries: Mapping[str, Entry], decided: Collection[str]) -> None:
        """Tell of doubts about the final `entries`, but for roles that the user has `decided`."""
        proposed = [e for name, e in entries.items() if name not in decided]
        doubts = {e.column: self.doubt(e.column) for e in proposed if e.role != INPUT}
        if named := [f"{x!r} ({entries[x].reason})" for x in doubts if doubts[x] == rules.BY_NAME]:
            more = f" and {len(named) - MOST_TOLD:,} more" * (len(named) > MOST_TOLD)
            warnings.warn(
                f"Left out, though {rules.BY_NAME}: {', '.join(named[:MOST_TOLD])}{more}. "
                "To use one, name it in --columns or --add.",
                stacklevel=4,
            )
        texts = [
            f"Column {name!r} was left out: {doubt}."
            for name, doubt in doubts.items()
            if doubt not in ("", rules.BY_NAME)
        ]
        for name, entry in entries.items():
            if (entry.role, entry.type) == (INPUT, NUMBER):
                texts += self._cautions(self.profiles[name], name in decided)
        warn_of_few(texts)

    def _cautions(self, p: ColumnProfile, is_decided: bool) -> list[str]:
        texts = []
        if not (is_decided or p.known.type) and p.all_differ() and p.are_drawn_evenly():
            texts.append(
                f"Column {p.name!r} was used, but its whole numbers all differ and are evenly "
                "spread, as ids are; if it is one, leave it out with --ignore."
            )
        if len(p.words) and p.has_dates:
            texts.append(f"Column {p.name!r} {self._filled_in(rules.DECIMALS_AS_DATES, p)}.")
        if not self._seeks_placeholders or p.known.missing:
            return texts
        if p.low == -1 and p.is_whole and (p.numbers == -1).sum() > 1 and p.high >= FEW_VALUES / 2:
            texts.append(
                f"In column {p.name!r}, -1 is the only negative value. It was used as it is; if it "
                "means that there is no value, enter it under missing in the dictionary."
            )
        if far := repeated_outlier(p.numbers):
            texts.append(
                f"In column {p.name!r}, {far[0]:.12g} stands in {100 * far[1] / len(p.cells):.3g}% "
                "of the rows, far from all other values. It was used as it is; if it means that "
                "there is no value, enter it under missing in the dictionary."
            )
        return texts

    @staticmethod
    def _filled_in(template: str, p: ColumnProfile) -> str:
        if "{" not in template:
            return template
        return template.format(
            word="".join(p.words.head(1))[:40],
            number=p.numbers[:1].sum(),
            length=p.vector_length,
            code="".join(p.missing[:1]),
            code_share=p.n_placeholders / len(p.cells),
            quoted=shlex.quote(p.name),
        )


def _stored_entry(name: str, stored: ColumnMetadata) -> Entry:
    """What an SPSS, Stata or SAS file declares. A code labelled "Don't know" is missing too."""
    nonresponses = [*compress(stored.values, is_nonresponse(list(stored.values.values())))]
    values = {code: label for code, label in stored.values.items() if code not in nonresponses}
    return Entry(name, label=stored.label, values=values, missing=(*stored.missing, *nonresponses))


def _values(profile: ColumnProfile, kind: str) -> dict[str, str]:
    """The values to list, so that they can be put in order, labelled or merged."""
    if kind == BOXES:
        return {option: option for option in profile.options}
    if kind == RATING and list(profile.grades.values())[:1] != [1]:
        return {str(grade): answer for answer, grade in profile.grades.items()}
    if kind in (RATING, CATEGORY) and profile.grades:
        return {answer: answer for answer in profile.grades}
    is_listed = kind == CATEGORY and len(profile.counts) <= MOST_ANSWERS
    levels = profile.levels(profile.known.missing or profile.missing) if is_listed else []
    return {level: level for level in levels if len(level) <= _LONGEST_VALUE}
