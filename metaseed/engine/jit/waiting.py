"""On a cache miss: announce the compilation, or refuse it so that the caller can fall back."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_forbidden = ContextVar("compilation_forbidden", default=False)
_announced = _ahead_of_time = False


class NotCompiled(Exception):
    """A kernel was called under `without_compiling`, and is neither in memory nor on disk."""


@contextmanager
def without_compiling() -> Iterator[None]:
    token = _forbidden.set(True)
    try:
        yield
    finally:
        _forbidden.reset(token)


def compile_ahead_of_time() -> None:
    """For ahead-of-time compilation: from now on, never refuse or announce a compilation."""
    global _ahead_of_time
    _ahead_of_time = True


def before_compiling() -> None:
    """Raise under `without_compiling`; otherwise print a notice, once, if stderr is a terminal."""
    global _announced
    if _ahead_of_time:
        return
    if _forbidden.get():
        raise NotCompiled
    if not _announced and sys.stderr is not None and sys.stderr.isatty():
        _announced = True
        print("metaseed: compiling for this processor; later runs skip this.", file=sys.stderr)
