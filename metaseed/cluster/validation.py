"""Validation and conversion of the data, done once, where it enters."""

import math
import sys
from numbers import Integral, Number
from typing import Any

import numpy as np
from numpy import ndarray
from scipy.sparse import issparse
from sklearn.utils.validation import check_array, validate_data

from metaseed.engine import memory, threads
from metaseed.engine.assign import csr
from metaseed.engine.geometry.euclidean import Geometry
from metaseed.engine.rows import sparse
from metaseed.engine.rows.blocks import check_not_masked
from metaseed.engine.rows.dense import Rows
from metaseed.engine.rows.widening import fits_float32, holds_numbers
from metaseed.engine.stores import StoredArray, is_store

_LARGEST_CONVERSION = 1 << 25  # values; larger arrays are converted block by block, in each pass
_SCAN_PER_ROW = 1 << 13  # centres' values; to check more for NaN would slow a small prediction
# Arrays of these types stay as they are. Anything else, numbers as text too, becomes the first.
_KEPT_TYPES = [np.dtype(code) for code in "dfe?" + np.typecodes["AllInteger"]]


def as_rows(
    X: Any,
    sample_weight: Any,
    n_jobs: int | None,
    estimator: Any = None,
    reset: bool = True,
    geometry: Geometry | None = None,
    *,
    allow_zero_weights: bool = False,
) -> Rows:
    """Validate and convert X and its weights, then take the geometry's view of them.

    With `estimator`, record X's columns or, without `reset`, check them. NaN and infinity are left
    to the first pass over the rows, which finds them at no cost.
    """
    centers = None if reset else getattr(estimator, "cluster_centers_", None)
    if is_lazy(X):
        from metaseed.cluster.distributed import dask_rows

        rows: Rows = dask_rows(X, sample_weight, n_jobs, estimator, reset)
    else:
        X = _local_values(X, n_jobs, estimator, reset)
        weights = None if sample_weight is None else _weight_array(sample_weight, X.shape[0])
        rows = _rows_class(X)(X, weights, n_jobs, is_request=centers is not None)
    if rows.weights is not None:
        _check_weight_values(rows, allow_zero_weights)
    # Scaling to unit length copies the rows anyway, in the kernels' layout.
    if reset and type(rows) is Rows and not (geometry and geometry.spherical):
        rows = _converted(rows, keep_small_types=estimator is not None)
    rows = geometry.view(rows) if geometry else rows
    if isinstance(rows, sparse.WideSparseRows):
        rows.check_range()
    if geometry and reset and len(rows.blank) and not np.any(rows.weights):
        raise ValueError(geometry.all_blank)
    if centers is not None:
        check_centers(np.asarray(centers), rows)
    return rows


def is_lazy(X: Any) -> bool:
    """Whether X is a Dask array or frame."""
    return hasattr(X, "__dask_graph__") and hasattr(X, "npartitions")


def is_lazy_frame(X: Any) -> bool:
    return is_lazy(X) and hasattr(X, "columns")


def check_centers(centers: ndarray, rows: Rows) -> None:
    """The kernels trust the centres' width and values, and users may edit both."""
    if centers.shape[1:] != (d := rows.n_features,):
        raise ValueError(f"X has {d} features, but cluster_centers_ has shape {centers.shape}.")
    # argmax finds any NaN, and allocates nothing.
    if centers.size <= _SCAN_PER_ROW * rows.n_rows and math.isnan(centers.item(centers.argmax())):
        raise ValueError("cluster_centers_ contains NaN.")


def _local_values(X: Any, n_jobs: int | None, estimator: Any, reset: bool) -> Any:
    """X as an array, a `StoredArray` or a canonical CSR matrix."""
    if _needs_no_checks(X, estimator, reset):
        if estimator is not None and reset:
            estimator.n_features_in_ = X.shape[1]
        return X
    if is_store(X) and holds_numbers(X.dtype) and 0 not in X.shape:
        X = StoredArray(X, threads.thread_count(n_jobs))
        if estimator is not None:
            validate_data(estimator, X, reset=reset, skip_check_array=True)
        return X
    X = _checked_array(X, estimator, reset)
    return _canonical(X) if issparse(X) else X


def _rows_class(X: Any) -> type[Rows]:
    if isinstance(X, (ndarray, StoredArray)):
        return Rows
    return sparse.WideSparseRows if sparse.is_wide(X) else sparse.SparseRows


def _checked_array(X: Any, estimator: Any, reset: bool) -> Any:
    """Apply scikit-learn's checks, and name the column of a frame that fails them."""
    check_not_masked(X)
    types = _KEPT_TYPES + ([X.dtype] if fits_float32(getattr(X, "dtype", None)) else [])
    polars = sys.modules.get("polars")
    if polars and isinstance(X, polars.DataFrame) and set(X.dtypes) == {polars.Float32}:
        types = [np.dtype(np.float32)]  # scikit-learn does not see these types
    options = {"accept_sparse": "csr", "dtype": types, "ensure_all_finite": False}
    try:
        if estimator is None:
            return check_array(X, **options)
        return validate_data(estimator, X, reset=reset, **options)
    except (TypeError, ValueError) as error:
        if hasattr(X, "collect"):
            raise TypeError("X is a lazy frame; pass X.collect().") from error
        for name in getattr(X, "columns", ()):
            if not _are_numbers(np.asarray(X[name])):
                kind = TypeError if isinstance(error, TypeError) else ValueError
                raise kind(
                    f"Not every value of column {name!r} is a number; convert it, or leave it out."
                ) from error
        raise


def _are_numbers(column: ndarray) -> bool:
    try:
        column.astype(float)
    except (TypeError, ValueError):
        return False
    return column.dtype.kind not in "mM"


def _needs_no_checks(X: Any, estimator: Any, reset: bool) -> bool:
    """Whether scikit-learn's checks, which outlast a small prediction, would pass X as it is."""
    return (
        type(X) in (ndarray, np.memmap)
        and X.ndim == 2
        and X.size > 0
        and holds_numbers(X.dtype)
        and not hasattr(estimator, "feature_names_in_")
        and (reset or getattr(estimator, "n_features_in_", None) == X.shape[1])
    )


def _canonical(X: Any) -> Any:
    """X with no entry stored twice. The kernels trust its indices, so those are checked."""
    X = type(X)((X.data, X.indices, X.indptr), X.shape)  # scipy's checks rebind these
    try:
        X.check_format()
    except ValueError as error:
        raise ValueError(f"X is a sparse matrix with broken indices: {error}.") from None
    if not X.has_canonical_format and csr.has_duplicates(csr.as_matrix(X), np.full(X.shape[1], -1)):
        X = X.copy()
        X.sum_duplicates()
    return X


def _converted(rows: Rows, keep_small_types: bool) -> Rows:
    """Copy the rows into the kernels' layout, unless they are many or in a file.

    Small types are better widened block by block, except where users' code gets to see `rows.X`.
    """
    X = rows.X
    if rows.in_kernel_layout or memory.is_mapped(X) or X.size > _LARGEST_CONVERSION:
        return rows
    dtype = X.dtype if keep_small_types and fits_float32(X.dtype) else rows.dtype
    return Rows.like(rows, np.ascontiguousarray(X, dtype))


def _weight_array(weights: Any, n_rows: int) -> ndarray:
    if isinstance(weights, Number):
        return np.full(n_rows, weights, float)
    weights = check_array(weights, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
    if weights.ndim != 1:
        raise ValueError(f"Sample weights must be 1D array or scalar, got {weights.ndim}D array.")
    if len(weights) != n_rows:
        raise ValueError(f"sample_weight.shape == {weights.shape}, expected {(n_rows,)}!")
    return weights


def _check_weight_values(rows: Rows, allow_zero: bool) -> None:
    weights: Any = rows.weights
    least, most = rows.weight_range()
    if not -np.inf < least <= most < np.inf:
        raise ValueError(f"sample_weight must be finite, not {least if least < 0 else most}.")
    if least < 0:
        row = int((weights < 0).argmax())
        raise ValueError(f"sample_weight must not be negative, but is at row {row}.")
    if not (most or allow_zero):
        raise ValueError("sample_weight must not be zero for every row.")


def refuse_wide_sparse(rows: Rows, what: str, advice: str) -> None:
    if rows.sparse:
        raise ValueError(f"{what} cannot take wide sparse rows; {advice}.")


def check_cluster_count(n_clusters: Any, rows: Rows) -> None:
    if not isinstance(n_clusters, Integral) or int(n_clusters) < 1:
        raise ValueError(f"n_clusters must be a whole number from 1 up, not {n_clusters!r}.")
    if rows.n_rows < int(n_clusters):
        raise ValueError(f"n_samples={rows.n_rows} should be >= n_clusters={n_clusters}.")
