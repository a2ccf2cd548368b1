"""Size limits by way of the unconstrained problem, so that a limit costs only where it binds.

The search of a plan without limits runs first. If its result meets the limits, that is the fit.
Otherwise it is balanced on approximate assignments, where exact ones are too costly to search
with, or else it is a first candidate for `LimitedPlan`.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy import ndarray

from metaseed._memory import require_memory
from metaseed.cluster.fit.budget import Budget
from metaseed.cluster.fit.plans.base import Allowance, Plan, SearchResult, Start
from metaseed.cluster.fit.plans.limited import LimitedPlan
from metaseed.engine.geometry.euclidean import Geometry
from metaseed.engine.geometry.limited import Limited
from metaseed.engine.limits import assignment
from metaseed.engine.limits.ascent import ApproximateAssignment, ascent_work
from metaseed.engine.lloyd.loop import Stopping
from metaseed.engine.refine.limited.balancing import balanced, reallocated
from metaseed.engine.refine.limited.descent import iteration_work
from metaseed.engine.refine.refiner import Refiner, Unresolved
from metaseed.engine.rows.dense import Rows

_LOOSE = 0.2  # limits this far from the mean load may well be met by an unconstrained optimum
_PROBED, _CLEARLY = 500, 0.002  # rows a cluster, and the share of them outside the limits
_FREE_SHARE = 0.2  # of a time limit, for the search without limits
_FEWEST_BALANCED = 8  # clusters; with fewer, candidate lists would save little
_FEW_ITERATIONS = 150  # about two descents
_CHEAP_ITERATION, _COSTLY_ITERATION = 2e6, 3e7  # work
_FLOW_WORK = 0.1  # of an iteration, times k³: about k paths, each of which may scan all arcs
_MOST_UNSEARCHED = 8  # times its sample; on more rows, the exact search is a small part of the fit
_ITERATIONS = 22  # approximate ones, times the root of the effort's starts
_MOST_ITERATIONS = 1000  # under a time limit


class RelaxedPlan(Plan):
    """The plan `free`, and then the way from its result to the limits of `exact`."""

    geometry: Limited
    recovery = 1 - _FREE_SHARE

    def __init__(self, free: Plan, exact: LimitedPlan, balances: bool, deadline: float) -> None:
        self._deadline = deadline
        self._free, self._exact, self._balances = free, exact, balances
        self.rows, self.k, self.geometry = exact.rows, exact.k, exact.geometry
        self.effort, self.problem, self.exact = free.effort, free.problem, free.exact
        self.final_iterations = 3 if balances else free.final_iterations

    def reduce(self, rng: np.random.Generator) -> Refiner:
        if self._exact.limits_bind:
            raise Unresolved
        self._free = self._free.reduced(rng)
        # The exact search costs little more than one whose threads take a candidate each.
        if self._free.refiner.parallel_candidates and not self._balances and self._clearly_bind():
            self._exact.limits_bind = True
            raise Unresolved
        return self._free.refiner

    def _clearly_bind(self) -> bool:
        """Whether one descent ends clearly outside the limits. It has a generator of its own."""
        refiner, rng, geometry = self._free.refiner, np.random.default_rng(0), self.geometry
        seeds = refiner.seed(self.k, 1, rng, deadline=self._deadline).centers
        found = refiner.refine(seeds, rng, budget=1, deadline=self._deadline).centers[0]
        centers, free = self._free.lift(found, Budget())
        some = self.rows.part(slice(0, None, 1 + self.rows.n_rows // (_PROBED * self.k)))
        loads = geometry.loads(some, free.nearest(some, centers.astype(some.dtype)))
        loads = loads[geometry.limits.matching(loads)] * geometry.total / (loads.sum() or 1)
        return bool(abs(loads - loads.clip(*geometry.limits)).sum() > _CLEARLY * geometry.total)

    def recover(self, found: SearchResult, budget: Budget, rng: np.random.Generator) -> Start:
        rows, geometry = self.rows, self.geometry
        centers, free = self._free.recover(found, budget.share(_FREE_SHARE), rng)
        del self._free, self.refiner  # for their memory; this is the copy that `reduced` made
        centers = free.as_centers(centers).astype(rows.dtype)
        labels = free.nearest(rows, centers)
        order = geometry.limits.matching(loads := geometry.loads(rows, labels))
        if geometry.limits.hold_for(loads[order]):
            return Start(centers[order], replace(geometry, prices=np.zeros(self.k)))
        self._exact.limits_bind, self._exact.free_optimum = True, centers
        if not self._balances:
            raise Unresolved
        require_memory(self._balancing_bytes(), f"Balancing {self.k:,} clusters")
        count = _MOST_ITERATIONS if budget.timed else round(_ITERATIONS * self.effort.starts**0.5)
        centers = reallocated(rows, geometry, centers, labels, rng)
        centers, duals, given_up = balanced(
            rows, geometry, centers, labels, count, budget.deadline, rng
        )
        if given_up and not (_is_prohibitive(self._exact) or budget.timed):
            raise Unresolved
        return Start(centers, replace(geometry, prices=duals))

    def _balancing_bytes(self) -> float:
        approximate = ApproximateAssignment.needed_bytes(self.rows.n_rows, self.rows.n_features)
        return max(approximate, assignment.needed_bytes(self.rows, 0, self.k))

    def project(self, centers: ndarray) -> ndarray:
        return self._free.project(centers)

    def allowance(self, n_points: int) -> Allowance:
        return self._free.allowance(n_points)

    def stopping(self) -> Stopping:
        if not self._exact.limits_bind:
            return self._free.stopping()
        rule = self._exact.stopping()
        return rule._replace(min_gain=max(rule.min_gain, self.effort.quantized_min_gain))

    def pass_work(self) -> float:
        return (self._exact if self._exact.limits_bind else self._free).pass_work()

    def pass_seconds(self, reducing: float) -> float:
        return (self._exact if self._balances else self._free).pass_seconds(reducing)

    def needed_bytes(self) -> float:
        return self._free.needed_bytes()


def limited_plans(
    rows: Rows,
    k: int,
    geometry: Limited,
    budget: Budget,
    plans_for: Callable[[Rows, int, Geometry, Budget], list[Plan]],
) -> list[Plan]:
    """The plans to try under limits, given the function that lists those without."""
    exact, (lower, upper) = LimitedPlan(rows, k, geometry, budget), geometry.limits
    loose = lower.sum() * (1 + _LOOSE) < geometry.total < upper.sum() * (1 - _LOOSE)
    balances = k >= _FEWEST_BALANCED and (_is_prohibitive(exact) or _affords_few(exact, budget))
    if len(geometry.fixed) or not (loose or balances):
        return [exact]
    free = plans_for(rows, k, geometry.inner.suited_to(rows), budget)
    return [*(RelaxedPlan(plan, exact, balances, budget.deadline) for plan in free), exact]


def _is_prohibitive(exact: LimitedPlan) -> bool:
    """Whether exact iterations are slow, and approximate ones several times as quick."""
    n, d, k = exact.n_searched, exact.n_features, exact.k
    return iteration_work(n, d, k) > max(_COSTLY_ITERATION, 2 * n * ascent_work(d, k))


def _affords_few(exact: LimitedPlan, budget: Budget) -> bool:
    """Whether the exact search would be most of the fit, and yet get no further than a descent."""
    n = exact.n_searched
    each = iteration_work(n, exact.n_features, exact.k) + _FLOW_WORK * exact.k**3
    work = (budget.deadline - budget.began) * 1e9 if budget.timed else exact.allowance(n).work
    few = each > _CHEAP_ITERATION and work < _FEW_ITERATIONS * each
    return few and exact.rows.n_rows <= _MOST_UNSEARCHED * n
