"""Reading arrays back from a state of JSON values, which anyone may have edited."""

from typing import Any

import numpy as np
from numpy import ndarray


def stored_numbers(part: Any, name: str, shapes: Any = None, dtype: str = "float64") -> ndarray:
    """`part[name]`: finite, not empty, and of one of the `shapes` if any are given."""
    try:
        with np.errstate(over="ignore"):
            values = np.array(part[name], dtype)
    except (LookupError, TypeError, ValueError, OverflowError):
        raise unusable(name) from None
    if not (values.size and np.isfinite(values).all()) or (shapes and values.shape not in shapes):
        raise unusable(name)
    return values


def unusable(name: str) -> ValueError:
    return ValueError(f"The estimator's state has no usable {name!r}.")
