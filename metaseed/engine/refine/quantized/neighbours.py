"""Moving rows among the centres near their own, by 8-bit products. All choices are approximate.

A cell's rows and its candidate centres are both rounded as residuals from the cell's centre.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from metaseed.engine.assign.quantization import Codes, Panels, encode_row, place
from metaseed.engine.jit.compiling import inline, kernel, part
from metaseed.engine.jit.simd.int8 import PANEL, ROWS, load_panel, products, smallest
from metaseed.engine.jit.simd.intrinsics import (
    aligned_zeros,
    bits,
    fma,
    full,
    full_integer,
    lanes,
    load,
    lowest_bit,
    minimum,
    store,
    where,
)
from metaseed.engine.jit.simd.tile import Lanes
from metaseed.engine.refine.quantized.cells import (
    Members,
    Sums,
    add_scaled,
    leaving_cost,
    residual,
    subtract,
    weight_of,
)
from metaseed.engine.refine.quantized.ties import Ties

_NARROW = 48  # up to this many features, rounding to 8 bits takes longer than it saves


class Candidates(NamedTuple):
    """The centres that each group of rows may choose from."""

    groups: ndarray  # (g, 5): a span of rows, their cell, and a span of `listed`
    listed: ndarray
    centers: ndarray
    # How far a row of weight one would pull each centre towards itself; negative if it is unused.
    pulls: ndarray
    partners: ndarray  # receives, for each cell, the candidate that it would be cheapest to join


class Scratch(NamedTuple):
    residuals: ndarray  # (ROWS, padded d)
    codes: Codes
    words: ndarray  # `codes.values` as int32
    numbers: ndarray  # 0 to ROWS - 1
    weights: ndarray
    dots: ndarray  # (ROWS, slots in the panels)
    leaders: ndarray  # the cheapest centre in each lane
    sources: ndarray  # (ROWS, PANEL): in `near_centers`, the panel that each lane's lies in
    panels: Panels
    floats: ndarray  # (d, slots): takes the panels' place where rows are narrow, or else is empty
    ids: ndarray  # of the centres in the panels
    pulls: ndarray

    @classmethod
    def empty(cls, d: int, candidates: int) -> "Scratch":
        codes, panels = Codes.empty(ROWS, d), Panels.empty(candidates, d)
        residuals, slots = aligned_zeros(codes.values.shape, np.float32), len(panels.base)
        weights, dots = np.zeros(ROWS, np.float32), aligned_zeros((ROWS, slots), np.float32)
        numbers, words = np.arange(ROWS, dtype=np.int32), codes.values.view(np.int32)
        ids, pulls = np.zeros(slots, np.int32), np.zeros(slots, np.float32)
        floats = aligned_zeros((d if d <= _NARROW else 0, slots), np.float32)
        return cls(
            residuals,
            codes,
            words,
            numbers,
            weights,
            dots,
            ids[:PANEL].copy(),
            dots[:, :PANEL].copy(),
            panels,
            floats,
            ids,
            pulls,
        )


@part
def _encode(s: Scratch, count: int) -> None:
    for r in range(count):
        encode_row(s.residuals[r], s.codes, r, False)


@inline
def _multiply_codes(s: Scratch, count: int) -> None:
    for j in range(0, count, PANEL):
        panel = s.panels.values[j // PANEL]
        dots = products(s.codes.values, s.codes.offsets, s.numbers, 0, panel, count - j)
        store(s.dots, (0, j), dots[0])
        store(s.dots, (1, j), dots[1])
        store(s.dots, (2, j), dots[2])
        store(s.dots, (3, j), dots[3])
        store(s.dots, (4, j), dots[4])
        store(s.dots, (5, j), dots[5])


@inline
def _multiply_floats(s: Scratch, count: int) -> None:
    x = s.residuals
    for j in range(0, count, lanes(x)):
        a = b = c = d = e = f = full(x, 0.0)
        for i in range(s.floats.shape[0]):
            some = load(s.floats, (i, j))
            a, b, c = fma(some, x[0, i], a), fma(some, x[1, i], b), fma(some, x[2, i], c)
            d, e, f = fma(some, x[3, i], d), fma(some, x[4, i], e), fma(some, x[5, i], f)
        store(s.dots, (0, j), a)
        store(s.dots, (1, j), b)
        store(s.dots, (2, j), c)
        store(s.dots, (3, j), d)
        store(s.dots, (4, j), e)
        store(s.dots, (5, j), f)


@inline
def _lay_out(c: Candidates, group: int, scale: float, s: Scratch) -> int:
    """Put a group's candidates into the panels; return how many they are."""
    home, count, least = c.groups[group, 2], 0, np.inf
    for at in range(c.groups[group, 3], c.groups[group, 4]):
        if c.listed[at] != home and c.pulls[c.listed[at]] >= 0:
            s.ids[count], s.pulls[count], count = c.listed[at], c.pulls[c.listed[at]], count + 1
    for first in range(0, count, ROWS):
        some = min(ROWS, count - first)
        for r in range(some):
            slot, later = first + r, s.ids[min(first + r + ROWS, count - 1)]
            gap = subtract(c.centers, s.ids[slot], 1, later, c.centers, home, scale, s.residuals[r])
            s.panels.base[slot], s.panels.gain[slot] = gap, 2
            for j in range(s.floats.shape[0]):
                s.floats[j, slot] = s.residuals[r, j]
        if not s.floats.shape[0]:
            _encode(s, some)
            for r in range(some):
                place(s.words, s.codes, r, s.panels, first + r)
    partner = home
    for slot in range(count):
        loss = s.panels.base[slot] / (s.pulls[slot] + c.pulls[home])
        partner, least = s.ids[slot] if loss < least else partner, min(loss, least)
    c.partners[home] = partner
    for slot in range(count, count + -count % PANEL):
        s.panels.base[slot] = np.inf
    return count


@inline
def _choose(r: int, count: int, home: int, stay: np.float32, at: int, t: Ties, s: Scratch) -> int:
    """The cheapest cell for the r-th row. Notes the next three as its rivals, and its slack."""
    lows, ids = full(s.pulls, np.inf), full_integer(s.pulls, home)
    for j in range(0, count, lanes(s.pulls)):
        base = load(s.panels.base, j) + s.codes.squares[r]
        costs = fma(load(s.dots, (r, j)) * load(s.panels.gain, j), -s.codes.steps[r], base)
        costs = costs / fma(load(s.pulls, j), s.weights[r], 1.0)
        lows, ids = minimum(costs, lows), where(costs < lows, load(s.ids, j), ids)
    store(s.leaders, 0, ids)
    least = smallest(lows)
    low = least
    for rival in range(3):
        t.rivals[at, rival] = s.leaders[np.uint64(lowest_bit(bits(lows <= low)))]
        lows = where(lows <= low, np.inf, lows)
        low = smallest(lows)
    t.slack[at] = least / stay
    choice = t.rivals[at, 0] if least < stay else home
    t.rivals[at, 0] = home if least < stay else t.rivals[at, 0]
    return choice


@kernel
def reassign(m: Members, c: Candidates, groups: ndarray, stayed: Sums, t: Ties, s: Scratch) -> None:
    """Key the rows of the listed groups to their cheapest cells, and total those that stay."""
    d = m.rows.shape[1]
    for group in groups:
        start, stop, home = c.groups[group, 0], c.groups[group, 1], c.groups[group, 2]
        count, sums = _lay_out(c, group, m.scale, s), stayed.residuals[group]
        mass = square = 0.0
        for j in range(sums.shape[0]):
            sums[j] = 0
        for first in range(start, stop, ROWS):
            some = min(ROWS, stop - first)
            for r in range(some):
                s.weights[r], s.codes.steps[r] = weight_of(m, first + r), 1
                s.codes.squares[r] = residual(m, first + r, c.centers, home, s.residuals[r])
            if s.floats.shape[0]:
                _multiply_floats(s, count)
            else:
                _encode(s, some)
                _multiply_codes(s, count)
            for r in range(some):
                at, weight, cost = np.uint64(first + r), s.weights[r], s.codes.squares[r]
                choice = _choose(
                    r, count, home, leaving_cost(cost, c.pulls[home], weight), at, t, s
                )
                m.keys[at] = 2 * choice + (choice != home)
                if choice == home:
                    mass, square = mass + weight, square + weight * cost
                    add_scaled(sums, s.residuals[r], weight, d)
        stayed.mass[group], stayed.squares[group] = mass, square


@inline
def _keep_nearest(dots: Lanes, step: float, panels: Panels, p: int, r: int, s: Scratch) -> None:
    gain, base = load_panel(panels.gain, p * PANEL), load_panel(panels.base, p * PANEL)
    scores, lows = fma(dots * gain, -step, base), load_panel(s.dots, (r, 0))
    if bits(scores < lows):
        store(s.dots, (r, 0), where(scores < lows, scores, lows))
        store(s.sources, (r, 0), where(scores < lows, p, load_panel(s.sources, (r, 0))))


@kernel
def near_centers(
    centers: Codes,
    panels: Panels,
    names: ndarray,
    start: int,
    stop: int,
    near: ndarray,
    radii: ndarray,
    s: Scratch,
) -> None:
    """For centres `start` to `stop`, the one of lowest score in each lane of the panels.

    `near` gets their `names`, and `radii` their mean squared distance, both by the centre's name.
    """
    for first in range(start, stop, ROWS):
        for r in range(ROWS):
            s.leaders[r] = min(first + r, stop - 1)
            for lane in range(PANEL):
                s.dots[r, lane], s.sources[r, lane] = np.inf, 0
        for p in range(panels.values.shape[0]):
            dots = products(centers.values, centers.offsets, s.leaders, 0, panels.values[p])
            _keep_nearest(dots[0], centers.steps[s.leaders[0]], panels, p, 0, s)
            _keep_nearest(dots[1], centers.steps[s.leaders[1]], panels, p, 1, s)
            _keep_nearest(dots[2], centers.steps[s.leaders[2]], panels, p, 2, s)
            _keep_nearest(dots[3], centers.steps[s.leaders[3]], panels, p, 3, s)
            _keep_nearest(dots[4], centers.steps[s.leaders[4]], panels, p, 4, s)
            _keep_nearest(dots[5], centers.steps[s.leaders[5]], panels, p, 5, s)
        for r in range(min(ROWS, stop - first)):
            name, gaps = np.uint32(names[first + r]), 0.0
            for lane in range(PANEL):
                slot = np.uint64(np.int32(s.sources[r, lane]) * PANEL + lane)
                near[name, lane] = names[slot]
                gaps += s.dots[r, lane] - panels.base[slot] + centers.squares[slot]
            radii[name] = max(gaps / PANEL + centers.squares[first + r], 0.0)
