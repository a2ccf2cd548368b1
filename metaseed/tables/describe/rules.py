"""A short rule that picks out some rows, in the table's own units.

Conditions are added one by one, each the best by the F1 score, and then tried again beside the
others. A row without a value meets no condition on that column.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from metaseed.tables.describe.profiles import plain_value
from metaseed.tables.prepare.columns import Column

_MOST_CONDITIONS, _MOST_COLUMNS = 4, 3
_LEAST_GAIN = 0.01  # in F1, for one more condition
_ROUNDING_LOSS = 0.002  # in F1, for a rounder number
_ROUNDINGS = (np.rint, np.floor, np.ceil)
_BINS, _MOST_CANDIDATES = 48, 16


class _Condition(NamedTuple):
    column: int
    side: str  # "above", "at_most" or "among"
    limit: Any
    rows: np.ndarray
    score: float


class RuleFinder:
    """Finds rules among the rows of `values`, as `read_values` gives them."""

    def __init__(self, columns: Sequence[Column], values: np.ndarray) -> None:
        self._columns, self._values = columns, np.asfortranarray(values)
        self._codes: dict[int, np.ndarray] = {}

    def rule(self, wanted: np.ndarray, relevance: np.ndarray) -> dict[str, Any] | None:
        """Describe the `wanted` rows, by the columns with the most `relevance`."""
        ranked = np.argsort(-relevance, kind="stable")[:_MOST_CANDIDATES].tolist()
        candidates = sorted(j for j in ranked if relevance[j] > 0)
        found: list[_Condition] = []
        while len(found) < _MOST_CONDITIONS and 0 < wanted.sum() < len(wanted):
            best = self._best(wanted, found, candidates)
            if best is None or (found and best.score < found[-1].score + _LEAST_GAIN):
                break
            found.append(best)
            if len(found) > 1:  # the oldest was chosen without the others
                again = self._best(wanted, found[1:], candidates)
                if again and again.score > best.score:
                    found = [*found[1:], again]
        for condition in list(found):
            others = [other for other in found if other is not condition]
            whole, rest = (_f1_of(self._meeting(some), wanted) for some in (found, others))
            found = others if others and rest > whole - _LEAST_GAIN else found
        if not found:
            return None
        chosen = self._meeting(found)
        hits = int(np.count_nonzero(chosen & wanted))
        return {
            "conditions": self._plain(found),
            "precision": hits / max(1, int(chosen.sum())),
            "recall": hits / int(wanted.sum()),
        }

    def _meeting(self, conditions: Sequence[_Condition]) -> np.ndarray:
        return np.logical_and.reduce(
            [np.ones(len(self._values), bool), *(c.rows for c in conditions)]
        )

    def _best(
        self, wanted: np.ndarray, given: Sequence[_Condition], candidates: list[int]
    ) -> _Condition | None:
        in_use = {condition.column for condition in given}
        candidates = sorted(in_use) if len(in_use) == _MOST_COLUMNS else candidates
        rows, n_wanted = np.flatnonzero(self._meeting(given)), int(wanted.sum())
        is_hit, best, most = wanted[rows], None, 0.0
        for j in candidates:
            levels = self._columns[j].levels
            cells = 2 * self._binned(j)[rows] + is_hit
            counts = np.bincount(cells, minlength=2 * (len(levels) or _BINS) + 2).reshape(-1, 2)[
                :-1
            ]
            hits, sizes = counts[:, 1], counts.sum(axis=1)
            rising = np.arange(len(sizes))
            orders = {"at_most": rising, "above": rising[::-1]}
            if levels:
                orders = {"among": np.argsort(-hits / np.maximum(sizes, 1), kind="stable")}
            for side, order in orders.items():
                scores = _f1(hits[order].cumsum(), sizes[order].cumsum(), n_wanted)[:-1]
                if len(scores) and scores.max() > most:
                    best, most = (j, side, np.sort(order[: scores.argmax() + 1])), scores.max()
        if best is None:
            return None
        j, side, among = best
        limit: Any = among
        cells = self._values[:, j]
        if side == "among":
            meets = np.isin(cells, limit)
        else:
            limit = _threshold(cells[rows], is_hit, n_wanted, side, self._columns[j])
            meets = cells > limit if side == "above" else cells <= limit
        score = _f1(np.count_nonzero(meets[rows] & is_hit), meets[rows].sum(), n_wanted)
        return _Condition(j, side, limit, meets, float(score))

    def _binned(self, j: int) -> np.ndarray:
        """A level or a quantile's number for each row; the number after the last for none."""
        if j not in self._codes:
            cells, n_bins = self._values[:, j], len(self._columns[j].levels) or _BINS
            known, codes = ~np.isnan(cells), cells
            if not self._columns[j].levels and known.any():
                ordered = np.sort(cells[known])
                codes = ordered[np.arange(1, _BINS) * len(ordered) // _BINS].searchsorted(cells)
            self._codes[j] = np.where(known, codes, n_bins).astype(np.int16)
        return self._codes[j]

    def _plain(self, conditions: Sequence[_Condition]) -> list[dict[str, Any]]:
        """One entry for each column."""
        entries: dict[int, dict[str, Any]] = {}
        for j in sorted({condition.column for condition in conditions}):
            column = self._columns[j]
            entries[j] = {"name": column.title, "kind": column.kind, "unit": column.unit}
            for side, tightest in (("above", max), ("at_most", min), ("among", None)):
                limits = [c.limit for c in conditions if (c.column, c.side) == (j, side)]
                if limits and tightest:
                    limit = tightest(limits)
                    entries[j][side] = plain_value(column, limit) if column.date_format else limit
                elif limits:
                    common = set.intersection(*(set(own.tolist()) for own in limits))
                    entries[j][side] = [column.levels[i] for i in sorted(common)]
                    entries[j]["others"] = [x for x in column.levels if x not in entries[j][side]]
        return list(entries.values())


def _threshold(
    cells: np.ndarray, is_hit: np.ndarray, n_wanted: int, side: str, column: Column
) -> float:
    """The roundest limit that is about as good as the best."""
    known = ~np.isnan(cells)
    everyone, wanted = np.sort(cells[known]), np.sort(cells[known & is_hit])

    def scores(limits: np.ndarray) -> np.ndarray:
        hits, sizes = wanted.searchsorted(limits, "right"), everyone.searchsorted(limits, "right")
        if side == "above":
            hits, sizes = len(wanted) - hits, len(everyone) - sizes
        return _f1(hits, sizes, n_wanted)

    midpoints = (everyone + np.append(everyone[1:], everyone[-1])) / 2
    best = float(midpoints[scores(midpoints).argmax()])
    least = scores(np.array([best]))[0] - _ROUNDING_LOSS
    # From the size of the column's range down; a date stays a whole day.
    coarsest = -int(np.log10(everyone[-1] - everyone[0] or 1) // 1)
    for digits in [0] if column.kind == "date" else range(coarsest, coarsest + 9):
        near = [round(way(best * 10.0**digits) / 10.0**digits, digits) for way in _ROUNDINGS]
        if (own := scores(np.array(near))).max() >= least or column.kind == "date":
            return float(near[own.argmax()]) + 0.0
    return best


def _f1(hits: Any, sizes: Any, n_wanted: int) -> Any:
    return 2 * hits / (sizes + n_wanted)


def _f1_of(chosen: np.ndarray, wanted: np.ndarray) -> float:
    return float(_f1(np.count_nonzero(chosen & wanted), chosen.sum(), int(wanted.sum())))
