"""Finding the numbers, such as -999, that stand for a missing value.

Taken as measurements, they gather their rows into a cluster that does not exist.
"""

import re

import numpy as np
import polars as pl

from metaseed.tables.read.numbers import are_bounds

_NINES = [10**digits - last for digits in range(2, 10) for last in (1, 0.1, 0.01)]
_CODES = np.round([-1, -9, -999.25, *_NINES, *np.negative(_NINES)], 2)
_PRICE_NAME = re.compile(r"(?i)price|preis|prix|cost|fee|plan|tarif|charge|mrr|[$€£¥]")
_HIGHEST_PRICE = 1000


def find_placeholders(cells: pl.Series, values: np.ndarray) -> list[float]:
    """Return the usual codes that repeat among a column's values, and stand apart from the rest."""
    is_code = are_among(values, _CODES)
    if is_code.sum() < 2:
        return []
    is_code &= ~are_bounds(cells).to_numpy()  # 999+ is a value
    others = values[~is_code & np.isfinite(values)]
    if len(others) < 5:
        return []
    low, high = np.quantile(others, [0.01, 0.99])
    ends_in_nine = (np.floor(others) % 10 == 9) | (np.rint(100 * others) % 100 == 99)
    are_prices = ends_in_nine.mean() > 1 / 3 or _PRICE_NAME.search(cells.name)

    def stands_apart(code: float) -> bool:
        if code == -1 and others.min() == others.max():  # a yes or no, written as 1 or -1
            return False
        if code < 0 <= others.min() and others.min() - code > 1:  # the only sign of its kind
            return True
        if others.min() == others.max() or (are_prices and 0 < code < _HIGHEST_PRICE):
            return False
        gap = max(low - code, code - high)
        return bool(gap > high - low and np.abs(others - code).min() > gap / 2)

    codes, counts = np.unique(values[is_code].round(2), return_counts=True)
    return list(filter(stands_apart, codes[counts > 1].tolist()))


def are_among(values: np.ndarray, codes: np.ndarray | list[float]) -> np.ndarray:
    """Mark the values that are one of `codes`, also after a trip through float32."""
    rounded = np.clip(values, -1e15, 1e15).round(2)
    return np.isin(rounded, codes) & np.isclose(values, rounded, rtol=1e-7, atol=0)
