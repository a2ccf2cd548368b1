"""Kernels for one block of dense rows. Tiles are packed as they are needed: nothing is copied.

Tiles are float32 whatever the rows are. Each row's rounding error is bounded, and where it could
change the answer, float64 arithmetic decides.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from metaseed.engine.jit.compiling import inline, kernel, part
from metaseed.engine.jit.simd import (
    VECTOR_BYTES,
    aligned_zeros,
    append_lanes,
    bits,
    gather,
    lane_count,
    lanes,
    load,
    lowest_bit,
    maximum,
    minimum,
    prefetch,
    sqrt,
    stack_integers,
    store,
)
from metaseed.engine.jit.tile import distance, nearest_two, pack, squared_lengths

_WIDTH = lane_count(np.float32)
_CHUNK = 1024  # rows screened at a time; their indices stay in the first cache
_AHEAD = 12  # rows between asking for one and using it
_EPSILON = 2.0**-23


class Centers(NamedTuple):
    """Centres, laid out for the kernels."""

    exact: ndarray  # (k, d) float64
    scaled: ndarray  # (k + 3, d) float32, as a tile would hold them; the last three at infinity
    listed: ndarray  # 0 to k + 2
    origin: ndarray  # (d,) in the rows' type
    scale: float  # a power of two that keeps squares from overflowing or vanishing
    doubt: float  # error of a distance, relative to itself
    rounding: float  # error of a distance, relative to the row's distance from the origin

    @classmethod
    def of(cls, centers: ndarray, dtype: np.dtype) -> "Centers":
        k, d = centers.shape
        lossless = dtype == centers.dtype == np.float32
        origin = np.zeros(d, dtype) if lossless else np.sort(centers[:64], axis=0)[min(k, 64) // 2]
        size = float(np.abs(centers - origin).max()) or float(np.abs(origin).max())
        scale = 2.0 ** min(20 - math.frexp(size)[1], 120 if dtype == np.float32 else 1000)
        return cls(
            np.empty((k, d)),
            np.full((k + 3, d), np.inf, np.float32),
            np.arange(k + 3, dtype=np.int32),
            origin.astype(dtype),
            scale,
            _EPSILON * (2 + math.sqrt(d)),
            0.0 if lossless else 2 * _EPSILON,
        ).moved_to(centers)

    def moved_to(self, centers: ndarray) -> "Centers":
        self.exact[:] = centers
        np.multiply(self.exact - self.origin, self.scale, out=self.scaled[:-3], casting="same_kind")
        return self


class Scratch(NamedTuple):
    tile: ndarray
    chosen: ndarray
    labels: ndarray
    values: ndarray

    @classmethod
    def of(cls, rows: ndarray) -> "Scratch":
        floats = aligned_zeros((rows.shape[1] + 1, _WIDTH), np.float32)
        integers = np.empty(_CHUNK + 2 * _WIDTH, np.int32)
        return cls(floats[1:], integers[_WIDTH:], integers[:_WIDTH], floats[0])


@part
def _settle(rows: ndarray, row: int, centers: ndarray) -> int:
    """The nearest centre by float64 arithmetic; -1 if the row is not finite."""
    best, label = np.inf, -1
    for c in range(centers.shape[0]):
        cost = distance(rows, row, centers, c)
        if cost < best:
            best, label = cost, c
    return label


@inline
def _fetch(rows: ndarray, row: int, count: int) -> None:
    """Start loading `count` rows from `row` on, so that memory's delay passes during arithmetic."""
    per_line = 64 * lanes(rows) // VECTOR_BYTES
    last = min(count * rows.shape[1], 128 * per_line) - 1
    for line in range(last // per_line + 1):
        prefetch(rows, (row, line * per_line))
    prefetch(rows, (row, last))


@inline
def _choose(
    first: int, size: int, drift: ndarray, margins: ndarray, labels: ndarray, chosen: ndarray
) -> int:
    """List the rows from `first` on that have used up their margin, padded to whole tiles."""
    count = 0
    if margins.shape[0]:
        whole = size - size % _WIDTH
        for start in range(first, first + whole, _WIDTH):
            left = load(margins, start) - gather(drift, load(labels, start))
            store(margins, start, left)
            count = append_lanes(chosen, count, start, maximum(left, 0.0) <= 0)
        for offset in range(whole, size):
            i = np.uint64(first + offset)
            margins[i] -= drift[np.uint32(labels[i])]
            chosen[np.uint64(count)] = i
            count += not margins[i] > 0
    if not margins.shape[0] or 5 * count > 4 * size:  # an unbroken run is cheaper to write back
        for offset in range(size):
            chosen[offset] = first + offset
        count = size
    if count:
        for lane in range(_WIDTH):
            chosen[np.uint64(count + lane)] = chosen[count - 1]
    return count


@kernel
def assign(
    rows: ndarray, centers: Centers, drift: ndarray, margins: ndarray, labels: ndarray, s: Scratch
) -> bool:
    """Give each row its nearest centre; return False at a row that is not finite.

    `margins` (in and out, scaled) bounds how much farther a row's second centre is than its first,
    and `drift[label]` how much of that the centres' last move can have used up (Hamerly 2010).
    Rows with margin to spare are skipped. With empty `margins`, every row is looked at.
    """
    bounded = margins.shape[0] > 0
    for first in range(0, rows.shape[0], _CHUNK):
        size = min(_CHUNK, rows.shape[0] - first)
        count = _choose(first, size, drift, margins, labels, s.chosen)
        for start in range(0, count, _WIDTH):
            pack(rows, s.chosen, start, centers.origin, centers.scale, s.tile)
            if 3 * count > size:  # hardly a cache line is skipped
                _fetch(rows, s.chosen[start] + 3 * _WIDTH, _WIDTH * size // count)
            else:
                for ahead in range(start + _WIDTH, min(start + 2 * _WIDTH, count)):
                    _fetch(rows, s.chosen[np.uint64(ahead)], 1)
            best, second, label = nearest_two(
                s.tile, centers.scaled, centers.listed, centers.exact.shape[0]
            )
            far = minimum(sqrt(second), 2.0**62)  # an overflowed distance is still a large one
            gap = far * (1 - centers.doubt) - sqrt(best) * (1 + centers.doubt)
            gap = gap - sqrt(squared_lengths(s.tile)) * centers.rounding - 2.0**-60
            gap = gap * 0.9999  # room for the rounding of later subtractions
            filled = min(_WIDTH, count - start)
            if count == size and filled == _WIDTH:
                store(labels, first + start, label)
                if bounded:
                    store(margins, first + start, gap)
            else:
                store(s.labels, 0, label)
                store(s.values, 0, gap)
                for lane in range(filled):
                    i = np.uint32(s.chosen[np.uint64(start + lane)])
                    labels[i] = s.labels[lane]
                    if bounded:
                        margins[i] = s.values[lane]
            doubtful = ~bits(gap > 0) & ((1 << filled) - 1)
            while doubtful:
                row = s.chosen[start + lowest_bit(doubtful)]
                labels[row] = _settle(rows, row, centers.exact)
                if labels[row] < 0:
                    return False
                doubtful &= doubtful - 1
    return True


@inline
def _move(
    rows: ndarray, weights: ndarray, i: int, labels: ndarray, counted: ndarray, out: ndarray
) -> None:
    d = rows.shape[1]
    weight = weights[i] if weights.shape[0] else 1.0
    new = np.uint32(labels[i])
    for j in range(d):
        out[new, j] += weight * rows[i, j]
    out[new, d] += weight
    out[new, d + 1] += weight > 0
    if counted[i] >= 0:
        old = np.uint32(counted[i])
        for j in range(d):
            out[old, j] -= weight * rows[i, j]
        out[old, d] -= weight
        out[old, d + 1] -= weight > 0
    counted[i] = labels[i]


@kernel
def tally(rows: ndarray, weights: ndarray, labels: ndarray, counted: ndarray, out: ndarray) -> None:
    """Move each row from the cluster that it is `counted` in (-1: none) to that of its label.

    `out` is (k, d + 2): changes to the weighted sums, the weight and the number of rows.
    """
    movers = stack_integers(_CHUNK)
    for first in range(0, rows.shape[0], _CHUNK):
        stop, count = min(first + _CHUNK, rows.shape[0]), 0
        for start in range(first, stop - _WIDTH + 1, _WIDTH):
            count = append_lanes(movers, count, start, load(labels, start) != load(counted, start))
        for i in range(stop - stop % _WIDTH, stop):
            movers[count] = i
            count += labels[i] != counted[i]
        for place in range(count + _AHEAD):
            if place < count:
                _fetch(rows, movers[np.uint64(place)], 1)
            if place >= _AHEAD:
                _move(
                    rows,
                    weights,
                    np.uint32(movers[np.uint64(place - _AHEAD)]),
                    labels,
                    counted,
                    out,
                )


@kernel
def measure(
    rows: ndarray, weights: ndarray, labels: ndarray, centers: ndarray, out: ndarray, each: ndarray
) -> None:
    """Add up, from nothing, each cluster's weighted offsets from its centre, weight and SSE.

    `out` is (k, d + 2). `each`, unless empty, receives every row's squared distance.
    """
    d = rows.shape[1]
    for i in range(rows.shape[0]):
        weight = weights[i] if weights.shape[0] else 1.0
        c = np.uint32(labels[i])
        cost = 0.0
        for j in range(d):
            offset = rows[i, j] - centers[c, j]
            cost += offset * offset
            out[c, j] += weight * offset
        out[c, d] += weight
        out[c, d + 1] += weight * cost
        if each.shape[0]:
            each[i] = cost
