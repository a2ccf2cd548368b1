"""Where to draw the line between the rows of clusters and outliers."""

import numpy as np
from numpy import ndarray
from scipy.special import chdtri

_RARE, _LAST = 1e-3, 2e-4  # shares of a Gaussian cluster's rows
_MARGIN = 1.5  # times the score of a rare row
_LEAST_DIAGONAL = 5.0  # the lowest threshold on wide rows
# A tail is extrapolated from these quantiles of the scores: each times its ratio to the median,
# which counts up to the longest, raised to its power.
_TAIL, _POWERS, _LONGEST = np.array([0.9, 0.97]), np.array([1.3, 0.7]), 3
_DOUBLING_FREEDOM, _MOST_DOUBT = 14, 6  # with so few degrees of freedom, the threshold doubles
_SHELLS = np.array([1, 1.4, 2.8])  # times the clusters' end
# Of a background across shells: for each column past two, and in all.
_GROWTH, _MOST_GROWTH = 1.2, 4
_BY_CHANCE = 2  # rows in a shell
_REACHING = 0.003  # of all rows: a background with more in the near shell reaches the clusters
_ABOUT = 0.8  # a ratio that is as good as 1


def threshold(inliers: ndarray, scores: ndarray, d: int, diagonal: bool) -> float:
    """Well past where Gaussian clusters end, and further if the `inliers` have a longer tail.

    A background is no tail: taken for one, it would let in more of itself with every round. Where
    it reaches right up to the clusters, the line is drawn at their ends.
    """
    middle, *high = np.sort(inliers)[(len(inliers) * np.array([0.5, *_TAIL])).astype(int)]
    usual, rare, end = np.sqrt(chdtri(d, [0.5, _RARE, _LAST]))
    limit, end = _MARGIN * rare, end * max(middle / usual, 1.0)
    if diagonal:  # many columns are idle or floored, so the scores set the scale
        limit = max(limit * middle / usual, _LEAST_DIAGONAL)
    elif middle > _ABOUT * usual:
        near, far = np.histogram(scores, end * _SHELLS)[0]
        # A background grows with the volume of the shell, until it runs out. A tail thins.
        if far > min(_GROWTH ** (d - 2), _MOST_GROWTH) * (near + _BY_CHANCE):
            return float(end if near > _BY_CHANCE + _REACHING * len(scores) else max(limit, end))
    stretch = np.minimum(np.divide(high, middle), _LONGEST) if middle else 1.0
    return float(max(limit, *(high * stretch**_POWERS)))


def doubt(freedom: float) -> float:
    """How many times wider clusters may be than they look, from these degrees of freedom.

    Few rows say little about a spread and less about a tail, and K-means picks the closest of them.
    """
    return float(min(1 + (_DOUBLING_FREEDOM / max(freedom, 1)) ** 1.5, _MOST_DOUBT))
