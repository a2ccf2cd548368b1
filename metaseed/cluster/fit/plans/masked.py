"""The plan for rows with missing values."""

import math

import numpy as np

from metaseed.cluster.fit.budget import Budget
from metaseed.cluster.fit.plans.base import Allowance, Plan
from metaseed.cluster.fit.plans.by_shape import plans_by_shape
from metaseed.engine.geometry.euclidean import Geometry
from metaseed.engine.lloyd.loop import Stopping
from metaseed.engine.reduce.coreset import masked_coreset
from metaseed.engine.refine.masked.moves import has_small_clusters
from metaseed.engine.refine.masked.refiner import MaskedRefiner
from metaseed.engine.rows import masked
from metaseed.engine.rows.dense import SLOW_MACHINE, Rows

_PASSES_PER_CANDIDATE = 30  # over the sample, which the search should be able to afford
_MIN_ROWS_PER_CLUSTER = 150  # in that sample
_SEARCH_SHARE = 0.7  # of the work; sampling, seeding and the last iterations take the rest
_SINGLE_WORK = 1.2  # times the work: what one candidate leaves undone costs Lloyd's algorithm more


class ObservedPlan(Plan):
    """Searches all rows or a coreset: with missing values, no mean can stand for several rows."""

    def __init__(self, rows: Rows, k: int, geometry: Geometry, budget: Budget) -> None:
        super().__init__(rows, k, geometry, budget)
        # The effort buys about the time that it would on complete rows, whichever plan those get.
        complete = plans_by_shape(rows, k, Geometry(), budget)[0]
        self._work, self._stopping = complete.cost(), complete.stopping()

    @property
    def size(self) -> int:
        per_row = _PASSES_PER_CANDIDATE * masked.pass_work(self.n_features, self.k)
        affordable = max(int(self._work / per_row), _MIN_ROWS_PER_CLUSTER * self.k)
        return min(2 * super().size, affordable)

    def reduce(self, rng: np.random.Generator) -> MaskedRefiner:
        sample = masked_coreset(self.rows, self.size, rng)
        return MaskedRefiner(sample, parallel_candidates=not self._is_single(sample.n_rows))

    def allowance(self, n_points: int) -> Allowance:
        if self._is_single(n_points):
            return Allowance(self._work * _SINGLE_WORK, 1, 1)
        affordable = math.ceil(self._candidates(n_points))
        return Allowance(self._work * _SEARCH_SHARE, min(affordable, self.effort.candidates))

    def _candidates(self, n_points: int) -> float:
        """How many the work pays for."""
        candidate = _PASSES_PER_CANDIDATE * n_points * masked.pass_work(self.n_features, self.k)
        return self._work / candidate

    def _is_single(self, n_points: int) -> bool:
        """Whether all threads had better finish one candidate than each leave one unfinished."""
        return (
            has_small_clusters(n_points, self.n_features, self.k) and self._candidates(n_points) < 1
        )

    def stopping(self) -> Stopping:
        return self._stopping._replace(skip_last_update=False)  # the centres come from a sample

    def pass_work(self) -> float:
        return self.rows.n_rows * (masked.pass_work(self.n_features, self.k) + self.n_features)

    def pass_seconds(self, reducing: float) -> float:
        return max(reducing, SLOW_MACHINE * self.pass_work() / 1e9 / self.rows.threads)

    def needed_bytes(self) -> float:
        rows, d = self.rows, self.n_features
        sample = min(rows.n_rows, self.size) * (20 * d + 60 * rows.threads)
        return max(sample, 9 * rows.n_local_rows) + 100 * rows.threads * self.k * d
