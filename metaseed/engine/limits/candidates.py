"""Candidate lists: the few cheapest clusters of each row, a sparse form of the cost matrix.

Wide rows are ranked by 8-bit products. Narrow rows, and those whose clusters 8 bits cannot tell
apart, are measured in float64.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from metaseed.engine import threads
from metaseed.engine.assign.quantization import Codes, Grid, Panels
from metaseed.engine.jit.compiling import inline, kernel
from metaseed.engine.jit.simd.int8 import PANEL, PRODUCTS_PER_FLOAT, ROWS, load_panel, products
from metaseed.engine.jit.simd.intrinsics import (
    aligned_zeros,
    bits,
    fma,
    lanes,
    load,
    lowest_bit,
    store,
)
from metaseed.engine.limits.costs import AT_ONCE, DualCenters, SizedPoints, four_costs, pass_work
from metaseed.engine.rows.blocks import frozen
from metaseed.engine.rows.int8_filter import trimmed_mean

_SELECTING = 80  # work of picking one row's candidates from its costs
_NARROWEST_CODED = 24  # features; on fewer, float64 is about as quick as 8 bits
_GRID_SAMPLE = 128  # rows
_EXPONENTS = 120  # of the grid's scale, which float32 must hold
_COARSEST = 0.01  # the typical error of an 8-bit cost, as a share of the cost, that still serves


class Candidates(NamedTuple):
    clusters: ndarray  # (n, m) int32: distinct in each row, the cheapest first
    costs: ndarray  # (n, m): squared distances, without the dual variables
    starts: ndarray  # (k + 2,): of each cluster in `entries`
    entries: (
        ndarray  # (2, n * m) int32: rows and their slots, grouped by the cluster that they list
    )

    @classmethod
    def empty(cls, n: int, k: int, m: int) -> "Candidates":
        m = min(m, k)
        clusters = np.tile(np.arange(m, dtype=np.int32), (n, 1))
        return cls(clusters, np.empty((n, m)), np.empty(k + 2, int), np.empty((2, n * m), np.int32))


@kernel
def index_by_cluster(lists: Candidates) -> None:
    """Fill `starts` and `entries`, by a counting sort."""
    (n, m), starts = lists.clusters.shape, lists.starts
    for c in range(starts.shape[0]):
        starts[c] = 0
    for i in range(n):
        for slot in range(m):
            starts[np.uint32(lists.clusters[i, slot] + 2)] += 1
    for c in range(2, starts.shape[0]):
        starts[c] += starts[c - 1]
    for i in range(n):
        for slot in range(m):
            following = np.uint32(lists.clusters[i, slot] + 1)
            place = np.uint64(starts[following])
            lists.entries[0, place], lists.entries[1, place] = i, slot
            starts[following] += 1


@inline
def _keep_cheapest(distances: ndarray, duals: ndarray, clusters: ndarray, costs: ndarray) -> None:
    """Replace one row's list. The old list's dearest cluster bounds the new one's."""
    m, bound, count = clusters.shape[0], -np.inf, 0
    for c in clusters:
        bound = max(bound, distances[np.uint32(c)] + duals[np.uint32(c)])
    for first in range(0, duals.shape[0], lanes(duals)):
        found = bits(load(distances, first) + load(duals, first) <= bound)
        while found:
            c, found = np.uint32(first + lowest_bit(found)), found & (found - 1)
            cost, hole = distances[c] + duals[c], count
            while hole and cost < costs[np.uint64(hole - 1)]:
                if hole < m:
                    costs[hole], clusters[hole] = costs[hole - 1], clusters[hole - 1]
                hole -= 1
            if hole < m:
                costs[hole], clusters[hole], count = cost, c, min(count + 1, m)
                bound = costs[m - 1] if count == m else bound
    for slot in range(m):
        costs[slot] = distances[np.uint32(clusters[slot])]


@kernel
def _list_exactly(
    p: SizedPoints, dc: DualCenters, start: int, stop: int, lists: Candidates, scratch: ndarray
) -> None:
    last = stop - 1
    for i in range(start, stop, AT_ONCE):
        four_costs(p, dc, (i, min(i + 1, last), min(i + 2, last), min(i + 3, last)), scratch)
        for row in range(i, min(i + AT_ONCE, stop)):
            _keep_cheapest(scratch[row - i], dc.duals, lists.clusters[row], lists.costs[row])


@kernel
def _list_by_codes(
    codes: Codes,
    panels: Panels,
    duals: ndarray,
    unit: float,
    start: int,
    stop: int,
    lists: Candidates,
    chosen: ndarray,
    scratch: ndarray,
) -> None:
    """`duals` are in the units of the grid, where a squared distance of 1 stands for `unit`."""
    for i in range(start, stop, ROWS):
        for r in range(ROWS):
            chosen[r] = min(i + r, stop - 1)
        for panel in range(panels.values.shape[0]):
            first = panel * PANEL
            dots = products(codes.values, codes.offsets, chosen, 0, panels.values[panel])
            for r in range(ROWS):
                at = np.uint32(chosen[r])
                base = load_panel(panels.base, first) + codes.squares[at]
                scaled = dots[r] * load_panel(panels.gain, first)
                store(scratch, (r, first), fma(scaled, -codes.steps[at], base))
        for row in range(i, min(i + ROWS, stop)):
            _keep_cheapest(scratch[row - i], duals, lists.clusters[row], lists.costs[row])
            for slot in range(lists.costs.shape[1]):
                lists.costs[row, slot] *= unit


def listing_work(d: int, k: int) -> float:
    """Of one row."""
    coded = k * (0.1 + d / (50 * PRODUCTS_PER_FLOAT)) if d >= _NARROWEST_CODED else np.inf
    return _SELECTING + min(pass_work(d, k), coded)


def list_exactly(
    points: SizedPoints, dual_centers: DualCenters, lists: Candidates, n_threads: int
) -> None:
    def list_span(span: slice) -> None:
        _list_exactly(points, dual_centers, span.start, span.stop, lists, dual_centers.scratch())

    (n, d), k = points.values.shape, len(lists.starts) - 2
    threads.run(list_span, threads.split(n, n * (_SELECTING + pass_work(d, k)), most=8), n_threads)


class CandidateLister:
    """Lists the candidates of the same rows for one set of centres after another."""

    def __init__(self, points: SizedPoints, k: int, m: int, n_threads: int) -> None:
        self._points, self._n_threads, (n, d) = points, n_threads, points.values.shape
        self._lists, self._codes = Candidates.empty(n, k, m), None
        self._spans = threads.split(n, n * listing_work(d, k), most=8)
        if d >= _NARROWEST_CODED and not points.has_missing:
            sample = points.values[:: 1 + n // _GRID_SAMPLE]
            origin = trimmed_mean(sample, sample.dtype)
            exponent = np.frexp(np.abs(sample - origin).mean())[1].clip(-_EXPONENTS, _EXPONENTS)
            self._grid, codes = Grid(origin, 2.0 ** -int(exponent)), Codes.empty(n, d)

            def encode(span: slice) -> bool:
                return codes.part(span).fill(points.values[span], self._grid)

            self._codes = codes if all(threads.run(encode, self._spans, n_threads)) else None

    def at(self, centers: ndarray, duals: ndarray) -> Candidates:
        if not (self._codes and self._listed_by_codes(self._codes, centers, duals)):
            self._codes = None
            list_exactly(self._points, DualCenters.of(centers, duals), self._lists, self._n_threads)
        index_by_cluster(self._lists)
        return self._lists

    def _listed_by_codes(self, codes: Codes, centers: ndarray, duals: ndarray) -> bool:
        """False if 8 bits are too coarse, as they are for tight groups that lie far apart."""
        (k, d), unit, lists = centers.shape, self._grid.scale**-2.0, self._lists
        coded = Codes.empty(k, d)
        if not coded.fill(frozen(centers.astype(self._points.values.dtype)), self._grid):
            return False
        panels = Panels.empty(k, d).fill(coded)
        scaled = np.full(len(panels.base), np.inf, np.float32)
        scaled[:k] = duals / unit

        def list_span(span: slice) -> None:
            scratch = np.empty(ROWS, np.int32), aligned_zeros((ROWS, len(scaled)), np.float32)
            _list_by_codes(codes, panels, scaled, unit, span.start, span.stop, lists, *scratch)

        threads.run(list_span, self._spans, self._n_threads)
        # The rounding errors of the d features are independent, in the row and in the centre.
        error = 2 * np.mean(codes.errors * np.sqrt(codes.squares)) * (2 / d) ** 0.5 * unit
        return bool(error <= _COARSEST * lists.costs[:, 0].mean())
