"""Hamerly's bounds (2010) and the float64 fallback, which all dense assignment kernels share.

Hamerly keeps an upper bound on a row's distance to its own centre, and a lower bound on that to any
other. Only their difference is kept here, called the row's margin, as a float32 whose lowest bits
are replaced by the label. Such a packed label takes four bytes in all.

A kernel goes over its rows in chunks. It calls `select_rows` for those whose margin has run out,
compares them with the centres a tile at a time, calls `store_labels`, leaves near ties to
`exact_nearest`, and ends with `update_sums`. A tile holds one row in each lane of a SIMD vector.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from metaseed.engine.jit.compiling import inline, kernel, part
from metaseed.engine.jit.simd import intrinsics as simd
from metaseed.engine.jit.simd.tile import Lanes, distance, keep_two

WIDTH = simd.lane_count(np.float32)  # rows in a tile
CHUNK = 1024  # rows handled at a time; their indices stay in the L1 cache
GROUP = 6  # centres that are scored together, at most
ROUNDOFF = 2.0**-24  # of float32
MAX_NORM = 2.0**62  # squares of lengths up to this, and their sums, do not overflow


class CenterLayout(NamedTuple):
    """Centres, laid out for the kernels. Tiles hold `(row - origin) * scale`."""

    exact: ndarray  # (k, d) float64
    scaled: ndarray  # (k + 3, d or more) float32, as a tile would hold them; three at infinity
    half_norms: ndarray  # (k + 3,) float32: half their squared norms
    indices: ndarray  # 0 to k + 2
    drift: ndarray  # (k,) float32: each one's last move plus the longest of the others', scaled
    origin: ndarray  # (d,) in the rows' type
    scale: float  # a power of two that keeps squares from overflowing or vanishing
    max_norm: float  # of a scaled centre

    @classmethod
    def of(cls, centers: ndarray, origin: ndarray, padding: int = 0) -> "CenterLayout":
        k, d = centers.shape
        offsets = centers - origin
        size = max(float(offsets.max()), -float(offsets.min())) or float(np.abs(origin).max())
        scale = 2.0 ** min(20 - math.frexp(size)[1], 120 if origin.dtype == np.float32 else 1000)
        scaled = simd.aligned_zeros((k + 3, d + padding), np.float32)
        half_norms, drift = np.empty(k + 3, np.float32), np.empty(k, np.float32)
        scaled[k:] = half_norms[k:] = np.inf
        indices = np.arange(k + 3, dtype=np.int32)
        empty = cls(np.zeros((k, d)), scaled, half_norms, indices, drift, origin, scale, 0.0)
        return empty.moved_to(centers)

    def moved_to(self, centers: ndarray) -> "CenterLayout":
        new, origin = np.array(centers, float, order="C"), self.origin.astype(float)
        arrays = self.exact, self.scaled, self.half_norms, self.drift
        return CenterLayout(*self[:-1], move_centers(new, origin, self.scale, *arrays))


@kernel
def move_centers(
    new: ndarray,
    origin: ndarray,
    scale: float,
    exact: ndarray,
    scaled: ndarray,
    half_norms: ndarray,
    drift: ndarray,
) -> float:
    """Update the layout's arrays to the `new` centres; return the greatest scaled norm."""
    longest, farthest, second = 0.0, np.float32(0), np.float32(0)
    for c in range(new.shape[0]):
        square = shift = 0.0
        for j in range(new.shape[1]):
            step, exact[c, j] = (new[c, j] - exact[c, j]) * scale, new[c, j]
            scaled[c, j] = value = np.float32((new[c, j] - origin[j]) * scale)
            square, shift = square + np.float64(value) * value, shift + step * step
        half_norms[c], longest = square / 2, max(longest, square if square < np.inf else np.inf)
        drift[c] = math.sqrt(shift) * 1.0001 if shift < np.inf else np.inf
        farthest, second = max(farthest, drift[c]), max(second, min(farthest, drift[c]))
    for c in range(new.shape[0]):
        drift[c] += second if drift[c] == farthest else farthest
    return math.sqrt(longest)


class HamerlyBounds(NamedTuple):
    """The rows' packed labels, which a pass reads and updates. Margins are in the tiles' scale."""

    packed: ndarray  # by row, int32
    drift: ndarray  # by label, how far the centres' last move lowers a margin; at first empty
    label_mask: int  # all bits, where labels carry no margin

    def part(self, span: slice) -> "HamerlyBounds":
        return HamerlyBounds(self.packed[span], self.drift, self.label_mask)


def label_mask(k: int) -> int:
    return (1 << (k - 1).bit_length()) - 1


class ChunkBuffers(NamedTuple):
    """One thread's working memory."""

    chosen: ndarray  # row numbers
    before: ndarray  # the labels as they were
    lanes: ndarray  # one tile's packed labels
    minima: ndarray  # (GROUP, WIDTH) float32: see `record_pair`
    tile: ndarray  # (d, WIDTH) float32

    @classmethod
    def empty(cls, d: int) -> "ChunkBuffers":
        floats = simd.aligned_zeros((GROUP + d, WIDTH), np.float32)
        return cls._make([*np.empty((3, CHUNK + WIDTH), np.int32), floats[:GROUP], floats[GROUP:]])


@part
def select_rows(b: HamerlyBounds, chunk: ChunkBuffers, first: int) -> int:
    """List the rows of the chunk at `first` whose margin has run out, padded to whole tiles."""
    packed, chosen, before, count = b.packed, chunk.chosen, chunk.before, 0
    size = min(CHUNK, packed.shape[0] - first)
    if b.drift.shape[0]:
        whole = size - size % WIDTH
        for offset in range(0, whole, WIDTH):
            entry = simd.load(packed, first + offset)
            label = entry & b.label_mask
            margin = simd.reinterpreted(entry - label)
            left = simd.maximum(margin - simd.gather(b.drift, label), 0.0)
            simd.store(packed, first + offset, simd.reinterpreted(left) & ~b.label_mask | label)
            simd.store(before, offset, label)
            count = simd.append_lanes(chosen, count, first + offset, left <= 0)
        for offset in range(whole, size):
            before[offset], chosen[count] = packed[first + offset] & b.label_mask, first + offset
            count += 1
    else:
        for offset in range(size):
            chosen[offset], before[offset] = first + offset, -1
        count = size
    if count:
        simd.store(chosen, count, simd.full(chosen, chosen[count - 1]))
    return count


@inline
def reset_minima(minima: ndarray) -> None:
    for place in range(GROUP):
        simd.store(minima, (place, 0), simd.full(minima, np.inf))


@inline
def record_pair(one: Lanes, other: Lanes, minima: ndarray, place: int) -> Lanes:
    """Record the scores of two centres of a group, at `place` and the next; return the lesser.

    Only the lowest score of each group, and of each place in the groups, is kept. That takes half
    the instructions, and the second lowest of all is in another group or in another place.
    """
    simd.store(minima, (place, 0), simd.lesser(one, simd.load(minima, (place, 0))))
    simd.store(minima, (place + 1, 0), simd.lesser(other, simd.load(minima, (place + 1, 0))))
    return simd.lesser(one, other)


@inline
def lowest_two(minima: ndarray, second: Lanes, group: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """Lowest score, second lowest and label; given the groups' second and the best one's start."""
    best, label = simd.load(minima, (0, 0)), simd.full_integer(minima, 0)
    for place in range(1, GROUP):
        best, second, label = keep_two(simd.load(minima, (place, 0)), place, best, second, label)
    return best, second, group + label


@inline
def masked_distance(rows: ndarray, row: int, centers: ndarray, center: int) -> float:
    """One squared distance over the row's observed features, in float64."""
    i, c, result = np.uint64(row), np.uint64(center), 0.0
    for j in range(rows.shape[1]):
        x = np.float64(rows[i, j])
        offset = x - centers[c, j] if x == x else 0.0
        result += offset * offset
    return result


@part
def exact_nearest(
    rows: ndarray, row: int, centers: ndarray, scores: ndarray, limit: float, masked: Any = None
) -> tuple[int, int]:
    """The nearest centre in float64 (-1 if the row is not finite), and how many were measured.

    Centres whose score is above the limit are passed over; `scores` may be empty. Unless `masked`
    is None, NaN is a missing value.
    """
    best, label, count = np.inf, -1, 0
    for c in range(centers.shape[0]):
        if not (scores.shape[0] and scores[c] > limit):
            if masked is None:  # decided when compiling
                cost = distance(rows, row, centers, c)
            else:
                cost = masked_distance(rows, row, centers, c)
            count += 1
            if cost < best:
                best, label = cost, c
    return label, count


@inline
def sum_error(d: int) -> float:
    """The most that a float32 sum of d products is off, relative to their absolute sum."""
    return (d + 8) * ROUNDOFF * (1.01 + 2 * d * ROUNDOFF)


@inline
def margin_between(near: Lanes, far: Lanes, length: Lanes) -> Lanes:
    """The margin, from the most that the label's squared distance is and the least that another is.

    Those are distances between float32 points, which are off in proportion to the rows' `length`.
    """
    other = simd.minimum(MAX_NORM, simd.sqrt(far))  # an overflowed distance is still a large one
    gap = other * (1 - 8 * ROUNDOFF) - simd.sqrt(near) * (1 + 8 * ROUNDOFF)
    return gap - length * (5 * ROUNDOFF) - 2.0**-60  # the last term is for underflow


@inline
def store_labels(
    b: HamerlyBounds, chunk: ChunkBuffers, start: int, count: int, margin: Lanes, label: Lanes
) -> int:
    """Store those of the tile `chunk.chosen[start:]`; return, as bits, the lanes that may tie."""
    packed, chosen, filled = b.packed, chunk.chosen, min(WIDTH, count - start)
    entry = simd.reinterpreted(margin * 0.9999) & ~b.label_mask | label  # room for later rounding
    first = chosen[np.uint64(start)]
    if chosen[np.uint64(start + WIDTH - 1)] == first + WIDTH - 1 and filled == WIDTH:
        simd.store(packed, first, entry)
    else:
        simd.store(chunk.lanes, 0, entry)
        for lane in range(WIDTH):  # the padding repeats the last row
            packed[np.uint32(chosen[np.uint64(start + lane)])] = chunk.lanes[lane]
    return ~simd.bits(margin > 0) & ((1 << filled) - 1)


@inline
def move_row(rows: ndarray, weights: ndarray, i: int, old: int, new: int, out: ndarray) -> None:
    """`out` is (k, d + 2): changes to the weighted sums, the weight and the number of rows."""
    d = rows.shape[1]
    weight = weights[i] if weights.shape[0] else 1.0
    count = np.float64(weight > 0)
    for side in range(1 + (old >= 0)):
        cluster = np.uint32(old if side else new)
        for j in range(d):
            out[cluster, j] += weight * rows[i, j]
        out[cluster, d] += weight
        out[cluster, d + 1] += count
        weight, count = -weight, -count


@inline
def changed_rows(b: HamerlyBounds, chunk: ChunkBuffers, first: int) -> int:
    """List in `chunk.chosen` the offsets of the rows whose labels have changed; count them."""
    packed, size = b.packed, min(CHUNK, b.packed.shape[0] - first)
    changed, before, count, whole = chunk.chosen, chunk.before, 0, size - size % WIDTH
    for offset in range(0, whole, WIDTH):
        moved = simd.load(packed, first + offset) & b.label_mask != simd.load(before, offset)
        count = simd.append_lanes(changed, count, offset, moved)
    for offset in range(whole, size):
        changed[count] = offset
        count += packed[first + offset] & b.label_mask != before[offset]
    return count


@part
def update_sums(
    rows: ndarray, weights: ndarray, b: HamerlyBounds, chunk: ChunkBuffers, first: int, out: ndarray
) -> None:
    """Move the chunk's rows whose labels have changed, while they are still in the cache."""
    for place in range(changed_rows(b, chunk, first)):
        offset = chunk.chosen[place]
        i, old = np.uint32(first + offset), chunk.before[np.uint32(offset)]
        move_row(rows, weights, i, old, b.packed[i] & b.label_mask, out)
