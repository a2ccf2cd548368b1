"""How kernels are compiled and cached."""

import hashlib
import sys
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core import event
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.runtime import rtsys

# Kernels allocate nothing, so they need no reference counts; that makes them quicker to compile
# and to call. They release the GIL, and threads come from a pool of our own: numba's threading
# layers either die in a forked child or abort under concurrent callers.
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    "_nrt": False,
    "fastmath": {"reassoc", "contract"},
}
_SHARED_SOURCES = ("compiling.py", "int8.py", "simd.py", "tile.py", "vector.py")


class _KernelFiles(IndexDataCacheFile):
    """Names each file after its signature.

    numba takes the next free number, so two runs at once could file different code under one name.
    """

    def save(self, key: Any, data: Any) -> None:
        name = self._data_name(int.from_bytes(hashlib.sha256(repr(key).encode()).digest()[:8]))
        self._save_data(name, data)
        self._save_index(self._load_index() | {key: name})


class _KernelCache(FunctionCache):
    """numba's cache, less its loading of the whole compiler: a third of a second per process."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file.__class__ = _KernelFiles  # numba has no hook for it

    def load_overload(self, signature: Any, context: Any) -> Any:
        rtsys.initialize(context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that Python calls, and keep its machine code on disk."""
    # numba notices edits to a kernel's own file only; its name carries those to its callees.
    function.__qualname__ += f"_{_fingerprint(function.__module__):08x}"
    compiled = numba.jit(**_OPTIONS)(function)
    with suppress(RuntimeError):  # no writable cache folder: compile in every process
        compiled._cache = _KernelCache(function)
    return compiled


def part(function: Callable[..., Any]) -> Any:
    """Compile a function that only kernels call."""
    return numba.jit(no_cpython_wrapper=True, **_OPTIONS)(function)


def inline(function: Callable[..., Any]) -> Any:
    """Compile a part into its callers, so that its vectors stay in registers."""
    return numba.jit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)(function)


@cache
def _fingerprint(module: str) -> int:
    """Checksum of the shared sources and of every file that `module` imports a part from."""
    paths = {Path(__file__).with_name(name) for name in _SHARED_SOURCES}
    pending = [module]
    while pending:
        for value in list(vars(sys.modules[pending.pop()]).values()):
            if isinstance(value, numba.core.dispatcher.Dispatcher):
                path = Path(value.py_func.__code__.co_filename)
                if path not in paths:
                    paths.add(path)
                    pending.append(value.py_func.__module__)
    return zlib.crc32(b"".join(path.read_bytes() for path in sorted(paths)))


class _FirstRunNotice(event.Listener):
    """Tells a person at a terminal, once, what the first run is waiting for."""

    said = False

    def on_start(self, compilation: Any) -> None:
        ours = compilation.data["dispatcher"].py_func.__module__.startswith("metaseed.")
        if ours and not self.said and sys.stderr is not None and sys.stderr.isatty():
            self.said = True
            print("metaseed: compiling for this processor; later runs skip this.", file=sys.stderr)

    def on_end(self, compilation: Any) -> None:
        pass


event.register("numba:compile", _FirstRunNotice())
