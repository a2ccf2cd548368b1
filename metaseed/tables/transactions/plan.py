"""Proposing how each column is aggregated by a key, and applying the user's edits to that."""

import re
import shlex
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import polars as pl

from metaseed.tables.dictionary import entry
from metaseed.tables.prepare.columns import BLANK, Column, level_keys, read_values
from metaseed.tables.read.cells import tidy
from metaseed.tables.read.table import Table
from metaseed.tables.read.vectors import as_text
from metaseed.tables.transactions import evidence
from metaseed.tables.transactions.aggregation import (
    ALLOWED,
    AMOUNT,
    ATTRIBUTE,
    COUNT,
    CURRENCY,
    DATE,
    KEY,
    LAST,
    MAX,
    MEAN,
    MEASURES,
    MIN,
    NONE,
    NUMBER,
    ORDER,
    ORDERS,
    PER_ORDER,
    PRICE,
    QUANTITY,
    RATE,
    SPREAD,
    SUM,
    TOTAL,
    Aggregation,
    Output,
    Spread,
    usual_aggregates,
)
from metaseed.tables.transactions.evidence import PERIOD, KeyedSample, named_role
from metaseed.tables.transactions.grouping import currency_names

MAX_SPREAD_COLUMNS = 1_000
_LARGEST_RETURN = 99  # from -99 down, a code such as -999 is a missing value in a quantity too
_NUMERIC = (entry.NUMBER, entry.RATING)
_REASONS = {
    DATE: "gives recency: the days since the last purchase",
    ORDER: "order number; counted as orders",
    QUANTITY: "quantity; returns are subtracted",
    PRICE: "unit price",
    TOTAL: "the amount; returns are subtracted",
    RATE: "a rate, which does not add up",
    NUMBER: "a measurement",
}


@dataclass(frozen=True)
class Source:
    """A column of the file, with its `type` and `role` in the data dictionary.

    `read` says how its cells become numbers or dates. `aggregate` is the user's edit, if any.
    """

    name: str
    type: str
    role: str
    read: Callable[[], Column]
    aggregate: str = ""
    edited_missing: bool = False
    has_fractions: bool = False


@dataclass(frozen=True)
class Proposal:
    """The proposed `aggregate` of a source. `valid_codes`, such as -1, are no missing values."""

    aggregate: str
    reason: str
    valid_codes: tuple[float, ...] = ()


@dataclass(frozen=True)
class Derived:
    """A column of the aggregated table. One that `is_carried` has its source's cells and name."""

    source: str
    role: str
    reason: str
    is_carried: bool = False


@dataclass(frozen=True)
class AggregationPlan:
    """An aggregation, with a line for each column of the file and for each that is derived."""

    aggregation: Aggregation
    proposals: dict[str, Proposal]
    derived: dict[str, Derived]


@dataclass
class _Decision:
    """A source's role in the aggregation, or None if it has none, and its proposed aggregates."""

    source: Source
    role: str | None
    proposed: list[str]
    reason: str

    @property
    def name(self) -> str:
        return self.source.name

    @property
    def edit(self) -> list[str]:
        return list(dict.fromkeys(re.findall(r"[\w-]+", self.source.aggregate.lower())))

    @property
    def aggregates(self) -> list[str]:
        return [word for word in self.edit or self.proposed if word != NONE]


def plan_aggregation(
    table: Table, key: str, sources: Sequence[Source], spread: str | None = None
) -> AggregationPlan:
    """Plan one row for each value of `key`, with a column for each value of `spread` if given."""
    if spread == key:
        raise ValueError(f"--per and --spread both name {key!r}; spread another column.")
    others = [source for source in sources if source.name not in (key, spread)]
    order = next((source.name for source in others if _is_order_number(source)), None)
    sample = KeyedSample(table, key, order)
    decisions = [_decide(source, key, spread, order, sample) for source in sources]
    decisions.sort(key=lambda decision: decision.role != KEY)
    _keep_first_of_each(decisions)
    is_panel = _settle_panel(decisions, sample, spread)
    _check_currencies(table, decisions)
    for decision in decisions:
        _admit_edit(decision, has_orders=order is not None)

    used = [decision for decision in decisions if decision.role]
    columns, valid_codes = zip(*map(_column, used), strict=True)
    roles = [str(decision.role) for decision in used]
    step = Aggregation(
        list(columns),
        roles,
        aggregates=[decision.aggregates for decision in used],
        nets_returns=_are_mostly_purchases(table, columns, roles),
        spread=_spread(table, decisions, is_panel) if spread else None,
    )
    if not is_panel:
        _warn_of_failures(decisions, sample)
    codes = {decision.name: own for decision, own in zip(used, valid_codes, strict=True)}
    proposals = {
        d.name: Proposal("|".join(d.proposed) or NONE, d.reason, codes.get(d.name, ()))
        for d in decisions
    }
    derived = {output.name: _derived(output, step, used, is_panel) for output in step.outputs()}
    return AggregationPlan(step, proposals, derived)


def _is_order_number(source: Source) -> bool:
    """A "Bill" with fractions, or one that the user wants aggregated, is an amount."""
    is_amount = source.has_fractions or source.aggregate not in ("", NONE)
    is_other = source.type in (entry.DATE, entry.VECTOR)
    return named_role(source.name) == ORDER and not (is_amount or is_other)


def _decide(
    source: Source, key: str, spread: str | None, order: str | None, sample: KeyedSample
) -> _Decision:
    """The first rule that fits gives a column its role."""
    name, named = source.name, named_role(source.name)

    def decided(role: str | None, reason: str = "") -> _Decision:
        return _Decision(
            source, role, usual_aggregates(role or "", False), reason or _REASONS[role or ""]
        )

    if name in (key, spread):
        return (
            decided(KEY, "named in --per") if name == key else decided(SPREAD, "named in --spread")
        )
    if name == order:
        return decided(ORDER)
    if source.type == entry.VECTOR or source.role == entry.SKIP:
        return decided(None, "not aggregated")
    is_measured = source.type in _NUMERIC and source.role != entry.ID and named != PERIOD
    if is_measured and named in (QUANTITY, PRICE):
        return decided(named)
    is_event = source.type == entry.DATE and evidence.names_an_event(name)
    if sample.is_attribute(name) and not is_event and not (is_measured and named == TOTAL):
        return decided(ATTRIBUTE, f"the same in all rows of one {key}")
    if source.type == entry.DATE and source.read().kind == "date":
        return decided(DATE)
    if not is_measured:
        reason = f"varies within one {key}"
        if source.type == entry.CATEGORY or named == PERIOD:
            reason += f": {sample.listed_values(name)}; --spread {shlex.quote(name)} uses it"
        return decided(None, reason)
    if named == RATE or source.type == entry.RATING or "%" in name + source.read().unit:
        return decided(RATE)
    if sample.is_per_order(name):
        return _Decision(source, NUMBER, [PER_ORDER, MEAN], "the same in all lines of an order")
    return decided(TOTAL if named == TOTAL else NUMBER)


def _keep_first_of_each(decisions: list[_Decision]) -> None:
    """One date gives the recency, and one quantity, price and total the amount."""
    seen: set[str | None] = set()
    for d in decisions:
        if d.role == DATE and (DATE in seen or d.edit == [NONE]):
            d.role = None
            if DATE in seen:
                d.proposed, d.reason = [], "a second date"
        elif d.role in (QUANTITY, PRICE, TOTAL) and d.role in seen:
            d.role, d.reason = NUMBER, _REASONS[NUMBER]
        seen.add(d.role)
    for d in decisions:
        if d.role == PRICE:
            d.proposed = usual_aggregates(PRICE, QUANTITY in seen)


def _is_period(source: Source) -> bool:
    return source.type == entry.DATE or named_role(source.name) == PERIOD


def _settle_panel(decisions: list[_Decision], sample: KeyedSample, spread: str | None) -> bool:
    """If the rows are repeated measurements, as of countries by year, propose means for sums."""
    periods = [d.name for d in decisions if _is_period(d.source) and d.role not in (KEY, ATTRIBUTE)]
    is_panel = sample.is_panel(periods)
    # So are answers by question, but not amounts by category.
    if spread and not is_panel and not any(d.role in (TOTAL, QUANTITY) for d in decisions):
        is_panel = any(d.role in MEASURES for d in decisions) and sample.is_panel([spread])
    for d in decisions:
        if is_panel and d.role in MEASURES:
            d.role, d.proposed = NUMBER, [MEAN]
            d.reason = f"averaged, as each {decisions[0].name} has the same periods"
        elif is_panel and d.role == DATE:
            d.role, d.proposed, d.reason = None, [], "the period"
    return is_panel


def _check_currencies(table: Table, decisions: list[_Decision]) -> None:
    """Refuse to add up amounts in several currencies, unless the user has said how to."""
    money = [d for d in decisions if d.role in MEASURES and evidence.names_money(d.name)]
    money = [d for d in money if d.role not in (RATE, QUANTITY)]
    loose = [d for d in money if not evidence.names_one_currency(d.name)]
    loose = [d for d in loose if not d.source.read().unit]
    for d in decisions:
        if not loose or named_role(d.name) != CURRENCY or d.role in (KEY, *MEASURES):
            continue
        names = sorted(set().union(*(currency_names(block[d.name]) for block in table.blocks())))
        if len(names) <= 1:  # the model then checks each later table
            if d.role != SPREAD:
                d.role, d.proposed, d.reason = CURRENCY, [], "the currency of all amounts"
        elif not d.edit and d.source.role != entry.SKIP:
            _leave_out_mixed(loose, d.name, ", ".join(names[:5]), len(money) > len(loose))


def _leave_out_mixed(amounts: list[_Decision], column: str, names: str, has_other: bool) -> None:
    if not has_other and not any(amount.edit for amount in amounts):
        raise ValueError(
            f"The amounts in {amounts[0].name!r} are in different currencies ({column!r} holds "
            f"{names}); convert them to one. If they are in one already, give "
            f"{amounts[0].name!r} the aggregate sum|mean in a --dictionary."
        )
    for amount in amounts:
        amount.proposed, amount.reason = [], f"in different currencies: {names}"
        amount.role = amount.role if amount.aggregates else None


def _admit_edit(decision: _Decision, has_orders: bool) -> None:
    """Give a column the role that its edited aggregates need, or refuse them."""
    source, wanted = decision.source, set(decision.aggregates)
    if not decision.edit:
        return
    if decision.role in (None, ATTRIBUTE):
        decision.role = ATTRIBUTE if wanted else None
        if wanted - {LAST} and source.type in (*_NUMERIC, entry.LATITUDE, entry.LONGITUDE):
            decision.role = NUMBER
        elif wanted - {LAST} and source.type == entry.DATE:
            decision.role = DATE if source.read().kind == "date" else NUMBER
    allowed = ALLOWED.get(decision.role or "", set() if decision.role == KEY else {LAST})
    problem = ""
    if wanted - allowed:
        problem = f"{min(wanted - allowed)}; it takes {' or '.join([*sorted(allowed), NONE])}"
    elif wanted and NONE in decision.edit:
        problem = f"{NONE} beside others"
    elif PER_ORDER in wanted and SUM in wanted:
        problem = f"{SUM} beside {PER_ORDER}"
    elif PER_ORDER in wanted and not has_orders:
        problem = f"{PER_ORDER}, since no column is named as order numbers are, such as 'Order ID'"
    if problem:
        raise ValueError(f"Column {source.name!r} cannot have the aggregate {problem}.")


def _column(decision: _Decision) -> tuple[Column, tuple[float, ...]]:
    """Return how a column is read, and the codes that only looked like missing values."""
    if decision.role not in (DATE, *MEASURES):
        return Column(decision.name), ()
    column = decision.source.read()
    if decision.role not in (QUANTITY, TOTAL) or decision.source.edited_missing:
        return column, ()
    returns = tuple(code for code in column.placeholders if -_LARGEST_RETURN < code < 0)
    codes = [code for code in column.placeholders if code not in returns]
    return replace(column, placeholders=codes), returns


def _are_mostly_purchases(table: Table, columns: Sequence[Column], roles: list[str]) -> bool:
    """On a bank statement most amounts are negative, and those are no returns."""
    signed = [c for c, role in zip(columns, roles, strict=True) if role in (QUANTITY, TOTAL)]
    if not signed:
        return False
    return bool((read_values(table, table.sample, signed) < 0).any(axis=1).mean() < 0.5)


def _spread(table: Table, decisions: list[_Decision], is_panel: bool) -> Spread:
    """Repeated measurements are spread as they are, amounts by period as sums, others as shares."""
    source = next(d.source for d in decisions if d.role == SPREAD)
    measures = [d for d in decisions if d.role in MEASURES and {SUM, MEAN} & {*d.aggregates}]
    is_measured = is_panel and bool(measures)
    names = [d.name for d in measures] if is_measured else [_main_measure(decisions)]
    levels = _levels(table, source, MAX_SPREAD_COLUMNS // len(names))
    as_shares = not (is_measured or _is_period(source))
    return Spread(source.name, levels, names, as_shares)


def _main_measure(decisions: list[_Decision]) -> str:
    """The amount, or else money, or else a quantity or any other sum, or else the rows."""
    roles = {d.role for d in decisions}
    if {QUANTITY, PRICE} <= roles and TOTAL not in roles:
        return AMOUNT
    summed = [d for d in decisions if SUM in d.aggregates]
    summed.sort(
        key=lambda d: (d.role != TOTAL, not evidence.names_money(d.name), d.role != QUANTITY)
    )
    return summed[0].name if summed else COUNT


def _levels(table: Table, source: Source, limit: int) -> list[str]:
    """Return a column's values as first typed: numbers by size, periods as they come, or sorted."""
    levels: dict[str, str] = {}
    for block in table.blocks():
        cells = block[source.name].unique(maintain_order=True)
        for key, typed in zip(level_keys(cells), tidy(as_text(cells)), strict=True):
            levels.setdefault(key or BLANK, re.sub(r"^(\d+)\.0$", r"\1", typed) if key else BLANK)
        if len(levels) > limit:
            raise ValueError(
                f"Column {source.name!r} has over {limit:,} values, and --spread makes at most "
                f"{MAX_SPREAD_COLUMNS:,} columns; group its values first."
            )
    if len(levels) < 2:
        raise ValueError(f"Column {source.name!r} has only one value, so there is none to spread.")
    blank = [levels.pop(BLANK)] if BLANK in levels else []
    names = pl.Series(list(levels.values()))
    if not (numbers := names.cast(pl.Float64, strict=False)).has_nulls():
        return [*names.gather(numbers.arg_sort()), *blank]
    return [*(names if _is_period(source) else sorted(names, key=str.casefold)), *blank]


def _warn_of_failures(decisions: list[_Decision], sample: KeyedSample) -> None:
    for d in decisions:
        is_open = d.role is None and d.source.role != entry.SKIP and not d.edit
        if is_open and d.source.type == entry.CATEGORY and sample.marks_failures(d.name):
            warnings.warn(
                f"Column {d.name!r} holds {sample.listed_values(d.name)}, and all of these rows "
                "were counted and summed; remove those that are no sales.",
                stacklevel=4,
            )


def _derived(output: Output, step: Aggregation, used: list[_Decision], is_panel: bool) -> Derived:
    """Propose the role of a column of the aggregated table, and say what it holds."""
    statistic, measure = output.statistic, output.measure
    decision = used[measure] if isinstance(measure, int) else None
    source = decision.name if decision else ""
    if statistic == KEY:
        return Derived(source, entry.ID, "named in --per", is_carried=True)
    if decision and statistic == LAST:
        role = entry.DESCRIBE if step.spread else decision.source.role
        return Derived(source, role, decision.reason, is_carried=True)
    if step.spread and output.level is not None:
        what = "share" if step.spread.as_shares else statistic
        where = f"{step.spread.column} is {step.spread.levels[output.level]}"
        return Derived(source, entry.INPUT, f"{what} of {source or measure} where {where}")
    objection = ""
    if step.spread:
        objection = "not part of --spread"
    elif statistic == ORDERS:
        objection = "a second count"
    elif statistic == COUNT and is_panel:
        objection = "the number of periods"
    elif decision and decision.role in (QUANTITY, PRICE) and step.has_amount and not decision.edit:
        objection = "part of the amount"
    if objection:
        return Derived(source, entry.DESCRIBE, objection)
    if decision and decision.role == DATE:
        end = {MAX: "last", MIN: "first"}[statistic]
        return Derived(source, entry.INPUT, f"days since the {end} purchase, by {source}")
    what = "rows" if statistic == COUNT else f"{statistic} of {source or 'quantity times price'}"
    return Derived(source, entry.INPUT, f"{what} for each {step.key}")
