"""Divisive clustering of one block of rows into micro-clusters, and merging of duplicate rows.

The leaf of highest SSE is split again and again, around rows drawn partly by D² sampling. So a rare
far group gets leaves of its own, and repeated rows end up as one weighted row.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from metaseed.engine.jit.compiling import inline, kernel
from metaseed.engine.jit.simd.intrinsics import aligned_zeros, lane_count, store
from metaseed.engine.jit.simd.tile import distance, nearest_two, pack

_WIDTH = lane_count(np.float32)
_MAX_CHILDREN = 16  # of one split
_HASH_FACTOR = np.uint64(0x9E3779B97F4A7C15)  # 2**64 over the golden ratio, as in Knuth's hash


class _Leaves(NamedTuple):
    rows: ndarray
    weights: ndarray  # empty where all are one
    order: ndarray  # row numbers, leaf by leaf and ascending in each
    costs: ndarray  # beside `order`: weight times squared distance to the leaf's seed
    spans: ndarray  # (leaves, 3): start and stop in `order`, and the seed row
    sse_tree: ndarray  # a tournament tree over the leaves' summed costs


class _SplitScratch(NamedTuple):
    order: ndarray
    costs: ndarray
    labels: ndarray
    tile: ndarray
    centers: ndarray
    table: ndarray  # int32 (4, ...): 0, 1, 2...; seed rows; next free positions; one tile's rows
    sums: ndarray


def divide_into_micro_clusters(
    rows: ndarray, weights: ndarray, size: int, rng: np.random.Generator
) -> tuple[ndarray, ndarray, float]:
    """The means and weights of at most `size` leaves, and their SSE: not finite if a row is not.

    `weights` is empty where all are one.
    """
    d = rows.shape[1]
    order = (np.flatnonzero(weights) if len(weights) else np.arange(len(rows))).astype(np.int32)
    n = len(order)
    if not n:
        return np.empty((0, d)), np.empty(0), 0.0
    spans = np.empty((size, 3), np.int32)
    leaves = _Leaves(rows, weights, order, np.empty(n), spans, np.zeros(2 * size))
    table = np.empty((4, max(_WIDTH, _MAX_CHILDREN + 4)), np.int32)
    table[0] = np.arange(table.shape[1])
    old_order, labels = np.empty((2, n + _WIDTH), np.int32)
    tile, centers = aligned_zeros((d, _WIDTH), np.float32), np.empty((_MAX_CHILDREN, d), np.float32)
    costs, sums = np.empty(n + _WIDTH, np.float32), np.empty(_MAX_CHILDREN)
    scratch = _SplitScratch(old_order, costs, labels, tile, centers, table, sums)
    points, total_weights = np.zeros((size, d)), np.zeros(size)
    count, residual = _grow(leaves, scratch, rng.random(size), points, total_weights)
    return points[:count], total_weights[:count], residual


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
            key = (key ^ words[i, j] ^ (key >> np.uint64(29))) * _HASH_FACTOR
        slot = ((key ^ (key >> np.uint64(32))) * _HASH_FACTOR >> np.uint64(32)) & mask
        while table[slot] >= 0:
            match, j = table[slot], 0
            while j < d and words[match, j] == words[i, j]:
                j += 1
            if j == d:
                weights[match] += weights[i]
                break
            slot = (slot + np.uint64(1)) & mask
        else:
            table[slot], weights[count] = count, weights[i]
            for j in range(d * (count < i)):
                words[count, j] = words[i, j]
            count += 1
    return count


@inline
def _set_sse(sse_tree: ndarray, leaf: int, sse: float) -> None:
    node = sse_tree.shape[0] // 2 + leaf
    sse_tree[node] = sse
    while node > 1:
        node //= 2
        sse_tree[node] = max(sse_tree[2 * node], sse_tree[2 * node + 1])


@inline
def _split(
    c: _Leaves, s: _SplitScratch, leaf: int, count: int, n_children: int, draw: float
) -> int:
    """Split `leaf` into up to `n_children`; return the new number of leaves."""
    rows, weights = c.rows, c.weights
    start, stop, origin = c.spans[leaf, 0], c.spans[leaf, 1], rows[c.spans[leaf, 2]]
    size, sse, seeds, next_free = stop - start, c.sse_tree[1], s.table[1], s.table[2]
    # The old seed stays. Of the others, half come evenly by cost and half evenly by position.
    seeds[0], found, step = c.spans[leaf, 2], 1, sse / (n_children // 2)
    left = draw * step
    for i in range(start, stop):
        left -= c.costs[np.uint64(i)]
        if left < 0 and found <= n_children // 2:
            seeds[found], found, left = c.order[i], found + 1, left % step
    for child in range(found, n_children):
        seeds[child] = c.order[start + int((child - found + draw) * size / (n_children - found))]
    max_square = 1e-300
    for child in range(n_children):
        max_square = max(max_square, distance(rows, seeds[child], rows, seeds[0]))
    scale = min(1024 / math.sqrt(max_square), 1e36 if rows.itemsize == 4 else 1e300)
    for child in range(n_children):
        next_free[child], s.sums[child] = 0, 0.0
        for j in range(rows.shape[1]):
            s.centers[child, j] = (rows[seeds[child], j] - origin[j]) * scale
    for first in range(0, size, _WIDTH):
        for lane in range(_WIDTH):
            s.table[3, lane] = c.order[np.uint64(min(start + first + lane, stop - 1))]
        pack(rows, s.table[3], 0, origin, scale, s.tile)
        best, _, label = nearest_two(s.tile, s.centers, s.table[0], n_children)
        store(s.costs, first, best)
        store(s.labels, first, label)
    for i in range(size):
        next_free[np.uint32(s.labels[i])] += 1
        s.order[i] = c.order[np.uint64(start + i)]
    position = np.int64(start)
    for child in range(n_children):
        next_free[child], position = position, position + next_free[child]
    unit = 1 / scale / scale
    for i in range(size):
        label, row = np.uint32(s.labels[i]), np.uint32(s.order[i])
        cost = min(s.costs[i], 1e38) * unit
        if s.costs[i] < 1e-6:  # float32 cannot resolve this, so far from the origin
            cost = distance(rows, row, rows, seeds[label])
        cost *= weights[row] if weights.shape[0] else 1.0
        c.order[np.uint32(next_free[label])], c.costs[np.uint32(next_free[label])] = row, cost
        next_free[label] += 1
        s.sums[label] += cost
    for child in range(n_children):
        if next_free[child] > start:
            if leaf < 0:
                leaf, count = count, count + 1
            c.spans[leaf, 0], c.spans[leaf, 1] = start, next_free[child]
            c.spans[leaf, 2] = seeds[child]
            # Equal rows have no cost; a split that separates nothing must not be tried again.
            _set_sse(c.sse_tree, leaf, s.sums[child] * (next_free[child] - start < size))
            start, leaf = next_free[child], -1
    return count


@kernel
def _grow(
    c: _Leaves, s: _SplitScratch, draws: ndarray, points: ndarray, total_weights: ndarray
) -> tuple[int, float]:
    rows, weights, (size, d), sse = c.rows, c.weights, points.shape, 0.0
    for i in range(c.order.shape[0]):
        row = np.uint32(c.order[i])
        w = weights[row] if weights.shape[0] else 1.0
        c.costs[i] = distance(rows, row, rows, c.order[0]) * w
        sse += c.costs[i]
    if not sse < np.inf:
        return 0, sse
    c.spans[0, 0], c.spans[0, 1], c.spans[0, 2], count = 0, c.order.shape[0], c.order[0], 1
    _set_sse(c.sse_tree, 0, sse)
    while count + 3 <= size and c.sse_tree[1] > 0:
        node = 1
        while node < size:
            node = 2 * node + (c.sse_tree[2 * node] < c.sse_tree[node])
        # Small last splits even out the leaves.
        n_children = _MAX_CHILDREN if (count + 1) * _MAX_CHILDREN <= size else 4
        count = _split(c, s, node - size, count, n_children, draws[count])
    residual = 0.0
    for leaf in range(count):
        seed, weight, spread = np.uint32(c.spans[leaf, 2]), 0.0, 0.0
        for i in range(c.spans[leaf, 0], c.spans[leaf, 1]):
            row = np.uint32(c.order[np.uint64(i)])
            w = weights[row] if weights.shape[0] else 1.0
            weight += w
            for j in range(d):
                offset = np.float64(rows[row, j]) - rows[seed, j]
                points[leaf, j] += w * offset
                spread += w * offset * offset
        for j in range(d):
            spread -= points[leaf, j] * (points[leaf, j] / weight)
            points[leaf, j] = rows[seed, j] + points[leaf, j] / weight
        total_weights[leaf], residual = weight, residual + max(spread, 0.0)
    return count, residual
