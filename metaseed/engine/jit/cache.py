"""Machine code on disk. Each file is named after all that its code depends on.

So there is no index for concurrent runs to fight over, no file is ever stale, and one that is
damaged is simply compiled again.
"""

import copy
import hashlib
import os
import pickle
import sys
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core import serialize
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.misc.appdirs import user_cache_dir

from metaseed.engine.jit.waiting import before_compiling

_COMPILER = "compiling", "compiler.backend", "compiler.frontend", "compiler.lowering", "simd.vector"
_ALWAYS_USED = [f"metaseed.engine.jit.{name}" for name in _COMPILER]
_rebuilt, _reduced = CompileResult._rebuild, CompileResult._reduce


class KernelCache(NullCache):
    """Takes the place of numba's cache, whose loading of the whole compiler costs 0.3 s.

    An array that may be written and one that may not make the same machine code, so they share it.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._in_memory: dict[str, Any] = {}

    def load_overload(self, signature: Any, context: Any) -> Any:
        name = self._file_name(signature, context.codegen())
        if (compiled := self._in_memory.get(name) or _read(name, context)) is None:
            before_compiling()
            return None
        self._in_memory[name], described = compiled, copy.copy(compiled.fndesc)
        described.argtypes = tuple(signature)
        typed = compiled.signature.replace(args=described.argtypes)
        return compiled._replace(signature=typed, fndesc=described, metadata=None)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        name = self._file_name(signature, compiled.codegen)
        self._in_memory[name], code = compiled, serialize.dumps(_reduced(compiled))
        for folder in folders():
            with suppress(OSError):  # with nowhere to write, each process compiles
                folder.mkdir(parents=True, exist_ok=True)
                draft = folder / f"{name}.{os.getpid()}"
                draft.write_bytes(_checksum(code) + code)
                draft.replace(folder / name)
                return

    def _file_name(self, signature: Any, codegen: Any) -> str:
        module, name = self._function.__module__, self._function.__qualname__
        versions = numba.__version__, sys.implementation.cache_tag
        types = [str(each).replace("readonly ", "") for each in signature]
        key = repr((module, _fingerprint(module), types, codegen.magic_tuple(), versions))
        return f"{name}-{hashlib.sha256(key.encode()).hexdigest()[:20]}.nbc"


def _read(name: str, context: Any) -> Any:
    for folder in folders():
        with suppress(OSError):
            stored = (folder / name).read_bytes()
            if stored[:4] == _checksum(stored[4:]):
                return _rebuilt(context, *pickle.loads(stored[4:]))
    return None


def folders() -> list[Path]:
    """Where compiled kernels are looked for, and written to the first that allows it."""
    if numba.config.CACHE_DIR:
        return [Path(numba.config.CACHE_DIR, "metaseed")]
    return [Path(__file__).with_name("__pycache__"), Path(user_cache_dir("metaseed", False))]


def _checksum(content: bytes) -> bytes:
    return zlib.crc32(b"nbc" + content).to_bytes(4)


@cache
def _fingerprint(module: str) -> int:
    """Checksum of a module's source, and of every module that it takes compiled code from."""
    found, pending = {module, *_ALWAYS_USED}, [module]
    while pending:
        for value in list(vars(sys.modules[pending.pop()]).values()):
            is_record = isinstance(value, type) and issubclass(value, tuple)
            if is_record or type(value).__module__.startswith("numba."):
                home = getattr(value, "__module__", "")
                if home.startswith("metaseed.") and home not in found:
                    found.add(home)
                    pending.append(home)
    return zlib.crc32(b"".join(map(_source, sorted(found))))


@cache
def _source(module: str) -> bytes:
    spec: Any = sys.modules[module].__spec__
    return bytes(spec.loader.get_data(spec.origin))  # this also reads from a zip
