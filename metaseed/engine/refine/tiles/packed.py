"""The points of a search, in tiles: the leaves of a k-d tree, one point to each SIMD lane."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from metaseed.engine.jit.compiling import inline, kernel
from metaseed.engine.jit.simd import intrinsics as simd
from metaseed.engine.jit.simd.tile import nearest_two
from metaseed.engine.rows.tracking import sample_median

_FLAT = 1e-12  # a patch of the sphere this shallow is a plane, to float64


class TiledPoints(NamedTuple):
    """Points in tile order. The last tile is padded with copies of the last point, of weight 0."""

    points: ndarray  # (tiles * lanes, d)
    weights: ndarray  # (tiles * lanes,)
    tiles: ndarray  # (tiles, d, lanes)
    low: ndarray  # (d, tiles rounded up to whole vectors): the bounding boxes' corners
    high: ndarray
    boxes: ndarray  # (tiles, 2, d): the same, tile by tile
    sphere: ndarray  # float64: its centre, then its radius; empty where centres may lie anywhere


class Normalization(NamedTuple):
    """The rows' box, and the shift and scale that bring them into a range where float32 serves."""

    lower: ndarray
    upper: ndarray
    origin: ndarray
    scale: float
    weight_scale: float
    spherical: bool  # whether centres must have length 1

    @classmethod
    def around(cls, points: ndarray, weights: ndarray, spherical: bool) -> "Normalization":
        lower, upper = np.full((2, points.shape[1]), points[0], float)
        _widen_box(points, lower, upper)
        scale = 2.0 ** min(16 - math.frexp((upper - lower).max())[1], 1000)
        weight_scale = 2.0 ** -math.frexp(weights.max())[1]
        # A mean of unit points lies inside the sphere by less than half their squared extent.
        depth = min(((upper - lower) ** 2).sum() / 2, 1.0) if spherical else 0.0
        if depth > _FLAT:
            lower, upper = np.maximum(lower - depth, -1), np.minimum(upper + depth, 1)
        return cls(lower, upper, sample_median(points), scale, weight_scale, depth > _FLAT)

    def forward(self, points: ndarray) -> ndarray:
        return (np.clip(points, self.lower, self.upper) - self.origin) * self.scale

    def inverse(self, points: ndarray) -> ndarray:
        return np.clip(points / np.float64(self.scale) + self.origin, self.lower, self.upper)

    def true_sse(self, sse: ndarray) -> ndarray:
        return sse / self.scale / self.scale / self.weight_scale


def tree_order(points: ndarray, width: int) -> ndarray:
    """The order of float64 points in a k-d tree whose leaves hold `width`."""
    (n, d), stack = points.shape, np.empty(128, int)
    order = np.arange(n, dtype=np.int32)
    _kd_order(points, width, order, np.empty(n), np.empty((2, d)), stack)
    return order


def pack_rows(
    points: ndarray, weights: ndarray, normalization: Normalization, dtype: np.dtype
) -> TiledPoints:
    width, (n, d) = simd.lane_count(dtype), points.shape
    count = -(-n // width)
    order = tree_order(points, width).take(np.arange(count * width), mode="clip")
    weights = np.maximum(weights.take(order) * normalization.weight_scale, 1e-30).astype(dtype)
    weights[n:] = 0
    low, high = simd.aligned_zeros((2, d, -(-count // width) * width), dtype)
    tiles, boxes = simd.aligned_zeros((count, d, width), dtype), np.empty((count, 2, d), dtype)
    sphere = np.append(-normalization.origin, 1) if normalization.spherical else np.empty(0)
    ordered = np.empty((len(order), d), dtype)
    packed = TiledPoints(ordered, weights, tiles, low, high, boxes, sphere * normalization.scale)
    _fill(points, order, normalization.origin, normalization.scale, packed)
    return packed


@kernel
def _widen_box(points: ndarray, lower: ndarray, upper: ndarray) -> None:
    for i in range(points.shape[0]):
        for j in range(points.shape[1]):
            lower[j], upper[j] = min(lower[j], points[i, j]), max(upper[j], points[i, j])


@kernel
def _fill(points: ndarray, order: ndarray, origin: ndarray, scale: float, p: TiledPoints) -> None:
    for t in range(p.tiles.shape[0]):
        first = t * simd.lanes(p.tiles)
        for i in range(first, first + simd.lanes(p.tiles)):
            given, out = points[order[i]], p.points[i]
            for j in range(points.shape[1]):
                out[j] = (given[j] - origin[j]) * scale
        for j in range(points.shape[1]):
            for lane in range(simd.lanes(p.tiles)):
                p.tiles[t, j, lane] = p.points[np.uint64(first + lane), j]
        for j in range(points.shape[1]):
            values = simd.load(p.tiles, (t, j, 0))
            p.low[j, t], p.high[j, t] = -simd.largest(0 - values), simd.largest(values)
            p.boxes[t, 0, j], p.boxes[t, 1, j] = p.low[j, t], p.high[j, t]


@kernel
def _kd_order(
    points: ndarray, width: int, order: ndarray, keys: ndarray, moments: ndarray, stack: ndarray
) -> None:
    """Sort `order` as a k-d tree does, with every cut on the border of a tile."""
    d = points.shape[1]
    stack[0], stack[1], depth = 0, order.shape[0], 2
    while depth:
        depth -= 2
        start, stop = stack[depth], stack[depth + 1]
        if stop - start <= width:
            continue
        for j in range(d):
            moments[0, j] = moments[1, j] = 0.0
        taken, first = 0, order[start]
        for i in range(start, stop, 1 + (stop - start) // 48):
            taken += 1
            for j in range(d):
                offset = points[np.uint32(order[i]), j] - points[np.uint32(first), j]
                moments[0, j] += offset
                moments[1, j] += offset * offset
        axis, widest = 0, 0.0
        for j in range(d):
            spread = moments[1, j] - moments[0, j] * moments[0, j] / taken
            if spread > widest:
                axis, widest = j, spread
        for i in range(start, stop):
            keys[np.uint64(i)] = points[np.uint32(order[np.uint64(i)]), axis]
        middle = start + ((stop - start + width - 1) // width + 1) // 2 * width
        _quickselect(keys, order, start, stop, middle)
        stack[depth + 1], stack[depth + 2], stack[depth + 3] = middle, middle, stop
        depth += 4


@inline
def _quickselect(keys: ndarray, order: ndarray, start: int, stop: int, middle: int) -> None:
    """Bring the smallest keys before `middle`: quickselect, without branches on the keys."""
    or_equal = False
    while start < middle < stop:
        a, b, c = keys[start], keys[middle], keys[stop - 1]
        pivot = max(min(a, b), min(max(a, b), c))
        border = np.uint64(start)
        for position in range(start, stop):
            i = np.uint64(position)
            key, row = keys[i], order[i]
            keys[i], order[i] = keys[border], order[border]
            keys[border], order[border] = key, row
            border += np.uint64((key < pivot) | (or_equal & (key == pivot)))
        cut: Any = np.int64(border)
        if or_equal and cut >= middle:
            return
        or_equal = cut == start  # the pivot is the least key: next, split off its equals
        if cut > middle:
            stop = cut
        else:
            start = cut


def assign(packed: TiledPoints, solutions: ndarray) -> tuple[ndarray, ndarray]:
    """Labels and weighted squared distances, each (m, n), for centres of shape (m, k, d)."""
    (m, k, d), real, n = solutions.shape, packed.tiles.dtype, len(packed.weights)
    centers = np.full((m, k + 1, d), np.inf, real)
    centers[:, :k] = solutions
    listed = np.minimum(np.arange(k + 4, dtype=np.int32), k)
    labels = simd.aligned_zeros((m, n), simd.lane_integer(real))
    costs = simd.aligned_zeros((m, n), real)
    _assign(packed, centers, listed, labels, costs)
    return labels, costs


@kernel
def _assign(
    p: TiledPoints, centers: ndarray, listed: ndarray, labels: ndarray, costs: ndarray
) -> None:
    for i in range(centers.shape[0]):
        for t in range(p.tiles.shape[0]):
            best, _, label = nearest_two(p.tiles[t], centers[i], listed, centers.shape[1] - 1)
            first = t * simd.lanes(p.tiles)
            simd.store(labels, (i, first), label)
            simd.store(costs, (i, first), best * simd.load(p.weights, first))
