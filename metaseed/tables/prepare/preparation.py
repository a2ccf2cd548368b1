"""From a table's cells to the matrix that is clustered, in the same way for fitted and new rows."""

import tempfile
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from pathlib import Path

import numpy as np
import polars as pl

from metaseed.tables.dictionary.entry import Entry
from metaseed.tables.infer.placeholders import are_among, are_usual_placeholders, find_placeholders
from metaseed.tables.infer.ratings import are_ordered, is_no_answer
from metaseed.tables.prepare import drift
from metaseed.tables.prepare.columns import (
    Column,
    are_listed,
    encode,
    feature_owners,
    read_numbers,
    read_unscaled,
    read_values,
    split_answers,
)
from metaseed.tables.prepare.filling import fill, fit_profiles
from metaseed.tables.prepare.inputs import single_unit, warn_of_notations
from metaseed.tables.prepare.scaling import fit_scales
from metaseed.tables.read.cells import is_missing, stacked
from metaseed.tables.read.dates import check_format, choose_format
from metaseed.tables.read.table import Table, block_rows, suggestion
from metaseed.tables.read.vectors import as_text

_FLOAT64_CELLS = 2_000_000  # larger scaled tables take float32: half the memory and time
MAX_BYTES_IN_MEMORY = 100 * 2**20  # a larger matrix goes to a temporary file
_LARGEST = 1e15  # of a float32 feature, so that its square is finite


@dataclass
class Prepared:
    """The matrix of a table's rows, but for its `blank_rows`, which have no value at all.

    A missing cell is NaN there, unless the preparation fills it.
    """

    columns: list[Column]
    matrix: np.ndarray
    blank_rows: np.ndarray
    missing: np.ndarray  # cells, by column
    _filled_bits: np.ndarray | None = field(repr=False)  # one bit a feature: it was filled in

    @property
    def is_filled(self) -> bool:
        """Whether any missing cell was given a value."""
        return self._filled_bits is not None

    def observed(self, rows: slice | np.ndarray) -> np.ndarray:
        """Return rows of the matrix with NaN where a cell was missing."""
        features = np.array(self.matrix[rows], dtype=np.float64)
        if self._filled_bits is not None:
            bits = np.unpackbits(self._filled_bits[rows], axis=1, count=features.shape[1])
            features[bits.view(bool)] = np.nan
        return features

    def slices(self) -> Iterator[slice]:
        """Cut the matrix into blocks."""
        step = block_rows(self.matrix.shape[1])
        return (slice(start, start + step) for start in range(0, len(self.matrix), step))

    def table_rows(self, rows: np.ndarray) -> np.ndarray:
        """Return the table's row for each row of the matrix."""
        kept_above = self.blank_rows - np.arange(len(self.blank_rows))
        return rows + np.searchsorted(kept_above, rows, side="right")

    def spread(self, values: np.ndarray, blank: float) -> np.ndarray:
        """Return one value for each row of the table, from one for each row of the matrix."""
        if len(self.blank_rows) == 0:
            return values
        return np.insert(values, self.blank_rows - np.arange(len(self.blank_rows)), blank)


@dataclass
class Preparation:
    """The columns with their scales, and the profiles that fill missing cells, or None."""

    columns: list[Column]
    profiles: np.ndarray | None
    dtype: str
    n_sampled: int
    seeks_placeholders: bool
    n_input_columns: int

    @classmethod
    def fit(
        cls, table: Table, columns: list[Column], scale: str, robust: bool, seeks_placeholders: bool
    ) -> "Preparation":
        """Learn the preparation of `columns` from `table`."""
        if scale == "none":
            columns = [replace(c, by_cosine=False) if c.by_cosine else c for c in columns]
        sample = read_values(table, table.sample, columns)
        fit_scales(table, columns, sample, scale, robust)
        drift.describe(columns, sample)
        features = encode(sample, columns)
        types = dict(zip(table.columns, table.sample.dtypes, strict=True))
        fits_float32 = all(
            types[c.input_name] in (pl.Float32, pl.List(pl.Float32))
            for c in columns
            if scale == "none" or (c.kind == "vector" and not c.by_cosine)
        )
        is_large = table.n_rows * features.shape[1] > _FLOAT64_CELLS
        dtype = "float32" if is_large and fits_float32 else "float64"
        return cls(columns, None, dtype, len(sample), seeks_placeholders, len(table.columns))

    def filling(self, table: Table) -> "Preparation":
        """Return the same scales, with missing cells filled from the rows of `table`."""
        sample = read_values(table, table.sample, self.columns)
        return replace(self, profiles=fit_profiles(encode(sample, self.columns)))

    def described_by(self, table: Table) -> "Preparation":
        """Return the same scales, with a later table as the one that drift is measured from."""
        columns = [replace(column) for column in self.columns]
        sample = read_values(table, table.sample, columns)
        has_values = ~np.isnan(sample).all(axis=0)
        drift.describe(list(compress(columns, has_values)), sample[:, has_values])
        return replace(
            self, columns=columns, n_sampled=len(sample), n_input_columns=len(table.columns)
        )

    def matched_to(self, table: Table, date_format: str | None = None) -> "Preparation":
        """Return this preparation under the names of another table, warning of what has changed."""
        check_format(date_format)
        width = len(table.columns)
        is_unnamed = not table.has_header or table.header == list(map(str, range(width)))
        if is_unnamed and width != self.n_input_columns:
            raise ValueError(
                f"{table.origin.name} has no column names, so its columns go by position, but it "
                f"has {width:,} and the model's table had {self.n_input_columns:,}."
            )
        columns = match_columns(table, self.columns, date_format)
        self._check_values(table, columns)
        return replace(self, columns=columns)

    def _check_values(self, table: Table, columns: list[Column]) -> None:
        """Give the columns the table's new placeholders, and warn of those that have drifted."""
        units = {c.name: single_unit(table, c.name) for c in columns if c.kind == "number"}
        warn_of_notations(table, list(units))
        sample = read_unscaled(table, table.sample, columns)
        _check_answers(table, columns, sample)
        _warn_of_new_options(table, columns)
        n_codes = are_usual_placeholders(sample).sum(axis=0) * self.seeks_placeholders
        for column, values in compress(zip(columns, sample.T, strict=True), n_codes):
            if column.kind == "number" and not column.missing:
                low, high = column.quantiles[0], column.quantiles[-1]
                found = find_placeholders(column.name, values, table.notations.get(column.name))
                new = [code for code in found if not low <= code <= high]
                column.placeholders = column.placeholders + new
        told = set(table.origin.period_dependent)
        for column, values in zip(
            columns, read_values(table, table.sample, columns).T, strict=True
        ):
            unit = "" if column.row_scale else units.get(column.name, "")
            change = drift.change(column, values, unit, self.n_sampled)
            if change and column.input_name not in told:  # one position speaks for its vector
                told.add(column.input_name)
                warnings.warn(f"Column {column.name!r} {change}.", stacklevel=4)

    def apply(self, table: Table, scratch: Path | None = None) -> Prepared:
        """Prepare all rows, block by block; a large matrix is kept in a file under `scratch`."""
        width = len(feature_owners(self.columns))
        store = _Store(table.n_rows, width, self.dtype, scratch)
        bits = None
        missing = np.zeros(len(self.columns), int)
        unreadable = Unreadable(table, self.columns)
        blank_rows = [np.empty(0, int)]

        def read(block: pl.DataFrame, start: int) -> tuple:
            values = read_values(table, block, self.columns)
            return block, start, encode(values, self.columns), np.isnan(values)

        for block, start, features, absent in table.map_blocks(read):
            if absent.any():
                missing += absent.sum(axis=0)
                unreadable.count(block, absent, start)
                is_blank = np.isnan(features).all(axis=1)
                blank_rows.append(start + np.flatnonzero(is_blank))
                features = features[~is_blank]
            if absent.any() and self.profiles is not None:
                filled = np.isnan(features)
                if bits is None:
                    bits = np.zeros((table.n_rows, (width + 7) // 8), np.uint8)
                bits[store.n_rows :][: len(filled)] = np.packbits(filled, axis=1)
                fill(features, filled, self.profiles)
            store.append(features)
        if store.n_rows == 0:
            raise ValueError(f"No row of {table.origin.name} has a value in the columns used.")
        unreadable.warn()
        if n_blank := table.n_rows - store.n_rows:
            warnings.warn(
                f"Rows with no value in any column used get no cluster: {n_blank:,}.", stacklevel=3
            )
        bits = None if bits is None else bits[: store.n_rows]
        return Prepared(self.columns, store.finish(), np.concatenate(blank_rows), missing, bits)


def match_columns(table: Table, fitted: Sequence[Column], date_format: str | None) -> list[Column]:
    """Return a model's columns under their names, and with their date formats, in this table."""
    names = {column.input_name: table.find(column.input_name) for column in fitted}
    if absent := [own for own, name in names.items() if name is None]:
        hint = suggestion(absent[0], sorted(set(table.columns) - set(names.values())))
        raise ValueError(
            f"{table.origin.name} lacks the column{'s' * (len(absent) > 1)} "
            f"{', '.join(map(repr, absent[:10]))}, which the model needs{hint}"
        )
    for name in table.repeated_names() & set(names.values()):
        warnings.warn(f"Several columns are called {name!r}; they go by order.", stacklevel=4)
    columns = [_renamed(column, str(names[column.input_name])) for column in fitted]
    for column in columns:
        if column.kind == "date":
            found = choose_format(table.sample[column.name], date_format, column.date_format)
            column.date_format = found or column.date_format
    return columns


def _check_answers(table: Table, columns: Sequence[Column], sample: np.ndarray) -> None:
    """Refuse ratings in the other of their two forms: nothing says which end of a scale is 1."""
    for column in compress(columns, np.isnan(sample).all(axis=0)):
        if column.kind not in ("rating", "number"):
            continue
        cells = table.sample[column.name]
        if column.kind == "rating" and np.isfinite(table.numbers(cells.to_frame())).any():
            now, before = "numbers", "words"
        elif column.kind == "number" and are_ordered(
            as_text(cells).cast(pl.String).filter(~is_no_answer(cells)).unique().sort().to_list()
        ):
            now, before = "words", "numbers"
        else:
            continue
        raise ValueError(
            f"Column {column.name!r} of {table.origin.name} has its answers in {now}, and the "
            f"model's were in {before}; export them as {before}."
        )


def _warn_of_new_options(table: Table, columns: Sequence[Column]) -> None:
    for source in dict.fromkeys(column.source for column in columns if column.option):
        options = pl.Series([column.option for column in columns if column.source == source])
        known = [answer for answers in split_answers(options) for answer in answers]
        cells = as_text(table.sample[source]).cast(pl.String).unique().sort()
        answers = pl.Series([x for own in split_answers(cells) for x in own], dtype=pl.String)
        if len(new := answers.filter(~are_listed(answers, [*options, *known]))):
            warnings.warn(
                f"In column {source!r}, the answer {new[0].strip()[:40]!r} is not one of the "
                "model's, and counts for nothing.",
                stacklevel=5,
            )


def _renamed(column: Column, name: str) -> Column:
    return replace(column, source=name) if column.source else replace(column, name=name)


def _spelled(cells: pl.Series, wanted: np.ndarray) -> pl.Series:
    texts = pl.Series(dtype=pl.String).extend_constant(None, len(cells))
    return texts.scatter(np.flatnonzero(wanted), as_text(cells.filter(wanted)).cast(pl.String))


class _Store:
    """A matrix that grows by blocks, in memory or in a temporary file."""

    def __init__(self, most_rows: int, width: int, dtype: str, scratch: Path | None) -> None:
        self.n_rows = 0
        in_memory = most_rows * width * np.dtype(dtype).itemsize <= MAX_BYTES_IN_MEMORY
        self._matrix = np.empty((most_rows if in_memory else 0, width), dtype)
        # Written, not mapped, while it grows: a full disk is then an error, not a crash.
        self._file = None if in_memory else tempfile.TemporaryFile(dir=scratch)  # noqa: SIM115

    def append(self, features: np.ndarray) -> None:
        if self._matrix.dtype == np.float32:
            np.clip(features, -_LARGEST, _LARGEST, out=features)
        if self._file:
            self._file.write(np.ascontiguousarray(features, self._matrix.dtype).tobytes())
        else:
            self._matrix[self.n_rows :][: len(features)] = features
        self.n_rows += len(features)

    def finish(self) -> np.ndarray:
        if self._file is None:
            return self._matrix[: self.n_rows]
        with self._file as file:
            file.flush()
            shape = (self.n_rows, self._matrix.shape[1])
            return np.memmap(file, self._matrix.dtype, "r", shape=shape)


class Unreadable:
    """Cells that hold something, but nothing that their column can use."""

    def __init__(self, table: Table, columns: Sequence[Column]) -> None:
        self._table, self._columns = table, columns
        # By column, and whether they are placeholders: the count, the first row and its cell.
        self.n_declared: Counter[str] = Counter()  # cells that the dictionary rules out
        self._found: dict[tuple[int, bool], tuple[int, int, str]] = {}

    def count(self, block: pl.DataFrame, absent: np.ndarray, start: int) -> None:
        at = [
            j for j in np.flatnonzero(absent.any(axis=0)).tolist() if self._columns[j].position == 0
        ]
        names = [self._columns[j].input_name for j in at]
        columns, rows = np.nonzero(absent[:, at].T)
        series = dict(zip(block.columns, block.get_columns(), strict=True))
        texts = [series[name] for name in names]
        # Only text is spelled out in full; of other columns, just the cells in question.
        texts = [
            x if x.dtype == pl.String else _spelled(x, absent[:, j])
            for j, x in zip(at, texts, strict=True)
        ]
        cells = stacked(texts).gather(columns * block.height + rows)
        is_filled = ~is_missing(cells).to_numpy()
        is_rated = np.array([self._columns[j].kind == "rating" for j in at], bool)[columns]
        is_filled[is_rated] = ~is_no_answer(cells.filter(is_rated)).to_numpy()
        for i in np.unique(columns[is_filled]).tolist():
            own = np.flatnonzero(is_filled & (columns == i))
            self._count_column(at[i], block[names[i]].gather(rows[own]), start + rows[own])

    def _count_column(self, j: int, cells: pl.Series, rows: np.ndarray) -> None:
        column, is_code = self._columns[j], np.zeros(len(rows), bool)
        is_news = ~are_listed(cells, column.missing) if column.missing else ~is_code
        has_range = (column.min, column.max) != (None, None)
        if column.placeholders or has_range:
            numbers = read_numbers(self._table, [cells], [column])[:, 0]
            is_code = are_among(numbers, column.placeholders)
            declared = Entry("", missing=tuple(column.missing)).missing_numbers
            is_news &= ~are_among(numbers, declared)
            if has_range:  # what the dictionary rules out is only counted
                is_news &= is_code | (np.isnan(numbers) & (column.kind in ("number", "age")))
        self.n_declared[column.input_name] += int(np.count_nonzero(~is_news))
        for are_placeholders in np.unique(is_code[is_news]).tolist():
            own = np.flatnonzero(is_news & (is_code == are_placeholders))
            first = (0, int(rows[own[0]]), str(as_text(cells[own[:1]]).item()))
            count, row, cell = self._found.get((j, are_placeholders), first)
            self._found[j, are_placeholders] = (count + len(own), row, cell)

    def warn(self) -> None:
        for (j, are_placeholders), (count, row, cell) in self._found.items():
            column = self._columns[j]
            kinds = {"category": "known category", "vector": f"vector of {column.length} numbers"}
            kinds |= {"age": "year", "rating": "known rating"}
            verdict = f"is not a {kinds.get(column.kind, column.kind)}"
            advice = ""
            if are_placeholders:
                verdict = "is taken for a placeholder"
                advice = (
                    " If they are real values, cluster with --keep-placeholders, or enter (none) "
                    "under missing in the dictionary."
                )
            warnings.warn(
                f"In column {column.input_name!r}, {cell[:40]!r} (data row {row + 1:,}) {verdict}; "
                f"such cells count as missing: {count:,}.{advice}",
                stacklevel=4,
            )
