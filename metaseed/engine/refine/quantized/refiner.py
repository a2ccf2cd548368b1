"""The `Refiner` of this search: starts, and iterations scheduled by work or by a deadline."""

from time import perf_counter

import numpy as np
from numpy import ndarray
from numpy.random import Generator

from metaseed.engine.refine.quantized import split_merge
from metaseed.engine.refine.quantized.costs import iteration_work
from metaseed.engine.refine.quantized.partition import Partition
from metaseed.engine.refine.quantized.points import Points
from metaseed.engine.refine.refiner import Refined, Unresolved
from metaseed.engine.rows.dense import Rows
from metaseed.engine.rows.unit import directions

_DEFAULT_ITERATIONS = 20  # where neither work nor time is limited
_TOLERANCE = 1e-5  # a relative change of the SSE that counts as none
_PATIENCE = 4  # such iterations in a row end the search
_FIRST_THRESHOLD = 0.8  # of acceptance; see `split_merge.split_and_merge`
_RECOVERY_ITERATIONS = 3  # that must be left for the full threshold, to win back its losses
_FEW_CLUSTERS = 32  # up to here, one misplaced group of rows can cost a percent of the SSE
_STALLED = 2e-4  # ... so micro-clusters are searched after an iteration that gains less
# Where rows form many small groups, bisection cuts through them, and its start can be 40% above a
# local optimum. So its search goes past the budget while an iteration, or its split-merge moves
# alone, gain these shares of the SSE. Either promises about 2% from the next.
_STEEP_ITERATION, _STEEP_SPLIT_MERGE = 0.05, 0.01
_UNINTERRUPTIBLE = 0.6  # the share of an iteration that a deadline cannot cut short
_MIN_RESOLVED_COST = 1e-14  # of a scaled row; below it, codes and float32 lose its residual


class _Schedule:
    """Tells, before each iteration, whether it fits the budget and how much is left after it."""

    def __init__(self, budget: float, deadline: float, work: float, seconds: float) -> None:
        """`work` and `seconds` are estimates for one iteration."""
        self._budget, self._began, self._deadline = budget, perf_counter(), deadline
        self._spent, self._work, self._seconds, self.n_iter = 0.0, work, seconds, 0

    def allows_iteration(self, past_budget: bool) -> bool:
        affordable = past_budget or not self.n_iter or self._spent + self._work / 2 <= self._budget
        return affordable and perf_counter() + _UNINTERRUPTIBLE * self._seconds < self._deadline

    def remaining(self) -> tuple[float, float]:
        """After the next iteration: the share of the search that is left, and the iterations."""
        span = self._deadline - self._began
        share = max(self._work / self._budget, self._seconds / span, 1e-9)
        left = 1 - share - max(self._spent / self._budget, (perf_counter() - self._began) / span)
        return left, left / share

    def record_iteration(self, spent: float) -> None:
        self._spent, self.n_iter = spent, self.n_iter + 1
        self._work = spent / self.n_iter
        self._seconds = (perf_counter() - self._began) / self.n_iter


class QuantizedRefiner:
    """A `Refiner` whose threads share one candidate. With `spherical`, rows have norm 1."""

    parallel_candidates = False

    def __init__(self, rows: Rows, *, spherical: bool = False) -> None:
        self._rows, self._points = rows, Points.of(rows, spherical)
        self.points, self.weights, self.n_threads = self._points.rows, rows.weights, rows.threads
        self.lower, self.upper = self._points.box
        self._seconds_per_work = 0.0  # on this machine, in making the last start
        self._seeded: list[tuple[ndarray, Partition]] = []
        self._last_refined: list[tuple[ndarray, Partition]] = []  # for `micro_clusters`

    def pass_work(self, k: int) -> float:
        return iteration_work(len(self._points.kept), self._rows.n_features, k)

    def seed(self, k: int, count: int, rng: Generator, *, deadline: float = np.inf) -> Refined:
        partitions: list[Partition] = []
        while len(partitions) < count and not (partitions and perf_counter() > deadline):
            began, partition = perf_counter(), Partition(self._points, k, rng)
            split_merge.bisecting_kmeans(partition, deadline)
            self._seconds_per_work = (perf_counter() - began) / partition.work
            partitions.append(partition)
        centers = np.array([made.centers for made in partitions], float)
        centers.clip(self.lower, self.upper, out=centers)  # as an optimizer's driver would
        self._seeded = list(zip(centers, partitions, strict=True))
        sse = np.array([made.sse for made in partitions]) * self._points.sse_unit
        chosen = np.arange(count) % len(partitions)
        return Refined(centers[chosen], sse[chosen], sum(made.work for made in partitions))

    def refine(
        self, starts: ndarray, rng: Generator, *, budget: float = np.inf, deadline: float = np.inf
    ) -> Refined:
        """Starts that the deadline leaves no time for come back with an infinite SSE."""
        centers, sse, work = np.array(starts, float), np.full(len(starts), np.inf), 0.0
        for i, start in enumerate(starts):
            if (now := perf_counter()) > deadline and i:
                break
            end = now + (deadline - now) / (len(starts) - i)
            seeded = self._pop_seeded(start, rng)
            partition = seeded or self._assigned(start, rng, end)
            centers[i], sse[i] = self._local_search(partition, budget, end, seeded is not None)
            work += partition.work
            self._last_refined = [(centers[i].copy(), partition)] if sse[i] == partition.sse else []
        return Refined(centers, sse * self._points.sse_unit, work)

    def micro_clusters(
        self, start: ndarray, count: int, rng: Generator, deadline: float
    ) -> tuple[ndarray, ndarray]:
        """Subdivide the clusters of `start` into up to `count` micro-clusters.

        Returns each row's micro-cluster, and each micro-cluster's cluster.
        """
        self._seeded, self._last_refined = self._last_refined, []
        partition = self._pop_seeded(start, rng) or self._assigned(start, rng, deadline)
        self._check_range(partition)
        finer, owners = split_merge.subdivide(partition, count, deadline)
        labels = np.zeros(self._rows.n_rows, np.int32)
        labels[finer.order] = finer.labels
        return labels, owners

    def _pop_seeded(self, start: ndarray, rng: Generator) -> Partition | None:
        """The partition that `seed` made for this start, if it did."""
        for i, (seed, partition) in enumerate(self._seeded):
            if np.array_equal(seed, start):
                del self._seeded[i]
                partition.rng, partition.work = rng, 0.0
                return partition
        return None

    def _assigned(self, start: ndarray, rng: Generator, deadline: float) -> Partition:
        """The rows by their nearest centres."""
        began, start = perf_counter(), directions(start) if self._points.spherical else start
        partition, rows = Partition(self._points, len(start), rng), self._rows
        inside = start.clip(self.lower, self.upper)  # a far centre would overflow the residuals
        partition.set_labels(rows.nearest(start.astype(rows.dtype)), inside)
        partition.work += rows.n_rows * rows.pass_work(len(start))
        split_merge.fill_empty_clusters(partition, deadline)
        self._seconds_per_work = (perf_counter() - began) / partition.work
        return partition

    def _check_range(self, partition: Partition) -> None:
        """An extreme value such as 1e30 leaves float32 no range for the other rows' residuals."""
        if partition.sse < _MIN_RESOLVED_COST * partition.clusters.weights.sum():
            probe = slice(0, partition.n_rows, 1 + partition.n_rows // 256)
            rows = self._rows.block(np.sort(chosen := partition.order[probe]))
            means = partition.clusters.means[partition.labels[probe][chosen.argsort()]]
            if not np.allclose(rows, means, rtol=1e-6, atol=0):
                raise Unresolved

    def _local_search(
        self, partition: Partition, budget: float, deadline: float, bisected: bool
    ) -> tuple[ndarray, float]:
        """Split-merge iterations with a decaying acceptance threshold. Returns the best found."""
        work_before, k, work = partition.work, partition.k, self.pass_work(partition.k)
        if budget == deadline == np.inf:
            budget = _DEFAULT_ITERATIONS * work
        schedule = _Schedule(budget, deadline, work, work * self._seconds_per_work)
        self._check_range(partition)
        centers, best = partition.centers, partition.sse
        sse, unchanged, stalled, steep, last_micro_search = best, 0, False, False, 0
        while best > 0 and unchanged < _PATIENCE and schedule.allows_iteration(bisected and steep):
            share_left, iterations_left = schedule.remaining()
            is_due = schedule.n_iter > 3 * last_micro_search and iterations_left > 1
            if stalled and k <= _FEW_CLUSTERS and is_due:
                split_merge.search_micro_clusters(partition, deadline)
                last_micro_search, moves_gain = schedule.n_iter, 0.0
            else:
                temperature = max(min(share_left, (iterations_left - 1) / _RECOVERY_ITERATIONS), 0)
                threshold = _FIRST_THRESHOLD * temperature
                moves_gain = split_merge.split_and_merge(partition, threshold, deadline)
            partition.reassign(deadline)
            self._check_range(partition)
            schedule.record_iteration(partition.work - work_before)
            previous, sse = sse, partition.sse
            unchanged = unchanged + 1 if abs(sse - previous) < _TOLERANCE * sse else 0
            steep = sse < (1 - _STEEP_ITERATION) * best or moves_gain > _STEEP_SPLIT_MERGE * best
            steep &= sse < best  # the moves' gain is an estimate
            stalled = sse > (1 - _STALLED) * best
            if sse < best:
                centers, best = partition.centers, sse
        return centers, best
