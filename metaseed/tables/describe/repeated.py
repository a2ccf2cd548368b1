"""Noticing that a name or id recurs, so that the rows are periods or transactions."""

import re
import shlex

import numpy as np
import polars as pl

from metaseed.tables.describe.naming import id_keys
from metaseed.tables.dictionary.entry import CATEGORY, DATE, ID, INPUT, SKIP, TEXT
from metaseed.tables.dictionary.plan import ColumnPlan
from metaseed.tables.infer import names
from metaseed.tables.read.cells import is_missing

_CUSTOMER = re.compile(
    r".*(customer|cust|client|kunde|user|account|member|buyer|shopper|patient|donor|household|"
    r"visitor|guest|subscriber|card|e ?mail|客户|顧客|клиент)\w{0,6}"
    r"( (id|no|nr|num|number|key|code|name))?"
)
_LEAST_KEYS = 15  # fewer are the values of a category
_LEAST_FILLED = 0.75  # of the grid of keys by periods
_MOST_CANDIDATES = 12


def repeated_rows(plan: ColumnPlan) -> tuple[list[str], str] | None:
    """Return the columns that show it and a sentence, if several rows are about the same one."""
    if plan.sources:
        return None
    codes = _codes(plan)
    if pair := _panel(plan, codes):
        key, period = map(shlex.quote, pair)
        return list(pair), (
            f"Each {pair[0]!r} has a row for each {pair[1]!r}, so these are segments of such rows, "
            f"and one {pair[0]!r} may be in several. For one row each, pass --per {key}; add "
            f"--spread {period} to keep the periods apart."
        )
    if customer := recurring_customer(plan):
        return [customer], transactions_hint(customer)
    return None


def transactions_hint(customer: str) -> str:
    """Say that the rows are transactions, and which option joins them."""
    return (
        "The rows look like transactions, so these are clusters of transactions. For segments "
        f"of customers, pass --per {shlex.quote(customer)}."
    )


def recurring_customer(plan: ColumnPlan) -> str | None:
    """Return a column that names whose a row is, if most of its values have further rows.

    It is named as a customer, or is an id that stands first. Other ids may name shops or products.
    """
    table = plan.table
    keys = [e for e in plan.entries.values() if e.role == ID or e.type in (TEXT, CATEGORY)]
    named = [e for e in keys if _CUSTOMER.fullmatch(names.subject(e.column))]
    first = [e for e in keys[:1] if e.role == ID and e.column == table.columns[0]]
    for entry in named + first:
        cells = table.sample[entry.column]
        counts = id_keys(cells.filter(~is_missing(cells))).unique_counts().to_numpy().astype(float)
        # A sample meets a row's fellows less often, by the share of the rows that it holds.
        fellows = counts @ (counts - 1) / max(1, counts.sum()) * table.n_rows / len(cells)
        if len(counts) >= _LEAST_KEYS and fellows >= 1:
            return entry.column
        if entry.role == ID and len(counts) == len(cells):  # each row is a customer of its own
            return None
    return None


def _codes(plan: ColumnPlan) -> dict[str, np.ndarray]:
    """Each sampled cell's number among its column's values, for the first few that name things."""
    naming = [e.column for e in plan.entries.values() if e.role != INPUT or e.type == CATEGORY]
    profiles = (plan.proposal.profiles[name] for name in naming[:_MOST_CANDIDATES])
    return {
        p.name: p.cells.rank("dense").fill_null(0).cast(pl.Int64).to_numpy()
        for p in profiles
        if p.cells.dtype != pl.List
    }


def _panel(plan: ColumnPlan, codes: dict[str, np.ndarray]) -> tuple[str, str] | None:
    """A key and a period whose pairs are all different, and nearly all there."""
    table, counts = plan.table, {name: len(np.unique(own)) for name, own in codes.items()}
    dated = sorted(codes, key=lambda name: plan.entries[name].type != DATE)
    keys = [x for x in codes if plan.entries[x].type != DATE and plan.entries[x].role != SKIP]
    for period in (name for name in dated if counts[name] > 1):
        for key in (name for name in keys if name != period):
            is_key = counts[key] >= _LEAST_KEYS / (3 if plan.entries[period].type == DATE else 1)
            if is_key and table.n_rows >= _LEAST_FILLED * counts[key] * counts[period]:
                pairs = codes[key] * (codes[period].max() + 1) + codes[period]
                if len(np.unique(pairs)) >= 0.99 * len(pairs):
                    return key, period
    return None
