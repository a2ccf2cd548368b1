"""Rows kept in order of their cells, and the kernels that find each cell's mean and error.

Rows are read in place, and only ever used as residuals: differences from a point near their cell.
So precision is relative to a cell's own spread, however far apart the cells lie.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from metaseed.engine.jit.compiling import inline, kernel, part
from metaseed.engine.jit.simd.intrinsics import fma, full, lanes, load, prefetch, store, total
from metaseed.engine.jit.simd.residual import difference
from metaseed.engine.jit.simd.vector import VECTOR_BYTES

AHEAD = 6  # rows are scattered, so each is asked for this long before its turn
_BLOCK = 1024  # rows that are summed in float32


class Members(NamedTuple):
    """Rows, cell by cell."""

    rows: ndarray  # (n, d), C-contiguous
    weights: ndarray  # float32, by row number; empty where all are one
    factors: ndarray  # likewise, in the centres' type: what brings each row to length 1
    scale: float  # of residuals: a power of two that keeps their squares within float32
    order: ndarray  # row numbers, and `2 * AHEAD` spare ones at the end
    keys: ndarray  # beside `order`: twice a row's next cell, plus one if it is new there
    costs: ndarray  # likewise: weighted squared residuals, where `describe` has run


class Cells(NamedTuple):
    """Spans of `Members.order`, and what is known of each. Errors are those of scaled residuals."""

    spans: ndarray  # (k, 3): start, where the newcomers or the second half begin, and stop
    centers: ndarray  # (k, d): what rows are compared with
    means: ndarray
    mass: ndarray
    errors: ndarray


class Sums(NamedTuple):
    """Totals of the rows that stayed in their cell, for each group of rows."""

    first: ndarray  # (k + 1,): where each cell's groups begin
    residuals: ndarray  # (groups, padded d) float32
    mass: ndarray
    squares: ndarray


@inline
def weight_of(m: Members, position: int) -> np.float32:
    return m.weights[np.uint32(m.order[position])] if m.weights.shape[0] else np.float32(1)


@inline
def factor_of(m: Members, row: int) -> Any:
    return m.factors[np.uint32(row)] if m.factors.shape[0] else np.float32(1)


@inline
def leaving_cost(square: np.float32, pull: np.float32, weight: np.float32) -> np.float32:
    """Hartigan's rule: a row has pulled its centre towards itself, which hides part of its cost."""
    return square / max(np.float32(1) - pull * weight, np.float32(0.5))


@inline
def prefetch_items(rows: ndarray, row: int, start: int, like: ndarray) -> None:
    """Start loading as many items of a row as a vector of `like` has lanes."""
    for j in range(0, lanes(like), lanes(rows) * 64 // VECTOR_BYTES):
        prefetch(rows, (row, start + j))


@inline
def subtract(
    rows: ndarray,
    row: int,
    factor: float,
    later: int,
    centers: ndarray,
    center: int,
    scale: float,
    out: ndarray,
) -> np.float32:
    """Write a scaled residual, and return its squared length. Starts loading the row `later`."""
    d, squares = rows.shape[1], full(out, 0.0)
    whole = d - d % lanes(out)
    for j in range(0, whole, lanes(out)):
        prefetch_items(rows, later, j, out)
        x = difference(rows, (row, j), centers, (center, j), factor, scale, None)
        store(out, j, x)
        squares = fma(x, x, squares)
    prefetch(rows, (later, d - 1))
    if whole < d:
        x = difference(rows, (row, whole), centers, (center, whole), factor, scale, d - whole)
        store(out, whole, x)
        squares = fma(x, x, squares)
    return total(squares)


@inline
def residual(m: Members, position: int, centers: ndarray, cell: int, out: ndarray) -> np.float32:
    row, later = m.order[np.uint64(position)], m.order[np.uint64(position + AHEAD)]
    return subtract(m.rows, row, factor_of(m, row), later, centers, cell, m.scale, out)


@inline
def add_scaled(sums: ndarray, values: ndarray, factor: np.float32, d: int) -> None:
    for j in range(0, d, lanes(sums)):
        store(sums, j, fma(load(values, j), factor, load(sums, j)))


@part
def describe(
    m: Members, cells: Cells, cell: int, start: int, mass: float, square: float, room: tuple
) -> None:
    """Find a cell's mean, mass and error. `room[0]` and the totals cover rows before `start`."""
    (sums, block, row), stop = room, cells.spans[cell, 2]
    d, mean = m.rows.shape[1], cells.means[cell]
    for j in range(d):
        mean[j] = cells.centers[cell, j]
    for _ in range(2):
        for first in range(start, stop, _BLOCK):
            for j in range(d):
                block[j] = 0
            for position in range(first, min(first + _BLOCK, stop)):
                weight = weight_of(m, position)
                cost = weight * residual(m, position, cells.means, cell, row)
                m.costs[np.uint64(position)], mass, square = cost, mass + weight, square + cost
                add_scaled(block, row, weight, d)
            for j in range(d):
                sums[j] += block[j]
        shift, inverse = 0.0, 1 / mass if mass else 0.0
        for j in range(d):
            mean[j] += sums[j] * inverse / m.scale
            shift, sums[j] = shift + sums[j] * sums[j] * inverse, 0
        cells.mass[cell], cells.errors[cell] = mass, max(square - shift, 0.0)
        if shift <= 0.6 * square:  # otherwise the difference has lost digits: go over it again
            return
        start, mass, square = cells.spans[cell, 0], 0.0, 0.0


@kernel
def settle(m: Members, cells: Cells, listed: ndarray, stayed: Sums, room: tuple) -> None:
    """Describe the listed cells, from the totals of the rows that stayed and from the newcomers."""
    for cell in listed:
        mass = square = 0.0
        for group in range(stayed.first[cell], stayed.first[cell + 1]):
            mass, square = mass + stayed.mass[group], square + stayed.squares[group]
            for j in range(m.rows.shape[1]):
                room[0][j] += stayed.residuals[group, j]
        describe(m, cells, cell, cells.spans[cell, 1], mass, square, room)


@kernel
def regroup(old: ndarray, keys: ndarray, edges: ndarray, new: ndarray) -> None:
    """Sort rows by their keys. `edges`, zeros at first, receives where each key's rows begin."""
    for key in keys:
        edges[np.uint32(key)] += 1
    for key in range(1, edges.shape[0]):
        edges[key] += edges[key - 1]
    for position in range(keys.shape[0] - 1, -1, -1):
        key = np.uint32(keys[position])
        edges[key] -= 1
        new[np.uint64(edges[key])] = old[position]


@kernel
def widen_box(rows: ndarray, listed: ndarray, lower: ndarray, upper: ndarray) -> None:
    """Make the box hold the listed rows. A NaN among them stays in `upper`."""
    for i in listed:
        for j in range(rows.shape[1]):
            value, low, high = rows[np.uint32(i), j], lower[j], upper[j]
            lower[j] = value if value < low else low
            upper[j] = value if (value > high) | (value != value) else high
