"""Flower pollination with Gaussian noise on the best flower, as GFPA-Kmeans has it."""

from dataclasses import dataclass

import numpy as np

from metaseed import Problem
from metaseed.optimize import require_count, require_number
from metaseed_plugins.fpa import FPA


@dataclass(eq=False)
class GFPA(FPA):
    """Flower pollination that perturbs the best flower with Gaussian noise when it stalls.

    The perturbed flower costs one evaluation, and replaces the best only if it is better.
    The paper's form is ``GFPA(toward_best=False, redraw=0, relative=False)``. It prints no γ: its
    equation reads as 1, and Yang's program, which it builds on, has 0.01.

    Parameters
    ----------
    pop_size, p, gamma, toward_best, redraw
        As in `FPA`.
    noise : float
        The standard deviation of the noise on each coordinate.
    relative : bool
        Whether `noise` is a share of the box's width, or in the problem's own units.
    patience : int
        Generations without a better best that make a stall.
    """

    noise: float = 0.1
    relative: bool = True
    patience: int = 5

    def __post_init__(self) -> None:
        super().__post_init__()
        require_number("noise", self.noise)
        require_count("patience", self.patience, 1)

    def start(self, problem: Problem, rng: np.random.Generator) -> None:
        super().start(problem, rng)
        self.deviation = self.noise * (problem.upper - problem.lower if self.relative else 1.0)
        self.record = np.inf
        self.stalled = 0

    def ask(self, progress: float) -> np.ndarray:
        if self.stalled < self.patience:
            return super().ask(progress)
        best = self.flowers[self.fitness.argmin()]
        return best + self.deviation * self.rng.standard_normal((1, len(best)))

    def tell(self, candidates: np.ndarray, fitness: np.ndarray) -> None:
        if self.stalled < self.patience:
            super().tell(candidates, fitness)
            least = self.fitness.min()
            self.stalled = 0 if least < self.record else self.stalled + 1
            self.record = least
            return
        self.stalled = 0
        if fitness[0] < self.record:
            best = self.fitness.argmin()
            self.flowers[best] = candidates[0]
            self.fitness[best] = self.record = fitness[0]
