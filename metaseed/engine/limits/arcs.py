"""The arcs of the residual network: for each pair of clusters, a priority queue of rows.

A row's key on the arc from a to b is its squared distance to b minus that to a, and the arc's cost
is the least key. Keys do not depend on the dual variables. Queues are short: each arc has a lower
bound on the keys of the rows that its queue leaves out.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from metaseed.engine.jit.compiling import inline, part
from metaseed.engine.jit.simd.intrinsics import aligned_zeros, bits, lanes, load, lowest_bit
from metaseed.engine.limits.costs import SizedPoints, amount, padded

SPLIT = -1  # the label of a row whose weight is shared among clusters
NO_ROW = -1
_SMALL_TABLE = 1 << 18  # queue entries that any problem may have
_LONGEST_QUEUE = 1024


class Allocation(NamedTuple):
    """The primal solution. Only weighted rows are ever split, and about k of them at most."""

    labels: ndarray  # (n,)
    parts: ndarray  # (2, room): the row and the cluster of each part of a split row
    amounts: ndarray  # (room,)
    n_parts: ndarray  # (1,)


class Arcs(NamedTuple):
    keys: ndarray  # (k * k, depth): binary heaps
    rows: ndarray  # likewise; a row that has left stays until it reaches the top
    lengths: ndarray  # (k, k)
    heads: ndarray  # (k, k): the row with the least key
    bounds: ndarray  # (k, padded)
    initial_costs: ndarray  # (k, padded): the least key of any row that began in the cluster
    costs: ndarray  # (k + 1, padded): the head's key, or for an empty queue the bound

    @classmethod
    def of(cls, n_rows: int, k: int) -> "Arcs":
        heaps, costs = (k * k, _depth(n_rows, k)), aligned_zeros((k + 1, padded(k)), np.float64)
        costs[:] = np.inf
        tables = np.empty((k, k), np.int32), np.empty((k, k), np.int32)
        bounds, initial_costs = (
            np.full((k, padded(k)), -np.inf),
            aligned_zeros((k, padded(k)), np.float64),
        )
        return cls(
            np.empty(heaps), np.empty(heaps, np.int32), *tables, bounds, initial_costs, costs
        )

    @staticmethod
    def needed_bytes(n_rows: int, k: int) -> int:
        return k * k * (32 + 12 * _depth(n_rows, k))


def _depth(n_rows: int, k: int) -> int:
    """Even, and such that all queues together hold about two entries a row."""
    wanted = max(2 * n_rows // k**2, min(_SMALL_TABLE // k**2, 32), 2)
    return min(wanted, _LONGEST_QUEUE) // 2 * 2


@inline
def part_of(s: Allocation, row: int, c: int) -> int:
    for place in range(s.n_parts[0]):
        if s.parts[0, place] == row and s.parts[1, place] == c:
            return place
    return -1


@inline
def _add_part(s: Allocation, row: int, c: int, size: float) -> int:
    place = s.n_parts[0]
    s.parts[0, place], s.parts[1, place], s.amounts[place] = row, c, size
    s.n_parts[0] += 1
    return place


@inline
def _drop_part(s: Allocation, place: int) -> None:
    last = s.n_parts[0] = s.n_parts[0] - 1
    s.parts[0, place], s.parts[1, place] = s.parts[0, last], s.parts[1, last]
    s.amounts[place] = s.amounts[last]


@inline
def held(p: SizedPoints, s: Allocation, row: int, c: int) -> float:
    return s.amounts[part_of(s, row, c)] if s.labels[row] == SPLIT else amount(p.sizes, row)


@part
def shift(s: Allocation, row: int, size: float, old: int, new: int, moved: float) -> bool:
    """Move a part of a row. Returns whether the new cluster had none of it."""
    if s.labels[row] != SPLIT:
        s.labels[row] = SPLIT
        _add_part(s, row, old, size)
    source = part_of(s, row, old)
    s.amounts[source] -= moved
    if s.amounts[source] <= 0:
        _drop_part(s, source)
    target = part_of(s, row, new)
    is_new = target < 0
    target = _add_part(s, row, new, 0.0) if is_new else target
    s.amounts[target] += moved
    parts = 0
    for place in range(s.n_parts[0]):
        parts += s.parts[0, place] == row
    if parts == 1:
        s.labels[row] = new
        _drop_part(s, target)
    return is_new


@inline
def _holds(s: Allocation, row: int, c: int) -> bool:
    label = s.labels[np.uint64(row)]
    return label == c or (label == SPLIT and part_of(s, row, c) >= 0)


@inline
def _pop(keys: ndarray, rows: ndarray, length: int) -> None:
    """Take the top off a heap, and leave it in the place that falls free."""
    last = length - 1
    key, row, hole = keys[last], rows[last], 0
    keys[last], rows[last] = keys[0], rows[0]
    while 2 * hole + 1 < last:
        child = 2 * hole + 1
        child += (child + 1 < last) & (keys[child + 1] < keys[child])
        if keys[child] >= key:
            break
        keys[hole], rows[hole], hole = keys[child], rows[child], child
    keys[hole], rows[hole] = key, row


@inline
def refresh(arcs: Arcs, s: Allocation, home: int, other: int) -> None:
    """Drop the rows that have left the cluster from the head of a queue; update the arc's cost."""
    arc, length = home * arcs.lengths.shape[0] + other, np.int64(arcs.lengths[home, other])
    keys, rows = arcs.keys[arc], arcs.rows[arc]
    while length and not _holds(s, rows[0], home):
        _pop(keys, rows, length)
        length -= 1
    arcs.lengths[home, other] = length
    arcs.heads[home, other] = rows[0] if length else NO_ROW
    arcs.costs[home, other] = keys[0] if length else arcs.bounds[home, other]


@part
def _halve(arcs: Arcs, s: Allocation, home: int, other: int) -> None:
    """Make room in a full queue: drop its costlier half, and lower the bound to match."""
    arc, depth = home * arcs.lengths.shape[0] + other, arcs.keys.shape[1]
    keys, rows = arcs.keys[arc], arcs.rows[arc]
    for taken in range(depth // 2):
        _pop(keys, rows, depth - taken)
    arcs.bounds[home, other], arcs.lengths[home, other] = keys[0], depth // 2
    for place in range(depth // 2):
        keys[place], rows[place] = keys[depth - 1 - place], rows[depth - 1 - place]
    refresh(arcs, s, home, other)


@inline
def push(arcs: Arcs, s: Allocation, home: int, other: int, row: int, key: float) -> None:
    """Queue a row whose key is below the bound."""
    arc = home * arcs.lengths.shape[0] + other
    if arcs.lengths[home, other] == arcs.keys.shape[1]:
        _halve(arcs, s, home, other)
        if key >= arcs.bounds[home, other]:
            return
    keys, rows, hole = arcs.keys[arc], arcs.rows[arc], np.int64(arcs.lengths[home, other])
    arcs.lengths[home, other] += 1
    while hole and key < keys[(hole - 1) >> 1]:
        parent = (hole - 1) >> 1
        keys[hole], rows[hole], hole = keys[parent], rows[parent], parent
    keys[hole], rows[hole] = key, row
    if not hole:
        arcs.heads[home, other], arcs.costs[home, other] = row, key


@inline
def offer(arcs: Arcs, s: Allocation, home: int, row: int, costs: ndarray) -> int:
    """Queue a row with these squared distances on each arc whose bound it is below; count those."""
    own, count = costs[home], 0
    for first in range(0, costs.shape[0], lanes(costs)):
        wanted = bits(load(costs, first) - own < load(arcs.bounds, (home, first)))
        while wanted:
            other = first + lowest_bit(wanted)
            wanted, count = wanted & (wanted - 1), count + 1
            push(arcs, s, home, other, row, costs[other] - own)
    return count
