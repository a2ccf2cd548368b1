"""Proving, from a matrix of numbers alone, that some rows sum up others."""

from collections import deque

import numpy as np

_TOLERANCE = 1e-3  # cells are rounded for display
_GROUPS_BACK = 200  # the subtotals that one of a higher level may span
_FIRST_WINDOW = 64
_LEAST_COVERED = 0.9
_LEAST_DIGITS = 5  # in which the subtotals agree, in all; small numbers add up by chance


def agree(cells: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Mark the cells that are the `expected` numbers but for rounding. A zero proves nothing."""
    return np.abs(cells - expected) < _TOLERANCE * np.abs(cells)


def are_mostly(agreeing: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """Mark the rows in which most of the numbers are `agreeing`."""
    return 2 * agreeing.sum(axis=-1) > (np.abs(cells) > 0).sum(axis=-1)


def telling_digits(cells: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the digits that it takes to count each cell in the steps of its column of `values`.

    A match is the less likely by chance, the more there are: 37.5 in steps of 12.5 is just 3.
    """
    millionths = np.rint(1e6 * np.nan_to_num(values).clip(-1e12, 1e12)).astype(np.int64)
    steps = np.maximum(np.gcd.reduce(millionths, axis=0), 1) / 1e6
    return np.log10(np.maximum(np.nan_to_num(np.abs(cells)) / steps, 1))


def find_subtotals(values: np.ndarray, labelled: np.ndarray) -> np.ndarray:
    """Return the rows that sum up the run of rows above them, or else the run below them.

    A run starts at an end of the table, or next to an earlier such row. `labelled` rows may hold
    means too. Any row may be the sum of its neighbours by chance, so rows without a label count
    only if their runs tile the table.
    """
    n, best = len(values), np.empty(0, int)
    for order in (np.arange(n), np.arange(n)[::-1]):
        runs = _Runs(values[order])
        for first in (0, 1):  # a grand total may stand before the first run
            for found in (runs.walk(first, labelled[order]), runs.tiling(first)):
                best = order[found] if len(found) > len(best) else best
    return np.sort(best)


def starts_with_subtotals(values: np.ndarray) -> bool:
    """Whether a table's first rows hold a few sums of runs, so that the rest is worth reading."""
    n_rows = len(values)
    if len(_Runs(values).walk(0)) > 1:
        return True
    sums = np.nancumsum(values, axis=0)
    return any(
        are_mostly(agree(values[i], sums[i + 2 :] - sums[i]), values[i]).any()
        for i in range(min(2, n_rows))
    )


class _Runs:
    """The sums and counts of any run of rows, from running totals."""

    def __init__(self, values: np.ndarray) -> None:
        self.values = values
        self.through = np.zeros((len(values) + 1, 2, values.shape[1]))
        np.nancumsum(values, axis=0, out=self.through[1:, 0])
        np.cumsum(~np.isnan(values), axis=0, out=self.through[1:, 1])

    def walk(self, first: int, labelled: np.ndarray | None = None) -> list[int]:
        """Go down from row `first`, from each summing row to the next; only `labelled` if given."""
        candidates = np.arange(len(self.values)) if labelled is None else np.flatnonzero(labelled)
        found: list[int] = []
        skipped = np.zeros_like(self.through[0])  # what the rows found add to the running totals
        top = self.through[min(first, len(self.values))]
        starts = deque([top], maxlen=_GROUPS_BACK)
        at, window = int(np.searchsorted(candidates, first + 1)), _FIRST_WINDOW
        while len(rows := candidates[at : at + window]):
            above = self.through[rows] - skipped
            sums_up = self._sum_up(rows, above - starts[-1], labelled is not None)
            if found and rows[0] == found[-1] + 1:  # a total of a higher level
                earlier = above[0] - np.array([top, *starts])
                sums_up[0] = self._sum_up(rows[:1], earlier, labelled is not None).any()
            if not sums_up.any():
                at, window = at + window, 2 * window
                continue
            hit = int(sums_up.argmax())
            found.append(row := int(rows[hit]))
            starts.append(above[hit])
            skipped = skipped + self.through[row + 1] - self.through[row]
            at, window = at + hit + 1, _FIRST_WINDOW
        return found

    def tiling(self, first: int) -> list[int]:
        """Return the summing rows if their runs cover the table, and most outweigh their parts."""
        found = self.walk(first)
        if len(found) < 2 or found[-1] + 1 < _LEAST_COVERED * len(self.values):
            return []
        sizes = np.nan_to_num(np.abs(self.values[: found[-1] + 1]))
        totals = sizes[found]
        sizes[found] = 0
        largest = np.maximum.reduceat(sizes, [first, *(row + 1 for row in found[:-1])])
        outweighs = (totals > largest) & (largest > 0)
        is_total = are_mostly(outweighs, totals)
        digits = (telling_digits(totals, self.values) * outweighs)[is_total].max(axis=1).sum()
        return found if is_total.mean() > 0.5 and digits >= _LEAST_DIGITS else []

    def _sum_up(self, rows: np.ndarray, runs: np.ndarray, or_average: bool) -> np.ndarray:
        cells, sums, counts = self.values[rows], runs[:, 0], runs[:, 1]
        agreeing = agree(cells, sums)
        if or_average:
            agreeing |= agree(cells * counts, sums)
        return are_mostly(agreeing, cells)
