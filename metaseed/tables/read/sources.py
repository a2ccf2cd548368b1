"""One way in for every kind of source."""

import os
import re
import shutil
import tempfile
import weakref
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from metaseed.tables.read.compressed import ZIP_SIGNATURE, is_compressed, unpack
from metaseed.tables.read.delimited import read_text
from metaseed.tables.read.encoding import codec_name
from metaseed.tables.read.statistical import read_statistical, reader_name
from metaseed.tables.read.table import Origin, Table
from metaseed.tables.read.typed import from_array, from_frame, read_npy
from metaseed.tables.read.workbook import read_workbook

_SIGNATURE_BYTES = 32
_OLE_SIGNATURE, _ZSTD_SIGNATURE = b"\xd0\xcf\x11\xe0", b"\x28\xb5\x2f\xfd"
# Table formats whose Parquet files outlive their rows, and the files that give each away.
_VERSIONED_FORMATS = {
    "a Delta": "_delta_log",
    "an Iceberg": "metadata/*.metadata.json*",
    "a Hudi": ".hoodie",
}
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
    """Open a file of any supported format, which is told by its content, or a folder of Parquet.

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
    origin.sheet, origin.encoding, origin.separator = sheet, encoding, separator
    if is_compressed(path, _signature(path)):
        return _read_compressed(path, origin, header_row)
    return _read_file(path, origin, header_row)


def _read_file(path: Path, origin: Origin, header_row: int | None) -> Table:
    signature = _signature(path)
    if not signature:
        raise ValueError(f"{path} is empty.")
    if signature.startswith(_ZSTD_SIGNATURE) or is_compressed(path, signature):
        raise ValueError(f"{path} is compressed with Zstandard, or twice over; unpack it first.")
    is_workbook = signature.startswith((ZIP_SIGNATURE, _OLE_SIGNATURE))
    if origin.sheet is not None and not is_workbook:
        raise ValueError(f"{path} is not a workbook, so --sheet does not apply.")
    if reader := reader_name(signature):
        origin.separator = None
        return read_statistical(path, reader, origin)
    is_npy = signature.startswith(b"\x93NUMPY")
    if not (is_workbook or is_npy or _is_parquet(signature)):
        return read_text(path, origin, header_row)
    origin.encoding = origin.separator = None
    if is_workbook:
        return read_workbook(path, origin, header_row)
    return read_npy(path, origin) if is_npy else _read_parquet([path], origin)


def _read_compressed(path: Path, origin: Origin, header_row: int | None) -> Table:
    """Read a temporary copy, which lasts as long as the table and is not named in errors."""
    copy = Path(tempfile.mkdtemp(prefix="metaseed-"), path.name)
    remove = weakref.finalize(origin, shutil.rmtree, copy.parent, ignore_errors=True)
    try:
        unpack(path, _signature(path), copy)
        return _read_file(copy, origin, header_row)
    except ValueError as error:
        remove()
        raise ValueError(str(error).replace(str(copy), str(path))) from error


def _signature(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_SIGNATURE_BYTES)


def _is_parquet(signature: bytes) -> bool:
    return signature.startswith(b"PAR1") and not signature[4:6].decode("latin-1").isprintable()


def _read_parquet(parts: list[Path], origin: Origin) -> Table:
    from metaseed.tables.read.parquet import read_parquet  # pyarrow is slow to import

    return read_parquet(parts, origin)


def _parquet_parts(folder: Path) -> list[Path]:
    """The Parquet files in and below a folder, but for Spark's markers, with part 2 before 10."""
    root = folder.resolve()
    while root.name == "data" or "=" in root.name:  # the user may have named a part of a table
        root = root.parent
    for name, marker in _VERSIONED_FORMATS.items():
        if any(folder.glob(marker)) or any(root.glob(marker)):
            raise ValueError(
                f"{folder} is {name} table, whose files hold deleted rows too; export it."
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
    elif isinstance(data, dict):
        data = pl.DataFrame(data, strict=False)
    elif hasattr(data, "column_names"):  # an Arrow table
        data.validate(full=True)  # polars would crash on text that is not UTF-8
        data = pl.DataFrame(data, strict=False)
    if hasattr(data, "columns") and hasattr(data, "shape"):
        return from_frame(data, Origin("The table", frame=data))
    return from_array(np.asanyarray(data), Origin("The array"))
