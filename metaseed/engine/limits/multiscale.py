"""A multiscale solver (Mérigot 2011): poor dual variables are first corrected on a sample.

The sample has a quarter of the rows, and is solved in the same way. The exact solver then has
little excess left to move. Work is counted in rough nanoseconds of one core.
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
from metaseed.engine.limits.costs import DualCenters, SizedPoints, pass_work, sum_by_label
from metaseed.engine.limits.flow import LOWER, PATHS_LEFT, UPPER, WORK, Flow
from metaseed.engine.limits.sizes import Limits
from metaseed.engine.refine.tiles.packed import tree_order
from metaseed.engine.rows.blocks import NO_WEIGHTS, frozen

FLOW_CALL_WORK = 5e6  # of the flow, between looks at the clock and at Ctrl-C
_TABLE_WORK = 20  # of labelling, for each arc, that makes a thread's own table of them worthwhile
_COARSER = 4  # times fewer rows in the next sample
_LEAF_SIZE = 4  # rows in a leaf of the k-d tree
_FEWEST_SAMPLED = 4  # rows a cluster; fewer tell nothing about its dual variable
_MOST_ORDERED = 1 << 17  # rows; sorting more takes longer than it saves
_LEVEL_WORK = 100_000  # of the calls for one sample
_MOVE_WORK = 1000, 60  # of taking one row's excess away: so much, and so much more a cluster
# Among many equal rows of unequal weight, paths may carry ever smaller parts. Such a flow is given
# up after this work, plus so many labelling passes, plus so much times k³.
_MOST_WEIGHTED_WORK = 2e9, 200, 5
_NO_ARC_COSTS = np.empty((0, 0))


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
        own[:] = np.inf
        outputs = labels, reduced_costs, own, dual_centers.scratch()
        finite = costs.label(p, dual_centers, span.start, span.stop, *outputs)
        with lock:
            np.minimum(initial_costs, own, out=initial_costs)
        return finite

    (n, d), lock = p.values.shape, Lock()
    initial_costs[:] = np.inf
    work = n * pass_work(d, len(dual_centers.duals) - 1)
    most = min(int(work / (_TABLE_WORK * initial_costs.size + 1)), 16)
    return all(threads.run(label_span, threads.split(n, work, most), n_threads))


def stratified_sample(
    p: SizedPoints,
    limits: Limits,
    size: int,
    rng: np.random.Generator,
    strata: ndarray | None = None,
) -> tuple[SizedPoints, Limits]:
    """Rows that each stand for an equal share of the load, and the limits on their number.

    Each value of `strata` gets nearly its share of them or, without those, each region does.
    """
    return _sample_of(p, limits, _drawn(p, size, rng, strata))


def _drawn(
    p: SizedPoints, size: int, rng: np.random.Generator, strata: ndarray | None = None
) -> ndarray:
    """One row from each stretch of an order: by `strata`, or else that of a k-d tree."""
    n, order = len(p.values), None
    if strata is not None:
        order = costs.by_label(strata, strata.max())
    elif n > _MOST_ORDERED >= 2 * size:
        some = _drawn(p, _MOST_ORDERED, rng)
        fewer = SizedPoints(p.values.take(some, axis=0), NO_WEIGHTS, NO_WEIGHTS, p.has_missing)
        return np.asarray(some[_drawn(fewer, size, rng)])
    elif n <= _MOST_ORDERED:
        order = tree_order(np.nan_to_num(np.asarray(p.values, float)), _LEAF_SIZE)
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
        self._strata: ndarray | None = None  # the last labels, which a new sample follows
        (n, d), k = points.values.shape, len(limits.lower)
        self.flow, self.pass_work = Flow.of(n, *limits), n * pass_work(d, k)
        self.can_bind = limits.can_bind(_total(points))
        # Dual variables from a sample leave about the first excess, and cost about the second.
        move_work = _MOVE_WORK[0] + _MOVE_WORK[1] * k
        worthwhile = max(0.4 * (n * k) ** 0.5, (self.pass_work + _LEVEL_WORK) / move_work)
        mean_size = points.sizes.mean() if len(points.sizes) else 1.0
        has_sample = n // _COARSER >= _FEWEST_SAMPLED * k
        self.largest_excess = float(worthwhile * mean_size) if has_sample else np.inf

    def replace_problem(self, points: SizedPoints, limits: Limits) -> None:
        """Go on with the same rows, but other sizes and limits."""
        self.points = points
        self._set_limits(limits)
        for name in "_chosen", "_coarser":
            vars(self).pop(name, None)

    def _set_limits(self, limits: Limits) -> None:
        self.limits = self.flow.nodes[[LOWER, UPPER], : len(limits.lower)] = limits

    @cached_property
    def _chosen(self) -> ndarray:
        return _drawn(
            self.points,
            len(self.points.values) // _COARSER,
            np.random.default_rng(0),
            self._strata,
        )

    @cached_property
    def _coarser(self) -> "MultiscaleSolver":
        coarser = MultiscaleSolver(*_sample_of(self.points, self.limits, self._chosen))
        coarser._strata = None if self._strata is None else self._strata[self._chosen]
        return coarser

    def estimate(
        self,
        dual_centers: DualCenters,
        n_threads: int,
        refuse: Callable[[], NoReturn],
        is_late: Callable[[], bool],
        earlier: ndarray | None = None,
    ) -> float:
        """Store a sample's dual variables; return its estimate of the excess under the old ones.

        The `earlier` labels met the limits at nearby centres. They serve as a control variate: each
        cluster's limits in the sample move by what it held too much or too little of the sample,
        so that only the rows which change cluster add noise.
        """
        coarser, share = self._coarser, len(self._chosen) / _total(self.points)
        if earlier is not None:
            k = len(self.limits.lower)
            loads = sum_by_label(earlier, self.points.sizes, k)
            earlier = earlier[self._chosen]
            coarser._set_limits(self.limits.about(loads, np.bincount(earlier, None, k), share))
        coarser.flow.counters[WORK] = _LEVEL_WORK
        excess, _ = coarser.solve(dual_centers, n_threads, refuse, is_late, True, earlier)
        transport.store_duals(dual_centers, coarser.flow)
        self.flow.counters[WORK] += coarser.flow.counters[WORK]
        return excess / share

    def solve(
        self,
        dual_centers: DualCenters,
        n_threads: int,
        refuse: Callable[[], NoReturn],
        is_late: Callable[[], bool],
        cold: bool,
        earlier: ndarray | None,
    ) -> tuple[float, bool]:
        """Return about the excess under the given duals, and whether the optimal flow was found.

        From a `cold` start, many rows go straight to the sample. See `estimate` for `earlier`.
        """
        has_sample = self.largest_excess < np.inf and _total(self.points) > 0
        skip_trial = cold and has_sample and self.pass_work > 100 * _LEVEL_WORK
        excess = np.inf if skip_trial else self._excess(dual_centers, n_threads, refuse)
        if has_sample and excess > self.largest_excess:
            excess = self.estimate(dual_centers, n_threads, refuse, is_late, earlier)
            self._excess(dual_centers, n_threads, refuse)
        most_work = np.dot(_MOST_WEIGHTED_WORK, (1, self.pass_work, len(self.limits.lower) ** 3))
        most_work = self.flow.counters[WORK] + most_work if len(self.points.sizes) else np.inf
        while not transport.augment(self.points, dual_centers, self.flow, FLOW_CALL_WORK):
            if is_late() or self.flow.counters[WORK] > most_work:
                return excess, False
        return excess, bool(self.flow.counters[PATHS_LEFT] > 0)

    def _excess(
        self, dual_centers: DualCenters, n_threads: int, refuse: Callable[[], NoReturn]
    ) -> float:
        flow = self.flow
        given = flow.allocation.labels, flow.reduced_costs, n_threads, flow.arcs.initial_costs
        if not label_all(self.points, dual_centers, *given):
            refuse()
        flow.counters[WORK] += self.pass_work
        self._strata = flow.allocation.labels
        return float(transport.initialize(self.points, dual_centers, flow))
