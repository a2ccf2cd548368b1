"""The plans that a geometry calls for, whatever the shape of the rows."""

import numpy as np

from metaseed.cluster.fit.budget import Budget, start_work
from metaseed.cluster.fit.plans.base import Allowance, Plan
from metaseed.cluster.fit.plans.by_shape import SummaryPlan, plans_by_shape
from metaseed.cluster.fit.plans.limited import LimitedPlan
from metaseed.cluster.fit.plans.masked import ObservedPlan
from metaseed.cluster.fit.reduction import Reduction, Standardised
from metaseed.cluster.sample import size_for
from metaseed.engine.geometry.ellipsoids import WIDEST_FULL
from metaseed.engine.geometry.euclidean import Geometry
from metaseed.engine.geometry.mahalanobis import Mahalanobis
from metaseed.engine.geometry.observed import Observed
from metaseed.engine.refine.intervals import IntervalRefiner, distinct_values
from metaseed.engine.rows.dense import Rows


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
