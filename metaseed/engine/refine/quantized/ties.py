"""Moving the rows that are nearly tied between their cell and a few rivals.

Most rows stay put from one pass to the next, and those that move go to their second or third
choice. So a pass over the near ties does much of a full one's work at a small share of its cost.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from metaseed.engine.jit.compiling import inline, kernel
from metaseed.engine.jit.simd.intrinsics import fma, full, lanes, total
from metaseed.engine.jit.simd.residual import difference
from metaseed.engine.jit.simd.tile import Lanes
from metaseed.engine.refine.quantized.cells import (
    Cells,
    Members,
    factor_of,
    leaving_cost,
    prefetch_items,
    residual,
    weight_of,
)

_AHEAD = 3


class Ties(NamedTuple):
    """All arrays but `positions` run beside `Members.order`."""

    positions: ndarray  # of the rows that are looked at
    rivals: ndarray  # (n, 3): other cells that a row could choose; its own, where there are fewer
    slack: ndarray  # the cheapest rival's cost over that of the row's choice
    wishes: ndarray  # beside `positions`: which rival a row would go to, or -1

    @classmethod
    def empty(cls, n: int) -> "Ties":
        positions, rivals = np.arange(n, dtype=np.int32), np.empty((n, 3), np.int32)
        return cls(positions, rivals, np.empty(n, np.float32), np.empty(n, np.int8))


@kernel
def narrow(t: Ties, limit: float) -> int:
    """Bring the positions whose slack is within the limit to the front; return their count."""
    count = np.uint64(0)
    for at in t.positions:
        t.positions[count] = at
        count += np.uint64(t.slack[np.uint32(at)] <= limit)
    return int(count)


@inline
def _add_squares(
    m: Members, row: int, centers: ndarray, cells: tuple, j: int, count: int | None, sums: tuple
) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    factor = factor_of(m, row)
    a = difference(m.rows, (row, j), centers, (cells[0], j), factor, m.scale, count)
    b = difference(m.rows, (row, j), centers, (cells[1], j), factor, m.scale, count)
    c = difference(m.rows, (row, j), centers, (cells[2], j), factor, m.scale, count)
    d = difference(m.rows, (row, j), centers, (cells[3], j), factor, m.scale, count)
    return fma(a, a, sums[0]), fma(b, b, sums[1]), fma(c, c, sums[2]), fma(d, d, sums[3])


@kernel
def weigh(m: Members, centers: ndarray, pulls: ndarray, t: Ties, start: int, stop: int) -> None:
    """Find the wishes and the slack of the rows at `positions[start:stop]`."""
    d, zero = m.rows.shape[1], full(pulls, 0.0)
    whole = d - d % lanes(pulls)
    for i in range(start, stop):
        at = np.uint32(t.positions[np.uint64(i)])
        row, later = (
            m.order[at],
            m.order[np.uint32(t.positions[np.uint64(min(i + _AHEAD, stop - 1))])],
        )
        home, weight = np.uint32(m.keys[at] >> 1), weight_of(m, at)
        cells = (
            home,
            np.uint32(t.rivals[at, 0]),
            np.uint32(t.rivals[at, 1]),
            np.uint32(t.rivals[at, 2]),
        )
        sums = zero, zero, zero, zero
        for j in range(0, whole, lanes(pulls)):
            prefetch_items(m.rows, later, j, pulls)
            sums = _add_squares(m, row, centers, cells, j, None, sums)
        if whole < d:
            prefetch_items(m.rows, later, whole, pulls)
            sums = _add_squares(m, row, centers, cells, whole, d - whole, sums)
        stay = leaving_cost(total(sums[0]), pulls[home], weight)
        first = _joining_cost(total(sums[1]), cells[1], home, pulls, weight)
        second = _joining_cost(total(sums[2]), cells[2], home, pulls, weight)
        third = _joining_cost(total(sums[3]), cells[3], home, pulls, weight)
        least = min(first, second, third)
        rival = 0 if first == least else 1 if second == least else 2
        t.wishes[np.uint64(i)] = rival if least < stay else -1
        t.slack[at] = least / stay


@inline
def _joining_cost(
    square: np.float32, cell: int, home: int, pulls: ndarray, weight: np.float32
) -> np.float32:
    return np.float32(np.inf) if cell == home else square / (np.float32(1) + pulls[cell] * weight)


@kernel
def move(m: Members, cells: Cells, t: Ties, strict: bool, room: tuple) -> int:
    """Grant the wishes, and keep the cells up to date. Returns how many rows moved.

    If `strict`, a row moves only if that still lowers the SSE, after the moves before it.
    """
    (_, out, back), means, mass, moved = room, cells.means, cells.mass, 0
    for i in range(t.positions.shape[0]):
        if t.wishes[i] < 0:
            continue
        at = t.positions[i]
        old, new, weight = m.keys[at] >> 1, t.rivals[at, t.wishes[i]], weight_of(m, at)
        if mass[old] < 1.5 * weight:  # the rest of the cell could not be found by subtraction
            continue
        leaving, joining = weight / (mass[old] - weight), weight / (mass[new] + weight)
        saved = residual(m, at, means, old, out) * leaving * mass[old]
        spent = residual(m, at, means, new, back) * joining * mass[new]
        if strict and spent >= saved:
            continue
        away, towards = means.dtype.type(leaving / m.scale), means.dtype.type(joining / m.scale)
        for j in range(means.shape[1]):
            means[old, j] -= out[j] * away
        for j in range(means.shape[1]):
            means[new, j] += back[j] * towards
        mass[old], mass[new] = mass[old] - weight, mass[new] + weight
        cells.errors[old] = max(cells.errors[old] - saved, 0.0)
        cells.errors[new] += spent
        m.keys[at], t.rivals[at, t.wishes[i]], moved = 2 * new, old, moved + 1
    return moved
