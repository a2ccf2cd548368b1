"""The refiner for rows with missing values."""

from typing import Any

import numpy as np
from numpy import ndarray
from numpy.random import Generator

from metaseed.engine.refine.constants import CALL_WORK, MOST_RELOCATED, PATIENCE, TOLERANCE
from metaseed.engine.refine.local_search import iterated_local_search
from metaseed.engine.refine.masked import seeding
from metaseed.engine.refine.masked.moves import OVERRUN, MaskedSearch
from metaseed.engine.refine.refiner import Refined
from metaseed.engine.refine.runner import Search, run_candidates
from metaseed.engine.rows.dense import Rows
from metaseed.engine.rows.masked import MaskedRows, column_means
from metaseed.engine.rows.tracking import sample_median

_USUAL_PASSES = 50  # the work of a seeding or of one descent, as a generous guess


class MaskedRefiner:
    """A `Refiner` for rows of positive weight. Its `points` have column means in place of NaN."""

    weights: Any

    def __init__(self, rows: Rows, parallel_candidates: bool = True) -> None:
        self.parallel_candidates = parallel_candidates
        # Always float64 and weighted, so that the search's kernels are compiled once.
        values, self.n_threads = np.asarray(rows.block(slice(None)), float), rows.threads
        self._rows = MaskedRows(values, rows.weights_or_ones(), rows.threads)
        self.weights, self._means = self._rows.weights, column_means(self._rows)
        self.points = np.where(np.isnan(values), self._means, values)
        self.lower, self.upper = self.points.min(axis=0), self.points.max(axis=0)
        self._frame = np.array([sample_median(self.points), self.lower, self.upper])

    def pass_work(self, k: int) -> float:
        return CALL_WORK + self._rows.n_rows * self._rows.pass_work(k)

    def seed(self, k: int, count: int, rng: Generator, *, deadline: float = np.inf) -> Refined:
        def search(_: int, seed: int, stop: ndarray) -> tuple[ndarray, float, float]:
            return seeding.seed(self._rows, self._means, k, np.random.default_rng(seed), stop)

        return self._run(search, count, rng, _USUAL_PASSES * self.pass_work(k), deadline)

    def refine(
        self, starts: ndarray, rng: Generator, *, budget: float = np.inf, deadline: float = np.inf
    ) -> Refined:
        k, starts = starts.shape[1], np.clip(starts, self.lower, self.upper)
        rows = self._rows.with_threads(1 if self.parallel_candidates else self.n_threads)
        # For a single, costly candidate, the first rejected perturbation ends the search.
        most, patience = (MOST_RELOCATED, PATIENCE) if self.parallel_candidates else (1, 0)

        def search(i: int, seed: int, stop: ndarray) -> tuple[ndarray, float, float]:
            one = MaskedSearch(rows, self._frame, starts[i], seed, budget, stop)
            iterated_local_search(MaskedSearch, one, min(most, k - 1), patience, TOLERANCE, budget)
            return one.clusters.centers, max(one.sse(), 0.0), one.work()

        work = OVERRUN * budget + _USUAL_PASSES * self.pass_work(k)
        return self._run(search, len(starts), rng, work, deadline)

    def assign(self, solutions: ndarray) -> tuple[ndarray, ndarray]:
        labels = np.array([self._rows.nearest(centers) for centers in solutions])
        costs = np.empty(labels.shape)
        for args in zip(solutions, labels, costs, strict=True):
            self._rows.measure(*args)
        return labels, costs * self.weights

    def _run(
        self, search: Search, count: int, rng: Generator, work: float, deadline: float
    ) -> Refined:
        # In short passes, the threads would mostly wait for the interpreter.
        n_threads = self.n_threads if self._rows.X.size > 20_000 else 1
        found = run_candidates(
            search, count, rng, work=work, n_threads=n_threads, deadline=deadline
        )
        return found._replace(centers=np.clip(found.centers, self.lower, self.upper))
