"""For each pair of clusters, a short queue of the rows that are cheapest to move between them.

A row's key on the border from a to b is its squared distance to b, less that to a. Keys do not
depend on the prices. Each border also has a bound, below which no row outside its queue lies.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from metaseed.engine.jit.compiling import inline, part
from metaseed.engine.jit.simd.intrinsics import aligned_zeros, bits, lanes, load, lowest_bit
from metaseed.engine.limits.costs import Points, amount, padded

SPLIT = -1  # the label of a row whose weight is shared among clusters
NO_ROW = -1
_SMALL_TABLE = 1 << 18  # queue places that any problem may have
_LONGEST_QUEUE = 1024


class Shares(NamedTuple):
    """Where the rows are. Only rows with sizes are ever split, and about k of them at most."""

    labels: ndarray  # (n,)
    parts: ndarray  # (2, room): the row and the cluster of each part of a split row
    amounts: ndarray  # (room,)
    n_parts: ndarray  # (1,)


class Borders(NamedTuple):
    keys: ndarray  # (k * k, depth): binary heaps
    rows: ndarray  # likewise; a row that has left stays until it reaches the top
    lengths: ndarray  # (k, k)
    fronts: ndarray  # (k, k): the cheapest row that is still there
    bounds: ndarray  # (k, padded)
    floors: ndarray  # (k, padded): the least key of any row that began in the cluster
    cheapest: ndarray  # (k + 1, padded): the front's key, or without one the bound

    @classmethod
    def of(cls, n_rows: int, k: int) -> "Borders":
        heaps, cheapest = (k * k, _depth(n_rows, k)), aligned_zeros((k + 1, padded(k)), np.float64)
        cheapest[:] = np.inf
        tables = np.empty((k, k), np.int32), np.empty((k, k), np.int32)
        bounds, floors = np.full((k, padded(k)), -np.inf), aligned_zeros((k, padded(k)), np.float64)
        return cls(np.empty(heaps), np.empty(heaps, np.int32), *tables, bounds, floors, cheapest)

    @staticmethod
    def needed_bytes(n_rows: int, k: int) -> int:
        return k * k * (32 + 12 * _depth(n_rows, k))


def _depth(n_rows: int, k: int) -> int:
    """Even, and such that all queues together hold about two places a row."""
    wanted = max(2 * n_rows // k**2, min(_SMALL_TABLE // k**2, 32), 2)
    return min(wanted, _LONGEST_QUEUE) // 2 * 2


@inline
def part_of(s: Shares, row: int, c: int) -> int:
    for place in range(s.n_parts[0]):
        if s.parts[0, place] == row and s.parts[1, place] == c:
            return place
    return -1


@inline
def _add_part(s: Shares, row: int, c: int, size: float) -> int:
    place = s.n_parts[0]
    s.parts[0, place], s.parts[1, place], s.amounts[place] = row, c, size
    s.n_parts[0] += 1
    return place


@inline
def _drop_part(s: Shares, place: int) -> None:
    last = s.n_parts[0] = s.n_parts[0] - 1
    s.parts[0, place], s.parts[1, place] = s.parts[0, last], s.parts[1, last]
    s.amounts[place] = s.amounts[last]


@inline
def held(p: Points, s: Shares, row: int, c: int) -> float:
    return s.amounts[part_of(s, row, c)] if s.labels[row] == SPLIT else amount(p.sizes, row)


@part
def shift(s: Shares, row: int, size: float, old: int, new: int, moved: float) -> bool:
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
def _holds(s: Shares, row: int, c: int) -> bool:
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
def refresh(b: Borders, s: Shares, home: int, other: int) -> None:
    """Drop the rows that have left from the front of a queue."""
    border, length = home * b.lengths.shape[0] + other, np.int64(b.lengths[home, other])
    keys, rows = b.keys[border], b.rows[border]
    while length and not _holds(s, rows[0], home):
        _pop(keys, rows, length)
        length -= 1
    b.lengths[home, other] = length
    b.fronts[home, other] = rows[0] if length else NO_ROW
    b.cheapest[home, other] = keys[0] if length else b.bounds[home, other]


@part
def _halve(b: Borders, s: Shares, home: int, other: int) -> None:
    """Make room in a full queue: its dearer half goes behind the bound."""
    border, depth = home * b.lengths.shape[0] + other, b.keys.shape[1]
    keys, rows = b.keys[border], b.rows[border]
    for taken in range(depth // 2):
        _pop(keys, rows, depth - taken)
    b.bounds[home, other], b.lengths[home, other] = keys[0], depth // 2
    for place in range(depth // 2):
        keys[place], rows[place] = keys[depth - 1 - place], rows[depth - 1 - place]
    refresh(b, s, home, other)


@inline
def push(b: Borders, s: Shares, home: int, other: int, row: int, key: float) -> None:
    """Queue a row whose key is below the bound."""
    border = home * b.lengths.shape[0] + other
    if b.lengths[home, other] == b.keys.shape[1]:
        _halve(b, s, home, other)
        if key >= b.bounds[home, other]:
            return
    keys, rows, hole = b.keys[border], b.rows[border], np.int64(b.lengths[home, other])
    b.lengths[home, other] += 1
    while hole and key < keys[(hole - 1) >> 1]:
        parent = (hole - 1) >> 1
        keys[hole], rows[hole], hole = keys[parent], rows[parent], parent
    keys[hole], rows[hole] = key, row
    if not hole:
        b.fronts[home, other], b.cheapest[home, other] = row, key


@inline
def offer(b: Borders, s: Shares, home: int, row: int, costs: ndarray) -> int:
    """Queue a row with these squared distances wherever it is below the bound, and count those."""
    own, count = costs[home], 0
    for first in range(0, costs.shape[0], lanes(costs)):
        wanted = bits(load(costs, first) - own < load(b.bounds, (home, first)))
        while wanted:
            other = first + lowest_bit(wanted)
            wanted, count = wanted & (wanted - 1), count + 1
            push(b, s, home, other, row, costs[other] - own)
    return count
