"""The data of a fit, read block by block, and the passes that need no nearest centre.

A pass reads every row once. Its work is an estimate, in nanoseconds of one core, which decides
how the rows are divided among threads. A span is a slice of rows, or an array of their indices.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NoReturn, Self, TypeVar

import numpy as np
from numpy import ndarray

from metaseed.engine import memory, threads
from metaseed.engine.assign import dense
from metaseed.engine.rows.widening import fits_float32, widened

Outcome = TypeVar("Outcome")
_LARGEST_COPY = 1 << 18  # values converted at a time, where the rows' layout is not the kernels'
_TABLE_VALUES = 1 << 21  # in all per-thread tables of one pass; there are at least two
_CARRIED = "weights", "sizes", "blank", "first_row", "is_request"
_MISSING_HINT = (
    ' KMeans and RobustKMeans take missing values with missing="ignore", if X is dense and the'
    " metric is Euclidean."
)


def frozen(array: ndarray) -> ndarray:
    """A read-only view: kernels then compile once for writable and read-only input."""
    view = array.view(ndarray)
    view.flags.writeable = False
    return view


def check_not_masked(X: Any) -> None:
    """Converting a masked array would bring its hidden values back."""
    if isinstance(X, np.ma.MaskedArray) and np.ma.is_masked(X):
        raise ValueError(
            'X has masked values; drop their rows, or pass X.filled(np.nan) with missing="ignore".'
        )


NO_WEIGHTS = frozen(np.empty(0))
_NO_VALUES = np.empty(0)


@dataclass(frozen=True, slots=True)
class Totals:
    """A partition measured against its centres, in float64."""

    offsets: ndarray  # (k, d): weighted sum of row minus centre
    mass: ndarray  # (k,): total weight
    errors: ndarray  # (k,): SSE
    observed: ndarray | None = None  # (k, d): weight of the rows with the feature; None if all

    @property
    def feature_weights(self) -> ndarray:
        """The weight behind each entry of `offsets`, in a shape that broadcasts against it."""
        return self.mass[:, None] if self.observed is None else self.observed

    @property
    def mean_offsets(self) -> ndarray:
        """Each cluster's mean minus its centre; 0 where no row has the feature."""
        return self.offsets / np.where(self.feature_weights > 0, self.feature_weights, 1)

    def __add__(self, other: "Totals") -> "Totals":
        complete = self.observed is None and other.observed is None
        return Totals(
            self.offsets + other.offsets,
            self.mass + other.mass,
            self.errors + other.errors,
            None if complete else self.feature_weights + other.feature_weights,
        )


class Blocks:
    """Rows and their optional weights. They are immutable, and never copied whole.

    A method that would change them returns new rows, which share the arrays.
    """

    sparse = False  # whether passes read CSR as it is, because the rows are wide and mostly zero
    local = True  # whether the rows lie in this process
    blank_label: ClassVar[int] = 0  # what `nearest` gives a blank row

    X: Any  # as stored: of any numeric type and layout
    weights: ndarray | None
    n_rows: int
    n_features: int
    dtype: np.dtype  # of the blocks
    threads: int
    sizes: Any = None  # what each row counts toward size limits, if not 1
    # Ascending indices of the blank rows, which have weight 0 because they have nothing to cluster:
    # all values are missing or, under cosine distance, zero.
    blank: ndarray = np.empty(0, int)
    first_row = 0  # of a part, among all rows
    is_request: bool  # whether they are for a prediction, which should not wait for the compiler

    def __init__(
        self,
        X: Any,
        weights: ndarray | None = None,
        n_jobs: int | None = None,
        *,
        is_request: bool = False,
    ) -> None:
        vars(self).update(
            X=X,
            weights=None if weights is None else frozen(np.ascontiguousarray(weights, float)),
            n_rows=X.shape[0],
            n_features=X.shape[1],
            dtype=np.dtype(np.float32 if X.dtype == np.float32 else np.float64),
            threads=threads.thread_count(n_jobs),
            is_request=is_request,
        )

    def __setattr__(self, name: str, value: Any) -> None:
        """A subclass's constructor may add attributes. Nothing may change one."""
        if hasattr(self, name):
            raise AttributeError(f"Rows are immutable: derive new ones to change {name!r}.")
        vars(self)[name] = value

    @classmethod
    def like(cls, rows: "Blocks", X: Any = None) -> Self:
        """`rows` as this class, with the values X if given. All else is carried along."""
        new = cls(rows.X if X is None else X, None, rows.threads)
        new._carry_from(rows)
        return new

    def _carry_from(self, rows: "Blocks") -> None:
        """For constructors: take over all that describes the rows, other than their values."""
        vars(self).update({name: getattr(rows, name) for name in _CARRIED})

    def _replace(self, **changes: Any) -> Self:
        new = object.__new__(type(self))
        vars(new).update(vars(self), **changes)
        return new

    @property
    def resident(self) -> bool:
        """Whether the rows are in this process's memory, or in a file small enough to be."""
        return self.may_copy(self.n_rows * self.n_features)

    def may_copy(self, n_bytes: float) -> bool:
        """Whether this process may hold something of this size that is made from all rows."""
        return self.local and memory.may_keep(self.X, n_bytes)

    @property
    def n_local_rows(self) -> int:
        """The number of rows whose labels and other per-row results this process holds."""
        return self.n_rows if self.local else 0

    def working_bytes(self, n_bytes: float) -> float:
        """This process's memory for a task that takes `n_bytes` if it sees all rows at once."""
        return n_bytes if self.resident else memory.SPARE / 2 * self.local

    @property
    def values_per_row(self) -> float:
        """The mean number of values that `values` holds for a row."""
        return self.n_features

    def rows_per_part(self, n_values: int) -> int:
        """How many rows make a `part` of about this many values."""
        return 1 + int(n_values / self.values_per_row)

    def with_sizes(self, sizes: ndarray | None) -> Self:
        """The same rows, each counting this much toward size limits."""
        return self._replace(sizes=sizes)

    def with_threads(self, n_jobs: int | None) -> Self:
        return self._replace(threads=threads.thread_count(n_jobs))

    def reweighted(self, weights: ndarray) -> Self:
        """The same rows under other weights."""
        if len(self.blank):
            weights = weights.copy()
            weights[self.blank] = 0
        is_long_mask = weights.dtype == bool and not memory.may_keep(self.X, 16 * self.n_rows)
        weights = np.ascontiguousarray(weights, bool if is_long_mask else float)
        return self._replace(weights=frozen(weights))

    def as_float32(self) -> Self:
        """The same rows with blocks of float32, if that holds them exactly.

        Small types give float64 results, as in scikit-learn, but passes need not read them so.
        """
        if self.dtype == np.float32 or not fits_float32(self.X.dtype):
            return self
        return self._replace(dtype=np.dtype(np.float32))

    def without(self, blank: ndarray) -> Self:
        """The same rows, of which those in this mask are blank."""
        if not blank.any():
            return self
        rows = self.reweighted(~blank if self.weights is None else self.weights * ~blank)
        return rows._replace(blank=np.flatnonzero(blank))

    def weight_range(self) -> tuple[float, float]:
        """The least and the greatest weight."""
        return (1.0, 1.0) if self.weights is None else (self.weights.min(), self.weights.max())

    def block(self, span: slice | ndarray) -> ndarray:
        """Some rows as the dense kernels take them: C-ordered, read-only and of `dtype`."""
        return frozen(widened(self.X[span], self.dtype))

    def weights_or_ones(self) -> ndarray:
        return np.ones(self.n_rows) if self.weights is None else self.weights

    def block_weights(self, span: slice | ndarray) -> ndarray:
        if self.weights is None:
            return NO_WEIGHTS
        return frozen(self.weights[span].astype(float, copy=False))

    def map(self, function: Callable[[slice], Outcome], work_per_row: float) -> list[Outcome]:
        """Call `function` on consecutive spans of the rows, in parallel."""
        spans = threads.split(self.n_rows, self.n_rows * work_per_row)
        parts = [part for span in spans for part in sub_spans(span, self.block_rows)]
        return threads.run(function, parts, self.threads)

    def sum_tables(
        self, function: Callable[[slice, ndarray], None], k: int, work: float, *entry: int
    ) -> ndarray:
        """Sum the tables that `function` fills for spans, in an order that threads don't alter.

        A table has an array of shape `entry` for each cluster; by default, of d + 2 values.
        """
        shape = k, *(entry or [self.n_features + 2])

        def fill(span: slice) -> ndarray:
            table = np.zeros(shape)
            for part in sub_spans(span, self.block_rows):
                function(part, table)
            return table

        most = min(self.n_rows // (16 * k), _TABLE_VALUES // math.prod(shape), 256)
        spans = threads.split(self.n_rows, work, most=most)
        if len(spans) == 1:  # saves small fits some fixed cost
            return fill(spans[0])
        return threads.summed(fill, spans, self.threads, most)

    @cached_property
    def in_kernel_layout(self) -> bool:
        """Whether `block` returns a view, not a copy."""
        return (
            isinstance(self.X, ndarray) and self.X.dtype == self.dtype and self.X.flags.c_contiguous
        )

    @cached_property
    def block_rows(self) -> int:
        """The most rows to ask `block` for in a pass."""
        return max(64, self.n_rows if self.in_kernel_layout else _LARGEST_COPY // self.n_features)

    def values(self, span: slice | ndarray = slice(None)) -> Any:
        """Rows in the coordinates that are clustered: dense, or CSR if they are wide and sparse."""
        return self.X[span] if self.sparse else self.block(span)

    def sum_changes(self, labels: ndarray, counted: ndarray, k: int, changed: int) -> ndarray:
        """Changes to the clusters' sums, for about `changed` new labels. See `move_row`."""
        rows = self.as_float32()

        def sum_span(span: slice, table: ndarray) -> None:
            weights = self.block_weights(span)
            dense.sum_changes(rows.block(span), weights, labels[span], counted[span], table)

        return self.sum_tables(sum_span, k, self.n_rows / 2 + changed * (10 + self.n_features / 2))

    def measure(
        self, centers: ndarray, labels: ndarray, out: ndarray | None = None, label_mask: int = -1
    ) -> Totals:
        """Totals of a partition. `out`, if given, receives every row's squared distance."""
        table = self._measured(dense.measure, self.n_features + 2, centers, labels, out, label_mask)
        return Totals(table[:, :-2], table[:, -2], table[:, -1])

    def _measured(
        self, kernel: Any, width: int, centers: ndarray, labels: ndarray, out: Any, label_mask: int
    ) -> ndarray:
        """The table, `width` columns wide, that a kernel like `dense.measure` fills."""
        rows, exact = self.as_float32(), np.array(centers, np.float64, order="C")

        def measure_span(span: slice, table: ndarray) -> None:
            own = labels[span].astype(np.int32, copy=False)  # one type, so one compilation
            squares = _NO_VALUES if out is None else out[span]
            weights = self.block_weights(span)
            kernel(rows.block(span), weights, own, label_mask, exact, table, squares)

        work = self.n_rows * (3 + (width - 2) / 3)
        return self.sum_tables(measure_span, len(centers), work, width)

    def raise_not_finite(self) -> NoReturn:
        """Raise the ValueError that explains why a pass met a distance that is not finite."""
        self.check_finite()
        raise ValueError("X holds values so large that their squares overflow float64.")

    def check_finite(self) -> None:
        """Raise ValueError, naming the first row and column that holds NaN or infinity."""
        if found := self.first_not_finite():
            row, column, value = self.first_row + found[0], *found[1:]
            name, hint = ("NaN", _MISSING_HINT) if np.isnan(value) else ("infinity", "")
            raise ValueError(f"Input X contains {name}, first at row {row}, column {column}.{hint}")

    def first_not_finite(self) -> tuple[int, int, float] | None:
        """The row, column and value of the first NaN or infinity."""

        def search_span(span: slice) -> tuple[int, int, float] | None:
            block = self.block(span)
            finite = np.isfinite(block)
            if finite.all():
                return None
            row, column = divmod(int(finite.argmin()), self.n_features)
            return span.start + row, column, block[row, column]

        return next(filter(None, self.map(search_span, self.n_features / 3)), None)


def sub_spans(span: slice, size: int) -> list[slice]:
    """Cut a slice into consecutive ones of at most `size` rows."""
    return [slice(i, min(i + size, span.stop)) for i in range(span.start, span.stop, size)]
