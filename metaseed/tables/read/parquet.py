"""Reading Parquet: one file, or a folder of parts.

It goes through pyarrow. polars panics at types that other programs write, such as the time zone
GMT+08:00, even in a column that is not asked for, and cuts INT96 dates off at the year 2262.
"""

import json
import re
import zoneinfo
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from metaseed.tables.read.table import Origin, Table, block_rows
from metaseed.tables.read.typed import flat

_BUFFER_BYTES = 1 << 18  # for each column; without one, pyarrow holds a whole row group
_NO_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_MAX_DIGITS = 38  # of a decimal in polars


def read_parquet(parts: list[Path], origin: Origin) -> Table:
    """Read files as one table. Folders such as year=2024 on the way to them become columns."""
    folder = origin.path if origin.path and origin.path.is_dir() else None
    keys = [_partition(part, folder) if folder else {} for part in parts]
    key_names = list(dict.fromkeys(name for partition in keys for name in partition))
    schema = _joint_schema(parts, origin)
    key_names = [name for name in key_names if name not in schema.names]
    names = [*schema.names, *key_names]
    origin.categories = [i for i, field in enumerate(schema) if _is_category(field.type)]
    origin.categories += range(len(schema), len(names))
    if len(parts) > 1:
        origin.notes.append(f"Its {len(parts):,} Parquet files were read as one table.")

    def blocks() -> Iterator[pl.DataFrame]:
        for part, partition in zip(parts, keys, strict=True):
            for batch in _batches(part):
                columns = [_converted(batch, schema, i, origin) for i in range(len(schema))]
                columns += [
                    pl.repeat(partition.get(name), len(batch), dtype=pl.String, eager=True)
                    for name in key_names
                ]
                yield pl.DataFrame({str(i): cells for i, cells in enumerate(columns)})

    return Table(blocks, names, len(names), origin)


def _open(path: Path) -> pq.ParquetFile:
    try:
        return pq.ParquetFile(
            path, coerce_int96_timestamp_unit="us", buffer_size=_BUFFER_BYTES, pre_buffer=False
        )
    except (pa.ArrowException, OSError) as error:
        raise _damaged(path, error) from error


def _damaged(path: Path, error: Exception) -> Exception:
    if isinstance(error, MemoryError):
        return error
    cause = str(error).partition("\n")[0]
    return ValueError(
        f"{path} is cut off or damaged, or is Parquet of a kind that cannot be read ({cause})."
    )


def _batches(path: Path) -> Iterator[pa.RecordBatch]:
    with _open(path) as file:
        if file.metadata.num_rows == 0:
            return
        group = file.metadata.row_group(0)
        n_cells = sum(group.column(i).num_values for i in range(group.num_columns))
        try:
            yield from file.iter_batches(
                block_rows(n_cells // max(1, group.num_rows)), use_threads=False
            )
        except (pa.ArrowException, OSError) as error:
            raise _damaged(path, error) from error


def _joint_schema(parts: list[Path], origin: Origin) -> pa.Schema:
    """Later parts may add columns, and widen their types."""
    schemas = []
    for part in parts:
        with _open(part) as file:
            schemas.append(file.schema_arrow)
        first, own = set(schemas[0].names), set(schemas[-1].names)
        if not (first <= own or own <= first):
            raise ValueError(
                f"{parts[0]} and {part} have different columns, so they are no parts of one table."
            )
    if all(schema == schemas[0] for schema in schemas):
        return schemas[0]
    try:
        return pa.unify_schemas(list(map(_in_microseconds, schemas)), promote_options="permissive")
    except pa.ArrowException as error:
        raise ValueError(f"The parts of {origin.name} are no one table ({error}).") from error


def _in_microseconds(schema: pa.Schema) -> pa.Schema:
    """Nanoseconds end in the year 2262, so they cannot hold the times of other parts."""
    return pa.schema(
        f.with_type(pa.timestamp("us", f.type.tz)) if pa.types.is_timestamp(f.type) else f
        for f in schema
    )


def _partition(part: Path, root: Path) -> dict[str, str | None]:
    pairs = (re.fullmatch("(.+?)=(.*)", name) for name in part.relative_to(root).parts[:-1])
    return {p[1]: None if p[2] == _NO_PARTITION else unquote(p[2]) for p in pairs if p}


def _is_category(kind: pa.DataType) -> bool:
    return pa.types.is_dictionary(kind) or (
        isinstance(kind, pa.BaseExtensionType) and not _is_vector(kind.storage_type)
    )


def _is_vector(kind: pa.DataType) -> bool:
    if not isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        return False
    return pa.types.is_floating(kind.value_type) or pa.types.is_integer(kind.value_type)


def _converted(batch: pa.RecordBatch, schema: pa.Schema, i: int, origin: Origin) -> pl.Series:
    """Return one column in the joint type; empty, and marked as unusable, if it cannot be read."""
    field = schema.field(i)
    if batch.schema.names[i : i + 1] == [field.name]:
        cells = batch.column(i)
    elif field.name in batch.schema.names:
        cells = batch.column(field.name)
    else:
        cells = pa.nulls(len(batch), field.type)
    try:
        cells.validate(full=True)  # polars trusts what Arrow hands it, and would crash
    except pa.ArrowInvalid as error:
        raise ValueError(
            f"Column {field.name!r} of {origin.name} holds text that is not UTF-8, or other "
            f"damaged values ({error}); write the file again."
        ) from error
    try:
        return _series(cells if cells.type == field.type else _cast(cells, field.type))
    except (pa.ArrowException, pl.exceptions.PolarsError, ValueError, OverflowError, KeyError):
        origin.unusable[i] = f"its type cannot be read: {field.type}"
        return pl.Series([None] * len(batch), dtype=pl.String)


def _cast(cells: pa.Array, kind: pa.DataType) -> pa.Array:
    if pa.types.is_timestamp(cells.type):  # an infinite time would overflow, or become finite
        cells = _series(cells).to_arrow()
    return cells.cast(kind, safe=False)


def _series(cells: pa.Array) -> pl.Series:
    kind = cells.type
    if isinstance(kind, pa.BaseExtensionType):
        return _series(cells.storage)
    if pa.types.is_dictionary(kind):
        return _series(cells.dictionary_decode())
    if pa.types.is_timestamp(kind) and kind.tz and not _is_known_zone(kind.tz):
        cells = cells.view(pa.timestamp(kind.unit, "UTC"))
    elif pa.types.is_decimal(kind):
        if kind.precision > _MAX_DIGITS:
            return pl.Series(cells.cast(pa.string()))
        cells = cells.cast(pa.decimal128(kind.precision, kind.scale))
    elif pa.types.is_nested(kind) and not _is_vector(kind):
        texts = [None if x is None else json.dumps(x, default=str) for x in cells.to_pylist()]
        return pl.Series(texts, dtype=pl.String)
    return flat(pl.Series(cells))


def _is_known_zone(name: str) -> bool:
    try:
        return bool(zoneinfo.ZoneInfo(name))
    except (KeyError, ValueError, OSError):
        return False
