"""The number of groups: the sharpest elbow of the SSE whose clusters have valleys between them.

An elbow is a k whose last centres lower log SSE far more than the next ones do: a ratio of values
of Hartigan's index. There, clusters with no valley between them count as one group. Among the
elbows whose valleys are no accident, the sharper, deeper and finer one wins.

The constants were chosen on generated families. `benchmarks/choose_k.py parts` shows what is lost
without each.
"""

from collections.abc import Callable
from functools import cache
from itertools import groupby

import numpy as np
from numpy import ndarray

from metaseed.cluster.choose_k.sweep import Sweep
from metaseed.cluster.choose_k.valleys import Valleys
from metaseed.cluster.fit.budget import Budget

ELBOW, SHARPEST = 1.4, 3.0  # the least ratio of gains, and the most that counts
NOISE = 0.008  # a gain in log SSE that the search's luck can make
EMPTY = 1 / 3  # valleys that are all below this level need no elbow
SIGNIFICANT = 3.5  # the valleys' pooled z, plus twice the log of the ratio, less log(k - 1)
FINER = 0.75  # the power of the number of groups: groups within far groups are groups
DEEPER = 3.0  # the support falls by e to this power from empty valleys to none
ALIKE = 1.2  # valleys within this factor of each other's level are of one kind
PLATEAU = 4 / 3  # a count of groups holds if it stays the same while k grows by this factor
_FEW = 10  # up to this k, and at the top, valleys are sought with or without an elbow
_PLATEAU_TRIALS = np.geomspace(1, 4, 15)[1:]  # times the groups at the elbow


def supports(sweep: Sweep, budget: Budget) -> ndarray:
    """How well the rows bear out each number of groups, as its index: 0 for not at all."""
    top, ratios = len(sweep.sse) - 1, _gain_ratios(sweep.sse)
    valleys = cache(lambda k: Valleys.between(sweep.sample, sweep.centers[k]))
    support, overshot = np.zeros(top + 1), False
    for k in sorted(range(2, top + 1), key=lambda k: -ratios[k]):
        if ratios[k] >= ELBOW or ((k <= _FEW or k == top) and (valleys(k).levels < EMPTY).all()):
            groups, value = _support(valleys(k), k, float(np.clip(ratios[k], 1, SHARPEST)))
            overshot = groups < k if value > support.max() else overshot
            support[groups] = max(support[groups], value)
        if not budget.left:
            return support
    found = finer = int(support.argmax())
    if overshot:
        # K-means cuts up a large group before it parts two small ones: count on with more centres.
        finer = _plateau(valleys, found, top, budget) or found
    elif 1 < found < top and support[found + 1] and ratios[found + 1] >= ELBOW:
        # The closest two groups blunt the true elbow, and leave a sharper one just before it.
        coarse, fine = valleys(found), valleys(found + 1)
        finer += bool((fine.z > 0).all() and _level(fine.levels) < ALIKE * _level(coarse.levels))
    if finer > found:
        support[finer] = np.nextafter(support[found], np.inf)
    return support


def _gain_ratios(sse: ndarray) -> ndarray:
    """For each k, what a centre takes off log SSE up to there, over what one takes afterwards.

    Each side is the less favourable of one step and the mean of two, which evens out luck.
    """
    ratios = np.zeros(len(sse))
    if len(sse) > 3:
        gains = np.pad(NOISE - np.diff(np.log(np.maximum(sse[1:], 1e-300))).clip(max=0), 1, "edge")
        means = (gains[:-1] + gains[1:]) / 2
        ratios[2:-1] = np.minimum(gains[1:-2], means[:-2]) / np.maximum(gains[2:-1], means[2:])
    return ratios


def _support(valleys: Valleys, k: int, ratio: float) -> tuple[int, float]:
    """The groups that k clusters form, and the support for that many."""
    parted = valleys.z > 0
    groups = k - int((~parted).sum())
    z = valleys.z[parted].sum() / np.sqrt(max(parted.sum(), 1))  # Stouffer's method
    # The more clusters, the more freely K-means puts their borders into chance gaps.
    if not parted.any() or z + 2 * np.log(ratio) - np.log(k - 1) < SIGNIFICANT:
        return groups, 0.0
    level = _level(valleys.levels[parted])
    return groups, float(ratio * groups**FINER * np.exp(-DEEPER * level) * groups / k)


def _level(levels: ndarray) -> float:
    """The root mean square, so that one shallow valley tells."""
    return float(np.sqrt(np.mean(levels**2)))


def _plateau(valleys: Callable[[int], Valleys], found: int, top: int, budget: Budget) -> int:
    """A count above `found` of clearly parted groups that holds as centres are added, or 0."""
    ks = np.unique(np.rint(found * _PLATEAU_TRIALS).astype(int)).tolist()
    counted = ((k, k - int((~valleys(k).clear).sum())) for k in ks if k <= top and budget.left)
    for groups, run in groupby(counted, key=lambda item: item[1]):
        span = [k for k, _ in run]
        if groups > found and len(span) > 2 and span[-1] >= PLATEAU * span[0]:
            return groups
    return 0
