"""Telling a sparse or small cluster from outliers, among the rows that were flagged."""

from collections.abc import Iterator

import numpy as np
from numpy import ndarray
from scipy.spatial.distance import cdist

from metaseed.cluster.choose_k.valleys import Valleys
from metaseed.cluster.sample import Sample

FEWEST = 5  # rows that can show a spread
HANDFUL = 20  # rows that are too few to vouch for themselves
SMALL = 1 / 4  # of the average cluster: a smaller one must earn its centre
_NOTABLE, _MAJOR = 0.025, 1 / 8  # shares of all rows
_HEAPED, _WIDER, _FAR_WIDER = 0.5, 5, 30  # spreads, in those of the clusters
_APART = 2  # a group's spreads between it and the nearest centre
_EDGE, _LEAST_EDGE = (
    3,
    1.3,
)  # a group ends this many deviations past its mean radius, or this factor
# The middle 95% over the middle 50% is 1.9 for an even scatter, and 2.9 for a Gaussian.
_PEAKED, _BY_CHANCE = 2.05, 2  # the second over the root of the points


def overlooked_clusters(
    sample: Sample,
    columns: ndarray,
    shares: ndarray,
    kept: ndarray,
    isolation: ndarray,
    centers: ndarray,
    k: int,
) -> list[ndarray]:
    """The groups among the flagged points that are clusters, if there may be up to `k`.

    A group must lie to one side and be in scale with the clusters. If it is small, it must also
    find a centre to spare. `columns` are the points on their own axes, along which scatter is even,
    and `shares` their shares of all the weight.
    """
    if sample.weights[~kept].sum() < FEWEST:
        return []
    # Centres with no valley between them share a group, and all but one of them are spare.
    inliers = sample.subset(kept)
    labels = Valleys.between(inliers, centers).groups(len(centers))[inliers.nearest(centers)]
    mass, spreads = _spreads(inliers, labels, labels.max() + 1)
    spare, clusters = k - len(mass), []
    for members in _knots(sample, np.flatnonzero(~kept), isolation):
        points, weights = sample.points[members], sample.weights[members]
        middle, share = np.average(points, 0, weights), shares[members].sum()
        spread = np.sqrt(np.average(((points - middle) ** 2).sum(axis=1), 0, weights))
        if cdist([middle], centers).min() < (1 if share >= _MAJOR else _APART) * spread:
            continue
        widest = _WIDER
        if _is_peaked(columns[members]):
            widest = np.inf if share >= _MAJOR else _FAR_WIDER
        if spread / widest > spreads.max():
            continue
        many = weights.sum() * sample.stands_for > HANDFUL
        plausible = share >= _NOTABLE and spread > _HEAPED * np.median(spreads)
        large = share >= _MAJOR or (many and weights.sum() >= SMALL * mass.mean())
        if large or (len(clusters) < spare and (many or plausible)):
            clusters.append(members)
    return clusters


def _is_peaked(points: ndarray) -> bool:
    lowest, low, high, highest = np.quantile(points, [0.025, 0.25, 0.75, 0.975], axis=0)
    least = _PEAKED + _BY_CHANCE / len(points) ** 0.5
    return bool(np.linalg.norm(highest - lowest) > least * np.linalg.norm(high - low))


def _spreads(sample: Sample, labels: ndarray, k: int) -> tuple[ndarray, ndarray]:
    """Each cluster's weight, and root mean squared distance from its mean."""
    squares = ((sample.points - sample.means(labels, k)[labels]) ** 2).sum(axis=1)
    mass = np.bincount(labels, sample.weights, k)
    return mass, np.sqrt(np.bincount(labels, sample.weights * squares, k) / np.maximum(mass, 1))


def _knots(sample: Sample, flagged: ndarray, isolation: ndarray) -> Iterator[ndarray]:
    """Groups of the flagged points, each grown from the densest that is left until it ends."""
    points, weights = sample.points[flagged], sample.weights[flagged]
    seen = np.zeros(len(flagged), bool)
    for seed in (isolation[flagged] / weights).argsort(kind="stable"):
        if seen[seed]:
            continue
        radii = cdist(points[[seed]], points)[0]
        order = radii.argsort(kind="stable")
        inside = radii <= radii[order[np.argmax(weights[order].cumsum() >= FEWEST)]]
        while is_new := seen[inside].mean() < 1 / 2:
            share = weights * inside / weights[inside].sum()
            radii = cdist([share @ points], points)[0]
            mean = share @ radii
            edge = max(mean + _EDGE * np.sqrt(share @ (radii - mean) ** 2), _LEAST_EDGE * mean)
            if not (grown := (radii <= edge) & ~inside).any():
                break
            inside |= grown
        seen |= inside
        if is_new:
            yield flagged[inside]
