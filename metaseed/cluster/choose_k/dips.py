"""A test for a density dip between neighbouring clusters.

Along any line through a log-concave density (Gaussian, uniform, exponential), the density midway
between two points is at least the geometric mean of theirs. So fewer rows than that between two
centres are evidence of a mixture, even beside a group that is too small to make a mode.

The null hypothesis is that of Walther (2002), "Detecting the presence of mixing with multiscale
maximum likelihood". The statistic is simpler: it compares Poisson counts in three windows. This is
not Hartigan's dip test of unimodality: a dip here is a shortfall of rows between two centres.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray
from scipy.cluster.hierarchy import DisjointSet
from scipy.spatial.distance import cdist

from metaseed.engine.assign.masked import fill_triangles
from metaseed.engine.reduce.sample import Sample

_NEIGHBORS = 4  # of each centre, that are tested against it
_WINDOW = 0.15  # half the width in which rows are counted, as a share of the centres' distance
_LEAST_OBSERVED = 0.25  # of the centres' squared distance must lie in a row's observed features
_CYLINDER = 0.6  # deviations above the mean squared distance from the line: about 3 rows in 4
_CLEAR_Z, _CLEAR_RATIO = 2.0, 0.6  # a dip with a higher z and a lower ratio counts by itself


class DensityDips(NamedTuple):
    """The dips between neighbouring clusters, least significant first.

    Only the edges of a minimum spanning forest are kept, with z as their length.
    """

    pairs: ndarray  # (m, 2) clusters
    density_ratios: ndarray  # midway, over the centres' geometric mean: 0 is empty, 1 is no dip
    z: ndarray  # the shortfall in standard errors

    @classmethod
    def between(cls, sample: Sample, centers: ndarray) -> "DensityDips":
        distances = cdist(centers, centers, "sqeuclidean")
        pairs = _gabriel_neighbors(distances)
        counts, squares = _window_counts(sample, centers, pairs, distances[tuple(pairs.T)])
        first, middle, last = counts
        expected = np.sqrt(first * last)
        # A weighted count's variance over its mean; an empty window takes that of all three.
        pooled = squares.sum(axis=0) / np.maximum(counts.sum(axis=0), 1e-300)
        dispersion = np.where(counts > 0, squares / np.where(counts > 0, counts, 1), pooled)
        variance = (last * dispersion[0] + first * dispersion[2]) / 4 + middle * dispersion[1]
        z = (expected - middle) / np.sqrt(variance + 1)
        linked = DisjointSet(range(len(centers)))  # Kruskal's algorithm
        edges = [pair for pair in z.argsort(kind="stable") if linked.merge(*pairs[pair].tolist())]
        return cls(pairs[edges], ((middle + 0.5) / (expected + 0.5))[edges], z[edges])

    @property
    def clear(self) -> ndarray:
        return (self.z > _CLEAR_Z) & (self.density_ratios < _CLEAR_RATIO)

    def groups(self, k: int) -> ndarray:
        """A number for each of the k clusters, shared by those that no clear dip separates."""
        linked = DisjointSet(range(k))
        for pair in self.pairs[~self.clear].tolist():
            linked.merge(*pair)
        return np.unique([linked[cluster] for cluster in range(k)], return_inverse=True)[1]


def _gabriel_neighbors(distances: ndarray) -> ndarray:
    """Pairs of near centres with no third in the ball between them (Gabriel and Sokal 1969)."""
    k, nearest = len(distances), distances.argsort(axis=1, kind="stable")[:, : _NEIGHBORS + 1]
    ends = np.arange(k).repeat(nearest.shape[1]), nearest.ravel()
    a, b = np.divmod(np.unique(np.minimum(*ends) * k + np.maximum(*ends)), k)
    direct = (distances[a] + distances[b]).min(axis=1) >= distances[a, b] * (1 - 1e-9)
    return np.column_stack([a, b])[direct & (a < b)]


def _window_counts(
    sample: Sample, centers: ndarray, pairs: ndarray, distances: ndarray
) -> list[ndarray]:
    """Sums of weights and of their squares, (3, pairs): at one centre, midway, and at the other.

    The windows are sections of a cylinder about the line through both. All distances are squared.
    """
    labels = sample.nearest(centers)
    sizes, order = np.bincount(labels, minlength=len(centers)), labels.argsort(kind="stable")
    members = np.split(order, sizes.cumsum()[:-1])
    # One entry for each row of each end of each pair.
    row = np.concatenate([order[:0], *(members[c] for c in pairs.ravel())])
    end = np.arange(pairs.size).repeat(sizes[pairs.ravel()])
    pair, own, other = end // 2, pairs.ravel()[end], pairs.ravel()[end ^ 1]
    leave_one_out = (sizes / np.maximum(sizes - 1, 1))[own]
    sides = np.empty((3, len(row)))

    def coordinates(feature_mask: ndarray) -> tuple[ndarray, ndarray]:
        arrays = map(np.ascontiguousarray, (sample.points, feature_mask, centers))
        fill_triangles(*arrays, row, own, other, sides)
        return _coordinates(sides, leave_one_out)

    along, across = coordinates(np.ones(sample.points.shape, bool))
    if sample.observed is not None:  # an imputed value is no evidence of a dip
        along = coordinates(sample.observed)[0]
        along[sides[2] < _LEAST_OBSERVED * distances[pair]] = -1

    entries = np.maximum(sizes[pairs].sum(axis=1), 1)
    mean = np.bincount(pair, across, len(pairs)) / entries
    deviation = np.sqrt(np.bincount(pair, (across - mean[pair]) ** 2, len(pairs)) / entries)
    window = np.rint(2 * along)  # 0 at the row's own centre, 1 midway
    counted = (np.abs(along - window / 2) < _WINDOW) & (window >= 0) & (window <= 1)
    counted &= across <= (mean + _CYLINDER * deviation)[pair] + 1e-9
    slots = (np.where(window == 0, 2 * (end & 1), 1) * len(pairs) + pair)[counted]
    weights = sample.weights[row[counted]]
    return [np.bincount(slots, weights**power, 3 * len(pairs)).reshape(3, -1) for power in (1, 2)]


def _coordinates(sides: ndarray, leave_one_out: ndarray) -> tuple[ndarray, ndarray]:
    """From a triangle's squared sides: a row's position along the line, and squared distance to it.

    The row is left out of its own centre, which moves that away by the factor n / (n - 1). In many
    dimensions, each row's pull on its centre would otherwise be enough to show a dip.
    """
    near, far, between = sides
    between = near * leave_one_out**2 + far - leave_one_out * (near + far - between)
    near, between = near * leave_one_out**2, np.maximum(between, 1e-300)
    along = np.clip(near - far + between, -4 * between, 4 * between) / (2 * between)
    return along, np.clip(near - along**2 * between, 0, 1e6 * between) / between
