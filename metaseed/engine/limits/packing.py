"""Whole rows within limits on weight: a generalised assignment problem, so a heuristic.

The transport leaves about k rows split. Once they are rounded, rows near the borders move and swap
while that lowers the cost plus a fine on each broken limit. Where that ends with a limit broken,
its fine is raised (Morris 1993), until the excess has passed to a cluster with room.
"""

import heapq
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from metaseed.engine.jit.compiling import inline, kernel, part

_HIGHEST_PENALTY = 1e15  # times the first: beyond it, costs no longer count at all


class Pool(NamedTuple):
    """The rows that may move, and the loads of all rows."""

    costs: ndarray  # (k, m): size times the priced distance, above the row's lowest
    sizes: ndarray  # (m,)
    labels: ndarray  # (m,)
    loads: ndarray  # (k,)
    lower: ndarray
    upper: ndarray
    duals: ndarray
    penalties: ndarray  # (k,): for each unit outside the limits, beyond what the price makes up for
    unsettled: ndarray  # (k,) bool
    members: ndarray  # (m,)


@inline
def _penalty(pool: Pool, c: int, load: float) -> float:
    """The fine, and the price of the room left unused. With `costs`, it adds up to the SSE."""
    dual, over, under = pool.duals[c], load - pool.upper[c], pool.lower[c] - load
    unused = dual * max(-over, 0.0) if dual > 0 else -dual * max(-under, 0.0)
    return unused + pool.penalties[c] * max(over, under, 0.0)


@part
def _improve(pool: Pool, a: int) -> bool:
    """Make the best move or swap that involves cluster a, if there is one that gains."""
    costs, sizes, labels, loads = pool.costs, pool.sizes, pool.labels, pool.loads
    own, count, dearest = _penalty(pool, a, loads[a]), 0, 0.0
    for i in range(labels.shape[0]):
        if labels[i] == a:
            pool.members[count], count, dearest = i, count + 1, max(dearest, costs[a, i])
    best, leaver, comer, partner = 0.0, -1, -1, -1
    for i in pool.members[:count]:
        relief = own - _penalty(pool, a, loads[a] - sizes[i]) + costs[a, i]
        for b in range(loads.shape[0]):
            theirs = _penalty(pool, b, loads[b])
            gain = relief + theirs - costs[b, i] - _penalty(pool, b, loads[b] + sizes[i])
            if b != a and gain > best + 1e-9 * (own + theirs + dearest):
                best, leaver, comer, partner = gain, int(i), -1, b
    for j in range(labels.shape[0]):
        b = int(labels[j])
        theirs = _penalty(pool, b, loads[b])
        most, rounding = own + theirs + costs[b, j] - costs[a, j], own + theirs + costs[b, j]
        if b == a or most + dearest <= best:
            continue
        for place in range(-1, count):
            out = int(pool.members[place]) if place >= 0 else -1
            gain, change = most, sizes[j]
            if out >= 0:
                gain, change = gain + costs[a, out] - costs[b, out], change - sizes[out]
            if gain > best:
                gain -= _penalty(pool, a, loads[a] + change) + _penalty(pool, b, loads[b] - change)
                if gain > best + 1e-9 * (rounding + dearest):
                    best, leaver, comer, partner = gain, out, j, b
    for row, old, new in (leaver, a, partner), (comer, partner, a):
        if row >= 0:
            labels[row], pool.unsettled[partner] = new, True
            loads[old] -= sizes[row]
            loads[new] += sizes[row]
    return partner >= 0


@kernel
def repack(pool: Pool, raises: ndarray, highest: float) -> bool:
    """Improve until the limits hold and nothing gains; False if `raises` run out before that."""
    k, turn = pool.loads.shape[0], 0
    while turn < raises.shape[0]:
        settled = broken = False
        while not settled:
            settled = True
            for c in range(k):
                while pool.unsettled[c] and _improve(pool, c):
                    settled = False
                pool.unsettled[c] = False
        for c in range(k):
            if not pool.lower[c] <= pool.loads[c] <= pool.upper[c]:
                pool.penalties[c] *= raises[turn % raises.shape[0]]
                pool.unsettled[c], broken, turn = True, True, turn + 1
                if pool.penalties[c] > highest:
                    for other in range(k):
                        pool.penalties[other] = max(
                            pool.penalties[other] / 4, highest / _HIGHEST_PENALTY
                        )
        if not broken:
            return True
    return False


def repacked(pool: Pool, rounds: int) -> bool:
    """Run the search, in calls that are short enough for Ctrl-C. The pool holds the result."""
    rng, highest = np.random.default_rng(0), _HIGHEST_PENALTY * pool.penalties.max()
    # Unequal raises keep two clusters from handing one row back and forth for ever.
    return any(repack(pool, rng.uniform(1.2, 2.2, 256), highest) for _ in range(rounds))


def heaviest_first(sizes: ndarray, targets: ndarray) -> ndarray:
    """Labels that disregard distance: each row joins the cluster that is farthest below target.

    With equal targets, loads differ by the heaviest row at most (Graham 1969).
    """
    labels, queue = (
        np.empty(len(sizes), np.int32),
        [(-t, c) for c, t in enumerate(targets.tolist())],
    )
    heapq.heapify(queue)
    order, chosen = np.argsort(-sizes, kind="stable"), []
    for size in sizes[order].tolist():
        surplus, c = queue[0]
        heapq.heapreplace(queue, (surplus + size, c))
        chosen.append(c)
    labels[order] = chosen
    return labels
