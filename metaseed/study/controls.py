"""The controls of a study, and the one that only clustering has: k-means++ restarts."""

from typing import Any

import numpy as np

from metaseed.optimize import Optimizer, Problem, resolve_optimizer
from metaseed.optimize.controls import RandomSearch, Resubmit
from metaseed.optimize.registry import CONTROLS


class Restarts(RandomSearch):
    """k-means++ restarts. It searches `RestartProblem`, in place of the clustering problem."""

    requires = ("X", "n_clusters", "refine", "sample_weight", "exact_value")

    def problem_to_search(self, problem: Problem, max_evals: int | None) -> Problem:
        return RestartProblem(problem, max_evals)


def all_controls() -> dict[str, Optimizer]:
    return {name: resolve_optimizer(name) for name in CONTROLS}


def is_skipped(optimizer: Optimizer, problem: Any) -> bool:
    """Whether this is a control that means nothing on the problem."""
    if isinstance(optimizer, Resubmit):
        return getattr(problem, "refine", False) in (False, "final")
    return isinstance(optimizer, Restarts) and not is_clustering(problem)


def is_clustering(problem: Problem) -> bool:
    """Whether the problem is a search for centres that shows its rows."""
    return all(hasattr(problem, member) for member in Restarts.requires)


def on_one_thread(problem: Any) -> Problem:
    """Keep a timed search for centres to the one core that its control gets, unless told not to."""
    return problem.with_jobs(1) if is_clustering(problem) and problem.n_jobs is None else problem


class RestartProblem(Problem):
    """Ignores its candidates, and spends each evaluation on k-means++ and Lloyd instead.

    Where the clustering problem descends, one start costs one evaluation. Elsewhere an evaluation
    is one pass over the rows, and a start costs its passes: one for the seeding and one for each
    of Lloyd's iterations. Starts are judged by the clustering problem's own objective.
    """

    batch_size = 1

    def __init__(self, clustering: Any, max_evals: int | None) -> None:
        super().__init__(None, clustering.lower, clustering.upper)
        self.clustering = clustering
        self.max_evals = max_evals

    def start(self, rng: np.random.Generator) -> None:
        self.rng = rng
        self.clustering.start(rng)
        self.unpaid = self.paid = 0

    def sample(self, m: int, rng: np.random.Generator) -> np.ndarray:
        return self.lower[None]

    def evaluate(self, candidates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if not self.unpaid:
            self._restart()
        self.unpaid -= 1
        self.paid += 1
        return self.centers, np.array([np.inf if self.unpaid else self.value])

    def _restart(self) -> None:
        from metaseed.cluster.kmeans import KMeans

        clustering = self.clustering
        by_pass = clustering.refine is not True
        left = self.max_evals - self.paid if self.max_evals and by_pass else 10**6
        model = KMeans(
            clustering.n_clusters,
            optimizer=None,
            n_init=1,
            max_iter=min(max(left - 1, 1), 300),
            n_jobs=clustering.n_jobs,
            random_state=int(self.rng.integers(2**31)),
        ).fit(clustering.X, sample_weight=clustering.sample_weight)
        self.centers = model.cluster_centers_.reshape(1, -1).astype(float)
        self.value = (
            model.inertia_ if clustering.is_sse else clustering.exact_value(self.centers[0])
        )
        self.unpaid = min(model.n_iter_ + 1, left) if by_pass else 1
