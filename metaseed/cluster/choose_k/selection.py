"""Choosing the number of clusters, in one sweep where each k starts from the one before."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from metaseed.cluster.choose_k.separation import Valleys, lead_over_clouds, mixture_fit
from metaseed.cluster.sample import Sample, merge_cheapest, search
from metaseed.engine.reduce.summary import Summary, summarise
from metaseed.engine.refine.tiles import TileRefiner
from metaseed.engine.rows.dense import Rows

_MOST_BY_DEFAULT, _MOST_ADVISED = 64, 8
_WILD = 1e9  # times a typical distance
_SHARP = 2  # at an elbow, the last centre gains this many times as much as the next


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
        Whether the rows hold groups at all.
    at_edge : bool
        Whether the answer is at an end of the range, and the true one may lie past it.
    k_values, sse, scores : ndarray
        The curve: each k in the range, its SSE, and its Calinski–Harabasz index (0 at k=1). On many
        rows they are estimates, and values a billion times too large count as less.
    """

    k: int
    best_k: int
    separated: bool
    at_edge: bool
    k_values: ndarray = field(repr=False)
    sse: ndarray = field(repr=False)
    scores: ndarray = field(repr=False)

    def __str__(self) -> str:
        low, high = self.k_values[[0, -1]]
        if not self.separated:
            advice = (
                f" To divide the rows anyway, try k={self.best_k}."
                if self.k == 1
                else f" They were divided into {self.k} only because the range leaves out 1."
            )
            return "The rows show no clearly separated groups." + advice * (self.best_k > 1)
        if self.at_edge:
            return (
                f"The best k, {self.k}, is at the edge of the range {low} to {high}: "
                "the range may be too small."
            )
        return f"The rows fall into {self.k} groups (k from {low} to {high} was tried)."


def allowed_counts(n_clusters: str | range, n_rows: int) -> range:
    """The values of k to choose from. By default a cluster has five rows on average, or more."""
    if isinstance(n_clusters, str):
        return range(1, min(max(n_rows // 5, min(n_rows // 2, 3), 1), _MOST_BY_DEFAULT) + 1)
    counts = n_clusters if n_clusters.step > 0 else n_clusters[::-1]
    if not counts or counts[0] < 1:
        raise ValueError(f"n_clusters={n_clusters} must hold at least one k, and none below 1.")
    if counts[0] > n_rows:
        raise ValueError(f"n_samples={n_rows} should be >= n_clusters={counts[0]}.")
    return range(counts.start, min(counts.stop, n_rows + 1), counts.step)


def choose_k(
    rows: Rows, counts: range, rng: np.random.Generator, unit_free: bool = False
) -> KSelection:
    """With `unit_free`, the choice and its curve concern the standardised columns."""
    drawn = Sample.of(rows, max(5000, 150 * counts[-1]), rng)
    sample = (drawn.standardised() if unit_free else drawn).narrowed(rng)
    total = len(drawn.weights) * drawn.stands_for * drawn.row_weight
    if drawn.stands_for == 1 or sample is not drawn or _steps(sample.points).any():
        return select(sample, counts, rng, total)[0]
    # Unlike a sample, a summary misses no small far group.
    summary = summarise(rows, max(2000, 40 * counts[-1]), rng)
    return select(sample, counts, rng, total, summary)[0]


def select(
    sample: Sample,
    counts: range,
    rng: np.random.Generator,
    total_weight: float = 1.0,
    summary: Summary | None = None,
) -> tuple[KSelection, ndarray]:
    """Choose among `counts` for a dense sample; also return the centres of the answer.

    The centres are sought on `summary`, if there is one.
    """
    n, scale = len(sample.points), _Scale.of(sample)
    sample = sample._replace(points=scale.tamed(sample.points))
    if (steps := _steps(sample.points)).any():
        # Between the values of a rating there is always a valley, and it means nothing.
        sample = sample._replace(points=sample.points + steps * (rng.random((n, len(steps))) - 0.5))
    # Looking a little past the range shows whether its end is a peak or a slope.
    top = max(min(counts[-1] + max(3, counts[-1] // 8), n // 3), min(counts[-1] + 1, n))
    if summary is None:
        summary = Summary(sample.points, sample.weights, 0.0)
    elif (tamed := scale.tamed(summary.points)) is not summary.points:
        summary = Summary(tamed, summary.weights, 0.0)  # its residual is the wild values' rounding
    centers, sse = _sweep(TileRefiner(summary, 1), top, 1e-10 * scale.typical, rng)
    scores = _calinski_harabasz(sse, n * sample.stands_for)
    found = _find_groups(sample, centers, sse, scores, rng)

    k_values = np.array([k for k in counts if k <= top] or [top])
    several = k_values[k_values > 1]
    best = int(several[scores[several].argmax()]) if len(several) else 1
    if found > 1:
        best = int(k_values[np.abs(k_values - found).argmin()])
    k = 1 if found == 1 == k_values[0] else best
    if k == 1 and len(several):
        best = _advised(several, scores)
    at_edge = found > 1 and (found >= k_values[-1] or found < k_values[0] or 2 < found == counts[0])
    curve = k_values, sse[k_values] * (total_weight / summary.weights.sum()), scores[k_values]
    return KSelection(k, best, found > 1, bool(at_edge), *curve), scale.restored(centers[k])


def _advised(ks: ndarray, scores: ndarray) -> int:
    """The best peak among a few slices, else the fewest: in a flat cloud the index never falls."""
    padded = np.append(scores, 0)
    peaks = ks[(ks <= _MOST_ADVISED) & (padded[ks] > np.maximum(padded[ks - 1], padded[ks + 1]))]
    return int(peaks[scores[peaks].argmax()] if len(peaks) else ks[0])


class _Scale(NamedTuple):
    """Where the points lie, and how far from there, whatever wild values some hold."""

    middle: ndarray
    typical: float

    @classmethod
    def of(cls, sample: Sample) -> "_Scale":
        middle = sample.middle()
        radii = np.linalg.norm(sample.points - middle, axis=1)
        radii = radii[radii > 1e-14 * np.abs(middle).max()]  # nearer ones differ by rounding
        return cls(middle, float(np.quantile(radii, 0.25)) if len(radii) else 1.0)

    def tamed(self, points: ndarray) -> ndarray:
        """Wild values go on a log scale: the rounding of their mean would outweigh all groups."""
        return self._beyond_reach(points, lambda times: 1 + np.log(times))

    def restored(self, points: ndarray) -> ndarray:
        return self._beyond_reach(points, lambda times: np.exp(times - 1))

    def _beyond_reach(self, points: ndarray, change: Callable[[ndarray], ndarray]) -> ndarray:
        offsets, reach = points - self.middle, _WILD * self.typical
        if not (wild := np.abs(offsets) > reach).any():
            return points
        distances = reach * change(np.maximum(np.abs(offsets) / reach, 1))
        return np.where(wild, self.middle + np.copysign(distances, offsets), points)


def _steps(points: ndarray) -> ndarray:
    """The spacing of each column that takes a few evenly spaced values, and 0 for the others."""
    n, d = points.shape
    gaps = np.diff(np.sort(points[:: 1 + n // 1000].T, axis=1), axis=1)
    levels = 1 + np.count_nonzero(gaps, axis=1)
    steps = np.zeros(d)
    for j in np.flatnonzero((levels > 1) & (levels <= (gaps.shape[1] + 1) / 2)):
        steps[j] = np.quantile(gaps[j, gaps[j] > 0], 0.25, method="lower")
    # One or two yes-or-no columns do divide the rows; more only span the corners of a cube.
    if (levels == 2).sum() < 3:
        steps[levels == 2] = 0
    return steps


def _sweep(
    workspace: TileRefiner, top: int, resolution: float, rng: np.random.Generator
) -> tuple[list[ndarray], ndarray]:
    """Centres and SSE, indexed by k up to `top`. Points `resolution` apart are equal."""
    points, weights, residual = workspace.summary
    mean = points[0] + np.average(points - points[0], 0, weights)
    total = residual + weights @ ((points - mean) ** 2).sum(axis=1)
    rounding = weights.sum() * resolution**2
    centers, sse = [mean[None]] * 2, [total] * 2
    for k in range(2, top + 1):
        if sse[-1] - residual <= rounding:  # every distinct row has its centre
            found, error = np.vstack([centers[-1], mean]), sse[-1]
        else:
            found, error = search(workspace, k, rng, centers[-1])
        centers.append(found)
        sse.append(min(error, sse[-1]))
    # And back: a small group that took a spare centre late may deserve one earlier.
    rows = Rows(points, weights, 1)
    for k in range(top - 1, 1, -1):
        mass = np.bincount(rows.nearest(centers[k + 1]), weights, k + 1)
        merged, cost = merge_cheapest(centers[k + 1], mass)
        if sse[k + 1] + cost < sse[k] * (1 - 1e-4):
            centers[k], sse[k] = search(workspace, k, rng, merged)
    return centers, np.maximum(sse, min(rounding, total))


def _calinski_harabasz(sse: ndarray, n_rows: float) -> ndarray:
    k = np.arange(len(sse))
    within = np.maximum(sse / (sse[0] or 1.0), 1e-60)
    scores = (1 - within) / np.maximum(k - 1, 1) / within * np.maximum(n_rows - k, 0)
    return np.where((k > 1) & (sse[0] > 0), scores, 0.0)


def _find_groups(
    sample: Sample, centers: list[ndarray], sse: ndarray, scores: ndarray, rng: np.random.Generator
) -> int:
    """The number of groups that the evidence supports, which may be 1."""
    top = len(sse) - 1
    if top < 2 or not scores.any():
        return 1
    ks = np.arange(2, top + 1)
    following = np.append(scores, 0)[ks + 1]
    peaks = ks[(scores[ks] > scores[ks - 1]) & (scores[ks] >= following)]
    peaks = peaks[np.argsort(-scores[peaks], kind="stable")][:5]
    gains = np.maximum(-np.diff(sse), 1e-4 * sse[1:] / top)  # of one more centre
    falls = gains[ks[:-1] - 1] / gains[ks[:-1]]
    elbows = ks[np.argsort(-falls, kind="stable")][: min(6, (falls > 1.2).sum())]
    valleys = {int(k): Valleys.between(sample, centers[k]) for k in {*peaks, *elbows, top}}

    found = next((int(k) for k in peaks if valleys[k].convincing(len(sample.points) / k)), 1)
    if found > 1:
        found = _rejoin_halves(sample, centers, found, valleys[found])
    # The index favours a few far supergroups over the groups inside them.
    found = max([found, *(k for k in valleys if valleys[k].all_apart())])
    if finer := {int(k): falls[k - 2] for k in elbows if found < k <= len(sample.points) / 20}:
        found = _at_elbow(sample, centers, found, finer, rng)
    if found > 1:
        return found
    # A few groups that touch leave no valley, but their centres fit them better than a cloud.
    few = {2, min(3, top), *peaks[peaks <= 10][:1].tolist()}
    ranked = sorted(few, key=lambda k: -scores[k] * k**0.15)  # the finer one on a near tie
    return next((k for k in ranked if lead_over_clouds(sample, k, rng) > 3.5), 1)


def _at_elbow(
    sample: Sample,
    centers: list[ndarray],
    found: int,
    falls: dict[int, float],
    rng: np.random.Generator,
) -> int:
    """Many groups that touch hide from the index, but the SSE stops falling once each has a centre.

    So it does after cutting stretched or square groups evenly. Only true groups fit as Gaussians
    better than both fewer and more.
    """
    sharp = [k for k in falls if falls[k] > _SHARP]
    coarse = Valleys.between(sample, centers[found]) if sharp and found > 1 else None
    if not sharp or (coarse and coarse.all_apart()):
        return found
    # The closest two groups can blunt the true elbow, and leave a sharper one just before it.
    rivals = [found, *(k for k in falls if k in sharp or (k - 1 in sharp and falls[k] > 1.5))]
    fits = {k: mixture_fit(sample, centers[k]) for k in rivals}
    finer = max(fits, key=fits.__getitem__)
    more = min(finer + max(2, finer // 2), len(centers) - 1)
    if finer == found or mixture_fit(sample, centers[more]) > fits[finer]:
        return found
    if coarse is None:
        return finer if finer > 3 and lead_over_clouds(sample, finer, rng) > 3.5 else 1
    clearer = coarse.depth() < min(0.3, Valleys.between(sample, centers[finer]).depth() / 2)
    return found if clearer else finer


def _rejoin_halves(sample: Sample, centers: list[ndarray], k: int, valleys: Valleys) -> int:
    """The index cuts stretched groups in two. Go back to fewer, if those stand clearly apart."""
    fewer, lowest = k, max(2, k // 2)
    if not valleys.count_missing():
        return k
    while not valleys.all_apart():
        if fewer == lowest or valleys.depth() > 0.65:
            return k
        fewer = max(fewer - max(1, valleys.count_missing() // 2), lowest)
        valleys = Valleys.between(sample, centers[fewer])
    return fewer
