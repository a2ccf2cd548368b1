"""The first half of the stage: an optimizer searches a summary of the rows for centres."""

from collections.abc import Callable
from time import perf_counter
from typing import Any

import numpy as np
from numpy import ndarray

from metaseed.cluster.fit.budget import LARGEST_SUMMARY, Effort, start_work
from metaseed.cluster.fit.problem import CentroidProblem
from metaseed.engine.refine.tiles import TileRefiner
from metaseed.engine.rows.dense import Rows
from metaseed.optimize import State, minimize, resolve_optimizer

_COARSE = 0.015  # a summary is coarse if it overstates the SSE by this share


def search_centers(
    rows: Rows,
    workspace: TileRefiner,
    k: int,
    rng: np.random.Generator,
    *,
    optimizer: Any,
    effort: Effort,
    first: ndarray,
    deadline: float,
    report: Callable[[State], None],
) -> ndarray:
    """The best k centres found with `effort`, or by a finite `deadline` on the perf_counter clock.

    `first`, of shape (m, k, d), holds starts that are all tried; m may be zero.
    """
    problem = CentroidProblem.on(workspace, k)
    if len(first) > 1:  # a budget may end before the optimizer has asked for them all
        descended = workspace.refine(first, rng, breath=0, deadline=deadline)
        first = descended.centers[descended.sse.argsort()]
    problem.first_candidates = first.reshape(-1, problem.dim)

    budget: dict[str, Any]
    if deadline < np.inf:
        seconds = max(deadline - perf_counter(), 1e-6)
        work, budget, agreement = (
            seconds * 1e9 * workspace.n_threads,
            {"time_limit": seconds},
            np.inf,
        )
    else:
        work = effort.work(rows.n_rows, len(workspace.summary.points), problem.n_features, k)
        budget, agreement = {"max_work": work}, effort.agreement
        # Any other optimizer would spend that work on its first population, and learn nothing.
        if not _is_memetic(optimizer):
            budget = {"max_evals": effort.evaluations}
            agreement = max(agreement, 0.75 * effort.evaluations)
    problem.deadline = deadline
    problem.candidate_work = min(problem.candidate_work, work / effort.candidates)
    # Larger batches keep more threads busy, but each is bred from older news.
    problem.batch_size = 2 * int(min(max(work / problem.candidate_work / 40, 1), 8))

    def watch(state: State) -> bool:
        report(state)
        return k == 1 or state.fun == 0 or problem.agreement >= agreement

    result = minimize(problem, optimizer, random_state=rng, callback=watch, **budget)
    centers = problem.centers(result.x)
    in_doubt = workspace.summary.residual > 0 and problem.agreement < agreement
    affordable = (
        rows.n_rows * rows.n_features <= LARGEST_SUMMARY and rows.local and not rows.sketched
    )
    if (
        effort.review
        and in_doubt
        and affordable
        and k > 1
        and _is_coarse(rows, centers, result.fun)
    ):
        work = effort.review * start_work(rows.n_rows, rows.n_features, k)
        return _reviewed(rows, centers, work, rng)
    return centers


def _is_memetic(optimizer: Any) -> bool:
    if isinstance(optimizer, str):
        return optimizer == "memetic"
    return isinstance(optimizer, type(resolve_optimizer("memetic")))


def _is_coarse(rows: Rows, centers: ndarray, summary_sse: float) -> bool:
    return summary_sse > (1 + _COARSE) * rows.sse(centers)


def _reviewed(rows: Rows, centers: ndarray, work: float, rng: np.random.Generator) -> ndarray:
    """Relocate on the rows themselves: in many dimensions, cells blur groups that overlap."""
    workspace = TileRefiner(rows.summary(rows.n_rows, rng), rows.threads)
    for _ in range(2):
        refined = workspace.refine(
            np.array([centers] * 2), rng, budget=work / 4, breath=3, patience=2
        )
        centers = refined.centers[refined.sse.argmin()]
    return centers
