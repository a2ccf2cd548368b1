"""GFPA-Kmeans: K-means from a flower pollination search with Gaussian noise, outliers apart.

Our copy of the paper, which is in Chinese, has lost its title and authors. Its eqs. 1–4 are the
`GFPA` plugin, eqs. 5–6 are `mean_deviation_centers`, and section 2.1 is `detector`.
"""

from typing import Any, ClassVar

import numpy as np
from numpy import ndarray

from metaseed.engine.geometry.ellipsoids import Ellipsoids, Moments
from metaseed.engine.rows.dense import Rows
from metaseed.methods.base import COUNT, Partition
from metaseed.methods.detector import detect_outliers
from metaseed.methods.fpa import PRINTED
from metaseed.methods.swarm import PopulationProblem, SwarmKMeans
from metaseed.optimize import Optimizer, resolve_optimizer
from metaseed_plugins import GFPA

PRINTED_NOISE: dict[str, Any] = {"noise": 0.1, "relative": False, "patience": 5}


class GFPAKMeans(SwarmKMeans):
    """Set outliers aside, search the SSE with GFPA, run K-means, and let the outliers rejoin.

    An outlier joins the cluster that is nearest by Mahalanobis distance. The detector needs all
    rows, so `predict` treats as an outlier any row that lies farther from its nearest centre than
    every inlier of that cluster did.

    Parameters
    ----------
    n_clusters : int
    optimizer : str, Optimizer or pymoo algorithm, optional
        Searches in place of the paper's GFPA, for pop_size × (n_generations + 1) evaluations.
    pop_size, n_generations : int
        The number of flowers, and of generations.
    n_neighbors, density_threshold, guard
        The `n_neighbors`, `threshold` and `guard` of `detect_outliers`. A threshold above the
        `density_threshold_` of a first fit adds the paper's weak outliers.
    max_iter, random_state, n_jobs
        As in `KMeans`.

    Attributes
    ----------
    outliers_, outlier_scores_ : ndarray
        Which rows were set aside, and the `scores` of `detect_outliers`; the guard needs over 1.
    density_threshold_, radius_
        The detector's C and radius.
    cluster_centers_ : ndarray
        The means of the inliers.
    """

    optimizer: Any = None
    _state: ClassVar[dict[str, str]] = {
        "cluster_centers_": "kd",
        "squared_reach_": "k",
        "whiteners_": "kdd kd",
    }
    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **SwarmKMeans._parameter_constraints,
        "optimizer": "no_validation",
        "n_neighbors": [COUNT, None],
        "density_threshold": [COUNT, None],
        "guard": ["boolean"],
    }

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        optimizer: Any = None,
        pop_size: int = 20,
        n_generations: int = 100,
        n_neighbors: int | None = None,
        density_threshold: int | None = None,
        guard: bool = True,
        max_iter: int = 300,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        super().__init__(
            n_clusters,
            pop_size=pop_size,
            n_generations=n_generations,
            max_iter=max_iter,
            random_state=random_state,
            n_jobs=n_jobs,
        )
        self.optimizer = optimizer
        self.n_neighbors = n_neighbors
        self.density_threshold = density_threshold
        self.guard = guard

    def _cluster(self, rows: Rows, rng: np.random.Generator) -> Partition:
        self._detect(rows, rng)
        kept = ~self.outliers_
        inliers = rows if kept.all() else Rows(rows.X[kept], None, rows.threads)
        found = super()._cluster(inliers, rng)
        self._centers = found.centers
        self.squared_reach_ = np.zeros(self.n_clusters)
        np.maximum.at(self.squared_reach_, found.labels, self._squares(inliers, found.labels))
        self.squared_reach_ *= 1 + 1e-9  # the farthest inlier itself must stay inside
        moments = Moments.of(inliers.X, np.ones(inliers.n_rows), found.labels, found.centers)
        no_variance_floors = np.zeros(rows.n_features)
        self.whiteners_ = Ellipsoids.fit(moments, found.centers, no_variance_floors).whiteners
        labels = np.zeros(rows.n_rows, np.int32)
        labels[kept] = found.labels
        labels[~kept] = found.labels[0]  # for now: clusters are numbered before outliers rejoin
        return found._replace(labels=labels)

    def _detect(self, rows: Rows, rng: np.random.Generator) -> None:
        detection = detect_outliers(
            rows.X,
            n_neighbors=self.n_neighbors,
            threshold=self.density_threshold,
            guard=self.guard,
            random_state=rng,
            n_jobs=rows.threads,
        )
        self.outliers_, self.outlier_scores_ = detection.outliers, detection.scores
        self.density_threshold_, self.radius_ = detection.threshold, detection.radius
        if (left := rows.n_rows - np.count_nonzero(self.outliers_)) < self.n_clusters:
            raise ValueError(
                f"Setting the outliers aside leaves {left} of n_samples={rows.n_rows} rows, "
                f"too few for n_clusters={self.n_clusters}."
            )

    def _optimizer(self) -> Optimizer:
        if self.optimizer is not None:
            return resolve_optimizer(self.optimizer)
        return GFPA(pop_size=self.pop_size, **PRINTED, **PRINTED_NOISE)

    def _problem(self, rows: Rows) -> PopulationProblem:
        problem = super()._problem(rows)
        problem.first_candidates = mean_deviation_centers(rows.X, self.n_clusters).reshape(1, -1)
        return problem

    def _budget(self) -> int:
        perturbations = self.n_generations if self.optimizer is None else 0  # one evaluation each
        return super()._budget() + perturbations

    def _is_over(self, problem: PopulationProblem) -> bool:
        return self.optimizer is None and super()._is_over(problem)

    def _fitted_labels(self, rows: Rows, labels: ndarray) -> ndarray:
        return self._rejoined(rows, rows.nearest(self._centers), self.outliers_)

    def _assign(self, rows: Rows) -> ndarray:
        labels = rows.nearest(self._centers)
        beyond = self._squares(rows, labels) > self.squared_reach_[labels]
        return self._rejoined(rows, labels, beyond)

    def _squares(self, rows: Rows, labels: ndarray) -> ndarray:
        squares = np.empty(rows.n_rows)
        rows.measure(self._centers, labels, squares)
        return squares

    def _rejoined(self, rows: Rows, labels: ndarray, outliers: ndarray) -> ndarray:
        if outliers.any():
            ellipsoids = Ellipsoids(self._centers, self.whiteners_)
            labels[outliers] = ellipsoids.nearest(rows.X[outliers])[0]
        return labels


def mean_deviation_centers(X: ndarray, k: int) -> ndarray:
    """Eqs. 5–6: centre i is μ − σ + 2σ·i/k in each feature, for i from 1 to k."""
    return X.mean(axis=0) + X.std(axis=0) * (2 * np.arange(1, k + 1)[:, None] / k - 1)
