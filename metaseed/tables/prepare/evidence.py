"""What the values of a column of numbers show about its role, whatever it is called."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

# Measurements repeat by chance; this many expected repeats, and none seen, rule that out.
_EXPECTED_REPEATS = 10
_LEAST_ROWS = 20  # on fewer, no pattern is beyond chance
_MOST_CLASSES = 10
FIRST_SERIAL = 7_000  # 1919, in a spreadsheet's count of days


@dataclass
class Values:
    """A column's finite `numbers`, and the `rows` of the table in which they stand."""

    numbers: np.ndarray
    rows: np.ndarray
    is_zero_padded: bool = False
    has_name: bool = True
    ends_fractions: bool = False  # it is first or last, and all other columns have fractions

    def __post_init__(self) -> None:
        self.n = len(self.numbers)
        self.low, self.high = float(self.numbers.min()), float(self.numbers.max())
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

    def are_plainly_measured(self) -> bool:
        """Whether they have fractions, and are too small for dates and no tied ranks."""
        return not self.is_whole and self.low < FIRST_SERIAL and bool((self.numbers % 0.5).any())

    def are_natural(self) -> bool:
        """Whether the values are whole and not negative, as any number that names a thing is."""
        return self.whole_within(0, np.inf)

    def all_differ(self) -> bool:
        """Whether the values are natural, and none repeats."""
        return self.are_natural() and len(self.distinct) == self.n

    def repeat(self) -> bool:
        """Whether the values are natural, and stand on two rows each or more."""
        return self.are_natural() and len(self.distinct) <= max(2, self.n / 2)

    def n_digits(self) -> int:
        """Return the length that all values share, or 0."""
        lengths = {len(f"{end:.0f}") for end in (self.low, self.high)}
        return min(lengths) if self.are_natural() and len(lengths) == 1 else 0

    def number_rows(self) -> bool:
        """Whether all differ, and count the rows or lie so densely that measurements would not."""
        density = self.n**2 / (2 * (self.high - self.low + 1))
        return self.all_differ() and (density > _EXPECTED_REPEATS or self.count_rows())

    def are_serials(self) -> bool:
        """Whether they are long, of one length, all different, and not rounded as amounts are."""
        is_long = self.n >= 10 and self.low >= 1e8 and self.n_digits()
        return bool(is_long and self.all_differ() and (self.numbers % 10).any())

    def count_rows(self) -> bool:
        """Whether they go up or down by one from row to row, though they may start again."""
        if not self.are_natural() or len(self.distinct) < 5:
            return False
        steps, gaps = np.diff(self.numbers), np.diff(self.rows)
        if (steps == gaps).all():
            return True
        steps = steps[gaps == 1]
        return len(steps) >= _LEAST_ROWS and max((steps == 1).mean(), (steps == -1).mean()) >= 0.8

    def are_ranks(self) -> bool:
        """Whether they are the places from 1 to about n, with ties shared or not counted."""
        if not (self.within(1, self.n) and self.low < 3 and self.n >= _LEAST_ROWS):
            return False
        distinct, counts = np.unique(self.numbers, return_counts=True)
        first = np.cumsum(counts) - counts + 1
        if any((distinct == first + share * (counts - 1)).all() for share in (0, 0.5, 1)):
            return len(distinct) >= 5
        is_dense = self.is_whole and len(distinct) == self.high >= max(_LEAST_ROWS, self.n / 3)
        return bool(is_dense and (np.diff(self.numbers) >= 0).all())

    def go_round(self, *cycles: tuple[int, int]) -> bool:
        """Whether they fill one of these cycles, as months fill 1 to 12 and counts would not."""
        for first, last in cycles:
            if self.whole_within(first, last) and self.high - self.low >= (last - first) * 0.9:
                middle = (first + last) / 2
                return bool(0.25 < (self.numbers > middle).mean() < 0.75)
        return False

    def are_jagged(self) -> bool:
        """Whether they repeat, but neighbours not about as often, as a measurement's would."""
        if not self.repeat():
            return False
        if len(self.distinct) <= _MOST_CLASSES or self.high - self.low > 10 * self.n:
            return True
        counts = np.sqrt(np.bincount((self.numbers - self.low).astype(int)))
        counts -= counts.mean()
        return bool(counts[1:] @ counts[:-1] <= 0.4 * counts @ counts) or self.are_drawn_evenly()

    def are_keys(self) -> bool:
        """Whether they are natural and either nearly all different, or long and of one length."""
        return self.are_natural() and (len(self.distinct) > 0.9 * self.n or self.n_digits() >= 4)

    def are_drawn_evenly(self) -> bool:
        """Whether they are many natural numbers, spread as evenly as ids are."""
        return self.are_natural() and len(self.distinct) > 12 and is_evenly_spread(self.numbers)

    def are_classes(self) -> bool:
        """Whether they are the few consecutive numbers from 0 or 1 that a data set ends with."""
        few = min(_MOST_CLASSES, self.n / 5)
        return self.whole_within(0, few) and len(self.distinct) == self.high - self.low + 1

    def are_ticks(self) -> bool:
        """Whether they are only 0 and 1, or 1 and 2, and more often than chance would have it."""
        return self.n >= _LEAST_ROWS and self.whole_within(0, 2) and self.high - self.low == 1

    def are_compact_dates(self, digits: int = 8) -> bool:
        """Whether all read as dates like 20240131, or with 6 digits as months like 202401."""
        shift = 10 ** (8 - digits)
        if not self.whole_within(19_000_000 / shift, 21_010_000 / shift):
            return False
        month, day = self.numbers * shift // 100 % 100, self.numbers % 100 if shift == 1 else 1
        return bool(((month >= 1) & (month <= 12) & (day >= 1) & (day <= 31)).all())

    def are_epochs(self) -> bool:
        """Whether they are seconds since 1970, or thousandths and so on, from 1989 to 2096."""
        return any(self.within(6e8 * unit, 4e9 * unit) for unit in (1, 1e3, 1e6, 1e9))


def is_evenly_spread(numbers: np.ndarray) -> bool:
    """Kolmogorov's test at 1%; on few rows a bell would pass it, but for its narrow middle."""
    if (n := len(numbers)) < _LEAST_ROWS:
        return False
    places = np.sort(numbers)
    places = (places - places[0]) / (places[-1] - places[0])
    gap = np.abs(places - np.arange(n) / (n - 1)).max()
    return bool(gap < 1.63 / np.sqrt(n) and places[3 * n // 4] - places[n // 4] > 1 / 3)
