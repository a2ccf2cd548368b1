"""Clustering rows that arrive in batches, at a cost for each that does not grow with the stream."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy import ndarray
from scipy.optimize import linear_sum_assignment

from metaseed._random import as_generator
from metaseed.cluster.fit.budget import EFFORTS, Budget
from metaseed.cluster.fit.plans.by_geometry import ObservedPlan
from metaseed.cluster.fit.problem import CentroidProblem
from metaseed.engine.assign.masked import COUNT, MASS, OFFSETS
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
_SURPRISE = 2.0  # a batch whose mean cost is this many times the usual brings a search forward
_NOTICEABLE = 0.01  # ... if it also adds this share to the SSE
_PIECES = 4, 64  # micro-clusters for each cluster, at least and at most
_PIECE_VALUES = 1 << 16  # ... and between those, as many as hold this many values
_ROWS_PER_PIECE = 3  # new rows for each new micro-cluster, since one row alone is never kept
_SEARCHED_ROWS = 4096  # a search sees a summary of a batch that is over twice as long


def _partition(rows: Rows, centers: ndarray) -> tuple[ndarray, Totals]:
    labels = rows.nearest(centers)
    return labels, rows.measure(centers, labels) if rows.local else rows.partition(centers)


def first_budget(budget: Budget) -> Budget:
    """For the fit to the first batch. Later ones undo what the default's rounds would gain."""
    if budget.effort != EFFORTS["balanced"]:
        return budget
    return budget._replace(effort=budget.effort._replace(rounds=EFFORTS["fast"].rounds))


def improved(
    refiner: Refiner,
    starts: ndarray,
    passes: float,
    optimizer: Any,
    budget: Budget,
    rng: np.random.Generator,
) -> ndarray:
    """The optimizer's best centres from `starts`, numbered as the first of these are.

    A round of one candidate may take so many `passes`.
    """
    m, k, _ = starts.shape
    problem, search = CentroidProblem.on(refiner, k), resolve_optimizer(optimizer)
    problem.first_candidates, problem.deadline = starts.reshape(m, -1), budget.deadline
    problem.candidate_work = budget.effort.stream_rounds * passes * refiner.pass_work(k)
    count = budget.effort.evaluations if search.generational else m
    seconds = max(budget.left, 1e-6) if budget.timed else None
    best = minimize(problem, search, max_evals=count, time_limit=seconds, random_state=rng).x
    return problem.centers(best if count == 1 else problem.align(best, starts[0].ravel()))


@dataclass(frozen=True, eq=False)
class Stream:
    """Each batch moves the centres to running means, and joins their micro-clusters.

    When the stream has grown 2.5-fold, or a batch lies far from the centres, a few rounds of
    search run on the micro-clusters and that batch. So a group that comes late still gets a centre.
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
        """With cluster `order[i]` as number i, in one piece at `means[i]`."""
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
        """With the clusters of the fit to these rows cut into pieces."""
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
        if isinstance(geometry, Observed) and (
            geometry.cell_mass is not None or masked.has_missing(rows)
        ):
            return add_observed(self, rows, centers, geometry, optimizer, budget, random_state)
        labels, totals = _partition(rows, centers)
        rng = as_generator(random_state if self.seed is None else self.seed)
        stream, mass = None, self.mass + totals.mass
        searches = optimizer is not None and not rows.sparse
        if searches and (self.is_due(totals) or not rows.local):
            stream = self._searched(rows, geometry, optimizer, budget.share(0.8), rng)
        if stream is None:
            means = totals.offsets + totals.mass[:, None] * (centers - self.means)
            means /= np.where(mass > 0, mass, 1)[:, None]
            means += self.means
            if searches and rows.local:
                pieces = self.pieces.joined_by(rows, labels)
            else:
                pieces = MicroClusters.whole(means, mass, self.errors + totals.errors)
            stream = replace(self, means=means, mass=mass, pieces=pieces)
        stream = replace(stream, seed=int(rng.integers(2**63)))
        centers = geometry.as_centers(stream.means).astype(centers.dtype)
        labels, totals = _partition(rows, centers)
        return stream, Solution(centers, labels, totals.errors, stream.mass, 1, True), geometry

    def is_due(self, batch: Totals) -> bool:
        """Whether this batch calls for a search."""
        mass, added = self.mass.sum(), batch.mass.sum()
        surprising = self.usual_cost * max(_SURPRISE * added, _NOTICEABLE * mass)
        return bool(mass + added >= _GROWTH * self.searched_mass or batch.errors.sum() > surprising)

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
        count = k * min(max(_PIECE_VALUES // (k * d), _PIECES[0]), _PIECES[1])
        batch = summarise(rows, max(_SEARCHED_ROWS, count), rng)
        count = max(min(count, len(old.mass) + len(batch.points) // _ROWS_PER_PIECE), k)
        weights = np.concatenate([old.mass, batch.weights])
        points = Rows(np.concatenate([old.means, batch.points]), weights, rows.threads)
        inner = np.concatenate([old.errors, batch.residual / batch.weights.sum() * batch.weights])
        with suppress(Unresolved):
            quick = Rows(points.X.astype(rows.dtype, copy=False), weights, rows.threads)
            refiner = QuantizedRefiner(quick, spherical=geometry.spherical)
            start = self.means
            if optimizer is not None:
                start = improved(refiner, start[None], 1, optimizer, budget, rng)
            labels, owners = refiner.cut(start, count, rng, budget.deadline)
            pieces = MicroClusters.of(points, inner, labels, owners, self.means)
            means, mass, sse = pieces.clusters()
            sse += mass @ squared_shifts(means, geometry.as_centers(means))
            return Stream(means, mass, pieces, mass.sum(), sse / mass.sum())
        return None


_PASSES_A_ROUND = 15  # of a search over the clusters and the batch
_KNOWN = 0.1  # of a cluster's weight must lie behind a cell, for a search to go by it


def add_observed(
    stream: Stream,
    rows: Rows,
    centers: ndarray,
    geometry: Observed,
    optimizer: Any,
    budget: Budget,
    random_state: Any,
) -> tuple[Stream, Solution, Observed]:
    """As `Stream.add`, with the geometry that holds the weight behind each cell afterwards."""
    rng = as_generator(random_state if stream.seed is None else stream.seed)
    means, (k, d) = stream.means, centers.shape
    known = stream.mass[:, None].repeat(d, 1) if geometry.cell_mass is None else geometry.cell_mass
    targets, owners, batch = centers.astype(float), np.arange(k), masked.partition(rows, centers)
    searched = optimizer is not None and batch.totals.mass.any() and stream.is_due(batch.totals)
    if searched:
        earlier = np.where(known >= _KNOWN * known.max(axis=1, keepdims=True), means, np.nan)
        clusters = Rows(earlier, stream.mass, 1)
        targets = _searched(clusters, means, rows, optimizer, budget.share(0.8), rng)
        owners, batch = masked.nearest(Rows(earlier), targets), masked.partition(rows, targets)

    table, offsets = np.zeros((k, 3, d + 1)), means - targets[owners]
    table[:, OFFSETS] = np.column_stack(
        [known * offsets, stream.errors + (known * offsets**2).sum(axis=1)]
    )
    table[:, MASS] = table[:, COUNT] = np.column_stack([known, stream.mass])
    np.add.at(batch.table, owners, table)
    (_, mass, errors), known = batch.totals, batch.cell_mass
    means = batch.means(targets, np.where(mass[:, None] > 0, batch.pooled_means(targets), targets))
    errors = np.maximum(errors - (known * (means - targets) ** 2).sum(axis=1), 0)

    pieces, seed = MicroClusters.whole(means, mass, errors), int(rng.integers(2**63))
    stream = replace(stream, means=means, mass=mass, pieces=pieces, seed=seed)
    if searched:
        stream = replace(stream, searched_mass=mass.sum(), usual_cost=errors.sum() / mass.sum())
    centers = means.astype(centers.dtype)
    labels, errors = geometry.nearest(rows, centers), masked.partition(rows, centers).totals.errors
    return stream, Solution(centers, labels, errors, mass, 1, True), Observed(known)


def _searched(
    clusters: Rows,
    centers: ndarray,
    rows: Rows,
    optimizer: Any,
    budget: Budget,
    rng: np.random.Generator,
) -> ndarray:
    """Better centres for the clusters and the batch together, numbered as `centers` are."""
    k = len(centers)
    parts = (
        clusters.draw(k, rng)[0],
        masked_coreset(rows, ObservedPlan(rows, k, Observed(), budget).size, rng),
    )
    weights = [np.ones(part.n_rows) if part.weights is None else part.weights for part in parts]
    both = Rows(np.vstack([part.values() for part in parts]), np.concatenate(weights), rows.threads)
    refiner = MaskedRefiner(both)
    # The old centres cannot show groups that differ only in columns which come now.
    starts = np.array([centers, refiner.seed(k, 1, rng, deadline=budget.deadline).centers[0]])
    best = improved(refiner, starts, _PASSES_A_ROUND, optimizer, budget, rng)
    # Centres are matched over the cells that the old ones have.
    return best[linear_sum_assignment(masked.distances(clusters, best) ** 2)[1]]
