"""From what `compare` is given, as text or as objects, to optimizers and problems by label."""

import inspect
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from metaseed.optimize import Optimizer, Problem, registry, require_count, resolve_optimizer
from metaseed.optimize.conformance import describe_error
from metaseed.optimize.loops import Loop
from metaseed.optimize.problem import no_problem
from metaseed.study.design import parameters_of
from metaseed.study.results import require_distinct
from metaseed.study.syntax import expand, parse, split_list
from metaseed.study.user_files import optimizers_in, problems_in

_COPIES = "shifted", "rotated"


class _Entry(NamedTuple):
    label: str
    item: Any
    short: str
    file: str  # what to put before the label if another has the same


def labelled_optimizers(given: Any) -> tuple[dict[str, Optimizer], dict[str, str]]:
    """Return private optimizers by label, and the short labels of those that have one."""
    return _labelled("optimizer", given, _optimizers)


def labelled_problems(given: Any) -> tuple[dict[str, Problem], dict[str, str]]:
    """Return problems by label, and the short labels of those that have one."""
    return _labelled("problem", given, _problems)


def _labelled(
    kind: str, given: Any, build: Callable[[Any], dict[str, Any]]
) -> tuple[dict[str, Any], dict[str, str]]:
    """One item may stand for several: a sweep for its values, a file for all that it defines."""
    entries = []
    for key, item in _items(given):
        forms = expand(item) if isinstance(item, str) else [(item, "")]
        for form, short in forms:
            found = build(form)
            head = parse(form).head if isinstance(form, str) and not key else ""
            for own, built in found.items():
                label = own if not key else key if len(forms) * len(found) == 1 else f"{key}:{own}"
                own_short = f"{short} {own}" if short and len(found) > 1 else short
                entries.append(_Entry(label, built, own_short, f"{head}:" * head.endswith(".py")))
    if not entries:
        raise ValueError(f"Give at least one {kind}.")
    # Two versions of a file give their classes one name, so the files tell them apart.
    counts = Counter(entry.label for entry in entries)
    entries = [e._replace(label=e.file + e.label) if counts[e.label] > 1 else e for e in entries]
    require_distinct(kind, [entry.label for entry in entries])
    return {e.label: e.item for e in entries}, {e.label: e.short for e in entries if e.short}


def _items(given: Any) -> list[tuple[str, Any]]:
    if isinstance(given, Mapping):
        items = [(str(label), item) for label, item in given.items()]
    elif isinstance(given, str):
        items = [("", item) for item in split_list(given)]
    else:
        items = [("", item) for item in (given if isinstance(given, Iterable) else [given])]
    return [(label, str(item) if isinstance(item, Path) else item) for label, item in items]


def _optimizers(item: Any) -> dict[str, Optimizer]:
    """An instance is labelled by its class and those of its parameters that are not defaults."""
    if isinstance(item, str):
        return {label: build() for label, build in optimizer_builders(item).items()}
    optimizer = resolve_optimizer(item)
    if not isinstance(item, Optimizer | type):
        return {f"pymoo.{type(item).__name__}": optimizer}
    maker = optimizer if isinstance(optimizer, Loop) else type(optimizer)
    known = inspect.signature(maker).parameters
    changed = {
        name: value
        for name, value in parameters_of(optimizer).items()
        if isinstance(value, int | float | str | tuple) and value != known[name].default
    }
    return {maker.__name__ + _suffix(changed): optimizer}


def optimizer_builders(text: str) -> dict[str, Callable[[], Optimizer]]:
    """Return, by label, a function that creates each optimizer that the text stands for."""
    head, words, parameters = parse(text)
    known = [*registry.optimizers.names(), *registry.CONTROLS]
    if head.endswith(".py"):
        makers = optimizers_in(Path(head).expanduser(), words)
    elif words:
        raise ValueError(f"In {text!r}, write each parameter as name=value, as in pso:pop_size=30.")
    elif head.lower() in known:
        makers = {head: registry.optimizer_class(head)}
    else:
        raise ValueError(registry.unknown_name("optimizer", head, known))
    return {
        name + _suffix(parameters): partial(registry.build_optimizer, maker, parameters)
        for name, maker in makers.items()
    }


def _suffix(parameters: dict[str, Any]) -> str:
    return "".join(f":{name}={value}" for name, value in parameters.items())


def _problems(item: Any) -> dict[str, Problem]:
    if isinstance(item, Problem):
        return {item.name: item}
    if not isinstance(item, str):
        raise ValueError(
            f"A problem must be a registered name or a Problem, not {no_problem(item)}"
        )
    head, words, parameters = parse(item)
    if not head.endswith(".py"):
        return {item: registered_problem(item)}
    copies = [word for word in words if word in _COPIES]
    found = problems_in(Path(head).expanduser(), [word for word in words if word not in copies])
    suffix = _suffix(parameters) + "".join(f":{word}" for word in copies)
    parameters |= dict.fromkeys(copies, True)
    return {name + suffix: _built(name, maker, parameters) for name, maker in found.items()}


def registered_problem(text: str) -> Problem:
    """Build a registered problem. `shifted` and `rotated` make copies, and may be given a seed."""
    head, words, parameters = parse(text)
    return _built(head, registry.problems.get(head), parameters | dict.fromkeys(words, True))


def _built(name: str, found: Any, given: dict[str, Any]) -> Problem:
    parameters = {key: value for key, value in given.items() if key not in _COPIES}
    known = [] if isinstance(found, Problem) else list(inspect.signature(found).parameters)
    for key in parameters.keys() - known:
        raise ValueError(registry.unknown_name(f"{name} parameter", key, [*known, *_COPIES]))
    try:
        problem = found if isinstance(found, Problem) else found(**parameters)
    except ValueError:
        raise
    except Exception as error:
        raise ValueError(f"{name} could not be created: {describe_error(error)}") from error
    if not isinstance(problem, Problem):
        raise ValueError(f"{name} must give a metaseed.Problem, not a {type(problem).__name__}.")
    for kind in _COPIES:
        if (seed := given.get(kind, False)) is not False:
            import metaseed_test_functions

            require_count(f"The seed of {kind}", seed, 0)
            problem = getattr(metaseed_test_functions, kind)(problem, 0 if seed is True else seed)
    return problem
