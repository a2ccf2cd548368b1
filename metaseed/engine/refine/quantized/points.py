"""The rows as this search reads them: where they lie, if their type and layout allow."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from metaseed.engine import threads
from metaseed.engine.assign.quantization import Grid
from metaseed.engine.refine.quantized import cells
from metaseed.engine.refine.refiner import Unresolved
from metaseed.engine.rows.blocks import frozen
from metaseed.engine.rows.dense import Rows

WIDEST = 1 << 17  # features; up to here, a product of two codes fits 32 bits
_REACH = 2.0**32  # of scaled residuals: their squares then have room in float32 both ways
_LARGEST = 1e140  # an extent whose square leaves room for sums in float64
_READ_IN_PLACE = (np.float32, np.float64, np.uint8, np.int8)


def in_place(rows: Rows) -> bool:
    X = rows.X
    return isinstance(X, ndarray) and X.flags.c_contiguous and X.dtype in _READ_IN_PLACE


class Points(NamedTuple):
    rows: ndarray
    weights: ndarray  # these two as in `Members`
    factors: ndarray
    kept: ndarray  # the rows of positive weight
    box: ndarray  # (2, d): holds those rows
    grid: Grid  # its origin has the centres' type
    unit: float  # the SSE that an error of one stands for
    spherical: bool
    n_threads: int

    @classmethod
    def of(cls, rows: Rows, spherical: bool) -> "Points":
        """Raises `Unresolved` if values are not finite, or too large or small to square."""
        X = frozen(rows.X) if in_place(rows) else rows.block(slice(None))
        weights, kept, heaviest = np.empty(0, np.float32), np.arange(len(X), dtype=np.int32), 1.0
        if rows.weights is not None:
            kept, heaviest = kept[rows.weights > 0], float(rows.weights.max())
            if not heaviest:
                raise Unresolved
            weights = np.maximum(rows.weights / heaviest, 1e-20).astype(np.float32)
        dtype: Any = np.float64 if X.dtype == np.float64 else np.float32
        box, factors, limits = _box(X, kept, rows.threads), np.empty(0, dtype), np.finfo(dtype)
        if spherical and np.isfinite(box).all():
            box = np.outer([-1.0, 1.0], np.ones(rows.n_features))
            if in_place(rows) and not rows.in_kernel_layout:  # too many to copy at length 1
                factors = _inverse_lengths(rows, dtype)
        with np.errstate(all="ignore"):
            extent = float((box[1] - box[0]).max()) or 1.0
        least = max(float(limits.tiny) * _REACH, _REACH / _LARGEST)
        if not least < extent < min(float(limits.max) / 8, _LARGEST):
            raise Unresolved
        scale = 2.0 ** -math.frexp(extent / _REACH)[1]
        origin = Grid.around(rows.block(kept[:: 1 + len(kept) // 128]).astype(dtype)).origin
        grid, unit = Grid(origin, scale), heaviest / scale / scale
        return cls(X, weights, factors, kept, box, grid, unit, spherical, rows.threads)


def _box(X: ndarray, kept: ndarray, n_threads: int) -> ndarray:
    def box_of(span: slice) -> ndarray:
        box = X[kept[[span.start] * 2]]
        cells.widen_box(X, kept[span], *box)
        return box

    spans = threads.split(len(kept), len(kept) * (4 + X.shape[1] / 4), most=8)
    corners = np.concatenate(threads.run(box_of, spans, n_threads), dtype=float)
    return np.array([corners.min(axis=0), corners.max(axis=0)])


def _inverse_lengths(rows: Rows, dtype: Any) -> ndarray:
    def squares_of(span: slice) -> ndarray:
        return np.asarray(np.einsum("ij,ij->i", rows.X[span], rows.X[span], dtype=float))

    squares = np.concatenate(rows.map(squares_of, rows.n_features))
    squares[rows.blank] = 1
    limit = float(np.finfo(dtype).max) ** 0.9
    if not (1 / limit < squares.min() and squares.max() < limit):
        raise Unresolved
    return (1 / np.sqrt(squares)).astype(dtype)
