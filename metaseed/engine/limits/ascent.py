"""Approximate assignment by dual coordinate ascent on candidate lists (Bertsekas 1998, chapter 6).

Each cluster in turn sets its dual variable so that its own limits hold, which passes its excess to
its neighbours. A few sweeps leave the limits nearly met. That is enough while the centres still
move, and it gives the exact solver a warm start.
"""

from time import perf_counter

import numpy as np
from numpy import ndarray

from metaseed.engine.jit.compiling import inline, kernel
from metaseed.engine.limits.candidates import CandidateLister, Candidates, listing_work
from metaseed.engine.limits.costs import SizedPoints, amount, sum_by_label
from metaseed.engine.limits.sizes import Limits

# Clusters in a row's list, and sweeps after each listing. Both double if a listing is costly.
_CANDIDATES, _SWEEPS, _COSTLY_LISTING = 6, 2, 2000
_BISECTIONS = 10
_MOST_LISTINGS = 8  # for one set of centres


@inline
def _total_cost(lists: Candidates, duals: ndarray, row: int, slot: int) -> float:
    return lists.costs[row, slot] + duals[np.uint32(lists.clusters[row, slot])]


@kernel
def _bound_steps(lists: Candidates, duals: ndarray, lowest: ndarray, unlisted: ndarray) -> None:
    """What the lists cannot tell: without these two bounds the ascent diverges.

    `unlisted` receives the least that any other cluster costs a row. `lowest` receives a trust
    region: about how far a dual variable may fall before rows that do not list it would join.
    """
    k, last, everywhere = duals.shape[0], lists.costs.shape[1] - 1, 0.0
    for c in range(k):
        lowest[c] = 0.0
        for place in range(lists.starts[c], lists.starts[c + 1]):
            row = np.uint32(lists.entries[0, place])
            cost = _total_cost(lists, duals, row, last)
            lowest[c] += cost - _total_cost(lists, duals, row, last // 2)
            unlisted[row] = cost if last + 1 < k else np.inf
        everywhere += lowest[c] / lists.starts[k]
    for c in range(k):
        count = lists.starts[c + 1] - lists.starts[c]
        lowest[c] = duals[c] - (lowest[c] / count if count else everywhere)


@kernel
def _sweep(
    lists: Candidates,
    sizes: ndarray,
    limits: Limits,
    lowest: ndarray,
    duals: ndarray,
    scratch: ndarray,
) -> None:
    """A line search for each dual variable. A row is in the cluster below its breakpoint."""
    unlisted, breakpoints, listed_sizes = scratch[0], scratch[1], scratch[2]
    for c in range(duals.shape[0]):
        start, count = lists.starts[c], lists.starts[c + 1] - lists.starts[c]
        dual, low, high = duals[c], lowest[c], duals[c]
        duals[c] = np.inf
        for place in range(count):
            row = np.uint32(lists.entries[0, start + place])
            other = unlisted[row]
            for slot in range(lists.costs.shape[1]):
                other = min(other, _total_cost(lists, duals, row, slot))
            breakpoints[place] = other - lists.costs[row, lists.entries[1, start + place]]
            listed_sizes[place], high = amount(sizes, row), max(high, breakpoints[place])
        for _ in range(_BISECTIONS):
            load = 0.0
            for place in range(count):
                load += listed_sizes[place] if breakpoints[place] > dual else 0.0
            # Complementary slackness: a nonzero dual variable puts the load at a limit.
            least = limits.upper[c] if dual > 0 else limits.lower[c]
            most = limits.lower[c] if dual < 0 else limits.upper[c]
            if least <= load <= most:
                break
            low, high = (dual, high) if load > most else (low, dual)
            dual = 0.0 if low < 0 < high else (low + high) / 2
        duals[c] = dual


@kernel
def _label(lists: Candidates, duals: ndarray, labels: ndarray) -> None:
    for i in range(labels.shape[0]):
        least, label = np.inf, lists.clusters[i, 0]
        for slot in range(lists.costs.shape[1]):
            cost = _total_cost(lists, duals, i, slot)
            least, label = min(cost, least), lists.clusters[i, slot] if cost < least else label
        labels[i] = label


@kernel
def _correct(lists: Candidates, labels: ndarray, weights: ndarray, hartigan: ndarray) -> None:
    """The Hartigan correction, as in `DualCenters`."""
    for i in range(labels.shape[0]):
        factor = 1 + hartigan[np.uint32(labels[i])] * amount(weights, i)
        for slot in range(lists.costs.shape[1]):
            lists.costs[i, slot] *= factor if lists.clusters[i, slot] == labels[i] else 1.0


def ascent_work(d: int, k: int) -> float:
    """Of one row in `ApproximateAssignment.solve`."""
    return listing_work(d, k) + 8 * _SWEEPS * _CANDIDATES


class ApproximateAssignment:
    """Stands in for `Assignment` where the limits need only nearly hold."""

    correction = 0.0  # the factor of the Hartigan correction, which may change between calls
    # Rows are listed again while more `violation` than this is left. The means of clusters far from
    # their limits would undo the ascent, above all those of few rows in many dimensions.
    tolerance = np.inf
    n_listings = 0

    def __init__(
        self,
        points: SizedPoints,
        limits: Limits,
        duals: ndarray,
        n_threads: int,
        deadline: float = np.inf,
    ) -> None:
        n, k = len(points.values), len(duals)
        self._points, self.limits, self.duals = points, limits, duals.copy()
        self._deadline = deadline
        factor = 1 + (listing_work(points.values.shape[1], k) > _COSTLY_LISTING)
        self._lister = CandidateLister(points, k, factor * _CANDIDATES, n_threads)
        self._n_sweeps = factor * _SWEEPS
        self._scratch, self.labels = np.empty((3, n)), np.zeros(n, np.int32)

    @staticmethod
    def needed_bytes(n: int, d: int) -> int:
        return n * (d + 120 + 40 * _CANDIDATES)

    def solve(self, centers: ndarray) -> None:
        """Set `labels` and `duals` for these centres."""
        points, duals, lowest = self._points, self.duals, np.empty_like(self.duals)
        current_labels, totals = (
            self.labels.copy(),
            sum_by_label(self.labels, points.weights, len(duals)),
        )
        hartigan = self.correction / np.where(totals > 0, totals, np.inf)
        for _ in range(_MOST_LISTINGS):
            lists, self.n_listings = self._lister.at(centers, duals), self.n_listings + 1
            _bound_steps(lists, duals, lowest, self._scratch[0])
            _correct(lists, current_labels, points.weights, hartigan)
            for _ in range(self._n_sweeps):
                _sweep(lists, points.sizes, self.limits, lowest, duals, self._scratch)
            _label(lists, duals, self.labels)
            if self.violation() <= self.tolerance or perf_counter() > self._deadline:
                return

    def loads(self) -> ndarray:
        return sum_by_label(self.labels, self._points.sizes, len(self.duals))

    def violation(self) -> float:
        """The share of the load that lies outside the limits, by more than half a typical row."""
        loads = self.loads()
        squares = sum_by_label(self.labels, self._points.sizes**2, len(loads))
        outside = np.maximum(loads - self.limits.upper, self.limits.lower - loads)
        outside -= squares / np.where(loads > 0, 2 * loads, np.inf)
        return float(outside.clip(min=0).sum() / loads.sum())
