"""Vectors in one column: lists of numbers, stored as such or typed between brackets."""

import numpy as np
import polars as pl

from metaseed.tables.read.cells import is_missing

_NUMBER = r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?|nan|NaN|null|None"
# What programs write around the numbers: array([…], dtype=float32), np.float32(…), tensor([[…]]).
_WRAPPING = r"dtype=[\w.]+|[A-Za-z_][\w.]*\(|[\[\](){}]"
_CLOSED = r"[\])}]\s*$"
_IS_VECTOR = rf"^\s*(?:(?:{_NUMBER})[\s,;]+)+(?:{_NUMBER})[\s,;]*$"


def as_lists(cells: pl.Series) -> pl.Series:
    """Return a column as lists of floats, null where a cell holds no vector."""
    if cells.dtype == pl.String:
        inner = cells.str.replace_all(_WRAPPING, " ")
        is_vector = inner.str.contains(_IS_VECTOR) & cells.str.contains(_CLOSED)
        cells = inner.scatter((~is_vector).arg_true(), None).str.extract_all(r"[^\s,;]+")
    elif cells.dtype != pl.List:
        return pl.Series(cells.name, [None] * len(cells), pl.List(pl.Float64))
    return cells.cast(pl.List(pl.Float64), strict=False)


def usual_length(cells: pl.Series) -> int:
    """Return the length of the vectors that most filled cells hold, or 0 if they hold none."""
    first = cells.filter(~is_missing(cells)).head(200)
    if first.dtype != pl.List and not first.cast(pl.String).str.contains(_CLOSED).any():
        return 0
    lengths = as_lists(first).list.len().fill_null(0).to_numpy()
    counts = np.bincount(lengths, minlength=1)
    return int(counts.argmax()) if 2 * counts.max() > len(lengths) else 0


def parse_vectors(cells: pl.Series, length: int) -> np.ndarray:
    """Return a row of `length` numbers for each cell; all NaN where it holds no such vector."""
    lists = as_lists(cells)
    fits = (lists.list.len() == length).fill_null(False)
    values = np.full((len(cells), length), np.nan)
    if fits.any():
        values[fits.to_numpy()] = lists.filter(fits).list.to_array(length).to_numpy()
    return values


def as_text(cells: pl.Series) -> pl.Series:
    """Return stored lists as they would be typed, and any other column as it is."""
    if cells.dtype != pl.List:
        return cells
    texts = cells.list.eval(pl.element().cast(pl.String).fill_null("null")).list.join(", ")
    return ("[" + texts + "]").alias(cells.name)
