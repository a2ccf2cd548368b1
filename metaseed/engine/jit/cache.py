"""A content-addressed disk cache: each kernel's file is named by a hash of all its dependencies.

So concurrent processes share no index, no file is ever stale, and a damaged one is recompiled.
"""

import copy
import hashlib
import os
import pickle
import sys
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
from numba.core import serialize
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.misc.appdirs import user_cache_dir

from metaseed.engine.jit.waiting import before_compiling


class KernelCache(NullCache):
    """Replaces numba's cache, which spends 0.3 s loading the whole compiler on its first hit.

    Writable and read-only arrays compile to the same machine code, so they share an entry.
    """

    def __init__(self, function: Callable[..., Any], source_checksum: int) -> None:
        self._function, self._source_checksum = function, source_checksum
        self._in_memory: dict[str, Any] = {}

    def load_overload(self, signature: Any, context: Any) -> Any:
        name = self._file_name(signature, context.codegen())
        if (compiled := self._in_memory.get(name) or _read(name, context)) is None:
            before_compiling()
            return None
        self._in_memory[name], descriptor = compiled, copy.copy(compiled.fndesc)
        descriptor.argtypes = tuple(signature)
        typed = compiled.signature.replace(args=descriptor.argtypes)
        return compiled._replace(signature=typed, fndesc=descriptor, metadata=None)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        name = self._file_name(signature, compiled.codegen)
        self._in_memory[name], code = compiled, serialize.dumps(compiled._reduce())
        for folder in folders():
            with suppress(OSError):  # with nowhere to write, each process compiles
                folder.mkdir(parents=True, exist_ok=True)
                temporary = folder / f"{name}.{os.getpid()}"
                temporary.write_bytes(_checksum(code) + code)
                temporary.replace(folder / name)
                return

    def _file_name(self, signature: Any, codegen: Any) -> str:
        module, name = self._function.__module__, self._function.__qualname__
        versions = numba.__version__, sys.implementation.cache_tag
        types = [str(each).replace("readonly ", "") for each in signature]
        key = repr((module, self._source_checksum, types, codegen.magic_tuple(), versions))
        return f"{name}-{hashlib.sha256(key.encode()).hexdigest()[:20]}.nbc"


def _read(name: str, context: Any) -> Any:
    for folder in folders():
        with suppress(OSError):
            stored = (folder / name).read_bytes()
            if stored[:4] == _checksum(stored[4:]):
                return CompileResult._rebuild(context, *pickle.loads(stored[4:]))
    return None


def folders() -> list[Path]:
    """Where compiled kernels are looked for, and written to the first that allows it."""
    if numba.config.CACHE_DIR:
        return [Path(numba.config.CACHE_DIR, "metaseed")]
    return [Path(__file__).with_name("__pycache__"), Path(user_cache_dir("metaseed", False))]


def _checksum(content: bytes) -> bytes:
    return zlib.crc32(b"nbc" + content).to_bytes(4)
