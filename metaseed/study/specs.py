"""Optimizers and problems written as text, such as `gfpa:pop_size=30` or `sphere:dim=5:shifted`."""

import ast
import hashlib
import inspect
import re
import sys
import types
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle

from metaseed.optimize import Optimizer, Problem, registry, require_count, resolve_optimizer
from metaseed.optimize.conformance import describe_error
from metaseed.study.controls import CONTROLS
from metaseed.study.fingerprint import source_fingerprint


class Spec(NamedTuple):
    """A name or path, the bare words after it, and its `key=value` parameters."""

    head: str
    words: list[str]
    parameters: dict[str, Any]


def split_list(text: str) -> list[str]:
    """Split at the commas that are outside brackets."""
    return [part.strip() for part in re.split(r",(?![^()]*\))", text) if part.strip()]


def parse(text: str) -> Spec:
    """Split at colons, except the one after a Windows drive letter."""
    head, *parts = (part.strip() for part in re.split(r":(?![\\/])", text))
    spec = Spec(head, [], {})
    for part in filter(None, parts):
        key, equals, value = (piece.strip() for piece in part.partition("="))
        if equals:
            spec.parameters[key] = _value(value)
        else:
            spec.words.append(key)
    return spec


def _value(text: str) -> Any:
    try:
        return ast.literal_eval(text.title() if text.lower() in ("true", "false", "none") else text)
    except (ValueError, SyntaxError):
        return text


def labelled_optimizers(given: Any) -> dict[str, Optimizer]:
    """Return private optimizers by label. A file stands for every optimizer that it defines."""
    pairs: list[tuple[str, Optimizer]] = []
    files: list[str] = []
    for label, item in _items(given):
        found = _from_text(item) if isinstance(item, str) else [_from_object(item)]
        for own_label, optimizer in found:
            part = f":{own_label}" if len(found) > 1 else ""
            pairs.append((label + part if label else own_label, optimizer))
            head = parse(item).head if isinstance(item, str) and not label else ""
            files.append(f"{head}:" if head.endswith(".py") else "")
    # Two versions of a file give their classes one name, so the files tell them apart.
    counts = Counter(label for label, _ in pairs)
    pairs = [
        (file + label if counts[label] > 1 else label, optimizer)
        for file, (label, optimizer) in zip(files, pairs, strict=True)
    ]
    return _distinct("optimizer", pairs)


def labelled_problems(given: Any) -> dict[str, Problem]:
    """Return problems by label."""
    pairs = []
    for label, item in _items(given):
        if isinstance(item, str):
            pairs.append((label or item, registered_problem(item)))
        elif isinstance(item, Problem):
            pairs.append((label or item.name, item))
        else:
            raise ValueError(f"A problem must be a registered name or a Problem, not {item!r}.")
    return _distinct("problem", pairs)


def _items(given: Any) -> list[tuple[str, Any]]:
    if isinstance(given, Mapping):
        items = [(str(label), item) for label, item in given.items()]
    elif isinstance(given, str):
        items = [("", item) for item in split_list(given)]
    else:
        items = [("", item) for item in (given if isinstance(given, Iterable) else [given])]
    return [(label, str(item) if isinstance(item, Path) else item) for label, item in items]


def _distinct(kind: str, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if not pairs:
        raise ValueError(f"Give at least one {kind}.")
    labels = [label for label, _ in pairs]
    for label in labels:
        if labels.count(label) > 1:
            raise ValueError(
                f"Two {kind}s are both called {label!r}; leave one out or, in Python, pass a "
                "dict that gives each its own label."
            )
    return dict(pairs)


def _from_object(item: Any) -> tuple[str, Optimizer]:
    """Label an instance by its class and those of its parameters that are not the defaults."""
    optimizer = resolve_optimizer(item)
    if not isinstance(item, Optimizer | type):
        return f"pymoo.{type(item).__name__}", optimizer
    label = type(optimizer).__name__
    for name, parameter in inspect.signature(type(optimizer)).parameters.items():
        value = getattr(optimizer, name, parameter.default)
        if isinstance(value, int | float | str | tuple) and value != parameter.default:
            label += f":{name}={value}"
    return label, optimizer


def _from_text(text: str) -> list[tuple[str, Optimizer]]:
    return [(label, build()) for label, build in optimizer_builders(text).items()]


def optimizer_builders(text: str) -> dict[str, Callable[[], Optimizer]]:
    """Return, by label, a function that creates each optimizer that the text stands for."""
    head, words, parameters = parse(text)
    if head.endswith(".py"):
        classes = _classes_in_file(Path(head).expanduser(), words)
    elif words:
        raise ValueError(f"In {text!r}, write each parameter as name=value, as in pso:pop_size=30.")
    elif head.lower() in registry.optimizers.names():
        classes = {head: registry.optimizer_class(head)}
    elif head.lower() in CONTROLS:
        classes = {head: CONTROLS[head.lower()]}
    else:
        known = [*registry.optimizers.names(), *CONTROLS]
        raise ValueError(registry.unknown_name("optimizer", head, known))
    suffix = "".join(f":{name}={value}" for name, value in parameters.items())
    return {
        name + suffix: partial(registry.build_optimizer, cls, parameters)
        for name, cls in classes.items()
    }


def _classes_in_file(path: Path, wanted: list[str]) -> dict[str, type[Optimizer]]:
    module = _run_file(path)
    defined = [
        item
        for item in vars(module).values()
        if isinstance(item, type)
        and issubclass(item, Optimizer)
        and item.__module__ == module.__name__
    ]
    if not defined:
        raise ValueError(f"{path} defines no subclass of metaseed.Optimizer.")
    if wanted:
        known = {vars(cls).get("registered_name", cls.__name__).lower(): cls for cls in defined}
        known |= {cls.__name__.lower(): cls for cls in defined}
        for name in wanted:
            if name.lower() not in known:
                raise ValueError(registry.unknown_name(f"optimizer of {path.name}", name, known))
        chosen = [known[name.lower()] for name in wanted]
    else:
        # An unfinished class stays in, to be reported, unless it is the base of another.
        chosen = [cls for cls in defined if not (inspect.isabstract(cls) and cls.__subclasses__())]
    return {vars(cls).get("registered_name", cls.__name__): cls for cls in chosen}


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
        vars(module)["__source_fingerprint__"] = source_fingerprint(path)
    except (Exception, SystemExit) as error:
        raise ValueError(f"{path.name} could not be loaded: {describe_error(error)}") from error
    cloudpickle.register_pickle_by_value(module)  # workers need not have the file
    return module


def registered_problem(text: str) -> Problem:
    """Build a registered problem. `shifted` and `rotated` make copies, and may be given a seed."""
    head, words, parameters = parse(text)
    parameters |= dict.fromkeys(words, True)
    copies = {kind: parameters.pop(kind, False) for kind in ("shifted", "rotated")}
    found = registry.problems.get(head)
    known = [] if isinstance(found, Problem) else list(inspect.signature(found).parameters)
    for name in parameters:
        if name not in known:
            raise ValueError(registry.unknown_name(f"{head} parameter", name, [*known, *copies]))
    problem = found if isinstance(found, Problem) else found(**parameters)
    for kind, seed in copies.items():
        if seed is not False:
            import metaseed_test_functions

            require_count(f"The seed of {kind}", seed, 0)
            problem = getattr(metaseed_test_functions, kind)(problem, 0 if seed is True else seed)
    return problem
