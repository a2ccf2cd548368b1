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


def find_cofactor(values: np.ndarray) -> float:
    """Return the asinh cofactor for a column's finite values, or 0 if they need none."""
    sizes = np.sort(values[values > 0])
    if len(sizes) < max(_LEAST_ROWS, len(values) / 2) or (values < 0).mean() > 0.05:
        return 0.0
    low, median, high = np.quantile(sizes, [0.05, 0.5, 0.95])
    if high < _LEAST_RATIO * low or high - median < 2 * (median - low):
        return 0.0
    if (sizes % 1 == 0).all():
        low = max(low, _LEAST_COUNT)
    # Without the largest few, so that a mistyped amount decides nothing.
    sizes = sizes[: int(0.97 * len(sizes)) : 1 + len(sizes) // _MOST_ROWS] / low
    if len(np.unique(sizes)) <= 2 * _MOST_GROUPS:
        return 0.0
    jacobian = np.log(np.hypot(1, sizes)).mean()  # makes the two likelihoods comparable
    return (
        float(low)
        if _neg_log_likelihood(np.arcsinh(sizes)) + jacobian < _neg_log_likelihood(sizes)
        else 0.0
    )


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
