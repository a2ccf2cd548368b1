"""K-means under Mahalanobis distance: covariances are estimated anew on every pass.

With one pooled covariance this minimises its determinant (Friedman and Rubin 1967). Per-cluster
covariances are brought to equal volume, or the widest cluster would swallow the others.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial, reduce
from itertools import chain
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from metaseed.cluster.fit.pipeline import Outcome, Stage, as_history
from metaseed.cluster.fit.starts import initial_centers, is_array
from metaseed.cluster.sample import Sample, search, size_for
from metaseed.engine.geometry.ellipsoids import (
    Ellipsoids,
    Moments,
    NotFinite,
    is_diagonal,
    trust_in_correlations,
)
from metaseed.engine.lloyd.loop import Solution, lloyd
from metaseed.engine.refine.matching import match_centers
from metaseed.engine.refine.pooled import PooledDescent
from metaseed.engine.rows.dense import Rows, in_memory
from metaseed.engine.rows.tracking import Totals

_SEEDS = {"fast": 2, "balanced": 6, "thorough": 30}  # for each view


class Metric(NamedTuple):
    """Fitted distances, and what fitting them again takes."""

    ellipsoids: Ellipsoids
    pooled: bool
    floors: ndarray
    row_weight: float = 1.0  # the weight that counts as one row

    def nearest(self, rows: Rows) -> Any:
        return self._apply(rows.per_row, rows, _nearest)[0]

    def distances(self, rows: Rows) -> Any:
        return self._apply(rows.per_row, rows, _distances)[0]

    def sse(self, rows: Rows) -> float:
        return float(sum(self._apply(rows.per_block, rows, _sse)))

    def tally(self, rows: Rows) -> tuple[Moments, ndarray]:
        """Moments and summed squared distances of the rows nearest to each mean."""
        moments, errors = zip(*self._apply(rows.per_block, rows, _tally), strict=True)
        sums = (reduce(np.add, parts) for parts in zip(*moments, strict=True))
        return Moments(*sums), reduce(np.add, errors)

    def refitted(self, moments: Moments) -> "Metric":
        counted = Moments(*(part / self.row_weight for part in moments))
        fitted = Ellipsoids.fit(counted, self.ellipsoids.means, self.floors, self.pooled)
        if not self.pooled:
            volumes = fitted.log_volumes()
            factors = np.exp(volumes - np.average(volumes, weights=moments.mass))
            fitted = fitted._replace(whiteners=(fitted.whiteners.T * factors).T)
        return self._replace(ellipsoids=fitted)

    def select(self, order: ndarray) -> "Metric":
        return self._replace(ellipsoids=self.ellipsoids.select(order))

    def _apply(self, driver: Any, rows: Rows, function: Any) -> Any:
        try:
            return driver(partial(function, self.ellipsoids), self.ellipsoids.work())
        except NotFinite:
            rows.refuse_values()


def _nearest(ellipsoids: Ellipsoids, block: Rows) -> tuple[ndarray]:
    return (ellipsoids.nearest(block.values())[0],)


def _distances(ellipsoids: Ellipsoids, block: Rows) -> tuple[ndarray]:
    return (np.sqrt(ellipsoids.squared_distances(block.values())).astype(block.dtype),)


def _weights(block: Rows) -> ndarray:
    return np.ones(block.n_rows) if block.weights is None else np.asarray(block.weights, float)


def _sse(ellipsoids: Ellipsoids, block: Rows) -> float:
    return float(_weights(block) @ ellipsoids.nearest(block.values())[1])


def _tally(ellipsoids: Ellipsoids, block: Rows) -> tuple[Moments, ndarray]:
    values, weights = block.values(), _weights(block)
    labels, costs = ellipsoids.nearest(values)
    errors = np.bincount(labels, weights * costs, len(ellipsoids.means))
    return Moments.of(values, weights, labels, ellipsoids.means), errors


class _Step:
    """Lloyd's step, in which the covariances move along with the means."""

    def __init__(self, rows: Rows, metric: Metric, min_gain: float) -> None:
        self.rows, self.metric, self._next, self._min_gain = rows, metric, metric, min_gain
        self.labels: Any = None  # passes keep only sums; `finish` labels the rows once

    def assign(self, centers: ndarray) -> None:
        self.metric = self._next._replace(ellipsoids=self._next.ellipsoids._replace(means=centers))
        self._moments, self._errors = self.metric.tally(self.rows)
        self.mass = self._moments.mass

    def means(self, centers: ndarray) -> ndarray:
        self._next = self.metric.refitted(self._moments)
        old, new = self.metric.ellipsoids, self._next.ellipsoids
        gain = self.mass @ (old.whiten(new.means - centers) ** 2).sum(axis=1)
        reshaped = np.abs(new.log_volumes() - old.log_volumes()).max() ** 2
        settled = gain <= self._min_gain * self._errors.sum() and reshaped <= self._min_gain
        return centers if settled else new.means

    def measure(self, centers: ndarray) -> Totals:
        return Totals(self._moments.offsets, self.mass, self._errors)


def _descend(rows: Rows, metric: Metric, max_iter: int, min_gain: float) -> tuple[Solution, Metric]:
    step = _Step(rows, metric, min_gain)
    return lloyd(step, metric.ellipsoids.means, max_iter=max_iter), step.metric


def finish(stage: Stage, rows: Rows, metric: Metric) -> tuple[Solution, Metric]:
    """Reassign all rows until none moves; on many rows, until hardly any does."""
    loose = 1e-6 if stage.may_stop_short(rows) else 0.0
    solution, metric = _descend(rows, metric, stage.max_iter, max(stage.tol or loose, 1e-16))
    centers = solution.centers.astype(rows.dtype)
    return solution._replace(centers=centers, labels=metric.nearest(rows)), metric


def fit(stage: Stage, rows: Rows, k: int, pooled: bool, rng: Any) -> tuple[Outcome, Metric]:
    """Try several starts on a sample, and finish the most compact on all rows."""
    began = perf_counter()
    sample = Sample.of(rows, size_for(k), rng)
    floors, scales = sample.floors(however_rare=True), sample.deviations()
    origin = sample.middle()
    standard = sample._replace(points=(sample.points - origin) / scales)
    searching = stage
    if not isinstance(stage.init, str):
        searching = replace(
            stage, init=(initial_centers(stage.init, rows, k, rng) - origin) / scales
        )
    labels = _most_compact(searching, standard, floors / scales**2, k, rng, rows.threads)

    centers = sample.means(labels, k)
    moments = Moments.of(sample.points, sample.weights, labels, centers)
    best = Metric(Ellipsoids(centers, np.empty(0)), pooled, floors).refitted(moments)
    if not pooled and sample.stands_for > 1:
        best = _descend(in_memory(sample.points, sample.weights), best, stage.max_iter, 1e-6)[1]
    solution, metric = finish(stage, rows, best._replace(row_weight=sample.row_weight))
    if is_array(stage.init):
        order = match_centers(np.asarray(stage.init) / scales, solution.centers / scales)
    else:
        order = np.argsort(rows.first_rows(solution.labels, k), kind="stable")
    history = as_history([(perf_counter() - began, solution.sse)])
    return Outcome(solution.reordered(order), history), metric.select(order)


def _most_compact(
    stage: Stage, standard: Sample, floors: ndarray, k: int, rng: Any, n_threads: int
) -> ndarray:
    """The partition of standardised points whose pooled covariance has the least determinant."""
    points, weights = standard.points, standard.weights
    n, d = points.shape
    trust = 0 if is_diagonal(points) else trust_in_correlations(d, n - k)
    # The floors are added, as if each step of a column were blurred. Otherwise a cluster for each
    # category would shrink the determinant more than any real groups could.
    descend = PooledDescent(points, weights, k, floors, trust)
    starts = [stage.run(Rows(points, weights, n_threads), k, rng).solution.labels]
    others = (
        () if stage.optimizer is None or k == 1 else _other_starts(stage, standard, floors, k, rng)
    )
    ends = (descend(labels, stage.max_iter) for labels in chain(starts, others))
    # Rounded, so that the columns' units cannot break a tie between equal partitions.
    return min(ends, key=lambda end: round(end[0], 9))[1]


def _other_starts(
    stage: Stage, standard: Sample, floors: ndarray, k: int, rng: Any
) -> Iterator[ndarray]:
    """Partitions from other views of the points, and from plain seeds."""
    # Standardising blows flags and categories up, so look also at the other columns all but alone.
    steps = np.sqrt(12 * floors)
    if (steps > 1).any():
        view = standard._replace(points=standard.points / np.where(steps > 1, 100 * steps, 1))
        yield view.nearest(search(view.workspace(), k, rng)[0])
    # Parallel, stretched clusters come apart only once the data's own stretch is undone.
    standard = standard.narrowed(rng)
    centered = standard.points - standard.points.mean(axis=0)
    spreads, axes = np.linalg.eigh(centered.T @ centered)
    white = centered @ axes / np.sqrt(np.maximum(spreads, 1e-6 * spreads[-1] or 1.0))
    for view in standard._replace(points=white), standard:
        workspace = view.workspace()
        if view is not standard:  # the optimizer has searched that one
            yield view.nearest(search(workspace, k, rng)[0])
        for centers in workspace.seed(k, _SEEDS[stage.effort], rng).centers:
            yield view.nearest(centers)
