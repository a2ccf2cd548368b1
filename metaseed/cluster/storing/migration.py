"""Opening the pickles of metaseed 0.1, which have no format number and name inner classes.

`pickle` finds a class by its module and name, so importing this file puts a stand-in at each of
those places. A stand-in only keeps the values, from which `migrated` makes format 1.
"""

import sys
from collections import namedtuple
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np


def _stand_in(module: str, name: str, fields: str = "") -> Any:
    kind = namedtuple(name, fields) if fields else type(name, (), {})
    try:
        home = import_module(module)
    except ModuleNotFoundError:
        home = sys.modules[module] = ModuleType(module)
    setattr(home, name, kind)
    return kind


_RECORDS = {
    _stand_in("metaseed.cluster.ellipsoids", "Ellipsoids", "means whiteners"): "ellipsoids",
    _stand_in(
        "metaseed.cluster.mahalanobis", "Metric", "ellipsoids pooled floors row_weight"
    ): "mahalanobis",
    _stand_in("metaseed.cluster.outliers", "OutlierModel", "ellipsoids threshold"): "outlier_model",
    _stand_in("metaseed.cluster.selection", "KSelection"): "k_selection",
}
_STREAM = _stand_in("metaseed.cluster.stream", "Stream")
_stand_in("metaseed.engine.summary", "Summary", "points weights residual")
_stand_in("metaseed.engine.lloyd", "Solution", "centers labels errors mass n_iter converged")


def migrated(state: dict[str, Any]) -> dict[str, Any]:
    """A pickled state of any version, in the present format."""
    if "_format" in state:
        return state
    state = {name: _converted(value) for name, value in state.items()}
    if geometry := state.pop("_metric", None):
        state["_geometry"] = geometry
    return state | {"_format": 1}


def _converted(value: Any) -> Any:
    if type(value) in _RECORDS:
        parts = value._asdict() if hasattr(value, "_asdict") else vars(value)
        return {"record": _RECORDS[type(value)], **{n: _converted(v) for n, v in parts.items()}}
    return _stream(value) if isinstance(value, _STREAM) else value


def _stream(old: Any) -> dict[str, Any]:
    """Its summary held training rows, so from here on the clusters stand for them."""
    if (fit := old._fit) is not None:  # no batch has followed the fit
        means, mass, searched = fit.centers.astype(float), fit.mass, fit.mass.sum()
        cost = fit.errors.sum() / searched
    else:
        means, mass, searched, cost = old._means, old._mass, old._searched_mass, old._usual_cost
    pieces = {
        "means": means,
        "mass": mass,
        "errors": cost * mass,
        "edges": np.arange(len(mass) + 1),
    }
    return {
        "record": "stream",
        "means": means,
        "mass": mass,
        "pieces": {"record": "micro_clusters", **pieces},
        "searched_mass": searched,
        "usual_cost": cost,
        "seed": None if fit is not None else int(old._rng.integers(2**63, dtype=np.int64)),
    }
