"""K-means under Mahalanobis distance: covariances are estimated anew in every iteration.

With one pooled covariance this minimises its determinant (Friedman and Rubin 1967). Per-cluster
covariances are scaled to equal volume, or the widest cluster would absorb the others.
"""

from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np
from numpy import ndarray

from metaseed.engine import blas
from metaseed.engine.geometry.ellipsoids import Ellipsoids, Moments, NotFinite, finite
from metaseed.engine.geometry.euclidean import Geometry
from metaseed.engine.lloyd.loop import DEFAULT_STOPPING, Solution, Stopping, lloyd
from metaseed.engine.refine.matching import match_centers
from metaseed.engine.rows.blocks import Totals
from metaseed.engine.rows.dense import Rows

_ROUNDING = 1e-16  # a smaller relative gain is rounding error
_MIN_K_TO_WHITEN = 8  # with fewer clusters, whitening the rows costs more than it saves


@dataclass(frozen=True, eq=False)
class Mahalanobis(Geometry):
    """Distances to the clusters' ellipsoids, and the settings to refit them.

    The ellipsoids hold the means in float64, so methods ignore their `centers` argument.
    """

    pooled: bool = True
    ellipsoids: Ellipsoids = field(default=Ellipsoids(np.empty((0, 0)), np.empty((0, 0))))
    floors: Any = None  # each column's minimum variance
    row_weight: float = 1.0  # the weight that counts as one row
    adaptive = True

    def view(self, rows: Rows) -> Rows:
        if rows.sparse:
            raise ValueError("metric='mahalanobis' does not take wide sparse data; try 'cosine'.")
        return rows

    def nearest(self, rows: Rows, centers: ndarray) -> Any:
        return self._apply(rows.per_row, rows, _nearest)[0]

    def distances(self, rows: Rows, centers: ndarray) -> Any:
        return self._apply(rows.per_row, rows, _distances)[0]

    def sse(self, rows: Rows, centers: ndarray) -> float:
        return float(sum(self._apply(rows.per_block, rows, _sse)))

    def objective(self, solution: Solution) -> float:
        """The SSE with the ellipsoids scaled to unit volume: it falls with their determinant."""
        return float(solution.sse * np.exp(2 * self.ellipsoids.log_volumes().mean()))

    def converge(
        self, rows: Rows, centers: ndarray, stopping: Stopping = DEFAULT_STOPPING
    ) -> tuple[Solution, Self]:
        """From this geometry's own means. Here `tol` is a share of the SSE, as `min_gain` is."""
        step = _MahalanobisStep(rows, self, stopping)
        stopping = stopping._replace(tol=0.0, min_gain=0.0, over_relaxation=1.0)
        solution = lloyd(step, self.ellipsoids.means, stopping)
        return solution._replace(centers=solution.centers.astype(rows.dtype)), step.geometry

    def matched(self, reference: ndarray, centers: ndarray) -> ndarray:
        whiteners = np.abs(self.ellipsoids.whiteners)
        scales = (whiteners if self.ellipsoids.diagonal else whiteners.max(axis=1)).mean(axis=0)
        return match_centers(reference * scales, centers * scales)

    def reordered(self, order: ndarray) -> Self:
        return replace(self, ellipsoids=self.ellipsoids.select(order))

    def covariances(self) -> ndarray:
        distinct = self.ellipsoids.covariances()
        return distinct.repeat(len(self.ellipsoids.means) // len(distinct), axis=0)

    def cluster_moments(self, rows: Rows) -> tuple[Moments, Any]:
        """Moments and summed squared distances of the rows nearest to each mean."""
        # Blocks already run in parallel, and whitening one is large enough to wake BLAS's threads.
        with blas.one_thread() if self.pooled and rows.local else nullcontext():
            blocks = self._apply(rows.per_block, rows, _block_moments)
        moments, sse_by_cluster = zip(*blocks, strict=True)
        return Moments._make(map(sum, zip(*moments, strict=True))), sum(sse_by_cluster)

    def fitted(self, moments: Moments, centers: ndarray) -> Self:
        """With the ellipsoids that fit these moments about `centers`."""
        counted = Moments(*(part / self.row_weight for part in moments))
        ellipsoids = Ellipsoids.fit(counted, centers, self.floors, self.pooled)
        if not self.pooled:
            volumes = ellipsoids.log_volumes()
            factors = np.exp(volumes - np.average(volumes, weights=moments.mass))
            ellipsoids = ellipsoids._replace(whiteners=(ellipsoids.whiteners.T * factors).T)
        return replace(self, ellipsoids=ellipsoids)

    def _apply(self, driver: Any, rows: Rows, function: Any) -> Any:
        try:
            return driver(partial(function, self.ellipsoids), self.ellipsoids.work())
        except NotFinite:
            rows.raise_not_finite()


def _nearest(ellipsoids: Ellipsoids, block: Rows) -> tuple[ndarray]:
    return (ellipsoids.nearest(block.values())[0],)


def _distances(ellipsoids: Ellipsoids, block: Rows) -> tuple[ndarray]:
    return (np.sqrt(ellipsoids.squared_distances(block.values())).astype(block.dtype),)


def _sse(ellipsoids: Ellipsoids, block: Rows) -> float:
    return float(block.weights_or_ones() @ ellipsoids.nearest(block.values())[1])


def _block_moments(ellipsoids: Ellipsoids, block: Rows) -> tuple[Moments, ndarray]:
    values, weights, k = block.values(), block.weights_or_ones(), len(ellipsoids.means)
    if len(ellipsoids.whiteners) > 1 or ellipsoids.diagonal or k < _MIN_K_TO_WHITEN:
        labels, costs = ellipsoids.nearest(values)
        sse_by_cluster = np.bincount(labels, weights * costs, k)
    else:  # whitened rows are Euclidean, and take k d operations each, not k d² / 2
        (whitener,), origin = ellipsoids.whiteners, np.median(ellipsoids.means, axis=0)
        with np.errstate(all="ignore"):
            whitened = (values - origin) @ whitener.T
        finite(np.vdot(whitened, whitened))
        whitened_means = (ellipsoids.means - origin) @ whitener.T
        labels, totals = Rows(whitened, weights, 1).labels_and_totals(whitened_means)
        sse_by_cluster = totals.errors
    return Moments.of(values, weights, labels, ellipsoids.means), sse_by_cluster


class _MahalanobisStep:
    """Lloyd's step, which updates the covariances along with the means.

    It tests for convergence and over-relaxes by itself, since the loop's rules are Euclidean.
    """

    def __init__(self, rows: Rows, geometry: Any, stopping: Stopping) -> None:
        self._rows, self.geometry, self._next = rows, geometry, geometry
        self._min_gain = stopping.tol or stopping.min_gain or _ROUNDING
        self._over_relaxation, self._last_gain = stopping.over_relaxation, np.inf

    def assignment(self) -> tuple[None, None]:
        return None, None

    def assign(self, centers: ndarray) -> None:
        moved = self._next.ellipsoids._replace(means=centers)
        self.geometry = replace(self._next, ellipsoids=moved)
        self._moments, self._sse = self.geometry.cluster_moments(self._rows)
        self.mass = self._moments.mass

    def means(self, centers: ndarray) -> ndarray:
        self._next = self.geometry.fitted(self._moments, centers)
        old, new = self.geometry.ellipsoids, self._next.ellipsoids
        gain = self.mass @ (old.whiten(new.means - centers) ** 2).sum(axis=1)
        volume_change = np.abs(new.log_volumes() - old.log_volumes()).max() ** 2
        if gain <= self._min_gain * self._sse.sum() and volume_change <= self._min_gain:
            return centers
        # Between separate clusters, overshooting would oscillate, with gains that fall only by
        # (factor - 1)² each time. It pays once they fall more slowly than that.
        overshoot = self._over_relaxation - 1
        if gain < overshoot**2 * self._last_gain:
            overshoot = 0.0
        self._last_gain = gain
        return new.means + overshoot * (new.means - centers)

    def measure(self, centers: ndarray) -> Totals:
        return Totals(self._moments.offsets, self.mass, self._sse)
