"""Pickled states of earlier formats, brought to the present one a step at a time."""

from typing import Any

import numpy as np

from metaseed.cluster.storing.unversioned import to_format_1


def migrated(state: dict[str, Any]) -> dict[str, Any]:
    """A pickled state of any earlier version, in the present format."""
    if "_format" not in state:
        state = to_format_1(state)
    return _to_format_2(state) if state["_format"] == 1 else state


def _to_format_2(state: dict[str, Any]) -> dict[str, Any]:
    """Format 1 had an attribute for each part of the model, and a rule to assign outliers by."""
    state = state | {"_format": 2}
    for name in {"_outlier_model", "_model"} & state.keys():  # of RobustKMeans and OutlierDetector
        state[name] = {field: part for field, part in state[name].items() if field != "sound"}
    if not {"init", "cluster_centers_"} <= state.keys():  # then it is no fitted KMeans
        return state
    centers, stream = state.pop("cluster_centers_"), state.pop("_stream", None)
    metric = "spherical" if state.get("metric") == "cosine" else "euclidean"
    geometry = state.pop("_geometry", None) or {"record": metric}
    if outliers := state.pop("_outlier_model", None):
        outliers["threshold"] = state.pop("outlier_threshold_")
    if outliers or geometry["record"] in ("limited", "mahalanobis"):
        stream = None  # `partial_fit` could never continue it
    elif stream and np.shape(stream["means"]) != np.shape(centers):  # the user has replaced them
        stream, geometry = None, {"record": geometry["record"]}
    parts = {"centers": centers, "geometry": geometry, "outliers": outliers, "stream": stream}
    count = dict.fromkeys(["n_clusters_", "_n_features_out"], len(centers))
    return state | count | {"_fitted": {"record": "model", **parts}}
