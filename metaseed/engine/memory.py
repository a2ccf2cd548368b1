"""The memory allowed for caches and copies, which only save time."""

import mmap
from typing import Any

from metaseed.engine.stores import StoredArray

SPARE = 1 << 28  # bytes for them when the rows are in a file, however large that is


def is_mapped(X: Any) -> bool:
    """Whether an array is a view of a memory-mapped file, or lies in a store."""
    while X is not None and not isinstance(X, mmap.mmap | StoredArray):
        X = getattr(X, "base", None)
    return X is not None


def may_keep(X: Any, size: float) -> bool:
    """Whether `size` bytes may be spent beside X on something that only saves time."""
    return size <= SPARE or not is_mapped(X)
