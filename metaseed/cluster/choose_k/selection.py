"""Choosing the number of clusters."""

from dataclasses import dataclass, field

import numpy as np
from numpy import ndarray

from metaseed.cluster.choose_k.criterion import supports
from metaseed.cluster.choose_k.sweep import Sweep, dithered, seconds_per_row
from metaseed.cluster.completion import complete_sample
from metaseed.cluster.fit.budget import Budget
from metaseed.engine.rows.dense import Rows

_MOST_BY_DEFAULT, _MOST_ADVISED = 64, 8
_LEAST_TOP = 16  # a narrow range must not hide that there are more groups
_LEAST_ROWS, _ROWS_PER_CLUSTER, _HURRIED_ROWS_PER_CLUSTER = 5000, 150, 10
_NEARLY = 0.8  # of the answer's support
_SWEEP_SHARE = 0.8  # of the time


@dataclass(frozen=True, eq=False)
class KSelection:
    """How the number of clusters was chosen. `str()` of it says so in a sentence.

    Attributes
    ----------
    k : int
        The answer.
    best_k : int
        The k to use if the rows must be divided. It differs from `k` only where that is 1.
    separated : bool
        Whether the rows hold compact groups with valleys between them. Rings and spirals do not.
    at_edge : bool
        Whether the answer is at an end of the range, and the true one may lie past it.
    k_values, sse, scores : ndarray
        The curve: each k in the range, its SSE, and its Calinski–Harabasz index (0 at k=1). On many
        rows they are estimates, and values a billion times too large count as less.
    support : ndarray
        What decided: how well the rows bear out each k, from 0 (not at all) to 1 (the best).
    runner_up : int or None
        Another k that is nearly as good.
    """

    k: int
    best_k: int
    separated: bool
    at_edge: bool
    k_values: ndarray = field(repr=False)
    sse: ndarray = field(repr=False)
    scores: ndarray = field(repr=False)
    support: ndarray | None = field(default=None, repr=False)
    runner_up: int | None = None

    def __str__(self) -> str:
        low, high = self.k_values[[0, -1]]
        if not self.separated:
            advice = (
                f" To divide the rows anyway, try k={self.best_k}."
                if self.k == 1
                else f" They were divided into {self.k} only because the range leaves out 1."
            )
            finding = "The rows show no clearly separated groups of K-means' compact kind."
            return finding + advice * (self.best_k > 1)
        if self.at_edge:
            return (
                f"The best k, {self.k}, is at the edge of the range {low} to {high}: "
                "the range may be too small."
            )
        rival = f"; {self.runner_up} is nearly as good" if self.runner_up else ""
        return f"The rows fall into {self.k} groups{rival} (k from {low} to {high} was tried)."


def allowed_counts(n_clusters: str | range, n_rows: int, weights: ndarray | None = None) -> range:
    """The values of k to choose from. By default a cluster has five rows on average, or more."""
    if isinstance(n_clusters, str):
        repeats = n_rows
        if isinstance(weights, ndarray):
            n_rows = int(np.count_nonzero(weights))
            repeats = max(n_rows, int(weights.sum()))
        most = max(repeats // 5, min(repeats // 2, 3), 1)
        return range(1, min(most, n_rows, _MOST_BY_DEFAULT) + 1)
    counts = n_clusters if n_clusters.step > 0 else n_clusters[::-1]
    if not counts or counts[0] < 1:
        raise ValueError(f"n_clusters={n_clusters} must hold at least one k, and none below 1.")
    if counts[0] > n_rows:
        raise ValueError(f"n_samples={n_rows} should be >= n_clusters={counts[0]}.")
    return range(counts.start, min(counts.stop, n_rows + 1), counts.step)


def choose_k(
    rows: Rows,
    counts: range,
    *,
    unit_free: bool = False,
    budget: Budget | None = None,
) -> KSelection:
    """With `unit_free`, the choice and its curve concern the standardised columns.

    The same rows in any order give the same answer: no caller's seed plays a part.
    """
    budget, generator = budget or Budget.of(), np.random.default_rng(0)
    # Looking a little past the range shows whether its end is an elbow or a slope.
    top = max(counts[-1] + max(3, counts[-1] // 8), _LEAST_TOP)
    affordable = _SWEEP_SHARE * budget.left / seconds_per_row(top, rows.n_features)
    size = max(_LEAST_ROWS, _ROWS_PER_CLUSTER * counts[-1])
    size = int(min(size, max(affordable, _HURRIED_ROWS_PER_CLUSTER * top)))
    sample = complete_sample(rows, size, counts[-1], budget)
    distinct = len(sample.weights)
    sample = (sample.standardised() if unit_free else sample).narrowed(generator)
    sample = dithered(sample, 2 * top, size, generator)
    n = len(sample.weights)
    top = max(min(top, n // 3), min(counts[-1] + 1, n))
    sweep = Sweep.of(sample, top, generator, budget.share(_SWEEP_SHARE))
    support = supports(sweep, budget)
    return _selection(sweep, support, counts, distinct)


def _selection(sweep: Sweep, support: ndarray, counts: range, distinct: int) -> KSelection:
    """The k among `counts` that is nearest to the number of groups, and leaves no cluster empty."""
    sample, sse, top = sweep.sample, sweep.sse, len(sweep.sse) - 1
    scores = _calinski_harabasz(sse, sample.weights.sum() * sample.stands_for)
    k_values = np.array([k for k in counts if k <= min(top, distinct)] or [counts[0]])
    found = min(max(int(support.argmax()), 1), distinct)
    k = best = int(k_values[np.abs(k_values - found).argmin()])
    if found == 1 and len(several := k_values[(k_values > 1) & (k_values <= top)]):
        best = _advised(several, scores)
        k = 1 if k == 1 else best
    past_end = found > k_values[-1] or distinct > found == k_values[-1]
    at_edge = found > 1 and (past_end or found < k_values[0] or 2 < found == counts[0])
    tried = np.minimum(k_values, top)
    support = support[tried] / (support.max() or 1.0)
    rivals = np.where(k_values == k, 0, support)
    runner_up = int(k_values[rivals.argmax()]) if rivals.max() >= _NEARLY else None
    curve = k_values, sse[tried] * sample.stands_for * sample.row_weight, scores[tried], support
    return KSelection(k, best, found > 1, bool(at_edge), *curve, runner_up)


def _advised(ks: ndarray, scores: ndarray) -> int:
    """The best peak among a few slices, else the fewest: in a flat cloud the index never falls."""
    padded = np.append(scores, 0)
    peaks = ks[(ks <= _MOST_ADVISED) & (padded[ks] > np.maximum(padded[ks - 1], padded[ks + 1]))]
    return int(peaks[scores[peaks].argmax()] if len(peaks) else ks[0])


def _calinski_harabasz(sse: ndarray, n_rows: float) -> ndarray:
    k = np.arange(len(sse))
    within = np.maximum(sse / (sse[0] or 1.0), 1e-60)
    scores = (1 - within) / np.maximum(k - 1, 1) / within * np.maximum(n_rows - k, 0)
    return np.where((k > 1) & (sse[0] > 0), scores, 0.0)
