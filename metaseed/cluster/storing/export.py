"""A fitted estimator as plain JSON values, and back: all that labelling new rows needs.

Floats survive JSON exactly, so a restored estimator answers as the exported one did.

    {"format": 1, "estimator": "KMeans" or "RobustKMeans", "metric": ..., "dtype": ...,
     "centers": (k, d),
     "feature_names": (d,), if it was fitted on named columns,
     "missing": "ignore", if NaN marks a missing value,
     "distance": ellipsoids, for metric "mahalanobis",
     "prices": (k,), added to the squared distances, after a fit with size limits,
     "outliers": ellipsoids and "threshold", for RobustKMeans}

Ellipsoids are {"means": (k, d), "whiteners": (k or 1, d, d) lower triangular, or (k or 1, d)}. The
distance from x to cluster c is |whiteners[c] @ (x - means[c])|. Other keys are ignored, among them
the "sound" that earlier versions stored under "outliers".
"""

from typing import Any

import numpy as np

from metaseed.cluster.kmeans import KMeans
from metaseed.cluster.robust import RobustKMeans
from metaseed.cluster.storing.arrays import checked_array, unusable
from metaseed.cluster.storing.pickling import restored
from metaseed.engine.geometry.ellipsoids import Ellipsoids
from metaseed.engine.geometry.limited import Limited
from metaseed.engine.geometry.mahalanobis import Mahalanobis

_FORMAT = 1
_ESTIMATORS = {"KMeans": KMeans, "RobustKMeans": RobustKMeans}


def export_state(estimator: KMeans) -> dict[str, Any]:
    """The state of a fitted KMeans or RobustKMeans. It holds nothing for each row."""
    model = estimator.model_
    geometry = model.geometry
    state = {
        "format": _FORMAT,
        "estimator": "KMeans" if model.outliers is None else "RobustKMeans",
        "metric": "cosine" if geometry.spherical else "euclidean",
        "dtype": model.centers.dtype.name,
        "centers": model.centers.tolist(),
    }
    if hasattr(estimator, "feature_names_in_"):
        state["feature_names"] = estimator.feature_names_in_.tolist()
    if estimator.missing == "ignore":
        state["missing"] = "ignore"
    if isinstance(geometry, Mahalanobis):
        state |= {"metric": "mahalanobis", "distance": _plain(geometry.ellipsoids)}
    if isinstance(geometry, Limited):
        state["prices"] = geometry.prices.tolist()
    if (outliers := model.outliers) is not None:
        state["outliers"] = {**_plain(outliers.ellipsoids), "threshold": outliers.threshold}
    return state


def restore_state(state: Any) -> KMeans:
    """An estimator that predicts, transforms and detects. A malformed state is a ValueError."""
    _choice(state, "format", [_FORMAT])
    kind = _ESTIMATORS[_choice(state, "estimator", list(_ESTIMATORS))]
    metric = _choice(state, "metric", ["euclidean", "cosine", "mahalanobis"])
    dtype = _choice(state, "dtype", ["float32", "float64"])
    missing = _choice(state, "missing", ["ignore"]) if "missing" in state else "error"
    centers = checked_array(state.get("centers"), "centers", "kd", {}, dtype)
    record = {"record": "model", "centers": centers, "geometry": _geometry(state, metric, missing)}
    if kind is RobustKMeans:
        record["outliers"] = {
            "record": "outlier_model",
            "ellipsoids": _ellipsoids(state, "outliers"),
            "threshold": state["outliers"].get("threshold"),
        }
    estimator = kind(len(centers), metric=metric, missing=missing)
    estimator._set_model(restored(record, {}))
    estimator.n_features_in_, estimator.k_selection_ = centers.shape[1], None
    if metric == "mahalanobis" and not record["geometry"]["pooled"]:  # type: ignore[index]
        estimator.covariance = "per_cluster"
    if (names := state.get("feature_names")) is not None:
        if not (isinstance(names, list) and list(map(type, names)) == [str] * centers.shape[1]):
            raise unusable("feature_names")
        estimator.feature_names_in_ = np.array(names, object)
    return estimator


def _plain(ellipsoids: Ellipsoids) -> dict[str, Any]:
    return {"means": ellipsoids.means.tolist(), "whiteners": ellipsoids.whiteners.tolist()}


def _geometry(state: dict[str, Any], metric: str, missing: str) -> dict[str, Any]:
    """As a record of the pickle format, whose checks then apply."""
    geometry: dict[str, Any] = {"record": "observed" if missing == "ignore" else "euclidean"}
    if metric == "cosine":
        geometry = {"record": "spherical"}
    elif metric == "mahalanobis":
        ellipsoids = _ellipsoids(state, "distance")
        pooled = isinstance(whiteners := ellipsoids["whiteners"], list) and len(whiteners) == 1
        geometry = {"record": "mahalanobis", "pooled": pooled, "ellipsoids": ellipsoids}
    if "prices" in state:
        return {"record": "limited", "inner": geometry, "prices": state["prices"]}
    return geometry


def _ellipsoids(state: dict[str, Any], name: str) -> dict[str, Any]:
    if not isinstance(part := state.get(name), dict):
        raise unusable(name)
    return {"record": "ellipsoids", "means": part.get("means"), "whiteners": part.get("whiteners")}


def _choice(part: Any, name: str, allowed: list[Any]) -> Any:
    if not isinstance(part, dict) or part.get(name) not in allowed:
        raise unusable(name)
    return part[name]
