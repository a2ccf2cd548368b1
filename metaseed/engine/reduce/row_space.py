"""Few rows of many features, in coordinates of the space that they span.

n rows need only n dimensions, and every partition keeps its SSE there. The coordinates are the
pivoted Cholesky factor of the rows' Gram matrix.
"""

import math
from collections.abc import Iterator

import numpy as np
from numpy import ndarray
from scipy.linalg import solve_triangular
from scipy.linalg.lapack import dpstrf

from metaseed.engine import blas, threads
from metaseed.engine.refine.refiner import Unresolved
from metaseed.engine.rows.blocks import sub_spans
from metaseed.engine.rows.dense import Rows

_STRIP_VALUES = 1 << 20  # multiplied at a time, so that the rows are never copied whole
_RANK_TOLERANCE = 1e-6  # of the largest pivot; the Gram matrix is float32
_MIN_RESOLVED = 1e-3  # of the total SSE; float32 cannot resolve an SSE below this


class RowSpace:
    """`rows` holds the coordinates of the original rows that have a positive weight.

    If `spherical`, the origin stays where it is, so that norms are kept too.
    """

    def __init__(self, rows: Rows, spherical: bool = False) -> None:
        kept = slice(None) if rows.weights is None else np.flatnonzero(rows.weights)
        self._original = rows.part(kept, rows.threads)
        X, weights = self._original.X, self._original.weights
        low, high = float(X.min()), float(X.max())
        if not -1e150 < low <= high < 1e150:
            rows.raise_not_finite()
        self._scale = 2.0 ** min(-math.frexp(high - low or high)[1], np.finfo(X.dtype).maxexp - 2)
        origin = np.zeros(X.shape[1]) if spherical else X.mean(axis=0, dtype=float)
        self._origin = (origin * self._scale).astype(X.dtype)
        gram = self._gram_matrix(X).astype(float)
        squares = gram.diagonal().copy()
        with blas.one_thread():
            factor, pivots, rank, _ = dpstrf(gram, _RANK_TOLERANCE * squares.max(), lower=True)
        self._pivots, coordinates = pivots[:rank] - 1, np.zeros((len(X), max(rank, 1)))
        coordinates[pivots - 1, :rank] = np.tril(factor[:, :rank])
        unexplained = squares - np.einsum("ij,ij->i", coordinates, coordinates)
        rounding = _MIN_RESOLVED * squares + 100 * np.maximum(unexplained, 0)
        self._min_sse = float(rounding.sum() if weights is None else (rounding * weights).sum())
        self.rows = Rows(coordinates / self._scale, weights, rows.threads)

    @blas.one_thread()
    def project(self, centers: ndarray) -> ndarray:
        """The nearest points of the space."""
        span = slice(0, centers.shape[1])
        pairs = zip(self._strips(self._original.X, span), self._strips(centers, span), strict=True)
        products = sum(rows.astype(float)[self._pivots] @ some.T for rows, some in pairs)
        if not (len(self._pivots) and np.isfinite(products).all()):
            raise Unresolved
        axes = self.rows.X[self._pivots] * self._scale  # lower triangular
        return solve_triangular(axes, products, lower=True).T / self._scale

    def lift(self, centers: ndarray) -> ndarray:
        """The means of the original rows' clusters about `centers`."""
        labels = self.rows.nearest(centers)
        sse = self.rows.measure(centers, labels).errors.sum() * self._scale * self._scale
        if not sse > self._min_sse:
            raise Unresolved
        return self._original.means(labels, len(centers))

    @blas.one_thread()
    def _gram_matrix(self, X: ndarray) -> ndarray:
        """Threads take some columns each."""

        def of_span(span: slice) -> ndarray:
            gram = np.zeros((len(X), len(X)), np.float32)
            for strip in self._strips(X, span):
                gram += strip @ strip.T
            return gram

        spans = threads.split(X.shape[1], X.size * len(X) / 80, most=4)
        return threads.summed(of_span, spans, self._original.threads, most=4)

    def _strips(self, points: ndarray, span: slice) -> Iterator[ndarray]:
        width = max(256, _STRIP_VALUES // self._original.n_rows)
        for columns in sub_spans(span, width):
            with np.errstate(over="ignore"):
                strip = points[:, columns] * self._scale
                strip -= self._origin[columns]
                strip = strip.astype(np.float32, copy=False)
            yield strip
