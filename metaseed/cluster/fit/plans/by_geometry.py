"""The plans that a geometry calls for, whatever the shape of the rows."""

import math
from typing import Any

import numpy as np

from metaseed.cluster.fit.budget import Budget, start_work
from metaseed.cluster.fit.limited import LimitedProblem, Sampled
from metaseed.cluster.fit.plans.base import SLOW_MACHINE, Allowance, Plan
from metaseed.cluster.fit.plans.by_shape import SummaryPlan, plans_by_shape
from metaseed.cluster.fit.reduction import Reduction, Standardised
from metaseed.cluster.sample import size_for
from metaseed.engine.geometry.ellipsoids import WIDEST_FULL
from metaseed.engine.geometry.euclidean import Geometry
from metaseed.engine.geometry.limited import Limited
from metaseed.engine.geometry.mahalanobis import Mahalanobis
from metaseed.engine.geometry.observed import Observed
from metaseed.engine.limits import assignment, balancing
from metaseed.engine.reduce.coreset import masked_coreset
from metaseed.engine.refine.intervals import IntervalRefiner, distinct_values
from metaseed.engine.refine.masked.refiner import MaskedRefiner
from metaseed.engine.rows import masked
from metaseed.engine.rows.dense import Rows

_FOR_GAPS = 1.0  # times the work of a search on complete rows
_PASSES_A_SEARCH = 30  # over its sample, that a search with missing cells should afford
_FEWEST_A_CLUSTER = 150  # rows in that sample
_FOR_LIMITS = 2.5  # times the work of a search without them, whose descents are far cheaper
_PRICING, _MOST_PRICED = 230, 4e5  # work of a start for each row and cluster, up to so many
_SHORT_PASS = 2000  # rows
_MOST_KINDS = 4  # of limits, that each add as much work again
_LEAST_SHARE = 2e6  # work for each candidate under limits, where even a short descent takes this


class CovariancePlan(Plan):
    """A standardised sample, on which Mahalanobis distances are learnt."""

    geometry: Mahalanobis

    def reduce(self, rng: np.random.Generator) -> Reduction:
        return Standardised(self.rows, self.k, self.geometry, rng)

    def allowance(self, n_points: int) -> Allowance:
        count = self.effort.covariances
        return Allowance(count * start_work(n_points, self.n_features, self.k), count, count)

    def pass_work(self) -> float:
        d = self.n_features
        depth = 1 if d > WIDEST_FULL else d
        # The last stage keeps no labels, so it ends with one more pass.
        return 2 * self.rows.n_rows * (40 + d * (4 + depth / 8 + self.k * (4 + depth / 2) / 50))

    def search_bytes(self) -> float:
        return 80 * min(self.rows.n_rows, size_for(self.k)) * self.n_features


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


class IntervalPlan(SummaryPlan):
    """The distinct values of one feature, which dynamic programming splits into intervals."""

    exact = True

    def reduce(self, rng: np.random.Generator) -> Reduction:
        values = distinct_values(self.rows, self.effort.exact_values)
        return Reduction(IntervalRefiner(values, self.k), self.geometry)

    def allowance(self, n_points: int) -> Allowance:
        return Allowance(1.0, 1, 1)

    def pass_seconds(self, reducing: float) -> float:
        return 0.0  # the search takes no time, so none need be kept from it

    def search_bytes(self) -> float:
        return 100 * min(self.rows.n_rows, 4 * self.effort.exact_values)


def plans_for(rows: Rows, k: int, geometry: Geometry, budget: Budget) -> list[Plan]:
    """The plans to try, cheapest first. The last has full precision, and always serves."""
    given = rows, k, geometry, budget
    if geometry.constrained:
        return [LimitedPlan(*given)]
    if geometry.adaptive:
        return [CovariancePlan(*given)]
    general = ObservedPlan if isinstance(geometry, Observed) else SummaryPlan
    if rows.n_features == 1 and not geometry.spherical:
        return [IntervalPlan(*given), general(*given)]
    if general is ObservedPlan:
        return [general(*given)]
    return plans_by_shape(*given)
