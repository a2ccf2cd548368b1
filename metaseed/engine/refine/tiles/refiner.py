"""The refiner for a summary that is packed into tiles: each thread takes a candidate."""

from concurrent.futures import wait
from contextlib import suppress
from time import perf_counter
from typing import Any

import numpy as np
from numpy import ndarray

from metaseed.engine import threads
from metaseed.engine.reduce.summary import Summary
from metaseed.engine.refine.refiner import Refined
from metaseed.engine.refine.tiles import relocation, seeding
from metaseed.engine.refine.tiles.descent import SSE, WORK, State
from metaseed.engine.refine.tiles.packed import Frame, assign, pack_rows
from metaseed.engine.rows.unit import directions

_UNNOTICED_WORK = 1e8  # a kernel call this short need not be open to Ctrl-C
_HOPED = 0.03  # the share of the SSE that a budget may win; passes that fall behind that rate end
_INSTANT_WORK = 1e6  # nor one this short to the clock
# float32 serves while the SSE is at least this share of the rows' squared distance from the origin.
_FLOAT32_RESOLVES = 1e-7


class TileRefiner:
    """A `Refiner`. If `spherical`, centres have length 1, and the SSE is that about them."""

    side_by_side = True
    weights: Any

    def __init__(self, summary: Summary, n_threads: int, spherical: bool = False) -> None:
        self.summary, self.n_threads = _on_sphere(summary) if spherical else summary, n_threads
        self.points, self.weights = self.summary.points, self.summary.weights
        self.frame = Frame.around(self.points, self.weights, spherical)
        self.lower, self.upper = self.frame.lower, self.frame.upper
        self._pack(np.dtype(np.float32))

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_spare_states": []}  # a copy's views would not share their memory

    def _pack(self, dtype: np.dtype) -> None:
        self.packed = packed = pack_rows(
            self.summary.points, self.summary.weights, self.frame, dtype
        )
        self._spare_states: list[tuple[State, ndarray]] = []
        self._coarsest = 0.0
        if dtype == np.float32:
            size = (np.einsum("ij,ij->i", packed.points, packed.points) * packed.weights).sum()
            self._coarsest = _FLOAT32_RESOLVES * float(size)

    def _widened(self, sse: float) -> bool:
        """Change to float64 if clusters this tight, this far apart, are lost in float32."""
        if sse >= self._coarsest:
            return False
        self._pack(np.dtype(np.float64))
        return True

    def pass_work(self, k: int) -> float:
        """Work of comparing every point with k centres."""
        count, d, _ = self.packed.tiles.shape
        return count * (30 + k * (1 + 0.55 * d))

    def seed(
        self,
        k: int,
        count: int,
        rng: np.random.Generator,
        *,
        trials: int = 4,
        deadline: float = np.inf,
    ) -> Refined:
        """`count` independent sets of k-means++ seeds."""
        draws = rng.random((count, k, trials))
        n_threads = self.n_threads if self.pass_work(k) > 200_000 else 1
        while True:
            seeded = threads.run(
                lambda some: seeding.seed(self.packed, some, deadline), list(draws), n_threads
            )
            chosen, sse, work = (np.array(values) for values in zip(*seeded, strict=True))
            if not self._widened(sse.min()):
                return self._outcome(self.packed.points[chosen], sse, work)

    def refine(
        self,
        starts: ndarray,
        rng: np.random.Generator,
        *,
        k: int | None = None,
        budget: float = np.inf,
        breath: int = 5,
        patience: int = 8,
        tol: float = 1e-4,
        deadline: float = np.inf,
    ) -> Refined:
        """Descend from each of `starts` (m, centres, d), then relocate while that pays.

        Starts with fewer than `k` centres first gain the rest by splitting clusters. Relocation
        moves up to `breath` centres at a time; on each start it stops after `patience` failures
        with one centre, or `budget` work. Gains below the share `tol` count as none. At `deadline`,
        on the `perf_counter` clock, all work ends with the best that it has.
        """
        k = int(k or starts.shape[1])
        breath = min(breath, k - 1)
        generators = rng.integers(2**63, size=(len(starts), 1))
        stop = np.zeros(1, np.int8)
        starts = np.asarray(starts, float)

        def refine_one(i: int) -> tuple[ndarray, float, float]:
            state, backup = self._take_state(k + breath)
            state = state._replace(stop=stop)
            state.reset(
                self.frame.enter(directions(starts[i]) if self.frame.spherical else starts[i]),
                _HOPED / budget if budget > 1 else 0.0,
            )
            missing = k - starts.shape[1]
            relocation.refine(
                self.packed,
                state,
                missing,
                breath,
                patience,
                float(budget),
                tol,
                generators[i],
                backup,
            )
            centers = state.centers[state.centers[:, 0] < np.inf]
            if len(centers) < k:  # there are fewer distinct rows than that
                centers = np.resize(centers, (k, centers.shape[1]))
            outcome = centers, state.account[SSE], state.account[WORK]
            self._spare_states.append((state, backup))
            return outcome

        def refine_all() -> Refined:
            while True:
                refined = threads.run(refine_one, range(len(starts)), n_threads)
                centers, sse, work = (np.array(values) for values in zip(*refined, strict=True))
                if not self._widened(sse.min()):
                    return self._outcome(centers, sse, work)

        most = min(budget, 1000 * self.pass_work(k)) + 50 * self.pass_work(k)
        n_threads = self.n_threads if most > 400_000 else 1
        left = deadline - perf_counter()
        if most * len(starts) < min(_UNNOTICED_WORK, max(left * 1e9, _INSTANT_WORK)):
            return refine_all()
        # Kernels cannot hear Ctrl-C or the clock, so this thread listens for them.
        stop[0] = left <= 0
        if (job := threads.pool().submit(refine_all)) is None:
            return refine_all()
        try:
            while not job.done() and (left := deadline - perf_counter()) > 0:
                wait([job], min(left, 0.1))  # on Windows, Ctrl-C does not end a wait
        finally:
            stop[0] = 1
        return job.result()

    def assign(self, solutions: ndarray) -> tuple[ndarray, ndarray]:
        return assign(self.packed, self.frame.enter(solutions))

    def _take_state(self, slots: int) -> tuple[State, ndarray]:
        with suppress(IndexError):
            state, backup = self._spare_states.pop()
            if len(state.sums) == slots:
                return state, backup
        state = State.of(self.packed, slots)
        return state, np.empty_like(state.memory)

    def _outcome(self, centers: ndarray, sse: ndarray, work: ndarray) -> Refined:
        true_sse = self.frame.true_sse(sse) + self.summary.residual
        return Refined(self.frame.leave(centers), true_sse, float(work.sum()))


def _on_sphere(summary: Summary) -> Summary:
    """Unit points with the same SSE about any unit centres: a shorter point just weighs less."""
    points, weights, residual = summary
    lengths = np.sqrt(np.einsum("ij,ij->i", points, points))
    residual += float(weights @ (1 - lengths) ** 2)
    return Summary(directions(points), weights * np.maximum(lengths, 1e-12), residual)
