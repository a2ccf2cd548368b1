"""pymoo's algorithms as optimizers."""

import copy
import inspect
import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from metaseed.optimize.optimizer import Optimizer
from metaseed.optimize.parameters import require_count, require_number
from metaseed.optimize.problem import Problem, open_upper

_DE_VARIANTS = "DE/(rand|best|target-to-best)/(1|2)/(bin|exp|line|hypercube)"
_CMA_MATRICES = 6  # the covariance, its axes, and the copies that an update makes


class _Interruptible:
    """The generator behind pymoo's CMA-ES. Keeps the Ctrl-C that pymoo would take for its end."""

    def __init__(self, steps: Any) -> None:
        self.steps = steps
        self.interrupt: KeyboardInterrupt | None = None

    @property
    def gi_frame(self) -> Any:
        return self.steps.gi_frame  # pymoo's verbose output reads it

    def send(self, fitness: Any) -> Any:
        try:
            return self.steps.send(fitness)
        except KeyboardInterrupt as interrupt:
            self.interrupt = interrupt
            raise


def _has_own_sampling(algorithm: Any) -> bool:
    """Whether the user gave first points, or a way to draw them other than the class's default."""
    sampling = getattr(getattr(algorithm, "initialization", None), "sampling", None)
    usual = inspect.signature(type(algorithm)).parameters.get("sampling")
    if usual and usual.default not in (None, usual.empty):
        return type(sampling) is not type(usual.default)
    return isinstance(sampling, np.ndarray)


def _is_cma(algorithm: Any) -> bool:
    return any(base.__module__.endswith(".cmaes") for base in type(algorithm).__mro__)


class _Bridge(Optimizer):
    """Drives a pymoo algorithm, and begins a new one whenever it ends before the budget does."""

    def new_algorithm(self) -> Any:
        raise NotImplementedError

    def needed_bytes(self, dim: int) -> float:
        algorithm = self.new_algorithm()
        matrices = _CMA_MATRICES * 8.0 * dim * dim if _is_cma(algorithm) else 0.0
        return matrices + 96.0 * dim * (getattr(algorithm, "pop_size", None) or 1)

    def start(self, problem: Problem, rng: np.random.Generator) -> None:
        from pymoo.core.problem import Problem as Box

        self.problem, self.rng = problem, rng
        self.box = Box(n_var=problem.dim, n_obj=1, xl=problem.lower.copy(), xu=open_upper(problem))
        self.running: Any = None
        self.asked: Any = None

    def ask(self, progress: float) -> np.ndarray:
        self.asked = self.running.ask() if self.running and self.running.has_next() else None
        if self.asked is None or not np.size(self.asked):
            self._begin()
        self.individuals: Any = self.asked if isinstance(self.asked, np.ndarray) else [self.asked]
        return np.array([individual.X for individual in self.individuals])

    def tell(self, candidates: np.ndarray, fitness: np.ndarray) -> None:
        # pymoo takes differences and squares of fitness values, which infinity turns into NaN.
        values = np.nan_to_num(fitness, posinf=1e150, neginf=-1e150)[:, None]
        for individual, x, value in zip(self.individuals, candidates, values, strict=True):
            individual.X, individual.F = x.copy(), value
            individual.evaluated.update("FGH")
        self.running.evaluator.n_eval += len(values)
        self.running.tell(infills=self.asked)
        steps = getattr(self.running, "es", None)
        if inspect.isgenerator(steps):
            self.running.es = _Interruptible(steps)
        elif isinstance(steps, _Interruptible) and steps.interrupt:
            raise steps.interrupt

    def _begin(self) -> None:
        from pymoo.core.termination import NoTermination

        algorithm = self.running = self.new_algorithm()
        algorithm.setup(
            self.box, seed=int(self.rng.integers(1, 2**31)), termination=NoTermination()
        )
        if _is_cma(algorithm):
            self._isolate_cma(getattr(algorithm, "options", None) or algorithm.opts)
        self.asked = algorithm.ask()
        # A lone first point stays: DIRECT's is its geometry.
        if not _has_own_sampling(algorithm) and np.size(self.asked) > 1:
            self.asked.set("X", self.problem.sample(len(self.asked), self.rng))

    def _isolate_cma(self, options: dict[str, Any]) -> None:
        """Keep the cma package away from numpy's global generator."""
        from cma.sigma_adaptation import CMAAdaptSigmaCSA

        rng = self.rng
        options.update(seed=np.nan, randn=lambda *shape: rng.standard_normal(shape))
        options.setdefault("AdaptSigma", CMAAdaptSigmaCSA)  # the other rule draws from it too
        options.setdefault("maxstd", np.inf if self.problem.dim == 1 else None)


@dataclass(eq=False)
class PymooOptimizer(_Bridge):
    """Any single-objective pymoo algorithm, given as an instance that has not run yet."""

    algorithm: Any

    def __post_init__(self) -> None:
        if self.algorithm.is_initialized:
            raise ValueError(
                f"This {type(self.algorithm).__name__} has already run; give a new instance."
            )

    def new_algorithm(self) -> Any:
        return copy.deepcopy(self.algorithm)

    def ask(self, progress: float) -> np.ndarray:
        try:
            return super().ask(progress)
        except (TypeError, AttributeError) as error:  # pymoo never checks that a problem suits
            raise ValueError(
                f"{type(self.algorithm).__name__} failed ({error}); give an algorithm for one "
                "objective and real variables."
            ) from error


@dataclass(eq=False)
class DE(_Bridge):
    """Differential evolution, from pymoo.

    Unlike the textbook's, it also gives one trial in ten a polynomial mutation.

    Parameters
    ----------
    pop_size : int
    variant : str
        pymoo's name for the mutation and crossover.
    F, CR : float
        The weight of a difference, and the crossover rate.
    """

    pop_size: int = 30
    variant: str = "DE/rand/1/bin"
    F: float = 0.5
    CR: float = 0.9

    def __post_init__(self) -> None:
        require_count("pop_size", self.pop_size, 4)
        require_number("F", self.F)
        require_number("CR", self.CR, 1)
        if not re.fullmatch(_DE_VARIANTS, str(self.variant)):
            raise ValueError(f"variant must have the form {_DE_VARIANTS}, not {self.variant!r}.")

    def new_algorithm(self) -> Any:
        from pymoo.algorithms.soo.nonconvex import de

        # pymoo scales F in place, which fails on a whole number.
        return de.DE(pop_size=self.pop_size, variant=self.variant, F=float(self.F), CR=self.CR)


@dataclass(eq=False)
class GA(_Bridge):
    """Genetic algorithm with simulated binary crossover, from pymoo."""

    pop_size: int = 30

    def __post_init__(self) -> None:
        require_count("pop_size", self.pop_size, 2)

    def new_algorithm(self) -> Any:
        from pymoo.algorithms.soo.nonconvex import ga

        return ga.GA(pop_size=self.pop_size)


@dataclass(eq=False)
class CMAES(_Bridge):
    """Covariance matrix adaptation with restarts, from pymoo.

    Parameters
    ----------
    pop_size : int, optional
        By default 4 + 3 ln(dim).
    sigma : float
        The first step size, as a share of the box's width.
    """

    pop_size: int | None = None
    sigma: float = 0.1

    def __post_init__(self) -> None:
        if self.pop_size is not None:
            require_count("pop_size", self.pop_size, 3)
        require_number("sigma", self.sigma)
        if not self.sigma:
            raise ValueError("sigma must be above 0.")

    def new_algorithm(self) -> Any:
        from pymoo.algorithms.soo.nonconvex import cmaes

        return cmaes.CMAES(sigma=self.sigma, pop_size=self.pop_size)
