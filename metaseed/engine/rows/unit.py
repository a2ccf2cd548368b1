"""L2 normalisation of rows, however they are stored."""

from functools import cache
from typing import Any

import numpy as np
from numpy import ndarray
from scipy.sparse import issparse

from metaseed.engine.assign import csr
from metaseed.engine.jit.compiling import kernel
from metaseed.engine.rows.blocks import frozen
from metaseed.engine.rows.dense import Rows
from metaseed.engine.rows.mapped import MappedRows
from metaseed.engine.rows.widening import UNCOMPILED, widened

_LARGEST_COPY = 1 << 28  # bytes; the unit rows of a larger array are made as they are needed


class _LazyUnitRows(MappedRows):
    # A mapped file may not fit in memory, and its rows have the right directions as they are.
    copy_for_user = Rows.copy_for_user


def normalised(rows: Rows) -> Rows:
    """The rows at length 1. One of zeros has no direction, and is blank."""
    if issparse(rows.X):
        return _sparse_unit_rows(rows)
    return rows.as_float32().transformed(_dense_unit_rows)


def _dense_unit_rows(rows: Rows) -> Rows:
    _prepare_all_types()
    rows = rows.as_float32()  # again, for a Dask chunk
    if rows.n_rows * rows.n_features * rows.dtype.itemsize > _LARGEST_COPY:
        zeros = rows.map(lambda span: ~rows.block(span).any(axis=1), rows.n_features)
        on_demand = _LazyUnitRows(rows, lambda block: unit_rows(block)[0], rows.dtype)
        return on_demand.without(np.concatenate(zeros))
    unit = np.empty(rows.X.shape, rows.dtype)
    zeros = rows.map(lambda span: unit_rows(rows.block(span), unit[span])[1], rows.n_features)
    return Rows.like(rows, unit).without(np.concatenate(zeros))


@cache
def _prepare_all_types() -> None:
    """Compile now, and not when a service meets another type."""
    halves = np.ones((2, UNCOMPILED), np.float16)
    for dtype in np.float32, np.float64:
        unit_rows(widened(halves, np.dtype(dtype)))


def _sparse_unit_rows(rows: Rows) -> Rows:
    X: Any = rows.X
    starts, _, values = csr.as_matrix(X)
    unit, zeros = np.zeros_like(values), np.empty(rows.n_rows, bool)
    _normalise(values, starts, unit, zeros)
    scaled = type(X)((unit, X.indices, X.indptr), X.shape)
    return type(rows).like(rows, scaled).without(zeros)


def unit_rows(block: ndarray, out: ndarray | None = None) -> tuple[ndarray, ndarray]:
    """The rows of a float array at length 1, and which of them are zero."""
    out = np.empty(block.shape, block.dtype) if out is None else out
    blank, starts = np.empty(len(block), bool), np.arange(len(block) + 1) * block.shape[1]
    _normalise(frozen(block.ravel()), frozen(starts), out.ravel(), blank)
    return out, blank


def directions(points: ndarray) -> ndarray:
    """The points at length 1. Zeros get the direction of the first axis."""
    unit, zeros = unit_rows(points)
    unit[zeros, 0] = 1
    return unit


@kernel
def _normalise(values: ndarray, starts: ndarray, out: ndarray, blank: ndarray) -> None:
    """Scale each row to length 1. One that is not finite is copied, for a later pass to report."""
    for row in range(blank.shape[0]):
        source, unit = values[starts[row] : starts[row + 1]], out[starts[row] : starts[row + 1]]
        scale, square = 1.0, 0.0
        for j in range(source.shape[0]):
            square += np.float64(source[j]) * source[j]
        if not 1e-280 < square < 1e280:  # rescale, since the squares underflow or overflow
            scale, square = 2.0**-600 if square > 1 else 2.0**600, 0.0
            for j in range(source.shape[0]):
                unit[j] = source[j] * scale if source.itemsize == 8 else source[j]
            for j in range(source.shape[0]):
                square += np.float64(unit[j]) * unit[j]
            source = unit
        factor = 1 / np.sqrt(square) if 0 < square < np.inf else 1.0
        for j in range(source.shape[0]):
            unit[j] = source[j] * factor
        blank[row] = square == 0
