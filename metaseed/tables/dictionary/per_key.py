"""The data dictionary under --per: of the transactions, and of the totals that they become."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from metaseed.tables.dictionary.entry import (
    DESCRIBE,
    ID,
    INPUT,
    NO_CODES,
    NUMBER,
    SKIP,
    VALUE,
    WEIGHT,
    Entry,
    as_number,
    overlay,
)
from metaseed.tables.dictionary.plan import (
    ColumnOptions,
    ColumnPlan,
    match_entries,
    one_column,
    plan_columns,
)
from metaseed.tables.infer.proposal import Proposal
from metaseed.tables.infer.rules import ANSWER, FLAG
from metaseed.tables.prepare.columns import Column
from metaseed.tables.prepare.inputs import to_columns
from metaseed.tables.read.table import Table
from metaseed.tables.transactions import (
    Aggregation,
    AggregationPlan,
    Source,
    aggregated,
    plan_aggregation,
)
from metaseed.tables.transactions.aggregation import NONE, PRICE, QUANTITY
from metaseed.tables.transactions.evidence import named_role


def plan_per_key(
    table: Table,
    declared: Mapping[str, Entry],
    options: ColumnOptions,
    per: str,
    spread: str | None,
) -> tuple[ColumnPlan, Aggregation]:
    """Make one row for each value of `per`, and plan the columns of those rows."""
    key, by = one_column(table, per, "--per"), spread and one_column(table, spread, "--spread")
    own = match_entries(declared, table)
    proposal = Proposal(table, own, options.seek_placeholders, options.date_format)
    entries = overlay({name: _as_source(proposal, name) for name in table.columns}, own)

    def read(name: str) -> Column:
        return to_columns(table, proposal.profiles[name], entries[name], options.date_format)[0]

    sources = [
        Source(
            *(name, entry.type, entry.role, partial(read, name), "|".join(entry.aggregate)),
            edited_missing=name in own and bool(own[name].missing),
            has_fractions=entry.type == NUMBER and not proposal.profiles[name].is_whole,
        )
        for name, entry in entries.items()
    ]
    with warnings.catch_warnings(record=True) as held:  # of no use if the key is refused
        made = plan_aggregation(table, key, sources, by)
        totals = aggregated(made.aggregation, table)
    if all(block.to_series(1).max() == 1 for block in totals.blocks()):
        raise ValueError(
            f"Column {key!r} has one row for each value, so --per has no rows to join."
        )
    _refuse_lost_inputs(table, made, own, [*options.add, *(options.columns or ())], by)
    if by in own and len({*own[by].values.values()}) < len(own[by].values):
        raise own[by].error("has values with one label, which --spread cannot merge")
    if by in own and own[by].missing not in ((), (NO_CODES,)):
        raise own[by].error(
            "has missing codes, which --spread cannot use; skip that value's column"
        )
    for warning in held:
        warnings.warn(warning.message, stacklevel=3)

    derived = {
        name: Entry(name, x.role, NUMBER, missing=(NO_CODES,), reason=x.reason)
        for name, x in made.derived.items()
        if not x.is_carried
    }
    derived[key] = Entry(key, ID, entries[key].type, reason="named in --per")
    # An entry of the transactions may resemble the name of a total.
    of_totals = {x: e for x, e in declared.items() if table.find(x) in (None, totals.find(x))}
    of_totals = overlay(_inherited(made, own, by), match_entries(of_totals, totals))
    plan = plan_columns(totals, of_totals, options, derived)

    if (step := made.aggregation).spread and step.spread.as_shares:
        shares = {output.name for output in step.outputs() if output.level is not None}
        for column in (c for c in (*plan.inputs, *plan.describing) if c.name in shares):
            column.is_share, column.unit = True, column.unit if column.row_scale else "%"

    feeding = {by, *(made.derived[c.input_name].source for c in plan.inputs)}
    for name, entry in entries.items():
        proposed = made.proposals[name]
        aggregate = entry.aggregate or tuple(proposed.aggregate.split("|"))
        if name in plan.entries:
            plan.entries[name] = replace(plan.entries[name], aggregate=aggregate)
            continue
        role = entry.role
        if role in (INPUT, DESCRIBE):
            role = INPUT if name in feeding else DESCRIBE
        missing = tuple(x for x in entry.missing if as_number(x) not in proposed.valid_codes)
        missing *= name != by
        reason = entry.reason if role == SKIP else proposed.reason
        plan.sources[name] = replace(
            entry, role=role, missing=missing, aggregate=aggregate, reason=reason
        )
    return plan, made.aggregation


def _as_source(proposal: Proposal, name: str) -> Entry:
    """A quantity is a number however few its values are, and a flag is counted."""
    entry, profile = proposal.entries[name], proposal.profiles[name]
    is_amount = entry.reason == FLAG or named_role(name) in (QUANTITY, PRICE)
    if is_amount and profile.is_numeric and profile.low < profile.high and entry.role != SKIP:
        return replace(entry, role=INPUT, type=NUMBER, values={})
    return replace(entry, role=DESCRIBE) if entry.role == ANSWER else entry


def _inherited(
    made: AggregationPlan, declared: Mapping[str, Entry], spread: str | None
) -> dict[str, Entry]:
    """What is declared of a column of the transactions goes to the columns that are made of it."""
    entries, level_labels = {}, declared.get(spread or "", Entry("")).values
    for name, derived in made.derived.items():
        source = declared.get(derived.source, Entry(name))
        if not derived.is_carried:
            label = source.label and name.replace(derived.source, source.label, 1)
            for value, renamed in level_labels.items():
                if name.endswith(f": {value}") and renamed != value:
                    label = (label or name).removesuffix(value) + renamed
            role = source.role
            if role in (VALUE, WEIGHT):  # that is the sum's
                role = role if name == f"{derived.source}_sum" else ""
            elif role != DESCRIBE and (role != INPUT or spread):
                role = ""
            entries[name] = Entry(name, role, label=label, reason=source.reason, line=source.line)
        elif spread and derived.role == DESCRIBE:
            entries[name] = Entry(name, DESCRIBE, reason="not part of --spread")
    return entries


def _refuse_lost_inputs(
    table: Table,
    made: AggregationPlan,
    declared: Mapping[str, Entry],
    named: list[str],
    spread: str | None,
) -> None:
    """Refuse as an input a column of the transactions of which nothing is made."""
    wanted = [entry for entry in declared.values() if entry.role == INPUT]
    wanted += [Entry(name) for name in filter(None, map(table.find, named))]
    for entry in wanted:
        proposed = made.proposals[entry.column]
        is_lost = (entry.aggregate or (proposed.aggregate,)) == (NONE,)
        if is_lost and entry.column not in (spread, *(x.source for x in made.derived.values())):
            raise entry.error(f"cannot be an input under --per ({proposed.reason})")
