"""A partition of rows into k cells, and the passes that move rows at a cost nearly free of k."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import pairwise
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from metaseed.engine import threads
from metaseed.engine.assign.quantization import Codes, Panels
from metaseed.engine.jit.simd.int8 import PANEL
from metaseed.engine.jit.simd.intrinsics import aligned_zeros
from metaseed.engine.refine.quantized import cells, neighbours, ties
from metaseed.engine.refine.quantized.cells import AHEAD, Cells, Members, Sums
from metaseed.engine.refine.quantized.costs import coding_work, product_work, read_work
from metaseed.engine.refine.quantized.halving import Trials
from metaseed.engine.refine.quantized.neighbours import Candidates, Scratch
from metaseed.engine.refine.quantized.points import Points
from metaseed.engine.refine.quantized.ties import Ties
from metaseed.engine.rows.unit import directions

_SHARED_WORK = 3e5  # less is done sooner than a second thread wakes
_GROUP = 1024  # the most rows that share one laying out of their candidates
_SWEEPS = 4  # over the near ties, after each pass over all rows
_TIED = 0.6  # the share of the rows that the first sweep looks at
_STILL_TIED = 0.85  # ... and the share of those that the next one does
_MOMENTUM = 0.9  # in sweeps, a centre runs on past its mean by this share of the mean's last move
_HUBNESS = 0.7  # the share of a centre's usual gap to its neighbours that is not held against it


class Room(NamedTuple):
    """What one thread works in."""

    vectors: tuple[ndarray, ndarray, ndarray]  # float64 zeros, and two of float32
    trials: Trials
    scratch: Scratch


def squared_lengths(vectors: ndarray) -> ndarray:
    return np.asarray(np.einsum("ij,ij->i", vectors, vectors))


class Partition:
    """At first all rows lie in cell 0. Results do not depend on the number of threads."""

    def __init__(self, points: Points, k: int, rng: np.random.Generator) -> None:
        self.points, self.k, self.rng, self.work = points, k, rng, 0.0
        self.n_features = points.rows.shape[1]
        centers, means = np.tile(points.grid.origin, (2, k, 1))
        self.cells = Cells(np.zeros((k, 3), np.int64), centers, means, np.zeros(k), np.zeros(k))
        self.cells.spans[0, 2], self.cells.mass[0] = len(points.kept), 1
        self.partners = np.arange(k)  # the cell that each would be cheapest to join
        self.yields = np.ones(k)  # the share of its error that halving each may gain
        self.radii = np.zeros(k, np.float32)  # each centre's mean squared gap to its neighbours
        self._rooms: list[Room] = []
        self.take(points.kept)

    def take(self, rows: ndarray) -> None:
        """Hold these rows, in this order."""
        self.count = count = len(rows)
        order = np.zeros(count + 2 * AHEAD, np.int32)
        order[:count] = rows
        points, keys, costs = self.points, np.empty(count, np.int32), np.empty(count, np.float32)
        scale = points.grid.origin.dtype.type(points.grid.scale)
        self.members = Members(
            points.rows, points.weights, points.factors, scale, order, keys, costs
        )

    def subset(self, chosen: ndarray) -> "Partition":
        """The rows at some positions, in their cells. What is known of the cells stays shared."""
        subset, positions = copy.copy(self), np.flatnonzero(chosen)
        subset.take(self.members.order[positions])
        subset.cells = self.cells._replace(spans=positions.searchsorted(self.cells.spans))
        subset.work = 0.0
        return subset

    def inherit(self, coarser: "Partition") -> None:
        """Take over the rows, the cells and the work of a partition with fewer cells."""
        self.members, self.count, self.work = coarser.members, coarser.count, coarser.work
        for ours, theirs in zip(self.cells, coarser.cells, strict=True):
            ours[: coarser.k] = theirs

    @property
    def labels(self) -> ndarray:
        """The cell of each row, beside `members.order`."""
        return np.repeat(np.arange(self.k), self.cells.spans[:, 2] - self.cells.spans[:, 0])

    @property
    def centers(self) -> ndarray:
        """The best centre for each cell. Empty cells get rows, spread over the others."""
        centers, empty = self.cells.means.copy(), np.flatnonzero(self.cells.mass == 0)
        rows = self.members.order[np.linspace(0, self.count - 1, len(empty)).astype(int)]
        centers[empty] = self.points.rows[rows]
        return directions(centers) if self.points.spherical else centers

    @property
    def error(self) -> float:
        """The SSE about `centers`, in the units of `Members`. Nearest centres lower it further."""
        whole = self.cells
        off = self.off_sphere(whole.means, whole.mass).sum() if self.points.spherical else 0
        return float(whole.errors.sum() + off)

    def off_sphere(self, means: ndarray, mass: ndarray) -> ndarray:
        """What each cell's error grows by when its centre must have length 1."""
        lengths = np.sqrt(squared_lengths(means), dtype=float)
        return np.asarray(mass * ((1 - lengths) * self.points.grid.scale) ** 2)

    def adopt(self, labels: ndarray, centers: ndarray) -> None:
        """Take over these labels of all rows, whose cells lie near `centers`."""
        self.cells.means[:] = centers
        self.members.keys[:] = 2 * labels[self.members.order[: self.count]]
        self.regroup()
        self.measure()

    def measure(self) -> None:
        """Find every cell's mean, mass and error afresh."""
        whole = self.cells
        whole.centers[:], whole.spans[:, 1] = whole.means, whole.spans[:, 0]
        self._settle(self._sums(np.zeros(self.k + 1, np.int64)))

    def step(self, deadline: float) -> None:
        """Let every row choose among the centres near its own; then the near ties, a few times."""
        pulls = self._aim(self.cells.means)
        near = self._neighbours()
        edges = np.arange(self.k + 1) * near.shape[1]
        self.follow(*self.choose(near.ravel(), edges, pulls), deadline)

    def follow(self, stayed: Sums, found: Ties, deadline: float) -> None:
        """Move the rows as they have chosen, and go on with the near ties."""
        former = self.members
        self.regroup()
        self._settle(stayed)
        self.members = former
        self._sweep(found, deadline)
        self.regroup()

    def choose(self, listed: ndarray, edges: ndarray, pulls: ndarray) -> tuple[Sums, Ties]:
        """Let each cell's rows choose among it and `listed[edges[cell] : edges[cell + 1]]`."""
        starts, _, stops = self.cells.spans.T
        counts, d = -((starts - stops) // _GROUP), self.n_features
        first, homes = np.concatenate([[0], counts.cumsum()]), np.repeat(np.arange(self.k), counts)
        groups = np.empty((len(homes), 5), np.int64)
        groups[:, 0] = starts[homes] + (np.arange(len(homes)) - first[homes]) * _GROUP
        groups[:, 1] = np.minimum(groups[:, 0] + _GROUP, stops[homes])
        groups[:, 2], groups[:, 3], groups[:, 4] = homes, edges[homes], edges[homes + 1]
        listed = listed.astype(np.int32, copy=False)
        choice = Candidates(groups, listed, self.cells.centers, pulls, self.partners)
        stayed, found = self._sums(first), Ties.empty(self.count)

        def reassign(some: ndarray, room: Room) -> None:
            neighbours.reassign(self.members, choice, some, stayed, found, room.scratch)

        sizes, widths = groups[:, 1] - groups[:, 0], groups[:, 4] - groups[:, 3]
        work = (sizes + widths) * coding_work(d) + sizes * widths * product_work(d)
        self.run(reassign, np.arange(len(groups)), work, int(widths.max(initial=0)))
        return stayed, found

    def regroup(self) -> None:
        """Order the rows by their keys. The former order is left as it was."""
        old, spans, edges = self.members, self.cells.spans, np.zeros(2 * self.k + 1, np.int64)
        self.members = old._replace(order=np.zeros_like(old.order))
        cells.regroup(old.order, old.keys, edges, self.members.order)
        spans[:, 0], spans[:, 1], spans[:, 2] = edges[:-1:2], edges[1::2], edges[2::2]
        self.work += 4 * self.count

    def _settle(self, stayed: Sums) -> None:
        """Describe the cells after `regroup`, given the totals of the rows that stayed."""
        whole = self.cells
        rows = whole.spans[:, 2] - whole.spans[:, 1] + 4

        def settle(some: ndarray, room: Room) -> None:
            cells.settle(self.members, whole, some, stayed, room.vectors)

        self.run(settle, np.arange(self.k), 2 * rows * read_work(self.n_features))

    def _sums(self, first: ndarray) -> Sums:
        width = self.n_features + -self.n_features % PANEL
        return Sums(first, np.empty((first[-1], width), np.float32), *np.empty((2, first[-1])))

    def _aim(self, targets: ndarray) -> ndarray:
        """Put the centres there; return how far a row of weight one pulls each."""
        _, centers, means, mass, _ = self.cells
        centers[:] = directions(targets) if self.points.spherical else targets
        if self.points.spherical:  # the shorter a mean, the more a row turns it
            lengths = np.sqrt(squared_lengths(means)).clip(1e-3)
            mass = mass * (2 * lengths / (1 + lengths))
        return np.divide(1, mass, out=np.full(self.k, -1.0), where=mass > 0).astype(np.float32)

    def _sweep(self, found: Ties, deadline: float) -> None:
        """Passes over ever fewer near ties. The last one can only lower the error."""
        whole, read = self.cells, read_work(self.n_features)
        last, share = whole.centers.copy(), _TIED
        for left in reversed(range(_SWEEPS)):
            probe = np.sort(found.slack[found.positions[:: 1 + len(found.positions) // 512]])
            if not len(probe) or perf_counter() > deadline:
                return
            count = ties.narrow(found, probe[int(share * len(probe))])
            found, share = found._replace(positions=found.positions[:count]), _STILL_TIED
            last -= whole.means
            last *= -_MOMENTUM
            last += whole.means
            self._weigh(found, self._aim(last))
            last[:] = whole.means
            with self._room() as room:
                moved = ties.move(self.members, whole, found, not left, room.vectors)
            self.work += 4e4 + 3 * (moved + self.k) * read
            if not moved:
                return

    def _weigh(self, found: Ties, pulls: ndarray) -> None:
        def weigh(some: range, _: Room) -> None:
            ties.weigh(self.members, self.cells.centers, pulls, found, some.start, some.stop)

        count = len(found.positions)
        self.run(weigh, range(count), 2 * count * read_work(self.n_features))

    def _neighbours(self) -> ndarray:
        """64 centres near each.

        Centres are dealt into 64 lanes, anew each time, and each lane gives its nearest. That
        needs no sorting, and a neighbour that one step misses is found in another. In many
        dimensions a few central hubs are nearest to everyone, so gaps are scaled locally
        (Schnitzer, Flexer, Schedl and Widmer 2012).
        """
        k, d = self.k, self.n_features
        if k <= PANEL:
            return np.tile(np.arange(k), (k, 1))
        dealt, coded = self.rng.permutation(k).astype(np.int32), Codes.empty(k, d)
        centers = self.cells.centers[dealt]
        centers.flags.writeable = False  # as blocks of rows are, so that both share a kernel
        coded.fill(centers, self.points.grid)
        panels, near = Panels.empty(k, d).fill(coded), np.empty((k, PANEL), np.int32)

        def near_centers(some: range, room: Room) -> None:
            neighbours.near_centers(
                coded, panels, dealt, some.start, some.stop, near, self.radii, room.scratch
            )

        for _ in range(1 if self.radii.any() else 2):
            panels.base[:k] = coded.squares - _HUBNESS * self.radii[dealt]
            self.run(near_centers, range(k), k * (k * product_work(d) + 2 * coding_work(d)))
        return near

    def run(
        self, function: Callable[[Any, Room], None], items: Any, work: Any, width: int = PANEL
    ) -> None:
        """Call `function` on runs of the items, in parallel, with room for `width` candidates.

        `work` is that of all items, or an array with that of each.
        """

        def run_some(some: Any) -> None:
            with self._room(width) as room:
                function(some, room)

        if not len(items):
            return
        done = work.cumsum() if isinstance(work, ndarray) else None
        total = float(work if done is None else done[-1])
        count = 1 if total < _SHARED_WORK else len(threads.split(1 << 30, 2 * total, most=32))
        if done is None:
            edges = [len(items) * i // count for i in range(count + 1)]
        else:
            edges = [
                0,
                *(done - work / 2).searchsorted(np.arange(1, count) * total / count),
                len(items),
            ]
        parts = [items[start:stop] for start, stop in pairwise(edges) if start < stop]
        threads.run(run_some, parts, self.points.n_threads)
        self.work += total

    @contextmanager
    def _room(self, width: int = PANEL) -> Iterator[Room]:
        d = self.n_features
        try:
            room = self._rooms.pop()
        except IndexError:
            first, second = aligned_zeros((2, d + -d % PANEL), np.float32)
            room = Room((np.zeros(d), first, second), Trials.empty(d), Scratch.empty(d, PANEL))
        if len(room.scratch.ids) < width:
            room = room._replace(scratch=Scratch.empty(d, width))
        yield room
        self._rooms.append(room)
