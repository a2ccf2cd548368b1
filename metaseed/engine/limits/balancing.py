"""Prices that meet the limits, found on a sample first wherever the last ones are far off."""

from collections.abc import Callable
from functools import cached_property
from threading import Lock
from typing import NoReturn

import numpy as np
from numpy import ndarray

from metaseed.engine import threads
from metaseed.engine.jit.simd.intrinsics import aligned_zeros
from metaseed.engine.limits import costs, transport
from metaseed.engine.limits.costs import Points, Tariff
from metaseed.engine.limits.flow import LOWER, UPPER, WORK, Flow
from metaseed.engine.limits.sizes import Limits
from metaseed.engine.refine.tiles.packed import tree_order
from metaseed.engine.rows.blocks import NO_WEIGHTS, frozen

_LONGEST_CALL = 5e7  # work between looks at Ctrl-C
_COARSER = 4  # times fewer rows in the next sample
_FEWEST_SAMPLED = 4  # rows a cluster; fewer tell nothing about its price
_MOST_ORDERED = 1 << 17  # rows; sorting more takes longer than it saves
_LEVEL_WORK = 100_000  # of the calls for one sample
_MOVE_WORK = 1000, 60  # of taking one row's excess away: so much, and so much more a cluster
_NO_FLOORS = np.empty((0, 0))


def pass_work(d: int, k: int) -> float:
    """Of labelling one row."""
    return 12 + d / 4 + costs.padded(k) * (0.35 + d / 14)


def label_all(
    p: Points,
    tariff: Tariff,
    labels: ndarray,
    margins: ndarray,
    n_threads: int,
    floors: ndarray = _NO_FLOORS,
) -> bool:
    """`costs.label` on several threads."""

    def label_span(span: slice) -> bool:
        own = aligned_zeros(floors.shape, np.float64)
        finite = costs.label(
            p, tariff, span.start, span.stop, labels, margins, own, tariff.scratch()
        )
        with lock:
            np.minimum(floors, own, out=floors)
        return finite

    (n, d), lock = p.values.shape, Lock()
    floors[:] = np.inf
    spans = threads.split(n, n * pass_work(d, len(tariff.prices) - 1), most=16)
    return all(threads.run(label_span, spans, n_threads))


def sampled(
    p: Points, limits: Limits, size: int, rng: np.random.Generator
) -> tuple[Points, Limits]:
    """Rows that each stand for an equal share of the load, and the limits on their number."""
    return _sample_of(p, limits, _drawn(p, size, rng))


def _drawn(p: Points, size: int, rng: np.random.Generator) -> ndarray:
    """One row from each stretch of a k-d tree's order, so that any region gets nearly its share."""
    n = len(p.values)
    if n > _MOST_ORDERED >= 2 * size:
        some = _drawn(p, _MOST_ORDERED, rng)
        fewer = Points(p.values[some], NO_WEIGHTS, NO_WEIGHTS, p.gaps)
        return np.asarray(some[_drawn(fewer, size, rng)])
    order = (
        tree_order(np.nan_to_num(np.asarray(p.values, float)), _COARSER)
        if n <= _MOST_ORDERED
        else None
    )
    marks = (np.arange(size) + rng.random(size)) / size
    if len(p.sizes):
        running = (p.sizes if order is None else p.sizes[order]).cumsum()
        places = running.searchsorted(marks * running[-1], "right")
    else:
        places = (marks * n).astype(int)
    places = np.minimum(places, n - 1)
    return np.asarray(places if order is None else order[places])


def _total(p: Points) -> float:
    return float(p.sizes.sum() if len(p.sizes) else len(p.values))


def _sample_of(p: Points, limits: Limits, chosen: ndarray) -> tuple[Points, Limits]:
    size, total = len(chosen), _total(p)
    weights = np.full(size, total / size)
    weights *= p.weights[chosen] if len(p.weights) else 1
    weights /= p.sizes[chosen] if len(p.sizes) else 1
    sample = Points(frozen(p.values.take(chosen, axis=0)), frozen(weights), NO_WEIGHTS, p.gaps)
    return sample, limits.counted(size / total)


class Balancer:
    """The transport of some rows, from one call to the next."""

    def __init__(self, points: Points, limits: Limits) -> None:
        self.points, self.limits = points, limits
        (n, d), k = points.values.shape, len(limits.lower)
        self.flow, self.pass_work = Flow.of(n, *limits), n * pass_work(d, k)
        # Prices from a sample leave about the first excess, and cost about the second.
        move_work = _MOVE_WORK[0] + _MOVE_WORK[1] * k
        worthwhile = max(0.4 * (n * k) ** 0.5, (self.pass_work + _LEVEL_WORK) / move_work)
        mean_size = points.sizes.mean() if len(points.sizes) else 1.0
        has_sample = n // _COARSER >= _FEWEST_SAMPLED * k
        self.far_off = float(worthwhile * mean_size) if has_sample else np.inf

    @cached_property
    def _chosen(self) -> ndarray:
        return _drawn(self.points, len(self.points.values) // _COARSER, np.random.default_rng(0))

    @cached_property
    def _coarser(self) -> "Balancer":
        return Balancer(*_sample_of(self.points, self.limits, self._chosen))

    def estimate(
        self,
        tariff: Tariff,
        n_threads: int,
        refuse: Callable[[], NoReturn],
        earlier: ndarray | None = None,
    ) -> float:
        """Post a sample's prices, and return its estimate of the load that the old ones misplaced.

        The `earlier` labels met the limits at nearby centres. They serve as a control variate: each
        cluster's limits in the sample move by what it held too much or too little of the sample,
        so that only the rows which change cluster add noise to the prices.
        """
        coarser, share = self._coarser, len(self._chosen) / _total(self.points)
        if earlier is not None:
            k, sizes = len(self.limits.lower), self.points.sizes
            loads = np.bincount(earlier, sizes if len(sizes) else None, k)
            earlier = earlier[self._chosen]
            coarser.limits = self.limits.about(loads, np.bincount(earlier, None, k), share)
            coarser.flow.nodes[[LOWER, UPPER], :k] = coarser.limits
        coarser.flow.account[WORK] = _LEVEL_WORK
        excess = coarser.solve(tariff, n_threads, refuse, True, earlier)
        transport.post_prices(tariff, coarser.flow)
        self.flow.account[WORK] += coarser.flow.account[WORK]
        return excess / share

    def solve(
        self,
        tariff: Tariff,
        n_threads: int,
        refuse: Callable[[], NoReturn],
        doubtful: bool,
        earlier: ndarray | None,
    ) -> float:
        """Settle the flow, and return about the load that the tariff's prices misplaced.

        Prices that are `doubtful` are not even tried on many rows. See `estimate` for `earlier`.
        """
        hopeless = doubtful and self.far_off < np.inf and self.pass_work > 100 * _LEVEL_WORK
        excess = np.inf if hopeless else self._excess(tariff, n_threads, refuse)
        if excess > self.far_off:
            excess = self.estimate(tariff, n_threads, refuse, earlier)
            self._excess(tariff, n_threads, refuse)
        while not transport.settle(self.points, tariff, self.flow, _LONGEST_CALL):
            pass
        return excess

    def _excess(self, tariff: Tariff, n_threads: int, refuse: Callable[[], NoReturn]) -> float:
        flow = self.flow
        given = flow.shares.labels, flow.margins, n_threads, flow.borders.floors
        if not label_all(self.points, tariff, *given):
            refuse()
        flow.account[WORK] += self.pass_work
        return float(transport.begin(self.points, tariff, flow))
