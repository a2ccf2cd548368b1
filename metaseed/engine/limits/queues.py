"""Filling the borders' queues from a cluster's rows, and again when one runs dry."""

from typing import Any

import numpy as np
from numpy import ndarray

from metaseed.engine.jit.compiling import inline, part
from metaseed.engine.jit.simd.intrinsics import bits, lanes, load, lowest_bit, prefetch
from metaseed.engine.limits.borders import NO_ROW, offer, push
from metaseed.engine.limits.costs import AT_ONCE, Points, Tariff, four_costs, pair_costs
from metaseed.engine.limits.flow import LISTED, MOVED, REACH, WORK, Flow

_WIDER = 3.0  # times the margin at which a queue has run dry: how far the next look goes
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
def _fetch(p: Points, members: ndarray, first: int, count: int) -> None:
    """A cluster's rows lie all over memory, so ask for four of them ahead of their use."""
    for place in range(first, min(first + AT_ONCE, count)):
        for j in range(0, p.values.shape[1] + _LINE - 1, _LINE):
            prefetch(p.values, (np.int64(members[place]), j))


@part
def enqueue(p: Points, t: Tariff, f: Flow, home: int, count: int) -> None:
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
    enqueue(p, t, f, home, count)
    f.nodes[LISTED, home] = 1
    f.account[WORK] += 2 * b.lengths.shape[0]


@part
def refill(p: Points, t: Tariff, f: Flow, home: int, other: int) -> None:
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
def renew(p: Points, t: Tariff, f: Flow, home: int, other: int) -> None:
    """Look behind the bound of a dry queue.

    If that is about the cluster's reach, its other queues end there too, and all are listed anew.
    Otherwise this border is alone: its queue has overflowed, or its first row lies far from it.
    """
    margin = f.borders.bounds[home, other] - (t.prices[home] - t.prices[other])
    if 1 - 1e-6 < margin / f.nodes[REACH, home] < _WIDER:
        f.nodes[REACH, home], f.nodes[LISTED, home] = _WIDER * f.nodes[REACH, home], 0
    else:
        refill(p, t, f, home, other)
