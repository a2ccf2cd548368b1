"""The number of groups: the sharpest elbow of the SSE whose clusters have valleys between them.

An elbow is a k whose last centres lower log SSE far more than the next ones do: a ratio of values
of Hartigan's index. There, clusters with no valley between them count as one group. Among the
elbows whose valleys are no accident, the sharper, deeper and finer one wins. Unequal groups make no
elbow, so a higher count of groups that holds as centres are added replaces it.

The constants were chosen on generated families. `benchmarks/choose_k.py parts` shows what is lost
without each.
"""

from collections.abc import Callable
from functools import cache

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
DEEP = 0.2  # a valley below this level parts groups that an elbow kept together
_COMPACT = 3  # centres a group; groups that take more before they part are not of K-means' kind
_FEW = 10  # up to this k, and at the top, valleys are sought with or without an elbow
_STEP, _LEAST_HELD = 4 ** (1 / 14), 3  # between the k at which groups are counted; counts in a row


def supports(sweep: Sweep, budget: Budget) -> ndarray:
    """How well the rows bear out each number of groups, as its index: 0 for not at all."""
    top, ratios = len(sweep.sse) - 1, _gain_ratios(sweep.sse)
    valleys = cache(lambda k: Valleys.between(sweep.sample, sweep.centers[k]))
    support, whole = np.zeros(top + 1), False  # whether the best elbow's clusters are whole groups
    for k in sorted(range(2, top + 1), key=lambda k: -ratios[k]):
        if ratios[k] >= ELBOW or ((k <= _FEW or k == top) and (valleys(k).levels < EMPTY).all()):
            groups, value = _support(valleys(k), k, float(np.clip(ratios[k], 1, SHARPEST)))
            whole = groups == k if value > support.max() else whole
            support[groups] = max(support[groups], value)
        if not budget.left:
            return support
    found = finer = int(support.argmax())
    if whole and found < top and support[found + 1] and ratios[found + 1] >= ELBOW:
        # The closest two groups blunt the true elbow, and leave a sharper one just before it.
        coarse, fine = valleys(found), valleys(found + 1)
        finer += bool((fine.z > 0).all() and _level(fine.levels) < ALIKE * _level(coarse.levels))
    # K-means cuts up a large or wide group before it parts two small ones, and so shows no elbow.
    # Count on with more centres. Only deep valleys overrule an elbow of whole groups.
    finer = _plateau(valleys, max(finer, 1), top, DEEP if whole else 1, budget) or finer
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


def _plateau(
    valleys: Callable[[int], Valleys], found: int, top: int, level: float, budget: Budget
) -> int:
    """The highest count above `found` that holds as centres are added, or 0.

    Groups are parted by clear valleys below `level`. So many clusters must show valleys too, or
    they would be slices of something else.
    """

    def count(k: int) -> int:
        return 1 + int((valleys(k).clear & (valleys(k).levels < level)).sum())

    def is_parted(k: int) -> bool:
        return bool(_support(valleys(k), k, 1)[1])

    trials = found * _STEP ** np.arange(1, 1 + np.log(top / found) / np.log(_STEP))
    ks, best = np.unique(np.rint(trials).clip(2, top).astype(int)).tolist(), found
    for i in range(len(ks) - 1, -1, -_LEAST_HELD):  # no plateau fits between these
        if budget.left and (groups := count(ks[i])) > best:
            low = high = i
            while low and count(ks[low - 1]) == groups:
                low -= 1
            while high + 1 < len(ks) and count(ks[high + 1]) == groups:
                high += 1
            first = ks[low]
            held = high - low + 1 >= _LEAST_HELD and ks[high] >= PLATEAU * first
            if held and first <= _COMPACT * groups and is_parted(first) and is_parted(groups):
                best = groups
    return best if best > found else 0
