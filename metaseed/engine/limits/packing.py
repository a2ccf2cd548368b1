"""Heuristics for the generalised assignment problem: unsplit rows within limits on weight.

The local search uses shift and swap moves on candidate lists. It lowers the cost plus a penalty on
each violated limit, and raises the penalties that are left at a local optimum, as the breakout
method does (Morris 1993; for this problem, Yagiura, Ibaraki and Glover 2004).
"""

import heapq
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from metaseed.engine.jit.compiling import inline, kernel, part
from metaseed.engine.limits.candidates import Candidates
from metaseed.engine.limits.costs import DualCenters, SizedPoints, amount, four_costs
from metaseed.engine.limits.sizes import Limits

_PENALTY_RANGE = 1e15  # from the first to the highest, beyond which costs no longer count at all
_ROUNDING = 1e-9  # a gain below this share of its terms is none
_CALL_WORK = 3e6  # between looks at the clock and at Ctrl-C
_GROWTH = 1.2, 2.2  # of a penalty; drawn at random, or two clusters pass one row back and forth
_WORK, _RAISES = range(2)  # the entries of `Packing.counters`


class Packing(NamedTuple):
    """The rows that may move, and the loads of all rows."""

    lists: Candidates  # its costs are the reduced costs, times the row's size
    sizes: ndarray  # (n,)
    slots: ndarray  # (n,): of each row's cluster in its list
    loads: ndarray  # (k,)
    limits: Limits
    duals: ndarray
    penalties: ndarray  # (k,): for each unit outside the limits
    active: ndarray  # (k,) bool: whether a cluster has changed since it was last searched
    # The shifts out of one cluster, as a linked list for each destination.
    first_shift: ndarray  # (k,)
    shifts: ndarray  # (3, n * m): row, slot, and the next in the list
    counters: ndarray

    @classmethod
    def of(
        cls,
        lists: Candidates,
        sizes: ndarray,
        slots: ndarray,
        loads: ndarray,
        limits: Limits,
        duals: ndarray,
        penalty: float,
    ) -> "Packing":
        k, shifts = len(loads), np.empty((3, lists.costs.size), np.int32)
        state = np.full(k, penalty), np.ones(k, bool), np.full(k, -1), shifts, np.zeros(2)
        return cls(lists, sizes, slots, loads, limits, duals, *state)


@inline
def _load_cost(pack: Packing, c: int, load: float) -> float:
    """The penalty plus the complementary slackness term. With reduced costs, that is the SSE."""
    dual, over, under = pack.duals[c], load - pack.limits.upper[c], pack.limits.lower[c] - load
    unused = dual * max(-over, 0.0) if dual > 0 else -dual * max(-under, 0.0)
    return unused + pack.penalties[c] * max(over, under, 0.0)


@inline
def _shift(pack: Packing, row: int, slot: int) -> None:
    old, new = pack.lists.clusters[row, pack.slots[row]], pack.lists.clusters[row, slot]
    pack.slots[row], pack.active[old], pack.active[new] = slot, True, True
    pack.loads[old] -= pack.sizes[row]
    pack.loads[new] += pack.sizes[row]


@part
def _improve(pack: Packing, a: int) -> None:
    """Make the best shift or swap that involves cluster a, if there is one that gains."""
    lists, sizes, loads, shifts = pack.lists, pack.sizes, pack.loads, pack.shifts
    costs, own, count, dearest = lists.costs, _load_cost(pack, a, loads[a]), 0, 0.0
    best, leaver, leaver_slot, joiner, joiner_slot = 0.0, -1, -1, -1, -1
    for place in range(lists.starts[a], lists.starts[a + 1]):
        i, current = int(lists.entries[0, place]), int(lists.entries[1, place])
        if pack.slots[i] != current:
            continue
        saved, dearest = own + costs[i, current], max(dearest, costs[i, current])
        left = _load_cost(pack, a, loads[a] - sizes[i])
        for slot in range(costs.shape[1]):
            b = lists.clusters[i, slot]
            shifts[0, count], shifts[1, count], shifts[2, count] = i, slot, pack.first_shift[b]
            pack.first_shift[b], count = count, count + 1
            before = saved + _load_cost(pack, b, loads[b])
            gain = before - left - costs[i, slot] - _load_cost(pack, b, loads[b] + sizes[i])
            if b != a and gain > best + _ROUNDING * before:
                best, leaver, leaver_slot = gain, i, slot
    steps = count + lists.starts[a + 1] - lists.starts[a]
    for place in range(lists.starts[a], lists.starts[a + 1]):
        j, slot = int(lists.entries[0, place]), int(lists.entries[1, place])
        b = lists.clusters[j, pack.slots[j]]
        before = own + _load_cost(pack, b, loads[b]) + costs[j, pack.slots[j]]
        most, rounding = before - costs[j, slot], _ROUNDING * (before + dearest)
        if b == a or most + dearest <= best:
            continue
        i, other, following = -1, -1, pack.first_shift[b]
        gain, change = most, sizes[j]
        while True:  # first j alone, and then j for each row that lists b
            if gain > best:
                gain -= _load_cost(pack, a, loads[a] + change)
                gain -= _load_cost(pack, b, loads[b] - change)
                if gain > best + rounding:
                    best, leaver, leaver_slot, joiner, joiner_slot = gain, i, other, j, slot
            if following < 0:
                break
            i, other = int(shifts[0, following]), int(shifts[1, following])
            gain, change = most + costs[i, pack.slots[i]] - costs[i, other], sizes[j] - sizes[i]
            following, steps = shifts[2, following], steps + 1
    for place in range(count):
        pack.first_shift[lists.clusters[shifts[0, place], shifts[1, place]]] = -1
    pack.active[a] = False
    pack.counters[_WORK] += 5 * steps + 20
    for row, slot in (leaver, leaver_slot), (joiner, joiner_slot):
        if row >= 0:
            _shift(pack, row, slot)


@kernel
def _search(pack: Packing, growth: ndarray, highest: float, most_work: float) -> bool:
    """True at a local optimum within the limits; False once the work has reached `most_work`."""
    k, counters = pack.loads.shape[0], pack.counters
    while True:
        changed = False
        for c in range(k):
            while pack.active[c]:
                if counters[_WORK] >= most_work:
                    return False
                _improve(pack, c)
                changed = True
        counters[_WORK] += k
        for c in range(0 if changed else k):
            if not pack.limits.lower[c] <= pack.loads[c] <= pack.limits.upper[c]:
                pack.penalties[c] *= growth[int(counters[_RAISES]) % growth.shape[0]]
                pack.active[c] = changed = True
                counters[_RAISES] += 1
                if pack.penalties[c] > highest:
                    for other in range(k):
                        lowered = pack.penalties[other] / 4
                        pack.penalties[other] = max(lowered, highest / _PENALTY_RANGE)
        if not changed:
            return True


def search(pack: Packing, most_work: float, is_late: Callable[[], bool]) -> None:
    """Improve `pack` to a local optimum within the limits, or until work or time runs out."""
    growth = np.random.default_rng(0).uniform(*_GROWTH, 251)
    highest = _PENALTY_RANGE * pack.penalties.max()
    while not _search(pack, growth, highest, pack.counters[_WORK] + _CALL_WORK):
        if pack.counters[_WORK] >= most_work or is_late():
            return


@kernel
def place_greedily(
    p: SizedPoints, dc: DualCenters, rows: ndarray, room: ndarray, labels: ndarray, costs: ndarray
) -> None:
    """Put each of `rows` in the cheapest cluster with `room` for it, or else in the emptiest."""
    for row in rows:
        four_costs(p, dc, (row, row, row, row), costs)
        size, most, least = amount(p.sizes, row), -np.inf, np.inf
        for c in range(room.shape[0]):
            most = max(most, room[c])
        for c in range(room.shape[0]):
            if room[c] >= min(size, most) and costs[0, c] + dc.duals[c] < least:
                least, labels[row] = costs[0, c] + dc.duals[c], c
        room[labels[row]] -= size


def heaviest_first(sizes: ndarray, targets: ndarray) -> ndarray:
    """The LPT rule, which disregards distance: each row joins the cluster farthest below target.

    With equal targets, loads differ by the heaviest row at most (Graham 1969).
    """
    queue = [(-target, c) for c, target in enumerate(targets.tolist())]
    heapq.heapify(queue)
    order, chosen = np.argsort(-sizes, kind="stable"), []
    for size in sizes[order].tolist():
        surplus, c = queue[0]
        heapq.heapreplace(queue, (surplus + size, c))
        chosen.append(c)
    labels = np.empty(len(sizes), np.int32)
    labels[order] = chosen
    return labels
