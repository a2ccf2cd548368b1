"""One way in for every kind of source."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from metaseed.tables.read.delimited import codec_name, read_delimited
from metaseed.tables.read.table import Origin, Table
from metaseed.tables.read.totals import drop_totals
from metaseed.tables.read.typed import from_array, from_frame, read_npy, read_parquet
from metaseed.tables.read.workbook import read_workbook

_COMPRESSED = (b"\x1f\x8b", b"BZh91A", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd")  # gz, bz2, xz, zst
_SEPARATOR_NAMES = {
    "comma": ",",
    "semicolon": ";",
    "tab": "\t",
    "\\t": "\t",
    "bar": "|",
    "space": " ",
}


def read_table(
    path: str | os.PathLike[str],
    *,
    sheet: str | None = None,
    encoding: str | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    header_row: int | None = None,
) -> Table:
    """Open a text, xlsx, Parquet or npy file, told apart by content and not by name.

    What is left as None is worked out from the file; where that is in doubt, a ValueError names
    the option. `header_row` counts from 1, and 0 means that there is no header.
    """
    path = Path(path)
    check_reading(encoding, separator, decimal, header_row)
    separator = _SEPARATOR_NAMES.get(separator or "", separator)
    if path.exists() and not path.is_file():
        raise ValueError(f"{path} is a folder or a pipe; name a file, which is read several times.")
    with path.open("rb") as file:
        signature = file.read(6)
    if not signature:
        raise ValueError(f"{path} is empty.")
    if signature.startswith(_COMPRESSED):
        raise ValueError(f"{path} is compressed; unpack it first.")

    origin = Origin(path.name, path, decimal=decimal)
    if signature.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        origin.sheet = sheet
        table = read_workbook(path, origin, header_row)
    elif sheet is not None:
        raise ValueError(f"{path} is not a workbook, so --sheet does not apply.")
    elif signature == b"\x93NUMPY":
        return read_npy(path, origin)
    elif signature.startswith(b"PAR1") and not signature[4:].decode("latin-1").isprintable():
        return read_parquet(path, origin)
    else:
        origin.encoding, origin.separator = encoding, separator
        table = read_delimited(path, origin, header_row)
    drop_totals(table)
    return table


def check_reading(
    encoding: str | None, separator: str | None, decimal: str | None, header_row: int | None
) -> None:
    """Refuse the values of `read_table`'s options that suit no file."""
    if encoding:
        codec_name(encoding)
    if separator is not None and not (
        separator in _SEPARATOR_NAMES
        or (len(separator) == 1 and separator.isascii() and separator not in '"\r\n')
    ):
        raise ValueError(f"--separator takes one character, 'tab' or 'space', not {separator!r}.")
    if decimal not in (None, ".", ","):
        raise ValueError(f"--decimal takes a point or a comma, not {decimal!r}.")
    if (header_row or 0) < 0:
        raise ValueError(f"--header-row counts from 1, or is 0 for no header, not {header_row}.")


def as_table(data: Any) -> Table:
    """Return `data` as a table: it is one, or a path, a pandas or polars frame, or an array."""
    if isinstance(data, Table):
        return data
    if isinstance(data, str | os.PathLike):
        return read_table(data)
    if isinstance(data, pl.LazyFrame):
        data = data.collect()
    elif hasattr(data, "npartitions") and hasattr(data, "columns"):  # a Dask frame
        data = data.compute()
    elif isinstance(data, dict) or hasattr(data, "column_names"):  # the latter is an Arrow table
        data = pl.DataFrame(data, strict=False)
    if hasattr(data, "columns") and hasattr(data, "shape"):
        return from_frame(data, Origin("The table", frame=data))
    return from_array(np.asanyarray(data), Origin("The array"))
