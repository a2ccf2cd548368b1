"""A dense, low-rank sketch of wide sparse rows, on which the search can run.

The best k centres lie close to the span of the first k principal axes (Drineas, Frieze, Kannan,
Vempala and Vinay 2004), which a randomized SVD finds. Hartigan's method (Hartigan 1975) on the full
rows then recovers what the sketch left out: a sparse row weighs so much in its own centre that
Lloyd's algorithm hardly ever moves it.
"""

import math
from time import perf_counter
from typing import Any

import numpy as np
from numpy import ndarray
from numpy.random import Generator
from scipy.sparse import csr_array

from metaseed.engine import blas, threads
from metaseed.engine.assign import csr
from metaseed.engine.assign.csr import Matrix, product_error, products
from metaseed.engine.jit.compiling import kernel
from metaseed.engine.jit.simd.intrinsics import aligned_zeros
from metaseed.engine.reduce.randomized_svd import randomized_svd
from metaseed.engine.rows.dense import Rows
from metaseed.engine.rows.sparse import WideSparseRows

_MAX_PASSES = 100


def rank_for(k: int) -> int:
    """Twice as many axes as clusters, and some, in whole vectors on any processor."""
    return min(-(-(2 * k + 12) // 32) * 32, 128)


class Sketch:
    """Of the rows of positive weight.

    Attributes
    ----------
    rows : Rows
        Their coordinates on the axes, in their own units. If `spherical`, the origin stays where
        it is, and one more axis holds the rest of their mean.
    residual : float
        The SSE that lies off the axes.
    """

    def __init__(self, rows: Rows, rank: int, rng: Generator, spherical: bool = False) -> None:
        X, weights = rows.X, rows.weights_or_ones()
        self.kept = np.flatnonzero(weights)
        if len(self.kept) < rows.n_rows:
            X, weights = X[self.kept], weights[self.kept]
        self.threads, self.shares = rows.threads, weights / weights.sum()
        self._original, self._spherical = rows, spherical
        self._compact(X)
        start = aligned_zeros((len(weights), rank), np.float32)
        rng.random(dtype=np.float32, out=start)
        shares = self.shares.astype(np.float32)
        points, self.rotation = randomized_svd(self._gram_times, start, shares)
        mean = np.einsum("i,ij->j", self.shares, points)
        explained = np.einsum("i,ij,ij->", self.shares, points, points) - mean @ mean
        unexplained = max(self.variance - explained, 0.0)
        self.residual = unexplained * weights.sum() / self.scale / self.scale
        self._mean_off_axes = math.sqrt(max(self._squared_mean - mean @ mean, 0.0)) / self.scale
        points = self._with_mean_axis(np.divide(points, self.scale, dtype=float))
        self.rows = Rows(points, weights, self.threads)

    def _with_mean_axis(self, points: ndarray) -> ndarray:
        if not self._spherical:
            return points
        return np.column_stack([points, np.full(len(points), self._mean_off_axes)])

    def _compact(self, X: Any) -> None:
        """Keep a scaled float32 copy: empty columns are dropped, and full ones centred."""
        counts = np.bincount(X.indices, minlength=X.shape[1])
        self.used = np.flatnonzero(counts) if X.nnz else np.zeros(1, int)
        columns = (np.cumsum(counts > 0, dtype=np.int32) - 1).take(X.indices)
        self.origin, values = np.zeros(len(self.used)), X.data
        if counts.max() == X.shape[0] and not self._spherical:
            self.origin[columns[: X.indptr[1]]] = values[: X.indptr[1]]
            self.origin[counts[self.used] < X.shape[0]] = 0
            values = values - self.origin.take(columns)
        largest = max(float(values.max(initial=0)), -float(values.min(initial=0)))
        self.scale = 2.0 ** min(-math.frexp(largest)[1], 500)
        scaled = np.multiply(values, np.float64(self.scale), out=np.empty(X.nnz, np.float32))
        starts = X.indptr.astype(np.int32 if X.nnz < 2**31 else np.int64)
        compact = csr_array((scaled, columns, starts), shape=(X.shape[0], len(self.used)))
        self._scaled = WideSparseRows(compact, self.shares * X.shape[0], self.threads)
        squares = csr_array((np.square(scaled, dtype=float), columns, starts), compact.shape).sum(1)
        self.transposed = csr.as_matrix(compact.tocsc())
        mean = self.shares.astype(np.float32) @ compact
        self._squared_mean = float(np.einsum("j,j->", mean, mean))
        self.variance = max(np.einsum("i,i->", self.shares, squares) - self._squared_mean, 0.0)

    def _product(self, matrix: Matrix, table: ndarray) -> ndarray:
        count = len(matrix.starts) - 1
        out = aligned_zeros((count, table.shape[1]), np.float32)
        spans = threads.split(count, len(matrix.values) * table.shape[1] / 16)
        threads.run(lambda s: csr.multiply(matrix.part(s), table, out[s]), spans, self.threads)
        return out

    def _gram_times(self, basis: ndarray) -> ndarray:
        """Keeps the middle product: the principal axes are `span @ rotation`."""
        self.span = self._product(self.transposed, basis)
        return self._product(self._scaled.matrix, self.span)

    @blas.one_thread()
    def project(self, centers: ndarray) -> ndarray:
        offsets = centers[:, self.used] - self.origin
        return self._with_mean_axis(offsets @ self.span @ self.rotation)

    def lift(self, centers: ndarray, min_gain: float = np.inf, deadline: float = np.inf) -> ndarray:
        """The means of the original rows' clusters about `centers`.

        Hartigan's method runs first, while a pass lowers the SSE by more than the share `min_gain`.
        """
        rows, k, found = self._original, len(centers), self.rows.nearest(centers)
        if min_gain < 1:
            self._hartigan(found, k, min_gain, deadline)
        labels = np.zeros(rows.n_rows, np.int32)
        labels[self.kept] = found
        table = _cluster_sums(rows, labels, k)
        # An empty cluster starts on another one's centre, and Lloyd's loop then refills it.
        table[table[:, -1] == 0] = table[found[0]]
        return table[:, :-2] / table[:, -2:-1]

    def _hartigan(self, labels: ndarray, k: int, min_gain: float, deadline: float) -> None:
        rows, spherical = self._scaled, self._spherical
        sums = _cluster_sums(rows, labels, k)
        squared_norms = np.einsum("ij,ij->i", sums[:, :-2], sums[:, :-2])
        clusters = csr.as_table(sums, 1.0), squared_norms, sums[:, -2].copy(), sums[:, -1].copy()
        min_decrease = min_gain * len(labels) * self.variance / (2 * self.scale if spherical else 1)
        args = rows.matrix, rows.weights, labels, clusters, spherical
        dots = np.empty(csr.padded_width(k), np.float32)
        for _ in range(_MAX_PASSES):
            if perf_counter() > deadline or _hartigan_pass(*args, dots) <= min_decrease:
                break


def _cluster_sums(rows: Rows, labels: ndarray, k: int) -> ndarray:
    """For each cluster: the weighted sum of its rows, their weight and their count."""
    return rows.sum_changes(labels, np.full(rows.n_rows, -1, np.int32), k, rows.n_rows)


@kernel
def _hartigan_pass(
    m: Matrix, weights: ndarray, labels: ndarray, clusters: tuple, spherical: bool, dots: ndarray
) -> float:
    """One pass of Hartigan's moves; returns its gain.

    It works on the clusters' weighted sums, of which a sparse row changes few entries, and not on
    their means. The SSE is a constant less each sum's squared norm over its cluster's weight or, on
    the sphere, twice each norm.
    """
    (sums, squared_norms, cluster_weights, counts), gained = clusters, 0.0
    for row in range(labels.shape[0]):
        old, w = labels[row], weights[row]
        if counts[old] < 2 or not cluster_weights[old] > w * (1 + 1e-6):
            continue
        own = w * w * products(m, row, sums, 1.0, dots)
        without_row = max(squared_norms[old] - 2 * w * dots[old] + own, 0.0)
        if spherical:
            loss = math.sqrt(squared_norms[old]) - math.sqrt(without_row)
        else:
            weight = cluster_weights[old]
            loss = squared_norms[old] / weight - without_row / (weight - w)
        best, new = loss + product_error(m, row) * abs(loss), old
        for c in range(cluster_weights.shape[0]):
            with_row = max(squared_norms[c] + 2 * w * dots[c] + own, 0.0)
            if spherical:
                gain = math.sqrt(with_row) - math.sqrt(squared_norms[c])
            else:
                weight = cluster_weights[c]
                gain = with_row * weight - squared_norms[c] * (weight + w)
                gain /= (weight + w) * weight
                gain = gain if counts[c] else own / w
            if gain > best and c != old:
                best, new = gain, c
        if new == old:
            continue
        squared_norms[old] = without_row
        squared_norms[new] = max(squared_norms[new] + 2 * w * dots[new] + own, 0.0)
        cluster_weights[old] -= w
        cluster_weights[new] += w
        counts[old], counts[new] = counts[old] - 1, counts[new] + 1
        for entry in range(m.starts[row], m.starts[row + 1]):
            j, value = m.columns[np.uint64(entry)], w * m.values[np.uint64(entry)]
            sums[j, old] -= value
            sums[j, new] += value
        labels[row], gained = new, gained + best - loss
    return gained
