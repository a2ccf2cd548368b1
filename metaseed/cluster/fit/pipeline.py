"""The stages of a fit: choose a plan, reduce, search, lift, run Lloyd on all rows, and number."""

import itertools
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


@dataclass(frozen=True)
class Settings:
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


class _Optimum(NamedTuple):
    """Where Lloyd's algorithm ended, and the geometry as fitted there."""

    solution: Solution
    geometry: Geometry

    @property
    def value_to_beat(self) -> float:
        return self.geometry.objective(self.solution) * (1 - _ROUNDING)


def as_history(entries: Any) -> np.recarray:
    return np.array([tuple(entry) for entry in entries], _HISTORY).view(np.recarray)


class Pipeline:
    """One fit of k clusters. Rows of weight zero get a label, and have no other effect."""

    def __init__(
        self,
        rows: Rows,
        k: int,
        geometry: Geometry,
        settings: Settings,
        budget: Budget,
        rng: np.random.Generator,
    ) -> None:
        geometry = geometry.suited_to(rows)
        self._rows, self._k, self._geometry = rows, k, geometry
        self._settings, self._budget, self._rng = settings, budget, rng
        self._plans = plans_for(rows, k, geometry, budget)
        if settings.optimizer is None:
            self._plans = self._plans[-1:]  # k-means++ draws on the rows at full precision
        self._plan = self._plans[0]
        self._inits: list[ndarray] = []  # the starts that `init` supplied
        self._history: list[tuple[float, float]] = []
        self._bar = ProgressBar(bool(settings.verbose))

    def fit(self) -> Fit:
        with self._bar:
            optimizer = self._settings.optimizer
            best = self._best_restart() if optimizer is None else self._best_after_search()
            solution, geometry = self._numbered(*best)
        worse = solution.sse * (1 + _ROUNDING)
        history = [entry for entry in self._history if worse < entry[1] < np.inf]
        history.append((perf_counter() - self._budget.began, solution.sse))
        return Fit(solution, geometry, as_history(history))

    def centers(self) -> ndarray:
        """Centres only. The pass that labels all rows is left out if it would seldom move them."""
        searches = self._settings.optimizer is not None
        if searches and self._rows.n_rows > EXACT_UP_TO and self._plan.stopping().skip_last_update:
            with self._bar:
                centers = self._search(final_iterations=0).centers
            return self._geometry.as_centers(centers).astype(self._rows.dtype)
        return self.fit().solution.centers

    def resume(self, centers: ndarray) -> tuple[Solution, Geometry, ndarray]:
        """Lloyd's algorithm alone, from a fitted geometry; also the clusters' new order."""
        solution, geometry = self._converged(Start(centers, self._geometry))
        order = np.arange(self._k)
        if not is_array(self._settings.init):
            order = by_first_row(self._rows, solution, geometry)
        return *numbered(self._rows, solution, geometry, order)[:2], order

    def _best_after_search(self) -> _Optimum:
        best = self._better_of(None, self._search(self._plan.final_iterations))
        # The search saw a reduced problem. On all rows, a start of the user's may still be better.
        if not isinstance(self._settings.init, str) and not self._geometry.adaptive:
            for centers in self._inits:
                if self._geometry.sse(self._rows, centers) < best.value_to_beat:
                    best = self._better_of(best, Start(centers, self._geometry))
        return best

    def _search(self, final_iterations: int) -> Start:
        for plan in self._plans:
            self._plan, self._history = plan, []
            self._require_memory()
            if not (self._settings.plus_plus or self._inits):
                self._inits = [self._initial_centers() for _ in range(self._settings.start_count)]
            with suppress(Unresolved):
                return self._search_by_plan(final_iterations)
        raise AssertionError("The last plan always serves.")

    def _search_by_plan(self, final_iterations: int) -> Start:
        rng, count = self._rng, self._settings.start_count
        optimizer = self._settings.optimizer
        generational, began = resolve_optimizer(optimizer).generational, perf_counter()
        plan = self._plan.reduced(rng)
        budget = self._budget._replace(effort=plan.effort)
        if budget.timed and final_iterations:
            budget = budget.reserving(plan.pass_seconds(perf_counter() - began), final_iterations)
        first = np.array([*map(plan.project, self._inits)], float) if self._inits else count
        searching = budget.share(1 - plan.recovery)
        found = search(plan, optimizer, generational, first, searching, rng, self._report)
        return plan.recover(found, budget, rng)

    def _best_restart(self) -> _Optimum:
        """The best of `n_init` starts or, under a time limit, of as many as it allows."""
        self._require_memory()
        settings, budget, rng, began = self._settings, self._budget, self._rng, perf_counter()
        plan, best = self._plan, None
        if settings.plus_plus or self._geometry.adaptive:
            plan = plan.reduced(rng)
        if endless := budget.timed and not is_array(settings.init):
            budget = budget.reserving(plan.pass_seconds(perf_counter() - began), 1)
        for count in itertools.count(1):
            if settings.plus_plus:
                start = plan.lift(plan.greedy_seeds(self._k, budget, rng), budget)
            elif self._geometry.adaptive:
                start = plan.lift(plan.project(self._initial_centers()), budget)
            else:
                start = Start(self._initial_centers(), self._geometry)
            best = self._better_of(best, start)
            if not budget.seconds_left or (count == settings.start_count and not endless):
                break
        assert best is not None
        return best

    def _initial_centers(self) -> ndarray:
        init = self._settings.init
        rows = self._rows if is_array(init) else self._geometry.complete(self._rows)
        centers = initial_centers(init, rows, self._k, self._rng)
        return self._geometry.as_centers(centers)

    def _better_of(self, best: _Optimum | None, start: Start) -> _Optimum:
        """`best`, or the optimum that `start` converges to."""
        new = self._converged(start)
        self._record(new.solution.sse)
        if best is None or new.geometry.objective(new.solution) < best.value_to_beat:
            return new
        return best

    def _converged(self, start: Start) -> _Optimum:
        """Run Lloyd's algorithm on all rows."""
        settings, stopping = self._settings, DEFAULT_STOPPING
        if settings.tol is None and self._rows.n_rows > EXACT_UP_TO:
            factor = 1.0 if settings.optimizer is None else OVER_RELAXATION
            stopping = self._plan.stopping()._replace(over_relaxation=factor)
        stopping = stopping._replace(
            max_iter=settings.max_iter,
            tol=settings.tol or 0.0,
            deadline=self._budget.hard_deadline,
            min_iter=int(_NEGLIGIBLE_WORK / self._plan.pass_work()),
            callback=lambda n: self._bar(f"K-means, iteration {n}", n / settings.max_iter),
            verbose=bool(settings.verbose) and settings.verbose != "bar",
        )
        return _Optimum(*start.geometry.converge(self._rows, start.centers, stopping))

    def _numbered(self, solution: Solution, geometry: Geometry) -> tuple[Solution, Geometry]:
        """Number clusters as an array `init` has them, or else by their first rows."""
        rows, init = self._rows, self._settings.init
        while True:
            if not is_array(init):
                order = by_first_row(rows, solution, geometry)
            elif self._settings.optimizer is None and not geometry.adaptive:
                order = np.arange(self._k)
            else:
                order = geometry.matched(self._initial_centers(), solution.centers)
            solution, geometry, relabelled = numbered(rows, solution, geometry, order)
            if not (relabelled and solution.converged and rows.n_rows <= EXACT_UP_TO):
                return solution, geometry
            # A relabelled row moves two means. That lowers the SSE, so this loop ends.
            further = self._converged(Start(solution.centers, geometry))
            if not further.solution.sse < solution.sse:
                return solution, geometry
            solution, geometry = further

    def _require_memory(self) -> None:
        n, d = self._rows.n_rows, self._rows.n_features
        job = f"Fitting {self._k:,} clusters to {n:,} rows of {d:,} features"
        require_memory(self._plan.needed_bytes(), job)

    def _report(self, state: State) -> None:
        self._record(state.fun)
        self._bar("Searching", state.progress)

    def _record(self, sse: float) -> None:
        # While the distance is being learnt, SSEs cannot be compared.
        if not self._geometry.adaptive and (not self._history or sse < self._history[-1][1]):
            self._history.append((perf_counter() - self._budget.began, sse))
