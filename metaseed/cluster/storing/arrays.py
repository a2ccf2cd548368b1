"""Checks on stored arrays. A file may be damaged, and the kernels check no index."""

from typing import Any

import numpy as np
from numpy import ndarray


def checked_array(
    value: Any, name: str, layouts: str, sizes: dict[str, int], dtype: Any = np.float64
) -> ndarray:
    """`value` as a finite, writable, C-ordered array that has one of the `layouts`.

    A layout has a letter for each axis, as in "kd", or "1" for an axis of that length; spaces
    separate alternatives. `sizes` has the lengths of the letters seen so far, and gains new ones.
    """
    try:
        with np.errstate(all="ignore"):
            array = np.require(value, dtype, ["C", "W", "E"])
    except (TypeError, ValueError, OverflowError):
        raise unusable(name) from None
    for axes in layouts.split(" "):
        known = {"1": 1} | sizes
        expected = tuple(map(known.setdefault, axes, array.shape))
        if len(axes) == array.ndim and array.shape == expected:
            sizes |= known
            # Only the number of fixed centres may be 0.
            if np.isfinite(array).all() and all(known[axis] or axis == "f" for axis in axes):
                return array
    raise unusable(name)


def unusable(name: str) -> ValueError:
    return ValueError(f"The estimator's state has no usable {name!r}.")
