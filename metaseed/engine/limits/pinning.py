"""Heavy rows, which the linear relaxation misplaces: a small packing problem, solved by diving.

The flow would share a heavy row among several clusters, and no small repair makes it whole. So it
is pinned to one cluster, and the flow is solved again for the other rows and the room that is left.
"""

import numpy as np
from numpy import ndarray

from metaseed.engine.limits.arcs import Allocation
from metaseed.engine.limits.costs import SizedPoints
from metaseed.engine.limits.sizes import ROUNDING, Limits, water_level
from metaseed.engine.rows.blocks import frozen

_HEAVY = 20  # times the median size: the local search could hardly make up for such a row
_DOMINANT = 2  # times the median by load: else pinning a row would just split the next like it


def capped(points: SizedPoints, limits: Limits) -> SizedPoints:
    """A tighter relaxation, in which no row can meet the lower limits of several clusters."""
    if not (len(points.sizes) and points.sizes.max() > limits.lower.max() > 0):
        return points
    level = max(water_level(points.sizes, len(limits.lower)), limits.lower.max())
    return points._replace(sizes=frozen(np.minimum(points.sizes, level)))


class Pins:
    """The heavy rows whose clusters have been decided."""

    def __init__(self, points: SizedPoints, limits: Limits) -> None:
        self._points, self._limits, self.clusters = points, limits, dict[int, int]()
        self._capped_sizes = capped(points, limits).sizes
        self._least_size = self._least_dominant = np.inf
        if len(sizes := np.sort(points.sizes[points.sizes > 0])):
            level = water_level(sizes, len(limits.lower))
            running = sizes.clip(max=level).cumsum()
            dominant = min(_DOMINANT * sizes[running.searchsorted(running[-1] / 2)], level / 2)
            self._least_size = _HEAVY * sizes[len(sizes) // 2]
            self._least_dominant = max(self._least_size, dominant)

    @property
    def rows(self) -> ndarray:
        return np.array(list(self.clusters), int)

    def _loads(self) -> ndarray:
        clusters, k = np.array(list(self.clusters.values()), int), len(self._limits.lower)
        return np.bincount(clusters, self._points.sizes[self.rows], k).astype(float)

    def remaining_problem(self) -> tuple[SizedPoints, Limits]:
        """For the flow. A pinned row has no size there, and so never moves."""
        sizes, loads, (lower, upper) = self._capped_sizes.copy(), self._loads(), self._limits
        sizes[self.rows] = 0
        left = Limits((lower - loads).clip(min=0), (upper - loads).clip(min=0))
        return self._points._replace(sizes=frozen(sizes)), left

    def extend(self, allocation: Allocation) -> bool:
        """Pin oversized and heavy split rows where most of each lies and fits. False if none is."""
        sizes, (lower, upper), before = self._points.sizes, self._limits, len(self.clusters)
        if not len(sizes):
            return False
        oversized, labels = self._capped_sizes < sizes, allocation.labels
        offers = [(row, labels[row], 0.0) for row in np.flatnonzero(oversized & (labels >= 0))]
        for place, (row, c) in enumerate(allocation.parts[:2, : allocation.n_parts[0]].T.tolist()):
            if oversized[row] or sizes[row] > self._least_dominant:
                offers.append((row, c, allocation.amounts[place]))
        loads = self._loads()
        spare = sizes.sum() * (1 + ROUNDING / 2) - np.maximum(loads, lower).sum()
        for row, c, _ in sorted(offers, key=lambda offer: (-sizes[offer[0]], -offer[2])):
            load = loads[c] + sizes[row]
            used = max(load, lower[c]) - max(loads[c], lower[c])  # of what lower limits leave over
            if row not in self.clusters and load <= upper[c] and used <= spare:
                self.clusters[int(row)], loads[c], spare = int(c), load, spare - used
        return len(self.clusters) > before

    def adopt(self, labels: ndarray, every_heavy_row: bool) -> bool:
        """Pin the rows to their clusters in a valid partition. False if that changes nothing."""
        rows, before = self.rows, self.clusters
        if every_heavy_row:
            sizes = self._points.sizes
            heavy = np.flatnonzero((sizes > self._least_size) | (self._capped_sizes < sizes))
            rows = np.union1d(rows, heavy)
        self.clusters = dict(zip(rows.tolist(), labels[rows].tolist(), strict=True))
        return self.clusters != before
