"""Symmetric scalar quantization to 8 bits, with a step and an error bound for each row."""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from metaseed.engine.jit.compiling import inline, kernel
from metaseed.engine.jit.simd import intrinsics as simd
from metaseed.engine.jit.simd.int8 import (
    INT16_ACCUMULATORS,
    PAIR_LIMIT,
    PANEL,
    RUN,
    RUN_LIMIT,
    accumulator_totals,
    pair_magnitudes,
    store_last_bytes,
)
from metaseed.engine.jit.simd.intrinsics import fma
from metaseed.engine.jit.simd.tile import Lanes

_ROUNDER = 1.5 * 2.0**23  # float32 keeps no fraction beside this
# These two cover float32's own rounding.
_RELATIVE_MARGIN, _ROUNDING_ERROR = np.float32(1.001), np.float32(1e-6)
_STEP_PER_PAIR = _RELATIVE_MARGIN / np.float32(PAIR_LIMIT)
_STEP_PER_NORM = _RELATIVE_MARGIN / np.float32(RUN_LIMIT if INT16_ACCUMULATORS else np.inf)
_MIN_STEP = np.float32(1e-12)  # a row of zeros needs one too
_MAX_STEP = 1e12  # beyond this, squared distances come near float32's limit


class Grid(NamedTuple):
    """Codes stand for `(row - origin) * scale`."""

    origin: ndarray  # (d,) in the rows' type
    scale: float  # a power of two


def _runs(d: int) -> int:
    return -(-d // RUN) if INT16_ACCUMULATORS else 1


class Codes(NamedTuple):
    """Row i is `steps[i] * values[i]` on the grid, give or take a vector of length `errors[i]`."""

    values: ndarray  # (n, d rounded up to whole panels) int8
    steps: ndarray  # float32, as are the next two
    errors: ndarray
    squares: ndarray  # squared length of the row before rounding
    offsets: ndarray  # (n, runs) int32: takes back the 128 that a panel adds to a centre's bytes

    @classmethod
    def empty(cls, n: int, d: int, offsets: bool = True) -> "Codes":
        """Codes that only ever go into panels need no offsets."""
        values = simd.aligned_zeros((n, d + -d % RUN), np.int8)
        steps, errors, squares = np.empty((3, n), np.float32)
        return cls(values, steps, errors, squares, np.empty((n, offsets * _runs(d)), np.int32))

    @staticmethod
    def bytes_per_row(d: int) -> int:
        """Without offsets."""
        return d + -d % RUN + 12

    def part(self, span: slice) -> "Codes":
        return Codes(*(array[span] for array in self))

    def fill(self, rows: ndarray, grid: Grid) -> bool:
        """Encode the rows; return False if one is not finite, or is too far out for the grid."""
        buffer = simd.aligned_zeros((self.values.shape[1],), np.float32)
        origin = grid.origin.astype(np.result_type(rows, grid.origin))
        return bool(_encode(rows, origin, grid.scale, buffer, self))


@inline
def _step(row: ndarray) -> tuple[np.float32, np.float32]:
    """The finest step at which `int8.products` is exact, and the row's squared length."""
    widest_pair = zero = simd.full(row, 0.0)
    square = longest = accumulator_totals(zero)
    for first in range(0, row.shape[0], RUN):
        squares = zero
        for j in range(0, RUN, 2 * simd.lanes(row)):
            x, y = simd.load(row, first + j), simd.load(row, first + j + simd.lanes(row))
            widest_pair = simd.maximum(pair_magnitudes(x, y), widest_pair)
            squares = fma(x, x, fma(y, y, squares))
        sums = accumulator_totals(squares)
        square, longest = square + sums, simd.maximum(sums, longest)
    for_pairs = simd.largest(widest_pair) * _STEP_PER_PAIR
    step = max(for_pairs, np.sqrt(simd.largest(longest)) * _STEP_PER_NORM)
    return max(step, _MIN_STEP), simd.lane_of(square, 0) + simd.lane_of(square, 2)


@inline
def _rounded(row: ndarray, j: int, inverse: np.float32) -> tuple[Lanes, Lanes]:
    """Integers whose last bytes are the codes, and the quantization errors."""
    x = simd.load(row, j)
    shifted = fma(x, inverse, _ROUNDER)  # vector operators are never reassociated
    return simd.reinterpreted(shifted), fma(x, inverse, _ROUNDER - shifted)


@inline
def encode_row(row: ndarray, codes: Codes, i: int, with_error: bool = True) -> bool:
    """Quantize a float32 row that is on the grid, and padded with zeros.

    A row that is not finite, or lies too far out, gets no step and an infinite length.
    `with_error=False` is quicker, and sets the error to infinity.
    """
    step, square = _step(row)
    inverse, offset, lost = np.float32(1) / step, 0, simd.full(row, 0.0)
    for run in range(row.shape[0] // RUN):
        sums = simd.full_integer(row, 0)
        for j in range(0, RUN, 2 * simd.lanes(row)):
            x, rest = _rounded(row, run * RUN + j, inverse)
            y, other_rest = _rounded(row, run * RUN + j + simd.lanes(row), inverse)
            store_last_bytes(codes.values, (i, run * RUN + j), x, y)
            lost, sums = (fma(rest, rest, fma(other_rest, other_rest, lost)), sums + (x + y))
        if codes.offsets.shape[1]:
            totals = accumulator_totals(sums) * -128  # the bits of `_ROUNDER` overflow and are gone
            low, high = simd.lane_of(totals, 0), simd.lane_of(totals, 2)
            if INT16_ACCUMULATORS:
                codes.offsets[i, run] = low & 0xFFFF | high << 16
            else:
                codes.offsets[i, 0] = offset = offset + low + high
    error = np.float32(np.inf)
    if with_error:  # the last term covers float32's own rounding, on the way to the grid and above
        in_steps = np.sqrt(simd.total(lost)) * _RELATIVE_MARGIN + _ROUNDING_ERROR
        error = step * in_steps + np.sqrt(square) * _ROUNDING_ERROR
    fits = bool((step < _MAX_STEP) & (square < np.inf))
    codes.steps[i], codes.errors[i] = (step, error) if fits else (np.float32(0), np.float32(0))
    codes.squares[i] = square if fits else np.inf
    return fits


@inline
def to_grid(rows: ndarray, i: int, origin: ndarray, scale: float, buffer: ndarray) -> None:
    factor = origin.dtype.type(scale)
    for j in range(rows.shape[1]):
        buffer[j] = (rows[i, j] - origin[j]) * factor


@kernel
def _encode(rows: ndarray, origin: ndarray, scale: float, buffer: ndarray, codes: Codes) -> bool:
    for i in range(rows.shape[0]):
        to_grid(rows, i, origin, scale, buffer)
        if not encode_row(buffer, codes, i):
            return False
    return True


class Panels(NamedTuple):
    """Centres as `int8.products` takes them. `base - gain * step * product` ranks them."""

    values: ndarray  # (panels, groups of four features, 64) int32
    base: ndarray  # (panels * 64,) float32: squared lengths, and infinity past the last centre
    gain: ndarray  # twice the steps

    @classmethod
    def empty(cls, k: int, d: int) -> "Panels":
        count = -(-k // PANEL)
        base, gain = simd.aligned_zeros((2, count * PANEL), np.float32)
        base[:] = np.inf
        return cls(simd.aligned_zeros((count, -(-d // 4), PANEL), np.int32), base, gain)

    def fill(self, centers: Codes) -> "Panels":
        _fill_panels(centers.values.view(np.int32), centers, self)
        return self


@inline
def put_in_panel(words: ndarray, centers: Codes, center: int, panels: Panels, slot: int) -> None:
    """Put one centre into the panels. `words` is `centers.values` viewed as int32."""
    c, panel, lane = np.uint64(center), np.uint64(slot // PANEL), np.uint64(slot % PANEL)
    for group in range(panels.values.shape[1]):
        panels.values[panel, group, lane] = words[c, group] ^ 0x80808080
    panels.base[slot], panels.gain[slot] = centers.squares[c], 2 * centers.steps[c]


@kernel
def _fill_panels(words: ndarray, centers: Codes, panels: Panels) -> None:
    for c in range(words.shape[0]):
        put_in_panel(words, centers, c, panels, c)
