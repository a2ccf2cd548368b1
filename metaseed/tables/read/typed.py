"""Reading sources whose columns have types: npy, Parquet, arrays and data frames."""

import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
import polars as pl

from metaseed.tables.read.table import Origin, Table, block_rows

_SLICE_CELLS, _STRIPS = 8_000_000, 8
_NPY_HEADER_BYTES = 10**6  # numpy's own limit ends at some 600 named columns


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
    if cells.dtype.kind == "S":
        cells = np.char.decode(cells, "utf-8", "backslashreplace")
    return pl.Series(name, [str(cell) for cell in cells], pl.String)


def read_parquet(path: Path, origin: Origin) -> Table:
    """Read a Parquet file a slice at a time."""

    def blocks() -> Iterator[pl.DataFrame]:
        # Slices, since polars' own streaming reads several row groups ahead. Each decodes a
        # little twice, so it spans several blocks.
        size = block_rows(len(names))
        step = max(size, _SLICE_CELLS // max(1, len(names)))
        for start in range(0, rows.select(pl.len()).collect().item(), step):
            # In strips of columns, since polars holds all of their row group to cut one slice.
            strips = np.array_split(np.arange(len(names)), min(_STRIPS, len(names)))
            parts = (rows.select(pl.nth(s.tolist())).slice(start, step).collect() for s in strips)
            cells = pl.DataFrame([column for part in parts for column in part.get_columns()])
            yield from _flattened(cells).iter_slices(size)

    # Otherwise polars panics at a zone such as +05:30, which pandas writes.
    os.environ.setdefault("POLARS_IGNORE_TIMEZONE_PARSE_ERROR", "1")
    try:
        rows = pl.scan_parquet(path.resolve(), glob=False, hive_partitioning=False)
        schema = rows.collect_schema()
        names, origin.categories = schema.names(), _categories(schema.dtypes())
        return Table(blocks, names, len(names), origin)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        cause = str(error).splitlines()[0]
        raise ValueError(
            f"{path} is cut off or damaged, or is Parquet of a kind that cannot be read ({cause})."
        ) from error


def from_frame(frame: Any, origin: Origin) -> Table:
    """Make a table of a polars or pandas data frame. A pandas index is no part of it."""
    if isinstance(frame, pl.DataFrame):
        cells = frame
    else:
        cells = pl.DataFrame(
            [_from_pandas(str(i), frame.iloc[:, i]) for i in range(frame.shape[1])]
        )
    origin.categories = _categories(frame.dtypes)
    cells = _flattened(cells)
    header = [str(name) for name in frame.columns]
    return Table(lambda: cells.iter_slices(block_rows(cells.width)), header, cells.width, origin)


def _categories(dtypes: Iterable[Any]) -> list[int]:
    names = (str(dtype).lower() for dtype in dtypes)
    return [i for i, name in enumerate(names) if name.startswith(("categor", "enum", "extension"))]


def _from_pandas(name: str, cells: Any) -> pl.Series:
    """Convert one column; polars' own conversion needs pyarrow and refuses mixed columns."""
    if isinstance(cells.dtype, np.dtype) and cells.dtype.kind in "biuf":
        return _from_numpy(name, cells.to_numpy())
    if cells.dtype.kind == "f":
        return pl.Series(name, cells.to_numpy(float, na_value=np.nan))
    texts = zip(cells.astype(str).tolist(), cells.isna().tolist(), strict=True)
    return pl.Series(name, [None if is_missing else text for text, is_missing in texts], pl.String)


def _flattened(block: pl.DataFrame) -> pl.DataFrame:
    """Turn every column that is not a number, a date or a truth value into text."""
    return pl.DataFrame([_flat(cells) for cells in block.get_columns()])


def _flat(cells: pl.Series) -> pl.Series:
    dtype = cells.dtype
    if isinstance(dtype, pl.BaseExtension):
        return _flat(cells.ext.storage())
    if isinstance(dtype, pl.Datetime) and (dtype.time_zone or "").startswith(("+", "-")):
        return cells.to_physical().cast(pl.Datetime(dtype.time_unit, "UTC"))
    if dtype.is_numeric() or dtype in (pl.String, pl.Date, pl.Datetime, pl.Boolean):
        return cells
    if dtype == pl.Binary:
        return cells.bin.encode("hex")
    if dtype.is_nested():
        texts = [None if x is None else json.dumps(x, default=str) for x in cells.to_list()]
    elif dtype in (pl.Duration, pl.Object):
        texts = [None if x is None else str(x) for x in cells.to_list()]
    else:
        return cells.cast(pl.String)
    return pl.Series(cells.name, texts, pl.String)
