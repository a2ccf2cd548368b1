"""Bringing the document of an earlier model file up to today's version."""

from collections.abc import Callable
from typing import Any

Document = dict[str, Any]

_VERSION_1_COLUMN = (
    *("name", "kind", "unit", "date_format", "levels", "placeholders", "knee", "center", "scale"),
    *("quantiles", "shares", "missing_share"),
)


def _from_version_1(document: Document) -> Document:
    """Version 1 spelled out every key of a column, and let unknown keys pass."""
    entries = document.get("columns")
    if not isinstance(entries, list) or not all(
        isinstance(entry, dict) and entry.keys() >= set(_VERSION_1_COLUMN) for entry in entries
    ):
        raise ValueError("Its 'columns' is missing or damaged.")
    kept = ("profiles", "dtype", "n_sampled", "seeks_placeholders", "n_input_columns")
    return {key: document.get(key) for key in ("format", *kept, "method", "state")} | {
        "version": 2,
        "columns": [{key: entry[key] for key in _VERSION_1_COLUMN} for entry in entries],
    }


def _from_version_2(document: Document) -> Document:
    """Version 2 had the role of each column of transactions in its entry, and no dictionary."""
    migrated = {"scale": "standard"} | document | {"version": 3}
    n_days, entries = migrated.pop("per_days", 0), document.get("per")
    if "per" in document:
        if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
            raise ValueError("Its 'per' is missing or damaged.")
        migrated["per"] = {
            "columns": [{k: x for k, x in entry.items() if k != "role"} for entry in entries],
            "roles": [entry.get("role") for entry in entries],
            "n_days": n_days,
        }
    return migrated


# Each takes a document of its version to the next.
MIGRATIONS: dict[int, Callable[[Document], Document]] = {1: _from_version_1, 2: _from_version_2}
