"""Finding outliers: neighbour distance proposes them, and Mahalanobis distance decides.

The isolated rows of a sample are set aside and the rest are clustered. All rows are then flagged by
those clusters and clustered again, as in the reweighting step of Rousseeuw's robust estimators.
Last, the flagged rows that form a cluster of their own are let back in.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from metaseed.cluster.completion import complete_sample
from metaseed.cluster.fit.budget import Budget
from metaseed.cluster.fit.pipeline import Pipeline, Settings
from metaseed.cluster.outliers.groups import FEWEST, HANDFUL, SMALL, overlooked_clusters
from metaseed.cluster.outliers.model import OutlierModel
from metaseed.cluster.sample import Sample, size_for
from metaseed.engine import memory, threads
from metaseed.engine.assign.mahalanobis import neighbor_distances
from metaseed.engine.geometry.ellipsoids import WIDEST_FULL
from metaseed.engine.geometry.euclidean import Geometry
from metaseed.engine.rows.dense import Rows

_MOST_ASIDE = 0.3  # the share of outliers that the method withstands
_FENCE = 1.3, 3.0  # the least and most times the median isolation at which rows are set aside
_DENSE = 0.15  # the quantile of isolation that lies a deviation below the median
_REMOTE = 3  # times the radius that holds the most of a cluster
_HEAVIEST = 50  # the most rows that one row's weight counts for in a cluster's shape
_REFERENCES, _REFERENCES_PER_CLUSTER, _FEWEST_NEIGHBORS = 512, 8, 3
_TINY = 0.1  # of the average cluster
_ROUNDS, _SETTLED = 4, 0.002  # rounds end once no larger share of the flags changes
_SETTINGS = Settings("memetic", max_iter=10)
_AMPLE = 10_000  # rows; a larger sample holds only a handful for each cluster


class Screened(NamedTuple):
    sample: Callable[[], Sample]
    kept: ndarray  # the points that are not outliers
    floors: ndarray
    model: OutlierModel

    def refitted(
        self, sample: Sample, labels: ndarray, centers: ndarray, contamination: float | None
    ) -> OutlierModel:
        """The model of other clusters of the kept points."""
        model, scores = OutlierModel.fit(sample, self.kept, labels, centers, self.floors)
        return model.flagging(contamination, scores, sample.weights)


def screen(
    rows: Rows,
    counts: range,
    contamination: float | None,
    *,
    unit_free: bool = False,
    budget: Budget | None = None,
) -> Screened:
    """Learn from a sample what is an outlier, given that the number of clusters is in `counts`.

    The same rows in any order give the same answer: no caller's seed plays a part.
    """
    budget, rng, most = budget or Budget.of(), np.random.default_rng(0), counts[-1]
    affordable = budget.left / _seconds_per_row(most, min(rows.n_features, WIDEST_FULL))
    size = int(min(size_for(most), max(min(affordable, _AMPLE), HANDFUL * (most + HANDFUL))))
    sample, shares = _drawn(rows, size, most, budget)
    floors, n = _floors(rows, sample.repeated(size)), len(shares)
    view = (sample.standardised() if unit_free else sample).narrowed(rng, remainder=True)
    # Where k is open, more centres than groups serve as well: they only outline the rows.
    k = min(max(counts[0], min(most, max(n // HANDFUL, 2))), n)

    def clustered(kept: ndarray, k: int) -> ndarray:
        inliers = Rows(view.points[kept], view.weights[kept], rows.threads)
        quick = Budget.of("fast")  # half a solution would flag whole clusters
        pipeline = Pipeline(inliers, min(k, inliers.n_rows), Geometry(), _SETTINGS, quick, rng)
        return pipeline.centers()

    def modelled(kept: ndarray, centers: ndarray) -> tuple[OutlierModel, ndarray]:
        labels = view.nearest(centers)
        means = sample._replace(weights=sample.weights * kept).means(labels, len(centers))
        return OutlierModel.fit(sample, kept, labels, means, floors)

    isolation = _isolation(view.points, counts, rng, rows.threads)
    kept = _not_isolated(view.weights, isolation, counts[0])
    centers = clustered(kept, k)
    kept = _cores(view, kept, centers)
    for remaining in reversed(range(_ROUNDS)):
        before = kept
        kept, centers = _without_strays(view, kept, centers)
        model, scores = modelled(kept, centers)
        kept = scores <= model.threshold
        if not (remaining and budget.left) or (before != kept).mean() <= _SETTLED:
            break
        centers = clustered(kept, k)
    columns = view.points if rows.sparse else sample.points
    if found := overlooked_clusters(view, columns, shares, kept, isolation, centers, most):
        kept[np.concatenate(found)] = True
        model, scores = modelled(kept, clustered(kept, min(k + len(found), most)))
    model = model.flagging(contamination, scores, sample.weights)
    # Beside a file, a large sample would take the memory that the search needs.
    held = rows.sparse or memory.may_keep(rows.X, 4 * sample.points.nbytes)
    again = (lambda: sample) if held else (lambda: _drawn(rows, size, most, budget)[0])
    return Screened(again, scores <= model.threshold, floors, model)


def _seconds_per_row(k: int, d: int) -> float:
    """Roughly, of the screening."""
    return 1e-9 * (2000 + 150 * d + 2 * d * d + k * (20 + d))


def _drawn(rows: Rows, size: int, most: int, budget: Budget) -> tuple[Sample, ndarray]:
    """A sample in which no row outweighs a cluster, and the points' true shares of the weight."""
    sample = complete_sample(rows, size, most, budget)
    # Far more repeats than distinct rows say no more about the clusters' shapes.
    unit = max(np.median(sample.weights) * len(sample.weights) / size, 1.0)
    weights = np.minimum(sample.weights, _HEAVIEST * np.median(sample.weights)) / unit
    bounded = sample._replace(weights=weights, stands_for=sample.stands_for * unit)
    return bounded, sample.weights / sample.weights.sum()


def _floors(rows: Rows, sample: Sample) -> ndarray:
    """A column that is constant in the sample gets the variance that it has in all rows."""
    floors = sample.floors()
    if rows.sparse or sample.stands_for == 1:
        return floors
    constant = np.flatnonzero(np.ptp(sample.points, axis=0) == 0)
    usual, total = sample.points[0, constant], sample.weights.sum() * sample.stands_for

    def squares(block: Rows) -> ndarray:
        weights = np.ones(block.n_rows) if block.weights is None else block.weights
        with np.errstate(all="ignore"):  # scoring names such rows
            return weights @ np.nan_to_num((block.values()[:, constant] - usual) ** 2, posinf=0)

    if len(constant):
        floors[constant] = sum(rows.per_block(squares, len(constant))) / total / sample.row_weight
    return floors


def _isolation(points: ndarray, counts: range, rng: np.random.Generator, n_threads: int) -> ndarray:
    """Summed distance to a handful of neighbours, or to their share of some references."""
    n, d = points.shape
    chosen = rng.permutation(n)[: max(_REFERENCES, _REFERENCES_PER_CLUSTER * counts[-1])]
    # A cluster of average size must not run out of neighbours.
    neighbors = min(HANDFUL, n / max(counts[0], 3) / 2) * len(chosen) / n
    references, count = points[chosen], min(max(int(neighbors), _FEWEST_NEIGHBORS) + 1, len(chosen))
    parts = threads.run(
        lambda span: neighbor_distances(points[span], references, count),
        threads.split(n, n * len(chosen) * (1 + d / 30)),
        n_threads,
    )
    sums = np.concatenate(parts)
    sums[chosen] *= count / max(count - 1, 1)  # these found themselves
    return sums


def _not_isolated(weights: ndarray, isolation: ndarray, k: int) -> ndarray:
    """Within a fence on a log scale, drawn from the denser half, which outliers cannot reach."""
    levels = [_DENSE, 0.5, 1 - _MOST_ASIDE]
    low, middle, high = np.quantile(isolation, levels, weights=weights, method="inverted_cdf")
    step = np.clip(middle / low if low else np.inf, *np.cbrt(_FENCE))
    fence = max(middle * step**3, high)
    # What is left must show the clusters' spread; among a few rows, two together are a group.
    n = len(weights)
    spare = max(min(n - 2 * k, (n - 2) // 3), 0)
    limit = max(fence, np.sort(isolation)[n - 1 - spare])
    return np.asarray((isolation <= limit) | (weights > HANDFUL))  # repeats are neighbours too


def _cores(sample: Sample, kept: ndarray, centers: ndarray) -> ndarray:
    """Less each cluster's remote points: a few that passed the fence would hide many others."""
    labels = sample.nearest(centers)
    radii = np.linalg.norm(sample.points - centers[labels], axis=1)
    sizes = np.bincount(labels[kept], minlength=len(centers))
    ordered = radii[kept][np.lexsort((radii[kept], labels[kept]))]
    places = sizes.cumsum() - sizes + ((1 - _MOST_ASIDE) * sizes).astype(int)
    reach = _REMOTE * ordered[np.minimum(places, len(ordered) - 1)]
    return np.asarray(kept & ((radii <= reach[labels]) | (sample.weights > HANDFUL)))


def _without_strays(sample: Sample, kept: ndarray, centers: ndarray) -> tuple[ndarray, ndarray]:
    """Far rows draw a centre however few they are. Small clusters are set aside, to be judged."""
    labels = sample.nearest(centers)
    mass = np.bincount(labels, sample.weights * kept, len(centers))
    few = (mass < FEWEST) | (mass * sample.stands_for <= HANDFUL)
    stray = (mass < SMALL * mass.mean()) & (few | (mass < _TINY * mass.mean()))
    real = (mass > 0) & ~stray
    return kept & real[labels], centers[real]
