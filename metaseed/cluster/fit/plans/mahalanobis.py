"""The plan for Mahalanobis distance."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy import ndarray

from metaseed.cluster.fit.budget import Budget, start_work
from metaseed.cluster.fit.plans.base import Allowance, Plan, Start
from metaseed.engine.geometry.ellipsoids import WIDEST_FULL
from metaseed.engine.geometry.mahalanobis import Mahalanobis
from metaseed.engine.lloyd.loop import Stopping
from metaseed.engine.reduce.coreset import coreset
from metaseed.engine.reduce.sample import Sample, size_for
from metaseed.engine.refine.mahalanobis.refiner import CovarianceRefiner
from metaseed.engine.rows.dense import Rows
from metaseed.engine.rows.mapped import MappedRows

_CONSTANT_SCALE = 1e-6  # of a column that is constant in the sample: any other value is then far
_ITERATION_COST = 10  # over a late Euclidean one: no bounds skip rows, so it must gain more
_MAX_MIN_GAIN = 1e-5  # a looser rule stops on plateaus, before the covariance has found its shape


class CovariancePlan(Plan):
    """Searches a standardised sample, on which covariances are estimated with the centres."""

    geometry: Mahalanobis

    @property
    def size(self) -> int:
        return size_for(self.k)

    def reduce(self, rng: np.random.Generator) -> CovarianceRefiner:
        sample = Sample.of(self.rows, self.size, rng)
        self._origin, self._scales = sample.middle(), sample.deviations()
        if sample.stands_for > 1:
            sample = self._importance_sample(sample, rng)
        self._sample = Rows(sample.points, sample.weights, 1)
        floors = sample.floors(however_rare=True)
        standardised = replace(self.geometry, floors=floors / self._scales**2, row_weight=1.0)
        self.geometry = replace(self.geometry, floors=floors, row_weight=sample.row_weight)
        return CovarianceRefiner(self.project(sample.points), sample.weights, self.k, standardised)

    def _importance_sample(self, uniform: Sample, rng: np.random.Generator) -> Sample:
        """A few far or heavy rows decide a covariance, and a uniform sample misses them."""
        origin = self._origin
        scales = np.where(np.ptp(uniform.points, axis=0) > 0, self._scales, _CONSTANT_SCALE)
        standardised = self.rows.transformed(
            lambda rows: MappedRows(rows, lambda block: (block - origin) / scales, float)
        )
        pilot_weights = uniform.weights * uniform.row_weight * uniform.stands_for
        pilot = Rows((uniform.points - origin) / scales, pilot_weights, 1)
        drawn: Any = coreset(standardised, pilot.n_rows, rng, pilot)
        weights = drawn.weights / drawn.weights.mean()
        return uniform._replace(points=drawn.X * scales + origin, weights=weights)

    def project(self, centers: ndarray) -> ndarray:
        return (centers - self._origin) / self._scales

    def lift(self, centers: ndarray, budget: Budget) -> Start:
        labels = self.refiner.labels(centers, budget.deadline)
        geometry = self.refiner.fitted(self.geometry, self._sample, labels)
        return Start(geometry.ellipsoids.means, geometry)

    def allowance(self, n_points: int) -> Allowance:
        count = self.effort.mahalanobis_candidates
        return Allowance(count * start_work(n_points, self.n_features, self.k), count, count)

    def stopping(self) -> Stopping:
        return Stopping(min_gain=min(_ITERATION_COST * self.effort.min_gain, _MAX_MIN_GAIN))

    def pass_work(self) -> float:
        d = self.n_features
        depth = 1 if d > WIDEST_FULL else d
        # Its Lloyd step keeps no labels, so a fit ends with one more pass.
        return 2 * self.rows.n_rows * (40 + d * (4 + depth / 8 + self.k * (4 + depth / 2) / 50))

    def search_bytes(self) -> float:
        return 80 * min(self.rows.n_rows, self.size) * self.n_features
