"""Telling a sparse or small cluster from outliers, among the points that were flagged.

The flagged points are divided into groups by region growing. A group is a cluster if it is
separated from the other clusters, of a comparable spread, and large enough to deserve a centre.
"""

from collections import deque
from collections.abc import Iterator

import numpy as np
from numpy import ndarray
from scipy.spatial.distance import cdist

from metaseed.cluster.choose_k.dips import DensityDips
from metaseed.cluster.choose_k.selection import choose_k
from metaseed.cluster.fit.budget import Budget
from metaseed.cluster.quick_fit import quick_fit
from metaseed.engine.geometry.euclidean import Geometry
from metaseed.engine.reduce.sample import Sample

MIN_POINTS = 5  # from which a spread can be estimated
MIN_CLUSTER_ROWS = 20  # up to this many rows, size alone does not make a group a cluster
SMALL_CLUSTER = 1 / 4  # of the average cluster: a smaller one needs a redundant centre
_NOTABLE_SHARE, _MAJOR_SHARE = 0.025, 1 / 8  # of the total weight
# A group's spread, in those of the clusters: the least, the most, and the most if it is peaked.
_MIN_SPREAD, _MAX_SPREAD, _MAX_PEAKED_SPREAD = 0.5, 5.0, 30.0
_SEPARATION = 2.8  # a group's standard deviations between it and any centre
_MOST_TESTED = 128  # centres that are tested for dips; among more, some are always redundant
_MOST_SUBGROUPS = 16
_GROWTH_DEVIATIONS = 3  # a group ends this many standard deviations past its mean radius
# The middle 95% over the middle 50% is 1.9 for a uniform density, and 2.9 for a Gaussian.
_PEAKED, _PEAKED_ERROR = 2.05, 2  # the second is divided by the root of the number of points


def clusters_among_flagged(
    sample: Sample,
    features: ndarray,
    shares: ndarray,
    is_inlier: ndarray,
    isolation: ndarray,
    centers: ndarray,
    k: int,
    budget: Budget,
) -> list[ndarray]:
    """The members of each group of flagged points that is a cluster, if there may be up to `k`.

    `features` are the points before any projection, which would make a uniform box look peaked.
    `shares` are their shares of the total weight, and `isolation` their summed distances to their
    nearest neighbours. A point of weight 1 represents `sample.stands_for` rows of the data.
    """
    if sample.weights[~is_inlier].sum() < MIN_POINTS:
        return []
    # Centres with no dip between them share a group, and all but one of them are redundant.
    inliers = sample.subset(is_inlier)
    labels, n_redundant = inliers.nearest(centers), k
    if len(centers) <= _MOST_TESTED:
        labels = DensityDips.between(inliers, centers).groups(len(centers))[labels]
        n_redundant = k - len(np.unique(labels))
    means = inliers.means(labels, labels.max() + 1)
    totals = inliers.as_rows().measure(means, labels)
    sizes, spreads = totals.mass, np.sqrt(totals.errors / np.maximum(totals.mass, 1))
    small = SMALL_CLUSTER * sizes.mean()
    clusters: list[ndarray] = []
    groups = deque(_grown_groups(sample, np.flatnonzero(~is_inlier), isolation))
    while groups:
        members = groups.popleft()
        points, weights = sample.points[members], sample.weights[members]
        mean, share = np.average(points, 0, weights), shares[members].sum()
        spread = np.sqrt(np.average(((points - mean) ** 2).sum(axis=1), 0, weights))
        if not _is_separated(points, weights, means[sizes >= small]):
            continue
        widest = _MAX_SPREAD
        if _is_peaked(features[members]):
            widest = np.inf if share >= _MAJOR_SHARE else _MAX_PEAKED_SPREAD
        if spread / widest > spreads.max():  # it may be several sparse clusters side by side
            groups.extend(_subgroups(sample, members, n_redundant, budget))
            continue
        many = weights.sum() * sample.stands_for > MIN_CLUSTER_ROWS
        plausible = share >= _NOTABLE_SHARE and spread > _MIN_SPREAD * np.median(spreads)
        large = share >= _MAJOR_SHARE or weights.sum() >= small
        if large or (len(clusters) < n_redundant and (many or plausible)):
            clusters.append(members)
    return clusters


def _subgroups(sample: Sample, members: ndarray, most: int, budget: Budget) -> list[ndarray]:
    """The members of each, if the criterion for k finds several and there is time to ask it."""
    most = min(most, len(members) // MIN_CLUSTER_ROWS, _MOST_SUBGROUPS)
    if most < 2 or not budget.seconds_left:
        return []
    rows = sample.subset(members).as_rows()
    k = choose_k(rows, range(1, most + 1), budget=budget).k
    labels = rows.nearest(quick_fit(rows, k, Geometry(), budget, np.random.default_rng(0)).centers)
    return [members[labels == label] for label in np.unique(labels)] if np.ptp(labels) else []


def _is_separated(points: ndarray, weights: ndarray, centers: ndarray) -> bool:
    """Whether every centre is far from the group, in its one-sided spread towards that centre."""
    shares = weights / weights.sum()
    offsets, lines = points - shares @ points, centers - shares @ points
    distances = np.linalg.norm(lines, axis=1)
    towards = np.maximum(offsets @ lines.T, 0) / np.maximum(distances, 1e-300)
    # In many dimensions, the mean of a few points lies far from the true mean by chance.
    mean_error = shares @ (offsets**2).sum(axis=1) / len(points)
    return bool((distances**2 - mean_error >= _SEPARATION**2 * 2 * shares @ towards**2).all())


def _is_peaked(points: ndarray) -> bool:
    """By the quantile kurtosis of Crow and Siddiqui (1967): more so than a uniform density."""
    lowest, low, high, highest = np.quantile(points, [0.025, 0.25, 0.75, 0.975], axis=0)
    least = _PEAKED + _PEAKED_ERROR / len(points) ** 0.5
    return bool(np.linalg.norm(highest - lowest) > least * np.linalg.norm(high - low))


def _grown_groups(sample: Sample, flagged: ndarray, isolation: ndarray) -> Iterator[ndarray]:
    """Groups of the flagged points, each grown as a ball from the densest point that is left."""
    flagged = flagged[(isolation / sample.weights)[flagged].argsort(kind="stable")]
    while (weights := sample.weights[flagged]).sum() >= MIN_POINTS:
        points = sample.points[flagged]
        radii = cdist(points[:1], points)[0]
        order = radii.argsort(kind="stable")
        grown = radii <= radii[order[np.argmax(weights[order].cumsum() >= MIN_POINTS)]]
        inside = np.zeros_like(grown)
        while (grown & ~inside).any():
            inside |= grown
            share = weights * inside / weights[inside].sum()
            radii = cdist([share @ points], points)[0]
            mean = share @ radii
            # A Gaussian's radii vary this much at least. Few points can seem closer by chance.
            deviation = np.sqrt(max(share @ (radii - mean) ** 2, mean**2 / 2 / points.shape[1]))
            grown = radii <= mean + _GROWTH_DEVIATIONS * (1 + MIN_POINTS / inside.sum()) * deviation
        yield flagged[inside]
        flagged = flagged[~inside]
