"""Kernels for rows with missing cells. A cell that is NaN adds nothing to any distance or sum.

Tiles are float32, and where their rounding could change a label, float64 decides. Hamerly's bounds
(2010) hold: over some of the columns, a centre moves no farther than over all.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from metaseed.engine.jit.compiling import inline, kernel, part
from metaseed.engine.jit.simd.intrinsics import (
    aligned_zeros,
    append_lanes,
    fma,
    full,
    full_integer,
    gather,
    lane_count,
    lanes,
    load,
    minimum,
    sqrt,
    store,
    where,
)
from metaseed.engine.jit.simd.tile import Lanes, keep_two, pack, prefetch_row

WIDTH = lane_count(np.float32)
NO_CELL = -1  # the label of a row with nothing observed, or not yet assigned
# A table of sums is (k, 3, d + 1). For each column, over the cluster's rows that have it: their
# weighted offsets from the centre, weight and number. The last column is over all the cluster's
# rows, and holds the SSE in place of offsets.
OFFSETS, MASS, COUNT = 0, 1, 2
_NOT_FINITE = -2
_CHUNK = 1024  # rows screened at a time; their indices stay in the first cache
_EPSILON = 2.0**-23


class Workspace(NamedTuple):
    """What one thread needs to compare rows with up to k centres."""

    origin: ndarray  # (d,) in the rows' type
    scale: float  # a power of two that keeps float32 squares in range
    scaled: ndarray  # (k + 1, d): the centres as a tile would hold them, and one at infinity
    listed: ndarray  # the centres that are not at infinity
    tile: ndarray
    chosen: ndarray  # the rows to look at
    found: ndarray  # a tile's labels, and their margins
    margins: ndarray

    @classmethod
    def around(cls, points: ndarray, k: int, dtype: np.dtype) -> "Workspace":
        """For centres that stay near these complete points."""
        origin = np.sort(points[:64], axis=0)[min(len(points), 64) // 2].astype(dtype)
        size = float(np.abs(points - origin).max()) or float(np.abs(origin).max())
        scale = 2.0 ** min(20 - math.frexp(size)[1], 120 if dtype == np.float32 else 1000)
        return cls.of(origin, scale, k)

    @classmethod
    def of(cls, origin: ndarray, scale: float, k: int) -> "Workspace":
        return cls(
            origin,
            scale,
            np.full((k + 1, len(origin)), np.inf, np.float32),
            np.empty(k + 3, np.int32),
            aligned_zeros((len(origin), WIDTH), np.float32),
            np.empty(_CHUNK + WIDTH, np.int32),
            np.empty(WIDTH, np.int32),
            np.empty(WIDTH, np.float32),
        )


@inline
def cost(rows: ndarray, row: int, centers: ndarray, center: int) -> float:
    """One squared distance, in float64."""
    i, c, result = np.uint64(row), np.uint64(center), 0.0
    for j in range(rows.shape[1]):
        x = np.float64(rows[i, j])
        offset = x - centers[c, j]
        result += offset * offset if x == x else 0.0
    return result


@inline
def enter(rows: ndarray, row: int, weight: float, centers: ndarray, c: int, sums: ndarray) -> float:
    """Add a row to cluster c's sums, or with a negative weight take it out. Returns its cost."""
    i, home, d = np.uint64(row), np.uint64(c), rows.shape[1]
    count, square = np.float64(weight > 0) - np.float64(weight < 0), 0.0
    for j in range(d):
        x = np.float64(rows[i, j])
        offset = x - centers[home, j]
        offset, seen = offset if x == x else 0.0, 1.0 if x == x else 0.0
        square += offset * offset
        sums[home, OFFSETS, j] += weight * offset
        sums[home, MASS, j] += weight * seen
        sums[home, COUNT, j] += count * seen
    sums[home, OFFSETS, d] += weight * square
    sums[home, MASS, d] += weight
    sums[home, COUNT, d] += count
    return square


@part
def lay_out(centers: ndarray, w: Workspace) -> int:
    """Fill `w.scaled` and `w.listed`; return how many centres are listed."""
    count = 0
    for c in range(centers.shape[0]):
        for j in range(centers.shape[1]):
            w.scaled[c, j] = (centers[c, j] - w.origin[j]) * w.scale
        w.listed[count] = c
        count += centers[c, 0] < np.inf
    for extra in range(3):
        w.listed[count + extra] = w.scaled.shape[0] - 1
    return count


@inline
def four_costs(w: Workspace, start: int) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    """Squared distances from the tile's rows to the centres `w.listed[start : start + 4]`."""
    c0, c1 = np.uint64(w.listed[start]), np.uint64(w.listed[start + 1])
    c2, c3 = np.uint64(w.listed[start + 2]), np.uint64(w.listed[start + 3])
    s0 = s1 = s2 = s3 = full(w.tile, 0.0)
    for j in range(w.tile.shape[0]):
        x = load(w.tile, (j, 0))
        seen = x == x
        e0, e1 = where(seen, x - w.scaled[c0, j], 0.0), where(seen, x - w.scaled[c1, j], 0.0)
        e2, e3 = where(seen, x - w.scaled[c2, j], 0.0), where(seen, x - w.scaled[c3, j], 0.0)
        s0, s1, s2, s3 = fma(e0, e0, s0), fma(e1, e1, s1), fma(e2, e2, s2), fma(e3, e3, s3)
    return s0, s1, s2, s3


@inline
def _nearest_in_tile(w: Workspace, count: int) -> None:
    """Fill `w.found`, and `w.margins` with the least by which any other centre is farther."""
    best = second = full(w.tile, np.inf)
    label, square = full_integer(w.tile, 0), full(w.tile, 0.0)
    for i in range(0, count, 4):
        s0, s1, s2, s3 = four_costs(w, i)
        best, second, label = keep_two(s0, w.listed[i], best, second, label)
        best, second, label = keep_two(s1, w.listed[i + 1], best, second, label)
        best, second, label = keep_two(s2, w.listed[i + 2], best, second, label)
        best, second, label = keep_two(s3, w.listed[i + 3], best, second, label)
    for j in range(w.tile.shape[0]):
        x = load(w.tile, (j, 0))
        square = square + where(x == x, x * x, 0.0)
    doubt = _EPSILON * (4 + w.tile.shape[0] / 4)  # of a distance, relative to itself
    far = minimum(sqrt(second), 2.0**62)  # an overflowed distance is still a large one
    margin = far * (1 - doubt) - sqrt(best) * (1 + doubt) - sqrt(square) * (2 * _EPSILON)
    store(w.found, 0, label)
    store(w.margins, 0, (margin - 2.0**-60) * 0.9999)  # room for the rounding of later passes


@part
def _exact_nearest(rows: ndarray, row: int, centers: ndarray) -> int:
    best, label, seen = np.inf, _NOT_FINITE, False
    for j in range(rows.shape[1]):
        seen |= rows[row, j] == rows[row, j]
    if not seen:
        return NO_CELL
    for c in range(centers.shape[0]):
        square = cost(rows, row, centers, c)
        if square < best:
            best, label = square, c
    return label


@inline
def _choose(
    first: int, stop: int, drift: ndarray, labels: ndarray, margins: ndarray, chosen: ndarray
) -> int:
    """List the rows that have used up their margin, padded to a whole tile."""
    count, whole = 0, stop - (stop - first) % WIDTH
    for i in range(first, whole, WIDTH):
        left = load(margins, i) - gather(drift, load(labels, i) + 1)
        store(margins, i, left)
        count = append_lanes(chosen, count, i, left <= 0)
    for i in range(whole, stop):
        margins[i] -= drift[labels[i] + 1]
        chosen[count] = i
        count += margins[i] <= 0
    for lane in range(WIDTH if count else 0):
        chosen[count + lane] = chosen[count - 1]
    return count


@kernel
def assign(
    rows: ndarray,
    weights: ndarray,
    centers: ndarray,
    drift: ndarray,
    labels: ndarray,
    margins: ndarray,
    sums: ndarray,
    w: Workspace,
) -> tuple[int, int]:
    """Bring the labels up to date, and enter the changes in `sums` unless that is empty.

    `drift[label + 1]` is the most of a margin that the centres' last move has used up. Returns how
    many rows were looked at, or -1 at a row that is not finite, and how many have moved.
    """
    listed, looked, moved = lay_out(centers, w), 0, 0
    for first in range(0, rows.shape[0], _CHUNK):
        stop = min(first + _CHUNK, rows.shape[0])
        count = _choose(first, stop, drift, labels, margins, w.chosen)
        looked += count
        for start in range(0, count, WIDTH):
            pack(rows, w.chosen, start, w.origin, w.scale, w.tile)
            if 3 * count <= stop - first:  # whole cache lines are skipped
                for place in range(start + WIDTH, min(start + 2 * WIDTH, count)):
                    prefetch_row(rows, w.chosen[np.uint64(place)])
            _nearest_in_tile(w, listed)
            for lane in range(min(WIDTH, count - start)):
                i = np.uint32(w.chosen[np.uint64(start + lane)])
                old, new, margins[i] = labels[i], np.int64(w.found[lane]), w.margins[lane]
                if not margins[i] > 0:
                    new, margins[i] = _exact_nearest(rows, i, centers), 0
                    if new == _NOT_FINITE:
                        return -1, moved
                    if new == NO_CELL:
                        margins[i] = np.inf
                labels[i] = new
                if sums.shape[0] and new != old:
                    weight, moved = weights[i] if weights.shape[0] else 1.0, moved + 1
                    if old != NO_CELL:
                        enter(rows, i, -weight, centers, old, sums)
                    enter(rows, i, weight, centers, new, sums)
    return looked, moved


@kernel
def measure(
    rows: ndarray, weights: ndarray, labels: ndarray, centers: ndarray, sums: ndarray, each: ndarray
) -> None:
    """Add the labelled rows to `sums`. `each`, unless empty, receives their squared distances."""
    for i in range(rows.shape[0]):
        if labels[i] != NO_CELL:
            weight = weights[i] if weights.shape[0] else 1.0
            square = enter(rows, i, weight, centers, labels[i], sums)
            if each.shape[0]:
                each[i] = square


@kernel
def find_drifts(shifts: ndarray, scale: float, drift: ndarray) -> None:
    """From squared shifts: each centre's own move, plus the longest of the others'."""
    longest = second = 0.0
    for c in range(shifts.shape[0]):
        longest, second = max(longest, shifts[c]), max(second, min(longest, shifts[c]))
    for c in range(shifts.shape[0]):
        moves = math.sqrt(shifts[c]) + math.sqrt(second if shifts[c] == longest else longest)
        drift[c + 1] = min(moves * 1.0001 * scale, 1e30)


@kernel
def count_missing(rows: ndarray, blank: ndarray) -> int:
    """The number of missing cells. `blank` receives whether each row has no other."""
    total = 0
    for i in range(rows.shape[0]):
        count = 0
        for j in range(rows.shape[1]):
            count += rows[i, j] != rows[i, j]
        blank[i], total = count == rows.shape[1], total + count
    return total


@kernel
def fill_distances(rows: ndarray, panels: ndarray, spare: ndarray, out: ndarray) -> None:
    """Fill `out`, (rows, k), from float64 centres as `distances.as_panels` lays them out."""
    for i in range(rows.shape[0]):
        for p in range(panels.shape[0]):
            square, first = full(panels, 0.0), p * lanes(panels)
            for j in range(rows.shape[1]):
                x = full(panels, rows[i, j])
                offsets = where(x == x, load(panels, (p, j, 0)) - x, 0.0)
                square = fma(offsets, offsets, square)
            store(spare, 0, sqrt(square))
            for lane in range(min(lanes(panels), out.shape[1] - first)):
                out[i, first + lane] = spare[lane]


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
        x, has, a, b = (
            rows[row[entry]],
            seen[row[entry]],
            centers[own[entry]],
            centers[other[entry]],
        )
        near = far = gap = 0.0
        for j in range(x.shape[0]):
            near += has[j] * (x[j] - a[j]) ** 2
            far += has[j] * (x[j] - b[j]) ** 2
            gap += has[j] * (a[j] - b[j]) ** 2
        out[0, entry], out[1, entry], out[2, entry] = near, far, gap
