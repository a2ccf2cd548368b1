"""Finding the table in a grid of text: past titles and units, without empty rows."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise, zip_longest
from statistics import median_low

import polars as pl

from metaseed.tables.read.affixes import UNIT, affix_of
from metaseed.tables.read.numbers import cell_kind, cell_shape
from metaseed.tables.read.table import LINE, Origin

HEAD_ROWS = 200  # the rows in which the header is sought
_MAX_HEADER_ROWS, _COLUMNS_JUDGED = 3, 500
_is_unit = re.compile(rf"\s*(?:[(\[].*[)\]]|{UNIT}|-?|n|count|units?)\s*").fullmatch
_is_remark = re.compile(r"\s*(?:#\s*\S.*:|.*:\s*$)").match
_is_json = re.compile(r'\{".*\}').fullmatch  # a survey tool's notes to itself, under the names

Row = Sequence[str]


def find_layout(
    head: Sequence[Row], lines: Sequence[int], origin: Origin, header_row: int | None
) -> tuple[list[str] | None, int]:
    """Return the header among a grid's first rows, if any, and how many rows stand above the data.

    `header_row` counts from 1, and 0 means none. What is skipped is noted, by `lines`, in `origin`.
    """
    if header_row is not None and header_row > len(head):
        raise ValueError(
            f"--header-row {header_row} is too far down: the header must be among this file's "
            f"first {len(head)} rows."
        )
    grid = _HeadRows(head)
    given = header_row - 1 if header_row else None
    at = grid.find_header() if header_row is None else given
    if at is None:
        header, top = None, 0 if header_row == 0 else grid.first_data_row()
        start = top
        origin.notes.append("There is no header, so the columns are called x1, x2 and so on.")
    else:
        top, start = at, at + 1
        while not origin.keep_rows and start - top < _MAX_HEADER_ROWS and grid.continues(start):
            start += 1
        while not given and start - top < _MAX_HEADER_ROWS and grid.completes(top - 1, start):
            top -= 1
        header = _joined(head[top:start])
        if start - top > 1:
            origin.header_rows = [list(row) for row in head[top:start]]
            origin.notes.append(f"Lines {lines[top]} to {lines[start - 1]} make up the header.")
        if not origin.keep_rows and start < len(head) and grid.is_units(start):
            origin.note_skipped("of units", [lines[start]])
            start += 1
    origin.note_skipped("above the table", [lines[i] for i in range(top) if grid.filled[i]])
    return header, start


def _joined(rows: Sequence[Row]) -> list[str]:
    """Join the rows of a header. A blank cell continues the group on its left, as if merged."""
    names = ["" if len(rows) > 1 and _is_json(name) else name for name in rows[-1]]
    for above in reversed(rows[:-1]):
        group, joined = "", []
        for upper, lower in zip_longest(above, names, fillvalue=""):
            upper, lower = upper.strip(), lower.strip()
            group = (upper or group) if lower else ""
            joined.append(f"{group} {lower}".strip() if group != lower != "" else upper or lower)
        names = joined
    return names


def _n_names(header: Row) -> int:
    return len({name.strip() for name in header} - {""})


class _HeadRows:
    """The first rows, and which columns hold numbers further down."""

    def __init__(self, rows: Sequence[Row]) -> None:
        self.rows = rows
        self.kinds = [[cell_kind(cell) for cell in row[:_COLUMNS_JUDGED]] for row in rows]
        self.filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
        self.used = [i for i, count in enumerate(self.filled) if count]
        self.usual_filled = median_low(
            [self.filled[i] for i in self.used[len(self.used) // 2 :]] or [0]
        )
        self.wide = [i for i in self.used if 2 * self.filled[i] >= self.usual_filled]
        self.body = self.wide[len(self.wide) // 2 :]
        self.numeric = set()
        for column in range(max(map(len, self.kinds), default=0)):
            self._admit_shared_units(column)
            kinds = [self.kinds[i][column] for i in self.body if column < len(rows[i])]
            if kinds.count("number") > kinds.count("text"):
                self.numeric.add(column)

    def _admit_shared_units(self, column: int) -> None:
        """Count as numbers the cells, such as "12 pts", whose like stand further down."""
        texts = [i for i in self.used if self.kinds[i][column : column + 1] == ["text"]]
        if len(texts) > 2:
            shapes = {i: cell_shape(self.rows[i][column]) for i in texts}
            counts = Counter(shapes.values())
            for i, shape in shapes.items():
                if shape and counts[shape] > 2 and not affix_of(shape).head:
                    self.kinds[i][column] = "number"

    def find_header(self) -> int | None:
        """The first of the fullest rows of names above the first ordinary row of data."""
        best, best_rank = None, (0, False)
        for i in self.wide:
            if best is None and self._numbers_the_names(i):
                continue
            is_remark = bool(_is_remark(self.rows[i][0]))
            if self._names_columns(i, is_first=best is None):
                if (rank := (_n_names(self.rows[i]), not is_remark)) > best_rank:
                    best, best_rank = i, rank
                if not self.numeric and self.filled[i] >= self.usual_filled and not is_remark:
                    break
            elif self.filled[i] >= self.usual_filled and self._cells(i, "number") and not is_remark:
                break
        return best

    def _numbers_the_names(self, i: int) -> bool:
        """Whether row `i` counts the columns from 1, just above a row that names them."""
        numbers = list(self._cells(i, "number").values())
        counts = len(numbers) > 2 and numbers == [str(n + 1) for n in range(len(numbers))]
        return counts and i + 1 < len(self.rows) and len(self._cells(i + 1, "text")) >= len(numbers)

    def first_data_row(self) -> int:
        holds_numbers = (i for i in self.used if self._cells(i, "number"))
        return next((i for i in holds_numbers if not _is_remark(self.rows[i][0])), 0)

    def continues(self, i: int) -> bool:
        """Whether row `i`, just below a row of names, has names too, and so is no row of data."""
        if i >= len(self.rows) - 1 or self.is_units(i):
            return False
        words, numbers = self._cells(i, "text"), self._cells(i, "number")
        if not numbers and self._names_parts(i):
            return True
        if not all(_is_year(x) and not self._is_usual(c, int(x), i) for c, x in numbers.items()):
            return False
        words |= numbers
        if any(self._cell(j, c) == word for c, word in words.items() for j in self.wide if j > i):
            return False
        if len(set(words.values())) < 2:  # one word, such as "refused", may stand for any number
            return False
        above = self.rows[i - 1]
        return (len(words) == len(self.numeric) and not numbers) or (
            _n_names(_joined([above, self.rows[i]])) > _n_names(above)
        )

    def _names_parts(self, i: int) -> bool:
        """Whether row `i` names the parts of the questions above it, in a table of words.

        It fills each column that has no name, and is unlike the rows below: it lacks a cell that
        they all have, or most of its words are not among their columns' recurring answers.
        """
        rows = [j for j in self.used if j > i]
        columns = range(min(_COLUMNS_JUDGED, max(len(self.rows[i - 1]), len(self.rows[i]))))
        first_named = next((c for c in columns if self._cell(i - 1, c)), len(columns))
        unnamed = [c for c in columns[first_named:] if not self._cell(i - 1, c)]
        if not any(self._cell(i, c) for c in unnamed):
            return False
        below = [Counter(self._cell(j, c) for j in rows) for c in columns]
        if not all(self._cell(i, c) or below[c].keys() <= {""} for c in unnamed):
            return False
        recurring = [c for c in columns if self._cell(i, c) and 2 * len(below[c]) <= len(rows)]
        n_new = sum(self._cell(i, c) not in below[c] for c in recurring)
        lacks_key = not self._cell(i, 0) and "" not in below[0]
        return lacks_key or 2 * n_new > max(2, len(recurring))

    def completes(self, i: int, end: int) -> bool:
        """Whether row `i` is no title, and names columns that the rows below it to `end` do not."""
        if i < 0 or not any(cell.strip() for cell in self.rows[i][1:]):
            return False
        if _is_remark(self.rows[i][0]):
            return False
        return _n_names(_joined(self.rows[i:end])) > _n_names(_joined(self.rows[i + 1 : end]))

    def is_units(self, i: int) -> bool:
        cells = self.rows[i]
        return (
            any(cell.strip() for c, cell in enumerate(cells) if c in self.numeric)
            and all(map(_is_unit, cells))
            and "number" not in self.kinds[i]
        )

    def _cells(self, i: int, kind: str) -> dict[int, str]:
        """The cells of that kind which row `i` has in the columns of numbers."""
        row, kinds = self.rows[i], self.kinds[i]
        return {c: row[c].strip() for c, k in enumerate(kinds) if k == kind and c in self.numeric}

    def _names_columns(self, i: int, is_first: bool) -> bool:
        words, numbers = self._cells(i, "text"), self._cells(i, "number")
        if not self.numeric or (words and len(words) >= len(numbers)):
            return True
        if _is_remark(self.rows[i][0]) or not numbers:
            return False
        values = {c: int(cell) for c, cell in numbers.items() if _is_whole(cell)}
        steps = {b - a for a, b in pairwise(values.values())}
        are_years = all(map(_is_year, numbers.values()))
        are_counted = len(steps) == 1 and min(steps) > 0
        is_series = len(values) == len(numbers) and (
            are_years or (are_counted and (len(values) > 2 or list(values.values()) == [0, 1]))
        )
        if is_series and not any(self._is_usual(c, value, i) for c, value in values.items()):
            return True
        counts_columns = is_series and steps == {1} and min(values.values()) in (0, 1)
        if is_first and (words or (counts_columns and len(values) > 2)):
            raise ValueError(
                f"Row {i + 1} could be the header or data; "
                f"pass --header-row {i + 1}, or --header-row 0 if there is no header."
            )
        return False

    def _is_usual(self, column: int, value: int, row: int) -> bool:
        """Whether a whole number would pass for data in that column."""
        below = [self._cell(i, column) for i in self.wide if i > row]
        whole = [int(cell) for cell in below if _is_whole(cell)]
        if 2 * len(whole) <= len(below):
            return not below
        margin = 1 + (max(whole) - min(whole)) // 4
        return min(whole) - margin <= value <= max(whole) + margin

    def _cell(self, i: int, column: int) -> str:
        return self.rows[i][column].strip() if column < len(self.rows[i]) else ""


def _is_year(cell: str) -> bool:
    return _is_whole(cell) and 1900 <= int(cell) <= 2100


def _is_whole(cell: str) -> bool:
    return len(cell) < 19 and cell.isdecimal()


def without_empty_rows(block: pl.DataFrame) -> pl.DataFrame:
    """Drop the rows of a block of text in which no cell holds anything."""
    empty = pl.repeat(True, block.height, eager=True)
    for cells in block.drop(LINE).iter_columns():
        empty &= (cells.str.strip_chars() == "").fill_null(True)
        if not empty.any():
            return block
    return block.filter(~empty)
