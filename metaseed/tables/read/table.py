"""A table of any size: its names, a sample in memory, and its rows block by block."""

import difflib
import re
import unicodedata
import warnings
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import polars as pl

from metaseed.tables.read.numbers import decimal_mark_shown, doubtful_cell, parse_numbers

BLOCK_CELLS = 300_000
MAX_COLUMNS = 20_000
SAMPLE_ROWS = 20_000
_SAMPLE_CELLS = 2_000_000
_KEPT_CELLS = 2_000_000  # a table up to this size is read once and kept
_BLOCKS_AHEAD = 2

T = TypeVar("T")


@dataclass
class Origin:
    """Where a table came from, and what was decided in reading it."""

    name: str
    path: Path | None = None
    encoding: str | None = None
    separator: str | None = None
    sheet: str | None = None
    decimal: str | None = None  # the mark that the user gave
    frame: Any = None  # the data frame that was passed
    categories: list[int] = field(default_factory=list)  # the columns that it types as such
    notes: list[str] = field(default_factory=list)


class Table:
    """Cells as they were typed or stored, never all in memory unless the table is small.

    `read_blocks` starts a pass over the rows. `header` is as typed, or None if there was none;
    `columns` are unique names for it. `sample` holds random rows in their order: all rows of a
    small table. Columns at the positions `stored_numbers` were numbers before they became text.
    """

    n_rows: int
    sample: pl.DataFrame
    sample_rows: np.ndarray
    last_rows: pl.DataFrame

    def __init__(
        self,
        read_blocks: Callable[[], Iterable[pl.DataFrame]],
        header: Sequence[str] | None,
        width: int,
        origin: Origin,
        stored_numbers: Iterable[int] = (),
    ) -> None:
        check_width(width, origin.name)
        self.origin = origin
        self.has_header = header is not None
        self.header = [f"x{i + 1}" for i in range(width)] if header is None else list(header)
        self.columns = _unique_names(self.header)
        self._names = set(self.columns)
        self._read_blocks = read_blocks
        self._marks = {self.columns[i]: "." for i in stored_numbers}
        self._scan()
        self._find_decimal_marks()

    def blocks(self) -> Iterator[pl.DataFrame]:
        """Yield the rows in order, a block at a time."""
        remaining = self.n_rows
        for block in self._named_blocks():
            if remaining > 0:
                yield block.head(remaining)
            remaining -= block.height
        if remaining > 0:
            raise ValueError(f"{self.origin.name} changed while it was being read.")

    def map_blocks(self, function: Callable[[pl.DataFrame, int], T]) -> Iterator[T]:
        """Yield `function(block, first_row)` in order, working on the next blocks meanwhile."""
        pending: deque[Future[T]] = deque()
        start = 0
        with ThreadPoolExecutor(_BLOCKS_AHEAD) as pool:
            for block in self.blocks():
                pending.append(pool.submit(function, block, start))
                start += block.height
                if len(pending) > _BLOCKS_AHEAD:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()

    def skip(self, rows: np.ndarray) -> None:
        """Forget the rows at these ascending positions."""
        read_all = self._read_blocks

        def read_rest() -> Iterator[pl.DataFrame]:
            start = 0
            for block in read_all():
                positions = np.arange(start, start + block.height)
                start += block.height
                yield block.filter(~np.isin(positions, rows))

        self._read_blocks = read_rest
        self.n_rows -= len(rows)
        stays = ~np.isin(self.sample_rows, rows)
        self.sample, kept = self.sample.filter(stays), self.sample_rows[stays]
        self.sample_rows = kept - np.searchsorted(rows, kept)

    def numbers(self, cells: pl.DataFrame) -> pl.DataFrame:
        """Read some of this table's cells as floats, each column with its decimal mark."""
        return parse_numbers(cells, self._marks)

    def check_decimal_mark(self, column: str) -> None:
        """Refuse a column whose numbers could be read in two ways."""
        if column in self._overruled:
            warnings.warn(
                f"The cells of column {column!r} prove the decimal mark {self._marks[column]!r}, "
                "so --decimal does not apply to it.",
                stacklevel=2,
            )
        if cell := self._doubtful.get(column):
            raise ValueError(
                f"In column {column!r}, {cell!r} could have decimals or thousands; "
                "give the decimal mark with --decimal . or --decimal ,"
            )

    def find(self, name: str) -> str | None:
        """Return the column called `name`, whatever its case, spacing and punctuation."""
        if name in self._names:
            return name
        for key in (_folded, _letters):
            matches = [column for column in self.columns if key(column) == key(name) != ""]
            if len(matches) > 1:
                raise ValueError(f"{name!r} could mean column {matches[0]!r} or {matches[1]!r}.")
            if matches:
                return matches[0]
        return None

    def repeated_names(self) -> set[str]:
        """Return the names that the header gives to more than one column."""
        counts = Counter(name.strip() for name in self.header)
        return {name for name, count in counts.items() if count > 1}

    def _named_blocks(self) -> Iterator[pl.DataFrame]:
        for block in self._read_blocks():
            if block.height:
                named = block.clone()
                named.columns = self.columns
                yield named

    def _scan(self) -> None:
        """Count the rows, and keep the last few and those that draw the lowest random numbers."""
        size = min(SAMPLE_ROWS, max(500, _SAMPLE_CELLS // max(1, len(self.columns))))
        rng = np.random.default_rng(0)
        draws, rows, bar = np.empty(0), np.empty(0, np.int64), 1.0
        kept: list[pl.DataFrame] | None = []
        self.n_rows = 0
        for block in self._named_blocks():
            if self.n_rows == 0:
                self.sample = self.last_rows = block.clear()
            new_draws = rng.random(block.height)
            chosen = np.flatnonzero(new_draws <= bar)
            draws = np.concatenate([draws, new_draws[chosen]])
            rows = np.concatenate([rows, self.n_rows + chosen])
            self.sample = pl.concat([self.sample, block[chosen]])
            if len(draws) > size:
                bar = np.partition(draws, size - 1)[size - 1]
                stay = np.flatnonzero(draws <= bar)
                draws, rows, self.sample = draws[stay], rows[stay], self.sample[stay]
            self.last_rows = pl.concat([self.last_rows, block.tail(5)]).tail(5)
            self.n_rows += block.height
            is_small = self.n_rows * block.width <= _KEPT_CELLS
            kept = [*kept, block] if kept is not None and is_small else None
        if self.n_rows == 0:
            raise ValueError(f"{self.origin.name} has no rows of data.")
        self.sample, self.sample_rows = self.sample.rechunk(), rows
        if kept is not None:
            self._read_blocks = kept.copy

    def _find_decimal_marks(self) -> None:
        """A column's own cells decide, then the user, the other columns, and the separator."""
        texts = [
            cells
            for cells in self.sample.get_columns()
            if cells.dtype == pl.String and cells.name not in self._marks
        ]
        given = self.origin.decimal
        shown = {cells.name: decimal_mark_shown(cells) for cells in texts}
        agreed = {mark for mark in shown.values() if mark}
        usual = "," if self.origin.separator == ";" else "."
        self.decimal_mark = next(iter(agreed)) if len(agreed) == 1 else usual
        if given and len(agreed) != 1:
            self.decimal_mark = given
        self._marks |= {name: mark or given or self.decimal_mark for name, mark in shown.items()}
        self._overruled = {name for name in shown if given and self._marks[name] != given}
        # Where commas separate the cells, they are not also the decimal mark unless cells show it.
        is_settled = given or len(agreed) == 1 or (self.origin.separator == "," and not agreed)
        self._doubtful = {
            cells.name: doubtful_cell(cells, usual)
            for cells in texts
            if not (is_settled or shown[cells.name])
        }


def suggestion(name: str, columns: Iterable[str]) -> str:
    """End a sentence about an absent column, with the likeliest of `columns` if there is one."""
    known = {_folded(column): column for column in columns}
    close = difflib.get_close_matches(_folded(name), known, n=1)
    close = close or [key for key in known if _folded(name) in key]
    return f"; did you mean {known[close[0]]!r}?" if close else "."


def check_width(width: int, source: str) -> None:
    """Refuse a table with more columns than the stated limit."""
    if width > MAX_COLUMNS:
        raise ValueError(f"{source} has {width:,} columns; the limit is {MAX_COLUMNS:,}.")


def block_rows(width: int) -> int:
    """Return the rows in a block: enough that the work per column outweighs its overhead."""
    return max(2_000, BLOCK_CELLS // max(1, width))


def _unique_names(header: Sequence[str]) -> list[str]:
    names: dict[str, None] = {}
    for position, typed in enumerate(header, 1):
        name = typed.strip() or f"unnamed {position}"
        if re.fullmatch(r"\*|\^.*\$", name, re.DOTALL):  # polars would take it for a pattern
            name = f"column {name}"
        while name in names:
            name = f"{name} ({position})"
        names[name] = None
    return list(names)


def _folded(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def _letters(name: str) -> str:
    # Signs such as %, $ and > stay: "margin %" is not "margin".
    return "".join(c for c in _folded(name) if c not in " _-.'()[]")
