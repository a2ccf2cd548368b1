"""Planning an aggregation from the survey of a table's columns."""

import re
from collections.abc import Sequence
from functools import partial

from metaseed.tables.prepare import roles
from metaseed.tables.prepare.choice import resolve
from metaseed.tables.prepare.columns import Column
from metaseed.tables.prepare.kinds import as_inputs
from metaseed.tables.prepare.survey import CATEGORY, CONSTANT, EMPTY, TEXT, Finding, survey
from metaseed.tables.read.table import Table
from metaseed.tables.transactions.aggregation import ORDER, PRICE, QUANTITY
from metaseed.tables.transactions.evidence import named_role
from metaseed.tables.transactions.grouping import keys_of
from metaseed.tables.transactions.plan import AggregationPlan, Source, plan_aggregation

_CUSTOMER = re.compile(
    r".*(customer|cust|client|kunde|user|account|member|buyer|shopper|patient|donor|household|"
    r"visitor|guest|subscriber|card|e ?mail|客户|顧客|клиент)\w{0,6}"
    r"( (id|no|nr|num|number|key|code|name))?"
)
_NAMING = (roles.IDENTIFIER, roles.CODE, roles.LABEL, TEXT, CATEGORY)
_LEAST_CUSTOMERS = 20


def surveyed_plan(
    table: Table, per: str, seek_placeholders: bool, date_format: str | None
) -> AggregationPlan:
    """Plan one row for each value of the column that `per` names."""
    keys = resolve(table, [per])
    if len(keys) != 1:
        raise ValueError(f"--per takes one column, not {per!r}.")

    def read(finding: Finding) -> Column:
        return as_inputs(table, finding, date_format)[0]

    sources = []
    for f in survey(table, set(table.columns), seek_placeholders):
        is_measured = f.holds in ("", roles.FLAG, "mostly empty")
        is_measured |= named_role(f.name) in (QUANTITY, PRICE)
        kind = "date" if f.holds == roles.DATE else "category" if f.holds == CATEGORY else "text"
        kind = "number" if is_measured and len(f.numbers) > len(f.words) else kind
        is_skipped = f.is_set_aside or f.vector_length or f.holds in (EMPTY, CONSTANT)
        sources.append(Source(f.name, kind, "skip" if is_skipped else "input", partial(read, f)))
    return plan_aggregation(table, keys[0], sources)


def likely_customer(table: Table, findings: Sequence[Finding]) -> str | None:
    """Return the column for --per, if rows are dated or priced and the same people recur."""
    is_priced = {QUANTITY, PRICE} <= {named_role(f.name) for f in findings if len(f.numbers)}
    if not (
        is_priced or any(f.holds == roles.DATE or named_role(f.name) == ORDER for f in findings)
    ):
        return None
    for f in findings:
        if f.holds in _NAMING and _CUSTOMER.fullmatch(roles.subject(f.name)):
            counts = keys_of(f.cells).drop_nulls().unique_counts().to_numpy().astype(float)
            # A sample meets a key's other rows less often, by the share of the rows that it holds.
            repeats = counts @ (counts - 1) / max(1, counts.sum()) * table.n_rows / len(f.cells)
            if len(counts) >= _LEAST_CUSTOMERS and repeats >= 1:
                return f.name
    return None
