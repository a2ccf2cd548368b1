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


# Each takes a document of its version to the next.
MIGRATIONS: dict[int, Callable[[Document], Document]] = {1: _from_version_1}
