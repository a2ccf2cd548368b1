"""The record of a study: all that decides its runs' results, and what a reader needs to cite."""

import inspect
import platform
from contextlib import suppress
from importlib import metadata
from typing import Any

import numpy as np

from metaseed.optimize import Problem
from metaseed.optimize.loops import Loop
from metaseed.study.controls import is_clustering
from metaseed.study.fingerprint import fingerprint
from metaseed.study.runs import Experiment

# Ours, what it computes with, and the libraries whose algorithms a study may run.
_PACKAGES = "metaseed-kmeans numpy scipy numba scikit-learn pymoo ioh mealpy niapy nevergrad"


def design_of(experiment: Experiment, runs: int, seed: int) -> dict[str, Any]:
    """Return the record, in plain JSON values."""
    return {
        "versions": _versions(),
        "runs": runs,
        "max_evals": experiment.max_evals,
        "time_limit": experiment.time_limit,
        "seed": seed,
        "optimizers": {
            label: _entry(item, parameters_of(item))
            for label, item in experiment.optimizers.items()
        },
        "problems": {
            label: _entry(item, _facts(item)) for label, item in experiment.problems.items()
        },
    }


def parameters_of(optimizer: Any) -> dict[str, Any]:
    """Return the value of each parameter that the optimizer keeps under the parameter's name."""
    if not isinstance(optimizer, Loop):
        # One that it keeps under another name is unknown: the default need not be its value.
        kept, known = vars(optimizer), inspect.signature(type(optimizer)).parameters
        return {name: kept[name] for name in known if name in kept}
    known = inspect.signature(optimizer).parameters
    values = {name: parameter.default for name, parameter in known.items()} | optimizer.parameters
    return {name: value for name, value in values.items() if value is not inspect.Parameter.empty}


def _facts(problem: Problem) -> dict[str, Any]:
    names = ["name", "dim", "minimum"]
    if is_clustering(problem):
        names += ["n_clusters", "n_features", "refine", "objective"]
    return {name: getattr(problem, name) for name in names}


def _entry(item: Any, parameters: dict[str, Any]) -> dict[str, Any]:
    return {
        "class": repr(item) if isinstance(item, Loop) else type(item).__name__,
        "parameters": {name: _plain(value) for name, value in parameters.items()},
        "fingerprints": [fingerprint(item)],
    }


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, str | int | float | None):
        return value
    return getattr(value, "__name__", type(value).__name__)


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for package in _PACKAGES.split():
        with suppress(metadata.PackageNotFoundError):
            versions[package.removesuffix("-kmeans")] = metadata.version(package)
    return versions
