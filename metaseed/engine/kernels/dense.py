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
    aligned_zeros,
    append_lanes,
    bits,
    gather,
    lane_count,
    load,
    lowest_bit,
    maximum,
    minimum,
    reinterpreted,
    sqrt,
    stack_integers,
    store,
)
from metaseed.engine.jit.tile import distance, nearest_two, pack, prefetch_row, squared_lengths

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
        offsets = centers if lossless else centers - origin
        size = max(float(offsets.max()), -float(offsets.min())) or float(np.abs(origin).max())
        scale = 2.0 ** min(20 - math.frexp(size)[1], 120 if dtype == np.float32 else 1000)
        scaled = np.empty((k + 3, d), np.float32)
        scaled[k:] = np.inf
        return cls(
            np.empty((k, d)),
            scaled,
            np.arange(k + 3, dtype=np.int32),
            origin.astype(dtype),
            scale,
            _EPSILON * (2 + math.sqrt(d)),
            0.0 if lossless else 2 * _EPSILON,
        ).moved_to(centers)

    def moved_to(self, centers: ndarray) -> "Centers":
        self.exact[:] = centers
        offsets = self.exact - self.origin if self.rounding else centers
        np.multiply(offsets, self.scale, out=self.scaled[:-3], casting="same_kind")
        return self


class Bounds(NamedTuple):
    """How a pass reads the marks that the last one left (Hamerly 2010).

    A row's mark is a float32 margin, with the row's label in place of its last bits. The margin is
    the least by which the second centre is farther than the first, in the tiles' scale.
    """

    drift: ndarray  # by label, the most of a margin that the centres' last move has used up
    label_bits: int  # all bits, where marks are plain labels


class Scratch(NamedTuple):
    tile: ndarray
    integers: ndarray  # a tile's marks; then the chunk's chosen rows; then its labels as they were

    @classmethod
    def of(cls, rows: ndarray) -> "Scratch":
        tile = aligned_zeros((rows.shape[1], _WIDTH), np.float32)
        return cls(tile, np.empty((3, _CHUNK + _WIDTH), np.int32))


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
def _choose(first: int, size: int, b: Bounds, marks: ndarray, s: Scratch) -> int:
    """List the rows from `first` on that have used up their margin, padded to whole tiles."""
    chosen, before, count = s.integers[1], s.integers[2], 0
    if b.drift.shape[0]:
        whole = size - size % _WIDTH
        for offset in range(0, whole, _WIDTH):
            mark = load(marks, first + offset)
            label = mark & b.label_bits
            left = maximum(reinterpreted(mark - label) - gather(b.drift, label), 0.0)
            store(marks, first + offset, reinterpreted(left) & ~b.label_bits | label)
            store(before, offset, label)
            count = append_lanes(chosen, count, first + offset, left <= 0)
        for offset in range(whole, size):
            before[offset], chosen[count] = marks[first + offset] & b.label_bits, first + offset
            count += 1
    if not b.drift.shape[0] or 5 * count > 4 * size:  # an unbroken run is cheaper to write back
        for offset in range(size):
            chosen[offset] = first + offset
        count = size
    if count:
        for lane in range(_WIDTH):
            chosen[np.uint64(count + lane)] = chosen[count - 1]
    return count


@inline
def _mark(
    rows: ndarray, centers: Centers, b: Bounds, size: int, count: int, marks: ndarray, s: Scratch
) -> bool:
    """Give the `count` chosen rows of a chunk new marks; False at a row that is not finite."""
    spare, chosen = s.integers[0], s.integers[1]
    for start in range(0, count, _WIDTH):
        pack(rows, chosen, start, centers.origin, centers.scale, s.tile)
        values = _WIDTH * size // count * rows.shape[1]
        if 3 * count <= size:  # whole cache lines are skipped
            values = 0
            for place in range(start + _WIDTH, min(start + 2 * _WIDTH, count)):
                prefetch_row(rows, chosen[np.uint64(place)])
        ahead = rows, chosen[start] + 2 * _WIDTH * size // count, values
        best, second, label = nearest_two(
            s.tile, centers.scaled, centers.listed, centers.exact.shape[0], ahead
        )
        far = minimum(sqrt(second), 2.0**62)  # an overflowed distance is still a large one
        gap = far * (1 - centers.doubt) - sqrt(best) * (1 + centers.doubt)
        gap = gap - sqrt(squared_lengths(s.tile)) * centers.rounding - 2.0**-60
        mark = reinterpreted(gap * 0.9999) & ~b.label_bits | label  # room for later rounding
        filled = min(_WIDTH, count - start)
        if count == size and filled == _WIDTH:
            store(marks, chosen[start], mark)
        else:
            store(spare, 0, mark)
            for lane in range(filled):
                marks[np.uint32(chosen[np.uint64(start + lane)])] = spare[lane]
        doubtful = ~bits(gap > 0) & ((1 << filled) - 1)
        while doubtful:
            row = chosen[start + lowest_bit(doubtful)]
            marks[row] = _settle(rows, row, centers.exact)
            if marks[row] < 0:
                return False
            doubtful &= doubtful - 1
    return True


@inline
def _move(rows: ndarray, weights: ndarray, i: int, old: int, new: int, out: ndarray) -> None:
    d = rows.shape[1]
    weight = weights[i] if weights.shape[0] else 1.0
    to, source = np.uint32(new), np.uint32(old)
    for j in range(d):
        out[to, j] += weight * rows[i, j]
    out[to, d] += weight
    out[to, d + 1] += weight > 0
    if old >= 0:
        for j in range(d):
            out[source, j] -= weight * rows[i, j]
        out[source, d] -= weight
        out[source, d + 1] -= weight > 0


@kernel
def assign(
    rows: ndarray,
    weights: ndarray,
    centers: Centers,
    b: Bounds,
    marks: ndarray,
    out: ndarray,
    s: Scratch,
) -> bool:
    """Mark each row with its nearest centre; return False at a row that is not finite.

    Rows with margin to spare are skipped; with no drift, this is a first pass. Unless it is empty,
    `out` receives the changes, as in `tally`, while the rows are still in the cache.
    """
    movers, before = s.integers[1], s.integers[2]
    for first in range(0, rows.shape[0], _CHUNK):
        size = min(_CHUNK, rows.shape[0] - first)
        if not _mark(rows, centers, b, size, _choose(first, size, b, marks, s), marks, s):
            return False
        if not out.shape[0]:
            continue
        if not b.drift.shape[0]:
            for offset in range(size):
                before[offset] = -1
        count, whole = 0, size - size % _WIDTH
        for offset in range(0, whole, _WIDTH):
            moved = load(marks, first + offset) & b.label_bits != load(before, offset)
            count = append_lanes(movers, count, offset, moved)
        for offset in range(whole, size):
            movers[count] = offset
            count += marks[first + offset] & b.label_bits != before[offset]
        for place in range(count):
            offset = movers[place]
            i = np.uint32(first + offset)
            _move(rows, weights, i, before[np.uint32(offset)], marks[i] & b.label_bits, out)
    return True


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
                prefetch_row(rows, movers[np.uint64(place)])
            if place >= _AHEAD:
                row = np.uint32(movers[np.uint64(place - _AHEAD)])
                _move(rows, weights, row, counted[row], labels[row], out)
                counted[row] = labels[row]


@kernel
def measure(
    rows: ndarray,
    weights: ndarray,
    marks: ndarray,
    label_bits: int,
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
        c = np.uint32(marks[i] & label_bits)
        cost = 0.0
        for j in range(d):
            offset = rows[i, j] - centers[c, j]
            cost += offset * offset
            out[c, j] += weight * offset
        out[c, d] += weight
        out[c, d + 1] += weight * cost
        if each.shape[0]:
            each[i] = cost
