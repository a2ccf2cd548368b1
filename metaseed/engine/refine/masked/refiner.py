"""The refiner for rows with missing cells: each thread takes a candidate.

It relocates centres as `relocation.py` does, after Fritzke's breathing k-means (2020).
"""

from collections.abc import Callable
from threading import Event
from time import perf_counter
from typing import Any

import numpy as np
from numpy import ndarray

from metaseed.engine import threads
from metaseed.engine.assign import masked as kernels
from metaseed.engine.assign.masked import COUNT, Workspace
from metaseed.engine.refine.masked import descent
from metaseed.engine.refine.masked.descent import State
from metaseed.engine.refine.masked.seeding import HALVING_STEP, Tree, agglomerate, bisect
from metaseed.engine.refine.refiner import Refined
from metaseed.engine.rows import masked
from metaseed.engine.rows.blocks import frozen
from metaseed.engine.rows.dense import Rows

_BREATH = 5  # the most centres that one try relocates
_PATIENCE = 8  # failed tries with one centre, after which a candidate is done
# Shares of the SSE below which a pass counts as no gain: in the end, and with extra centres.
_TOL, _ROUGH = 1e-4, 1e-3
_SPLIT_NOISE, _REMOVAL_NOISE = 0.3, 0.06  # scores are blurred by u ** noise, so that tries differ
_TAIL_CHANCE = 0.3  # that a new centre goes onto a row, and takes a tail, not half the cluster
_OVERDRAFT = 1.5  # times its budget, a candidate may spend to finish the try that it has begun
_CALL_WORK = 20_000  # of the Python around a kernel
_LONGEST_CALL = 1e7  # work between looks at the clock and at Ctrl-C
_WORTH_THREADS = 100_000  # work of a pass; below, the threads would mostly wait for the interpreter
_NO_COSTS = np.empty(0)


class MaskedRefiner:
    """A `Refiner` for rows of positive weight. Its `points` have column means in their gaps."""

    side_by_side = True
    weights: Any

    def __init__(self, rows: Rows) -> None:
        # Always float64, so that the search's kernels are compiled once.
        rows = Rows(np.asarray(rows.block(slice(None)), float), rows.weights, rows.threads)
        self.values, self.n_threads = rows.block(slice(None)), rows.threads
        self.weights = frozen(np.ones(rows.n_rows)) if rows.weights is None else rows.weights
        self.means = masked.column_means(rows)
        self.points = np.where(np.isnan(self.values), self.means, self.values)
        self.lower, self.upper = self.points.min(axis=0), self.points.max(axis=0)
        landmarks = np.array([self.lower, self.means, self.upper])
        self.frame = Workspace.around(landmarks, 0, rows.dtype)[:2]

    def pass_work(self, k: int) -> float:
        return _CALL_WORK + len(self.values) * masked.pass_work(self.values.shape[1], k)

    def seed(
        self, k: int, count: int, rng: np.random.Generator, *, deadline: float = np.inf
    ) -> Refined:
        return self._each([self.means[None]] * count, k, rng, deadline, lambda one: one.grow(k))

    def refine(
        self,
        starts: ndarray,
        rng: np.random.Generator,
        *,
        budget: float = np.inf,
        deadline: float = np.inf,
    ) -> Refined:
        k, starts = starts.shape[1], np.clip(starts, self.lower, self.upper)
        return self._each(list(starts), k, rng, deadline, lambda one: one.improve(k, budget))

    def _each(
        self,
        starts: list[ndarray],
        k: int,
        rng: np.random.Generator,
        deadline: float,
        job: Callable[["_Candidate"], None],
    ) -> Refined:
        seeds, interrupted = rng.integers(2**63, size=len(starts)), Event()

        def is_late() -> bool:
            return interrupted.is_set() or perf_counter() > deadline

        def run(i: int) -> tuple[ndarray, float, float]:
            candidate = _Candidate(self, starts[i], k, np.random.default_rng(seeds[i]), is_late)
            job(candidate)
            return candidate.centers, max(candidate.sse, 0.0), candidate.work

        n_threads = self.n_threads if self.pass_work(k) > _WORTH_THREADS else 1
        try:
            centers, sse, work = zip(*threads.run(run, range(len(starts)), n_threads), strict=True)
        finally:
            interrupted.set()
        return Refined(np.clip(centers, self.lower, self.upper), np.array(sse), sum(work))


class _Candidate:
    def __init__(
        self,
        refiner: MaskedRefiner,
        centers: ndarray,
        k: int,
        rng: np.random.Generator,
        is_late: Callable[[], bool],
    ) -> None:
        self._rows, self._weights = refiner.values, refiner.weights
        self._rng, self._is_late = rng, is_late
        self._state = State.of(centers, k + _BREATH, len(self._rows))
        self._workspace = Workspace.of(*refiner.frame, k + _BREATH)
        self.work, self._budget = 0.0, np.inf

    @property
    def centers(self) -> ndarray:
        return self._state.centers[self._state.centers[:, 0] < np.inf]

    @property
    def sse(self) -> float:
        return float(self._state.errors.sum())

    def grow(self, k: int) -> None:
        """From one centre to twice k by bisection, and back to k by Ward's merges."""
        n = len(self._rows)
        s = self._state = State.of(self.centers, 2 * k if k > 1 else 1, n)
        s.labels[:n] = 0
        tree = Tree.of(n, len(s.centers), self._rng)
        kernels.measure(self._rows, self._weights, s.labels, s.centers, s.sums, tree.costs)
        size, over = 1, False
        while not over:
            size, over, work = bisect(self._rows, self._weights, s, tree, size, _LONGEST_CALL)
            over, self.work = over or self._is_late(), self.work + 2 * _CALL_WORK + work
        s.scratch[:size], s.scratch[size:] = -1, np.inf
        while size > k and not self._is_late():
            size, work = agglomerate(s, size, k, _LONGEST_CALL)
            self.work += _CALL_WORK + work
        # The distinct rows may be too few, or the time too short.
        s.centers[np.flatnonzero(s.centers[:, 0] < np.inf)[k:]] = np.inf
        if size < k:
            rows = self._rows[self._rng.integers(n, size=k - size)]
            s.centers[size:] = np.inf
            s.centers[size:k] = np.where(np.isnan(rows), s.centers[0], rows)

    def improve(self, k: int, budget: float) -> None:
        """Descend, then relocate a few centres at a time, and fewer as that fails."""
        self._budget = budget
        self._descend(_TOL)
        unpolished = self.sse
        self._polish()
        best, least, failures = self._state, self.sse, 0
        polish, breath = max(unpolished - least, 0), min(_BREATH, k - 1)
        while breath and failures < _PATIENCE + breath and self.work < budget:
            self._state = best.copy()
            added = 0 if self._is_late() else self._split(max(1, breath - failures))
            if not added:
                break
            self._descend(_ROUGH)
            self._remove(added)
            self._descend(_TOL, least + polish)
            if self.sse < least + polish:
                self._polish()
            failures += not self.sse < least * (1 - _TOL)
            if self.sse < least:
                best, least = self._state, self.sse
        self._state = best

    def _is_spent(self) -> bool:
        return self.work >= _OVERDRAFT * self._budget or self._is_late()

    def _row_work(self) -> float:
        return masked.pass_work(self._rows.shape[1], len(self.centers))

    def _descend(self, tol: float, target: float = np.inf) -> None:
        given = self._rows, self._weights, self._state, self._workspace, tol, target
        while True:
            most = min(_LONGEST_CALL, _OVERDRAFT * self._budget - self.work)
            over, work = descent.descend(*given, self._row_work(), most)
            self.work += _CALL_WORK + work
            if over or self._is_spent():
                return

    def _survey(self) -> None:
        descent.survey(self._rows, self._state, self._workspace)
        self.work += _CALL_WORK + len(self._rows) * self._row_work()

    def _measure(self) -> None:
        """Rid the sums of the rounding that rows have left in passing through."""
        s, (n, d) = self._state, self._rows.shape
        s.sums[:] = 0
        kernels.measure(self._rows, self._weights, s.labels, s.centers, s.sums, _NO_COSTS)
        self.work += n * (5 + d / 2)

    def _polish(self) -> None:
        """Hartigan's moves while they pay. Unless all is spent, the state is left surveyed."""
        while not self._is_spent():
            self._survey()
            before, (tried, moved) = (
                self.sse,
                descent.move_rows(self._rows, self._weights, self._state),
            )
            self.work += 2 * len(self._rows) + (tried + 2 * moved) * (10 + 2 * self._rows.shape[1])
            if not before - self.sse > _TOL * abs(before):
                break
        self._measure()

    def _split(self, count: int) -> int:
        """Put new centres into up to `count` clusters of high error; return how many."""
        s, rng, n = self._state, self._rng, len(self._rows)
        scores = s.errors * (s.sums[:, COUNT, -1] > 1)
        scores *= (1 - rng.random(len(scores))) ** -_SPLIT_NOISE
        homes = np.argsort(-scores, kind="stable")[:count]
        homes = homes[scores[homes] > 0]
        drawn = np.zeros(len(scores), np.int64)
        descent.draw_rows(self._weights, s, rng.random(len(scores)), drawn)
        steps = np.where(rng.random((len(homes), 1)) < _TAIL_CHANCE, 1, HALVING_STEP)
        offsets = self._rows[drawn[homes]] - s.centers[homes]
        vacant = np.flatnonzero(s.centers[:, 0] == np.inf)[: len(homes)]
        s.centers[vacant] = s.centers[homes] + steps * np.where(np.isnan(offsets), 0, offsets)
        s.margins[:] = 0
        self.work += 2 * _CALL_WORK + 3 * n
        return len(homes)

    def _remove(self, count: int) -> None:
        self._survey()
        slots, d = self._state.centers.shape
        blurs = self._rng.random(slots) ** _REMOVAL_NOISE
        descent.remove(self._weights, self._state, self._workspace.scale, blurs, count)
        self.work += _CALL_WORK + 3 * len(self._rows) + slots * slots * (2 + d / 2)
