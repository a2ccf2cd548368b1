"""Moving centres from where they are least missed to where the error is.

After Fritzke's breathing k-means (2020): split some clusters, descend, take as many centres away,
descend, and keep the result if it is better.
"""

import numpy as np
from numpy import ndarray

from metaseed.engine.jit.compiling import inline, kernel, part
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
from metaseed.engine.refine.tiles.descent import (
    HARTIGAN,
    LLOYD,
    LOSSES,
    SSE,
    WORK,
    State,
    descend,
    onto_sphere,
    publish,
    sweep,
)
from metaseed.engine.refine.tiles.packed import Packed

# Scores are blurred by a random factor, u ** noise, so that no two tries are the same.
_SPLIT_NOISE, _REMOVAL_NOISE = 0.2, 0.06
# A cluster that was just split waits its turn: high error does not always mean a good split.
_DISAPPOINTMENT, _RECOVERY = 0.6, 0.03
_TAIL_CHANCE = 0.25
_ROW_CHANCE, _MANY_FEATURES = 0.7, 40  # of a try that goes by the costliest rows
_SEEN = 0.5  # such a try overlooks the other rows, so that it does not repeat the last
_ROUGH = 3e-4  # a descent with extra centres only has to show which are least missed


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
def _split(p: Packed, s: State, count: int, generator: ndarray) -> int:
    """Put new centres into up to `count` clusters of high error; return how many."""
    centers, errors, scores, promise = s.centers, s.scores[0], s.scores[1], s.scores[2]
    # In many dimensions a small group hides in a big cluster: it adds little to the error, and
    # halving misses it. Its rows are the costliest, so some tries go by those.
    by_row = _uniform(generator) < min(_ROW_CHANCE, (centers.shape[1] / _MANY_FEATURES) ** 2)
    for c in range(errors.shape[0]):
        errors[c] = 0.0
    for i in range(s.costs.shape[0]):
        home = np.uint64(s.labels[i])
        if not by_row:
            errors[home] += s.costs[i]
        elif s.costs[i] > errors[home] and _uniform(generator) < _SEEN:
            errors[home], s.near[home] = s.costs[i], i
    if by_row:
        _gains_halfway(p, s, errors)
    for c in range(errors.shape[0]):
        promise[c] += _RECOVERY * (1 - promise[c])
        divisible = (s.sums[c, -1] > 1) & (centers[c, 0] < np.inf)
        scores[c] = errors[c] * promise[c] * _uniform(generator) ** -_SPLIT_NOISE * divisible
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
            row = _costly_row(s.labels, s.costs, c, errors[c] * _uniform(generator))
            # Close to the old centre, the new one halves the cluster; on the row, it takes a tail.
            step = 1.0 if _uniform(generator) < _TAIL_CHANCE else 0.05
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
def _remove(p: Packed, s: State, count: int, generator: ndarray) -> None:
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
        loss = min(abs(losses[c] * merging), 1e200) ** 0.5 * _uniform(generator) ** _REMOVAL_NOISE
        scores[c] = -loss if centers[c, 0] < np.inf else -np.inf
    for _ in range(count):
        c = _highest(scores)
        scores[s.near[c]] = min(scores[s.near[c]], -1e300)
        scores[c] = -np.inf
        for j in range(d):
            centers[c, j] = np.inf
        publish(p, s, c)
    s.account[WORK] += slots * (30 + count + s.columns.shape[1] // lanes(s.columns) * (10 + d))


@inline
def _copy(source: ndarray, target: ndarray) -> None:
    for i in range(source.shape[0]):
        target[i] = source[i]


@kernel
def refine(
    p: Packed,
    s: State,
    missing: int,
    breath: int,
    patience: int,
    budget: float,
    tol: float,
    generator: ndarray,
    backup: ndarray,
) -> None:
    """Add the `missing` centres and descend, then relocate `breath` at a time, fewer as that fails.

    Ends when `patience` tries at one centre have failed, `budget` is spent or `s.stop` is set.
    """
    best, polish, failures = np.inf, 0.0, 0
    while missing > 0:
        descend(p, s, LLOYD, _ROUGH, np.inf)
        added = 0 if s.stop[0] else _split(p, s, missing, generator)
        missing = missing - added if added else 0
    while True:
        descend(p, s, LLOYD, tol, best + polish)
        unpolished = s.account[SSE]
        if unpolished < best + polish:
            descend(p, s, HARTIGAN, tol, best)
            if best == np.inf:
                polish = unpolished - s.account[SSE]
            if s.account[SSE] < best:
                descend(p, s, LLOYD, np.inf, np.inf)  # one pass, for the exact SSE
        failures += not s.account[SSE] < best * (1 - tol)
        # A try that was cut short may have centres to spare.
        if best == np.inf or (s.account[SSE] < best and not s.stop[0]):
            best = s.account[SSE]
            _copy(s.memory, backup)
        else:
            _copy(backup, s.memory)
            s.account[SSE] = best
        s.account[WORK] += backup.shape[0] / 4
        if s.account[WORK] >= budget or failures >= patience + breath or s.stop[0] or not breath:
            return
        added = _split(p, s, max(1, breath - failures), generator)
        if not added:
            return
        descend(p, s, LLOYD, _ROUGH * added, np.inf)
        _remove(p, s, added, generator)
