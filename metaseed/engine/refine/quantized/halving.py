"""Cutting cells in two by 2-means."""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from metaseed.engine.jit.compiling import inline, kernel
from metaseed.engine.jit.simd.int8 import PANEL
from metaseed.engine.jit.simd.intrinsics import aligned_zeros, fma, full, lanes, load, total
from metaseed.engine.refine.quantized.cells import (
    Cells,
    Members,
    add_scaled,
    describe,
    residual,
    weight_of,
)

MOST_TRIALS = 16
_TURNS = 3  # of 2-means
ENOUGH = 600  # rows to find an axis on; only the last turn looks at more
_LIGHTEST = 1e-4  # a smaller share of a cell cannot be found by subtraction


class Halves(NamedTuple):
    means: ndarray  # (k, 2, d)
    mass: ndarray  # (k, 2)
    gains: ndarray  # by how much the halves' SSE is below the cell's

    @classmethod
    def empty(cls, means: ndarray) -> "Halves":
        k, d = means.shape
        return cls(np.empty((k, 2, d), means.dtype), np.zeros((k, 2)), np.zeros(k))


class Trials(NamedTuple):
    """Room for the axes that a cut may begin with. Each leads from the mean to a row."""

    axes: ndarray  # (MOST_TRIALS, padded d) float32
    squares: ndarray  # their squared lengths
    # (MOST_TRIALS, 2, 2): mass and moment beyond a cut through the mean, and one midway to the row
    beyond: ndarray

    @classmethod
    def empty(cls, d: int) -> "Trials":
        axes = aligned_zeros((MOST_TRIALS, d + -d % PANEL), np.float32)
        return cls(axes, np.zeros(MOST_TRIALS, np.float32), np.zeros((MOST_TRIALS, 2, 2)))


@inline
def _dot(first: ndarray, second: ndarray, d: int) -> np.float32:
    even = odd = full(first, 0.0)
    for j in range(0, d, 2 * lanes(first)):
        even = fma(load(first, j), load(second, j), even)
        odd = fma(load(first, j + lanes(first)), load(second, j + lanes(first)), odd)
    return total(even + odd)


@inline
def _first_cut(
    m: Members, cells: Cells, cell: int, count: int, draw: float, t: Trials, row: ndarray
) -> tuple[int, float]:
    """The best of `count` axes to rows drawn by their cost, and the border along it."""
    start, stop, d = cells.spans[cell, 0], cells.spans[cell, 2], m.rows.shape[1]
    stride = 1 + (stop - start) // ENOUGH
    position, whole, running = start, 0.0, np.float64(m.costs[start])
    for at in range(start, stop):
        whole += m.costs[np.uint64(at)]
    for trial in range(count):
        while running <= (trial + draw) / count * whole and position + 1 < stop:
            position += 1
            running += m.costs[position]
        t.squares[trial] = residual(m, position, cells.means, cell, t.axes[trial])
        missed = weight_of(m, position) * ((position - start) % stride > 0)
        for cut in range(2):
            t.beyond[trial, cut, 0], t.beyond[trial, cut, 1] = missed, missed * t.squares[trial]
    for position in range(start, stop, stride):
        residual(m, position, cells.means, cell, row)
        weight = weight_of(m, position) * np.float32(stride)
        for trial in range(count):
            along = _dot(row, t.axes[trial], d)
            for cut in range(2):
                share = weight * np.float32(along > cut * t.squares[trial] / 2)
                t.beyond[trial, cut, 0] += share
                t.beyond[trial, cut, 1] += share * along
    best, chosen, border, mass = 0.0, 0, 0.0, cells.mass[cell]
    for trial in range(count):
        for cut in range(2):
            part, moment = t.beyond[trial, cut, 0], t.beyond[trial, cut, 1]
            if 0 < part < mass * (1 - _LIGHTEST):
                gain = moment * moment / t.squares[trial] * mass / (part * (mass - part))
                # Across the axis, any cut through the bulk gains about one row's cost by chance.
                gain += (1 - cut) * cells.errors[cell] / (stop - start)
                if gain > best:
                    best, chosen, border = gain, trial, cut * t.squares[trial] / 2
    return chosen, border


@inline
def _cut(
    m: Members, cells: Cells, cell: int, axis: ndarray, border: float, h: Halves, room: tuple
) -> None:
    """Turns of 2-means from this cut. The first half's rows are brought to the front."""
    start, stop, d = cells.spans[cell, 0], cells.spans[cell, 2], m.rows.shape[1]
    (_, sums, row), mass = room, cells.mass[cell]
    first = second = square = 0.0
    for left in range(_TURNS - 1, -1, -1):
        middle, first, seen = np.uint64(start), 0.0, 0.0
        for j in range(d):
            sums[j] = 0
        for position in range(start, stop, 1 + (stop - start) // ENOUGH if left else 1):
            residual(m, position, cells.means, cell, row)
            beyond, at = _dot(row, axis, d) > border, np.uint64(position)
            weight = weight_of(m, position)
            add_scaled(sums, row, weight * np.float32(beyond), d)
            first, seen = first + weight * np.float32(beyond), seen + weight
            if not left:
                m.order[at], m.order[middle] = m.order[middle], m.order[at]
                middle += np.uint64(beyond)
        second = seen - first
        if first > 0 and second > seen * _LIGHTEST:
            for j in range(d):
                axis[j] = sums[j] * (1 / first)
            square, cells.spans[cell, 1] = _dot(axis, axis, d), middle
            border = square * (1 - first / second) / 2
        elif not left:
            return
    h.mass[cell, 0], h.mass[cell, 1], h.gains[cell] = first, second, square * mass * first / second
    for j in range(d):
        h.means[cell, 0, j] = cells.means[cell, j] + axis[j] * (1.0 / m.scale)
        h.means[cell, 1, j] = cells.means[cell, j] - axis[j] * (first / second / m.scale)


@kernel
def halve(
    m: Members,
    cells: Cells,
    listed: ndarray,
    counts: ndarray,
    draws: ndarray,
    halves: Halves,
    trials: Trials,
    room: tuple,
) -> None:
    """Describe each listed cell, and find its halves from the best of `counts[cell]` first cuts."""
    for cell in listed:
        describe(m, cells, cell, cells.spans[cell, 0], 0.0, 0.0, room)
        halves.gains[cell] = 0
        if cells.errors[cell] > 0:
            trial, border = _first_cut(m, cells, cell, counts[cell], draws[cell], trials, room[2])
            _cut(m, cells, cell, trials.axes[trial], border, halves, room)
