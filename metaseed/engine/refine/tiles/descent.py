"""Lloyd's and Hartigan's methods on tiles, with bounding-box pruning.

It prunes as k-d tree K-means does (Kanungo et al. 2002), but at the leaves alone. A tile's radius
is the largest squared distance from one of its points to that point's centre. A centre farther than
that from the tile's box is skipped, and a tile is revisited only when a centre within its radius
has moved. Where boxes exclude nothing, what remains is the dense kernel.

Throughout, `p` is the `TiledPoints` and `s` the `TileSolution`.
"""

import math
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from metaseed.engine.jit.compiling import inline, part
from metaseed.engine.jit.simd import intrinsics as simd
from metaseed.engine.jit.simd.tile import Lanes, distance, keep_two, nearest_two
from metaseed.engine.jit.simd.tile_loops import box_distances, four_distances
from metaseed.engine.refine.constants import LOOKAHEAD, TILE_OVER_RELAXATION
from metaseed.engine.refine.hartigan import corrected_cost, is_gain
from metaseed.engine.refine.tiles.packed import TiledPoints

# Kinds of pass; the first two are also the bits of `pending`. For a plain int, numba would compile
# a copy per value.
LLOYD, HARTIGAN, UTILITY = np.int64(1), np.int64(2), np.int64(4)
_BOTH_METHODS = LLOYD | HARTIGAN
UNBOUNDED = 1e30  # beyond any normalised squared distance, yet short of a vacant slot's
SSE, WORK, RATE, SAVED_SSE = range(4)  # the entries of `counters`


class TileSolution(NamedTuple):
    """One solution, with room for more centres than k. A vacant slot lies at infinity."""

    centers: ndarray  # (slots + 1, d); the last is always vacant
    columns: ndarray  # the centres as of the last pass, transposed: (d, slots up to whole vectors)
    sums: ndarray  # (slots, d + 2) float64: weighted sums, weight, number of rows
    labels: ndarray  # by row; -1 before the first pass
    costs: ndarray  # by row: weight times squared distance to its centre
    errors: ndarray  # by tile, float64: the sum of its costs
    radii: ndarray  # (2, tiles), squared: for the nearest centres and for the runners-up
    pending: ndarray  # by tile: the kinds of pass that it waits for
    changed: ndarray  # by slot: 1 if its rows have changed, 2 if it is merely off its mean
    lengths: ndarray  # by slot, float64: on the sphere, the mean resultant length
    memory: ndarray  # all of the above, as words: a snapshot is one copy
    saved: ndarray  # such a snapshot
    generator: ndarray  # the state of the random numbers
    counters: ndarray  # RATE is the share of the SSE that a unit of work must gain
    scores: ndarray  # (3, slots): scratch twice, and each cluster's priority for a split
    cluster_weights: ndarray  # scratch, beside `columns`
    path: ndarray  # scratch: the box around one centre's move
    near: ndarray  # scratch indices: the centres near a tile, or one row or centre for each slot
    stop: ndarray  # another thread sets its one item to end the work

    @classmethod
    def of(cls, packed: TiledPoints, slots: int) -> "TileSolution":
        count, d, width = packed.tiles.shape
        real, double = packed.tiles.dtype, np.dtype(float)
        integer, padded = simd.lane_integer(real), -(-slots // width) * width
        layout = [
            ((slots + 1, d), real),
            ((d, padded), real),
            ((slots, d + 2), double),
            (packed.weights.shape, integer),
            (packed.weights.shape, real),
            ((count,), double),
            ((2, packed.low.shape[1]), real),
            (packed.low.shape[1:], integer),
            ((slots,), integer),
            ((slots,), double),
        ]
        sizes = [-(-math.prod(shape) * dtype.itemsize // 64) * 64 for shape, dtype in layout]
        memory = simd.aligned_zeros((sum(sizes) // 8,), np.int64)
        starts = accumulate(sizes[:-1], initial=0)
        views = [np.ndarray(*form, memory, at) for form, at in zip(layout, starts, strict=True)]
        floats = [np.zeros(4), np.zeros((3, slots)), np.zeros(padded, real), np.zeros((2, d), real)]
        saved, generator = np.empty_like(memory), np.zeros(1, np.int64)
        near, stop = np.zeros(padded + 4, np.int32), np.zeros(1, np.int8)
        return cls._make([*views, memory, saved, generator, *floats, near, stop])

    def reset(self, centers: ndarray, rate: float, seed: int) -> None:
        k, self.generator[0] = len(centers), seed
        self.memory[:], self.counters[:], self.scores[:] = 0, (np.inf, 0, rate, np.inf), 1
        self.centers[:k], self.centers[k:] = centers, np.inf
        self.columns[:, :k], self.columns[:, k:] = centers.T, np.inf
        self.labels[:], self.radii[:], self.pending[:] = -1, UNBOUNDED, _BOTH_METHODS


@inline
def _list_near(p: TiledPoints, s: TileSolution, t: int, limit: float) -> int:
    """Fill `s.near` with the centres within `limit` of tile t's box; return how many."""
    count, low, high = 0, p.boxes[np.uint64(t), 0], p.boxes[np.uint64(t), 1]
    for first in range(0, s.columns.shape[1], simd.lanes(s.columns)):
        gap = box_distances(s.columns, s.columns, first, low, high)
        count = simd.append_lanes(s.near, count, first, gap <= limit)
    for extra in range(3):
        s.near[np.uint64(count + extra)] = s.sums.shape[0]
    return count


@part
def mark_affected(p: TiledPoints, s: TileSolution, c: int) -> None:
    """Mark the tiles that centre c's move may affect, and record its new place."""
    d, low, high = s.centers.shape[1], s.path[0], s.path[1]
    for j in range(d):
        old, new = s.columns[j, np.uint64(c)], s.centers[np.uint64(c), j]
        # A centre that appears or vanishes has only one place, not a path to infinity.
        low[j] = min(old, new)
        high[j] = max(old, new) if max(old, new) < np.inf else low[j]
        s.columns[j, np.uint64(c)] = new
    both = simd.full_integer(p.low, _BOTH_METHODS)
    for first in range(0, p.tiles.shape[0] * (low[0] < np.inf), simd.lanes(p.low)):
        reached = (
            box_distances(p.low, p.high, first, low, high) <= simd.load(s.radii, (0, first)) * 1.001
        )
        simd.store(s.pending, first, simd.load(s.pending, first) | simd.where(reached, both, 0))
    s.counters[WORK] += 15 + d + p.low.shape[1] // simd.lanes(p.low) * (2 + d)


@inline
def _transfer(p: TiledPoints, s: TileSolution, row: int, new: int) -> None:
    i, d = np.uint64(row), p.points.shape[1]
    weight, old = np.float64(p.weights[i]), s.labels[i]
    s.labels[i] = new
    for c, signed in ((np.int64(new), weight), (np.int64(old), -weight)):
        if c >= 0:
            for j in range(d):
                s.sums[np.uint64(c), j] += signed * p.points[i, j]
            s.sums[np.uint64(c), d] += signed
            s.sums[np.uint64(c), d + 1] += int(signed > 0) - int(signed < 0)
            s.changed[np.uint64(c)] = 1


@inline
def _effective_weight(p: TiledPoints, s: TileSolution, c: int) -> tuple[float, float]:
    """The weight of cluster c in Hartigan's criterion, and the curvature of the space.

    A row of weight w at squared distance q adds 2 m w q / (m + w + √((m + w)² − curvature m w q))
    to a cluster of that weight m. Without curvature, that is Hartigan's m w q / (m + w). With it,
    it is the first variation of spherical K-means (Dhillon, Guan and Kogan 2002).
    """
    cluster_weight, d = s.sums[np.uint64(c), p.points.shape[1]], p.points.shape[1]
    if not p.sphere.shape[0]:
        return cluster_weight, 0.0
    return cluster_weight * s.lengths[np.uint64(c)], 1 / (p.sphere[d] * p.sphere[d])


@inline
def _cheapest_two(
    p: TiledPoints, s: TileSolution, t: int, count: int
) -> tuple[Lanes, Lanes, Lanes]:
    """As `nearest_two`, by Hartigan's criterion."""
    tile, first = p.tiles[t], t * simd.lanes(p.tiles)
    weights, own = simd.load(p.weights, first), simd.load(s.labels, first)
    best = second = simd.full(tile, np.inf)
    label = simd.full_integer(tile, 0)
    for i in range(0, count, 4):
        squares = four_distances(tile, s.centers, s.near, i)
        for offset in range(4):
            if i + offset < count:
                c = s.near[np.uint64(i + offset)]
                cluster_weight, curvature = _effective_weight(p, s, c)
                signed = simd.where(own == c, 0 - weights, weights)
                if curvature:
                    rest = cluster_weight + signed
                    term = squares[offset] * cluster_weight * signed * curvature
                    root = simd.sqrt(simd.maximum(rest * rest - term, 0.0))
                    signed = (rest + root) / 2 - cluster_weight
                cost = corrected_cost(squares[offset], cluster_weight, signed)
                cost = simd.where(cluster_weight + signed > 0, cost, 0.0)
                best, second, label = keep_two(cost, c, best, second, label)
    return best, second, label


@inline
def _added_cost(p: TiledPoints, s: TileSolution, row: int, c: int, weight: float) -> float:
    """As in `_cheapest_two`, for each unit of `weight`, which is negative if the row leaves."""
    cluster_weight, curvature = _effective_weight(p, s, c)
    square = distance(p.points, row, s.centers, c)
    if curvature:
        rest, term = cluster_weight + weight, square * cluster_weight * weight * curvature
        weight = (rest + math.sqrt(max(rest * rest - term, 0.0))) / 2 - cluster_weight
    return corrected_cost(square, cluster_weight, weight)


@part
def onto_sphere(p: TiledPoints, center: ndarray) -> None:
    d, square = center.shape[0], 0.0
    for j in range(d):
        square += (center[j] - p.sphere[j]) ** 2
    stretch = p.sphere[d] / math.sqrt(square) - 1 if square > 0 else 0.0
    for j in range(d):
        center[j] += stretch * (center[j] - p.sphere[j])


@part
def _move_on_sphere(p: TiledPoints, s: TileSolution, c: int, step: float) -> float:
    """Move centre c `step` of the way to its mean's direction; return what that gains."""
    center, d = s.centers[c], p.points.shape[1]
    share, square, gain = 1 / s.sums[c, d], 0.0, 0.0
    for j in range(d):
        square += (s.sums[c, j] * share - p.sphere[j]) ** 2
        gain += (s.sums[c, j] * share - center[j]) ** 2
    s.lengths[c] = math.sqrt(square) / p.sphere[d]
    if square > 0:
        for j in range(d):
            best = p.sphere[j] + (s.sums[c, j] * share - p.sphere[j]) / s.lengths[c]
            center[j] += step * (best - center[j])
        if step != 1:
            onto_sphere(p, center)
    for j in range(d):
        gain -= (s.sums[c, j] * share - center[j]) ** 2
    return gain / share


@inline
def _hartigan_move(p: TiledPoints, s: TileSolution, row: int, new: int) -> None:
    """Hartigan's move: transfer one row if that lowers the SSE, and move both means at once."""
    d, old, weight = p.points.shape[1], np.int64(s.labels[row]), p.weights[row]
    if s.sums[old, d + 1] < 2 or s.sums[old, d] <= weight:
        return
    saved, added = _added_cost(p, s, row, old, -weight), _added_cost(p, s, row, new, weight)
    if is_gain(added, saved):
        _transfer(p, s, row, new)
        s.counters[SSE] -= weight * (saved - added)
        for c in (old, np.int64(new)):
            if p.sphere.shape[0]:
                _move_on_sphere(p, s, c, 1.0)
                continue
            share = 1 / s.sums[c, d]
            for j in range(d):
                s.centers[np.uint64(c), j] = s.sums[np.uint64(c), j] * share


@part
def run_pass(p: TiledPoints, s: TileSolution, mode: np.int64) -> None:
    """One pass over the pending tiles, or in mode UTILITY over all.

    LLOYD gives rows their nearest centres and brings the SSE up to date. HARTIGAN moves single
    rows. UTILITY adds to `s.scores[0, c]` how far the SSE would rise without centre c.
    """
    width, d = simd.lanes(p.tiles), p.points.shape[1]
    # `rank` is 0 if the nearest centre must be found, and 1 if the second nearest too.
    rank, work, last = int(mode == UTILITY), 20.0 + p.tiles.shape[0], UNBOUNDED
    for t in range(p.tiles.shape[0]):
        if s.stop[0]:
            return
        if mode != UTILITY:
            if not s.pending[t] & mode:
                continue
            s.pending[t] &= ~mode
        # Guess the radius, from before or from the last tile; widen it if that was too short.
        limit = 1.3 * (s.radii[rank, t] if s.radii[rank, t] < UNBOUNDED else last)
        best = second = simd.full(p.tiles, np.inf)
        label, scanned = simd.full_integer(p.tiles, 0), 0
        while True:
            count = _list_near(p, s, t, limit)
            work += 12 + s.columns.shape[1] // width * (2 + d)
            if count > scanned:
                if mode == HARTIGAN:
                    best, second, label = _cheapest_two(p, s, t, count)
                elif mode == LLOYD:  # this compiles to a loop without the second nearest
                    best, _, label = nearest_two(p.tiles[t], s.centers, s.near, count)
                else:
                    best, second, label = nearest_two(p.tiles[t], s.centers, s.near, count)
                work += 15 + (count + 1.5) * (1 + 0.55 * d + 3 * (mode == HARTIGAN))
                scanned = count
            last = min(np.float64(simd.largest(second if rank else best)), UNBOUNDED)
            if last <= limit:
                break
            limit = last
        first, weights = t * width, simd.load(p.weights, t * width)
        if mode == UTILITY:
            s.radii[1, t] = last
            losses = weights * (second - best)
            for lane in range(width):
                c = np.uint64(s.labels[np.uint64(first + lane)])
                s.scores[0, c] += simd.lane_of(losses, lane)
            work += 1.5 * width
            continue
        if mode == LLOYD:
            s.radii[0, t] = last
            simd.store(s.costs, first, weights * best)
            s.errors[t] = simd.total(weights * best)
        changes = ~simd.bits(label == simd.load(s.labels, first)) & ((1 << width) - 1)
        while changes:
            lane = simd.lowest_bit(changes)
            changes &= changes - 1
            if mode == LLOYD:
                _transfer(p, s, first + lane, simd.lane_of(label, lane))
                work += 10 + 0.4 * d
            elif p.weights[first + lane] > 0:
                _hartigan_move(p, s, first + lane, simd.lane_of(label, lane))
                work += 40 + 1.2 * d
    if mode == LLOYD:
        sse = 0.0
        for t in range(s.errors.shape[0]):
            sse += s.errors[t]
        s.counters[SSE] = sse
    s.counters[WORK] += work


@part
def _update_centers(p: TiledPoints, s: TileSolution, factor: float) -> bool:
    """Move the changed clusters' centres `factor` times the way to their means; True if any did."""
    d, moved = p.points.shape[1], False
    for c in range(s.sums.shape[0]):
        if s.changed[c] and s.sums[c, d + 1] > 0 and s.centers[c, 0] < np.inf:
            # A centre overshoots only while rows come and go, and then moves to its mean.
            step = factor if s.changed[c] == 1 else 1.0
            s.changed[c], moved = 2 * (step != 1), True
            if p.sphere.shape[0]:
                s.counters[SSE] -= _move_on_sphere(p, s, c, step)
            else:
                share, shift = 1 / s.sums[c, d], 0.0
                for j in range(d):
                    offset = s.sums[c, j] * share - s.centers[c, j]
                    s.centers[c, j] += step * offset
                    shift += offset * offset
                s.counters[SSE] -= s.sums[c, d] * shift * step * (2 - step)
            mark_affected(p, s, c)
    s.counters[WORK] += s.sums.shape[0]
    return moved


@part
def iterate(p: TiledPoints, s: TileSolution, mode: np.int64, tol: float, target: float) -> None:
    """Repeat passes until one gains less than the share `tol`, or `target` is unattainable.

    An infinite `tol` gives one pass.
    """
    before = np.inf
    if mode == HARTIGAN:
        _update_centers(p, s, 1.0)
    while True:
        spent = s.counters[WORK]
        run_pass(p, s, mode)
        least = max(tol, (s.counters[WORK] - spent) * s.counters[RATE])
        gain, before = before - s.counters[SSE], s.counters[SSE]
        stalled = not (before > 0 and gain > least * before)  # equal rows could swap for ever
        done = tol == np.inf or stalled or before - target > LOOKAHEAD * gain or s.stop[0]
        if done and mode == LLOYD:
            return
        if not _update_centers(p, s, TILE_OVER_RELAXATION if mode == LLOYD else 1.0) or done:
            return
