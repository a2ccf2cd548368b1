"""The cheapest assignment within the limits, by successive shortest paths between clusters.

Every row stays in the cluster that is cheapest at the current prices. Load goes from a cluster
with too much to one with too little, along a chain of borders, and prices rise by just what makes
those moves free. What a cluster's limits allow flows on to a sink, node
k. From the last pass's prices, only rows near the borders are ever looked at.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from metaseed.engine.jit.compiling import inline, kernel, part
from metaseed.engine.jit.simd import (
    aligned_zeros,
    bits,
    full,
    lane_count,
    lanes,
    lesser,
    load,
    lowest_bit,
    maximum,
    prefetch,
    store,
    where,
)
from metaseed.engine.limits.borders import (
    NO_ROW,
    Borders,
    Shares,
    held,
    offer,
    push,
    refresh,
    shift,
)
from metaseed.engine.limits.costs import (
    AT_ONCE,
    Points,
    Tariff,
    amount,
    four_costs,
    lowest,
    padded,
    pair_costs,
)

# The rows of `Flow.nodes`.
PRICE, LOWER, UPPER, QUOTA, EXCESS, REACH, LISTED, COUNT = range(8)
DISTANCE, PARENT, OPEN_DISTANCE, OPEN_PRICE = range(8, 12)  # infinite once a node is closed
WORK, CRUMB, TURN, MOVED = range(4)  # the entries of `Flow.account`
_WIDER = 3.0  # times the margin at which a queue has run dry: how far the next look goes
_AHEAD = 8  # rows by which fetches from memory lead
_LINE = 8  # float64 values in a cache line
_CRUMB = 1e-10  # of the mean load: less than this is rounding


class Flow(NamedTuple):
    """An assignment on its way to the limits. The tariff keeps the prices that it began with."""

    nodes: ndarray  # (12, padded)
    shares: Shares
    borders: Borders
    margins: (
        ndarray  # (n,): at the tariff's prices; once a row has moved, -1 - its place in `moved`
    )
    starts: ndarray  # (k + 1,): of each cluster in the next two
    first_rows: ndarray  # (n,): the rows, by the cluster that they began in
    first_margins: ndarray
    moved: ndarray  # (2, n and a vector): the rows that have moved, and their labels now
    costs: ndarray  # (4, padded)
    members: ndarray  # (n + 4,)
    account: ndarray

    @classmethod
    def of(cls, n_rows: int, lower: ndarray, upper: ndarray) -> "Flow":
        k = len(lower)
        nodes, room = aligned_zeros((OPEN_PRICE + 1, padded(k)), np.float64), 8 * k + 8
        nodes[LOWER, :k], nodes[UPPER, :k] = lower, upper
        parts = np.empty((2, room), np.int32), np.empty(room), np.zeros(1, np.int64)
        return cls(
            nodes,
            Shares(np.empty(n_rows, np.int32), *parts),
            Borders.of(n_rows, k),
            margins=np.empty(n_rows),
            starts=np.empty(k + 1, np.int64),
            first_rows=np.empty(n_rows, np.int32),
            first_margins=np.empty(n_rows),
            moved=np.zeros((2, n_rows + lane_count(np.int32)), np.int32),
            costs=aligned_zeros((AT_ONCE, padded(k)), np.float64),
            members=np.empty(n_rows + room, np.int32),
            account=np.zeros(MOVED + 1),
        )

    @staticmethod
    def needed_bytes(n_rows: int, k: int) -> int:
        return 36 * n_rows + Borders.needed_bytes(n_rows, k)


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
def _four(members: ndarray, first: int, count: int) -> Any:
    last = count - 1
    return (
        np.int64(members[first]),
        np.int64(members[min(first + 1, last)]),
        np.int64(members[min(first + 2, last)]),
        np.int64(members[min(first + 3, last)]),
    )


@inline
def _fetch(p: Points, members: ndarray, first: int, count: int) -> None:
    """A cluster's rows lie all over memory, so ask for four of them ahead of their use."""
    for place in range(first, min(first + AT_ONCE, count)):
        for j in range(0, p.values.shape[1] + _LINE - 1, _LINE):
            prefetch(p.values, (np.int64(members[place]), j))


@part
def _queue(p: Points, t: Tariff, f: Flow, home: int, count: int) -> None:
    """Offer the first `count` of `f.members` to their cluster's borders."""
    for i in range(0, count, AT_ONCE):
        rows = _four(f.members, i, count)
        four_costs(p, t, rows, f.costs)
        for place in range(min(AT_ONCE, count - i)):
            f.account[WORK] += 25 * offer(f.borders, f.shares, home, rows[place], f.costs[place])
    f.account[WORK] += count * 40 + (count + 2) * t.panels.size / 12


@part
def _gather(f: Flow, home: int, reach: float) -> tuple[int, int]:
    """Put a cluster's rows in `f.members`, and count them and those left out as beyond reach."""
    s, count, beyond, moved = f.shares, np.int64(0), 0, int(f.account[MOVED])
    for place in range(f.starts[home], f.starts[home + 1]):
        if f.first_margins[np.uint64(place)] < reach:
            f.members[count] = row = f.first_rows[np.uint64(place)]
            count += f.margins[np.uint64(row)] >= 0
        else:
            beyond += 1
    for first in range(0, moved, lanes(f.moved)):
        found = bits(load(f.moved, (1, first)) == home)
        while found:
            place = first + lowest_bit(found)
            f.members[count], found = f.moved[0, place], found & (found - 1)
            count += place < moved
    for place in range(s.n_parts[0]):
        f.members[count] = s.parts[0, place]
        count += s.parts[1, place] == home
    f.account[WORK] += moved / 10 + beyond + count
    return int(count), beyond


@part
def list_cluster(p: Points, t: Tariff, f: Flow, home: int) -> None:
    """Fill a cluster's queues, from its rows whose margins are within its reach."""
    b, reach = f.borders, f.nodes[REACH, home]
    count, _ = _gather(f, home, reach)
    for other in range(b.lengths.shape[0]):
        bound = max(reach + (t.prices[home] - t.prices[other]), b.floors[home, other])
        b.bounds[home, other] = b.cheapest[home, other] = bound
        b.lengths[home, other], b.fronts[home, other] = 0, NO_ROW
    b.bounds[home, home], b.cheapest[home, home] = -np.inf, np.inf
    _queue(p, t, f, home, count)
    f.nodes[LISTED, home] = 1
    f.account[WORK] += 2 * b.lengths.shape[0]


@part
def _refill(p: Points, t: Tariff, f: Flow, home: int, other: int) -> None:
    """Fill one queue that has run dry. That takes two distances a row, and not k."""
    b, gap = f.borders, t.prices[home] - t.prices[other]
    reach = _WIDER * max(b.bounds[home, other] - gap, f.nodes[REACH, home])
    if reach + gap <= b.bounds[home, other]:  # the step is lost in rounding
        reach = np.inf
    count, beyond = _gather(f, home, reach)
    b.bounds[home, other] = b.cheapest[home, other] = reach + gap if beyond else np.inf
    for i in range(0, count, AT_ONCE):
        rows = _four(f.members, i, count)
        _fetch(p, f.members, i + _AHEAD, count)
        pair_costs(p, t, rows, home, other, f.costs)
        for place in range(min(AT_ONCE, count - i)):
            key = f.costs[place, other] - f.costs[place, home]
            if key < b.bounds[home, other]:
                push(b, f.shares, home, other, rows[place], key)
                f.account[WORK] += 25
    f.account[WORK] += (count + 2) * (8 + p.values.shape[1] / 2)


@inline
def _renew(p: Points, t: Tariff, f: Flow, home: int, other: int) -> None:
    """Look behind the bound of a dry queue.

    If that is about the cluster's reach, its other queues end there too, and all are listed anew.
    Otherwise this border is alone: its queue has overflowed, or its first row lies far from it.
    """
    margin = f.borders.bounds[home, other] - (t.prices[home] - t.prices[other])
    if 1 - 1e-6 < margin / f.nodes[REACH, home] < _WIDER:
        f.nodes[REACH, home], f.nodes[LISTED, home] = _WIDER * f.nodes[REACH, home], 0
    else:
        _refill(p, t, f, home, other)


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
        _queue(p, t, f, new, np.int64(1))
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
            _renew(p, t, f, before, node)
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
                _refill(p, t, f, np.int64(home), np.int64(other))
