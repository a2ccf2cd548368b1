"""Starts, and rounds that pace themselves by a budget of work or by a deadline."""

from time import perf_counter

import numpy as np
from numpy import ndarray

from metaseed.engine.refine.quantized import splitting
from metaseed.engine.refine.quantized.costs import round_work
from metaseed.engine.refine.quantized.partition import Partition
from metaseed.engine.refine.quantized.points import Points
from metaseed.engine.refine.refiner import Refined, Unresolved
from metaseed.engine.rows.dense import Rows
from metaseed.engine.rows.unit import directions

_USUAL_ROUNDS = 20  # where neither work nor time is limited
_NO_GAIN = 1e-5  # a round that changes the SSE by less than this share is quiet
_PATIENCE = 4  # quiet rounds in a row end the search
_DARING = 0.8  # at first; see `splitting.relocate`
_HEALING = 3  # rounds that must be left for full daring
_FEW_CLUSTERS = 32  # up to here, one misplaced group of rows can cost a percent of the SSE
_STALLED = 2e-4  # ... so they are recombined after a round that gains less than this share
_UNBROKEN = 0.6  # the share of a round that a deadline cannot cut short
_FAINTEST = 1e-14  # the least scaled cost of a row at which codes and float32 still see its cell


class _Pace:
    """Tells, before each round, whether it fits and how much of the search is behind it."""

    def __init__(self, budget: float, deadline: float, work: float, seconds: float) -> None:
        """`work` and `seconds` are estimates for one round."""
        self._budget, self._began, self._deadline = budget, perf_counter(), deadline
        self._spent, self._work, self._seconds, self.rounds = 0.0, work, seconds, 0

    def allows_round(self) -> bool:
        affordable = not self.rounds or self._spent + self._work / 2 <= self._budget
        return affordable and perf_counter() + _UNBROKEN * self._seconds < self._deadline

    def outlook(self) -> tuple[float, float]:
        """After the next round: the share of the search that is left, and the rounds."""
        span = self._deadline - self._began
        each = max(self._work / self._budget, self._seconds / span, 1e-9)
        left = 1 - each - max(self._spent / self._budget, (perf_counter() - self._began) / span)
        return left, left / each

    def note_round(self, spent: float) -> None:
        self._spent, self.rounds = spent, self.rounds + 1
        self._work = spent / self.rounds
        self._seconds = (perf_counter() - self._began) / self.rounds


class QuantizedRefiner:
    """A `Refiner` whose threads share one candidate. With `spherical`, rows have length 1."""

    side_by_side = False

    def __init__(self, rows: Rows, *, spherical: bool = False) -> None:
        self._rows, self._points = rows, Points.of(rows, spherical)
        self.points, self.weights, self.n_threads = self._points.rows, rows.weights, rows.threads
        self.lower, self.upper = self._points.box
        self._seconds_per_work = 0.0  # on this machine, in making the last start
        self._seeded: list[tuple[ndarray, Partition]] = []
        self._last: list[tuple[ndarray, Partition]] = []  # refined, for `cut`

    def pass_work(self, k: int) -> float:
        return round_work(len(self._points.kept), self._rows.n_features, k)

    def seed(
        self, k: int, count: int, rng: np.random.Generator, *, deadline: float = np.inf
    ) -> Refined:
        partitions: list[Partition] = []
        while len(partitions) < count and not (partitions and perf_counter() > deadline):
            began, partition = perf_counter(), Partition(self._points, k, rng)
            splitting.grow(partition, deadline)
            self._seconds_per_work = (perf_counter() - began) / partition.work
            partitions.append(partition)
        centers = np.array([each.centers for each in partitions], float)
        centers.clip(self.lower, self.upper, out=centers)  # as an optimizer's driver would
        self._seeded = list(zip(centers, partitions, strict=True))
        sse = np.array([each.error for each in partitions]) * self._points.unit
        made = np.arange(count) % len(partitions)
        return Refined(centers[made], sse[made], sum(each.work for each in partitions))

    def refine(
        self,
        starts: ndarray,
        rng: np.random.Generator,
        *,
        budget: float = np.inf,
        deadline: float = np.inf,
    ) -> Refined:
        """Starts that the deadline leaves no time for come back with an infinite SSE."""
        centers, sse, work = np.array(starts, float), np.full(len(starts), np.inf), 0.0
        for i, start in enumerate(starts):
            if (now := perf_counter()) > deadline and i:
                break
            end = now + (deadline - now) / (len(starts) - i)
            partition = self._partition(start, rng, end)
            centers[i], sse[i] = self._improved(partition, budget, end)
            work += partition.work
            self._last = [(centers[i].copy(), partition)] if sse[i] == partition.error else []
        return Refined(centers, sse * self._points.unit, work)

    def cut(
        self, start: ndarray, count: int, rng: np.random.Generator, deadline: float
    ) -> tuple[ndarray, ndarray]:
        """Cut the clusters of `start` into up to `count` pieces.

        Returns each row's piece, and each piece's cluster.
        """
        self._seeded, self._last = self._last, []
        partition = self._partition(start, rng, deadline)
        self._check_range(partition)
        finer, owners = splitting.pieces(partition, count, deadline)
        labels = np.zeros(self._rows.n_rows, np.int32)
        labels[finer.members.order[: finer.count]] = finer.labels
        return labels, owners

    def _partition(self, start: ndarray, rng: np.random.Generator, deadline: float) -> Partition:
        """The rows by their nearest centres; for a start from `seed`, its own partition."""
        for i, (seed, partition) in enumerate(self._seeded):
            if np.array_equal(seed, start):
                del self._seeded[i]
                partition.rng, partition.work = rng, 0.0
                return partition
        began, start = perf_counter(), directions(start) if self._points.spherical else start
        partition, rows = Partition(self._points, len(start), rng), self._rows
        # A centre far outside the rows would overflow their residuals.
        partition.adopt(rows.nearest(start.astype(rows.dtype)), start.clip(self.lower, self.upper))
        partition.work += rows.n_rows * rows.pass_work(len(start))
        splitting.fill(partition, deadline)
        self._seconds_per_work = (perf_counter() - began) / partition.work
        return partition

    def _check_range(self, partition: Partition) -> None:
        """A stray value such as 1e30 leaves float32 no range for the other rows' residuals."""
        if partition.error < _FAINTEST * partition.cells.mass.sum():
            probe = slice(0, partition.count, 1 + partition.count // 256)
            rows = self._rows.block(np.sort(chosen := partition.members.order[probe]))
            means = partition.cells.means[partition.labels[probe][chosen.argsort()]]
            if not np.allclose(rows, means, rtol=1e-6, atol=0):
                raise Unresolved

    def _improved(
        self, partition: Partition, budget: float, deadline: float
    ) -> tuple[ndarray, float]:
        """Rounds, ever less daring. Returns the best centres and their error."""
        given, k, work = partition.work, partition.k, self.pass_work(partition.k)
        if budget == deadline == np.inf:
            budget = _USUAL_ROUNDS * work
        pace = _Pace(budget, deadline, work, work * self._seconds_per_work)
        self._check_range(partition)
        centers, best = partition.centers, partition.error
        error, quiet, stalled, recombined = best, 0, False, 0
        while best > 0 and quiet < _PATIENCE and pace.allows_round():
            share_left, rounds_left = pace.outlook()
            if stalled and k <= _FEW_CLUSTERS and pace.rounds > 3 * recombined and rounds_left > 1:
                splitting.recombine(partition, deadline)
                recombined = pace.rounds
            else:
                heat = max(min(share_left, (rounds_left - 1) / _HEALING), 0)
                splitting.relocate(partition, _DARING * heat, deadline)
            partition.step(deadline)
            self._check_range(partition)
            pace.note_round(partition.work - given)
            last, error = error, partition.error
            quiet = quiet + 1 if abs(error - last) < _NO_GAIN * error else 0
            stalled = error > (1 - _STALLED) * best
            if error < best:
                centers, best = partition.centers, error
        return centers, best
