"""The first pickles, which have no format number and name inner classes that have since moved.

`pickle` imports each class by its module and name. Five of those modules no longer exist. An import
hook, which Python consults only after every other has failed, makes them when a pickle asks for
them. Their placeholder classes only hold the stored values, which `to_format_1` turns into records.
"""

import sys
from collections import namedtuple
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import numpy as np

from metaseed.cluster.outliers.model import OutlierModel
from metaseed.engine.lloyd.loop import Solution

_Ellipsoids = namedtuple("Ellipsoids", "means whiteners")  # type: ignore[name-match]
_Metric = namedtuple("Metric", "ellipsoids pooled floors row_weight")  # type: ignore[name-match]
_KSelection, _Stream = type("KSelection", (), {}), type("Stream", (), {})
_REMOVED_MODULES = {
    "metaseed.cluster.ellipsoids": _Ellipsoids,
    "metaseed.cluster.mahalanobis": _Metric,
    "metaseed.cluster.selection": _KSelection,
    "metaseed.cluster.stream": _Stream,
    "metaseed.engine.summary": namedtuple("Summary", "points weights residual"),
}
_RECORDS = {
    _Ellipsoids: "ellipsoids",
    _Metric: "mahalanobis",
    _KSelection: "k_selection",
    OutlierModel: "outlier_model",
}


class _RemovedModules(MetaPathFinder, Loader):
    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in _REMOVED_MODULES else None

    def exec_module(self, module: ModuleType) -> None:
        placeholder = _REMOVED_MODULES[module.__name__]
        setattr(module, placeholder.__name__, placeholder)


sys.meta_path.append(_RemovedModules())
# Two modules have become packages. Today's named tuples take the values that were stored.
vars(import_module("metaseed.cluster.outliers")).update(OutlierModel=OutlierModel)
vars(import_module("metaseed.engine.lloyd")).update(Solution=Solution)


def to_format_1(state: dict[str, Any]) -> dict[str, Any]:
    state = {name: _as_record(value) for name, value in state.items()}
    if geometry := state.pop("_metric", None):
        state["_geometry"] = geometry
    return state | {"_format": 1}


def _as_record(value: Any) -> Any:
    if type(value) in _RECORDS:
        parts = value._asdict() if hasattr(value, "_asdict") else vars(value)
        return {"record": _RECORDS[type(value)], **{n: _as_record(v) for n, v in parts.items()}}
    return _stream_record(value) if isinstance(value, _Stream) else value


def _stream_record(old: Any) -> dict[str, Any]:
    """Its summary held training rows, which are dropped: each cluster is one micro-cluster."""
    if old._fit is not None:  # no batch has followed the fit
        centers, _, errors, mass, *_ = old._fit
        means, searched, seed = centers.astype(float), mass.sum(), None
        cost = errors.sum() / searched
    else:
        means, mass, searched, cost = old._means, old._mass, old._searched_mass, old._usual_cost
        seed = int(old._rng.integers(2**63, dtype=np.int64))
    edges = np.arange(len(mass) + 1)
    return {
        "record": "stream",
        "means": means,
        "mass": mass,
        "pieces": {"record": "micro_clusters", "mass": mass, "errors": cost * mass, "edges": edges},
        "searched_mass": searched,
        "usual_cost": cost,
        "seed": seed,
    }
