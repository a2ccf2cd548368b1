"""The Mahalanobis distance above which a row is an outlier.

It starts from the chi-squared cutoff of Rousseeuw and van Zomeren (1990). It moves out where the
inliers have a heavier tail than a Gaussian, and in where background noise reaches the clusters.
"""

import numpy as np
from numpy import ndarray
from scipy.special import chdtri

_CUTOFF_TAIL, _EDGE_TAIL = 1e-3, 2e-4  # shares of a Gaussian beyond the cutoff, and its edge
_MARGIN = 1.5  # times the chi-squared cutoff
_LEAST_DIAGONAL = 5.0  # the lowest threshold under diagonal covariances
# A heavy tail is extrapolated from these quantiles of the scores: each times its ratio to the
# median, capped, and raised to its power.
_QUANTILES, _POWERS, _MAX_RATIO = np.array([0.9, 0.97]), np.array([1.3, 0.7]), 3
_DOUBLING_FREEDOM = 14  # degrees of freedom at which the threshold doubles
_MAX_INFLATION = 6
_SHELLS = np.array([1, 1.4, 2.8])  # the radii of two shells about the clusters, times their edge
# The least ratio of the shells' counts that shows noise: for each feature past two, and at most.
_GROWTH, _MAX_GROWTH = 1.2, 4
_CHANCE_COUNT = 2  # rows that a shell may hold by chance
_ADJOINING = 0.003  # of all rows: noise with more in the inner shell reaches the clusters
_FULL_RANK = 0.8  # times a Gaussian's median score: below, floored variances shrink the scores


def threshold(inliers: ndarray, scores: ndarray, d: int, diagonal: bool) -> float:
    """From the scores of the `inliers` and of all rows, in d features.

    Background noise must not be taken for a tail, or each iteration would admit more of it.
    """
    median, *upper = np.sort(inliers)[(len(inliers) * np.array([0.5, *_QUANTILES])).astype(int)]
    gaussian_median, cutoff, edge = np.sqrt(chdtri(d, [0.5, _CUTOFF_TAIL, _EDGE_TAIL]))
    limit, edge = _MARGIN * cutoff, edge * max(median / gaussian_median, 1.0)
    if diagonal:  # many columns are constant or floored, so the scores set the scale
        limit = max(limit * median / gaussian_median, _LEAST_DIAGONAL)
    elif median > _FULL_RANK * gaussian_median:
        inner, outer = np.histogram(scores, edge * _SHELLS)[0]
        # Noise grows with the volume of the shell, as far as it extends. A tail thins out.
        if outer > min(_GROWTH ** (d - 2), _MAX_GROWTH) * (inner + _CHANCE_COUNT):
            adjoins = inner > _CHANCE_COUNT + _ADJOINING * len(scores)
            return float(edge if adjoins else max(limit, edge))
    ratios = np.minimum(np.divide(upper, median), _MAX_RATIO) if median else 1.0
    return float(max(limit, *(upper * ratios**_POWERS)))


def small_sample_factor(freedom: float) -> float:
    """A correction to the threshold, from the degrees of freedom.

    Few rows say little about a spread and less about a tail, and K-means biases the spread low.
    """
    return float(min(1 + (_DOUBLING_FREEDOM / max(freedom, 1)) ** 1.5, _MAX_INFLATION))
