"""Distances from a tile of rows to centres: the arithmetic under every dense kernel.

A tile is a block of rows in structure-of-arrays layout, one row in each SIMD lane: its shape is
(n_features, lanes). Distances are sums of squared differences. Unlike the dot-product form they
lose nothing to cancellation, however far from the origin or from each other the clusters lie.
"""

from typing import Any

import numpy as np
from numpy import ndarray

from metaseed.engine.jit.compiling import inline
from metaseed.engine.jit.processor import VECTOR_BYTES
from metaseed.engine.jit.simd import intrinsics as simd
from metaseed.engine.jit.simd.tile_loops import four_distances, transpose

Lanes = Any  # a simd.Vector


@inline
def items_per_line(array: ndarray) -> int:
    """How many items of `array` fill a cache line."""
    return 64 * simd.lanes(array) // VECTOR_BYTES


@inline
def prefetch_row(rows: ndarray, row: int) -> None:
    """Prefetch the start of a row, to hide memory latency behind arithmetic."""
    last = min(rows.shape[1], 128 * items_per_line(rows)) - 1
    for line in range(last // items_per_line(rows) + 1):
        simd.prefetch(rows, (row, line * items_per_line(rows)))
    simd.prefetch(rows, (row, last))


@inline
def pack(
    rows: ndarray, chosen: ndarray, start: int, origin: ndarray, scale: float, tile: ndarray
) -> Lanes:
    """Fill a float32 tile with `(row - origin) * scale`, and return its rows' squared norms.

    The rows are `chosen[start:]`, which ascend.
    """
    d = rows.shape[1]
    # It reads four values at a time, and must not go past the end.
    if (rows.shape[0] - chosen[start + simd.lanes(tile) - 1]) * d >= 4:
        return transpose(rows, chosen, start, origin, scale, tile)
    squares = simd.full(tile, 0.0)
    for j in range(min(d, 3)):
        for lane in range(simd.lanes(tile)):
            tile[j, lane] = (rows[np.uint64(chosen[start + lane]), j] - origin[j]) * scale
        squares = simd.fma(simd.load(tile, (j, 0)), simd.load(tile, (j, 0)), squares)
    return squares


@inline
def keep_two(
    cost: Lanes, center: int, best: Lanes, second: Lanes, label: Lanes
) -> tuple[Lanes, Lanes, Lanes]:
    """Update the lowest cost, the runner-up's cost and the label with one more centre."""
    return (
        simd.minimum(cost, best),
        simd.minimum(simd.maximum(best, cost), second),
        simd.where(cost < best, center, label),
    )


@inline
def nearest_two(
    tile: ndarray, centers: ndarray, listed: ndarray, count: int
) -> tuple[Lanes, Lanes, Lanes]:
    """Lowest and second lowest squared distance, and label, among `listed[:count]`.

    The list must be padded to a multiple of four with a centre that lies at infinity.
    """
    best = second = simd.full(tile, np.inf)
    label = simd.full_integer(tile, 0)
    for i in range(0, count, 4):
        s0, s1, s2, s3 = four_distances(tile, centers, listed, i)
        best, second, label = keep_two(s0, listed[np.uint64(i)], best, second, label)
        best, second, label = keep_two(s1, listed[np.uint64(i + 1)], best, second, label)
        best, second, label = keep_two(s2, listed[np.uint64(i + 2)], best, second, label)
        best, second, label = keep_two(s3, listed[np.uint64(i + 3)], best, second, label)
    return best, second, label


@inline
def distance(rows: ndarray, row: int, centers: ndarray, center: int) -> float:
    """One squared distance, in float64."""
    i, c = np.uint64(row), np.uint64(center)
    result = 0.0
    for j in range(rows.shape[1]):
        difference = np.float64(rows[i, j]) - centers[c, j]
        result += difference * difference
    return result
