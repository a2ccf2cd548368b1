"""One run of one optimizer on one problem."""

import hashlib
import json
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from metaseed.optimize import Optimizer, Problem, Result, State, minimize
from metaseed.optimize.conformance import describe_error
from metaseed.optimize.driver import HISTORY_DTYPE
from metaseed.study.controls import is_clustering

CLASS_SCORES = "accuracy", "ari", "nmi"


class Task(NamedTuple):
    """A run that is to be made."""

    optimizer: str
    problem: str
    seed: int


class Run(NamedTuple):
    """A run that has ended. If it failed, `error` says why and `best` is infinite.

    On a clustering problem with `labels`, it also has its centres and their agreement with those.
    """

    optimizer: str
    problem: str
    seed: int
    best: float
    n_evals: int
    seconds: float
    error: str
    history: np.ndarray
    accuracy: float | None = None
    ari: float | None = None
    nmi: float | None = None
    centers: np.ndarray | None = None

    @property
    def class_scores(self) -> list[float]:
        return [getattr(self, score) for score in CLASS_SCORES]

    @property
    def task(self) -> Task:
        return Task(self.optimizer, self.problem, self.seed)

    @classmethod
    def failed(cls, task: Task, error: str, n_evals: int = 0, seconds: float = 0.0) -> "Run":
        return cls(*task, math.inf, n_evals, seconds, error, np.empty(0, HISTORY_DTYPE))


def child_seed(seed: int, optimizer: str, problem: str, number: int) -> int:
    """Return a run's own seed, which does not depend on what else the study holds."""
    digest = hashlib.sha256(json.dumps([seed, optimizer, problem, number]).encode()).digest()
    return int.from_bytes(digest[:6])  # a spreadsheet keeps 15 digits


@dataclass
class Experiment:
    """The optimizers, the problems and the budget: all that a worker needs to make any run."""

    optimizers: dict[str, Optimizer]
    problems: dict[str, Problem]
    max_evals: int | None
    time_limit: float | None
    warmed: set[tuple[str, str]] = field(default_factory=set)

    def run(self, task: Task, give_up_at: float = math.inf) -> Run | None:
        """Make a run. Return None if it is still going when the clock reaches `give_up_at`."""
        counted: State | None = None
        given_up = False

        def watch(state: State) -> bool:
            nonlocal counted, given_up
            counted, given_up = state, perf_counter() > give_up_at
            return given_up

        try:
            self._warm_up(task)
            result = self._minimize(task, self.max_evals, watch)
            scores = _against_classes(self.problems[task.problem], result.x)
        except (Exception, SystemExit) as error:
            spent = (counted.n_evals, counted.seconds) if counted else ()
            return Run.failed(task, describe_error(error), *spent)
        if given_up or counted is None:
            return None
        seconds = counted.seconds if self.time_limit else result.seconds
        history = result.history.view(np.ndarray)
        return Run(*task, result.fun, result.n_evals, seconds, "", history, *scores)

    def _warm_up(self, task: Task) -> None:
        """Keep imports and compilation out of the first timed run in each process."""
        if self.time_limit and task[:2] not in self.warmed:
            self.warmed.add(task[:2])
            for max_evals in 1, 100:
                self._minimize(task, max_evals)

    def _minimize(
        self, task: Task, max_evals: int | None, callback: Callable[[State], bool] | None = None
    ) -> Result:
        return minimize(
            self.problems[task.problem],
            self.optimizers[task.optimizer],
            max_evals=max_evals,
            time_limit=self.time_limit,
            random_state=task.seed,
            callback=callback,
            count_late=False,  # or large batches would gain
        )


def _against_classes(problem: Any, x: np.ndarray) -> tuple[Any, ...]:
    if not is_clustering(problem) or problem.labels is None:
        return ()
    return *problem.class_scores(x), problem.centers(x)
