"""Seeds for rows with missing cells, by bisecting K-means (Steinbach, Karypis and Kumar 2000).

A row with gaps is no centre, so k-means++ does not apply. Here a row is still drawn by its squared
distance, but gives only the direction in which the cluster of highest error is split.
Rows of one group that have different columns may part early. So there are more splits than needed,
and the cheapest merges (Ward 1963) then put such parts together.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from metaseed.engine.assign.masked import COUNT, OFFSETS, cost, enter
from metaseed.engine.jit.compiling import inline, kernel, part
from metaseed.engine.refine.masked.descent import State, cheapest_merge, lowest, merge, recentre

HALVING_STEP = 0.05  # of the way to a row: so near the old centre, a new one halves the cluster
_PASSES = 3  # of 2-means, for one split
_WORTH_A_TAIL = 0.3  # the share of the error that a centre on the row must save, to stay there


class Tree(NamedTuple):
    order: ndarray  # the rows, cluster by cluster
    spans: ndarray  # (k, 2): each cluster's place in `order`; empty once it cannot be split
    costs: ndarray  # by row
    draws: ndarray  # (k,) uniform numbers

    @classmethod
    def of(cls, n_rows: int, k: int, rng: np.random.Generator) -> "Tree":
        spans = np.zeros((k, 2), np.int64)
        spans[0, 1] = n_rows
        return cls(np.arange(n_rows, dtype=np.int32), spans, np.empty(n_rows), rng.random(k))


@inline
def _step_towards(rows: ndarray, row: int, centers: ndarray, c: int, new: int, step: float) -> None:
    for j in range(rows.shape[1]):
        offset = rows[row, j] - centers[c, j]
        centers[new, j] = centers[c, j] + (step * offset if offset == offset else 0.0)


@part
def _place(rows: ndarray, weights: ndarray, s: State, t: Tree, c: int, new: int) -> None:
    """Put the new centre on a drawn row of cluster c, or next to the old centre."""
    members, error, saved = t.order[t.spans[c, 0] : t.spans[c, 1]], 0.0, 0.0
    for i in members:
        error += weights[i] * t.costs[i]
    left, row = error * t.draws[new], members[0]
    for i in members:
        row = i if left >= 0 else row
        left -= weights[i] * t.costs[i]
    _step_towards(rows, row, s.centers, c, new, 1.0)
    for i in members:
        saved += weights[i] * max(t.costs[i] - cost(rows, i, s.centers, new), 0.0)
    if saved < _WORTH_A_TAIL * error:
        _step_towards(rows, row, s.centers, c, new, HALVING_STEP)


@part
def _two_means(rows: ndarray, weights: ndarray, s: State, t: Tree, c: int, new: int) -> int:
    """One pass over the rows of cluster c. Returns the place in `t.order` where `new`'s begin."""
    for kind in range(3):
        for j in range(s.sums.shape[2]):
            s.sums[c, kind, j] = s.sums[new, kind, j] = 0.0
    border = t.spans[c, 0]
    for place in range(t.spans[c, 0], t.spans[c, 1]):
        i = t.order[place]
        stays = cost(rows, i, s.centers, c) <= cost(rows, i, s.centers, new)
        t.costs[i] = enter(rows, i, weights[i], s.centers, c if stays else new, s.sums)
        t.order[place], t.order[border] = t.order[border], i
        border += stays
    recentre(s, c, 1.0)
    recentre(s, new, 1.0)
    return int(border)


@kernel
def bisect(
    rows: ndarray, weights: ndarray, s: State, t: Tree, size: int, most_work: float
) -> tuple[int, bool, float]:
    """Go on from `size` clusters. Returns their new number, whether it is final, and the work."""
    (k, _), d, work = t.spans.shape, rows.shape[1], 0.0
    while size < k and work < most_work:
        c, worst = -1, 0.0
        for other in range(size):
            if s.sums[other, OFFSETS, d] > worst and t.spans[other, 1] > t.spans[other, 0] + 1:
                c, worst = other, s.sums[other, OFFSETS, d]
        if c < 0:
            return size, True, work
        _place(rows, weights, s, t, c, size)
        for _ in range(_PASSES):
            border = _two_means(rows, weights, s, t, c, size)
        work += size + (t.spans[c, 1] - t.spans[c, 0]) * (_PASSES + 0.5) * (15 + d)
        if s.sums[c, COUNT, d] and s.sums[size, COUNT, d]:
            t.spans[size, 0], t.spans[size, 1], t.spans[c, 1] = border, t.spans[c, 1], border
            size += 1
        else:  # the rows are equal, but for rounding
            t.spans[c, 1], s.centers[size, 0] = t.spans[c, 0], np.inf
    return size, size == k, work


@kernel
def agglomerate(s: State, size: int, k: int, most_work: float) -> tuple[int, float]:
    """Merge on from `size` clusters towards k. Returns their new number, and the work.

    `s.scratch` holds each cluster's cheapest merge as it last was, or less.
    """
    (slots, d), work = s.centers.shape, 0.0
    while size > k and work < most_work:
        c = lowest(s.scratch)
        added, partner = cheapest_merge(s, c)
        work += slots + size * (3 + d / 2)
        if added > s.scratch[c]:
            s.scratch[c] = added
        else:
            merge(s, c, partner)
            s.scratch[c], s.scratch[partner], size = np.inf, -1.0, size - 1
    return size, work
