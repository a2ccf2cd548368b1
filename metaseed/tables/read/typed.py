"""Reading sources whose columns have types: npy, arrays and data frames."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
import polars as pl

from metaseed.tables.read.table import Origin, Table, block_rows

_NPY_HEADER_BYTES = 10**6  # numpy's own limit ends at some 600 named columns
_FARTHEST_DAY = 2_932_898  # from 1970: past the year 9999 in every time zone
_TICKS_A_DAY = {"day": 1, "ms": 86_400 * 10**3, "us": 86_400 * 10**6, "ns": 86_400 * 10**9}


def read_npy(path: Path, origin: Origin) -> Table:
    """Map an npy file into memory, without reading it whole or unpickling anything."""
    try:
        array = np.load(path, mmap_mode="r", allow_pickle=False, max_header_size=_NPY_HEADER_BYTES)
    except (ValueError, EOFError, SyntaxError, TokenError) as error:
        raise ValueError(f"{path} is cut off or is not an array of numbers ({error}).") from error
    return from_array(array, origin)


def from_array(array: np.ndarray, origin: Origin) -> Table:
    """Make a table of a matrix, a vector (one column) or an array of records."""
    names = array.dtype.names
    if np.ma.is_masked(array) and array.dtype.kind in "biuf":
        array = np.ma.filled(array.astype(float), np.nan)
    if array.ndim not in ((1,) if names else (1, 2)) or array.dtype.kind == "c":
        raise ValueError(
            f"{origin.name} holds {array.dtype} of shape {array.shape}, "
            "but a table is rows by columns of real numbers."
        )
    rows = array[:, None] if array.ndim == 1 and not names else array
    width = len(names) if names else rows.shape[1]

    def blocks() -> Iterator[pl.DataFrame]:
        for start in range(0, len(rows), block_rows(width)):
            block = np.asarray(rows[start : start + block_rows(width)])
            columns = [block[name] for name in names] if names else block.T.copy()
            yield pl.DataFrame([_from_numpy(str(i), cells) for i, cells in enumerate(columns)])

    return Table(blocks, names, width, origin)


def _from_numpy(name: str, cells: np.ndarray) -> pl.Series:
    if cells.ndim == 1 and cells.dtype.kind in "biu":
        return pl.Series(name, cells.astype(cells.dtype.newbyteorder("="), copy=False))
    if cells.ndim == 1 and cells.dtype.kind == "f":
        floats = np.float32 if cells.itemsize <= 4 else np.float64
        return pl.Series(name, cells.astype(floats, copy=False))
    if cells.ndim == 2 and cells.dtype.kind in "iuf":  # a field of records that holds vectors
        return flat(pl.Series(name, cells.astype(float)))
    if cells.dtype.kind == "S":
        cells = np.char.decode(cells, "utf-8", "backslashreplace")
    return pl.Series(name, [str(cell) for cell in cells], pl.String)


def from_frame(frame: Any, origin: Origin, header: list[str] | None = None) -> Table:
    """Make a table of a polars or pandas data frame. A pandas index is no part of it."""
    if isinstance(frame, pl.DataFrame):
        cells = frame
    else:
        cells = pl.DataFrame(
            [_from_pandas(str(i), frame.iloc[:, i]) for i in range(frame.shape[1])]
        )
    origin.categories = _categories(frame.dtypes)
    cells = pl.DataFrame([flat(column) for column in cells.get_columns()])
    header = header or [str(name) for name in frame.columns]
    size = block_rows(max(cells.width, int(cells.estimated_size()) // (8 * cells.height + 1)))
    return Table(lambda: cells.iter_slices(size), header, cells.width, origin)


def _categories(dtypes: Iterable[Any]) -> list[int]:
    names = (str(dtype).lower() for dtype in dtypes)
    return [i for i, name in enumerate(names) if name.startswith(("categor", "enum", "extension"))]


def _from_pandas(name: str, cells: Any) -> pl.Series:
    """Convert one column; polars' own conversion needs pyarrow and refuses mixed columns."""
    if isinstance(cells.dtype, np.dtype) and cells.dtype.kind in "biuf":
        return _from_numpy(name, cells.to_numpy())
    if cells.dtype.kind == "f":
        return pl.Series(name, cells.to_numpy(float, na_value=np.nan))
    filled = cells.dropna()
    if len(filled) and all(map(_is_vector, filled)):
        vectors = (np.asarray(x, float).ravel() if _is_vector(x) else None for x in cells)
        return pl.Series(name, [x if x is None else pl.Series(x) for x in vectors])
    texts = zip(cells.astype(str).tolist(), cells.isna().tolist(), strict=True)
    return pl.Series(name, [None if is_missing else text for text, is_missing in texts], pl.String)


def _is_vector(cell: Any) -> bool:
    if isinstance(cell, list | tuple):
        return all(isinstance(x, int | float | np.number) for x in cell)
    return isinstance(cell, np.ndarray) and cell.dtype.kind in "iuf"


def _finite_times(cells: pl.Series) -> pl.Series:
    """Make infinite times missing: databases store them as the limits of the type."""
    ticks = cells.to_physical()
    limit = min(_FARTHEST_DAY * _TICKS_A_DAY[getattr(cells.dtype, "time_unit", "day")], 2**63 - 2)
    is_infinite = ~ticks.is_between(-limit, limit)
    return cells.clone().scatter(is_infinite.arg_true(), None) if is_infinite.any() else cells


def flat(cells: pl.Series) -> pl.Series:
    """Turn a column into text, unless it holds numbers, vectors, dates or truth values."""
    dtype = cells.dtype
    if isinstance(dtype, pl.BaseExtension):
        return flat(cells.ext.storage())
    if isinstance(dtype, pl.Datetime) and (dtype.time_zone or "").startswith(("+", "-")):
        return flat(cells.to_physical().cast(pl.Datetime(dtype.time_unit, "UTC")))
    if dtype in (pl.Date, pl.Datetime, pl.Duration):
        cells = _finite_times(cells)
    if dtype.is_numeric() or dtype in (pl.String, pl.Date, pl.Datetime, pl.Boolean):
        return cells
    if isinstance(dtype, pl.List | pl.Array) and dtype.inner.is_numeric():
        return cells.cast(pl.List(dtype.inner))
    if dtype == pl.Binary:
        return cells.bin.encode("hex")
    if dtype.is_nested():
        texts = [None if x is None else json.dumps(x, default=str) for x in cells.to_list()]
    elif dtype in (pl.Duration, pl.Object):
        texts = [None if x is None else str(x) for x in cells.to_list()]
    else:
        return cells.cast(pl.String)
    return pl.Series(cells.name, texts, pl.String)
