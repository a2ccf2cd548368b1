"""Finding the groups in single columns, which a column without any can hide."""

import numpy as np

from metaseed.tables.describe.profiles import Profiles
from metaseed.tables.infer.evidence import is_evenly_spread
from metaseed.tables.labelled import LabelledRows
from metaseed.tables.prepare.columns import feature_owners

_ROWS, _COLUMNS, _MOST_GROUPS = 2_000, 20, 12
_PLAIN = ("number", "date", "age")


def groups_by_column(rows: LabelledRows, profiles: Profiles, separated: bool) -> dict[str, int]:
    """Return the columns that alone fall into separated groups, and into how many.

    They are sought only if all columns together show none, or beside a uniform column.
    """
    from metaseed.cluster.choose_k.selection import allowed_counts, choose_k
    from metaseed.engine.rows.sparse import in_memory

    prepared, rng = rows.prepared, np.random.default_rng(0)
    n = len(prepared.matrix)
    drawn = np.sort(rng.choice(n, min(n, _ROWS), replace=False))
    drawn = drawn[~rows.assignment[1][drawn]]
    features, labels = prepared.observed(drawn), rows.assignment[0][drawn]
    owners = feature_owners(prepared.columns)
    columns = [prepared.columns[owner] for owner in owners]
    contrasts = profiles.contrasts[:, profiles.starts[owners]]
    # A category's feature divides any rows, and a part of a vector or place cannot be named.
    n_steps = (np.diff(np.sort(features, axis=0), axis=0) > 0).sum(axis=0)
    at = np.flatnonzero((n_steps > 1) & [column.kind in _PLAIN for column in columns])
    names, features = [columns[j].name for j in at], features[:, at]
    is_divided = np.ptp(contrasts[:, at], axis=0) > 1
    uniform = [j for j in range(len(names)) if _is_uniform(features[:, j])]
    cut = {names[j] for j in uniform if is_divided[j]}
    if separated and not uniform:
        return {}
    standard = (features - np.nanmean(features, axis=0)) / np.nanstd(features, axis=0)
    found, followed = {}, False
    for j in np.argsort(_peakedness(standard), kind="stable")[:_COLUMNS]:
        seen = ~np.isnan(standard[:, j])
        name, values = names[j], standard[seen, j]
        counts = allowed_counts("auto", len(values))[:_MOST_GROUPS]
        selection = choose_k(in_memory(values[:, None]), counts)
        # Equal intervals of a uniform column leave 1 / k² of its variance. Groups leave far less.
        is_tight = selection.sse[selection.k - 1] * selection.k**2 < 0.5 * selection.sse[0]
        if selection.separated and is_tight and not selection.at_edge:
            found[name] = selection.k
            least = selection.sse[selection.k - 1] / selection.sse[0]
            as_tight = _share_within(values, labels[seen]) <= 2 * least + 1e-9
            followed |= selection.k == rows.n_clusters and as_tight
    if separated and not cut:
        return {name: k for name, k in found.items() if k > rows.n_clusters}
    # Clusters that are the groups of one column are real, whatever else they divide.
    are_real = separated and (cut <= found.keys() or followed)
    return {} if are_real else found


def _share_within(values: np.ndarray, labels: np.ndarray) -> float:
    """The share of the values' variance that lies within clusters."""
    sums, sizes = np.bincount(labels, values - values.mean()), np.bincount(labels)
    return float(1 - (sums**2 / np.maximum(sizes, 1)).sum() / (len(values) * values.var()))


def _is_uniform(values: np.ndarray) -> bool:
    """A row of groups is evenly spread too; only many rows can rule out its density dips."""
    if len(values) < 300 or len(values := values[~np.isnan(values)]) < 300:
        return False
    if not is_evenly_spread(values):
        return False
    counts = np.histogram(values, 20)[0]
    return bool(counts.var() < 2 * counts.mean())  # chance alone makes them equal


def _peakedness(standard: np.ndarray) -> np.ndarray:
    """Kurtosis less squared skewness: 1 for two tight groups, 1.8 if uniform, 3 for a Gaussian."""
    return np.nanmean(standard**4, axis=0) - np.nanmean(standard**3, axis=0) ** 2
