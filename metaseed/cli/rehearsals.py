"""Small jobs on made-up rows, which between them call every kernel on every type that it takes.

A new kernel needs a job here; a test fails until it has one.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from numpy import ndarray
from scipy import sparse

from metaseed import (
    CentroidProblem,
    KMeans,
    MiniBatchKMeans,
    OutlierDetector,
    RobustKMeans,
    minimize,
)
from metaseed.cluster.metrics import stability
from metaseed.methods import METHODS

_FLOATS = np.float64, np.float32
_COMMON: dict[str, Any] = {"random_state": 0}


def _groups(n: int, d: int, dtype: Any = np.float64, apart: float = 4.0) -> ndarray:
    rng = np.random.default_rng(0)
    centers = rng.normal(0, apart, (4, d))
    return np.asarray(centers[np.arange(n) % 4] + rng.normal(size=(n, d)), dtype)


def _precisions(n: int, d: int) -> Iterator[ndarray]:
    """Rows of each type, and rows whose groups are too far apart for a search in float32."""
    yield from (_groups(n, d, dtype) for dtype in _FLOATS)
    yield _groups(n, d, apart=1e7)


def _ask(model: Any, X: Any) -> None:
    """All that a fitted model answers, for one row and for many, of either type."""
    for dtype, rows in product(_FLOATS, (X[:1], X)):
        for method in model.predict, model.transform, model.score:
            method(rows.astype(dtype))


def _use(X: Any, k: Any = 4, estimator: Any = KMeans, **options: Any) -> None:
    _ask(estimator(k, **_COMMON, **options).fit(X), X)


def _stream(X: Any, k: int = 4, **options: Any) -> None:
    for optimizer, dtype in product(("memetic", None), _FLOATS):
        model = KMeans(k, optimizer=optimizer, **_COMMON, **options).partial_fit(X)
        model.partial_fit(X.astype(dtype)).partial_fit(X[:1].astype(dtype))


def _search_alone(apart: float) -> None:
    minimize(
        CentroidProblem(_groups(200, 4, apart=apart), 8), "memetic", max_evals=8, random_state=0
    )


def _passes_alone(dtype: Any) -> None:
    for n, d, k in (4000, 4, 32), (3000, 256, 256):
        model = KMeans(k, **_COMMON)
        X = _groups(n, d, dtype)
        for centers in _FLOATS:
            model.cluster_centers_ = X[:k].astype(centers)
            for rows, method in product((X[:1], X), (model.predict, model.transform, model.score)):
                method(rows)


def _dense() -> None:
    for X in _precisions(300, 4):
        for options in {}, {"metric": "cosine"}, {"effort": "thorough"}, {"init": X[:8]}:
            _use(X, 8, **options)
        _stream(X)
        _use(X[:, :1])
        _use(X[:, :2], 25, effort="thorough")
    for dtype in _FLOATS:
        _use(_groups(100_000, 2, dtype), 8)
        _use(_groups(40, 2000, dtype))
        _use(_groups(3000, 256, dtype), 256, optimizer=None, init="random", max_iter=3)
    _use(_groups(5000, 4, np.float16))
    MiniBatchKMeans(4, random_state=0).fit(_groups(300, 4))


def _wide(dtype: Any) -> None:
    X = (_groups(6000, 128, apart=1.0) * 8 + 64).astype(dtype)
    for options in {}, {"metric": "cosine"}, {"init": X[:100].astype(float)}:
        KMeans(100, **_COMMON, **options).fit(X)
    KMeans(8, **_COMMON).fit(X)


def _sparse() -> None:
    rng = np.random.default_rng(0)
    for d, dtype, metric in product((4, 400), _FLOATS, ("euclidean", "cosine")):
        # Three cells a row, unsorted and perhaps repeated.
        cells = rng.random(1800).astype(dtype), rng.integers(d, size=1800), np.arange(0, 1801, 3)
        X = sparse.csr_array(cells, (600, d))
        for estimator in KMeans, RobustKMeans:
            _use(X, 4, estimator, metric=metric)
        _stream(X, metric=metric)


def _shapes_and_outliers() -> None:
    for dtype, (d, k) in product(_FLOATS, ((4, 4), (64, 16), (110, 4))):
        X = _groups(400, d, dtype)
        X[:4, 0] += 100
        for covariance in "pooled", "per_cluster":
            _use(X, k, metric="mahalanobis", covariance=covariance)
        _use(X, k, RobustKMeans)
    for dtype in _FLOATS:
        X = _groups(200, 4, dtype)
        stability(RobustKMeans("auto", **_COMMON).fit(X), X, random_state=0)
        OutlierDetector().fit(X).predict(X)


def _with_gaps(X: ndarray) -> ndarray:
    X.ravel()[::7] = np.nan
    return X


def _missing(dtype: Any) -> None:
    X = _with_gaps(_groups(400, 4, dtype))
    for k, estimator in (4, KMeans), (40, KMeans), ("auto", RobustKMeans):
        _use(X, k, estimator, missing="ignore")
    _use(_with_gaps(_groups(20_000, 4, dtype)), 40, missing="ignore", effort="fast")
    _stream(X, missing="ignore")


def _limits(dtype: Any) -> None:
    X = _groups(300, 4, dtype)
    for options in {"equal_sizes": True}, {"size_max": 60}, {"fixed_centers": X[:1]}:
        _use(X, 6, **options)
    _use(_with_gaps(X.copy()), 6, size_min=40, missing="ignore")
    # Sizes that are hard to pack.
    sizes = np.array([5.0, 5, 4, 4, 3, 3, 3, 3])
    KMeans(3, size_max=10, **_COMMON).fit(X[:8], sample_weight=sizes)


def _research() -> None:
    protocols: list[bool | str] = [True, False, "step", "final"]
    for X in _precisions(60, 3):
        for refine, objective in product(protocols, ("sse", "distance")):
            problem = CentroidProblem(X, 3, refine, objective)
            minimize(problem, "pso", max_evals=40, random_state=0)
    for dtype, method in product(_FLOATS, METHODS.values()):
        X, model = _groups(60, 3, dtype), method()
        model.set_params(**dict.fromkeys({"n_clusters"} & model.get_params().keys(), 3)).fit(X)


# The jobs of a stage run side by side. They share few kernels beyond those of earlier stages, and
# the longest come first.
STAGES: list[list[Callable[[], None]]] = [
    [
        *(partial(_search_alone, apart) for apart in (4.0, 1e7)),
        *(partial(_passes_alone, dtype) for dtype in _FLOATS),
    ],
    [
        *(partial(job, dtype) for job in (_limits, _missing, _wide) for dtype in _FLOATS),
        *(partial(_wide, dtype) for dtype in (np.uint8, np.int8)),
        _sparse,
        _shapes_and_outliers,
        _dense,
        _research,
    ],
]
