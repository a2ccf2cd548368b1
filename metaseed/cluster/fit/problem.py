"""Clustering as a problem for any optimizer."""

from typing import Any

import numpy as np
from numpy import ndarray

from metaseed.cluster.validation import as_rows, check_cluster_count
from metaseed.engine.refine.matching import match_centers
from metaseed.engine.refine.tiles import TileRefiner
from metaseed.engine.rows.dense import Rows
from metaseed.optimize import Problem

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
        As given.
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
        self.X, self.sample_weight, self.n_jobs = rows.X, rows.weights, n_jobs
        size = max(_LARGEST_EXACT // 2, 100 * n_clusters)
        workspace = TileRefiner(rows.summary(size, np.random.default_rng(0)), rows.threads)
        self._set_up(workspace, n_clusters, None if refine else rows)

    @classmethod
    def on(
        cls, workspace: TileRefiner, n_clusters: int, plain: Rows | None = None
    ) -> "CentroidProblem":
        """The problem on a ready workspace; with `plain`, scored on those rows and not refined."""
        problem = cls.__new__(cls)
        problem._set_up(workspace, n_clusters, plain)
        return problem

    def _set_up(self, workspace: TileRefiner, k: int, plain: Rows | None) -> None:
        frame = workspace.frame
        super().__init__(None, np.tile(frame.lower, k), np.tile(frame.upper, k), name=f"SSE, k={k}")
        self.n_clusters, self.n_features = int(k), len(frame.lower)
        self.refine = plain is None
        self.batch_size = 2 if self.refine else max(1, int(2e7 / workspace.pass_work(k)))
        self.first_candidates = np.empty((0, self.dim))
        self.candidate_work = 300 * workspace.pass_work(k)
        self.deadline = np.inf
        self._workspace, self._plain = workspace, plain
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
            seeds = self._workspace.seed(self.n_clusters, count, rng, deadline=self.deadline)
            centers, self.work = seeds.centers, self.work + seeds.work
        else:
            points, k = self._workspace.summary.points, self.n_clusters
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
        refined = self._workspace.refine(
            starts, rng, budget=self.candidate_work, deadline=self.deadline
        )
        self.work += refined.work + 150_000 * len(starts)
        improved = refined.centers.reshape(candidates.shape)
        for i in refined.sse.argsort():
            sse, (least, best) = refined.sse[i], self._best
            if best is not None:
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
        return centers[match_centers(self.centers(reference), centers)].ravel()
