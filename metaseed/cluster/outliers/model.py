"""The outlier model: Mahalanobis distance to the nearest cluster, and where to draw the line."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray
from scipy.special import chdtri

from metaseed.cluster.sample import Sample
from metaseed.engine.geometry.ellipsoids import Ellipsoids, Moments, NotFinite, pseudo_rows
from metaseed.engine.rows.dense import Rows

_HIGHEST_SCORE = 2.0**100  # finite in float32
_REJOINED_AT_ONCE = 1 << 21  # values


class OutlierModel(NamedTuple):
    """A row's score is its least Mahalanobis distance to a cluster; above `threshold` it is out."""

    ellipsoids: Ellipsoids
    threshold: float

    @classmethod
    def fit(
        cls, sample: Sample, kept: ndarray, labels: ndarray, centers: ndarray, floors: ndarray
    ) -> tuple["OutlierModel", ndarray]:
        """The model of the `kept` points' clusters, and the scores of all points."""
        moments = Moments.of(sample.points, sample.weights * kept, labels, centers)
        ellipsoids = Ellipsoids.fit(moments, centers, floors)
        scores = np.sqrt(ellipsoids.nearest(sample.points)[1])
        unseen = _as_if_unseen(scores[kept], moments.mass[labels[kept]], ellipsoids)
        doubt = _doubt(moments.mass.sum() - len(centers))
        return cls(ellipsoids, doubt * _threshold(unseen, scores, ellipsoids)), scores

    def flagging(self, share: float | None, scores: ndarray, spared: int) -> "OutlierModel":
        """This model, set to flag `share` of `scores` if given, and to leave `spared` of them."""
        n = len(scores)
        count = np.count_nonzero(scores > self.threshold) if share is None else round(share * n)
        if share is None and count <= n - spared:
            return self
        if (count := min(count, n - spared)) <= 0:
            return self._replace(threshold=_HIGHEST_SCORE)
        places = n - count - np.array([1, 0])
        below, above = np.partition(scores, places)[places]
        midway = (below + above) / 2
        return self._replace(threshold=float(midway if midway < above else below))

    def applied(self, rows: Rows, share: float | None) -> tuple["OutlierModel", Any]:
        """This model, set to flag exactly `share` of rows that are at hand; and their scores."""
        scores = self.scores(rows)
        if share is None or not isinstance(scores, ndarray):
            return self, scores
        counted = scores if rows.weights is None else scores[rows.weights > 0]
        return self.flagging(share, counted, len(self.ellipsoids.means)), scores

    def scores(self, rows: Rows) -> Any:
        return self._per_row(rows, _scores)

    def inliers(self, rows: Rows) -> Any:
        return self._per_row(rows, _inliers)

    def rejoined(self, rows: Rows, labels: Any, outliers: Any) -> Any:
        """`labels`, overwritten for the outliers with their Mahalanobis-nearest clusters."""
        if not isinstance(labels, ndarray):
            return np.where(outliers, self._per_row(rows, _labels), labels)
        step = _REJOINED_AT_ONCE // (1 if rows.sketched else rows.n_features) + 1
        for start in range(0, len(labels), step):
            if len(chosen := start + np.flatnonzero(outliers[start : start + step])):
                labels[chosen] = self.ellipsoids.nearest(rows.values(chosen))[0]
        labels[rows.blank] = 0
        return labels

    def _per_row(self, rows: Rows, function: Any) -> Any:
        try:
            return rows.per_row(partial(function, self), self.ellipsoids.work())[0]
        except NotFinite:
            rows.refuse_values()


def _scores(model: OutlierModel, block: Rows) -> tuple[ndarray]:
    costs = model.ellipsoids.nearest(block.values())[1]
    return (np.minimum(np.sqrt(costs), _HIGHEST_SCORE).astype(block.dtype, copy=False),)


def _inliers(model: OutlierModel, block: Rows) -> tuple[ndarray]:
    return (_scores(model, block)[0] <= model.threshold,)


def _labels(model: OutlierModel, block: Rows) -> tuple[ndarray]:
    return (model.ellipsoids.nearest(block.values())[0],)


def _as_if_unseen(scores: ndarray, sizes: ndarray, ellipsoids: Ellipsoids) -> ndarray:
    """Roughly the scores of fitted rows had each been left out of its cluster, of these sizes."""
    d = ellipsoids.means.shape[1]
    sizes, prior = np.maximum(sizes, 2), pseudo_rows(sizes, d)
    # Sherman and Morrison's formula; a row also has its share in the pooled shape.
    leverage = scores**2 * (1 + prior / len(scores)) / (sizes + prior)
    leverage = np.minimum(leverage / (d if ellipsoids.diagonal else 1), 0.75)
    return np.asarray(scores * sizes / (sizes - 1) / np.sqrt(1 - leverage))


def _doubt(freedom: float) -> float:
    """How many times wider clusters may be than they look, from these degrees of freedom.

    Few rows say little about a spread and less about a tail, and K-means picks the closest of them.
    """
    return float(min(1 + (14 / max(freedom, 1)) ** 1.5, 6))


def _threshold(inliers: ndarray, scores: ndarray, ellipsoids: Ellipsoids) -> float:
    """Well past where Gaussian clusters end, and further if the `inliers` have a longer tail.

    Where an even background reaches right up to the clusters, the line is drawn at their ends.
    """
    middle, *high = np.sort(inliers)[(len(inliers) * np.array([0.5, 0.9, 0.97])).astype(int)]
    usual, rare, end = np.sqrt(chdtri(ellipsoids.means.shape[1], [0.5, 1e-3, 2e-4]))
    limit, end = 1.5 * rare, end * max(middle / usual, 1.0)
    if ellipsoids.diagonal:  # many columns are idle or floored, so the scores set the scale
        limit = max(limit * middle / usual, 5.0)
    elif middle > 0.8 * usual and _background_from(end, scores, ellipsoids.means.shape[1]):
        return float(end)
    stretch = np.minimum(np.divide(high, middle), 3) if middle else 1.0
    return float(max(limit, *(high * stretch ** np.array([1.3, 0.7]))))


def _background_from(end: float, scores: ndarray, d: int) -> bool:
    """Whether rows grow more numerous with distance past `end`. In a tail they grow fewer."""
    edges = end * np.array([0.7, 1, 1.4, 2])
    last, within, beyond = np.histogram(scores, edges)[0]
    if beyond < max(12, 0.015 * len(scores)):
        return False
    # An even background grows with the volume of the shell, until it runs out.
    return bool(beyond >= min(1.2 ** (d - 1), 4) * within and (d > 3 or beyond >= 0.8 * last))
