"""Keeping each row with its nearest centre, and each cluster's sums, while the centres move."""

from collections.abc import Callable
from typing import Protocol

import numpy as np
from numpy import ndarray

from metaseed.engine.kernels import dense
from metaseed.engine.rows.blocks import Blocks, Totals

# Writes each row's nearest centre into the labels, which are those of its last call.
Assigner = Callable[[ndarray, ndarray], None]
_NO_DRIFT, _NO_TABLE = np.empty(0, np.float32), np.empty((0, 0))


class Tracker(Protocol):
    @property
    def labels(self) -> ndarray: ...

    def follow(self, centers: ndarray) -> ndarray:
        """Reassign the rows; return the changes to the clusters, as `dense.tally` gives them."""

    def measure(self, centers: ndarray) -> Totals: ...

    def unsure(self) -> ndarray | None:
        """The rows that may tie between two centres, or None for all. Ask before `labels`."""


class Recount:
    """A tracker for any assigner: a second pass finds the rows whose labels have changed."""

    def __init__(self, rows: Blocks, assigner: Assigner) -> None:
        self._rows, self._assigner, self._passes = rows, assigner, 0
        self.labels = np.zeros(rows.n_rows, np.int32)
        self._counted = np.full(rows.n_rows, -1, np.int32)

    def follow(self, centers: ndarray) -> ndarray:
        self._assigner(centers, self.labels)
        self._passes += 1
        expected_moves = self._rows.n_rows // self._passes
        return self._rows.tally(self.labels, self._counted, len(centers), expected_moves)

    def measure(self, centers: ndarray) -> Totals:
        return self._rows.measure(centers, self.labels)

    def unsure(self) -> ndarray | None:
        return None


class DenseTracker:
    """A tracker on the dense kernel, in one pass and four bytes a row: see `dense.Bounds`."""

    def __init__(self, rows: Blocks, centers: ndarray) -> None:
        self._rows, self._centers = rows, dense.Centers.of(centers, rows.dtype)
        self._marks = np.empty(rows.n_rows, np.int32)
        self._label_bits, self._used = (1 << (len(centers) - 1).bit_length()) - 1, False

    @property
    def labels(self) -> ndarray:
        """The marks themselves, stripped of their margins."""
        self._marks &= self._label_bits
        return self._marks

    def follow(self, centers: ndarray) -> ndarray:
        rows, drift = self._rows, _NO_DRIFT
        if self._used:
            drift = drifts(self._centers.exact, centers, self._centers.scale)
            self._centers.moved_to(centers)
        bounds, self._used = dense.Bounds(drift, self._label_bits), True

        def assign_span(span: slice, table: ndarray) -> None:
            _assign(rows, span, self._centers, bounds, self._marks, table)

        return rows.add_up(assign_span, len(centers), rows.n_rows * rows.pass_work(len(centers)))

    def measure(self, centers: ndarray) -> Totals:
        return self._rows.measure(centers, self._marks, label_bits=self._label_bits)

    def unsure(self) -> ndarray | None:
        def without_margin(span: slice) -> ndarray:
            return span.start + np.flatnonzero(self._marks[span] <= self._label_bits)

        return np.concatenate(self._rows.map(without_margin, 0.3))

    def assign(self, centers: ndarray, labels: ndarray) -> None:
        """This tracker as an `Assigner`."""
        self.follow(centers)
        np.bitwise_and(self._marks, self._label_bits, out=labels)


def assign_once(rows: Blocks, centers: ndarray, labels: ndarray) -> None:
    """Nearest centres on the dense kernel, with nothing kept for another pass."""
    laid_out, plain = dense.Centers.of(centers, rows.dtype), dense.Bounds(_NO_DRIFT, -1)
    work = rows.pass_work(len(centers))
    rows.map(lambda span: _assign(rows, span, laid_out, plain, labels, _NO_TABLE), work)


def _assign(
    rows: Blocks,
    span: slice,
    centers: dense.Centers,
    bounds: dense.Bounds,
    marks: ndarray,
    table: ndarray,
) -> None:
    block, weights = rows.block(span), rows.block_weights(span)
    if not dense.assign(
        block, weights, centers, bounds, marks[span], table, dense.Scratch.of(block)
    ):
        rows.refuse_values()


def squared_shifts(old: ndarray, new: ndarray) -> ndarray:
    shift = np.subtract(new, old, dtype=np.float64)
    return np.einsum("ij,ij->i", shift, shift)


def drifts(old: ndarray, new: ndarray, scale: float) -> ndarray:
    """For each centre, its own move plus the longest of the others', times `scale`."""
    moves = np.sqrt(squared_shifts(old, new)) * (1.0001 * scale)
    leader = moves.argmax()
    drift, longest = (moves + moves[leader]).astype(np.float32), moves[leader]
    moves[leader] = 0
    drift[leader] = longest + moves.max()
    return drift
