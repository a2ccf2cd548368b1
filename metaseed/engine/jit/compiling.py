"""How kernels are compiled."""

import sys
from collections.abc import Callable
from typing import Any

import numba
from numba.core import event

from metaseed.engine.jit.backend import Dispatcher
from metaseed.engine.jit.cache import KernelCache

# Kernels allocate nothing, so they need no reference counts; that makes them quicker to compile
# and to call. They release the GIL, and threads come from a pool of our own: numba's threading
# layers either die in a forked child or abort under concurrent callers.
_OPTIONS: dict[str, Any] = {
    "nopython": True,
    "nogil": True,
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    "_nrt": False,
    "fastmath": {"reassoc", "contract"},
}


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that Python calls, and keep its machine code on disk."""
    compiled = Dispatcher(function, targetoptions=dict(_OPTIONS))
    compiled._cache = KernelCache(function)
    return compiled


def part(function: Callable[..., Any]) -> Any:
    """Compile a function that only kernels call."""
    return Dispatcher(function, targetoptions=dict(no_cpython_wrapper=True, **_OPTIONS))


def inline(function: Callable[..., Any]) -> Any:
    """Compile a part into its callers, so that its vectors stay in registers."""
    return Dispatcher(function, targetoptions=dict(no_cpython_wrapper=True, forceinline=True, **_OPTIONS))


class _FirstRunNotice(event.Listener):
    """Tells a person at a terminal, once, what the first run is waiting for."""

    said = False

    def on_start(self, compilation: Any) -> None:
        ours = isinstance(getattr(compilation.data["dispatcher"], "_cache", None), KernelCache)
        if ours and not self.said and sys.stderr is not None and sys.stderr.isatty():
            self.said = True
            print("metaseed: compiling for this processor; later runs skip this.", file=sys.stderr)

    def on_end(self, compilation: Any) -> None:
        pass


event.register("numba:compile", _FirstRunNotice())
