"""Putting columns on one scale."""

from collections.abc import Sequence

import numpy as np

from metaseed.tables.prepare import places
from metaseed.tables.prepare.columns import Column, read_values, unskewed
from metaseed.tables.prepare.skew import find_cofactor
from metaseed.tables.read.table import Table

SCALES = ("standard", "minmax", "none")
_FENCE = 3  # in widths of the range that holds the middle 90%: over 11 sigma for a Gaussian
_MOST_EXTREME = 0.03
# Two rows that differ in a category are as far apart as a yes and a no written as numbers would be,
# were both as common. A rare answer so counts no more than any other.
_CATEGORY_SCALES = {"standard": 0.5**0.5, "minmax": 2**0.5}
_AXIS_ROWS = 1000
_NO_FENCES = [[-np.inf], [np.inf]]


def check_scale(scale: str) -> None:
    """Refuse an unknown way of scaling."""
    if scale not in SCALES:
        raise ValueError(f"The scale must be one of {', '.join(SCALES)}, not {scale!r}.")


def fit_scales(
    table: Table, columns: Sequence[Column], sample: np.ndarray, scale: str, robust: bool
) -> None:
    """Set each column's `center` and `scale` from all rows.

    With `robust`, a skewed column gets an asinh cofactor, and a few values far from all others do
    not count: one mistyped amount would otherwise squeeze its whole column to nothing.
    """
    if scale == "none":
        return
    for column, values in zip(columns, sample.T, strict=True):
        is_amount = column.kind == "number" and not (column.row_scale or column.is_share)
        if robust and scale == "standard" and is_amount:
            column.knee = find_cofactor(values[~np.isnan(values)])
    for j in (j for j, column in enumerate(columns) if column.kind == places.LATITUDE):
        _scale_place(columns[j], columns[j + 1], sample[:, j : j + 2], scale)
    sample = unskewed(sample, columns)
    ordered = np.sort(sample, axis=0)
    fences = _fences(ordered, robust)
    # Sums are taken about a typical value, so that columns far from zero keep their digits.
    typical = column_quantiles(ordered, np.array([0.5]))[0]
    count, total, squares = np.zeros((3, len(columns)))
    least, most = typical.copy(), typical.copy()
    blocks = table.map_blocks(
        lambda block, _: unskewed(read_values(table, block, columns), columns)
    )
    for values in [sample] if len(sample) == table.n_rows else blocks:
        counted = (values >= fences[0]) & (values <= fences[1])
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
        if column.kind in ("number", "date", "age", "rating"):
            column.center, column.scale = float(center), float(spread or 1)
        elif column.kind == "category":
            column.scale = _CATEGORY_SCALES[scale]
    for group in {column.row_group for column in columns if column.row_scale}:
        # One scale for all keeps the rows' shapes, and a quiet column's noise small.
        own = [column for column in columns if column.row_scale and column.row_group == group]
        shared = float(np.sqrt(np.mean([column.scale**2 for column in own])))
        for column in own:
            column.scale = shared
    _weigh_vectors(columns, spreads, sample)


def _scale_place(latitude: Column, longitude: Column, degrees: np.ndarray, scale: str) -> None:
    """A place keeps its shape, and counts as two columns."""
    degrees = degrees[~np.isnan(degrees).any(axis=1)]
    latitude.center, longitude.center = middle = places.middle_of(degrees)
    longitude.on_globe = not places.are_regional(degrees, middle)
    points = places.project(degrees, middle, not longitude.on_globe)
    radii = np.linalg.norm(points - np.median(points, axis=0), axis=1)
    radii = np.minimum(radii, _FENCE * np.quantile(radii, 1 - _MOST_EXTREME) or np.inf)
    spread = 2 * radii.max() if scale == "minmax" else np.sqrt((radii**2).mean() / 2)
    latitude.scale = longitude.scale = float(spread or 1)


def _weigh_vectors(columns: Sequence[Column], spreads: np.ndarray, sample: np.ndarray) -> None:
    """A vector keeps its shape. Beside other columns, its widest direction counts as one of them.

    Were one column's variance shared among all its directions, none would have any say.
    """
    inputs = np.array([column.input_name for column in columns])
    for source in {column.source for column in columns if column.kind == "vector"}:
        if not (own := inputs == source).all():
            scale = float(
                np.linalg.norm(spreads[own])
                * _widest_share(sample[:: 1 + len(sample) // _AXIS_ROWS, own])
                or 1
            )
            for j in np.flatnonzero(own).tolist():
                columns[j].scale = scale


def _widest_share(vectors: np.ndarray) -> float:
    """The spread along the first principal axis, over that along all."""
    vectors = vectors[~np.isnan(vectors).any(axis=1)]
    if len(vectors) < 2 or not (centered := vectors - vectors.mean(axis=0)).any():
        return 1.0
    return float(np.linalg.norm(centered, 2) / np.linalg.norm(centered))


def column_quantiles(ordered: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """Return quantiles of sorted columns that end in NaN; numpy's would loop over the columns."""
    last = np.maximum((~np.isnan(ordered)).sum(axis=0) - 1, 0)
    places = probabilities[:, None] * last
    below = places.astype(int)
    low, high = (np.take_along_axis(ordered, i, 0) for i in (below, np.minimum(below + 1, last)))
    return low + (high - low) * (places - below)


def _fences(ordered: np.ndarray, skip_extremes: bool) -> np.ndarray:
    """The lowest and the highest value that counts, for each sorted column."""
    counts, each = (~np.isnan(ordered)).sum(axis=0), np.arange(ordered.shape[1])
    trimmed = np.minimum(np.maximum(1, counts // 20), len(ordered) - 1)
    low, high = ordered[trimmed, each], ordered[np.maximum(counts - 1 - trimmed, 0), each]
    fences = np.array([low - _FENCE * (high - low), high + _FENCE * (high - low)])
    extremes = ((ordered < fences[0]) | (ordered > fences[1])).sum(axis=0)
    are_few = extremes <= np.maximum(2, _MOST_EXTREME * counts)
    return np.where(skip_extremes & (counts >= 10) & (high > low) & are_few, fences, _NO_FENCES)
