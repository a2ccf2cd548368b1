"""IABC-Kmeans, a baseline of the GFPA-Kmeans paper.

J. Yu, J. Zheng and H. Mei, "K-means clustering algorithm based on improved artificial bee colony
algorithm", Journal of Computer Applications 34(4), 2014, 1065–1069. The steps are those of its
abstract; the formulas are inferred.
"""

from collections.abc import Generator
from typing import Any

import numpy as np
from numpy import ndarray

from metaseed.engine.lloyd.loop import Stopping, lloyd
from metaseed.engine.lloyd.steps import NearestCenter
from metaseed.engine.rows.dense import Rows
from metaseed.methods.distances import Targets
from metaseed.methods.swarm import PopulationProblem, SwarmKMeans
from metaseed.optimize import Optimizer

_LIMIT = 10  # ABC's limit: failed trials after which a food source is abandoned
_Phases = Generator[ndarray, tuple[ndarray, ndarray], None]


class IABCKMeans(SwarmKMeans):
    """A bee colony searches the SSE from spread-out rows, with a Lloyd iteration after each cycle.

    Parameters
    ----------
    n_clusters : int
    pop_size, n_generations : int
        Bees, of which half are employed at a source each, and cycles.
    max_iter, random_state, n_jobs
        As in `KMeans`.
    """

    def _optimizer(self) -> Optimizer:
        return _Colony(self.pop_size // 2)

    def _problem(self, rows: Rows) -> PopulationProblem:
        return _FoodSources(rows, self.n_clusters)

    def _budget(self) -> int:
        return 2 * super()._budget()


class _FoodSources(PopulationProblem):
    """Sources start by the max–min distance product, and the colony counts its own cycles."""

    def __init__(self, rows: Rows, k: int) -> None:
        super().__init__(rows, k)
        self.cycles = 0
        self.all_rows = Targets(rows.X)
        # Scouts keep arriving at the same far rows, and so repeat the same iterations.
        self.cache: dict[bytes, ndarray] = {}

    def sample(self, m: int, rng: np.random.Generator) -> ndarray:
        return np.array([self._spread_from(row) for row in rng.integers(self.rows.n_rows, size=m)])

    def evaluate(self, candidates: ndarray) -> tuple[ndarray, ndarray]:
        told = super().evaluate(candidates)
        self.generation = self.cycles
        return told

    def after_iteration(self, candidate: ndarray) -> ndarray:
        if (key := candidate.tobytes()) not in self.cache:
            centers = self.centers(candidate.copy())
            step = NearestCenter(self.rows, centers)
            self.cache[key] = lloyd(step, centers, Stopping(max_iter=1)).centers
        return self.cache[key].ravel()

    def _spread_from(self, row: int) -> ndarray:
        """Add in turn the row whose nearest × farthest distance to those chosen is greatest."""
        chosen, near, far = [row], np.full(self.rows.n_rows, np.inf), np.zeros(self.rows.n_rows)
        while len(chosen) < self.n_clusters:
            distances = np.sqrt(self.all_rows.squares(self.rows.X[chosen[-1:]])[0])
            near, far = np.minimum(near, distances), np.maximum(far, distances)
            chosen.append(int((near * far).argmax()))
        return self.rows.X[chosen].ravel()


class _Colony(Optimizer):
    """The `ABC` plugin selects by rank and evaluates a cycle at once; this one keeps the phases."""

    def __init__(self, n_sources: int) -> None:
        self.n_sources = n_sources

    def start(self, problem: Any, rng: np.random.Generator) -> None:
        self.problem: _FoodSources = problem
        self.rng = rng
        self.phases = self._cycles()
        self.asked = next(self.phases)

    def ask(self, progress: float) -> ndarray:
        return self.asked

    def tell(self, candidates: ndarray, fitness: ndarray) -> None:
        self.asked = self.phases.send((candidates, fitness))

    def _cycles(self) -> _Phases:
        n, problem = self.n_sources, self.problem
        self.sources, self.sse = yield problem.sample(n, self.rng)
        self.failures = np.zeros(n, np.intp)
        self.converged = np.zeros(n, bool)  # a Lloyd iteration would leave the source as it is
        while True:
            yield from self._visit(np.arange(n))
            fitness = np.divide(self.sse.min(), self.sse, out=np.ones(n), where=self.sse > 0)
            yield from self._visit(self.rng.choice(n, n, p=fitness / fitness.sum()))
            proposed = self.sources.copy()
            for i in np.flatnonzero(~self.converged):
                proposed[i] = problem.after_iteration(proposed[i])
            self.converged = (proposed == self.sources).all(axis=1)
            if self.failures[exhausted := self.failures.argmax()] >= _LIMIT:
                proposed[exhausted] = problem.sample(1, self.rng)[0]
                self.failures[exhausted], self.converged[exhausted] = 0, False
            problem.cycles += 1
            self.sources, self.sse = yield proposed

    def _visit(self, visited: ndarray) -> _Phases:
        """Change one coordinate of each by r(xₐ − x_b) + φ(g − x), and keep what is better."""
        (n, dim), rng, bees = self.sources.shape, self.rng, np.arange(len(visited))
        column, a = rng.integers(dim, size=n), rng.integers(n, size=n)
        b = (a + rng.integers(1, n, size=n)) % n
        trials = self.sources[visited]
        difference = rng.uniform(-1, 1, n) * (self.sources[a, column] - self.sources[b, column])
        toward_best = rng.random(n) * (
            self.sources[self.sse.argmin(), column] - trials[bees, column]
        )
        trials[bees, column] += difference + toward_best
        trials, sse = yield trials
        for bee, source in enumerate(visited):
            self.failures[source] += 1
            if sse[bee] < self.sse[source]:
                self.sources[source], self.sse[source] = trials[bee], sse[bee]
                self.failures[source], self.converged[source] = 0, False
