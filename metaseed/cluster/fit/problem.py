"""Clustering as a problem for any optimizer."""

import copy
from collections.abc import Iterator
from functools import cached_property
from time import perf_counter
from typing import Any, Self

import numpy as np
from numpy import ndarray

from metaseed.cluster.fit.objectives import Scorer, objective_title
from metaseed.cluster.validation import as_rows, check_cluster_count, refuse_wide_sparse
from metaseed.engine.geometry.euclidean import Geometry
from metaseed.engine.reduce.summary import summarise
from metaseed.engine.refine.crossover import Assigning, taken_regions
from metaseed.engine.refine.matching import match_centers
from metaseed.engine.refine.refiner import Refiner
from metaseed.engine.refine.tiles.refiner import TileRefiner
from metaseed.engine.rows.blocks import frozen, sub_spans
from metaseed.optimize import Problem

MAX_CANDIDATE_ITERATIONS = 300  # past that, a new candidate gains more than further iterations
_MAX_EXACT_ROWS = 100_000  # refinement on more works on a summary
_PROTOCOLS = True, False, "step", "final"
_PLAIN_BATCH_WORK = 2e7  # of a batch without refinement; the time is checked between batches
# In crossover, two clusters belong to one region if they share a fraction of their rows that is
# drawn from this range. Above it, the regions' borders cost more than crossover gains; below it,
# all clusters form one region.
_REGION_OVERLAP = 0.05, 0.25
_CROSSOVER_OVERHEAD = 500_000  # work of its calls into numpy, whatever the size
_CANDIDATE_OVERHEAD = 150_000  # the same, for refining one candidate
_SAME_OPTIMUM = 2e-5  # relative difference up to which two SSEs count as one optimum


class CentroidProblem(Problem):
    """Find the k centres of lowest SSE, or another objective. A candidate is the centres in a row.

    Parameters
    ----------
    X : array-like of shape (n_rows, n_features)
    n_clusters : int
    refine : True, False, "step" or "final"
        True hands each candidate back improved: descended to a local optimum, its least useful
        centres moved to where the error is, and its centres put in the order of the best so far.
        Otherwise candidates start as random rows. False only scores them, "step" gives each one
        Lloyd iteration first, and "final" only scores them but ends with K-means from the best.
    objective : "sse", "distance", "davies_bouldin", "calinski_harabasz" or callable
        "distance" is the sum of the rows' distances to their nearest centres. The two indices are
        scikit-learn's, of the partition by nearest centre, and infinite if a cluster is empty.
        Calinski–Harabasz is negated, since lower is better. A function is called as
        ``objective(X, centers)``, and returns one number.
    labels : array-like of shape (n_rows,), optional
        Known classes, against which a study scores each run. None, NaN and "" are unknown.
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
    upper bound on the SSE, and a run's result is scored anew on all rows.
    """

    transient = (
        *("work", "agreement", "n_jobs", "batch_size", "name"),
        *("_refiner", "_scorer", "_rng", "_best", "_sampled"),
    )
    _scorer: Scorer  # a fit's problem has none: the fit scores its result itself

    def __init__(
        self,
        X: Any,
        n_clusters: int,
        refine: bool | str = True,
        objective: Any = "sse",
        *,
        labels: Any = None,
        sample_weight: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        rows = as_rows(X, sample_weight, n_jobs)
        check_cluster_count(n_clusters, rows)
        refuse_wide_sparse(rows, "CentroidProblem", "pass the optimizer to KMeans")
        if np.ndim(refine) or refine not in _PROTOCOLS:
            found = "an array; known classes go in labels=" if np.ndim(refine) else repr(refine)
            raise ValueError(f'refine must be True, False, "step" or "final", not {found}.')
        title = objective_title(objective, n_clusters)
        size = max(_MAX_EXACT_ROWS // 2, 100 * n_clusters)
        refiner = TileRefiner(summarise(rows, size, np.random.default_rng(0)), rows.threads)
        self._set_up(refiner, n_clusters)
        self.X, self.sample_weight, self.n_jobs = rows.X, rows.weights, n_jobs
        self.refine = refine if isinstance(refine, str) else bool(refine)
        self.objective, self.name = objective, f"{title}, k={n_clusters}"
        self.labels = None if labels is None else _class_numbers(labels, rows.n_rows)
        self._scorer = Scorer(rows, self.n_clusters, objective)
        if self.refine is not True:
            self.batch_size = max(2, int(_PLAIN_BATCH_WORK / self._scorer.work))

    @classmethod
    def on(cls, refiner: Refiner, n_clusters: int) -> "CentroidProblem":
        """The problem of a fit, in whatever geometry the refiner has."""
        problem = cls.__new__(cls)
        problem._set_up(refiner, n_clusters)
        problem.sample_weight = refiner.weights
        problem.n_jobs = refiner.n_threads
        return problem

    @cached_property
    def X(self) -> Any:
        """The points as floats: a refiner may keep bytes, on which arithmetic would overflow."""
        points = self._refiner.points
        return frozen(points if points.dtype.kind == "f" else points.astype(np.float32))

    def _set_up(self, refiner: Refiner, k: int) -> None:
        lower, upper = np.tile([refiner.lower, refiner.upper], k)
        super().__init__(None, lower, upper, name=f"SSE, k={k}")
        self.n_clusters, self.n_features = int(k), len(refiner.lower)
        self.refine, self.objective, self.labels = True, "sse", None
        self.batch_size = 2 if refiner.parallel_candidates else 1
        self.first_candidates = np.empty((0, self.dim))
        self.candidate_work = MAX_CANDIDATE_ITERATIONS * refiner.pass_work(k)
        self.deadline = np.inf
        self._refiner = refiner
        self._rng: np.random.Generator | None = None
        self._best: tuple[float, ndarray | None] = (np.inf, None)
        self._sampled = self.agreement = 0

    def with_jobs(self, n_jobs: int) -> Self:
        """The same problem on another number of threads."""
        other, rows = copy.copy(self), self._scorer.rows.with_threads(n_jobs)
        other._scorer = Scorer(rows, self.n_clusters, self.objective)
        other._refiner = copy.copy(self._refiner)
        other.n_jobs = other._refiner.n_threads = n_jobs
        return other

    def start(self, rng: np.random.Generator) -> None:
        self._rng, self._best, self._sampled, self.work = rng, (np.inf, None), 0, 0.0

    def sample(self, m: int, rng: np.random.Generator) -> ndarray:
        """Candidates to begin from: k-means++ seeds, or without refinement random rows."""
        supplied = self.first_candidates[self._sampled : self._sampled + m]
        self._sampled += m
        count = m - len(supplied)
        if not count:
            return supplied.copy()
        if self.refine is True:
            centers = self._seeds(count, rng)
        else:
            points, k = self._refiner.points, self.n_clusters
            chosen = [rng.choice(len(points), k, replace=k > len(points)) for _ in range(count)]
            centers = points[chosen]
        return np.concatenate([supplied, centers.reshape(count, self.dim)])

    def _seeds(self, count: int, rng: np.random.Generator) -> ndarray:
        """k-means++ seeds. Once they have taken half of the time left, the rest are repeats."""
        halfway, found = (perf_counter() + self.deadline) / 2, list[ndarray]()
        for span in timed_batches(self._refiner, count, halfway):
            size = span.stop - span.start
            seeds = self._refiner.seed(self.n_clusters, size, rng, deadline=self.deadline)
            found.extend(seeds.centers)
            self.work += seeds.work
        return np.array(found)[np.arange(count) % len(found)]

    def evaluate(self, candidates: ndarray) -> tuple[ndarray, ndarray]:
        if self.refine is True:
            refine = self._refined if self.objective == "sse" else self._refined_if_better
            return refine(candidates)
        if self.refine == "step":
            candidates = self._scorer.after_lloyd_iteration(candidates)
        self.work += len(candidates) * self._scorer.work * (1 + (self.refine == "step"))
        return candidates, self._scorer.values(candidates)

    def finish(self, x: ndarray, fun: float) -> tuple[ndarray, float]:
        if self.refine == "final":
            solution, _ = Geometry().converge(self._scorer.rows, self.centers(x))
            x = solution.centers.astype(float).ravel()
            return x, self.exact_value(x)
        is_estimate = self.refine is True and self.is_sse and hasattr(self, "_scorer")
        return x, self.exact_value(x) if is_estimate else fun

    @property
    def is_sse(self) -> bool:
        """Whether the fitness is the SSE. A subclass's own `evaluate` may make it anything."""
        return self.objective == "sse" and not self._has_own_evaluate

    @property
    def _has_own_evaluate(self) -> bool:
        return getattr(self.evaluate, "__func__", None) is not CentroidProblem.evaluate

    def exact_value(self, x: ndarray) -> float:
        """The objective at one candidate, on all rows and in full precision."""
        if self._has_own_evaluate:
            return float(self.evaluate(x[None].copy())[1][0])
        if self.is_sse:
            return self._scorer.rows.sse(self.centers(x))
        return float(self._scorer.values(x[None])[0])

    def class_scores(self, x: ndarray) -> tuple[float, float, float]:
        """Accuracy, ARI and NMI of one candidate's clusters, on the rows of known class."""
        from sklearn.metrics import adjusted_rand_score, normalized_mutual_info_score

        from metaseed.cluster.accuracy import matched_accuracy

        if self.labels is None:
            raise ValueError("Scores against known classes need CentroidProblem(..., labels=).")
        known = self.labels >= 0
        both = self.labels[known], np.asarray(self._scorer.rows.nearest(self.centers(x)))[known]
        ari, nmi = adjusted_rand_score(*both), normalized_mutual_info_score(*both)
        return matched_accuracy(*both), float(ari), float(nmi)

    def _refined_if_better(self, candidates: ndarray) -> tuple[ndarray, ndarray]:
        """Refinement lowers the SSE. Under another objective, it is kept only where it helps."""
        improved = self._refined(candidates)[0]
        if self.objective == "distance":
            improved = self._scorer.after_weiszfeld(improved)
        before, after = self._scorer.values(candidates), self._scorer.values(improved)
        kept = before < after
        return np.where(kept[:, None], candidates, improved), np.where(kept, before, after)

    def _refined(self, candidates: ndarray) -> tuple[ndarray, ndarray]:
        starts, work = self.centers(candidates), self.candidate_work
        rng = self._rng or np.random.default_rng(0)
        refined = self._refiner.refine(starts, rng, budget=work, deadline=self.deadline)
        self.work += refined.work + _CANDIDATE_OVERHEAD * len(starts)
        improved = refined.centers.reshape(candidates.shape)
        for i in refined.sse.argsort():
            sse, (least, best) = refined.sse[i], self._best
            if best is not None and perf_counter() < self.deadline:
                improved[i] = self.align(improved[i], best)
            if sse < least * (1 - _SAME_OPTIMUM):
                self.agreement = 1
            elif sse <= least * (1 + _SAME_OPTIMUM):
                self.agreement += 1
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
        order = match_centers(self.centers(reference), centers, self._refiner.n_threads)
        return centers[order].ravel()

    def recombine(
        self, first: ndarray, second: ndarray, rng: np.random.Generator
    ) -> ndarray | None:
        """`first`, with the centres of `second` in the regions where those have the lower SSE.

        None if that would be one of the two, or if this problem's rows cannot tell.
        """
        refiner, k = self._refiner, self.n_clusters
        if not isinstance(refiner, Assigning):
            return None
        parents = self.centers(np.array([first, second]))
        overlap = rng.uniform(*_REGION_OVERLAP)
        replaced, taken = taken_regions(*refiner.assign(parents), k, overlap)
        self.work += 2 * refiner.pass_work(k) + _CROSSOVER_OVERHEAD + 60 * len(refiner.points)
        parents[0, replaced] = parents[1, taken]
        is_new = all(not np.isin(parents[0], one).all() for one in (first, second))
        return parents[0].ravel() if is_new else None


def timed_batches(refiner: Refiner, count: int, deadline: float) -> Iterator[slice]:
    """Spans of `count` candidates, as many at a time as run at once, until the deadline.

    The first span is always given. Without a deadline, it holds them all.
    """
    at_once = refiner.n_threads if refiner.parallel_candidates else 1
    for span in sub_spans(slice(0, count), count if deadline == np.inf else at_once):
        yield span
        if perf_counter() > deadline:
            return


def _class_numbers(labels: Any, n_rows: int) -> ndarray:
    """The classes as numbers from 0, and −1 where a row's is not known."""
    labels = np.asarray(labels, object)
    if labels.shape != (n_rows,):
        raise ValueError(f"labels need shape ({n_rows},), one for each row, not {labels.shape}.")
    numbers: dict[Any, int] = {}
    codes = [-1 if _is_unknown(c) else numbers.setdefault(c, len(numbers)) for c in labels]
    if len(numbers) < 2:
        raise ValueError(f"labels must hold at least two classes, not {len(numbers)}.")
    return np.array(codes)


def _is_unknown(label: Any) -> bool:
    return not label if isinstance(label, str) else str(label) in ("None", "nan", "<NA>", "NaT")
