"""The stages of a fit: choose a plan, reduce, search, lift, run Lloyd on all rows, and number."""

import itertools
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from metaseed._memory import require_memory
from metaseed._progress import ProgressBar
from metaseed.cluster.fit.budget import Budget
from metaseed.cluster.fit.numbering import by_first_row, numbered
from metaseed.cluster.fit.plans.base import Start
from metaseed.cluster.fit.plans.by_geometry import plans_for
from metaseed.cluster.fit.search import search
from metaseed.cluster.fit.starts import initial_centers, is_array
from metaseed.engine.geometry.euclidean import Geometry
from metaseed.engine.lloyd.loop import DEFAULT_STOPPING, Solution
from metaseed.engine.refine.constants import OVER_RELAXATION
from metaseed.engine.refine.refiner import Unresolved
from metaseed.engine.rows.dense import Rows
from metaseed.optimize import State, resolve_optimizer

EXACT_UP_TO = 10_000  # rows; more may stop short of a fixed point
_NEGLIGIBLE_WORK = 5e6  # of the final Lloyd iterations, which no time limit cuts
_ROUNDING = 1e-12  # objectives that differ by less than this fraction are equal
_HISTORY = np.dtype((np.record, [("seconds", "f8"), ("sse", "f8")]))


class Settings(NamedTuple):
    """The parameters of `KMeans` that steer the pipeline."""

    optimizer: Any
    init: Any = "k-means++"
    n_init: int | str = "auto"
    max_iter: int = 300
    tol: float | None = None
    verbose: int | str = 0

    @property
    def plus_plus(self) -> bool:
        return isinstance(self.init, str) and self.init == "k-means++"

    @property
    def start_count(self) -> int:
        if is_array(self.init):
            return 1
        if self.n_init == "auto":
            return 1 if self.plus_plus or self.optimizer is not None else 10
        return int(self.n_init)


class Fit(NamedTuple):
    solution: Solution
    geometry: Geometry
    history: np.recarray  # seconds and sse


def as_history(entries: Any) -> np.recarray:
    return np.array([tuple(entry) for entry in entries], _HISTORY).view(np.recarray)


@dataclass
class Pipeline:
    """One fit of k clusters. Rows of weight zero get a label, and have no other effect."""

    rows: Rows
    k: int
    geometry: Geometry
    settings: Settings
    budget: Budget
    rng: np.random.Generator

    def __post_init__(self) -> None:
        self.geometry = self.geometry.suited_to(self.rows)
        self._plans = plans_for(self.rows, self.k, self.geometry, self.budget)
        if self.settings.optimizer is None:
            self._plans = self._plans[-1:]  # k-means++ draws on the rows at full precision
        self._plan = self._plans[0]
        self._inits: list[ndarray] = []  # the starts that `init` supplied
        self._best: Any = None  # the best solution so far, and the geometry as fitted there
        self._value_to_beat = np.inf
        self._history: list[tuple[float, float]] = []
        self._bar = ProgressBar(bool(self.settings.verbose))

    def fit(self) -> Fit:
        with self._bar:
            for start in self._restarts() if self.settings.optimizer is None else self._searched():
                self._try(start)
            solution, geometry = self._numbered(*self._best)
        worse = solution.sse * (1 + _ROUNDING)
        history = [entry for entry in self._history if worse < entry[1] < np.inf]
        history.append((perf_counter() - self.budget.began, solution.sse))
        return Fit(solution, geometry, as_history(history))

    def centers(self) -> ndarray:
        """Centres only. The pass that labels all rows is left out if it would seldom move them."""
        searches = self.settings.optimizer is not None
        if searches and self.rows.n_rows > EXACT_UP_TO and self._plan.stopping().skip_last_update:
            with self._bar:
                centers = self._search(final_iterations=0).centers
            return self.geometry.as_centers(centers).astype(self.rows.dtype)
        return self.fit().solution.centers

    def resume(self, centers: ndarray) -> tuple[Solution, Geometry, ndarray]:
        """Lloyd's algorithm alone, from a fitted geometry; also the clusters' new order."""
        solution, geometry = self._converged(Start(centers, self.geometry))
        order = np.arange(self.k)
        if not is_array(self.settings.init):
            order = by_first_row(self.rows, solution, geometry)
        return *numbered(self.rows, solution, geometry, order)[:2], order

    def _searched(self) -> Iterator[Start]:
        """The search's result, and then any start of the user's that is better on all rows."""
        yield self._search(self._plan.final_iterations)
        if not isinstance(self.settings.init, str) and not self.geometry.adaptive:
            for centers in self._inits:
                if self.geometry.sse(self.rows, centers) < self._value_to_beat:
                    yield Start(centers, self.geometry)

    def _search(self, final_iterations: int) -> Start:
        for plan in self._plans:
            self._plan, self._history = plan, []
            self._require_memory()
            if not (self.settings.plus_plus or self._inits):
                self._inits = [self._initial_centers() for _ in range(self.settings.start_count)]
            with suppress(Unresolved):
                return self._search_by_plan(final_iterations)
        raise AssertionError("The last plan always serves.")

    def _search_by_plan(self, final_iterations: int) -> Start:
        rng, count, optimizer = self.rng, self.settings.start_count, self.settings.optimizer
        generational, began = resolve_optimizer(optimizer).generational, perf_counter()
        plan = self._plan.reduced(rng)
        budget = self.budget._replace(effort=plan.effort)
        if budget.timed and final_iterations:
            budget = budget.reserving(plan.pass_seconds(perf_counter() - began), final_iterations)
        first = np.array([*map(plan.project, self._inits)], float) if self._inits else count
        searching = budget.share(1 - plan.recovery)
        found = search(plan, optimizer, generational, first, searching, rng, self._report)
        return plan.recover(found, budget, rng)

    def _restarts(self) -> Iterator[Start]:
        """`n_init` starts or, under a time limit, as many as it allows."""
        self._require_memory()
        settings, budget, plan, began = self.settings, self.budget, self._plan, perf_counter()
        if settings.plus_plus or self.geometry.adaptive:
            plan = plan.reduced(self.rng)
        if endless := budget.timed and not is_array(settings.init):
            budget = budget.reserving(plan.pass_seconds(perf_counter() - began), 1)
        for _ in itertools.count() if endless else range(settings.start_count):
            if settings.plus_plus:
                yield plan.lift(plan.greedy_seeds(self.k, budget, self.rng), budget)
            elif self.geometry.adaptive:
                yield plan.lift(plan.project(self._initial_centers()), budget)
            else:
                yield Start(self._initial_centers(), self.geometry)
            if not budget.seconds_left:
                return

    def _initial_centers(self) -> ndarray:
        init = self.settings.init
        rows = self.rows if is_array(init) else self.geometry.complete(self.rows)
        return self.geometry.as_centers(initial_centers(init, rows, self.k, self.rng))

    def _try(self, start: Start) -> None:
        """Converge from `start`, and keep the result if it is the best so far."""
        solution, geometry = self._converged(start)
        self._record(solution.sse)
        if (value := geometry.objective(solution)) < self._value_to_beat or self._best is None:
            self._best, self._value_to_beat = (solution, geometry), value * (1 - _ROUNDING)

    def _converged(self, start: Start) -> tuple[Solution, Geometry]:
        """Run Lloyd's algorithm on all rows."""
        settings, stopping = self.settings, DEFAULT_STOPPING
        if settings.tol is None and self.rows.n_rows > EXACT_UP_TO:
            factor = 1.0 if settings.optimizer is None else OVER_RELAXATION
            stopping = self._plan.stopping()._replace(over_relaxation=factor)
        stopping = stopping._replace(
            max_iter=settings.max_iter,
            tol=settings.tol or 0.0,
            deadline=self.budget.hard_deadline,
            min_iter=int(_NEGLIGIBLE_WORK / self._plan.pass_work()),
            callback=lambda n: self._bar(f"K-means, iteration {n}", n / settings.max_iter),
            verbose=bool(settings.verbose) and settings.verbose != "bar",
        )
        return start.geometry.converge(self.rows, start.centers, stopping)

    def _numbered(self, solution: Solution, geometry: Geometry) -> tuple[Solution, Geometry]:
        """Number clusters as an array `init` has them, or else by their first rows."""
        rows, init = self.rows, self.settings.init
        while True:
            if not is_array(init):
                order = by_first_row(rows, solution, geometry)
            elif self.settings.optimizer is None and not geometry.adaptive:
                order = np.arange(self.k)
            else:
                order = geometry.matched(self._initial_centers(), solution.centers)
            solution, geometry, relabelled = numbered(rows, solution, geometry, order)
            if not (relabelled and solution.converged and rows.n_rows <= EXACT_UP_TO):
                return solution, geometry
            # A relabelled row moves two means. That lowers the SSE, so this loop ends.
            further, refitted = self._converged(Start(solution.centers, geometry))
            if not further.sse < solution.sse:
                return solution, geometry
            solution, geometry = further, refitted

    def _require_memory(self) -> None:
        n, d = self.rows.n_rows, self.rows.n_features
        job = f"Fitting {self.k:,} clusters to {n:,} rows of {d:,} features"
        require_memory(self._plan.needed_bytes(), job)

    def _report(self, state: State) -> None:
        self._record(state.fun)
        self._bar("Searching", state.progress)

    def _record(self, sse: float) -> None:
        # While the distance is being learnt, SSEs cannot be compared.
        if not self.geometry.adaptive and (not self._history or sse < self._history[-1][1]):
            self._history.append((perf_counter() - self.budget.began, sse))
