"""The choice of plans for a geometry, and the exact plan for one feature."""

import numpy as np

from metaseed.cluster.fit.budget import Budget
from metaseed.cluster.fit.plans.base import Allowance, Plan
from metaseed.cluster.fit.plans.by_shape import plans_by_shape
from metaseed.cluster.fit.plans.mahalanobis import CovariancePlan
from metaseed.cluster.fit.plans.masked import ObservedPlan
from metaseed.cluster.fit.plans.relaxed import limited_plans
from metaseed.engine.geometry.euclidean import Geometry
from metaseed.engine.geometry.limited import Limited
from metaseed.engine.geometry.mahalanobis import Mahalanobis
from metaseed.engine.geometry.observed import Observed
from metaseed.engine.refine.intervals import IntervalRefiner, distinct_values
from metaseed.engine.rows.dense import Rows

# A new kind of fit adds its entry here. Other geometries minimise the plain SSE.
PLANS: dict[type[Geometry], type[Plan]] = {
    Mahalanobis: CovariancePlan,
    Observed: ObservedPlan,
}


class IntervalPlan(Plan):
    """Splits the distinct values of one feature into intervals, by dynamic programming."""

    exact = True

    def reduce(self, rng: np.random.Generator) -> IntervalRefiner:
        return IntervalRefiner(distinct_values(self.rows, self.effort.exact_values), self.k)

    def allowance(self, n_points: int) -> Allowance:
        return Allowance(1.0, 1, 1)

    def pass_seconds(self, reducing: float) -> float:
        return 0.0  # the search takes no time, so none need be kept from it

    def search_bytes(self) -> float:
        return 100 * min(self.rows.n_rows, 4 * self.effort.exact_values)


def plans_for(rows: Rows, k: int, geometry: Geometry, budget: Budget) -> list[Plan]:
    """The plans to try, cheapest first. The last has full precision, and always serves."""
    if isinstance(geometry, Limited):
        return limited_plans(rows, k, geometry, budget, plans_for)
    given = rows, k, geometry, budget
    plans = [plan(*given) for kind, plan in PLANS.items() if isinstance(geometry, kind)]
    plans = plans or plans_by_shape(*given)
    if rows.n_features == 1 and type(geometry) in (Geometry, Observed):
        return [IntervalPlan(*given), *plans]
    return plans
