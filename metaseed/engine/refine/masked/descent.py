"""Lloyd's and Hartigan's methods on points with missing values, and the removal of centres."""

import math
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from metaseed.engine.assign import masked
from metaseed.engine.assign.bounds import (
    WIDTH,
    CenterLayout,
    ChunkBuffers,
    HamerlyBounds,
    move_centers,
)
from metaseed.engine.assign.masked import COUNT, LEAST_WEIGHT, SSE, WEIGHT
from metaseed.engine.jit.compiling import inline, kernel, part
from metaseed.engine.jit.simd.intrinsics import full, full_integer, load, minimum, store, where
from metaseed.engine.jit.simd.tile import pack
from metaseed.engine.refine.constants import LOOKAHEAD, OVER_RELAXATION
from metaseed.engine.refine.hartigan import corrected_cost, is_gain


class Clusters(NamedTuple):
    """A solution. A cluster that has been merged into another has its centre at infinity."""

    centers: ndarray  # (k, d) float64
    sums: ndarray  # as in `assign.masked`
    labels: ndarray  # padded by a tile


class RunnersUp(NamedTuple):
    """For each point, padded by a tile. Squared distances are in the tiles' scale."""

    labels: ndarray  # of the nearest centre other than its own
    costs: ndarray  # to that one
    own_costs: ndarray


@part
def update_center(s: Clusters, c: int, factor: float) -> None:
    """Move centre c `factor` times the way to its mean, and keep its sums up to date."""
    center, sums, d = s.centers[c], s.sums[c], s.centers.shape[1]
    observed, gain = sums[d:], 0.0
    least = LEAST_WEIGHT * sums[WEIGHT] if sums[COUNT] > 0 else np.inf
    for j in range(d):
        offset, weight = sums[j], observed[j]
        step = factor * offset / weight if weight > least else 0.0
        center[j] += step
        gain += step * (2 * offset - step * weight)
        sums[j] = offset - step * weight
    sums[SSE] -= gain


@kernel
def lloyd(
    points: ndarray,
    weights: ndarray,
    s: Clusters,
    layout: CenterLayout,
    b: HamerlyBounds,
    chunk: ChunkBuffers,
    stopping: tuple[float, float, float],
    point_work: float,
    stop: ndarray,
) -> float:
    """Iterate until a pass gains too little or the target is out of reach; return the work.

    `stopping` holds the least relative gain, the target SSE and the most work.
    """
    (k, d), (tol, target, most_work), before, work = s.centers.shape, stopping, np.inf, 0.0
    while True:
        compared, moved = masked.assign(points, weights, layout, b, s.sums, chunk)
        work += points.shape[0] * 0.6 + compared * point_work + (moved + k) * (15 + d)
        sse, is_first = 0.0, before == np.inf
        for c in range(k):
            sse += s.sums[c, SSE]
        gain, before = before - sse, sse
        done = not (moved and gain > tol * abs(sse)) or sse - target > LOOKAHEAD * gain
        done = done or work > most_work or stop[0] != 0
        for c in range(k):
            update_center(s, c, 1.0 if done or is_first else OVER_RELAXATION)
        if done and (work > most_work or not (is_first and moved and sse < np.inf)):
            break
        arrays = layout.exact, layout.scaled, layout.half_norms, layout.drift
        move_centers(s.centers, layout.origin, layout.scale, *arrays)
        b = HamerlyBounds(b.packed, layout.drift, b.label_mask)
    for i in range(points.shape[0]):
        s.labels[i] &= b.label_mask
    return work


@kernel
def find_runners_up(
    points: ndarray, labels: ndarray, layout: CenterLayout, chunk: ChunkBuffers, out: RunnersUp
) -> None:
    """`labels` and `out` must be padded to a whole number of tiles."""
    k, tile = layout.exact.shape[0], chunk.tile
    for first in range(0, points.shape[0], WIDTH):
        for lane in range(WIDTH):
            chunk.chosen[lane] = min(first + lane, points.shape[0] - 1)
        pack(points, chunk.chosen, 0, layout.origin, layout.scale, tile)
        label, own = load(labels, first), full(tile, 0.0)
        least, runner_up = full(tile, 1e37), full_integer(tile, -1)
        for group in range(0, k, 4):
            s0, s1, s2, s3 = masked.four_distances(tile, layout.scaled, group)
            for c in range(group, min(group + 4, k)):
                own, other = where(label == c, s0, own), where(label == c, np.inf, s0)
                least, runner_up = minimum(other, least), where(other < least, c, runner_up)
                s0, s1, s2 = s1, s2, s3
        store(out.own_costs, first, own)
        store(out.costs, first, least)
        store(out.labels, first, runner_up)


@inline
def _added_cost(point: ndarray, s: Clusters, c: int, weight: float) -> float:
    """`corrected_cost`, feature by feature. One that only this point has costs nothing."""
    center, observed, added = s.centers[c], s.sums[c, point.shape[0] :], 0.0
    least = LEAST_WEIGHT * s.sums[c, WEIGHT]
    for j in range(point.shape[0]):
        cost = corrected_cost((point[j] - center[j]) ** 2, observed[j], weight)
        added += cost if (point[j] == point[j]) & (observed[j] + weight > least) else 0.0
    return added


@kernel
def hartigan(
    points: ndarray, weights: ndarray, s: Clusters, r: RunnersUp, leverage: ndarray
) -> tuple[int, int]:
    """Move each point to its runner-up if that lowers the SSE; count those tried, and moved.

    `leverage` is, for each cluster, 1 over the least observed weight of a feature.
    """
    tried = moved = 0
    for i in range(points.shape[0]):
        old, new, weight = np.int64(s.labels[i]), np.int64(r.labels[i]), weights[i]
        if new < 0 or s.sums[old, COUNT] < 2:
            continue
        least_added = r.costs[i] * (1 - weight * leverage[old])
        if least_added > r.own_costs[i] * (1 + weight * leverage[new]):
            continue
        tried += 1
        if is_gain(_added_cost(points[i], s, new, weight), _added_cost(points[i], s, old, -weight)):
            s.labels[i], r.labels[i], moved = new, old, moved + 1
            r.own_costs[i], r.costs[i] = r.costs[i], r.own_costs[i]
            for c, signed in ((old, -weight), (new, weight)):
                masked.add_row(points, i, signed, s.centers, c, s.sums)
                update_center(s, c, 1.0)
    return tried, moved


@kernel
def draw_points(labels: ndarray, costs: ndarray, left: ndarray, drawn: ndarray) -> None:
    """D² sampling in each cluster: the point at which the running sum of costs passes `left`."""
    for i in range(costs.shape[0]):
        c = np.uint32(labels[i])
        drawn[c] = i if left[c] >= 0 else drawn[c]
        left[c] -= costs[i]


@part
def cheapest_merge(s: Clusters, c: int) -> tuple[float, int]:
    """The least SSE that merging cluster c with another adds (Ward's cost), and that other."""
    (k, d), least, partner = s.centers.shape, np.inf, c
    own = s.sums[c, d:]
    for other in range(k):
        if other != c and s.centers[other, 0] < np.inf:
            theirs, added = s.sums[other, d:], 0.0
            for j in range(d):
                a, b = own[j], theirs[j]
                added += (s.centers[c, j] - s.centers[other, j]) ** 2 * (a / (a + b + 1e-300) * b)
            if added < least:
                least, partner = added, other
    return least, partner


@part
def merge(s: Clusters, c: int, into: int) -> None:
    """Add the sums of cluster c to another's. The labels are left to the caller."""
    d, sums = s.centers.shape[1], s.sums[c]
    for j in range(d):
        shift = s.centers[c, j] - s.centers[into, j]
        sums[SSE] += shift * (2 * sums[j] + shift * sums[d + j])
        sums[j] += shift * sums[d + j]
        s.centers[c, j] = np.inf
    for j in range(sums.shape[0]):
        s.sums[into, j] += sums[j]
    update_center(s, into, 1.0)


@kernel
def remove(s: Clusters, losses: ndarray, noise: ndarray, count: int) -> None:
    """Merge away the `count` least useful clusters, but no two that stand in for each other.

    `losses` are the SSE added if each cluster's points went to their runners-up. Like Ward's cost,
    that overstates the loss, so their geometric mean is taken where it is below Ward's cost. Only
    a merge can unite two clusters of like points with different observed features.
    """
    for c in range(losses.shape[0]):
        merging = math.sqrt(abs(cheapest_merge(s, c)[0]))
        losses[c] = min(merging * min(math.sqrt(abs(losses[c])), merging) * noise[c], 1e299)
    for _ in range(count):
        c = argmin(losses)
        partner = cheapest_merge(s, c)[1]
        merge(s, c, partner)
        losses[c], losses[partner] = np.inf, 1e300
        for i in range(s.labels.shape[0]):
            s.labels[i] = partner if s.labels[i] == c else s.labels[i]


@inline
def argmin(values: ndarray) -> int:
    best = 0
    for c in range(values.shape[0]):
        best = c if values[c] < values[best] else best
    return best
