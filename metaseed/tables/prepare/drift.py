"""Noticing that a column no longer looks as it did when the model was fitted."""

from collections.abc import Collection, Sequence

import numpy as np

from metaseed.tables.prepare.columns import Column
from metaseed.tables.prepare.scaling import column_quantiles

_PROBABILITIES = np.array([0.01, *np.linspace(0.05, 0.95, 19), 0.99])
_LEAST_CHANGE = 0.2  # in any share of the rows; less is rarely worth a new model
_OTHER_UNIT = 5  # times; no growth between two exports, but less than months to years
_CONVERT = "convert the column to its earlier unit"
_KOLMOGOROV = 1.95  # two samples of one distribution exceed it once in a thousand times


def describe(columns: Sequence[Column], values: np.ndarray) -> None:
    """Record in each column how its fitted values, from `read_values`, are distributed."""
    ordered, counts = np.sort(values, axis=0), (~np.isnan(values)).sum(axis=0)
    quantiles = column_quantiles(ordered, _PROBABILITIES).T.tolist()
    for j, column in enumerate(columns):
        if column.kind != "category":
            column.quantiles = quantiles[j]
        column.shares = _shares(column, ordered[: counts[j], j]).tolist()
        column.missing_share = float(1 - counts[j] / len(values))


def change(column: Column, values: np.ndarray, unit: str, n_fitted: int) -> str | None:
    """Say how new `values` differ from the fitted ones, if by more than chance."""
    if unit and column.unit and unit != column.unit:
        return f"is in {unit}, but was in {column.unit}"
    known = np.sort(values[~np.isnan(values)])
    threshold = max(_LEAST_CHANGE, _KOLMOGOROV * np.sqrt(1 / max(1, len(known)) + 1 / n_fitted))
    missing_share = 1 - len(known) / len(values)
    if len(known) == 0 or (len(values) >= 20 and missing_share > column.missing_share + 0.2):
        return (
            f"has no value in {missing_share:.0%} of the rows, against {column.missing_share:.0%}"
        )
    differences = np.abs(_shares(column, known) - column.shares)
    if column.kind == "category":
        level = column.levels[differences.argmax()]
        return (
            f"has drifted: the share of {level!r} has changed"
            if differences.max() > threshold
            else None
        )

    # A handful of rows proves nothing by its shares, but may lie where no fitted row did.
    low, high = column.quantiles[0], column.quantiles[-1]
    far = (known < low - (high - low)) | (known > high + (high - low))
    far |= (low > 0) & (known > 0) & (known < low / 10)
    if differences.max() <= threshold and not (high > low and far.mean() > _LEAST_CHANGE):
        return None
    if column.kind == "date":
        return "has drifted: its dates are not those of the fitted rows"
    before, now = float(np.median(column.quantiles)), float(np.median(known))
    # One quantile may jump from group to group, so all of them vote on the factor.
    fitted, new = np.array(column.quantiles), np.quantile(known, _PROBABILITIES)
    # A new unit moves the largest values too; another mix of the same segments does not.
    if np.isclose(np.abs(new).max(), np.abs(fitted).max(), rtol=_LEAST_CHANGE, atol=0):
        return f"has drifted: its median is {now:.6g}, and was {before:.6g}"
    factor = np.median(new[fitted != 0] / fitted[fitted != 0]) if before else 0
    if factor > 0 and not 1 / 2 < factor < 2:
        return f"may have changed its unit: its values are {factor:.3g} times as large"
    return f"has drifted or changed its unit: its median is {now:.6g}, and was {before:.6g}"


def check_units(fitted: Sequence[Column], later: Sequence[Column], sums: Collection[str]) -> None:
    """Refuse to refit on a column that is in another unit: the kept scales would not suit it.

    It would decide the clusters alone, or not at all, under their earlier names. Every quantile
    must bear out the factor, which another mix of the same segments does not bring about.
    `sums` are the columns that grow with a period, where this one has another length.
    """
    for before, now in zip(fitted, later, strict=True):
        old, new = np.array(before.quantiles), np.array(now.quantiles)
        if before.kind != "number" or len(old) != len(new) or not old.any():
            continue
        factors = new[old != 0] / old[old != 0]
        factors = factors[factors > 0]
        if 2 * len(factors) > np.count_nonzero(old) and (
            factors.min() > _OTHER_UNIT or factors.max() < 1 / _OTHER_UNIT
        ):
            is_sum = now.name in sums
            remedy = "export a period of the same length" if is_sum else _CONVERT
            raise ValueError(
                f"The values of column {now.name!r} are {np.median(factors):.3g} times those in "
                f"the model, so its clusters cannot be kept; {remedy}, or cluster without --from."
            )


def _shares(column: Column, known: np.ndarray) -> np.ndarray:
    """The shares of the levels, or at or below the quantiles, among ascending values."""
    if column.kind == "category":
        return np.bincount(known.astype(int), minlength=column.width) / len(known)
    edges = np.array(column.quantiles)
    edges += 1e-6 * (edges[-1] - edges[0])  # a value rounded another way still ties with its edge
    return known.searchsorted(edges, "right") / len(known)
