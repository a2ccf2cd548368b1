"""Choosing the number of clusters: draw a sample, solve it for every k, and apply the criterion."""

from dataclasses import dataclass, field

import numpy as np
from numpy import ndarray

from metaseed.cluster.choose_k.criterion import supports
from metaseed.cluster.choose_k.path import SolutionPath, seconds_per_row
from metaseed.cluster.fit.budget import UNTIMED, Budget
from metaseed.cluster.imputation import imputed_sample
from metaseed.engine.reduce.sample import Sample
from metaseed.engine.rows.dense import Rows

_MAX_AUTO_K = 64
_MAX_SUGGESTED_K = 8  # where there are no groups
_MIN_PATH_K = 16  # a narrow range must not hide that there are more groups
_SAMPLE_ROWS, _ROWS_PER_CLUSTER = 5000, 150  # the sample has the larger of the two
_MIN_ROWS_PER_CLUSTER = 10  # under a time limit
_RUNNER_UP = 0.8  # of the answer's support
_PATH_SHARE = 0.8  # of the time; the tests for dips take the rest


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
        Whether the rows hold compact groups with density dips between them. Rings do not.
    at_edge : bool
        Whether the answer is at an end of the range, and the true one may lie past it.
    k_values, sse, scores : ndarray
        The curve: each k in the range, its SSE, and its Calinski–Harabasz index (0 at k=1). On many
        rows they are estimates, and values a billion times too large count as less.
    support : ndarray
        What decided: the evidence for each k, from 0 (none) to 1 (the best).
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
        second = f"; {self.runner_up} is nearly as good" if self.runner_up else ""
        return f"The rows fall into {self.k} groups{second} (k from {low} to {high} was tried)."


def allowed_counts(n_clusters: str | range, n_rows: int, weights: ndarray | None = None) -> range:
    """The values of k to choose from. By default a cluster has five rows on average, or more."""
    if isinstance(n_clusters, str):
        repeats = n_rows
        if isinstance(weights, ndarray):
            n_rows = int(np.count_nonzero(weights))
            repeats = max(n_rows, int(weights.sum()))
        most = max(repeats // 5, min(repeats // 2, 3), 1)
        return range(1, min(most, n_rows, _MAX_AUTO_K) + 1)
    counts = n_clusters if n_clusters.step > 0 else n_clusters[::-1]
    if not counts or counts[0] < 1:
        raise ValueError(f"n_clusters={n_clusters} must hold at least one k, and none below 1.")
    if counts[0] > n_rows:
        raise ValueError(f"n_samples={n_rows} should be >= n_clusters={counts[0]}.")
    return range(counts.start, min(counts.stop, n_rows + 1), counts.step)


def choose_k(
    rows: Rows, counts: range, unit_free: bool = False, budget: Budget = UNTIMED
) -> KSelection:
    """With `unit_free`, the choice and its curve concern the standardised columns.

    The same rows in any order give the same answer: no caller's seed plays a part.
    """
    rng = np.random.default_rng(0)
    # Looking a little past the range shows whether its end is an elbow or a slope.
    max_k = max(counts[-1] + max(3, counts[-1] // 8), _MIN_PATH_K)
    affordable = _PATH_SHARE * budget.seconds_left / seconds_per_row(max_k, rows.n_features)
    size = max(_SAMPLE_ROWS, _ROWS_PER_CLUSTER * counts[-1])
    size = int(min(size, max(affordable, _MIN_ROWS_PER_CLUSTER * max_k)))
    sample = imputed_sample(rows, size, counts[-1], budget)
    distinct = len(sample.weights)
    sample = (sample.in_unit_free_order().standardised() if unit_free else sample).projected(rng)
    sample = _jittered(sample, 2 * max_k, size, rng)
    n = len(sample.weights)
    max_k = max(min(max_k, n // 3), min(counts[-1] + 1, n))
    path = SolutionPath.of(sample, max_k, rng, budget.share(_PATH_SHARE))
    return _selection(path, supports(path, budget), counts, distinct)


def _jittered(sample: Sample, few: int, size: int, rng: np.random.Generator) -> Sample:
    """Discrete columns with uniform noise one step wide: the gap between two ratings is no dip.

    Duplicates then become points of their own, about `size` in all. Not so among more than a `few`
    points that share no values: those were copied, and a copy is no new evidence.
    """
    n, d = sample.points.shape
    gaps = np.diff(np.sort(sample.points.T, axis=1), axis=1)
    levels = 1 + np.count_nonzero(gaps, axis=1)
    if n <= few or ((levels > 1) & (levels <= n / 2)).any():
        sample = sample.repeated(size)
    discrete = (levels > 1) & (levels <= len(sample.points) / 2)
    # One or two binary columns do divide the rows; more only span the corners of a cube.
    if (levels == 2).sum() < 3:
        discrete &= levels > 2
    steps = np.zeros(d)
    for j in np.flatnonzero(discrete):
        steps[j] = np.quantile(gaps[j, gaps[j] > 0], 0.25, method="lower")
    return sample._replace(points=sample.points + steps * (rng.random(sample.points.shape) - 0.5))


def _selection(path: SolutionPath, support: ndarray, counts: range, distinct: int) -> KSelection:
    """The k among `counts` that is nearest to the number of groups, and leaves no cluster empty."""
    sample, sse, max_k = path.sample, path.sse, len(path.sse) - 1
    scores = _calinski_harabasz(sse, sample.weights.sum() * sample.stands_for)
    k_values = np.array([k for k in counts if k <= min(max_k, distinct)] or [counts[0]])
    groups = min(max(int(support.argmax()), 1), distinct)
    k = best = int(k_values[np.abs(k_values - groups).argmin()])
    if groups == 1 and len(several := k_values[(k_values > 1) & (k_values <= max_k)]):
        best = _suggested(several, scores)
        k = 1 if k == 1 else best
    past_end = groups > k_values[-1] or distinct > groups == k_values[-1]
    at_edge = groups > 1 and (past_end or groups < k_values[0] or 2 < groups == counts[0])
    tried = np.minimum(k_values, max_k)
    support = support[tried] / (support.max() or 1.0)
    others = np.where(k_values == k, 0, support)
    runner_up = int(k_values[others.argmax()]) if others.max() >= _RUNNER_UP else None
    curve = k_values, sse[tried] * sample.stands_for * sample.row_weight, scores[tried], support
    return KSelection(k, best, groups > 1, bool(at_edge), *curve, runner_up)


def _suggested(ks: ndarray, scores: ndarray) -> int:
    """The highest local maximum of the index, or else the least k: on uniform data it has none."""
    padded = np.append(scores, 0)
    is_peak = padded[ks] > np.maximum(padded[ks - 1], padded[ks + 1])
    peaks = ks[is_peak & (ks <= _MAX_SUGGESTED_K)]
    return int(peaks[scores[peaks].argmax()] if len(peaks) else ks[0])


def _calinski_harabasz(sse: ndarray, n_rows: float) -> ndarray:
    k = np.arange(len(sse))
    within = np.maximum(sse / (sse[0] or 1.0), 1e-60)
    scores = (1 - within) / np.maximum(k - 1, 1) / within * np.maximum(n_rows - k, 0)
    return np.where((k > 1) & (sse[0] > 0), scores, 0.0)
