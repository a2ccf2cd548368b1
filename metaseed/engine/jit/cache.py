"""Machine code on disk. Each file is named after all that its code depends on.

So there is no index for concurrent runs to fight over, no file is ever stale, and one that is
damaged is simply compiled again.
"""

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
from numba.core.runtime import rtsys
from numba.misc.appdirs import user_cache_dir

_ALWAYS_USED = ("metaseed.engine.jit.compiling", "metaseed.engine.jit.vector")


class KernelCache(NullCache):
    """Takes the place of numba's cache, whose loading of the whole compiler costs 0.3 s."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def load_overload(self, signature: Any, context: Any) -> Any:
        rtsys.initialize(context)
        name = self._file_name(signature, context.codegen())
        for folder in folders():
            with suppress(OSError):
                stored = (folder / name).read_bytes()
                if stored[:4] == _checksum(stored[4:]):
                    return CompileResult._rebuild(context, *pickle.loads(stored[4:]))
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        name = self._file_name(signature, compiled.codegen)
        code = serialize.dumps(compiled._reduce())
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
        key = repr((module, _fingerprint(module), signature, codegen.magic_tuple(), versions))
        return f"{name}-{hashlib.sha256(key.encode()).hexdigest()[:20]}.nbc"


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
