"""Skipping the rows that are no data: totals, averages, and the header again.

A row goes only on proof. A word such as "total" is none, since a customer may be called so: it
only says which numbers to check.
"""

import re
import warnings
from dataclasses import dataclass

import numpy as np
import polars as pl

from metaseed.tables.read import sums
from metaseed.tables.read.cells import stacked, unstacked
from metaseed.tables.read.table import END_ROWS, Table, some_lines

# Written in the syntax that Python and polars share.
_TOTAL = (
    r"(?:sub-?)?tota?al(?:s|e|es|t)?|sum|summa|suma|somme|\w*summe|\w*gesamt|\w*ergebnis|overall|"
    r"razem|celkem|yhteensä|toplam|итого?|всего|σύνολο|합계|소계|[合总總小総][计計]"
)
_STATISTIC = (
    r"averages?|avg|mean|mittelwert|durchschnitt|moyenne|promedio|m[eé]dia|среднее|平均|median|"
    r"min(?:imum)?|max(?:imum)?|count|std|stdev|standard deviation"
)
_SUMMARY = rf"(?i)\b(?:{_TOTAL}|{_STATISTIC})\b|[合总總小総][计計]"
names_summary = re.compile(_SUMMARY).search
_is_only_total = re.compile(rf"(?i)\W*(grand )?(?:{_TOTAL})\W*").fullmatch
_MAX_COLUMNS = 12  # of numbers, and of labels, that are checked
_MIN_ROWS = 3  # that a total can be told from
_MIN_DIGITS = 3  # of a sum that a row without a label matches


def drop_totals(table: Table) -> None:
    """Make `table` skip the rows that are proven to be no data, and note their lines."""
    if table.origin.keep_rows:
        return
    n_numbers = np.isfinite(table.sample_numbers).sum(axis=0)
    is_numeric = 2 * n_numbers > table.sample.height
    columns = _CheckedColumns(
        table,
        [table.columns[j] for j in np.flatnonzero(is_numeric)[:_MAX_COLUMNS]],
        [table.columns[j] for j in np.flatnonzero(n_numbers < table.sample.height)[:_MAX_COLUMNS]],
    )
    if table.sample.height == table.n_rows:
        rows = columns.read(table.sample)
    elif _may_have_totals(table, columns):
        parts = list(table.map_blocks(lambda block, _: columns.read(block)))
        rows = _RowFeatures.joined(parts)
    else:
        return
    found = {"repeating the header": np.flatnonzero(rows.repeats_header)}
    if columns.numeric:
        totals = _totals(table, rows)
        found |= {"of totals or averages": totals, "of remarks": _remarks(table, totals)}
    skipped = np.unique(np.concatenate(list(found.values())))
    if 0 < len(skipped) < table.n_rows:
        for what, positions in found.items():
            table.origin.note_skipped(what, table.lines(positions).tolist())
        table.origin.notes.append("--keep-rows keeps every row below the header.")
        table.skip(skipped)


@dataclass
class _RowFeatures:
    """What is checked of each row. `labels` holds its first cell with a word such as "total"."""

    values: np.ndarray
    labels: pl.Series
    n_texts: np.ndarray
    repeats_header: np.ndarray

    @classmethod
    def joined(cls, parts: list["_RowFeatures"]) -> "_RowFeatures":
        return cls(
            np.concatenate([part.values for part in parts]),
            pl.concat([part.labels for part in parts]),
            np.concatenate([part.n_texts for part in parts]),
            np.concatenate([part.repeats_header for part in parts]),
        )


@dataclass
class _CheckedColumns:
    """The columns that hold mostly numbers, and those that hold anything else."""

    table: Table
    numeric: list[str]
    textual: list[str]

    def read(self, block: pl.DataFrame) -> _RowFeatures:
        table, n = self.table, block.height
        values = table.numbers(block[self.numeric]) if self.numeric else np.empty((n, 0))
        values[np.isinf(values)] = np.nan
        # The first column too, where a total may have the place of an id that no sampled row lacks.
        names = list(dict.fromkeys([table.columns[0], *self.textual]))
        cells = stacked(block[names].get_columns())
        has_word = unstacked(cells.str.contains(_SUMMARY).fill_null(False), len(names))
        labels = cells.gather(has_word.argmax(axis=1) * n + np.arange(n))
        labels = labels.scatter(np.flatnonzero(~has_word.any(axis=1)), None)
        is_text = unstacked(cells.str.contains(r"\pL").fill_null(False), len(names))
        repeats = (block.to_series(0).fill_null("") == table.header[0]).to_numpy(writable=True)
        repeats &= table.has_header and bool(self.numeric)
        if repeats.any():
            same = [[c or "" for c in row] == table.header for row in block.filter(repeats).rows()]
            repeats[repeats] = same
        return _RowFeatures(values, labels, is_text.sum(axis=1, dtype=np.int8), repeats)


def _may_have_totals(table: Table, columns: _CheckedColumns) -> bool:
    """Whether the rows at hand give a reason to go through a large table."""
    head, sample = columns.read(next(table.blocks())), columns.read(table.sample)
    tail = columns.read(table.last_rows)
    if any(rows.labels.count() or rows.repeats_header.any() for rows in (head, sample, tail)):
        return True
    ends = np.abs(np.vstack([head.values[:END_ROWS], tail.values]))
    inner = (table.sample_rows >= END_ROWS) & (table.sample_rows < table.n_rows - END_ROWS)
    is_huge = ends > np.nansum(np.abs(sample.values[inner]), axis=0) / 2
    return bool(is_huge.any()) or sums.starts_with_subtotals(head.values)


def _totals(table: Table, rows: _RowFeatures) -> np.ndarray:
    is_data = ~rows.repeats_header
    labelled = rows.labels.is_not_null().to_numpy()
    at = np.flatnonzero(is_data)
    subtotals = at[sums.find_subtotals(rows.values[at], labelled[at])]
    # Formulas that no spreadsheet has computed yet leave a bare label beside zeros.
    blank = np.flatnonzero(labelled & (rows.n_texts == 1) & ~(np.abs(rows.values) > 0).any(axis=1))
    uncomputed = [i for i in blank.tolist() if _is_only_total(rows.labels[i])]
    is_data[_unless_category(np.union1d(subtotals, uncomputed).astype(int), rows.labels)] = False
    is_data[_grand_totals(table, rows, is_data)] = False
    return np.flatnonzero(~is_data & ~rows.repeats_header)


def _unless_category(found: np.ndarray, labels: pl.Series) -> np.ndarray:
    """Leave out the rows whose label mostly stands on rows that sum up nothing."""
    rows = pl.DataFrame({"label": labels, "found": np.isin(np.arange(len(labels)), found)})
    stays = rows.select(pl.col("label").is_null() | (pl.col("found").mean().over("label") >= 0.5))
    return found[stays.to_series().to_numpy()[found]]


def _grand_totals(table: Table, rows: _RowFeatures, is_data: np.ndarray) -> list[int]:
    """Return the rows at either end whose numbers describe all the other rows."""
    at = np.flatnonzero(is_data & np.isfinite(rows.values).any(axis=1))
    counts = dict(rows.labels.gather(at).drop_nulls().value_counts().iter_rows())
    ends: list[int] = []
    for inward in (at[:END_ROWS].tolist(), at[::-1][:END_ROWS].tolist()):
        for depth, i in enumerate(inward):
            if depth and rows.labels[i] is None:
                break
            ends.append(i)
    labels = {i: rows.labels[i] for i in ends if counts.get(rows.labels[i], 0) in (1, 2)}
    found: list[int] = []
    doubtful = []
    for i in sorted(set(ends)):
        others = np.setdiff1d(at, [i, *labels], assume_unique=True)
        # Labelled rows may be customers after all, and then count toward the total.
        choices = [others, np.setdiff1d(at, [i, *found]), np.setdiff1d(others, _hidden(table, at))]
        bodies = [rows.values[each] for each in choices if len(each) >= _MIN_ROWS]
        is_marked = i in labels or (rows.n_texts[i] < np.median(rows.n_texts[at]))
        neighbour = 0 if 2 * i < len(is_data) else -1
        if any(_is_sum(rows.values[i], body, is_marked) for body in bodies) or (
            i in labels
            and bodies
            and _is_statistic(rows.values[i], bodies[0], bodies[0][neighbour], labels[i])
        ):
            found.append(i)
        elif i in labels and _is_only_total(labels[i]):
            doubtful.append(i)
    if doubtful:
        warnings.warn(
            f"The row called {labels[doubtful[0]]!r} was kept, since its numbers are not the sums "
            f"of the others: {some_lines(table.lines(np.array(doubtful)).tolist())}.",
            stacklevel=4,
        )
    return found


def _hidden(table: Table, rows: np.ndarray) -> np.ndarray:
    """A workbook's total may leave out the rows that its filter hides."""
    return rows[np.isin(table.lines(rows), table.origin.hidden_lines)]


def _is_sum(row: np.ndarray, body: np.ndarray, is_marked: bool) -> bool:
    """Rates and ids do not add up, so not every column must, but what does outweighs its parts."""
    largest = np.fmax.reduce(np.abs(body), axis=0)
    totals = np.nansum(body, axis=0)
    agreeing = sums.agree(row, totals) & (np.abs(row) > largest)
    if is_marked or not agreeing.any():
        return bool(agreeing.any())
    # Without a label, it takes more: a close match in most columns, or an exact one in any.
    digits = sums.significant_digits(row, body)
    is_close = agreeing.sum() > 1 and sums.are_mostly(agreeing, row)
    counts = agreeing if is_close else agreeing & np.isclose(row, totals, rtol=1e-9, atol=0)
    return bool(digits[counts].max(initial=0) >= _MIN_DIGITS - is_close)


def _is_statistic(row: np.ndarray, body: np.ndarray, neighbour: np.ndarray, label: str) -> bool:
    """Whether a labelled row holds a mean, an extreme or the like of most columns."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # an empty column
        if _is_only_total(label):
            # Later edits spoil the sums, but leave a total that outweighs half of all rows.
            is_huge = np.abs(row) > 3 * np.nanmax(np.abs(body), axis=0)
            if sums.are_mostly(is_huge & (2 * np.abs(row) > np.abs(np.nansum(body, axis=0))), row):
                return True
        statistics = [
            *(of(body, axis=0) for of in (np.nanmean, np.nanmedian, np.nanmin, np.nanmax)),
            *(np.nanstd(body, axis=0, ddof=ddof) for ddof in (0, 1)),
            np.isfinite(body).sum(axis=0),
        ]
    # A mean is often shown with as few decimals as the cells.
    steps = np.array([10.0 ** -len(f"{x:.10g}".partition(".")[2]) for x in row])
    slack = np.minimum(steps / 2, np.abs(row) / 50)
    # The last of a series of ids or dates agrees with their maximum, and often with their mean.
    is_serial = sums.agree(row, neighbour) & (np.abs(row) >= 1 / sums.TOLERANCE)
    return any(
        sums.are_mostly((sums.agree(row, each) | (np.abs(row - each) < slack)) & ~is_serial, row)
        for each in statistics
    )


def _remarks(table: Table, totals: np.ndarray) -> np.ndarray:
    """Return the rows below the last total, if each has one cell, and that is no number."""
    n_below = table.n_rows - 1 - totals[-1] if len(totals) else 0
    if not 0 < n_below < table.last_rows.height or n_below > totals[-1]:
        return np.empty(0, int)
    below = table.last_rows.tail(n_below)
    are_remarks = np.isnan(table.numbers(below)).all() and all(
        sum(bool(cell and cell.strip()) for cell in row) == 1 for row in below.rows()
    )
    return np.arange(table.n_rows - n_below * are_remarks, table.n_rows)
