"""Online K-means (MacQueen 1967) in batches, with searches on micro-clusters as in CluStream
(Aggarwal et al. 2003). The cost of a batch does not grow with the stream.

Complete rows are searched by `QuantizedRefiner`, a local search on values rounded to 8 bits.
"""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray
from scipy.optimize import linear_sum_assignment
from scipy.sparse import csr_array

from metaseed.cluster.fit.budget import EFFORTS, Budget
from metaseed.cluster.fit.plans.masked import ObservedPlan
from metaseed.cluster.fit.problem import CentroidProblem
from metaseed.engine.geometry.euclidean import Geometry
from metaseed.engine.geometry.observed import Observed
from metaseed.engine.lloyd.loop import Solution
from metaseed.engine.reduce.coreset import masked_coreset
from metaseed.engine.reduce.micro_clusters import MicroClusters
from metaseed.engine.reduce.summary import summarise
from metaseed.engine.refine.masked.refiner import MaskedRefiner
from metaseed.engine.refine.quantized import QuantizedRefiner
from metaseed.engine.refine.refiner import Refiner, Unresolved
from metaseed.engine.rows import masked
from metaseed.engine.rows.blocks import Totals
from metaseed.engine.rows.dense import Rows
from metaseed.engine.rows.tracking import squared_shifts
from metaseed.optimize import minimize, resolve_optimizer

_GROWTH = 2.5  # of the stream's weight, from one search to the next
_DRIFT = 2.0  # a batch whose inertia is this many times the baseline brings a search forward
_NOTICEABLE = 0.01  # ... if it also adds this share to the SSE
_MIN_PER_CLUSTER, _MAX_PER_CLUSTER = 4, 64  # micro-clusters
_MICRO_CLUSTER_VALUES = 1 << 16  # ... and between those, as many as hold this many values
_ROWS_PER_MICRO_CLUSTER = 3  # new rows for each new one, since one row alone is never kept
_SEARCHED_ROWS = 4096  # a search sees a summary of a batch that is over twice as long
_MASKED_PASSES = 15  # over rows with missing values, in place of one iteration on complete ones
_WELL_OBSERVED = 0.1  # of a cluster's weight must lie behind a coordinate, for a search to use it


def first_budget(budget: Budget) -> Budget:
    """For the fit to the first batch. Later ones undo what the default's iterations would gain."""
    if budget.effort != EFFORTS["balanced"]:
        return budget
    fewer = EFFORTS["fast"].quantized_iterations
    return budget._replace(effort=replace(budget.effort, quantized_iterations=fewer))


class BatchSearch(NamedTuple):
    """How a batch may be searched. Without an optimizer, the centres are running means."""

    optimizer: Any
    budget: Budget
    rng: np.random.Generator

    def best_centers(self, refiner: Refiner, starts: ndarray, passes: float = 1) -> ndarray:
        """From `starts`, and numbered as the first is. An iteration may take so many `passes`."""
        (m, k, _), (optimizer, budget, rng) = starts.shape, self
        if optimizer is None:
            return starts[0]
        problem, optimizer = CentroidProblem.on(refiner, k), resolve_optimizer(optimizer)
        problem.first_candidates, problem.deadline = starts.reshape(m, -1), budget.deadline
        problem.candidate_work = budget.effort.stream_iterations * passes * refiner.pass_work(k)
        count = budget.effort.evaluations if optimizer.generational else m
        seconds = max(budget.seconds_left, 1e-6) if budget.timed else None
        best = minimize(problem, optimizer, max_evals=count, time_limit=seconds, random_state=rng).x
        return problem.centers(problem.align(best, starts[0].ravel()))


@dataclass(frozen=True, eq=False)
class Stream:
    """Each batch moves the centres to running means, and joins their micro-clusters.

    When the stream has grown 2.5-fold, or a batch lies far from the centres, a short
    search runs on the micro-clusters and that batch, so that a late group still gets a centre.
    With missing values, each cluster is a single micro-cluster.
    """

    means: ndarray
    mass: ndarray  # each cluster's total weight
    micro_clusters: MicroClusters
    searched_mass: float  # the stream's total weight at the last search
    baseline_inertia: float  # the SSE per unit of weight, at the last search
    seed: int | None = None  # for the next batch; before the first, `random_state` serves

    @classmethod
    def from_solution(cls, solution: Solution) -> "Stream":
        """Go on from a fit whose rows are gone: its clusters stand for them."""
        means, mass = solution.centers.astype(float), solution.mass
        micro_clusters = MicroClusters.whole(means, mass, solution.errors)
        return cls(means, mass, micro_clusters, mass.sum(), solution.sse / mass.sum())

    @property
    def errors(self) -> ndarray:
        """The SSE within the micro-clusters of each cluster."""
        return np.add.reduceat(self.micro_clusters.errors, self.micro_clusters.edges[:-1])

    def reordered(self, order: ndarray) -> "Stream":
        """With cluster `order[i]` as number i."""
        micro = self.micro_clusters.reordered(order)
        return replace(self, means=self.means[order], mass=self.mass[order], micro_clusters=micro)

    def _with_clusters(self, means: ndarray, mass: ndarray, errors: ndarray) -> "Stream":
        """With these clusters, each as a single micro-cluster."""
        whole = MicroClusters.whole(means, mass, errors)
        return replace(self, means=means, mass=mass, micro_clusters=whole)

    def aligned_to(self, centers: ndarray, geometry: Geometry) -> tuple["Stream", Geometry]:
        """Both, after any sorting or moving of the centres by hand. Each keeps its weight."""
        if centers.shape != self.means.shape:
            raise ValueError(
                f"partial_fit goes on from centres of shape {self.means.shape}, but "
                f"cluster_centers_ has shape {centers.shape}; pass them as init to a new model."
            )
        own = geometry.as_centers(self.means)
        if any(np.array_equal(centers, same.astype(centers.dtype)) for same in (self.means, own)):
            return self, geometry
        order = geometry.matched(centers, own)
        stream = self.reordered(order)
        if not np.array_equal(centers, stream.means):
            stream = stream._with_clusters(centers.astype(float), stream.mass, stream.errors)
        return stream, geometry.reordered(order)

    def with_micro_clusters(self, rows: Rows, geometry: Geometry, search: BatchSearch) -> "Stream":
        """With the clusters of the fit to these rows cut into micro-clusters."""
        stream = replace(self, seed=int(search.rng.integers(2**63)))
        if rows.sparse or masked.has_missing(rows):
            return stream
        none = MicroClusters.whole(self.means[:0], self.mass[:0], self.mass[:0])
        cut = replace(stream, micro_clusters=none)._searched(rows, geometry, search)
        return stream if cut is None else replace(stream, micro_clusters=cut.micro_clusters)

    def add(
        self, rows: Rows, centers: ndarray, geometry: Geometry, search: BatchSearch
    ) -> tuple["Stream", Solution, Geometry]:
        """The stream after a batch, and the batch's partition. Clusters keep their numbers."""
        # The weight behind each coordinate of the means; None until a value has been missing.
        feature_weights = getattr(geometry, "cell_mass", None)
        if feature_weights is None and masked.has_missing(rows):
            feature_weights = self.mass[:, None].repeat(rows.n_features, axis=1)
        labels, totals = rows.labels_and_totals(centers)
        stream, searches = None, search.optimizer is not None and not rows.sparse
        # Rows on Dask reach the micro-clusters only through a search's summary.
        if searches and feature_weights is None and (self.is_due(totals) or not rows.local):
            stream = self._searched(rows, geometry, search)
        elif searches and totals.mass.any() and self.is_due(totals):
            stream, feature_weights = self._searched_masked(rows, feature_weights, search)
        if stream is None:
            stream, feature_weights = self._moved(centers, totals, feature_weights)
            if searches and rows.local and feature_weights is None:
                stream = replace(stream, micro_clusters=self.micro_clusters.joined_by(rows, labels))
        geometry = geometry if feature_weights is None else Observed(feature_weights)
        stream = replace(stream, seed=int(search.rng.integers(2**63)))
        centers = geometry.as_centers(stream.means).astype(centers.dtype)
        labels, totals = rows.labels_and_totals(centers)
        return stream, Solution(centers, labels, totals.errors, stream.mass, 1, True), geometry

    def _moved(self, centers: ndarray, batch: Totals, feature_weights: Any) -> tuple["Stream", Any]:
        """The running means and `feature_weights`, after a batch that was assigned to `centers`."""
        mass, is_complete = self.mass + batch.mass, feature_weights is None
        weights = mass[:, None] if is_complete else feature_weights + batch.feature_weights
        means = batch.offsets + batch.feature_weights * (centers - self.means)
        means /= np.where(weights > 0, weights, 1)
        means += self.means
        if (unknown := (weights <= 0) & (mass > 0)[:, None]).any():
            column_means = (weights * means).sum(axis=0) / weights.sum(axis=0).clip(1e-300)
            means = np.where(unknown, column_means, means)
        stream = self._with_clusters(means, mass, self.errors + batch.errors)
        return stream, None if is_complete else weights

    def is_due(self, batch: Totals) -> bool:
        """Whether this batch calls for a search."""
        mass, added = self.mass.sum(), batch.mass.sum()
        drifted = self.baseline_inertia * max(_DRIFT * added, _NOTICEABLE * mass)
        return bool(mass + added >= _GROWTH * self.searched_mass or batch.errors.sum() > drifted)

    def _searched(self, rows: Rows, geometry: Geometry, search: BatchSearch) -> "Stream | None":
        """After a search on the micro-clusters and the batch; None if 8 bits are too coarse."""
        old, (k, d), rng = self.micro_clusters, self.means.shape, search.rng
        count = k * min(max(_MICRO_CLUSTER_VALUES // (k * d), _MIN_PER_CLUSTER), _MAX_PER_CLUSTER)
        batch = summarise(rows, max(_SEARCHED_ROWS, count), rng)
        count = max(min(count, len(old.mass) + len(batch.points) // _ROWS_PER_MICRO_CLUSTER), k)
        weights = np.concatenate([old.mass, batch.weights])
        points = Rows(np.concatenate([old.means, batch.points]), weights, rows.threads)
        within = np.concatenate([old.errors, batch.residual / batch.weights.sum() * batch.weights])
        with suppress(Unresolved):
            quick = Rows(points.X.astype(rows.dtype, copy=False), weights, rows.threads)
            refiner = QuantizedRefiner(quick, spherical=geometry.spherical)
            start = search.best_centers(refiner, self.means[None])
            labels, parents = refiner.micro_clusters(start, count, rng, search.budget.deadline)
            micro_clusters = MicroClusters.of(points, within, labels, parents, self.means)
            means, mass, sse = micro_clusters.clusters()
            sse += mass @ squared_shifts(means, geometry.as_centers(means))
            return Stream(means, mass, micro_clusters, mass.sum(), sse / mass.sum())
        return None

    def _searched_masked(
        self, rows: Rows, feature_weights: Any, search: BatchSearch
    ) -> tuple["Stream", Any]:
        """As `_moved`, after a search on the batch and the clusters, which it may merge."""
        k, (_, budget, rng) = len(self.mass), search
        known = feature_weights >= _WELL_OBSERVED * feature_weights.max(axis=1, keepdims=True)
        clusters = masked.MaskedRows(np.where(known, self.means, np.nan), self.mass, 1)
        size = ObservedPlan(rows, k, Observed(), budget).size
        parts = clusters.draw(k, rng)[0], masked_coreset(rows, size, rng)
        weights = [part.weights_or_ones() for part in parts]
        values = np.vstack([part.values() for part in parts])
        refiner = MaskedRefiner(Rows(values, np.concatenate(weights), rows.threads))
        # The old centres cannot show groups that differ only in features which come now.
        seeds = refiner.seed(k, 1, rng, deadline=budget.deadline).centers[0]
        centers = search.best_centers(refiner, np.array([self.means, seeds]), _MASKED_PASSES)
        centers = centers[linear_sum_assignment(clusters.distances(centers) ** 2)[1]]
        merged, feature_weights = self._merged(centers, clusters.nearest(centers), feature_weights)
        stream, feature_weights = merged._moved(centers, rows.partition(centers), feature_weights)
        total = stream.mass.sum()
        inertia = stream.errors.sum() / total
        return replace(stream, searched_mass=total, baseline_inertia=inertia), feature_weights

    def _merged(self, centers: ndarray, labels: ndarray, weights: ndarray) -> tuple["Stream", Any]:
        """The stream and its feature `weights`, once cluster i has joined `centers[labels[i]]`."""
        k = len(labels)
        members = csr_array((np.ones(k), (labels, np.arange(k))), (k, k))
        totals, offsets = members @ weights, members @ (weights * (self.means - centers[labels]))
        means = centers + offsets / np.where(totals > 0, totals, 1)
        errors = self.errors + (weights * (self.means - means[labels]) ** 2).sum(axis=1)
        return self._with_clusters(means, members @ self.mass, members @ errors), totals
