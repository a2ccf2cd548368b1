"""The optimizers and problems that a user's `.py` file defines."""

import hashlib
import inspect
import sys
import types
from pathlib import Path
from typing import Any

import cloudpickle

from metaseed.optimize import Optimizer, Problem, registry
from metaseed.optimize.conformance import describe_error
from metaseed.optimize.loops import Loop
from metaseed.study.fingerprint import SOURCE_DIGEST, source_fingerprint


def optimizers_in(path: Path, wanted: list[str]) -> dict[str, registry.Factory]:
    """Return the file's `Optimizer` classes and `from_loop`s by name, or those that are wanted."""
    module = _run_file(path)
    defined: dict[str, Any] = {cls.__name__: cls for cls in _own_classes(module, Optimizer)}
    defined |= {name: item for name, item in vars(module).items() if isinstance(item, Loop)}
    if not defined:
        raise ValueError(f"{path} defines no subclass of metaseed.Optimizer, and no from_loop.")
    names = {name: vars(item).get("registered_name", name) for name, item in defined.items()}
    if wanted:
        aliases = {alias: name for name, alias in names.items()} | {name: name for name in names}
        chosen = [aliases[alias] for alias in _matched(wanted, aliases, "optimizer", path)]
    else:
        # An unfinished class stays in, to be reported, unless it is the base of another.
        chosen = [
            n for n, c in defined.items() if not (inspect.isabstract(c) and c.__subclasses__())
        ]
    return {names[name]: defined[name] for name in chosen}


def problems_in(path: Path, wanted: list[str]) -> dict[str, Any]:
    """Return the file's problems by name: instances, and classes of which it makes no instance.

    A function that returns a problem counts only if it is wanted by name.
    """
    import metaseed_test_functions

    module = _run_file(path)
    members = {name: item for name, item in vars(module).items() if not name.startswith("_")}
    if wanted:
        known = {n: item for n, item in members.items() if callable(item)}
        return {name: known[name] for name in _matched(wanted, known, "problem", path)}
    imported = set(map(id, vars(metaseed_test_functions).values()))
    found: dict[str, Any] = {}
    for name, item in members.items():
        if isinstance(item, Problem) and id(item) not in imported:
            imported.add(id(item))
            found[name] = item
    used = set(map(type, found.values()))
    leaves = (c for c in _own_classes(module, Problem) if not (c in used or c.__subclasses__()))
    found |= {cls.__name__: cls for cls in leaves}
    if not found:
        raise ValueError(
            f"{path} defines no metaseed.Problem. If a function makes one, write {path.name}:NAME."
        )
    return found


def _own_classes(module: types.ModuleType, base: type) -> list[type]:
    return [
        item
        for item in vars(module).values()
        if isinstance(item, type) and issubclass(item, base) and item.__module__ == module.__name__
    ]


def _matched(wanted: list[str], known: dict[str, Any], kind: str, path: Path) -> list[str]:
    """Return the known names that are wanted; case matters only where it tells two apart."""
    names = {name.lower(): name for name in known}
    for name in wanted:
        if name.lower() not in names:
            raise ValueError(registry.unknown_name(f"{kind} of {path.name}", name, names))
    return [name if name in known else names[name.lower()] for name in wanted]


def _run_file(path: Path) -> types.ModuleType:
    if not path.is_file():
        raise ValueError(f"There is no file {path}.")
    path = path.resolve()
    module = types.ModuleType("metaseed_file_" + hashlib.sha256(bytes(path)).hexdigest()[:12])
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # it may import its neighbours, as a script can
    try:
        with registry.optimizers.unrecorded():
            exec(compile(path.read_bytes(), path, "exec"), vars(module))
        vars(module)[SOURCE_DIGEST] = source_fingerprint(path)
    except (Exception, SystemExit) as error:
        raise ValueError(f"{path.name} could not be loaded: {describe_error(error)}") from error
    cloudpickle.register_pickle_by_value(module)  # workers need not have the file
    return module
