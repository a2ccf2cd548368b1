"""Moving centres from where they are least missed to where the error is.

After Fritzke's breathing k-means (2020): split some clusters, descend, take as many centres away,
descend, and keep the result if it is better.
"""

import numpy as np
from numpy import ndarray

from metaseed.engine.jit.compiling import inline, part
from metaseed.engine.jit.simd.intrinsics import (
    bits,
    fma,
    full,
    lanes,
    largest,
    load,
    lowest_bit,
    maximum,
    total,
    where,
)
from metaseed.engine.jit.simd.tile import distance
from metaseed.engine.refine.constants import (
    BISECTION_STEP,
    REMOVAL_NOISE,
    SPLIT_NOISE,
    TAIL_PROBABILITY,
)
from metaseed.engine.refine.tiles.descent import (
    LOSSES,
    WORK,
    State,
    onto_sphere,
    publish,
    sweep,
)
from metaseed.engine.refine.tiles.packed import Packed

# A cluster that was just split waits its turn: high error does not always mean a good split.
_DISAPPOINTMENT, _RECOVERY = 0.6, 0.03
_ROW_CHANCE, _MANY_FEATURES = 0.7, 40  # of a try that goes by the costliest rows
_SEEN = 0.5  # such a try overlooks the other rows, so that it does not repeat the last


@inline
def _uniform(generator: ndarray) -> float:
    """The next number in (0, 1) from a 64-bit linear congruential generator."""
    generator[0] = generator[0] * 6364136223846793005 + 1442695040888963407
    return (((generator[0] >> 12) & (2**52 - 1)) + 0.5) * 2.0**-52


@inline
def _highest(scores: ndarray) -> int:
    best = 0
    for c in range(scores.shape[0]):
        best = c if scores[c] > scores[best] else best
    return best


@inline
def _costly_row(labels: ndarray, costs: ndarray, c: int, left: float) -> int:
    """The row of cluster c at which its summed costs pass `left`."""
    row = 0
    for first in range(0, costs.shape[0], lanes(costs)):
        cost = total(where(load(labels, first) == c, load(costs, first), 0.0))
        if cost > 0:
            row = first
            if left < cost:
                break
            left -= cost
    for i in range(row, row + lanes(costs)):
        if labels[i] == c and left >= 0:
            row, left = i, left - costs[i]
    return row


@inline
def _gains_halfway(p: Packed, s: State, gains: ndarray) -> None:
    """What each cluster would gain from a centre halfway to its row in `s.near`.

    That tells a small group from a lone far row. `gains` comes as zero where there is no such row.
    """
    squares = s.scores[1]
    for c in range(gains.shape[0]):
        squares[c] = gains[c] / p.weights[s.near[c]] if gains[c] > 0 else 0.0
        gains[c] = 0.0
    for i in range(s.costs.shape[0]):
        home = np.uint64(s.labels[i])
        if squares[home] > 0:  # by the length of a triangle's median
            apart = distance(p.points, i, p.points, s.near[home])
            gains[home] += max(s.costs[i] / 2 + p.weights[i] * (squares[home] / 4 - apart / 2), 0.0)
    s.account[WORK] += s.costs.shape[0] * (3 + p.points.shape[1] / 4)


@part
def split(p: Packed, s: State, count: int) -> int:
    """Put new centres into up to `count` clusters of high error; return how many."""
    centers, errors, scores, promise = s.centers, s.scores[0], s.scores[1], s.scores[2]
    # In many dimensions a small group hides in a big cluster: it adds little to the error, and
    # halving misses it. Its rows are the costliest, so some tries go by those.
    by_row = _uniform(s.generator) < min(_ROW_CHANCE, (centers.shape[1] / _MANY_FEATURES) ** 2)
    for c in range(errors.shape[0]):
        errors[c] = 0.0
    for i in range(s.costs.shape[0]):
        home = np.uint64(s.labels[i])
        if not by_row:
            errors[home] += s.costs[i]
        elif s.costs[i] > errors[home] and _uniform(s.generator) < _SEEN:
            errors[home], s.near[home] = s.costs[i], i
    if by_row:
        _gains_halfway(p, s, errors)
    for c in range(errors.shape[0]):
        promise[c] += _RECOVERY * (1 - promise[c])
        divisible = (s.sums[c, -1] > 1) & (centers[c, 0] < np.inf)
        scores[c] = errors[c] * promise[c] * _uniform(s.generator) ** -SPLIT_NOISE * divisible
    s.account[WORK] += s.costs.shape[0] * (1 + count / 16) + 20 * errors.shape[0]
    vacant = 0
    for done in range(count):
        c = _highest(scores)
        if scores[c] <= 0:
            return done
        while centers[vacant, 0] < np.inf:
            vacant += 1
        if by_row:
            row, step = np.int64(s.near[c]), 0.5
        else:
            row = _costly_row(s.labels, s.costs, c, errors[c] * _uniform(s.generator))
            # Close to the old centre, the new one halves the cluster; on the row, it takes a tail.
            step = 1.0 if _uniform(s.generator) < TAIL_PROBABILITY else BISECTION_STEP
        for j in range(centers.shape[1]):
            centers[vacant, j] = centers[c, j] + step * (p.points[row, j] - centers[c, j])
        if p.sphere.shape[0]:
            onto_sphere(p, centers[vacant])
        scores[c] = 0.0
        promise[c] = promise[vacant] = promise[c] * _DISAPPOINTMENT
        s.touched[vacant] = 0
        publish(p, s, vacant)
    return count


@inline
def _cheapest_merge(columns: ndarray, masses: ndarray, c: int) -> tuple[float, int]:
    """The least SSE that joining cluster c to another adds (Ward's cost), and that other."""
    mass, least, partner = masses[c], np.inf, c
    masses[c] = np.nan  # so that it does not pair with itself
    for first in range(0, columns.shape[1], lanes(columns)):
        square = full(columns, 0.0)
        for j in range(columns.shape[0]):
            offsets = load(columns, (j, first)) - columns[j, c]
            square = fma(offsets, offsets, square)
        others = load(masses, first)
        saving = maximum(0 - square * others * mass / (others + mass), -np.inf)
        if -largest(saving) < least:
            least = -largest(saving)
            partner = first + lowest_bit(bits(saving == -least))
    masses[c] = mass
    return least, partner


@part
def remove(p: Packed, s: State, count: int) -> None:
    """Take away the `count` centres that are least missed, but no two that cover for each other."""
    centers, losses, scores = s.centers, s.scores[0], s.scores[1]
    slots, d = losses.shape[0], centers.shape[1]
    for c in range(slots):
        losses[c], s.masses[c] = 0.0, max(s.sums[c, d], 1e-30)
    sweep(p, s, LOSSES)
    for c in range(slots):
        if s.stop[0]:
            return
        # Both overstate the loss: one moves no centre, and the other lets no row choose.
        merging, s.near[c] = _cheapest_merge(s.columns, s.masses, c)
        loss = min(abs(losses[c] * merging), 1e200) ** 0.5 * _uniform(s.generator) ** REMOVAL_NOISE
        scores[c] = -loss if centers[c, 0] < np.inf else -np.inf
    for _ in range(count):
        c = _highest(scores)
        scores[s.near[c]] = min(scores[s.near[c]], -1e300)
        scores[c] = -np.inf
        for j in range(d):
            centers[c, j] = np.inf
        publish(p, s, c)
    s.account[WORK] += slots * (30 + count + s.columns.shape[1] // lanes(s.columns) * (10 + d))
