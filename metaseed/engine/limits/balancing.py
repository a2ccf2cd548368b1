"""A multiscale solver (Mérigot 2011): poor dual variables are first corrected on a sample.

The sample has a quarter of the rows, and is solved in the same way. The exact solver then has
little excess left to move.
"""

from collections.abc import Callable
from functools import cached_property
from threading import Lock
from typing import NoReturn

import numpy as np
from numpy import ndarray

from metaseed.engine import threads
from metaseed.engine.jit.simd.intrinsics import aligned_zeros
from metaseed.engine.limits import costs, transport
from metaseed.engine.limits.costs import DualCenters, SizedPoints
from metaseed.engine.limits.flow import LOWER, UPPER, WORK, Flow
from metaseed.engine.limits.sizes import Limits
from metaseed.engine.refine.tiles.packed import tree_order
from metaseed.engine.rows.blocks import NO_WEIGHTS, frozen

_LONGEST_CALL = 5e7  # work between looks at Ctrl-C
_COARSER = 4  # times fewer rows in the next sample
_FEWEST_SAMPLED = 4  # rows a cluster; fewer tell nothing about its dual variable
_MOST_ORDERED = 1 << 17  # rows; sorting more takes longer than it saves
_LEVEL_WORK = 100_000  # of the calls for one sample
_MOVE_WORK = 1000, 60  # of taking one row's excess away: so much, and so much more a cluster
_NO_ARC_COSTS = np.empty((0, 0))


def pass_work(d: int, k: int) -> float:
    """Of labelling one row."""
    return 12 + d / 4 + costs.padded(k) * (0.35 + d / 14)


def label_all(
    p: SizedPoints,
    dual_centers: DualCenters,
    labels: ndarray,
    reduced_costs: ndarray,
    n_threads: int,
    initial_costs: ndarray = _NO_ARC_COSTS,
) -> bool:
    """`costs.label` on several threads."""

    def label_span(span: slice) -> bool:
        own = aligned_zeros(initial_costs.shape, np.float64)
        outputs = labels, reduced_costs, own, dual_centers.scratch()
        finite = costs.label(p, dual_centers, span.start, span.stop, *outputs)
        with lock:
            np.minimum(initial_costs, own, out=initial_costs)
        return finite

    (n, d), lock = p.values.shape, Lock()
    initial_costs[:] = np.inf
    spans = threads.split(n, n * pass_work(d, len(dual_centers.duals) - 1), most=16)
    return all(threads.run(label_span, spans, n_threads))


def stratified_sample(
    p: SizedPoints, limits: Limits, size: int, rng: np.random.Generator
) -> tuple[SizedPoints, Limits]:
    """Rows that each stand for an equal share of the load, and the limits on their number."""
    return _sample_of(p, limits, _drawn(p, size, rng))


def _drawn(p: SizedPoints, size: int, rng: np.random.Generator) -> ndarray:
    """One row from each stratum of a k-d tree's order, so any region gets nearly its share."""
    n = len(p.values)
    if n > _MOST_ORDERED >= 2 * size:
        some = _drawn(p, _MOST_ORDERED, rng)
        fewer = SizedPoints(p.values[some], NO_WEIGHTS, NO_WEIGHTS, p.has_missing)
        return np.asarray(some[_drawn(fewer, size, rng)])
    order = (
        tree_order(np.nan_to_num(np.asarray(p.values, float)), _COARSER)
        if n <= _MOST_ORDERED
        else None
    )
    quantiles = (np.arange(size) + rng.random(size)) / size
    if len(p.sizes):
        cumulative = (p.sizes if order is None else p.sizes[order]).cumsum()
        places = cumulative.searchsorted(quantiles * cumulative[-1], "right")
    else:
        places = (quantiles * n).astype(int)
    places = np.minimum(places, n - 1)
    return np.asarray(places if order is None else order[places])


def _total(p: SizedPoints) -> float:
    return float(p.sizes.sum() if len(p.sizes) else len(p.values))


def _sample_of(p: SizedPoints, limits: Limits, chosen: ndarray) -> tuple[SizedPoints, Limits]:
    size, total = len(chosen), _total(p)
    weights = np.full(size, total / size)
    weights *= p.weights[chosen] if len(p.weights) else 1
    weights /= p.sizes[chosen] if len(p.sizes) else 1
    sample = SizedPoints(
        frozen(p.values.take(chosen, axis=0)), frozen(weights), NO_WEIGHTS, p.has_missing
    )
    return sample, limits.counted(size / total)


class MultiscaleSolver:
    """Solves the transportation problem of the same rows for one set of centres after another."""

    def __init__(self, points: SizedPoints, limits: Limits) -> None:
        self.points, self.limits = points, limits
        (n, d), k = points.values.shape, len(limits.lower)
        self.flow, self.pass_work = Flow.of(n, *limits), n * pass_work(d, k)
        # Dual variables from a sample leave about the first excess, and cost about the second.
        move_work = _MOVE_WORK[0] + _MOVE_WORK[1] * k
        worthwhile = max(0.4 * (n * k) ** 0.5, (self.pass_work + _LEVEL_WORK) / move_work)
        mean_size = points.sizes.mean() if len(points.sizes) else 1.0
        has_sample = n // _COARSER >= _FEWEST_SAMPLED * k
        self.largest_excess = float(worthwhile * mean_size) if has_sample else np.inf

    @cached_property
    def _chosen(self) -> ndarray:
        return _drawn(self.points, len(self.points.values) // _COARSER, np.random.default_rng(0))

    @cached_property
    def _coarser(self) -> "MultiscaleSolver":
        return MultiscaleSolver(*_sample_of(self.points, self.limits, self._chosen))

    def estimate(
        self,
        dual_centers: DualCenters,
        n_threads: int,
        refuse: Callable[[], NoReturn],
        earlier: ndarray | None = None,
    ) -> float:
        """Store a sample's dual variables; return its estimate of the excess under the old ones.

        The `earlier` labels met the limits at nearby centres. They serve as a control variate: each
        cluster's limits in the sample move by what it held too much or too little of the sample,
        so that only the rows which change cluster add noise.
        """
        coarser, share = self._coarser, len(self._chosen) / _total(self.points)
        if earlier is not None:
            k, sizes = len(self.limits.lower), self.points.sizes
            loads = np.bincount(earlier, sizes if len(sizes) else None, k)
            earlier = earlier[self._chosen]
            coarser.limits = self.limits.about(loads, np.bincount(earlier, None, k), share)
            coarser.flow.nodes[[LOWER, UPPER], :k] = coarser.limits
        coarser.flow.counters[WORK] = _LEVEL_WORK
        excess = coarser.solve(dual_centers, n_threads, refuse, True, earlier)
        transport.store_duals(dual_centers, coarser.flow)
        self.flow.counters[WORK] += coarser.flow.counters[WORK]
        return excess / share

    def solve(
        self,
        dual_centers: DualCenters,
        n_threads: int,
        refuse: Callable[[], NoReturn],
        cold: bool,
        earlier: ndarray | None,
    ) -> float:
        """Find the optimal flow; return about the excess under the given dual variables.

        From a `cold` start, many rows go straight to the sample. See `estimate` for `earlier`.
        """
        skip_trial = cold and self.largest_excess < np.inf and self.pass_work > 100 * _LEVEL_WORK
        excess = np.inf if skip_trial else self._excess(dual_centers, n_threads, refuse)
        if excess > self.largest_excess:
            excess = self.estimate(dual_centers, n_threads, refuse, earlier)
            self._excess(dual_centers, n_threads, refuse)
        while not transport.augment(self.points, dual_centers, self.flow, _LONGEST_CALL):
            pass
        return excess

    def _excess(
        self, dual_centers: DualCenters, n_threads: int, refuse: Callable[[], NoReturn]
    ) -> float:
        flow = self.flow
        given = flow.allocation.labels, flow.reduced_costs, n_threads, flow.arcs.initial_costs
        if not label_all(self.points, dual_centers, *given):
            refuse()
        flow.counters[WORK] += self.pass_work
        return float(transport.initialize(self.points, dual_centers, flow))
