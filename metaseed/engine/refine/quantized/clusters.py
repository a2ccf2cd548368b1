"""Rows grouped by cluster, and the kernels that compute each cluster's mean, weight and SSE.

Rows are read in place, and only ever used as residuals: differences from a point near their
cluster. So precision is relative to a cluster's own spread, however far apart the clusters lie.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from metaseed.engine.jit.compiling import inline, kernel, part
from metaseed.engine.jit.simd.intrinsics import fma, full, lanes, load, prefetch, store, total
from metaseed.engine.jit.simd.residual import difference
from metaseed.engine.jit.simd.vector import VECTOR_BYTES
from metaseed.engine.refine.hartigan import corrected_cost

PREFETCH_DISTANCE = 6  # in rows; a cluster's rows are scattered in memory
_BLOCK = 1024  # rows that are summed in float32
_MAX_CANCELLED = 0.6  # the share of a sum of squares that may cancel before it is recomputed


class GroupedRows(NamedTuple):
    """The rows, and a permutation that groups them by cluster. A *position* indexes `order`."""

    rows: ndarray  # (n, d), C-contiguous
    weights: ndarray  # float32, by row number; empty where all are one
    inverse_norms: ndarray  # likewise, in the centres' type; empty unless rows need normalising
    scale: float  # of residuals: a power of two that keeps their squares within float32
    order: ndarray  # row numbers, padded by `2 * PREFETCH_DISTANCE`
    keys: ndarray  # by position: twice the row's next label, plus one if that has changed
    costs: ndarray  # by position: weighted squared residuals, written by `compute_stats`


class Clusters(NamedTuple):
    """Each cluster's span of `GroupedRows.order`, and its statistics."""

    spans: ndarray  # (k, 3): start; where the new rows, or the second half, begin; stop
    centers: ndarray  # (k, d): what rows are compared with
    means: ndarray
    weights: ndarray
    sse: ndarray  # of scaled residuals


class UnmovedTotals(NamedTuple):
    """Weighted totals of the rows that kept their label, for each batch of a cluster's rows."""

    first_batch: ndarray  # (k + 1,): of each cluster
    residuals: ndarray  # (batches, padded d) float32
    weights: ndarray
    squares: ndarray


@inline
def weight_of(g: GroupedRows, position: int) -> np.float32:
    return g.weights[np.uint32(g.order[position])] if g.weights.shape[0] else np.float32(1)


@inline
def inverse_norm_of(g: GroupedRows, row: int) -> Any:
    return g.inverse_norms[np.uint32(row)] if g.inverse_norms.shape[0] else np.float32(1)


@inline
def removal_gain(square: np.float32, inverse_weight: np.float32, weight: np.float32) -> Any:
    """Hartigan's criterion: the SSE that a cluster loses with a row, per unit of its weight.

    The correction is at most 2, as for a pair: beyond that it would magnify rounding.
    """
    return corrected_cost(square, np.float32(1), -min(inverse_weight * weight, np.float32(0.5)))


@inline
def prefetch_values(rows: ndarray, row: int, start: int, like: ndarray) -> None:
    """Start loading as many values of a row as a vector of `like` has lanes."""
    for j in range(0, lanes(like), lanes(rows) * 64 // VECTOR_BYTES):
        prefetch(rows, (row, start + j))


@inline
def subtract(
    rows: ndarray, row: int, factor: float, later: int, center: ndarray, scale: float, out: ndarray
) -> np.float32:
    """Write `(factor * row - center) * scale`; return its squared norm. Prefetches row `later`."""
    d, squares = rows.shape[1], full(out, 0.0)
    whole = d - d % lanes(out)
    for j in range(0, whole, lanes(out)):
        prefetch_values(rows, later, j, out)
        x = difference(rows, (row, j), center, j, factor, scale, None)
        store(out, j, x)
        squares = fma(x, x, squares)
    prefetch(rows, (later, d - 1))
    if whole < d:
        x = difference(rows, (row, whole), center, whole, factor, scale, d - whole)
        store(out, whole, x)
        squares = fma(x, x, squares)
    return total(squares)


@inline
def residual(
    g: GroupedRows, position: int, centers: ndarray, cluster: int, out: ndarray
) -> np.float32:
    row, later = g.order[np.uint64(position)], g.order[np.uint64(position + PREFETCH_DISTANCE)]
    center = centers[np.uint64(cluster)]
    return subtract(g.rows, row, inverse_norm_of(g, row), later, center, g.scale, out)


@inline
def add_scaled(sums: ndarray, values: ndarray, factor: np.float32, d: int) -> None:
    for j in range(0, d, lanes(sums)):
        store(sums, j, fma(load(values, j), factor, load(sums, j)))


@part
def compute_stats(
    g: GroupedRows, clusters: Clusters, cluster: int, known: tuple, buffers: tuple
) -> None:
    """Compute a cluster's mean, weight and SSE.

    `known` holds a position, and the weight and summed squares of the cluster's rows before it.
    Their summed residuals are in `buffers[0]`.
    """
    (start, total_weight, square), (sums, block, row) = known, buffers
    d, mean, stop = g.rows.shape[1], clusters.means[cluster], clusters.spans[cluster, 2]
    for j in range(d):
        mean[j] = clusters.centers[cluster, j]
    for _ in range(2):
        for first in range(start, stop, _BLOCK):
            for j in range(d):
                block[j] = 0
            for position in range(first, min(first + _BLOCK, stop)):
                weight = weight_of(g, position)
                cost = weight * residual(g, position, clusters.means, cluster, row)
                g.costs[np.uint64(position)] = cost
                total_weight, square = total_weight + weight, square + cost
                add_scaled(block, row, weight, d)
            for j in range(d):
                sums[j] += block[j]
        shift, inverse = 0.0, 1 / total_weight if total_weight else 0.0
        for j in range(d):
            mean[j] += sums[j] * inverse / g.scale
            shift, sums[j] = shift + sums[j] * sums[j] * inverse, 0
        clusters.weights[cluster], clusters.sse[cluster] = total_weight, max(square - shift, 0.0)
        if shift <= _MAX_CANCELLED * square:
            return
        start, total_weight, square = clusters.spans[cluster, 0], 0.0, 0.0


@kernel
def update_stats(
    g: GroupedRows, clusters: Clusters, listed: ndarray, unmoved: UnmovedTotals, buffers: tuple
) -> None:
    """`compute_stats` for the listed clusters, reading only the rows that are new to them."""
    for cluster in listed:
        weight = square = 0.0
        for batch in range(unmoved.first_batch[cluster], unmoved.first_batch[cluster + 1]):
            weight, square = weight + unmoved.weights[batch], square + unmoved.squares[batch]
            for j in range(g.rows.shape[1]):
                buffers[0][j] += unmoved.residuals[batch, j]
        compute_stats(g, clusters, cluster, (clusters.spans[cluster, 1], weight, square), buffers)


@kernel
def counting_sort(old: ndarray, keys: ndarray, edges: ndarray, new: ndarray) -> None:
    """Sort rows by their keys. `edges`, zeros at first, receives where each key's rows begin."""
    for key in keys:
        edges[np.uint32(key)] += 1
    for key in range(1, edges.shape[0]):
        edges[key] += edges[key - 1]
    for position in range(keys.shape[0] - 1, -1, -1):
        key = np.uint32(keys[position])
        edges[key] -= 1
        new[np.uint64(edges[key])] = old[position]
