"""Cutting one block of rows into small cells, or merging only its equal rows.

The cell of highest SSE is split again and again, around rows drawn partly by distance. So a rare
far group gets cells of its own, and repeated rows end up as one weighted row.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from metaseed.engine.jit.compiling import inline, kernel
from metaseed.engine.jit.simd.intrinsics import aligned_zeros, lane_count, store
from metaseed.engine.jit.simd.tile import distance, nearest_two, pack

_WIDTH = lane_count(np.float32)
_WAYS = 16  # most parts that one split makes
_MIXER = np.uint64(0x9E3779B97F4A7C15)  # 2**64 over the golden ratio (Knuth's multiplicative hash)


class _Cells(NamedTuple):
    order: ndarray  # row numbers, cell by cell and ascending in each
    costs: ndarray  # beside `order`: weight times squared distance to the cell's seed
    spans: ndarray  # (cells, 3): start and stop in `order`, and the seed row
    errors: ndarray  # a binary max-tree whose leaves are the cells' summed costs


class _Scratch(NamedTuple):
    order: ndarray
    costs: ndarray
    labels: ndarray
    tile: ndarray
    centers: ndarray
    table: ndarray  # int32 (4, ...): 0 to _WAYS, seed rows, next free places, one tile's rows
    sums: ndarray


def cut_into_cells(
    rows: ndarray, weights: ndarray, size: int, rng: np.random.Generator
) -> tuple[ndarray, ndarray, float]:
    """The means and weights of at most `size` cells, and their SSE: not finite if a row is not.

    `weights` is empty where all are one.
    """
    d = rows.shape[1]
    order = (np.flatnonzero(weights) if len(weights) else np.arange(len(rows))).astype(np.int32)
    n = len(order)
    if not n:
        return np.empty((0, d)), np.empty(0), 0.0
    cells = _Cells(order, np.empty(n), np.empty((size, 3), np.int32), np.zeros(2 * size))
    table = np.empty((4, max(_WIDTH, _WAYS + 4)), np.int32)
    table[0] = np.arange(table.shape[1])
    scratch = _Scratch(
        np.empty(n, np.int32),
        np.empty(n + _WIDTH, np.float32),
        np.empty(n + _WIDTH, np.int32),
        aligned_zeros((d, _WIDTH), np.float32),
        np.empty((_WAYS, d), np.float32),
        table,
        np.empty(_WAYS),
    )
    points, mass = np.zeros((size, d)), np.zeros(size)
    count, residual = _grow(rows, weights, rng.random(size), cells, scratch, points, mass)
    return points[:count], mass[:count], residual


def merge_equal(points: ndarray, weights: ndarray) -> tuple[ndarray, ndarray]:
    """The distinct float64 points in order of appearance, and their weights. Overwrites both."""
    table = np.full(2 << len(points).bit_length(), -1, np.int32)
    count = _merge_equal(points.view(np.uint64), weights, table)
    return points[:count], weights[:count]


@kernel
def _merge_equal(words: ndarray, weights: ndarray, table: ndarray) -> int:
    count, d, mask = 0, words.shape[1], np.uint64(table.shape[0] - 1)
    for i in range(words.shape[0]):
        key = np.uint64(0)
        for j in range(d):
            key = (key ^ words[i, j] ^ (key >> np.uint64(29))) * _MIXER
        slot = ((key ^ (key >> np.uint64(32))) * _MIXER >> np.uint64(32)) & mask
        while table[slot] >= 0:
            twin, j = table[slot], 0
            while j < d and words[twin, j] == words[i, j]:
                j += 1
            if j == d:
                weights[twin] += weights[i]
                break
            slot = (slot + np.uint64(1)) & mask
        else:
            table[slot], weights[count] = count, weights[i]
            for j in range(d * (count < i)):
                words[count, j] = words[i, j]
            count += 1
    return count


@inline
def _set_error(errors: ndarray, cell: int, error: float) -> None:
    node = errors.shape[0] // 2 + cell
    errors[node] = error
    while node > 1:
        node //= 2
        errors[node] = max(errors[2 * node], errors[2 * node + 1])


@inline
def _split(
    rows: ndarray,
    weights: ndarray,
    cell: int,
    count: int,
    ways: int,
    draw: float,
    c: _Cells,
    s: _Scratch,
) -> int:
    """Cut `cell` into up to `ways` parts; return the new number of cells."""
    start, stop, origin = c.spans[cell, 0], c.spans[cell, 1], rows[c.spans[cell, 2]]
    size, error, seeds, places = stop - start, c.errors[1], s.table[1], s.table[2]
    # The old seed stays. Of the others, half come evenly by cost and half evenly by position.
    seeds[0], found, step = c.spans[cell, 2], 1, error / (ways // 2)
    left = draw * step
    for i in range(start, stop):
        left -= c.costs[np.uint64(i)]
        if left < 0 and found <= ways // 2:
            seeds[found], found, left = c.order[i], found + 1, left % step
    for way in range(found, ways):
        seeds[way] = c.order[start + int((way - found + draw) * size / (ways - found))]
    widest = 1e-300
    for way in range(ways):
        widest = max(widest, distance(rows, seeds[way], rows, seeds[0]))
    scale = min(1024 / math.sqrt(widest), 1e36 if rows.itemsize == 4 else 1e300)
    for way in range(ways):
        places[way], s.sums[way] = 0, 0.0
        for j in range(rows.shape[1]):
            s.centers[way, j] = (rows[seeds[way], j] - origin[j]) * scale
    for first in range(0, size, _WIDTH):
        for lane in range(_WIDTH):
            s.table[3, lane] = c.order[np.uint64(min(start + first + lane, stop - 1))]
        pack(rows, s.table[3], 0, origin, scale, s.tile)
        best, _, label = nearest_two(s.tile, s.centers, s.table[0], ways)
        store(s.costs, first, best)
        store(s.labels, first, label)
    for i in range(size):
        places[np.uint32(s.labels[i])] += 1
        s.order[i] = c.order[np.uint64(start + i)]
    place = np.int64(start)
    for way in range(ways):
        places[way], place = place, place + places[way]
    unit = 1 / scale / scale
    for i in range(size):
        home, row = np.uint32(s.labels[i]), np.uint32(s.order[i])
        cost = min(s.costs[i], 1e38) * unit
        if s.costs[i] < 1e-6:  # float32 cannot resolve this, so far from the origin
            cost = distance(rows, row, rows, seeds[home])
        cost *= weights[row] if weights.shape[0] else 1.0
        c.order[np.uint32(places[home])], c.costs[np.uint32(places[home])] = row, cost
        places[home] += 1
        s.sums[home] += cost
    for way in range(ways):
        if places[way] > start:
            if cell < 0:
                cell, count = count, count + 1
            c.spans[cell, 0], c.spans[cell, 1], c.spans[cell, 2] = start, places[way], seeds[way]
            # Equal rows have no cost; a split that parts nothing must not be asked for again.
            _set_error(c.errors, cell, s.sums[way] * (places[way] - start < size))
            start, cell = places[way], -1
    return count


@kernel
def _grow(
    rows: ndarray,
    weights: ndarray,
    draws: ndarray,
    c: _Cells,
    s: _Scratch,
    points: ndarray,
    mass: ndarray,
) -> tuple[int, float]:
    size, d = points.shape
    error = 0.0
    for i in range(c.order.shape[0]):
        row = np.uint32(c.order[i])
        c.costs[i] = distance(rows, row, rows, c.order[0]) * (
            weights[row] if weights.shape[0] else 1.0
        )
        error += c.costs[i]
    if not error < np.inf:
        return 0, error
    c.spans[0, 0], c.spans[0, 1], c.spans[0, 2], count = 0, c.order.shape[0], c.order[0], 1
    _set_error(c.errors, 0, error)
    while count + 3 <= size and c.errors[1] > 0:
        node = 1
        while node < size:
            node = 2 * node + (c.errors[2 * node] < c.errors[node])
        ways = _WAYS if (count + 1) * _WAYS <= size else 4  # the last splits even the cells out
        count = _split(rows, weights, node - size, count, ways, draws[count], c, s)
    residual = 0.0
    for cell in range(count):
        seed, weight, spread = np.uint32(c.spans[cell, 2]), 0.0, 0.0
        for i in range(c.spans[cell, 0], c.spans[cell, 1]):
            row = np.uint32(c.order[np.uint64(i)])
            w = weights[row] if weights.shape[0] else 1.0
            weight += w
            for j in range(d):
                offset = np.float64(rows[row, j]) - rows[seed, j]
                points[cell, j] += w * offset
                spread += w * offset * offset
        for j in range(d):
            spread -= points[cell, j] * (points[cell, j] / weight)
            points[cell, j] = rows[seed, j] + points[cell, j] / weight
        mass[cell], residual = weight, residual + max(spread, 0.0)
    return count, residual
