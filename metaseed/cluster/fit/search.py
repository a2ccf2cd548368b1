"""The global search: an optimizer looks for centres in a plan's reduced problem."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy import ndarray
from numpy.random import Generator

from metaseed.cluster.fit.budget import Budget
from metaseed.cluster.fit.plans.base import Plan, SearchResult
from metaseed.cluster.fit.problem import timed_batches
from metaseed.engine.refine.refiner import Refiner
from metaseed.optimize import State, minimize

_MIN_AGREEMENT = 0.75  # of a generational optimizer's candidates reach the best, to stop early


def search(
    plan: Plan,
    optimizer: Any,
    generational: bool,
    first: ndarray | int,
    budget: Budget,
    rng: Generator,
    report: Callable[[State], None],
) -> SearchResult:
    """The best centres that the budget buys.

    `plan` is reduced, and `optimizer` is anything that `minimize` takes. `first` holds initial
    centres, (m, k, d), that are all tried, or else the number of k-means++ seedings to try.
    """
    effort, refiner = plan.effort, plan.refiner
    problem = plan.problem.on(refiner, plan.k)
    problem.deadline = budget.deadline
    if isinstance(first, int):
        first = problem.centers(problem.sample(first if first > 1 else 0, rng))
    if len(first) > 1:  # a budget may end before the optimizer has asked for them all
        first = _best_first(refiner, first, budget.share(0.5).deadline, rng)
    problem.first_candidates = first.reshape(-1, problem.dim)

    work, min_candidates, max_candidates = plan.allowance(len(refiner.points))
    limits: dict[str, Any] = {"max_work": work, "max_evals": max_candidates}
    agreement: float = effort.agreement
    if generational:  # that work would not outlast its first generation
        limits = {"max_evals": effort.evaluations}
        min_candidates = max(min_candidates, effort.candidates)
        agreement = max(agreement, _MIN_AGREEMENT * effort.evaluations)
    if budget.timed:
        limits, agreement = {"time_limit": max(budget.seconds_left, 1e-6)}, math.inf
        work = math.inf if min_candidates == 1 else limits["time_limit"] * 1e9 * refiner.n_threads
    problem.candidate_work = min(problem.candidate_work, work / min_candidates)
    if refiner.parallel_candidates:  # larger batches use more threads, but an older population
        problem.batch_size = 2 * int(min(max(work / problem.candidate_work / 40, 1), 8))

    def is_over(sse: float) -> bool:
        return plan.k == 1 or plan.exact or sse == 0 or problem.agreement >= agreement

    def watch(state: State) -> bool:
        report(state)
        # Where all threads work on one candidate, do not begin one that cannot get halfway.
        too_late = budget.seconds_left < state.seconds / state.n_evals / 2
        return is_over(state.fun) or (too_late and not refiner.parallel_candidates)

    result = minimize(problem, optimizer, random_state=rng, callback=watch, **limits)
    return SearchResult(problem.centers(result.x), result.fun, is_over(result.fun))


def _best_first(refiner: Refiner, starts: ndarray, deadline: float, rng: Generator) -> ndarray:
    """The starts after one descent each, best first; only as many as there is time for."""
    spans = timed_batches(refiner, len(starts), deadline)
    found = [refiner.refine(starts[span], rng, budget=1, deadline=deadline) for span in spans]
    centers, sse, _ = zip(*found, strict=True)
    return np.concatenate(centers)[np.concatenate(sse).argsort()]
