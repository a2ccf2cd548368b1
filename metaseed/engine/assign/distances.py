"""Distances from dense rows to centres, for `transform`, `score` and the smallest predictions.

For all distances at once, centres lie along the vector, so that results come out in the order in
which they are stored. Distances are sums of squared differences, which cannot cancel.
"""

import math

import numpy as np
from numpy import ndarray

from metaseed.engine.jit.compiling import inline, kernel
from metaseed.engine.jit.simd import intrinsics as simd
from metaseed.engine.jit.simd.tile import Lanes, distance
from metaseed.engine.jit.simd.tile_loops import four_distances

_CHUNK = 64  # rows that meet one panel while it is in the cache
_TRUSTED_FROM = 1e-30  # a smaller float32 sum may have lost terms to underflow


def as_panels(centers: ndarray) -> ndarray:
    """Centres as (panels, d, lanes), filled up with copies of the last."""
    width, (k, d) = simd.lane_count(centers.dtype), centers.shape
    count = -(-k // width)
    panels = simd.aligned_zeros((count, d, width), centers.dtype)
    filled = centers.take(np.arange(count * width), axis=0, mode="clip")
    panels.transpose(0, 2, 1)[:] = filled.reshape(count, width, d)
    return panels


@inline
def _write(
    squares: Lanes,
    rows: ndarray,
    row: int,
    centers: ndarray,
    first: int,
    room: int,
    buffer: ndarray,
    out: ndarray,
) -> bool:
    """Store a panel's distances for one row. Up to `room` values from there on are unwritten."""
    count = min(simd.lanes(buffer), centers.shape[0] - first)
    if room >= simd.lanes(buffer):
        simd.store(out, (row, first), simd.sqrt(squares))
    else:
        simd.store(buffer, 0, simd.sqrt(squares))
        for lane in range(count):
            out[row, first + lane] = buffer[lane]
    trusted = simd.bits(squares > _TRUSTED_FROM) & simd.bits(squares < np.inf)
    if trusted != (1 << simd.lanes(buffer)) - 1:
        for c in range(first, first + count):
            square = distance(rows, row, centers, c)
            if not square < np.inf:
                return False
            out[row, c] = math.sqrt(square)
    return True


@kernel
def fill(rows: ndarray, centers: ndarray, panels: ndarray, buffer: ndarray, out: ndarray) -> bool:
    """Fill `out`, (rows, k); return False at a row that is not finite. `buffer` is one vector."""
    k, finite, four = centers.shape[0], True, simd.stack_integers(4)
    for start in range(0, rows.shape[0], _CHUNK):
        stop = min(start + _CHUNK, rows.shape[0])
        # The last panel goes first: its idle lanes spill over places that are written later.
        for p in range(panels.shape[0] - 1, -1, -1):
            first = p * simd.lanes(panels)
            for i in range(start, stop, 4):
                for place in range(4):
                    four[place] = min(i + place, stop - 1)
                s0, s1, s2, s3 = four_distances(panels[p], rows, four, 0)
                for row in range(i, min(i + 4, stop)):
                    room = (stop - row) * k - first
                    finite &= _write(s0, rows, row, centers, first, room, buffer, out)
                    s0, s1, s2 = s1, s2, s3
        if not finite:
            return False
    return True


@kernel
def nearest(rows: ndarray, centers: ndarray, labels: ndarray) -> bool:
    """Label a few rows with no preparation; return False at a row that is not finite."""
    for i in range(rows.shape[0]):
        best = np.inf
        for c in range(centers.shape[0]):
            cost = distance(rows, i, centers, c)
            if cost < best:
                best, labels[i] = cost, c
        if best == np.inf:
            return False
    return True


@kernel
def sse(rows: ndarray, weights: ndarray, labels: ndarray, centers: ndarray) -> float:
    result = 0.0
    for i in range(rows.shape[0]):
        result += distance(rows, i, centers, labels[i]) * (weights[i] if weights.shape[0] else 1.0)
    return result
