"""A checksum of all the source that a module's machine code depends on, to key caches by.

numba's own cache checks only the file that defines a function, so it serves stale code after an
edit to a callee or a constant in another file.
"""

import sys
import zlib
from functools import cache
from numbers import Number
from types import ModuleType
from typing import Any

from numba.extending import is_jitted


@cache
def fingerprint(module: str) -> int:
    """Checksum of a module's source and public constants and, recursively, of its dependencies.

    Constants count by value, since numba freezes them and they may come from any module.
    """
    namespace = vars(sys.modules[module])
    constants = {
        name: value
        for name, value in namespace.items()
        if name.isupper() and not name.startswith("_") and isinstance(value, Number)
    }
    origins = set(map(_origin, namespace.values())) - {module}
    dependencies = [fingerprint(name) for name in sorted(origins) if name.startswith("metaseed.")]
    spec = namespace["__spec__"]  # None in a script
    source = spec.loader.get_data(spec.origin) if spec else b""  # a loader also reads from a zip
    return zlib.crc32(source + repr((constants, dependencies)).encode())


def _origin(value: Any) -> str:
    """The module that defines `value`, if it can be part of compiled code; otherwise ""."""
    if isinstance(value, ModuleType):  # a package's attributes depend on what has been imported
        return "" if hasattr(value, "__path__") else value.__name__
    origin = getattr(value, "__module__", None) or ""
    is_named_tuple = isinstance(value, type) and issubclass(value, tuple)
    is_numba_object = is_jitted(value) or type(value).__module__.startswith("numba.")
    is_compiled = is_named_tuple or is_numba_object or origin.startswith("metaseed.engine.jit.")
    return origin if is_compiled else ""
