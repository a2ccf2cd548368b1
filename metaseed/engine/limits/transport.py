"""Min-cost flow by successive shortest paths (Ahuja, Magnanti and Orlin 1993, section 9.7).

Rows are contracted out of the network, as in Tokuyama and Nakano (1995): nodes 0 to k - 1 are the
clusters, and node k is a sink that takes from each any load within its limits. The invariant is
that every row lies where its squared distance plus the cluster's dual variable is lowest. Dijkstra
on reduced costs finds a path from a node with excess to one with a deficit, and one row crosses
each of its arcs. With a warm start, only rows near the cluster boundaries are ever examined.
"""

import numpy as np

from metaseed.engine.jit.compiling import inline, kernel
from metaseed.engine.jit.simd.intrinsics import full, lanes, lesser, load, maximum, store, where
from metaseed.engine.limits.arcs import NO_ROW, held, refresh, shift
from metaseed.engine.limits.costs import DualCenters, SizedPoints, amount, lowest
from metaseed.engine.limits.flow import (
    COUNT,
    DISTANCE,
    DUAL,
    EXCESS,
    LOWER,
    MOVED,
    NEXT_SOURCE,
    OPEN_DISTANCE,
    OPEN_DUAL,
    OUTFLOW,
    PARENT,
    PATHS_LEFT,
    PRICED,
    THRESHOLD,
    TOLERANCE,
    UPPER,
    WORK,
    Flow,
)
from metaseed.engine.limits.pricing import enqueue, price_arc, price_cluster, reprice

_TOLERANCE = 1e-10  # of the mean load: a smaller excess is rounding error

# Every path moves load or raises a bound, but rounding can swallow either step. So their number is
# capped, far above what a flow needs: at so many for each row, and so many for each arc.
_MOST_PATHS = 50, 4


@inline
def _set_outflow(f: Flow, c: int, outflow: float) -> None:
    """Set the flow from a cluster to the sink, and the two residual arcs between them."""
    k, nodes = f.arcs.lengths.shape[0], f.nodes
    nodes[OUTFLOW, c] = outflow
    f.arcs.costs[c, k] = 0.0 if outflow < nodes[UPPER, c] - f.counters[TOLERANCE] else np.inf
    f.arcs.costs[k, c] = 0.0 if outflow > nodes[LOWER, c] + f.counters[TOLERANCE] else np.inf


@kernel
def initialize(p: SizedPoints, dc: DualCenters, f: Flow) -> float:
    """Set up the pseudoflow of freshly labelled rows, and return its total excess."""
    k, nodes, total = f.arcs.lengths.shape[0], f.nodes, 0.0
    for c in range(k + 1):
        nodes[EXCESS, c] = nodes[THRESHOLD, c] = nodes[PRICED, c] = nodes[COUNT, c] = 0.0
    for i in range(f.reduced_costs.shape[0]):
        current, size = np.uint64(f.allocation.labels[i]), amount(p.sizes, i)
        if size > 0:
            nodes[EXCESS, current] += size
            nodes[COUNT, current] += 1
            nodes[THRESHOLD, current] += f.reduced_costs[i]
    f.starts[0] = f.starts[1] = f.counters[MOVED] = 0
    for c in range(1, k):
        f.starts[c + 1] = f.starts[c] + nodes[COUNT, c - 1]
    for i in range(f.reduced_costs.shape[0]):
        if amount(p.sizes, i) > 0:  # a row of no size never moves
            following = np.uint64(f.allocation.labels[i] + 1)
            place = np.uint64(f.starts[following])
            f.first_rows[place], f.first_reduced_costs[place] = i, f.reduced_costs[i]
            f.starts[following] += 1
    counted = imbalance = 0.0
    for c in range(k):
        total, counted = total + nodes[EXCESS, c], counted + nodes[COUNT, c]
    f.counters[TOLERANCE], f.allocation.n_parts[0], nodes[DUAL, k] = _TOLERANCE * total / k, 0, 0.0
    for c in range(k):
        nodes[DUAL, c] = dual = dc.duals[c]
        # Complementary slackness: a nonzero dual variable puts the outflow at a limit.
        wanted = total if dual > 0 else 0.0 if dual < 0 else nodes[EXCESS, c]
        _set_outflow(f, c, min(max(wanted, nodes[LOWER, c]), nodes[UPPER, c]))
        nodes[EXCESS, c] -= nodes[OUTFLOW, c]
        nodes[EXCESS, k] -= nodes[EXCESS, c]
        imbalance += abs(nodes[EXCESS, c]) / k
    for c in range(k):
        # With uniform reduced costs, a few times the rows that must move would lie below this.
        wanted = 4 + 2 * (imbalance + abs(nodes[EXCESS, c])) * counted / total
        threshold = nodes[THRESHOLD, c] * wanted / nodes[COUNT, c] ** 2
        nodes[THRESHOLD, c] = threshold if threshold > 0 else np.inf
    f.counters[NEXT_SOURCE] = 0
    f.counters[PATHS_LEFT] = _MOST_PATHS[0] * (counted + k) + _MOST_PATHS[1] * k * k
    f.counters[WORK] += 5 * f.reduced_costs.shape[0]
    return imbalance * k / 2


@inline
def _origin(f: Flow, node: int, row: int, source: int) -> int:
    """Where a split row enters the path. It skips ahead, so its small parts are no bottleneck."""
    while node != source:
        before = int(f.nodes[PARENT, node])
        if before == f.arcs.lengths.shape[0] or f.arcs.heads[before, node] != row:
            break
        node = before
    return node


@inline
def _move(
    p: SizedPoints, dc: DualCenters, f: Flow, row: int, old: int, new: int, moved: float
) -> None:
    arcs, s, is_new = f.arcs, f.allocation, True
    if s.labels[row] == old and moved == amount(p.sizes, row):
        s.labels[row] = new
    else:
        is_new = shift(s, row, amount(p.sizes, row), old, new, moved)
    if f.reduced_costs[row] >= 0:
        f.counters[MOVED] += 1
        f.reduced_costs[row] = -f.counters[MOVED]
    place = int(-1 - f.reduced_costs[row])
    f.moved[0, place], f.moved[1, place] = row, s.labels[row]
    for other in range(arcs.lengths.shape[0]):
        if arcs.heads[np.uint64(old), other] == row:
            refresh(arcs, s, old, other)
    if is_new and f.nodes[PRICED, new]:
        f.members[0] = row
        enqueue(p, dc, f, new, np.int64(1))
    f.counters[WORK] += 150 + 3 * arcs.lengths.shape[0]


@inline
def _shortest_path(p: SizedPoints, dc: DualCenters, f: Flow, source: int) -> int:
    """Dijkstra to the nearest deficit node, or -1. The path gets a reduced cost of zero."""
    nodes, k, width = f.nodes, f.arcs.lengths.shape[0], lanes(f.nodes)
    for first in range(0, nodes.shape[1], width):
        store(nodes, (DISTANCE, first), full(nodes, np.inf))
        store(nodes, (OPEN_DISTANCE, first), full(nodes, np.inf))
        store(nodes, (OPEN_DUAL, first), load(nodes, (DUAL, first)))
    node, far, lack = source, 0.0, -f.counters[TOLERANCE] / (k + 2)
    while nodes[EXCESS, node] >= lack:
        if node < k and not nodes[PRICED, node]:
            price_cluster(p, dc, f, node)
        at = np.uint64(node)
        nodes[DISTANCE, at], nodes[OPEN_DISTANCE, at], nodes[OPEN_DUAL, at] = far, np.inf, np.inf
        least, which, base = full(nodes, np.inf), full(nodes, 0.0), far - nodes[DUAL, at]
        for first in range(0, nodes.shape[1], width):
            known = load(nodes, (OPEN_DISTANCE, first))
            through = load(f.arcs.costs, (at, first)) + load(nodes, (OPEN_DUAL, first)) + base
            parents = where(through < known, float(node), load(nodes, (PARENT, first)))
            store(nodes, (PARENT, first), lesser(parents, float(k)))  # or it is a slow masked store
            known = lesser(through, known)
            store(nodes, (OPEN_DISTANCE, first), known)
            which = where(known < least, load(dc.indices, first), which)
            least = lesser(known, least)
        f.counters[WORK] += 30 + 0.6 * k
        nearest = lowest(least)
        if nearest == np.inf:
            return -1
        node, far = int(lowest(where(least == nearest, which, np.inf))), max(far, nearest)
    for first in range(0, nodes.shape[1], width):
        rise = maximum(far - load(nodes, (DISTANCE, first)), 0.0)
        store(nodes, (DUAL, first), load(nodes, (DUAL, first)) + rise)
    return node


@inline
def _capacity(p: SizedPoints, dc: DualCenters, f: Flow, source: int, target: int) -> float:
    """The path's residual capacity: 0 if an arc's cost is only a bound, which is then repriced."""
    nodes, k, node, exhausted = f.nodes, f.arcs.lengths.shape[0], target, False
    most = min(nodes[EXCESS, source], -nodes[EXCESS, target])
    while node != source:
        before = int(nodes[PARENT, node])
        if node == k:
            most = min(most, nodes[UPPER, before] - nodes[OUTFLOW, before])
        elif before == k:
            most = min(most, nodes[OUTFLOW, node] - nodes[LOWER, node])
        elif f.arcs.heads[before, node] == NO_ROW:
            reprice(p, dc, f, before, node)
            exhausted = True
        else:
            row = np.int64(f.arcs.heads[before, node])
            before = _origin(f, before, row, source)
            most = min(most, held(p, f.allocation, row, before))
        node = before
    return 0.0 if exhausted else most


@kernel
def augment(p: SizedPoints, dc: DualCenters, f: Flow, most_work: float) -> bool:
    """Augment until no excess is left. False if `most_work` ran out first, so call again."""
    nodes, k = f.nodes, f.arcs.lengths.shape[0]
    source, idle, stop = int(f.counters[NEXT_SOURCE]), 0, f.counters[WORK] + most_work
    # Clusters take turns, so that no dual variable runs far ahead. Only ties among weighted rows
    # could split more rows than there is room for, and the caller repairs what is then left.
    while idle <= k and f.allocation.n_parts[0] + 2 * k < f.allocation.amounts.shape[0]:
        if f.counters[WORK] > stop:
            f.counters[NEXT_SOURCE] = source
            return False
        source, idle = source + 1 if source < k else 0, idle + 1
        if nodes[EXCESS, source] <= f.counters[TOLERANCE]:
            continue
        f.counters[PATHS_LEFT] -= 1
        if f.counters[PATHS_LEFT] <= 0:
            break
        node = target = _shortest_path(p, dc, f, source)
        if target < 0:
            continue
        moved, idle = _capacity(p, dc, f, source, target), 0
        nodes[EXCESS, source] -= moved
        nodes[EXCESS, target] += moved
        while moved and node != source:
            before = int(nodes[PARENT, node])
            if node == k:
                _set_outflow(f, before, nodes[OUTFLOW, before] + moved)
            elif before == k:
                _set_outflow(f, node, nodes[OUTFLOW, node] - moved)
            else:
                row = np.int64(f.arcs.heads[before, node])
                before = _origin(f, before, row, source)
                _move(p, dc, f, row, before, node, moved)
            node = before
    return True


@kernel
def store_duals(dc: DualCenters, f: Flow) -> None:
    """Copy the flow's dual variables to `dc`, shifted to be 0 where no limit is active."""
    k, costs = f.arcs.lengths.shape[0], f.arcs.costs
    for c in range(k):
        dual = f.nodes[DUAL, c] - f.nodes[DUAL, k]
        dual = dual if costs[c, k] else min(dual, 0.0)
        dc.duals[c] = dual if costs[k, c] else max(dual, 0.0)


@kernel
def price_all(p: SizedPoints, dc: DualCenters, f: Flow, first: int, most_work: float) -> int:
    """Make the cost of every arc exact, or a bound whose reduced cost is positive.

    Begins at the cluster `first`, and returns the one that is next when `most_work` is spent.
    """
    arcs, k, duals = f.arcs, f.arcs.lengths.shape[0], f.nodes[DUAL]
    stop = f.counters[WORK] + most_work
    for current in range(first, k):
        if f.counters[WORK] > stop:
            return current
        if not f.nodes[PRICED, current]:
            price_cluster(p, dc, f, np.int64(current))
        for other in range(k):
            rounding = 1e-9 * (abs(duals[current]) + abs(duals[other]) + abs(duals[k]))
            clear = duals[current] - duals[other] + rounding
            while arcs.heads[current, other] == NO_ROW and arcs.costs[current, other] <= clear:
                price_arc(p, dc, f, np.int64(current), np.int64(other))
    return k
