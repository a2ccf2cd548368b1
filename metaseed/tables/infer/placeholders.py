"""Finding disguised missing data: placeholders, such as -999, that stand for a missing value.

Taken as measurements, they gather their rows into a cluster that does not exist.
"""

import re
from collections import Counter

import numpy as np

from metaseed.tables.read.numbers import Notation

_NINES = [10**digits - last for digits in range(2, 10) for last in (1, 0.1, 0.01)]
_BYTE_LIMITS = [-128, -127, 127, 255]
_WIDE_LIMITS = [
    limit
    for half in (2.0**15, 2.0**31, 2.0**63)
    for limit in (-half, 1 - half, half - 1, 2 * half - 1)
]
_CODES = np.unique(
    np.round([-1, -9, -999.25, *_NINES, *np.negative(_NINES), *_BYTE_LIMITS, *_WIDE_LIMITS], 2)
)
# The largest float32 and float64, and netCDF's fill value. They are printed with few digits.
_FLOAT_LIMITS, _PRINTED = (3.4028235e38, 1.7976931e308, 9.96921e36), 0.01
_FLOAT32_ROUNDING = 1e-7
_SHORT_WORDS = r"(?:(?<![A-Za-z])(?i:fee|plan)|Fee|Plan)s?(?![a-z])"  # not coffee, nor planet
_PRICE_NAME = re.compile(r"(?i:price|preis|prix|cost|tarif|charge|mrr|[$€£¥])|" + _SHORT_WORDS)
_HIGHEST_PRICE = 1000
_LEAST_OTHERS = 5


def are_usual_placeholders(values: np.ndarray) -> np.ndarray:
    """Mark, in an array of any shape, the values that are placeholders somewhere."""
    sizes = np.abs(values)
    limits = _FLOAT_LIMITS if (sizes > _CODES[-1]).any() else ()
    is_limit = (np.abs(sizes / limit - 1) < _PRINTED for limit in limits)
    return np.logical_or.reduce([are_among(values, _CODES), *is_limit])


def find_placeholders(
    name: str, values: np.ndarray, notation: Notation | None = None
) -> list[float]:
    """Return the usual codes among a column's values that stand apart from the rest.

    A code must repeat, unless it is the limit of a type of 16 bits or more.
    A cap, such as 999+, is a value.
    """
    is_code = are_usual_placeholders(values)
    if notation and notation.caps:
        is_code &= ~are_among(values, list(notation.caps))
    others = np.sort(values[~is_code & np.isfinite(values)])
    if len(others) < _LEAST_OTHERS:
        return []
    least, most = others[[0, -1]].tolist()
    places = np.array([0.01, 0.99]) * (len(others) - 1)
    low, high = np.interp(places, np.arange(len(others)), others).tolist()

    def stands_apart(code: float) -> bool:
        if code == -1 and least == most:  # a yes or no, written as 1 or -1
            return False
        if code < 0 <= least and least - code > 1:  # the only sign of its kind
            return True
        gap = max(low - code, code - high)
        if least == most or gap <= high - low or np.abs(others - code).min() <= gap / 2:
            return False
        return not (0 < code < _HIGHEST_PRICE and _are_prices(name, others))

    counts = Counter(values[is_code].tolist())
    codes = (code for code in sorted(counts) if counts[code] > 1 or _is_wide_limit(code))
    return [round(code, 2) for code in codes if stands_apart(code)]


def _is_wide_limit(code: float) -> bool:
    return code in _WIDE_LIMITS or abs(code) > _CODES[-1]


def _are_prices(name: str, values: np.ndarray) -> bool:
    ends_in_nine = (np.floor(values) % 10 == 9) | (np.rint(100 * values) % 100 == 99)
    return bool(ends_in_nine.mean() > 1 / 3 or _PRICE_NAME.search(name))


def are_among(values: np.ndarray, codes: np.ndarray | list[float]) -> np.ndarray:
    """Mark the values that are one of `codes`, also after a trip through float32."""
    if len(codes) == 0:
        return np.zeros(values.shape, bool)
    codes = np.sort(codes)
    nearest = codes[np.searchsorted(codes[:-1] / 2 + codes[1:] / 2, values)]
    with np.errstate(over="ignore"):
        return np.abs(values - nearest) <= _FLOAT32_ROUNDING * np.abs(nearest)


def repeated_outlier(values: np.ndarray) -> tuple[float, int] | None:
    """Return a value that repeats farther from all others than they span, and its count.

    Such a value may be a placeholder of the table's own, or real, as a cap or a list price is.
    """
    ordered = np.sort(values)
    if len(ordered) < 2 or (ordered[0] != ordered[1] and ordered[-1] != ordered[-2]):
        return None
    distinct, counts = (part.tolist() for part in np.unique(ordered, return_counts=True))
    for side in (1, -1):
        far, repeats = distinct[::side], counts[::side]
        # There may be a few, such as 97 and 98, if much farther than a group of counts would be.
        # A zero among amounts is no surprise.
        for n_far in range(1, min(3, len(far) - _LEAST_OTHERS) + 1):
            if repeats[n_far - 1] < 2 or far[n_far - 1] == 0:
                break
            if abs(far[n_far - 1] - far[n_far]) > n_far**2 * abs(far[n_far] - far[-1]):
                return float(far[0]), int(repeats[0])
    return None
