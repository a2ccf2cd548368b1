"""Exact nearest centres of wide rows, by filter and refine (as in the VA-file of Weber, Schek and
Blott 1998). An 8-bit filter rules most centres out, and the rest are measured in float32.

With x and c on the grid, and x' and c' their rounded forms, Cauchy-Schwarz gives

    |x·c - x'·c'| <= |x - x'| |c| + |x'| |c - c'|.

So each 8-bit product yields a lower bound on a distance. A centre whose bound exceeds another's
distance cannot be the nearest, and the labels are those of the dense kernel.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from metaseed.engine.assign.bounds import (
    CHUNK,
    GROUP,
    ROUNDOFF,
    WIDTH,
    CenterLayout,
    ChunkBuffers,
    HamerlyBounds,
    exact_nearest,
    lowest_two,
    margin_between,
    record_pair,
    reset_minima,
    select_rows,
    store_labels,
    update_sums,
)
from metaseed.engine.assign.quantization import Codes, encode_row, to_grid
from metaseed.engine.jit.compiling import inline, kernel
from metaseed.engine.jit.simd import intrinsics as simd
from metaseed.engine.jit.simd.int8 import RUN, tile_products
from metaseed.engine.jit.simd.tile import Lanes, items_per_line, keep_two, prefetch_row
from metaseed.engine.jit.simd.tile_loops import transpose_codes

_ROUNDING_ERROR = 1e-6  # of |x| |c|, for the few roundings of float32 in a score


class QuantizedCenters(NamedTuple):
    codes: Codes
    listed: ndarray  # their numbers, with the last repeated to fill a group
    # Beside `listed`, float32. A score is `base - gain * step * product`, less its error bound.
    base: ndarray  # lower bounds on the squared norms; infinity past the last centre
    gain: ndarray  # twice the steps
    norms: ndarray  # twice the norms
    max_error: float  # the largest quantization error of a centre, in its own steps
    error: float  # relative, of a sum of squares in float32

    @classmethod
    def empty(cls, k: int, d: int) -> "QuantizedCenters":
        listed = np.minimum(np.arange(k + -k % GROUP, dtype=np.int32), k - 1)
        base, gain, norms = np.zeros((3, len(listed)), np.float32)
        base[k:] = np.inf
        return cls(Codes.empty(k, d), listed, base, gain, norms, 0.0, (d / 8 + 64) * ROUNDOFF)

    def filled(self, centers: CenterLayout) -> "QuantizedCenters | None":
        """None if a centre lies too far out for the grid."""
        max_error = _encode_centers(centers.scaled, self)
        return self._replace(max_error=max_error) if max_error >= 0 else None


@kernel
def _encode_centers(scaled: ndarray, c: QuantizedCenters) -> float:
    codes, max_error = c.codes, 0.0
    for i in range(codes.steps.shape[0]):
        if not encode_row(scaled[i], codes, i):
            return -1.0
        c.base[i], c.gain[i] = codes.squares[i] * (1 - c.error), 2 * codes.steps[i]
        c.norms[i] = 2 * np.sqrt(codes.squares[i] * (1 + c.error))
        max_error = max(max_error, codes.errors[i] / codes.steps[i])
    return max_error


class FilterScratch(NamedTuple):
    tile: ndarray  # (groups of four features, WIDTH) int32
    buffer: ndarray  # one row on the grid
    scores: ndarray  # (centres, WIDTH): lower bounds on |c|² - 2 x·c
    groups: ndarray  # the lowest of each group of them
    listed: ndarray  # (2, centres) int32: the groups and centres that pass the filter, for one row
    # One value for each row of the tile:
    code_rows: ndarray  # its row in `Codes`
    labels: ndarray
    upper: ndarray  # bound on the squared distance to that centre
    lower: ndarray  # bound on that to any other centre

    @classmethod
    def empty(cls, k: int, d: int) -> "FilterScratch":
        count, padded = k + -k % GROUP, d + -d % RUN
        floats = simd.aligned_zeros((count + count // GROUP + 2, WIDTH), np.float32)
        integers = simd.aligned_zeros((padded // 4 + 2, WIDTH), np.int32)
        tile, buffer = integers[: -(-d // 4)], simd.aligned_zeros((padded,), np.float32)
        scores, groups, listed = floats[:count], floats[count:-2], np.empty((2, count), np.int32)
        return cls(tile, buffer, scores, groups, listed, *integers[-2:], *floats[-2:])


class FilterCosts(NamedTuple):
    """Estimates in a common unit, which tell whether the filter pays."""

    saved: float  # for each row, against the dense kernel
    measured: float  # for each centre that has to be measured


@inline
def _score(
    dots: Lanes, row_terms: tuple[Lanes, ...], c: QuantizedCenters, center: int, s: FilterScratch
) -> Lanes:
    at, (steps, errors, center_error) = np.uint64(center), row_terms
    base = simd.fma(errors, c.norms[at], c.base[at])
    score = simd.fma(simd.fma(dots, steps, center_error), c.gain[at], base)
    simd.store(s.scores, (center, 0), score)
    return score


@inline
def _bound_distances(
    codes: Codes,
    c: QuantizedCenters,
    minima: ndarray,
    s: FilterScratch,
    rows: ndarray,
    upcoming: ndarray,
) -> Lanes:
    """Fill in the tile's likeliest labels, `upper` and `lower`; return the rows' squared norms.

    Meanwhile the `upcoming` rows, a tile of them or none, are prefetched line by line.
    """
    line, prefetched = items_per_line(rows), 0
    lines = upcoming.shape[0] // WIDTH * WIDTH * (rows.shape[1] // line + 1)
    quota = lines // s.groups.shape[0] + 1
    code_rows = simd.load(s.code_rows, 0)
    squares, errors = simd.gather(codes.squares, code_rows), simd.gather(codes.errors, code_rows)
    norm = simd.sqrt(simd.lesser(squares, 2.0**120)) * 1.001  # no NaN for a row without codes
    # All three are negated, as they lower the score.
    steps, center_error = 0 - simd.gather(codes.steps, code_rows), (norm + errors) * -c.max_error
    errors = simd.fma(norm, -_ROUNDING_ERROR, 0 - errors)
    best = second = simd.full(minima, np.inf)
    group, row_terms = simd.full_integer(minima, 0), (steps, errors, center_error)
    reset_minima(minima)
    for number in range(s.groups.shape[0]):
        first = number * GROUP
        while prefetched < min(lines, (number + 1) * quota):
            simd.prefetch(rows, (upcoming[prefetched & (WIDTH - 1)], prefetched // WIDTH * line))
            prefetched += 1
        dots = tile_products(c.codes.values, c.codes.offsets, c.listed, first, s.tile)
        s0 = _score(dots[0], row_terms, c, first, s)
        s1 = _score(dots[1], row_terms, c, first + 1, s)
        lowest = record_pair(s0, s1, minima, 0)
        s2 = _score(dots[2], row_terms, c, first + 2, s)
        s3 = _score(dots[3], row_terms, c, first + 3, s)
        lowest = simd.lesser(record_pair(s2, s3, minima, 2), lowest)
        s4 = _score(dots[4], row_terms, c, first + 4, s)
        s5 = _score(dots[5], row_terms, c, first + 5, s)
        lowest = simd.lesser(record_pair(s4, s5, minima, 4), lowest)
        simd.store(s.groups, (number, 0), lowest)
        best, second, group = keep_two(lowest, first, best, second, group)
    best, second, label = lowest_two(minima, second, group)
    norms = simd.gather(c.norms, label)
    width = simd.fma(center_error, simd.gather(c.gain, label), errors * norms) * -2.001
    width = simd.fma(norms * norms, c.error, width)
    simd.store(s.labels, 0, label)
    simd.store(s.upper, 0, best + width + squares * (1 + c.error))
    simd.store(s.lower, 0, second + squares * (1 - c.error))
    return squares


@inline
def _squared_distance(buffer: ndarray, scaled: ndarray, center: int) -> np.float32:
    one = other = simd.full(buffer, 0.0)
    for j in range(0, buffer.shape[0], 2 * WIDTH):
        x = simd.load(buffer, j) - simd.load(scaled, (center, j))
        y = simd.load(buffer, j + WIDTH) - simd.load(scaled, (center, j + WIDTH))
        one, other = simd.fma(x, x, one), simd.fma(y, y, other)
    return simd.total(one + other)


@inline
def _refine_row(
    scaled: ndarray, min_square: np.float32, error: np.float32, lane: int, s: FilterScratch
) -> int:
    """Measure the centres that pass the filter for the buffer's row; return how many.

    `min_square` is a lower bound on the row's squared norm.
    """
    at, safety = np.uint64(lane), np.float32(1) + np.float32(8) * error
    label, listed, count = s.labels[at], s.listed, 1
    upper = _squared_distance(s.buffer, scaled, label)
    limit = upper * safety - min_square
    lower = ruled_out = np.float32(np.inf)
    # The lists are made without a branch, which would be mispredicted for each centre found.
    groups = centers = np.uint64(0)
    for group in range(s.groups.shape[0]):
        score, listed[0, groups] = s.groups[group, at], group * GROUP
        groups += np.uint64(score <= limit)
        ruled_out = min(ruled_out, score if score > limit else lower)
    for place in range(groups):
        for center in range(listed[0, place], listed[0, place] + GROUP):
            score, listed[1, centers] = s.scores[np.uint64(center), at], center
            centers += np.uint64((score <= limit) & (center != label))
            ruled_out = min(ruled_out, score if score > limit else lower)
    for place in range(centers):
        other = listed[1, place]
        score = s.scores[np.uint32(other), at]
        if score > upper * safety - min_square:
            ruled_out = min(ruled_out, score)
            continue
        square, count = _squared_distance(s.buffer, scaled, other), count + 1
        label = other if square < upper else label
        upper, lower = min(upper, square), min(lower, max(upper, square))
    s.labels[at], s.upper[at] = label, upper + upper * error
    s.lower[at] = min(lower - lower * error if count > 1 else lower, ruled_out + min_square)
    return count


@inline
def _refine_ambiguous(
    rows: ndarray,
    centers: CenterLayout,
    squares: Lanes,
    error: float,
    row_ids: ndarray,
    s: FilterScratch,
) -> int:
    """Tighten the bounds of the tile's rows where they overlap; return the centres measured."""
    overlap = simd.bits(simd.load(s.lower, 0) <= simd.load(s.upper, 0) * (1 + 8 * error))
    ahead = ambiguous = overlap & simd.bits(squares < np.inf)
    while ahead:
        prefetch_row(rows, row_ids[simd.lowest_bit(ahead)])
        ahead &= ahead - 1
    measured = 0
    while ambiguous:
        lane, ambiguous = simd.lowest_bit(ambiguous), ambiguous & (ambiguous - 1)
        to_grid(rows, np.uint32(row_ids[lane]), centers.origin, centers.scale, s.buffer)
        min_square = np.float32(simd.lane_of(squares, lane) * (1 - error))
        measured += _refine_row(centers.scaled, min_square, np.float32(error), lane, s)
    return measured


@inline
def _pack_tile(
    rows: ndarray,
    centers: CenterLayout,
    codes: Codes,
    cached: bool,
    encoded: bool,
    row_ids: ndarray,
    s: FilterScratch,
) -> None:
    """Put the codes of the first rows into `s.tile`, making them unless already `encoded`."""
    for lane in range(WIDTH):
        s.code_rows[lane] = row_ids[lane] if cached else lane
        if encoded:
            prefetch_row(codes.values, row_ids[min(lane + WIDTH, row_ids.shape[0] - 1)])
        else:
            to_grid(rows, np.uint32(row_ids[lane]), centers.origin, centers.scale, s.buffer)
            encode_row(s.buffer, codes, np.uint32(s.code_rows[lane]))
    transpose_codes(codes.values, s.code_rows, 0, s.tile)


@kernel
def assign(
    rows: ndarray,
    weights: ndarray,
    centers: CenterLayout,
    b: HamerlyBounds,
    out: ndarray,
    chunk: ChunkBuffers,
    codes: Codes,
    cached: bool,
    c: QuantizedCenters,
    costs: FilterCosts,
    s: FilterScratch,
) -> tuple[int, bool]:
    """As `dense.assign`. Returns the rows done (-1 at one that is not finite), and if it paid.

    `cached` codes hold all rows, and are filled by the first pass. Others hold one tile.
    """
    net_saving, encoded, measured = CHUNK * costs.saved / 4, cached and b.drift.shape[0] > 0, 0
    for first in range(0, rows.shape[0], CHUNK):
        count = select_rows(b, chunk, first)
        for start in range(0, count, WIDTH):
            row_ids = chunk.chosen[start : count + WIDTH]
            _pack_tile(rows, centers, codes, cached, encoded, row_ids, s)
            # Rows are needed next to encode the following tile or, if many are ambiguous, for this.
            is_ambiguous = measured > WIDTH // 2
            upcoming = row_ids[: WIDTH * is_ambiguous] if encoded else row_ids[WIDTH : 2 * WIDTH]
            squares = _bound_distances(codes, c, chunk.minima, s, rows, upcoming)
            measured = _refine_ambiguous(rows, centers, squares, c.error, row_ids, s)
            length = simd.sqrt(squares) * 1.001
            margin = margin_between(simd.load(s.upper, 0), simd.load(s.lower, 0), length)
            undecided = store_labels(b, chunk, start, count, margin, simd.load(s.labels, 0))
            while undecided:
                lane, undecided = simd.lowest_bit(undecided), undecided & (undecided - 1)
                row = np.int64(row_ids[lane])
                # Covers all that float32 may have lost; NaN for a row without codes.
                square, scores = simd.lane_of(squares, lane), s.scores[:, lane]
                limit = s.upper[lane] * 1.01 - square * (1 - 2 * c.error) + 1e-30
                b.packed[row], exact = exact_nearest(rows, row, centers.exact, scores, limit)
                if b.packed[row] < 0:
                    return -1, False
                if limit < np.inf:  # the dense kernel would have measured every centre
                    net_saving += centers.exact.shape[0] * costs.measured
                net_saving -= exact * costs.measured
            net_saving += WIDTH * costs.saved - measured * costs.measured
        if out.shape[0]:
            update_sums(rows, weights, b, chunk, first, out)
        if net_saving < 0:
            return min(first + CHUNK, rows.shape[0]), False
    return rows.shape[0], True
