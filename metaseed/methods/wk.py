"""WK-means, a baseline of the density-weight paper (its reference 7: Huang et al., 2005).

Squared dispersion, β = 2 and equal first weights are inferred.
"""

from numbers import Real
from typing import Any, ClassVar

import numpy as np
from numpy import ndarray

from metaseed._sklearn import Interval
from metaseed.cluster.fit.starts import initial_centers
from metaseed.engine.rows.dense import Rows
from metaseed.methods.base import Partition, Predictor
from metaseed.methods.distances import Weights, nearest, spans


class WKMeans(Predictor):
    """K-means that learns a weight w for each feature, to minimise Σₚ wₚ^β·Dₚ.

    Dₚ is the feature's SSE. After each iteration wₚ ∝ Dₚ^(−1/(β − 1)), or 0 where Dₚ is.

    Parameters
    ----------
    n_clusters : int
    beta : float
        β, above 1. The larger, the more alike the weights.
    max_iter, random_state, n_jobs
        As in `KMeans`.

    Attributes
    ----------
    feature_weights_ : ndarray
        w, which sums to 1.
    """

    _state: ClassVar[dict[str, str]] = {"cluster_centers_": "kd", "distance_weights_": "d"}
    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **Predictor._parameter_constraints,
        "beta": [Interval(Real, 1, np.inf, closed="neither")],
    }

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        beta: float = 2.0,
        max_iter: int = 300,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        super().__init__(n_clusters, max_iter=max_iter, random_state=random_state, n_jobs=n_jobs)
        self.beta = beta

    def _cluster(self, rows: Rows, rng: np.random.Generator) -> Partition:
        self._set_weights(np.ones(rows.n_features))
        # A constant feature differs from its mean by rounding, and would take all the weight.
        rounding = rows.n_rows * (1e-13 * np.abs(rows.X).max(axis=0)) ** 2
        has_labels = False

        def assign(centers: ndarray, labels: ndarray) -> None:
            nonlocal has_labels
            if has_labels:
                self._update_weights(_dispersions(rows, centers, labels), rounding)
            labels[:] = nearest(rows, centers, Weights.fixed(self.distance_weights_))
            has_labels = True

        seeds = initial_centers("random", rows, self.n_clusters, rng)
        return Partition.of(self._finish(rows, seeds, assign))

    def _assign(self, rows: Rows) -> ndarray:
        return nearest(rows, self.cluster_centers_, Weights.fixed(self.distance_weights_))

    def _update_weights(self, dispersions: ndarray, rounding: ndarray) -> None:
        if (varies := dispersions > rounding).any():
            ratios = np.zeros(len(dispersions))
            ratios[varies] = dispersions[varies].min() / dispersions[varies]
            self._set_weights(ratios ** (1 / (self.beta - 1)))

    def _set_weights(self, relative: ndarray) -> None:
        """`relative` has a largest value of 1, so that its powers cannot all underflow."""
        self.feature_weights_ = relative / relative.sum()
        self.distance_weights_ = relative**self.beta


def _dispersions(rows: Rows, centers: ndarray, labels: ndarray) -> ndarray:
    total = np.zeros(rows.n_features)
    for span in spans(rows.n_rows, rows.n_features):
        offsets = rows.X[span] - centers.take(labels[span], axis=0)
        total += np.einsum("ij,ij->j", offsets, offsets)
    return total
