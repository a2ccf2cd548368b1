"""Local descent on rows with missing cells: Lloyd's passes, and Hartigan's moves of single rows."""

import math
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from metaseed.engine.assign.masked import (
    COUNT,
    MASS,
    NO_CELL,
    OFFSETS,
    WIDTH,
    Workspace,
    assign,
    enter,
    find_drifts,
    four_costs,
    lay_out,
)
from metaseed.engine.jit.compiling import inline, kernel, part
from metaseed.engine.jit.simd.intrinsics import full, full_integer, load, minimum, store, where
from metaseed.engine.jit.simd.tile import pack

_STRIDE = 1.7  # below 2, overshooting the mean still lowers the SSE, and in fewer passes
_HOPE = 4  # passes like the last that a descent is trusted to have left in it


class State(NamedTuple):
    """One solution, with room for more centres than k. A vacant slot lies at infinity."""

    centers: ndarray  # (slots, d) float64
    sums: ndarray  # as in `kernels.observed`
    labels: ndarray  # these five by row, up to a whole tile
    margins: ndarray
    costs: ndarray  # as of the last survey, in the tiles' scale: to the row's own centre
    rival_costs: ndarray  # and to the nearest other
    rivals: ndarray
    drift: ndarray
    scratch: ndarray  # by slot

    @classmethod
    def of(cls, centers: ndarray, slots: int, n_rows: int) -> "State":
        (k, d), padded = centers.shape, -(-n_rows // WIDTH) * WIDTH
        slotted = np.full((slots, d), np.inf)
        slotted[:k] = centers
        margins, costs, rival_costs = np.zeros((3, padded), np.float32)
        labels, rivals = np.full((2, padded), NO_CELL, np.int32)
        by_row = labels, margins, costs, rival_costs, rivals
        drift = np.zeros(slots + 1, np.float32)
        return cls(slotted, np.zeros((slots, 3, d + 1)), *by_row, drift, np.zeros(slots))

    @property
    def errors(self) -> ndarray:
        return self.sums[:, OFFSETS, -1]

    def copy(self) -> "State":
        return State(*(array.copy() for array in self))


@part
def recentre(s: State, c: int, stride: float) -> float:
    """Move centre c `stride` of the way to its mean; return the square of that move."""
    d, shift = s.centers.shape[1], 0.0
    for j in range(d):
        mass = s.sums[c, MASS, j]
        if s.sums[c, COUNT, j] > 0 and mass > 0:
            step = stride * s.sums[c, OFFSETS, j] / mass
            s.centers[c, j] += step
            s.sums[c, OFFSETS, d] -= step * (2 * s.sums[c, OFFSETS, j] - step * mass)
            s.sums[c, OFFSETS, j] -= step * mass
            shift += step * step
        else:
            s.sums[c, OFFSETS, j] = s.sums[c, MASS, j] = 0.0
    return shift


@inline
def _sse(s: State) -> float:
    sse = 0.0
    for c in range(s.sums.shape[0]):
        sse += s.sums[c, OFFSETS, s.centers.shape[1]]
    return sse


@kernel
def descend(
    rows: ndarray,
    weights: ndarray,
    s: State,
    w: Workspace,
    tol: float,
    target: float,
    row_work: float,
    most_work: float,
) -> tuple[bool, float]:
    """Lloyd's passes, until one gains less than the share `tol` or `target` is out of reach.

    Returns whether it got there within `most_work`, and the work done. It can be called again.
    """
    (slots, d), before, work = s.centers.shape, np.inf, 0.0
    for n_pass in range(1 << 30):
        looked, moved = assign(rows, weights, s.centers, s.drift, s.labels, s.margins, s.sums, w)
        work += rows.shape[0] * 0.6 + looked * row_work + (moved + slots) * (15 + 1.5 * d)
        gain, before = before - _sse(s), _sse(s)
        over = not (moved and gain > tol * abs(before)) or before - target > _HOPE * gain
        pause = n_pass > 0 and work > most_work
        for c in range(slots):
            s.scratch[c] = recentre(s, c, 1.0 if over or pause or not n_pass else _STRIDE)
        find_drifts(s.scratch, w.scale, s.drift)
        if (over and n_pass > 0) or pause:
            return over, work
    return True, work


@kernel
def survey(rows: ndarray, s: State, w: Workspace) -> None:
    """Fill `s.costs`, `s.rival_costs` and `s.rivals`."""
    count = lay_out(s.centers, w)
    for first in range(0, rows.shape[0], WIDTH):
        for lane in range(WIDTH):
            w.chosen[lane] = min(first + lane, rows.shape[0] - 1)
        pack(rows, w.chosen, 0, w.origin, w.scale, w.tile)
        labels, own = load(s.labels, first), full(w.tile, 0.0)
        least, rival = full(w.tile, 1e37), full_integer(w.tile, NO_CELL)
        for i in range(0, count, 4):
            s0, s1, s2, s3 = four_costs(w, i)
            for offset in range(4):
                c = w.listed[i + offset]
                own, other = where(labels == c, s0, own), where(labels == c, np.inf, s0)
                least, rival = minimum(other, least), where(other < least, c, rival)
                s0, s1, s2 = s1, s2, s3
        store(s.costs, first, own)
        store(s.rival_costs, first, least)
        store(s.rivals, first, rival)


@inline
def _added_cost(rows: ndarray, i: int, s: State, c: int, weight: float) -> float:
    """What row i adds to cluster c once the means have followed it, for each unit of `weight`.

    That is negative if the row leaves. A cell that no other row of the cluster has costs nothing.
    """
    added, fewest = 0.0, 1 if weight < 0 else 0
    for j in range(rows.shape[1]):
        x, mass = np.float64(rows[i, j]), s.sums[c, MASS, j]
        shared = (x == x) & (s.sums[c, COUNT, j] > fewest) & (mass + weight > 0)
        square = (x - s.centers[c, j]) ** 2 * mass / (mass + weight)
        added += square if shared else 0.0
    return added


@kernel
def move_rows(rows: ndarray, weights: ndarray, s: State) -> tuple[int, int]:
    """After a survey, move each row to its rival where that lowers the SSE (Hartigan 1975).

    Returns how many rows were tried, and how many moved. Any move voids the margins.
    """
    (slots, d), tried, moved = s.centers.shape, 0, 0
    for c in range(slots):  # the farthest that a row of weight 1 can pull a cell of the centre
        s.scratch[c] = 0.0
        for j in range(d):
            s.scratch[c] = max(s.scratch[c], 1 / s.sums[c, MASS, j])
    for i in range(rows.shape[0]):
        old, new, weight = s.labels[i], s.rivals[i], weights[i]
        if new == NO_CELL or s.sums[old, COUNT, d] < 2:
            continue
        least = s.rival_costs[i] * (1 - weight * s.scratch[old])
        if least > s.costs[i] * (1 + weight * s.scratch[new]):
            continue
        tried += 1
        saved = _added_cost(rows, i, s, old, -weight)
        if _added_cost(rows, i, s, new, weight) < saved * (1 - 1e-6):
            s.labels[i], moved = new, moved + 1
            for home, signed in ((np.int64(old), -weight), (np.int64(new), weight)):
                enter(rows, i, signed, s.centers, home, s.sums)
                recentre(s, home, 1.0)
    return tried, moved


@kernel
def draw_rows(weights: ndarray, s: State, draws: ndarray, drawn: ndarray) -> None:
    """After a survey, draw a row of each cluster by its weighted cost. `draws` are uniform."""
    left = s.scratch
    for c in range(left.shape[0]):
        left[c] = 0.0
    for i in range(weights.shape[0]):
        left[np.uint32(s.labels[i])] += weights[i] * s.costs[i]
    for c in range(left.shape[0]):
        left[c] *= draws[c]
    for i in range(weights.shape[0]):
        home = np.uint32(s.labels[i])
        drawn[home] = i if left[home] >= 0 else drawn[home]
        left[home] -= weights[i] * s.costs[i]


@part
def cheapest_merge(s: State, c: int) -> tuple[float, int]:
    """The least SSE that joining cluster c to another adds (Ward's cost), and that other."""
    least, partner = np.inf, c
    for other in range(s.centers.shape[0]):
        if other != c and s.centers[other, 0] < np.inf:
            added = 0.0
            for j in range(s.centers.shape[1]):
                a, b = s.sums[c, MASS, j], s.sums[other, MASS, j]
                added += (s.centers[c, j] - s.centers[other, j]) ** 2 * (a / (a + b + 1e-300) * b)
            if added < least:
                least, partner = added, other
    return least, partner


@part
def merge(s: State, c: int, into: int) -> None:
    """Vacate slot c, and add its sums to another's. The labels are the caller's care."""
    d = s.centers.shape[1]
    for j in range(d):
        gap = s.centers[c, j] - s.centers[into, j]
        s.sums[c, OFFSETS, d] += gap * (2 * s.sums[c, OFFSETS, j] + gap * s.sums[c, MASS, j])
        s.sums[c, OFFSETS, j] += gap * s.sums[c, MASS, j]
        s.centers[c, j] = np.inf
    for kind in range(3):
        for j in range(d + 1):
            s.sums[into, kind, j] += s.sums[c, kind, j]
            s.sums[c, kind, j] = 0.0
    recentre(s, into, 1.0)


@kernel
def remove(weights: ndarray, s: State, scale: float, blurs: ndarray, count: int) -> None:
    """After a survey, merge away the `count` centres that are least missed, but no neighbours.

    A centre's rows could go to their rivals, or all join one cluster. Both overstate the loss, so
    their geometric mean is taken where that is lower than the second. Merging is what pairs two
    clusters of rows that are alike but have different columns.
    """
    losses, slots = s.scratch, s.scratch.shape[0]
    for c in range(slots):
        losses[c] = 0.0
    for i in range(weights.shape[0]):
        losses[np.uint32(s.labels[i])] += weights[i] * (s.rival_costs[i] - s.costs[i])
        s.margins[i] = 0
    for c in range(slots):
        merging = math.sqrt(abs(cheapest_merge(s, c)[0]))
        loss = merging * min(math.sqrt(abs(losses[c])) / scale, merging) * blurs[c]
        losses[c] = min(loss, 1e299) if s.centers[c, 0] < np.inf else np.inf
    for _ in range(count):
        c = lowest(losses)
        partner = cheapest_merge(s, c)[1]
        merge(s, c, partner)
        losses[c], losses[partner] = np.inf, 1e300
        for i in range(weights.shape[0]):
            s.labels[i] = partner if s.labels[i] == c else s.labels[i]


@inline
def lowest(values: ndarray) -> int:
    best = 0
    for c in range(values.shape[0]):
        best = c if values[c] < values[best] else best
    return best
