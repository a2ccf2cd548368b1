"""Kernels that score rows: by Mahalanobis distance, and by distance to their neighbours.

Each row has a SIMD lane to itself, so its score does not depend on the rows beside it.
"""

from typing import Any

import numpy as np
from numpy import ndarray

from metaseed.engine.jit.compiling import inline, kernel
from metaseed.engine.jit.simd import intrinsics as simd
from metaseed.engine.jit.simd.intrinsics import fma
from metaseed.engine.rows.blocks import frozen

_WIDTH = simd.lane_count(np.float64)


def nearest_ellipsoids(
    rows: ndarray, means: ndarray, whiteners: ndarray
) -> tuple[ndarray, ndarray]:
    """Each row's c of least |whiteners[c] @ (row - means[c])|², and that least value.

    `whiteners` is (k, d, d) and lower triangular. A row that is not finite gets infinity.
    """
    k, d = means.shape
    padded = np.zeros((k, d + 3, d))
    padded[:, :d] = whiteners
    labels, costs = np.empty(len(rows) + _WIDTH, np.int64), np.empty(len(rows) + _WIDTH)
    rows, means = frozen(np.ascontiguousarray(rows, float)), np.array(means, float, order="C")
    tiles = simd.aligned_zeros((2, d, _WIDTH), np.float64)
    _nearest_ellipsoids(rows, means, padded, tiles, (labels, costs))
    return labels[: len(rows)].astype(np.int32), costs[: len(rows)]


def neighbor_distances(rows: ndarray, references: ndarray, count: int) -> ndarray:
    """Each float64 row's summed distance to its `count` nearest references."""
    sums = np.empty(len(rows) + _WIDTH)
    references = np.pad(references, [(0, -len(references) % 4), (0, 0)], constant_values=np.inf)
    tile, nearest = (simd.aligned_zeros((n, _WIDTH), float) for n in (rows.shape[1], count))
    _neighbor_distances(rows, references, tile, nearest, sums)
    return sums[: len(rows)]


@inline
def _transpose(rows: ndarray, first: int, tile: ndarray) -> None:
    for lane in range(simd.lanes(tile)):
        row = np.uint64(min(first + lane, rows.shape[0] - 1))
        for j in range(rows.shape[1]):
            tile[j, lane] = rows[row, j]


@kernel
def _nearest_ellipsoids(
    rows: ndarray, means: ndarray, whiteners: ndarray, tiles: ndarray, out: tuple
) -> None:
    (k, d), tile, offsets, (labels, costs) = means.shape, tiles[0], tiles[1], out
    for first in range(0, rows.shape[0], simd.lanes(tile)):
        _transpose(rows, first, tile)
        best, label = simd.full(tile, np.inf), simd.full_integer(tile, 0)
        for c in range(k):
            cost = simd.full(tile, 0.0)
            for i in range(0, d, 4):
                w, stop = whiteners[c, i:], min(i + 4, d)
                for j in range(np.uint64(i), np.uint64(stop)):
                    simd.store(offsets, (j, 0), simd.load(tile, (j, 0)) - means[c, j])
                s0 = s1 = s2 = s3 = simd.full(tile, 0.0)
                for j in range(np.uint64(stop)):
                    x = simd.load(offsets, (j, 0))
                    s0, s1 = fma(x, w[0, j], s0), fma(x, w[1, j], s1)
                    s2, s3 = fma(x, w[2, j], s2), fma(x, w[3, j], s3)
                cost = fma(s0, s0, fma(s1, s1, fma(s2, s2, fma(s3, s3, cost))))
                if not simd.bits(cost < best):  # the sum only grows
                    break
            best, label = simd.minimum(cost, best), simd.where(cost < best, c, label)
        simd.store(labels, first, label)
        simd.store(costs, first, best)


@inline
def _whitened(whitener: ndarray, offset: ndarray, i: int) -> float:
    total = 0.0
    for j in range(np.uint64(i + 1)):
        total += whitener[i, j] * offset[j]
    return total


@kernel
def nearest_within_bounds(
    rows: ndarray, means: ndarray, whiteners: ndarray, bounds: ndarray, offset: ndarray, out: tuple
) -> None:
    """As `nearest_ellipsoids`, into `out`, given (rows, k) lower bounds. `offset` is scratch."""
    (k, d), (labels, costs) = means.shape, out
    for row in range(rows.shape[0]):
        first, lowest = 0, np.inf
        for c in range(k):
            if bounds[row, c] < lowest:
                first, lowest = c, bounds[row, c]
        label, best = 0, np.inf
        for step in range(-1, k):  # the cluster of the lowest bound first, to prune the others
            c = first if step < 0 else step
            if step == first or bounds[row, c] > best:
                continue
            for j in range(d):
                offset[j] = rows[row, j] - means[c, j]
            cost = 0.0
            for i in range(d):
                cost += _whitened(whiteners[c], offset, i) ** 2
                if cost > best:
                    break
            if cost < best or (cost == best and c < label):
                label, best = c, cost
        labels[row], costs[row] = label, best


@inline
def _insert(nearest: ndarray, cost: Any, worst: Any) -> Any:
    """An insertion sort in every lane at once. Takes and returns the last of `nearest`."""
    if simd.bits(cost < worst):
        for place in range(nearest.shape[0]):
            held = simd.load(nearest, (place, 0))
            worst, cost = simd.minimum(cost, held), simd.maximum(cost, held)
            simd.store(nearest, (place, 0), worst)
    return worst


@kernel
def _neighbor_distances(
    rows: ndarray, references: ndarray, tile: ndarray, nearest: ndarray, sums: ndarray
) -> None:
    count = nearest.shape[0]
    for first in range(0, rows.shape[0], simd.lanes(tile)):
        _transpose(rows, first, tile)
        worst = simd.full(tile, np.inf)
        for place in range(count):
            simd.store(nearest, (place, 0), worst)
        for r in range(0, references.shape[0], 4):  # four sums hide each other's latency
            s0 = s1 = s2 = s3 = simd.full(tile, 0.0)
            for j in range(tile.shape[0]):
                x = simd.load(tile, (j, 0))
                a, b = x - references[r, j], x - references[r + 1, j]
                c, e = x - references[r + 2, j], x - references[r + 3, j]
                s0, s1, s2, s3 = (fma(a, a, s0), fma(b, b, s1), fma(c, c, s2), fma(e, e, s3))
            if simd.bits(simd.minimum(simd.minimum(s0, s1), simd.minimum(s2, s3)) < worst):
                worst = _insert(nearest, s1, _insert(nearest, s0, worst))
                worst = _insert(nearest, s3, _insert(nearest, s2, worst))
        summed = simd.full(tile, 0.0)
        for place in range(count):
            summed = summed + simd.sqrt(simd.load(nearest, (place, 0)))
        simd.store(sums, first, summed)
