"""The stage that every estimator shares: an optimizer searches the centres, and Lloyd finishes."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from metaseed._progress import ProgressBar
from metaseed.cluster.fit import wide
from metaseed.cluster.fit.budget import EFFORTS, Effort, effort_for
from metaseed.cluster.fit.footprint import check_memory
from metaseed.cluster.fit.search import search_centers
from metaseed.cluster.fit.starts import initial_centers, is_array
from metaseed.engine.lloyd.loop import Solution, Step, lloyd
from metaseed.engine.reduce import row_space as span
from metaseed.engine.refine.matching import match_centers
from metaseed.engine.refine.tiles import TileRefiner
from metaseed.engine.rows.dense import Rows

_EXACT_UP_TO = 10_000  # rows; more may stop short of a fixed point
_HISTORY = np.dtype((np.record, [("seconds", "f8"), ("sse", "f8")]))


class Outcome(NamedTuple):
    solution: Solution
    history: np.recarray  # seconds and sse


def as_history(entries: list[tuple[float, float]]) -> np.recarray:
    return np.array(entries, _HISTORY).view(np.recarray)


@dataclass(frozen=True)
class Stage:
    """The settings of a fit, named as in `KMeans`, and its replaceable assignment step."""

    optimizer: Any = "memetic"
    effort: str = "balanced"
    time_limit: float | None = None
    init: Any = "k-means++"
    n_init: int | str = "auto"
    max_iter: int = 300
    tol: float | None = None
    verbose: int | str = 0
    step: Callable[[Rows, ndarray], Step] | None = None  # by default, the rows' own

    def run(self, rows: Rows, k: int, rng: np.random.Generator) -> Outcome:
        """Cluster the rows. Rows of weight zero get a label and have no other effect."""
        began = perf_counter()
        deadline = began + (self.time_limit or np.inf)
        history: list[tuple[float, float]] = []

        def record(sse: float) -> None:
            if not history or sse < history[-1][1]:
                history.append((perf_counter() - began, sse))

        def report(sse: float | None, progress: float) -> None:
            if sse is not None:
                record(sse)
            bar("Searching", progress)

        size = self._effort(rows, k).summary_size(k, rows.search_features(k))
        check_memory(rows, k, None if self._is_wide(rows, k) else size)
        with ProgressBar(bool(self.verbose)) as bar:
            starts: Iterable[ndarray]
            if self.optimizer is None:
                starts = self._plain_starts(rows, k, rng)
            else:
                starts = [self._searched_start(rows, k, rng, deadline, report)]
            best = None
            for centers in starts:
                solution = self.finish(rows, centers, bar)
                record(solution.sse)
                if best is None or solution.sse < best.sse * (1 - 1e-12):
                    best = solution
                if perf_counter() > deadline:
                    break
        assert best is not None
        best = self._untied(rows, self._numbered(rows, best))
        history = [entry for entry in history if entry[1] > best.sse]
        history.append((perf_counter() - began, best.sse))
        return Outcome(best, as_history(history))

    def seeds(self, rows: Rows, k: int, rng: np.random.Generator) -> ndarray | None:
        """Centres alone, where the search sees the rows themselves and labels cost more than it."""
        if not self._is_wide(rows, k):
            return None
        check_memory(rows, k, None)
        deadline = perf_counter() + (self.time_limit or np.inf)
        found = self._searched_start(rows, k, rng, deadline, lambda sse, progress: None)
        return rows.as_centers(found).astype(rows.dtype)

    def finish(self, rows: Rows, centers: ndarray, bar: ProgressBar | None = None) -> Solution:
        """Lloyd on all rows, under this stage's rule for stopping."""
        centers = rows.as_centers(centers).astype(rows.dtype)
        return lloyd(
            self.step(rows, centers) if self.step else rows.step(centers),
            centers,
            max_iter=self.max_iter,
            tol=self.tol * rows.mean_variance() if self.tol else 0.0,
            verbose=bool(self.verbose) and self.verbose != "bar",
            on_pass=None if bar is None else lambda n: bar(f"K-means, pass {n}", n / self.max_iter),
            **self._shortcuts(rows, len(centers)),
        )

    def workspace(self, rows: Rows, k: int, rng: np.random.Generator) -> TileRefiner:
        """The rows, or a summary of them large enough for k clusters, ready for searching."""
        size = self._effort(rows, k).summary_size(k, rows.search_features(k))
        return TileRefiner(rows.summary(size, rng, k), rows.threads)

    def _effort(self, rows: Rows, k: int) -> Effort:
        if self.time_limit is None:
            return EFFORTS[self.effort]
        return effort_for(self.time_limit, rows.n_rows, rows.search_features(k), k)

    def may_stop_short(self, rows: Rows) -> bool:
        """Whether the last stage may end before a fixed point, once passes no longer pay."""
        return self.tol is None and rows.n_rows > _EXACT_UP_TO

    def _shortcuts(self, rows: Rows, k: int) -> dict[str, Any]:
        """The options of `lloyd` by which many rows may stop short of a fixed point."""
        if not self.may_stop_short(rows):
            return {}
        effort, stride = self._effort(rows, k), 1.0 if self.optimizer is None else 1.6
        # Late passes are cheap only where bounds let them skip rows, and none need be fetched.
        least = effort.min_gain * (1 if rows.resident else 10)
        is_wide = self._is_wide(rows, k)
        least = max(least, wide.min_gain(effort, k)) if is_wide else least
        return {"min_gain": least, "stride": stride, "lazy": is_wide}

    def _is_wide(self, rows: Rows, k: int) -> bool:
        """Whether the default search takes its form for wide rows and many clusters."""
        return self.optimizer == "memetic" and self._plus_plus and wide.suits(rows, k)

    @property
    def _plus_plus(self) -> bool:
        return isinstance(self.init, str) and self.init == "k-means++"

    def _start_count(self) -> int:
        if is_array(self.init):
            return 1
        if self.n_init == "auto":
            return 1 if self._plus_plus or self.optimizer is not None else 10
        return int(self.n_init)

    def _plain_starts(self, rows: Rows, k: int, rng: np.random.Generator) -> Iterator[ndarray]:
        """`n_init` starts, or under a time limit as many as are asked for."""
        endless = self.time_limit is not None and not is_array(self.init)
        workspace = self.workspace(rows, k, rng) if self._plus_plus else None
        for _ in itertools.count() if endless else range(self._start_count()):
            if workspace is None:
                yield initial_centers(self.init, rows, k, rng)
            else:
                seeds = workspace.seed(k, 1, rng, trials=4 if k < 20 else 8)
                yield rows.from_summary_space(seeds.centers[0])

    def _searched_start(
        self,
        rows: Rows,
        k: int,
        rng: np.random.Generator,
        deadline: float,
        report: Callable[[float | None, float], None],
    ) -> ndarray:
        """Wide rows have searches of their own; each gives None where it cannot be trusted."""
        effort, count, found = self._effort(rows, k), self._start_count(), None
        if self._is_wide(rows, k):
            found = wide.wide_centers(rows, k, rng, count, effort, deadline, report)
        elif self._plus_plus and span.suits(rows, k):
            space = span.Span(rows)
            found = space.lifted(self._searched_start(space.rows, k, rng, deadline, report))
        if found is not None:
            return found
        workspace, given = self.workspace(rows, k, rng), []
        if not self._plus_plus:
            given = [initial_centers(self.init, rows, k, rng) for _ in range(count)]
            first = np.array([rows.to_summary_space(centers) for centers in given], float)
        elif count > 1:
            first = workspace.seed(k, count, rng, deadline=deadline).centers
        else:
            first = np.empty((0, k, 0))
        found = search_centers(
            rows,
            workspace,
            k,
            rng,
            optimizer=self.optimizer,
            effort=effort,
            first=first,
            deadline=deadline,
            report=lambda state: report(state.fun, state.progress),
        )
        found = rows.from_summary_space(found, polish=effort.min_gain)
        # The search saw a summary; on all rows, a given start may still be the better one.
        return min([found, *given], key=rows.sse) if given else found

    def _untied(self, rows: Rows, solution: Solution) -> Solution:
        """A row midway between centres goes to the lower number, which numbering may have changed.

        A search leaves no such row: moving it lowers the SSE, so this loop also ends.
        """
        plain = self.optimizer is None and self.step is None and not is_array(self.init)
        while plain and rows.local and rows.n_rows <= _EXACT_UP_TO:
            labels = rows.nearest(solution.centers)
            if np.array_equal(labels, solution.labels):
                break
            further = self.finish(rows, solution.centers) if solution.converged else solution
            if not further.sse < solution.sse:
                return solution._replace(labels=labels)
            solution = self._numbered(rows, further)
        return solution

    def _numbered(self, rows: Rows, solution: Solution) -> Solution:
        """Number clusters as an array `init` has them, or else by their first row."""
        if not is_array(self.init):
            first_rows = rows.first_rows(solution.labels, len(solution.centers))
            solution = solution.reordered(np.argsort(first_rows, kind="stable"))
        elif self.optimizer is not None:
            solution = solution.reordered(match_centers(np.asarray(self.init), solution.centers))
        rows.relabel(solution.labels)
        return solution
