"""One way in for every kind of source."""

import os
import re
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from metaseed.tables.read.delimited import read_delimited
from metaseed.tables.read.encoding import codec_name
from metaseed.tables.read.table import Origin, Table
from metaseed.tables.read.totals import drop_totals
from metaseed.tables.read.typed import from_array, from_frame, read_npy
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
_users: set[int] = set()  # the process that has started polars' threads


def read_table(
    path: str | os.PathLike[str],
    *,
    sheet: str | None = None,
    encoding: str | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    header_row: int | None = None,
    keep_rows: bool = False,
) -> Table:
    """Open a text, xlsx, Parquet or npy file, told apart by content, or a folder of Parquet.

    What is left as None is worked out from the file; where that is in doubt, a ValueError names
    the option. `header_row` counts from 1, and 0 means that there is no header. With `keep_rows`,
    totals and units below the header are not skipped.
    """
    path = Path(path)
    check_reading(encoding, separator, decimal, header_row)
    separator = _SEPARATOR_NAMES.get(separator or "", separator)
    _refuse_forked()
    origin = Origin(path.name or path.resolve().name, path, decimal=decimal, keep_rows=keep_rows)
    if path.is_dir() and sheet is None:
        return _read_parquet(_parquet_parts(path), origin)
    if path.exists() and not path.is_file():
        raise ValueError(f"{path} is a folder or a pipe; name a file, which is read several times.")
    signature = _signature(path)
    if not signature:
        raise ValueError(f"{path} is empty.")
    if signature.startswith(_COMPRESSED):
        raise ValueError(f"{path} is compressed; unpack it first.")

    if signature.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        origin.sheet = sheet
        table = read_workbook(path, origin, header_row)
    elif sheet is not None:
        raise ValueError(f"{path} is not a workbook, so --sheet does not apply.")
    elif signature == b"\x93NUMPY":
        return read_npy(path, origin)
    elif _is_parquet(signature):
        return _read_parquet([path], origin)
    else:
        origin.encoding, origin.separator = encoding, separator
        table = read_delimited(path, origin, header_row)
    if not keep_rows:
        drop_totals(table)
    return table


def _signature(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(6)


def _is_parquet(signature: bytes) -> bool:
    return signature.startswith(b"PAR1") and not signature[4:].decode("latin-1").isprintable()


def _read_parquet(parts: list[Path], origin: Origin) -> Table:
    from metaseed.tables.read.parquet import read_parquet  # pyarrow is slow to import

    return read_parquet(parts, origin)


def _parquet_parts(folder: Path) -> list[Path]:
    """The Parquet files in and below a folder, but for Spark's markers, with part 2 before 10."""
    if (folder / "_delta_log").is_dir():
        raise ValueError(
            f"{folder} is a Delta table, whose files hold deleted rows too; export it."
        )
    parts = []
    for above, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if "=" in name or name[0] not in "._"]
        paths = (Path(above, name) for name in names if name[0] not in "._")
        parts += [
            path
            for path in paths
            if path.is_file() and (path.suffix == ".parquet" or _is_parquet(_signature(path)))
        ]
    if not parts:
        raise ValueError(f"{folder} is a folder without Parquet files; name a file.")
    return sorted(parts, key=lambda part: re.sub(r"\d+", lambda n: n[0].zfill(20), str(part)))


def _refuse_forked() -> None:
    """A forked child inherits polars' pool without its threads, and would wait for it forever."""
    if _users - {os.getpid()}:
        raise RuntimeError(
            "This process was forked from one that had read a table, and polars cannot run in it; "
            'start workers with multiprocessing.get_context("spawn") or "forkserver".'
        )
    _users.add(os.getpid())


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
    _refuse_forked()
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
