"""Turning transactions into one row for each customer: count, recency, sums and means."""

import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace

import polars as pl

from metaseed.tables.describe.naming import id_keys
from metaseed.tables.prepare import roles
from metaseed.tables.prepare.choice import resolve
from metaseed.tables.prepare.columns import Column, read_values
from metaseed.tables.prepare.kinds import as_inputs, warn_of_notations
from metaseed.tables.prepare.preparation import Unreadable, match_columns
from metaseed.tables.prepare.survey import CATEGORY, CONSTANT, EMPTY, TEXT, Finding, survey
from metaseed.tables.read.cells import is_missing
from metaseed.tables.read.table import Table
from metaseed.tables.read.typed import from_frame

KEY, DATE, ORDER, QUANTITY, PRICE, TOTAL, RATE, NUMBER, ATTRIBUTE = ROLES = (
    *("key", "date", "order", "quantity", "price", "total", "rate", "number", "attribute"),
)
_READ = (DATE, QUANTITY, PRICE, TOTAL, RATE, NUMBER)
_CUSTOMER = re.compile(
    r".*(customer|cust|client|kunde|user|account|member|buyer|shopper|patient|donor|household|"
    r"visitor|guest|subscriber|card|e ?mail|客户|顧客|клиент)\w{0,6}"
    r"( (id|no|nr|num|number|key|code|name))?"
)
_NAMES = {
    QUANTITY: r"(.* )?(quantity|qty|units|menge|anzahl|cantidad|quantité|数量)( (ordered|sold))?",
    PRICE: r"(unit |item |sale |list )?(price|unitprice|preis|precio|prix)( (each|unit\w*))?|"
    r"(stück|einzel)preis|单价",
    ORDER: r"(invoice|order|receipt|basket|bill|transaction|rechnungs?|auftrags?|bestell)"
    r" ?(id|no|nr|num|number|nummer|#)?",
    TOTAL: r"((line|item|row|net|gross|sales?|total) ?)*(total|subtotal|amount|sales|revenue)|"
    r"(line|total|extended) ?(price|value)|(gesamt|netto)?betrag|gesamtpreis|umsatz|importe|"
    r"montant|金额",
    RATE: r"(.* )?(rate|ratio|percent(age)?|pct|share|rating|score|discount|rabatt|descuento)",
}
_NAMING = (roles.IDENTIFIER, roles.CODE, roles.LABEL, TEXT, CATEGORY)
_LEAST_CUSTOMERS = 20
_PARTS_AT_ONCE = 16
_LIKE_PERIODS = 1.25  # the ratio of five weeks to four, either of which may be a month
_DIGITS = 12  # of a sum; past them it shows only the order of its rows


@dataclass
class Aggregation:
    """The `columns` of the transactions, each with its role. The key comes first.

    An attribute, such as a country or an age, is the same in all of a customer's rows.
    """

    columns: list[Column]
    roles: list[str]
    n_days: int = 0  # that the fitted transactions spanned, if they had dates

    @classmethod
    def fit(
        cls, table: Table, per: str, seek_placeholders: bool, date_format: str | None
    ) -> "Aggregation":
        """Work out the roles of the columns, given the one that says whose a row is."""
        keys = resolve(table, [per])
        if len(keys) != 1:
            raise ValueError(f"--per takes one column, not {per!r}.")
        step, owners = cls([Column(keys[0])], [KEY]), _owners(table.sample[keys[0]])
        for f in survey(table, set(table.columns) - set(keys), seek_placeholders):
            role = None if f.is_set_aside or f.holds in (EMPTY, CONSTANT) else _role(f, owners)
            if role in step.roles and role in (DATE, ORDER, QUANTITY, PRICE, TOTAL):
                role = None if role in (DATE, ORDER) else NUMBER
            column = as_inputs(table, f, date_format)[0] if role in _READ else Column(f.name)
            if role in (TOTAL, NUMBER) and "%" in column.unit + column.name:
                role = RATE
            if role == DATE and column.kind != "date":  # a year, or a serial number
                continue
            if role:
                step.columns.append(column)
                step.roles.append(role)
        return step

    def matched_to(self, table: Table, date_format: str | None) -> "Aggregation":
        """Return this step under the names of another table, which may lack attributes."""
        kept = [
            (column, role)
            for column, role in zip(self.columns, self.roles, strict=True)
            if role != ATTRIBUTE or table.find(column.name)
        ]
        columns = match_columns(table, [column for column, _ in kept], date_format)
        return Aggregation(columns, [role for _, role in kept], self.n_days)

    @property
    def key(self) -> str:
        """The column that says whose a row is."""
        return self.columns[0].name

    @property
    def carried(self) -> set[str]:
        """The columns that come through as they are."""
        return {column.name for column, role in self._pairs() if role in (KEY, ATTRIBUTE)}

    @property
    def describing(self) -> dict[str, str]:
        """The results that are no inputs unasked, each with its reason."""
        names = [c.name for c, r in self._pairs() if r in (QUANTITY, PRICE) and self._has_amount]
        parts = {f"{name}_{how}": "part of the amount" for name in names for how in ("sum", "mean")}
        return parts | {"orders": "a second count", self.key: roles.IDENTIFIER}

    def apply(self, table: Table) -> Table:
        """Return a table with one row for each key, in the order of their first rows."""
        read = [c for c, role in self._pairs() if role in _READ]
        warn_of_notations(table, [column.name for column in read])
        unreadable, parts, orders = Unreadable(table, read), [], []

        def cells_of(block: pl.DataFrame, start: int) -> tuple:
            return block, start, read_values(table, block, read) if read else None

        for block, start, values in table.map_blocks(cells_of):
            if values is not None and (absent := values != values).any():
                unreadable.count(block, absent, start)
            numbers = {
                c.name: pl.Series(values[:, j], nan_to_null=True) for j, c in enumerate(read)
            }
            rows = self._rows(block, numbers)
            parts.append(_merged(rows.drop(ORDER, strict=False)))
            orders += [rows.select(KEY, ORDER).drop_nulls().unique()] if ORDER in rows else []
            if len(parts) > _PARTS_AT_ONCE:
                parts = [_merged(pl.concat(parts))]
        unreadable.warn()
        totals = _merged(pl.concat(parts))
        if orders:
            counts = pl.concat(orders).unique().group_by(KEY).len(ORDER)
            totals = totals.join(counts, KEY, "left", maintain_order="left")
        return self._table(totals, table)

    @property
    def _has_amount(self) -> bool:
        return QUANTITY in self.roles and PRICE in self.roles

    @property
    def _makes_amount(self) -> bool:
        """A table's own total comes first, since it knows of discounts."""
        return self._has_amount and TOTAL not in self.roles

    def _amount_notes(self) -> list[str]:
        if not self._has_amount:
            return []
        names = {role: column.name for column, role in self._pairs()}
        product = f"{names[QUANTITY]} times {names[PRICE]}"
        source = product if self._makes_amount else f"{names[TOTAL]}, in place of {product}"
        return [f"The amount is {source}."]

    def _pairs(self) -> list[tuple[Column, str]]:
        return list(zip(self.columns, self.roles, strict=True))

    def _rows(self, block: pl.DataFrame, numbers: dict[str, pl.Series]) -> pl.DataFrame:
        """Each transaction as a total of its own; a name's first word says how totals merge."""
        rows = {KEY: _owners(block[self.key]), "min key": block[self.key]}
        rows["sum rows"] = pl.ones(block.height, pl.Int64, eager=True)
        summed, by_role = {}, {}
        for j, (column, role) in enumerate(self._pairs()):
            if role == ORDER:
                rows[ORDER] = _owners(block[column.name])
            elif role == ATTRIBUTE:
                rows[f"max {j}"] = block[column.name]
            elif role == DATE:
                rows["min date"] = rows["max date"] = numbers[column.name]
            elif role != KEY:
                summed[str(j)] = by_role[role] = numbers[column.name]
        if self._makes_amount:
            summed["amount"] = by_role[QUANTITY] * by_role[PRICE]
        for name, cells in summed.items():
            rows |= {f"sum {name}": cells, f"sum known {name}": cells.is_not_null().cast(pl.Int64)}
        return pl.DataFrame(rows)

    def _table(self, totals: pl.DataFrame, table: Table) -> Table:
        source, n_rows = table.origin, table.n_rows
        latest = totals["max date"].max() if DATE in self.roles else None
        totals = totals.drop_nulls(KEY)
        if not totals.height:
            raise ValueError(f"No row of {source.name} has a value in column {self.key!r}.")
        results = {self.key: pl.col("min key")}

        def add(name: str, result: pl.Expr) -> None:
            results[name + " (all rows)" * (name in results)] = result

        def add_sums(name: str, own: str, is_additive: bool) -> None:
            total = pl.when(pl.col(f"sum known {own}") > 0).then(pl.col(f"sum {own}"))
            if is_additive:
                add(f"{name}_sum", total.round(9).round_sig_figs(_DIGITS))
            add(f"{name}_mean", (total / pl.col(f"sum known {own}")).round(9).round_sig_figs(7))

        add("count", pl.col("sum rows"))
        if ORDER in self.roles:
            add("orders", pl.col(ORDER).fill_null(0))
        if latest is not None:
            add("recency", (pl.lit(latest).floor() - pl.col("max date").floor()).cast(pl.Int64))
        if self._makes_amount:
            add_sums("amount", "amount", True)
        for j, (column, role) in enumerate(self._pairs()):
            if role == ATTRIBUTE:
                add(column.name, pl.col(f"max {j}"))
            elif role in _READ and role != DATE:
                is_ratio = role == RATE or (role == PRICE and self._has_amount)
                add_sums(column.name, str(j), not is_ratio)
        frame = totals.select(**results)
        n_counted = int(totals["sum rows"].sum())
        if n_counted < n_rows:
            message = f"Rows without a {self.key!r} were left out: {n_rows - n_counted:,}."
            warnings.warn(message, stacklevel=4)
        note = f"{n_counted:,} transactions became {frame.height:,} rows, one for each {self.key}."
        notes = [*source.notes, note, *self._amount_notes()]
        origin = replace(source, notes=notes, unusable={}, hidden_columns=[], text_cells=None)
        if latest is not None:
            first, last = totals.select(pl.min("min date"), pl.lit(latest)).row(0)
            origin.n_days = int(last // 1 - (last if first is None else first) // 1) + 1
            self._check_period(origin.n_days)
        origin.frame, origin.decimal = frame, table.decimal_mark
        if source.frame is not None and not isinstance(source.frame, pl.DataFrame):
            origin.frame = frame.to_pandas()
        return from_frame(frame, origin)

    def _check_period(self, n_days: int) -> None:
        if self.n_days and not 1 / _LIKE_PERIODS <= n_days / self.n_days <= _LIKE_PERIODS:
            warnings.warn(
                f"These transactions span {n_days:,} day{'s' * (n_days != 1)}, and the model's "
                f"spanned {self.n_days:,}. Counts and sums grow with the period, so customers "
                "change cluster for that alone; export a period of the same length.",
                stacklevel=5,
            )


def _owners(cells: pl.Series) -> pl.Series:
    return id_keys(cells).set(is_missing(cells), None)


def _merged(totals: pl.DataFrame) -> pl.DataFrame:
    merging = (getattr(pl.col(name), name.split()[0])() for name in totals.columns if name != KEY)
    return totals.group_by(KEY, maintain_order=True).agg(merging)


def _named_role(name: str) -> str | None:
    subject = roles.subject(name)
    return next((role for role, words in _NAMES.items() if re.fullmatch(words, subject)), None)


def _role(finding: Finding, owners: pl.Series) -> str | None:
    named, is_number = _named_role(finding.name), len(finding.numbers) > len(finding.words)
    if named == ORDER and finding.holds != roles.DATE:
        return ORDER
    if named in (QUANTITY, PRICE) and is_number:
        return named
    if finding.vector_length:
        return None
    rows = pl.DataFrame({KEY: owners, "cell": finding.cells}).drop_nulls()
    n_owners = rows[KEY].n_unique()
    # A few customers move house.
    if rows.n_unique() - n_owners < 0.02 * (rows.height - n_owners) and not _is_event(finding):
        return ATTRIBUTE
    if finding.holds == roles.DATE:
        return DATE
    is_measured = finding.holds in ("", roles.FLAG, "mostly empty") and is_number
    return (named or NUMBER) if is_measured else None


def _is_event(finding: Finding) -> bool:
    """Whether it dates a transaction, though each customer may have only the one day."""
    words = r"invoice|order|purchase|trans|sale|^date$|^datum$"
    return finding.holds == roles.DATE and bool(re.search(words, finding.name, re.I))


def likely_customer(table: Table, findings: Sequence[Finding]) -> str | None:
    """Return the column for --per, if rows are dated or priced and the same people recur."""
    is_priced = {QUANTITY, PRICE} <= {_named_role(f.name) for f in findings if len(f.numbers)}
    if not (
        is_priced or any(f.holds == roles.DATE or _named_role(f.name) == ORDER for f in findings)
    ):
        return None
    for f in findings:
        if f.holds in _NAMING and _CUSTOMER.fullmatch(roles.subject(f.name)):
            counts = _owners(f.cells).drop_nulls().unique_counts().to_numpy().astype(float)
            # A sample meets a row's fellows less often, by the share of the rows that it holds.
            fellows = counts @ (counts - 1) / max(1, counts.sum()) * table.n_rows / len(f.cells)
            if len(counts) >= _LEAST_CUSTOMERS and fellows >= 1:
                return f.name
    return None
