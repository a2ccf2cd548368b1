"""The number of groups: the sharpest elbow of the SSE whose clusters are separated by density dips.

An elbow is a k whose last centres lower log SSE far more than the next ones do: a ratio of values
of Hartigan's (1975) index. Clusters with no dip between them count as one group. Among the elbows
whose dips are significant, the sharper one with deeper dips and more groups wins. Groups of unequal
size make no elbow, so a higher count of groups that is stable as k grows replaces the answer.

The constants were chosen on generated data. `benchmarks/choose_k.py parts` ablates each part.
"""

from collections.abc import Callable
from functools import cache

import numpy as np
from numpy import ndarray

from metaseed.cluster.choose_k.dips import DensityDips
from metaseed.cluster.choose_k.path import SolutionPath
from metaseed.cluster.fit.budget import Budget

MIN_ELBOW, MAX_ELBOW = 1.4, 3.0  # the least ratio of gains, and the most that counts
GAIN_NOISE = 0.008  # a gain in log SSE that the randomness of the search can make
EMPTY_DIP = 1 / 3  # dips that are all below this density ratio need no elbow
MIN_EVIDENCE = 3.5  # the dips' pooled z, plus twice the log of the ratio, less log(k - 1)
GROUPS_POWER = 0.75  # of the number of groups, so that groups within far groups are counted
DENSITY_PENALTY = 3.0  # the log of the support falls by this much from empty dips to none
PLATEAU = 4 / 3  # a count of groups is stable if it stays the same while k grows by this factor
_DEEP_DIP = 0.2  # a dip below this ratio separates groups that an elbow kept together
_MAX_CENTERS_PER_GROUP = 3  # groups that take more before they separate are not compact
_SMALL_K = 10  # up to this k, and at the largest, dips are tested with or without an elbow
_GRID_RATIO = 4 ** (1 / 14)  # between the k at which groups are counted: a plateau spans three
_MIN_PLATEAU_POINTS = 3


def supports(path: SolutionPath, budget: Budget) -> ndarray:
    """The evidence for each number of groups, which is the index; 0 where there is none."""
    max_k, ratios = len(path.sse) - 1, _gain_ratios(path.sse)
    dips = cache(lambda k: DensityDips.between(path.sample, path.centers[k]))
    support, unsplit = np.zeros(max_k + 1), False  # whether the best elbow splits no group
    for k in sorted(range(2, max_k + 1), key=lambda k: -ratios[k]):
        is_tested = k <= _SMALL_K or k == max_k
        if ratios[k] >= MIN_ELBOW or (is_tested and (dips(k).density_ratios < EMPTY_DIP).all()):
            groups, value = _support(dips(k), k, float(np.clip(ratios[k], 1, MAX_ELBOW)))
            unsplit = groups == k if value > support.max() else unsplit
            support[groups] = max(support[groups], value)
        if not budget.seconds_left:
            return support
    # K-means splits a large or wide group before it separates two small ones, and so shows no
    # elbow. Over-cluster, and count the groups. Only deep dips overrule an elbow that splits none.
    best = int(support.argmax())
    if stable := _stable_count(dips, max(best, 1), max_k, _DEEP_DIP if unsplit else 1, budget):
        support[stable] = np.nextafter(support[best], np.inf)
    return support


def _gain_ratios(sse: ndarray) -> ndarray:
    """For each k, the fall in log SSE per centre just before it, over that just after it.

    Each side is the less favourable of one step and the mean of two, which evens out noise.
    """
    ratios = np.zeros(len(sse))
    if len(sse) > 3:
        falls = -np.diff(np.log(np.maximum(sse[1:], 1e-300))).clip(max=0)
        gains = np.pad(falls + GAIN_NOISE, 1, "edge")
        means = (gains[:-1] + gains[1:]) / 2
        ratios[2:-1] = np.minimum(gains[1:-2], means[:-2]) / np.maximum(gains[2:-1], means[2:])
    return ratios


def _support(dips: DensityDips, k: int, ratio: float) -> tuple[int, float]:
    """The number of groups that k clusters form, and the support for it."""
    separated = dips.z > 0
    groups = k - int((~separated).sum())
    z = dips.z[separated].sum() / np.sqrt(max(separated.sum(), 1))  # Stouffer's method
    # The more clusters, the more freely K-means puts their borders into chance gaps.
    if not separated.any() or z + 2 * np.log(ratio) - np.log(k - 1) < MIN_EVIDENCE:
        return groups, 0.0
    # A root mean square, so that one shallow dip counts.
    density = np.sqrt(np.mean(dips.density_ratios[separated] ** 2))
    depth = np.exp(-DENSITY_PENALTY * density)
    return groups, float(ratio * groups**GROUPS_POWER * depth * groups / k)


def _stable_count(
    dips: Callable[[int], DensityDips], least: int, max_k: int, max_ratio: float, budget: Budget
) -> int:
    """The highest count of groups above `least` that is stable as k grows, or 0.

    Groups are separated by clear dips below `max_ratio`. The solution with just that many clusters
    must have significant dips too, or K-means would not find those groups.
    """

    def count(k: int) -> int:
        return 1 + int((dips(k).clear & (dips(k).density_ratios < max_ratio)).sum())

    def is_significant(k: int) -> bool:
        return bool(_support(dips(k), k, 1)[1])

    grid = least * _GRID_RATIO ** np.arange(1, 1 + np.log(max_k / least) / np.log(_GRID_RATIO))
    ks, best = np.unique(np.rint(grid).clip(2, max_k).astype(int)).tolist(), least
    for i in range(len(ks) - 1, -1, -_MIN_PLATEAU_POINTS):  # no plateau fits between these
        if budget.seconds_left and (groups := count(ks[i])) > best:
            low = high = i
            while low and count(ks[low - 1]) == groups:
                low -= 1
            while high + 1 < len(ks) and count(ks[high + 1]) == groups:
                high += 1
            first = ks[low]
            is_stable = high - low + 1 >= _MIN_PLATEAU_POINTS and ks[high] >= PLATEAU * first
            is_compact = first <= _MAX_CENTERS_PER_GROUP * groups
            if is_stable and is_compact and is_significant(first) and is_significant(groups):
                best = groups
    return best if best > least else 0
