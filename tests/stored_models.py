"""One estimator of each kind. Run with a folder, it pickles them there beside their answers.

`cluster/storing/pickles/` has a folder for each release, with what this wrote at that commit.
Those files are never regenerated: they stand for the pickles that users have.
"""

import copy
import pickle
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from metaseed import KMeans, MiniBatchKMeans, OutlierDetector, RobustKMeans
from metaseed.methods import METHODS
from metaseed_plugins import PSO

ATTRIBUTES = """cluster_centers_ labels_ inertia_ n_iter_ converged_ n_clusters_ n_features_in_
    covariances_ prices_ outlier_threshold_""".split()  # noqa: SIM905


def rows(seed):
    rng = np.random.RandomState(seed)  # its stream is frozen across numpy's versions
    X = 9 * np.eye(3)[np.arange(90) % 3] + rng.normal(size=(90, 3)) * [1, 2, 0.5]
    X[-2:] = [[60, -50, 9], [-40, 30, 70]]
    return X


def as_input(kind, X):
    if "missing" in kind:
        X = np.where(np.arange(X.size).reshape(X.shape) % 7 == 5, np.nan, X)
    if "sparse" in kind:
        return csr_array(np.hstack([X, np.zeros((len(X), 60))]))
    if "named" in kind:
        return pd.DataFrame(X, columns=list("abc"))
    return X.astype(np.float32) if "float32" in kind else X


def unfitted():
    """The name of a kind also says what it is fitted on; see `as_input` and `fit`."""
    fixed = np.array([[9.0, 0, 0]])
    either = {
        "cosine": {"metric": "cosine"},
        "pooled": {"metric": "mahalanobis"},
        "per-cluster": {"metric": "mahalanobis", "covariance": "per_cluster"},
        "float32": {},
        "sparse": {},
        "weighted": {},
        "missing": {"missing": "ignore"},
        "equal-sizes": {"equal_sizes": True},
        "limit-lists": {"size_min": [10, None, 35], "size_max": [20, 40, None]},
        "limits-weighted": {"size_max": 85},
        "limits-cosine": {"size_min": 29, "metric": "cosine"},
        "limits-missing": {"size_max": 31, "missing": "ignore"},
        "fixed": {"fixed_centers": fixed},
    }
    models = {kind: KMeans(3, **options) for kind, options in either.items()}
    models |= {f"robust-{kind}": RobustKMeans(3, **options) for kind, options in either.items()}
    models |= {
        "kmeans": KMeans(3),
        "named": KMeans(3),
        "auto": KMeans("auto"),
        "optimizer": KMeans(3, optimizer=PSO(), effort="fast"),
        "minibatch": MiniBatchKMeans(3),
        "stream": KMeans(3),
        "stream-cosine": KMeans(3, metric="cosine"),
        "stream-float32": KMeans(3),
        "stream-missing": KMeans(3, missing="ignore"),
        "stream-minibatch": MiniBatchKMeans(3, compute_labels=False),
        "robust": RobustKMeans(3),
        "robust-auto": RobustKMeans(range(1, 7), metric="mahalanobis"),
        "robust-cosine": RobustKMeans(3, metric="cosine", contamination=0.05),
        "detector": OutlierDetector(),
    }
    return models | {f"method-{name}": method(n_clusters=3) for name, method in METHODS.items()}


def fit(kind):
    model, X = unfitted()[kind].set_params(random_state=0), as_input(kind, rows(0))
    if "stream" in kind:
        return model.partial_fit(X[:40]).partial_fit(X[40:80])
    if "weighted" in kind:
        return model.fit(X, sample_weight=1 + np.arange(90) % 4)
    return model.fit(X)


def next_centers(kind, model):
    """The running means after one more batch, which depend on the weights that were stored."""
    no_search = {"reassignment_ratio": 0} if "minibatch" in kind else {"optimizer": None}
    model = copy.deepcopy(model).set_params(**no_search)
    return model.partial_fit(as_input(kind, rows(2)[:80])).cluster_centers_


def answers(kind, model):
    X = as_input(kind, rows(1))
    methods = "predict", "transform", "score", "detect", "decision_function"
    found = {name: getattr(model, name)(X) for name in methods if hasattr(model, name)}
    found |= {name: value for name, value in vars(model).items() if name.endswith("_")}
    found |= {name: getattr(model, name) for name in ATTRIBUTES if hasattr(model, name)}
    if selection := found.pop("k_selection_", None):
        found |= {"k": selection.k, "best_k": selection.best_k, "curve": selection.sse}
    if (history := found.pop("history_", None)) is not None:
        found["history"] = history.sse
    if hasattr(model, "partial_fit"):
        found["next_centers"] = next_centers(kind, model)
    found.pop("feature_names_in_", None)
    return {f"{kind}/{name}": np.array(value, float) for name, value in found.items()}


if __name__ == "__main__":
    folder, expected = Path(sys.argv[1]), {}
    for kind in unfitted():
        model = fit(kind)
        (folder / f"{kind}.pickle").write_bytes(pickle.dumps(model))
        expected |= answers(kind, model)
    np.savez_compressed(folder / "answers.npz", **expected)
