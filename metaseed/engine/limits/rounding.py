"""From a flow that splits rows, or was cut short, to an integral assignment within the limits."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy import ndarray

from metaseed.engine.limits import packing
from metaseed.engine.limits.candidates import Candidates, index_by_cluster, list_exactly
from metaseed.engine.limits.costs import DualCenters, SizedPoints, by_label, pass_work, sum_by_label
from metaseed.engine.limits.pinning import capped
from metaseed.engine.limits.sizes import ROUNDING, Limits
from metaseed.engine.refine.constants import LONGEST_CALL
from metaseed.engine.rows.blocks import NO_WEIGHTS, frozen, sub_spans

_MOVABLE = 40  # rows a cluster, the nearest to its boundary, that the local search may move
_SHORT_LIST, _LONG_LIST = 7, 32  # candidates a row, in the first search and in those after it
# The local search may take this much work for each entry of its lists, and at least the second.
_SEARCH_WORK, _LEAST_WORK = 3000, 2e7
_FORBIDDING = 1e9  # times the usual first penalty: no move then leaves the limits


@dataclass
class Rounding:
    """Makes partitions for one set of centres. Those that it yields may still break a limit."""

    points: SizedPoints
    limits: Limits
    centers: ndarray
    duals: ndarray
    reduced_costs: ndarray  # of each row's runner-up centre
    pinned: ndarray  # the heavy rows, which the first search leaves in place
    fixed_cost: float  # of a row that is not in its cheapest cluster, where `predict` will put it
    n_threads: int

    def completed(self, labels: ndarray) -> ndarray:
        """Take the excess from clusters' boundaries, and place it greedily. Exact for counts."""
        points, limits, k = self.points, self.limits, len(self.centers)
        sizes = points.sizes if len(points.sizes) else np.ones(len(labels))
        loads = np.bincount(labels, sizes, k)
        nearest, total = loads.clip(*limits), loads.sum()
        ends = (nearest, limits.upper) if nearest.sum() < total else (limits.lower, nearest)
        targets = Limits(*ends).targets(total)
        if (sizes == sizes.round()).all():
            remainders, targets = np.modf(targets)  # the largest remainders are rounded up
            targets[np.argsort(-remainders)[: round(total - targets.sum())]] += 1
        order = np.flatnonzero((loads > targets)[labels] & (sizes > 0))
        order = order[self.reduced_costs[order].argsort()]
        order = order[by_label(labels[order], k)]
        current_labels, before = labels[order], sizes[order].cumsum() - sizes[order]
        evicted = order[
            before - before[current_labels.searchsorted(current_labels)]
            < (loads - targets)[current_labels]
        ]
        room = targets - loads + np.bincount(labels[evicted], sizes[evicted], k)
        return self._placed_greedily(
            evicted[np.argsort(-sizes[evicted], kind="stable")], room, labels
        )

    def _placed_greedily(self, rows: ndarray, room: ndarray, labels: ndarray) -> ndarray:
        labels, dual_centers = labels.copy(), DualCenters.of(self.centers, self.duals)
        step = 1 + int(LONGEST_CALL / pass_work(self.centers.shape[1], len(room)))
        for span in sub_spans(slice(0, len(rows)), step):
            given = rows[span], room, labels, dual_centers.scratch()
            packing.place_greedily(self.points, dual_centers, *given)
        return labels

    def repairs(self, labels: ndarray, is_late: Callable[[], bool]) -> Iterator[ndarray]:
        """For a first partition: local searches from the flow's labels."""
        yield self.repacked(labels, is_late)
        if not is_late():
            yield self.repacked(labels, is_late, n_candidates=_LONG_LIST)

    def restarts(self, labels: ndarray, is_late: Callable[[], bool]) -> Iterator[ndarray]:
        """If those fail: ever cruder greedy packings, each improved while there is time."""
        for start in self._greedy_packings(labels):
            if not is_late():
                yield self.repacked(start, is_late, n_candidates=_LONG_LIST, strictness=_FORBIDDING)
            yield start

    def _greedy_packings(self, labels: ndarray) -> Iterator[ndarray]:
        """Of the excess; of all rows, heaviest first; and the same without regard to distance."""
        yield self.completed(labels)
        sizes = self.points.sizes
        targets = self.limits.targets(capped(self.points, self.limits).sizes.sum())
        yield self._placed_greedily(np.argsort(-sizes, kind="stable"), targets.copy(), labels)
        yield packing.heaviest_first(sizes, targets)

    def repacked(
        self,
        labels: ndarray,
        is_late: Callable[[], bool],
        *,
        n_candidates: int = _SHORT_LIST,
        strictness: float = 1,
    ) -> ndarray:
        """`labels` after the local search of `packing`."""
        rows = self._movable(labels, with_heavy=n_candidates > _SHORT_LIST)
        if not len(rows):
            return labels
        lists, slots = self._lists(rows, labels[rows], n_candidates)
        sizes, k = self.points.sizes[rows], len(self.centers)
        # The first penalty is a small part of a row's reduced cost for its runner-up centre.
        penalty = (
            (lists.costs[:, 1] - self.fixed_cost).sum() / sizes.sum() / 4
            or lists.costs.max()
            or 1.0
        )
        loads = sum_by_label(labels, self.points.sizes, k)
        given = loads, self.limits.eased(ROUNDING / 2), self.duals, penalty * strictness
        pack = packing.Packing.of(lists, sizes, slots, *given)
        work = max(_SEARCH_WORK * lists.costs.size, _LEAST_WORK)
        packing.search(pack, work, is_late)
        labels = labels.copy()
        labels[rows] = lists.clusters[np.arange(len(rows)), slots]
        return labels

    def _movable(self, labels: ndarray, with_heavy: bool) -> ndarray:
        """The rows nearest to each cluster's boundary, and perhaps the heaviest of all."""
        sizes, k, allowed = self.points.sizes, len(self.centers), self.points.sizes > 0
        allowed[self.pinned] = with_heavy
        rows, count = np.flatnonzero(allowed), _MOVABLE * k
        if len(rows) <= 2 * count:
            return rows
        costs, current_labels = self.reduced_costs[rows].clip(min=0), labels[rows]
        spacing = (
            np.bincount(current_labels, costs, k)
            / np.maximum(np.bincount(current_labels, None, k), 1) ** 2
        )
        ranks = costs / np.maximum(spacing, np.finfo(float).tiny ** 0.5)[current_labels]
        near = rows[np.argpartition(ranks, count)[:count]]
        return np.union1d(near, np.argpartition(-sizes, count)[: count * with_heavy])

    def _lists(self, rows: ndarray, labels: ndarray, length: int) -> tuple[Candidates, ndarray]:
        """The lists for `packing`, which include each row's own cluster, and its slot there."""
        values, k, n = self.points.values[rows], len(self.centers), len(rows)
        lists = Candidates.empty(n, k, length)
        some = SizedPoints(frozen(values), NO_WEIGHTS, NO_WEIGHTS, self.points.has_missing)
        list_exactly(some, DualCenters.of(self.centers, self.duals), lists, self.n_threads)
        # Equal rows, or those of a far group, list the same clusters. A random one connects them.
        for slot, extra in (-2, np.random.default_rng(0).integers(k, size=n)), (-1, labels):
            new = np.flatnonzero((lists.clusters != extra[:, None]).all(axis=1))
            squares = np.subtract(values[new], self.centers[extra[new]], dtype=float) ** 2
            lists.clusters[new, slot] = extra[new]
            lists.costs[new, slot] = np.nansum(squares, axis=1)
        costs = lists.costs + self.duals[lists.clusters]
        lists.costs[:] = (costs - costs[:, :1]).clip(min=0) * self.points.sizes[rows, None]
        lists.costs[:, 1:] += self.fixed_cost
        index_by_cluster(lists)
        return lists, (lists.clusters == labels[:, None]).argmax(axis=1)
