"""Finding the groups in single columns, which a column without any can hide."""

import numpy as np

from metaseed.tables.labelled import LabelledRows
from metaseed.tables.prepare.columns import feature_owners
from metaseed.tables.prepare.identifiers import is_evenly_spread

_ROWS, _COLUMNS, _MOST_GROUPS = 2_000, 20, 12


def groups_by_column(rows: LabelledRows, contrasts: np.ndarray, separated: bool) -> dict[str, int]:
    """Return the columns that alone fall into separated groups, and into how many.

    They are sought only if all columns together show none, or the clusters slice a flat column.
    """
    from metaseed.cluster.choose_k.selection import allowed_counts, choose_k
    from metaseed.engine.rows.dense import in_memory

    prepared, rng = rows.prepared, np.random.default_rng(0)
    n = len(prepared.matrix)
    drawn = np.sort(rng.choice(n, min(n, _ROWS), replace=False))
    features = prepared.observed(drawn[~rows.assignment[1][drawn]])
    candidates, sliced = {}, set()
    for j, owner in enumerate(feature_owners(prepared.columns)):
        name, values = prepared.columns[owner].name, features[~np.isnan(features[:, j]), j]
        if len(np.unique(values)) > 2:  # a category's feature divides any rows
            candidates[name] = (values - values.mean()) / values.std()
            if np.ptp(contrasts[:, j]) > 1 and _is_flat(values):
                sliced.add(name)
    if separated and not sliced:
        return {}
    found = {}
    for name in sorted(candidates, key=lambda name: _peakedness(candidates[name]))[:_COLUMNS]:
        values = candidates[name]
        counts = allowed_counts("auto", len(values))[:_MOST_GROUPS]
        selection = choose_k(in_memory(values[:, None]), counts, rng)
        if selection.separated and not selection.at_edge:
            found[name] = selection.k
    # Were one column to hold as many groups as were found, they would be no slices.
    are_real = separated and (sliced <= found.keys() or rows.n_clusters in found.values())
    return {} if are_real else found


def _is_flat(values: np.ndarray) -> bool:
    """A row of groups is evenly spread too, but has valleys, which only many rows can rule out."""
    if len(values) < 300 or not is_evenly_spread(values):
        return False
    counts = np.histogram(values, 20)[0]
    return bool(counts.var() < 2 * counts.mean())  # chance alone makes them equal


def _peakedness(standard: np.ndarray) -> float:
    """Kurtosis less squared skewness: 1 for two tight groups, 1.8 if flat, 3 for a Gaussian."""
    return float(np.mean(standard**4) - np.mean(standard**3) ** 2)
