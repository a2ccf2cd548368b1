"""A table of any size: its names, a sample in memory, and its rows block by block."""

import difflib
import re
import unicodedata
import warnings
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import polars as pl

from metaseed.tables.read.numbers import Notation, learn_notations, parse_numbers

BLOCK_CELLS = 300_000
MAX_COLUMNS = 20_000
MAX_CELLS = 50_000_000  # of the formats that are held in memory whole
SAMPLE_ROWS = 20_000
_SAMPLE_CELLS = 2_000_000
_KEPT_CELLS = 2_000_000  # a table up to this size is read once and kept
_BLOCKS_AHEAD = 2
END_ROWS = 20  # kept from each end of a table, where totals and remarks stand
LINE = "line"  # the last column of a file's blocks: the line on which each row starts
_WORD = re.compile(r"[^\W\d_]{4,}")  # shorter ones, such as "per", are shared by chance

T = TypeVar("T")


@dataclass
class ColumnMetadata:
    """What a file of SPSS, Stata or SAS declares about a column. Codes are given as text."""

    label: str = ""
    values: dict[str, str] = field(default_factory=dict)  # each valid code's label, in order
    missing: list[str] = field(default_factory=list)  # the codes that stand for no value
    measure: str = ""  # "nominal", "ordinal" or "scale", if it is stated


@dataclass
class Origin:
    """Where a table came from, and what was decided in reading it."""

    name: str
    path: Path | None = None
    encoding: str | None = None
    separator: str | None = None
    sheet: str | None = None
    decimal: str | None = None  # the mark that the user gave
    keep_rows: bool = False  # no row below the header is to be skipped
    frame: Any = None  # the data frame that was passed
    categories: list[int] = field(default_factory=list)  # the columns that it types as such
    unusable: dict[int, str] = field(default_factory=dict)  # columns, each with the reason
    hidden_columns: list[int] = field(default_factory=list)  # of a sheet
    hidden_lines: np.ndarray = field(default_factory=lambda: np.empty(0, int))
    text_cells: dict[int, list[np.ndarray]] | None = None  # of a sheet: their lines, by column
    header_rows: list[list[str]] = field(default_factory=list)  # if several were joined
    n_days: int = 0  # that the transactions span, of which the rows are totals
    period_dependent: set[str] = field(default_factory=set)  # columns that another period shifts
    notes: list[str] = field(default_factory=list)
    skipped: dict[str, list[int]] = field(default_factory=dict)  # lines, by what they hold

    def note_skipped(self, what: str, lines: Sequence[int]) -> None:
        """Record lines that are no rows of the table."""
        if lines:
            self.skipped[what] = sorted([*self.skipped.get(what, []), *lines])

    def told(self) -> list[str]:
        """Return the notes, and a sentence for each kind of skipped row."""
        return self.notes + [
            f"Skipped {len(lines):,} row{'s' * (len(lines) > 1)} {what}: {some_lines(lines)}."
            for what, lines in self.skipped.items()
        ]


class Table:
    """Cells as they were typed or stored, never all in memory unless the table is small.

    `read_blocks` starts a pass over the rows. `header` is as typed, or None if there was none;
    `columns` are unique names for it. `sample` holds random rows in their order: all rows of a
    small table. Columns at the positions `stored_numbers` were numbers before they became text.
    Blocks may have one more column, `LINE`.
    """

    n_rows: int
    sample: pl.DataFrame
    sample_rows: np.ndarray
    first_rows: pl.DataFrame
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
        self.metadata: dict[str, ColumnMetadata] = {}
        self._names = set(self.columns)
        self._read_blocks = read_blocks
        self._skipped = np.empty(0, int)
        self._scan()
        self._learn_notations({self.columns[i] for i in stored_numbers})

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
        """Forget the rows at these ascending positions. It is done once, on reading."""
        read_all = self._read_blocks

        def read_rest() -> Iterator[pl.DataFrame]:
            start = 0
            for block in read_all():
                positions = np.arange(start, start + block.height)
                start += block.height
                yield block.filter(~np.isin(positions, rows))

        self._read_blocks, self._skipped = read_rest, rows
        self.n_rows -= len(rows)
        stays = ~np.isin(self.sample_rows, rows)
        self.sample, kept = self.sample.filter(stays), self.sample_rows[stays]
        self.sample_rows = kept - np.searchsorted(rows, kept)
        self.__dict__.pop("sample_numbers", None)

    def lines(self, rows: np.ndarray) -> np.ndarray:
        """Return the line of the file, or row of the sheet, on which each of these rows starts."""
        rows = rows + np.searchsorted(self._skipped - np.arange(len(self._skipped)), rows, "right")
        starts, offsets = np.hstack(self._line_offsets)
        return rows + offsets[np.searchsorted(starts, rows, "right") - 1]

    def numbers(self, cells: pl.DataFrame) -> np.ndarray:
        """Read some of this table's columns as floats, each in its own notation."""
        return parse_numbers(cells.get_columns(), self.notations)

    @cached_property
    def sample_numbers(self) -> np.ndarray:
        """The sample as floats, NaN where a cell is no number."""
        return self.numbers(self.sample)

    def check_decimal_mark(self, column: str) -> None:
        """Refuse a column whose numbers could be read in two ways."""
        notation, given = self.notations.get(column, Notation()), self.origin.decimal
        if given and notation.proven_mark not in (None, given):
            warnings.warn(
                f"The cells of column {column!r} prove the decimal mark {notation.mark!r}, "
                "so --decimal does not apply to it.",
                stacklevel=2,
            )
        cell = notation.either_way
        if cell and not self._is_mark_settled and notation.is_grouped == (notation.mark in cell):
            raise ValueError(
                f"In column {column!r}, {cell!r} could have decimals or thousands; "
                "give the decimal mark with --decimal . or --decimal ,"
            )

    def find(self, name: str) -> str | None:
        """Return the column called `name`, whatever its case, spacing and punctuation.

        Under a header of several rows, a column also answers to its name in any one of them.
        """
        if name in self._names:
            return name
        for key, spellings in self._spellings:
            matches = spellings.get(key(name) or None, [])
            if len(matches) > 1:
                raise ValueError(f"{name!r} could mean column {matches[0]!r} or {matches[1]!r}.")
            if matches:
                return matches[0]
        return None

    def matching(self, typed: str) -> list[str]:
        """Return the columns that a user means by a name, a pattern with *, or a name's start.

        A start is whole words that begin one name only, such as the Q3 of a long question. Two of
        these around a dash or colon mean all columns from the one to the other.
        """
        if found := self._matching_one(typed):
            return found
        for dash in re.finditer(r"[-–:]", typed):
            ends = [self._matching_one(end) for end in (typed[: dash.start()], typed[dash.end() :])]
            if all(len(end) == 1 for end in ends) and 0 < dash.start() < len(typed) - 1:
                first, last = (self.columns.index(end[0]) for end in ends)
                return self.columns[first : last + 1]
        return []

    def _matching_one(self, typed: str) -> list[str]:
        if column := self.find(typed):
            return [column]
        text = _folded(typed)
        if "*" in text:
            pattern = re.sub(r"[?\[]", r"[\g<0>]", text)  # questions end in a question mark
            return [name for name in self.columns if fnmatchcase(_folded(name), pattern)]
        begins = re.compile(rf"{re.escape(text)}(?![^\W_])").match
        found = [name for name in self.columns if begins(_folded(name))]
        return found if len(found) == 1 else []

    @cached_property
    def _spellings(self) -> list[tuple[Callable[[str], str], dict[str | None, list[str]]]]:
        found: list[Any] = []
        for names in (self.columns, *map(_unique_names, reversed(self.origin.header_rows))):
            for key in (_folded, _letters):
                spellings: dict[str | None, list[str]] = {}
                for name, column in zip(names, self.columns, strict=False):
                    spellings.setdefault(key(name), []).append(column)
                found.append((key, spellings))
        return found

    def repeated_names(self) -> set[str]:
        """Return the names that the header gives to more than one column."""
        counts = Counter(name.strip() for name in self.header)
        return {name for name, count in counts.items() if count > 1}

    def _named_blocks(self) -> Iterator[pl.DataFrame]:
        return (self._named(block) for block in self._read_blocks() if block.height)

    def _named(self, block: pl.DataFrame) -> pl.DataFrame:
        named = block.clone()
        if named.width > len(self.columns):
            named.drop_in_place(LINE)
        named.columns = self.columns
        return named

    def _scan(self) -> None:
        """Count the rows; keep both ends, and a reservoir sample: the rows of lowest random key."""
        rng = np.random.default_rng(0)
        keys, rows, threshold = np.empty(0), np.empty(0, np.int64), 1.0
        kept: list[pl.DataFrame] | None = []
        self._line_offsets = [np.array([[0], [1]])]  # from which row on, line less row
        self.n_rows = 0
        for raw in filter(len, self._read_blocks()):
            block = self._named(raw)
            if raw.width > block.width:
                offsets = raw[LINE].to_numpy() - np.arange(self.n_rows, self.n_rows + raw.height)
                changes = np.flatnonzero(np.diff(offsets, prepend=-1))
                self._line_offsets.append(np.array([self.n_rows + changes, offsets[changes]]))
            if self.n_rows == 0:
                self.sample = self.first_rows = self.last_rows = block.clear()
                # A vector or a long text counts as several cells.
                width = max(1, block.width, block.estimated_size() // (16 * block.height))
                size = int(min(SAMPLE_ROWS, max(500, _SAMPLE_CELLS // width)))
            new_keys = rng.random(block.height)
            chosen = np.flatnonzero(new_keys <= threshold)
            keys = np.concatenate([keys, new_keys[chosen]])
            rows = np.concatenate([rows, self.n_rows + chosen])
            self.sample = self.sample.vstack(block[chosen])
            if len(keys) > size:
                threshold = np.partition(keys, size - 1)[size - 1]
                stay = np.flatnonzero(keys <= threshold)
                keys, rows, self.sample = keys[stay], rows[stay], self.sample[stay]
            if self.n_rows < END_ROWS:
                self.first_rows = self.first_rows.vstack(block).head(END_ROWS)
            self.last_rows = self.last_rows.vstack(block).tail(END_ROWS)
            self.n_rows += block.height
            is_small = self.n_rows * width <= _KEPT_CELLS
            kept = [*kept, block] if kept is not None and is_small else None
        if self.n_rows == 0:
            raise ValueError(f"{self.origin.name} has no rows of data.")
        self.sample, self.sample_rows = self.sample.rechunk(), rows
        if kept is not None:
            self._read_blocks = kept.copy

    def _learn_notations(self, stored_numbers: set[str]) -> None:
        """A column's own cells decide its mark, then the user, the others, and the separator."""
        texts = [cells for cells in self.sample.get_columns() if cells.dtype == pl.String]
        self.notations = learn_notations(texts)
        for name in stored_numbers & self.notations.keys():
            self.notations[name].proven_mark, self.notations[name].either_way = None, ""
        typed = [found for name, found in self.notations.items() if name not in stored_numbers]
        given, separator = self.origin.decimal, self.origin.separator
        agreed = {notation.proven_mark for notation in typed if notation.proven_mark}
        usual = given or ("," if separator == ";" else ".")
        self.decimal_mark = next(iter(agreed)) if len(agreed) == 1 else usual
        for notation in typed:
            notation.mark = notation.proven_mark or given or self.decimal_mark
        # Where commas separate the cells, they are not also the decimal mark unless cells show it.
        self._is_mark_settled = given or len(agreed) == 1 or (separator == "," and not agreed)


def some_lines(lines: Sequence[int], most: int = 12) -> str:
    """List the first few lines, as in "lines 3, 9 and 20 more"."""
    more = f" and {len(lines) - most:,} more" * (len(lines) > most)
    return f"line{'s' * (len(lines) > 1)} {', '.join(map(str, lines[:most]))}{more}"


def suggestion(name: str, columns: Iterable[str]) -> str:
    """End a sentence about an absent column, with the likeliest of `columns` if there is one."""
    known = {_folded(column): column for column in columns}
    close = difflib.get_close_matches(_folded(name), known, n=1)
    close = close or [key for key in known if _folded(name) in key]
    words = set(_WORD.findall(_folded(name)))
    close = close or [key for key in known if words & set(_WORD.findall(key))]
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
