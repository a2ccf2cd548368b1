"""Warm-up fits on synthetic data, which together call every kernel with every type that it takes.

`metaseed compile` runs them. A new kernel needs a fit here; a test fails until it has one.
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
_SEEDED: dict[str, Any] = {"random_state": 0}


def _blobs(n: int, d: int, dtype: Any = np.float64, spread: float = 4.0) -> ndarray:
    rng = np.random.default_rng(0)
    centers = rng.normal(0, spread, (4, d))
    return np.asarray(centers[np.arange(n) % 4] + rng.normal(size=(n, d)), dtype)


def _blobs_of_each_precision(n: int, d: int) -> Iterator[ndarray]:
    """Blobs of each float type, and blobs too far apart for a search in float32."""
    yield from (_blobs(n, d, dtype) for dtype in _FLOATS)
    yield _blobs(n, d, spread=1e7)


def _predict(model: Any, X: Any) -> None:
    """Call predict, transform and score, on one row and on many, of each float type."""
    for dtype, rows in product(_FLOATS, (X[:1], X)):
        for method in model.predict, model.transform, model.score:
            method(rows.astype(dtype))


def _fit_and_predict(X: Any, k: Any = 4, estimator: Any = KMeans, **options: Any) -> None:
    _predict(estimator(k, **_SEEDED, **options).fit(X), X)


def _stream(X: Any, k: int = 4, **options: Any) -> None:
    for optimizer, dtype in product(("memetic", None), _FLOATS):
        model = KMeans(k, optimizer=optimizer, **_SEEDED, **options).partial_fit(X)
        model.partial_fit(X.astype(dtype)).partial_fit(X[:1].astype(dtype))


def _search_only(spread: float) -> None:
    minimize(
        CentroidProblem(_blobs(200, 4, spread=spread), 8), "memetic", max_evals=8, random_state=0
    )


def _predict_only(dtype: Any) -> None:
    for n, d, k in (4000, 4, 32), (3000, 256, 256):
        model = KMeans(k, **_SEEDED)
        X = _blobs(n, d, dtype)
        for centers in _FLOATS:
            model.cluster_centers_ = X[:k].astype(centers)
            for rows, method in product((X[:1], X), (model.predict, model.transform, model.score)):
                method(rows)


def _dense() -> None:
    for X in _blobs_of_each_precision(300, 4):
        for options in {}, {"metric": "cosine"}, {"effort": "thorough"}, {"init": X[:8]}:
            _fit_and_predict(X, 8, **options)
        _stream(X)
        _fit_and_predict(X[:, :1])
        _fit_and_predict(X[:, :2], 25, effort="thorough")
    for dtype in _FLOATS:
        _fit_and_predict(_blobs(100_000, 2, dtype), 8)
        _fit_and_predict(_blobs(40, 2000, dtype))
        _fit_and_predict(_blobs(3000, 256, dtype), 256, optimizer=None, init="random", max_iter=3)
    _fit_and_predict(_blobs(5000, 4, np.float16))
    MiniBatchKMeans(4, random_state=0).fit(_blobs(300, 4))


def _wide(dtype: Any) -> None:
    X = (_blobs(6000, 128, spread=1.0) * 8 + 64).astype(dtype)
    for options in {}, {"metric": "cosine"}, {"init": X[:100].astype(float)}:
        KMeans(100, **_SEEDED, **options).fit(X)
    KMeans(8, **_SEEDED).fit(X)


def _sparse() -> None:
    rng = np.random.default_rng(0)
    for d, dtype, metric in product((4, 400), _FLOATS, ("euclidean", "cosine")):
        # Three non-zeros a row, unsorted and perhaps repeated.
        csr_parts = (
            rng.random(1800).astype(dtype),
            rng.integers(d, size=1800),
            np.arange(0, 1801, 3),
        )
        X = sparse.csr_array(csr_parts, (600, d))
        for estimator in KMeans, RobustKMeans:
            _fit_and_predict(X, 4, estimator, metric=metric)
        _stream(X, metric=metric)


def _mahalanobis_and_outliers() -> None:
    for dtype, (d, k) in product(_FLOATS, ((4, 4), (64, 16), (110, 4))):
        X = _blobs(400, d, dtype)
        X[:4, 0] += 100
        for covariance in "pooled", "per_cluster":
            _fit_and_predict(X, k, metric="mahalanobis", covariance=covariance)
        _fit_and_predict(X, k, RobustKMeans)
    for dtype in _FLOATS:
        X = _blobs(200, 4, dtype)
        stability(RobustKMeans("auto", **_SEEDED).fit(X), X, random_state=0)
        OutlierDetector().fit(X).predict(X)


def _with_missing_values(X: ndarray) -> ndarray:
    X.ravel()[::7] = np.nan
    return X


def _missing(dtype: Any) -> None:
    X = _with_missing_values(_blobs(400, 4, dtype))
    for k, estimator in (4, KMeans), (40, KMeans), ("auto", RobustKMeans):
        _fit_and_predict(X, k, estimator, missing="ignore")
    _fit_and_predict(
        _with_missing_values(_blobs(20_000, 4, dtype)), 40, missing="ignore", effort="fast"
    )
    _stream(X, missing="ignore")


def _limits(dtype: Any) -> None:
    X = _blobs(300, 4, dtype)
    for options in {"equal_sizes": True}, {"size_max": 60}, {"fixed_centers": X[:1]}:
        _fit_and_predict(X, 6, **options)
    _fit_and_predict(_with_missing_values(X.copy()), 6, size_min=40, missing="ignore")
    # A bin-packing instance that greedy rounding cannot solve.
    sizes = np.array([5.0, 5, 4, 4, 3, 3, 3, 3])
    KMeans(3, size_max=10, **_SEEDED).fit(X[:8], sample_weight=sizes)
    # Balancing by dual ascent on 8-bit candidate lists, and an assignment that time cuts short.
    X = np.random.default_rng(0).normal(size=(3000, 24)).astype(dtype)
    for time_limit in None, 1e-6:
        KMeans(300, equal_sizes=True, time_limit=time_limit, **_SEEDED).fit(X)


def _objectives_and_published_methods() -> None:
    protocols: list[bool | str] = [True, False, "step", "final"]
    for X in _blobs_of_each_precision(60, 3):
        for refine, objective in product(protocols, ("sse", "distance")):
            problem = CentroidProblem(X, 3, refine, objective)
            minimize(problem, "pso", max_evals=40, random_state=0)
    for dtype, method in product(_FLOATS, METHODS.values()):
        X, model = _blobs(60, 3, dtype), method()
        model.set_params(**dict.fromkeys({"n_clusters"} & model.get_params().keys(), 3)).fit(X)


# The fits of a stage run in parallel processes. They share few kernels beyond those of earlier
# stages, and the longest come first.
STAGES: list[list[Callable[[], None]]] = [
    [
        *(partial(_search_only, spread) for spread in (4.0, 1e7)),
        *(partial(_predict_only, dtype) for dtype in _FLOATS),
    ],
    [
        *(partial(job, dtype) for job in (_limits, _missing, _wide) for dtype in _FLOATS),
        *(partial(_wide, dtype) for dtype in (np.uint8, np.int8)),
        _sparse,
        _mahalanobis_and_outliers,
        _dense,
        _objectives_and_published_methods,
    ],
]
