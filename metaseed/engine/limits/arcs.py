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

_ROW, _CLUSTER, _NEXT = range(3)  # the rows of `Allocation.parts`
NO_ROW = -1
_SMALL_TABLE = 1 << 18  # queue entries that any problem may have
_LONGEST_QUEUE = 1024


class Allocation(NamedTuple):
    """The primal solution. Only weighted rows are ever split, and about k of them at most."""

    labels: ndarray  # (n,): for a split row, -1 minus the place of its first part
    parts: ndarray  # (3, room): the parts of the split rows, as a linked list for each
    amounts: ndarray  # (room,)
    n_parts: ndarray  # (1,)

    def rounded(self) -> ndarray:
        """Labels with each split row in the cluster that has most of it."""
        labels, (rows, clusters) = self.labels.copy(), self.parts[:_NEXT, : self.n_parts[0]]
        largest_last = self.amounts[: len(rows)].argsort()
        labels[rows[largest_last]] = clusters[largest_last]
        return labels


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
    """The place of a split row's part in cluster c, or -1."""
    place = -1 - np.int64(s.labels[row])
    while place >= 0 and s.parts[_CLUSTER, place] != c:
        place = np.int64(s.parts[_NEXT, place])
    return int(place)


@inline
def _add_part(s: Allocation, row: int, c: int, size: float) -> int:
    place = s.n_parts[0]
    s.parts[_ROW, place], s.parts[_CLUSTER, place], s.amounts[place] = row, c, size
    s.parts[_NEXT, place], s.labels[row] = max(-1 - s.labels[row], -1), -1 - place
    s.n_parts[0] += 1
    return place


@inline
def _relink(s: Allocation, place: int, replacement: int) -> None:
    """Make the link that leads to a part lead to another."""
    row = s.parts[_ROW, place]
    before = -1 - s.labels[row]
    if before == place:
        s.labels[row] = -1 - replacement
        return
    while s.parts[_NEXT, before] != place:
        before = s.parts[_NEXT, before]
    s.parts[_NEXT, before] = replacement


@part
def _drop_part(s: Allocation, place: int) -> None:
    last = s.n_parts[0] = s.n_parts[0] - 1
    _relink(s, place, np.int64(s.parts[_NEXT, place]))
    if place != last:
        _relink(s, last, place)
        for field in range(3):
            s.parts[field, place] = s.parts[field, last]
        s.amounts[place] = s.amounts[last]


@inline
def held(p: SizedPoints, s: Allocation, row: int, c: int) -> float:
    return s.amounts[part_of(s, row, c)] if s.labels[row] < 0 else amount(p.sizes, row)


@part
def shift(s: Allocation, row: int, size: float, old: int, new: int, moved: float) -> bool:
    """Move a part of a row. Returns whether the new cluster had none of it."""
    if s.labels[row] >= 0:
        _add_part(s, row, old, size)
    source, target = part_of(s, row, old), part_of(s, row, new)
    is_new = target < 0
    target = _add_part(s, row, new, 0.0) if is_new else target
    s.amounts[target] += moved
    s.amounts[source] -= moved
    if s.amounts[source] <= 0:
        _drop_part(s, source)
    first = -1 - np.int64(s.labels[row])
    if s.parts[_NEXT, first] < 0:  # the row is whole again
        _drop_part(s, first)
        s.labels[row] = new
    return is_new


@inline
def _holds(s: Allocation, row: int, c: int) -> bool:
    label = s.labels[np.uint64(row)]
    return label == c or (label < 0 and part_of(s, row, c) >= 0)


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
def refresh(arcs: Arcs, s: Allocation, current: int, other: int) -> None:
    """Drop the rows that have left the cluster from the head of a queue; update the arc's cost."""
    arc, length = current * arcs.lengths.shape[0] + other, np.int64(arcs.lengths[current, other])
    keys, rows = arcs.keys[arc], arcs.rows[arc]
    while length and not _holds(s, rows[0], current):
        _pop(keys, rows, length)
        length -= 1
    arcs.lengths[current, other] = length
    arcs.heads[current, other] = rows[0] if length else NO_ROW
    arcs.costs[current, other] = keys[0] if length else arcs.bounds[current, other]


@part
def _halve(arcs: Arcs, s: Allocation, current: int, other: int) -> None:
    """Make room in a full queue: drop its costlier half, and lower the bound to match."""
    arc, depth = current * arcs.lengths.shape[0] + other, arcs.keys.shape[1]
    keys, rows = arcs.keys[arc], arcs.rows[arc]
    for taken in range(depth // 2):
        _pop(keys, rows, depth - taken)
    arcs.bounds[current, other], arcs.lengths[current, other] = keys[0], depth // 2
    for place in range(depth // 2):
        keys[place], rows[place] = keys[depth - 1 - place], rows[depth - 1 - place]
    refresh(arcs, s, current, other)


@inline
def push(arcs: Arcs, s: Allocation, current: int, other: int, row: int, key: float) -> None:
    """Queue a row whose key is below the bound."""
    arc = current * arcs.lengths.shape[0] + other
    if arcs.lengths[current, other] == arcs.keys.shape[1]:
        _halve(arcs, s, current, other)
        if key >= arcs.bounds[current, other]:
            return
    keys, rows, hole = arcs.keys[arc], arcs.rows[arc], np.int64(arcs.lengths[current, other])
    arcs.lengths[current, other] += 1
    while hole and key < keys[(hole - 1) >> 1]:
        parent = (hole - 1) >> 1
        keys[hole], rows[hole], hole = keys[parent], rows[parent], parent
    keys[hole], rows[hole] = key, row
    if not hole:
        arcs.heads[current, other], arcs.costs[current, other] = row, key


@inline
def offer(arcs: Arcs, s: Allocation, current: int, row: int, costs: ndarray) -> int:
    """Queue a row with these squared distances on each arc whose bound it is below; count those."""
    own, count = costs[current], 0
    for first in range(0, costs.shape[0], lanes(costs)):
        wanted = bits(load(costs, first) - own < load(arcs.bounds, (current, first)))
        while wanted:
            other = first + lowest_bit(wanted)
            wanted, count = wanted & (wanted - 1), count + 1
            push(arcs, s, current, other, row, costs[other] - own)
    return count
