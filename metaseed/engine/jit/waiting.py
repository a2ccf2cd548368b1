"""What happens when a kernel is about to be compiled."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_refusing = ContextVar("refusing", default=False)
_announced = _on_purpose = False


class NotCompiled(Exception):
    """A kernel was called under `without_compiling`, and is neither in memory nor on disk."""


@contextmanager
def without_compiling() -> Iterator[None]:
    token = _refusing.set(True)
    try:
        yield
    finally:
        _refusing.reset(token)


def compile_on_purpose() -> None:
    """For a process that is there to compile: nothing is refused, and nothing is said."""
    global _on_purpose
    _on_purpose = True


def before_compiling() -> None:
    """Refuse, or tell a person at a terminal, once, what the first run is waiting for."""
    global _announced
    if _on_purpose:
        return
    if _refusing.get():
        raise NotCompiled
    if not _announced and sys.stderr is not None and sys.stderr.isatty():
        _announced = True
        print("metaseed: compiling for this processor; later runs skip this.", file=sys.stderr)
