"""The refiner for size limits and fixed centres: each thread takes a candidate."""

from functools import cached_property, partial
from operator import attrgetter
from typing import Any

import numpy as np
from numpy import ndarray
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from metaseed.engine import threads
from metaseed.engine.limits.costs import SizedPoints
from metaseed.engine.limits.multiscale import stratified_sample
from metaseed.engine.limits.sizes import Limits
from metaseed.engine.reduce.summary import Summary
from metaseed.engine.refine.constants import PATIENCE
from metaseed.engine.refine.limited.descent import iteration_work
from metaseed.engine.refine.limited.moves import TOL, LimitedMoves, LocalOptimum
from metaseed.engine.refine.local_search import iterated_local_search
from metaseed.engine.refine.matching import match_centers
from metaseed.engine.refine.refiner import Refined
from metaseed.engine.refine.runner import run_candidates
from metaseed.engine.refine.tiles.refiner import TileRefiner
from metaseed.engine.rows.dense import Rows

_SEEDING_ROWS, _SEEDING_SHARE = 48, 16  # seeds come from so many rows a cluster, or one in so many
_WORTH_SAMPLING = 3  # times as many rows as that, from which the sample saves time
_SEEDING_PASSES = 30  # over all rows: the work for one seed
_DESCENT_PASSES = 1000  # the most that a descent and its polish may cost, with their flows
_FREE_PASSES = 25  # for a start that takes no notice of the limits


class LimitedRefiner:
    """A `Refiner`. Centre i keeps the limits i, and the `fixed` centres come first.

    Weighted rows may be split between clusters, so the SSE is then a lower bound.
    """

    parallel_candidates = True
    weights: Any

    def __init__(
        self, points: SizedPoints, limits: Limits, fixed: ndarray, spherical: bool, n_threads: int
    ) -> None:
        self.rows, self.limits, self.fixed = points, limits, fixed
        self.spherical, self.n_threads = spherical, n_threads
        self.weights = points.weights if len(points.weights) else np.ones(len(points.values))
        self.points = _mean_filled(points.values) if points.has_missing else points.values
        corners = np.vstack([self.points.min(axis=0), self.points.max(axis=0), fixed])
        self.lower, self.upper = corners.min(axis=0), corners.max(axis=0)
        if spherical:  # a mean, brought back to the sphere, may leave the rows' box
            self.lower, self.upper = np.full_like(self.lower, -1), np.full_like(self.upper, 1)
        self.kinds = limits.kinds() + len(fixed)  # centres of one kind may trade numbers
        self.kinds[: len(fixed)] = np.arange(len(fixed))
        self.free_optimum: ndarray | None = None  # if one is known, it is the first seed
        self._seeded, self._lowest = 0, list[LocalOptimum]()
        self._moves = threads.ScratchPool[LimitedMoves]()

    @cached_property
    def free(self) -> TileRefiner:
        """For the same points without limits."""
        counted = self.weights > 0
        summary = Summary(np.asarray(self.points[counted], float), self.weights[counted], 0.0)
        return TileRefiner(summary, self.n_threads, self.spherical)

    def pass_work(self, k: int) -> float:
        return iteration_work(len(self.points), self.points.shape[1], k)

    def seed(
        self, k: int, count: int, rng: np.random.Generator, *, deadline: float = np.inf
    ) -> Refined:
        """Local optima of a small sample, which cost less than one descent on all rows."""
        n = len(self.points)
        size = max(_SEEDING_ROWS * k, n // _SEEDING_SHARE)
        if n < _WORTH_SAMPLING * size:
            return self._first_centers(k, count, rng, deadline)
        points, limits = stratified_sample(self.rows, self.limits, size, rng)
        coarse = LimitedRefiner(points, limits, self.fixed, self.spherical, self.n_threads)
        coarse._seeded, self._seeded = self._seeded, self._seeded + count
        coarse.free_optimum, self.free_optimum = self.free_optimum, None
        first = coarse._first_centers(k, count, rng, deadline)
        budget = _SEEDING_PASSES * self.pass_work(k)
        found = coarse.refine(first.centers, rng, budget=budget, deadline=deadline)
        return found._replace(work=first.work + found.work + 2 * self.pass_work(k))

    def _first_centers(
        self, k: int, count: int, rng: np.random.Generator, deadline: float
    ) -> Refined:
        """By turns an unconstrained optimum, for loose limits, and random rows, for tight ones."""
        is_free = (self._seeded + np.arange(count)) % 2 == 0
        self._seeded += count
        chances = self.weights / self.weights.sum()
        few = bool(np.count_nonzero(chances) < k)
        centers = np.array(
            [self.points[rng.choice(len(chances), k, few, chances)] for _ in is_free], float
        )
        work = 0.0
        if self.free_optimum is not None:
            centers[0], is_free[0], self.free_optimum = self.free_optimum, False, None
        if is_free.any():
            seeds = self.free.seed(k, int(is_free.sum()), rng, deadline=deadline)
            budget = _FREE_PASSES * self.free.pass_work(k)
            free = self.free.refine(seeds.centers, rng, budget=budget, deadline=deadline)
            centers[is_free], work = free.centers, seeds.work + free.work
        return Refined(
            np.array([self.matched(each) for each in centers]),
            np.full(count, np.inf),
            work,
        )

    def matched(self, centers: ndarray) -> ndarray:
        """Fixed centres replace those nearest to them, and the fullest gets the highest limits."""
        m = len(self.fixed)
        if m:
            replaced = linear_sum_assignment(cdist(self.fixed, centers))[1]
            centers = np.vstack([self.fixed, np.delete(centers, replaced, axis=0)])
        if len(set(self.kinds[m:])) > 1:
            loads = np.bincount(
                Rows(self.points, None, 1).nearest(centers), self.weights, len(centers)
            )
            order = Limits(*(limit[m:] for limit in self.limits)).matching(loads[m:])
            centers = np.vstack([centers[:m], centers[m:][order]])
        return centers

    def refine(
        self,
        starts: ndarray,
        rng: np.random.Generator,
        *,
        budget: float = np.inf,
        deadline: float = np.inf,
    ) -> Refined:
        """Descend from each of `starts`, then relocate one centre at a time while that pays."""
        k, optima = starts.shape[1], dict[int, LocalOptimum]()
        problem = self.rows, self.points, self.limits, self.fixed, self.spherical, self.kinds
        most_relocated = int(k > max(len(self.fixed), 1))

        def search(i: int, seed: int, stop: ndarray) -> tuple[ndarray, float, float]:
            with self._moves.borrow(partial(LimitedMoves, *problem)) as moves:
                moves.begin(starts[i], np.random.default_rng(seed), stop, budget)
                iterated_local_search(LimitedMoves, moves, most_relocated, PATIENCE, TOL, budget)
                optima[i] = moves.best
                return moves.best.centers, moves.best.sse, moves.work()

        work = min(budget, 1000 * self.pass_work(k)) + _DESCENT_PASSES * self.pass_work(k)
        refined = run_candidates(
            search, len(starts), rng, work=work, n_threads=self.n_threads, deadline=deadline
        )
        best = optima[int(refined.sse.argmin())]
        self._lowest = [min([*self._lowest, best], key=attrgetter("sse"))]
        return refined

    def duals_at(self, centers: ndarray) -> ndarray | None:
        """Those of the best optimum so far, if these are its centres in any order."""
        for best in self._lowest:
            order = match_centers(centers, best.centers)
            if np.allclose(best.centers[order], centers):
                return np.asarray(best.duals[order])
        return None


def _mean_filled(values: ndarray) -> ndarray:
    seen = ~np.isnan(values)
    means = np.where(seen, values, 0).sum(axis=0) / np.maximum(seen.sum(axis=0), 1)
    return np.where(seen, values, means)
