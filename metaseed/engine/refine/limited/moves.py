"""The moves of the local search under size limits: descent, Hartigan's correction, relocation.

The correction raises a row's distance to its own mean, to approximate the factors n / (n - 1) and
n / (n + 1) of Hartigan and Wong (1979). Relocation is a random swap (Fränti 2018) of one centre.
"""

from typing import NamedTuple, NoReturn

import numpy as np
from numpy import ndarray

from metaseed.engine.limits.costs import DualCenters, SizedPoints
from metaseed.engine.limits.flow import WORK
from metaseed.engine.limits.multiscale import MultiscaleSolver
from metaseed.engine.limits.sizes import Limits
from metaseed.engine.refine.constants import CALL_WORK
from metaseed.engine.refine.limited.descent import (
    ITERATIONS,
    LARGEST_EXCESS,
    MOST_WORK,
    SSE,
    DescentState,
    descend,
    removal_costs,
)
from metaseed.engine.rows.unit import directions

TOL = 2e-5  # the share of the SSE below which a gain is none; limits make descents crawl
_LARGEST_CORRECTED = 300  # rows a cluster; in a larger one, no row moves its mean far
# A descent and its polish are cut short at so many times the budget, but never before this work.
_OVERDRAFT, _NEVER_CUT = 3, 2e9
_CORRECTION = 2.0, 4.0  # from about Hartigan's to twice that; more only scatters the rows


class LocalOptimum(NamedTuple):
    sse: float
    centers: ndarray
    duals: ndarray
    labels: ndarray


class LimitedMoves:
    """The `Moves` of one thread. `filled` holds the points with their missing values imputed."""

    best: LocalOptimum

    def __init__(
        self,
        points: SizedPoints,
        filled: ndarray,
        limits: Limits,
        fixed: ndarray,
        spherical: bool,
        kinds: ndarray,
    ) -> None:
        self._points, self._filled, self._fixed, self._kinds = points, filled, fixed, kinds
        (n, d), k = filled.shape, len(kinds)
        self._solver = MultiscaleSolver(points, limits)
        self._dual_centers = DualCenters.of(np.zeros((k, d)), 0.0, self._solver.can_bind)
        self._corrected = self._dual_centers._replace(
            hartigan=np.empty(k), current_labels=np.empty(n, np.int32)
        )
        self._flow = self._solver.flow
        self._state = DescentState.of(points, k, len(fixed), spherical)
        self._state.counters[LARGEST_EXCESS] = self._solver.largest_excess
        self._removal_costs, self._cumulative = np.empty(k), np.empty(n)
        self._ranked: LocalOptimum | None = None  # the solution that those two belong to

    def begin(self, start: ndarray, rng: np.random.Generator, stop: ndarray, budget: float) -> None:
        self._rng, self._stop = rng, stop
        self._state.counters[MOST_WORK] = max(_OVERDRAFT * budget, _NEVER_CUT)
        self._state.centers[:] = directions(start) if self._state.spherical else start
        self._state.centers[: len(self._fixed)] = self._fixed
        self._dual_centers.duals[: len(start)] = self._flow.counters[WORK] = 0

    def descend(self, target: float, correction: float = 0.0, tol: float = TOL) -> None:
        dual_centers = self._corrected if correction else self._dual_centers
        self._state.counters[ITERATIONS], self._state.counters[SSE] = 0, np.inf
        arrays = self._points, dual_centers, self._flow, self._state
        given, estimated = (float(correction), tol, float(target)), False
        while not descend(*arrays, *given, estimated, self._stop):
            self._solver.estimate(dual_centers, 1, _refuse, self.is_stopped)
            estimated = True
        self._flow.counters[WORK] += CALL_WORK

    def polish(self, target: float) -> float:
        """Alternate a Hartigan-corrected iteration and a descent while the SSE falls."""
        first = best = self._current()
        small = len(self._filled) < _LARGEST_CORRECTED * len(self._kinds)
        while small and self.work() < self._state.counters[MOST_WORK] and not self.is_stopped():
            self.descend(np.inf, correction=self._rng.uniform(*_CORRECTION))
            self.descend(best.sse)
            gain = best.sse - self.sse()
            best = self._current() if gain > 0 else best
            if gain <= TOL * best.sse or best.sse - 2 * gain > target:
                break
        self._return_to(best)
        return first.sse - best.sse

    def perturb(self, count: int) -> bool:
        """Put a centre of low removal cost on a costly row, or swap two of unlike limits."""
        if self._ranked is not self.best:
            self.descend(np.inf, tol=np.inf)
            outputs = self._removal_costs, self._cumulative
            removal_costs(self._points, self._dual_centers, self._flow, self._state, *outputs)
            self._ranked = self.best
            self.restore()
        centers, duals, kinds = self._state.centers, self._dual_centers.duals, self._kinds
        ranking = len(self._fixed) + self._removal_costs[len(self._fixed) :].argsort()
        rank, place, coin = self._rng.random(3)
        moved = ranking[int(rank**3 * len(ranking))]
        unlike = ranking[kinds[ranking] != kinds[moved]]
        if len(unlike) and coin < 0.5:
            pair = [moved, unlike[int(place * len(unlike))]]
            centers[pair] = centers[pair[::-1]]
        else:
            row = self._cumulative.searchsorted(place * self._cumulative[-1])
            centers[moved], duals[moved] = self._filled[row], duals[max(self.best.labels[row], 0)]
        return True

    def save(self) -> None:
        self.best = self._current()

    def restore(self) -> None:
        self._return_to(self.best)

    def sse(self) -> float:
        return float(self._state.counters[SSE])

    def work(self) -> float:
        return float(self._flow.counters[WORK])

    def is_stopped(self) -> bool:
        return bool(self._stop[0])

    def _current(self) -> LocalOptimum:
        arrays = self._state.centers, self._dual_centers.duals, self._flow.allocation.labels
        return LocalOptimum(self.sse(), *(array.copy() for array in arrays))

    def _return_to(self, optimum: LocalOptimum) -> None:
        self._state.counters[SSE], self._state.centers[:] = optimum.sse, optimum.centers
        self._dual_centers.duals[:], self._flow.allocation.labels[:] = optimum.duals, optimum.labels


def _refuse() -> NoReturn:
    raise ValueError("A candidate is so far from the rows that its distances overflow.")
