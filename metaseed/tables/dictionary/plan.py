"""The data dictionary of one run: the proposal, under the user's edits and options."""

import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from metaseed.tables.dictionary.entry import (
    DESCRIBE,
    INPUT,
    LATITUDE,
    LONGITUDE,
    RATING,
    TEXT,
    WEIGHT,
    Entry,
    as_number,
    overlay,
)
from metaseed.tables.infer.proposal import Proposal
from metaseed.tables.infer.ratings import LEAST_QUESTIONS
from metaseed.tables.infer.rules import CODE, MEASUREMENT
from metaseed.tables.prepare import places
from metaseed.tables.prepare.batteries import Battery, find_batteries
from metaseed.tables.prepare.columns import Column, read_unscaled, read_values
from metaseed.tables.prepare.inputs import (
    MOST_TOLD,
    as_ordered_category,
    to_columns,
    to_description,
    warn_of_notations,
)
from metaseed.tables.prepare.weights import find_redundant, fit_weights
from metaseed.tables.read.numbers import Notation
from metaseed.tables.read.table import Table, suggestion


@dataclass
class ColumnOptions:
    """The options that say how columns are used, as `cluster_table` takes them."""

    columns: Sequence[str] | None = None
    add: Sequence[str] = ()
    ignore: Sequence[str] = ()
    weight: str | None = None
    scale: str = "standard"
    row_scale: str | None = None
    seek_placeholders: bool = True
    date_format: str | None = None


@dataclass(eq=False)
class ColumnPlan:
    """The final `entries` of a table's columns, and the `inputs` that they make.

    `decided` names the columns whose role the user chose. `sources` are the entries of the
    transactions, where the table holds their totals.
    """

    proposal: Proposal
    entries: dict[str, Entry]
    decided: set[str]
    date_format: str | None
    inputs: list[Column] = field(default_factory=list)
    weight: str | None = None
    sources: dict[str, Entry] = field(default_factory=dict)

    @property
    def table(self) -> Table:
        """The table whose rows are clustered."""
        return self.proposal.table

    @property
    def left_out(self) -> dict[str, str]:
        """The reason for each column that is not an input."""
        return {name: entry.reason for name, entry in self.entries.items() if entry.role != INPUT}

    @cached_property
    def doubts(self) -> dict[str, str]:
        """What speaks against a proposed input."""
        numbers = [c for c in self.inputs if c.kind == "number" and not c.is_share]
        values = read_unscaled(self.table, self.table.sample.head(2_000), numbers)
        total = find_redundant(numbers, values)
        if total is None or total.name in self.decided:
            return {}
        return {total.name: "the other inputs all but determine it, as they do a total"}

    @cached_property
    def lines(self) -> dict[str, Entry]:
        """The entries as they are written, each saying whether its proposal is unsure."""
        lines = self.sources | self.entries
        guessed = {x: why for x, why in self.left_out.items() if self.proposal.rules[x].doubt}
        for name, reason in (guessed | self.doubts).items():
            if name not in self.decided:
                lines[name] = replace(lines[name], reason=f"unsure: {reason}")
        return lines

    @cached_property
    def describing(self) -> list[Column]:
        """The unused columns that can say something about the segments."""
        columns: list[Column] = []
        for name in filter(self.proposal.has_variety, self.left_out):
            entry, profile = self.entries[name], self.proposal.profiles[name]
            try:
                columns += to_description(self.table, profile, entry, self.date_format)
            except ValueError:  # such as dates that read in two ways; only a wrong edit is refused
                is_retyped = self.proposal.rules[name].type not in (entry.type, CODE)
                if entry.line and (is_retyped or entry.min or entry.max):
                    raise
        # A battery is read by its means, and a lone rating by the shares of its answers.
        if sum(bool(c.grades) for c in (*columns, *self.inputs)) >= LEAST_QUESTIONS:
            return columns
        return [as_ordered_category(column) if column.grades else column for column in columns]

    @cached_property
    def batteries(self) -> list[Battery]:
        """The groups of inputs that share a scale."""
        scales: dict[str, object] = {}
        for column in (c for c in self.inputs if self.entries[c.input_name].type == RATING):
            profile = self.proposal.profiles[column.name]
            scales[column.name] = max(column.grades.values(), default=profile.scale_max or None)
        values = read_unscaled(self.table, self.table.sample, self.inputs)
        return find_batteries(self.inputs, values, scales)


def plan_columns(
    table: Table,
    declared: Mapping[str, Entry],
    options: ColumnOptions,
    derived: Mapping[str, Entry] = {},
) -> ColumnPlan:
    """Propose each column's entry; what is `declared` wins over that, and the options over both."""
    added, ignored = (set(resolve(table, names)) for names in (options.add, options.ignore))
    if both := sorted(added & ignored):
        raise ValueError(f"Column {both[0]!r} is named in both --add and --ignore.")
    named = (added | set(resolve(table, options.columns or ()))) - ignored
    weight = options.weight and one_column(table, options.weight, "--weight")
    set_aside = ignored | {*filter(None, [weight])}
    proposal = Proposal(table, declared, options.seek_placeholders, options.date_format, derived)
    proposal.choose_roles(set_aside)
    entries = overlay(proposal.entries, declared)

    halves = [name for name, entry in entries.items() if entry.type in (LATITUDE, LONGITUDE)]
    for pair in places.find_pairs(halves):  # to add one half of a place is to add the place
        if added.intersection(pair):
            added |= set(pair) - ignored
            named |= added

    def set_role(name: str, role: str, reason: str) -> None:
        entries[name] = replace(entries[name], role=role, reason=reason)

    for name, entry in entries.items():
        if name in named:
            set_role(name, INPUT, f"named in {'--add' if name in added else '--columns'}")
        elif name == weight:
            set_role(name, WEIGHT, "the rows' weight")
        elif entry.role == WEIGHT and weight:
            set_role(name, DESCRIBE, "--weight names another column")
        elif name in ignored or (options.columns is not None and entry.role == INPUT):
            reason = "named in --ignore" if name in ignored else "not named in --columns"
            set_role(name, DESCRIBE if entry.role == INPUT else entry.role, reason)
        if entries[name].role == INPUT and not proposal.has_variety(name):
            entries[name] = proposal.entries[name]
            warnings.warn(f"Column {name!r} was left out: {entries[name].reason}.", stacklevel=3)
    decided = named | set_aside | {name for name, entry in declared.items() if entry.role}
    plan = ColumnPlan(proposal, entries, decided, options.date_format)
    plan.weight = weight or declared_weight(entries)
    if plan.weight and not weight and not proposal.profiles[plan.weight].is_numeric:
        raise entries[plan.weight].error("holds no numbers, so it cannot weigh the rows")
    plan.inputs = _inputs(plan, options.scale != "none")
    _ = plan.describing  # a wrong entry is refused before the fit
    if options.row_scale:
        _scale_rows(plan, options.row_scale)
    if options.scale != "none":
        fit_weights(plan.inputs, read_values(table, table.sample, plan.inputs))
    proposal.warn(entries, decided if options.columns is None else entries.keys())
    warn_of_notations(table, [column.name for column in plan.inputs if column.kind == "number"])
    return plan


def keep_columns(
    table: Table, inputs: list[Column], declared: Mapping[str, Entry], date_format: str | None
) -> ColumnPlan:
    """Plan a refit: the `inputs` are an earlier model's, and other columns can only describe."""
    proposal = Proposal(table, declared, True, date_format)
    proposal.choose_roles(table.columns)
    used = {column.input_name for column in inputs}
    entries = overlay(proposal.entries, declared)
    for name, entry in entries.items():
        if name in used:
            entries[name] = replace(entry, role=INPUT, reason="in the earlier model")
        elif entry.role == INPUT or entry.reason == MEASUREMENT:
            entries[name] = replace(entry, role=DESCRIBE, reason="not in the earlier model")
    for column in (c for c in inputs if not c.source):
        column.label = entries[column.name].label
    decided = used | {name for name, entry in declared.items() if entry.role}
    return ColumnPlan(proposal, entries, decided, date_format, inputs)


def declared_weight(entries: Mapping[str, Entry]) -> str | None:
    """Return the one column whose role is `weight`, if there is one."""
    weights = [entry for entry in entries.values() if entry.role == WEIGHT]
    if len(weights) > 1:
        raise weights[1].error(f"is a second weight, beside {weights[0].column!r}")
    return weights[0].column if weights else None


def _inputs(plan: ColumnPlan, has_places: bool) -> list[Column]:
    """In the table's order, but for a longitude, which follows its latitude."""
    table, proposal = plan.table, plan.proposal
    columns = {}
    for name, entry in plan.entries.items():
        if entry.role != INPUT:
            continue
        if entry.type == TEXT != proposal.rules[name].type:
            raise entry.error("is text, which cannot be an input; give it another role or type")
        columns[name] = to_columns(table, proposal.profiles[name], entry, plan.date_format)
    if not columns:
        reasons = list(plan.left_out.items())[:MOST_TOLD]
        raise ValueError(
            f"{table.origin.name} has no column of measurements to cluster "
            f"({', '.join(f'{name!r}: {why}' for name, why in reasons)}); "
            "name the columns to use with --columns."
        )
    ends = [[x for x in columns if columns[x][0].kind == kind] for kind in (LATITUDE, LONGITUDE)]
    pairs = places.find_pairs([*ends[0], *ends[1]])
    paired = {name for pair in pairs for name in pair}
    pairs += zip(*([name for name in own if name not in paired] for own in ends), strict=False)
    for name in (*ends[0], *ends[1]):
        columns[name][0].kind = "number"  # unless it has its other half
    for latitude, longitude in pairs if has_places else ():
        columns[latitude] += columns.pop(longitude)
        columns[latitude][0].kind, columns[latitude][1].kind = LATITUDE, LONGITUDE
    return [column for own in columns.values() for column in own]


def _scale_rows(plan: ColumnPlan, how: str) -> None:
    """Beside a battery or a curve, numbers that are merely of one size are not scaled."""
    groups = [b.at for b in plan.batteries if b.is_named] or [b.at for b in plan.batteries]
    if not groups:
        raise ValueError(
            "--row-scale needs three or more inputs on one scale, such as a battery of ratings or "
            f"the points of a curve, and {plan.table.origin.name} has none."
        )
    for group, at in enumerate(groups):
        columns = [plan.inputs[j] for j in at]
        if how == "share":
            values = read_unscaled(plan.table, plan.table.sample, columns)
            if np.nansum(values.clip(max=0)) < -0.05 * np.nansum(values.clip(min=0)):
                raise ValueError(
                    f"--row-scale share needs amounts, but {columns[0].name!r} and the columns on "
                    "its scale have many negative values; use center or standard."
                )
        for column in columns:
            column.row_scale, column.row_group = how, group
            column.unit = {"share": "%", "center": column.unit * (not column.grades)}.get(how, "")


def match_entries(declared: Mapping[str, Entry], table: Table) -> dict[str, Entry]:
    """Return the entries whose columns the table has, under its spelling of their names."""
    found = ((x, entry) for name, entry in declared.items() for x in _columns_named(table, name))
    return overlay(*({x: _in_notation(replace(entry, column=x), table)} for x, entry in found))


def _columns_named(table: Table, name: str) -> list[str]:
    """A name's first words do not count, or the line of a lost column could pass to another."""
    return table.matching(name) if "*" in name else [*filter(None, [table.find(name)])]


def _in_notation(entry: Entry, table: Table) -> Entry:
    """Read numbers as the cells are read: 20 beside 25% is 20%, and 3.100 beside 2,5 is 3100."""
    notation, bounds = table.notations.get(entry.column, Notation()), [entry.min, entry.max]
    if notation.mark == ",":
        bounds = [re.sub(r"^(-?[1-9]\d{0,2})\.(\d{3})$", r"\1\2", text) for text in bounds]
    if notation.affixes.units == ["%"] and any(abs(as_number(x) or 0) > 1 for x in bounds):
        bounds = [text and text.removesuffix("%") + "%" for text in bounds]
    missing: list[str] = []
    for code in entry.missing:
        if re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", code):
            raise entry.error(f"has the unclear missing code {code!r}; put | between codes")
        is_list = notation.mark == "." and re.fullmatch(r"-?[\d.]+(,[\d.]+)+", code)
        missing += code.split(",") if is_list else [code]
    return replace(entry, min=bounds[0], max=bounds[1], missing=tuple(missing))


def warn_of_absent(declared: Mapping[str, Entry], tables: Sequence[Table]) -> None:
    """Tell of the entries that match no column of these tables."""
    absent = [e for name, e in declared.items() if not any(_columns_named(t, name) for t in tables)]
    for entry in absent[:MOST_TOLD]:
        hint = suggestion(entry.column, tables[-1].columns).removesuffix(".")
        more = f", as are {len(absent) - 1:,} more" * (len(absent) > MOST_TOLD)
        problem = f"is not in {tables[0].origin.name}, so its entry is not used{more}{hint}"
        warnings.warn(str(entry.error(problem)), stacklevel=3)
        if more:
            break


def one_column(table: Table, typed: str, option: str) -> str:
    """Return the column that an option names."""
    if not table.matching(typed) and "," not in typed:
        hint = suggestion(typed, table.columns)
        raise ValueError(f"{table.origin.name} has no column {typed!r} for {option}{hint}")
    if len(found := resolve(table, [typed])) != 1:
        raise ValueError(f"{option} takes one column, not {typed!r}.")
    return found[0]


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
