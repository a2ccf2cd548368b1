"""Rows and centres rounded to 8 bits a feature, with what the rounding lost."""

import math
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from metaseed.engine.jit.compiling import inline, kernel
from metaseed.engine.jit.int8 import PANEL, load_panel, store_bytes
from metaseed.engine.jit.simd import aligned_zeros, largest, maximum, total

_ROUNDER = 1.5 * 2.0**23  # float32 keeps no fraction beside this
_LARGEST_STEP = 1e12  # beyond this, squared distances come near float32's limit


class Grid(NamedTuple):
    """Codes stand for `(row - origin) * scale`, which is about one in a typical feature."""

    origin: ndarray  # (d,) in the rows' type
    scale: float  # a power of two

    @classmethod
    def around(cls, sample: ndarray) -> "Grid":
        """The grid for rows like these. It withstands a few stray ones."""
        with np.errstate(all="ignore"):  # `encode` turns down rows that are not finite
            groups = np.array_split(sample, min(7, len(sample)))
            means = np.sort([group.mean(axis=0, dtype=np.float64) for group in groups], axis=0)
            origin = means[len(means) // 2].astype(sample.dtype)
            size = float(np.median(np.abs(sample[:: 1 + len(sample) // 16] - origin).mean(axis=1)))
        limit = np.finfo(sample.dtype).maxexp - 2
        return cls(origin, 2.0 ** min(-math.frexp(size)[1], limit))


class Codes(NamedTuple):
    """Row i is `steps[i] * values[i]` on the grid, give or take a vector of length `errors[i]`."""

    values: ndarray  # (n, d rounded up to whole panels) int8
    steps: ndarray  # float32, as are the next two
    errors: ndarray
    squares: ndarray  # squared length of the row before rounding
    offsets: ndarray  # int32: takes back the 128 that a panel adds to each byte of a centre

    @classmethod
    def empty(cls, n: int, d: int) -> "Codes":
        values = aligned_zeros((n, -(-d // PANEL) * PANEL), np.int8)
        steps, errors, squares = np.empty((3, n), np.float32)
        return cls(values, steps, errors, squares, np.empty(n, np.int32))

    def part(self, span: slice) -> "Codes":
        return Codes(*(array[span] for array in self))

    def fill(self, rows: ndarray, grid: Grid) -> bool:
        """Encode the rows; return False if one is not finite, or is too far out for the grid."""
        buffer = aligned_zeros((self.values.shape[1],), np.float32)
        scale = np.result_type(rows, grid.origin).type(grid.scale)
        return bool(_encode(rows, grid.origin, scale, buffer, self))


@inline
def encode_row(row: ndarray, codes: Codes, i: int) -> bool:
    """Round a float32 row that is on the grid, and padded with zeros."""
    reach = zero = load_panel(codes.values, (i, 0)) * 0
    for j in range(0, row.shape[0], PANEL):
        x = load_panel(row, j)
        reach = maximum(maximum(x, zero - x), reach)
    step = np.float32(max(largest(reach) / 127, 1e-12))
    inverse = np.float32(1) / step
    lost = squares = sums = zero
    for j in range(0, row.shape[0], PANEL):
        x = load_panel(row, j) * inverse
        whole = (x + _ROUNDER) - _ROUNDER  # vector operators are never reassociated
        store_bytes(codes.values, (i, j), whole)
        lost, squares, sums = lost + (x - whole) * (x - whole), squares + x * x, sums + whole
    square = total(squares)
    codes.steps[i], codes.squares[i] = step, square * step * step
    # The second term covers float32's own rounding, on the way to the grid and above.
    codes.errors[i] = step * (math.sqrt(total(lost)) * 1.001 + math.sqrt(square) * 1e-6 + 1e-6)
    codes.offsets[i] = -128 * np.int32(total(sums))
    return bool((step < _LARGEST_STEP) & (square < np.inf))


@kernel
def _encode(rows: ndarray, origin: ndarray, scale: float, buffer: ndarray, codes: Codes) -> bool:
    for i in range(rows.shape[0]):
        for j in range(rows.shape[1]):
            buffer[j] = (rows[i, j] - origin[j]) * scale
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
        base, gain = aligned_zeros((2, count * PANEL), np.float32)
        base[:] = np.inf
        return cls(aligned_zeros((count, -(-d // 4), PANEL), np.int32), base, gain)

    def fill(self, centers: Codes) -> "Panels":
        _fill_panels(centers.values.view(np.int32), centers, self)
        return self


@inline
def place(words: ndarray, centers: Codes, center: int, panels: Panels, slot: int) -> None:
    """Put one centre into the panels. `words` is `centers.values` viewed as int32."""
    c, panel, lane = np.uint64(center), np.uint64(slot // PANEL), np.uint64(slot % PANEL)
    for group in range(panels.values.shape[1]):
        panels.values[panel, group, lane] = words[c, group] ^ 0x80808080
    panels.base[slot], panels.gain[slot] = centers.squares[c], 2 * centers.steps[c]


@kernel
def _fill_panels(words: ndarray, centers: Codes, panels: Panels) -> None:
    for c in range(words.shape[0]):
        place(words, centers, c, panels, c)
