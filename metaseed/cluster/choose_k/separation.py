"""Whether clusters are groups in the data, or only slices of one cloud."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy import ndarray
from scipy.special import logsumexp

from metaseed.cluster.sample import Sample, search
from metaseed.engine.geometry.ellipsoids import Ellipsoids, Moments

_WINDOW = 0.15  # half the width in which rows are counted, as a share of the centres' distance
_MOST_PAIRS = 200
_REFERENCE_ROWS = 1500


class Valleys(NamedTuple):
    """For pairs of neighbouring clusters: the rows counted midway, and those expected there."""

    found: ndarray
    expected: ndarray
    apart: ndarray  # whether the pair's distance is beyond doubt several of their spreads

    @classmethod
    def between(cls, sample: Sample, centers: ndarray) -> "Valleys":
        """Look between each centre and its nearest, in a tube around the line that joins them."""
        points, weights = sample.points, sample.weights
        weights = weights / (weights**2).mean()  # unequal weights are worth fewer rows
        labels = sample.nearest(centers)
        order = labels.argsort(kind="stable")
        members = np.split(order, np.bincount(labels, minlength=len(centers)).cumsum()[:-1])
        counts = []
        for a, b, around in _neighbors(centers):
            sizes = len(members[a]), len(members[b])
            near = np.concatenate([members[c] for c in (a, b, *around)])
            offsets, axis = points[near] - centers[a], centers[b] - centers[a]
            if not (min(sizes) and axis.any()):
                counts.append((0.0, 0.0, False))
                continue
            along, across = _positions(offsets, axis, sizes)
            tube = across <= np.sort(across[: sum(sizes)])[sum(sizes) * 4 // 5]
            inside = np.abs(along[tube] - np.array([[0], [0.5], [1]])) < _WINDOW
            first, middle, last = inside @ weights[near[tube]]
            # A centre that stands between two groups has no rows on it; an even spread would.
            even = 0.2 * min(weights[members[a]].sum(), weights[members[b]].sum())
            apart = _apart(along[: sizes[0]], along[sizes[0] : sum(sizes)] - 1)
            counts.append((middle, max(min(first, last), even), apart))
        return cls(*np.transpose(counts))

    def all_apart(self) -> bool:
        return bool(self.apart.all() and self.found.sum() <= 0.25 * self.expected.sum())

    def count_missing(self) -> int:
        """Pairs with no valley at all: most likely the halves of one group."""
        return int(((self.found >= 0.6 * self.expected) & (self.apart == 0)).sum())

    def convincing(self, rows_each: float) -> bool:
        """Whether the valleys, taken together, are deep and no accident."""
        # Among few rows, K-means finds valleys of its own making.
        return self.depth() < 0.65 - 0.8 / rows_each**0.5 and self.certainty() > 3.5

    def depth(self) -> float:
        """Midway counts as a share of the expected: 0 for empty valleys, about 1 for none."""
        return float((self.found.sum() + 1) / (self.expected.sum() + 1))

    def certainty(self) -> float:
        """The shortfall midway, in standard deviations."""
        found, expected = self.found.sum(), self.expected.sum()
        return float((expected - found) / (expected + found + 1) ** 0.5)


def _apart(first: ndarray, second: ndarray) -> bool:
    """From the two clusters' offsets along the axis, whose length is 1.

    The halves of an even spread are 1.7 times their summed deviations apart, and few rows often
    more by chance. A row or two have no spread to go by, and borrow the other cluster's.
    """
    pooled = (first @ first + second @ second) / max(len(first) + len(second) - 2, 1)
    spread = sum(((part @ part + 2 * pooled) / (len(part) + 1)) ** 0.5 for part in (first, second))
    return bool(spread * (1.9 + 2.5 / min(len(first), len(second)) ** 0.7) < 1)


def _neighbors(centers: ndarray) -> Iterator[tuple[int, int, ndarray]]:
    """Each centre with its nearest, once, and the other centres close to their midpoint."""
    seen = set()
    for a in range(0, len(centers), 1 + len(centers) // _MOST_PAIRS):
        gaps = ((centers - centers[a]) ** 2).sum(axis=1)
        gaps[a] = np.inf
        b = int(gaps.argmin())
        if (b, a) not in seen:
            seen.add((a, b))
            close = ((centers - (centers[a] + centers[b]) / 2) ** 2).sum(axis=1) < 2 * gaps[b]
            close[[a, b]] = False
            yield a, b, np.flatnonzero(close)[:8]


def _positions(offsets: ndarray, axis: ndarray, sizes: tuple[int, int]) -> tuple[ndarray, ndarray]:
    """Each point's place along the axis (0 to 1 between the centres) and squared distance from it.

    The two clusters' own points come first. Each is left out of its centre, which it would
    otherwise draw towards itself: in many dimensions that alone digs a valley.
    """
    start, end = np.zeros((2, len(offsets)))
    start[: sizes[0]] = 1 / max(sizes[0] - 1, 1)
    end[sizes[0] : sum(sizes)] = 1 / max(sizes[1] - 1, 1)
    length = axis @ axis
    squares, products = np.einsum("ij,ij->i", offsets, offsets) / length, offsets @ axis / length
    # Left out, the point is at (1 + start) * offset and the axis is p * offset + q * axis.
    p, q = start - end, 1 + end
    lengths = np.maximum(p * p * squares + 2 * p * q * products + q * q, 1e-12)
    along = (1 + start) * (p * squares + q * products) / lengths
    return along, (1 + start) ** 2 * squares - along**2 * lengths


def mixture_fit(sample: Sample, centers: ndarray) -> float:
    """The log likelihood of the clusters as overlapping Gaussians, less one for each parameter."""
    points, weights = sample.points, sample.weights
    (k, d), nearest = centers.shape, sample.nearest(centers)

    def fit(pooled: bool) -> float:
        labels = nearest
        for _ in range(3):  # the nearest centre cuts stretched groups askew
            moments = Moments.of(points, weights, labels, centers)
            ellipsoids = Ellipsoids.fit(moments, centers, np.zeros(d), pooled)
            heights = -ellipsoids.squared_distances(points) / 2 - d * ellipsoids.log_volumes()
            labels = heights.argmax(axis=1)
        parameters = k * (d + 1) + len(ellipsoids.whiteners) * d * (d + 1) / 2
        return float(weights @ logsumexp(heights, 1, moments.mass / weights.sum()) - parameters)

    return max(fit(True), fit(False))


def lead_over_clouds(sample: Sample, k: int, rng: np.random.Generator) -> float:
    """How much better k centres fit the points than they fit shapeless clouds made to match.

    The clouds are a Gaussian with the points' covariance, the points with each column shuffled,
    and a box if they might fill one. The answer is the least lead, in standard deviations.
    """
    n = len(sample.points)
    if n > _REFERENCE_ROWS:
        sample, n = sample.subset(np.sort(rng.choice(n, _REFERENCE_ROWS, False))), _REFERENCE_ROWS
    points = sample.points - np.average(sample.points, 0, sample.weights)
    points /= np.abs(points).max() or 1.0
    turned = points @ np.linalg.eigh(points.T @ points)[1]

    def unexplained(cloud: ndarray) -> float:
        total = sample.weights @ ((cloud - np.average(cloud, 0, sample.weights)) ** 2).sum(axis=1)
        sse = search(sample._replace(points=np.ascontiguousarray(cloud)).workspace(), k, rng)[1]
        return float(np.log(max(sse / total, 1e-12))) if total else 0.0

    def gaussian() -> ndarray:
        # With the very covariance of the points, so that their chance axes count for nothing.
        noise = rng.standard_normal(turned.shape)
        noise -= noise.mean(axis=0)
        squares, axes = np.linalg.eigh(noise.T @ noise)
        lengths = np.linalg.norm(turned, axis=0)
        return np.asarray(noise @ (axes * lengths / np.sqrt(np.maximum(squares, 1e-9))))

    clouds = [gaussian, lambda: rng.permuted(points, axis=0)]
    if _could_be_flat(turned[:, -1]):
        clouds.append(lambda: rng.random(turned.shape) * np.ptp(turned, axis=0))
    own, lead = min(unexplained(points) for _ in range(2)), np.inf
    for cloud in clouds:
        first = [unexplained(cloud()) for _ in range(2)]
        if min(first) <= own:
            return 0.0
        theirs = np.array(first + [unexplained(cloud()) for _ in range(8)])
        lead = min(lead, (theirs.mean() - own) / (theirs.std(ddof=1) + 0.002))
    return float(lead)


def _could_be_flat(values: ndarray) -> bool:
    """Whether the values are near to uniform over their range, by Kolmogorov's distance."""
    shares = (np.sort(values) - values.min()) / (np.ptp(values) or 1.0)
    distance = np.abs(shares - np.linspace(0, 1, len(values))).max()
    return bool(distance < 0.15 + 1.5 / len(values) ** 0.5)
