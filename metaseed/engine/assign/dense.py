"""The assignment step for dense rows. Tiles are packed as they are needed: nothing is copied.

Tiles are float32 whatever the rows are. Each row's rounding error is bounded, and where it could
change the answer, float64 arithmetic decides. A sum of d products, added in any order, is off by
at most about d roundoffs of their absolute sum (Higham 2002, section 3.1).
"""

import numpy as np
from numpy import ndarray

from metaseed.engine.assign.bounds import (
    CHUNK,
    GROUP,
    MAX_NORM,
    ROUNDOFF,
    WIDTH,
    CenterLayout,
    ChunkBuffers,
    HamerlyBounds,
    exact_nearest,
    lowest_two,
    margin_between,
    move_row,
    record_pair,
    reset_minima,
    select_rows,
    store_labels,
    sum_error,
    update_sums,
)
from metaseed.engine.jit.compiling import inline, kernel
from metaseed.engine.jit.simd import intrinsics as simd
from metaseed.engine.jit.simd.tile import Lanes, keep_two, nearest_two, pack, prefetch_row
from metaseed.engine.jit.simd.tile_loops import four_scores, six_scores

_AHEAD = 12  # rows between prefetching one and using it
_LINE = 64  # bytes in a cache line
_EXACT_COST = 8  # of deciding a row in float64, in rows of a tile


@inline
def _lowest_scores(
    tile: ndarray, centers: CenterLayout, minima: ndarray, ahead: int, stride: int
) -> tuple[Lanes, Lanes, Lanes]:
    """As `nearest_two`, for |c|²/2 - x·c. It prefetches memory from the address `ahead` on."""
    k, d = centers.exact.shape
    scaled, half_norms = centers.scaled[:k], centers.half_norms
    best = second = simd.full(tile, np.inf)
    group, c = simd.full_integer(tile, 0), 0
    reset_minima(minima)
    while c < k:
        if k - c > 8 or 4 < k - c <= 6:  # or fours waste less
            s0, s1, s2, s3, s4, s5 = six_scores(tile, scaled, half_norms, c, ahead, stride)
            lowest, count = record_pair(s4, s5, minima, 4), 6
        else:
            s0, s1, s2, s3 = four_scores(tile, scaled, half_norms, c, ahead, stride)
            lowest, count = s0, 4
        lowest = simd.lesser(record_pair(s0, s1, minima, 0), lowest)
        lowest = simd.lesser(record_pair(s2, s3, minima, 2), lowest)
        best, second, group = keep_two(lowest, c, best, second, group)
        c, ahead = c + count, ahead + stride * d
    return lowest_two(minima, second, group)


@inline
def _assign_chunk(
    rows: ndarray, centers: CenterLayout, b: HamerlyBounds, chunk: ChunkBuffers, first: int
) -> bool:
    """Label those rows of the chunk at `first` that may move; False at a row that is not finite.

    Dot products serve until they leave too many rows to float64, as they do for tight groups that
    lie far apart. Then squared differences take over, which cost more but do not cancel.
    """
    (k, d), chosen, tile, longest = centers.exact.shape, chunk.chosen, chunk.tile, centers.max_norm
    size, count = min(CHUNK, rows.shape[0] - first), select_rows(b, chunk, first)
    error = sum_error(d)
    # Dot products are used while this is positive: tiles add to it, and exact fallbacks subtract.
    credit = WIDTH if longest < MAX_NORM else 0
    scattered = 3 * count <= size  # so that whole cache lines are skipped
    spacing = 0 if scattered else WIDTH * size // count  # rows from one tile to the next
    stride = min(1 + spacing * rows.strides[0] // (d * -(-k // GROUP)), _LINE)
    for start in range(0, count, WIDTH):
        square = pack(rows, chosen, start, centers.origin, centers.scale, tile) * (1 + error)
        length = simd.sqrt(square)
        if scattered:
            for place in range(start + WIDTH, min(start + 2 * WIDTH, count)):
                prefetch_row(rows, chosen[np.uint64(place)])
        if credit > 0:
            ahead = np.intp(rows.ctypes.data) + (chosen[start] + 2 * spacing) * rows.strides[0]
            near, far, label = _lowest_scores(tile, centers, chunk.minima, ahead, stride)
            # Too large a `square` is safe: adding to both squared distances narrows their gap.
            near, far = simd.fma(near, 2, square), simd.fma(far, 2, square)
            # Limits on |c|² + 2 |x| |c|. A centre at distance r is no longer than |x| + r.
            by_norm = simd.fma(length, 2 * longest, longest * longest)
            terms = simd.minimum(simd.fma(far, 3, square * 5), by_norm)
            rounding = simd.fma(terms, error, square * (4 * ROUNDOFF))
            near, far, credit = near + rounding, far - rounding, credit + WIDTH // 2
        else:
            near, far, label = nearest_two(tile, centers.scaled, centers.indices, k)
            near, far = near * (1 + error), far * (1 - error)
        tied = store_labels(b, chunk, start, count, margin_between(near, far, length), label)
        while tied:
            row = np.int64(chosen[start + simd.lowest_bit(tied)])
            b.packed[row] = exact_nearest(rows, row, centers.exact, tile[:0, 0], 0.0)[0]
            if b.packed[row] < 0:
                return False
            tied, credit = tied & (tied - 1), credit - _EXACT_COST
    return True


@kernel
def assign(
    rows: ndarray,
    weights: ndarray,
    centers: CenterLayout,
    b: HamerlyBounds,
    out: ndarray,
    chunk: ChunkBuffers,
) -> bool:
    """Label each row with its nearest centre; return False at a row that is not finite.

    Rows whose margin lasts are skipped. Unless it is empty, `out` receives the changes.
    """
    for first in range(0, rows.shape[0], CHUNK):
        if not _assign_chunk(rows, centers, b, chunk, first):
            return False
        if out.shape[0]:
            update_sums(rows, weights, b, chunk, first, out)
    return True


@kernel
def sum_changes(
    rows: ndarray, weights: ndarray, labels: ndarray, counted: ndarray, out: ndarray
) -> None:
    """Move each row from the cluster that it is `counted` in (-1: none) to that of its label."""
    changed = simd.stack_integers(CHUNK)
    for first in range(0, rows.shape[0], CHUNK):
        stop, count = min(first + CHUNK, rows.shape[0]), 0
        for start in range(first, stop - WIDTH + 1, WIDTH):
            moved = simd.load(labels, start) != simd.load(counted, start)
            count = simd.append_lanes(changed, count, start, moved)
        for i in range(stop - stop % WIDTH, stop):
            changed[count] = i
            count += labels[i] != counted[i]
        for place in range(count + _AHEAD):
            if place < count:
                prefetch_row(rows, changed[np.uint64(place)])
            if place >= _AHEAD:
                row = np.uint32(changed[np.uint64(place - _AHEAD)])
                move_row(rows, weights, row, counted[row], labels[row], out)
                counted[row] = labels[row]


@kernel
def measure(
    rows: ndarray,
    weights: ndarray,
    packed: ndarray,
    label_mask: int,
    centers: ndarray,
    out: ndarray,
    squares: ndarray,
) -> None:
    """Add up, from nothing, each cluster's weighted offsets from its centre, weight and SSE.

    `out` is (k, d + 2). `squares`, unless empty, receives every row's squared distance.
    """
    d = rows.shape[1]
    for i in range(rows.shape[0]):
        weight = weights[i] if weights.shape[0] else 1.0
        c = np.uint32(packed[i] & label_mask)
        cost = 0.0
        for j in range(d):
            offset = rows[i, j] - centers[c, j]
            cost += offset * offset
            out[c, j] += weight * offset
        out[c, d] += weight
        out[c, d + 1] += weight * cost
        if squares.shape[0]:
            squares[i] = cost
