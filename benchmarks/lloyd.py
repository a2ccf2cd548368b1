"""Twenty Lloyd passes from one start, beside scikit-learn, scikit-learn-intelex and faiss.

python benchmarks/lloyd.py [ROWSxFEATURESxK ...]
"""

import sys
import tracemalloc
from functools import partial

import faiss
import numpy as np
import sklearn.cluster
import sklearnex.cluster
from _common import print_table, sse, timed

import metaseed

PASSES = 20
SHAPES = [
    "800000x2x40", "600000x5x12", "400000x12x100", "250000x16x30", "200000x24x64",
    "150000x32x200", "150000x64x16", "60000x128x100", "40000x300x200", "20000x768x10",
    "15000x768x256",
]  # fmt: skip


def target(n_features):
    return 3 if n_features <= 16 else 2


def overlapping(n_rows, n_features, k, dtype):
    """Groups that overlap in any dimension, so that twenty passes do not reach a fixed point."""
    rng = np.random.default_rng(n_rows + k)
    means = rng.normal(size=(k, n_features)) * 2 / n_features**0.5
    return (means[rng.integers(k, size=n_rows)] + rng.normal(size=(n_rows, n_features))).astype(
        dtype
    )


def estimator_centers(estimator, X, start, **options):
    model = estimator(len(start), init=start, n_init=1, max_iter=PASSES, tol=0, **options)
    return model.fit(X).cluster_centers_


def faiss_centers(X, start):
    model = faiss.Kmeans(X.shape[1], len(start), niter=PASSES, max_points_per_centroid=len(X))
    model.train(X, init_centroids=start.astype(np.float32))
    return model.centroids


RUNNERS = {
    "metaseed": partial(estimator_centers, metaseed.KMeans, optimizer=None),
    "scikit-learn": partial(estimator_centers, sklearn.cluster.KMeans),
    "intelex": partial(estimator_centers, sklearnex.cluster.KMeans),
    "faiss": faiss_centers,
}


def measure(shape, dtype):
    n_rows, n_features, k = map(int, shape.split("x"))
    X = overlapping(n_rows, n_features, k, dtype)
    runs = [partial(runner, X, X[:k].copy()) for runner in RUNNERS.values()]
    runs[0]()  # compiles
    tracemalloc.start()
    runs[0]()
    memory = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    seconds, centers = zip(*(timed(run, 3) for run in runs), strict=True)
    return [
        f"{n_rows:,} × {n_features}, {k}",
        np.dtype(dtype).name,
        *(f"{1000 * s:.0f}" for s in seconds),
        f"{min(seconds[1:]) / seconds[0]:.1f}",
        target(n_features),
        f"{sse(X, centers[0]) / sse(X, centers[1]) - 1:+.0e}",
        f"{memory / X.nbytes:.2f}",
    ]


if __name__ == "__main__":
    header = ["Rows × features, k", "Type", *(f"{name}, ms" for name in RUNNERS)]
    header += ["Times faster", "Target", "SSE against scikit-learn", "Memory ÷ input"]
    shapes = sys.argv[1:] or SHAPES
    print_table(header, (measure(s, dtype) for s in shapes for dtype in (np.float32, np.float64)))
