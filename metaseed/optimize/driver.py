"""The loop between an optimizer and a problem: budget, bounds, NaN, best so far and history."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from time import perf_counter
from typing import Any, NamedTuple, cast

import numpy as np

from metaseed._memory import require_memory
from metaseed._random import as_generator
from metaseed.optimize.optimizer import Optimizer, require_members
from metaseed.optimize.problem import Problem, ProblemView, no_problem
from metaseed.optimize.registry import resolve_optimizer

HISTORY_DTYPE = np.dtype((np.record, [("n_evals", "i8"), ("seconds", "f8"), ("best", "f8")]))
# Improvements within 1% of one another in evaluations share an entry. A full history drops every
# second entry and doubles that spacing.
_HISTORY_SPACING = 1.01
_HISTORY_SIZE = 400


class State(NamedTuple):
    """What a callback sees of a run."""

    progress: float
    n_evals: int
    seconds: float
    fun: float
    x: np.ndarray


@dataclass(frozen=True, eq=False)
class Result:
    """The end of a run.

    Attributes
    ----------
    x, fun
        The best candidate and its value, which is infinite if no candidate had a value.
    n_evals, seconds
        What the run spent.
    history : record array with fields n_evals, seconds and best
        The improvements in order, thinned to about 400. The last is `fun`, after whatever the
        problem does to finish a run.
    """

    x: np.ndarray
    fun: float
    n_evals: int
    seconds: float
    history: np.recarray

    def __repr__(self) -> str:
        return f"Result(x={self.x!r}, fun={self.fun!r}, n_evals={self.n_evals})"


def minimize(
    problem: Problem,
    optimizer: Any = "gfpa",
    *,
    max_evals: int | None = None,
    time_limit: float | None = None,
    max_work: float | None = None,
    random_state: Any = None,
    callback: Callable[[State], bool | None] | None = None,
    count_late: bool = True,
) -> Result:
    """Search a problem until the first of the given budgets is spent.

    Parameters
    ----------
    problem : Problem
    optimizer : str, Optimizer or pymoo algorithm
        A registered name or an instance, which is copied and never changed.
    max_evals : int, optional
        Evaluations, to be spent exactly.
    time_limit : float, optional
        Seconds. The clock is read between calls of `problem.evaluate`.
    max_work : float, optional
        A limit on `problem.work`: unlike seconds, it gives the same run on every machine.
    random_state : int, Generator or RandomState, optional
    callback : callable, optional
        Called with a `State` after each call of `problem.evaluate`; True ends the run.
    count_late : bool
        Whether a call that ends after `time_limit` counts. The first call always does.

    Examples
    --------
    >>> bowl = Problem(lambda x: ((x - 1) ** 2).sum(axis=1), [-5, -5], [5, 5])
    >>> minimize(bowl, "pso", max_evals=3000, random_state=0).x.round(3)
    array([1., 1.])
    """
    if not isinstance(problem, Problem):
        raise ValueError(f"minimize takes a Problem, not {no_problem(problem)}")
    check_budget(max_evals, time_limit, max_work)
    search = resolve_optimizer(optimizer)
    require_members(search, problem)
    job = f"{type(search).__name__} on {problem.dim:,} variables"
    require_memory(search.needed_bytes(problem.dim), job)
    max_evals = int(max_evals) if max_evals else None
    problem = search.problem_to_search(problem, max_evals)
    search_rng, problem_rng = _generators(random_state)

    run = _Run(problem, _Box(problem, search), max_evals, time_limit, max_work, callback)
    if time_limit and not count_late:
        run.counts_until = time_limit
    problem.start(problem_rng)
    search.start(cast(Problem, ProblemView(problem, max_evals, time_limit)), search_rng)
    search.drive(run)
    return run.result()


def check_budget(max_evals: Any, time_limit: Any, max_work: Any = None) -> None:
    """Refuse a budget that would never end a run, or that is no amount at all."""
    if max_evals is None and time_limit is None and max_work is None:
        raise ValueError("Give a budget: max_evals, time_limit or max_work.")
    for name, value in ("max_evals", max_evals), ("time_limit", time_limit), ("max_work", max_work):
        if value is not None and not (isinstance(value, Real) and 0 < float(value) < math.inf):
            raise ValueError(f"{name} must be a finite number above 0, not {value!r}.")
    if max_evals is not None and max_evals != int(max_evals):
        raise ValueError(f"max_evals must be a whole number, not {max_evals!r}.")


def _generators(random_state: Any) -> tuple[np.random.Generator, np.random.Generator]:
    """Return one generator for the optimizer and one for the problem."""
    first = np.random.default_rng() if random_state is None else as_generator(random_state)
    return first, np.random.default_rng(first.bit_generator.random_raw())


class _Box:
    """Checks what an optimizer asks for, and brings it inside the bounds."""

    def __init__(self, problem: Problem, search: Optimizer) -> None:
        self.problem, self.asker = problem, type(search).__name__
        self.shape: tuple[int, ...] | None = None

    def clip(self, asked: Any) -> np.ndarray:
        shape = getattr(asked, "shape", None) or np.shape(asked)
        if shape != self.shape:
            self._fit(asked, shape)
        # Unlike numpy's clip, fmax and fmin also bring a NaN into the box.
        candidates = np.fmax(asked, self.lower, order="C")
        return np.fmin(candidates, self.upper, out=candidates)

    def _fit(self, asked: Any, shape: tuple[int, ...]) -> None:
        problem = self.problem
        if len(shape) != 2 or shape[1] != problem.dim or not shape[0]:
            got = "None" if asked is None else f"shape {shape}"
            raise ValueError(
                f"{self.asker}.ask must return an array of shape (m, {problem.dim}) with at least "
                f"one row, but it returned {got}."
            )
        # On short rows, broadcasting costs more than the comparison itself.
        rows = shape[0] if problem.dim < 256 else 1
        self.lower = problem.lower[None].repeat(rows, axis=0)
        self.upper = problem.upper[None].repeat(rows, axis=0)
        self.shape = shape


class _Run:
    """The budget spent, the best so far and the history of one run."""

    def __init__(
        self,
        problem: Problem,
        box: _Box,
        max_evals: int | None,
        time_limit: float | None,
        max_work: float | None,
        callback: Callable[[State], bool | None] | None,
    ) -> None:
        self.problem, self.box = problem, box
        self.max_evals = max_evals
        self.counts_until = math.inf
        self.time_limit = time_limit
        self.max_work = max_work
        self.callback = callback
        self.progress = 0.0
        self.n_evals = 0
        self.x = problem.lower
        self.fun = math.inf
        self.history: list[tuple[int, float, float]] = []
        self.entry_ends, self.spacing = 0.0, _HISTORY_SPACING
        self.began = perf_counter()

    def evaluate(self, asked: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        """Return what the optimizer is to be told, or None when the run is over."""
        candidates = self.box.clip(asked)
        if self.max_evals:
            candidates = candidates[: self.max_evals - self.n_evals]
        if len(candidates) <= (self.problem.batch_size or len(candidates)):
            return self._evaluate_slice(candidates)
        fitness = np.empty(len(candidates))
        done = 0
        while done < len(candidates):
            rows = slice(done, done + (self.problem.batch_size or len(candidates)))
            told = self._evaluate_slice(candidates[rows])
            if told is None:
                return None
            candidates[rows], fitness[rows] = told
            done = rows.stop
        return candidates, fitness

    def _evaluate_slice(self, asked: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        candidates, fitness = self.problem.evaluate(asked)
        fitness = np.fmin(fitness, math.inf)  # NaN becomes the worst fitness
        seconds = perf_counter() - self.began
        if seconds > self.counts_until and self.history:
            return None
        best = fitness.argmin()
        if fitness[best] < self.fun or not self.history:
            self.x, self.fun = candidates[best].copy(), float(fitness[best])
            self._record(self.n_evals + int(best) + 1, seconds)
        self.n_evals += len(asked)

        spent = self.n_evals / self.max_evals if self.max_evals else 0.0
        if self.time_limit:
            spent = max(spent, seconds / self.time_limit)
        if self.max_work:
            spent = max(spent, self.problem.work / self.max_work)
            if not spent:
                raise ValueError(
                    f"{self.problem.name} counts no work, so max_work would never end the run; "
                    "give max_evals or time_limit."
                )
        self.progress = min(spent, 1.0)
        if self.callback and self.callback(
            State(self.progress, self.n_evals, seconds, self.fun, self.x)
        ):
            return None
        return None if spent >= 1 else (candidates, fitness)

    def _record(self, n_evals: int, seconds: float) -> None:
        if n_evals < self.entry_ends:
            self.history.pop()
        else:
            if len(self.history) == _HISTORY_SIZE:
                del self.history[1::2]
                self.spacing **= 2
            self.entry_ends = n_evals * self.spacing
        self.history.append((n_evals, seconds, self.fun))

    def result(self) -> Result:
        x, fun = self.problem.finish(self.x, self.fun)
        if x is not self.x:
            self.history.append((self.n_evals, perf_counter() - self.began, fun))
        elif fun != self.fun:  # the same point, scored more precisely
            *earlier, found = self.history
            self.history = [*(entry for entry in earlier if entry[2] > fun), (*found[:2], fun)]
        history = np.array(self.history, HISTORY_DTYPE).view(np.recarray)
        return Result(x, fun, self.n_evals, perf_counter() - self.began, history)
