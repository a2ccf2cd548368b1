"""Squared distances plus dual variables, in float64. Missing values are left out of a distance.

A row belongs to the cluster where that sum is lowest, so the clusters are the cells of a power
diagram (Aurenhammer, Hoffmann and Aronov 1998). Only four rows' distances are held at a time.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from metaseed.engine.jit.compiling import inline, kernel, part
from metaseed.engine.jit.simd.intrinsics import (
    aligned_zeros,
    fma,
    full,
    lane_count,
    lanes,
    largest,
    lesser,
    load,
    maximum,
    minimum,
    store,
    where,
)
from metaseed.engine.jit.simd.tile import Lanes

AT_ONCE = 4  # rows that meet a panel of centres together
FourRows = tuple[int, int, int, int]


def padded(k: int) -> int:
    """Whole vectors that hold a value for each cluster, and one more for the sink."""
    width = lane_count(np.float64)
    return (k // width + 1) * width


def pass_work(d: int, k: int) -> float:
    """Of labelling one row."""
    return 12 + d / 4 + padded(k) * (0.35 + d / 14)


class SizedPoints(NamedTuple):
    values: ndarray  # (n, d)
    weights: ndarray  # (n,): each row's weight in its cluster's mean; empty for ones
    sizes: ndarray  # (n,): the load that each row adds to its cluster; empty for ones
    has_missing: bool  # whether a value may be NaN


class DualCenters(NamedTuple):
    """Centres with their dual variables, laid out for the kernels."""

    panels: ndarray  # (panels, d, lanes): the centres, which lie along the vector
    duals: ndarray  # (padded,): infinite past the last cluster
    indices: ndarray  # (padded,): 0, 1, 2 ... as floats
    # (k,) or empty. The Hartigan correction: a row's distance to its cluster in `current_labels`
    # is raised by this share times its weight, since the row has drawn that mean toward itself.
    hartigan: ndarray
    current_labels: ndarray
    # Whether a flow begins with tied rows dealt out in turn. Else it moves equal rows one by one.
    spreads_ties: bool

    @classmethod
    def of(
        cls, centers: ndarray, duals: ndarray | float = 0.0, spreads_ties: bool = False
    ) -> "DualCenters":
        (k, d), width = centers.shape, lane_count(np.float64)
        panels = aligned_zeros((-(-k // width), d, width), np.float64)
        lay_out(np.array(centers, float, order="C"), panels)
        updated = np.full(padded(k), np.inf)
        updated[:k] = duals
        indices = np.arange(padded(k), dtype=float)
        return cls(panels, updated, indices, np.empty(0), np.empty(0, np.int32), spreads_ties)

    def scratch(self) -> ndarray:
        return aligned_zeros((AT_ONCE, len(self.duals)), np.float64)


class ClusterSums(NamedTuple):
    """Each cluster's sums about its centre."""

    offsets: ndarray  # (k, d): weighted sum of row minus centre
    missing_weight: ndarray  # (k, d): the weight of the rows that lack the feature
    total_weight: ndarray  # (k,)
    errors: ndarray  # (k,)

    @classmethod
    def zeros(cls, k: int, d: int) -> "ClusterSums":
        return cls(np.zeros((k, d)), np.zeros((k, d)), np.zeros(k), np.zeros(k))


def by_label(labels: ndarray, k: int) -> ndarray:
    """The stable order of the labels. numpy sorts short integers by radix."""
    return labels.astype(np.min_scalar_type(k)).argsort(kind="stable")


def sum_by_label(labels: ndarray, amounts: ndarray, k: int) -> ndarray:
    """Each cluster's total of the weights or sizes, where empty stands for ones."""
    return np.bincount(labels, amounts if len(amounts) else None, k).astype(float)


@inline
def amount(amounts: ndarray, row: int) -> float:
    return amounts[np.uint64(row)] if amounts.shape[0] else 1.0


@inline
def lowest(vector: Lanes) -> float:
    return -largest(0.0 - vector)


@kernel
def lay_out(centers: ndarray, panels: ndarray) -> None:
    for c in range(centers.shape[0]):
        for j in range(centers.shape[1]):
            panels[c // lanes(panels), j, c % lanes(panels)] = centers[c, j]


@inline
def _costs(
    p: SizedPoints, dc: DualCenters, rows: FourRows, low: int, high: int, step: int, out: ndarray
) -> None:
    """To the centres in the panels from `low` to `high`."""
    x0, x1 = p.values[np.uint64(rows[0])], p.values[np.uint64(rows[1])]
    x2, x3 = p.values[np.uint64(rows[2])], p.values[np.uint64(rows[3])]
    for panel in range(low, high + 1, step):
        s0 = s1 = s2 = s3 = full(out, 0.0)
        for j in range(p.values.shape[1]):
            c = load(dc.panels, (panel, j, 0))
            e0, e1, e2, e3 = c - x0[j], c - x1[j], c - x2[j], c - x3[j]
            if p.has_missing:
                s0, s1 = s0 + maximum(e0 * e0, 0.0), s1 + maximum(e1 * e1, 0.0)
                s2, s3 = s2 + maximum(e2 * e2, 0.0), s3 + maximum(e3 * e3, 0.0)
            else:
                s0, s1 = fma(e0, e0, s0), fma(e1, e1, s1)
                s2, s3 = fma(e2, e2, s2), fma(e3, e3, s3)
        first = panel * lanes(out)
        store(out, (0, first), s0)
        store(out, (1, first), s1)
        store(out, (2, first), s2)
        store(out, (3, first), s3)
    if dc.hartigan.shape[0]:
        for place in range(AT_ONCE):
            current = dc.current_labels[rows[place]]
            if current >= 0:
                out[place, current] *= 1 + dc.hartigan[current] * amount(p.weights, rows[place])


@inline
def four_costs(p: SizedPoints, dc: DualCenters, rows: FourRows, out: ndarray) -> None:
    """The squared distances of four rows to every centre."""
    _costs(p, dc, rows, 0, dc.panels.shape[0] - 1, 1, out)


@inline
def pair_costs(
    p: SizedPoints, dc: DualCenters, rows: FourRows, a: int, b: int, out: ndarray
) -> None:
    """As `four_costs`, to the last bit, but only the columns a and b are sure to be right."""
    low, high = min(a, b) // lanes(out), max(a, b) // lanes(out)
    _costs(p, dc, rows, low, high, max(high - low, 1), out)


@part
def _tied_cluster(costs: ndarray, duals: ndarray, first: int, turn: int) -> int:
    """One of the clusters that tie with `first`, by turns."""
    least, count = costs[first] + duals[first], 0
    for c in range(first, duals.shape[0]):
        count += costs[c] + duals[c] == least
    turn %= max(count, 1)
    for c in range(first, duals.shape[0]):
        turn -= costs[c] + duals[c] == least
        if turn < 0:
            return c
    return first


@kernel
def label(
    p: SizedPoints,
    dc: DualCenters,
    start: int,
    stop: int,
    labels: ndarray,
    reduced_costs: ndarray,
    initial_costs: ndarray,
    costs: ndarray,
) -> bool:
    """Give each row its cheapest cluster, and the reduced cost: what its runner-up costs more.

    Unless `dc` spreads them, ties go to the lower number. Returns False at a row that is not
    finite. Unless it is empty,
    `initial_costs[a, b]` is lowered to the cost of the arc from a to b.
    """
    last, finite = stop - 1, True
    for i in range(start, stop, AT_ONCE):
        four_costs(p, dc, (i, min(i + 1, last), min(i + 2, last), min(i + 3, last)), costs)
        for place in range(min(AT_ONCE, stop - i)):
            best = second = full(costs, np.inf)
            which = full(costs, 0.0)
            for panel in range(dc.panels.shape[0]):
                first = panel * lanes(costs)
                cost = load(costs, (place, first)) + load(dc.duals, first)
                which = where(cost < best, load(dc.indices, first), which)
                best, second = minimum(cost, best), minimum(maximum(best, cost), second)
            least = lowest(best)
            chosen = lowest(where(best == least, which, np.inf))
            row = np.uint64(i + place)
            labels[row] = int(chosen)
            reduced_costs[row] = lowest(where(which == chosen, second, best)) - least
            finite &= least < np.inf
            if initial_costs.shape[0] and least < np.inf:
                current = int(chosen)
                if dc.spreads_ties and reduced_costs[row] == 0:
                    labels[row] = current = _tied_cluster(
                        costs[place], dc.duals, current, i + place
                    )
                own = costs[place, current]
                for panel in range(dc.panels.shape[0]):
                    first = panel * lanes(costs)
                    key = load(costs, (place, first)) - own
                    store(
                        initial_costs,
                        (current, first),
                        lesser(key, load(initial_costs, (current, first))),
                    )
    return finite


@inline
def add_row(
    p: SizedPoints, row: int, weight: float, centers: ndarray, c: int, sums: ClusterSums
) -> float:
    """Count a row, or a part of one, in cluster c. Returns its squared distance."""
    i, current, cost = np.uint64(row), np.uint64(c), 0.0
    if p.has_missing:
        for j in range(centers.shape[1]):
            offset = p.values[i, j] - centers[current, j]
            sums.missing_weight[current, j] += weight * (offset != offset)
            offset = offset if offset == offset else 0.0
            sums.offsets[current, j] += weight * offset
            cost += offset * offset
    else:
        for j in range(centers.shape[1]):
            offset = p.values[i, j] - centers[current, j]
            sums.offsets[current, j] += weight * offset
            cost += offset * offset
    sums.total_weight[current] += weight
    sums.errors[current] += weight * cost
    return cost


@kernel
def add_up(
    p: SizedPoints,
    start: int,
    stop: int,
    labels: ndarray,
    centers: ndarray,
    sums: ClusterSums,
    distances: ndarray,
) -> None:
    """Add the rows that have a label to `sums`. `distances` receives their squared distances."""
    for i in range(start, stop):
        row = np.uint64(i)
        distances[row] = 0.0
        if labels[row] >= 0:
            distances[row] = add_row(p, i, amount(p.weights, i), centers, labels[row], sums)


@kernel
def move_to_means(
    p: SizedPoints,
    sums: ClusterSums,
    distances: ndarray,
    n_fixed: int,
    spherical: bool,
    centers: ndarray,
) -> float:
    """Move the centres that are not fixed, and return the SSE that this saves.

    An empty cluster goes to the row that is farthest from its centre.
    """
    gain, d = 0.0, centers.shape[1]
    for c in range(n_fixed, centers.shape[0]):
        total_weight = sums.total_weight[c]
        if total_weight <= 0:
            far, farthest = -1, 0.0
            for i in range(distances.shape[0]):
                if distances[i] > farthest and amount(p.weights, i) > 0:
                    far, farthest = i, distances[i]
            if far >= 0:
                for j in range(d):
                    if not np.isnan(p.values[far, j]):
                        centers[c, j] = p.values[far, j]
                distances[far] = 0.0
            continue
        square = 0.0
        for j in range(d):
            seen = total_weight - sums.missing_weight[c, j]
            if seen > 1e-12 * total_weight:  # less is rounding
                shift = sums.offsets[c, j] / seen
                centers[c, j] += shift
                gain += seen * shift * shift
            square += centers[c, j] ** 2
        if spherical and square > 0:
            gain -= total_weight * (1 - square**0.5) ** 2
            for j in range(d):
                centers[c, j] /= square**0.5
    return gain
