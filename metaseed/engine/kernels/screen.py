"""Nearest centres of wide rows: an 8-bit screen rules most out, and float64 decides the rest.

With x and c on the grid, and x' and c' their rounded forms, Cauchy-Schwarz gives

    |x·c - x'·c'| <= |x - x'| |c| + |x'| |c - c'|.

So each 8-bit product yields a lower bound on a distance. A centre whose bound exceeds another's
distance cannot be the nearest, and the labels are those of the dense kernel.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from metaseed.engine.jit.compiling import inline, kernel
from metaseed.engine.jit.int8 import (
    PANEL,
    ROWS,
    lesser,
    load_panel,
    products,
    smallest,
)
from metaseed.engine.jit.simd import (
    bits,
    fma,
    lowest_bit,
    store,
    where,
)
from metaseed.engine.jit.tile import Lanes, distance, prefetch_row
from metaseed.engine.kernels.codes import Codes, Panels


class Centers(NamedTuple):
    exact: ndarray  # (k, d)
    panels: Panels
    longest: float  # most that a centre's length is, in its own steps
    coarsest: float  # likewise its rounding error
    doubt: float  # relative error of a squared length that float32 summed in 64 lanes
    scale: float
    drift: ndarray  # as in `dense.Bounds`


class Scratch(NamedTuple):
    scores: ndarray  # (rows, panels * 64): lower bounds on |c|² - 2 x·c
    lows: ndarray  # (rows, 64): each lane's lowest score
    chosen: ndarray
    allowances: ndarray
    labels: ndarray
    near: ndarray  # most that the squared distance to the label is
    far: ndarray  # least that it is to any other centre


@inline
def _allowance(codes: Codes, i: int, c: Centers) -> np.float32:
    """Bound on the error of row i's integer products, float32's rounding of the score included."""
    error, length = codes.errors[i], np.sqrt(codes.squares[i]) * 1.001
    bound = (error + 1e-6 * length) * c.longest + (length + error) * c.coarsest
    return np.float32(bound + 2 * codes.steps[i])


@inline
def _keep_scores(
    dots: Lanes, codes: Codes, base: Lanes, gain: Lanes, r: int, first: int, s: Scratch
) -> None:
    scores = fma(fma(dots, -codes.steps[np.uint32(s.chosen[r])], -s.allowances[r]), gain, base)
    store(s.scores, (r, first), scores)
    store(s.lows, (r, 0), lesser(scores, load_panel(s.lows, (r, 0))))


@inline
def _score(codes: Codes, panels: Panels, count: int, s: Scratch) -> None:
    for r in range(count, count + ROWS - 1):
        s.chosen[r] = s.chosen[count - 1]
    for r in range(s.lows.shape[0]):
        store(s.lows, (r, 0), load_panel(panels.gain, 0) + np.inf)
    for p in range(panels.values.shape[0]):
        first = p * PANEL
        for r in range(0, count, ROWS):
            dots = products(codes.values, codes.offsets, s.chosen, r, panels.values[p])
            base, gain = load_panel(panels.base, first), load_panel(panels.gain, first)
            _keep_scores(dots[0], codes, base, gain, r, first, s)
            _keep_scores(dots[1], codes, base, gain, r + 1, first, s)
            _keep_scores(dots[2], codes, base, gain, r + 2, first, s)
            _keep_scores(dots[3], codes, base, gain, r + 3, first, s)
            _keep_scores(dots[4], codes, base, gain, r + 4, first, s)
            _keep_scores(dots[5], codes, base, gain, r + 5, first, s)


@inline
def _rank(codes: Codes, c: Centers, r: int, s: Scratch) -> None:
    """Find the r-th chosen row's likeliest centre, and bound its distance and the others'."""
    i, lows = np.uint32(s.chosen[r]), load_panel(s.lows, (r, 0))
    lowest = smallest(lows)
    level = bits(lows <= lowest)
    # The lowest score lies in one lane; the second lowest there, or among the other lanes' lows.
    second = lowest if level & (level - 1) else smallest(where(lows <= lowest, np.inf, lows))
    center = label = np.uint64(lowest_bit(level))
    least = np.float32(np.inf)
    while center < np.uint64(c.exact.shape[0]):
        score = s.scores[r, center]
        label = center if score < least else label
        second, least = min(second, max(score, least)), min(score, least)
        center += np.uint64(PANEL)
    width = 2.0 * s.allowances[r] * c.panels.gain[label]
    width += 3 * c.doubt * c.panels.base[label]
    s.labels[r] = label
    s.near[r] = lowest + width + codes.squares[i] * (1 + c.doubt) + 1e-30
    s.far[r] = second + (codes.squares[i] * (1 - c.doubt) - 1e-30)


@inline
def _recheck(rows: ndarray, codes: Codes, c: Centers, r: int, s: Scratch) -> int:
    """Measure each centre that the bounds leave in doubt; return how many."""
    i, label, exact = np.uint32(s.chosen[r]), np.uint64(s.labels[r]), 1
    first, best = label, distance(rows, i, c.exact, label)
    near, floor = best * c.scale * c.scale, codes.squares[i] * (1 - c.doubt) - 1e-30
    limit = np.float32(near - floor + c.doubt * (near + floor))
    lows = load_panel(s.lows, (r, 0))
    lanes, far = bits(lows <= limit), floor + smallest(where(lows <= limit, np.inf, lows))
    while lanes:
        center = np.uint64(lowest_bit(lanes))
        while center < np.uint64(c.exact.shape[0]):
            bound = np.inf if center == first else s.scores[r, center] + floor
            if bound <= near:
                cost, exact = distance(rows, i, c.exact, center), exact + 1
                bound = cost * c.scale * c.scale
                if cost < best or (cost == best and center < label):
                    best, label, near, bound = cost, center, bound, near
            far, center = min(far, bound), center + np.uint64(PANEL)
        lanes &= lanes - 1
    s.labels[r], s.near[r], s.far[r] = label, near, far
    return exact


@kernel
def assign(
    rows: ndarray, codes: Codes, c: Centers, margins: ndarray, labels: ndarray, s: Scratch
) -> bool:
    """As `dense.assign`, but returns False where the screen does not pay."""
    n, k, bounded = rows.shape[0], c.exact.shape[0], margins.shape[0] > 0
    credit, row, reach = 64.0 * k, 0, 1 + 2048 // rows.shape[1]
    while row < n:
        count = 0
        while row < n and count < s.lows.shape[0]:
            if bounded:
                margins[row] -= c.drift[np.uint32(labels[row])]
            s.chosen[count] = row
            count += not (bounded and margins[row] > 0)
            row += 1
        if not count:
            break
        for r in range(count):
            i = np.uint32(s.chosen[r])
            s.allowances[r] = _allowance(codes, i, c)
        _score(codes, c.panels, count, s)
        doubtful = 0
        for r in range(count):
            _rank(codes, c, r, s)
            doubtful |= int(s.far[r] <= s.near[r]) << r
        ahead = doubtful
        while doubtful:
            r, doubtful = lowest_bit(doubtful), doubtful & (doubtful - 1)
            while ahead and lowest_bit(ahead) <= r + reach:
                prefetch_row(rows, s.chosen[lowest_bit(ahead)])
                ahead &= ahead - 1
            credit -= _recheck(rows, codes, c, r, s)
        for r in range(count):
            i = np.uint32(s.chosen[r])
            labels[i] = s.labels[r]
            if bounded:
                margins[i] = (math.sqrt(s.far[r]) * (1 - 1e-6) - math.sqrt(s.near[r])) * 0.9999
        credit += count * (1 + k / 4)  # an exact distance costs about four of the dense kernel's
        if credit < 0:
            return False
    return True
