"""The outlier model: Mahalanobis distance to the nearest cluster, and a threshold on it.

It decides only which rows are outliers. They go to the nearest centre, like any row.
"""

from collections.abc import Callable
from contextlib import nullcontext
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy import ndarray

from metaseed.cluster.outliers.threshold import small_sample_factor, threshold
from metaseed.engine import blas
from metaseed.engine.geometry.ellipsoids import (
    Ellipsoids,
    Moments,
    NotFinite,
    is_diagonal,
    pseudo_rows,
)
from metaseed.engine.geometry.marginals import Marginals
from metaseed.engine.geometry.shortlist import Shortlist
from metaseed.engine.reduce.sample import Sample
from metaseed.engine.rows.dense import Rows
from metaseed.engine.rows.masked import has_missing

_HIGHEST_SCORE = 2.0**100  # finite in float32
_HIGHEST_LEVERAGE = 0.75  # so the leave-one-out correction at most doubles a score
_LONG_PASS = 1e7  # nanoseconds; a shorter pass is not worth the lock on BLAS's thread limit
_ROWS_PER_COLUMN = 2  # that the average cluster needs for a covariance of its own


class _Parameters(NamedTuple):
    ellipsoids: Ellipsoids
    threshold: float


class OutlierModel(_Parameters):
    """A row's score is its least Mahalanobis distance to a cluster, over its observed values.

    A row whose score is above `threshold` is an outlier. Unlike a plain named tuple, this subclass
    can cache what it derives from the ellipsoids.
    """

    @classmethod
    def fit(
        cls, sample: Sample, is_inlier: ndarray, labels: ndarray, centers: ndarray, floors: ndarray
    ) -> tuple[Self, ndarray]:
        """The model of the inliers' clusters, and the scores of all points."""
        points, weights, (k, d) = sample.points, sample.weights * is_inlier, centers.shape
        sizes = np.bincount(labels, weights, k)
        if is_diagonal(points) or sizes.sum() >= _ROWS_PER_COLUMN * d * k:
            moments = Moments.of(points, weights, labels, centers)
            ellipsoids = Ellipsoids.fit(moments, centers, floors)
            priors = pseudo_rows(sizes, d)
        else:
            ellipsoids = Ellipsoids.proportional(points, weights, labels, centers, floors)
            priors = sizes.sum() - sizes + pseudo_rows(sizes.sum(), d)
        model = cls(ellipsoids, _HIGHEST_SCORE)
        scores = np.sqrt(model._shortlist.nearest(points)[1])
        held_out = _leave_one_out(scores, sizes[labels], priors[labels], ellipsoids)
        by_row = _repeated(held_out, weights), _repeated(scores, sample.weights)
        cutoff = small_sample_factor(sizes.sum() - k) * threshold(*by_row, d, ellipsoids.diagonal)
        last_needed = min(k, len(scores)) - 1  # k rows must stay inliers
        lowest_cutoff = np.partition(scores, last_needed)[last_needed]
        return model.with_threshold(max(cutoff, lowest_cutoff)), scores

    def flagging(
        self, share: float | None, scores: ndarray, weights: ndarray | None = None
    ) -> Self:
        """This model, set to flag `share` of `scores` if given, but to leave k inliers."""
        if share is None:
            return self
        scores = scores if weights is None else _repeated(scores, weights)
        n = len(scores)
        if (count := min(round(share * n), n - len(self.ellipsoids.means))) <= 0:
            return self.with_threshold(_HIGHEST_SCORE)
        ranks = n - count - np.array([1, 0])
        below, above = np.partition(scores, ranks)[ranks]
        midway = (below + above) / 2
        return self.with_threshold(midway if midway < above else below)

    def applied(self, rows: Rows, share: float | None) -> tuple[Self, Any]:
        """This model, set to flag exactly `share` of the rows unless on Dask; and their scores."""
        scores = self.scores(rows)
        if share is None or not isinstance(scores, ndarray):
            return self, scores
        counted = scores if rows.weights is None else scores[rows.weights > 0]
        return self.flagging(share, counted), scores

    def with_threshold(self, value: float) -> Self:
        model = self._replace(threshold=min(float(value), _HIGHEST_SCORE))
        vars(model).update(vars(self))  # the caches depend on the ellipsoids alone
        return model

    def renumbered(self, order: ndarray) -> Self:
        return self._replace(ellipsoids=self.ellipsoids.select(order))

    def scores(self, rows: Rows) -> Any:
        return self._per_row(rows, self._block_scores)

    def inliers(self, rows: Rows) -> Any:
        return self._per_row(rows, lambda block: self._block_scores(block) <= self.threshold)

    def _block_scores(self, block: Rows) -> ndarray:
        scores = np.minimum(np.sqrt(self._squared_scores(block)), _HIGHEST_SCORE)
        return scores.astype(block.dtype, copy=False)

    def _squared_scores(self, block: Rows) -> ndarray:
        values = block.values()
        if not has_missing(block):
            return self._shortlist.nearest(values)[1]
        incomplete = np.isnan(values).any(axis=1)
        squares = np.empty(len(incomplete))
        if incomplete.any():
            squares[incomplete] = self._marginals.squared_distances(values[incomplete])
        if not incomplete.all():
            squares[~incomplete] = self._shortlist.nearest(values[~incomplete])[1]
        return squares

    @cached_property
    def _shortlist(self) -> Shortlist:
        return Shortlist(self.ellipsoids)

    @cached_property
    def _marginals(self) -> Marginals:
        return Marginals(self.ellipsoids)

    def _per_row(self, rows: Rows, function: Callable[[Rows], ndarray]) -> Any:
        if rows.n_features != (d := self.ellipsoids.means.shape[1]):  # the kernels trust this
            raise ValueError(f"X has {rows.n_features} features, but the outlier model has {d}.")
        work = self._shortlist.work()
        # Our threads would oversubscribe the cores if each started BLAS threads of its own.
        is_parallel = rows.threads > 1 and rows.n_local_rows * work > _LONG_PASS
        try:
            with blas.one_thread() if is_parallel else nullcontext():
                return rows.per_row(lambda block: (function(block),), work)[0]
        except NotFinite:
            rows.raise_not_finite()


def restricted(rows: Rows, is_inlier: Any) -> Rows:
    """The rows, with weight zero for the outliers."""
    if isinstance(is_inlier, ndarray) and is_inlier.all():
        return rows
    return rows.reweighted(is_inlier if rows.weights is None else is_inlier * rows.weights)


def _repeated(values: ndarray, weights: ndarray) -> ndarray:
    """Each value as many times as its weight, to the nearest row."""
    order = values.argsort()
    counts = np.diff(np.ceil(weights[order].cumsum() - 0.5), prepend=0)
    return values[order].repeat(counts.astype(int)) if counts.any() else values[weights > 0]


def _leave_one_out(
    scores: ndarray, sizes: ndarray, priors: ndarray, ellipsoids: Ellipsoids
) -> ndarray:
    """Approximate leave-one-out scores of fitted rows, by the Sherman–Morrison formula.

    `sizes` are those of the rows' clusters, and `priors` the pseudo-counts in their covariances.
    """
    sizes, d = np.maximum(sizes, 2), ellipsoids.means.shape[1]
    leverage = scores**2 * (1 + pseudo_rows(sizes, d) / len(scores)) / (sizes + priors)
    leverage = np.minimum(leverage / (d if ellipsoids.diagonal else 1), _HIGHEST_LEVERAGE)
    return np.asarray(scores * sizes / (sizes - 1) / np.sqrt(1 - leverage))
