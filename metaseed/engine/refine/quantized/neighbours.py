"""Approximate assignment among the centres near a row's own, by 8-bit products.

This is the idea of k²-means (Agustsson, Timofte and Van Gool 2017), with Hartigan's criterion in
place of the plain distance. A cluster's rows and its candidate centres are both quantized as
residuals from the cluster's centre.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from metaseed.engine.assign.quantization import Codes, Panels, encode_row, put_in_panel
from metaseed.engine.jit.compiling import inline, kernel, part
from metaseed.engine.jit.simd import intrinsics as simd
from metaseed.engine.jit.simd.int8 import PANEL, ROWS, load_panel, products, smallest
from metaseed.engine.jit.simd.intrinsics import fma
from metaseed.engine.refine.hartigan import corrected_cost
from metaseed.engine.refine.quantized.clusters import (
    GroupedRows,
    UnmovedTotals,
    add_scaled,
    removal_gain,
    residual,
    subtract,
    weight_of,
)
from metaseed.engine.refine.quantized.near_ties import NearTies

Assignment = tuple[UnmovedTotals, NearTies]  # what `reassign` finds, beside the rows' keys

_MAX_FLOAT_FEATURES = 48  # up to here, quantizing takes longer than it saves


class Candidates(NamedTuple):
    """The centres that each batch of a cluster's rows may choose from."""

    batches: ndarray  # (batches, 5): a span of positions, their cluster, and a span of `listed`
    listed: ndarray
    centers: ndarray
    inverse_weights: ndarray  # of the clusters, for Hartigan's criterion; negative if empty
    merge_partners: ndarray  # output: for each cluster, the candidate of least Ward cost


class NeighbourScratch(NamedTuple):
    """One thread's memory for `ROWS` rows and their candidates. A *slot* holds one candidate."""

    residuals: ndarray  # (ROWS, padded d)
    codes: Codes
    words: ndarray  # `codes.values` as int32
    row_numbers: ndarray  # 0 to ROWS - 1
    weights: ndarray
    dots: ndarray  # (ROWS, slots)
    lane_best: ndarray  # the cheapest centre in each lane
    best_panels: ndarray  # (ROWS, PANEL): in `near_centers`, the panel of each lane's best
    panels: Panels
    floats: ndarray  # (d, slots): replaces the panels where rows are narrow, or else is empty
    ids: ndarray  # by slot: the candidate's cluster
    inverse_weights: ndarray  # by slot

    @classmethod
    def empty(cls, d: int, candidates: int) -> "NeighbourScratch":
        codes, panels = Codes.empty(ROWS, d), Panels.empty(candidates, d)
        slots = len(panels.base)
        return cls(
            residuals=simd.aligned_zeros(codes.values.shape, np.float32),
            codes=codes,
            words=codes.values.view(np.int32),
            row_numbers=np.arange(ROWS, dtype=np.int32),
            weights=np.zeros(ROWS, np.float32),
            dots=simd.aligned_zeros((ROWS, slots), np.float32),
            lane_best=np.zeros(PANEL, np.int32),
            best_panels=np.zeros((ROWS, PANEL), np.float32),
            panels=panels,
            floats=simd.aligned_zeros((d if d <= _MAX_FLOAT_FEATURES else 0, slots), np.float32),
            ids=np.zeros(slots, np.int32),
            inverse_weights=np.zeros(slots, np.float32),
        )


@part
def _encode(s: NeighbourScratch, count: int) -> None:
    for r in range(count):
        encode_row(s.residuals[r], s.codes, r, False)


@inline
def _multiply_codes(s: NeighbourScratch, count: int) -> None:
    for j in range(0, count, PANEL):
        panel = s.panels.values[j // PANEL]
        dots = products(s.codes.values, s.codes.offsets, s.row_numbers, 0, panel, count - j)
        for r in range(ROWS):
            simd.store(s.dots, (r, j), dots[r])


@inline
def _multiply_floats(s: NeighbourScratch, count: int) -> None:
    x = s.residuals
    for j in range(0, count, simd.lanes(x)):
        a = b = c = d = e = f = simd.full(x, 0.0)
        for i in range(s.floats.shape[0]):
            some = simd.load(s.floats, (i, j))
            a, b, c = (fma(some, x[0, i], a), fma(some, x[1, i], b), fma(some, x[2, i], c))
            d, e, f = (fma(some, x[3, i], d), fma(some, x[4, i], e), fma(some, x[5, i], f))
        dots = a, b, c, d, e, f
        for r in range(ROWS):
            simd.store(s.dots, (r, j), dots[r])


@inline
def _pack_candidates(c: Candidates, batch: int, scale: float, s: NeighbourScratch) -> int:
    """Put a batch's candidates into the slots, and note its merge partner. Returns their count."""
    own, count = c.batches[batch, 2], 0
    for at in range(c.batches[batch, 3], c.batches[batch, 4]):
        other = c.listed[at]
        if other != own and c.inverse_weights[other] >= 0:
            s.ids[count], s.inverse_weights[count] = other, c.inverse_weights[other]
            count += 1
    for first in range(0, count, ROWS):
        size = min(ROWS, count - first)
        for r in range(size):
            slot, later, out = first + r, s.ids[min(first + r + ROWS, count - 1)], s.residuals[r]
            square = subtract(c.centers, s.ids[slot], 1, later, c.centers[own], scale, out)
            s.panels.base[slot], s.panels.gain[slot] = square, 2
            for j in range(s.floats.shape[0]):
                s.floats[j, slot] = s.residuals[r, j]
        if not s.floats.shape[0]:
            _encode(s, size)
            for r in range(size):
                put_in_panel(s.words, s.codes, r, s.panels, first + r)
    partner, least = own, np.inf
    for slot in range(count):
        ward = s.panels.base[slot] / (s.inverse_weights[slot] + c.inverse_weights[own])
        partner, least = s.ids[slot] if ward < least else partner, min(ward, least)
    c.merge_partners[own] = partner
    for slot in range(count, count + -count % PANEL):
        s.panels.base[slot] = np.inf
    return count


@inline
def _cheapest_cluster(
    r: int, count: int, own: int, stay: np.float32, at: int, ties: NearTies, s: NeighbourScratch
) -> int:
    """For the r-th row of the scratch. Also notes its runners-up and its cost ratio."""
    lows, ids = simd.full(s.dots, np.inf), simd.full_integer(s.dots, own)
    for j in range(0, count, simd.lanes(s.dots)):
        base = simd.load(s.panels.base, j) + s.codes.squares[r]
        dots = simd.load(s.dots, (r, j)) * simd.load(s.panels.gain, j)
        costs = fma(dots, -s.codes.steps[r], base)
        costs = corrected_cost(costs, np.float32(1), simd.load(s.inverse_weights, j) * s.weights[r])
        lows, ids = simd.minimum(costs, lows), simd.where(costs < lows, simd.load(s.ids, j), ids)
    simd.store(s.lane_best, 0, ids)
    least = low = smallest(lows)
    for rank in range(3):
        ties.runners_up[at, rank] = s.lane_best[np.uint64(simd.lowest_bit(simd.bits(lows <= low)))]
        lows = simd.where(lows <= low, np.inf, lows)
        low = smallest(lows)
    ties.cost_ratios[at] = least / stay
    choice = ties.runners_up[at, 0] if least < stay else own
    ties.runners_up[at, 0] = own if least < stay else ties.runners_up[at, 0]
    return choice


@kernel
def reassign(
    g: GroupedRows, c: Candidates, batches: ndarray, out: Assignment, s: NeighbourScratch
) -> None:
    """Write the keys of these batches' rows, and total the rows that keep their label."""
    d, (unmoved, ties) = g.rows.shape[1], out
    for batch in batches:
        start, stop, own = c.batches[batch, 0], c.batches[batch, 1], c.batches[batch, 2]
        count, sums = _pack_candidates(c, batch, g.scale, s), unmoved.residuals[batch]
        total_weight = square = 0.0
        for j in range(sums.shape[0]):
            sums[j] = 0
        for first in range(start, stop, ROWS):
            size = min(ROWS, stop - first)
            for r in range(size):
                s.weights[r], s.codes.steps[r] = weight_of(g, first + r), 1
                s.codes.squares[r] = residual(g, first + r, c.centers, own, s.residuals[r])
            if s.floats.shape[0]:
                _multiply_floats(s, count)
            else:
                _encode(s, size)
                _multiply_codes(s, count)
            for r in range(size):
                at, weight, cost = np.uint64(first + r), s.weights[r], s.codes.squares[r]
                stay = removal_gain(cost, c.inverse_weights[own], weight)
                choice = _cheapest_cluster(r, count, own, stay, at, ties, s)
                g.keys[at] = 2 * choice + (choice != own)
                if choice == own:
                    total_weight, square = total_weight + weight, square + weight * cost
                    add_scaled(sums, s.residuals[r], weight, d)
        unmoved.weights[batch], unmoved.squares[batch] = total_weight, square


@kernel
def near_centers(
    centers: Codes, panels: Panels, ids: ndarray, span: tuple, out: tuple, s: NeighbourScratch
) -> None:
    """For each centre in a span, find the one of lowest score in each lane of the panels.

    The two arrays in `out` get their `ids` and their squared distances. Both are indexed by id.
    """
    (start, stop), (near, squares), queries = span, out, s.lane_best
    for first in range(start, stop, ROWS):
        for r in range(ROWS):
            queries[r] = min(first + r, stop - 1)
            for lane in range(PANEL):
                s.dots[r, lane], s.best_panels[r, lane] = np.inf, 0
        for p in range(panels.values.shape[0]):
            dots = products(centers.values, centers.offsets, queries, 0, panels.values[p])
            gain, base = load_panel(panels.gain, p * PANEL), load_panel(panels.base, p * PANEL)
            for r in range(ROWS):
                scores = fma(dots[r] * gain, -centers.steps[queries[r]], base)
                lows = load_panel(s.dots, (r, 0))
                if simd.bits(scores < lows):
                    best_panels = simd.where(scores < lows, p, load_panel(s.best_panels, (r, 0)))
                    simd.store(s.dots, (r, 0), simd.where(scores < lows, scores, lows))
                    simd.store(s.best_panels, (r, 0), best_panels)
        for r in range(min(ROWS, stop - first)):
            cluster, own = np.uint32(ids[first + r]), centers.squares[first + r]
            for lane in range(near.shape[1]):
                slot = np.uint64(np.int32(s.best_panels[r, lane]) * PANEL + lane)
                square = s.dots[r, lane] - panels.base[slot] + centers.squares[slot] + own
                near[cluster, lane], squares[cluster, lane] = ids[slot], max(square, np.float32(0))
