"""Finding the columns, such as revenue, whose spread grows with their size.

K-means expects one spread everywhere. On such a column it lumps the small customers together and
takes the large ones for outliers, so the column is clustered as asinh(value / cofactor), as in
cytometry: a logarithm above the cofactor, and defined at zero and below.
"""

import numpy as np

_LEAST_ROWS, _MOST_ROWS = 50, 2_000
_LEAST_RATIO = 8  # of the 95th percentile to the 5th; below it, a logarithm changes little
_LEAST_COUNT = 10  # as a cofactor; a logarithm would make groups of the counts 1, 2 and 3
_MOST_GROUPS = 5
_TAIL = 0.05  # a column is judged between this quantile and its mirror image


def find_cofactor(values: np.ndarray) -> float:
    """Return the asinh cofactor for a column's finite values, or 0 if they need none."""
    sizes = np.sort(values[values > 0])
    if len(sizes) < max(_LEAST_ROWS, len(values) / 2):
        return 0.0
    is_signed = (values < 0).mean() > _TAIL
    tested = np.sort(values) if is_signed else sizes
    low, median, high = np.quantile(tested, [_TAIL, 0.5, 1 - _TAIL])
    if high < _LEAST_RATIO * low or high - median < 2 * (median - low):
        return 0.0
    # Net amounts: a small cofactor would tear the negative ones far from the rest.
    cofactor = np.median(np.abs(values[values != 0])) if is_signed else low
    if (sizes % 1 == 0).all():
        cofactor = max(cofactor, _LEAST_COUNT)
    # Without the most extreme few, so that a mistyped amount decides nothing.
    first, last = int(0.03 * len(tested)) * int(is_signed), int(0.97 * len(tested))
    tested = tested[first : last : 1 + len(tested) // _MOST_ROWS] / cofactor
    if len(np.unique(tested)) <= 2 * _MOST_GROUPS:
        return 0.0
    jacobian = np.log(np.hypot(1, tested)).mean()  # makes the two likelihoods comparable
    fits_better = _neg_log_likelihood(np.arcsinh(tested)) + jacobian < _neg_log_likelihood(tested)
    return float(cofactor) if fits_better else 0.0


def _neg_log_likelihood(values: np.ndarray) -> float:
    """The least negative log-likelihood a row, but for a constant, of groups with one spread."""
    from metaseed.engine.refine.intervals import kmeans_1d

    costs = []
    for k in range(1, _MOST_GROUPS + 1):
        centers = kmeans_1d(values, k)
        labels = np.searchsorted((centers[1:] + centers[:-1]) / 2, values)
        counts = np.bincount(labels)
        spread = np.std(values - centers[labels])
        costs.append(np.log(spread) - np.log(counts[labels] / len(values)).mean())
    return float(min(costs))
