"""Holding BLAS to one thread: with more, the last bits of a product depend on their number."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from threading import RLock

from threadpoolctl import ThreadpoolController

libraries = cache(ThreadpoolController)
_lock = RLock()


def _renew_lock() -> None:
    global _lock
    _lock = RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)


@contextmanager
def one_thread() -> Iterator[None]:
    """The limit is the whole process's, so callers take turns, or one might never lift it."""
    with _lock, libraries().limit(limits=1, user_api="blas"):
        yield
