"""The outlier detector of the GFPA-Kmeans paper (its section 2.1), with a guard of our own.

The paper credits it to X. Hou, H. Wang, J. Chen et al., "Improved outlier detection algorithm based
on difference between nearest neighbors distance", Computer Engineering and Design 34(4), 2013.
"""

from math import ceil
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray
from scipy import sparse
from sklearn.utils import check_array

from metaseed._random import as_generator
from metaseed.methods.base import DENSE, finite_rows, sample_of
from metaseed.methods.distances import Targets
from metaseed.optimize import require_count

EXACT_UP_TO = 10_000  # rows; beyond, neighbours are sought among a random sample of this many
_LEAST_SAMPLED_RANK = 5


class Detection(NamedTuple):
    outliers: ndarray
    scores: ndarray  # distance to the q-th neighbour, over the guard's limit
    counts: ndarray  # rows strictly inside the radius, the row itself included
    radius: float
    threshold: int  # C: rows with a count up to this are candidate outliers


def detect_outliers(
    X: Any,
    *,
    n_neighbors: int | None = None,
    threshold: int | None = None,
    guard: bool = True,
    random_state: Any = None,
    n_jobs: int | None = None,
) -> Detection:
    """Flag the rows with few others inside a radius set by a jump in neighbour distances.

    Parameters
    ----------
    X : array-like of shape (n_rows, n_features)
    n_neighbors : int, optional
        q; by default 5% of the rows, and at most 50.
    threshold : int, optional
        C; by default the count below the largest jump in counts. A larger one adds weak outliers.
    guard : bool
        Keep a flag only if the row's q-th neighbour is over twice as far as that of nine rows in
        ten, and the row is not part of a sparse cluster of over q rows that stands apart. Without
        the guard, most rows of clean data in ten dimensions may be flagged.
    random_state, n_jobs
        As in `KMeans`. It is random only above 10,000 rows, where counts refer to a sample.
    """
    rows = finite_rows(check_array(X, **DENSE), n_jobs)
    X, n = rows.X, rows.n_rows
    for name, value in ("n_neighbors", n_neighbors), ("threshold", threshold):
        if value is not None:
            require_count(name, value, 1)
    if n_neighbors is not None and n_neighbors >= n:
        raise ValueError(f"n_neighbors={n_neighbors} needs more than n_samples={n} rows.")
    rank = n_neighbors or min(ceil(0.05 * n), 50, n - 1)

    sample = sample_of(n, EXACT_UP_TO, as_generator(random_state))
    rank = max(rank * len(sample) // n, min(rank, _LEAST_SAMPLED_RANK))
    unsampled = np.ones(n, bool)
    unsampled[sample] = False
    targets = Targets(X[sample], None, rows.threads)

    def to_neighbor(span: slice, squares: ndarray) -> ndarray:
        # Rank 0 is the row itself, if it is in the sample.
        squares.partition(rank, axis=1)
        return np.where(unsampled[span], squares[:, :rank].max(axis=1, initial=0), squares[:, rank])

    squared_knn = np.concatenate(targets.map(X, to_neighbor))
    largest = np.sort(squared_knn)[-max(2, ceil(0.1 * n)) :]
    squared_radius = np.diff(largest).max(initial=0)
    inside = targets.map(X, lambda _, squares: np.count_nonzero(squares < squared_radius, axis=1))
    counts = np.where(squared_radius > 0, np.concatenate(inside) + unsampled, 1)

    threshold = threshold or _count_below_jump(counts)
    scores = _guard_scores(np.sqrt(squared_knn))
    outliers = (counts <= threshold) & (scores > 1 if guard else True)
    if guard and outliers.any():
        outliers[_isolated_cluster_rows(X, outliers, squared_knn, sample, targets)] = False
    return Detection(outliers, scores, counts, float(np.sqrt(squared_radius)), threshold)


def _isolated_cluster_rows(
    X: ndarray, flagged: ndarray, squared_knn: ndarray, sample: ndarray, targets: Targets
) -> ndarray:
    """Flagged rows that make up a cluster: no chain of neighbours leads to an unflagged row.

    Scattered outliers, however many, have such a chain. One beside the cluster stays flagged.
    """
    rows = np.flatnonzero(flagged)
    limits = squared_knn[rows, None] * (1 + 1e-12)
    links = sparse.vstack(
        targets.map(X[rows], lambda span, squares: sparse.csr_array(squares <= limits[span]))
    )
    isolated = flagged.copy()
    while (joined := isolated[rows] & (links @ ~isolated[sample])).any():
        isolated[rows[joined]] = False
    distances = np.sqrt(squared_knn)
    usual = links @ distances[sample] / links.sum(axis=1)
    return rows[isolated[rows] & (distances[rows] <= 2 * usual)]


def _count_below_jump(counts: ndarray) -> int:
    """The divisor of the largest ratio of consecutive counts, or 0 if all are equal."""
    levels = np.unique(counts)[::-1]
    return int(levels[1 + (levels[:-1] / levels[1:]).argmax()]) if len(levels) > 1 else 0


def _guard_scores(distances: ndarray) -> ndarray:
    limit = 2 * np.percentile(distances, 90)
    if limit == 0 and distances.any():
        # Nine rows in ten have q copies, as in ratings: the least positive distance is the scale.
        limit = 2 * distances[distances > 0].min()
    return distances / (limit or 1)
