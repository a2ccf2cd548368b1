"""A partition of rows into k clusters, and the passes that move rows at a cost nearly free of k."""

import copy
from collections.abc import Callable
from contextlib import AbstractContextManager
from itertools import pairwise
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from metaseed.engine import threads
from metaseed.engine.assign.quantization import Codes, Panels
from metaseed.engine.jit.simd.int8 import PANEL
from metaseed.engine.jit.simd.intrinsics import aligned_zeros
from metaseed.engine.refine.quantized import near_ties, neighbours
from metaseed.engine.refine.quantized.clusters import (
    PREFETCH_DISTANCE,
    Clusters,
    GroupedRows,
    UnmovedTotals,
    counting_sort,
    update_stats,
)
from metaseed.engine.refine.quantized.costs import coding_work, product_work, read_work
from metaseed.engine.refine.quantized.near_ties import NearTies
from metaseed.engine.refine.quantized.neighbours import Assignment, Candidates, NeighbourScratch
from metaseed.engine.refine.quantized.points import Points
from metaseed.engine.refine.quantized.two_means import TrialAxes
from metaseed.engine.rows.unit import directions

_MIN_PARALLEL_WORK = 3e5  # less is done sooner than a second thread wakes
_BATCH = 1024  # the most rows that share one packing of their candidates
_HARTIGAN_PASSES = 4  # over the near ties, after each pass over all rows
_FIRST_TIED_SHARE = 0.6  # of the rows, which the first such pass tests
_NEXT_TIED_SHARE = 0.85  # of those, which the next one tests
_MOMENTUM = 0.9  # in those passes, a centre overshoots its mean by this share of the last move
_LOCAL_SCALING = 0.7  # the share of a centre's local scale that is taken off distances to it


class ThreadScratch(NamedTuple):
    buffers: tuple[ndarray, ...]  # a row each: float64 zeros, and two of float32
    trials: TrialAxes
    neighbours: NeighbourScratch

    @classmethod
    def empty(cls, d: int, n_candidates: int) -> "ThreadScratch":
        buffers = np.zeros(d), *aligned_zeros((2, d + -d % PANEL), np.float32)
        return cls(buffers, TrialAxes.empty(d), NeighbourScratch.empty(d, n_candidates))


Task = Callable[[Any, ThreadScratch], None]  # takes some items of a parallel loop


def squared_norms(vectors: ndarray) -> ndarray:
    return np.einsum("ij,ij->i", vectors, vectors)


class Partition:
    """At first all rows lie in cluster 0. Results do not depend on the number of threads."""

    def __init__(self, points: Points, k: int, rng: np.random.Generator) -> None:
        self.points, self.k, self.rng, self.work = points, k, rng, 0.0
        self.n_features = points.rows.shape[1]
        centers, means = np.tile(points.grid.origin, (2, k, 1))
        self.clusters = Clusters(np.zeros((k, 3), np.int64), centers, means, *np.zeros((2, k)))
        self.clusters.spans[0, 2], self.clusters.weights[0] = len(points.kept), 1
        self.merge_partners = np.arange(k)  # the neighbour of least Ward cost
        self.gain_ratios = np.ones(k)  # the share of its SSE that bisecting each may gain
        self.local_scales = np.zeros(k, np.float32)  # mean squared distances to the neighbours
        self._scratch_pool = threads.ScratchPool[ThreadScratch]()
        self.set_rows(points.kept)

    def set_rows(self, rows: ndarray) -> None:
        """Hold the rows with these numbers, in this order."""
        self.n_rows = n = len(rows)
        order = np.zeros(n + 2 * PREFETCH_DISTANCE, np.int32)
        order[:n] = rows
        points, keys, costs = self.points, np.empty(n, np.int32), np.empty(n, np.float32)
        scale = points.grid.origin.dtype.type(points.grid.scale)
        self.grouped = GroupedRows(
            points.rows, points.weights, points.inverse_norms, scale, order, keys, costs
        )

    def subset(self, mask: ndarray) -> "Partition":
        """The rows at some positions, in their clusters. The clusters' statistics stay shared."""
        subset, positions = copy.copy(self), np.flatnonzero(mask)
        subset.set_rows(self.grouped.order[positions])
        subset.clusters = self.clusters._replace(spans=positions.searchsorted(self.clusters.spans))
        subset.work = 0.0
        return subset

    def inherit(self, coarser: "Partition") -> None:
        """Take over the rows, the clusters and the work of a partition with fewer clusters."""
        self.grouped, self.n_rows, self.work = coarser.grouped, coarser.n_rows, coarser.work
        for ours, theirs in zip(self.clusters, coarser.clusters, strict=True):
            ours[: coarser.k] = theirs

    @property
    def order(self) -> ndarray:
        """The row numbers, cluster by cluster."""
        return self.grouped.order[: self.n_rows]

    @property
    def labels(self) -> ndarray:
        """The cluster of each row of `order`."""
        return np.repeat(np.arange(self.k), self.clusters.spans[:, 2] - self.clusters.spans[:, 0])

    @property
    def centers(self) -> ndarray:
        """The best centre for each cluster. Empty clusters get rows, spread over the others."""
        centers, empty = self.clusters.means.copy(), np.flatnonzero(self.clusters.weights == 0)
        rows = self.order[np.linspace(0, self.n_rows - 1, len(empty)).astype(int)]
        centers[empty] = self.points.rows[rows]
        return directions(centers) if self.points.spherical else centers

    @property
    def sse(self) -> float:
        """Of scaled residuals from `centers`. Exact assignment can only lower it."""
        _, _, means, weights, sse = self.clusters
        extra = self.normalising_cost(means, weights).sum() if self.points.spherical else 0
        return float(sse.sum() + extra)

    def normalising_cost(self, means: ndarray, weights: ndarray) -> ndarray:
        """What each cluster's SSE grows by when its centre must have norm 1."""
        norms = np.sqrt(squared_norms(means), dtype=float)
        return weights * ((1 - norms) * self.points.grid.scale) ** 2

    def set_labels(self, labels: ndarray, centers: ndarray) -> None:
        """Take these labels, by row number. Their clusters lie near `centers`."""
        self.clusters.means[:] = centers
        self.grouped.keys[:] = 2 * labels[self.order]
        self.sort_rows()
        self.recompute_stats()

    def recompute_stats(self) -> None:
        """Compute every cluster's mean, weight and SSE from all its rows."""
        clusters = self.clusters
        clusters.centers[:], clusters.spans[:, 1] = clusters.means, clusters.spans[:, 0]
        self._update_stats(self._empty_totals(np.zeros(self.k + 1, np.int64)))

    def reassign(self, deadline: float) -> None:
        """One pass over all rows, among the centres near their own; then some over near ties."""
        inverse_weights = self._set_centers(self.clusters.means)
        near = self._neighbours()
        edges = np.arange(self.k + 1) * near.shape[1]
        self.apply_assignment(self.assign_among(near.ravel(), edges, inverse_weights), deadline)

    def assign_among(self, listed: ndarray, edges: ndarray, inverse_weights: ndarray) -> Assignment:
        """Find each row's next label: its own cluster c, or of `listed[edges[c] : edges[c+1]]`."""
        starts, _, stops = self.clusters.spans.T
        counts, d = -((starts - stops) // _BATCH), self.n_features
        first, owners = np.concatenate([[0], counts.cumsum()]), np.repeat(np.arange(self.k), counts)
        starts = starts[owners] + (np.arange(len(owners)) - first[owners]) * _BATCH
        stops = np.minimum(starts + _BATCH, stops[owners])
        batches = np.column_stack([starts, stops, owners, edges[owners], edges[owners + 1]])
        listed, centers = listed.astype(np.int32, copy=False), self.clusters.centers
        candidates = Candidates(batches, listed, centers, inverse_weights, self.merge_partners)
        found = self._empty_totals(first), NearTies.empty(self.n_rows)

        def reassign(some: ndarray, scratch: ThreadScratch) -> None:
            neighbours.reassign(self.grouped, candidates, some, found, scratch.neighbours)

        sizes, widths = stops - starts, np.diff(edges)[owners]
        work = (sizes + widths) * coding_work(d) + sizes * widths * product_work(d)
        self.run(reassign, np.arange(len(batches)), work, int(widths.max(initial=0)))
        return found

    def apply_assignment(self, assignment: Assignment, deadline: float) -> None:
        """Move the rows to their next labels, and go on with Hartigan's method on the near ties."""
        (unmoved, ties), unsorted = assignment, self.grouped  # the ties refer to its positions
        self.sort_rows()
        self._update_stats(unmoved)
        self.grouped = unsorted
        self._hartigan_passes(ties, deadline)
        self.sort_rows()

    def sort_rows(self) -> None:
        """Group the rows by their keys, into a new array."""
        old, spans, edges = self.grouped, self.clusters.spans, np.zeros(2 * self.k + 1, np.int64)
        self.grouped = old._replace(order=np.zeros_like(old.order))
        counting_sort(old.order, old.keys, edges, self.grouped.order)
        spans.T[:] = edges[:-1:2], edges[1::2], edges[2::2]
        self.work += 4 * self.n_rows

    def _update_stats(self, unmoved: UnmovedTotals) -> None:
        """After `sort_rows`, given the totals of the rows that kept their label."""
        reads = self.clusters.spans[:, 2] - self.clusters.spans[:, 1] + 4

        def update(some: ndarray, scratch: ThreadScratch) -> None:
            update_stats(self.grouped, self.clusters, some, unmoved, scratch.buffers)

        self.run(update, np.arange(self.k), 2 * reads * read_work(self.n_features))

    def _empty_totals(self, first_batch: ndarray) -> UnmovedTotals:
        count, width = first_batch[-1], self.n_features + -self.n_features % PANEL
        residuals = np.empty((count, width), np.float32)
        return UnmovedTotals(first_batch, residuals, *np.empty((2, count)))

    def _set_centers(self, targets: ndarray) -> ndarray:
        """Returns the clusters' inverse weights, as in `Candidates`."""
        _, centers, means, weights, _ = self.clusters
        centers[:] = directions(targets) if self.points.spherical else targets
        if self.points.spherical:  # the shorter a mean, the more a row rotates it
            norms = np.sqrt(squared_norms(means)).clip(1e-3)
            weights = weights * (2 * norms / (1 + norms))
        inverses = np.divide(1, weights, out=np.full(self.k, -1.0), where=weights > 0)
        return inverses.astype(np.float32)

    def _hartigan_passes(self, ties: NearTies, deadline: float) -> None:
        """Passes over ever fewer near ties. The last one can only lower the SSE."""
        clusters, read = self.clusters, read_work(self.n_features)
        previous, share = clusters.centers.copy(), _FIRST_TIED_SHARE
        for remaining in reversed(range(_HARTIGAN_PASSES)):
            ratios = np.sort(ties.cost_ratios[ties.positions[:: 1 + len(ties.positions) // 512]])
            if not len(ratios) or perf_counter() > deadline:
                return
            count = near_ties.keep_closest(ties, ratios[int(share * len(ratios))])
            ties, share = ties.part(slice(count)), _NEXT_TIED_SHARE
            previous -= clusters.means
            previous *= -_MOMENTUM
            previous += clusters.means
            self._propose_moves(ties, self._set_centers(previous))
            previous[:] = clusters.means
            with self._scratch() as scratch:
                strict = not remaining
                moved = near_ties.apply_moves(self.grouped, clusters, ties, strict, scratch.buffers)
            self.work += 4e4 + 3 * (moved + self.k) * read
            if not moved:
                return

    def _propose_moves(self, ties: NearTies, inverse_weights: ndarray) -> None:
        centers, count = self.clusters.centers, len(ties.positions)

        def propose(some: range, _: ThreadScratch) -> None:
            span = slice(some.start, some.stop)
            near_ties.propose_moves(self.grouped, centers, inverse_weights, ties.part(span))

        self.run(propose, range(count), 2 * count * read_work(self.n_features))

    def find_merge_partners(self) -> None:
        """Estimate them from the centres alone, before any `reassign` has found them."""
        inverses, own = self._set_centers(self.clusters.means), np.arange(self.k)
        near, squares = self._near_centers()
        ward = squares / (abs(inverses[near]) + abs(inverses[:, None])).astype(float)
        ward[(near == own[:, None]) | (inverses[near] < 0)] = np.inf
        self.merge_partners[:] = near[own, ward.argmin(axis=1)]

    def _neighbours(self) -> ndarray:
        """The centres that each cluster's rows choose among."""
        if self.k <= PANEL:
            return np.tile(np.arange(self.k), (self.k, 1))
        if not self.local_scales.any():
            self._near_centers()
        return self._near_centers()[0]

    def _near_centers(self) -> tuple[ndarray, ndarray]:
        """Up to 64 approximate nearest neighbours of each centre, and their squared distances.

        Centres are shuffled into 64 lanes, anew each time, and each lane gives its nearest. That
        needs no sorting, and a neighbour that one pass misses is found in another. In many
        dimensions a few hubs are nearest to everyone, which the local scales of the last call
        correct (Schnitzer, Flexer, Schedl and Widmer 2012).
        """
        k, d, shape = self.k, self.n_features, (self.k, min(self.k, PANEL))
        shuffled, codes = self.rng.permutation(k).astype(np.int32), Codes.empty(k, d)
        centers = self.clusters.centers[shuffled]
        centers.flags.writeable = False  # as blocks of rows are, so that both share a kernel
        codes.fill(centers, self.points.grid)
        panels = Panels.empty(k, d).fill(codes)
        panels.base[:k] -= _LOCAL_SCALING * self.local_scales[shuffled]
        near, squares = np.empty(shape, np.int32), np.empty(shape, np.float32)

        def near_centers(some: range, scratch: ThreadScratch) -> None:
            span, out = (some.start, some.stop), (near, squares)
            neighbours.near_centers(codes, panels, shuffled, span, out, scratch.neighbours)

        self.run(near_centers, range(k), k * (k * product_work(d) + 2 * coding_work(d)))
        self.local_scales[:] = squares.mean(axis=1)
        return near, squares

    def run(self, function: Task, items: Any, work: Any, n_candidates: int = PANEL) -> None:
        """Call `function` on slices of the items in parallel, with scratch for `n_candidates`.

        `work` is that of all items, or an array with that of each.
        """

        def run_slice(some: Any) -> None:
            with self._scratch(n_candidates) as scratch:
                function(some, scratch)

        if not len(items):
            return
        cumulative = work.cumsum() if isinstance(work, ndarray) else None
        total = float(work if cumulative is None else cumulative[-1])
        count = 1 if total < _MIN_PARALLEL_WORK else len(threads.split(1 << 30, 2 * total, most=32))
        if cumulative is None:
            edges = [len(items) * i // count for i in range(count + 1)]
        else:
            targets = np.arange(1, count) * total / count
            edges = [0, *(cumulative - work / 2).searchsorted(targets), len(items)]
        slices = [items[start:stop] for start, stop in pairwise(edges) if start < stop]
        threads.run(run_slice, slices, self.points.n_threads)
        self.work += total

    def _scratch(self, n_candidates: int = PANEL) -> AbstractContextManager[ThreadScratch]:
        slots = max(n_candidates + -n_candidates % PANEL, PANEL)
        return self._scratch_pool.borrow(ThreadScratch.empty, self.n_features, slots)
