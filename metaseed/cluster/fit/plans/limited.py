"""The plan for size limits and fixed centres."""

from typing import Any

import numpy as np

from metaseed.cluster.fit.limited import LimitedProblem, Sampled
from metaseed.cluster.fit.plans.base import SLOW_MACHINE, Allowance
from metaseed.cluster.fit.plans.by_shape import SummaryPlan
from metaseed.cluster.fit.reduction import Reduction
from metaseed.engine.geometry.limited import Limited
from metaseed.engine.limits import assignment, balancing

_FOR_LIMITS = 2.5  # times the work of a search without them, whose descents are far cheaper
_PRICING, _MOST_PRICED = 230, 4e5  # work of a start for each row and cluster, up to so many
_SHORT_PASS = 2000  # rows
_MOST_KINDS = 4  # of limits, that each add as much work again
_LEAST_SHARE = 2e6  # work for each candidate under limits, where even a short descent takes this


class LimitedPlan(SummaryPlan):
    """Size limits or fixed centres, on the rows or a sample of them."""

    geometry: Limited
    problem = LimitedProblem

    def reduce(self, rng: np.random.Generator) -> Reduction:
        self.exact = len(self.geometry.fixed) == self.k
        size = self.rows.n_rows if self.rows.n_rows <= 2 * self.size else self.size
        return Sampled(self.rows, size, self.geometry, rng)

    def allowance(self, n_points: int) -> Allowance:
        work, shares, _ = super().allowance(n_points)
        # In few features, finding the prices outweighs the distances.
        pricing = self.effort.starts * _PRICING * min(n_points * self.k, _MOST_PRICED)
        least = _LEAST_SHARE * shares * min(self.effort.starts, 1)
        work = max(_FOR_LIMITS * work, pricing, least)
        # Where limits differ, the search must also find which cluster is to have which.
        kinds = min(self.geometry.limits.kinds().max() + 1, _MOST_KINDS)
        return Allowance(work * kinds, shares * kinds)

    def pass_work(self) -> float:
        return 2 * self.rows.n_rows * balancing.pass_work(self.n_features, self.k)

    def pass_seconds(self, reducing: float) -> float:
        return SLOW_MACHINE * self.pass_work() / 1e9  # the flow has one thread

    def stopping(self) -> dict[str, Any]:
        # These passes skip no row, so the more rows there are, the more each must gain.
        factor = min(self.rows.n_rows / _SHORT_PASS, 1000)
        return {"min_gain": self.effort.min_gain * factor, "lazy": True}

    def needed_bytes(self) -> float:
        return assignment.needed_bytes(self.rows, 2 * self.size, self.k)
