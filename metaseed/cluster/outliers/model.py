"""The outlier model: Mahalanobis distance to the nearest cluster, and a threshold on it."""

from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy import ndarray
from scipy.sparse import issparse

from metaseed.cluster.outliers.threshold import doubt, threshold
from metaseed.cluster.sample import Sample
from metaseed.engine import blas
from metaseed.engine.assign.mahalanobis import nearest_by_sound_cells, prepare_sound_cells
from metaseed.engine.geometry.ellipsoids import (
    Ellipsoids,
    Moments,
    NotFinite,
    is_diagonal,
    pseudo_rows,
)
from metaseed.engine.geometry.marginals import Marginals
from metaseed.engine.geometry.shortlist import Shortlist
from metaseed.engine.rows.dense import Rows
from metaseed.engine.rows.masked import has_missing

_HIGHEST_SCORE = 2.0**100  # finite in float32
_HIGHEST_LEVERAGE = 0.75
_REJOINED_AT_ONCE = 1 << 21  # values
_LONG_PASS = 1e7  # work; a shorter one should not wait for its turn at the limit
_ROWS_PER_COLUMN = 2  # that the average cluster needs for a shape of its own
_SOUND = 4.0  # deviations within which a cell can belong to a cluster


@dataclass(frozen=True, eq=False)
class OutlierModel:
    """A row's score is its least Mahalanobis distance to a cluster; above `threshold` it is out.

    An outlier joins the cluster that is nearest by its cells within `sound` deviations, or by all
    its cells where that is None.
    """

    ellipsoids: Ellipsoids
    threshold: float
    sound: float | None = None

    @classmethod
    def fit(
        cls, sample: Sample, kept: ndarray, labels: ndarray, centers: ndarray, floors: ndarray
    ) -> tuple["OutlierModel", ndarray]:
        """The model of the `kept` points' clusters, and the scores of all points."""
        points, weights, (k, d) = sample.points, sample.weights * kept, centers.shape
        mass = np.bincount(labels, weights, k)
        if is_diagonal(points) or mass.sum() >= _ROWS_PER_COLUMN * d * k:
            ellipsoids = Ellipsoids.fit(
                Moments.of(points, weights, labels, centers), centers, floors
            )
            priors = pseudo_rows(mass, d)
        else:
            ellipsoids = Ellipsoids.of_one_shape(points, weights, labels, centers, floors)
            priors = mass.sum() - mass + pseudo_rows(mass.sum(), d)
        model = cls(ellipsoids, _HIGHEST_SCORE, _SOUND)
        scores = np.sqrt(model._shortlist.nearest(points)[1])
        unseen = _as_if_unseen(scores, mass[labels], priors[labels], ellipsoids)
        each = _repeated(unseen, weights), _repeated(scores, sample.weights)
        line = doubt(mass.sum() - k) * threshold(*each, d, ellipsoids.diagonal)
        spared = min(k, len(scores)) - 1
        return model._at(max(line, np.partition(scores, spared)[spared])), scores

    def flagging(
        self, share: float | None, scores: ndarray, weights: ndarray | None = None
    ) -> "OutlierModel":
        """This model, set to flag `share` of `scores` if given, but to leave a row a cluster."""
        if share is None:
            return self
        scores = scores if weights is None else _repeated(scores, weights)
        n = len(scores)
        if (count := min(round(share * n), n - len(self.ellipsoids.means))) <= 0:
            return self._at(_HIGHEST_SCORE)
        places = n - count - np.array([1, 0])
        below, above = np.partition(scores, places)[places]
        midway = (below + above) / 2
        return self._at(midway if midway < above else below)

    def applied(self, rows: Rows, share: float | None) -> tuple["OutlierModel", Any]:
        """This model, set to flag exactly `share` of rows that are at hand; and their scores."""
        scores = self.scores(rows)
        if share is None or not isinstance(scores, ndarray):
            return self, scores
        counted = scores if rows.weights is None else scores[rows.weights > 0]
        return self.flagging(share, counted), scores

    def select(self, order: ndarray) -> "OutlierModel":
        return replace(self, ellipsoids=self.ellipsoids.select(order))

    def scores(self, rows: Rows) -> Any:
        return self._per_row(rows, _scores)

    def inliers(self, rows: Rows) -> Any:
        return self._per_row(rows, _inliers)

    def rejoined(self, rows: Rows, labels: Any, outliers: Any) -> Any:
        """`labels`, overwritten for the outliers with the clusters that they join."""
        if not isinstance(labels, ndarray):
            return np.where(outliers, self._per_row(rows, _labels), labels)
        blank_labels = labels[rows.blank]
        prepare_sound_cells()
        step = _REJOINED_AT_ONCE // (1 if rows.sparse else rows.n_features) + 1
        for start in range(0, len(labels), step):
            if len(chosen := start + np.flatnonzero(outliers[start : start + step])):
                labels[chosen] = self._joined(rows.part(chosen))
        labels[rows.blank] = blank_labels
        return labels

    def _nearest(self, block: Rows) -> tuple[ndarray, ndarray]:
        """Each row's nearest ellipsoid and its squared distance, over the cells that it has."""
        values = block.values()
        if not has_missing(block):
            return self._shortlist.nearest(values)
        gaps = np.isnan(values).any(axis=1)
        labels, costs = np.empty(len(gaps), np.int32), np.empty(len(gaps))
        for some, measure in (gaps, self._marginals), (~gaps, self._shortlist):
            if some.any():
                labels[some], costs[some] = measure.nearest(values[some])
        return labels, costs

    def _joined(self, block: Rows) -> ndarray:
        labels, values = self._nearest(block)[0], block.values()
        if self.sound is not None and not issparse(values):
            nearest_by_sound_cells(values, *self.ellipsoids, self._deviations, self.sound, labels)
        return labels

    def _at(self, line: float) -> "OutlierModel":
        model = replace(self, threshold=float(line))
        vars(model)["_shortlist"] = self._shortlist
        return model

    @cached_property
    def _shortlist(self) -> Shortlist:
        return Shortlist(self.ellipsoids)

    @cached_property
    def _marginals(self) -> Marginals:
        return Marginals(self.ellipsoids)

    @cached_property
    def _deviations(self) -> ndarray:
        return self.ellipsoids.deviations()

    def _per_row(self, rows: Rows, function: Any) -> Any:
        work = self._shortlist.work()
        # Under our threads, those of BLAS would only be in each other's way.
        is_shared = rows.threads > 1 and rows.local and rows.n_rows * work > _LONG_PASS
        try:
            with blas.one_thread() if is_shared else nullcontext():
                return rows.per_row(partial(function, self), work)[0]
        except NotFinite:
            rows.refuse_values()


def _scores(model: OutlierModel, block: Rows) -> tuple[ndarray]:
    costs = model._nearest(block)[1]
    return (np.minimum(np.sqrt(costs), _HIGHEST_SCORE).astype(block.dtype, copy=False),)


def _inliers(model: OutlierModel, block: Rows) -> tuple[ndarray]:
    return (_scores(model, block)[0] <= model.threshold,)


def _labels(model: OutlierModel, block: Rows) -> tuple[ndarray]:
    return (model._joined(block),)


def _repeated(values: ndarray, weights: ndarray) -> ndarray:
    """Each value as many times as its weight, to the nearest row."""
    order = values.argsort()
    counts = np.diff(np.ceil(weights[order].cumsum() - 0.5), prepend=0)
    return values[order].repeat(counts.astype(int)) if counts.any() else values[weights > 0]


def _as_if_unseen(
    scores: ndarray, sizes: ndarray, priors: ndarray, ellipsoids: Ellipsoids
) -> ndarray:
    """Roughly the scores of fitted rows had each been left out (Sherman and Morrison's formula).

    `sizes` are of the rows' clusters, and `priors` the other rows that those shapes lean on.
    """
    sizes, d = np.maximum(sizes, 2), ellipsoids.means.shape[1]
    leverage = scores**2 * (1 + pseudo_rows(sizes, d) / len(scores)) / (sizes + priors)
    leverage = np.minimum(leverage / (d if ellipsoids.diagonal else 1), _HIGHEST_LEVERAGE)
    return np.asarray(scores * sizes / (sizes - 1) / np.sqrt(1 - leverage))
