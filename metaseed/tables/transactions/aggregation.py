"""The stored description of a group-by: which columns it reads, and which it derives.

For purchases these are the RFM measures: recency, frequency (`count`) and monetary value.
"""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

from metaseed.tables.dictionary.entry import AGGREGATES
from metaseed.tables.prepare.columns import Column
from metaseed.tables.prepare.preparation import match_columns
from metaseed.tables.read.table import Table

# What a column of the transactions is to the aggregation.
KEY, DATE, ORDER, QUANTITY, PRICE, TOTAL, RATE, NUMBER, ATTRIBUTE, CURRENCY, SPREAD = ROLES = (
    *("key", "date", "order", "quantity", "price", "total", "rate", "number", "attribute"),
    *("currency", "spread"),
)
MEASURES = (QUANTITY, PRICE, TOTAL, RATE, NUMBER)
SUM, MEAN, MIN, MAX, LAST, PER_ORDER, NONE = AGGREGATES
ALLOWED = {role: set(AGGREGATES) - {NONE} for role in MEASURES} | {DATE: {MIN, MAX, LAST}}
# The statistics of the whole row, and the measure that is quantity times price.
COUNT, ORDERS, AMOUNT = "count", "orders", "amount"


@dataclass
class Spread:
    """A pivot: each of the `measures` gets a column for each of the `levels` of `column`.

    A measure is given by its column's name, or is "amount" or "count". It is summed if it has the
    aggregate `sum`, and else averaged. `as_shares` divides by the key's sum over all levels.
    """

    column: str
    levels: list[str]
    measures: list[str]
    as_shares: bool


class Output(NamedTuple):
    """A column of the aggregated table."""

    name: str
    statistic: str  # an aggregate, or KEY, COUNT or ORDERS
    measure: int | str  # a position among the aggregation's columns, or AMOUNT or COUNT
    level: int | None = None  # a position among the levels that are spread


@dataclass
class Aggregation:
    """The `columns` of the transactions, each with its role and its `aggregates`; the key is first.

    An attribute, such as a country, is not read as a number. With `nets_returns`, a row with a
    negative quantity or total is no purchase. Models from before the data dictionary have no
    `aggregates`: the roles imply them.
    """

    columns: list[Column]
    roles: list[str]
    n_days: int = 0  # that the fitted transactions spanned, if they had dates
    aggregates: list[list[str]] = field(default_factory=list)
    nets_returns: bool = False
    spread: Spread | None = None

    def __post_init__(self) -> None:
        if not self._is_consistent():
            raise ValueError("Its 'per' is missing or damaged.")

    @property
    def key(self) -> str:
        """The column that says whose a row is."""
        return self.columns[0].name

    @property
    def has_amount(self) -> bool:
        """Whether there are quantities and prices."""
        return QUANTITY in self.roles and PRICE in self.roles

    @property
    def makes_amount(self) -> bool:
        """Whether the amount is quantity times price. A table's own total knows of discounts."""
        return self.has_amount and TOTAL not in self.roles

    def having(self, *roles: str) -> list[int]:
        """Return the positions of the columns that have one of these roles."""
        return [j for j, role in enumerate(self.roles) if role in roles]

    def aggregates_of(self, j: int) -> list[str]:
        """Return the aggregates of the column at this position."""
        if self.aggregates:
            return self.aggregates[j]
        return usual_aggregates(self.roles[j], self.has_amount)

    def outputs(self) -> list[Output]:
        """Return the columns of the aggregated table, in order and with distinct names."""
        outputs = [Output(self.key, KEY, 0), Output(COUNT, COUNT, COUNT)]
        outputs += [Output(ORDERS, ORDERS, j) for j in self.having(ORDER)]
        for n, j in enumerate(self.having(DATE)):
            prefix = f"{self.columns[j].name}_" if n else ""
            for statistic, name in ((MAX, "recency"), (MIN, "tenure")):
                outputs += [Output(prefix + name, statistic, j)] * (
                    statistic in self.aggregates_of(j)
                )
        if self.makes_amount:
            outputs += [Output(f"{AMOUNT}_{how}", how, AMOUNT) for how in (SUM, MEAN)]
        for j, column in enumerate(self.columns):
            for how in self.aggregates_of(j):
                if how == LAST:
                    outputs.append(Output(column.name, LAST, j))
                elif self.roles[j] in MEASURES:
                    outputs.append(Output(f"{column.name}_{how.partition('-')[0]}", how, j))
        return self._named_apart(outputs + self._spread_outputs())

    def matched_to(self, table: Table, date_format: str | None) -> "Aggregation":
        """Return this step under the names of another table, which may lack attributes."""
        kept = [
            j
            for j, role in enumerate(self.roles)
            if role not in (ATTRIBUTE, CURRENCY) or table.find(self.columns[j].name)
        ]
        columns = match_columns(table, [self.columns[j] for j in kept], date_format)
        names = {self.columns[j].name: own.name for j, own in zip(kept, columns, strict=True)}
        spread = self.spread and replace(
            self.spread,
            column=names[self.spread.column],
            measures=[names.get(name, name) for name in self.spread.measures],
        )
        return replace(
            self,
            columns=columns,
            roles=[self.roles[j] for j in kept],
            aggregates=[self.aggregates[j] for j in kept if self.aggregates],
            spread=spread,
        )

    def _spread_outputs(self) -> list[Output]:
        if self.spread is None:
            return []
        outputs, positions = [], self._measure_positions()
        for name in self.spread.measures:
            measure = positions[name]
            is_summed = isinstance(measure, str) or SUM in self.aggregates_of(measure)
            subject = self.spread.column if measure == COUNT else name
            title = f"{subject} share" if self.spread.as_shares else subject
            outputs += [
                Output(f"{title}: {level}", SUM if is_summed else MEAN, measure, i)
                for i, level in enumerate(self.spread.levels)
            ]
        return outputs

    def _measure_positions(self) -> dict[str, int | str]:
        made: dict[str, int | str] = {name: name for name in [COUNT, *[AMOUNT] * self.makes_amount]}
        return made | {self.columns[j].name: j for j in self.having(*MEASURES)}

    def _named_apart(self, outputs: list[Output]) -> list[Output]:
        """A derived column yields its name to the file's own, so that each has its own line."""
        taken = {column.name for column in self.columns if self.aggregates}
        for i, output in enumerate(outputs):
            name, keeps_name = output.name, self.aggregates and output.statistic in (KEY, LAST)
            while name in taken and not keeps_name:
                name += " (all rows)"
            taken.add(name)
            outputs[i] = output._replace(name=name)
        return outputs

    def _is_consistent(self) -> bool:
        n, roles, spread = len(self.columns), self.roles, self.spread
        if len(roles) != n or len(self.aggregates) not in (0, n) or self.n_days < 0:
            return False
        if roles[:1] != [KEY] or not set(roles) <= set(ROLES):
            return False
        if any(roles.count(role) > 1 for role in (KEY, ORDER, QUANTITY, PRICE, TOTAL, SPREAD)):
            return False
        for j, (column, role) in enumerate(zip(self.columns, roles, strict=True)):
            own = set(self.aggregates_of(j))
            if (column.kind == "date") != (role == DATE) or column.kind in ("category", "vector"):
                return False
            if not own <= ALLOWED.get(role, {LAST}) or (PER_ORDER in own and ORDER not in roles):
                return False
        spread_columns = [self.columns[j].name for j in self.having(SPREAD)]
        if spread is None:
            return not spread_columns
        is_known = set(spread.measures) <= self._measure_positions().keys()
        return is_known and spread_columns == [spread.column] and bool(spread.levels)


def usual_aggregates(role: str, has_amount: bool) -> list[str]:
    """Return the aggregates that suit a role. Rates and unit prices do not add up."""
    if role == RATE or (role == PRICE and has_amount):
        return [MEAN]
    return [SUM, MEAN] if role in MEASURES else {DATE: [MAX], ATTRIBUTE: [LAST]}.get(role, [])
