"""Scaling within each row (ipsatization), for columns whose shape matters and level does not.

`share` is the closure of a composition, and `standard` the standard normal variate (SNV).
"""

import numpy as np

ROW_SCALES = ("center", "share", "standard")


def check_row_scale(how: str | None) -> None:
    """Refuse an unknown way of scaling rows."""
    if how is not None and how not in ROW_SCALES:
        raise ValueError(f"--row-scale takes center, share or standard, not {how!r}.")


def scale_rows(values: np.ndarray, how: str) -> np.ndarray:
    """Subtract each row's mean, divide by its sum, or do the first and divide by its deviation.

    Missing values stay missing, and count as the row's mean toward its sum. A row that has no
    shape, being constant or all zeros, becomes flat.
    """
    observed = ~np.isnan(values)
    counts = np.maximum(observed.sum(axis=1, keepdims=True), 1)
    means = np.nansum(values, axis=1, keepdims=True) / counts
    if how == "share":
        ratios = np.divide(values, means, out=np.where(observed, 1.0, np.nan), where=means != 0)
        return ratios / values.shape[1]
    centered = values - means
    if how == "center":
        return centered
    deviations = np.sqrt(np.nansum(centered**2, axis=1, keepdims=True) / counts)
    # The mean of equal values may differ from them by rounding.
    return centered / np.where(deviations > 1e-12 * np.abs(means), deviations, np.inf)
