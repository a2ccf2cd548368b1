"""The refiner for size limits and fixed centres: each thread takes a candidate."""

from contextlib import suppress
from functools import cached_property
from time import perf_counter
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy import ndarray
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from metaseed.engine import threads
from metaseed.engine.limits.balancing import Balancer, pass_work, sampled
from metaseed.engine.limits.costs import Points, Tariff
from metaseed.engine.limits.flow import WORK
from metaseed.engine.limits.sizes import Limits
from metaseed.engine.reduce.summary import Summary
from metaseed.engine.refine.limited.descent import (
    DONE,
    FAR_OFF,
    NEEDS_PRICES,
    PASSES,
    PAUSED,
    SSE,
    Descent,
    descend,
    rate,
)
from metaseed.engine.refine.matching import match_centers
from metaseed.engine.refine.refiner import Refined
from metaseed.engine.refine.tiles.refiner import TileRefiner
from metaseed.engine.rows.dense import Rows
from metaseed.engine.rows.unit import directions

_LONGEST_CALL = 2e7  # work between looks at the clock and at Ctrl-C
_CALL_WORK = 15_000
_TOL = 2e-5  # a pass or a try that gains less than this share of the SSE gains nothing
_PATIENCE = 8  # failed relocations in a row
_LARGEST_RESTLESS = 300  # rows a cluster; in a larger one, no row pulls its centre far
_SEEDING_ROWS, _SEEDING_SHARE = 48, 16  # seeds come from so many rows a cluster, or one in so many
_WORTH_SAMPLING = 3
_SEEDING_PASSES = 30  # over all rows: the work for one seed
_UNREST = 2.0, 4.0  # from about Hartigan's rule to twice that; more only scatters the rows
_FREE_PASSES = 25  # for a start that takes no notice of the limits


class LimitedRefiner:
    """A `Refiner`. Centre i keeps the limits i, and the `fixed` centres come first.

    Rows with sizes may be split between clusters, so the SSE is then a lower bound.
    """

    side_by_side = True
    weights: Any

    def __init__(
        self, points: Points, limits: Limits, fixed: ndarray, spherical: bool, n_threads: int
    ) -> None:
        self.rows, self.limits, self.fixed = points, limits, fixed
        self.spherical, self.n_threads = spherical, n_threads
        self.weights = points.weights if len(points.weights) else np.ones(len(points.values))
        self.points = _mean_filled(points.values) if points.gaps else points.values
        corners = np.vstack([self.points.min(axis=0), self.points.max(axis=0), fixed])
        self.lower, self.upper = corners.min(axis=0), corners.max(axis=0)
        if spherical:  # a mean, brought back to the sphere, may leave the rows' box
            self.lower, self.upper = np.full_like(self.lower, -1), np.full_like(self.upper, 1)
        self.kinds = limits.kinds() + len(fixed)  # centres of one kind may trade numbers
        self.kinds[: len(fixed)] = np.arange(len(fixed))
        self._seeded, self._spare, self._lowest = 0, list[_Search](), list[_Optimum]()

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_spare": []}

    @cached_property
    def free(self) -> TileRefiner:
        """For the same points without limits."""
        counted = self.weights > 0
        summary = Summary(np.asarray(self.points[counted], float), self.weights[counted], 0.0)
        return TileRefiner(summary, self.n_threads, self.spherical)

    def pass_work(self, k: int) -> float:
        n, d = self.points.shape
        return n * (pass_work(d, k) + 4 + d / 2)

    def seed(
        self, k: int, count: int, rng: np.random.Generator, *, deadline: float = np.inf
    ) -> Refined:
        """Local optima of a small sample, which cost less than one descent on all rows."""
        n = len(self.points)
        size = max(_SEEDING_ROWS * k, n // _SEEDING_SHARE)
        if n < _WORTH_SAMPLING * size:
            return self._first_centers(k, count, rng, deadline)
        points, limits = sampled(self.rows, self.limits, size, rng)
        coarse = LimitedRefiner(points, limits, self.fixed, self.spherical, self.n_threads)
        first = coarse._first_centers(k, count, rng, deadline)
        budget = _SEEDING_PASSES * self.pass_work(k)
        found = coarse.refine(first.centers, rng, budget=budget, deadline=deadline)
        return found._replace(work=first.work + found.work + 2 * self.pass_work(k))

    def _first_centers(
        self, k: int, count: int, rng: np.random.Generator, deadline: float
    ) -> Refined:
        """By turns a free optimum, as suits loose limits, and random rows, as suits tight ones."""
        is_free = (self._seeded + np.arange(count)) % 2 == 0
        self._seeded += count
        chances = self.weights / self.weights.sum()
        few = bool(np.count_nonzero(chances) < k)
        centers = np.array(
            [self.points[rng.choice(len(chances), k, few, chances)] for _ in is_free], float
        )
        work = 0.0
        if is_free.any():
            seeds = self.free.seed(k, int(is_free.sum()), rng, deadline=deadline)
            budget = _FREE_PASSES * self.free.pass_work(k)
            free = self.free.refine(seeds.centers, rng, budget=budget, deadline=deadline)
            centers[is_free], work = free.centers, seeds.work + free.work
        return Refined(
            np.array([self.cast(each) for each in centers]), np.full(count, np.inf), work
        )

    def cast(self, centers: ndarray) -> ndarray:
        """Fixed centres replace those nearest to them, and the fullest gets the highest limits."""
        m = len(self.fixed)
        if m:
            replaced = linear_sum_assignment(cdist(self.fixed, centers))[1]
            centers = np.vstack([self.fixed, np.delete(centers, replaced, axis=0)])
        if len(set(self.kinds[m:])) > 1:
            loads = np.bincount(
                Rows(self.points, None, 1).nearest(centers), self.weights, len(centers)
            )
            ranks = (self.limits.lower + self.limits.upper)[m:].argsort(kind="stable").argsort()
            centers = np.vstack([centers[:m], centers[m:][loads[m:].argsort()[ranks]]])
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
        seeds, stopped = rng.integers(2**63, size=len(starts)), [False]

        def refine_one(i: int) -> tuple[_Optimum, float]:
            search = self._take_search()
            try:
                best = search.run(
                    starts[i], np.random.default_rng(seeds[i]), budget, deadline, stopped
                )
            except BaseException:
                stopped[0] = True
                raise
            outcome = best, search.work
            self._spare.append(search)
            return outcome

        refined = threads.run(refine_one, range(len(starts)), self.n_threads)
        optima, work = zip(*refined, strict=True)
        self._lowest = [min([*self._lowest, *optima], key=lambda each: each.sse)]
        centers, sse = [each.centers for each in optima], [each.sse for each in optima]
        return Refined(np.array(centers), np.array(sse), sum(work))

    def prices_at(self, centers: ndarray) -> ndarray | None:
        """Those of the best optimum so far, if these are its centres in any order."""
        for best in self._lowest:
            order = match_centers(centers, best.centers)
            if np.allclose(best.centers[order], centers):
                return np.asarray(best.prices[order])
        return None

    def _take_search(self) -> "_Search":
        with suppress(IndexError):
            return self._spare.pop()
        return _Search(self)


def _refuse() -> NoReturn:
    raise ValueError("A candidate is so far from the rows that its distances overflow.")


def _mean_filled(values: ndarray) -> ndarray:
    seen = ~np.isnan(values)
    means = np.where(seen, values, 0).sum(axis=0) / np.maximum(seen.sum(axis=0), 1)
    return np.where(seen, values, means)


class _Optimum(NamedTuple):
    sse: float
    centers: ndarray
    prices: ndarray
    labels: ndarray


class _Search:
    """The arrays of one thread, and the local search of one candidate in them."""

    def __init__(self, refiner: LimitedRefiner) -> None:
        self._refiner, self._points = refiner, refiner.rows
        (n, d), k = refiner.points.shape, len(refiner.kinds)
        self._tariff = Tariff.of(np.zeros((k, d)))
        self._restless = self._tariff._replace(
            restlessness=np.empty(k), homes=np.empty(n, np.int32)
        )
        self._balancer = Balancer(self._points, refiner.limits)
        self._flow = self._balancer.flow
        given = k, len(refiner.fixed), refiner.spherical, refiner.pass_work(k)
        self._state = Descent.of(self._points, *given)
        self._state.account[FAR_OFF] = self._balancer.far_off
        self._uses, self._running = np.empty(k), np.empty(n)

    @property
    def work(self) -> float:
        return float(self._flow.account[WORK])

    def begin(self, start: ndarray, deadline: float, stopped: list[bool]) -> None:
        refiner, self._deadline, self._stopped = self._refiner, deadline, stopped
        self._state.centers[:] = directions(start) if refiner.spherical else start
        self._state.centers[: len(refiner.fixed)] = refiner.fixed
        self._tariff.prices[: len(start)] = self._flow.account[WORK] = 0

    def run(
        self,
        start: ndarray,
        rng: np.random.Generator,
        budget: float,
        deadline: float,
        stopped: list[bool],
    ) -> _Optimum:
        k, m, self._rng = len(start), len(self._refiner.fixed), rng
        self.begin(start, deadline, stopped)
        self.descend()
        rough, best, failures = self._state.account[SSE], self._polished(np.inf), 0
        polish, rated = rough - best.sse, None
        while k > max(m, 1) and failures < _PATIENCE and self.work < budget and not self._is_late():
            if rated is not best:
                self._restore(best)
                self.descend(tol=np.inf)
                rate(self._points, self._tariff, self._flow, self._state, self._uses, self._running)
                rated, ranking = best, m + self._uses[m:].argsort()
            self._restore(best)
            self._relocate(best, ranking)
            self.descend(rival=best.sse + polish)
            failures += 1
            if self._state.account[SSE] < best.sse + polish:
                found = self._polished(best.sse)
                failures *= found.sse >= best.sse * (1 - _TOL)
                best = found if found.sse < best.sse else best
        return best

    def _relocate(self, best: _Optimum, ranking: ndarray) -> None:
        """Put a centre of little use on a costly row, or let two of unlike limits trade places."""
        centers, prices, kinds = self._state.centers, self._tariff.prices, self._refiner.kinds
        rank, place, coin = self._rng.random(3)
        moved = ranking[int(rank**3 * len(ranking))]
        unlike = ranking[kinds[ranking] != kinds[moved]]
        if len(unlike) and coin < 0.5:
            pair = [moved, unlike[int(place * len(unlike))]]
            centers[pair] = centers[pair[::-1]]
            return
        row = self._running.searchsorted(place * self._running[-1])
        home = max(best.labels[row], 0)
        centers[moved], prices[moved] = self._refiner.points[row], prices[home]

    def _polished(self, rival: float) -> _Optimum:
        """The descent's end, improved while rows that are made restless find a better one."""
        best = self.saved()
        while len(self._running) < _LARGEST_RESTLESS * len(self._uses) and not self._is_late():
            self.descend(unrest=self._rng.uniform(*_UNREST))
            self.descend(rival=best.sse)
            gain = best.sse - self._state.account[SSE]
            best = self.saved() if gain > 0 else best
            if gain <= _TOL * best.sse or best.sse - 2 * gain > rival:
                break
        return best

    def descend(self, unrest: float = 0.0, tol: float = _TOL, rival: float = np.inf) -> None:
        tariff = self._restless if unrest else self._tariff
        self._state.account[PASSES], status = 0, PAUSED
        while status != DONE:
            if status == NEEDS_PRICES:
                self._balancer.estimate(tariff, 1, _refuse)
            # The count of work may be off by half.
            work = min(_LONGEST_CALL, (self._deadline - perf_counter()) * 5e8)
            given = float(unrest), tol, float(rival), work, status == NEEDS_PRICES
            status = descend(self._points, tariff, self._flow, self._state, *given)
            self._flow.account[WORK] += _CALL_WORK
            if self._state.account[PASSES] and self._is_late():
                return

    def _is_late(self) -> bool:
        return self._stopped[0] or perf_counter() > self._deadline

    def saved(self) -> _Optimum:
        state = self._state
        arrays = state.centers, self._tariff.prices, self._flow.shares.labels
        return _Optimum(float(state.account[SSE]), *(array.copy() for array in arrays))

    def _restore(self, best: _Optimum) -> None:
        self._state.centers[:], self._tariff.prices[:] = best.centers, best.prices
