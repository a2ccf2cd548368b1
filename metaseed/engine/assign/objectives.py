"""Scoring many sets of centres on the same rows, each exactly as float64 would.

Nearest centres are found by float32 dot products. Rounding moves the score ‖c‖²/2 − x·c by less
than (d + 4)·ε·(‖x‖²/2 + ‖c‖²), so a row whose two lowest scores are further apart than twice that
has the right centre. The few others are decided in float64, as is every distance that is summed.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from metaseed.engine.jit.compiling import inline, kernel, part
from metaseed.engine.jit.simd import intrinsics as simd
from metaseed.engine.jit.simd.intrinsics import fma
from metaseed.engine.jit.simd.tile import Lanes, distance, keep_two

# What `score` computes. MEANS and MEDIANS move the centres instead: Lloyd's and Weiszfeld's step.
SSE, DISTANCE, DAVIES_BOULDIN, CALINSKI_HARABASZ, MEANS, MEDIANS = range(6)
_GROUP = 5  # centres scored at once: ten registers of sums keep both multipliers busy
_EPSILON = 2.0**-24
_UNDERFLOW = 1e-30
_CANCELLATION = 1e-3  # a difference below this share of its terms has lost too many digits
# Weiszfeld's weights are 1 / distance. So that a centre on a row can leave it, distances count as
# at least this share of the rows' extent.
_MIN_DISTANCE = 1e-9


class Layout(NamedTuple):
    """The rows, twice. Vectors may be read past the end of a row; `negated` cancels that part."""

    tiles: ndarray  # (tiles, d, lanes) float32: (x − origin)·scale
    norms: ndarray  # by row, float32: their squared norms
    rows: ndarray  # (n, d) float64
    weights: ndarray  # by row, then zeros to the end of the last tile
    negated: ndarray  # −1 for each feature, then zeros to a whole vector
    origin: ndarray  # the weighted mean
    scale: float
    scatter: float  # the SSE about the origin

    @classmethod
    def of(cls, X: ndarray, weights: ndarray | None) -> "Layout":
        (n, d), width = X.shape, simd.lane_count(np.float32)
        padded = n + -n % width
        rows = simd.aligned_zeros((n * d + width,), float)[: n * d].reshape(n, d)
        rows[:] = X
        shares = simd.aligned_zeros((padded,), float)
        shares[:n] = 1 if weights is None else weights
        origin = rows[0] + shares[:n] @ (rows - rows[0]) / shares.sum()
        scale = 1 / max(float(np.ptp(rows, axis=0).max()), 1e-300)
        scaled, offsets = np.zeros((padded, d), np.float32), rows - origin
        scaled[:n], scatter = offsets * scale, float(shares[:n] @ np.vecdot(offsets, offsets))
        tiles = simd.aligned_zeros((padded // width, d, width), np.float32)
        tiles[:] = scaled.reshape(-1, width, d).swapaxes(1, 2)
        negated = -1.0 * (np.arange(d + -d % simd.lane_count(float)) < d)
        return cls(tiles, np.vecdot(scaled, scaled), rows, shares, negated, origin, scale, scatter)


class Scratch(NamedTuple):
    """What one thread writes while it scores."""

    labels: ndarray  # by row
    distances: ndarray  # by row: the distance to its centre
    scaled: ndarray  # (k up to whole groups, d + 1) float32: −c, then ‖c‖²/2
    centers: ndarray  # (k, d up to a whole vector)
    sums: ndarray  # the same shape
    by_cluster: ndarray  # (2, k): weight, and summed distances

    @classmethod
    def of(cls, layout: Layout, k: int) -> "Scratch":
        n, scaled = len(layout.weights), (k + -k % _GROUP, len(layout.origin) + 1)
        wide = [simd.aligned_zeros((k, len(layout.negated)), float) for _ in range(2)]
        by_row = simd.aligned_zeros((n,), np.int32), simd.aligned_zeros((n,), float)
        return cls._make([*by_row, np.zeros(scaled, np.float32), *wide, np.zeros((2, k))])


@part
def _assign(p: Layout, s: Scratch) -> None:
    (n, d), k, scaled, max_square = p.rows.shape, s.centers.shape[0], s.scaled, 0.0
    for c in range(scaled.shape[0]):
        square = 0.0
        for j in range(d):
            scaled[c, j] = (p.origin[j] - s.centers[min(c, k - 1), j]) * p.scale
            square += np.float64(scaled[c, j]) ** 2
        scaled[c, d] = square / 2 if c < k else np.inf
        max_square = max(max_square, square)
    rounding = np.float32((d + 4) * _EPSILON)
    min_margin = np.float32(2 * rounding * max_square + _UNDERFLOW)
    for t in range(p.tiles.shape[0]):
        best = second = simd.full(scaled, np.inf)
        label = simd.full_integer(scaled, 0)
        for group in range(scaled.shape[0] // _GROUP):
            c = group * _GROUP
            c0, c1, c2 = scaled[c], scaled[c + 1], scaled[c + 2]
            c3, c4 = scaled[c + 3], scaled[c + 4]
            s0, s1 = simd.full(scaled, c0[d]), simd.full(scaled, c1[d])
            s2, s3 = simd.full(scaled, c2[d]), simd.full(scaled, c3[d])
            s4 = simd.full(scaled, c4[d])
            for j in range(d):
                x = simd.load(p.tiles, (t, j, 0))
                s0, s1, s2 = fma(x, c0[j], s0), fma(x, c1[j], s1), fma(x, c2[j], s2)
                s3, s4 = fma(x, c3[j], s3), fma(x, c4[j], s4)
            best, second, label = keep_two(s0, c, best, second, label)
            best, second, label = keep_two(s1, c + 1, best, second, label)
            best, second, label = keep_two(s2, c + 2, best, second, label)
            best, second, label = keep_two(s3, c + 3, best, second, label)
            best, second, label = keep_two(s4, c + 4, best, second, label)
        first = t * simd.lanes(scaled)
        simd.store(s.labels, first, label)
        certain = second - best > fma(simd.load(p.norms, first), rounding, min_margin)
        ambiguous = ~simd.bits(certain) & ((1 << min(simd.lanes(scaled), n - first)) - 1)
        while ambiguous:
            row, least = first + simd.lowest_bit(ambiguous), np.inf
            ambiguous &= ambiguous - 1
            s.labels[row] = 0
            for c in range(k):
                square = distance(p.rows, row, s.centers, c)
                if square < least:
                    least, s.labels[row] = square, c


@inline
def _squared_offsets(p: Layout, s: Scratch, row: int, last: int, negated: Lanes) -> Lanes:
    """Lanes that add up to a row's squared distance. Its last vector starts at `last`."""
    c = np.uint32(s.labels[row])
    offset = fma(simd.load(p.rows, (row, last)), negated, simd.load(s.centers, (c, last)))
    square, j = offset * offset, 0
    while j < last:  # LLVM unrolls a counted loop, which on short rows costs more than it saves
        offset = simd.load(p.rows, (row, j)) - simd.load(s.centers, (c, j))
        square, j = fma(offset, offset, square), j + simd.lanes(p.rows)
    return square


@part
def _sse(p: Layout, s: Scratch) -> float:
    last = p.negated.shape[0] - simd.lanes(p.rows)
    negated, summed = simd.load(p.negated, last), simd.full(p.rows, 0.0)
    for i in range(p.rows.shape[0]):
        summed = fma(_squared_offsets(p, s, i, last, negated), p.weights[i], summed)
    return simd.total(summed)


@part
def _fill_distances(p: Layout, s: Scratch) -> None:
    """Fill `s.distances`."""
    last = p.negated.shape[0] - simd.lanes(p.rows)
    negated = simd.load(p.negated, last)
    for i in range(p.rows.shape[0]):
        s.distances[i] = simd.total(_squared_offsets(p, s, i, last, negated))
    for first in range(0, s.distances.shape[0], simd.lanes(s.distances)):
        simd.store(s.distances, first, simd.sqrt(simd.load(s.distances, first)))


@part
def _move_to_means(p: Layout, s: Scratch, row_weights: ndarray) -> int:
    """Move each centre to the weighted mean of its rows; return how many have none."""
    k, empty = s.centers.shape[0], 0
    for c in range(k):
        s.by_cluster[0, c] = 0.0
        for j in range(s.sums.shape[1]):
            s.sums[c, j] = 0.0
    for i in range(p.rows.shape[0]):
        label = np.uint32(s.labels[i])
        s.by_cluster[0, label] += row_weights[i]
        for vector in range(s.sums.shape[1] // simd.lanes(p.rows)):
            j = vector * simd.lanes(p.rows)
            at = label, j
            offset = simd.load(p.rows, (i, j)) - simd.load(s.centers, at)
            simd.store(s.sums, at, fma(offset, row_weights[i], simd.load(s.sums, at)))
    for c in range(k):
        if s.by_cluster[0, c] > 0:
            for j in range(p.rows.shape[1]):
                s.centers[c, j] += s.sums[c, j] / s.by_cluster[0, c]
        else:
            empty += 1
    return empty


@inline
def _davies_bouldin(p: Layout, s: Scratch) -> float:
    k, weight, spread, summed = s.centers.shape[0], s.by_cluster[0], s.by_cluster[1], 0.0
    _fill_distances(p, s)
    for c in range(k):
        spread[c] = 0.0
    for i in range(p.rows.shape[0]):
        spread[np.uint32(s.labels[i])] += s.distances[i] * p.weights[i]
    for c in range(k):
        worst = 0.0
        for other in range(k):
            if other != c:
                separation = np.sqrt(distance(s.centers, c, s.centers, other))
                ratio = (spread[c] / weight[c] + spread[other] / weight[other]) / separation
                worst = max(worst, ratio)
        summed += worst
    return summed / k


@inline
def _calinski_harabasz(p: Layout, s: Scratch) -> float:
    k, between, weight = s.centers.shape[0], 0.0, 0.0
    for c in range(k):
        weight += s.by_cluster[0, c]
        for j in range(p.rows.shape[1]):
            between += s.by_cluster[0, c] * (s.centers[c, j] - p.origin[j]) ** 2
    within = p.scatter - between
    if within < _CANCELLATION * p.scatter:
        within = _sse(p, s)
    return between * (weight - k) / (within * (k - 1))


@kernel
def score(p: Layout, s: Scratch, kind: int, candidates: ndarray, values: ndarray) -> None:
    """Fill `values` for `candidates` of shape (m, k·d). MEANS and MEDIANS overwrite `candidates`.

    The two indices are infinite where a centre has no row: they would reward dropping a cluster.
    MEDIANS gives the sum of distances before its step.
    """
    k, d = s.centers.shape[0], p.rows.shape[1]
    for i in range(candidates.shape[0]):
        for c in range(k):
            for j in range(d):
                s.centers[c, j] = candidates[i, c * d + j]
        _assign(p, s)
        if kind == MEANS:
            _move_to_means(p, s, p.weights)
        elif kind in (DAVIES_BOULDIN, CALINSKI_HARABASZ):
            values[i] = np.inf
            if not _move_to_means(p, s, p.weights):
                wants_low = kind == DAVIES_BOULDIN
                values[i] = _davies_bouldin(p, s) if wants_low else -_calinski_harabasz(p, s)
        elif kind == SSE:
            values[i] = _sse(p, s)
        else:
            _fill_distances(p, s)
            summed = 0.0
            for row in range(p.rows.shape[0]):
                summed += s.distances[row] * p.weights[row]
            values[i] = summed
        if kind == MEDIANS:
            for row in range(p.rows.shape[0]):
                s.distances[row] = p.weights[row] / max(s.distances[row] * p.scale, _MIN_DISTANCE)
            _move_to_means(p, s, s.distances)
        if kind >= MEANS:
            for c in range(k):
                for j in range(d):
                    candidates[i, c * d + j] = s.centers[c, j]
