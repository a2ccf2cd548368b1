"""Online K-means (MacQueen 1967) in batches, with searches on micro-clusters as in CluStream
(Aggarwal et al. 2003). The cost of a batch does not grow with the stream.
"""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy import ndarray
from scipy.optimize import linear_sum_assignment
from scipy.sparse import csr_array

from metaseed._random import as_generator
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
_DRIFT = 2.0  # a batch whose mean cost is this many times the usual brings a search forward
_NOTICEABLE = 0.01  # ... if it also adds this share to the SSE
_MICRO_CLUSTERS = 4, 64  # for each cluster, at least and at most
_MICRO_CLUSTER_VALUES = 1 << 16  # ... and between those, as many as hold this many values
_ROWS_PER_MICRO_CLUSTER = 3  # new rows for each new one, since one row alone is never kept
_SEARCHED_ROWS = 4096  # a search sees a summary of a batch that is over twice as long
_MASKED_PASSES = 15  # with missing values, in place of one iteration of the 8-bit search
_WELL_OBSERVED = 0.1  # of a cluster's weight must lie behind a coordinate, for a search to use it


def first_budget(budget: Budget) -> Budget:
    """For the fit to the first batch. Later ones undo what the default's iterations would gain."""
    if budget.effort != EFFORTS["balanced"]:
        return budget
    return budget._replace(
        effort=budget.effort._replace(quantized_iterations=EFFORTS["fast"].quantized_iterations)
    )


def _optimized(
    refiner: Refiner,
    starts: ndarray,
    passes: float,
    optimizer: Any,
    budget: Budget,
    rng: np.random.Generator,
) -> ndarray:
    """The optimizer's best centres from `starts`, numbered as the first of these are.

    An iteration of one candidate may take so many `passes`.
    """
    m, k, _ = starts.shape
    problem, search = CentroidProblem.on(refiner, k), resolve_optimizer(optimizer)
    problem.first_candidates, problem.deadline = starts.reshape(m, -1), budget.deadline
    problem.candidate_work = budget.effort.stream_iterations * passes * refiner.pass_work(k)
    count = budget.effort.evaluations if search.generational else m
    seconds = max(budget.seconds_left, 1e-6) if budget.timed else None
    best = minimize(problem, search, max_evals=count, time_limit=seconds, random_state=rng).x
    return problem.centers(best if count == 1 else problem.align(best, starts[0].ravel()))


@dataclass(frozen=True, eq=False)
class Stream:
    """Each batch moves the centres to running means, and joins their micro-clusters.

    When the stream has grown 2.5-fold, or a batch lies far from the centres, a short
    search runs on the micro-clusters and that batch, so that a late group still gets a centre.
    With missing values, each cluster is a single micro-cluster.
    """

    means: ndarray
    mass: ndarray
    pieces: MicroClusters
    searched_mass: float  # at the last search
    usual_cost: float  # of a row, then
    seed: int | None = None  # for the next batch; before the first, `random_state` serves

    @classmethod
    def after(cls, solution: Solution) -> "Stream":
        """Go on from a fit whose rows are gone: its clusters stand for them."""
        means, mass = solution.centers.astype(float), solution.mass
        pieces = MicroClusters.whole(means, mass, solution.errors)
        return cls(means, mass, pieces, mass.sum(), solution.sse / mass.sum())

    @property
    def errors(self) -> ndarray:
        """The SSE within the micro-clusters of each cluster."""
        return np.add.reduceat(self.pieces.errors, self.pieces.edges[:-1])

    def reordered(self, order: ndarray, means: ndarray) -> "Stream":
        """With cluster `order[i]` as number i at `means[i]`; if moved, as one micro-cluster."""
        if np.array_equal(means, self.means[order]):
            pieces = self.pieces.reordered(order)
        else:
            pieces = MicroClusters.whole(means, self.mass[order], self.errors[order])
        return replace(self, means=means, mass=self.mass[order], pieces=pieces)

    def at(self, centers: ndarray, geometry: Geometry) -> tuple["Stream", Geometry]:
        """Both, after any sorting or moving of the centres by hand. Each keeps its weight."""
        if centers.shape != self.means.shape:
            raise ValueError(
                f"partial_fit goes on from centres of shape {self.means.shape}, but "
                f"cluster_centers_ has shape {centers.shape}; pass them as init to a new model."
            )
        if np.array_equal(centers, self.means.astype(centers.dtype)) or np.array_equal(
            centers, geometry.as_centers(self.means).astype(centers.dtype)
        ):
            return self, geometry
        order = geometry.matched(centers, geometry.as_centers(self.means))
        return self.reordered(order, centers.astype(float)), geometry.reordered(order)

    def remembering(
        self, rows: Rows, geometry: Geometry, budget: Budget, rng: np.random.Generator
    ) -> "Stream":
        """With the clusters of the fit to these rows cut into micro-clusters."""
        stream = replace(self, seed=int(rng.integers(2**63)))
        if rows.sparse or masked.has_missing(rows):
            return stream
        none = MicroClusters.whole(self.means[:0], self.mass[:0], self.mass[:0])
        cut = replace(stream, pieces=none)._searched(rows, geometry, None, budget, rng)
        return stream if cut is None else replace(stream, pieces=cut.pieces)

    def add(
        self,
        rows: Rows,
        centers: ndarray,
        geometry: Geometry,
        optimizer: Any,
        budget: Budget,
        random_state: Any,
    ) -> tuple["Stream", Solution, Geometry]:
        """The stream after a batch, and the batch's partition. Clusters keep their numbers."""
        rng = as_generator(random_state if self.seed is None else self.seed)
        observed = getattr(geometry, "cell_mass", None)
        if observed is None and masked.has_missing(rows):
            observed = self.mass[:, None].repeat(rows.n_features, axis=1)
        labels, totals = rows.labels_and_totals(centers)
        stream, searches = None, optimizer is not None and not rows.sparse
        searching: Any = optimizer, budget.share(0.8), rng
        if searches and observed is None and (self.is_due(totals) or not rows.local):
            stream = self._searched(rows, geometry, *searching)
        elif searches and totals.mass.any() and self.is_due(totals):
            stream, observed = self._searched_masked(rows, observed, *searching)
        if stream is None:
            stream, observed = self._moved(centers, totals, observed)
            if searches and rows.local and observed is None:
                stream = replace(stream, pieces=self.pieces.joined_by(rows, labels))
        geometry = geometry if observed is None else Observed(observed)
        stream = replace(stream, seed=int(rng.integers(2**63)))
        centers = geometry.as_centers(stream.means).astype(centers.dtype)
        labels, totals = rows.labels_and_totals(centers)
        return stream, Solution(centers, labels, totals.errors, stream.mass, 1, True), geometry

    def _moved(self, centers: ndarray, batch: Totals, observed: Any) -> tuple["Stream", Any]:
        """With the running means after a batch that was assigned to `centers`; and `observed` then.

        That is the weight behind each coordinate of the means, or None if no value was missing.
        """
        mass = self.mass + batch.mass
        weights = mass[:, None] if observed is None else observed + batch.feature_weights
        means = batch.offsets + batch.feature_weights * (centers - self.means)
        means /= np.where(weights > 0, weights, 1)
        means += self.means
        if (unknown := (weights <= 0) & (mass > 0)[:, None]).any():
            column_means = (weights * means).sum(axis=0) / weights.sum(axis=0).clip(1e-300)
            means = np.where(unknown, column_means, means)
        pieces = MicroClusters.whole(means, mass, self.errors + batch.errors)
        stream = replace(self, means=means, mass=mass, pieces=pieces)
        return stream, None if observed is None else weights

    def is_due(self, batch: Totals) -> bool:
        """Whether this batch calls for a search."""
        mass, added = self.mass.sum(), batch.mass.sum()
        drifted = self.usual_cost * max(_DRIFT * added, _NOTICEABLE * mass)
        return bool(mass + added >= _GROWTH * self.searched_mass or batch.errors.sum() > drifted)

    def _searched(
        self,
        rows: Rows,
        geometry: Geometry,
        optimizer: Any,
        budget: Budget,
        rng: np.random.Generator,
    ) -> "Stream | None":
        """After a search on the micro-clusters and the batch, if their values allow one."""
        old, (k, d) = self.pieces, self.means.shape
        count = k * min(
            max(_MICRO_CLUSTER_VALUES // (k * d), _MICRO_CLUSTERS[0]), _MICRO_CLUSTERS[1]
        )
        batch = summarise(rows, max(_SEARCHED_ROWS, count), rng)
        count = max(min(count, len(old.mass) + len(batch.points) // _ROWS_PER_MICRO_CLUSTER), k)
        weights = np.concatenate([old.mass, batch.weights])
        points = Rows(np.concatenate([old.means, batch.points]), weights, rows.threads)
        within = np.concatenate([old.errors, batch.residual / batch.weights.sum() * batch.weights])
        with suppress(Unresolved):
            quick = Rows(points.X.astype(rows.dtype, copy=False), weights, rows.threads)
            refiner = QuantizedRefiner(quick, spherical=geometry.spherical)
            start = self.means
            if optimizer is not None:
                start = _optimized(refiner, start[None], 1, optimizer, budget, rng)
            labels, parents = refiner.cut(start, count, rng, budget.deadline)
            pieces = MicroClusters.of(points, within, labels, parents, self.means)
            means, mass, sse = pieces.clusters()
            sse += mass @ squared_shifts(means, geometry.as_centers(means))
            return Stream(means, mass, pieces, mass.sum(), sse / mass.sum())
        return None

    def _searched_masked(
        self, rows: Rows, observed: Any, optimizer: Any, budget: Budget, rng: np.random.Generator
    ) -> tuple["Stream", Any]:
        """As `_moved`, after a search on the batch and the clusters, which it may merge."""
        k, known = len(self.mass), observed >= _WELL_OBSERVED * observed.max(axis=1, keepdims=True)
        clusters = masked.MaskedRows(np.where(known, self.means, np.nan), self.mass, 1)
        size = ObservedPlan(rows, k, Observed(), budget).size
        parts = clusters.draw(k, rng)[0], masked_coreset(rows, size, rng)
        weights = [np.ones(part.n_rows) if part.weights is None else part.weights for part in parts]
        values = np.vstack([part.values() for part in parts])
        refiner = MaskedRefiner(Rows(values, np.concatenate(weights), rows.threads))
        # The old centres cannot show groups that differ only in features which come now.
        seeds = refiner.seed(k, 1, rng, deadline=budget.deadline).centers[0]
        starts = np.array([self.means, seeds])
        centers = _optimized(refiner, starts, _MASKED_PASSES, optimizer, budget, rng)
        centers = centers[linear_sum_assignment(clusters.distances(centers) ** 2)[1]]
        merged, observed = self._merged(centers, clusters.nearest(centers), observed)
        stream, observed = merged._moved(centers, rows.partition(centers), observed)
        weight = stream.mass.sum()
        cost = stream.errors.sum() / weight
        return replace(stream, searched_mass=weight, usual_cost=cost), observed

    def _merged(self, centers: ndarray, labels: ndarray, observed: ndarray) -> tuple["Stream", Any]:
        """Once each cluster has joined that of `centers` which its label names."""
        k = len(labels)
        members = csr_array((np.ones(k), (labels, np.arange(k))), (k, k))
        weights, offsets = members @ observed, members @ (observed * (self.means - centers[labels]))
        means = centers + offsets / np.where(weights > 0, weights, 1)
        errors = self.errors + (observed * (self.means - means[labels]) ** 2).sum(axis=1)
        pieces = MicroClusters.whole(means, members @ self.mass, members @ errors)
        return replace(self, means=means, mass=pieces.mass, pieces=pieces), weights
