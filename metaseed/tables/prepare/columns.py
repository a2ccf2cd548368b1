"""A column that the clustering uses, and how its cells become numbers."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated

import numpy as np
import polars as pl
from msgspec import Meta

from metaseed.tables.infer.placeholders import are_among
from metaseed.tables.prepare import places
from metaseed.tables.prepare.places import LATITUDE, LONGITUDE
from metaseed.tables.prepare.row_scale import scale_rows
from metaseed.tables.read.cells import is_missing, tidy
from metaseed.tables.read.dates import parse_dates
from metaseed.tables.read.numbers import parse_numbers
from metaseed.tables.read.table import Table
from metaseed.tables.read.vectors import as_text, parse_vectors

_NUMERIC = ("number", "age", "year", LATITUDE, LONGITUDE)
KINDS = (*_NUMERIC, "date", "category", "rating", "vector")
BLANK = "(blank)"  # the other value of a column that holds either one word or nothing
BOX_SEPARATORS = ",;|\n"  # between several answers in one cell
# An embedding has many numbers of both signs; coordinates have few, and monthly sales one sign.
LEAST_EMBEDDING, _LEAST_NEGATIVE = 8, 0.2
_ROW_SCALED = {"center": "vs. row mean", "share": "share of row", "standard": "z-score in row"}

# The ranges that a model file is held to.
Count = Annotated[int, Meta(ge=0, le=2**63 - 1)]
_Positive = Annotated[float, Meta(gt=0)]
_Number = float | Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]


@dataclass
class Column:
    """A number or date is one feature, (value - center) / scale; a category is one a level.

    A column's squared distances count `weight` times. Near-copies name the first of them in
    `copy_of`. An age is `as_of` less the year in the cell. A latitude is followed by its longitude;
    their centres are the middle of the places, which have three features if `on_globe`, else two.

    A rating is a number in words: `grades` has each answer's number, from the lowest.

    `knee` is an asinh cofactor: if set, asinh(value / knee) stands in for the value.
    `placeholders` count as missing.
    `shares` describes the fitted values, to notice drift: the share at or below each of
    `quantiles`, or the share of each of `levels`. `affixes` are the factors of the shapes that its
    cells had, which a few new rows could not show.

    A table's column of vectors becomes one of these for each `position` up to its `length`, all
    with that column as their `source`. With `by_cosine`, each vector is first given length 1. A
    column of several answers likewise becomes a category, No or Yes, for each `option`.

    From the data dictionary come the `label`, the `missing` codes as text, the range from `min` to
    `max`, and `codes`: other spellings of levels or grades, as in {"1": "Never"}. Columns of one
    `row_group` are first scaled within each row, as `row_scale` says. One that `is_share`, of
    a total under --spread, never takes a log scale.
    """

    name: str
    kind: str = "number"
    unit: str = ""
    date_format: str = ""
    levels: list[str] = field(default_factory=list)
    placeholders: list[float] = field(default_factory=list)
    knee: Annotated[float, Meta(ge=0)] = 0.0
    center: _Number = 0.0
    scale: _Positive = 1.0
    quantiles: list[float] = field(default_factory=list)
    shares: list[float] = field(default_factory=list)
    missing_share: float = 0.0
    affixes: dict[str, float] = field(default_factory=dict)
    source: str = ""
    position: Count = 0
    length: Count = 0
    by_cosine: bool = False
    weight: _Positive = 1.0
    copy_of: str = ""
    as_of: Count = 0
    on_globe: bool = False
    grades: dict[str, _Number] = field(default_factory=dict)
    label: str = ""
    codes: dict[str, str] = field(default_factory=dict)
    missing: list[str] = field(default_factory=list)
    min: float | None = None
    max: float | None = None
    option: str = ""
    row_scale: str = ""
    row_group: int = 0
    is_share: bool = False

    @property
    def input_name(self) -> str:
        """The name of the table's column that this one is read from."""
        return self.source or self.name

    @property
    def width(self) -> int:
        """The number of features that the column becomes."""
        return len(self.levels) if self.kind == "category" else 1 + self.on_globe

    @property
    def title(self) -> str:
        """What a reader is told that the values are."""
        name = self.label or self.name
        if self.kind == "age":
            return f"age in {self.as_of} (from {name})"
        return f"{name} {_ROW_SCALED[self.row_scale]}" if self.row_scale else name

    @property
    def divisor(self) -> float:
        """What one unit of the feature is in the column's values."""
        return self.scale / self.weight**0.5


def level_keys(cells: pl.Series) -> pl.Series:
    """Return categories in the form in which they are compared; only an empty cell is missing."""
    keys = tidy(as_text(cells)).str.to_lowercase().str.replace_all(r"\s+", " ")
    return keys.str.replace(r"^(\d+)\.0$", "$1").replace("", None)


def are_listed(cells: pl.Series, values: Sequence[str]) -> np.ndarray:
    """Mark the cells that are one of these values, however they are spelled."""
    keys = level_keys(pl.Series(values, dtype=pl.String))
    return level_keys(cells).fill_null(BLANK).is_in(keys.implode()).to_numpy()


def without_brackets(cells: pl.Series) -> pl.Series:
    """Return lists of words, such as ["a", "b"], as they would be typed: a, b."""
    inner = cells.str.extract(r"""^\[["'](.*)["']\]$""").str.replace_all("""["'], ?["']""", ", ")
    return inner.fill_null(cells)


def split_answers(cells: pl.Series) -> pl.Series:
    """Return the list of answers in each cell of text that is not missing."""
    cells = without_brackets(cells.filter(~is_missing(cells)))
    return cells.str.extract_all(rf"[^{BOX_SEPARATORS}\s][^{BOX_SEPARATORS}]*")


def vector_columns(cells: pl.Series, length: int) -> list[Column]:
    """Return the columns that a table's column of vectors becomes."""
    values = parse_vectors(cells.head(2_000), length)
    negative = (values < 0).sum() / max(1, (np.abs(values) > 0).sum())
    by_cosine = length >= LEAST_EMBEDDING and _LEAST_NEGATIVE < negative < 1 - _LEAST_NEGATIVE
    first = Column("", "vector", source=cells.name, length=length, by_cosine=bool(by_cosine))
    return [replace(first, name=f"{cells.name}[{i}]", position=i) for i in range(length)]


def read_numbers(table: Table, cells: Sequence[pl.Series], columns: Sequence[Column]) -> np.ndarray:
    """Read the cells of each column as the table writes numbers, and as the fitted table did."""
    notations = dict(table.notations)
    for column in columns:
        if column.affixes and (own := notations.get(column.input_name)):
            affixes = replace(own.affixes, factors=own.affixes.factors | column.affixes)
            notations[column.input_name] = replace(own, affixes=affixes)
    return parse_numbers(cells, notations)


def read_values(table: Table, block: pl.DataFrame, columns: Sequence[Column]) -> np.ndarray:
    """Return one float a cell: its number, its day, or its level's index; NaN where it has none."""
    values = read_unscaled(table, block, columns)
    for group, how in {(c.row_group, c.row_scale) for c in columns if c.row_scale}:
        at = [j for j, c in enumerate(columns) if (c.row_group, c.row_scale) == (group, how)]
        values[:, at] = scale_rows(values[:, at], how)
    return values


def read_unscaled(table: Table, block: pl.DataFrame, columns: Sequence[Column]) -> np.ndarray:
    """Return the values as `read_values` does, but without scaling any row."""
    cells = dict(zip(block.columns, block.get_columns(), strict=True))
    at = [j for j, column in enumerate(columns) if column.kind in _NUMERIC]
    numeric = [columns[j] for j in at]
    values = numbers = read_numbers(table, [cells[c.input_name] for c in numeric], numeric)
    if len(at) < len(columns):
        values = np.empty((block.height, len(columns)), order="F")
        values[:, at] = numbers if at else 0
    vectors: dict[str, np.ndarray] = {}
    for j, column in enumerate(columns):
        own = cells[column.input_name]
        if column.kind == "date":
            values[:, j] = parse_dates(own, column.date_format).to_numpy()
            if column.missing:
                values[are_listed(own, column.missing), j] = np.nan
        elif column.option:
            values[:, j] = _read_option(own, column)
        elif column.kind == "category":
            values[:, j] = _read_levels(own, column.levels, column.codes)
        elif column.kind == "rating":
            at_level = _read_levels(own, [*column.grades], column.codes)
            at_level = np.nan_to_num(at_level, nan=-1).astype(int)
            values[:, j] = np.array([*column.grades.values(), np.nan])[at_level]
        elif column.kind == "vector":
            if column.source not in vectors:
                vectors[column.source] = _read_vectors(own, column)
            values[:, j] = vectors[column.source][:, column.position]
        if column.placeholders:
            values[are_among(values[:, j], column.placeholders), j] = np.nan
        if column.min is not None:
            values[values[:, j] < column.min, j] = np.nan
        if column.max is not None:
            values[values[:, j] > column.max, j] = np.nan
        if column.kind == "age":
            values[:, j] = column.as_of - values[:, j]
        elif limits := places.LIMITS.get(column.kind):
            values[(values[:, j] < limits[0]) | (values[:, j] > limits[1]), j] = np.nan
    values[np.isinf(values)] = np.nan
    return values


def _by_spelling(cells: pl.Series, read: Callable[[pl.Series], pl.Series]) -> np.ndarray:
    """Read each different spelling once."""
    cells = as_text(cells).cast(pl.String).fill_null("")
    spellings = cells.unique()
    return read(spellings).cast(pl.Float64).to_numpy()[cells.cast(pl.Enum(spellings)).to_physical()]


def _read_levels(cells: pl.Series, levels: list[str], codes: Mapping[str, str]) -> np.ndarray:
    places = {level: i for i, level in enumerate(levels)}
    keys = level_keys(pl.Series([*levels, *codes], dtype=pl.String))
    index = dict(zip(keys, [*places.values(), *map(places.get, codes.values())], strict=True))
    return _by_spelling(
        cells,
        lambda x: level_keys(x).fill_null(BLANK).replace_strict(index, default=None),
    )


def _read_option(cells: pl.Series, column: Column) -> np.ndarray:
    """1 where the option is among a cell's answers. In a blank cell none is ticked."""
    option = level_keys(pl.Series([column.option]))[0]
    edge = f"[{BOX_SEPARATORS}]"

    def read(spellings: pl.Series) -> pl.Series:
        keys = level_keys(without_brackets(spellings).str.replace_all("\n", ",")).fill_null("")
        is_ticked = keys.str.contains(rf"(?:^|{edge}) ?{pl.escape_regex(option)} ?(?:$|{edge})")
        is_refused = is_missing(spellings) & ~keys.is_in(["", "none", "[]", "-", option])
        return is_ticked.set(is_refused | pl.Series(are_listed(spellings, column.missing)), None)

    return _by_spelling(cells, read)


def _read_vectors(cells: pl.Series, column: Column) -> np.ndarray:
    vectors = parse_vectors(cells, column.length)
    if column.by_cosine:
        with np.errstate(invalid="ignore"):  # a vector of zeros has no direction, so it is missing
            vectors /= np.sqrt(np.nansum(vectors * vectors, axis=1, keepdims=True))
    return np.asfortranarray(vectors)


def unskewed(values: np.ndarray, columns: Sequence[Column]) -> np.ndarray:
    """Return a copy of the result of `read_values`, with asinh applied to skewed columns."""
    values = values.copy(order="K")
    for j, column in enumerate(columns):
        if column.knee:
            values[:, j] = np.arcsinh(values[:, j] / column.knee)
    return values


def encode(values: np.ndarray, columns: Sequence[Column]) -> np.ndarray:
    """Turn the result of `read_values` into scaled features; NaN stays NaN."""
    scaled = unskewed(values, columns)
    scaled -= np.array([column.center for column in columns])
    scaled /= np.array([column.divisor for column in columns])
    if all(column.kind not in ("category", LATITUDE) for column in columns):
        return scaled
    owners = feature_owners(columns)
    features = scaled[:, owners]
    for j, column in enumerate(columns):
        if column.kind == "category":
            cells = values[:, j, None]
            own = (cells == np.arange(column.width)) / column.divisor
            features[:, owners == j] = np.where(np.isnan(cells), np.nan, own)
        elif column.kind == LATITUDE:
            middle, is_flat = (column.center, columns[j + 1].center), not columns[j + 1].on_globe
            points = places.project(values[:, j : j + 2], middle, is_flat)
            features[:, (owners == j) | (owners == j + 1)] = points / column.divisor
    return features


def decode(features: np.ndarray, columns: Sequence[Column]) -> np.ndarray:
    """Undo `encode`."""
    owners = feature_owners(columns)
    is_plain = len(owners) == len(columns)
    values = features if is_plain else features[:, np.searchsorted(owners, range(len(columns)))]
    values = values * np.array([column.divisor for column in columns])
    values += np.array([column.center for column in columns])
    for j, column in enumerate(columns):
        if column.knee:
            values[:, j] = column.knee * np.sinh(values[:, j])
        elif column.kind == "category":
            own = features[:, owners == j]
            values[:, j] = np.where(np.isnan(own[:, 0]), np.nan, own.argmax(axis=1))
        elif column.kind == LONGITUDE:
            points = features[:, (owners == j - 1) | (owners == j)] * column.divisor
            middle = (columns[j - 1].center, column.center)
            values[:, j - 1 : j + 1] = places.unproject(points, middle)
    return values


def feature_owners(columns: Sequence[Column]) -> np.ndarray:
    """Return, for each feature, the index of its column."""
    return np.repeat(np.arange(len(columns)), [column.width for column in columns])
