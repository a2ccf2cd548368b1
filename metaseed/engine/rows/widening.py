"""Exact conversion to float32 of small numeric types, such as uint8, float16 and bfloat16."""

from functools import cache
from typing import Any

import numpy as np
from numpy import ndarray

from metaseed.engine.jit.compiling import kernel

UNCOMPILED = 1 << 14  # up to this many values, or one row, are converted without a kernel


def fits_float32(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and np.can_cast(dtype, np.float32)


def holds_numbers(dtype: Any) -> bool:
    """Types from outside numpy, such as bfloat16, do not tell by their `kind`."""
    return fits_float32(dtype) or dtype.kind in "fiub"


def widened(values: ndarray, dtype: np.dtype) -> ndarray:
    """The values as a C-ordered array of floats; a copy only if need be."""
    is_half = values.itemsize == 2 and values.dtype.kind not in "iu"
    if not is_half or values.size <= max(UNCOMPILED, values.shape[-1]):
        return np.ascontiguousarray(values, dtype)
    # numpy converts floats of 16 bits one by one, several times slower than this.
    patterns, out = values.ravel().view(np.uint16), np.empty(values.shape, np.float32)
    patterns.flags.writeable = False
    _look_up(_table(values.dtype), patterns, out.ravel())
    return out.astype(dtype, copy=False)


@cache
def _table(dtype: np.dtype) -> ndarray:
    """The float32 value of every 16-bit pattern."""
    with np.errstate(invalid="ignore"):
        return np.arange(1 << 16, dtype=np.uint16).view(dtype).astype(np.float32)


@kernel
def _look_up(table: ndarray, patterns: ndarray, out: ndarray) -> None:
    for i in range(patterns.shape[0]):
        out[i] = table[patterns[i]]
