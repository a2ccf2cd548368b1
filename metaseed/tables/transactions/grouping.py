"""A streaming group-by: each block of rows gives partial aggregates, which are then merged.

A partial aggregate's column is named for how it merges and what it measures, as in "sum 3" or
"max amount". "count 3" counts the observed values, and "when 3" dates the value of "last 3".
"""

import warnings
from dataclasses import replace

import numpy as np
import polars as pl

from metaseed.tables.describe.naming import id_keys
from metaseed.tables.prepare.columns import BLANK, level_keys, read_values
from metaseed.tables.prepare.inputs import warn_of_notations
from metaseed.tables.prepare.preparation import Unreadable
from metaseed.tables.read.cells import MISSING
from metaseed.tables.read.table import Table
from metaseed.tables.read.typed import from_frame
from metaseed.tables.transactions.aggregation import (
    AMOUNT,
    COUNT,
    CURRENCY,
    DATE,
    KEY,
    LAST,
    MAX,
    MEAN,
    MEASURES,
    MIN,
    ORDER,
    ORDERS,
    PER_ORDER,
    PRICE,
    QUANTITY,
    SPREAD,
    SUM,
    TOTAL,
    Aggregation,
    Output,
    Spread,
)

_ROWS_BEFORE_MERGING = 100_000
_PERIOD_RATIO = 1.25  # of five weeks to four, either of which may be a month
# Results are rounded, so that they do not show the order in which the rows were added.
_DECIMALS, _SUM_DIGITS, _MEAN_DIGITS = 9, 12, 7


def aggregated(step: Aggregation, table: Table) -> Table:
    """Return a table with one row for each key, in the order of their first rows."""
    read = step.having(DATE, *MEASURES)
    columns, outputs = [step.columns[j] for j in read], step.outputs()
    warn_of_notations(table, [column.name for column in columns])
    unreadable = Unreadable(table, columns)
    by_key, by_order, by_level = (
        _PartialAggregates(KEY),
        _PartialAggregates(KEY, ORDER),
        _PartialAggregates(KEY, SPREAD),
    )
    currencies: dict[str, set[str]] = {step.columns[j].name: set() for j in step.having(CURRENCY)}

    def with_values(block: pl.DataFrame, start: int) -> tuple[pl.DataFrame, int, np.ndarray]:
        values = read_values(table, block, columns) if columns else np.empty((block.height, 0))
        return block, start, values

    for block, start, values in table.map_blocks(with_values):
        if (absent := np.isnan(values)).any():
            unreadable.count(block, absent, start)
        rows = _TransactionBlock(step, block, dict(zip(read, values.T, strict=True)))
        by_key.add(rows.by_key(outputs))
        if ORDER in step.roles:
            by_order.add(rows.by_order(start))
        if step.spread:
            by_level.add(rows.by_level(step.spread, outputs))
        for name, seen in currencies.items():
            seen.update(currency_names(block[name]))
    for name, seen in currencies.items():
        if len(seen) > 1:
            raise ValueError(
                f"Column {name!r} holds the currencies {', '.join(sorted(seen)[:5])}, and the "
                "model's amounts were in one; convert them to that."
            )
    unreadable.warn()

    totals = by_key.merged()
    if ORDER in step.roles:
        totals = _with_orders(totals, by_order.merged())
    frame = totals.select(_result(step, o).alias(o.name) for o in outputs if o.level is None)
    if step.spread:
        frame = frame.hstack(_pivoted(step.spread, outputs, totals[KEY], by_level.merged()))
    result = _as_table(step, frame.filter(totals[KEY].is_not_null()), totals, table)
    if counts := [f"{name} {n:,}" for name, n in unreadable.n_declared.items() if n]:
        result.origin.notes.append(f"Cells that the dictionary rules out: {', '.join(counts)}.")
    return result


def keys_of(cells: pl.Series) -> pl.Series:
    """Return customers' or orders' ids as they are compared, and null where there is none."""
    keys = id_keys(cells)
    return keys.set(keys.str.to_lowercase().is_in(list(MISSING)).fill_null(False), None)


def currency_names(cells: pl.Series) -> set[str]:
    """Return the currencies that a column names, in capitals."""
    return set(keys_of(cells.unique()).drop_nulls().str.to_uppercase())


class _PartialAggregates:
    """Partial aggregates by some keys, merged now and then so that they stay small."""

    def __init__(self, *keys: str) -> None:
        self._keys = keys
        self._parts: list[pl.DataFrame] = []

    def add(self, rows: pl.DataFrame) -> None:
        self._parts.append(self._merge(rows))
        # Waiting until the new parts outweigh the merged one keeps the work linear.
        if sum(map(len, self._parts[1:])) > max(len(self._parts[0]), _ROWS_BEFORE_MERGING):
            self._parts = [self.merged()]

    def merged(self) -> pl.DataFrame:
        return self._merge(pl.concat(self._parts))

    def _merge(self, rows: pl.DataFrame) -> pl.DataFrame:
        merging = [_merging(name) for name in rows.columns if name not in self._keys]
        return rows.group_by(self._keys, maintain_order=True).agg(merging)


def _merging(name: str) -> pl.Expr:
    statistic, _, measure = name.partition(" ")
    if statistic == LAST:
        when = pl.col(f"when {measure}")
        return pl.col(name).filter(when == when.max()).last()
    return getattr(pl.col(name), {COUNT: SUM, "when": MAX}.get(statistic, statistic))()


class _TransactionBlock:
    """A block of transactions, each as a partial aggregate of its own."""

    def __init__(self, step: Aggregation, block: pl.DataFrame, values: dict[int, np.ndarray]):
        self._step, self._block = step, block
        self._keys = keys_of(block[step.key])
        self._numbers: dict[int | str, pl.Series] = {
            j: pl.Series(column, nan_to_null=True) for j, column in values.items()
        }
        self._numbers[COUNT] = pl.ones(block.height, pl.Int64, eager=True)
        if step.makes_amount:
            first, second = step.having(QUANTITY, PRICE)
            quantity, price = self._numbers[first], self._numbers[second]
            # A return may carry its minus in both columns.
            is_doubled = ((quantity < 0) & (price < 0) & step.nets_returns).fill_null(False)
            self._numbers[AMOUNT] = quantity * price * (1 - 2 * is_doubled.cast(pl.Int8))
        self._is_return = pl.zeros(block.height, pl.Boolean, eager=True)
        for j in step.having(QUANTITY, TOTAL) if step.nets_returns else ():
            self._is_return |= (self._numbers[j] < 0).fill_null(False)

    def by_key(self, outputs: list[Output]) -> pl.DataFrame:
        step = self._step
        rows = {KEY: self._keys, "min key": self._block[step.key], **self._sums(COUNT)}
        for j in step.having(DATE):
            rows[f"min day {j}"] = rows[f"max day {j}"] = self._numbers[j]
        for _, statistic, measure, level in outputs:
            if statistic == LAST:
                rows |= self._last(int(measure))
            elif statistic in (MIN, MAX):
                cells, is_date = self._numbers[measure], measure in step.having(DATE)
                rows[f"{statistic} {measure}"] = (
                    cells.set(self._is_return, None) if is_date else cells
                )
            elif statistic in (SUM, MEAN) and level is None:
                rows |= self._sums(measure)
        return pl.DataFrame(rows)

    def by_order(self, first_row: int) -> pl.DataFrame:
        step = self._step
        numbers = keys_of(self._block[step.columns[step.roles.index(ORDER)].name])
        rows = {KEY: self._keys, "max purchase": numbers.is_not_null() & ~self._is_return}
        for j in step.having(*MEASURES):
            if PER_ORDER in step.aggregates_of(j):
                rows[f"max {j}"] = self._numbers[j]
        if numbers.has_nulls():  # such a line is an order of its own; no id starts with a space
            lines = pl.int_range(first_row, first_row + len(numbers), eager=True)
            numbers = numbers.fill_null(" " + lines.cast(pl.String))
        return pl.DataFrame(rows | {ORDER: numbers})

    def by_level(self, spread: Spread, outputs: list[Output]) -> pl.DataFrame:
        rows = {KEY: self._keys, SPREAD: level_keys(self._block[spread.column]).fill_null(BLANK)}
        for output in outputs:
            if output.level == 0:
                rows |= self._sums(output.measure)
        return pl.DataFrame(rows)

    def _sums(self, measure: int | str) -> dict[str, pl.Series]:
        cells = self._numbers[measure]
        return {f"sum {measure}": cells, f"count {measure}": cells.is_not_null().cast(pl.Int64)}

    def _last(self, j: int) -> dict[str, pl.Series]:
        """The last cell that is not blank: by date if there is one, and then by row."""
        cells = self._block[self._step.columns[j].name]
        if not self._step.aggregates:  # earlier models took the last in sorted order
            return {f"max cell {j}": cells}
        dates = [self._numbers[at] for at in self._step.having(DATE)]
        when = (dates[0] if dates else self._numbers[COUNT]).cast(pl.Float64).fill_null(-np.inf)
        is_blank = cells.str.strip_chars() == "" if cells.dtype == pl.String else cells.is_null()
        return {f"last {j}": cells, f"when {j}": when.set(is_blank.fill_null(True), None)}


def _with_orders(totals: pl.DataFrame, orders: pl.DataFrame) -> pl.DataFrame:
    """Add each key's number of purchases, and the sums of what counts once an order."""
    sums = [pl.col("max purchase").sum().alias(ORDERS)]
    for name in orders.drop(KEY, ORDER, "max purchase").columns:
        measure = name.partition(" ")[2]
        sums += [pl.sum(name).alias(f"sum {measure}"), pl.count(name).alias(f"count {measure}")]
    by_key = orders.group_by(KEY).agg(sums)
    totals = totals.drop(by_key.drop(KEY).columns, strict=False)
    return totals.join(by_key, KEY, "left", maintain_order="left")


def _result(step: Aggregation, output: Output) -> pl.Expr:
    """Return an output column in terms of the merged partial aggregates."""
    statistic, measure = output.statistic, output.measure
    if statistic == LAST:
        return pl.col(f"last {measure}" if step.aggregates else f"max cell {measure}")
    if statistic in (KEY, COUNT, ORDERS):
        return pl.col({KEY: "min key", COUNT: f"sum {COUNT}", ORDERS: ORDERS}[statistic])
    if measure in step.having(DATE):
        days = pl.max(f"max day {measure}").floor() - pl.col(f"{statistic} {measure}").floor()
        return days.cast(pl.Int64)
    if statistic in (MIN, MAX):
        return pl.col(f"{statistic} {measure}")
    return _sum_or_mean(statistic, measure)


def _sum_or_mean(statistic: str, measure: int | str) -> pl.Expr:
    count = pl.col(f"count {measure}")
    total = pl.when(count > 0).then(pl.col(f"sum {measure}").cast(pl.Float64))
    if statistic == MEAN:
        return _rounded(total / count, _MEAN_DIGITS)
    return _rounded(total, _SUM_DIGITS)


def _rounded(values: pl.Expr, digits: int) -> pl.Expr:
    return values.round(_DECIMALS).round_sig_figs(digits)


def _pivoted(
    spread: Spread, outputs: list[Output], keys: pl.Series, by_level: pl.DataFrame
) -> list[pl.Series]:
    """Return the columns of the spread, with a row for each of `keys`."""
    levels = level_keys(pl.Series(spread.levels, dtype=pl.String))
    cells = by_level.join(keys.to_frame().with_row_index("row"), KEY).with_columns(
        level=pl.col(SPREAD).replace_strict(levels, range(len(levels)), default=None)
    )
    if len(unknown := cells.filter(pl.col("level").is_null())[SPREAD].unique().sort()):
        warnings.warn(
            f"Column {spread.column!r} has values that the model has no column for, such as "
            f"{unknown[0]!r}: {len(unknown):,}.",
            stacklevel=5,
        )
    columns = []
    for first in (output for output in outputs if output.level == 0):
        value = _sum_or_mean(first.statistic, first.measure)
        # A level in which a key has no row has the sum 0, but no mean.
        matrix = np.full((len(keys), len(levels)), 0 if first.statistic == SUM else np.nan, float)
        if spread.as_shares:  # more returned than bought is no share
            net = value.clip(0).fill_null(0)
            value = _rounded(net / net.sum().over("row"), _MEAN_DIGITS)
        own = cells.select("row", "level", value=value)
        matrix[own.filter(pl.col("value").is_nan())["row"].to_numpy()] = np.nan  # shares of nothing
        rows, at, values = (column.to_numpy() for column in own.drop_nulls("level"))
        matrix[rows, at] = values
        columns += [
            pl.Series(output.name, matrix[:, output.level], nan_to_null=True)
            for output in outputs
            if output.measure == first.measure and output.level is not None
        ]
    return columns


def _as_table(step: Aggregation, frame: pl.DataFrame, totals: pl.DataFrame, table: Table) -> Table:
    source = table.origin
    if not frame.height:
        raise ValueError(f"No row of {source.name} has a value in column {step.key!r}.")
    n_counted = int(frame.to_series(1).sum())
    if n_counted < table.n_rows:
        message = f"Rows without a {step.key!r} were left out: {table.n_rows - n_counted:,}."
        warnings.warn(message, stacklevel=5)
    note = f"{n_counted:,} transactions became {frame.height:,} rows, one for each {step.key}."
    notes = [*source.notes, note, *_amount_notes(step)]
    origin = replace(source, notes=notes, unusable={}, hidden_columns=[], text_cells=None)
    for j in step.having(DATE)[:1]:
        first, last = totals.select(
            pl.col(f"min day {j}").filter(pl.col(KEY).is_not_null()).min(), pl.max(f"max day {j}")
        ).row(0)
        if last is not None:
            origin.n_days = int(last // 1 - (last if first is None else first) // 1) + 1
            origin.period_dependent = _check_period(step, origin.n_days)
    origin.frame, origin.decimal = frame, table.decimal_mark
    if source.frame is not None and not isinstance(source.frame, pl.DataFrame):
        origin.frame = frame.to_pandas()
    result = from_frame(frame, origin)
    carried = {output.name for output in step.outputs() if output.statistic in (KEY, LAST)}
    result.metadata = {name: own for name, own in table.metadata.items() if name in carried}
    return result


def _amount_notes(step: Aggregation) -> list[str]:
    if not step.has_amount:
        return []
    names = {role: column.name for column, role in zip(step.columns, step.roles, strict=True)}
    product = f"{names[QUANTITY]} times {names[PRICE]}"
    source = product if step.makes_amount else f"{names[TOTAL]}, in place of {product}"
    return [f"The amount is {source}."]


def _check_period(step: Aggregation, n_days: int) -> set[str]:
    """Warn if the period is unlike the fitted one, and return the columns that this shifts."""
    if not step.n_days or 1 / _PERIOD_RATIO <= n_days / step.n_days <= _PERIOD_RATIO:
        return set()
    warnings.warn(
        f"These transactions span {n_days:,} day{'s' * (n_days != 1)}, and the model's "
        f"spanned {step.n_days:,}. Counts and sums grow with the period, so customers "
        "change cluster for that alone; export a period of the same length.",
        stacklevel=6,
    )
    # Means shift too, since a shorter period holds mostly the frequent buyers.
    return {output.name for output in step.outputs() if output.statistic not in (KEY, LAST)}
