"""The outlier pre-filter: nearest-neighbour distance proposes, and Mahalanobis distance decides.

On a sample, the points with the largest summed distance to their neighbours (Angiulli and Pizzuti
2002) are trimmed, and the rest are clustered. All points are then flagged by those clusters and
clustered again, as in the reweighting step of robust estimators (Rousseeuw and Van Driessen 1999).
Last, the flagged points that form a cluster of their own are readmitted.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from metaseed.cluster.fit.budget import Budget
from metaseed.cluster.imputation import imputed_sample
from metaseed.cluster.outliers.flagged_groups import (
    MIN_CLUSTER_ROWS,
    MIN_POINTS,
    SMALL_CLUSTER,
    clusters_among_flagged,
)
from metaseed.cluster.outliers.model import OutlierModel
from metaseed.cluster.quick_fit import quick_fit
from metaseed.engine import threads
from metaseed.engine.assign.mahalanobis import neighbor_distances
from metaseed.engine.geometry.ellipsoids import WIDEST_FULL
from metaseed.engine.geometry.euclidean import Geometry
from metaseed.engine.reduce.sample import Sample, size_for
from metaseed.engine.rows.dense import Rows

_MOST_TRIMMED = 0.3  # the share of outliers that the method withstands
_FENCE = 1.3, 3.0  # the least and most times the median `_isolation` at which points are trimmed
_LOWER_QUANTILE = 0.15  # a standard deviation below the median
_REMOTE = 3  # times the radius that holds the untrimmed share of a cluster
_MAX_WEIGHT = 50  # times the median: the most that one point counts for in a covariance
_REFERENCES, _REFERENCES_PER_CLUSTER = 512, 8  # points among which neighbours are sought
_MIN_NEIGHBORS = 3
_TINY_CLUSTER = 0.1  # of the average cluster
_MAX_ITER, _TOL = 4, 0.002  # reweighting ends once no larger share of the flags changes
_LARGE_SAMPLE = 10_000  # points; a larger sample has only `MIN_CLUSTER_ROWS` for each cluster


class Prefiltered(NamedTuple):
    sample: Callable[[], Sample]  # drawn again, if it is too large to keep
    kept: ndarray  # a mask of the inliers among its points
    floors: ndarray  # each column's least variance
    model: OutlierModel

    def refitted(
        self, sample: Sample, labels: ndarray, centers: ndarray, contamination: float | None
    ) -> OutlierModel:
        """The outlier model for another clustering of the kept points."""
        model, scores = OutlierModel.fit(sample, self.kept, labels, centers, self.floors)
        return model.flagging(contamination, scores, sample.weights)


def prefilter(
    rows: Rows, counts: range, contamination: float | None, unit_free: bool, budget: Budget
) -> Prefiltered:
    """Learn from a sample what is an outlier, given that the number of clusters is in `counts`.

    With `unit_free`, neighbours and clusters are found on standardised columns. The same rows in
    any order give the same answer: no caller's seed plays a part.
    """
    rng, max_k = np.random.default_rng(0), counts[-1]
    # Under a time limit, the sample's size follows from a rough cost of each row, in nanoseconds.
    d = min(rows.n_features, WIDEST_FULL)
    affordable = 1e9 * budget.seconds_left / (2000 + 150 * d + 2 * d * d + max_k * (20 + d))
    needed = MIN_CLUSTER_ROWS * (max_k + MIN_CLUSTER_ROWS)
    size = int(min(size_for(max_k), max(min(affordable, _LARGE_SAMPLE), needed)))

    def draw() -> Sample:
        sample = imputed_sample(rows, size, max_k, budget)
        return sample.in_unit_free_order() if unit_free else sample

    sample = draw()
    sample, shares = _capped(sample, size), sample.weights / sample.weights.sum()
    view = (sample.standardised() if unit_free else sample).projected(rng, residual=True)
    floors, n = sample.repeated(size).floors_among(rows), len(shares)
    # Where k is open, more centres than groups serve as well: they only have to cover the points.
    k = min(max(counts[0], min(max_k, max(n // MIN_CLUSTER_ROWS, 2))), n)

    def clustered(kept: ndarray, k: int) -> ndarray:
        inliers = view.subset(kept).as_rows(rows.threads)
        return quick_fit(inliers, min(k, inliers.n_rows), Geometry(), budget, rng).centers

    def modelled(kept: ndarray, centers: ndarray) -> tuple[OutlierModel, ndarray]:
        labels = view.nearest(centers)
        means = sample._replace(weights=sample.weights * kept).means(labels, len(centers))
        return OutlierModel.fit(sample, kept, labels, means, floors)

    isolation = _isolation(view.points, counts, rng, rows.threads)
    kept = _not_isolated(view.weights, isolation, counts[0])
    centers = clustered(kept, k)
    kept = _without_remote_points(view, kept, centers)
    for remaining in reversed(range(_MAX_ITER)):
        before = kept
        kept, centers = _without_tiny_clusters(view, kept, centers)
        model, scores = modelled(kept, centers)
        kept = scores <= model.threshold
        if not (remaining and budget.seconds_left) or (before != kept).mean() <= _TOL:
            break
        centers = clustered(kept, k)
    features = sample.dense_or(view)
    found = clusters_among_flagged(view, features, shares, kept, isolation, centers, max_k, budget)
    if found:
        kept[np.concatenate(found)] = True
        model, scores = modelled(kept, clustered(kept, min(k + len(found), max_k)))
    model = model.flagging(contamination, scores, sample.weights)
    again = (lambda: sample) if sample.fits_beside(rows) else (lambda: _capped(draw(), size))
    return Prefiltered(again, scores <= model.threshold, floors, model)


def _capped(sample: Sample, size: int) -> Sample:
    """With weights such that no point outweighs a cluster."""
    median = np.median(sample.weights)
    # Far more duplicates than distinct rows say no more about the clusters' shapes.
    unit = max(median * len(sample.weights) / size, 1.0)
    weights = np.minimum(sample.weights, _MAX_WEIGHT * median) / unit
    return sample._replace(weights=weights, stands_for=sample.stands_for * unit)


def _isolation(points: ndarray, counts: range, rng: np.random.Generator, n_threads: int) -> ndarray:
    """Each point's summed distance to its nearest neighbours, among a subset of references."""
    n, d = points.shape
    chosen = rng.permutation(n)[: max(_REFERENCES, _REFERENCES_PER_CLUSTER * counts[-1])]
    # A cluster of average size must not run out of neighbours.
    neighbors = min(MIN_CLUSTER_ROWS, n / max(counts[0], 3) / 2) * len(chosen) / n
    references, count = points[chosen], min(max(int(neighbors), _MIN_NEIGHBORS) + 1, len(chosen))
    parts = threads.run(
        lambda span: neighbor_distances(points[span], references, count),
        threads.split(n, n * len(chosen) * (1 + d / 30)),
        n_threads,
    )
    sums = np.concatenate(parts)
    sums[chosen] *= count / max(count - 1, 1)  # these are their own nearest neighbours
    return sums


def _not_isolated(weights: ndarray, isolation: ndarray, k: int) -> ndarray:
    """Within three deviations of the median on a log scale, estimated from the denser half."""
    levels = [_LOWER_QUANTILE, 0.5, 1 - _MOST_TRIMMED]
    low, median, high = np.quantile(isolation, levels, weights=weights, method="inverted_cdf")
    step = np.clip(median / low if low else np.inf, *np.cbrt(_FENCE))
    fence = max(median * step**3, high)
    # What is left must show the clusters' spread; among a few rows, two together are a group.
    n = len(weights)
    most_trimmed = max(min(n - 2 * k, (n - 2) // 3), 0)
    limit = max(fence, np.sort(isolation)[n - 1 - most_trimmed])
    return np.asarray((isolation <= limit) | (weights > MIN_CLUSTER_ROWS))  # duplicates are near


def _without_remote_points(sample: Sample, kept: ndarray, centers: ndarray) -> ndarray:
    """Trim each cluster by radius: a few outliers within the fence would mask many others."""
    labels = sample.nearest(centers)
    radii = np.linalg.norm(sample.points - centers[labels], axis=1)
    sizes = np.bincount(labels[kept], minlength=len(centers))
    ordered = radii[kept][np.lexsort((radii[kept], labels[kept]))]
    places = sizes.cumsum() - sizes + ((1 - _MOST_TRIMMED) * sizes).astype(int)
    limits = _REMOTE * ordered[np.minimum(places, len(ordered) - 1)]
    return np.asarray(kept & ((radii <= limits[labels]) | (sample.weights > MIN_CLUSTER_ROWS)))


def _without_tiny_clusters(
    sample: Sample, kept: ndarray, centers: ndarray
) -> tuple[ndarray, ndarray]:
    """Far points attract a centre however few they are, so tiny clusters are flagged for now."""
    labels = sample.nearest(centers)
    sizes = np.bincount(labels, sample.weights * kept, len(centers))
    few = (sizes < MIN_POINTS) | (sizes * sample.stands_for <= MIN_CLUSTER_ROWS)
    tiny = sizes < np.where(few, SMALL_CLUSTER, _TINY_CLUSTER) * sizes.mean()
    return kept & ~tiny[labels], centers[~tiny]
