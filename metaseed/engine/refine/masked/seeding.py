"""Seeds for points with missing values, by bisecting K-means (Steinbach, Karypis and Kumar 2000).

An incomplete point cannot be a centre, so k-means++ does not apply. A point is still drawn by its
squared distance, but gives only the direction in which the cluster of highest SSE is split.

Points of one group with different observed features may be separated early. So it splits up to 2 k
clusters, and then merges them back to k by Ward's method (1963).
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from metaseed.engine.assign.bounds import masked_distance
from metaseed.engine.assign.masked import COUNT, SSE, add_row, measure
from metaseed.engine.jit.compiling import inline, kernel, part
from metaseed.engine.jit.simd.tile import prefetch_row
from metaseed.engine.refine.constants import BISECTION_STEP, CALL_WORK
from metaseed.engine.refine.masked.descent import (
    Clusters,
    argmin,
    cheapest_merge,
    merge,
    update_center,
)
from metaseed.engine.rows.dense import Rows

_PASSES = 3  # of 2-means, for one split
_SAMPLED = 128  # points of a larger cluster, which all but the last pass make do with
_WORTH_A_TAIL = 0.3  # share of the SSE that a centre on the drawn point must save, to stay there


class Bisection(NamedTuple):
    order: ndarray  # the points, cluster by cluster
    spans: ndarray  # (clusters, 2): each one's range in `order`; empty once it cannot be split
    costs: ndarray  # by point: the squared distance to its centre
    draws: ndarray  # by cluster: a uniform random number


def seed(
    rows: Rows, mean: ndarray, k: int, rng: np.random.Generator, stop: ndarray
) -> tuple[ndarray, float, float]:
    """k centres, their clusters' SSE, and the work done."""
    points, weights = rows.block(slice(None)), rows.block_weights(slice(None))
    (n, d), most = points.shape, 2 * k if k > 1 else 1
    s = Clusters(np.full((most, d), np.inf), np.zeros((most, 2 * d + 3)), np.zeros(n, np.int32))
    spans = np.zeros((most, 2), np.int64)
    state = Bisection(rng.permutation(n), spans, np.empty(n), rng.random(most))
    s.centers[0], state.spans[0, 1] = mean, n
    measure(points, weights, s.labels, -1, s.centers, s.sums, state.costs)
    size, splitting = _bisect(points, weights, s, state, stop)
    merging = _agglomerate(s, np.where(np.arange(most) < size, -1, np.inf), size, k, stop)
    kept = np.flatnonzero(s.centers[:, 0] < np.inf)[:k]
    # The distinct points may be too few, or the time too short.
    extra = points[rng.integers(n, size=k - len(kept))]
    centers = np.vstack([s.centers[kept], np.where(np.isnan(extra), mean, extra)])
    return centers, max(s.sums[kept, SSE].sum(), 0.0), 3 * CALL_WORK + splitting + merging


@inline
def _step_towards(point: ndarray, centers: ndarray, c: int, new: int, step: float) -> None:
    for j in range(point.shape[0]):
        offset = point[j] - centers[c, j]
        centers[new, j] = centers[c, j] + (step * offset if offset == offset else 0.0)


@part
def _place(points: ndarray, weights: ndarray, s: Clusters, t: Bisection, c: int, new: int) -> bool:
    """Put the new centre next to that of cluster c, or (True) on a drawn point in its tail."""
    members, error, saved = t.order[t.spans[c, 0] : t.spans[c, 1]], 0.0, 0.0
    for i in members:
        error += weights[i] * t.costs[i]
    left, drawn = error * t.draws[new], members[0]
    for i in members:
        drawn = i if left >= 0 else drawn
        left -= weights[i] * t.costs[i]
    _step_towards(points[drawn], s.centers, c, new, 1.0)
    step = 1 + members.shape[0] // _SAMPLED
    for place in range(0, members.shape[0], step):
        i = members[place]
        gain = max(t.costs[i] - masked_distance(points, i, s.centers, new), 0.0)
        saved += weights[i] * gain * step * (i != drawn)
    if saved + weights[drawn] * t.costs[drawn] >= _WORTH_A_TAIL * error:
        return True
    _step_towards(points[drawn], s.centers, c, new, BISECTION_STEP)
    return False


@part
def _two_means(
    points: ndarray, weights: ndarray, s: Clusters, t: Bisection, c: int, new: int, step: int
) -> int:
    """One pass over every `step`-th point of cluster c.

    With a step of 1, it partitions `t.order`, and returns where the points of `new` begin.
    """
    for j in range(s.sums.shape[1]):
        s.sums[c, j] = s.sums[new, j] = 0.0
    border = t.spans[c, 0]
    for place in range(t.spans[c, 0], t.spans[c, 1], step):
        i = t.order[place]
        prefetch_row(points, t.order[min(place + 2 * step, t.order.shape[0] - 1)])
        to_old = masked_distance(points, i, s.centers, c)
        stays = to_old <= masked_distance(points, i, s.centers, new)
        t.costs[i] = add_row(points, i, weights[i], s.centers, c if stays else new, s.sums)
        if step == 1:
            t.order[place], t.order[border] = t.order[border], i
            border += stays
    update_center(s, c, 1.0)
    update_center(s, new, 1.0)
    return int(border)


@kernel
def _bisect(
    points: ndarray, weights: ndarray, s: Clusters, t: Bisection, stop: ndarray
) -> tuple[int, float]:
    """Split cluster 0 until there is no room for more. Returns their number, and the work."""
    size, work = np.int64(1), 0.0
    while size < t.spans.shape[0] and not stop[0]:
        c, worst = np.int64(-1), 0.0
        for other in range(size):
            if s.sums[other, SSE] > worst and t.spans[other, 1] > t.spans[other, 0] + 1:
                c, worst = np.int64(other), s.sums[other, SSE]
        if c < 0:
            break
        count = t.spans[c, 1] - t.spans[c, 0]
        # A sample could miss a tail.
        step = 1 if _place(points, weights, s, t, c, size) else 1 + count // _SAMPLED
        for left in range(_PASSES - 1, -1, -1):
            border = _two_means(points, weights, s, t, c, size, step if left else 1)
        work += size + count * (1 + (_PASSES - 0.5) / step) * (15 + points.shape[1])
        if s.sums[c, COUNT] and s.sums[size, COUNT]:
            t.spans[size, 0], t.spans[size, 1], t.spans[c, 1] = border, t.spans[c, 1], border
            size += 1
        else:  # the points are equal, but for rounding
            t.spans[c, 1] = t.spans[c, 0]
            merge(s, size, c)
    return int(size), work


@kernel
def _agglomerate(s: Clusters, bounds: ndarray, size: int, k: int, stop: ndarray) -> float:
    """Merge `size` clusters down to k; return the work.

    Lazy greedy evaluation (Minoux 1978): `bounds` are lower bounds on each cluster's cheapest
    merge, which is found only when needed.
    """
    work = 0.0
    while size > k and not stop[0]:
        c = argmin(bounds)
        added, partner = cheapest_merge(s, c)
        work += bounds.shape[0] + size * (3 + s.centers.shape[1] / 2)
        if added > bounds[c]:
            bounds[c] = added
        else:
            merge(s, c, partner)
            bounds[c], bounds[partner], size = np.inf, -1.0, size - 1
    return work
