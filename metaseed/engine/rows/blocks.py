"""The ways to go over rows, block by block. Threads, memory maps and Dask all drive these."""

import copy
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self, TypeVar

import numpy as np
from numpy import ndarray

from metaseed.engine import memory, threads

if TYPE_CHECKING:
    from metaseed.engine.rows.dense import Rows

Outcome = TypeVar("Outcome")
_LARGEST_COPY = 1 << 18  # values converted at a time, where the rows' layout is not the kernels'
_SHORT_BLOCK = 1 << 19  # values in a block for one thread
_LONG_BLOCK = 1 << 23  # values in a block that all threads share
_TABLE_VALUES = 1 << 21  # in all the tables of one pass, unless two are more
_FAN_IN = 8


def frozen(array: ndarray) -> ndarray:
    """A read-only view: kernels then compile once for writable and read-only input."""
    view = array.view(ndarray)
    view.flags.writeable = False
    return view


def refuse_mask(X: Any) -> None:
    """Converting a masked array would bring its hidden values back."""
    if isinstance(X, np.ma.MaskedArray) and np.ma.is_masked(X):
        raise ValueError("X has masked values; fill them in, or drop their rows.")


NO_WEIGHTS = frozen(np.empty(0))


class Blocks:
    """Rows and their optional weights, never changed and never copied whole."""

    sketched = False  # whether the rows are wide and sparse, so that a summary has its own axes
    local = True  # whether the rows lie in this process
    first_row = 0  # of a block, among all rows

    def __init__(self, X: Any, weights: ndarray | None = None, n_jobs: int | None = None) -> None:
        self.X = X
        self.weights = None if weights is None else frozen(np.ascontiguousarray(weights, float))
        self.n_rows, self.n_features = X.shape
        self.dtype = np.dtype(np.float32 if X.dtype == np.float32 else np.float64)
        self.threads = threads.thread_count(n_jobs)

    @property
    def resident(self) -> bool:
        """Whether the rows are at hand, and not on other machines or in a long file."""
        return self.local and memory.may_keep(self.X, self.n_rows * self.n_features)

    def reweighted(self, weights: ndarray) -> Self:
        """The same rows under other weights."""
        rows = copy.copy(self)
        is_long_mask = weights.dtype == bool and not memory.may_keep(self.X, 16 * self.n_rows)
        rows.weights = frozen(np.ascontiguousarray(weights, bool if is_long_mask else float))
        return rows

    def block(self, span: slice | ndarray) -> ndarray:
        """Some rows, as the dense kernels take them."""
        return frozen(np.ascontiguousarray(self.X[span], self.dtype))

    def block_weights(self, span: slice | ndarray) -> ndarray:
        if self.weights is None:
            return NO_WEIGHTS
        return frozen(self.weights[span].astype(float, copy=False))

    def map(self, function: Callable[[slice], Outcome], work_per_row: float) -> list[Outcome]:
        """Call `function` on consecutive spans of the rows, in parallel."""
        spans = threads.split(self.n_rows, self.n_rows * work_per_row)
        parts = [part for span in spans for part in _pieces(span, self.piece_size)]
        return threads.run(function, parts, self.threads)

    def add_up(self, function: Callable[[slice, ndarray], None], k: int, work: float) -> ndarray:
        """Sum the (k, d + 2) tables that `function` fills, in an order that threads don't alter."""

        def fill(span: slice) -> ndarray:
            table = np.zeros((k, self.n_features + 2))
            for part in _pieces(span, self.piece_size):
                function(part, table)
            return table

        most = min(self.n_rows // (16 * k), _TABLE_VALUES // (k * (self.n_features + 2)), 256)
        spans = threads.split(self.n_rows, work, most=most)
        first, *others = threads.run(fill, spans, self.threads)
        for table in others:
            first += table
        return first

    @cached_property
    def piece_size(self) -> int:
        """The most rows to ask `block` for in a pass."""
        X = self.X
        ready = isinstance(X, ndarray) and X.dtype == self.dtype and X.flags.c_contiguous
        return max(64, self.n_rows if ready else _LARGEST_COPY // self.n_features)

    def values(self, span: slice | ndarray = slice(None)) -> Any:
        """Rows in the coordinates that are clustered: dense, or CSR if they are wide and sparse."""
        return self.X[span] if self.sketched else self.block(span)

    def part(self, span: slice | ndarray, n_jobs: int = 1) -> "Rows":
        """Some rows and their weights, in memory."""
        raise NotImplementedError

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
        return threads.run(function, [p for s in spans for p in _pieces(s, size)], self.threads)

    def draw(self, size: int, rng: np.random.Generator) -> tuple["Rows", int]:
        """Up to `size` rows of positive weight, uniformly, and how many there were to draw from."""
        count = self.n_rows if self.weights is None else int(np.count_nonzero(self.weights))
        whole = count <= size
        chosen = np.arange(count) if whole else np.sort(rng.choice(count, size, replace=False))
        if self.weights is not None and count < self.n_rows:
            chosen = _nonzero_at(self.weights, chosen)
        return self.part(chosen), count


def _pieces(span: slice, size: int) -> list[slice]:
    return [slice(i, min(i + size, span.stop)) for i in range(span.start, span.stop, size)]


def _nonzero_at(weights: ndarray, ranks: ndarray, step: int = 1 << 20) -> ndarray:
    """`np.flatnonzero(weights)[ranks]` for ascending ranks, without an index for every row."""
    found, seen = [], 0
    for start in range(0, len(weights), step):
        rows = np.flatnonzero(weights[start : start + step])
        low, high = ranks.searchsorted([seen, seen + len(rows)])
        found.append(start + rows[ranks[low:high] - seen])
        seen += len(rows)
    return np.concatenate(found)
