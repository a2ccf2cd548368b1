"""Writing the input's rows, as typed, with their clusters."""

import codecs
import io
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import polars as pl

from metaseed.tables.read.cells import stacked, unstacked
from metaseed.tables.read.numbers import AMOUNT
from metaseed.tables.read.table import Table
from metaseed.tables.read.vectors import as_text

RESULT_COLUMNS = ("cluster", "outlier", "outlier_score")
_FORMULA = r"^[\t\r]|^\s*[-+=@]"
# One fast scan clears most columns: it finds empty cells, and those above but plain numbers.
_SUSPECT = r"(?s)^$|^[\t\r]|^\s*(?:[=@]|[-+].*[^0-9.,])"
_FARTHEST_DAY = 90_000_000  # from 1970; polars cannot write a date much beyond it
_NOTHING_TO_RUN = r"^[\s-]*$"


def result_columns(labels: np.ndarray, outliers: np.ndarray, scores: np.ndarray) -> pl.DataFrame:
    """Return the three columns that are added to a table, null where a row has no cluster."""
    results = pl.DataFrame(dict(zip(RESULT_COLUMNS, (labels, outliers, scores), strict=True)))
    results = results.with_columns(pl.col("outlier_score").fill_nan(None))
    return results.select(pl.when(pl.col("cluster") >= 0).then(pl.all()))


def beside_results(header: Sequence[str]) -> list[str]:
    """Return the input's names, with those of an earlier run's results marked as the input's."""
    names = list(header)
    for i, name in enumerate(header):
        if name in RESULT_COLUMNS:
            while name in names:
                name = f"{name} (input)"
            names[i] = name
    return names


def write_rows(
    path: Path,
    table: Table,
    labels: np.ndarray,
    outliers: np.ndarray,
    scores: np.ndarray,
    progress: Callable[[float], None] | None,
) -> None:
    """Write UTF-8 CSV that a spreadsheet opens as it opened the input."""
    separator = ";" if table.origin.separator == ";" else ","
    decimal_comma = separator == ";" and table.decimal_mark == ","
    names = pl.Series([*beside_results(table.header), *RESULT_COLUMNS], dtype=pl.String)
    header = names.to_frame().transpose()

    def as_csv(rows: pl.DataFrame) -> bytes:
        # Not straight to the file: only Python's own errors tell a full disk from other faults.
        text = io.BytesIO()
        cells = pl.DataFrame(_written(rows.get_columns()))
        cells.write_csv(
            text, include_header=False, separator=separator, decimal_comma=decimal_comma
        )
        return text.getvalue()

    def labelled(block: pl.DataFrame, start: int) -> tuple[bytes, int]:
        rows = slice(start, start + block.height)
        results = result_columns(labels[rows], outliers[rows], scores[rows].astype(float).round(3))
        # No name of the input begins with a space, so these cannot collide.
        return as_csv(block.hstack(results.rename(lambda name: f" {name}"))), rows.stop

    with path.open("wb") as file:
        file.write(codecs.BOM_UTF8 + as_csv(header))
        for text, n_written in table.map_blocks(labelled):
            file.write(text)
            if progress:
                progress(n_written / table.n_rows)


def _written(columns: list[pl.Series]) -> list[pl.Series]:
    """Return the columns as they are safe to write."""
    columns = [_finite_dates(c) if c.dtype.is_temporal() else as_text(c) for c in columns]
    texts = [j for j, cells in enumerate(columns) if cells.dtype == pl.String]
    is_suspect = stacked([columns[j] for j in texts]).str.contains(_SUSPECT).fill_null(False)
    for i in np.flatnonzero(unstacked(is_suspect, len(texts)).any(axis=0)):
        columns[texts[i]] = _defused(columns[texts[i]])
    return columns


def _finite_dates(cells: pl.Series) -> pl.Series:
    """Spell out the dates that databases store for infinity."""
    days = cells.cast(pl.Date).to_physical().cast(pl.Int64)
    is_far = days.abs() > _FARTHEST_DAY
    if not is_far.any():
        return cells
    word = pl.when(days > 0).then(pl.lit("infinity")).otherwise(pl.lit("-infinity"))
    near = cells.clone().scatter(is_far.arg_true(), None).dt.to_string("iso:strict")
    return pl.select(pl.when(is_far).then(word).otherwise(near).alias(cells.name)).to_series()


def _defused(cells: pl.Series) -> pl.Series:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    cells = cells.replace("", None)  # or it would be written in quotes
    is_number = cells.str.replace_all(r"\s", " ").str.strip_chars().str.contains(AMOUNT)
    runs = cells.str.contains(_FORMULA) & ~is_number & ~cells.str.contains(_NOTHING_TO_RUN)
    return ("'" + cells).zip_with(runs.fill_null(False), cells).alias(cells.name)
