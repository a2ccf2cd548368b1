"""An estimator's attributes as plain values and arrays, so that no pickle names an inner class.

A record is stored as {"record": its name here, field: value, ...}. These names and fields are the
format: to change one, raise `FORMAT` and add a step to the migration. A field with a default that
keeps the earlier behaviour may be added freely.
"""

from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

from metaseed.cluster.choose_k.selection import KSelection
from metaseed.cluster.fit.pipeline import as_history
from metaseed.cluster.outliers.model import OutlierModel
from metaseed.cluster.streaming import Stream
from metaseed.engine.geometry.ellipsoids import Ellipsoids
from metaseed.engine.geometry.euclidean import Geometry
from metaseed.engine.geometry.limited import Limited
from metaseed.engine.geometry.mahalanobis import Mahalanobis
from metaseed.engine.geometry.observed import Observed
from metaseed.engine.geometry.spherical import Spherical
from metaseed.engine.limits.sizes import Limits
from metaseed.engine.reduce.micro_clusters import MicroClusters

FORMAT = 1
_RECORDS: dict[str, Any] = {
    "ellipsoids": Ellipsoids,
    "euclidean": Geometry,
    "k_selection": KSelection,
    "limited": Limited,
    "limits": Limits,
    "mahalanobis": Mahalanobis,
    "micro_clusters": MicroClusters,
    "observed": Observed,
    "outlier_model": OutlierModel,
    "spherical": Spherical,
    "stream": Stream,
}
_NAMES = {kind: name for name, kind in _RECORDS.items()}


def to_plain(attributes: dict[str, Any]) -> dict[str, Any]:
    """Parameters stay as the user gave them."""
    state = {name: _plain(v) if _is_fitted(name) else v for name, v in attributes.items()}
    return state | {"_format": FORMAT}


def from_plain(state: dict[str, Any]) -> dict[str, Any]:
    attributes = {name: _restored(v) if _is_fitted(name) else v for name, v in state.items()}
    if attributes.pop("_format") > FORMAT:
        raise ValueError("This estimator was pickled by a later version of metaseed; upgrade it.")
    return attributes


def _is_fitted(name: str) -> bool:
    return name.startswith("_") or name.endswith("_")


def _plain(value: Any) -> Any:
    if type(value) in _NAMES:
        names = [each.name for each in fields(value)] if is_dataclass(value) else value._fields
        return {"record": _NAMES[type(value)], **{n: _plain(getattr(value, n)) for n in names}}
    if isinstance(value, np.recarray):
        return {"record": "history", "entries": np.array(value.tolist())}
    return [_plain(item) for item in value] if isinstance(value, list) else value


def _restored(value: Any) -> Any:
    if isinstance(value, dict) and "record" in value:
        parts = {name: _restored(part) for name, part in value.items()}
        name = parts.pop("record")
        return (as_history if name == "history" else _RECORDS[name])(**parts)
    return [_restored(item) for item in value] if isinstance(value, list) else value
