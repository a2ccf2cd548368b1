"""Nearest centres of wide rows: an 8-bit screen rules most out, and the rest are measured.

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
    Bounds,
    Centers,
    Chunk,
    add_moves,
    choose,
    clear_lows,
    enter_pair,
    exact_nearest,
    lowest_two,
    margins,
    write_marks,
)
from metaseed.engine.assign.quantization import Codes, encode_row, to_grid
from metaseed.engine.jit.compiling import inline, kernel
from metaseed.engine.jit.simd.int8 import RUN, tile_products
from metaseed.engine.jit.simd.intrinsics import (
    aligned_zeros,
    bits,
    fma,
    full,
    full_integer,
    gather,
    lane_of,
    lesser,
    load,
    lowest_bit,
    prefetch,
    sqrt,
    store,
    total,
)
from metaseed.engine.jit.simd.tile import Lanes, keep_two, per_line, prefetch_row
from metaseed.engine.jit.simd.tile_loops import transpose_codes

_SLACK = 1e-6  # of |x| |c|, for the few roundings of float32 in a score


class CodedCenters(NamedTuple):
    codes: Codes
    listed: ndarray  # their numbers, with the last repeated to fill a group
    # Beside `listed`, float32. A score is `base - gain * step * product`, less the allowance.
    base: ndarray  # the least that a squared length is; infinity past the last centre
    gain: ndarray  # twice the steps
    lengths: ndarray  # twice the lengths
    coarsest: float  # most that a centre's rounding error is, in its own steps
    error: float  # relative, of a sum of squares in float32

    @classmethod
    def empty(cls, k: int, d: int) -> "CodedCenters":
        listed = np.minimum(np.arange(k + -k % GROUP, dtype=np.int32), k - 1)
        base, gain, lengths = np.zeros((3, len(listed)), np.float32)
        base[k:] = np.inf
        return cls(Codes.empty(k, d), listed, base, gain, lengths, 0.0, (d / 8 + 64) * ROUNDOFF)

    def filled(self, centers: Centers) -> "CodedCenters | None":
        """None if a centre lies too far out for the grid."""
        coarsest = _encode_centers(centers.scaled, self)
        return self._replace(coarsest=coarsest) if coarsest >= 0 else None


@kernel
def _encode_centers(scaled: ndarray, c: CodedCenters) -> float:
    codes, coarsest = c.codes, 0.0
    for i in range(codes.steps.shape[0]):
        if not encode_row(scaled[i], codes, i):
            return -1.0
        c.base[i], c.gain[i] = codes.squares[i] * (1 - c.error), 2 * codes.steps[i]
        c.lengths[i] = 2 * np.sqrt(codes.squares[i] * (1 + c.error))
        coarsest = max(coarsest, codes.errors[i] / codes.steps[i])
    return coarsest


class Scratch(NamedTuple):
    tile: ndarray  # (groups of four features, WIDTH) int32
    buffer: ndarray  # one row on the grid
    scores: ndarray  # (centres, WIDTH): lower bounds on |c|² - 2 x·c
    groups: ndarray  # the lowest of each group of them
    listed: ndarray  # (2, centres) int32: the groups, and the centres, in doubt for one row
    # One value for each row of the tile:
    places: ndarray  # where its codes are
    labels: ndarray
    near: ndarray  # most that the squared distance to the label is
    far: ndarray  # least that it is to any other centre

    @classmethod
    def empty(cls, k: int, d: int) -> "Scratch":
        count, padded = k + -k % GROUP, d + -d % RUN
        floats = aligned_zeros((count + count // GROUP + 2, WIDTH), np.float32)
        integers = aligned_zeros((padded // 4 + 2, WIDTH), np.int32)
        tile, buffer = integers[: -(-d // 4)], aligned_zeros((padded,), np.float32)
        scores, groups, listed = floats[:count], floats[count:-2], np.empty((2, count), np.int32)
        return cls(tile, buffer, scores, groups, listed, *integers[-2:], *floats[-2:])


class Costs(NamedTuple):
    """Estimates in a common unit, by which the screen sees whether it pays."""

    saved: float  # for each row, against the dense kernel
    measured: float  # for each centre that has to be measured


@inline
def _score(
    dots: Lanes, steps: Lanes, errors: Lanes, slack: Lanes, c: CodedCenters, center: int, s: Scratch
) -> Lanes:
    at = np.uint64(center)
    score = fma(fma(dots, steps, slack), c.gain[at], fma(errors, c.lengths[at], c.base[at]))
    store(s.scores, (center, 0), score)
    return score


@inline
def _bound(
    codes: Codes, c: CodedCenters, lows: ndarray, s: Scratch, rows: ndarray, wanted: ndarray
) -> Lanes:
    """Fill in the tile's likeliest labels, `near` and `far`; return the rows' squared lengths.

    Meanwhile the `wanted` rows, a tile of them or none, are fetched from memory bit by bit.
    """
    line, asked = per_line(rows), 0
    lines = wanted.shape[0] // WIDTH * WIDTH * (rows.shape[1] // line + 1)
    quota = lines // s.groups.shape[0] + 1
    places = load(s.places, 0)
    squares, errors = gather(codes.squares, places), gather(codes.errors, places)
    length = sqrt(lesser(squares, 2.0**120)) * 1.001  # a row without codes must not give NaN
    # All three are negated, as they lower the score.
    steps, slack = 0 - gather(codes.steps, places), (length + errors) * -c.coarsest
    errors = fma(length, -_SLACK, 0 - errors)
    best = second = full(lows, np.inf)
    group = full_integer(lows, 0)
    clear_lows(lows)
    for number in range(s.groups.shape[0]):
        first = number * GROUP
        while asked < min(lines, (number + 1) * quota):
            prefetch(rows, (wanted[asked & (WIDTH - 1)], asked // WIDTH * line))
            asked += 1
        dots = tile_products(c.codes.values, c.codes.offsets, c.listed, first, s.tile)
        s0 = _score(dots[0], steps, errors, slack, c, first, s)
        s1 = _score(dots[1], steps, errors, slack, c, first + 1, s)
        lowest = enter_pair(s0, s1, lows, 0)
        s2 = _score(dots[2], steps, errors, slack, c, first + 2, s)
        s3 = _score(dots[3], steps, errors, slack, c, first + 3, s)
        lowest = lesser(enter_pair(s2, s3, lows, 2), lowest)
        s4 = _score(dots[4], steps, errors, slack, c, first + 4, s)
        s5 = _score(dots[5], steps, errors, slack, c, first + 5, s)
        lowest = lesser(enter_pair(s4, s5, lows, 4), lowest)
        store(s.groups, (number, 0), lowest)
        best, second, group = keep_two(lowest, first, best, second, group)
    best, second, label = lowest_two(lows, second, group)
    lengths = gather(c.lengths, label)
    width = fma(slack, gather(c.gain, label), errors * lengths) * -2.001
    width = fma(lengths * lengths, c.error, width)
    store(s.labels, 0, label)
    store(s.near, 0, best + width + squares * (1 + c.error))
    store(s.far, 0, second + squares * (1 - c.error))
    return squares


@inline
def _square(buffer: ndarray, scaled: ndarray, center: int) -> np.float32:
    one = other = full(buffer, 0.0)
    for j in range(0, buffer.shape[0], 2 * WIDTH):
        x = load(buffer, j) - load(scaled, (center, j))
        y = load(buffer, j + WIDTH) - load(scaled, (center, j + WIDTH))
        one, other = fma(x, x, one), fma(y, y, other)
    return total(one + other)


@inline
def _measure(scaled: ndarray, floor: np.float32, error: np.float32, lane: int, s: Scratch) -> int:
    """Measure the centres that the scores leave in doubt for the buffer's row; return how many.

    `floor` is the least that the row's squared length is.
    """
    at, room = np.uint64(lane), np.float32(1) + np.float32(8) * error
    label, listed, count = s.labels[at], s.listed, 1
    near = _square(s.buffer, scaled, label)
    limit = near * room - floor
    far = beyond = np.float32(np.inf)
    # The lists are made without a branch, which would be mispredicted for each centre found.
    groups = centers = np.uint64(0)
    for group in range(s.groups.shape[0]):
        score, listed[0, groups] = s.groups[group, at], group * GROUP
        groups += np.uint64(score <= limit)
        beyond = min(beyond, score if score > limit else far)
    for place in range(groups):
        for center in range(listed[0, place], listed[0, place] + GROUP):
            score, listed[1, centers] = s.scores[np.uint64(center), at], center
            centers += np.uint64((score <= limit) & (center != label))
            beyond = min(beyond, score if score > limit else far)
    for place in range(centers):
        other = listed[1, place]
        score = s.scores[np.uint32(other), at]
        if score > near * room - floor:
            beyond = min(beyond, score)
            continue
        square, count = _square(s.buffer, scaled, other), count + 1
        label = other if square < near else label
        near, far = min(near, square), min(far, max(near, square))
    s.labels[at], s.near[at] = label, near + near * error
    s.far[at] = min(far - far * error if count > 1 else far, beyond + floor)
    return count


@inline
def _measure_doubtful(
    rows: ndarray, centers: Centers, squares: Lanes, error: float, some: ndarray, s: Scratch
) -> int:
    """Narrow the bounds of the tile's rows where they overlap; return the centres measured."""
    overlap = bits(load(s.far, 0) <= load(s.near, 0) * (1 + 8 * error))
    ahead = doubtful = overlap & bits(squares < np.inf)
    while ahead:
        prefetch_row(rows, some[lowest_bit(ahead)])
        ahead &= ahead - 1
    measured = 0
    while doubtful:
        lane, doubtful = lowest_bit(doubtful), doubtful & (doubtful - 1)
        to_grid(rows, np.uint32(some[lane]), centers.origin, centers.scale, s.buffer)
        floor = np.float32(lane_of(squares, lane) * (1 - error))
        measured += _measure(centers.scaled, floor, np.float32(error), lane, s)
    return measured


@inline
def _lay_out(
    rows: ndarray,
    centers: Centers,
    codes: Codes,
    kept: bool,
    coded: bool,
    some: ndarray,
    s: Scratch,
) -> None:
    """Put the first of the rows `some` into `s.tile`; encode them unless they are `coded`."""
    for lane in range(WIDTH):
        s.places[lane] = some[lane] if kept else lane
        if coded:
            prefetch_row(codes.values, some[min(lane + WIDTH, some.shape[0] - 1)])
        else:
            to_grid(rows, np.uint32(some[lane]), centers.origin, centers.scale, s.buffer)
            encode_row(s.buffer, codes, np.uint32(s.places[lane]))
    transpose_codes(codes.values, s.places, 0, s.tile)


@kernel
def assign(
    rows: ndarray,
    weights: ndarray,
    centers: Centers,
    b: Bounds,
    marks: ndarray,
    out: ndarray,
    chunk: Chunk,
    codes: Codes,
    kept: bool,
    c: CodedCenters,
    costs: Costs,
    s: Scratch,
) -> tuple[int, bool]:
    """As `dense.assign`. Returns the rows done (-1 at one that is not finite), and if it paid.

    Codes that are `kept` are filled by the first pass. Others have room for one tile.
    """
    credit, coded, measured = CHUNK * costs.saved / 4, kept and b.drift.shape[0] > 0, 0
    for first in range(0, rows.shape[0], CHUNK):
        size = min(CHUNK, rows.shape[0] - first)
        count = choose(first, size, b, marks, chunk)
        for start in range(0, count, WIDTH):
            some = chunk.chosen[start : count + WIDTH]
            _lay_out(rows, centers, codes, kept, coded, some, s)
            # Rows are needed next to encode the following tile or, if many are in doubt, for this.
            wanted = some[: WIDTH * (measured > WIDTH // 2)] if coded else some[WIDTH : 2 * WIDTH]
            squares = _bound(codes, c, chunk.lows, s, rows, wanted)
            measured = _measure_doubtful(rows, centers, squares, c.error, some, s)
            margin = margins(load(s.near, 0), load(s.far, 0), sqrt(squares) * 1.001)
            close = write_marks(b, marks, chunk, start, count, margin, load(s.labels, 0))
            while close:
                lane, close = lowest_bit(close), close & (close - 1)
                row = np.int64(some[lane])
                # Wide of all that float32 may have lost, and NaN for a row without codes.
                limit = s.near[lane] * 1.01 - lane_of(squares, lane) * (1 - 2 * c.error) + 1e-30
                marks[row], exact = exact_nearest(
                    rows, row, centers.exact, s.scores[:, lane], limit
                )
                if marks[row] < 0:
                    return -1, False
                if limit < np.inf:  # the dense kernel would have measured every centre
                    credit += centers.exact.shape[0] * costs.measured
                credit -= exact * costs.measured
            credit += WIDTH * costs.saved - measured * costs.measured
        if out.shape[0]:
            add_moves(rows, weights, b, marks, chunk, first, size, out)
        if credit < 0:
            return first + size, False
    return rows.shape[0], True
