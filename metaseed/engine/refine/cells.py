"""Kernels on 8-bit rows that are kept in order of their cells. All results are approximate."""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from metaseed.engine.jit.compiling import inline, kernel, part
from metaseed.engine.jit.int8 import PANEL, ROWS, load_panel, products, smallest
from metaseed.engine.jit.simd import bits, fma, lowest_bit, store, total, where
from metaseed.engine.jit.tile import Lanes, prefetch_row
from metaseed.engine.kernels.codes import Codes, Panels, place

_AHEAD = 12  # rows are scattered, so each is asked for this long before its turn


class Members(NamedTuple):
    """Rows, cell by cell."""

    codes: Codes
    weights: ndarray  # float32, by row number; empty where all are one
    order: ndarray  # row numbers, and `ROWS + _AHEAD` spare ones at the end
    costs: ndarray  # beside `order`: float32 room to work in
    labels: ndarray  # likewise: the outcome of `reassign`

    @classmethod
    def of(cls, codes: Codes, weights: ndarray, rows: ndarray) -> "Members":
        order = np.zeros(len(rows) + ROWS + _AHEAD, np.int32)
        order[: len(rows)] = rows
        return cls(codes, weights, order, np.empty(len(order), np.float32), np.empty_like(order))


class Cells(NamedTuple):
    """Spans of `Members.order`, and what is known of each."""

    spans: ndarray  # (k, 3): start, stop, and where the second half begins
    means: ndarray  # (k, 3, padded d) float32: of the whole cell, and of its two halves
    mass: ndarray  # (k, 3), likewise
    errors: ndarray  # SSE
    gains: ndarray  # by how much the halves' SSE is lower

    @classmethod
    def empty(cls, k: int, width: int) -> "Cells":
        means = np.zeros((k, 3, width), np.float32)
        return cls(np.zeros((k, 3), np.int64), means, np.zeros((k, 3)), np.zeros(k), np.zeros(k))


@inline
def _weight(m: Members, row: int) -> np.float32:
    return m.weights[row] if m.weights.shape[0] else np.float32(1)


@inline
def _dot(first: ndarray, second: ndarray) -> float:
    sums = load_panel(first, 0) * load_panel(second, 0)
    for j in range(PANEL, first.shape[0], PANEL):
        sums = fma(load_panel(first, j), load_panel(second, j), sums)
    return total(sums)


@part
def _average(m: Members, start: int, stop: int, mean: ndarray) -> tuple[float, float]:
    """Write a span's mean; return its weight, and its weighted squared distance from the origin."""
    mass = square = 0.0
    for j in range(mean.shape[0]):
        mean[j] = 0
    for position in range(start, stop):
        prefetch_row(m.codes.values, m.order[np.uint64(position + _AHEAD)])
        i = np.uint32(m.order[np.uint64(position)])
        weight = _weight(m, i)
        mass, square = mass + weight, square + weight * m.codes.squares[i]
        factor = weight * m.codes.steps[i]
        for j in range(0, mean.shape[0], PANEL):
            store(mean, j, fma(load_panel(m.codes.values, (i, j)), factor, load_panel(mean, j)))
    for j in range(0, mean.shape[0], PANEL):
        store(mean, j, load_panel(mean, j) / mass)
    return mass, square


@inline
def _draw_far_row(m: Members, start: int, stop: int, mean: ndarray, draw: float) -> int:
    """A row of the span, drawn by its weighted squared distance from the mean."""
    running, square = 0.0, _dot(mean, mean)
    for position in range(start, stop):
        i = np.uint32(m.order[np.uint64(position)])
        cost = m.codes.squares[i] + square - 2 * m.codes.steps[i] * _dot(m.codes.values[i], mean)
        running += _weight(m, i) * max(cost, 0.0)
        m.costs[np.uint64(position)] = running
    while start + 1 < stop and m.costs[start] <= draw * running:
        start += 1
    return m.order[start]


@inline
def _halve(m: Members, cells: Cells, cell: int, draw: float, turns: int) -> None:
    """Cut a cell in two by a few turns of 2-means, and bring each half's rows together."""
    start, stop = cells.spans[cell, 0], cells.spans[cell, 1]
    mean, one, other = cells.means[cell, 0], cells.means[cell, 1], cells.means[cell, 2]
    seed, mass = _draw_far_row(m, start, stop, mean, draw), cells.mass[cell, 0]
    axis = one  # from the cell's mean to that of its first half, which takes this place next
    for j in range(mean.shape[0]):
        axis[j] = m.codes.values[seed, j] * m.codes.steps[seed] - mean[j]
    border, share = _dot(axis, mean), 0.5
    for turn in range(turns):
        if turn:
            for j in range(mean.shape[0]):
                axis[j] = one[j] - mean[j]
            border = _dot(axis, mean) + _dot(axis, axis) * (1 - 2 * share) / (2 - 2 * share)
        middle = np.uint64(start)
        for position in range(start, stop):
            i = m.order[np.uint64(position)]
            m.order[np.uint64(position)], m.order[middle] = m.order[middle], i
            along = m.codes.steps[np.uint32(i)] * _dot(m.codes.values[np.uint32(i)], axis)
            middle += np.uint64(along > border)
        if np.int64(middle) == start or np.int64(middle) == stop:
            return
        share = _average(m, start, np.int64(middle), one)[0] / mass
        if share > 0.9999:  # the rest is too light to be found by subtraction
            return
        cells.spans[cell, 2] = middle
    for j in range(mean.shape[0]):
        other[j] = one[j] - mean[j]
    cells.gains[cell] = mass * share / (1 - share) * _dot(other, other)
    for j in range(mean.shape[0]):
        other[j] = mean[j] - other[j] * (share / (1 - share))
    cells.mass[cell, 1], cells.mass[cell, 2] = mass * share, mass * (1 - share)


@kernel
def describe(m: Members, cells: Cells, listed: ndarray, draws: ndarray, turns: int) -> None:
    """Find the listed cells' means and errors, and unless `turns` is 0 their halves and gains."""
    for cell in listed:
        start, stop, mean = cells.spans[cell, 0], cells.spans[cell, 1], cells.means[cell, 0]
        cells.mass[cell, 0] = cells.errors[cell] = cells.gains[cell] = 0.0
        if start < stop:
            mass, square = _average(m, start, stop, mean)
            cells.mass[cell, 0], cells.errors[cell] = mass, square - mass * _dot(mean, mean)
        if turns and start + 1 < stop:
            _halve(m, cells, cell, draws[cell], turns)


@inline
def _offer(
    dots: Lanes, m: Members, position: int, stop: int, panel: Panels, bias: ndarray, ids: ndarray
) -> None:
    if position < stop:
        at = np.uint64(position)
        i = np.uint32(m.order[at])
        costs = fma(dots * load_panel(panel.gain, 0), -m.codes.steps[i], load_panel(panel.base, 0))
        costs = (costs + m.codes.squares[i]) * load_panel(bias, 0)
        lowest = smallest(costs)
        label = ids[np.uint64(lowest_bit(bits(costs <= lowest)))]
        better = lowest < m.costs[at]
        m.labels[at], m.costs[at] = label if better else m.labels[at], min(lowest, m.costs[at])


class Candidates(NamedTuple):
    """The centres that each group of rows may choose from."""

    groups: ndarray  # (g, 5): a span of rows, a span of `listed`, and the rows' present centre
    listed: ndarray
    centers: Codes
    words: ndarray  # `centers.values` as int32
    bias: ndarray  # (k, 2): factors on a squared distance, for strangers and for members


@kernel
def reassign(m: Members, c: Candidates, groups: ndarray, panel: Panels, bias: ndarray) -> None:
    """Give each row of the listed groups the cheapest of its group's candidates."""
    for group in groups:
        start, stop = c.groups[group, 0], c.groups[group, 1]
        for position in range(start, stop):
            m.costs[np.uint64(position)] = np.inf
        for first in range(c.groups[group, 2], c.groups[group, 3], PANEL):
            ids = c.listed[first : min(first + PANEL, c.groups[group, 3])]
            for lane in range(PANEL):
                panel.base[lane], bias[lane] = np.inf, 1
                if lane < ids.shape[0]:
                    place(c.words, c.centers, ids[lane], panel, lane)
                    bias[lane] = c.bias[ids[lane], np.int64(ids[lane] == c.groups[group, 4])]
            for at in range(start, stop, ROWS):
                for ahead in range(at + _AHEAD, at + _AHEAD + ROWS):
                    prefetch_row(m.codes.values, m.order[np.uint64(ahead)])
                dots = products(m.codes.values, m.codes.offsets, m.order, at, panel.values[0])
                _offer(dots[0], m, at, stop, panel, bias, ids)
                _offer(dots[1], m, at + 1, stop, panel, bias, ids)
                _offer(dots[2], m, at + 2, stop, panel, bias, ids)
                _offer(dots[3], m, at + 3, stop, panel, bias, ids)
                _offer(dots[4], m, at + 4, stop, panel, bias, ids)
                _offer(dots[5], m, at + 5, stop, panel, bias, ids)


@kernel
def regroup(m: Members, count: int, places: ndarray, order: ndarray) -> None:
    """Write the first `count` rows into `order` by label, each label's from its place on."""
    for position in range(count):
        label = np.uint32(m.labels[position])
        order[np.uint64(places[label])] = m.order[position]
        places[label] += 1


@inline
def _keep_nearest(dots: Lanes, step: float, panels: Panels, p: int, kept: ndarray) -> None:
    gain, base = load_panel(panels.gain, p * PANEL), load_panel(panels.base, p * PANEL)
    scores, lows = fma(dots * gain, -step, base), load_panel(kept, (0, 0))
    if bits(scores < lows):
        store(kept, (0, 0), where(scores < lows, scores, lows))
        store(kept, (1, 0), where(scores < lows, p, load_panel(kept, (1, 0))))


@kernel
def near_centers(centers: Codes, panels: Panels, listed: ndarray, kept: ndarray) -> None:
    """For each listed centre, the nearest of those that lie in each lane of the panels.

    `listed` fills groups of six. `kept` is (k, 2, 64): scores, at first infinite, and panels.
    """
    for start in range(0, listed.shape[0], ROWS):
        ids = listed[start : start + ROWS]
        for p in range(panels.values.shape[0]):
            dots = products(centers.values, centers.offsets, listed, start, panels.values[p])
            _keep_nearest(dots[0], centers.steps[ids[0]], panels, p, kept[ids[0]])
            _keep_nearest(dots[1], centers.steps[ids[1]], panels, p, kept[ids[1]])
            _keep_nearest(dots[2], centers.steps[ids[2]], panels, p, kept[ids[2]])
            _keep_nearest(dots[3], centers.steps[ids[3]], panels, p, kept[ids[3]])
            _keep_nearest(dots[4], centers.steps[ids[4]], panels, p, kept[ids[4]])
            _keep_nearest(dots[5], centers.steps[ids[5]], panels, p, kept[ids[5]])
