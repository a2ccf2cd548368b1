"""Lloyd's Euclidean steps. As in scikit-learn, an empty cluster takes a far row."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from metaseed.engine.assign.masked import LEAST_WEIGHT
from metaseed.engine.rows.blocks import Totals
from metaseed.engine.rows.dense import Rows
from metaseed.engine.rows.masked import column_means
from metaseed.engine.rows.tracking import Assigner, LabelDiffTracker, squared_shifts

_ROUNDING = 1e-9  # a share of a sum this small may be rounding alone


class NearestCenter:
    """Lloyd's step on local rows, which updates the clusters' sums only for rows that moved.

    For another distance, give it another `assigner`.
    """

    def __init__(self, rows: Rows, centers: ndarray, assigner: Assigner | None = None) -> None:
        self.rows = rows
        self._tracker = LabelDiffTracker(rows, assigner) if assigner else rows.tracker(centers)
        self._table: Any = 0  # the sum of the tracker's changes
        self._column_means = cache(partial(column_means, rows))

    def assignment(self) -> tuple[ndarray, ndarray | None]:
        possible_ties = self._tracker.possible_ties()  # reading the labels erases the bounds
        return self._tracker.labels, possible_ties

    @property
    def mass(self) -> ndarray:
        # Counts are exact; weights that were added and taken away again may not come to zero.
        return self._table[:, -2] * (self._table[:, -1] > 0)

    def assign(self, centers: ndarray) -> None:
        self._table += self._tracker.reassign(centers)

    def means(self, centers: ndarray) -> ndarray:
        d, mass = self.rows.n_features, self.mass[:, None]
        sums, observed = self._table[:, :d], self._table[:, d:-2]
        if mass.min() <= 0:
            totals = self._tracker.measure(centers)
            far = _farthest(centers, totals, self.rows, self._tracker.labels)
            return _relocate_empty_clusters(centers, totals, far, self._column_means)
        if not observed.size:
            return np.divide(sums, mass, out=np.empty_like(centers), casting="same_kind")
        known = observed > LEAST_WEIGHT * mass
        means = sums / np.where(known, observed, 1)
        return _or_column_means(means, known, self._column_means).astype(centers.dtype)

    def measure(self, centers: ndarray) -> Totals:
        self.totals = totals = self._tracker.measure(centers)
        d = self.rows.n_features
        sums = np.multiply(centers, totals.feature_weights, out=self._table[:, :d])
        sums += totals.offsets
        self._table[:, d:-2], self._table[:, -2] = totals.feature_weights, totals.mass
        return totals


class StatelessStep:
    """Carries nothing for a row from pass to pass, so that a lost chunk can be done again."""

    def __init__(self, rows: Rows) -> None:
        self._rows, self._column_means = rows, cache(partial(column_means, rows))

    def assignment(self) -> tuple[None, None]:
        return None, None

    def assign(self, centers: ndarray) -> None:
        self.totals = self._rows.partition(centers.copy())
        self.mass = self.totals.mass

    def means(self, centers: ndarray) -> ndarray:
        totals, far = self.totals, None
        if (count := int((totals.mass <= 0).sum())) and _donors(totals).any():
            far = self._rows.reduce(partial(_farthest, centers, totals), partial(_merged, count))
        means = _relocate_empty_clusters(centers, totals, far, self._column_means)
        # A mean's last bits depend on the centre that it is reckoned from, and may never settle.
        stays = totals.mass * squared_shifts(centers, means) < 1e-24 * totals.errors
        means[stays] = centers[stays]
        return means

    def measure(self, centers: ndarray) -> Totals:
        return self.totals


class _FarRows(NamedTuple):
    """The rows that lie farthest from their centres, the farthest first."""

    costs: ndarray
    points: ndarray
    weights: ndarray
    labels: ndarray


def _donors(totals: Totals) -> ndarray:
    """A cluster of equal rows, off its centre by rounding alone, can spare none."""
    gains = (totals.offsets * totals.mean_offsets).sum(axis=1)
    return np.asarray(totals.errors - gains > _ROUNDING * totals.errors)


def _farthest(
    centers: ndarray, totals: Totals, rows: Rows, labels: ndarray | None = None
) -> _FarRows:
    """One row for each empty cluster."""
    labels = rows.nearest(centers) if labels is None else labels
    costs, count = np.empty(rows.n_rows), min(int((totals.mass <= 0).sum()), rows.n_rows)
    rows.measure(centers, labels, costs)
    costs *= _donors(totals)[labels]
    if rows.weights is not None:
        costs *= rows.weights > 0
    chosen = np.argpartition(costs, -count)[-count:]
    weights = np.ones(count) if rows.weights is None else rows.block_weights(chosen)
    return _merged(count, [_FarRows(costs[chosen], rows.block(chosen), weights, labels[chosen])])


def _merged(count: int, parts: Sequence[_FarRows]) -> _FarRows:
    columns = [np.concatenate(column) for column in zip(*parts, strict=True)]
    chosen = np.argsort(-columns[0], kind="stable")[:count]
    return _FarRows(*(column[chosen] for column in columns))


def _relocate_empty_clusters(
    centers: ndarray, totals: Totals, far: _FarRows | None, fallback: Callable[[], ndarray]
) -> ndarray:
    """The clusters' means, once each empty one has taken a far row."""
    offsets, mass, taken = totals.offsets.copy(), totals.mass.copy(), centers.copy()
    observed = np.broadcast_to(totals.feature_weights, centers.shape).copy()
    candidates = zip(*far, strict=True) if far else ()
    empties = np.flatnonzero(mass <= 0)
    for empty, (cost, row, weight, donor) in zip(empties, candidates, strict=False):
        if cost > 0 and mass[donor] - weight > _ROUNDING * totals.mass[donor]:
            taken[empty] = point = np.where(np.isnan(row), centers[donor], row)
            offsets[donor] -= weight * np.subtract(point, centers[donor], dtype=float)
            observed[donor] -= weight * ~np.isnan(row)
            mass[donor] -= weight
    known = observed > LEAST_WEIGHT * mass[:, None]
    means = taken + offsets / np.where(known, observed, 1)
    return _or_column_means(means, known | (mass <= 0)[:, None], fallback).astype(centers.dtype)


def _or_column_means(means: ndarray, known: ndarray, fallback: Callable[[], ndarray]) -> ndarray:
    return means if known.all() else np.where(known, means, fallback())
