"""The cheapest assignment within the limits, by successive shortest paths between clusters.

Every row stays in the cluster that is cheapest at the current prices. Load goes from a cluster
with too much to one with too little, along a chain of borders, and prices rise by just what makes
those moves free. What a cluster's limits allow flows on to a sink, node
k. From the last pass's prices, only rows near the borders are ever looked at.
"""

import numpy as np

from metaseed.engine.jit.compiling import inline, kernel
from metaseed.engine.jit.simd.intrinsics import full, lanes, lesser, load, maximum, store, where
from metaseed.engine.limits.borders import NO_ROW, held, refresh, shift
from metaseed.engine.limits.costs import Points, Tariff, amount, lowest
from metaseed.engine.limits.flow import (
    COUNT,
    CRUMB,
    DISTANCE,
    EXCESS,
    LISTED,
    LOWER,
    MOVED,
    OPEN_DISTANCE,
    OPEN_PRICE,
    PARENT,
    PRICE,
    QUOTA,
    REACH,
    TURN,
    UPPER,
    WORK,
    Flow,
)
from metaseed.engine.limits.queues import enqueue, list_cluster, refill, renew

_CRUMB = 1e-10  # of the mean load: less than this is rounding


@inline
def _set_quota(f: Flow, c: int, quota: float) -> None:
    """The load that a cluster is to end with, which it passes to the sink."""
    k, nodes = f.borders.lengths.shape[0], f.nodes
    nodes[QUOTA, c] = quota
    f.borders.cheapest[c, k] = 0.0 if quota < nodes[UPPER, c] - f.account[CRUMB] else np.inf
    f.borders.cheapest[k, c] = 0.0 if quota > nodes[LOWER, c] + f.account[CRUMB] else np.inf


@kernel
def begin(p: Points, t: Tariff, f: Flow) -> float:
    """Take stock of rows that have just been labelled, and return the load that must move."""
    k, nodes, total = f.borders.lengths.shape[0], f.nodes, 0.0
    for c in range(k + 1):
        nodes[EXCESS, c] = nodes[REACH, c] = nodes[LISTED, c] = nodes[COUNT, c] = 0.0
    for i in range(f.margins.shape[0]):
        home, size = np.uint64(f.shares.labels[i]), amount(p.sizes, i)
        if size > 0:
            nodes[EXCESS, home] += size
            nodes[COUNT, home] += 1
            nodes[REACH, home] += f.margins[i]
    f.starts[0] = f.starts[1] = f.account[MOVED] = 0
    for c in range(1, k):
        f.starts[c + 1] = f.starts[c] + nodes[COUNT, c - 1]
    for i in range(f.margins.shape[0]):
        if amount(p.sizes, i) > 0:  # a row of no size never moves
            following = np.uint64(f.shares.labels[i] + 1)
            place = np.uint64(f.starts[following])
            f.first_rows[place], f.first_margins[place] = i, f.margins[i]
            f.starts[following] += 1
    counted = imbalance = 0.0
    for c in range(k):
        total, counted = total + nodes[EXCESS, c], counted + nodes[COUNT, c]
    f.account[CRUMB], f.shares.n_parts[0], nodes[PRICE, k] = _CRUMB * total / k, 0, 0.0
    for c in range(k):
        nodes[PRICE, c] = price = t.prices[c]
        # A cluster that charges must be full, and one that pays must be at its least.
        wish = total if price > 0 else 0.0 if price < 0 else nodes[EXCESS, c]
        _set_quota(f, c, min(max(wish, nodes[LOWER, c]), nodes[UPPER, c]))
        nodes[EXCESS, c] -= nodes[QUOTA, c]
        nodes[EXCESS, k] -= nodes[EXCESS, c]
        imbalance += abs(nodes[EXCESS, c]) / k
    for c in range(k):
        # Were margins spread evenly, this reach would hold a few times the rows that must move.
        wanted = 4 + 2 * (imbalance + abs(nodes[EXCESS, c])) * counted / total
        reach = nodes[REACH, c] * wanted / nodes[COUNT, c] ** 2
        nodes[REACH, c] = reach if reach > 0 else np.inf
    f.account[WORK] += 5 * f.margins.shape[0]
    return imbalance * k / 2


@inline
def _origin(f: Flow, node: int, row: int, source: int) -> int:
    """A split row may cross several borders of a path. It goes at once, however small its parts."""
    while node != source:
        before = int(f.nodes[PARENT, node])
        if before == f.borders.lengths.shape[0] or f.borders.fronts[before, node] != row:
            break
        node = before
    return node


@inline
def _move(p: Points, t: Tariff, f: Flow, row: int, old: int, new: int, moved: float) -> None:
    b, s, is_new = f.borders, f.shares, True
    if s.labels[row] == old and moved == amount(p.sizes, row):
        s.labels[row] = new
    else:
        is_new = shift(s, row, amount(p.sizes, row), old, new, moved)
    if f.margins[row] >= 0:
        f.account[MOVED] += 1
        f.margins[row] = -f.account[MOVED]
    place = int(-1 - f.margins[row])
    f.moved[0, place], f.moved[1, place] = row, s.labels[row]
    for other in range(b.lengths.shape[0]):
        if b.fronts[np.uint64(old), other] == row:
            refresh(b, s, old, other)
    if is_new and f.nodes[LISTED, new]:
        f.members[0] = row
        enqueue(p, t, f, new, np.int64(1))
    f.account[WORK] += 150 + 3 * b.lengths.shape[0]


@inline
def _shortest_path(p: Points, t: Tariff, f: Flow, source: int) -> int:
    """Dijkstra, to the nearest node that lacks load, or -1. Raises prices to make the path free."""
    nodes, k, width = f.nodes, f.borders.lengths.shape[0], lanes(f.nodes)
    for first in range(0, nodes.shape[1], width):
        store(nodes, (DISTANCE, first), full(nodes, np.inf))
        store(nodes, (OPEN_DISTANCE, first), full(nodes, np.inf))
        store(nodes, (OPEN_PRICE, first), load(nodes, (PRICE, first)))
    node, far, lack = source, 0.0, -f.account[CRUMB] / (k + 2)
    while nodes[EXCESS, node] >= lack:
        if node < k and not nodes[LISTED, node]:
            list_cluster(p, t, f, node)
        at = np.uint64(node)
        nodes[DISTANCE, at], nodes[OPEN_DISTANCE, at], nodes[OPEN_PRICE, at] = far, np.inf, np.inf
        least, which, base = full(nodes, np.inf), full(nodes, 0.0), far - nodes[PRICE, at]
        for first in range(0, nodes.shape[1], width):
            known = load(nodes, (OPEN_DISTANCE, first))
            through = (
                load(f.borders.cheapest, (at, first)) + load(nodes, (OPEN_PRICE, first)) + base
            )
            parents = where(through < known, float(node), load(nodes, (PARENT, first)))
            store(nodes, (PARENT, first), lesser(parents, float(k)))  # or it is a slow masked store
            known = lesser(through, known)
            store(nodes, (OPEN_DISTANCE, first), known)
            which = where(known < least, load(t.numbers, first), which)
            least = lesser(known, least)
        f.account[WORK] += 30 + 0.6 * k
        nearest = lowest(least)
        if nearest == np.inf:
            return -1
        node, far = int(lowest(where(least == nearest, which, np.inf))), max(far, nearest)
    for first in range(0, nodes.shape[1], width):
        rise = maximum(far - load(nodes, (DISTANCE, first)), 0.0)
        store(nodes, (PRICE, first), load(nodes, (PRICE, first)) + rise)
    return node


@inline
def _capacity(p: Points, t: Tariff, f: Flow, source: int, target: int) -> float:
    """The load that the path can carry: none if it rests on a bound, which is then renewed."""
    nodes, k, node, dry = f.nodes, f.borders.lengths.shape[0], target, False
    most = min(nodes[EXCESS, source], -nodes[EXCESS, target])
    while node != source:
        before = int(nodes[PARENT, node])
        if node == k:
            most = min(most, nodes[UPPER, before] - nodes[QUOTA, before])
        elif before == k:
            most = min(most, nodes[QUOTA, node] - nodes[LOWER, node])
        elif f.borders.fronts[before, node] == NO_ROW:
            renew(p, t, f, before, node)
            dry = True
        else:
            row = np.int64(f.borders.fronts[before, node])
            before = _origin(f, before, row, source)
            most = min(most, held(p, f.shares, row, before))
        node = before
    return 0.0 if dry else most


@kernel
def settle(p: Points, t: Tariff, f: Flow, most_work: float) -> bool:
    """Meet the limits. False: the work is spent, so call again."""
    nodes, k = f.nodes, f.borders.lengths.shape[0]
    source, idle, stop = int(f.account[TURN]), 0, f.account[WORK] + most_work
    # Clusters take turns, so that no price runs far ahead of the others. Only ties among rows with
    # sizes could split more rows than there is room for, and the caller mends what is then left.
    while idle <= k and f.shares.n_parts[0] + 2 * k < f.shares.amounts.shape[0]:
        if f.account[WORK] > stop:
            f.account[TURN] = source
            return False
        source, idle = source + 1 if source < k else 0, idle + 1
        if nodes[EXCESS, source] <= f.account[CRUMB]:
            continue
        node = target = _shortest_path(p, t, f, source)
        if target < 0:
            continue
        moved, idle = _capacity(p, t, f, source, target), 0
        nodes[EXCESS, source] -= moved
        nodes[EXCESS, target] += moved
        while moved and node != source:
            before = int(nodes[PARENT, node])
            if node == k:
                _set_quota(f, before, nodes[QUOTA, before] + moved)
            elif before == k:
                _set_quota(f, node, nodes[QUOTA, node] - moved)
            else:
                row = np.int64(f.borders.fronts[before, node])
                before = _origin(f, before, row, source)
                _move(p, t, f, row, before, node, moved)
            node = before
    f.account[TURN] = 0
    return True


@kernel
def post_prices(t: Tariff, f: Flow) -> None:
    """Make the flow's prices the tariff's. A cluster that neither limit holds back is free."""
    k, cheapest = f.borders.lengths.shape[0], f.borders.cheapest
    for c in range(k):
        price = f.nodes[PRICE, c] - f.nodes[PRICE, k]
        price = price if cheapest[c, k] else min(price, 0.0)
        t.prices[c] = price if cheapest[k, c] else max(price, 0.0)


@kernel
def list_the_rest(p: Points, t: Tariff, f: Flow) -> None:
    """So that every border's `cheapest` is known, or has a bound that the prices are clear of."""
    b, k, prices = f.borders, f.borders.lengths.shape[0], f.nodes[PRICE]
    for home in range(k):
        if not f.nodes[LISTED, home]:
            list_cluster(p, t, f, np.int64(home))
        for other in range(k):
            rounding = 1e-9 * (abs(prices[home]) + abs(prices[other]) + abs(prices[k]))
            clear = prices[home] - prices[other] + rounding
            while b.fronts[home, other] == NO_ROW and b.cheapest[home, other] <= clear:
                refill(p, t, f, np.int64(home), np.int64(other))
