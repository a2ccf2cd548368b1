"""Proving, from a matrix of numbers alone, that some rows are subtotals of others.

A *run* is the stretch of rows that a subtotal covers. A cell that merely repeats the row beside it
is no evidence: ids and dates do so, and so does any run of one row.
"""

from collections import deque
from dataclasses import dataclass
from itertools import product

import numpy as np

TOLERANCE = 1e-3  # cells are rounded for display
_MAX_NESTED = 200  # the subtotals that one of a higher level may span
_MAX_UNPROVEN = 100  # matches in a row without evidence, after which a search gives up
_FIRST_WINDOW = 64  # rows tested at once; it doubles while none is a subtotal
_MIN_COVERAGE = 0.9  # of the table, by subtotals that have no label
_MIN_DIGITS = 5  # in which the subtotals agree, in all; small numbers add up by chance
_MIN_CELL_DIGITS = 2  # of a sum that marks its row without the support of most other columns


def agree(cells: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Mark the cells that are the `expected` numbers but for rounding. A zero proves nothing."""
    return np.abs(cells - expected) < TOLERANCE * np.abs(cells)


def are_mostly(agreeing: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """Mark the rows in which most of the numbers are `agreeing`."""
    return 2 * agreeing.sum(axis=-1) > (np.abs(cells) > 0).sum(axis=-1)


def significant_digits(cells: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return log10 of each cell, in units of the greatest common divisor of its column of `values`.

    The more digits, the less likely is a match by chance: 37.5 in steps of 12.5 is just 3.
    """
    millionths = np.rint(1e6 * np.nan_to_num(values).clip(-1e12, 1e12)).astype(np.int64)
    steps = np.maximum(np.gcd.reduce(millionths, axis=0), 1) / 1e6
    return np.log10(np.maximum(np.nan_to_num(np.abs(cells)) / steps, 1))


def find_subtotals(values: np.ndarray, labelled: np.ndarray) -> np.ndarray:
    """Return the rows that sum up the run of rows above them, or else the run below them.

    A run starts at an end of the table, or next to an earlier subtotal. `labelled` rows may hold
    means too. Any row may be the sum of its neighbours by chance, so rows without a label count
    only if their runs cover the table.
    """
    n, best = len(values), np.empty(0, int)
    digits = significant_digits(values, values)
    for order in (np.arange(n), np.arange(n)[::-1]):
        runs = _Runs(values[order], digits[order])
        # A grand total may stand before the first run.
        for first, labels, has_rates in product((0, 1), (labelled[order], None), (False, True)):
            found = runs.proven(_Search(first, labels, has_rates))
            best = order[found] if len(found) > len(best) else best
    return np.sort(best)


def starts_with_subtotals(values: np.ndarray) -> bool:
    """Whether a table's first rows hold a few sums of runs, so that the rest is worth reading."""
    runs = _Runs(values, significant_digits(values, values))
    for has_rates in (False, True):
        _, evidence = runs.candidates(_Search(0, None, has_rates))
        if evidence.sum(axis=0).max(initial=0) > 1:
            return True
    sums = np.nancumsum(values, axis=0)
    return any(
        are_mostly(agree(values[i], sums[i + 2 :] - sums[i]), values[i]).any()
        for i in range(min(2, len(values)))
    )


@dataclass(frozen=True)
class _Search:
    """One hypothesis about a table's subtotals."""

    first: int  # the row at which the first run starts
    labelled: np.ndarray | None  # the only rows that may be subtotals; None for any row
    has_rates: bool  # only some columns add up; the others hold rates, densities or codes


class _Runs:
    """The sums and counts of any run of rows, from prefix sums."""

    def __init__(self, values: np.ndarray, digits: np.ndarray) -> None:
        self.values, self.digits = values, digits
        self.prefix = np.zeros((len(values) + 1, 2, values.shape[1]))
        np.nancumsum(values, axis=0, out=self.prefix[1:, 0])
        np.cumsum(~np.isnan(values), axis=0, out=self.prefix[1:, 1])

    def proven(self, search: _Search) -> np.ndarray:
        """Return the subtotals under a hypothesis, or none if they could be due to chance."""
        rows, evidence = self.candidates(search)
        cells, has_labels = self.values[rows], search.labelled is not None
        if not evidence.any():
            return rows[:0]
        if not has_labels and (len(rows) < 2 or rows[-1] + 1 < _MIN_COVERAGE * len(self.values)):
            return rows[:0]
        if not has_labels:  # single digits, and numbers of both signs, often add up by chance
            largest = self._largest_parts(search.first, rows)
            evidence &= (np.abs(cells) > largest) & (largest > 0) & (self.digits[rows] >= 1)
        digits = self.digits[rows] * evidence
        if search.has_rates:
            # The same columns must add up throughout, each to no more digits than were compared.
            is_additive = (digits >= _MIN_CELL_DIGITS).mean(axis=0) > 0.5
            additive = digits[:, is_additive].clip(max=-np.log10(TOLERANCE))
            return rows if additive.sum() >= _MIN_DIGITS * (1 if has_labels else 2) else rows[:0]
        if has_labels:  # the subtotal of a group of one row is a copy of that row
            is_copy = (agree(cells, self.values[rows - 1]) == (np.abs(cells) > 0)).all(axis=1)
            return rows[evidence.any(axis=1) | is_copy]
        is_total = are_mostly(evidence, cells)
        is_proven = is_total.mean() > 0.5 and digits[is_total].max(axis=1).sum() >= _MIN_DIGITS
        return rows if is_proven else rows[:0]

    def candidates(self, search: _Search) -> tuple[np.ndarray, np.ndarray]:
        """Go down from each row that matches its run to the next. Mark their cells of evidence."""
        n, width = self.values.shape
        eligible = np.arange(n) if search.labelled is None else np.flatnonzero(search.labelled)
        found: list[int] = []
        evidence, last_proven = [], 0
        skipped = np.zeros_like(self.prefix[0])  # what the rows found add to the prefix sums
        top = self.prefix[min(search.first, n)]
        starts = deque([top], maxlen=_MAX_NESTED)
        at, window = int(np.searchsorted(eligible, search.first + 1)), _FIRST_WINDOW
        while len(rows := eligible[at : at + window]):
            above = self.prefix[rows] - skipped
            matches, agreeing = self._match(rows, above - starts[-1], search)
            if found and rows[0] == found[-1] + 1:  # a total of a higher level
                outer, cells = self._match(rows[:1], above[0] - np.array([top, *starts]), search)
                matches[0], agreeing[0] = outer.any(), cells[outer.argmax()]
            if not matches.any():
                at, window = at + window, 2 * window
                continue
            hit = int(matches.argmax())
            found.append(row := int(rows[hit]))
            evidence.append(agreeing[hit] & ~agree(self.values[row], self.values[row - 1]))
            last_proven = len(found) if evidence[-1].any() else last_proven
            if len(found) - last_proven > _MAX_UNPROVEN:
                break
            starts.append(above[hit])
            skipped = skipped + self.prefix[row + 1] - self.prefix[row]
            at, window = at + hit + 1, _FIRST_WINDOW
        return np.array(found, int), np.array(evidence, bool).reshape(len(found), width)

    def _largest_parts(self, first: int, subtotals: np.ndarray) -> np.ndarray:
        sizes = np.nan_to_num(np.abs(self.values[: subtotals[-1] + 1]))
        sizes[subtotals] = 0
        return np.maximum.reduceat(sizes, [first, *(subtotals[:-1] + 1)])

    def _match(
        self, rows: np.ndarray, runs: np.ndarray, search: _Search
    ) -> tuple[np.ndarray, np.ndarray]:
        """Mark the rows that match their runs, and the cells that agree."""
        cells, sums, counts = self.values[rows], runs[:, 0], runs[:, 1]
        agreeing = agree(cells, sums)
        if search.labelled is not None and not search.has_rates:
            agreeing |= agree(cells * counts, sums)
        matches = are_mostly(agreeing, cells)
        if search.has_rates:
            matches |= (agreeing & (counts > 1) & (self.digits[rows] >= _MIN_CELL_DIGITS)).any(1)
        return matches, agreeing
