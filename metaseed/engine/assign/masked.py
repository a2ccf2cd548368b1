"""The assignment step by partial distances (Dixon 1979): a NaN adds nothing to a distance or sum.

It shares the dense kernel's Hamerly bounds and its float64 fallback. The bounds still hold, since
a centre moves no farther in a row's observed features than in all.
"""

import numpy as np
from numpy import ndarray

from metaseed.engine.assign.bounds import (
    CHUNK,
    MAX_NORM,
    WIDTH,
    CenterLayout,
    ChunkBuffers,
    HamerlyBounds,
    changed_rows,
    exact_nearest,
    margin_between,
    select_rows,
    store_labels,
    sum_error,
)
from metaseed.engine.jit.compiling import inline, kernel
from metaseed.engine.jit.simd import intrinsics as simd
from metaseed.engine.jit.simd.tile import Lanes, keep_two, pack, prefetch_row

# A table of sums has 2 d + 3 columns for each cluster. The first d hold its rows' weighted offsets
# from the centre, the next d the weight of the rows in which each feature is observed, and then:
SSE, WEIGHT, COUNT = -3, -2, -1
LEAST_WEIGHT = 1e-12  # of a cluster's: less in a feature is rounding, left when its rows have gone


@inline
def add_row(
    rows: ndarray, row: int, weight: float, centers: ndarray, c: int, sums: ndarray
) -> float:
    """Add a row to cluster c, or with a negative weight remove it. Returns its squared distance."""
    d, square = rows.shape[1], 0.0
    values, center, own = rows[np.uint64(row)], centers[np.uint64(c)], sums[np.uint64(c)]
    observed = own[d:]
    for j in range(d):
        x = np.float64(values[j])
        offset = x - center[j] if x == x else 0.0
        square += offset * offset
        own[j] += weight * offset
        observed[j] += weight if x == x else 0.0
    own[SSE] += weight * square
    own[WEIGHT] += weight
    own[COUNT] += np.float64(weight > 0) - np.float64(weight < 0)
    return square


@inline
def four_distances(tile: ndarray, scaled: ndarray, c: int) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    """Squared distances from the tile's rows to the centres `scaled[c : c + 4]`."""
    c0, c1, c2, c3 = scaled[c], scaled[c + 1], scaled[c + 2], scaled[c + 3]
    s0 = s1 = s2 = s3 = simd.full(tile, 0.0)
    for j in range(tile.shape[0]):
        x = simd.load(tile, (j, 0))
        x, mask = simd.where(x == x, x, 0.0), simd.where(x == x, simd.full(tile, -1.0), 0.0)
        e0, e1 = simd.fma(mask, c0[j], x), simd.fma(mask, c1[j], x)
        e2, e3 = simd.fma(mask, c2[j], x), simd.fma(mask, c3[j], x)
        s0, s1 = simd.fma(e0, e0, s0), simd.fma(e1, e1, s1)
        s2, s3 = simd.fma(e2, e2, s2), simd.fma(e3, e3, s3)
    return s0, s1, s2, s3


@inline
def _assign_tile(tile: ndarray, centers: CenterLayout) -> tuple[Lanes, Lanes]:
    """The rows' labels and margins."""
    best = second = simd.full(tile, np.inf)
    label, k = simd.full_integer(tile, 0), centers.exact.shape[0]
    for c in range(0, k, 4):
        s0, s1, s2, s3 = four_distances(tile, centers.scaled, c)
        for other in range(c, min(c + 4, k)):
            best, second, label = keep_two(s0, other, best, second, label)
            s0, s1, s2 = s1, s2, s3
    square = n_observed = simd.full(tile, 0.0)
    for j in range(tile.shape[0]):
        x = simd.load(tile, (j, 0))
        square = square + simd.where(x == x, x * x, 0.0)
        n_observed = simd.where(x == x, n_observed + 1, n_observed)
    error = sum_error(tile.shape[0])
    length = simd.sqrt(square * (1 + error))
    margin = margin_between(best * (1 + error), second * (1 - error), length)
    return label, simd.where(n_observed > 0, margin, MAX_NORM)  # a blank row ties, and never moves


@kernel
def assign(
    rows: ndarray,
    weights: ndarray,
    centers: CenterLayout,
    b: HamerlyBounds,
    sums: ndarray,
    chunk: ChunkBuffers,
) -> tuple[int, int]:
    """As `dense.assign`. Returns how many rows were compared (-1: one is infinite), and moved."""
    packed, tile, compared, moved = b.packed, chunk.tile, 0, 0
    for first in range(0, rows.shape[0], CHUNK):
        count = select_rows(b, chunk, first)
        compared += count
        for start in range(0, count, WIDTH):
            pack(rows, chunk.chosen, start, centers.origin, centers.scale, tile)
            if 3 * count <= min(CHUNK, rows.shape[0] - first):  # whole cache lines are skipped
                for place in range(start + WIDTH, min(start + 2 * WIDTH, count)):
                    prefetch_row(rows, chunk.chosen[np.uint64(place)])
            label, margin = _assign_tile(tile, centers)
            tied = store_labels(b, chunk, start, count, margin, label)
            while tied:
                row, tied = np.int64(chunk.chosen[start + simd.lowest_bit(tied)]), tied & (tied - 1)
                packed[row] = exact_nearest(rows, row, centers.exact, tile[:0, 0], 0.0, True)[0]
                if packed[row] < 0:
                    return -1, moved
        for place in range(changed_rows(b, chunk, first) if sums.shape[0] else 0):
            offset, moved = chunk.chosen[place], moved + 1
            row, old = first + offset, chunk.before[offset]
            weight, cluster = weights[row] if weights.shape[0] else 1.0, packed[row] & b.label_mask
            for _ in range(1 + (old >= 0)):
                add_row(rows, row, weight, centers.exact, cluster, sums)
                weight, cluster = -weight, old
    return compared, moved


@kernel
def measure(
    rows: ndarray,
    weights: ndarray,
    packed: ndarray,
    label_mask: int,
    centers: ndarray,
    sums: ndarray,
    squares: ndarray,
) -> None:
    """Add the rows to `sums`. `squares`, unless empty, receives their squared distances."""
    for i in range(rows.shape[0]):
        weight, label = weights[i] if weights.shape[0] else 1.0, packed[i] & label_mask
        square = add_row(rows, i, weight, centers, label, sums) if label >= 0 else 0.0
        if squares.shape[0]:
            squares[i] = square


@kernel
def count_missing(rows: ndarray, blank: ndarray) -> int:
    """The number of missing values. `blank` receives whether each row has no other."""
    n_missing = 0
    for i in range(rows.shape[0]):
        count = 0
        for j in range(rows.shape[1]):
            count += rows[i, j] != rows[i, j]
        blank[i], n_missing = count == rows.shape[1], n_missing + count
    return n_missing


@kernel
def fill_distances(rows: ndarray, panels: ndarray, buffer: ndarray, out: ndarray) -> None:
    """Fill `out`, (rows, k), from float64 centres as `distances.as_panels` lays them out."""
    for i in range(rows.shape[0]):
        for p in range(panels.shape[0]):
            square, first = simd.full(panels, 0.0), p * simd.lanes(panels)
            for j in range(rows.shape[1]):
                x = simd.full(panels, rows[i, j])
                offsets = simd.where(x == x, simd.load(panels, (p, j, 0)) - x, 0.0)
                square = simd.fma(offsets, offsets, square)
            simd.store(buffer, 0, simd.sqrt(square))
            for lane in range(min(simd.lanes(panels), out.shape[1] - first)):
                out[i, first + lane] = buffer[lane]


@kernel
def fill_triangles(
    rows: ndarray,
    seen: ndarray,
    centers: ndarray,
    row: ndarray,
    own: ndarray,
    other: ndarray,
    out: ndarray,
) -> None:
    """Over each `row`'s `seen` cells: its squared distances to two centres, and between those."""
    for entry in range(row.shape[0]):
        x, has = rows[row[entry]], seen[row[entry]]
        a, b = centers[own[entry]], centers[other[entry]]
        near = far = gap = 0.0
        for j in range(x.shape[0]):
            near += has[j] * (x[j] - a[j]) ** 2
            far += has[j] * (x[j] - b[j]) ** 2
            gap += has[j] * (a[j] - b[j]) ** 2
        out[0, entry], out[1, entry], out[2, entry] = near, far, gap
