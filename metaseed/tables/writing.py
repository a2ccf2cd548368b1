"""Writing the input's rows, as typed, with their clusters."""

import codecs
import io
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np
import polars as pl

from metaseed.tables.read.cells import stacked, unstacked
from metaseed.tables.read.numbers import AMOUNT
from metaseed.tables.read.table import Table
from metaseed.tables.read.vectors import as_text

RESULT_COLUMNS = ("cluster", "outlier", "outlier_score")
NAME_COLUMN = "cluster_name"
# East Asian versions of Excel also take the full-width signs.
_FORMULA = r"^[\t\r]|^\s*[-+=@－＋＝＠]"
# One fast scan clears most columns: it finds empty cells, and those above but plain numbers.
_SUSPECT = r"(?s)^$|^[\t\r]|^\s*(?:[=@－＋＝＠]|[-+].*[^0-9.,])"
_NOTHING_TO_RUN = r"^[\s-]*$"


def result_columns(
    labels: np.ndarray, outliers: np.ndarray, scores: np.ndarray, names: Mapping[int, str]
) -> pl.DataFrame:
    """Return the columns that are added to a table, null where a row has no cluster."""
    results = pl.DataFrame(dict(zip(RESULT_COLUMNS, (labels, outliers, scores), strict=True)))
    results = results.with_columns(pl.col("outlier_score").fill_nan(None))
    if names:
        named = pl.col("cluster").replace_strict(dict(names), default=None, return_dtype=pl.String)
        results = results.with_columns(named.alias(NAME_COLUMN))
    return results.select(pl.when(pl.col("cluster") >= 0).then(pl.all()))


def header_with_results(header: Sequence[str], cluster_names: Mapping[int, str]) -> list[str]:
    """Return the output's names, with those of an earlier run's results marked as the input's."""
    names = list(header)
    for i, name in enumerate(header):
        if name in (*RESULT_COLUMNS, NAME_COLUMN):
            while name in names:
                name = f"{name} (input)"
            names[i] = name
    return [*names, *RESULT_COLUMNS, *[NAME_COLUMN] * bool(cluster_names)]


def write_rows(
    path: Path,
    table: Table,
    header: Sequence[str],
    results: Callable[[slice], pl.DataFrame],
    progress: Callable[[float], None] | None,
) -> None:
    """Write the table's rows, each followed by its `results`."""

    def labelled(block: pl.DataFrame, start: int) -> tuple[bytes, int]:
        rows = slice(start, start + block.height)
        # No name of the input begins with a space, so these cannot collide.
        return _as_csv(block.hstack(results(rows).rename(lambda n: f" {n}")), table), rows.stop

    with path.open("wb") as file:
        file.write(_first_line(header, table))
        for text, n_written in table.map_blocks(labelled):
            file.write(text)
            if progress:
                progress(n_written / table.n_rows)


def write_frame(path: Path, table: Table, header: Sequence[str], rows: pl.DataFrame) -> None:
    """Write other rows in the same manner as the table's."""
    path.write_bytes(_first_line(header, table) + _as_csv(rows, table))


def _first_line(header: Sequence[str], table: Table) -> bytes:
    names = pl.Series(header, dtype=pl.String).to_frame().transpose()
    return codecs.BOM_UTF8 + _as_csv(names, table)


def _as_csv(rows: pl.DataFrame, table: Table) -> bytes:
    """UTF-8 CSV that a spreadsheet opens as it opened the input."""
    separator = ";" if table.origin.separator == ";" else ","
    decimal_comma = separator == ";" and table.decimal_mark == ","
    # Not straight to the file: only Python's own errors tell a full disk from other faults.
    text = io.BytesIO()
    cells = pl.DataFrame(_written(rows.get_columns()))
    cells.write_csv(text, include_header=False, separator=separator, decimal_comma=decimal_comma)
    return text.getvalue()


def _written(columns: list[pl.Series]) -> list[pl.Series]:
    """Return the columns as they are safe to write."""
    columns = [as_text(cells) for cells in columns]
    texts = [j for j, cells in enumerate(columns) if cells.dtype == pl.String]
    is_suspect = stacked([columns[j] for j in texts]).str.contains(_SUSPECT).fill_null(False)
    for i in np.flatnonzero(unstacked(is_suspect, len(texts)).any(axis=0)):
        columns[texts[i]] = _guarded(columns[texts[i]])
    return columns


def _guarded(cells: pl.Series) -> pl.Series:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    cells = cells.replace("", None)  # or it would be written in quotes
    is_number = cells.str.replace_all(r"\s", " ").str.strip_chars().str.contains(AMOUNT)
    runs = cells.str.contains(_FORMULA) & ~is_number & ~cells.str.contains(_NOTHING_TO_RUN)
    return ("'" + cells).zip_with(runs.fill_null(False), cells).alias(cells.name)
