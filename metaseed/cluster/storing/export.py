"""A fitted estimator as plain JSON values, and back: all that labelling new rows needs.

Floats survive JSON exactly, so a restored estimator answers as the exported one did.

    {"format": 1, "estimator": "KMeans" or "RobustKMeans", "metric": ..., "dtype": ...,
     "centers": (k, d),
     "feature_names": (d,), if it was fitted on named columns,
     "missing": "ignore", if NaN cells count for nothing,
     "distance": ellipsoids, for metric "mahalanobis",
     "prices": (k,), added to the squared distances, after a fit with size limits,
     "outliers": ellipsoids, "threshold" and perhaps "sound", for RobustKMeans}

Ellipsoids are {"means": (k, d), "whiteners": (k or 1, d, d) lower triangular, or (k or 1, d)}. The
distance from x to cluster c is |whiteners[c] @ (x - means[c])|. With "sound", an outlier joins a
cluster by its cells within that many deviations; without, by all its cells.
"""

from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from metaseed.cluster.kmeans import KMeans
from metaseed.cluster.outliers.model import OutlierModel
from metaseed.cluster.robust import RobustKMeans
from metaseed.cluster.storing.numbers import stored_numbers, unusable
from metaseed.engine.geometry.ellipsoids import Ellipsoids
from metaseed.engine.geometry.limited import Limited
from metaseed.engine.geometry.mahalanobis import Mahalanobis

_FORMAT = 1
_ESTIMATORS = {"KMeans": KMeans, "RobustKMeans": RobustKMeans}


def export_state(estimator: KMeans) -> dict[str, Any]:
    """The state of a fitted KMeans or RobustKMeans. It holds nothing for each row."""
    check_is_fitted(estimator)
    state = {
        "format": _FORMAT,
        "estimator": "RobustKMeans" if isinstance(estimator, RobustKMeans) else "KMeans",
        "metric": estimator.metric,
        "dtype": estimator.cluster_centers_.dtype.name,
        "centers": estimator.cluster_centers_.tolist(),
    }
    if hasattr(estimator, "feature_names_in_"):
        state["feature_names"] = estimator.feature_names_in_.tolist()
    if estimator.missing == "ignore":
        state["missing"] = "ignore"
    if isinstance(estimator._geometry, Mahalanobis):
        state["distance"] = _plain(estimator._geometry.ellipsoids)
    if hasattr(estimator, "prices_"):
        state["prices"] = estimator.prices_.tolist()
    if isinstance(estimator, RobustKMeans):
        model = estimator._outlier_model
        state["outliers"] = {**_plain(model.ellipsoids), "threshold": estimator.outlier_threshold_}
        if model.sound is not None:
            state["outliers"]["sound"] = model.sound
    return state


def restore_state(state: Any) -> KMeans:
    """An estimator that predicts, transforms and detects. A malformed state is a ValueError."""
    _choice(state, "format", [_FORMAT])
    kind = _ESTIMATORS[_choice(state, "estimator", list(_ESTIMATORS))]
    metric = _choice(state, "metric", ["euclidean", "cosine", "mahalanobis"])
    centers = stored_numbers(
        state, "centers", dtype=_choice(state, "dtype", ["float32", "float64"])
    )
    if centers.ndim != 2:
        raise unusable("centers")
    k, d = centers.shape
    estimator = kind(k, metric=metric)
    if "missing" in state:
        estimator.missing = _choice(state, "missing", ["ignore"])
    estimator.cluster_centers_, estimator.n_features_in_ = centers, d
    estimator.n_clusters_ = estimator._n_features_out = k
    estimator.k_selection_ = None
    if (names := state.get("feature_names")) is not None:
        if not (isinstance(names, list) and [type(name) for name in names] == [str] * d):
            raise unusable("feature_names")
        estimator.feature_names_in_ = np.array(names, object)
    if metric == "mahalanobis":
        ellipsoids = _ellipsoids(state.get("distance"), k, d)
        pooled = len(ellipsoids.whiteners) == 1
        estimator._geometry = Mahalanobis(pooled, ellipsoids, np.zeros(d))
        estimator.covariance = "pooled" if pooled else "per_cluster"
    if "prices" in state:
        if metric == "mahalanobis":
            raise unusable("prices")
        estimator._geometry = Limited(
            estimator._metric(), prices=stored_numbers(state, "prices", [(k,)])
        )
    if isinstance(estimator, RobustKMeans):
        threshold = stored_numbers(state.get("outliers"), "threshold", [()]).item()
        part = state["outliers"]
        sound = stored_numbers(part, "sound", [()]).item() if "sound" in part else None
        estimator._outlier_model = OutlierModel(_ellipsoids(part, k, d), threshold, sound)
        estimator.outlier_threshold_ = threshold
    return estimator


def _plain(ellipsoids: Ellipsoids) -> dict[str, Any]:
    return {"means": ellipsoids.means.tolist(), "whiteners": ellipsoids.whiteners.tolist()}


def _ellipsoids(part: Any, k: int, d: int) -> Ellipsoids:
    whiteners = stored_numbers(part, "whiteners", [(k, d, d), (1, d, d), (k, d), (1, d)])
    if whiteners.ndim == 3 and np.triu(whiteners, 1).any():
        raise unusable("whiteners")
    return Ellipsoids(stored_numbers(part, "means", [(k, d)]), whiteners)


def _choice(part: Any, name: str, allowed: list[Any]) -> Any:
    if not isinstance(part, dict) or part.get(name) not in allowed:
        raise unusable(name)
    return part[name]
