"""Greedy k-means++ (Arthur and Vassilvitskii 2007) on tiles."""

from time import perf_counter

import numpy as np
from numpy import ndarray

from metaseed.engine.jit.compiling import inline, kernel
from metaseed.engine.jit.simd import intrinsics as simd
from metaseed.engine.jit.simd.tile_loops import box_distances, four_distances
from metaseed.engine.refine.constants import LONGEST_CALL
from metaseed.engine.refine.tiles.packed import TiledPoints

_UNSEEDED = 1e20  # beyond any normalised squared distance


def seed(packed: TiledPoints, draws: ndarray, deadline: float) -> tuple[ndarray, float, float]:
    """Positions of k rows, their SSE as centres, and the work done.

    `draws` holds uniform numbers, (k, trials) with trials a multiple of four. Each row is the best
    of that many drawn by weighted squared distance; past `deadline`, the rest are spread evenly.
    """
    k, trials = draws.shape
    dtype, (count, d, width), tiles = packed.tiles.dtype, packed.tiles.shape, packed.low.shape[1]
    nearest = simd.aligned_zeros(packed.weights.shape, dtype)
    nearest[:] = _UNSEEDED
    errors = np.empty((2, count))
    errors[0] = packed.weights.reshape(count, width).sum(axis=1) * _UNSEEDED
    radii = np.zeros(tiles, dtype)
    radii[:count] = _UNSEEDED
    lists, tried = np.empty((2, tiles), np.int32), np.empty(trials, np.int32)
    chosen = np.zeros(k, np.int32)
    work, step = 0.0, 1 + int(LONGEST_CALL / (count * d * trials))
    for start in range(0, k, step):
        stop = min(start + step, k)
        work += _seed(packed, start, draws, chosen[:stop], nearest, errors, radii, lists, tried)
        if stop < k and perf_counter() > deadline:
            if len(free := np.flatnonzero(nearest * packed.weights)):
                chosen[stop:] = free[np.linspace(0, len(free) - 1, k - stop).astype(int)]
            break
    return chosen, float(errors[0].sum()), work


@inline
def _draw(p: TiledPoints, nearest: ndarray, running: ndarray, share: float) -> int:
    """The row at `share` of the way through all rows' weighted squared distances."""
    low, high = 0, running.shape[0] - 1
    left = share * running[high]
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if running[middle] > left else (middle + 1, high)
    left -= running[low - 1] if low else 0.0
    row = low * simd.lanes(nearest)
    for i in range(row, row + simd.lanes(nearest)):
        cost = p.weights[np.uint64(i)] * nearest[np.uint64(i)]
        row = i if (left >= 0) & (cost > 0) else row
        left -= cost
    return row


@kernel
def _seed(
    p: TiledPoints,
    start: int,
    draws: ndarray,
    chosen: ndarray,
    nearest: ndarray,
    errors: ndarray,
    radii: ndarray,
    lists: ndarray,
    tried: ndarray,
) -> float:
    count, d, width = p.tiles.shape
    work = 0.0
    for c in range(start, chosen.shape[0]):
        running = 0.0
        for t in range(count):
            running += errors[0, t]
            errors[1, t] = running
        trials = draws.shape[1] if c else 4
        for trial in range(trials):
            tried[trial] = _draw(p, nearest, errors[1], draws[c, trial if c else 0])
        best_gain, winner, kept, kept_count = -1.0, 0, 0, 0
        for group in range(0, trials, 4):
            listed = 0
            for first in range(0, count, width):
                least = simd.full(radii, np.inf)
                for trial in range(group, group + 4):
                    point = p.points[np.uint32(tried[trial])]
                    least = simd.minimum(box_distances(p.low, p.high, first, point, point), least)
                is_near = least < simd.load(radii, first)
                listed = simd.append_lanes(lists[1 - kept], listed, first, is_near)
            g0 = g1 = g2 = g3 = simd.full(nearest, 0.0)
            for position in range(listed):
                t = lists[1 - kept, position]
                old, weights = simd.load(nearest, t * width), simd.load(p.weights, t * width)
                s0, s1, s2, s3 = four_distances(p.tiles[t], p.points, tried, group)
                g0 = simd.fma(simd.maximum(old - s0, 0.0), weights, g0)
                g1 = simd.fma(simd.maximum(old - s1, 0.0), weights, g1)
                g2 = simd.fma(simd.maximum(old - s2, 0.0), weights, g2)
                g3 = simd.fma(simd.maximum(old - s3, 0.0), weights, g3)
            gains = simd.total(g0), simd.total(g1), simd.total(g2), simd.total(g3)
            filled = 1 - kept
            for offset in range(4):
                if gains[offset] > best_gain:
                    best_gain, winner = gains[offset], tried[group + offset]
                    kept, kept_count = filled, listed
            work += 300 + (listed + 2 * radii.shape[0] // width) * (8 + 2.5 * d)
        chosen[c] = winner
        for position in range(kept_count):
            t = lists[kept, position]
            square = simd.full(nearest, 0.0)
            for j in range(d):
                offsets = simd.load(p.tiles, (t, j, 0)) - p.points[np.uint32(winner), j]
                square = simd.fma(offsets, offsets, square)
            square = simd.minimum(square, simd.load(nearest, t * width))
            simd.store(nearest, t * width, square)
            errors[0, t] = simd.total(square * simd.load(p.weights, t * width))
            radii[t] = simd.largest(square)
        work += count + kept_count * (8 + d)
    return work
