"""One estimator of each kind. Run with a folder, it pickles them there beside their answers.

`pickles/` holds what it wrote at commit fada9b5, before pickles had a version.
"""

import pickle
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from metaseed import KMeans, OutlierDetector, RobustKMeans
from metaseed.methods import METHODS
from metaseed_plugins import PSO


def rows(seed):
    rng = np.random.RandomState(seed)  # its stream is frozen across numpy's versions
    X = 9 * np.eye(3)[np.arange(90) % 3] + rng.normal(size=(90, 3)) * [1, 2, 0.5]
    X[-2:] = [[60, -50, 9], [-40, 30, 70]]
    return X


def as_input(kind, X):
    if kind == "sparse":
        return csr_array(np.hstack([X, np.zeros((len(X), 60))]))
    if kind == "named":
        return pd.DataFrame(X, columns=list("abc"))
    return X.astype(np.float32) if kind == "float32" else X


def fitted():
    models = {kind: KMeans(3) for kind in ("kmeans", "float32", "sparse", "named")} | {
        "cosine": KMeans(3, metric="cosine"),
        "pooled": KMeans(3, metric="mahalanobis"),
        "per-cluster": KMeans(3, metric="mahalanobis", covariance="per_cluster"),
        "auto": KMeans("auto"),
        "optimizer": KMeans(3, optimizer=PSO(), effort="fast"),
        "robust": RobustKMeans(3),
        "robust-auto": RobustKMeans(range(1, 7), metric="mahalanobis"),
        "robust-cosine": RobustKMeans(3, metric="cosine", contamination=0.05),
        "detector": OutlierDetector(),
    }
    models |= {f"method-{name}": method(n_clusters=3) for name, method in METHODS.items()}
    for kind, model in models.items():
        model.set_params(random_state=0).fit(as_input(kind, rows(0)))
    stream = KMeans(3, random_state=0).partial_fit(rows(0)[:40]).partial_fit(rows(0)[40:80])
    return models | {"stream": stream}


def answers(kind, model):
    X = as_input(kind, rows(1))
    methods = "predict", "transform", "score", "detect", "decision_function"
    found = {name: getattr(model, name)(X) for name in methods if hasattr(model, name)}
    found |= {name: value for name, value in vars(model).items() if name.endswith("_")}
    if selection := found.pop("k_selection_", None):
        found |= {"k": selection.k, "best_k": selection.best_k, "curve": selection.sse}
    if (history := found.pop("history_", None)) is not None:
        found["history"] = history.sse
    if hasattr(model, "covariances_"):
        found["covariances_"] = model.covariances_
    found.pop("feature_names_in_", None)
    return {f"{kind}/{name}": np.array(value, float) for name, value in found.items()}


if __name__ == "__main__":
    folder, expected = Path(sys.argv[1]), {}
    for kind, model in fitted().items():
        (folder / f"{kind}.pickle").write_bytes(pickle.dumps(model))
        expected |= answers(kind, model)
    np.savez_compressed(folder / "answers.npz", **expected)
