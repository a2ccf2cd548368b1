"""How much each column counts, judged by how closely it goes with the others.

The measure is Pearson's φ²: the sum of the squared correlations between two columns' features,
with numbers as ranks and categories as standardised indicators (Saporta 1990).
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.special import chdtrc

from metaseed.tables.prepare.columns import Column
from metaseed.tables.prepare.places import LATITUDE, LONGITUDE

_MOST_FEATURES = 1_000  # the work grows with their square, and among so many none has much say
# Of ranks, since a few far groups make any two columns correlate, but not their ranks so well.
_NEAR_COPY = 0.98**2
_FULL_WEIGHT_FROM = 0.3  # Cramér's V; Cohen calls it a medium effect
_LEAST_WEIGHT = 0.1  # of a category that is an input, however unrelated
_CHANCE = 0.002  # that an unrelated category is taken for a related one
_LEAST_ROWS = 20  # on fewer, columns agree by chance
_REDUNDANT, _MOST_REGRESSORS = 200, 100  # a variance inflation factor: an R² of 0.995
_BLOCK_CELLS = 1_000_000


def fit_weights(columns: Sequence[Column], values: np.ndarray) -> None:
    """Weigh categories by their association with other columns; near-copies share one weight.

    `values` are those of `read_values`. The weights depend on the columns alone, not on who chose
    them.
    """
    at = [j for j, column in enumerate(columns) if column.kind != "vector"]
    single = [columns[j] for j in at]
    firsts, association = relate(single, values[:, at], np.ones(len(at), bool))
    if association.any() or not all(column.levels for column in columns):
        for column, own in zip(single, association.tolist(), strict=True):
            if column.levels:
                column.weight = min(max(own / _FULL_WEIGHT_FROM, _LEAST_WEIGHT), 1.0)
    plain = [j for j, column in enumerate(single) if column.kind not in (LATITUDE, LONGITUDE)]
    copies = Counter(firsts[plain].tolist())
    for j in (j for j in plain if copies[firsts[j]] > 1):
        single[j].weight /= copies[firsts[j]]
        single[j].copy_of = single[firsts[j]].name


def find_redundant(columns: Sequence[Column], values: np.ndarray) -> Column | None:
    """Return the number that the others determine best, if they all but do so, as they do a total.

    The measure is its variance inflation factor. Near-copies count once.
    """
    at = [j for j, c in enumerate(columns) if c.kind == "number" and c.copy_of in ("", c.name)]
    complete = values[:, at][~np.isnan(values[:, at]).any(axis=1)]
    if not 2 < len(at) <= min(len(complete) / 3, _MOST_REGRESSORS):
        return None
    with np.errstate(all="ignore"):
        correlations = np.nan_to_num(np.corrcoef(complete.T))
    inflation = np.linalg.inv(correlations + 1e-9 * np.eye(len(at))).diagonal()
    return columns[at[inflation.argmax()]] if inflation.max() > _REDUNDANT else None


def relate(
    columns: Sequence[Column], values: np.ndarray, references: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's first near-copy (or itself), and its association, from 0 to 1.

    That is its largest Cramér's V with one of the `references` that is not its copy, or 0 if chance
    explains it. `values` are those of `read_values`.
    """
    n_features = sum(column.width for column in columns)
    if len(values) < _LEAST_ROWS or len(columns) < 2 or n_features > _MOST_FEATURES:
        return np.arange(len(columns)), np.ones(len(columns))
    shared, counts = _mean_square_contingency(columns, values)
    freedom = np.array([max(column.width - 1, 1) if column.levels else 1 for column in columns])
    is_copy = (shared >= _NEAR_COPY * np.maximum.outer(freedom, freedom)) & (counts >= _LEAST_ROWS)
    groups = connected_components(is_copy, directed=False)[1]
    firsts = np.unique(groups, return_index=True)[1][groups]

    are_others = (groups[:, None] != groups) & references
    cells = np.outer(freedom, freedom)
    excess = np.maximum(shared - cells / counts, 0) * are_others
    cramers_v = np.sqrt(excess / np.minimum.outer(freedom, freedom)).max(axis=1)
    # It may go closely with one column, or a little with many.
    statistics, are_tested = shared * counts, are_others & (firsts == np.arange(len(columns)))
    with_one = np.where(are_tested, chdtrc(cells, statistics), 1).min(axis=1) * are_tested.sum(1)
    with_all = chdtrc((cells * are_tested).sum(axis=1), (statistics * are_tested).sum(axis=1))
    is_significant = np.fmin(with_one, with_all) < _CHANCE / 2
    return firsts, cramers_v * is_significant


def _mean_square_contingency(
    columns: Sequence[Column], values: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """φ² for each pair of columns, and the number of rows in which both have a value."""
    scores = [
        _level_scores(cells, column.width) if column.levels else _rank_scores(cells)
        for column, cells in zip(columns, values.T, strict=True)
    ]
    owners = np.repeat(np.arange(len(columns)), [table.shape[1] for table, _ in scores])
    starts = np.searchsorted(owners, range(len(columns)))
    products = np.zeros((len(owners), len(owners)))
    squares = np.zeros((len(columns), len(columns)))
    counts = np.zeros_like(squares)
    step = 1 + _BLOCK_CELLS // len(owners)
    for rows in (slice(start, start + step) for start in range(0, len(values), step)):
        features = np.hstack([table[codes[rows]] for table, codes in scores])
        known = 1.0 - np.isnan(values[rows])
        products += features.T @ features
        squares += features[:, starts].T ** 2 @ known
        counts += known.T @ known
    counts = np.maximum(counts, 1)
    # A number's spread is taken over the rows that it shares with the other column.
    spreads = np.where([[bool(column.levels)] for column in columns], counts, squares)
    summed = np.add.reduceat(np.add.reduceat(products**2, starts, axis=0), starts, axis=1)
    return summed / np.maximum(spreads * spreads.T, 1e-12), counts


def _level_scores(cells: np.ndarray, n_levels: int) -> tuple[np.ndarray, np.ndarray]:
    """A row of features for each level, then one of zeros; and each cell's row."""
    codes = np.nan_to_num(cells, nan=n_levels).astype(int)
    shares = np.bincount(codes, minlength=n_levels + 1)[:-1] / max(1, (codes < n_levels).sum())
    features = (np.eye(n_levels) - shares) / np.sqrt(np.where(shares > 0, shares, np.inf))
    return np.vstack([features, np.zeros(n_levels)]), codes


def _rank_scores(cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The same for numbers, whose one feature is the centred rank."""
    distinct, codes, counts = np.unique(cells, return_inverse=True, return_counts=True)
    counts[np.isnan(distinct)] = 0
    ranks = (counts.cumsum() - counts / 2 - counts.sum() / 2) * (counts > 0)
    return ranks[:, None], codes
