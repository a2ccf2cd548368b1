"""The decorators that compile functions with numba: `kernel`, `part` and `inline`."""

import zlib
from collections.abc import Callable
from typing import Any

import numba

from metaseed.engine.jit.fingerprint import fingerprint
from metaseed.engine.jit.settings import ACTIVE_DEBUG_SWITCHES, PLAIN_NUMBA

if not PLAIN_NUMBA:
    from metaseed.engine.jit.cache import KernelCache
    from metaseed.engine.jit.compiler.backend import Dispatcher
    from metaseed.engine.jit.compiler.frontend import Compiler

# Kernels allocate nothing, so they need no reference counts; that makes them quicker to compile
# and to call. They release the GIL, and threads come from a pool of our own: numba's threading
# layers either die in a forked child or abort under concurrent callers.
_OPTIONS: dict[str, Any] = {
    "nopython": True,
    "nogil": True,
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    "_nrt": False,
    "forceinline": False,  # unless it is set, a function inherits it from its first caller
    "fastmath": {"reassoc", "contract"},
}


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that Python calls, and cache its machine code on disk."""
    source_checksum = fingerprint(function.__module__)
    if not PLAIN_NUMBA:
        compiled = _compiled(function)
        compiled._cache = KernelCache(function, source_checksum)
        return compiled
    # numba names cache files after the function, and keys them by neither callees nor switches.
    key = zlib.crc32(repr((source_checksum, ACTIVE_DEBUG_SWITCHES)).encode())
    function.__qualname__ += f"_{key:08x}"
    try:
        return _compiled(function, cache=True)
    except RuntimeError:  # numba has found no folder to write to
        return _compiled(function)


def part(function: Callable[..., Any]) -> Any:
    """Compile a subroutine that only compiled code calls. It is cached with each caller."""
    return _compiled(function, no_cpython_wrapper=True)


def inline(function: Callable[..., Any]) -> Any:
    """Compile a subroutine that is always inlined, so that its vectors stay in registers."""
    return _compiled(function, no_cpython_wrapper=True, forceinline=True)


def _compiled(function: Callable[..., Any], **options: Any) -> Any:
    if PLAIN_NUMBA:
        return numba.jit(**(_OPTIONS | options))(function)
    return Dispatcher(function, targetoptions=_OPTIONS | options, pipeline_class=Compiler)
