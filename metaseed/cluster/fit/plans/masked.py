"""The plan for rows with missing values."""

import math
from typing import Any

import numpy as np

from metaseed.cluster.fit.budget import Budget
from metaseed.cluster.fit.plans.base import SLOW_MACHINE, Allowance
from metaseed.cluster.fit.plans.by_shape import SummaryPlan, plans_by_shape
from metaseed.cluster.fit.reduction import Reduction
from metaseed.engine.geometry.euclidean import Geometry
from metaseed.engine.reduce.coreset import masked_coreset
from metaseed.engine.refine.masked.refiner import MaskedRefiner
from metaseed.engine.rows import masked
from metaseed.engine.rows.dense import Rows

_FOR_GAPS = 1.0  # times the work of a search on complete rows
_PASSES_A_SEARCH = 30  # over its sample, that a search with missing cells should afford
_FEWEST_A_CLUSTER = 150  # rows in that sample


class ObservedPlan(SummaryPlan):
    """Rows with missing cells, all of them or a weighted sample: no mean can stand for several."""

    def __init__(self, rows: Rows, k: int, geometry: Geometry, budget: Budget) -> None:
        super().__init__(rows, k, geometry, budget)
        # The effort buys about the time that it would on complete rows, whichever plan those get.
        complete = plans_by_shape(rows, k, Geometry(), budget)[0]
        self._work, self._stopping = _FOR_GAPS * complete.cost(), complete.stopping()

    @property
    def size(self) -> int:
        each = _PASSES_A_SEARCH * masked.pass_work(self.n_features, self.k)
        affordable = max(int(self._work / each), _FEWEST_A_CLUSTER * self.k)
        return min(2 * super().size, affordable)

    def reduce(self, rng: np.random.Generator) -> Reduction:
        sample = masked_coreset(self.rows, self.size, rng)
        return Reduction(MaskedRefiner(sample), self.geometry)

    def allowance(self, n_points: int) -> Allowance:
        passes = self._work / (n_points * masked.pass_work(self.n_features, self.k))
        shares = min(math.ceil(passes / _PASSES_A_SEARCH), self.effort.candidates)
        return Allowance(self._work, shares)

    def stopping(self) -> dict[str, Any]:
        return self._stopping | {"lazy": False}  # the centres come from a sample

    def pass_work(self) -> float:
        return self.rows.n_rows * (masked.pass_work(self.n_features, self.k) + self.n_features)

    def pass_seconds(self, reducing: float) -> float:
        return max(reducing, SLOW_MACHINE * self.pass_work() / 1e9 / self.rows.threads)

    def needed_bytes(self) -> float:
        rows, d = self.rows, self.n_features
        sample = min(rows.n_rows, self.size) * (20 * d + 60 * rows.threads)
        return max(sample, 9 * rows.n_rows * rows.local) + 100 * rows.threads * self.k * d
