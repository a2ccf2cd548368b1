"""A memetic search for cluster centres: a small population, crossed centre by centre.

The problem does the local search. Matching the parents' centres before crossing them follows
D. Gribel and T. Vidal, "HG-means", Pattern Recognition 88, 2019.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from metaseed import Optimizer
from metaseed.optimize import require_count, require_number

_TWINS = 1e-6  # two members this close in SSE are taken for the same solution
# Recombining makes members alike. Fewer than this need what variety they have.
_FEWEST_TO_RECOMBINE = 4


@dataclass(eq=False)
class Memetic(Optimizer):
    """Keeps the best distinct solutions, and breeds from them.

    Two parents first give the child that has the better of them in each region. Where that is
    nothing new, or when they meet again, the child's centres are drawn from them at random.

    Parameters
    ----------
    pop_size : int
        The most solutions kept.
    founding : float
        The largest share of the budget that goes on fresh starts, so that a small budget breeds a
        small population.
    regional : float
        The chance that such a child takes one whole region from its second parent. Otherwise it
        takes each centre from either parent.
    """

    pop_size: int = 20
    founding: float = 0.2
    regional: float = 0.35
    requires = ("n_clusters", "centers", "align", "recombine")
    generational = False

    def __post_init__(self) -> None:
        require_count("pop_size", self.pop_size, 2)
        require_number("founding", self.founding, 1)
        require_number("regional", self.regional, 1)

    def start(self, problem: Any, rng: np.random.Generator) -> None:
        self.problem, self.rng = problem, rng
        self.brood = min(problem.batch_size or self.pop_size, self.pop_size)
        self.members: list[tuple[float, np.ndarray]] = []
        self.size = 0
        self.recombined: set[frozenset[float]] = set()

    def ask(self, progress: float) -> np.ndarray:
        if len(self.members) < 2 or (progress < self.founding and self.size < self.pop_size):
            self.size = min(self.size + self.brood, self.pop_size)
            return self.problem.sample(self.brood, self.rng)
        return np.array([self._child() for _ in range(self.brood)])

    def tell(self, candidates: np.ndarray, fitness: np.ndarray) -> None:
        for value, candidate in zip(fitness.tolist(), candidates, strict=True):
            if all(abs(value - other) > _TWINS * abs(value) for other, _ in self.members):
                self.members.append((value, candidate))
        self.members.sort(key=lambda member: member[0])
        del self.members[self.size :]

    def _child(self) -> np.ndarray:
        problem, rng, k = self.problem, self.rng, self.problem.n_clusters
        (value, one), (other_value, other) = (
            self.members[i] for i in rng.permutation(len(self.members))[:2]
        )
        pair = frozenset([value, other_value])
        if len(self.members) >= _FEWEST_TO_RECOMBINE and pair not in self.recombined:
            self.recombined.add(pair)
            if (child := problem.recombine(one, other, rng)) is not None:
                return child
        first, second = problem.centers(one), problem.centers(problem.align(other, one))
        if rng.random() < self.regional:
            gaps = ((first - first[rng.integers(k)]) ** 2).sum(axis=1)
            taken = gaps <= np.sort(gaps)[int(k * rng.uniform(0.2, 0.6))]
        else:
            taken = rng.random(k) < 0.5
        return np.where(taken[:, None], second, first).ravel()
