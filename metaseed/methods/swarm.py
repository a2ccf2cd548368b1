"""What the swarm methods share: a population searches the plain SSE, and K-means finishes."""

from numbers import Integral
from typing import Any, ClassVar

import numpy as np
from numpy import ndarray

from metaseed._sklearn import Interval
from metaseed.cluster.fit.problem import CentroidProblem
from metaseed.engine.rows.dense import Rows
from metaseed.methods.base import COUNT, Partition, Predictor
from metaseed.optimize import Optimizer, State, minimize


class PopulationProblem(CentroidProblem):
    """The plain SSE, scored a generation at a time."""

    def __init__(self, rows: Rows, k: int) -> None:
        super().__init__(rows.X, k, refine=False, n_jobs=rows.threads)
        self.rows, self.batch_size = rows, None
        self.generation = -1  # the first population is not a step of the search
        self.fitness = np.empty(0)

    def evaluate(self, candidates: ndarray) -> tuple[ndarray, ndarray]:
        self.fitness = super().evaluate(candidates)[1]
        self.generation += len(candidates) > 1
        return candidates, self.fitness


class SwarmKMeans(Predictor):
    """K-means from the best centres that a population finds. A subclass supplies `_optimizer`."""

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **Predictor._parameter_constraints,
        "pop_size": [Interval(Integral, 4, None, closed="left")],
        "n_generations": [COUNT],
    }

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        pop_size: int = 20,
        n_generations: int = 100,
        max_iter: int = 300,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        super().__init__(n_clusters, max_iter=max_iter, random_state=random_state, n_jobs=n_jobs)
        self.pop_size = pop_size
        self.n_generations = n_generations

    def _cluster(self, rows: Rows, rng: np.random.Generator) -> Partition:
        problem = self._problem(rows)

        def is_over(_: State) -> bool:
            return self._is_over(problem)

        best = minimize(
            problem, self._optimizer(), max_evals=self._budget(), random_state=rng, callback=is_over
        )
        self.n_generations_ = max(problem.generation, 0)
        return Partition.of(self._finish(rows, problem.centers(best.x)))

    def _optimizer(self) -> Optimizer:
        raise NotImplementedError

    def _problem(self, rows: Rows) -> PopulationProblem:
        return PopulationProblem(rows, self.n_clusters)

    def _budget(self) -> int:
        """The most evaluations that the generations can take."""
        return self.pop_size * (self.n_generations + 1)

    def _is_over(self, problem: PopulationProblem) -> bool:
        return problem.generation >= self.n_generations
