"""Holding BLAS to one thread: with more, the last bits of a product depend on their number."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from threading import Lock

from threadpoolctl import ThreadpoolController

libraries = cache(ThreadpoolController)


class _Hold:
    """The limit is the whole process's, so the last thread to leave lifts it."""

    def __init__(self) -> None:
        self.lock, self.count, self.limit = Lock(), 0, ExitStack()


_hold = cache(_Hold)
_hold()  # before two threads can each make one
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_hold.cache_clear)


@contextmanager
def one_thread() -> Iterator[None]:
    hold = _hold()
    with hold.lock:
        if not hold.count:
            hold.limit.enter_context(libraries().limit(limits=1, user_api="blas"))
        hold.count += 1
    try:
        yield
    finally:
        with hold.lock:
            hold.count -= 1
            if not hold.count:
                hold.limit.close()
