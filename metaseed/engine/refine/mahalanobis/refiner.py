"""The refiner for Mahalanobis distance: it lowers the determinant of the clusters' covariance.

Under a fixed covariance the problem is Euclidean. So it alternates K-means on whitened points,
which can relocate centres, with a descent that also updates the covariance.
"""

from dataclasses import replace
from itertools import cycle
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray
from numpy.random import Generator

from metaseed.engine.geometry.ellipsoids import Moments, correlation_shrinkage, is_diagonal
from metaseed.engine.geometry.mahalanobis import Mahalanobis
from metaseed.engine.lloyd.loop import Stopping
from metaseed.engine.reduce.summary import Summary
from metaseed.engine.refine.mahalanobis.descent import MIN_GAIN, PooledDescent
from metaseed.engine.refine.refiner import Refined
from metaseed.engine.refine.tiles.refiner import TileRefiner
from metaseed.engine.rows.dense import Rows

_MAX_ITER = 100
_CATEGORY_DAMPING = 100  # a category's step counts this many times less than a standard deviation
_DIGITS = 9  # of a log variance; past them, the columns' units would break ties between equals

_Solution = tuple[float, ndarray, ndarray]  # SSE, centres and labels


class _WhitenedPoints:
    """A *view*: the points under one linear map, in which distances are Euclidean."""

    def __init__(self, points: ndarray, weights: ndarray, whitener: ndarray) -> None:
        self._whitener, self._weights = whitener, weights
        self._rows = Rows(self._whitened(points), None, 1)

    def _whitened(self, points: ndarray) -> ndarray:
        whitener = self._whitener
        return points * whitener if whitener.ndim == 1 else points @ whitener.T

    def labels(self, centers: ndarray) -> ndarray:
        return self._rows.nearest(self._whitened(centers))

    def kmeans(
        self, start: ndarray | None, k: int, rng: Generator, budget: float, deadline: float
    ) -> tuple[ndarray, float]:
        """The partition that K-means reaches from `start`, or from seeds; and the work."""
        tiles = TileRefiner(Summary(self._rows.X, self._weights, 0.0), 1)
        if start is None:
            starts = tiles.seed(k, 1, rng, deadline=deadline).centers
        else:
            starts = self._whitened(start)[None]
        found = tiles.refine(starts, rng, budget=budget, deadline=deadline)
        return self._rows.nearest(found.centers[0]), found.work


class _LocalOptimum(NamedTuple):
    log_variance: float  # the log determinant of the pooled covariance, over d
    labels: ndarray
    whitener: ndarray


class CovarianceRefiner:
    """A `Refiner` for a sample of standardised rows, whose `geometry` has their variance floors.

    Its SSE is measured with covariances of determinant 1, so it falls with the clusters' volume.
    """

    parallel_candidates, n_threads = False, 1
    weights: Any

    def __init__(self, points: ndarray, weights: ndarray, k: int, geometry: Mahalanobis) -> None:
        (n, d), self._geometry, self._k = points.shape, geometry, k
        self.points, self.weights, self._rows = points, weights, Rows(points, weights, 1)
        self.lower, self.upper = points.min(axis=0), points.max(axis=0)
        shrinkage = 0 if is_diagonal(points) else correlation_shrinkage(d, n - k)
        # The floors are added, as if each column had rounding noise. Otherwise a cluster for
        # each category would shrink the determinant more than any real groups could.
        self._descent = PooledDescent(points, weights, k, geometry.floors, shrinkage)
        whiteners = _initial_whiteners(points, geometry.floors)
        self._views = [_WhitenedPoints(points, weights, whitener) for whitener in whiteners]
        self._seeding_views = cycle(self._views)
        self._best_view: list[_WhitenedPoints] = []  # under the best partition's covariance
        self._best_log_variance = np.inf
        self._solutions: dict[float, _Solution] = {}  # by log variance

    def pass_work(self, k: int) -> float:
        return self._descent.pass_work

    def seed(self, k: int, count: int, rng: Generator, *, deadline: float = np.inf) -> Refined:
        """Euclidean K-means optima, in each view in turn."""
        found = [next(self._seeding_views).kmeans(None, k, rng, 0, deadline) for _ in range(count)]
        centers = np.array([self._rows.means(labels, k) for labels, _ in found])
        return Refined(centers, np.full(count, np.inf), sum(work for _, work in found))

    def refine(
        self, starts: ndarray, rng: Generator, *, budget: float = np.inf, deadline: float = np.inf
    ) -> Refined:
        before = self._descent.work
        solutions = [self._refine_one(start, rng, budget, deadline) for start in starts]
        sse, centers, _ = map(np.array, zip(*solutions, strict=True))
        return Refined(centers, sse, self._descent.work - before)

    def labels(self, centers: ndarray, deadline: float) -> ndarray:
        """The partition that has these centres, in any order, or else descends from them."""
        for _, means, labels in self._solutions.values():
            if np.array_equal(np.sort(means, axis=0), np.sort(centers, axis=0)):
                return labels
        return self._solution(self._descend(self._initial_labels(centers), deadline), deadline)[2]

    def _refine_one(
        self, start: ndarray, rng: Generator, budget: float, deadline: float
    ) -> _Solution:
        best = self._descend(self._initial_labels(start), deadline)
        if budget and perf_counter() < deadline:
            view = _WhitenedPoints(self.points, self.weights, best.whitener)
            if best.log_variance not in self._solutions:
                centers = self._solution(best, deadline)[1]
                labels = view.kmeans(centers, self._k, rng, budget, deadline)[0]
            elif rng.random() < 0.5:  # a known optimum: restart from k-means++ or from random rows
                labels = next(self._seeding_views).kmeans(None, self._k, rng, 0, deadline)[0]
            else:
                labels = view.labels(self.points[rng.integers(len(self.points), size=self._k)])
            best = min(best, self._descend(labels, deadline), key=lambda end: end.log_variance)
        if best.log_variance < self._best_log_variance:
            self._best_log_variance = best.log_variance
            self._best_view = [_WhitenedPoints(self.points, self.weights, best.whitener)]
        return self._solution(best, deadline)

    def _initial_labels(self, centers: ndarray) -> ndarray:
        """Centres do not determine the metric, so take the view with the most compact clusters."""
        choices = [view.labels(centers) for view in self._views + self._best_view]
        return min(choices, key=lambda labels: round(self._descent(labels, 0)[0], _DIGITS))

    def _descend(self, labels: ndarray, deadline: float) -> _LocalOptimum:
        log_variance, labels = self._descent(labels, _MAX_ITER, deadline)
        whitener = self._descent.whitener()
        return _LocalOptimum(round(log_variance, _DIGITS), labels.astype(np.int32), whitener)

    def _solution(self, pooled: _LocalOptimum, deadline: float) -> _Solution:
        """After a further descent, if each cluster has its own covariance."""
        if pooled.log_variance not in self._solutions:
            labels, size = pooled.labels, self.weights.sum() * self.points.shape[1]
            sse, centers = size * np.exp(pooled.log_variance), self._rows.means(labels, self._k)
            if not self._geometry.pooled:
                solution, fitted = self.fitted(self._geometry, self._rows, labels).converge(
                    self._rows, centers, Stopping(_MAX_ITER, min_gain=MIN_GAIN, deadline=deadline)
                )
                sse, centers = fitted.objective(solution), solution.centers
                labels = fitted.nearest(self._rows, centers)
            centers = np.clip(centers, self.lower, self.upper)
            self._solutions[pooled.log_variance] = sse, centers, labels
        return self._solutions[pooled.log_variance]

    def fitted(self, geometry: Mahalanobis, sample: Rows, labels: ndarray) -> Mahalanobis:
        """`geometry` with the ellipsoids of a partition of the sample, in any units."""
        centers = sample.means(labels, self._k)
        moments = Moments.of(sample.X, self.weights, labels, centers)
        fitted = replace(geometry, row_weight=1.0).fitted(moments, centers)
        return replace(fitted, row_weight=geometry.row_weight)


def _initial_whiteners(points: ndarray, floors: ndarray) -> list[ndarray]:
    """The linear maps under which clusters may first be separable."""
    whiteners = [np.ones(points.shape[1])]
    # Standardising inflates binary and categorical columns, so one view nearly ignores them.
    if ((steps := np.sqrt(12 * floors)) > 1).any():
        whiteners.append(1 / np.where(steps > 1, _CATEGORY_DAMPING * steps, 1))
    # Parallel, elongated clusters separate only after PCA whitening.
    if not is_diagonal(points):
        centred = points - points.mean(axis=0)
        eigenvalues, axes = np.linalg.eigh(centred.T @ centred)
        whiteners.append((axes / np.sqrt(np.maximum(eigenvalues, 1e-6 * eigenvalues[-1] or 1.0))).T)
    return whiteners
