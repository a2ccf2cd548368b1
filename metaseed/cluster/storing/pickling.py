"""An estimator's attributes as plain values and arrays, so that no pickle names an inner class.

A record is stored as {"record": its name here, field: value, ...}. These names and fields are the
format: to change one, raise `FORMAT` and add a step to the migration. A field with a default that
keeps the earlier behaviour may be added freely. A field "means" is left out if it repeats the
"means" or "centers" of the record around it.
"""

from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np
from numpy import ndarray

from metaseed.cluster.choose_k.selection import KSelection
from metaseed.cluster.fit.pipeline import as_history
from metaseed.cluster.model import FittedModel
from metaseed.cluster.outliers.model import OutlierModel
from metaseed.cluster.storing.arrays import checked_array, unusable
from metaseed.cluster.streaming import Stream
from metaseed.engine.geometry.ellipsoids import Ellipsoids
from metaseed.engine.geometry.euclidean import Geometry
from metaseed.engine.geometry.limited import Limited
from metaseed.engine.geometry.mahalanobis import Mahalanobis
from metaseed.engine.geometry.observed import Observed
from metaseed.engine.geometry.spherical import Spherical, project_onto_sphere
from metaseed.engine.limits.sizes import Limits
from metaseed.engine.reduce.micro_clusters import MicroClusters

FORMAT = 2
_METRICS = ["euclidean", "spherical", "observed"]
# Each record's class, and what its fields must be: an array with these layouts (see
# `checked_array`), or one of the listed records. With "?" in front, or in the list, None may be.
_RECORDS: dict[str, tuple[Any, dict[str, str | list[str]]]] = {
    "model": (
        FittedModel,
        {
            "centers": "kd",
            "geometry": [*_METRICS, "mahalanobis", "limited"],
            "outliers": ["outlier_model", "?"],
            "stream": ["stream", "?"],
        },
    ),
    "euclidean": (Geometry, {}),
    "spherical": (Spherical, {}),
    "observed": (Observed, {"cell_mass": "?kd"}),
    "mahalanobis": (Mahalanobis, {"ellipsoids": ["ellipsoids"], "floors": "?d"}),
    "limited": (
        Limited,
        {"inner": _METRICS, "limits": ["limits", "?"], "fixed": "?fd", "prices": "k"},
    ),
    "limits": (Limits, {"lower": "k", "upper": "k"}),
    "outlier_model": (OutlierModel, {"ellipsoids": ["ellipsoids"], "threshold": ""}),
    "ellipsoids": (Ellipsoids, {"means": "kd", "whiteners": "kdd 1dd kd 1d"}),
    "stream": (
        Stream,
        {
            "means": "kd",
            "mass": "k",
            "pieces": ["micro_clusters"],
            "searched_mass": "",
            "usual_cost": "",
        },
    ),
    "micro_clusters": (MicroClusters, {"means": "md", "mass": "m", "errors": "m", "edges": "e"}),
    "k_selection": (KSelection, {}),
    "history": (as_history, {}),
}
# Fields that are stored under another name than they have in the code.
_STORED_AS = {"micro_clusters": "pieces", "baseline_inertia": "usual_cost"}
_FIELD_OF = {stored: field for field, stored in _STORED_AS.items()}
_NAMES = {kind: name for name, (kind, _) in _RECORDS.items()}


def to_plain(attributes: dict[str, Any]) -> dict[str, Any]:
    """The state to pickle. Parameters stay as the user gave them."""
    state = {name: _plain(v) if _is_fitted(name) else v for name, v in attributes.items()}
    return state | {"_format": FORMAT}


def from_plain(state: dict[str, Any]) -> dict[str, Any]:
    """The attributes of a state in the present format. A damaged one is a ValueError."""
    if state["_format"] > FORMAT:
        raise ValueError("This estimator was pickled by a later version of metaseed; upgrade it.")
    return {
        name: restored(value, {}) if _is_fitted(name) and _record_name(value) else value
        for name, value in state.items()
        if name != "_format"
    }


def restored(record: dict[str, Any], sizes: dict[str, int], outer_means: Any = None) -> Any:
    """The value of a record, whose arrays must agree with `sizes` and with each other."""
    if (kind := _record_name(record)) not in _RECORDS:
        raise unusable("record")
    make, expected = _RECORDS[kind]
    parts = {name: part for name, part in record.items() if name != "record"}
    for name, allowed in expected.items():
        part: Any = parts.get(name, outer_means if name == "means" else None)
        if part is None and "?" in allowed:
            continue
        if isinstance(allowed, list):
            if _record_name(part) not in allowed:
                raise unusable(name)
            parts[name] = restored(part, sizes, outer_means)
        else:
            parts[name] = _array(part, name, allowed.lstrip("?"), sizes)
        if name in ("centers", "means"):
            # A copy of the centres, since users may edit those.
            outer_means = parts[name].astype(float, copy=name == "centers")
    try:
        value = make(**{_FIELD_OF.get(name, name): part for name, part in parts.items()})
    except TypeError:  # an unknown field, or an absent one
        raise unusable(kind) from None
    if kind == "model" and value.geometry.spherical:  # earlier versions took centres of any length
        project_onto_sphere(value.centers)
    return value


def _array(value: Any, name: str, layouts: str, sizes: dict[str, int]) -> Any:
    keeps_type = name in ("centers", "fixed") and getattr(value, "dtype", None) == np.float32
    dtype = np.int64 if name == "edges" else np.float32 if keeps_type else np.float64
    array = checked_array(value, name, layouts, sizes, dtype)
    if not _is_consistent(array, name, sizes):
        raise unusable(name)
    return array if array.ndim else array.item()


def _is_consistent(array: ndarray, name: str, sizes: dict[str, int]) -> bool:
    """What the kernels assume of an array, beyond its shape."""
    if name == "edges":  # each cluster has a range of one or more micro-clusters
        is_whole = len(array) == sizes["k"] + 1 and array[0] == 0 and array[-1] == sizes["m"]
        return bool(is_whole and (array[1:] > array[:-1]).all())
    if name == "mass":
        return bool(array.min() >= 0)
    return not (name == "whiteners" and array.ndim == 3 and np.triu(array, 1).any())


def _is_fitted(name: str) -> bool:
    return name.startswith("_") or name.endswith("_")


def _record_name(value: Any) -> str:
    return str(value.get("record", "")) if isinstance(value, dict) else ""


def _plain(value: Any, outer_means: ndarray | None = None) -> Any:
    if isinstance(value, np.recarray):
        return {"record": "history", "entries": np.array(value.tolist())}
    if type(value) not in _NAMES:
        return value
    names = [field.name for field in fields(value)] if is_dataclass(value) else value._fields
    parts = {_STORED_AS.get(name, name): getattr(value, name) for name in names}
    means: Any = parts.get("centers", parts.get("means", outer_means))
    if "means" in parts and outer_means is not None and np.array_equal(means, outer_means):
        del parts["means"]
    return {"record": _NAMES[type(value)], **{n: _plain(part, means) for n, part in parts.items()}}
