"""A search for many centres among wide rows, whose cost hardly grows with k.

It works on 8-bit codes. Cells are halved, those that gain most first, until there are k. Then, in
rounds, each row chooses among 64 centres near its own, and where halving one cluster gains more
than joining two others costs (Ward 1963), a centre moves over.
"""

from collections.abc import Callable
from time import perf_counter

import numpy as np
from numpy import ndarray

from metaseed.engine import threads
from metaseed.engine.jit.int8 import PANEL, ROWS
from metaseed.engine.kernels.codes import Codes, Grid, Panels
from metaseed.engine.refine import cells
from metaseed.engine.refine.cells import Candidates, Cells, Members
from metaseed.engine.refine.refiner import Refined, Unresolved
from metaseed.engine.rows import screen
from metaseed.engine.rows.dense import Rows

_BRANCHES = 40  # clusters in each coarse cell, on average: most then fit in one panel
_ROWS_PER_CELL = 24  # in the sample that cells are first halved on
_TURNS = 2  # of 2-means, in halving a cell
_STRIDE = 1.7  # centres overshoot their means, as in `lloyd`
_EVERY = 3  # rounds from one relocation to the next
_RESOLVED = 30  # codes serve while the SSE is this many times what rounding adds to it
_DARING = 0.65  # at first; see `WideSearch.improve`
_CALM = 0.7  # the share of the search after which no daring is left
_USUAL_ROUNDS = 40  # where neither work nor time is limited


def round_work(n_rows: int, n_features: int, k: int) -> float:
    """Work of one round of `QuantizedRefiner.refine`, in rough nanoseconds of one core."""
    return 4e5 + (n_rows + 12 * k + k * k / 100) * (40 + n_features)


def seed_work(n_rows: int, n_features: int, k: int) -> float:
    """Work of one start from `QuantizedRefiner.seed`."""
    return 3 * round_work(n_rows, n_features, k)


class QuantizedRefiner:
    """A `Refiner` whose threads share one candidate. With `spherical`, rows have length 1."""

    side_by_side = False

    def __init__(self, rows: Rows, *, spherical: bool = False) -> None:
        self._rows, self._spherical = rows, spherical
        self.points, self.weights, self.n_threads = rows.X, rows.weights, rows.threads
        self._grid, codes = screen.encoded(rows, keep=True)
        if codes is None:
            raise Unresolved
        self._codes = codes
        reach = 2 * float(np.sqrt(codes.squares.max())) / self._grid.scale
        self.lower, self.upper = self._grid.origin - reach, self._grid.origin + reach
        self._seeded: list[tuple[ndarray, WideSearch]] = []

    def pass_work(self, k: int) -> float:
        return round_work(self._rows.n_rows, self._rows.n_features, k)

    def seed(
        self, k: int, count: int, rng: np.random.Generator, *, deadline: float = np.inf
    ) -> Refined:
        searches = [WideSearch(self._rows, self._grid, self._codes, k, rng) for _ in range(count)]
        if not all(search.start() for search in searches):
            raise Unresolved
        centers, sse = map(np.array, zip(*map(self._result, searches), strict=True))
        self._seeded = list(zip(centers.copy(), searches, strict=True))
        return Refined(centers, sse, count * seed_work(self._rows.n_rows, self._rows.n_features, k))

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
            outcomes.append(self._refined(start, rng, budget, end))
        centers, sse, work = map(np.array, zip(*outcomes, strict=True))
        return Refined(centers, sse, float(work.sum()))

    def _result(self, search: "WideSearch") -> tuple[ndarray, float]:
        centers = search.centers
        if not self._spherical:
            return centers, search.sse
        lengths = np.maximum(np.linalg.norm(centers, axis=1), 1e-300)
        return centers / lengths[:, None], search.sse + search.mass @ (1 - lengths) ** 2

    def _refined(
        self, start: ndarray, rng: np.random.Generator, budget: float, deadline: float
    ) -> tuple[ndarray, float, float]:
        began, k, work = perf_counter(), len(start), 0.0
        search = next((s for seed, s in self._seeded if np.array_equal(seed, start)), None)
        self._seeded = [pair for pair in self._seeded if pair[1] is not search]
        if search is None:
            search = WideSearch(self._rows, self._grid, self._codes, k, rng)
            search.adopt(self._rows.nearest(start.astype(self._rows.dtype)))
            work = self._rows.n_rows * self._rows.pass_work(k)
        if budget == deadline == np.inf:
            budget = _USUAL_ROUNDS * self.pass_work(k)
        (centers, best), progress = self._result(search), 0.0
        while progress < 1 and perf_counter() < deadline:
            search.improve(_DARING * max(1 - progress / _CALM, 0))
            found, sse = self._result(search)
            if sse < best:
                centers, best = found, sse
            work += self.pass_work(k)
            progress = max(work / budget, (perf_counter() - began) / (deadline - began))
        if not search.trustworthy:
            raise Unresolved
        return centers, best, work


class WideSearch:
    """`start`, then `improve` as often as it pays. Results do not depend on the thread count."""

    def __init__(
        self, rows: Rows, grid: Grid, codes: Codes, k: int, rng: np.random.Generator
    ) -> None:
        self._rows, self._grid, self._k, self._rng = rows, grid, k, rng
        weights, kept, self._unit = np.empty(0, np.float32), np.arange(rows.n_rows), 1.0
        if rows.weights is not None:
            kept, self._unit = np.flatnonzero(rows.weights), float(rows.weights.max())
            weights = np.maximum(rows.weights / self._unit, 1e-20).astype(np.float32)
        self._count, self._members = len(kept), Members.of(codes, weights, kept)
        self._cells = Cells.empty(k, codes.values.shape[1])
        self._cells.spans[0, 1], self._size = self._count, 1
        self._rounding = np.square(codes.errors, dtype=float) @ (
            weights if len(weights) else np.ones(rows.n_rows)
        )
        self._last: ndarray | None = None
        self.rounds = 0

    @property
    def centers(self) -> ndarray:
        means = self._cells.means[:, 0, : self._rows.n_features]
        return means / np.float64(self._grid.scale) + self._grid.origin

    @property
    def sse(self) -> float:
        """That of the present partition, but for rounding. Nearest centres lower it further."""
        return float(self._cells.errors.sum() / self._grid.scale / self._grid.scale * self._unit)

    @property
    def mass(self) -> ndarray:
        return self._cells.mass[:, 0] * self._unit

    def adopt(self, labels: ndarray) -> None:
        """Begin with this partition of the rows, in place of `start`."""
        kept = self._members.order[: self._count]
        sizes = np.bincount(labels[kept], minlength=self._k)
        kept[:] = kept[np.argsort(labels[kept], kind="stable")]
        self._cells.spans[:, :2] = np.column_stack([sizes.cumsum() - sizes, sizes.cumsum()])
        self._describe(self._members, np.arange(self._k), _TURNS)

    @property
    def trustworthy(self) -> bool:
        """False where clusters are too tight, for their distance apart, to be seen in 8 bits."""
        return bool(self._cells.errors.sum() > _RESOLVED * self._rounding)

    def start(self) -> bool:
        """Make k clusters; return False if the codes do not tell that many apart."""
        coarse = self._k // _BRANCHES
        if coarse > 1 and not self._divide(coarse, 8 * _ROWS_PER_CELL, polish=3):
            return False
        if not self._divide(self._k, _ROWS_PER_CELL, polish=0):
            return False
        self._describe(self._members, np.arange(self._k), _TURNS)
        return self.trustworthy

    def improve(self, daring: float) -> None:
        """One round. A centre moves over even if that loses up to the share `daring` of its cost.

        Joining costs less than Ward's figure once the neighbours have closed in, so some daring
        pays, provided that calmer rounds follow.
        """
        whole, k = self._cells, self._k
        centers, sizes = whole.means[:, 0].copy(), whole.spans[:, 1] - whole.spans[:, 0]
        groups = np.column_stack([whole.spans[:, :2], np.arange(k)])
        if self._last is not None:
            centers += (_STRIDE - 1) * (centers - self._last)
        near, gaps = self._neighbours(centers)
        if whole.gains.any():
            groups = self._relocate(centers, sizes, groups, near, gaps * (1 - daring))
            near, _ = self._neighbours(centers)
        homes = groups[:, 2]
        lists = np.column_stack(
            [groups[:, :2], homes * PANEL, homes * PANEL + min(k, PANEL), homes]
        )
        # Hartigan's rule: a row pulls its centre towards itself, which hides better choices.
        sizes = np.maximum(sizes, 2)
        bias = np.column_stack([sizes / (sizes + 1), sizes / (sizes - 1)])
        self._reassign(self._members, self._count, lists, near.ravel(), centers, bias)
        self._last, self.rounds = centers, self.rounds + 1
        self._describe(self._members, np.arange(k), 0 if self.rounds % _EVERY else _TURNS)

    def _divide(self, target: int, rows_per_cell: int, polish: int) -> bool:
        """Halve cells on a sample until there are `target`; then place all rows among them."""
        every, whole, size = self._members, self._cells, self._size
        old = whole.spans[:size, :2].copy()
        taken = np.flatnonzero(self._rng.random(self._count) < target * rows_per_cell / self._count)
        sample = Members.of(every.codes, every.weights, every.order[taken])
        whole.spans[:size, :2] = taken.searchsorted(old)
        ancestors, fresh = np.arange(target), np.arange(size)
        while size < target:
            self._describe(sample, fresh, _TURNS)
            count = min(target - size, (size + 2) // 3, int(np.count_nonzero(whole.gains[:size])))
            if not count:
                if len(taken) == self._count:
                    return False
                whole.spans[: len(old), :2] = old
                return self._divide(target, 8 * rows_per_cell, polish)
            parents = np.argsort(-whole.gains[:size], kind="stable")[:count]
            children = np.arange(size, size + count)
            whole.spans[children, 0] = whole.spans[parents, 2]
            whole.spans[children, 1] = whole.spans[parents, 1]
            whole.spans[parents, 1] = whole.spans[parents, 2]
            ancestors[children] = ancestors[parents]
            fresh, size = np.concatenate([parents, children]), size + count
        self._size, plain = size, np.ones((size, 2))
        self._describe(sample, fresh, 0)
        centers = whole.means[:size, 0]
        for _ in range(polish):
            lists = np.array([[0, len(taken), 0, size, -1]])
            self._reassign(sample, len(taken), lists, np.arange(size), centers, plain)
            self._describe(sample, np.arange(size), 0)
        family = np.argsort(ancestors, kind="stable")
        edges = ancestors[family].searchsorted(np.arange(len(old) + 1))
        lists = np.column_stack([old, edges[:-1], edges[1:], np.full(len(old), -1)])
        self._reassign(every, self._count, lists, family, centers, plain)
        return True

    def _run(self, function: Callable[[ndarray], None], items: ndarray, rows: int) -> None:
        work = rows * (30 + self._rows.n_features / 3)
        parts = np.array_split(items, min(len(items), len(threads.split(1 << 30, work, most=32))))
        threads.run(function, parts, self._rows.threads)

    def _describe(self, members: Members, listed: ndarray, turns: int) -> None:
        whole, draws = self._cells, self._rng.random(self._k)
        rows = int((whole.spans[listed, 1] - whole.spans[listed, 0]).sum())
        self._run(lambda some: cells.describe(members, whole, some, draws, turns), listed, rows)

    def _encoded(self, centers: ndarray) -> Codes:
        coded, exact = Codes.empty(*centers.shape), np.array(centers)
        exact.flags.writeable = False
        coded.fill(exact, Grid(np.zeros(centers.shape[1], np.float32), 1.0))
        return coded

    def _reassign(
        self,
        members: Members,
        count: int,
        groups: ndarray,
        listed: ndarray,
        centers: ndarray,
        bias: ndarray,
    ) -> None:
        """Let rows choose, as `cells.Candidates` describes; then order them by their new cells."""
        if len(groups) == 1:  # give the threads something to share
            edges = np.linspace(0, count, 17).astype(int)
            groups = np.column_stack([edges[:-1], edges[1:], groups[[0] * 16, 2:]])
        coded, d = self._encoded(centers), self._rows.n_features
        words = coded.values.view(np.int32)
        choice = Candidates(groups, listed.astype(np.int32), coded, words, bias.astype(np.float32))

        def reassign_some(some: ndarray) -> None:
            cells.reassign(members, choice, some, Panels.empty(1, d), np.empty(PANEL, np.float32))

        self._run(reassign_some, np.arange(len(groups)), count)
        sizes = np.bincount(members.labels[:count], minlength=len(centers))
        stops, order = sizes.cumsum(), members.order.copy()
        self._cells.spans[: len(centers), :2] = np.column_stack([stops - sizes, stops])
        cells.regroup(members, count, stops - sizes, order)
        members.order[:] = order

    def _neighbours(self, centers: ndarray) -> tuple[ndarray, ndarray]:
        """64 centres near each, itself among them, and their squared distances from it.

        Centres are dealt into 64 lanes, anew each time, and each lane gives its nearest. That
        needs no sorting, and a neighbour that one round misses is found in another.
        """
        k = len(centers)
        dealt = self._rng.permutation(k)
        coded = self._encoded(centers[dealt])
        panels = Panels.empty(k, self._rows.n_features).fill(coded)
        kept: ndarray = np.zeros((k, 2, PANEL), np.float32)
        kept[:, 0] = np.inf
        sixes = np.minimum(np.arange(k + -k % ROWS, dtype=np.int32), k - 1).reshape(-1, ROWS)
        self._run(
            lambda some: cells.near_centers(coded, panels, some.ravel(), kept), sixes, k * k // 128
        )
        slots: ndarray = kept[:, 1].astype(np.int32) * PANEL + np.arange(PANEL, dtype=np.int32)
        slots[np.arange(k), np.arange(k) % PANEL] = np.arange(k)
        places = dealt.argsort()
        return dealt.take(slots[places], mode="clip"), (kept[:, 0] + coded.squares[:, None])[places]

    def _relocate(
        self, centers: ndarray, sizes: ndarray, groups: ndarray, near: ndarray, gaps: ndarray
    ) -> ndarray:
        """Join cheap pairs, and halve clusters with the freed centres. Returns the new groups."""
        whole, everyone = self._cells, np.arange(self._k)
        mass = whole.mass[:, 0] + 1e-30
        losses = gaps / (1 / mass[:, None] + 1 / mass[near])
        losses[near == everyone[:, None]] = np.inf
        lanes = losses.argmin(axis=1)
        partners, losses = near[everyone, lanes], losses[everyone, lanes]
        splits = iter(np.argsort(-whole.gains, kind="stable").tolist())
        busy: set[int] = set()
        moves = []
        for freed in np.argsort(losses, kind="stable").tolist():
            pair = {freed, int(partners[freed])}
            if busy & pair:
                continue
            busy |= pair
            split = next((cell for cell in splits if cell not in busy), None)
            if split is None or whole.gains[split] <= max(losses[freed], 0):
                break
            busy.add(split)
            moves.append((freed, partners[freed], split))
        if not moves:
            return groups
        free, joined, halved = np.transpose(moves)
        share = (mass[free] / (mass[free] + mass[joined]))[:, None]
        centers[joined] = share * whole.means[free, 0] + (1 - share) * whole.means[joined, 0]
        centers[halved], centers[free] = whole.means[halved, 1], whole.means[halved, 2]
        start, stop, middle = whole.spans[halved].T
        sizes[joined] += sizes[free]
        sizes[halved], sizes[free] = middle - start, stop - middle
        groups[free, 2], groups[halved, 1] = joined, middle
        return np.concatenate([groups, np.column_stack([middle, stop, free])])
