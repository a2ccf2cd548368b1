"""The rows as this search reads them: in place, if their type and layout allow."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from metaseed.engine import threads
from metaseed.engine.assign.quantization import Grid
from metaseed.engine.jit.compiling import kernel
from metaseed.engine.refine.refiner import Unresolved
from metaseed.engine.rows.blocks import frozen
from metaseed.engine.rows.dense import Rows
from metaseed.engine.rows.int8_filter import trimmed_mean

WIDEST = 1 << 17  # features; up to here, a product of two codes fits 32 bits
_SCALED_EXTENT = 2.0**32  # of scaled residuals: their squares then fit float32 both ways
_MAX_EXTENT = 1e140  # sums of its square still fit float64
_READ_IN_PLACE = (np.float32, np.float64, np.uint8, np.int8)


def in_place(rows: Rows) -> bool:
    X = rows.X
    return isinstance(X, ndarray) and X.flags.c_contiguous and X.dtype in _READ_IN_PLACE


class Points(NamedTuple):
    rows: ndarray
    weights: ndarray  # these two as in `GroupedRows`
    inverse_norms: ndarray
    kept: ndarray  # the rows of positive weight
    box: ndarray  # (2, d): their bounding box
    grid: Grid  # its origin has the centres' type
    sse_unit: float  # converts an SSE of scaled residuals and weights to the rows' units
    spherical: bool
    n_threads: int

    @classmethod
    def of(cls, rows: Rows, spherical: bool) -> "Points":
        """Raises `Unresolved` if values are not finite, or too large or small to square."""
        X = frozen(rows.X) if in_place(rows) else rows.block(slice(None))
        weights, kept, max_weight = np.empty(0, np.float32), np.arange(len(X), dtype=np.int32), 1.0
        if rows.weights is not None:
            kept, max_weight = kept[rows.weights > 0], float(rows.weights.max())
            if not max_weight:
                raise Unresolved
            weights = np.maximum(rows.weights / max_weight, 1e-20).astype(np.float32)
        dtype: Any = np.float64 if X.dtype == np.float64 else np.float32
        box, inverse_norms = _bounding_box(X, kept, rows.threads), np.empty(0, dtype)
        if spherical and np.isfinite(box).all():
            box = np.outer([-1.0, 1.0], np.ones(rows.n_features))
            if in_place(rows) and not rows.in_kernel_layout:  # too many to normalise in a copy
                inverse_norms = _inverse_norms(rows, dtype)
        with np.errstate(all="ignore"):
            extent = float((box[1] - box[0]).max()) or 1.0
        least = max(float(np.finfo(dtype).tiny) * _SCALED_EXTENT, _SCALED_EXTENT / _MAX_EXTENT)
        if not least < extent < min(float(np.finfo(dtype).max) / 8, _MAX_EXTENT):
            raise Unresolved
        scale = 2.0 ** -math.frexp(extent / _SCALED_EXTENT)[1]
        origin = trimmed_mean(rows.block(kept[:: 1 + len(kept) // 128]).astype(dtype), dtype)
        grid, sse_unit = Grid(origin, scale), max_weight / scale / scale
        return cls(X, weights, inverse_norms, kept, box, grid, sse_unit, spherical, rows.threads)


def _bounding_box(X: ndarray, kept: ndarray, n_threads: int) -> ndarray:
    def box_of(span: slice) -> ndarray:
        box = X[kept[[span.start] * 2]]
        _widen_box(X, kept[span], *box)
        return box

    spans = threads.split(len(kept), len(kept) * (4 + X.shape[1] / 4), most=8)
    corners = np.concatenate(threads.run(box_of, spans, n_threads), dtype=float)
    return np.array([corners.min(axis=0), corners.max(axis=0)])


@kernel
def _widen_box(rows: ndarray, listed: ndarray, lower: ndarray, upper: ndarray) -> None:
    """Make the box hold the listed rows. A NaN among them stays in `upper`."""
    for i in listed:
        for j in range(rows.shape[1]):
            value, low, high = rows[np.uint32(i), j], lower[j], upper[j]
            lower[j] = value if value < low else low
            upper[j] = value if (value > high) | (value != value) else high


def _inverse_norms(rows: Rows, dtype: Any) -> ndarray:
    def squares_of(span: slice) -> ndarray:
        return np.einsum("ij,ij->i", rows.X[span], rows.X[span], dtype=float)

    squares = np.concatenate(rows.map(squares_of, rows.n_features))
    squares[rows.blank] = 1
    limit = float(np.finfo(dtype).max) ** 0.9
    if not (1 / limit < squares.min() and squares.max() < limit):
        raise Unresolved
    return (1 / np.sqrt(squares)).astype(dtype)
