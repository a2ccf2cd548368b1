"""Tests on a column's numbers that tell ids, ranks, dates and codes from measurements."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

_EXPECTED_REPEATS = 10  # measurements repeat by chance; so many expected and none seen is no chance
LEAST_ROWS = 20  # on fewer, no pattern is beyond chance
FEW_VALUES = 12  # up to here, numbers may be grades or classes
FIRST_SERIAL = 7_000  # 1919, in a spreadsheet's count of days


@dataclass(eq=False)
class NumberEvidence:
    """A column's valid `numbers`, and the `rows` of the table in which they stand."""

    numbers: np.ndarray
    rows: np.ndarray

    def __post_init__(self) -> None:
        self.n = len(self.numbers)
        self.low = float(self.numbers.min(initial=np.inf))
        self.high = float(self.numbers.max(initial=-np.inf))
        self.is_whole = bool((self.numbers == np.rint(self.numbers)).all())

    @cached_property
    def distinct(self) -> np.ndarray:
        """The different values, ascending."""
        return np.unique(self.numbers)

    def within(self, low: float, high: float) -> bool:
        """Whether all values lie in this range."""
        return low <= self.low and self.high <= high

    def whole_within(self, low: float, high: float) -> bool:
        """Whether all values are whole, and lie in this range."""
        return self.is_whole and self.within(low, high)

    def are_natural(self) -> bool:
        """Whether the values are whole and not negative, as any number that names a thing is."""
        return self.whole_within(0, np.inf)

    def all_differ(self) -> bool:
        """Whether the values are natural, and none repeats."""
        return self.are_natural() and len(self.distinct) == self.n

    def have_repeats(self) -> bool:
        """Whether the values are natural, and stand on two rows each or more."""
        return self.are_natural() and len(self.distinct) <= max(2, self.n / 2)

    def n_digits(self) -> int:
        """Return the length that all values share if they are natural, or 0."""
        shortest, longest = (len(f"{end:.0f}") for end in (self.low, self.high))
        return shortest * (shortest == longest and self.are_natural())

    def are_row_ids(self) -> bool:
        """Whether all differ, and count the rows or lie so densely that measurements would not."""
        density = self.n**2 / (2 * (self.high - self.low + 1))  # repeats, by the birthday bound
        return self.all_differ() and (density > _EXPECTED_REPEATS or self.are_sequential())

    def are_long_ids(self) -> bool:
        """Whether they are long, of one length, all different, and not rounded as amounts are."""
        return self.n_digits() >= 9 and self.all_differ() and (self.numbers % 10 > 0).sum() >= 5

    def are_sequential(self) -> bool:
        """Whether they go up or down by one from row to row, though they may start again."""
        if not self.are_natural() or len(self.distinct) < 5:
            return False
        steps, row_steps = np.diff(self.numbers), np.diff(self.rows)
        adjacent = steps[row_steps == 1]
        n_by_one = max((adjacent == 1).sum(), (adjacent == -1).sum())
        return (steps == row_steps).all() or n_by_one >= 0.8 * max(len(adjacent), LEAST_ROWS)

    def are_ranks(self) -> bool:
        """Whether they are the places from 1 to about n, as min, average, max or dense ranks."""
        if not self.within(1, self.n) or len(self.distinct) < LEAST_ROWS:
            return False
        counts = np.unique(self.numbers, return_counts=True)[1]
        # A tie takes its first, middle or last place; in a sorted list, also the next number.
        places = np.cumsum(counts) - np.outer([0, 0.5, 1], counts - 1)
        is_dense = len(counts) == self.high >= self.n / 3 and (np.diff(self.numbers) >= 0).all()
        return bool(is_dense or (self.distinct == places).all(axis=1).any())

    def cover_cycle(self, first: int, last: int) -> bool:
        """Whether they fill this cycle, as months fill 1 to 12 and counts would not."""
        is_spanned = self.whole_within(first, last) and self.high - self.low >= (last - first) * 0.9
        return is_spanned and 0.25 < (self.numbers > (first + last) / 2).mean() < 0.75

    def are_nominal(self) -> bool:
        """Whether they repeat, and are few, scattered or evenly spread, as no measurement is."""
        is_scattered = len(self.distinct) <= FEW_VALUES or self.high - self.low > 10 * self.n
        return self.have_repeats() and (is_scattered or self.are_drawn_evenly())

    def are_keys(self) -> bool:
        """Whether they are natural and either nearly all different, or long and of one length."""
        return self.are_natural() and (len(self.distinct) > 0.9 * self.n or self.n_digits() >= 4)

    def are_drawn_evenly(self) -> bool:
        """Whether they are many natural numbers, spread as evenly as ids are."""
        is_varied = self.are_natural() and len(self.distinct) > FEW_VALUES
        return is_varied and is_evenly_spread(self.numbers)

    def are_classes(self) -> bool:
        """Whether they are the few consecutive numbers from 0 or 1 that a data set ends with."""
        few = min(FEW_VALUES, self.n / 5)
        return self.whole_within(0, few) and len(self.distinct) == self.high - self.low + 1

    def are_binary(self) -> bool:
        """Whether they are only 0 and 1, or 1 and 2, on enough rows to tell."""
        return self.n >= LEAST_ROWS and self.whole_within(0, 2) and self.high - self.low == 1

    def are_compact_dates(self, digits: int = 8) -> bool:
        """Whether all read as dates like 20240131, or with 6 digits as months like 202401."""
        shift = 10 ** (8 - digits)
        if not self.whole_within(19_000_000 / shift, 21_010_000 / shift):
            return False
        month, day = np.divmod((self.numbers * shift + (shift > 1)) % 10_000, 100)
        return bool(((month >= 1) & (month <= 12) & (day >= 1) & (day <= 31)).all())

    def are_epochs(self) -> bool:
        """Whether they are seconds since 1970, or thousandths and so on, from 1989 to 2096."""
        return any(self.within(6e8 * unit, 4e9 * unit) for unit in (1, 1e3, 1e6, 1e9))


def is_evenly_spread(numbers: np.ndarray) -> bool:
    """Kolmogorov-Smirnov at about 1%. On few rows a bell passes it, but for its narrow middle."""
    if (n := len(numbers)) < LEAST_ROWS:
        return False
    places = np.sort(numbers)
    places = (places - places[0]) / (places[-1] - places[0])
    distance = np.abs(places - np.arange(n) / (n - 1)).max()
    return bool(distance < 1.63 / np.sqrt(n) and places[3 * n // 4] - places[n // 4] > 1 / 3)
