"""A search for many centres, or among wide rows, whose cost hardly grows with k.

Cells are halved, those that gain most first, until there are k. Then, in rounds, each row chooses
among 64 centres near its own by 8-bit products, and where halving one cluster gains more than
joining two others costs, a centre moves over.
"""

import math
from time import perf_counter
from typing import Any

import numpy as np
from numpy import ndarray

from metaseed.engine import memory, threads
from metaseed.engine.jit.int8 import PANEL
from metaseed.engine.kernels.codes import Grid
from metaseed.engine.refine import cells, splitting
from metaseed.engine.refine.partition import Partition, Points, coding_work, product_work, read_work
from metaseed.engine.refine.refiner import Refined, Unresolved
from metaseed.engine.rows.blocks import frozen
from metaseed.engine.rows.dense import Rows
from metaseed.engine.rows.unit import directions

WIDEST = 1 << 17  # features; up to here, a product of two codes fits 32 bits
_ROWS_PER_CLUSTER = 500  # in a sample, which is taken once there are four times as many
_LEAST_SAMPLE = 1 << 14
_USUAL_ROUNDS = 20  # where neither work nor time is limited
_NO_GAIN = 1e-5  # a round that changes the SSE by less than this share is quiet
_PATIENCE = 4  # quiet rounds in a row end the search
_REACH = 2.0**32  # of scaled residuals: their squares then have room in float32 both ways
_READ_IN_PLACE = (np.float32, np.float64, np.uint8, np.int8)
_DARING = 0.8  # at first; see `splitting.relocate`
_HEALING = 3  # rounds that must be left for full daring
_FEW_CLUSTERS = 32  # up to here, one misplaced group of rows can cost a percent of the SSE
_STALLED = 2e-4  # ... so they are recombined after a round that gains less than this share
_UNBROKEN = 0.6  # the share of a round that a deadline cannot cut short


def round_work(n_rows: int, n_features: int, k: int) -> float:
    """Work of one round of `QuantizedRefiner.refine`, in rough nanoseconds of one core."""
    width, product = min(k, PANEL), product_work(n_features)
    choosing = (n_rows + k * width) * coding_work(n_features) + (n_rows * width + k * k) * product
    return 1e6 + choosing + (7 * n_rows + 25 * k) * read_work(n_features)


def seed_work(n_rows: int, n_features: int, k: int) -> float:
    """Work of one start from `QuantizedRefiner.seed`."""
    return 1 * round_work(n_rows, n_features, k)


def _in_place(rows: Rows) -> bool:
    X = rows.X
    return isinstance(X, ndarray) and X.flags.c_contiguous and X.dtype in _READ_IN_PLACE


def searched_rows(rows: Rows, k: int) -> int:
    """How many of the rows a `QuantizedRefiner` should get: all, or a coreset of this size."""
    size = max(_ROWS_PER_CLUSTER * k, _LEAST_SAMPLE)
    room = max(memory.SPARE, rows.n_rows * rows.n_features * rows.resident)
    fitting = room // (rows.dtype.itemsize * rows.n_features)
    if rows.resident and rows.n_rows <= 4 * size and (_in_place(rows) or rows.n_rows <= fitting):
        return int(rows.n_rows)
    return int(min(size, max(fitting // 2, 8 * k), rows.n_rows - 1))


def needed_bytes(rows: Rows, size: int, k: int) -> float:
    """The peak of memory beside the input, in a search on `size` of the rows."""
    copies = 2 if size < rows.n_rows else not _in_place(rows)
    return float(
        size * (70 + copies * rows.dtype.itemsize * rows.n_features) + 64 * k * rows.n_features
    )


class QuantizedRefiner:
    """A `Refiner` whose threads share one candidate. With `spherical`, rows have length 1."""

    side_by_side = False

    def __init__(self, rows: Rows, *, spherical: bool = False) -> None:
        self._rows, self.weights, self.n_threads = rows, rows.weights, rows.threads
        self.points = X = frozen(rows.X) if _in_place(rows) else rows.block(slice(None))
        weights, kept, heaviest = np.empty(0, np.float32), np.arange(len(X), dtype=np.int32), 1.0
        if rows.weights is not None:
            kept, heaviest = kept[rows.weights > 0], float(rows.weights.max())
            weights = np.maximum(rows.weights / heaviest, 1e-20).astype(np.float32)
        dtype: Any = np.float64 if X.dtype == np.float64 else np.float32
        self.lower, self.upper = self._box(kept)
        factors = np.empty(0, dtype)
        if spherical and np.isfinite(self.upper - self.lower).all():
            self.lower, self.upper = np.outer([-1.0, 1.0], np.ones(rows.n_features))
            if _in_place(rows) and not rows.in_kernel_layout:  # too many to copy at length 1
                factors = self._inverse_lengths(dtype)
        with np.errstate(all="ignore"):
            extent = float((self.upper - self.lower).max()) or 1.0
        if (
            not float(np.finfo(dtype).tiny) * _REACH
            < extent
            < min(float(np.finfo(dtype).max) / 8, 1e140)
        ):
            raise Unresolved
        scale = 2.0 ** -math.frexp(extent / _REACH)[1]
        origin = Grid.around(rows.block(kept[:: 1 + len(kept) // 128]).astype(dtype)).origin
        self._points = Points(
            X, weights, factors, kept, Grid(origin, scale), spherical, rows.threads
        )
        self._unit = heaviest / scale / scale
        self._seconds, self._work = 0.0, 1.0  # so far: they tell how long a round will take
        self._seeded: list[tuple[ndarray, Partition]] = []

    def _box(self, kept: ndarray) -> tuple[ndarray, ndarray]:
        def box_of(span: slice) -> ndarray:
            box = self.points[kept[[span.start] * 2]]
            cells.widen_box(self.points, kept[span], *box)
            return box

        spans = threads.split(len(kept), len(kept) * read_work(self.points.shape[1]), most=8)
        corners = np.concatenate(threads.run(box_of, spans, self.n_threads), dtype=float)
        return corners.min(axis=0), corners.max(axis=0)

    def _inverse_lengths(self, dtype: Any) -> ndarray:
        def squares_of(span: slice) -> ndarray:
            return np.asarray(np.einsum("ij,ij->i", *[self.points[span]] * 2, dtype=float))

        squares = np.concatenate(self._rows.map(squares_of, self.points.shape[1]))
        squares[self._rows.blank] = 1
        limit = float(np.finfo(dtype).max) ** 0.9
        if not (1 / limit < squares.min() and squares.max() < limit):
            raise Unresolved
        return (1 / np.sqrt(squares)).astype(dtype)

    def pass_work(self, k: int) -> float:
        return round_work(len(self._points.kept), self.points.shape[1], k)

    def seed(
        self, k: int, count: int, rng: np.random.Generator, *, deadline: float = np.inf
    ) -> Refined:
        partitions = [Partition(self._points, k, rng) for _ in range(count)]
        began = perf_counter()
        for partition in partitions:
            splitting.grow(partition, deadline)
        self._seconds += perf_counter() - began
        self._work += sum(each.work for each in partitions)
        centers = np.array([each.centers for each in partitions], float).clip(
            self.lower, self.upper
        )
        self._seeded = list(zip(centers.copy(), partitions, strict=True))
        sse = np.array([each.error * self._unit for each in partitions])
        return Refined(centers, sse, sum(each.work for each in partitions))

    def refine(
        self,
        starts: ndarray,
        rng: np.random.Generator,
        *,
        budget: float = np.inf,
        deadline: float = np.inf,
    ) -> Refined:
        outcomes = []
        for done, start in enumerate(starts):
            now = perf_counter()
            end = now + (deadline - now) / (len(starts) - done)
            outcomes.append(self._refined(self._partition(start, rng, end), budget, end))
        centers, errors, work = zip(*outcomes, strict=True)
        return Refined(np.array(centers, float), np.array(errors) * self._unit, sum(work))

    def cut(
        self, start: ndarray, count: int, rounds: int, rng: np.random.Generator, deadline: float
    ) -> tuple[ndarray, ndarray]:
        """Improve the clusters of `start` for some rounds, and cut them into up to `count` pieces.

        Returns each row's piece, and each piece's cluster.
        """
        partition = self._partition(start, rng, deadline)
        for done in range(rounds):
            if done and perf_counter() > deadline:
                break
            splitting.relocate(partition, 0.0, deadline)
            partition.step(deadline)
        finer, owners = splitting.pieces(partition, count, deadline)
        labels, (starts, _, stops) = np.zeros(self._rows.n_rows, np.int32), finer.cells.spans.T
        labels[finer.members.order[: finer.count]] = np.repeat(np.arange(count), stops - starts)
        return labels, owners

    def _partition(self, start: ndarray, rng: np.random.Generator, deadline: float) -> Partition:
        """The rows by their nearest centres; for a start from `seed`, its own partition."""
        for i, (seed, partition) in enumerate(self._seeded):
            if np.array_equal(seed, start):
                del self._seeded[i]
                partition.rng, partition.work = rng, 0.0
                return partition
        start = directions(start) if self._points.spherical else start
        partition, rows = Partition(self._points, len(start), rng), self._rows
        partition.adopt(rows.nearest(start.astype(rows.dtype)), start)
        partition.work += rows.n_rows * rows.pass_work(len(start))
        splitting.fill(partition, deadline)
        return partition

    def _refined(
        self, partition: Partition, budget: float, deadline: float
    ) -> tuple[ndarray, float, float]:
        """Rounds, ever less daring. Returns the best centres, their error and the work."""
        began, given, k = perf_counter(), partition.work, partition.k
        if budget == deadline == np.inf:
            budget = _USUAL_ROUNDS * self.pass_work(k)
        centers, best = partition.centers, partition.error
        error, gain, rounds, quiet, recombined = best, 1.0, 0, 0, 0
        work, seconds = self.pass_work(k), self.pass_work(k) * self._seconds / self._work
        while (
            best > 0
            and quiet < _PATIENCE
            and (now := perf_counter()) + _UNBROKEN * seconds < deadline
        ):
            done = partition.work
            if rounds and done - given + work / 2 > budget:
                break
            progress = max(
                (done - given + work) / budget, (now + seconds - began) / (deadline - began)
            )
            left = (1 - progress) / max(work / budget, seconds / (deadline - began), 1e-9)  # rounds
            if k <= _FEW_CLUSTERS and gain < _STALLED and rounds > 3 * recombined and left > 1:
                splitting.recombine(partition, deadline)
                recombined = rounds
            else:
                splitting.relocate(
                    partition,
                    _DARING * min(1 - progress, (left - 1) / _HEALING, 1) * (left > 1),
                    deadline,
                )
            partition.step(deadline)
            last, error, rounds = error, partition.error, rounds + 1
            quiet, gain = quiet + 1 if abs(error - last) < _NO_GAIN * error else 0, 1 - error / best
            if error < best:
                centers, best = partition.centers, error
            work, seconds = (partition.work - given) / rounds, (perf_counter() - began) / rounds
        return centers, best, partition.work
