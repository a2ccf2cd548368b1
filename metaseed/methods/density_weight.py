"""K-means improved by distance and weight.

Wang Zilong, Li Jin and Song Yafei, 基于距离和权重改进的K-means算法 (K-means algorithm improved on
the basis of distance and weight). Our copy has lost its formulas: eqs. 2, 3 and 8 are read from
the prose around them. The seeds of eqs. 4–9 are in `peaks`.
"""

from typing import Any, ClassVar

import numpy as np
from numpy import ndarray
from scipy.sparse import issparse
from sklearn.utils import check_array

from metaseed._random import as_generator
from metaseed.cluster.validation import check_cluster_count
from metaseed.engine.rows.dense import Rows
from metaseed.methods import peaks
from metaseed.methods.base import DENSE, Partition, Predictor, finite_rows
from metaseed.methods.distances import Weights, nearest, weighted_assigner


class DensityWeightKMeans(Predictor):
    """K-means from density peaks, which also fix k, under a distance that weights each feature.

    The squared distance is Σₚ ½(xₚ + yₚ)/meanₚ · (xₚ − yₚ)². Seeds lie at least the mean distance
    apart, so k reflects dimension and outliers as much as clusters. Above 5,000 rows the seeds
    come from a random 5,000.

    Parameters
    ----------
    n_clusters : "auto" or int
        A number keeps the first seeds, or adds farthest rows where there are too few.
    scale : bool
        Map each feature to [0, 1] first, as the paper does (its section 3.2). Without that,
        negative values are refused.
    max_iter, random_state, n_jobs
        As in `KMeans`. The distance is no metric, so the iterations need not converge.

    Attributes
    ----------
    seed_rows_ : ndarray
        The rows that K-means began from, in the order of their choice.
    """

    finds_k = True
    _state: ClassVar[dict[str, str]] = {
        "cluster_centers_": "kd",
        "scaled_centers_": "kd",
        "lowest_": "d",
        "ranges_": "d",
        "scaled_means_": "d",
    }
    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **Predictor._parameter_constraints,
        "n_clusters": peaks.COUNT_OR_AUTO,
        "scale": ["boolean"],
    }

    def __init__(
        self,
        n_clusters: int | str = "auto",
        *,
        scale: bool = True,
        max_iter: int = 300,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        super().__init__(n_clusters, max_iter=max_iter, random_state=random_state, n_jobs=n_jobs)
        self.scale = scale

    def _cluster(self, rows: Rows, rng: np.random.Generator) -> Partition:
        if self.scale:
            self.lowest_, self.ranges_ = _extent(rows.X)
        else:
            _refuse_negative(rows.X)
            self.lowest_, self.ranges_ = np.zeros(rows.n_features), np.ones(rows.n_features)
        scaled = self._scaled(rows)
        self.scaled_means_ = scaled.X.mean(axis=0)
        weights = _weights(self.scaled_means_)
        pool = peaks.seed_pool(rows.n_rows, self.n_clusters, rng)
        distances = peaks.all_distances(scaled.X[pool], weights, rows.threads)
        seeds = peaks.peak_seeds(distances, self.n_clusters, rows.threads, by_distance=True)
        self.seed_rows_ = pool[seeds]
        found = self._finish(scaled, scaled.X[self.seed_rows_], weighted_assigner(scaled, weights))
        self.scaled_centers_ = found.centers
        return Partition.of(found)._replace(centers=self.lowest_ + found.centers * self.ranges_)

    def _assign(self, rows: Rows) -> ndarray:
        return nearest(self._scaled(rows), self.scaled_centers_, _weights(self.scaled_means_))

    def _scaled(self, rows: Rows) -> Rows:
        return Rows(_mapped(rows.X, self.lowest_, self.ranges_), None, rows.threads)


def density_weight_seeds(X: Any, n_clusters: int, random_state: Any = None) -> ndarray:
    """The density-weight method's first `n_clusters` seeds: rows of X, as an `init` for KMeans.

    They are chosen on features mapped to [0, 1], and above 5,000 rows from a random 5,000.
    """
    X = check_array(X, accept_sparse="csr")
    check_cluster_count(n_clusters, Rows(X))
    pool = X[peaks.seed_pool(X.shape[0], n_clusters, as_generator(random_state))]
    pool = pool.toarray() if issparse(pool) else pool
    rows = finite_rows(check_array(pool, **DENSE), None)
    scaled = _mapped(rows.X, *_extent(rows.X))
    distances = peaks.all_distances(scaled, _weights(scaled.mean(axis=0)), rows.threads)
    return pool[peaks.peak_seeds(distances, n_clusters, rows.threads, by_distance=True)]


def _extent(X: ndarray) -> tuple[ndarray, ndarray]:
    return X.min(axis=0), np.ptp(X, axis=0)


def _mapped(X: ndarray, lowest: ndarray, ranges: ndarray) -> ndarray:
    return (X - lowest) / np.where(ranges > 0, ranges, 1)


def _weights(means: ndarray) -> Weights:
    """Eqs. 2 and 3: the mean of both rows' x/mean. A feature that is all zero drops out."""
    zeros = np.zeros(len(means))
    return Weights(zeros, np.divide(0.5, means, out=zeros.copy(), where=means > 0))


def _refuse_negative(X: ndarray) -> None:
    if X.min() < 0:
        row, column = np.unravel_index((X < 0).argmax(), X.shape)
        raise ValueError(
            f"Negative values in data, first at row {row}, column {column}, would give negative "
            "weights; use scale=True."
        )
