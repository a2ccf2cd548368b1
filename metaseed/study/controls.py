"""What any optimizer has to beat: random search and, for clustering, k-means++ restarts."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from metaseed.optimize import Optimizer, Problem, require_count


@dataclass(eq=False)
class RandomSearch(Optimizer):
    """Fresh samples from the problem, with no memory."""

    pop_size: int = 20

    def __post_init__(self) -> None:
        require_count("pop_size", self.pop_size, 1)

    def start(self, problem: Problem, rng: np.random.Generator) -> None:
        self.problem, self.rng = problem, rng

    def ask(self, progress: float) -> np.ndarray:
        return self.problem.sample(self.pop_size, self.rng)

    def tell(self, candidates: np.ndarray, fitness: np.ndarray) -> None:
        pass


class Restarts(RandomSearch):
    """k-means++ restarts. It searches `RestartProblem`, in place of the clustering problem."""

    requires = ("X", "n_clusters", "refine", "sample_weight")


def is_clustering(problem: Problem) -> bool:
    """Whether the problem is a search for centres that shows its rows."""
    return all(hasattr(problem, member) for member in Restarts.requires)


def on_one_thread(problem: Any) -> Problem:
    """Keep a timed search for centres to the one core that its control gets, unless told not to."""
    if not is_clustering(problem) or problem.n_jobs is not None:
        return problem
    from metaseed.cluster.fit.problem import CentroidProblem

    if type(problem) is not CentroidProblem:
        return problem
    single = CentroidProblem(
        problem.X, problem.n_clusters, problem.refine, sample_weight=problem.sample_weight, n_jobs=1
    )
    single.name, single.minimum = problem.name, problem.minimum
    return single


def exact_sse(clustering: Any, candidate: np.ndarray) -> float:
    """Score centres on all rows; the problem's own fitness may come from float32 or a summary."""
    from metaseed.cluster.validation import as_rows

    rows = as_rows(clustering.X, clustering.sample_weight, clustering.n_jobs)
    return float(rows.sse(clustering.centers(candidate)))


class RestartProblem(Problem):
    """Ignores its candidates, and spends each evaluation on k-means++ and Lloyd instead.

    Where the clustering problem refines, its evaluation is a descent, and so one start costs one
    evaluation. Where it does not, an evaluation is one pass over the rows, and a start costs its
    passes: one for the seeding and one for each of Lloyd's iterations.
    """

    batch_size = 1

    def __init__(self, clustering: Any, max_evals: int | None) -> None:
        super().__init__(None, clustering.lower, clustering.upper)
        self.clustering = clustering
        self.max_evals = max_evals

    def start(self, rng: np.random.Generator) -> None:
        self.rng = rng
        self.unpaid = self.paid = 0

    def sample(self, m: int, rng: np.random.Generator) -> np.ndarray:
        return self.lower[None]

    def evaluate(self, candidates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if not self.unpaid:
            self._restart()
        self.unpaid -= 1
        self.paid += 1
        return self.centers, np.array([np.inf if self.unpaid else self.sse])

    def _restart(self) -> None:
        from metaseed.cluster.kmeans import KMeans

        clustering = self.clustering
        left = self.max_evals - self.paid if self.max_evals and not clustering.refine else 10**6
        model = KMeans(
            clustering.n_clusters,
            optimizer=None,
            n_init=1,
            max_iter=min(max(left - 1, 1), 300),
            n_jobs=clustering.n_jobs,
            random_state=int(self.rng.integers(2**31)),
        ).fit(clustering.X, sample_weight=clustering.sample_weight)
        self.centers, self.sse = model.cluster_centers_.reshape(1, -1), model.inertia_
        self.unpaid = 1 if clustering.refine else min(model.n_iter_ + 1, left)


CONTROLS: dict[str, type[Optimizer]] = {"random": RandomSearch, "kmeans++": Restarts}
