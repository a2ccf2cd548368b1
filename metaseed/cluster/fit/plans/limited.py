"""The search under size limits or fixed centres, in which every flow is solved exactly."""

from dataclasses import replace
from time import perf_counter

import numpy as np
from numpy import ndarray

from metaseed.cluster.fit.budget import Budget
from metaseed.cluster.fit.plans.base import Allowance, Plan, SearchResult, Start
from metaseed.cluster.fit.problem import CentroidProblem
from metaseed.engine.geometry.limited import Limited, LimitedStep
from metaseed.engine.limits import assignment, costs
from metaseed.engine.limits.costs import DualCenters, SizedPoints
from metaseed.engine.limits.multiscale import label_all, stratified_sample
from metaseed.engine.lloyd.loop import Stopping
from metaseed.engine.reduce.summary import summarise
from metaseed.engine.refine.constants import OVER_RELAXATION
from metaseed.engine.refine.limited.refiner import LimitedRefiner
from metaseed.engine.refine.matching import match_centers
from metaseed.engine.rows.blocks import NO_WEIGHTS, frozen
from metaseed.engine.rows.dense import SLOW_MACHINE

_FOR_LIMITS = 2.5  # times the work of a search without them, whose descents are far cheaper
_FLOW_WORK, _MOST_PAIRS = 230, 4e5  # of a start, for each pair of row and cluster up to so many
_LEAST_WORK = 2e6  # for each candidate, since even a short descent takes this
_MOST_KINDS = 4  # of limits, that each add as much work again
_FOR_FLOW = 2  # an assignment takes this many times the work of labelling the rows
_WORTH_TIMING, _TIMED_SHARE = (
    0.02,
    64,
)  # seconds of labelling, from which one row in so many is timed
_ARC_WORK = 10  # of an assignment, for each pair of clusters
_ROUNDING_WORK = 50_000, 400  # of an assignment of weighted rows: for each cluster and row
_SHORT_PASS, _MOST_GAIN = 2000, 200  # rows for each multiple of `min_gain`, and the most multiples
_MIDDLE_SHARE = 8  # one in so many rows is in the sample between the search and the last stage
_MIDDLE_TIME = 0.4  # of a time limit
_MIDDLE_GAIN = 100  # times the effort's `min_gain`
_LARGEST_VALUE = 1e150  # whose square leaves room for sums


class LimitedProblem(CentroidProblem):
    _refiner: LimitedRefiner

    def align(self, candidate: ndarray, reference: ndarray) -> ndarray:
        """Only centres with the same limits trade places, and fixed ones never."""
        centers, wanted, kinds = (
            self.centers(candidate).copy(),
            self.centers(reference),
            self._refiner.kinds,
        )
        for kind in np.flatnonzero(np.bincount(kinds) > 1):
            alike = np.flatnonzero(kinds == kind)
            centers[alike] = centers[alike[match_centers(wanted[alike], centers[alike])]]
            self.work += len(alike) ** 2 * (2 + self.n_features / 4)
        return centers.ravel()


class LimitedPlan(Plan):
    """All rows or, where they are many, a sample with its share of the limits.

    Micro-clusters serve only without limits, since a limit may have to cut through one.
    """

    geometry: Limited
    refiner: LimitedRefiner
    problem = LimitedProblem
    # What an earlier search without the limits has shown.
    limits_bind = False
    free_optimum: ndarray | None = None

    @property
    def n_searched(self) -> int:
        return self.rows.n_rows if self.rows.n_rows <= 2 * self.size else self.size

    @property
    def _unlimited(self) -> bool:
        return not self.geometry.limits.can_bind(self.geometry.total)

    @property
    def _has_middle_stage(self) -> bool:
        return self.rows.n_rows // _MIDDLE_SHARE > 2 * self.n_searched and not self._unlimited

    def reduce(self, rng: np.random.Generator) -> LimitedRefiner:
        rows, geometry, size = self.rows, self.geometry, self.n_searched
        self.exact = len(geometry.fixed) == self.k
        self.recovery = _MIDDLE_TIME * self._has_middle_stage
        points, limits = geometry.relaxation(rows)
        if size < rows.n_rows and self._unlimited and not points.has_missing:
            means, weights, _ = summarise(rows, size, rng)  # these keep rare, far groups
            points = SizedPoints(frozen(means), frozen(weights), NO_WEIGHTS, False)
            limits = limits._replace(upper=np.full(self.k, float(len(means))))
        elif size < rows.n_rows:
            points, limits = stratified_sample(points, limits, size, rng)
        greater = np.fmax if points.has_missing else np.maximum
        if not float(greater.reduce(abs(points.values), None, initial=0)) < _LARGEST_VALUE:
            rows.raise_not_finite()
        given = geometry.fixed.astype(float), geometry.spherical, rows.threads
        refiner = LimitedRefiner(points, limits, *given)
        refiner.free_optimum = self.free_optimum
        return refiner

    def recover(self, found: SearchResult, budget: Budget, rng: np.random.Generator) -> Start:
        """Converge on a larger sample, whose iterations cost far less than those on all rows."""
        rows, centers, size = self.rows, found.centers, self.rows.n_rows // _MIDDLE_SHARE
        if not (self._has_middle_stage and budget.seconds_left):
            return self.lift(centers, budget)
        # Where a limit cuts through a group, a small error in the group's size moves the centres.
        nearest = self.geometry.inner.nearest(rows, centers.astype(rows.dtype))
        points, limits = stratified_sample(*self.geometry.relaxation(rows), size, rng, nearest)
        given = None, rows.threads, rows.raise_not_finite, budget.deadline
        step = LimitedStep(
            points, assignment.Assignment(points, limits, *given), self.geometry, rows
        )
        stopping = Stopping(
            min_gain=_MIDDLE_GAIN * budget.effort.min_gain,
            skip_last_update=True,
            over_relaxation=OVER_RELAXATION,
            deadline=budget.deadline,
        )
        solution = step.converge(self.geometry.as_centers(centers), stopping)
        return Start(solution.centers, replace(self.geometry, prices=step.solver.duals))

    def lift(self, centers: ndarray, budget: Budget) -> Start:
        duals = self.refiner.duals_at(centers) if self.n_searched == self.rows.n_rows else None
        return Start(centers, replace(self.geometry, prices=duals))

    def greedy_seeds(self, k: int, budget: Budget, rng: np.random.Generator) -> ndarray:
        seeds = self.refiner.free.seed(k, 1, rng, deadline=budget.deadline)
        return self.refiner.matched(seeds.centers[0])

    def allowance(self, n_points: int) -> Allowance:
        work, candidates, _ = super().allowance(n_points)
        # In few features, the flow outweighs the distances.
        flows = self.effort.starts * _FLOW_WORK * min(n_points * self.k, _MOST_PAIRS)
        least = _LEAST_WORK * candidates * min(self.effort.starts, 1)
        work = max(_FOR_LIMITS * work, flows, least)
        # Where limits differ, the search must also find which cluster is to have which.
        kinds = min(self.geometry.limits.kinds().max() + 1, _MOST_KINDS)
        return Allowance(work * kinds, candidates * kinds)

    def pass_work(self) -> float:
        return _FOR_FLOW * self._labelling_work() + self._serial_work()

    def _labelling_work(self) -> float:
        return self.rows.n_rows * costs.pass_work(self.n_features, self.k)

    def _serial_work(self) -> float:
        rounding = np.dot(_ROUNDING_WORK, (self.k, self.rows.n_rows))
        return float(_ARC_WORK * self.k**2 + (self.rows.sizes is not None) * rounding)

    def pass_seconds(self, reducing: float) -> float:
        """Labelling in float64 differs fourfold among processors, so a long pass is timed."""
        rows, labelling = self.rows, self._labelling_work() / 1e9
        if labelling > _WORTH_TIMING:
            some = self.geometry.points(rows.part(slice(1 + rows.n_rows // _TIMED_SHARE)))
            dual_centers, n = DualCenters.of(np.zeros((self.k, self.n_features))), len(some.values)
            began = perf_counter()
            label_all(some, dual_centers, np.empty(n, np.int32), np.empty(n), 1)
            labelling = min((perf_counter() - began) * rows.n_rows / n, SLOW_MACHINE * labelling)
        else:
            labelling *= SLOW_MACHINE
        return _FOR_FLOW * labelling + SLOW_MACHINE * self._serial_work() / 1e9

    def stopping(self) -> Stopping:
        # These iterations skip no row, so the more rows there are, the more each must gain.
        factor = min(self.rows.n_rows / _SHORT_PASS, _MOST_GAIN)
        return Stopping(min_gain=self.effort.min_gain * factor, skip_last_update=True)

    def needed_bytes(self) -> float:
        return assignment.needed_bytes(self.rows, 2 * self.size, self.k)
