"""Filling missing cells, for an estimator that cannot leave them out, and for older models.

A cell takes the mean of the rows that are most alike in the other columns. A column's overall
mean would pull such rows out of their group, and pile them into a false one.
"""

import warnings

import numpy as np

FILLED = "A missing cell takes the mean of the rows most like its own in the other columns."
IGNORED = "A missing cell counts for nothing: its row is placed by the cells that it has."
_ROWS, _CELLS = 2_000, 200_000
_MOST_PROFILES, _NEIGHBOURS = 48, 3
_SMALLEST_GROUP = 3  # the mean of fewer rows would give their cells away in the model file


def fit_profiles(features: np.ndarray) -> np.ndarray:
    """Return the means of small groups of similar rows, from which missing cells are taken."""
    from metaseed.cluster.kmeans import KMeans

    rows = features[:: 1 + len(features) // min(_ROWS, max(200, _CELLS // features.shape[1]))]
    rows = rows[~np.isnan(rows).all(axis=1)]
    if len(rows) < 2 * _SMALLEST_GROUP:
        return np.nanmean(features, axis=0, keepdims=True)
    rows = _filled_by_neighbours(rows)
    groups = KMeans(min(_MOST_PROFILES, max(2, len(rows) // 5)), optimizer=None, random_state=0)
    with warnings.catch_warnings(action="ignore"):  # too few distinct rows do no harm here
        groups.fit(rows)
    sizes = np.bincount(groups.labels_, minlength=len(groups.cluster_centers_))
    return groups.cluster_centers_[sizes >= _SMALLEST_GROUP]


def _filled_by_neighbours(rows: np.ndarray) -> np.ndarray:
    """Give each missing cell the mean of the three nearest rows that have it.

    `KNNImputer` does the same, but column by column, which takes seconds on a wide table.
    """
    known = ~np.isnan(rows)
    values, incomplete = np.where(known, rows, 0), np.flatnonzero(~known.all(axis=1))
    if len(incomplete) == 0:
        return rows
    from sklearn.metrics.pairwise import nan_euclidean_distances

    filled = rows.copy()
    for i, distances in zip(
        incomplete, nan_euclidean_distances(rows[incomplete], rows), strict=True
    ):
        nearest = np.ix_(np.argsort(distances), ~known[i])
        donors = known[nearest] & (known[nearest].cumsum(axis=0) <= _NEIGHBOURS)
        filled[i, ~known[i]] = (values[nearest] * donors).sum(axis=0) / donors.sum(axis=0).clip(1)
    return filled


def fill(features: np.ndarray, missing: np.ndarray, profiles: np.ndarray) -> None:
    """Fill the `missing` features, in place, from the profile nearest in the others."""
    rows = np.flatnonzero(missing.any(axis=1))
    middle = np.median(profiles, axis=0)
    absent, around = missing[rows], profiles - middle
    known = np.where(absent, 0, features[rows] - middle)
    nearest = np.argmin(~absent @ (around**2).T - 2 * known @ around.T, axis=1)
    features[rows] = np.where(absent, profiles[nearest], features[rows])
