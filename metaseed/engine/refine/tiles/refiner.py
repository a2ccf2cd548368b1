"""The Euclidean and spherical refiner, on tiles: each thread takes a candidate."""

from functools import partial
from typing import Any

import numpy as np
from numpy import ndarray
from numpy.random import Generator

from metaseed.engine import threads
from metaseed.engine.jit.compiling import kernel, part
from metaseed.engine.reduce.summary import Summary
from metaseed.engine.refine.constants import MOST_RELOCATED, PATIENCE, TOLERANCE
from metaseed.engine.refine.local_search import iterated_local_search
from metaseed.engine.refine.refiner import Refined
from metaseed.engine.refine.runner import run_candidates
from metaseed.engine.refine.tiles import moves, seeding
from metaseed.engine.refine.tiles.descent import SSE, WORK, TileSolution
from metaseed.engine.refine.tiles.packed import Normalization, TiledPoints, assign, pack_rows
from metaseed.engine.rows.unit import directions

_EXPECTED_GAIN = 0.03  # share of the SSE in a whole budget; a descent that gains more slowly ends
# float32 serves while the SSE is at least this share of the rows' squared distance from the origin.
_FLOAT32_RESOLVES = 1e-7


class TileRefiner:
    """A `Refiner`. If `spherical`, centres have length 1, and the SSE is that about them."""

    parallel_candidates = True
    weights: Any

    def __init__(self, summary: Summary, n_threads: int, spherical: bool = False) -> None:
        self.summary, self.n_threads = _on_sphere(summary) if spherical else summary, n_threads
        self.points, self.weights = self.summary.points, self.summary.weights
        self.normalization = Normalization.around(self.points, self.weights, spherical)
        self.lower, self.upper = self.normalization.lower, self.normalization.upper
        self._pack(np.dtype(np.float32))

    def _pack(self, dtype: np.dtype) -> None:
        self.packed = packed = pack_rows(
            self.summary.points, self.summary.weights, self.normalization, dtype
        )
        self._solutions = threads.ScratchPool[TileSolution]()
        self._least_float32_sse = 0.0
        if dtype == np.float32:
            size = (np.einsum("ij,ij->i", packed.points, packed.points) * packed.weights).sum()
            self._least_float32_sse = _FLOAT32_RESOLVES * float(size)

    def _switched_to_float64(self, sse: float) -> bool:
        """Change to float64 if clusters this tight, this far apart, are lost in float32."""
        if sse >= self._least_float32_sse:
            return False
        self._pack(np.dtype(np.float64))
        return True

    def pass_work(self, k: int) -> float:
        """Work of comparing every point with k centres."""
        count, d, _ = self.packed.tiles.shape
        return count * (30 + k * (1 + 0.55 * d))

    def seed(
        self, k: int, count: int, rng: Generator, *, trials: int = 4, deadline: float = np.inf
    ) -> Refined:
        """`count` independent sets of k-means++ seeds."""
        draws = rng.random((count, k, trials))
        n_threads = self.n_threads if self.pass_work(k) > 200_000 else 1
        while True:
            seeded = threads.run(
                lambda some: seeding.seed(self.packed, some, deadline), list(draws), n_threads
            )
            chosen, sse, work = (np.array(values) for values in zip(*seeded, strict=True))
            if not self._switched_to_float64(sse.min()):
                return self._outcome(self.packed.points[chosen], sse, float(work.sum()))

    def refine(
        self,
        starts: ndarray,
        rng: Generator,
        *,
        k: int | None = None,
        budget: float = np.inf,
        most_relocated: int = MOST_RELOCATED,
        patience: int = PATIENCE,
        deadline: float = np.inf,
    ) -> Refined:
        """Descend from each of `starts` (m, centres, d), then relocate while that pays.

        Starts with fewer than `k` centres first gain the rest by splitting clusters. The other
        options are those of `iterated_local_search`.
        """
        k = int(k or starts.shape[1])
        most_relocated, starts = min(most_relocated, k - 1), np.asarray(starts, float)
        rate = _EXPECTED_GAIN / budget if budget > 1 else 0.0

        def search(i: int, seed: int, stop: ndarray) -> tuple[ndarray, float, float]:
            start = self.normalization.forward(
                directions(starts[i]) if self.normalization.spherical else starts[i]
            )
            with self._solutions.borrow(
                partial(TileSolution.of, self.packed), k + most_relocated
            ) as borrowed:
                solution = borrowed._replace(stop=stop)
                solution.reset(start, rate, seed)
                _search(
                    self.packed, solution, k - len(start), most_relocated, patience, float(budget)
                )
                centers = solution.centers[solution.centers[:, 0] < np.inf]
                if len(centers) < k:  # there are fewer distinct points than that
                    centers = np.resize(centers, (k, centers.shape[1]))
                return centers, solution.counters[SSE], solution.counters[WORK]

        while True:
            work = min(budget, 1000 * self.pass_work(k)) + 50 * self.pass_work(k)
            found = run_candidates(
                search, len(starts), rng, work=work, n_threads=self.n_threads, deadline=deadline
            )
            if not self._switched_to_float64(found.sse.min()):
                return self._outcome(*found)

    def assign(self, solutions: ndarray) -> tuple[ndarray, ndarray]:
        return assign(self.packed, self.normalization.forward(solutions))

    def _outcome(self, centers: ndarray, sse: ndarray, work: float) -> Refined:
        true_sse = self.normalization.true_sse(sse) + self.summary.residual
        return Refined(self.normalization.inverse(centers), true_sse, work)


def _on_sphere(summary: Summary) -> Summary:
    """Unit points with the same SSE about any unit centres: a shorter point just weighs less."""
    points, weights, residual = summary
    lengths = np.sqrt(np.einsum("ij,ij->i", points, points))
    residual += float(weights @ (1 - lengths) ** 2)
    return Summary(directions(points), weights * np.maximum(lengths, 1e-12), residual)


_iterated_local_search = part(iterated_local_search)


@kernel
def _search(
    p: TiledPoints, s: TileSolution, missing: int, most_relocated: int, patience: int, budget: float
) -> None:
    moves.grow((p, s), missing)
    _iterated_local_search(moves, (p, s), most_relocated, patience, TOLERANCE, budget)
