"""Searches that never read a fitness, which any optimizer has to beat."""

from dataclasses import dataclass

import numpy as np

from metaseed.optimize.optimizer import Optimizer
from metaseed.optimize.parameters import require_count
from metaseed.optimize.problem import Problem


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


class Resubmit(Optimizer):
    """Hands back its one candidate again and again, so all progress is the problem's own."""

    generational = False

    def start(self, problem: Problem, rng: np.random.Generator) -> None:
        self.candidate = problem.sample(1, rng)

    def ask(self, progress: float) -> np.ndarray:
        return self.candidate

    def tell(self, candidates: np.ndarray, fitness: np.ndarray) -> None:
        self.candidate = candidates
