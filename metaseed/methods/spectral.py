"""Spectral clustering, a baseline of the local-space paper, on scikit-learn's embedding.

The similarity, symmetric normalisation and rows of unit length are inferred.
"""

from typing import Any, ClassVar

import numpy as np
from numpy import ndarray

from metaseed._sklearn import StrOptions
from metaseed.engine.rows.dense import Rows
from metaseed.methods.base import Method, Partition
from metaseed.methods.distances import Targets, blas_limit, mean_distance
from metaseed.methods.local_space import spread_seeds

_LARGEST_EXPONENT = 100  # a similarity that underflows to 0 could disconnect the graph


class SpectralKMeans(Method):
    """K-means on the leading eigenvectors of the rows' similarities.

    It takes at most 5,000 rows, and cannot assign new ones.

    Parameters
    ----------
    n_clusters : int
    similarity : "gaussian" or "exponential"
        2^(−(d/d̄)²) or, as in `LocalSpaceKMeans`, 2^(−d/d̄), with d̄ the mean distance.
    max_iter, random_state, n_jobs
        As in `KMeans`.
    """

    max_rows = 5_000
    similarity = "gaussian"
    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **Method._parameter_constraints,
        "similarity": [StrOptions({"gaussian", "exponential"})],
    }

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        similarity: str = "gaussian",
        max_iter: int = 300,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        super().__init__(n_clusters, max_iter=max_iter, random_state=random_state, n_jobs=n_jobs)
        self.similarity = similarity

    def _cluster(self, rows: Rows, rng: np.random.Generator) -> Partition:
        distinct, labels = np.unique(rows.X, axis=0, return_inverse=True)
        if (k := self.n_clusters) >= len(distinct):
            return Partition(labels.ravel(), distinct)
        embedded = Rows(_embedding(rows, k, self.similarity, rng), None, rows.threads)
        found = self._finish(embedded, spread_seeds(embedded.X, k, rng))
        partition = Partition.about_means(rows, found.labels, k)
        return partition._replace(n_iter=found.n_iter, converged=found.converged)


def _embedding(rows: Rows, k: int, kind: str, rng: np.random.Generator) -> ndarray:
    from sklearn.manifold import spectral_embedding
    from sklearn.preprocessing import normalize

    similarity = Targets(rows.X).squares(rows.X)
    similarity /= mean_distance(rows.X, rows.threads) ** 2
    if kind == "exponential":
        np.sqrt(similarity, out=similarity)
    np.minimum(similarity, _LARGEST_EXPONENT, out=similarity)
    np.exp2(np.negative(similarity, out=similarity), out=similarity)
    seed = int(rng.integers(2**32))
    with blas_limit(rows.n_rows, rows.threads):
        vectors = spectral_embedding(
            similarity, n_components=k, drop_first=False, random_state=seed
        )
    return np.ascontiguousarray(normalize(vectors))
