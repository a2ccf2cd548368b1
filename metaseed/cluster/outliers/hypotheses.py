"""A reading sees a sample as clusters and outliers. Here is how well it explains the sample."""

import math
from typing import NamedTuple

import numpy as np
from numpy import ndarray
from scipy.spatial.distance import cdist
from scipy.special import gammaln, xlogy

from metaseed.cluster.sample import Sample
from metaseed.engine.rows.dense import Rows

HANDFUL = 20  # a group no larger than this cannot vouch for itself
FEWEST = 5  # rows that can show a spread
_LEAST_BOX = 30  # deviations of the widest cluster; rows any closer together are no scatter
_HALVES = 4  # deviations between two centres; the halves of an even cloud are 3.5 apart


class Reading(NamedTuple):
    sample: Sample
    kept: ndarray  # the points that are not outliers
    labels: ndarray
    centers: ndarray

    def tally(self) -> tuple[ndarray, ndarray]:
        """Each cluster's weight and SSE, outliers apart."""
        inliers = Rows(self.sample.points, self.sample.weights * self.kept, 1)
        totals = inliers.measure(self.centers, self.labels)
        return totals.mass, totals.errors

    def widest(self) -> float:
        """The largest variance of a cluster, summed over the columns."""
        mass, errors = self.tally()
        return float((errors / np.maximum(mass, 1)).max())

    def strays(self) -> ndarray:
        """Which clusters have too few rows to count as one."""
        mass, errors = self.tally()
        average, plausible = mass.mean(), _plausible(mass, errors)
        few = (mass < FEWEST) | (mass * self.sample.stands_for <= HANDFUL)
        few &= mass < max(average / 4, 1.5 * (average >= 2.5))
        if few.any() and (~few).sum() > 1:
            gaps = cdist(self.centers, self.centers[~few])
            gaps = np.where(gaps > 0, gaps, np.inf).min(axis=1)
            among_others = gaps < 2 * np.median(gaps[~few])
            few &= ~(among_others & plausible)
        few &= ~((mass >= 0.025 * mass.sum()) & plausible)
        return np.asarray(few | (mass == 0))

    def dimension(self) -> float:
        """How many directions the clusters really extend in."""
        offsets = (self.sample.points - self.centers[self.labels])[self.kept]
        offsets /= np.abs(offsets).max() or 1.0
        scatter = offsets.T @ offsets
        return float(scatter.trace() ** 2 / (scatter**2).sum()) if scatter.any() else 1.0

    def region(self) -> ndarray:
        """The indices of the outliers, less those far from most of them."""
        flagged = np.flatnonzero(~self.kept)
        if len(flagged) < FEWEST:
            return flagged[:0]
        points = self.sample.points[flagged]
        radii = cdist([np.median(points, axis=0)], points)[0]
        return flagged[radii <= 4 * np.median(radii)]

    def wide_group(self) -> ndarray:
        """The outliers' region if it is a cluster: well filled, to one side, and peaked."""
        members, n = self.region(), len(self.kept)
        if len(members) < max(2 * FEWEST, 0.03 * n):
            return members[:0]
        points = self.sample.points[members]
        middle = points.mean(axis=0)
        radius = np.median(cdist([middle], points))
        if not 0 < 2 * radius < cdist([middle], self.centers).min():
            return members[:0]
        squares = ((points - middle) / radius) ** 2
        kurtosis = (squares**2).mean(axis=0).sum() / (squares.mean(axis=0) ** 2).sum()
        # An even scatter has 1.8 and a Gaussian 3. Few points can seem peaked by chance.
        peaked = kurtosis > 2 + 1.5 / len(members) ** 0.5
        alien = _out_of_scale(points.var(axis=0).sum(), self.widest(), len(members) / n)
        return members if peaked and not alien else members[:0]

    def has_spare_center(self) -> bool:
        """Whether some cluster and its nearest are no more than two halves of one."""
        (sample, kept, labels, centers), gaps = self, cdist(self.centers, self.centers)
        np.fill_diagonal(gaps, np.inf)
        for one, other in enumerate(gaps.argmin(axis=1)):
            pair = kept & ((labels == one) | (labels == other))
            if 0 < gaps[one, other] < np.inf and pair.any():
                axis = (centers[one] - centers[other]) / gaps[one, other]
                along = (sample.points[pair] - centers[labels[pair]]) @ axis
                if gaps[one, other] < _HALVES * np.sqrt(np.mean(along**2)):
                    return True
        return False


class Likelihood:
    """Of a reading: under round Gaussian clusters of unequal spreads, and an even background.

    The first of `readings` is the one that set the most rows aside.
    """

    def __init__(self, readings: list[Reading]) -> None:
        points = readings[0].sample.points
        self._dimension = dimension = float(np.median([each.dimension() for each in readings]))
        radii = np.linalg.norm(points - np.median(points, axis=0), axis=1)
        radii = np.maximum(radii, np.quantile(radii, 0.75) or radii.max() or 1.0)
        self._rounding = (1e-6 * radii.min()) ** 2  # by which equal rows differ
        least_diagonal = _LEAST_BOX * max(readings[0].widest(), self._rounding) ** 0.5
        in_box = _in_box(readings[0], least_diagonal, dimension)
        self._background = np.maximum(_in_ball(radii, dimension), in_box)

    def __call__(self, reading: Reading) -> float:
        dimension, weights = self._dimension, reading.sample.weights
        (mass, errors), n = reading.tally(), weights.sum()
        errors = errors + mass * self._rounding
        own = errors / np.maximum(mass, 1e-300)
        typical = np.quantile(own, 0.5, weights=mass, method="inverted_cdf")
        variances = np.maximum((errors + typical) / (mass + 1), 1e-300)
        spread = dimension / 2 * np.log(2 * math.pi * math.e * variances / dimension)
        as_cluster = xlogy(mass, mass / n) - mass * spread
        densities = weights * reading.kept * self._background
        as_background = np.bincount(reading.labels, densities, len(mass))

        # Spare centres would rather pass scattered rows off as clusters than halve a true one.
        wide = variances > 4 * typical
        scattered = max(n - mass[~wide].sum(), 1.0) / n
        thin = wide & (as_cluster < as_background + mass * (np.log(scattered) - 0.3))
        ordered = np.sort(variances)
        next_widest = ordered[np.maximum(ordered.searchsorted(variances) - 1, 0)]
        thin |= _out_of_scale(variances, next_widest, mass / n)
        # A far handful gains without limit from a centre of its own. It counts as background, with
        # a credit that outweighs halving some other cluster but not merging two.
        average = mass.mean()
        handful = (mass <= HANDFUL) & (mass < average / 2) | (mass < min(0.015 * n, average / 10))
        thin |= handful & (variances > 100 * next_widest)
        credit = average * (handful & ~thin & _plausible(mass, errors)).sum()
        credit -= mass.max() * thin.sum()

        strays = max(n - mass[~handful].sum(), 0.0)
        fitted = np.where(handful, as_background, as_cluster).sum() + xlogy(strays, strays / n)
        flagged = (weights * ~reading.kept) @ (self._background - 0.1)
        return float(fitted + flagged + credit / 2 - (dimension + 2) * len(mass))


def _plausible(mass: ndarray, errors: ndarray) -> ndarray:
    """Which clusters have several rows, spread like the others' and not heaped on one spot."""
    return (mass >= FEWEST) & (errors * mass.sum() > 0.25 * errors.sum() * mass)


def _out_of_scale(
    variance: ndarray, next_widest: ndarray | float, share: ndarray | float
) -> ndarray:
    """A small share thirty times as wide as any cluster is scatter, whatever its shape."""
    return (variance > 900 * next_widest) & (share < 0.125)


def _in_ball(radii: ndarray, dimension: float) -> ndarray:
    """Each point's log density as an outlier: uniform in a ball that reaches just past it.

    One ball for all would let a single extreme row make every other outlier improbable.
    """
    unit_ball = dimension / 2 * np.log(np.pi) - gammaln(dimension / 2 + 1)
    # The head start is what a Gaussian loses on evenly spread rows.
    return 0.15 * dimension - unit_ball - dimension * np.log(radii)


def _in_box(reading: Reading, least_diagonal: float, dimension: float) -> ndarray:
    """The same for outliers that share a region: uniform in the box around them."""
    points, members = reading.sample.points, reading.region()
    if not len(members):
        return np.full(len(points), -np.inf)
    low, high = points[members].min(axis=0), points[members].max(axis=0)
    square = ((high - low) ** 2).sum() * (1 + 4 / len(members))  # few points fall short of the ends
    square = max(square, least_diagonal**2, 1e-300)
    inside = ((low <= points) & (points <= high)).all(axis=1)
    return np.where(inside, 0.1 - dimension / 2 * np.log(square / dimension), -np.inf)
