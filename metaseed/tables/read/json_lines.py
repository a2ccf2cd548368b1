"""Reading JSON lines: one object a line, whose keys name the columns.

Python's parser is used since exports hold what polars' or pyarrow's refuse: NaN, and a key whose
values change type.
"""

import json
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import polars as pl

from metaseed.tables.read.table import MAX_CELLS, Origin, Table, check_width
from metaseed.tables.read.typed import from_frame

_BATCH_ROWS = 2_000  # that are held as Python objects at a time
_INT64_LIMIT = 2**63


def is_record(line: str) -> bool:
    """Whether a line of text is one whole JSON object."""
    try:
        return isinstance(json.loads(line), dict)
    except (ValueError, RecursionError):
        return False


def read_json_lines(path: Path, lines: Iterable[str], origin: Origin) -> Table:
    """Read the lines of a file. A key within an object becomes a column such as `address.town`."""
    records, n_rows = _records(path, lines), 0
    names: dict[str, str] = {}  # each key's position, since polars gives some names a meaning
    frames = []
    while batch := list(islice(records, _BATCH_ROWS)):
        for record in batch:
            for key in record:
                if key not in names:
                    names[key] = str(len(names))
        n_rows += len(batch)
        check_width(len(names), origin.name)
        if n_rows * len(names) > MAX_CELLS:
            raise ValueError(
                f"{path} is over the limit of {MAX_CELLS:,} cells; save it as Parquet."
            )
        columns = {at: _column([record.get(key) for record in batch]) for key, at in names.items()}
        frames.append(pl.DataFrame(columns))
    frame = pl.concat(frames, how="diagonal_relaxed")
    # A null in place of an object makes no column of its own.
    parents = {key.rpartition(".")[0] for key in names}
    kept = {key: at for key, at in names.items() if key not in parents or frame[at].count()}
    return from_frame(frame.select(kept.values()), origin, list(kept))


def _records(path: Path, lines: Iterable[str]) -> Iterator[dict[str, Any]]:
    for number, line in enumerate(lines, 1):
        if not (text := line.strip("\ufeff \t\r\n")):
            continue
        try:
            yield _flattened(json.loads(text))
        except (ValueError, RecursionError, AttributeError) as error:
            raise ValueError(
                f"Line {number} of {path} is not one whole JSON object, as its first line is."
            ) from error


def _flattened(record: dict[str, Any]) -> dict[str, Any]:
    if dict not in map(type, record.values()):
        return record
    flat: dict[str, Any] = {}
    for key, value in record.items():
        if isinstance(value, dict):
            flat |= {f"{key}.{inner}": x for inner, x in _flattened(value).items()}
        else:
            flat[key] = value
    return flat


def _column(values: list[Any]) -> pl.Series:
    """Keep the values' type if they have one. Otherwise they become text, as in a CSV file."""
    types = set(map(type, values)) - {type(None)}
    if types in ({float}, {float, int}):
        return pl.Series(values, dtype=pl.Float64, strict=False)
    fits_int64 = types == {int} and max(map(abs, filter(None, values)), default=0) < _INT64_LIMIT
    if fits_int64 or types in (set(), {str}, {bool}):
        return pl.Series(values)
    texts = [x if isinstance(x, str | None) else json.dumps(x, ensure_ascii=False) for x in values]
    return pl.Series(texts, dtype=pl.String)
