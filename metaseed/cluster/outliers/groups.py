"""Telling a sparse or small cluster from outliers, among the rows that were flagged."""

from collections import deque
from collections.abc import Iterator

import numpy as np
from numpy import ndarray
from scipy.spatial.distance import cdist

from metaseed.cluster.choose_k.selection import choose_k
from metaseed.cluster.choose_k.valleys import Valleys
from metaseed.cluster.sample import Sample, search
from metaseed.engine.rows.dense import Rows

FEWEST = 5  # rows that can show a spread
HANDFUL = 20  # rows that are too few to vouch for themselves
SMALL = 1 / 4  # of the average cluster: a smaller one must earn its centre
_NOTABLE, _MAJOR = 0.025, 1 / 8  # shares of all rows
_HEAPED, _WIDER, _FAR_WIDER = 0.5, 5.0, 30.0  # spreads, in those of the clusters
_APART = 2.8  # a group's deviations between it and a centre
_MOST_JOINED = 128  # centres; among more, some are always to spare
_MOST_PIECES = 16
_EDGE = 3  # a group ends this many deviations past its mean radius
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
    labels, spare = inliers.nearest(centers), k
    if len(centers) <= _MOST_JOINED:
        labels = Valleys.between(inliers, centers).groups(len(centers))[labels]
        spare = k - len(np.unique(labels))
    mass, means, spreads = _tally(inliers, labels, labels.max() + 1)
    clusters: list[ndarray] = []
    knots = deque(_knots(sample, np.flatnonzero(~kept), isolation))
    while knots:
        members = knots.popleft()
        points, weights = sample.points[members], sample.weights[members]
        middle, share = np.average(points, 0, weights), shares[members].sum()
        spread = np.sqrt(np.average(((points - middle) ** 2).sum(axis=1), 0, weights))
        if not _is_apart(points, weights, means[mass >= SMALL * mass.mean()]):
            continue
        widest = _WIDER
        if _is_peaked(columns[members]):
            widest = np.inf if share >= _MAJOR else _FAR_WIDER
        if spread / widest > spreads.max():
            knots.extend(_pieces(sample, members, spare))  # sparse neighbours grow together
            continue
        many = weights.sum() * sample.stands_for > HANDFUL
        plausible = share >= _NOTABLE and spread > _HEAPED * np.median(spreads)
        large = share >= _MAJOR or weights.sum() >= SMALL * mass.mean()
        if large or (len(clusters) < spare and (many or plausible)):
            clusters.append(members)
    return clusters


def _pieces(sample: Sample, members: ndarray, most: int) -> list[ndarray]:
    """The groups within a knot, if it holds several."""
    if (most := min(most, len(members) // HANDFUL)) < 2:
        return []
    knot = sample.subset(members)
    k = choose_k(Rows(knot.points, knot.weights, 1), range(1, min(most, _MOST_PIECES) + 1)).k
    labels = knot.nearest(search(knot.tiles(), k, np.random.default_rng(0))[0])
    return [members[labels == label] for label in np.unique(labels)] if np.ptp(labels) else []


def _is_apart(points: ndarray, weights: ndarray, centers: ndarray) -> bool:
    """Whether a group stops short of every centre. Only its reach towards that centre counts."""
    shares = weights / weights.sum()
    offsets, lines = points - shares @ points, centers - shares @ points
    gaps = np.linalg.norm(lines, axis=1)
    towards = np.maximum(offsets @ lines.T, 0) / np.maximum(gaps, 1e-300)
    # In many columns, chance alone puts the mean of a few points far from their true middle.
    chance = shares @ (offsets**2).sum(axis=1) / len(points)
    return bool((gaps**2 - chance >= _APART**2 * 2 * shares @ towards**2).all())


def _is_peaked(points: ndarray) -> bool:
    lowest, low, high, highest = np.quantile(points, [0.025, 0.25, 0.75, 0.975], axis=0)
    least = _PEAKED + _BY_CHANCE / len(points) ** 0.5
    return bool(np.linalg.norm(highest - lowest) > least * np.linalg.norm(high - low))


def _tally(sample: Sample, labels: ndarray, k: int) -> tuple[ndarray, ndarray, ndarray]:
    """Each cluster's weight, mean, and root mean squared distance from that."""
    mass, means = np.bincount(labels, sample.weights, k), sample.means(labels, k)
    squares = sample.weights * ((sample.points - means[labels]) ** 2).sum(axis=1)
    return mass, means, np.sqrt(np.bincount(labels, squares, k) / np.maximum(mass, 1))


def _knots(sample: Sample, flagged: ndarray, isolation: ndarray) -> Iterator[ndarray]:
    """Groups of the flagged points, each grown from the densest that is left until it ends."""
    flagged = flagged[(isolation / sample.weights)[flagged].argsort(kind="stable")]
    while (weights := sample.weights[flagged]).sum() >= FEWEST:
        points = sample.points[flagged]
        radii = cdist(points[:1], points)[0]
        order = radii.argsort(kind="stable")
        grown = radii <= radii[order[np.argmax(weights[order].cumsum() >= FEWEST)]]
        inside = np.zeros_like(grown)
        while (grown & ~inside).any():
            inside |= grown
            share = weights * inside / weights[inside].sum()
            radii = cdist([share @ points], points)[0]
            mean = share @ radii
            # A Gaussian's radii vary this much at least. Few points can seem closer by chance.
            deviation = np.sqrt(max(share @ (radii - mean) ** 2, mean**2 / 2 / points.shape[1]))
            grown = radii <= mean + _EDGE * (1 + FEWEST / inside.sum()) * deviation
        yield flagged[inside]
        flagged = flagged[~inside]
