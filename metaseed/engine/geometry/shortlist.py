"""Each row's nearest ellipsoid, measuring only those that a lower bound does not rule out.

With one whitener W for all, |W_c v| >= s_c |W v|, where s_c is the least singular value of
W_c W⁻¹. The right side is a Euclidean distance, which costs d operations and not d²/2.
"""

from typing import Any

import numpy as np
from numpy import ndarray
from scipy.linalg import solve_triangular
from scipy.sparse import issparse

from metaseed.engine.assign.mahalanobis import nearest_within_bounds
from metaseed.engine.geometry.ellipsoids import Ellipsoids, finite
from metaseed.engine.rows.blocks import frozen, sub_spans

# With fewer clusters, or fewer values in their whiteners, measuring them all is quicker.
_MIN_CLUSTERS, _MIN_VALUES = 8, 60_000
_MAX_TABLE = 1 << 18  # values in the bounds of one block
_ROUNDING = 1e-12
_ROUND_DOWN = 1 - 1e-9  # keeps rounding from raising a bound


class Shortlist:
    def __init__(self, ellipsoids: Ellipsoids) -> None:
        self._ellipsoids, (k, d) = ellipsoids, ellipsoids.means.shape
        self._terms: ndarray | None = None
        if ellipsoids.diagonal or k < _MIN_CLUSTERS or k * d * d < _MIN_VALUES:
            return
        with np.errstate(all="ignore"):
            scales = np.exp(np.broadcast_to(ellipsoids.log_volumes(), k))
        if not np.isfinite(scales).all():  # a stored whitener need not be invertible
            return
        whiteners = np.broadcast_to(ellipsoids.whiteners, (k, d, d))
        self._whiteners = frozen(np.ascontiguousarray(whiteners, float))
        self._common = np.tensordot(scales / k, self._whiteners, 1)
        self._origin = np.median(ellipsoids.means, axis=0)
        means = (ellipsoids.means - self._origin) @ self._common.T
        terms = [-2 * means.T, _ROUND_DOWN * (means**2).sum(axis=1), np.full(k, _ROUND_DOWN)]
        self._terms = np.vstack(terms) * (_ROUND_DOWN * self._min_singular_values_squared(scales))

    def _min_singular_values_squared(self, scales: ndarray) -> ndarray:
        rounding = _ROUNDING * np.abs(self._common)
        pairs = zip(self._whiteners, scales, strict=True)
        if all((np.abs(own * size - self._common) <= rounding).all() for own, size in pairs):
            return scales**-2  # proportional covariances
        ratios = self._whiteners @ solve_triangular(self._common, np.eye(len(rounding)), lower=True)
        squares = np.linalg.eigvalsh(ratios @ ratios.transpose(0, 2, 1))
        return np.maximum(squares[:, 0] - (1 - _ROUND_DOWN) * squares[:, -1], 0)

    def work(self) -> float:
        """Of one row, in rough nanoseconds."""
        k, d = self._ellipsoids.means.shape
        return self._ellipsoids.work() if self._terms is None else d * d / 2 + k * (1 + d / 15)

    def nearest(self, block: Any) -> tuple[ndarray, ndarray]:
        """As `Ellipsoids.nearest`."""
        if self._terms is None or issparse(block):
            return self._ellipsoids.nearest(block)
        labels, costs = np.empty(len(block), np.int32), np.empty(len(block))
        means, offset = np.array(self._ellipsoids.means, float, order="C"), np.empty(block.shape[1])
        for span in sub_spans(slice(0, len(block)), _MAX_TABLE // max(self._terms.shape) + 1):
            rows = np.array(block[span], float, order="C")
            with np.errstate(all="ignore"):
                whitened = (rows - self._origin) @ self._common.T
                squared_norms = np.einsum("ij,ij->i", whitened, whitened)
                terms = np.column_stack([whitened, np.ones(len(rows)), squared_norms])
                bounds, out = terms @ self._terms, (labels[span], costs[span])
            nearest_within_bounds(rows, means, self._whiteners, bounds, offset, out)
        return labels, finite(costs)
