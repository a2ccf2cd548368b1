"""Passes over CSR rows. The matrix is never changed, and never made dense as a whole."""

import math
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy import ndarray
from scipy.sparse import issparse

from metaseed.engine import threads
from metaseed.engine.assign import csr
from metaseed.engine.rows.blocks import Totals, frozen
from metaseed.engine.rows.dense import Rows
from metaseed.engine.rows.tracking import LabelDiffTracker, Tracker

_MIN_PARALLEL_ROWS = 2000  # fewer are done sooner than a second thread wakes


def is_wide(X: Any) -> bool:
    """Whether skipping the zeros pays for the loss of the dense kernels."""
    return bool(X.shape[1] > 32 + 4 * X.nnz / X.shape[0])


class SparseRows(Rows):
    """A canonical CSR matrix that is not wide: the dense kernels take it a few rows at a time."""

    @cached_property
    def matrix(self) -> csr.Matrix:
        return csr.as_matrix(self.X)

    def block(self, span: slice | ndarray) -> ndarray:
        chosen = np.arange(*span.indices(self.n_rows)) if isinstance(span, slice) else span
        block = np.zeros((len(chosen), self.n_features), self.dtype)
        csr.to_dense(self.matrix, np.array(chosen, np.int64), block)
        return frozen(block)

    def copy_for_user(self) -> Any:
        return self.X.astype(self.dtype)

    def first_not_finite(self) -> tuple[int, int, float] | None:
        finite = np.isfinite(self.matrix.values)
        if finite.all():
            return None
        row = int(np.searchsorted(self.matrix.starts, finite.argmin(), "right")) - 1
        values = self.block(slice(row, row + 1))[0]
        column = int(np.isfinite(values).argmin())
        return row, column, values[column]


class WideSparseRows(SparseRows):
    """A CSR matrix that is read as it is: a pass costs in proportion to the non-zeros."""

    sparse = True

    def check_range(self) -> None:
        """These kernels, unlike the dense ones, do not notice a value that is not finite."""
        values = self.matrix.values
        if not max(float(values.max(initial=0)), -float(values.min(initial=0))) < 1e150:
            self.raise_not_finite()

    def pass_work(self, k: int) -> float:
        return 10 + k + self.X.nnz / self.n_rows * csr.padded_width(k) / 16

    def _in_spans(self, function: Callable[[csr.Matrix, slice], None], k: int) -> None:
        spans = threads.split(self.n_rows, self.n_rows * self.pass_work(k))
        threads.run(lambda span: function(self.matrix.part(span), span), spans, self.threads)

    def _by_cluster(self, function: Callable, chosen: ndarray, labels: ndarray, k: int) -> None:
        """Call `function` with each cluster and its `chosen` rows: one centre stays in cache."""
        own, n_threads = labels[chosen], self.threads if len(chosen) > _MIN_PARALLEL_ROWS else 1
        order = chosen[own.astype(np.min_scalar_type(k)).argsort(kind="stable")]
        members = np.split(order, np.bincount(own, minlength=k).cumsum()[:-1])
        threads.run(lambda c: function(c, members[c]), range(k), n_threads)

    def _table(self, centers: csr.Centers, scale: float, dtype: Any) -> ndarray:
        """The centres, transposed for the kernels; empty if the rows are too few to repay that."""
        if self.X.nnz < self.n_features / 4:
            return np.empty((0, len(centers.exact)), dtype)
        return csr.as_table(centers.exact, scale, dtype)

    @property
    def values_per_row(self) -> float:
        return max(float(self.X.nnz / self.n_rows), 1)

    def tracker_bytes(self, k: int) -> int:
        return 24 * self.n_rows

    def tracker(self, centers: ndarray) -> Tracker:
        return LabelDiffTracker(self, self.assign)

    def assign(self, centers: ndarray, labels: ndarray) -> None:
        packed, k = csr.Centers.of(centers), len(centers)
        scale = 2.0 ** min(-math.frexp(packed.squares.max() ** 0.5)[1], 500)
        table = self._table(packed, scale, np.float32)

        def assign_span(matrix: csr.Matrix, span: slice) -> None:
            dots = np.zeros(csr.padded_width(k), np.float32)
            csr.assign(matrix, packed, table, scale, dots, labels[span])

        self._in_spans(assign_span, k)

    def distances(self, centers: ndarray) -> ndarray:
        packed, k = csr.Centers.of(centers), len(centers)
        table = self._table(packed, 1.0, np.float64)
        out = np.empty((self.n_rows, k), np.result_type(self.dtype, centers.dtype))

        def fill_span(matrix: csr.Matrix, span: slice) -> None:
            csr.fill_distances(matrix, packed, table, np.zeros(csr.padded_width(k)), out[span])

        self._in_spans(fill_span, k)
        return out

    def sum_changes(self, labels: ndarray, counted: ndarray, k: int, changed: int) -> ndarray:
        table = np.zeros((k, self.n_features + 2))
        weights, moved = self.block_weights(slice(None)), np.flatnonzero(labels != counted)

        def add(sign: int, c: int, members: ndarray) -> None:
            csr.add_rows(self.matrix, members, weights, sign, table[c])

        self._by_cluster(partial(add, 1), moved, labels, k)
        self._by_cluster(partial(add, -1), moved[counted[moved] >= 0], counted, k)
        counted[moved] = labels[moved]
        return table

    def _errors(
        self, centers: ndarray, labels: ndarray, costs: ndarray, offsets: ndarray | None
    ) -> ndarray:
        """Each cluster's SSE. Fills `costs` by row, and `offsets` if that is given."""
        packed, k = csr.Centers.of(centers), len(centers)
        weights = self.block_weights(slice(None))

        def measure_cluster(c: int, members: ndarray) -> None:
            csr.costs(self.matrix, members, packed, c, costs)
            if offsets is not None:
                stored, center = np.zeros(self.n_features + 1), packed.exact[c]
                csr.add_offsets(self.matrix, members, weights, center, stored, offsets[c])

        self._by_cluster(measure_cluster, np.arange(self.n_rows), labels, k)
        return np.bincount(labels, costs if self.weights is None else costs * weights, k)

    def measure(
        self, centers: ndarray, labels: ndarray, each: ndarray | None = None, label_mask: int = -1
    ) -> Totals:
        offsets, costs = np.zeros(centers.shape), np.empty(self.n_rows) if each is None else each
        errors = self._errors(centers, labels, costs, offsets)
        weights = np.bincount(labels, self.weights, len(centers)).astype(float)
        return Totals(offsets, weights, errors)

    def sse(self, centers: ndarray) -> float:
        errors = self._errors(centers, self.nearest(centers), np.empty(self.n_rows), None)
        return float(errors.sum())


def in_memory(values: Any, weights: ndarray | None = None, n_jobs: int = 1) -> Rows:
    """Rows around an array, or a canonical CSR matrix, that needs no checks."""
    return (WideSparseRows if issparse(values) else Rows)(values, weights, n_jobs)
