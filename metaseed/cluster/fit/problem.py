"""Clustering as a problem for any optimizer."""

from time import perf_counter
from typing import Any

import numpy as np
from numpy import ndarray

from metaseed.cluster.validation import as_rows, check_cluster_count
from metaseed.engine.reduce.summary import summarise
from metaseed.engine.refine.matching import match_centers
from metaseed.engine.refine.refiner import Refiner
from metaseed.engine.refine.tiles import TileRefiner
from metaseed.engine.rows.blocks import frozen
from metaseed.engine.rows.dense import Rows
from metaseed.optimize import Problem

LONGEST_CANDIDATE = 300  # passes; past that, a fresh candidate pays more than a longer one
_LARGEST_EXACT = 100_000
_SAME = 2e-5  # SSEs this close count as one optimum


class CentroidProblem(Problem):
    """Find the k centres of lowest SSE. A candidate is the centres, one after another.

    Parameters
    ----------
    X : array-like of shape (n_rows, n_features)
    n_clusters : int
    refine : bool
        Hand each candidate back improved: descended to a local optimum, its least useful centres
        moved to where the error is, and its centres put in the order of the best so far. With
        False, candidates start as random rows and are only scored.
    sample_weight : array-like of shape (n_rows,), optional
    n_jobs : int, optional
        Threads; all cores by default. Results do not depend on it.

    Attributes
    ----------
    n_clusters, n_features : int
    X, sample_weight, n_jobs
        As given. Inside a fit, they are the points that stand for the rows, in the coordinates of
        the candidates.
    agreement : int
        How many of this run's candidates have ended at the best SSE so far.

    Notes
    -----
    Refining on more than 100,000 rows works on a weighted summary of them. The fitness is then an
    upper bound on the SSE.
    """

    def __init__(
        self,
        X: Any,
        n_clusters: int,
        refine: bool = True,
        *,
        sample_weight: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        rows = as_rows(X, sample_weight, n_jobs)
        check_cluster_count(n_clusters, rows)
        if rows.sketched:
            raise ValueError(
                "CentroidProblem cannot take wide sparse rows; pass the optimizer to KMeans."
            )
        size = max(_LARGEST_EXACT // 2, 100 * n_clusters)
        refiner = TileRefiner(summarise(rows, size, np.random.default_rng(0)), rows.threads)
        self._set_up(refiner, n_clusters, None if refine else rows)
        self.X, self.sample_weight, self.n_jobs = rows.X, rows.weights, n_jobs

    @classmethod
    def on(cls, refiner: Refiner, n_clusters: int) -> "CentroidProblem":
        """The problem of a fit, in whatever geometry the refiner has."""
        problem = cls.__new__(cls)
        problem._set_up(refiner, n_clusters, None)
        problem.X, problem.sample_weight = frozen(refiner.points), refiner.weights
        problem.n_jobs = refiner.n_threads
        return problem

    def _set_up(self, refiner: Refiner, k: int, plain: Rows | None) -> None:
        lower, upper = np.tile(refiner.lower, k), np.tile(refiner.upper, k)
        super().__init__(None, lower, upper, name=f"SSE, k={k}")
        self.n_clusters, self.n_features = int(k), len(refiner.lower)
        self.refine = plain is None
        self.batch_size = 2 if refiner.side_by_side else 1
        if not self.refine:
            self.batch_size = max(1, int(2e7 / refiner.pass_work(k)))
        self.first_candidates = np.empty((0, self.dim))
        self.candidate_work = LONGEST_CANDIDATE * refiner.pass_work(k)
        self.deadline = np.inf
        self._refiner, self._plain = refiner, plain
        self._rng: np.random.Generator | None = None
        self._best: tuple[float, ndarray | None] = (np.inf, None)
        self._sampled = self.agreement = 0

    def start(self, rng: np.random.Generator) -> None:
        self._rng, self._best, self._sampled, self.work = rng, (np.inf, None), 0, 0.0

    def sample(self, m: int, rng: np.random.Generator) -> ndarray:
        """Candidates to begin from: k-means++ seeds, or without refinement random rows."""
        given = self.first_candidates[self._sampled : self._sampled + m]
        self._sampled += m
        count = m - len(given)
        if not count:
            return given.copy()
        if self.refine:
            seeds = self._refiner.seed(self.n_clusters, count, rng, deadline=self.deadline)
            centers, self.work = seeds.centers, self.work + seeds.work
        else:
            points, k = self._refiner.points, self.n_clusters
            centers = points[
                [rng.choice(len(points), k, replace=k > len(points)) for _ in range(count)]
            ]
        return np.concatenate([given, centers.reshape(count, self.dim)])

    def evaluate(self, candidates: ndarray) -> tuple[ndarray, ndarray]:
        starts = self.centers(candidates)
        if self._plain is not None:
            self.work += len(starts) * (
                50_000 + self._plain.n_rows * self._plain.pass_work(self.n_clusters)
            )
            return candidates, np.array([self._plain.sse(centers) for centers in starts])
        rng = self._rng or np.random.default_rng(0)
        refined = self._refiner.refine(
            starts, rng, budget=self.candidate_work, deadline=self.deadline
        )
        self.work += refined.work + 150_000 * len(starts)
        improved = refined.centers.reshape(candidates.shape)
        for i in refined.sse.argsort():
            sse, (least, best) = refined.sse[i], self._best
            if best is not None and perf_counter() < self.deadline:
                improved[i] = self.align(improved[i], best)
            self.agreement = (
                1 if sse < least * (1 - _SAME) else self.agreement + int(sse <= least * (1 + _SAME))
            )
            if sse < least:
                self._best = sse, improved[i].copy()
        return improved, refined.sse

    def centers(self, candidates: ndarray) -> ndarray:
        """View one candidate as (n_clusters, n_features), or several as a stack of those."""
        return candidates.reshape(*candidates.shape[:-1], self.n_clusters, self.n_features)

    def align(self, candidate: ndarray, reference: ndarray) -> ndarray:
        """`candidate` with its centres reordered, each to the place of its match in `reference`."""
        centers = self.centers(candidate)
        self.work += self.n_clusters**2 * (2 + self.n_features / 4)
        return centers[
            match_centers(self.centers(reference), centers, self._refiner.n_threads)
        ].ravel()
