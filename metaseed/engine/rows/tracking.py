"""Keeping each row with its nearest centre, and each cluster's sums, while the centres move."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
from numpy import ndarray

from metaseed.engine.assign import dense
from metaseed.engine.assign.bounds import (
    WIDTH,
    CenterLayout,
    ChunkBuffers,
    HamerlyBounds,
    label_mask,
)
from metaseed.engine.rows.blocks import Blocks, Totals, sub_spans
from metaseed.engine.threads import ScratchPool

# Writes each row's nearest centre into the labels, which are those of its last call.
Assigner = Callable[[ndarray, ndarray], None]
_COMPARED = 1 << 16  # labels at a time
_NO_DRIFT, _NO_TABLE = np.empty(0, np.float32), np.empty((0, 0))


class Tracker(Protocol):
    """The assignment step of Lloyd's algorithm, with what it keeps between iterations."""

    @property
    def labels(self) -> ndarray: ...

    def reassign(self, centers: ndarray) -> ndarray:
        """Reassign the rows, and return the change to each cluster.

        The columns are its d weighted sums; with missing values, the d weights behind those; its
        total weight; and its number of rows.
        """

    def measure(self, centers: ndarray) -> Totals: ...

    def possible_ties(self) -> ndarray | None:
        """The rows that may tie between two centres, or None for all. Ask before `labels`."""


class LabelDiffTracker:
    """A tracker for any assigner: a second pass finds the rows whose labels have changed."""

    def __init__(self, rows: Blocks, assigner: Assigner) -> None:
        self._rows, self._assigner, self._passes = rows, assigner, 0
        self.labels = np.zeros(rows.n_rows, np.int32)
        self._counted = np.full(rows.n_rows, -1, np.int32)

    def reassign(self, centers: ndarray) -> ndarray:
        self._assigner(centers, self.labels)
        self._passes += 1
        expected_moves = self._rows.n_rows // self._passes
        return self._rows.sum_changes(self.labels, self._counted, len(centers), expected_moves)

    def measure(self, centers: ndarray) -> Totals:
        return self._rows.measure(centers, self.labels)

    def possible_ties(self) -> ndarray | None:
        return None


def dense_work(k: int, d: int) -> float:
    """Rough nanoseconds of one core for one row."""
    return 4 + 0.17 * d + k * (d + 3) / (3 * WIDTH)


class DensePass:
    """The dense kernel, with the centres laid out for it."""

    _call_kernel: Any = staticmethod(dense.assign)

    def __init__(self, rows: Blocks, centers: ndarray) -> None:
        self.rows = rows.as_float32()
        self.centers = self._laid_out(centers)
        self.work = dense_work(*centers.shape)  # of one row
        self._scratch = ScratchPool[ChunkBuffers]()

    def _laid_out(self, centers: ndarray) -> CenterLayout:
        return CenterLayout.of(centers, sample_median(centers).astype(self.rows.dtype))

    def move_to(self, centers: ndarray) -> None:
        self.centers = self.centers.moved_to(centers)

    def assign(self, span: slice, bounds: HamerlyBounds, table: ndarray) -> None:
        """See `dense.assign`."""
        rows = self.rows
        args = rows.block(span), rows.block_weights(span), self.centers, bounds.part(span), table
        with self._scratch.borrow(ChunkBuffers.empty, rows.n_features) as chunk:
            if not self._call_kernel(*args, chunk):
                rows.raise_not_finite()

    def changes(self, bounds: HamerlyBounds, width: int = 0) -> ndarray:
        """Reassign all rows, as `Tracker.reassign` does. The kernel's table has `width` columns."""
        rows, k, work = self.rows, len(self.centers.exact), self.rows.n_rows * self.work
        width = width or rows.n_features + 2
        return rows.sum_tables(lambda span, table: self.assign(span, bounds, table), k, work, width)

    def label(self, labels: ndarray) -> None:
        """Write each row's nearest centre, and keep nothing for another pass."""
        plain = HamerlyBounds(labels, _NO_DRIFT, -1)
        self.rows.map(lambda span: self.assign(span, plain, _NO_TABLE), self.work)


class HamerlyTracker:
    """A tracker that skips rows by Hamerly's bounds, in four bytes a row: see `assign.bounds`."""

    def __init__(self, kernel: DensePass) -> None:
        self._rows, self._kernel, k = kernel.rows, kernel, len(kernel.centers.exact)
        self._packed = np.empty(self._rows.n_rows, np.int32)
        self._label_mask, self._used = label_mask(k), False

    @property
    def labels(self) -> ndarray:
        """Reading them erases the bounds."""
        self._packed &= self._label_mask
        return self._packed

    def reassign(self, centers: ndarray) -> ndarray:
        self._kernel.move_to(centers)
        drift, self._used = self._kernel.centers.drift if self._used else _NO_DRIFT, True
        return self._kernel.changes(HamerlyBounds(self._packed, drift, self._label_mask))

    def measure(self, centers: ndarray) -> Totals:
        return self._rows.measure(centers, self._packed, label_mask=self._label_mask)

    def possible_ties(self) -> ndarray | None:
        spans = sub_spans(slice(0, len(self._packed)), _COMPARED)
        return np.concatenate(
            [span.start + np.flatnonzero(self._packed[span] <= self._label_mask) for span in spans]
        )


def sample_median(points: ndarray, size: int = 32) -> ndarray:
    """The upper median in each feature, of up to `size` evenly spaced points."""
    sample = np.sort(points[:: 1 + len(points) // size], axis=0)
    return np.asarray(sample[len(sample) // 2])


def squared_shifts(old: ndarray, new: ndarray) -> ndarray:
    shift = np.subtract(new, old, dtype=np.float64)
    return np.einsum("ij,ij->i", shift, shift)
