"""The refiner for Mahalanobis distance: it lowers the determinant of the clusters' covariance."""

from dataclasses import replace
from itertools import cycle
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from metaseed.engine.geometry.ellipsoids import Moments, is_diagonal, trust_in_correlations
from metaseed.engine.geometry.mahalanobis import Mahalanobis
from metaseed.engine.reduce.summary import Summary
from metaseed.engine.refine.mahalanobis.descent import PooledDescent
from metaseed.engine.refine.refiner import Refined
from metaseed.engine.refine.tiles.refiner import TileRefiner
from metaseed.engine.rows.dense import Rows

_MOST_PASSES = 100
_MUTED = 100  # a flag's step counts this many times less than a deviation
_DIGITS = 9  # of a log volume; past them, the columns' units would break ties between equals


class _View:
    """The points under one linear map, in which distances are Euclidean."""

    def __init__(self, points: ndarray, weights: ndarray, whitener: ndarray) -> None:
        self._whitener, self._weights = whitener, weights
        self._rows = Rows(self._mapped(points), None, 1)

    def _mapped(self, points: ndarray) -> ndarray:
        whitener = self._whitener
        return points * whitener if whitener.ndim == 1 else points @ whitener.T

    def labels(self, centers: ndarray) -> ndarray:
        return self._rows.nearest(self._mapped(centers))

    def searched(
        self,
        start: ndarray | None,
        k: int,
        rng: np.random.Generator,
        budget: float,
        deadline: float,
    ) -> tuple[ndarray, float]:
        """The partition that K-means reaches from `start`, or from seeds; and the work."""
        tiles = TileRefiner(Summary(self._rows.X, self._weights, 0.0), 1)
        if start is None:
            starts = tiles.seed(k, 1, rng, deadline=deadline).centers
        else:
            starts = self._mapped(start)[None]
        found = tiles.refine(starts, rng, budget=budget, deadline=deadline)
        return self._rows.nearest(found.centers[0]), found.work


class _Partition(NamedTuple):
    volume: float  # the mean log variance
    labels: ndarray
    whitener: ndarray


class CovarianceRefiner:
    """A `Refiner` for a sample of standardised rows, whose `geometry` gives their floors.

    Its SSE is measured with covariances of determinant 1, so it falls with the clusters' volume.
    """

    side_by_side, n_threads = False, 1
    weights: Any

    def __init__(self, points: ndarray, weights: ndarray, k: int, geometry: Mahalanobis) -> None:
        (n, d), self._geometry, self._k = points.shape, geometry, k
        self.points, self.weights, self._rows = points, weights, Rows(points, weights, 1)
        self.lower, self.upper = points.min(axis=0), points.max(axis=0)
        trust = 0 if is_diagonal(points) else trust_in_correlations(d, n - k)
        # The floors are added, as if each step of a column were blurred. Otherwise a cluster for
        # each category would shrink the determinant more than any real groups could.
        self._descent = PooledDescent(points, weights, k, geometry.floors, trust)
        self._views = [_View(points, weights, each) for each in _maps(points, geometry.floors)]
        self._seeding = cycle(self._views)
        self._learnt: list[_View] = []  # under the covariance of the best partition so far
        self._least_volume = np.inf
        self._outcomes: dict[float, tuple[float, ndarray, ndarray]] = {}  # by pooled volume

    def pass_work(self, k: int) -> float:
        return self._descent.pass_work

    def seed(
        self, k: int, count: int, rng: np.random.Generator, *, deadline: float = np.inf
    ) -> Refined:
        """K-means' own optima, in each view by turns."""
        found = [next(self._seeding).searched(None, k, rng, 0, deadline) for _ in range(count)]
        centers = np.array([self._rows.means(labels, k) for labels, _ in found])
        return Refined(centers, np.full(count, np.inf), sum(work for _, work in found))

    def refine(
        self,
        starts: ndarray,
        rng: np.random.Generator,
        *,
        budget: float = np.inf,
        deadline: float = np.inf,
    ) -> Refined:
        before = self._descent.work
        outcomes = [self._refined(start, rng, budget, deadline) for start in starts]
        sse, centers, _ = map(np.array, zip(*outcomes, strict=True))
        return Refined(centers, sse, self._descent.work - before)

    def labels(self, centers: ndarray, deadline: float) -> ndarray:
        """The partition that has these centres, in any order, or else descends from them."""
        for _, means, labels in self._outcomes.values():
            if np.array_equal(np.sort(means, axis=0), np.sort(centers, axis=0)):
                return labels
        return self._outcome(self._descended(self._first_labels(centers), deadline), deadline)[2]

    def _refined(
        self, start: ndarray, rng: np.random.Generator, budget: float, deadline: float
    ) -> tuple[float, ndarray, ndarray]:
        best = self._descended(self._first_labels(start), deadline)
        if budget and perf_counter() < deadline:
            view = _View(self.points, self.weights, best.whitener)
            if best.volume not in self._outcomes:
                # Under a fixed covariance the problem is Euclidean, so centres can be relocated.
                centers = self._outcome(best, deadline)[1]
                labels = view.searched(centers, self._k, rng, budget, deadline)[0]
            elif rng.random() < 0.5:  # nothing new: start afresh, from far rows or from usual ones
                labels = next(self._seeding).searched(None, self._k, rng, 0, deadline)[0]
            else:
                labels = view.labels(self.points[rng.integers(len(self.points), size=self._k)])
            best = min(best, self._descended(labels, deadline), key=lambda end: end.volume)
        if best.volume < self._least_volume:
            self._least_volume = best.volume
            self._learnt = [_View(self.points, self.weights, best.whitener)]
        return self._outcome(best, deadline)

    def _first_labels(self, centers: ndarray) -> ndarray:
        """Centres do not say by which distance they part the points: take the most compact way."""
        choices = [view.labels(centers) for view in self._views + self._learnt]
        return min(choices, key=lambda labels: round(self._descent(labels, 0)[0], _DIGITS))

    def _descended(self, labels: ndarray, deadline: float) -> _Partition:
        volume, labels = self._descent(labels, _MOST_PASSES, deadline)
        return _Partition(round(volume, _DIGITS), labels.astype(np.int32), self._descent.whitener())

    def _outcome(self, pooled: _Partition, deadline: float) -> tuple[float, ndarray, ndarray]:
        """The SSE, centres and labels, after a descent with a shape each if clusters have one."""
        if pooled.volume not in self._outcomes:
            labels, size = pooled.labels, self.weights.sum() * self.points.shape[1]
            sse, centers = size * np.exp(pooled.volume), self._rows.means(labels, self._k)
            if not self._geometry.pooled:
                solution, shaped = self.fitted(self._geometry, self._rows, labels).converge(
                    self._rows, centers, max_iter=_MOST_PASSES, min_gain=1.0, deadline=deadline
                )
                sse, centers = shaped.objective(solution), solution.centers
                labels = shaped.nearest(self._rows, centers)
            self._outcomes[pooled.volume] = sse, np.clip(centers, self.lower, self.upper), labels
        return self._outcomes[pooled.volume]

    def fitted(self, geometry: Mahalanobis, sample: Rows, labels: ndarray) -> Mahalanobis:
        """`geometry` with the ellipsoids of a partition of the sample, in any units."""
        centers = sample.means(labels, self._k)
        moments = Moments.of(sample.X, self.weights, labels, centers)
        shaped = replace(geometry, row_weight=1.0).fitted(moments, centers)
        return replace(shaped, row_weight=geometry.row_weight)


def _maps(points: ndarray, floors: ndarray) -> list[ndarray]:
    """The views in which clusters may first be told apart."""
    maps = [np.ones(points.shape[1])]
    # Standardising blows flags and categories up, so look also at the other columns all but alone.
    if ((steps := np.sqrt(12 * floors)) > 1).any():
        maps.append(1 / np.where(steps > 1, _MUTED * steps, 1))
    # Parallel, stretched clusters come apart only once the data's own stretch is undone.
    if not is_diagonal(points):
        centred = points - points.mean(axis=0)
        spreads, axes = np.linalg.eigh(centred.T @ centred)
        maps.append((axes / np.sqrt(np.maximum(spreads, 1e-6 * spreads[-1] or 1.0))).T)
    return maps
