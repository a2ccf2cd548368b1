"""How kernels are compiled."""

from collections.abc import Callable
from typing import Any

import numba

try:
    from metaseed.engine.jit.cache import KernelCache
    from metaseed.engine.jit.compiler.backend import Dispatcher
    from metaseed.engine.jit.compiler.frontend import Compiler

    PLAIN_NUMBA = False
except (ImportError, AttributeError, TypeError):  # numba's private parts have changed
    PLAIN_NUMBA = True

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
    if not PLAIN_NUMBA:
        compiled = _compiled(function)
        compiled._cache = KernelCache(function)
        return compiled
    try:
        return _compiled(function, cache=True)
    except RuntimeError:  # numba has found no folder to write to
        return _compiled(function)


def part(function: Callable[..., Any]) -> Any:
    """Compile a function that only kernels call."""
    return _compiled(function, no_cpython_wrapper=True)


def inline(function: Callable[..., Any]) -> Any:
    """Compile a part into its callers, so that its vectors stay in registers."""
    return _compiled(function, no_cpython_wrapper=True, forceinline=True)


def _compiled(function: Callable[..., Any], **options: Any) -> Any:
    if PLAIN_NUMBA:
        return numba.jit(**_OPTIONS, **options)(function)
    return Dispatcher(function, targetoptions=_OPTIONS | options, pipeline_class=Compiler)
