"""Optimizers that call the function from a loop of their own, as scipy's and mealpy's do."""

import inspect
import sys
import threading
from collections.abc import Callable
from importlib import import_module
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from metaseed.optimize.optimizer import Evaluator, Optimizer
from metaseed.optimize.problem import Problem, open_upper

_GIVEN = 4  # f, lower, upper and seed; the parameters after them are the optimizer's own


def from_loop(run: Callable[..., Any]) -> "Loop":
    """Make an `Optimizer` of `run(f, lower, upper, seed)`, which calls `f` itself.

    `f(x)` returns the value of one point, or the values of the rows of a matrix. When the budget
    is spent, `f` ends `run` with an exception that `except Exception` does not catch. If `run`
    returns sooner, it is called again with a new seed, which is below 2³². `f.max_evals` and
    `f.time_limit` are the budget, and `f.sample(m)` gives the problem's own first points.

    Examples
    --------
    >>> from scipy.optimize import dual_annealing
    >>> from metaseed import minimize
    >>> @from_loop
    ... def annealing(f, lower, upper, seed):
    ...     dual_annealing(f, list(zip(lower, upper)), rng=seed)
    >>> minimize(Problem(lambda x: (x[:, 0] - 1) ** 2, [-5], [5]), annealing, max_evals=99).n_evals
    99
    """
    return Loop(run, {})


class _Ended(BaseException):
    """Unwinds a loop whose run is over."""


class Loop(Optimizer):
    """What `from_loop` returns. Calling it with further parameters of `run` gives a variant."""

    def __init__(self, run: Callable[..., Any], parameters: dict[str, Any]) -> None:
        try:
            signature = inspect.signature(run)
            signature.bind_partial(*range(_GIVEN))
        except TypeError:
            raise ValueError(
                f"from_loop takes a function run(f, lower, upper, seed), not {run!r}."
            ) from None
        signature.bind_partial(*range(_GIVEN), **parameters)
        self.run, self.parameters = run, parameters
        self.__name__ = getattr(run, "__name__", type(run).__name__)
        self.__doc__ = run.__doc__

    def __call__(self, **parameters: Any) -> "Loop":
        return Loop(self.run, self.parameters | parameters)

    def __reduce__(self) -> tuple[Any, ...]:
        # As a decorator, `from_loop` takes the name by which pickle would look for `run`.
        module, name = getattr(self.run, "__module__", ""), self.__name__
        named = getattr(sys.modules.get(module), name, None)
        if isinstance(named, Loop) and named.run is self.run and _is_importable(module):
            return _imported, (module, name, self.parameters)
        return Loop, (self.run, self.parameters)

    def __repr__(self) -> str:
        return f"from_loop({self.__name__})"

    @property
    def __signature__(self) -> inspect.Signature:
        return inspect.Signature(list(inspect.signature(self.run).parameters.values())[_GIVEN:])

    def start(self, problem: Problem, rng: np.random.Generator) -> None:
        self.problem, self.rng = problem, rng

    def drive(self, evaluator: Evaluator) -> None:
        f = _Function(evaluator, self.problem, self.rng)
        while not f.ended:
            before, seed = f.calls, int(self.rng.integers(2**32))
            lower, upper = self.problem.lower.copy(), open_upper(self.problem)
            try:
                self.run(f, lower, upper, seed, **self.parameters)
            except (_Ended, Exception):
                if not f.ended:  # afterwards, it is only the loop's reaction to being ended
                    raise
            if f.calls == before:
                raise ValueError(f"{self.__name__} returned without calling f.")
        if f.error:
            raise f.error

    def ask(self, *_: Any, **__: Any) -> NoReturn:
        raise ValueError(f"{self!r} calls the function itself; run it with minimize.")

    tell = ask


def _is_importable(module: str) -> bool:
    """Whether another process would find it: not a script, nor a file that was loaded by path."""
    package = module.partition(".")[0]
    return package != "__main__" and any(each.find_spec(package, None) for each in sys.meta_path)


def _imported(module: str, name: str, parameters: dict[str, Any]) -> Loop:
    return Loop(getattr(import_module(module), name).run, parameters)


class _Function:
    """The `f` of one run. A loop may call it from several threads, and may copy it."""

    def __init__(self, evaluator: Evaluator, problem: Any, rng: np.random.Generator) -> None:
        self.max_evals, self.time_limit = problem.max_evals, problem.time_limit
        self.calls, self.ended = 0, False
        self.error: BaseException | None = None
        self._evaluator, self._problem, self._rng = evaluator, problem, rng
        self._lock = threading.Lock()

    def __deepcopy__(self, memo: Any) -> "_Function":
        return self

    def __reduce__(self) -> NoReturn:
        raise ValueError("f counts evaluations, so it cannot be sent to another process.")

    def sample(self, m: int) -> np.ndarray:
        return self._problem.sample(m, self._rng)

    def __call__(self, x: ArrayLike) -> Any:
        points = np.asarray(x, float)
        if points.ndim not in (1, 2) or points.shape[-1] != self._problem.dim or not points.size:
            raise ValueError(
                f"f takes points of {self._problem.dim} coordinates, not shape {points.shape}."
            )
        with self._lock:
            told = None
            if not self.ended:
                self.calls += 1
                try:
                    told = self._evaluator.evaluate(points if points.ndim == 2 else points[None])
                except BaseException as error:  # kept, because many loops swallow errors
                    self.error = error
            if told is None:
                self.ended = True
                raise _Ended
        return told[1] if points.ndim == 2 else float(told[1][0])
