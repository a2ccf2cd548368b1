"""Prices that meet the limits, found on a sample first wherever the last ones are far off."""

from collections.abc import Callable
from functools import cached_property
from typing import NoReturn

import numpy as np
from numpy import ndarray

from metaseed.engine import threads
from metaseed.engine.limits import costs, transport
from metaseed.engine.limits.costs import Points, Tariff
from metaseed.engine.limits.sizes import Limits
from metaseed.engine.limits.transport import WORK, Flow
from metaseed.engine.refine.packed import tree_order
from metaseed.engine.rows.blocks import NO_WEIGHTS, frozen

_LONGEST_CALL = 5e7  # work between looks at Ctrl-C
_COARSER = 4  # times fewer rows in the next sample
_FEWEST_SAMPLED = 4  # rows a cluster; fewer tell nothing about its price
_MOST_ORDERED = 1 << 17  # rows; sorting more takes longer than it saves
_LEVEL_WORK = 100_000  # of the calls for one sample
_MOVE_WORK = 1000, 60  # of taking one row's excess away: so much, and so much more a cluster


def pass_work(d: int, k: int) -> float:
    """Of labelling one row."""
    return 12 + d / 4 + costs.padded(k) * (0.2 + d / 14)


def label_all(p: Points, tariff: Tariff, labels: ndarray, margins: ndarray, n_threads: int) -> bool:
    """`costs.label` on several threads."""

    def label_span(span: slice) -> bool:
        return costs.label(p, tariff, span.start, span.stop, labels, margins, tariff.scratch())

    n, d = p.values.shape
    spans = threads.split(n, n * pass_work(d, len(tariff.prices) - 1), most=16)
    return all(threads.run(label_span, spans, n_threads))


def sampled(
    p: Points, limits: Limits, size: int, rng: np.random.Generator
) -> tuple[Points, Limits]:
    """Rows that each stand for an equal share of the load, and the limits on their number.

    One is drawn from each stretch of a k-d tree's order, so that any region gets nearly its share.
    """
    n = len(p.values)
    if n > _MOST_ORDERED >= 2 * size:
        return sampled(*sampled(p, limits, _MOST_ORDERED, rng), size, rng)
    order = (
        tree_order(np.nan_to_num(np.asarray(p.values, float)), _COARSER)
        if n <= _MOST_ORDERED
        else None
    )
    marks, total = (np.arange(size) + rng.random(size)) / size, float(n)
    if len(p.sizes):
        running = (p.sizes if order is None else p.sizes[order]).cumsum()
        total = running[-1]
        places = running.searchsorted(marks * total, "right")
    else:
        places = (marks * n).astype(int)
    places = np.minimum(places, n - 1)
    chosen = places if order is None else order[places]
    weights = np.full(size, total / size)
    weights *= p.weights[chosen] if len(p.weights) else 1
    weights /= p.sizes[chosen] if len(p.sizes) else 1
    sample = Points(frozen(p.values[chosen]), frozen(weights), NO_WEIGHTS, p.gaps)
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
    def _coarser(self) -> "Balancer":
        size = len(self.points.values) // _COARSER
        return Balancer(*sampled(self.points, self.limits, size, np.random.default_rng(0)))

    def estimate(self, tariff: Tariff, n_threads: int, refuse: Callable[[], NoReturn]) -> None:
        """Post a sample's prices."""
        coarser = self._coarser
        coarser.flow.account[WORK] = _LEVEL_WORK
        coarser.solve(tariff, n_threads, refuse)
        transport.post_prices(tariff, coarser.flow)
        self.flow.account[WORK] += coarser.flow.account[WORK]

    def solve(
        self, tariff: Tariff, n_threads: int, refuse: Callable[[], NoReturn], guessed: bool = False
    ) -> None:
        """Settle the flow. Prices that are only `guessed` are not even tried on many rows."""
        points, flow = self.points, self.flow
        hopeless = guessed and self.far_off < np.inf and self.pass_work > 100 * _LEVEL_WORK
        if hopeless or self._excess(tariff, n_threads, refuse) > self.far_off:
            self.estimate(tariff, n_threads, refuse)
            self._excess(tariff, n_threads, refuse)
        while not transport.settle(points, tariff, flow, _LONGEST_CALL):
            pass

    def _excess(self, tariff: Tariff, n_threads: int, refuse: Callable[[], NoReturn]) -> float:
        flow = self.flow
        if not label_all(self.points, tariff, flow.shares.labels, flow.margins, n_threads):
            refuse()
        flow.account[WORK] += self.pass_work
        return float(transport.begin(self.points, tariff, flow))
