"""Validation of Dask arrays and frames. Rows are read only if their number is unknown."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy import ndarray
from sklearn.utils.validation import validate_data

try:
    import dask.array as da
    import pandas as pd
except ImportError as error:
    raise ImportError(
        'Dask input needs the dask extra: in metaseed\'s folder, pip install ".[dask]"'
    ) from error

from metaseed.engine.rows.distributed import DaskRows
from metaseed.engine.rows.widening import holds_numbers


def dask_rows(
    X: Any, sample_weight: Any, n_jobs: int | None, estimator: Any, reset: bool
) -> DaskRows:
    """`validation.as_rows`, for a Dask collection."""
    if getattr(X, "ndim", None) != 2:
        raise ValueError("X must be a Dask array or frame of two dimensions: rows and features.")
    header = X._meta if hasattr(X, "columns") else None
    if header is not None and hasattr(sample_weight, "to_dask_array"):
        # Computed apart, a shuffled frame and its weights could come in two orders.
        both = _numbers(X, sample_weight)
        X, sample_weight = both[:, :-1].astype(_precision(X)), both[:, -1]
    elif header is not None:
        X = _numbers(X)
    X = _with_known_chunks(X)
    if not X.size:
        raise ValueError(f"X has shape {X.shape}, but needs at least one row and one feature.")
    if not holds_numbers(X.dtype):
        raise ValueError(f"X must hold real numbers, not {X.dtype}.")
    if estimator is not None:
        header = np.empty((0, X.shape[1])) if header is None else header
        validate_data(estimator, header, reset=reset, skip_check_array=True)
    weights = None if sample_weight is None else _weight_array(sample_weight, X)
    return DaskRows(X.rechunk({1: -1}), weights, n_jobs)


def by_partition(frame: Any, function: Callable[[Any], ndarray]) -> Any:
    """`function`'s values for the frame's rows, as a lazy series or frame with the same index.

    Dask may order the rows anew each time that it computes them, and an array would not follow.
    """
    header = frame._meta
    zeros = type(header)(np.zeros((1, header.shape[1]), _precision(frame)), columns=header.columns)
    like = np.asarray(function(zeros))[:0]

    def indexed(part: Any) -> Any:
        values = np.asarray(function(part.astype(zeros.dtypes))) if len(part) else like
        return (pd.Series if like.ndim == 1 else pd.DataFrame)(values, index=part.index)

    return frame.map_partitions(indexed, meta=indexed(header))


def _precision(frame: Any) -> type:
    return np.float32 if all(dtype == np.float32 for dtype in frame.dtypes) else np.float64


def _numbers(frame: Any, weights: Any = None) -> Any:
    for name, dtype in frame.dtypes.items():
        if dtype.kind not in "fiub":
            raise ValueError(f"Column {name!r} of X must hold real numbers, not {dtype}.")
    if weights is None:
        return _as_array(frame.astype(_precision(frame)))
    return _as_array(frame.astype(float).assign(_metaseed_weight=weights))


def _as_array(frame: Any) -> Any:
    """The chunks are measured on the array: Dask's optimizer may fuse a frame's partitions."""
    return _with_known_chunks(frame.to_dask_array())


def _with_known_chunks(array: Any) -> Any:
    return array.copy().compute_chunk_sizes() if np.isnan(array.shape).any() else array


def _weight_array(weights: Any, X: Any) -> Any:
    if np.isscalar(weights):
        weights = da.full(len(X), weights, chunks=X.chunks[:1])
    elif hasattr(weights, "to_dask_array"):
        weights = _as_array(weights.astype(float))
    elif not isinstance(weights, da.Array):
        weights = np.asarray(weights)
    weights = _with_known_chunks(da.asarray(weights)).astype(float)
    if weights.shape != X.shape[:1]:
        raise ValueError(f"sample_weight.shape == {weights.shape}, expected {X.shape[:1]}!")
    return weights.rechunk(X.chunks[:1])
