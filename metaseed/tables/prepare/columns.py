"""A column that the clustering uses, and how its cells become numbers."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from metaseed.tables.prepare.placeholders import are_among
from metaseed.tables.read.dates import parse_dates
from metaseed.tables.read.numbers import tidy
from metaseed.tables.read.table import Table

KINDS = ("number", "date", "category")


@dataclass
class Column:
    """A number or date is one feature, (value - center) / scale; a category is one a level.

    With a `knee`, asinh(value / knee) stands in for the value. `placeholders` count as missing.
    `shares` describes the fitted values, to notice drift: the share at or below each of
    `quantiles`, or the share of each of `levels`.
    """

    name: str
    kind: str = "number"
    unit: str = ""
    date_format: str = ""
    levels: list[str] = field(default_factory=list)
    placeholders: list[float] = field(default_factory=list)
    knee: float = 0.0
    center: float = 0.0
    scale: float = 1.0
    quantiles: list[float] = field(default_factory=list)
    shares: list[float] = field(default_factory=list)
    missing_share: float = 0.0

    @property
    def width(self) -> int:
        """The number of features that the column becomes."""
        return len(self.levels) if self.kind == "category" else 1


def level_keys(cells: pl.Series) -> pl.Series:
    """Return categories in the form in which they are compared; only an empty cell is missing."""
    keys = tidy(cells).str.to_lowercase().str.replace_all(r"\s+", " ")
    return keys.str.replace(r"^(\d+)\.0$", "$1").replace("", None)


def read_values(table: Table, cells: pl.DataFrame, columns: Sequence[Column]) -> np.ndarray:
    """Return one float a cell: its number, its day, or its level's index; NaN where it has none."""
    numbers = table.numbers(cells[[column.name for column in columns if column.kind == "number"]])
    series = {read.name: read for read in numbers.get_columns()}
    values = np.empty((cells.height, len(columns)), order="F")
    for j, column in enumerate(columns):
        if column.kind == "date":
            series[column.name] = parse_dates(cells[column.name], column.date_format)
        elif column.kind == "category":
            levels = pl.Enum(level_keys(pl.Series(column.levels, dtype=pl.String)))
            series[column.name] = level_keys(cells[column.name]).cast(levels, strict=False)
        values[:, j] = series[column.name].to_physical().to_numpy()
        if column.placeholders:
            values[are_among(values[:, j], column.placeholders), j] = np.nan
    values[np.isinf(values)] = np.nan
    return values


def unskewed(values: np.ndarray, columns: Sequence[Column]) -> np.ndarray:
    """Return a copy of the result of `read_values`, with each knee applied."""
    values = values.copy(order="K")
    for j, column in enumerate(columns):
        if column.knee:
            values[:, j] = np.arcsinh(values[:, j] / column.knee)
    return values


def encode(values: np.ndarray, columns: Sequence[Column]) -> np.ndarray:
    """Turn the result of `read_values` into scaled features; NaN stays NaN."""
    scaled = unskewed(values, columns)
    scaled -= np.array([column.center for column in columns])
    scaled /= np.array([column.scale for column in columns])
    if all(column.kind != "category" for column in columns):
        return scaled
    return np.hstack(
        [
            np.where(np.isnan(cells), np.nan, cells == np.arange(column.width))
            if column.kind == "category"
            else cells
            for column, cells in zip(columns, scaled.T[:, :, None], strict=True)
        ]
    )


def feature_owners(columns: Sequence[Column]) -> np.ndarray:
    """Return, for each feature, the index of its column."""
    return np.repeat(np.arange(len(columns)), [column.width for column in columns])
