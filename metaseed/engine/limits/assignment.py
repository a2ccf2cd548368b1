"""The integral assignment of rows to centres within the limits, iteration after iteration.

Without weights the min-cost flow is that assignment. With weights it is the linear relaxation, and
splits about k rows (Shmoys and Tardos 1993). Heavy ones among them are pinned to a cluster for the
rest of the fit, and the flow is solved again for the others, as in a diving heuristic. Light ones
are rounded, and a local search repairs the limits.
"""

from collections.abc import Callable
from functools import partial, reduce
from time import perf_counter
from typing import NoReturn

import numpy as np
from numpy import ndarray
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from metaseed.engine import threads
from metaseed.engine.limits import costs, transport
from metaseed.engine.limits.costs import ClusterSums, DualCenters, SizedPoints, sum_by_label
from metaseed.engine.limits.flow import DUAL, PRICED, Flow
from metaseed.engine.limits.multiscale import FLOW_CALL_WORK, MultiscaleSolver, label_all
from metaseed.engine.limits.pinning import Pins, capped
from metaseed.engine.limits.rounding import Rounding
from metaseed.engine.limits.sizes import ROUNDING, Limits
from metaseed.engine.rows.blocks import NO_WEIGHTS, frozen
from metaseed.engine.rows.dense import Rows

# A reduced cost counts as zero below this share of its two dual variables, capped at this share of
# the largest dual variable.
_TIE_RTOL, _TIE_CAP = 1e-9, 1e-13
# Time is kept from the first flow for rounding it: so many passes and so much work a row, but at
# most this share of what is left, without weights and with them.
_ROUNDING_WORK, _FOR_ROUNDING = (4, 5000), (0.2, 0.6)
_MOST_DIVES = 8  # flows after the first, for one set of centres
_DISAGREEMENT_COST = 4e-3  # the share of the SSE that is worth as many as are tolerated
_PATIENCE, _LEAST_GAIN = 3, 1e-5  # roundings in a row that gain less than this share of the SSE
_NUDGE = 1e-7  # a relative change of the duals, far above rounding, that parts a row's ties


class NoPartition(ValueError):
    """Raised in place of returning clusters that break a limit."""

    def __init__(self, *_: object) -> None:
        super().__init__(
            "No partition of these weights within the size limits was found, though one may "
            "exist; widen the limits, or ask for another number of clusters."
        )


def needed_bytes(rows: Rows, n_searched: int, k: int) -> float:
    """For a search of so many rows on each thread, or else for the last stage."""
    n, d, m = rows.n_rows, rows.n_features, min(rows.n_rows, n_searched)
    dense = n * d * rows.dtype.itemsize * (1 / 3 + (not rows.in_kernel_layout))  # with samples
    search = 32 * m * d + min(rows.threads, 16) * (2 * Flow.needed_bytes(m, k) + 30 * m + 3 * m * d)
    last_stage = Flow.needed_bytes(n, k) + (36 if rows.sizes is None else 80) * n
    return float(dense + max(search * (m > 0), last_stage))


def cluster_sums(
    points: SizedPoints, centers: ndarray, labels: ndarray, distances: ndarray, n_threads: int
) -> ClusterSums:
    """`costs.add_up` for all rows, on several threads."""
    exact, (n, d) = np.array(centers, float, order="C"), points.values.shape

    def add_span(span: slice) -> ClusterSums:
        sums = ClusterSums.zeros(*exact.shape)
        costs.add_up(points, span.start, span.stop, labels, exact, sums, distances)
        return sums

    parts = threads.run(add_span, threads.split(n, n * (4 + d / 3), most=4), n_threads)
    return ClusterSums(*(reduce(np.add, column) for column in zip(*parts, strict=True)))


def _is_past(deadline: float) -> bool:
    return perf_counter() > deadline


class Assignment:
    """Its labels always meet the limits. Without weights, and given time, they are the cheapest.

    `refuse` is called, and must raise, at a row that is not finite.
    """

    labels: ndarray
    duals: ndarray
    _exhausted = False  # whether a later flow ran out of time or work, after which the labels stay
    finished = False  # whether the last call was not cut short

    def __init__(
        self,
        points: SizedPoints,
        limits: Limits,
        duals: ndarray | None,
        n_threads: int,
        refuse: Callable[[], NoReturn],
        deadline: float = np.inf,
    ) -> None:
        self._points, self._limits, self._n_threads = points, limits, n_threads
        self._refuse, self._deadline, self._is_late = refuse, deadline, partial(_is_past, deadline)
        self.duals = np.zeros(len(limits.lower)) if duals is None else duals
        self._solver = MultiscaleSolver(capped(points, limits), limits)
        self._flow = self._solver.flow
        self._last: ndarray | None = None  # the labels of the last call
        self._cold = duals is None  # whether the duals are likely to be far off
        self._pins = Pins(points, limits)
        self._lowest_sse, self._failures = np.inf, 0  # of the rounded partitions
        self._rounded = False  # whether the labels differ from the flow's

    def solve(self, centers: ndarray) -> None:
        """Set `labels` and `duals` for these centres."""
        if self._exhausted:
            return
        self._centers, earlier_duals = centers, self.duals
        end = self._deadline
        if self._last is None and (left := end - perf_counter()) < np.inf:
            work = np.dot(_ROUNDING_WORK, (self._solver.pass_work, len(self._points.values)))
            end -= min(max(left, 0) * _FOR_ROUNDING[len(self._points.sizes) > 0], work / 1e9)
        self._solve_flow(end)
        for _ in range(_MOST_DIVES):
            if not (
                self.finished and perf_counter() < end and self._pins.extend(self._flow.allocation)
            ):
                break
            self._solver.replace_problem(*self._pins.remaining_problem())
            self._solve_flow(end)
        labels = self._flow.allocation.rounded()
        labels[self._pins.rows] = list(self._pins.clusters.values())
        self._rounded = bool(self._flow.allocation.n_parts[0]) or not self._is_valid(labels)
        if self._last is not None and not self.finished:
            labels, self.duals, self._exhausted = self._last, earlier_duals, True
        elif self._rounded:
            labels = self._repaired(labels)
        self.labels = self._last = labels
        self.finished &= not (self._rounded and self._is_late())

    def _is_valid(self, labels: ndarray) -> bool:
        return self._limits.hold_for(sum_by_label(labels, self._points.sizes, len(self.duals)))

    def _solve_flow(self, deadline: float) -> None:
        dual_centers = DualCenters.of(self._centers, self.duals, self._solver.can_bind)
        self._dual_centers = dual_centers
        given = (
            self._n_threads,
            self._refuse,
            partial(_is_past, deadline),
            self._cold,
            self._last,
        )
        excess, self.finished = self._solver.solve(dual_centers, *given)
        self._cold = excess > self._solver.largest_excess
        updated = dual_centers._replace(duals=dual_centers.duals.copy())
        transport.store_duals(updated, self._flow)
        self.duals = updated.duals[: len(self._centers)]

    def _repaired(self, labels: ndarray) -> ndarray:
        """The best valid partition that comes of the flow's labels, or of the last ones."""
        points, last, distances = self._points, self._last, np.empty(len(labels))

        def sse(partition: ndarray) -> float:
            sums = cluster_sums(points, self._centers, partition, distances, self._n_threads)
            return float(sums.errors.sum())

        # `predict` should differ from the labels on at most 2k rows or 0.5%, whichever is more.
        fixed_cost = _DISAGREEMENT_COST * sse(labels) / max(2 * len(self.duals), len(labels) / 200)
        given = self._centers, self.duals, self._flow.reduced_costs, self._pins.rows
        rounding = Rounding(points, self._limits, *given, fixed_cost, self._n_threads)
        if not (self.finished and len(points.sizes)):
            labels = rounding.completed(labels)
            if self._is_valid(labels):
                return labels
        if last is None:
            return self._first_partition(rounding, labels)
        # A heuristic need not lower the SSE, and so could keep Lloyd's algorithm from ending.
        reached = sse(last)
        self._failures = 0 if reached < self._lowest_sse * (1 - _LEAST_GAIN) else self._failures + 1
        self._lowest_sse = min(self._lowest_sse, reached)
        if self._failures >= _PATIENCE or self._is_late():
            return last
        best, lowest = last, np.inf
        tries = [rounding.repacked(start, self._is_late) for start in (last, labels)]
        for attempt in last, *filter(self._is_valid, tries):  # of equals, the older stays
            sse(attempt)
            cost = distances @ points.sizes + fixed_cost * np.count_nonzero(attempt != labels)
            if cost < lowest * (1 - ROUNDING):
                best, lowest = attempt, cost
        return best

    def _first_partition(self, rounding: Rounding, labels: ndarray) -> ndarray:
        """The clock cuts the searches short. If none succeeds so, they run again without it."""
        halfway = (perf_counter() + self._deadline) / 2
        stages = [(rounding.repairs, halfway), (rounding.restarts, self._deadline)]
        if self._deadline < np.inf:
            stages += [(rounding.repairs, np.inf), (rounding.restarts, np.inf)]
        for attempts, deadline in stages:
            for found in filter(self._is_valid, attempts(labels, partial(_is_past, deadline))):
                # After a restart, the flow's places for the heavy rows would only fail again.
                if self._pins.adopt(found, every_heavy_row=attempts == rounding.restarts):
                    self._solver.replace_problem(*self._pins.remaining_problem())
                return found
        raise NoPartition

    def final_duals(self) -> ndarray:
        """Dual variables that best reproduce `labels`, with no split row on a boundary."""
        if self.finished and not self._rounded:
            return self._strictly_complementary()
        duals = self._fitted_to_labels() if self.finished and not self._is_late() else self.duals
        return np.asarray(duals * (1 + _NUDGE * np.random.default_rng(0).random(len(duals))))

    def _fitted_to_labels(self) -> ndarray:
        """Where many rows disagree, solve the unweighted problem with the partition's own counts.

        Its dual variables minimise the summed reduced costs of the rows at their labels.
        """
        k, counted = len(self.duals), self._solver.points.sizes > 0

        def disagreements(duals: ndarray) -> int:
            labels, dual_centers = np.empty_like(self.labels), DualCenters.of(self._centers, duals)
            label_all(self._points, dual_centers, labels, np.empty(len(labels)), self._n_threads)
            return int(np.count_nonzero((labels != self.labels)[self._points.sizes > 0]))

        if (count := disagreements(self.duals)) <= k or not counted.any():
            return self.duals
        counts = np.bincount(self.labels[counted], None, k) * 1.0
        points = self._points._replace(weights=NO_WEIGHTS, sizes=frozen(counted * 1.0))
        given = self.duals, self._n_threads, self._refuse, self._deadline
        inverse = Assignment(points, Limits(counts, counts), *given)
        inverse.solve(self._centers)
        fitted = inverse._strictly_complementary() if inverse.finished else self.duals
        fitted = fitted - np.median(fitted - self.duals)  # equal limits leave a constant open
        return fitted if disagreements(fitted) < count else self.duals

    def _strictly_complementary(self) -> ndarray:
        """Dual variables at which a row ties only if another assignment is optimal too.

        Shortest paths leave arcs of zero reduced cost, each a row on a boundary. Their strongly
        connected components are contracted, and each dual variable rises with its component's
        longest-path depth, which makes every arc between components positive.
        """
        duals, k, flow = self.duals, len(self.duals), self._flow
        if not (duals.any() or flow.nodes[PRICED].any()):
            return duals
        done = 0
        while done < k:
            if done and self._is_late():
                return duals
            done = transport.price_all(
                self._solver.points, self._dual_centers, flow, done, FLOW_CALL_WORK
            )
        raised = np.abs(flow.nodes[DUAL, :k]) + np.abs(duals)
        reduced = flow.arcs.costs[:k, :k] + duals
        reduced -= duals[:, None]
        old, new = np.nonzero(reduced <= _TIE_CAP * raised.max())
        tight = reduced[old, new] <= _TIE_RTOL * (raised[old] + raised[new])
        old, new = old[tight], new[tight]
        reduced[old, new] = np.inf
        graph = csr_array((np.ones(len(old)), (old, new)), (k, k))
        groups = connected_components(graph, connection="strong")[1]
        old, new = (groups[ends[groups[old] != groups[new]]] for ends in (old, new))
        depths = np.zeros(k)
        while (depths[new] <= depths[old]).any():  # the graph of groups has no cycle
            np.maximum.at(depths, new, depths[old] + 1)
        depths = depths[groups]
        shrinking = reduced.min(where=depths[:, None] > depths, initial=np.inf)
        return np.asarray(duals + min(shrinking / (depths.max() + 1), raised.max() / k) * depths)
