"""Skipping the rows that sum up other rows: totals, subtotals and averages."""

import re
from collections import deque

import numpy as np
import polars as pl

from metaseed.tables.read.table import Table

# Written in the syntax that Python and polars share.
_TOTAL = r"(?i:total|sum|gesamt|ergebnis|итог|[合总總小][计計])"
_SUMMARY = rf"{_TOTAL}|(?i:average|avg|mean|mittelwert|durchschnitt|moyenne|promedio|平均)"
_is_only_total = re.compile(r"(?i)\s*((grand )?totals?|(gesamt)?summe|gesamt)[\s:]*").fullmatch
_is_only_summary = re.compile(rf"(?i)(grand |sub-?)?({_SUMMARY}|gesamtsumme)(s|me|о)?:?").fullmatch
_is_zero = re.compile(r"0?([.,]0+)?").fullmatch  # or empty
_TOLERANCE = 1e-3  # cells are rounded for display
_GROUPS_BACK = 200  # the subtotals that one of a higher level may span


def drop_totals(table: Table) -> None:
    """Make `table` skip its rows of totals and averages, and say so in its notes."""
    _drop_last_total(table)
    if _labelled(table.sample).any() or _labelled(table.last_rows).any():
        rows = _summary_rows(table)
        if 0 < len(rows) < table.n_rows:
            table.skip(rows)
            table.origin.notes.append(f"Rows of totals or averages were skipped: {len(rows):,}.")


def _drop_last_total(table: Table) -> None:
    """Cut off a last row that holds the sums of the rows above it, and the remarks below it."""
    ending = table.last_rows.rows()
    while ending and sum(bool(cell and cell.strip()) for cell in ending[-1]) < 2:
        ending.pop()
    at = table.n_rows - table.last_rows.height + len(ending) - 1
    if not ending or at < 3:
        return
    last = table.numbers(table.last_rows.slice(len(ending) - 1, 1)).to_numpy()[0]
    above = table.numbers(table.sample.filter(table.sample_rows < at))
    largest = above.select(pl.all().abs().max()).to_numpy()[0]
    stands_out = np.flatnonzero(np.abs(last) > largest)
    if len(stands_out) == 0:
        return
    sums = sum(
        table.numbers(b[:, stands_out]).fill_nan(None).sum().to_numpy()[0] for b in table.blocks()
    )
    n_sums = np.isclose(sums - last[stands_out], last[stands_out], rtol=_TOLERANCE, atol=0).sum()
    is_marked = any(not cell or re.search(_TOTAL, cell) for cell in ending[-1])
    # Hidden rows and later edits spoil the sums, but a plain "Total" still towers over the rest.
    is_stale = any(_is_only_total(cell or "") for cell in ending[-1]) and bool(
        (np.abs(last) > 3 * largest).any()
    )
    if is_stale or n_sums >= (1 if is_marked else max(2, np.isfinite(last).sum())):
        note = "The last row holds totals, and was skipped."
        if below := table.last_rows.rows()[len(ending) :]:
            first = "".join(cell or "" for cell in below[0]).strip()
            note = (
                "A row of totals was skipped, and the rows below it, which have one cell each, "
                f"such as {first[:40]!r}: {len(below)}."
            )
        table.skip(np.arange(at, table.n_rows))
        table.origin.notes.append(note)


def _labelled(block: pl.DataFrame) -> np.ndarray:
    """Mark the rows with a word such as "total" in one of the first columns."""
    has_word = pl.all().cast(pl.String).str.contains(_SUMMARY).fill_null(False)
    return block[:, :5].select(pl.any_horizontal(has_word)).to_series().to_numpy()


def _summary_rows(table: Table) -> np.ndarray:
    """Find the labelled rows whose numbers are the sums or means of a run of rows above them.

    A run starts at the top, or below an earlier such row. The word alone proves nothing: a
    customer may be called Total.
    """
    found: list[int] = []
    # Each is a pair of rows: the columns' sums so far, and their counts of numbers.
    top = running = skipped = np.zeros((2, len(table.columns)))
    starts: deque[np.ndarray] = deque(maxlen=_GROUPS_BACK)
    first_row = 0
    for block in table.blocks():
        values = table.numbers(block).to_numpy()
        known = np.isfinite(values)
        parts = np.stack([np.where(known, values, 0), known], axis=1)
        through = running + parts.cumsum(axis=0)
        for i in np.flatnonzero(_labelled(block)).tolist():
            above = through[i] - parts[i] - skipped
            if _sums_up(parts[i, 0], above - np.array([top, *starts])):
                found.append(first_row + i)
                skipped = skipped + parts[i]
                starts.append(above)
            elif _is_uncomputed(block.row(i)):
                found.append(first_row + i)
        running, first_row = through[-1], first_row + block.height
    return np.array(found, int)


def _is_uncomputed(row: tuple[str | None, ...]) -> bool:
    """Whether a row is a bare label beside formulas that no spreadsheet has yet computed."""
    rest = [cell.strip() for cell in row if cell and not _is_zero(cell.strip())]
    return len(rest) == 1 and bool(_is_only_summary(rest[0]))


def _sums_up(row: np.ndarray, runs: np.ndarray) -> bool:
    sums, counts = runs[:, 0], runs[:, 1]
    slack = _TOLERANCE * np.abs(row)
    agrees = (np.abs(sums - row) < slack) | (np.abs(sums - counts * row) < counts * slack)
    return bool(2 * agrees.sum(axis=1).max() > np.count_nonzero(row))
