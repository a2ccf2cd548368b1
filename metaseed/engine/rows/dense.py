"""What K-means asks of rows: nearest centres, distances, and results block by block."""

import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from time import perf_counter
from typing import Any

import numpy as np
from numpy import ndarray

from metaseed.engine import threads
from metaseed.engine.assign import distances
from metaseed.engine.jit.waiting import NotCompiled, without_compiling
from metaseed.engine.rows import int8_filter
from metaseed.engine.rows.blocks import Blocks, Outcome, Totals, frozen, sub_spans
from metaseed.engine.rows.tracking import LabelDiffTracker, Tracker
from metaseed.engine.rows.widening import UNCOMPILED

_PACKING_WORK = 1e5  # of packing the centres for a SIMD kernel, plus 2 for each of their values
_WORTH_COMPILING = 3e8  # scalar work of one request; compiling a SIMD kernel takes longer
_USUAL_PASSES = 5  # in one run of Lloyd's algorithm
_SHORT_BLOCK = 1 << 19  # values in a block for one thread
_LONG_BLOCK = 1 << 23  # values in a block that all threads share
_FAN_IN = 8  # partial results that are held before they are merged
_WORTH_TIMING = 0.01  # estimated seconds of an iteration, from which some rows are timed
SLOW_MACHINE = 2  # a slow machine's time, over the estimated work


class Rows(Blocks):
    """A dense array of any numeric type and layout, in memory, mapped or in a store.

    Other kinds of rows are subclasses.
    """

    @property
    def part_class(self) -> type["Rows"]:
        """The class that holds what `values` returns."""
        return type(self) if self.sparse else Rows

    def part(self, span: slice | ndarray, n_jobs: int = 1) -> "Rows":
        """Some rows in memory, with their weights, sizes and blank rows."""
        weights = None if self.weights is None else self.weights[span]
        return self.part_class(self.values(span), weights, n_jobs)._replace(
            sizes=None if self.sizes is None else frozen(self.sizes[span]),
            blank=self._blank_within(span) if len(self.blank) else self.blank,
            first_row=self.first_row + (span.start or 0) if isinstance(span, slice) else 0,
        )

    def _blank_within(self, span: slice | ndarray) -> ndarray:
        if isinstance(span, slice):
            start, stop, step = span.indices(self.n_rows)
            if step == 1:
                return self.blank[slice(*self.blank.searchsorted([start, stop]))] - start
            span = np.arange(start, stop, step)
        chosen = np.flatnonzero(span) if span.dtype == bool else span
        found = self.blank.take(self.blank.searchsorted(chosen), mode="clip")
        return np.flatnonzero(found == chosen)

    def labels_and_totals(self, centers: ndarray) -> tuple[Any, Totals]:
        """The partition by nearest centre."""
        labels = self.nearest(centers)
        return labels, self.measure(centers, labels) if self.local else self.partition(centers)

    def copy_for_user(self) -> Any:
        """All values, for code that may overwrite them. A mapped file is read-only, not copied."""
        if isinstance(self.X, np.memmap):
            return frozen(self.X)
        return np.array(self.block(slice(None)))

    def transformed(self, function: Callable[["Rows"], "Rows"]) -> "Rows":
        """`function(self)`, for a function that treats each row alone. Dask applies it lazily."""
        return function(self)

    def by_chunk(self, function: Callable[["Rows"], ndarray], dtype: Any, *width: int) -> Any:
        """`function(self)`, an array of shape (rows, *width). Dask applies it lazily."""
        return function(self)

    def reduce(
        self, function: Callable[["Rows"], Outcome], merge: Callable[[Sequence[Outcome]], Outcome]
    ) -> Outcome:
        """Map `function` over long parts, and merge the results a few at a time."""
        size, parts = max(64, _LONG_BLOCK // self.n_features), []
        for start in range(0, self.n_rows, size):
            parts.append(function(self.part(slice(start, start + size), self.threads)))
            if len(parts) == _FAN_IN:
                parts = [merge(parts)]
        return merge(parts)

    def per_block(self, function: Callable[["Rows"], Outcome], work: float) -> list[Outcome]:
        """Map `function` over short parts, in parallel. It takes `work` for each row."""
        return self._in_short_spans(lambda span: function(self.part(span)), work)

    def per_row(
        self, function: Callable[["Rows"], tuple[ndarray, ...]], work: float
    ) -> tuple[Any, ...]:
        """As `per_block`, but concatenates the arrays of per-row results that `function` gives."""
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
        size = max(64, _SHORT_BLOCK // (8 if self.sparse else max(self.n_features, 8)))
        spans = threads.split(self.n_rows, self.n_rows * work, most=4)
        return threads.run(function, [p for s in spans for p in sub_spans(s, size)], self.threads)

    def draw(self, size: int, rng: np.random.Generator) -> tuple["Rows", int]:
        """A uniform sample of up to `size` rows of positive weight, and the count of such rows."""
        count = self.n_rows if self.weights is None else int(np.count_nonzero(self.weights))
        whole = count <= size
        chosen = np.arange(count) if whole else np.sort(rng.choice(count, size, replace=False))
        if self.weights is not None and count < self.n_rows:
            chosen = _nonzero_at(self.weights, chosen)
        return self.part(chosen), count

    def pass_work(self, k: int) -> float:
        """Work per row of comparing it with k centres."""
        return int8_filter.pass_work(self, k)

    def iteration_work(self, k: int) -> float:
        """Work of a Lloyd iteration that skips no row: the assignment, and the clusters' sums."""
        return self.n_rows * (self.pass_work(k) + (0 if self.sparse else self.n_features / 2))

    @property
    def late_iteration_cost(self) -> int:
        """Relative cost of an iteration near convergence, when bounds skip most rows in memory."""
        return 1 if self.resident else 10

    def iteration_seconds(self, work: float, last_pass: float, k: int | None = None) -> float:
        """The expected time of an iteration of this `work`. Another pass just took `last_pass`.

        Give `k` for a Euclidean iteration: a long one is then timed on some of the rows.
        """
        estimate = work / 1e9 / self.threads
        if not self.local:
            return max(last_pass, estimate)
        if k is None or self.sparse or estimate < _WORTH_TIMING:
            return SLOW_MACHINE * estimate
        # Packing the centres takes as long as labelling several rows for each.
        count = max(self.n_rows // 32, min(self.n_rows // 8, 16 * k), 1)
        centers, began = self.block(slice(k)), perf_counter()
        self.part(slice(count), self.threads).partition(centers)
        return min((perf_counter() - began) * self.n_rows / count, 2 * SLOW_MACHINE * estimate)

    def tracker_bytes(self, k: int) -> int:
        """The memory that Lloyd's algorithm takes in this process, in proportion to the rows."""
        return int8_filter.tracker_bytes(self, k) if self.local else 0

    def tracker(self, centers: ndarray) -> Tracker:
        """What keeps each row's nearest centre up to date as the centres move from `centers`."""
        if self._is_tiny(len(centers), _USUAL_PASSES):
            return LabelDiffTracker(self, self.assign)
        return int8_filter.tracker_for(self, centers)

    def assign(self, centers: ndarray, labels: ndarray) -> None:
        """Write each row's nearest centre into `labels`."""
        k = len(centers)
        if self._is_tiny(k):
            self._assign_scalar(centers, labels, slice(0, self.n_rows))
        elif not self.is_request or self.n_rows * self._scalar_work(k) > _WORTH_COMPILING:
            int8_filter.assign_nearest(self, centers, labels)
        else:
            try:
                # Into a copy, as other threads may still write after NotCompiled.
                with without_compiling():
                    int8_filter.assign_nearest(self, centers, found := labels.copy())
                labels[:] = found
            except NotCompiled:
                self.map(partial(self._assign_scalar, centers, labels), self._scalar_work(k))

    def _assign_scalar(self, centers: ndarray, labels: ndarray, span: slice) -> None:
        """With one small scalar kernel, which serves rows of every type."""
        exact = frozen(np.ascontiguousarray(centers))
        for part in sub_spans(span, max(1, UNCOMPILED // self.n_features)):
            rows = frozen(np.asarray(self.block(part), float))
            if not distances.nearest(rows, exact, labels[part]):
                self.raise_not_finite()

    def _scalar_work(self, k: int) -> float:
        return k * (2 + self.n_features / 10) + self.n_features / 4

    def _is_tiny(self, k: int, passes: int = 1) -> bool:
        """Whether the scalar kernel would finish before the centres are packed for SIMD."""
        scalar = passes * self.n_rows * self._scalar_work(k)
        return bool(scalar < _PACKING_WORK + 2 * k * self.n_features)

    def distances(self, centers: ndarray) -> ndarray:
        """Euclidean distances, (n_rows, k); in float32 if both rows and centres are."""
        centers = np.array(centers, np.result_type(self.dtype, centers.dtype), order="C")
        panels = distances.as_panels(centers)
        out = np.empty((self.n_rows, len(centers)), centers.dtype)

        def fill_span(span: slice) -> bool:
            buffer = np.empty(panels.shape[2], panels.dtype)
            return distances.fill(self.block(span), centers, panels, buffer, out[span])

        if not all(self.map(fill_span, 3 + len(centers) + panels.nbytes / 300)):
            self.raise_not_finite()
        return out

    def nearest(self, centers: ndarray) -> ndarray:
        """Each row's nearest centre. A tie goes to the lower number."""
        labels = np.zeros(self.n_rows, np.int32)
        self.assign(centers, labels)
        labels[self.blank] = self.blank_label
        return labels

    def partition(self, centers: ndarray) -> Totals:
        """The totals of the partition by nearest centre, with no label kept."""
        added = partial(reduce, operator.add)
        return self.reduce(lambda block: block.labels_and_totals(centers)[1], added)

    def means(self, labels: ndarray, k: int) -> ndarray:
        """The mean of each cluster. An empty one gets the first row."""
        first = self._reference_points(self.first_rows(labels, k) % self.n_rows)
        return first + self.measure(first, labels).mean_offsets

    def sse(self, centers: ndarray) -> float:
        """The weighted sum of squared distances to the nearest centres."""
        labels, rows = self.nearest(centers), self.as_float32()
        exact = frozen(
            np.ascontiguousarray(centers, None if self._is_tiny(len(centers)) else float)
        )

        def sse_of_span(span: slice) -> float:
            return distances.sse(rows.block(span), self.block_weights(span), labels[span], exact)

        return float(sum(self.map(sse_of_span, 1.6 + self.n_features / 8)))

    def mean_variance(self) -> float:
        """The columns' mean variance, weights included."""
        first = 0 if self.weights is None else int(self.weights.argmax())
        totals = self._totals_about(self._reference_points(slice(first, first + 1)))
        weights = np.broadcast_to(totals.feature_weights, totals.offsets.shape)
        between = totals.offsets * totals.mean_offsets
        return float((totals.errors[0] - between.sum()) / weights.sum())

    def _reference_points(self, span: slice | ndarray) -> ndarray:
        """Rows from which to sum offsets, so that large values do not cancel. NaN becomes 0."""
        points = self.block(span)
        return np.where(np.isnan(points), 0, points)

    def _totals_about(self, point: ndarray) -> Totals:
        return self.measure(point, np.zeros(self.n_rows, np.int32))

    def first_rows(self, labels: ndarray | Callable[["Rows"], ndarray], k: int) -> ndarray:
        """Each cluster's first row of positive weight, or `n_rows` if it has none.

        `labels` may be a function of rows, which then sees no more of them than it must.
        """
        first = np.full(k, self.n_rows)
        start, stop = 0, 16 * k
        most = 1 + _LONG_BLOCK // (max(self.n_features, 8) if callable(labels) else 8)
        while start < self.n_rows and first.max() == self.n_rows:
            stop = min(stop, start + most, self.n_rows)
            rows = np.arange(start, stop)
            rows = rows if self.weights is None else rows[self.weights[start:stop] > 0]
            if len(rows):
                some = labels(self.part(rows, self.threads)) if callable(labels) else labels[rows]
                np.minimum.at(first, some, rows)
            start, stop = stop, 8 * stop
        return first


def _nonzero_at(weights: ndarray, ranks: ndarray, step: int = 1 << 20) -> ndarray:
    """`np.flatnonzero(weights)[ranks]` for ascending ranks, without an index for every row."""
    found, seen = [], 0
    for start in range(0, len(weights), step):
        rows = np.flatnonzero(weights[start : start + step])
        low, high = ranks.searchsorted([seen, seen + len(rows)])
        found.append(start + rows[ranks[low:high] - seen])
        seen += len(rows)
    return np.concatenate(found)
