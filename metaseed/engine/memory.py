"""How much memory may go to saving time."""

import mmap
from typing import Any

from metaseed.engine.stores import StoredArray

SPARE = 1 << 28  # bytes that may go to saving time beside a file, however large the file is


def is_mapped(X: Any) -> bool:
    """Whether an array is a view of a memory-mapped file, or lies in a store."""
    while X is not None and not isinstance(X, mmap.mmap | StoredArray):
        X = getattr(X, "base", None)
    return X is not None


def may_keep(X: Any, size: float) -> bool:
    """Whether `size` bytes may be spent beside X on something that only saves time."""
    return size <= SPARE or not is_mapped(X)
