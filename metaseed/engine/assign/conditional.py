"""Gaussians seen through a row's observed cells: marginal distances, and conditional draws.

With precision P and offsets r that are 0 in the missing cells M, let L L' = P[M, M] and
y = inverse(L) (P r)[M]. The marginal squared distance is r' P r - y' y, and the missing cells have
the mean -inverse(L') y and the precision P[M, M].
"""

import math
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from metaseed.engine.jit.compiling import inline, kernel, part

_ROUNDING = 1e-3  # more than float32 loses in a product with 100 columns


class Scratch(NamedTuple):
    gaps: ndarray  # M
    offsets: ndarray  # r
    factor: ndarray  # L
    solved: ndarray  # y
    standard: ndarray  # r in deviations, float32

    @classmethod
    def of(cls, d: int) -> "Scratch":
        return cls(
            np.empty(d, np.int64),
            np.empty(d),
            np.empty((d, d)),
            np.empty(d),
            np.empty(d, np.float32),
        )


@part
def _condition(row: ndarray, mean: ndarray, precision: ndarray, s: Scratch) -> tuple[int, float]:
    """Fill the scratch; return the number of missing cells, and the marginal squared distance."""
    d, m, square = row.shape[0], 0, 0.0
    for j in range(d):
        s.offsets[j] = row[j] - mean[j] if row[j] == row[j] else 0.0
    for j in range(d):
        pull = 0.0
        for other in range(d):
            pull += precision[j, other] * s.offsets[other]
        square += pull * s.offsets[j]
        s.gaps[m], s.solved[m] = j, pull
        m += row[j] != row[j]
    for a in range(m):
        for b in range(a + 1):
            value = precision[s.gaps[a], s.gaps[b]]
            for earlier in range(b):
                value -= s.factor[a, earlier] * s.factor[b, earlier]
            least = 1e-14 * precision[s.gaps[a], s.gaps[a]]  # below, it is rounding
            s.factor[a, b] = value / s.factor[b, b] if b < a else math.sqrt(max(value, least))
        for b in range(a):
            s.solved[a] -= s.factor[a, b] * s.solved[b]
        s.solved[a] /= s.factor[a, a]
        square -= s.solved[a] * s.solved[a]
    return m, square


@kernel
def draw_missing(
    rows: ndarray, mean: ndarray, precision: ndarray, noise: ndarray, s: Scratch
) -> None:
    """Draw the rows' missing cells given their others, from standard normal `noise`, in place."""
    for i in range(rows.shape[0]):
        m = _condition(rows[i], mean, precision, s)[0]
        for a in range(m - 1, -1, -1):
            value = noise[i, s.gaps[a]] - s.solved[a]
            for b in range(a + 1, m):
                value -= s.factor[b, a] * s.solved[b]
            s.solved[a] = value / s.factor[a, a]
            rows[i, s.gaps[a]] = mean[s.gaps[a]] + s.solved[a]


@inline
def _bound(row: ndarray, mean: ndarray, scale: ndarray, correlation: ndarray, s: Scratch) -> float:
    """By Cauchy and Schwarz, the marginal squared distance is at least (z' z)² / z' R z."""
    z, square, spread = s.standard, 0.0, 0.0
    for j in range(z.shape[0]):
        z[j] = (row[j] - mean[j]) * scale[j] if row[j] == row[j] else 0.0
    for j in range(z.shape[0]):
        pull = np.float32(0)
        for other in range(z.shape[0]):
            pull += correlation[j, other] * z[other]
        square, spread = square + np.float64(z[j]) ** 2, spread + np.float64(pull) * z[j]
    return square * square / (spread * (1 + _ROUNDING) + _ROUNDING * square)


@kernel
def nearest_marginals(
    rows: ndarray,
    means: ndarray,
    scales: ndarray,
    precisions: ndarray,
    correlations: ndarray,
    shrinks: ndarray,
    bounds: ndarray,
    labels: ndarray,
    costs: ndarray,
    s: Scratch,
) -> None:
    """Each row's nearest Gaussian over its observed cells, and the squared distance.

    `scales` are 1 over each one's deviations. `precisions` and `correlations` have one for each,
    one for all, or none if the columns are independent. `shrinks` are 1 over the correlations'
    largest eigenvalues, by which most Gaussians are ruled out. `bounds` is scratch.
    """
    k, d = means.shape
    for i in range(rows.shape[0]):
        first = 0
        for c in range(k):
            square = 0.0
            for j in range(d):
                z = (rows[i, j] - means[c, j]) * scales[c, j]
                square += z * z if rows[i, j] == rows[i, j] else 0.0
            bounds[c] = square * shrinks[c]
            first = c if bounds[c] < bounds[first] else first
        labels[i], costs[i] = first, bounds[first]
        if not precisions.shape[0] or not costs[i] < np.inf:
            continue
        costs[i] = np.inf
        for turn in range(k):
            c = first if turn == 0 else 0 if turn == first else turn
            if bounds[c] >= costs[i]:
                continue
            shape = c % precisions.shape[0]
            if turn and _bound(rows[i], means[c], scales[c], correlations[shape], s) > costs[i]:
                continue
            square = _condition(rows[i], means[c], precisions[shape], s)[1]
            if square < costs[i]:
                labels[i], costs[i] = c, max(square, bounds[c])
