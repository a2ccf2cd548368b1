"""A fit, in one line: plan, reduce, search, lift, converge on all rows, and number."""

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
from metaseed.cluster.fit.plans.by_geometry import plans_for
from metaseed.cluster.fit.reduction import Start
from metaseed.cluster.fit.search import search
from metaseed.cluster.fit.starts import initial_centers, is_array
from metaseed.engine.geometry.euclidean import Geometry
from metaseed.engine.lloyd.loop import Solution
from metaseed.engine.refine.refiner import Unresolved
from metaseed.engine.rows.dense import Rows
from metaseed.optimize import State, resolve_optimizer

EXACT_UP_TO = 10_000  # rows; more may stop short of a fixed point
_STRIDE = 1.6  # see `lloyd`
_INSTANT = 5e6  # work of the last stage that no time limit cuts
_HISTORY = np.dtype((np.record, [("seconds", "f8"), ("sse", "f8")]))


@dataclass(frozen=True)
class Settings:
    """As in `KMeans`."""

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
        self._given: list[ndarray] = []
        self._history: list[tuple[float, float]] = []
        self._bar = ProgressBar(bool(settings.verbose))

    def fit(self) -> Fit:
        with self._bar:
            starts = self._restarts() if self._settings.optimizer is None else self._searched()
            solution, geometry = self._numbered(*self._best_from(starts))
        history = [entry for entry in self._history if solution.sse < entry[1] < np.inf]
        history.append((perf_counter() - self._budget.began, solution.sse))
        return Fit(solution, geometry, as_history(history))

    def centers(self) -> ndarray:
        """Centres without the final labelling pass, where that would outlast the search."""
        if self._plan.stopping().get("lazy") and self._plan.rows.n_rows > EXACT_UP_TO:
            with self._bar:
                centers = self._search(last_passes=0).centers
            return self._geometry.as_centers(centers).astype(self._rows.dtype)
        return self.fit().solution.centers

    def resume(self, centers: ndarray) -> tuple[Solution, Geometry, ndarray]:
        """The last stage alone, from a fitted geometry; also the clusters' new order."""
        solution, geometry = self._converged(Start(centers, self._geometry))
        order = np.arange(self._k)
        if not is_array(self._settings.init):
            order = by_first_row(self._rows, solution, geometry)
        return *numbered(self._rows, solution, geometry, order)[:2], order

    def _searched(self) -> Iterator[Start]:
        yield self._search(self._plan.last_passes)
        # The search saw a reduction. On all rows, a start of the user's may still be better.
        if not isinstance(self._settings.init, str) and not self._geometry.adaptive:
            for centers in self._given:
                if self._geometry.sse(self._rows, centers) < self._least * (1 - 1e-12):
                    yield Start(centers, self._geometry)

    def _search(self, last_passes: int) -> Start:
        for plan in self._plans:
            self._plan, self._history = plan, []
            self._require_memory()
            if not (self._settings.plus_plus or self._given):
                self._given = [self._initial_centers() for _ in range(self._settings.start_count)]
            with suppress(Unresolved):
                return self._search_by_plan(last_passes)
        raise AssertionError("The last plan always serves.")

    def _search_by_plan(self, last_passes: int) -> Start:
        plan, rng, count = self._plan, self._rng, self._settings.start_count
        optimizer, began = resolve_optimizer(self._settings.optimizer), perf_counter()
        reduction = plan.reduce(rng)
        budget = self._budget._replace(effort=plan.effort)
        if budget.timed and last_passes:
            budget = budget.less_passes(plan.pass_seconds(perf_counter() - began), last_passes)
        first = np.array([*map(reduction.project, self._given)], float) if self._given else count
        searching = budget.share(1 - plan.recovery)
        found = search(plan, reduction.refiner, optimizer, first, searching, rng, self._report)
        return reduction.recover(found, budget, rng)

    def _restarts(self) -> Iterator[Start]:
        """`n_init` starts, or under a time limit as many as it allows."""
        self._require_memory()
        settings, budget, rng, began = self._settings, self._budget, self._rng, perf_counter()
        if settings.plus_plus or self._geometry.adaptive:
            reduction = self._plan.reduce(rng)
        if endless := budget.timed and not is_array(settings.init):
            budget = budget.less_passes(self._plan.pass_seconds(perf_counter() - began), 1)
        for done in itertools.count() if endless else range(settings.start_count):
            if done and not budget.left:
                return
            if settings.plus_plus:
                yield reduction.lift(reduction.greedy_seeds(self._k, budget, rng), budget)
            elif self._geometry.adaptive:
                yield reduction.lift(reduction.project(self._initial_centers()), budget)
            else:
                yield Start(self._initial_centers(), self._geometry)

    def _initial_centers(self) -> ndarray:
        init = self._settings.init
        rows = self._rows if is_array(init) else self._geometry.complete(self._rows)
        centers = initial_centers(init, rows, self._k, self._rng)
        return self._geometry.as_centers(centers)

    def _best_from(self, starts: Iterator[Start]) -> tuple[Solution, Geometry]:
        best, self._least = None, np.inf
        for start in starts:
            solution, geometry = self._converged(start)
            self._record(solution.sse)
            if best is None or geometry.objective(solution) < self._least * (1 - 1e-12):
                best, self._least = (solution, geometry), geometry.objective(solution)
        assert best is not None
        return best

    def _converged(self, start: Start) -> tuple[Solution, Geometry]:
        """Lloyd on all rows, under the settings' rule for stopping."""
        settings, rows, shortcuts = self._settings, self._rows, {}
        if settings.tol is None and rows.n_rows > EXACT_UP_TO:
            stride = 1.0 if settings.optimizer is None else _STRIDE
            shortcuts = self._plan.stopping() | {"stride": stride}
        return start.geometry.converge(
            rows,
            start.centers,
            max_iter=settings.max_iter,
            tol=settings.tol or 0.0,
            deadline=self._budget.last_moment,
            least_passes=int(_INSTANT / self._plan.pass_work()),
            verbose=bool(settings.verbose) and settings.verbose != "bar",
            on_pass=lambda n: self._bar(f"K-means, pass {n}", n / settings.max_iter),
            **shortcuts,
        )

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
            solution, geometry, untied = numbered(rows, solution, geometry, order)
            if not (untied and solution.converged and rows.n_rows <= EXACT_UP_TO):
                return solution, geometry
            # A row that changed sides moves two means. That lowers the SSE, so this loop ends.
            further, shaped = self._converged(Start(solution.centers, geometry))
            if not further.sse < solution.sse:
                return solution, geometry
            solution, geometry = further, shaped

    def _require_memory(self) -> None:
        n, d = self._rows.n_rows, self._rows.n_features
        job = f"Fitting {self._k:,} clusters to {n:,} rows of {d:,} features"
        require_memory(self._plan.needed_bytes(), job)

    def _report(self, state: State) -> None:
        self._record(state.fun)
        self._bar("Searching", state.progress)

    def _record(self, sse: float) -> None:
        # Under a distance that is being learnt, one SSE cannot be set beside another.
        if not self._geometry.adaptive and (not self._history or sse < self._history[-1][1]):
            self._history.append((perf_counter() - self._budget.began, sse))
