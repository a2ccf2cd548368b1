"""Lloyd's loop under size limits, and the moves that lead out of its local optima."""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from metaseed.engine.jit.compiling import inline, kernel
from metaseed.engine.limits.costs import (
    Points,
    Sums,
    Tariff,
    add_row,
    add_up,
    amount,
    label,
    lay_out,
    move_to_means,
)
from metaseed.engine.limits.flow import QUOTA, WORK, Flow
from metaseed.engine.limits.transport import begin, post_prices, settle

SSE, PASSES, FAR_OFF = range(3)  # the entries of `Descent.account`
DONE, PAUSED, NEEDS_PRICES = range(3)
STRIDE = 1.6  # as in `lloyd`
_HOPE = 6.0  # a descent is given up once this many more passes like the last would not do
_LONGEST, _SHORT = 200, 4  # passes; the second while a cluster is empty, which it may stay
_LARGE = 30  # rows a cluster, from which centres creep, and a longer stride pays


class Descent(NamedTuple):
    centers: ndarray  # (k, d)
    assigned: ndarray  # (k, d): the centres to which the next pass assigns
    sums: Sums
    each: ndarray  # (n,): squared distances
    n_fixed: int
    spherical: bool
    pass_work: float
    account: ndarray

    @classmethod
    def of(cls, p: Points, k: int, n_fixed: int, spherical: bool, pass_work: float) -> "Descent":
        n, d = p.values.shape
        arrays = np.empty((k, d)), np.empty((k, d)), Sums.zeros(k, d), np.empty(n)
        return cls(*arrays, n_fixed, spherical, pass_work, np.zeros(3))


@inline
def _measure(p: Points, f: Flow, s: Descent) -> float:
    sums, shares, sse = s.sums, f.shares, 0.0
    for c in range(s.centers.shape[0]):
        sums.mass[c] = sums.errors[c] = 0.0
        for j in range(s.centers.shape[1]):
            sums.offsets[c, j] = sums.absent[c, j] = 0.0
            s.centers[c, j] = s.assigned[c, j]
    add_up(p, np.int64(0), s.each.shape[0], shares.labels, s.centers, sums, s.each)
    for place in range(shares.n_parts[0]):
        row = np.int64(shares.parts[0, place])
        weight = amount(p.weights, row) * shares.amounts[place] / p.sizes[row]
        add_row(p, row, weight, s.centers, shares.parts[1, place], sums)
    for c in range(s.centers.shape[0]):
        sse += sums.errors[c]
    return sse


@kernel
def descend(
    p: Points,
    t: Tariff,
    f: Flow,
    s: Descent,
    unrest: float,
    tol: float,
    rival: float,
    work: float,
    estimated: bool,
) -> int:
    """Pass from `centers` until the gain is under the share `tol`, or `rival` is out of reach.

    With a tariff that has restlessness, `unrest` is its strength, and there is one pass.
    It breaks off when the `work` is spent, or prices are far off and not yet `estimated`. Another
    call with the same `PASSES` then goes on.
    """
    (k, d), n, stop = s.centers.shape, s.each.shape[0], f.account[WORK] + work
    for c in range(k * (s.account[PASSES] == 0)):
        for j in range(d):
            s.assigned[c, j] = s.centers[c, j]
    while True:
        for c in range(t.restlessness.shape[0]):
            moves = c >= s.n_fixed and s.sums.mass[c] > 0
            t.restlessness[c] = unrest / s.sums.mass[c] if moves else 0.0
        for i in range(t.homes.shape[0]):
            t.homes[i] = f.shares.labels[i]
        lay_out(s.assigned, t.panels)
        label(p, t, np.int64(0), n, f.shares.labels, f.margins, f.borders.floors, f.costs)
        f.account[WORK] += s.pass_work
        if begin(p, t, f) > s.account[FAR_OFF] and not (unrest or estimated):
            return NEEDS_PRICES
        estimated = False
        settle(p, t, f, np.inf)
        post_prices(t, f)
        before = _measure(p, f, s)
        gain = move_to_means(p, s.sums, s.each, s.n_fixed, s.spherical, s.centers)
        s.account[SSE] = sse = max(before - gain, 0.0)
        s.account[PASSES] += 1
        filled = True
        for c in range(s.n_fixed, k):
            filled &= s.sums.mass[c] > 0
        if filled and (gain <= tol * sse or sse - _HOPE * gain > rival):
            return DONE
        if s.account[PASSES] >= (_LONGEST if filled else _SHORT) or unrest:
            return DONE
        stride = STRIDE if filled and not s.spherical and n > _LARGE * k else 1.0
        for c in range(k):
            for j in range(d):
                s.assigned[c, j] += stride * (s.centers[c, j] - s.assigned[c, j])
        if f.account[WORK] >= stop:
            return PAUSED


@kernel
def rate(p: Points, t: Tariff, f: Flow, s: Descent, uses: ndarray, running: ndarray) -> None:
    """What each cluster is worth, by the dual of the assignment, and the rows' summed priced costs.

    Without a cluster its rows go to their second, and the room that it had is lost at its price.
    """
    k, cheapest, total = s.centers.shape[0], np.inf, 0.0
    for c in range(k):
        cheapest, uses[c] = min(cheapest, t.prices[c]), t.prices[c] * f.nodes[QUOTA, c]
    for i in range(running.shape[0]):
        home = f.shares.labels[i]
        if home >= 0 and 0 <= f.margins[i] < np.inf:
            uses[home] += amount(p.sizes, i) * f.margins[i]
            total += amount(p.weights, i) * (s.each[i] + t.prices[home] - cheapest)
        running[i] = total
