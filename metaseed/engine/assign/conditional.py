"""Gaussians and rows with missing values: marginal Mahalanobis distances, and conditional draws.

Both follow from the Schur complement. With precision P and offsets r that are 0 in the missing
features M, factor P[M, M] = L D L' and let y = inverse(L) (P r)[M]. The marginal squared distance
is r' P r - y' inverse(D) y. The missing values have mean -inverse(D L') y and precision P[M, M].
"""

import math
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from metaseed.engine.jit.compiling import inline, kernel, part
from metaseed.engine.jit.simd import intrinsics as simd
from metaseed.engine.jit.simd.intrinsics import fma

_ROUNDING = 1e-3  # more than float32 loses in a product with 100 columns
_LEAST_PIVOT = 1e-14  # of the diagonal entry: a smaller pivot is rounding error


def padded(array: ndarray, dtype: type = np.float64) -> ndarray:
    """A copy whose last axis is filled up with zeros to whole vectors."""
    *leading, width = array.shape
    out = simd.aligned_zeros((*leading, width + -width % simd.lane_count(dtype)), dtype)
    out[..., :width] = array
    return out


class ConditionalWorkspace(NamedTuple):
    observed: ndarray  # the row's observed features
    missing: ndarray  # M
    offsets: ndarray  # r, for the observed features only
    product: ndarray  # P r
    factor: ndarray  # D L', but with a column for every feature
    inverse_pivots: ndarray  # the diagonal of inverse(D)
    multipliers: ndarray  # one row of L
    solved: ndarray  # y
    rough_product: ndarray  # float32: R z, in `_lower_bound`

    @classmethod
    def of(cls, d: int, is_diagonal: bool = False) -> "ConditionalWorkspace":
        """Diagonal covariances need no factor."""
        offsets, product, *others = padded(np.zeros((5, d)))
        factor, rough = padded(np.zeros((0 if is_diagonal else d, d))), padded(offsets, np.float32)
        return cls._make([*np.empty((2, d), np.int64), offsets, product, factor, *others, rough])


@inline
def _split_features(row: ndarray, w: ConditionalWorkspace) -> int:
    """List the row's observed and missing features; return how many are observed."""
    count = 0
    for j in range(row.shape[0]):
        w.observed[count] = w.missing[j - count] = j
        count += row[j] == row[j]
    return count


@inline
def _quadratic_form(
    matrix: ndarray, count: int, product: ndarray, w: ConditionalWorkspace
) -> float:
    """r' A r, for the offsets in `w`. `product` receives A r."""
    for start in range(0, matrix.shape[0], simd.lanes(matrix)):
        sums = simd.full(matrix, 0)
        for t in range(count):
            sums = fma(simd.load(matrix, (w.observed[t], start)), w.offsets[t], sums)
        simd.store(product, start, sums)
    form = 0.0
    for t in range(count):
        form += w.offsets[t] * product[w.observed[t]]
    return form


@part
def _marginal_distance(
    row: ndarray, count: int, mean: ndarray, precision: ndarray, w: ConditionalWorkspace
) -> float:
    """The squared distance over the `count` observed features. Leaves y and the factor in `w`."""
    for t in range(count):
        w.offsets[t] = row[w.observed[t]] - mean[w.observed[t]]
    width, square = simd.lanes(precision), _quadratic_form(precision, count, w.product, w)
    for a in range(row.shape[0] - count):
        j = w.missing[a]
        y = w.product[j]
        for b in range(a):
            w.multipliers[b] = w.factor[b, j] * w.inverse_pivots[b]
            y -= w.multipliers[b] * w.solved[b]
        for start in range(j - j % width, row.shape[0], width):  # earlier columns are eliminated
            sums = simd.load(precision, (j, start))
            for b in range(a):
                sums = fma(simd.load(w.factor, (b, start)), -w.multipliers[b], sums)
            simd.store(w.factor, (a, start), sums)
        w.inverse_pivots[a] = 1 / max(w.factor[a, j], _LEAST_PIVOT * precision[j, j])
        w.solved[a] = y
        square -= y * y * w.inverse_pivots[a]
    return square


@kernel
def draw_missing(
    rows: ndarray, mean: ndarray, precision: ndarray, noise: ndarray, w: ConditionalWorkspace
) -> None:
    """Draw the rows' missing values given their others, from standard normal `noise`, in place.

    `precision` is `padded`.
    """
    for i in range(rows.shape[0]):
        count = _split_features(rows[i], w)
        _marginal_distance(rows[i], count, mean, precision, w)
        m = rows.shape[1] - count
        for a in range(m - 1, -1, -1):
            j, value = w.missing[a], -w.solved[a]
            for b in range(a + 1, m):
                value -= w.factor[a, w.missing[b]] * w.solved[b]
            w.solved[a] = value * w.inverse_pivots[a] + noise[i, j] * math.sqrt(w.inverse_pivots[a])
            rows[i, j] = mean[j] + w.solved[a]


class Gaussians(NamedTuple):
    """k Gaussians. The matrices are `padded`: one for each, one for all, or none if diagonal."""

    means: ndarray  # (k, d)
    scales: ndarray  # (k, d): 1 over the standard deviations
    precisions: ndarray
    correlations: ndarray  # float32
    mean_panels: ndarray  # see `as_panels`
    scale_panels: ndarray  # divided by the root of the correlations' largest eigenvalue


@inline
def _lower_bound(row: ndarray, count: int, g: Gaussians, c: int, w: ConditionalWorkspace) -> float:
    """By Cauchy-Schwarz, the marginal squared distance is at least (z' z)² / z' R z."""
    square = 0.0
    for t in range(count):
        j = w.observed[t]
        w.offsets[t] = (row[j] - g.means[c, j]) * g.scales[c, j]
        square += w.offsets[t] ** 2
    form = _quadratic_form(g.correlations[c % g.correlations.shape[0]], count, w.rough_product, w)
    return square * square / (form * (1 + _ROUNDING) + _ROUNDING * square)


@kernel
def nearest_marginals(
    rows: ndarray, g: Gaussians, bounds: ndarray, costs: ndarray, w: ConditionalWorkspace
) -> None:
    """Each row's least squared distance to a Gaussian, over its observed features.

    The standardised distance over the largest eigenvalue is a lower bound that rules out most
    Gaussians, and is exact for diagonal ones. `bounds`, (panels, lanes), is overwritten with it.
    """
    width = simd.lanes(bounds)
    for i in range(rows.shape[0]):
        row = rows[i]
        count, lowest = _split_features(row, w), simd.full(bounds, np.inf)
        for panel in range(bounds.shape[0]):
            sums = simd.full(bounds, 0)
            for t in range(count):
                at = panel, w.observed[t], 0
                offsets = simd.load(g.mean_panels, at) - row[w.observed[t]]
                z = offsets * simd.load(g.scale_panels, at)
                sums = fma(z, z, sums)
            simd.store(bounds, (panel, 0), sums)
            lowest = simd.minimum(sums, lowest)
        least, first = -simd.largest(0.0 - lowest), 0
        for panel in range(bounds.shape[0] - 1, -1, -1):
            found = simd.bits(simd.load(bounds, (panel, 0)) == least)
            first = panel * width + simd.lowest_bit(found) if found else first
        costs[i] = least
        if not g.precisions.shape[0] or not least < np.inf:
            continue
        precision = g.precisions[first % g.precisions.shape[0]]
        cost = max(_marginal_distance(row, count, g.means[first], precision, w), least)
        for panel in range(bounds.shape[0]):
            candidates = simd.bits(simd.load(bounds, (panel, 0)) < cost)
            while candidates:
                lane = simd.lowest_bit(candidates)
                c, candidates = panel * width + lane, candidates & (candidates - 1)
                if c == first or c >= g.means.shape[0] or _lower_bound(row, count, g, c, w) > cost:
                    continue
                precision = g.precisions[c % g.precisions.shape[0]]
                square = _marginal_distance(row, count, g.means[c], precision, w)
                cost = min(cost, max(square, bounds[panel, lane]))
        costs[i] = cost
