"""Putting columns on one scale."""

from collections.abc import Sequence

import numpy as np

from metaseed.tables.prepare.columns import Column, read_values, unskewed
from metaseed.tables.prepare.skew import find_knee
from metaseed.tables.read.table import Table

SCALES = ("standard", "minmax", "none")
_FENCE = 3  # in widths of the range that holds the middle 90%: over 11 sigma for a Gaussian
_MOST_STRAYS = 0.03


def check_scale(scale: str) -> None:
    """Refuse an unknown way of scaling."""
    if scale not in SCALES:
        raise ValueError(f"The scale must be one of {', '.join(SCALES)}, not {scale!r}.")


def fit_scales(
    table: Table, columns: Sequence[Column], sample: np.ndarray, scale: str, robust: bool
) -> None:
    """Set each column's `center` and `scale` from all rows.

    With `robust`, a skewed column gets a knee, and a few values far from all others do not count:
    one mistyped amount would otherwise squeeze its whole column to nothing.
    """
    if scale == "none":
        return
    for column, values in zip(columns, sample.T, strict=True):
        if robust and scale == "standard" and column.kind == "number":
            column.knee = find_knee(values[~np.isnan(values)])
    sample = unskewed(sample, columns)
    fences = np.array([_fences(values, robust) for values in sample.T])
    # Sums are taken about a typical value, so that columns far from zero keep their digits.
    typical = np.nanmedian(sample, axis=0)
    count, total, squares = np.zeros((3, len(columns)))
    least, most = typical.copy(), typical.copy()
    blocks = table.map_blocks(
        lambda block, _: unskewed(read_values(table, block, columns), columns)
    )
    for values in [sample] if len(sample) == table.n_rows else blocks:
        counted = (values >= fences[:, 0]) & (values <= fences[:, 1])
        np.copyto(values, typical, where=~counted)
        least, most = np.minimum(least, values.min(axis=0)), np.maximum(most, values.max(axis=0))
        values -= typical
        count += counted.sum(axis=0)
        total += values.sum(axis=0)
        squares += np.einsum("ij,ij->j", values, values)
    if scale == "minmax":
        centers, spreads = least, most - least
    else:
        centers = typical + total / count
        spreads = np.sqrt(np.maximum(squares / count - (total / count) ** 2, 0))
    for column, center, spread in zip(columns, centers, spreads, strict=True):
        if not np.isfinite(spread):
            raise ValueError(f"Column {column.name!r} holds numbers too large to compute with.")
        if column.kind != "category":
            column.center, column.scale = float(center), float(spread or 1)


def _fences(values: np.ndarray, skip_strays: bool) -> tuple[float, float]:
    values = np.sort(values[~np.isnan(values)])
    trimmed = max(1, len(values) // 20)
    if skip_strays and len(values) >= 10:
        low, high = values[trimmed], values[-1 - trimmed]
        fences = low - _FENCE * (high - low), high + _FENCE * (high - low)
        strays = ((values < fences[0]) | (values > fences[1])).sum()
        if high > low and strays <= max(2, _MOST_STRAYS * len(values)):
            return fences
    return -np.inf, np.inf
