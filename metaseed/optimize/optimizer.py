"""The three methods that make an optimizer."""

from abc import ABC, abstractmethod
from typing import ClassVar, Protocol

import numpy as np

from metaseed.optimize.problem import Problem


class Evaluator(Protocol):
    """The driver's side of a run."""

    progress: float

    def evaluate(self, asked: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        """Return what the optimizer is to be told, or None when the run is over."""


class Optimizer(ABC):
    """A search that proposes whole arrays of candidates and is told their fitness.

    The driver owns the budget, the bounds, NaN, the best so far and the clock. Each run works on
    a private copy of the optimizer: `__init__` stores parameters and `start` makes the state.

    Attributes
    ----------
    requires : tuple of str
        Members that the problem must have beyond those of `Problem`, such as `n_clusters`.
    generational : bool
        Whether it needs whole generations to learn anything. A fit then gives it a count of
        candidates. One that can do with any number, down to one, gets an amount of work instead.
    """

    requires: tuple[str, ...] = ()
    generational: bool = True
    registered_name: ClassVar[str]

    @abstractmethod
    def start(self, problem: Problem, rng: np.random.Generator) -> None:
        """Begin a run. Draw all randomness from `rng`, and first points from `problem.sample`.

        `problem.max_evals` and `problem.time_limit` are the run's budget, or None.
        """

    @abstractmethod
    def ask(self, progress: float) -> np.ndarray:
        """Return candidates of shape (m, dim). `progress` is the share of the budget spent."""

    @abstractmethod
    def tell(self, candidates: np.ndarray, fitness: np.ndarray) -> None:
        """Take the candidates last asked for, row for row, and their fitness (lower is better).

        Keep these candidates, not the ones proposed: they were clipped to the box, and the
        problem may have improved them. NaN arrives as infinity. Both arrays are yours to keep.
        """

    def needed_bytes(self, dim: int) -> float:
        """The memory for a run on `dim` variables, by default that of a few populations."""
        return 48.0 * dim * (getattr(self, "pop_size", None) or 1) * self.generational

    def drive(self, evaluator: Evaluator) -> None:
        """Ask and tell until the run is over. `from_loop` puts another's loop in its place."""
        while told := evaluator.evaluate(self.ask(evaluator.progress)):
            self.tell(*told)

    def problem_to_search(self, problem: Problem, max_evals: int | None) -> Problem:
        """Return the problem. A control that must do without its refinement returns a stand-in."""
        return problem


def missing_members(optimizer: Optimizer, problem: Problem) -> list[str]:
    """Return what the optimizer requires and the problem lacks."""
    return [member for member in optimizer.requires if not hasattr(problem, member)]


def require_members(optimizer: Optimizer, problem: Problem) -> None:
    """Refuse a problem that lacks something that the optimizer requires."""
    if missing := missing_members(optimizer, problem):
        raise ValueError(
            f"{type(optimizer).__name__} cannot search {problem.name}: it needs a problem that has "
            f"{', '.join(missing)}."
        )
