"""K-means solutions for k = 2, 3, ..., with their cluster-wise stability (Hennig 2007)."""

import warnings
from typing import Any, NamedTuple

import numpy as np

# Hennig's thresholds for a cluster's mean Jaccard overlap: a valid cluster, and a pattern at least.
STABLE, LOOSE = 0.75, 0.6
COUNTS = range(2, 9)  # as many segments as people present
_ROWS_PER_CLUSTER = 5
_MOST_ROWS, _LEAST_ROWS, _MOST_CELLS = 12_000, 1_000, 1_000_000
_SEED = 0  # not the user's: what is stable belongs to the rows
_INHERITED = ("metric", "covariance", "missing", "n_jobs")


class Solution(NamedTuple):
    centers: np.ndarray
    labels: np.ndarray  # of the sampled rows
    stability: np.ndarray


class SolutionsByK:
    """Solutions are fitted on demand, to a sample of the rows that are not outliers."""

    def __init__(self, matrix: np.ndarray, rows: np.ndarray, estimator: Any) -> None:
        """`rows` are the candidates, in an order that says nothing of the table's."""
        size = int(np.clip(_MOST_CELLS // matrix.shape[1], _LEAST_ROWS, _MOST_ROWS))
        size = max(size, _ROWS_PER_CLUSTER * estimator.n_clusters_)
        if len(rows) > size:
            rows = rows[np.sort(np.random.default_rng(0).choice(len(rows), size, replace=False))]
        self.rows, self._points = rows, np.asarray(matrix[rows])
        given = estimator.get_params(deep=False)
        self._settings = {name: given[name] for name in _INHERITED if name in given}
        self._solutions: dict[int, Solution] = {}

    def allows(self, k: int) -> bool:
        """Whether there are enough rows for k clusters."""
        return k <= max(len(self.rows) // _ROWS_PER_CLUSTER, min(len(self.rows) // 2, 2))

    def solution(self, k: int) -> Solution:
        """Return the solution with k clusters."""
        from metaseed import KMeans

        if k not in self._solutions:
            model = KMeans(k, effort="fast", random_state=_SEED, **self._settings)
            with warnings.catch_warnings(action="ignore"):  # an empty cluster has no stability
                model.fit(self._points)
            self._solutions[k] = self._with_stability(model, model.labels_)
        return self._solutions[k]

    def adopt(self, estimator: Any) -> Solution:
        """Put a fit of all rows in the place of the solution with as many clusters."""
        solution = self._with_stability(estimator, estimator.labels_[self.rows])
        self._solutions[int(estimator.n_clusters_)] = solution
        return solution

    def _with_stability(self, model: Any, labels: np.ndarray) -> Solution:
        from metaseed.cluster.metrics import stability

        scores = stability(model, self._points, _SEED)
        return Solution(model.cluster_centers_, labels, scores)
