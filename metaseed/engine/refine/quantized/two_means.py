"""Bisecting a cluster by 2-means, from the best of several trial hyperplanes.

Each trial is normal to the axis from the cluster's mean to a row drawn by D² sampling, as in
k-means++. Only one half's mean is summed; the other follows from the cluster's.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from metaseed.engine.jit.compiling import inline, kernel
from metaseed.engine.jit.simd.int8 import PANEL
from metaseed.engine.jit.simd.intrinsics import aligned_zeros, fma, full, lanes, load, total
from metaseed.engine.refine.quantized.clusters import (
    Clusters,
    GroupedRows,
    add_scaled,
    compute_stats,
    residual,
    weight_of,
)

MAX_TRIALS = 16
SAMPLE_SIZE = 600  # rows that find the hyperplane; only the last iteration reads them all
_ITERATIONS = 3
_MIN_SHARE = 1e-4  # of a cluster's weight; the mean of a lighter half would be lost in rounding


class Bisections(NamedTuple):
    """For each cluster: the two inputs of `bisect`, and the halves that it finds."""

    n_trials: ndarray
    draws: ndarray  # uniform in [0, 1), for D² sampling
    means: ndarray  # (k, 2, d)
    weights: ndarray  # (k, 2)
    gains: ndarray  # by how much the halves' SSE is below the cluster's

    @classmethod
    def empty(cls, means: ndarray) -> "Bisections":
        k, d = means.shape
        halves = np.empty((k, 2, d), means.dtype), np.zeros((k, 2)), np.zeros(k)
        return cls(np.empty(k, np.int64), np.empty(k), *halves)


class TrialAxes(NamedTuple):
    """Scratch memory. Each axis has two hyperplanes: through the mean, and midway to the row."""

    axes: ndarray  # (MAX_TRIALS, padded d) float32
    squares: ndarray  # their squared norms
    beyond: ndarray  # (MAX_TRIALS, 2, 2): the weight and first moment beyond each hyperplane

    @classmethod
    def empty(cls, d: int) -> "TrialAxes":
        axes = aligned_zeros((MAX_TRIALS, d + -d % PANEL), np.float32)
        return cls(axes, np.zeros(MAX_TRIALS, np.float32), np.zeros((MAX_TRIALS, 2, 2)))


@inline
def _dot(first: ndarray, second: ndarray, d: int) -> np.float32:
    even = odd = full(first, 0.0)
    for j in range(0, d, 2 * lanes(first)):
        even = fma(load(first, j), load(second, j), even)
        odd = fma(load(first, j + lanes(first)), load(second, j + lanes(first)), odd)
    return total(even + odd)


@inline
def _best_trial(
    g: GroupedRows, c: Clusters, cluster: int, count: int, draw: float, t: TrialAxes, row: ndarray
) -> tuple[int, float]:
    """The best of `count` trial axes, and the hyperplane's offset along it."""
    start, stop, d = c.spans[cluster, 0], c.spans[cluster, 2], g.rows.shape[1]
    step = 1 + (stop - start) // SAMPLE_SIZE
    position, total_cost, cumulative = start, 0.0, np.float64(g.costs[start])
    for at in range(start, stop):
        total_cost += g.costs[np.uint64(at)]
    for trial in range(count):
        while cumulative <= (trial + draw) / count * total_cost and position + 1 < stop:
            position += 1
            cumulative += g.costs[position]
        t.squares[trial] = residual(g, position, c.means, cluster, t.axes[trial])
        unsampled = weight_of(g, position) * ((position - start) % step > 0)
        for plane in range(2):
            t.beyond[trial, plane, 0] = unsampled
            t.beyond[trial, plane, 1] = unsampled * t.squares[trial]
    for position in range(start, stop, step):
        residual(g, position, c.means, cluster, row)
        weight = weight_of(g, position) * np.float32(step)
        for trial in range(count):
            along = _dot(row, t.axes[trial], d)
            for plane in range(2):
                counted = weight * np.float32(along > plane * t.squares[trial] / 2)
                t.beyond[trial, plane, 0] += counted
                t.beyond[trial, plane, 1] += counted * along
    best, chosen, offset, whole = 0.0, 0, 0.0, c.weights[cluster]
    for trial in range(count):
        for plane in range(2):
            part, moment = t.beyond[trial, plane, 0], t.beyond[trial, plane, 1]
            if 0 < part < whole * (1 - _MIN_SHARE):
                gain = moment * moment / t.squares[trial] * whole / (part * (whole - part))
                # Off the axis, a hyperplane through the mean gains about one row's cost by chance.
                gain += (1 - plane) * c.sse[cluster] / (stop - start)
                if gain > best:
                    best, chosen, offset = gain, trial, plane * t.squares[trial] / 2
    return chosen, offset


@inline
def _two_means(
    g: GroupedRows, c: Clusters, cluster: int, plane: tuple, out: Bisections, buffers: tuple
) -> None:
    """Lloyd's iterations from a hyperplane, (axis, offset). The first half's rows go in front."""
    start, stop, d = c.spans[cluster, 0], c.spans[cluster, 2], g.rows.shape[1]
    (axis, offset), (_, sums, row), whole = plane, buffers, c.weights[cluster]
    first = second = square = 0.0  # the halves' weights, and the squared norm of the axis
    for remaining in range(_ITERATIONS - 1, -1, -1):
        middle, first, seen = np.uint64(start), 0.0, 0.0
        for j in range(d):
            sums[j] = 0
        for position in range(start, stop, 1 + (stop - start) // SAMPLE_SIZE if remaining else 1):
            residual(g, position, c.means, cluster, row)
            beyond, at = _dot(row, axis, d) > offset, np.uint64(position)
            weight = weight_of(g, position)
            add_scaled(sums, row, weight * np.float32(beyond), d)
            first, seen = first + weight * np.float32(beyond), seen + weight
            if not remaining:
                g.order[at], g.order[middle] = g.order[middle], g.order[at]
                middle += np.uint64(beyond)
        second = seen - first
        if first > 0 and second > seen * _MIN_SHARE:
            for j in range(d):
                axis[j] = sums[j] * (1 / first)
            square, c.spans[cluster, 1] = _dot(axis, axis, d), middle
            offset = square * (1 - first / second) / 2
        elif not remaining:
            return
    out.weights[cluster, 0], out.weights[cluster, 1] = first, second
    out.gains[cluster] = square * whole * first / second
    for j in range(d):
        out.means[cluster, 0, j] = c.means[cluster, j] + axis[j] * (1.0 / g.scale)
        out.means[cluster, 1, j] = c.means[cluster, j] - axis[j] * (first / second / g.scale)


@kernel
def bisect(
    g: GroupedRows, c: Clusters, listed: ndarray, out: Bisections, t: TrialAxes, buffers: tuple
) -> None:
    """Recompute each listed cluster's statistics, and find its bisection."""
    for cluster in listed:
        compute_stats(g, c, cluster, (c.spans[cluster, 0], 0.0, 0.0), buffers)
        out.gains[cluster] = 0
        if c.sse[cluster] > 0:
            count, draw = out.n_trials[cluster], out.draws[cluster]
            trial, offset = _best_trial(g, c, cluster, count, draw, t, buffers[2])
            _two_means(g, c, cluster, (t.axes[trial], offset), out, buffers)
