"""From transactions or periods to one row for each customer, or whatever else the key names."""

from metaseed.tables.transactions.aggregation import DATE, KEY, ROLES, Aggregation, Spread
from metaseed.tables.transactions.grouping import aggregated
from metaseed.tables.transactions.plan import (
    AggregationPlan,
    Derived,
    Proposal,
    Source,
    plan_aggregation,
)

__all__ = [
    "DATE",
    "KEY",
    "ROLES",
    "Aggregation",
    "AggregationPlan",
    "Derived",
    "Proposal",
    "Source",
    "Spread",
    "aggregated",
    "plan_aggregation",
]
