"""Reading the files of SPSS, Stata and SAS through pyreadstat, with their labels and missing codes.

Cells keep their codes. What the codes mean goes into each column's `ColumnMetadata`.
"""

import re
from pathlib import Path
from typing import Any

import polars as pl

from metaseed.tables.read.table import MAX_CELLS, ColumnMetadata, Origin, Table, check_width
from metaseed.tables.read.typed import from_frame

# The first bytes of each format, and pyreadstat's function for it.
_READERS = {
    rb"\$FL[23]@": "read_sav",
    rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01": "read_dta",
    rb"\x00{12}\xc2\xea\x81\x60": "read_sas7bdat",
    rb"HEADER RECORD\*{7}LIB": "read_xport",
}
_XPORT_RECORD_BYTES = 80
_EXACT_INTEGERS = 2**53  # in a float


def reader_name(signature: bytes) -> str | None:
    """Return the name of pyreadstat's function for a file that starts with these bytes, if any."""
    return next((name for start, name in _READERS.items() if re.match(start, signature)), None)


def read_statistical(path: Path, reader: str, origin: Origin) -> Table:
    """Read a whole file into memory, unless it is over the limit."""
    import pyreadstat

    def read(**options: Any) -> tuple[pl.DataFrame, Any]:
        try:
            function = getattr(pyreadstat, reader)
            return function(str(path), output_format="polars", encoding=origin.encoding, **options)
        except (
            pyreadstat.ReadstatError,
            pyreadstat.PyreadstatError,
            KeyError,
            OverflowError,
            UnicodeError,
        ) as error:
            raise ValueError(
                f"{path} is cut off or damaged, or needs its --encoding named ({error})."
            ) from error

    # The format does not state its number of rows, so pyreadstat would read what there is.
    if reader == "read_xport" and path.stat().st_size % _XPORT_RECORD_BYTES:
        raise ValueError(f"{path} is cut off: it ends within a record.")
    _, meta = read(metadataonly=True)
    check_width(meta.number_columns, origin.name)
    max_rows = MAX_CELLS // max(1, meta.number_columns)
    # Stata's and SAS's missing codes, such as .a, are no numbers, and become missing at once.
    options: dict[str, Any] = {"user_missing": True} if reader == "read_sav" else {}
    if not meta.number_rows:  # not every file states its length
        options["row_limit"] = max_rows + 1
    if (meta.number_rows or 0) <= max_rows:
        frame, meta = read(**options)
    if meta.number_rows > max_rows:
        raise ValueError(f"{path} is over the limit of {MAX_CELLS:,} cells; save it as CSV.")
    frame = pl.DataFrame([_whole_if_possible(cells) for cells in frame.get_columns()])
    table = from_frame(frame, origin)
    for name, cells in zip(table.columns, frame.get_columns(), strict=True):
        table.metadata[name] = _metadata(cells, meta)
    return table


def _whole_if_possible(cells: pl.Series) -> pl.Series:
    """These programs store codes and counts as floats."""
    if not cells.dtype.is_float():
        return cells
    cells = cells.fill_nan(None)
    is_whole = ((cells % 1 == 0) & (cells.abs() < _EXACT_INTEGERS)).all()
    return cells.cast(pl.Int64) if is_whole else cells


def _metadata(cells: pl.Series, meta: Any) -> ColumnMetadata:
    labels = meta.variable_value_labels.get(cells.name, {})
    if cells.dtype.is_numeric():
        labels = {code: label for code, label in labels.items() if not isinstance(code, str)}
    missing: set[Any] = set()
    if cells.dtype.is_numeric() or cells.dtype == pl.String:
        for span in meta.missing_ranges.get(cells.name, []):
            low, high = span["lo"], span["hi"]
            codes = [low] if low == high else [*cells.drop_nulls().unique(), *labels]
            missing.update(code for code in codes if low <= code <= high)
    measure = meta.variable_measure.get(cells.name)
    return ColumnMetadata(
        label=(meta.column_names_to_labels.get(cells.name) or "").strip(),
        values={_as_typed(code): labels[code].strip() for code in sorted(labels.keys() - missing)},
        missing=[_as_typed(code) for code in sorted(missing)],
        measure=measure if measure in ("nominal", "ordinal", "scale") else "",
    )


def _as_typed(code: float | str) -> str:
    return code if isinstance(code, str) else str(code).removesuffix(".0")
