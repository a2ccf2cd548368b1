"""Kernels that score rows: by Mahalanobis distance, and by distance to their neighbours.

Each row has a lane to itself, so its score does not depend on the rows beside it.
"""

import numpy as np
from numpy import ndarray

from metaseed.engine.jit.compiling import inline, kernel
from metaseed.engine.jit.simd import (
    aligned_zeros,
    bits,
    fma,
    full,
    full_integer,
    lane_count,
    lanes,
    load,
    maximum,
    minimum,
    sqrt,
    store,
    where,
)

_WIDTH = lane_count(np.float64)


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
    tile, offsets = aligned_zeros((2, d, _WIDTH), np.float64)
    _nearest_ellipsoids(
        rows, np.array(means, float, order="C"), padded, tile, offsets, labels, costs
    )
    return labels[: len(rows)].astype(np.int32), costs[: len(rows)]


def neighbor_distances(rows: ndarray, references: ndarray, count: int) -> ndarray:
    """Each float64 row's summed distance to its `count` nearest references."""
    sums = np.empty(len(rows) + _WIDTH)
    tile = aligned_zeros((rows.shape[1], _WIDTH), np.float64)
    _neighbor_distances(rows, references, tile, aligned_zeros((count, _WIDTH), np.float64), sums)
    return sums[: len(rows)]


@inline
def _transpose(rows: ndarray, first: int, tile: ndarray) -> None:
    for lane in range(lanes(tile)):
        row = np.uint64(min(first + lane, rows.shape[0] - 1))
        for j in range(rows.shape[1]):
            tile[j, lane] = rows[row, j]


@kernel
def _nearest_ellipsoids(
    rows: ndarray,
    means: ndarray,
    whiteners: ndarray,
    tile: ndarray,
    offsets: ndarray,
    labels: ndarray,
    costs: ndarray,
) -> None:
    k, d = means.shape
    for first in range(0, rows.shape[0], lanes(tile)):
        _transpose(rows, first, tile)
        best, label = full(tile, np.inf), full_integer(tile, 0)
        for c in range(k):
            cost = full(tile, 0.0)
            for i in range(0, d, 4):
                w, stop = whiteners[c, i:], min(i + 4, d)
                for j in range(np.uint64(i), np.uint64(stop)):
                    store(offsets, (j, 0), load(tile, (j, 0)) - means[c, j])
                s0 = s1 = s2 = s3 = full(tile, 0.0)
                for j in range(np.uint64(stop)):
                    x = load(offsets, (j, 0))
                    s0, s1 = fma(x, w[0, j], s0), fma(x, w[1, j], s1)
                    s2, s3 = fma(x, w[2, j], s2), fma(x, w[3, j], s3)
                cost = fma(s0, s0, fma(s1, s1, fma(s2, s2, fma(s3, s3, cost))))
                if not bits(cost < best):  # the sum only grows
                    break
            best, label = minimum(cost, best), where(cost < best, c, label)
        store(labels, first, label)
        store(costs, first, best)


@kernel
def _neighbor_distances(
    rows: ndarray, references: ndarray, tile: ndarray, nearest: ndarray, sums: ndarray
) -> None:
    count = nearest.shape[0]
    for first in range(0, rows.shape[0], lanes(tile)):
        _transpose(rows, first, tile)
        worst = full(tile, np.inf)
        for place in range(count):
            store(nearest, (place, 0), worst)
        for reference in range(references.shape[0]):
            cost = full(tile, 0.0)
            for j in range(tile.shape[0]):
                offset = load(tile, (j, 0)) - references[reference, j]
                cost = fma(offset, offset, cost)
            if bits(cost < worst):
                for place in range(count):  # an insertion sort in every lane at once
                    held = load(nearest, (place, 0))
                    worst, cost = minimum(cost, held), maximum(cost, held)
                    store(nearest, (place, 0), worst)
        summed = full(tile, 0.0)
        for place in range(count):
            summed = summed + sqrt(load(nearest, (place, 0)))
        store(sums, first, summed)
