"""Whether neighbouring clusters have a valley between them, or are slices of one cloud.

Along any line through a log-concave cloud (Gaussian, uniform, exponential), the density midway
between two points is at least the geometric mean of theirs. So fewer rows than that between two
centres are evidence of mixing (Walther 2002), even beside a group that is too small to make a peak.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray
from scipy.cluster.hierarchy import DisjointSet
from scipy.spatial.distance import cdist

from metaseed.cluster.sample import Sample
from metaseed.engine.assign.masked import fill_triangles

_NEIGHBORS = 4  # of each centre
_WINDOW = 0.15  # half the width in which rows are counted, as a share of the centres' distance
_TELLING = 0.25  # of the centres' squared distance must lie in a row's observed cells
_TUBE = 0.6  # deviations above the mean squared distance from the line: about 3 rows in 4
# A valley that counts by itself is this many standard errors deep, and this low.
_CLEAR_Z, _CLEAR_LEVEL = 2.0, 0.6


class Valleys(NamedTuple):
    """The shallowest valleys that link all clusters: a minimum spanning tree, shallowest first."""

    pairs: ndarray  # (m, 2) clusters
    levels: ndarray  # rows midway, as a share of a cloud's least: 0 is empty, 1 or more no valley
    z: ndarray  # the shortfall in standard errors

    @classmethod
    def between(cls, sample: Sample, centers: ndarray) -> "Valleys":
        gaps = cdist(centers, centers, "sqeuclidean")
        pairs = _neighbors(gaps)
        counts, variances = _windows(sample, centers, pairs, gaps[tuple(pairs.T)])
        (first, middle, last), row = counts, variances.sum(0) / np.maximum(counts.sum(0), 1e-300)
        least = np.sqrt(first * last)
        variances = np.where(counts > 0, variances / np.where(counts > 0, counts, 1), row)
        variance = (last * variances[0] + first * variances[2]) / 4 + middle * variances[1]
        z = (least - middle) / np.sqrt(variance + 1)
        linked, tree = DisjointSet(range(len(centers))), []
        for pair in z.argsort(kind="stable"):
            if linked.merge(*pairs[pair].tolist()):
                tree.append(pair)
        return cls(pairs[tree], ((middle + 0.5) / (least + 0.5))[tree], z[tree])

    @property
    def clear(self) -> ndarray:
        return (self.z > _CLEAR_Z) & (self.levels < _CLEAR_LEVEL)

    def groups(self, k: int) -> ndarray:
        """A number for each of the k clusters, shared by those that no clear valley parts."""
        linked = DisjointSet(range(k))
        for pair in self.pairs[~self.clear].tolist():
            linked.merge(*pair)
        return np.unique([linked[cluster] for cluster in range(k)], return_inverse=True)[1]


def _neighbors(gaps: ndarray) -> ndarray:
    """Pairs of near centres with no third in the ball between them (Gabriel's graph)."""
    nearest = gaps.argsort(axis=1, kind="stable")[:, : _NEIGHBORS + 1]
    ends = np.arange(len(gaps)).repeat(nearest.shape[1]), nearest.ravel()
    a, b = np.divmod(np.unique(np.minimum(*ends) * len(gaps) + np.maximum(*ends)), len(gaps))
    direct = (gaps[a] + gaps[b]).min(axis=1) >= gaps[a, b] * (1 - 1e-9)
    return np.column_stack([a, b])[direct & (a < b)]


def _windows(
    sample: Sample, centers: ndarray, pairs: ndarray, gaps: ndarray
) -> tuple[ndarray, ndarray]:
    """Weights and squared weights, (3, pairs), at both centres and midway, in a tube along them."""
    labels = sample.nearest(centers)
    sizes, order = np.bincount(labels, minlength=len(centers)), labels.argsort(kind="stable")
    members = np.split(order, sizes.cumsum()[:-1])
    # One entry for each row of each end of each pair.
    row = np.concatenate([order[:0], *(members[c] for c in pairs.ravel())])
    end = np.arange(pairs.size).repeat(sizes[pairs.ravel()])
    pair, own, other = end // 2, pairs.ravel()[end], pairs.ravel()[end ^ 1]
    ends = zip(pairs.ravel(), pairs[:, ::-1].ravel(), strict=True)
    clusters = [sample.points[each] for each in members]
    tables = [cdist(clusters[a], centers[[a, b]], "sqeuclidean") for a, b in ends]
    near, far = np.vstack([np.empty((0, 2)), *tables]).T

    stretch = (sizes / np.maximum(sizes - 1, 1))[own]
    along, across = _position(near, far, gaps[pair], stretch)
    if sample.seen is not None:  # a drawn cell is no evidence of a valley
        near, far, gap = squares = np.empty((3, len(row)))
        given = sample.points, sample.seen, centers
        fill_triangles(*map(np.ascontiguousarray, given), row, own, other, squares)
        along = _position(near, far, gap, stretch)[0]
        along[gap < _TELLING * gaps[pair]] = -1

    entries = np.maximum(sizes[pairs].sum(axis=1), 1)
    mean = np.bincount(pair, across, len(pairs)) / entries
    spread = np.sqrt(np.bincount(pair, (across - mean[pair]) ** 2, len(pairs)) / entries)
    window = np.rint(2 * along)  # 0 at the row's own centre, 1 midway
    counted = (np.abs(along - window / 2) < _WINDOW) & (window >= 0) & (window <= 1)
    counted &= across <= (mean + _TUBE * spread)[pair] + 1e-9
    slots = (np.where(window == 0, 2 * (end & 1), 1) * len(pairs) + pair)[counted]
    weights = sample.weights[row[counted]]
    return (
        np.bincount(slots, weights, 3 * len(pairs)).reshape(3, -1),
        np.bincount(slots, weights**2, 3 * len(pairs)).reshape(3, -1),
    )


def _position(
    near: ndarray, far: ndarray, gap: ndarray, stretch: ndarray
) -> tuple[ndarray, ndarray]:
    """From squared distances: a row's place along the line, and its squared distance from it.

    A row is left out of its own centre: in many dimensions its pull alone would dig a valley.
    """
    gap = np.maximum(near * stretch**2 + far - stretch * (near + far - gap), 1e-300)
    near = near * stretch**2
    along = np.clip(near - far + gap, -4 * gap, 4 * gap) / (2 * gap)
    return along, np.clip(near - along**2 * gap, 0, 1e6 * gap) / gap
