"""Telling whether an optimizer or problem is the one that an earlier process ran."""

import ast
import dis
import hashlib
import random
import site
import sys
import sysconfig
import types
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from metaseed.optimize import Optimizer, Problem

_PLAIN = (str, bytes, int, float, complex, np.generic, types.NoneType)
# What these hold is noise, which differs from run to run anyway.
_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
SOURCE_DIGEST = "__source_fingerprint__"  # kept in a module that was run from a user's file
_VARIABLE, _ATTRIBUTE = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF"), ("LOAD_ATTR", "LOAD_METHOD")
_LOGGING = ("append", "extend", "write")


def fingerprint(thing: Any) -> str:
    """Digest an object's data and code and all that they refer to, but not comments or paths.

    A library's functions and classes are known by name, so that a study outlives an upgrade.
    """
    digest, pending = hashlib.sha256(), [thing]
    seen: dict[int, tuple[int, Any]] = {}  # each is held, so that its id is not given to another
    while pending:
        item = pending.pop()
        if isinstance(item, _PLAIN):
            digest.update(f"{item!r};".encode())
        elif isinstance(item, np.ndarray) and not (item.dtype.hasobject or np.ma.isMA(item)):
            digest.update(f"{item.dtype}{item.shape}".encode())
            digest.update(np.ascontiguousarray(item).reshape(-1).view(np.uint8).data)
        elif id(item) in seen:
            digest.update(f"@{seen[id(item)][0]};".encode())
        else:
            if not isinstance(item, tuple | frozenset | np.dtype):  # Python shares these at will
                seen[id(item)] = len(seen), item
            parts = _parts(item)
            digest.update(f"{len(parts)}(".encode())
            pending += reversed(parts)
    return digest.hexdigest()[:16]


def source_fingerprint(file: Path) -> str:
    """Digest the neighbours that a file imports, but not their comments or layout.

    The file itself is left to `fingerprint`, so that it may gain another optimizer or problem.
    """
    files, trees = [file], []
    for path in files:
        trees.append(ast.parse(path.read_bytes()))
        for stem in _imported(trees[-1], path.parent, file.parent):
            found = stem.with_name(f"{stem.name}.py"), stem / "__init__.py"
            files += [other for other in found if other.is_file() and other not in files]
    return fingerprint([ast.dump(tree) for tree in trees[1:]])


def _imported(tree: ast.AST, folder: Path, root: Path) -> Iterator[Path]:
    """Yield where, without its suffix, each imported name would lie if it were a neighbour."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            level = getattr(node, "level", 0)
            base = [root, folder, *folder.parents][level]
            for alias in node.names:
                parts = f"{getattr(node, 'module', None) or ''}.{alias.name}".strip(".").split(".")
                yield from (base.joinpath(*parts[: end + 1]) for end in range(len(parts)))


def _parts(thing: Any) -> list[Any]:
    if type(thing) is dict:
        return list(thing.items())
    if type(thing) in (set, frozenset):
        return sorted(thing, key=str)
    if type(thing) in (list, tuple):
        return list(thing)
    if isinstance(thing, partial):
        return [thing.func, thing.args, thing.keywords]
    if isinstance(thing, types.MethodType):
        return [thing.__func__, thing.__self__]
    if isinstance(thing, classmethod):
        return [thing.__func__]
    if isinstance(thing, property):
        return [thing.fget]
    if isinstance(thing, types.CodeType):
        return [thing.co_code, thing.co_consts, thing.co_names]
    if isinstance(thing, types.FunctionType):
        return _function_parts(thing)
    if isinstance(thing, type):
        return _class_parts(thing)
    if isinstance(thing, types.ModuleType):
        members = {} if _is_library(thing.__name__) else vars(thing)
        return [item for item in members.items() if not item[0].startswith("__")] or [
            thing.__name__
        ]
    if isinstance(thing, _GENERATORS):
        return [type(thing)]
    if isinstance(thing, Problem):
        kept = [item for item in vars(thing).items() if item[0] not in thing.transient]
        return [type(thing), *sorted(kept, key=lambda item: item[0])]
    if _is_library(type(thing).__module__) and callable(thing) and hasattr(thing, "__wrapped__"):
        return [thing.__wrapped__]  # a cache, or a compiled function
    try:
        state = thing.__reduce_ex__(4)
    except Exception:  # a lock, a file or the like
        return [type(thing)]
    if isinstance(state, str):
        return [state]
    return [type(thing), *state[1:3], *(list(items or ()) for items in state[3:5])]


def _function_parts(function: types.FunctionType) -> list[Any]:
    code = function.__code__
    scope = {}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # it has no value yet
            scope[name] = cell.cell_contents
    if _is_library(function.__globals__.get("__name__")) and not _is_plugin(function):
        return [function.__qualname__, *scope.values()]
    scope = function.__globals__ | scope
    used = [scope[name] for name in dict.fromkeys(_names_read(code, _VARIABLE)) if name in scope]
    attributes = list(dict.fromkeys(_names_read(code, _ATTRIBUTE)))
    for value in used:  # it grows, because a module may hold modules
        if isinstance(value, types.ModuleType) and not _is_library(value.__name__):
            members = [vars(value)[name] for name in attributes if name in vars(value)]
            used += [member for member in members if not any(member is old for old in used)]
    used = [value.__name__ if isinstance(value, types.ModuleType) else value for value in used]
    used.append(function.__globals__.get(SOURCE_DIGEST))
    return [code, function.__defaults__, function.__kwdefaults__, vars(function), *used]


def _names_read(code: types.CodeType, operations: tuple[str, ...]) -> Iterator[str]:
    """Yield the names that code reads, in its lambdas too. One that it only adds to is a log."""
    for load, following in pairwise(dis.get_instructions(code)):
        if isinstance(load.argval, types.CodeType):
            yield from _names_read(load.argval, operations)
        elif load.opname in operations and not (
            following.opname in _ATTRIBUTE and following.argval in _LOGGING
        ):
            yield load.argval


def _class_parts(cls: type) -> list[Any]:
    parts: list[Any] = [cls.__qualname__]
    if not _is_library(cls.__module__) or _is_plugin(cls):
        for name, member in vars(cls).items():
            if not name.startswith(("__", "_abc_")) or isinstance(member, types.FunctionType):
                parts += [name, member]
        parts += [getattr(sys.modules.get(cls.__module__), SOURCE_DIGEST, None), *cls.__bases__]
    return parts


def _is_plugin(thing: Any) -> bool:
    """Whether a class or function shares a module with somebody's optimizer or problem."""
    name = thing.__module__ or ""
    return not name.startswith("metaseed.") and any(
        isinstance(item, type) and issubclass(item, Optimizer | Problem) and item.__module__ == name
        for item in list(getattr(sys.modules.get(name), "__dict__", {}).values())
    )


def _is_library(module: str | None) -> bool:
    top = (module or "").partition(".")[0]
    if top == "metaseed" or top in sys.stdlib_module_names:
        return top != "__main__"
    file = getattr(sys.modules.get(top), "__file__", None) or ""
    return not top.startswith("metaseed_") and file.startswith(_library_folders())


@cache
def _library_folders() -> tuple[str, ...]:
    return (sysconfig.get_path("platlib"), site.getusersitepackages(), *site.getsitepackages())
