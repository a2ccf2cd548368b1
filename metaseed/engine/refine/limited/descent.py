"""Lloyd's algorithm with a min-cost flow as its assignment step, compiled as one kernel."""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from metaseed.engine.jit.compiling import inline, kernel
from metaseed.engine.limits.costs import (
    AT_ONCE,
    ClusterSums,
    DualCenters,
    SizedPoints,
    add_row,
    add_up,
    amount,
    label,
    lay_out,
    move_to_means,
    pass_work,
)
from metaseed.engine.limits.flow import OUTFLOW, PATHS_LEFT, WORK, Flow
from metaseed.engine.limits.transport import augment, initialize, store_duals
from metaseed.engine.refine.constants import LOOKAHEAD, OVER_RELAXATION

SSE, ITERATIONS, LARGEST_EXCESS, MOST_WORK = range(4)  # the entries of `DescentState.counters`
_LONGEST, _SHORT = 200, 4  # iterations; the second while a cluster is empty, which it may stay
_UNINTERRUPTED = 1e6  # work between looks at the stop flag
_LARGE = 30  # rows a cluster, from which over-relaxation pays


def iteration_work(n: int, d: int, k: int) -> float:
    """Of labelling the rows and summing them, without the flow."""
    return n * (pass_work(d, k) + 4 + d / 2)


class DescentState(NamedTuple):
    centers: ndarray  # (k, d)
    assigned: ndarray  # (k, d): the centres to which the next iteration assigns
    sums: ClusterSums
    distances: ndarray  # (n,): squared distances
    n_fixed: int
    spherical: bool
    pass_work: float
    counters: ndarray

    @classmethod
    def of(cls, p: SizedPoints, k: int, n_fixed: int, spherical: bool) -> "DescentState":
        n, d = p.values.shape
        arrays = np.empty((k, d)), np.empty((k, d)), ClusterSums.zeros(k, d), np.empty(n)
        return cls(*arrays, n_fixed, spherical, iteration_work(n, d, k), np.zeros(4))


@inline
def _measure(p: SizedPoints, f: Flow, s: DescentState) -> float:
    sums, allocation, sse = s.sums, f.allocation, 0.0
    for c in range(s.centers.shape[0]):
        sums.total_weight[c] = sums.errors[c] = 0.0
        for j in range(s.centers.shape[1]):
            sums.offsets[c, j] = sums.missing_weight[c, j] = 0.0
            s.centers[c, j] = s.assigned[c, j]
    add_up(p, np.int64(0), s.distances.shape[0], allocation.labels, s.centers, sums, s.distances)
    for place in range(allocation.n_parts[0]):
        row = np.int64(allocation.parts[0, place])
        weight = amount(p.weights, row) * allocation.amounts[place] / p.sizes[row]
        add_row(p, row, weight, s.centers, allocation.parts[1, place], sums)
    for c in range(s.centers.shape[0]):
        sse += sums.errors[c]
    return sse


@inline
def _label(p: SizedPoints, dc: DualCenters, f: Flow, s: DescentState, stop: ndarray) -> bool:
    """False if it was stopped."""
    n, arc_costs = s.distances.shape[0], f.arcs.initial_costs
    for current in range(arc_costs.shape[0]):
        for other in range(arc_costs.shape[1]):
            arc_costs[current, other] = np.inf
    step = AT_ONCE * (1 + int(n * _UNINTERRUPTED / s.pass_work))
    for start in range(0, n, step):
        if start and stop[0]:
            return False
        end = min(start + step, n)
        label(p, dc, start, end, f.allocation.labels, f.reduced_costs, arc_costs, f.costs)
    f.counters[WORK] += s.pass_work
    return True


@kernel
def descend(
    p: SizedPoints,
    dc: DualCenters,
    f: Flow,
    s: DescentState,
    correction: float,
    tol: float,
    target: float,
    estimated: bool,
    stop: ndarray,
) -> bool:
    """Iterate from `centers` until the gain is under the share `tol`, or `target` is out of reach.

    If `dc` has a Hartigan correction, `correction` is its factor, and there is one iteration.
    Returns False if the dual variables are far off and not yet `estimated`; another call with the
    same `ITERATIONS` then goes on. `stop` ends it at the last whole iteration's centres.
    """
    (k, d), n = s.centers.shape, s.distances.shape[0]
    for c in range(k * (s.counters[ITERATIONS] == 0)):
        for j in range(d):
            s.assigned[c, j] = s.centers[c, j]
    while True:
        for c in range(dc.hartigan.shape[0]):
            moves = c >= s.n_fixed and s.sums.total_weight[c] > 0
            dc.hartigan[c] = correction / s.sums.total_weight[c] if moves else 0.0
        for i in range(dc.current_labels.shape[0]):
            dc.current_labels[i] = f.allocation.labels[i]
        lay_out(s.assigned, dc.panels)
        if not _label(p, dc, f, s, stop):
            return True
        if initialize(p, dc, f) > s.counters[LARGEST_EXCESS] and not (correction or estimated):
            return False
        estimated = False
        while not augment(p, dc, f, _UNINTERRUPTED):
            if stop[0] or (p.sizes.shape[0] and f.counters[WORK] > 2 * s.counters[MOST_WORK]):
                return True
        if f.counters[PATHS_LEFT] <= 0:  # the flow breaks the limits, so its SSE means nothing
            return True
        store_duals(dc, f)
        before = _measure(p, f, s)
        gain = move_to_means(p, s.sums, s.distances, s.n_fixed, s.spherical, s.centers)
        s.counters[SSE] = sse = max(before - gain, 0.0)
        s.counters[ITERATIONS] += 1
        filled = True
        for c in range(s.n_fixed, k):
            filled &= s.sums.total_weight[c] > 0
        if filled and (gain <= tol * sse or sse - LOOKAHEAD * gain > target):
            return True
        if s.counters[ITERATIONS] >= (_LONGEST if filled else _SHORT) or correction:
            return True
        if stop[0] or f.counters[WORK] > s.counters[MOST_WORK]:
            return True
        factor = OVER_RELAXATION if filled and not s.spherical and n > _LARGE * k else 1.0
        for c in range(k):
            for j in range(d):
                s.assigned[c, j] += factor * (s.centers[c, j] - s.assigned[c, j])


@kernel
def removal_costs(
    p: SizedPoints,
    dc: DualCenters,
    f: Flow,
    s: DescentState,
    utilities: ndarray,
    cumulative: ndarray,
) -> None:
    """Each cluster's removal cost by the dual objective, and the rows' cumulative costs.

    Without a cluster its rows go to their runner-up centres, and its capacity is lost.
    """
    k, cheapest, total = s.centers.shape[0], np.inf, 0.0
    for c in range(k):
        cheapest, utilities[c] = min(cheapest, dc.duals[c]), dc.duals[c] * f.nodes[OUTFLOW, c]
    for i in range(cumulative.shape[0]):
        current = f.allocation.labels[i]
        if current >= 0 and 0 <= f.reduced_costs[i] < np.inf:
            utilities[current] += amount(p.sizes, i) * f.reduced_costs[i]
            total += amount(p.weights, i) * (s.distances[i] + dc.duals[current] - cheapest)
        cumulative[i] = total
