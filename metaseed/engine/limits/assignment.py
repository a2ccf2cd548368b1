"""The assignment of whole rows to centres within the limits, iteration after iteration."""

from collections.abc import Callable
from functools import reduce
from typing import NoReturn

import numpy as np
from numpy import ndarray
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from metaseed.engine import threads
from metaseed.engine.limits import costs, packing, transport
from metaseed.engine.limits.balancing import MultiscaleSolver, label_all
from metaseed.engine.limits.costs import ClusterSums, DualCenters, SizedPoints
from metaseed.engine.limits.flow import DUAL, PRICED, Flow
from metaseed.engine.limits.sizes import ROUNDING, Limits
from metaseed.engine.rows.dense import Rows

_POOL = 40, 1 << 22  # rows a cluster that may be repacked, and the most distances of theirs kept
_TIE = 1e-9, 1e-13  # rounding may be this share of two duals, but not this of the highest
_PATIENCE = 40  # calls of `repack`, beside one for every few clusters


class NoPartition(ValueError):
    """Raised in place of returning clusters that break a limit."""


def needed_bytes(rows: Rows, n_searched: int, k: int) -> float:
    """For a search of so many rows on each thread, or else for the last stage."""
    n, d, m = rows.n_rows, rows.n_features, min(rows.n_rows, n_searched)
    dense = n * d * rows.dtype.itemsize * (1 / 3 + (not rows.in_kernel_layout))  # with samples
    search = 32 * m * d + min(rows.threads, 16) * (2 * Flow.needed_bytes(m, k) + 30 * m + 3 * m * d)
    return float(
        dense + max(search, Flow.needed_bytes(n, k) + (36 if rows.sizes is None else 70) * n)
    )


def cluster_sums(
    points: SizedPoints, centers: ndarray, labels: ndarray, each: ndarray, n_threads: int
) -> ClusterSums:
    """`costs.add_up` for all rows, on several threads."""
    exact, (n, d) = np.array(centers, float, order="C"), points.values.shape

    def add_span(span: slice) -> ClusterSums:
        sums = ClusterSums.zeros(*exact.shape)
        costs.add_up(points, span.start, span.stop, labels, exact, sums, each)
        return sums

    parts = threads.run(add_span, threads.split(n, n * (4 + d / 3), most=4), n_threads)
    return ClusterSums(*(reduce(np.add, column) for column in zip(*parts, strict=True)))


class Assignment:
    """Without sizes it is the cheapest that meets the limits. With them, it meets them or raises.

    `refuse` is called, and must raise, at a row that is not finite.
    """

    def __init__(
        self,
        points: SizedPoints,
        limits: Limits,
        duals: ndarray | None,
        n_threads: int,
        refuse: Callable[[], NoReturn],
    ) -> None:
        self._points, self._limits, self.duals = points, limits, duals
        self._n_threads, self._refuse = n_threads, refuse
        self._solver = MultiscaleSolver(points, limits)
        self._flow = self._solver.flow
        self.labels = self._flow.allocation.labels
        self._last: ndarray | None = None  # the labels of the last call
        self._cold = duals is None  # whether the duals are likely to be far off

    def solve(self, centers: ndarray) -> None:
        """Set `labels` and `duals` for these centres."""
        self._dual_centers = dual_centers = DualCenters.of(
            centers, 0.0 if self.duals is None else self.duals
        )
        given = self._n_threads, self._refuse, self._cold, self._last
        self._cold = self._solver.solve(dual_centers, *given) > self._solver.largest_excess
        updated = dual_centers._replace(duals=dual_centers.duals.copy())
        transport.store_duals(updated, self._flow)
        self.duals = updated.duals[: len(centers)]
        if self._flow.allocation.n_parts[0] or not self._is_valid(self.labels):
            self.labels[:] = self._whole_rows(centers)
        self._last = self.labels.copy()

    def strict_duals(self) -> ndarray:
        """Strictly complementary dual variables: a row ties only if another assignment is optimal.

        Shortest paths leave arcs of zero reduced cost, each a row on a boundary. Those that lie on
        no cycle are made positive, by raising the dual variables in topological order.
        """
        assert self.duals is not None
        duals, k = self.duals, len(self.duals)
        if self._flow.allocation.n_parts[0] or not (duals.any() or self._flow.nodes[PRICED].any()):
            return duals
        transport.price_all(self._points, self._dual_centers, self._flow)
        keys = self._flow.arcs.costs[:k, :k]
        reduced = keys + (duals - duals[:, None])
        raised = np.abs(self._flow.nodes[DUAL, :k]) + np.abs(duals)
        tight = reduced <= np.minimum(_TIE[0] * (raised + raised[:, None]), _TIE[1] * raised.max())
        groups = connected_components(csr_array(tight), connection="strong")[1]
        old, new = (groups[ends] for ends in np.nonzero(tight))
        old, new, depths = old[old != new], new[old != new], np.zeros(k)
        while (depths[new] <= depths[old]).any():
            np.maximum.at(depths, new, depths[old] + 1)
        fall = depths[groups][:, None] - depths[groups]
        shrinks = ~tight & (fall > 0) & np.isfinite(reduced)
        step = (reduced[shrinks] / (fall[shrinks] + 1)).min(initial=raised.max() / k)
        return np.asarray(duals + step * depths[groups])

    def _is_valid(self, labels: ndarray) -> bool:
        """Counts of rows always are. Sums of weights may be off by the flow's rounding."""
        sizes, k = self._points.sizes, len(self._limits.lower)
        return not len(sizes) or self._limits.hold_for(np.bincount(labels, sizes, k))

    def _whole_rows(self, centers: ndarray) -> ndarray:
        """The transport's labels, rounded and repacked, or the last ones if they cost less."""
        points, allocation, limits = self._points, self._flow.allocation, self._limits
        labels = self.labels.copy()
        (rows, clusters), amounts = allocation.parts[:, : allocation.n_parts[0]], allocation.amounts
        largest_last = amounts[: len(rows)].argsort()
        labels[rows[largest_last]] = clusters[largest_last]
        pool = self._pool(centers)
        tries = [self._repacked(labels, *pool)]
        if self._last is not None:
            tries += [self._last, self._repacked(self._last, *pool)]
        elif tries[0] is None:
            blind = packing.heaviest_first(points.sizes, limits.targets(points.sizes.sum()))
            tries = [self._repacked(blind, *pool), blind]
        valid = [each for each in tries if each is not None and self._is_valid(each)]
        if not valid:
            raise NoPartition(
                "No partition of these weights within the size limits was found, though one may "
                "exist; widen the limits, or ask for another number of clusters."
            )
        each_row, lowest, best = np.empty(len(labels)), np.inf, valid[0]
        for each in reversed(valid if len(valid) > 1 else []):  # of equals, the older stays
            cluster_sums(points, centers, each, each_row, self._n_threads)
            if (cost := each_row @ points.sizes) < lowest * (1 - ROUNDING):
                lowest, best = cost, each
        return best

    def _pool(self, centers: ndarray) -> tuple[ndarray, ndarray]:
        """The rows nearest to each cluster's borders, and what each cluster costs them."""
        assert self.duals is not None
        points, k, n = self._points, len(centers), len(self.labels)
        dual_centers, chosen = DualCenters.of(centers, self.duals), np.flatnonzero(points.sizes)
        size = max(min(_POOL[0] * k, _POOL[1] // k), 4 * k)
        if len(chosen) > 2 * size:
            homes, reduced_costs = np.empty(n, np.int32), np.empty(n)
            label_all(points, dual_centers, homes, reduced_costs, self._n_threads)
            usual = (
                np.bincount(homes, reduced_costs, k)
                / np.maximum(np.bincount(homes, None, k), 1) ** 2
            )
            ranks = (
                reduced_costs[chosen]
                / np.maximum(usual, np.finfo(float).tiny ** 0.5)[homes[chosen]]
            )
            chosen = np.sort(chosen[np.argpartition(ranks, size)[:size]])
        table = np.empty((k, len(chosen)))
        costs.fill_table(points, dual_centers, chosen, dual_centers.scratch(), table)
        table -= table.min(axis=0)
        table *= points.sizes[chosen]
        return chosen, table

    def _repacked(self, labels: ndarray, chosen: ndarray, table: ndarray) -> ndarray | None:
        assert self.duals is not None
        sizes, k = self._points.sizes, len(table)
        # The first fine is a small part of what it costs a row to take its second cluster.
        second = np.partition(table, 1, axis=0)[1].sum() / sizes[chosen].sum()
        pool = packing.Pool(
            table,
            sizes[chosen],
            labels[chosen],
            np.bincount(labels, sizes, k),
            *self._limits.eased(ROUNDING / 2),
            self.duals,
            np.full(k, second / 4 or table.max() or 1.0),
            np.ones(k, bool),
            np.empty(len(chosen), np.int32),
        )
        if not packing.repacked(pool, (_PATIENCE if self._last is None else 1) + k // 4):
            return None
        labels = labels.copy()
        labels[chosen] = pool.labels
        return labels
