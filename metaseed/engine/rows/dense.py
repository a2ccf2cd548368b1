"""What K-means asks of rows: nearest centres, totals, distances and a summary."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy import ndarray
from scipy.sparse import issparse

from metaseed.engine import threads
from metaseed.engine.kernels import distances
from metaseed.engine.lloyd.loop import NearestCenter, Step
from metaseed.engine.reduce.summary import Summary, joined, summarise
from metaseed.engine.rows import screen
from metaseed.engine.rows.blocks import Blocks, Outcome, Totals, frozen, pieces
from metaseed.engine.rows.tracking import Tracker

_FEW_ROWS = 16  # laying the centres out for the tile kernel costs more than this many rows
_SHORT_BLOCK = 1 << 19  # values in a block for one thread
_LONG_BLOCK = 1 << 23  # values in a block that all threads share
_FAN_IN = 8


class Rows(Blocks):
    """A dense array of any numeric type and layout, in memory or mapped.

    Other kinds of rows are subclasses.
    """

    spherical = False  # whether rows and centres have length 1

    def part(self, span: slice | ndarray, n_jobs: int = 1) -> "Rows":
        weights = None if self.weights is None else self.weights[span]
        return in_memory(self.values(span), weights, n_jobs)

    def reduce(
        self, function: Callable[["Rows"], Outcome], merge: Callable[[Sequence[Outcome]], Outcome]
    ) -> Outcome:
        """Merge what `function` returns for long blocks, holding only a few results at once."""
        size, parts = max(64, _LONG_BLOCK // self.n_features), []
        for start in range(0, self.n_rows, size):
            block = self.part(slice(start, start + size), self.threads)
            block.first_row = start
            parts.append(function(block))
            if len(parts) == _FAN_IN:
                parts = [merge(parts)]
        return merge(parts)

    def per_block(self, function: Callable[["Rows"], Outcome], work: float) -> list[Outcome]:
        """What `function` returns for short blocks, at `work` a row and in parallel."""
        return self._in_short_spans(lambda span: function(self.part(span)), work)

    def per_row(
        self, function: Callable[["Rows"], tuple[ndarray, ...]], work: float
    ) -> tuple[Any, ...]:
        """As `per_block`, but joins the arrays that `function` returns, an entry a row."""
        first = function(self.part(slice(1)))
        if self.n_rows == 1:
            return first
        columns = tuple(np.empty((self.n_rows, *part.shape[1:]), part.dtype) for part in first)

        def fill(span: slice) -> None:
            for column, part in zip(columns, function(self.part(span)), strict=True):
                column[span] = part

        self._in_short_spans(fill, work)
        return columns

    def _in_short_spans(self, function: Callable[[slice], Outcome], work: float) -> list[Outcome]:
        size = max(64, _SHORT_BLOCK // (8 if self.sketched else max(self.n_features, 8)))
        spans = threads.split(self.n_rows, self.n_rows * work, most=4)
        return threads.run(function, [p for s in spans for p in pieces(s, size)], self.threads)

    def draw(self, size: int, rng: np.random.Generator) -> tuple["Rows", int]:
        """Up to `size` rows of positive weight, uniformly, and how many there were to draw from."""
        count = self.n_rows if self.weights is None else int(np.count_nonzero(self.weights))
        whole = count <= size
        chosen = np.arange(count) if whole else np.sort(rng.choice(count, size, replace=False))
        if self.weights is not None and count < self.n_rows:
            chosen = _nonzero_at(self.weights, chosen)
        return self.part(chosen), count

    def tracker(self, centers: ndarray) -> Tracker:
        """What follows the nearest centres as they move on from `centers`."""
        return screen.tracker_for(self, centers)

    def step(self, centers: ndarray) -> Step:
        """The assignment step for Lloyd's loop from `centers`."""
        return NearestCenter(self, centers)

    def assign(self, centers: ndarray, labels: ndarray) -> None:
        """Write each row's nearest centre into `labels`."""
        if self.n_rows <= _FEW_ROWS:
            exact = frozen(np.ascontiguousarray(centers))
            if not distances.nearest(self.block(slice(None)), exact, labels):
                self.refuse_values()
        else:
            screen.assign_nearest(self, centers, labels)

    def as_centers(self, points: ndarray) -> ndarray:
        """The nearest points that may serve as centres."""
        return points

    def relabel(self, labels: ndarray) -> None:
        """Once clusters are numbered, place the rows that are no nearer one than another."""

    def distances(self, centers: ndarray) -> ndarray:
        """(n_rows, k), in float32 if both rows and centres are."""
        centers = np.array(centers, np.result_type(self.dtype, centers.dtype), order="C")
        panels = distances.as_panels(centers)
        out = np.empty((self.n_rows, len(centers)), centers.dtype)

        def fill_span(span: slice) -> bool:
            spare = np.empty(panels.shape[2], panels.dtype)
            return distances.fill(self.block(span), centers, panels, spare, out[span])

        if not all(self.map(fill_span, 3 + len(centers) + panels.nbytes / 300)):
            self.refuse_values()
        return out

    def nearest(self, centers: ndarray) -> ndarray:
        labels = np.zeros(self.n_rows, np.int32)
        self.assign(centers, labels)
        return labels

    def sse(self, centers: ndarray) -> float:
        labels = self.nearest(centers)
        exact = frozen(np.ascontiguousarray(centers, float if self.n_rows > _FEW_ROWS else None))

        def sse_of_span(span: slice) -> float:
            return distances.sse(self.block(span), self.block_weights(span), labels[span], exact)

        return float(sum(self.map(sse_of_span, 1.6 + self.n_features / 8)))

    def mean_variance(self) -> float:
        """The columns' mean variance, weights included."""
        first = 0 if self.weights is None else int(self.weights.argmax())
        offsets, (mass,), (error,) = self._totals_about(self.block(slice(first, first + 1)))
        return float((error - (offsets**2).sum() / mass) / mass / self.n_features)

    def _totals_about(self, point: ndarray) -> Totals:
        return self.measure(point, np.zeros(self.n_rows, np.int32))

    def first_rows(self, labels: ndarray, k: int) -> ndarray:
        """Each cluster's first row of positive weight, or `n_rows` if it has none."""
        first = np.full(k, self.n_rows)
        start, stop = 0, 16 * k
        while start < self.n_rows and first.max() == self.n_rows:
            stop = min(stop, start + (1 << 20), self.n_rows)
            rows = np.arange(start, stop)
            rows = rows if self.weights is None else rows[self.weights[start:stop] > 0]
            np.minimum.at(first, labels[rows], rows)
            start, stop = stop, 8 * stop
        return first

    def search_features(self, k: int) -> int:
        """The dimensions of a summary for k clusters."""
        return int(self.n_features)

    def to_summary_space(self, centers: ndarray) -> ndarray:
        """`centers` in the coordinates of the last `summary`."""
        return centers

    def from_summary_space(self, centers: ndarray, polish: float = 0.0) -> ndarray:
        """Centres for these rows, from centres for the last `summary`.

        With `polish`, rows that a summary shows only in part first make up for what it hid,
        for as long as `lloyd` would go on with that `min_gain`.
        """
        return self.as_centers(centers)

    def summary(self, size: int, rng: np.random.Generator, k: int = 1) -> Summary:
        """At most about `size` weighted float64 points that stand for the rows of positive weight.

        A few more rows than that are returned as they are. Raises ValueError if any is not finite.
        Other kinds of rows may drop dimensions, keeping enough to tell `k` clusters apart.
        """
        if self.n_rows <= 2 * size:
            weights = np.ones(self.n_rows) if self.weights is None else self.weights
            kept = slice(None) if weights.all() else np.flatnonzero(weights)
            points = np.array(self.block(kept), np.float64)
            if not np.vdot(points, points) < 1e305:
                self.refuse_values()
            return Summary(points, weights[kept], 0.0)
        if not self.resident:
            return self._summary_by_blocks(size, rng)
        # Blocks are summarised apart, then their summaries likewise, so the cost is linear.
        count = max(self.n_rows // max(4 * size, 1 << 16), 2 if self.n_rows > 4 * size else 1)
        edges = [self.n_rows * i // count for i in range(count + 1)]
        tasks = list(zip(map(slice, edges, edges[1:]), rng.spawn(count), strict=True))

        def summarise_span(task: tuple[slice, np.random.Generator]) -> Summary:
            block = self.block(task[0])
            cells = _cells_for(len(block), self.n_rows, size)
            return summarise(block, self.block_weights(task[0]), cells, task[1])

        parts = joined(threads.run(summarise_span, tasks, self.threads))
        if not parts.residual < np.inf:
            self.refuse_values()
        return parts if count <= 2 else condensed([parts], size, rng, self.threads)

    def _summary_by_blocks(self, size: int, rng: np.random.Generator) -> Summary:
        """In memory that does not grow with the rows."""
        seed, n_rows = int(rng.integers(2**63)), self.n_rows
        n_jobs = self.threads if self.local else 1

        def summarise_block(block: Rows) -> Summary:
            cells = _cells_for(block.n_rows, n_rows, size)
            return block.summary(cells, np.random.default_rng([seed, block.first_row]))

        def merge(parts: Sequence[Summary]) -> Summary:
            return condensed(parts, size, np.random.default_rng(seed), n_jobs)

        return self.reduce(summarise_block, merge)


def _cells_for(block_rows: int, n_rows: int, size: int) -> int:
    """A block's share of a summary of `size` points, but no coarser than 16 rows a cell."""
    return min(size, max(64, block_rows // 16, -(-size * block_rows // n_rows)))


def in_memory(values: Any, weights: ndarray | None = None, n_jobs: int = 1) -> Rows:
    """Rows around an array, or a canonical CSR matrix, that needs no checks."""
    if not issparse(values):
        return Rows(values, weights, n_jobs)
    from metaseed.engine.rows.sparse import WideSparseRows

    return WideSparseRows(values, weights, n_jobs)


def condensed(
    parts: Sequence[Summary], size: int, rng: np.random.Generator, n_jobs: int
) -> Summary:
    """One summary of about `size` points, from several."""
    whole = joined(list(parts))
    if not len(whole.points):
        return whole
    merged = Rows(whole.points, whole.weights, n_jobs).summary(size, rng)
    return merged._replace(residual=merged.residual + whole.residual)


def _nonzero_at(weights: ndarray, ranks: ndarray, step: int = 1 << 20) -> ndarray:
    """`np.flatnonzero(weights)[ranks]` for ascending ranks, without an index for every row."""
    found, seen = [], 0
    for start in range(0, len(weights), step):
        rows = np.flatnonzero(weights[start : start + step])
        low, high = ranks.searchsorted([seen, seen + len(rows)])
        found.append(start + rows[ranks[low:high] - seen])
        seen += len(rows)
    return np.concatenate(found)
