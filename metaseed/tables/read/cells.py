"""Text cells: Unicode normalisation, the spellings of a missing value, and bulk operations."""

import unicodedata
from collections.abc import Sequence

import numpy as np
import polars as pl

MISSING = {
    *("", "-", "--", "---", ".", "..", "...", "?", "na", "n/a", "n.a.", "n.a", "k.a.", "<na>"),
    *("nan", "-nan", "nat", "null", "(null)", "\\n", "none", "nil", "missing", "unknown"),
    *("(blank)", "#n/a", "#na", "#nv", "#div/0!", "#value!", "#wert!", "#ref!", "#num!"),
    *("#name?", "#null!", "#spill!", "#calc!", "#data!", "'-", "[]"),
    *(":", *(f":{space}{flag}" for space in ("", " ") for flag in "bcdnuz")),  # Eurostat's
}
_PLAIN_SIGNS = dict.fromkeys("−–—‐‒", "-") | {"’": "'", "\x00": ""}
_TO_PLAIN_SIGNS = str.maketrans(_PLAIN_SIGNS)


def tidy(cells: pl.Series) -> pl.Series:
    """Return cells as trimmed text, with look-alike characters made plain."""
    text = cells.cast(pl.String).str.normalize("NFKC")
    return text.str.replace_many(_PLAIN_SIGNS).str.strip_chars()


def tidy_cell(cell: str) -> str:
    """Do as `tidy` does, to one cell."""
    return unicodedata.normalize("NFKC", cell).translate(_TO_PLAIN_SIGNS).strip()


def is_missing(cells: pl.Series) -> pl.Series:
    """Mark the cells that are empty or say that there is no value."""
    if cells.dtype.is_nested():
        return cells.is_null()
    return tidy(cells).str.to_lowercase().is_in(list(MISSING)).fill_null(True)


def stacked(columns: Sequence[pl.Series]) -> pl.Series:
    """Join columns of text end to end.

    A call into polars costs as much as reading a thousand cells, so a wide table is read as one
    long column.
    """
    return pl.concat(columns, rechunk=True) if columns else pl.Series(dtype=pl.String)


def unstacked(values: pl.Series | np.ndarray, n_columns: int) -> np.ndarray:
    """Return one value for each cell of `stacked` columns as a matrix of rows by columns."""
    array = values if isinstance(values, np.ndarray) else values.to_numpy()
    return array.reshape(n_columns, len(array) // max(1, n_columns)).T
