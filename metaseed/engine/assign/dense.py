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
    bound_between,
    exact_nearest,
    lowest_two,
    move_row,
    record_pair,
    reset_minima,
    select_rows,
    store_labels,
    sum_error,
    update_sums,
)
from metaseed.engine.jit.compiling import inline, kernel
from metaseed.engine.jit.simd.intrinsics import (
    append_lanes,
    fma,
    full,
    full_integer,
    lesser,
    load,
    lowest_bit,
    minimum,
    sqrt,
    stack_integers,
)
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
    best = second = full(tile, np.inf)
    group, c = full_integer(tile, 0), 0
    reset_minima(minima)
    while c < k:
        if k - c > 8 or 4 < k - c <= 6:  # or fours waste less
            s0, s1, s2, s3, s4, s5 = six_scores(tile, scaled, half_norms, c, ahead, stride)
            lowest, count = record_pair(s4, s5, minima, 4), 6
        else:
            s0, s1, s2, s3 = four_scores(tile, scaled, half_norms, c, ahead, stride)
            lowest, count = s0, 4
        lowest = lesser(
            lesser(record_pair(s0, s1, minima, 0), record_pair(s2, s3, minima, 2)), lowest
        )
        best, second, group = keep_two(lowest, c, best, second, group)
        c, ahead = c + count, ahead + stride * d
    return lowest_two(minima, second, group)


@inline
def _assign_selected(
    rows: ndarray,
    centers: CenterLayout,
    b: HamerlyBounds,
    packed: ndarray,
    chunk: ChunkBuffers,
    tile: ndarray,
    size: int,
    count: int,
) -> bool:
    """Label the `count` selected rows of a chunk; False at a row that is not finite.

    Dot products serve until they leave too many rows to float64, as they do for tight groups that
    lie far apart. Then squared differences take over, which cost more but do not cancel.
    """
    (k, d), chosen, longest = centers.exact.shape, chunk.chosen, centers.longest
    error = sum_error(d)
    # Dot products are used while this is positive: tiles add to it, and exact fallbacks subtract.
    credit = WIDTH if longest < MAX_NORM else 0
    scattered = 3 * count <= size  # so that whole cache lines are skipped
    spacing = 0 if scattered else WIDTH * size // count  # rows from one tile to the next
    stride = min(1 + spacing * rows.strides[0] // (d * -(-k // GROUP)), _LINE)
    for start in range(0, count, WIDTH):
        square = pack(rows, chosen, start, centers.origin, centers.scale, tile) * (1 + error)
        length = sqrt(square)
        if scattered:
            for place in range(start + WIDTH, min(start + 2 * WIDTH, count)):
                prefetch_row(rows, chosen[np.uint64(place)])
        if credit > 0:
            ahead = np.intp(rows.ctypes.data) + (chosen[start] + 2 * spacing) * rows.strides[0]
            near, far, label = _lowest_scores(tile, centers, chunk.minima, ahead, stride)
            # Too large a `square` is safe: adding to both squared distances narrows their gap.
            near, far = fma(near, 2, square), fma(far, 2, square)
            # Limits on |c|² + 2 |x| |c|. A centre at distance r is no longer than |x| + r.
            terms = minimum(fma(far, 3, square * 5), fma(length, 2 * longest, longest * longest))
            rounding = fma(terms, error, square * (4 * ROUNDOFF))
            near, far, credit = near + rounding, far - rounding, credit + WIDTH // 2
        else:
            near, far, label = nearest_two(tile, centers.scaled, centers.listed, k)
            near, far = near * (1 + error), far * (1 - error)
        tied = store_labels(b, packed, chunk, start, count, bound_between(near, far, length), label)
        while tied:
            row = np.int64(chosen[start + lowest_bit(tied)])
            packed[row] = exact_nearest(rows, row, centers.exact, tile[:0, 0], 0.0)[0]
            if packed[row] < 0:
                return False
            tied, credit = tied & (tied - 1), credit - _EXACT_COST
    return True


@kernel
def assign(
    rows: ndarray,
    weights: ndarray,
    centers: CenterLayout,
    b: HamerlyBounds,
    packed: ndarray,
    out: ndarray,
    chunk: ChunkBuffers,
    tile: ndarray,
) -> bool:
    """Label each row with its nearest centre; return False at a row that is not finite.

    Rows whose bound holds are skipped. Unless it is empty, `out` receives the changes.
    """
    for first in range(0, rows.shape[0], CHUNK):
        size = min(CHUNK, rows.shape[0] - first)
        count = select_rows(first, size, b, packed, chunk)
        if not _assign_selected(rows, centers, b, packed, chunk, tile, size, count):
            return False
        if out.shape[0]:
            update_sums(rows, weights, b, packed, chunk, first, size, out)
    return True


@kernel
def sum_changes(
    rows: ndarray, weights: ndarray, labels: ndarray, counted: ndarray, out: ndarray
) -> None:
    """Move each row from the cluster that it is `counted` in (-1: none) to that of its label."""
    changed = stack_integers(CHUNK)
    for first in range(0, rows.shape[0], CHUNK):
        stop, count = min(first + CHUNK, rows.shape[0]), 0
        for start in range(first, stop - WIDTH + 1, WIDTH):
            count = append_lanes(changed, count, start, load(labels, start) != load(counted, start))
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
    each: ndarray,
) -> None:
    """Add up, from nothing, each cluster's weighted offsets from its centre, weight and SSE.

    `out` is (k, d + 2). `each`, unless empty, receives every row's squared distance.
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
        if each.shape[0]:
            each[i] = cost
