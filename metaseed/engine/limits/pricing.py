"""Pricing, as in column generation: a row enters the arcs' queues only when it might move.

A cluster is priced when Dijkstra first reaches it, and then only its rows whose reduced cost for
the runner-up centre is below a threshold. The threshold grows when a queue is exhausted.
"""

from typing import Any

import numpy as np
from numpy import ndarray

from metaseed.engine.jit.compiling import inline, part
from metaseed.engine.jit.simd.intrinsics import bits, lanes, load, lowest_bit, prefetch
from metaseed.engine.limits.arcs import NO_ROW, offer, push
from metaseed.engine.limits.costs import AT_ONCE, DualCenters, SizedPoints, four_costs, pair_costs
from metaseed.engine.limits.flow import MOVED, PRICED, THRESHOLD, WORK, Flow

_GROWTH = 3.0  # the factor by which a threshold grows when a queue is exhausted
_AHEAD = 8  # rows by which fetches from memory lead
_LINE = 8  # float64 values in a cache line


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
def _fetch(p: SizedPoints, members: ndarray, first: int, count: int) -> None:
    """Prefetch four rows, since a cluster's rows are scattered in memory."""
    for place in range(first, min(first + AT_ONCE, count)):
        for j in range(0, p.values.shape[1] + _LINE - 1, _LINE):
            prefetch(p.values, (np.int64(members[place]), j))


@part
def enqueue(p: SizedPoints, dc: DualCenters, f: Flow, current: int, count: int) -> None:
    """Offer the first `count` of `f.members` to the arcs that leave their cluster."""
    for i in range(0, count, AT_ONCE):
        rows = _four(f.members, i, count)
        _fetch(p, f.members, i + _AHEAD, count)
        four_costs(p, dc, rows, f.costs)
        for place in range(min(AT_ONCE, count - i)):
            f.counters[WORK] += 25 * offer(
                f.arcs, f.allocation, current, rows[place], f.costs[place]
            )
    f.counters[WORK] += count * 40 + (count + 2) * dc.panels.size / 12


@part
def _gather(f: Flow, current: int, threshold: float) -> tuple[int, int]:
    """Put a cluster's rows in `f.members`; count them, and those left out by the threshold."""
    s, count, beyond, moved = f.allocation, np.int64(0), 0, int(f.counters[MOVED])
    for place in range(f.starts[current], f.starts[current + 1]):
        if f.first_reduced_costs[np.uint64(place)] < threshold:
            f.members[count] = row = f.first_rows[np.uint64(place)]
            count += f.reduced_costs[np.uint64(row)] >= 0
        else:
            beyond += 1
    for first in range(0, moved, lanes(f.moved)):
        found = bits(load(f.moved, (1, first)) == current)
        while found:
            place = first + lowest_bit(found)
            f.members[count], found = f.moved[0, place], found & (found - 1)
            count += place < moved
    for place in range(s.n_parts[0]):
        f.members[count] = s.parts[0, place]
        count += s.parts[1, place] == current
    f.counters[WORK] += moved / 10 + beyond + count + s.n_parts[0]
    return int(count), beyond


@part
def price_cluster(p: SizedPoints, dc: DualCenters, f: Flow, current: int) -> None:
    """Fill a cluster's queues from its rows whose reduced costs are below its threshold."""
    arcs, threshold = f.arcs, f.nodes[THRESHOLD, current]
    count, _ = _gather(f, current, threshold)
    for other in range(arcs.lengths.shape[0]):
        bound = max(
            threshold + (dc.duals[current] - dc.duals[other]), arcs.initial_costs[current, other]
        )
        arcs.bounds[current, other] = arcs.costs[current, other] = bound
        arcs.lengths[current, other], arcs.heads[current, other] = 0, NO_ROW
    arcs.bounds[current, current], arcs.costs[current, current] = -np.inf, np.inf
    enqueue(p, dc, f, current, count)
    f.nodes[PRICED, current] = 1
    f.counters[WORK] += 2 * arcs.lengths.shape[0]


@part
def price_arc(p: SizedPoints, dc: DualCenters, f: Flow, current: int, other: int) -> None:
    """Refill one exhausted queue, which takes two distances a row rather than k."""
    arcs, gap = f.arcs, dc.duals[current] - dc.duals[other]
    threshold = _GROWTH * max(arcs.bounds[current, other] - gap, f.nodes[THRESHOLD, current])
    if threshold + gap <= arcs.bounds[current, other]:  # the step is lost in rounding
        threshold = np.inf
    (count, beyond), least = _gather(f, current, threshold), arcs.bounds[current, other]
    arcs.bounds[current, other] = arcs.costs[current, other] = threshold + gap if beyond else np.inf
    for i in range(0, count, AT_ONCE):
        if (
            arcs.bounds[current, other] <= least
        ):  # the queue has overflowed with ties for the least key
            break
        rows = _four(f.members, i, count)
        _fetch(p, f.members, i + _AHEAD, count)
        pair_costs(p, dc, rows, current, other, f.costs)
        for place in range(min(AT_ONCE, count - i)):
            key = f.costs[place, other] - f.costs[place, current]
            if key < arcs.bounds[current, other]:
                push(arcs, f.allocation, current, other, rows[place], key)
                f.counters[WORK] += 25
        f.counters[WORK] += AT_ONCE * (8 + p.values.shape[1] / 2)


@inline
def reprice(p: SizedPoints, dc: DualCenters, f: Flow, current: int, other: int) -> None:
    """Raise the bound of an arc whose queue is exhausted.

    If the bound stems from the cluster's threshold, so do those of its other arcs, and the whole
    cluster is priced again. Otherwise this queue alone has overflowed, or its first row is far off.
    """
    reduced_cost = f.arcs.bounds[current, other] - (dc.duals[current] - dc.duals[other])
    if 1 - 1e-6 < reduced_cost / f.nodes[THRESHOLD, current] < _GROWTH:
        f.nodes[THRESHOLD, current], f.nodes[PRICED, current] = (
            _GROWTH * f.nodes[THRESHOLD, current],
            0,
        )
    else:
        price_arc(p, dc, f, current, other)
