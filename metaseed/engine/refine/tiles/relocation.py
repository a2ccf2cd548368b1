"""The perturbation of breathing k-means (Fritzke 2020): add centres, then remove as many.

New centres go into the clusters of highest SSE, and those of least utility are removed. Unlike
Fritzke's, the scores are randomised, and utility also takes Ward's merging cost into account.
"""

import numpy as np
from numpy import ndarray

from metaseed.engine.jit.compiling import inline, part
from metaseed.engine.jit.simd import intrinsics as simd
from metaseed.engine.jit.simd.tile import distance
from metaseed.engine.refine import constants
from metaseed.engine.refine.tiles.descent import (
    UTILITY,
    WORK,
    TileSolution,
    mark_affected,
    onto_sphere,
    run_pass,
)
from metaseed.engine.refine.tiles.packed import TiledPoints

# A split multiplies a cluster's priority by the first, and it recovers at the second rate: a high
# SSE does not always mean a good split.
_PRIORITY_DECAY, _PRIORITY_RECOVERY = 0.6, 0.03
_FAR_ROW_PROBABILITY, _MANY_FEATURES = 0.7, 40  # of splitting towards the farthest rows
_CONSIDERED = 0.5  # the share of rows that such a split considers, so that it differs each time


@inline
def _uniform(generator: ndarray) -> float:
    """The next number in (0, 1) from a 64-bit linear congruential generator."""
    generator[0] = generator[0] * 6364136223846793005 + 1442695040888963407
    return (((generator[0] >> 12) & (2**52 - 1)) + 0.5) * 2.0**-52


@inline
def _argmax(scores: ndarray) -> int:
    best = 0
    for c in range(scores.shape[0]):
        best = c if scores[c] > scores[best] else best
    return best


@inline
def _draw_row(labels: ndarray, costs: ndarray, c: int, left: float) -> int:
    """D² sampling: the row of cluster c at which its summed costs pass `left`."""
    row = 0
    for first in range(0, costs.shape[0], simd.lanes(costs)):
        cost = simd.total(simd.where(simd.load(labels, first) == c, simd.load(costs, first), 0.0))
        if cost > 0:
            row = first
            if left < cost:
                break
            left -= cost
    for i in range(row, row + simd.lanes(costs)):
        if labels[i] == c and left >= 0:
            row, left = i, left - costs[i]
    return row


@inline
def _gains_halfway(p: TiledPoints, s: TileSolution, gains: ndarray) -> None:
    """What each cluster would gain from a centre halfway to its row in `s.near`.

    That tells a small group from a single far row. `gains` is zero where there is no such row.
    """
    squares = s.scores[1]
    for c in range(gains.shape[0]):
        squares[c] = gains[c] / p.weights[s.near[c]] if gains[c] > 0 else 0.0
        gains[c] = 0.0
    for i in range(s.costs.shape[0]):
        own = np.uint64(s.labels[i])
        if squares[own] > 0:  # by the length of a triangle's median
            apart = distance(p.points, i, p.points, s.near[own])
            gains[own] += max(s.costs[i] / 2 + p.weights[i] * (squares[own] / 4 - apart / 2), 0.0)
    s.counters[WORK] += s.costs.shape[0] * (3 + p.points.shape[1] / 4)


@part
def split(p: TiledPoints, s: TileSolution, count: int) -> int:
    """Put new centres into up to `count` clusters of high error; return how many."""
    centers, errors, scores, priority = s.centers, s.scores[0], s.scores[1], s.scores[2]
    # In many dimensions a small group hides in a big cluster: it adds little to the error, and
    # bisection misses it. Its rows are the farthest, so some splits go by those.
    probability = min(_FAR_ROW_PROBABILITY, (centers.shape[1] / _MANY_FEATURES) ** 2)
    by_far_row = _uniform(s.generator) < probability
    for c in range(errors.shape[0]):
        errors[c] = 0.0
    for i in range(s.costs.shape[0]):
        own = np.uint64(s.labels[i])
        if not by_far_row:
            errors[own] += s.costs[i]
        elif s.costs[i] > errors[own] and _uniform(s.generator) < _CONSIDERED:
            errors[own], s.near[own] = s.costs[i], i
    if by_far_row:
        _gains_halfway(p, s, errors)
    for c in range(errors.shape[0]):
        priority[c] += _PRIORITY_RECOVERY * (1 - priority[c])
        divisible = (s.sums[c, -1] > 1) & (centers[c, 0] < np.inf)
        noise = _uniform(s.generator) ** -constants.SPLIT_NOISE
        scores[c] = errors[c] * priority[c] * noise * divisible
    s.counters[WORK] += s.costs.shape[0] * (1 + count / 16) + 20 * errors.shape[0]
    vacant = 0
    for done in range(count):
        c = _argmax(scores)
        if scores[c] <= 0:
            return done
        while centers[vacant, 0] < np.inf:
            vacant += 1
        if by_far_row:
            row, step = np.int64(s.near[c]), 0.5
        else:
            row = _draw_row(s.labels, s.costs, c, errors[c] * _uniform(s.generator))
            # Close to the old centre, the new one halves the cluster; on the row, it takes a tail.
            takes_tail = _uniform(s.generator) < constants.TAIL_PROBABILITY
            step = 1.0 if takes_tail else constants.BISECTION_STEP
        for j in range(centers.shape[1]):
            centers[vacant, j] = centers[c, j] + step * (p.points[row, j] - centers[c, j])
        if p.sphere.shape[0]:
            onto_sphere(p, centers[vacant])
        scores[c] = 0.0
        priority[c] = priority[vacant] = priority[c] * _PRIORITY_DECAY
        s.changed[vacant] = 0
        mark_affected(p, s, vacant)
    return count


@inline
def _cheapest_merge(columns: ndarray, cluster_weights: ndarray, c: int) -> tuple[float, int]:
    """The least SSE that joining cluster c to another adds (Ward's cost), and that other."""
    cluster_weight, least, partner = cluster_weights[c], np.inf, c
    cluster_weights[c] = np.nan  # so that it does not pair with itself
    for first in range(0, columns.shape[1], simd.lanes(columns)):
        square = simd.full(columns, 0.0)
        for j in range(columns.shape[0]):
            offsets = simd.load(columns, (j, first)) - columns[j, c]
            square = simd.fma(offsets, offsets, square)
        others = simd.load(cluster_weights, first)
        added = square * others * cluster_weight / (others + cluster_weight)
        saving = simd.maximum(0 - added, -np.inf)
        if -simd.largest(saving) < least:
            least = -simd.largest(saving)
            partner = first + simd.lowest_bit(simd.bits(saving == -least))
    cluster_weights[c] = cluster_weight
    return least, partner


@part
def remove(p: TiledPoints, s: TileSolution, count: int) -> None:
    """Remove the `count` centres of least utility, but no two that stand in for each other.

    With missing values, `masked.descent.remove` also caps the loss at Ward's cost, and says why.
    """
    centers, losses, scores = s.centers, s.scores[0], s.scores[1]
    slots, d = losses.shape[0], centers.shape[1]
    for c in range(slots):
        losses[c], s.cluster_weights[c] = 0.0, max(s.sums[c, d], 1e-30)
    run_pass(p, s, UTILITY)
    for c in range(slots):
        if s.stop[0]:
            return
        # Both overstate the loss: one moves no centre, and the other reassigns no row.
        merging, s.near[c] = _cheapest_merge(s.columns, s.cluster_weights, c)
        noise = _uniform(s.generator) ** constants.REMOVAL_NOISE
        loss = min(abs(losses[c] * merging), 1e200) ** 0.5 * noise
        scores[c] = -loss if centers[c, 0] < np.inf else -np.inf
    for _ in range(count):
        c = _argmax(scores)
        scores[s.near[c]] = min(scores[s.near[c]], -1e300)
        scores[c] = -np.inf
        for j in range(d):
            centers[c, j] = np.inf
        mark_affected(p, s, c)
    vectors = s.columns.shape[1] // simd.lanes(s.columns)
    s.counters[WORK] += slots * (30 + count + vectors * (10 + d))
