"""A smaller problem that stands for the rows, with the way there and back."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from metaseed.cluster.fit.budget import LARGEST_SUMMARY, Budget, start_work
from metaseed.cluster.sample import Sample, size_for
from metaseed.engine.geometry.euclidean import Geometry
from metaseed.engine.geometry.mahalanobis import Mahalanobis
from metaseed.engine.reduce.coreset import coreset
from metaseed.engine.reduce.row_space import RowSpace
from metaseed.engine.reduce.sketch import Sketch
from metaseed.engine.reduce.summary import summarise
from metaseed.engine.refine.mahalanobis.refiner import CovarianceRefiner
from metaseed.engine.refine.refiner import Refiner
from metaseed.engine.refine.tiles.refiner import TileRefiner
from metaseed.engine.rows.dense import Rows
from metaseed.engine.rows.mapped import MappedRows

_REVIEWED = 8  # rows for each point of the summary
_COARSE = 0.015  # a summary is coarse if it overstates the SSE by this share
_NO_SPREAD = 1e-6  # of a column that seems constant: any other value then lies far out


class Start(NamedTuple):
    """Where the last stage begins."""

    centers: ndarray
    geometry: Geometry


class Found(NamedTuple):
    """The end of a search, in the reduction's coordinates."""

    centers: ndarray
    sse: float
    agreed: bool  # whether enough candidates ended there to trust it


class Reduction:
    """Points in the rows' own coordinates, and the `refiner` that holds them."""

    def __init__(self, refiner: Refiner, geometry: Geometry) -> None:
        self.refiner, self._geometry = refiner, geometry

    def project(self, centers: ndarray) -> ndarray:
        """Centres for the rows, as a candidate."""
        return centers

    def greedy_seeds(self, k: int, budget: Budget, rng: np.random.Generator) -> ndarray:
        """A start that no search will improve."""
        return self.refiner.seed(k, 1, rng, deadline=budget.deadline).centers[0]

    def lift(self, centers: ndarray, budget: Budget) -> Start:
        """A candidate, as centres for the rows."""
        return Start(centers, self._geometry)

    def recover(self, found: Found, budget: Budget, rng: np.random.Generator) -> Start:
        """As `lift`, but it also wins back what the reduction hid from the search."""
        return self.lift(found.centers, budget)


class Summarised(Reduction):
    refiner: TileRefiner

    def __init__(self, rows: Rows, size: int, geometry: Geometry, rng: np.random.Generator) -> None:
        summary = summarise(rows, size, rng)
        if not len(summary.points):
            raise ValueError("X holds only rows of zeros, which have no direction.")
        super().__init__(TileRefiner(summary, rows.threads, geometry.spherical), geometry)
        self._rows, self._size, self._merged = rows, size, summary.residual > 0

    @staticmethod
    def most_reviewed(rows: Rows, size: int) -> int:
        """On more rows, a review would take several times as long as the rest of the fit."""
        return min(_REVIEWED * size, LARGEST_SUMMARY // int(rows.n_features))

    def greedy_seeds(self, k: int, budget: Budget, rng: np.random.Generator) -> ndarray:
        trials = 4 if k < 20 else 8  # as many as scikit-learn draws, or more
        return self.refiner.seed(k, 1, rng, trials=trials, deadline=budget.deadline).centers[0]

    def recover(self, found: Found, budget: Budget, rng: np.random.Generator) -> Start:
        """Relocate on the rows themselves: in many dimensions, cells blur groups that overlap."""
        rows, centers = self._rows, found.centers
        work = budget.effort.review * start_work(rows.n_rows, rows.n_features, len(centers))
        affordable = work and rows.local and rows.n_rows <= self.most_reviewed(rows, self._size)
        in_doubt = self._merged and not found.agreed
        if affordable and in_doubt and found.sse > (1 + _COARSE) * rows.sse(centers):
            whole = summarise(rows, rows.n_rows, rng)
            tiles = TileRefiner(whole, rows.threads, self._geometry.spherical)
            for _ in range(2):
                twice = np.array([centers] * 2)
                refined = tiles.refine(twice, rng, budget=work / 4, breath=3, patience=2)
                centers = refined.centers[refined.sse.argmin()]
        return self.lift(centers, budget)


class Projected(Reduction):
    """The `inner` reduction of the rows' coordinates in a `space` of fewer dimensions."""

    def __init__(self, space: RowSpace | Sketch, inner: Reduction) -> None:
        super().__init__(inner.refiner, inner._geometry)
        self._space: Any = space

    def project(self, centers: ndarray) -> ndarray:
        return self._space.project(centers)

    def lift(self, centers: ndarray, budget: Budget) -> Start:
        return Start(self._space.lift(centers), self._geometry)


class Sketched(Projected):
    def recover(self, found: Found, budget: Budget, rng: np.random.Generator) -> Start:
        # A sweep of single rows costs less than a pass of Lloyd's, so it pays for longer.
        min_gain = budget.effort.min_gain / 8
        return Start(self._space.lift(found.centers, min_gain, budget.deadline), self._geometry)


class Standardised(Reduction):
    """A sample in standard deviations, from which covariances are learnt."""

    refiner: CovarianceRefiner
    _geometry: Mahalanobis

    def __init__(self, rows: Rows, k: int, geometry: Mahalanobis, rng: np.random.Generator) -> None:
        sample = Sample.of(rows, size_for(k), rng)
        self._origin, self._scales = sample.middle(), sample.deviations()
        if sample.stands_for > 1:
            sample = self._with_far_rows(rows, sample, rng)
        self._sample = Rows(sample.points, sample.weights, 1)
        floors = sample.floors(however_rare=True)
        standard = replace(geometry, floors=floors / self._scales**2, row_weight=1.0)
        refiner = CovarianceRefiner(self.project(sample.points), sample.weights, k, standard)
        super().__init__(refiner, replace(geometry, floors=floors, row_weight=sample.row_weight))

    def _with_far_rows(self, rows: Rows, uniform: Sample, rng: np.random.Generator) -> Sample:
        """A few far or heavy rows decide a covariance, and a uniform sample misses them."""
        origin = self._origin
        scales = np.where(np.ptp(uniform.points, axis=0) > 0, self._scales, _NO_SPREAD)
        standard = rows.transformed(
            lambda given: MappedRows(given, lambda block: (block - origin) / scales, float)
        )
        shares = uniform.weights * uniform.row_weight * uniform.stands_for
        pilot = Rows((uniform.points - origin) / scales, shares, 1)
        drawn: Any = coreset(standard, len(shares), rng, pilot)
        weights = drawn.weights / drawn.weights.mean()
        return uniform._replace(points=drawn.X * scales + origin, weights=weights)

    def project(self, centers: ndarray) -> ndarray:
        return (centers - self._origin) / self._scales

    def lift(self, centers: ndarray, budget: Budget) -> Start:
        labels = self.refiner.labels(centers, budget.deadline)
        geometry = self.refiner.fitted(self._geometry, self._sample, labels)
        return Start(geometry.ellipsoids.means, geometry)
