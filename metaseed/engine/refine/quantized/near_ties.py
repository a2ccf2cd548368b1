"""Hartigan's method (Hartigan and Wong 1979), restricted to near ties.

Most rows keep their label from one pass to the next, and the others go to a runner-up centre. So
only rows whose three runners-up cost nearly as little as their own centre are tested. Moves are
proposed in parallel against fixed centres, and then applied in order.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from metaseed.engine.jit.compiling import inline, kernel
from metaseed.engine.jit.simd.intrinsics import fma, full, lanes, total
from metaseed.engine.jit.simd.residual import difference
from metaseed.engine.jit.simd.tile import Lanes
from metaseed.engine.refine.hartigan import corrected_cost
from metaseed.engine.refine.quantized.clusters import (
    Clusters,
    GroupedRows,
    inverse_norm_of,
    prefetch_values,
    removal_gain,
    residual,
    weight_of,
)

_PREFETCH_DISTANCE = 3  # in rows, each of which is compared with four centres
_MIN_REMAINDER = 0.5  # of a row's weight; the mean of a lighter rest would be lost in rounding


class NearTies(NamedTuple):
    positions: ndarray  # of the rows that are tested
    runners_up: ndarray  # (n, 3), by position: the next cheapest clusters, or else the row's own
    cost_ratios: ndarray  # by position: the cheapest runner-up's cost over that of staying
    proposals: ndarray  # beside `positions`: which runner-up the row should move to, or -1

    @classmethod
    def empty(cls, n: int) -> "NearTies":
        positions, runners_up = np.arange(n, dtype=np.int32), np.empty((n, 3), np.int32)
        return cls(positions, runners_up, np.empty(n, np.float32), np.empty(n, np.int8))

    def part(self, span: slice) -> "NearTies":
        return self._replace(positions=self.positions[span], proposals=self.proposals[span])


@kernel
def keep_closest(ties: NearTies, max_ratio: float) -> int:
    """Move the positions with a cost ratio up to `max_ratio` to the front; return their count."""
    count = np.uint64(0)
    for at in ties.positions:
        ties.positions[count] = at
        count += np.uint64(ties.cost_ratios[np.uint32(at)] <= max_ratio)
    return int(count)


@inline
def _add_squares(
    g: GroupedRows, row: int, centers: ndarray, four: tuple, j: int, count: int | None, sums: tuple
) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    factor = inverse_norm_of(g, row)
    a = difference(g.rows, (row, j), centers, (four[0], j), factor, g.scale, count)
    b = difference(g.rows, (row, j), centers, (four[1], j), factor, g.scale, count)
    c = difference(g.rows, (row, j), centers, (four[2], j), factor, g.scale, count)
    d = difference(g.rows, (row, j), centers, (four[3], j), factor, g.scale, count)
    return fma(a, a, sums[0]), fma(b, b, sums[1]), fma(c, c, sums[2]), fma(d, d, sums[3])


@inline
def _insertion_cost(
    square: np.float32, cluster: int, own: int, inverse_weights: ndarray, weight: np.float32
) -> np.float32:
    if cluster == own:
        return np.float32(np.inf)
    return np.float32(corrected_cost(square, np.float32(1), inverse_weights[cluster] * weight))


@kernel
def propose_moves(
    g: GroupedRows, centers: ndarray, inverse_weights: ndarray, ties: NearTies
) -> None:
    """Write the proposals and cost ratios of the rows at `ties.positions`."""
    d, zero, width = g.rows.shape[1], full(inverse_weights, 0.0), lanes(inverse_weights)
    whole, count = d - d % width, ties.positions.shape[0]
    for i in range(count):
        at = np.uint32(ties.positions[np.uint64(i)])
        ahead = np.uint32(ties.positions[np.uint64(min(i + _PREFETCH_DISTANCE, count - 1))])
        row, later, others = g.order[at], g.order[ahead], ties.runners_up[at]
        own, weight = np.uint32(g.keys[at] >> 1), weight_of(g, at)
        four = own, np.uint32(others[0]), np.uint32(others[1]), np.uint32(others[2])
        sums = zero, zero, zero, zero
        for j in range(0, whole, width):
            prefetch_values(g.rows, later, j, inverse_weights)
            sums = _add_squares(g, row, centers, four, j, None, sums)
        if whole < d:
            prefetch_values(g.rows, later, whole, inverse_weights)
            sums = _add_squares(g, row, centers, four, whole, d - whole, sums)
        stay = removal_gain(total(sums[0]), inverse_weights[own], weight)
        first = _insertion_cost(total(sums[1]), four[1], own, inverse_weights, weight)
        second = _insertion_cost(total(sums[2]), four[2], own, inverse_weights, weight)
        third = _insertion_cost(total(sums[3]), four[3], own, inverse_weights, weight)
        least = min(first, second, third)
        best = 0 if first == least else 1 if second == least else 2
        ties.proposals[np.uint64(i)] = best if least < stay else -1
        ties.cost_ratios[at] = least / stay


@kernel
def apply_moves(
    g: GroupedRows, clusters: Clusters, ties: NearTies, strict: bool, buffers: tuple
) -> int:
    """Apply the proposed moves; update the means and the SSE. Returns how many rows moved.

    If `strict`, a row moves only if that still lowers the SSE, after the moves before it.
    """
    (_, from_old, from_new), means, weights, moved = buffers, clusters.means, clusters.weights, 0
    for i in range(ties.positions.shape[0]):
        if ties.proposals[i] < 0:
            continue
        at = ties.positions[i]
        old, new, weight = g.keys[at] >> 1, ties.runners_up[at, ties.proposals[i]], weight_of(g, at)
        if weights[old] < (1 + _MIN_REMAINDER) * weight:
            continue
        leaving, joining = weight / (weights[old] - weight), weight / (weights[new] + weight)
        saved = residual(g, at, means, old, from_old) * leaving * weights[old]
        spent = residual(g, at, means, new, from_new) * joining * weights[new]
        if strict and spent >= saved:
            continue
        away, towards = means.dtype.type(leaving / g.scale), means.dtype.type(joining / g.scale)
        for j in range(means.shape[1]):
            means[old, j] -= from_old[j] * away
        for j in range(means.shape[1]):
            means[new, j] += from_new[j] * towards
        weights[old], weights[new] = weights[old] - weight, weights[new] + weight
        clusters.sse[old] = max(clusters.sse[old] - saved, 0.0)
        clusters.sse[new] += spent
        g.keys[at], ties.runners_up[at, ties.proposals[i]], moved = 2 * new, old, moved + 1
    return moved
