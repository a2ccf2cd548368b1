"""Finding outliers: neighbour distance proposes them, and Mahalanobis distance decides.

The most isolated rows of a sample are set aside, in several shares. Each share leads to clusters,
to covariances, and so to flags. The flags that explain the sample best are kept.
"""

import copy
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy import ndarray
from scipy.spatial.distance import cdist

from metaseed.cluster.choose_k.selection import choose_k
from metaseed.cluster.outliers.hypotheses import FEWEST, HANDFUL, Likelihood, Reading
from metaseed.cluster.outliers.model import OutlierModel
from metaseed.cluster.sample import Sample, merge_cheapest, search, size_for
from metaseed.engine import memory, threads
from metaseed.engine.kernels.scoring import neighbor_distances
from metaseed.engine.rows.dense import Rows

_HEAVIEST = 50  # the most rows that one row's weight can stand for
_MOST_REFERENCES = 2048
_SHARES = (0.3, 0.22, 0.12, 0.06, 0.02, 0.0)
_ROUNDS = 4

# Centres for some points: their number may be fixed, or chosen there and then.
Clusterer = Callable[[Sample], ndarray]


class Screened(NamedTuple):
    sample: Callable[[], Sample]  # to be called once
    kept: ndarray  # the points that are not outliers
    floors: ndarray
    model: OutlierModel


def screen(
    rows: Rows,
    counts: range,
    contamination: float | None,
    rng: np.random.Generator,
    unit_free: bool = False,
) -> Screened:
    """Learn from a sample what is an outlier, given that the number of clusters is in `counts`."""
    draw_again = partial(_drawn, rows, counts[-1], copy.deepcopy(rng))
    sample = _drawn(rows, counts[-1], rng)
    floors = sample.floors()
    view = (sample.standardised() if unit_free else sample).narrowed(rng, remainder=True)

    def cluster(part: Sample) -> ndarray:
        nonlocal counts
        if len(counts) == 1:
            return search(part.workspace(), counts[0], rng, passes=100)[0]
        k = choose_k(Rows(part.points, part.weights, 1), counts).k
        centers = search(part.workspace(), k, rng, passes=100)[0]
        if len(centers) > 1:  # other shares of outliers will not change k by much
            counts = counts[: 2 * counts.index(len(centers)) + 10]
        return centers

    view_floors = floors if view is sample else view.floors()
    _, kept, labels, centers = _best_reading(view, view_floors, cluster, counts, rng, rows.threads)
    centers = sample._replace(weights=sample.weights * kept).means(labels, len(centers))
    model, scores = OutlierModel.fit(sample, kept, labels, centers, floors)
    model = model.flagging(contamination, scores, counts[0])
    # Beside a file, a large sample would take the memory that the search needs.
    held = rows.sketched or memory.may_keep(rows.X, 4 * sample.points.nbytes)
    return Screened(
        (lambda: sample) if held else draw_again, scores <= model.threshold, floors, model
    )


def _drawn(rows: Rows, k: int, rng: np.random.Generator) -> Sample:
    sample = Sample.of(rows, size_for(k), rng)
    # Beside one giant weight, whole clusters of light rows would look like a few strays.
    return sample._replace(
        weights=np.clip(sample.weights / np.median(sample.weights), 1, _HEAVIEST)
    )


def _best_reading(
    sample: Sample,
    floors: ndarray,
    cluster: Clusterer,
    counts: range,
    rng: np.random.Generator,
    n_threads: int,
) -> Reading:
    n, k = len(sample.points), counts[0]
    neighbors = int(np.clip(n / max(k, 3) / 2, 3, HANDFUL))
    isolation = _isolation(sample.points, neighbors, rng, n_threads)
    ranks = (-isolation).argsort(kind="stable").argsort()
    # What is left must show the clusters' spread; among a few rows, two together are a group.
    spare = max(min(n - 2 * k, (n - 2) // 3), 0)
    most, *fewer = (min(round(share * n), spare) for share in _SHARES)

    def setting_aside(count: int) -> Reading:
        kept = ranks >= count
        return _settle(sample, kept, cluster(sample.subset(kept)), floors, rng)

    readings = [setting_aside(most)]
    flagged = n - readings[0].kept.sum()
    if not flagged:
        return readings[0]
    # Shares far above what the largest one flagged would only repeat it.
    others = {*fewer, _widest_gap(isolation, most)} - {most}
    readings += [setting_aside(count) for count in sorted(others) if count <= 1.5 * flagged]
    likelihood = Likelihood(readings)
    best = max(readings, key=likelihood)
    # No share may part a sparse cluster from the outliers around it: offer it a centre directly.
    while (~best.kept).sum() >= FEWEST and counts[-1] > 1:
        kept, centers = _with_densest_outliers(best, isolation, counts[-1])
        rival = _settle(sample, kept, centers, floors, rng, passes=0)
        if rival.kept.sum() < best.kept.sum() + FEWEST or likelihood(rival) <= likelihood(best):
            break
        best = rival
    # Beside a far wider cluster, nearest centres cut the others badly, so likelihood misjudges it.
    group = best.wide_group()
    if len(group) and (len(best.centers) < counts[-1] or best.has_spare_center()):
        kept = best.kept.copy()
        kept[group] = True
        return _settle(sample, kept, cluster(sample.subset(kept)), floors, rng)
    return best


def _with_densest_outliers(
    reading: Reading, isolation: ndarray, most_clusters: int
) -> tuple[ndarray, ndarray]:
    """The kept points and the centres, if the densest knot of outliers were a cluster."""
    sample, kept, centers = reading.sample, reading.kept.copy(), reading.centers
    flagged = np.flatnonzero(~kept)
    core = sample.points[flagged[isolation[flagged].argmin()]]
    distances = cdist([core], sample.points[flagged])[0]
    nearest = distances.argsort(kind="stable")[:HANDFUL]
    knot = flagged[nearest[distances[nearest] <= 2.5 * distances[nearest[FEWEST - 1]]]]
    kept[knot] = True
    if len(centers) == most_clusters:
        centers = merge_cheapest(centers, reading.tally()[0])[0]
    return kept, np.vstack([centers, sample.points[knot].mean(axis=0)])


def _isolation(points: ndarray, count: int, rng: np.random.Generator, n_threads: int) -> ndarray:
    """Summed distance to the nearest `count` others, among a bounded number of references."""
    n, d = points.shape
    chosen = rng.permutation(n)[: max(_MOST_REFERENCES, min(n // 2, 4 * _MOST_REFERENCES))]
    references, count = points[chosen], min(count + 1, len(chosen))
    parts = threads.run(
        lambda span: neighbor_distances(points[span], references, count),
        threads.split(n, n * len(chosen) * (1 + d / 30)),
        n_threads,
    )
    sums = np.concatenate(parts)
    sums[chosen] *= count / max(count - 1, 1)  # these found themselves
    return sums


def _widest_gap(isolation: ndarray, most: int) -> int:
    """How many points come before the sharpest fall in isolation."""
    top = np.sort(isolation)[::-1][: most + 1]
    return int((top[1:] / top[:-1]).argmin()) + 1 if most and top[-1] > 0 else 0


def _settle(
    sample: Sample,
    kept: ndarray,
    centers: ndarray,
    floors: ndarray,
    rng: np.random.Generator,
    passes: int = 30,
) -> Reading:
    """Flag all points by the clusters of the kept ones, cluster those anew, and repeat."""
    k = len(np.unique(sample.nearest(centers)))  # fewer, if there are fewer distinct rows
    for remaining in reversed(range(_ROUNDS)):
        labels = sample.nearest(centers)
        real = ~Reading(sample, kept, labels, centers).strays()
        if not real.all():
            kept, centers = kept & real[labels], centers[real]
            labels = sample.nearest(centers)
        model, scores = OutlierModel.fit(sample, kept, labels, centers, floors)
        before, kept = kept, scores <= model.threshold
        if not remaining or kept.sum() < k or (real.all() and (before == kept).all()):
            break
        centers = search(sample.subset(kept).workspace(), k, rng, centers, passes)[0]
    return Reading(sample, kept, labels, centers)
