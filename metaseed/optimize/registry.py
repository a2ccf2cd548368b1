"""Names for optimizers and problems: given by a decorator, or by entry points."""

import copy
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, TypeVar

from metaseed.optimize.loops import Loop
from metaseed.optimize.optimizer import Optimizer

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

# What is called with parameters to create an optimizer: a class, or what `from_loop` returns.
Factory = type[Optimizer] | Loop
_Factory = TypeVar("_Factory", bound=Factory)
_FROM_PYMOO = {"cmaes": "CMAES", "de": "DE", "ga": "GA"}
# These are entry points too, but a copied or frozen package has none.
_PLUGINS = "ABC FPA GFPA Memetic PSO"
_TEST_FUNCTIONS = (
    "ackley bbob blobs booth griewank hump mccormick price1 rastrigin rosenbrock schwefel sphere"
)
# Known by name so that their runs can be repeated, but not listed: they are no optimizers to use.
CONTROLS = {
    "random": "metaseed.optimize.controls:RandomSearch",
    "kmeans++": "metaseed.study.controls:Restarts",
    "resubmit": "metaseed.optimize.controls:Resubmit",
}


class Registry:
    """The things of one kind by name. Entry points are scanned once, and each loads on demand."""

    def __init__(self, kind: str, built_in: dict[str, str] | None = None) -> None:
        self.kind = kind
        self._built_in = built_in or {}
        self._loaded: dict[str, Any] = {}
        self._entry_points = cache(self._scan)
        self._recording = True

    def _scan(self) -> dict[str, "EntryPoint"]:
        from importlib.metadata import EntryPoint, entry_points

        group = f"metaseed.{self.kind}s"
        found: dict[str, EntryPoint] = {}
        own = [EntryPoint(name, target, group) for name, target in self._built_in.items()]
        # Ours come first, so that installing a package never changes what a shipped name means.
        installed = sorted(entry_points(group=group), key=lambda point: not _is_shipped(point))
        for point in own + installed:
            first = found.setdefault(point.name.lower(), point)
            if first.value != point.value:
                warnings.warn(
                    f"The {self.kind} {point.value} is ignored: its name {point.name!r} already "
                    f"belongs to {first.value}.",
                    stacklevel=2,
                )
        return found

    def names(self) -> list[str]:
        """Return every name, without loading anything."""
        return sorted(self._loaded.keys() | self._entry_points().keys())

    def get(self, name: str) -> Any:
        """Return what the name stands for, whatever its case."""
        key = name.lower()
        if key not in self._loaded:
            point = self._entry_points().get(key)
            if point is None:
                raise ValueError(unknown_name(self.kind, name, self.names()))
            try:
                self._loaded[key] = point.load()
            except (Exception, SystemExit) as error:
                raise ValueError(
                    f"The {self.kind} {key!r} ({point.value}) could not be loaded: "
                    f"{type(error).__name__}: {error}"
                ) from error
        return self._loaded[key]

    def add(self, name: str, cls: Any) -> None:
        """Name a class. Defining it again, as a notebook does, replaces it."""
        if not self._recording:
            return
        key = name.lower()
        if key in self._loaded:
            owner = _origin(self._loaded[key])
            same = owner == _origin(cls)
        elif point := self._entry_points().get(key):
            # A package may both decorate its class and declare it as an entry point.
            owner = point.value
            same = point.attr == _origin(cls).partition(":")[2] and not _is_shipped(point)
        else:
            same = True
        if not same:
            raise ValueError(f"The {self.kind} name {name!r} already belongs to {owner}.")
        self._loaded[key] = cls

    @contextmanager
    def unrecorded(self) -> Iterator[None]:
        """Ignore registrations: a file that is only being tried may bear an installed name."""
        self._recording = False
        try:
            yield
        finally:
            self._recording = True


def _origin(maker: Factory) -> str:
    code = maker.run if isinstance(maker, Loop) else maker
    return f"{code.__module__}:{getattr(code, '__qualname__', maker.__name__)}"


def is_factory(thing: Any) -> bool:
    return isinstance(thing, Loop) or (isinstance(thing, type) and issubclass(thing, Optimizer))


def _is_shipped(point: "EntryPoint") -> bool:
    return point.value.startswith(("metaseed.", "metaseed_plugins.", "metaseed_test_functions:"))


optimizers = Registry(
    "optimizer",
    {name: f"metaseed.optimize.bridge:{cls}" for name, cls in _FROM_PYMOO.items()}
    | {cls.lower(): f"metaseed_plugins.{cls.lower()}:{cls}" for cls in _PLUGINS.split()},
)
problems = Registry(
    "problem", {name: f"metaseed_test_functions:{name}" for name in _TEST_FUNCTIONS.split()}
)


def unknown_name(kind: str, name: str, known: Iterable[str]) -> str:
    """Return the sentence for a name that is not known, with the nearest ones that are."""
    from difflib import get_close_matches

    names = sorted(known)
    nearest = get_close_matches(name.lower(), names, n=3)
    guess = f" (did you mean {' or '.join(map(repr, nearest))}?)" if nearest else ""
    return f"Unknown {kind} {name!r}{guess}; choose from {', '.join(names)}."


def register_optimizer(name: str) -> Callable[[_Factory], _Factory]:
    """Return a decorator that gives a name to an `Optimizer` class, or to a `from_loop`."""
    if not isinstance(name, str) or not name.strip():
        raise ValueError('register_optimizer needs a name, as in @register_optimizer("mine").')

    def register(cls: _Factory) -> _Factory:
        if not is_factory(cls):
            raise ValueError(f"Only a subclass of Optimizer can be registered, not {cls!r}.")
        optimizers.add(name, cls)
        cls.registered_name = name  # type: ignore[misc]
        return cls

    return register


def optimizer_class(name: str) -> Factory:
    """Return what is registered under a name, or else the control of that name."""
    if name.lower() in CONTROLS and name.lower() not in optimizers.names():
        return resolve_name(CONTROLS[name.lower()])
    found = optimizers.get(name)
    if not is_factory(found):
        raise ValueError(f"The optimizer {name!r} is not a subclass of Optimizer but {found!r}.")
    return found


def list_optimizers() -> list[str]:
    """Return the names of the optimizers. One that fails to load is left out, with a warning."""
    working = []
    for name in optimizers.names():
        try:
            optimizer_class(name)
        except ValueError as error:
            warnings.warn(str(error), stacklevel=2)
        else:
            working.append(name)
    return working


def build_optimizer(cls: Factory, parameters: dict[str, Any]) -> Optimizer:
    """Return an instance, or say which method or parameter stands in the way."""
    if not isinstance(cls, Loop) and cls.__abstractmethods__:
        methods = " and ".join(sorted(cls.__abstractmethods__))
        raise ValueError(f"{cls.__name__} must define {methods}.")
    try:
        return cls(**parameters)
    except TypeError as error:
        import inspect

        known = inspect.signature(cls).parameters
        for name in parameters.keys() - known.keys():
            if known:
                raise ValueError(unknown_name(f"{cls.__name__} parameter", name, known)) from error
        raise ValueError(f"{cls.__name__} could not be created: {error}.") from error


def resolve_optimizer(spec: Any) -> Optimizer:
    """Return a private optimizer for a name, an `Optimizer` or a pymoo algorithm."""
    if isinstance(spec, str):
        return build_optimizer(optimizer_class(spec), {})
    if isinstance(spec, Optimizer):
        return copy.deepcopy(spec)
    if isinstance(spec, type) and issubclass(spec, Optimizer):
        return build_optimizer(spec, {})
    if any(base.__module__ == "pymoo.core.algorithm" for base in type(spec).__mro__):
        from metaseed.optimize.bridge import PymooOptimizer

        return PymooOptimizer(copy.deepcopy(spec))
    raise ValueError(
        "An optimizer must be a registered name, an Optimizer or an instance of a pymoo "
        f"algorithm, not {spec!r}."
    )
