"""Few rows of many features, in coordinates of the space that they span.

n rows need only n dimensions, and every partition keeps its SSE there.
"""

import math

import numpy as np
from numpy import ndarray

from metaseed.engine.jit.compiling import kernel
from metaseed.engine.rows.dense import Rows

_WORTH_COMPILING, _LARGEST_COPY = 50_000, 1 << 25  # values
_CACHED = 1 << 15  # values
_RESOLVED = 1e-3  # of the rows' whole spread; float32 blurs an SSE below this


def suits(rows: Rows, k: int) -> bool:
    """Whether the products of all pairs of rows cost less than they save a search."""
    n, d = rows.n_rows, rows.n_features
    dense = rows.local and not rows.sketched
    return dense and 1 < k < n <= min(100 * k, d / 3) and _WORTH_COMPILING <= n * d <= _LARGEST_COPY


class Span:
    """`rows` holds the coordinates of the given rows that have a positive weight."""

    def __init__(self, given: Rows) -> None:
        kept = slice(None) if given.weights is None else np.flatnonzero(given.weights)
        self._given = given.part(kept, given.threads)
        X = self._given.X
        low, high = float(X.min()), float(X.max())
        if not -1e150 < low <= high < 1e150:
            given.refuse_values()
        self._scale = 2.0 ** min(-math.frexp(high - low or high)[1], np.finfo(X.dtype).maxexp - 2)
        mean = (X.mean(axis=0, dtype=float) * self._scale).astype(X.dtype)
        centred = np.empty(X.shape, np.float32)
        step = 1 + _CACHED // X.shape[1]
        for part in (slice(start, start + step) for start in range(0, len(X), step)):
            centred[part] = X[part] * self._scale - mean
        products, weights = centred @ centred.T, self._given.weights
        coordinates, left = np.zeros(products.shape), products.diagonal().astype(float)
        rank = _factorise(products, left, coordinates)
        blur = _RESOLVED * products.diagonal() + 100 * np.maximum(left, 0)
        self._least_sse = float(blur.sum() if weights is None else (blur * weights).sum())
        self.rows = Rows(coordinates[:, : max(rank, 1)] / self._scale, weights, given.threads)

    def lifted(self, centers: ndarray) -> ndarray | None:
        """The means of the clusters about `centers`; None if they are too tight to be trusted."""
        labels, k = self.rows.nearest(centers), len(centers)
        totals = self.rows.measure(centers, labels)
        sse = totals.errors.sum() * self._scale * self._scale
        if not (totals.mass.all() and sse > self._least_sse):
            return None
        table = self._given.tally(labels, np.full_like(labels, -1), k, len(labels))
        return table[:, :-2] / table[:, -2:-1]


@kernel
def _factorise(products: ndarray, left: ndarray, out: ndarray) -> int:
    """Pivoted Cholesky, to float32's precision; returns the rank. `left` begins as the diagonal.

    LAPACK's last bits would depend on its number of threads.
    """
    n, least = out.shape[0], 0.0
    for axis in range(n):
        pivot = 0
        for i in range(n):
            pivot = i if left[i] > left[pivot] else pivot
        least = max(least, 1e-6 * left[pivot])
        if left[pivot] <= least:
            return axis
        length = math.sqrt(left[pivot])
        for i in range(n):
            if left[i] > 0:
                known = 0.0
                for j in range(axis):
                    known += out[i, j] * out[pivot, j]
                out[i, axis] = (products[pivot, i] - known) / length
                left[i] -= out[i, axis] * out[i, axis]
        left[pivot] = 0.0
    return n
