"""Finding the inputs that share a scale: a battery of ratings, or the points of a curve."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from metaseed.tables.prepare.columns import Column

_LEAST_COLUMNS, _MOST_ROWS = 3, 500
# Sorted by size, neighbours on one scale differ by less than this factor. Like names allow more.
_STEP, _STEP_IF_NAMED = 4, 20


class Battery(NamedTuple):
    """The positions of columns on one scale, and whether answers or names show it, beside sizes."""

    at: list[int]
    is_named: bool


def find_batteries(
    columns: Sequence[Column], values: np.ndarray, ratings: dict[str, object]
) -> list[Battery]:
    """Group the columns of `read_values` by their scale. `ratings` has each rating's scale.

    Numbers are alike if their names differ only in digits or share a first or last word, and they
    have one unit and one order of size.
    """
    numbers = [j for j, c in enumerate(columns) if c.kind == "number" and c.name not in ratings]
    stems = {j: _stems(columns[j].name) for j in numbers}
    counts = Counter(stem for own in stems.values() for stem in own)
    by_scale, by_name = defaultdict(list), defaultdict(list)
    for j in (j for j, column in enumerate(columns) if column.name in ratings):
        by_scale[ratings[columns[j].name]].append(j)
    for j, own in stems.items():
        stem = next((stem for stem in own if counts[stem] >= _LEAST_COLUMNS), "")
        by_name[stem, columns[j].unit].append(j)
    found = [Battery(at, True) for at in by_scale.values()]
    for (stem, _), at in by_name.items():
        at = _without_total(at, values)
        sizes = np.nanmean(np.abs(values[:, at]), axis=0)
        order = np.argsort(sizes)
        is_step = sizes[order[1:]] > (_STEP_IF_NAMED if stem else _STEP) * sizes[order[:-1]]
        parts = np.split(np.array(at)[order], 1 + np.flatnonzero(is_step))
        found += [Battery(sorted(part.tolist()), bool(stem)) for part in parts]
    return [battery for battery in found if len(battery.at) >= _LEAST_COLUMNS]


def _without_total(at: list[int], values: np.ndarray) -> list[int]:
    """Where one column is the sum of others, those are the ones that share a scale."""
    rows = values[:_MOST_ROWS, at]
    rows = rows[~np.isnan(rows).any(axis=1)]
    if not _LEAST_COLUMNS < len(at) <= len(rows) / 2:
        return at
    for i in np.argsort(-np.abs(rows).mean(axis=0))[:_LEAST_COLUMNS].tolist():
        others = np.delete(rows, i, axis=1)
        parts = np.linalg.lstsq(others, rows[:, i])[0] > 0.5
        error = np.abs(others[:, parts].sum(axis=1) - rows[:, i]).mean()
        if parts.sum() >= _LEAST_COLUMNS and error <= 0.01 * np.abs(rows[:, i]).mean():
            return np.delete(at, i)[parts].tolist()
    return at


def _stems(name: str) -> list[str]:
    words = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    ends = [f"{words[0]} *", f"* {words[-1]}"] if len(words) > 1 else []
    return [re.sub(r"\d+", "0", name), *ends]
