"""K-means with noise processing, by similarity to local spaces.

Lu Jin and Guo Yuefei, 一种含噪音处理的K-means聚类算法 (A K-means clustering algorithm with noise
processing), Computer Applications and Software, 265–268. Our copy has lost its formulas: eqs. 2–5
are read from the prose around them.
"""

from typing import Any, ClassVar

import numpy as np
from numpy import ndarray
from scipy.spatial.distance import pdist

from metaseed.engine.rows.dense import Rows
from metaseed.methods.base import COUNT, Partition, Predictor, sample_of
from metaseed.methods.distances import Targets, mean_distance

EXACT_UP_TO = 10_000  # rows; beyond, a random sample of this many is fitted and assigns the rest
_SEEDINGS = 10  # as in the paper
_BLOCK_VALUES = 1 << 22  # similarities held at a time, which bounds memory


class LocalSpaceKMeans(Predictor):
    """K-means on each row's density-weighted similarities to small groups of neighbouring rows.

    Rows far from every group look alike, so noise gathers in a cluster of its own: count it in
    `n_clusters`. Above 10,000 rows, a random 10,000 are clustered and the rest assigned.

    Parameters
    ----------
    n_clusters : int
    space_size : int
        Rows in a local space.
    n_init : int
        Runs of K-means, of which that of lowest SSE is kept. The paper makes one.
    max_iter, random_state, n_jobs
        As in `KMeans`.

    Attributes
    ----------
    space_centers_, space_densities_ : ndarray
        C (eq. 1) and D (eq. 2) of each local space.
    mean_distance_ : float
        The distance at which the similarity is ½ (eqs. 3 and 4).
    similarity_centers_ : ndarray of shape (n_clusters, n_spaces)
        The centres among the rows of F (eq. 5). They, not `cluster_centers_`, assign a row.
    """

    _state: ClassVar[dict[str, str]] = {
        "cluster_centers_": "kd",
        "similarity_centers_": "ks",
        "space_centers_": "sd",
        "space_densities_": "s",
        "mean_distance_": "",
    }
    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **Predictor._parameter_constraints,
        "space_size": [COUNT],
        "n_init": [COUNT],
    }

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        space_size: int = 10,
        n_init: int = 1,
        max_iter: int = 300,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        super().__init__(n_clusters, max_iter=max_iter, random_state=random_state, n_jobs=n_jobs)
        self.space_size = space_size
        self.n_init = n_init

    def _cluster(self, rows: Rows, rng: np.random.Generator) -> Partition:
        k = self.n_clusters
        if k > EXACT_UP_TO:
            raise ValueError(f"LocalSpaceKMeans gives at most {EXACT_UP_TO:,} clusters, not {k:,}.")
        X = rows.X[sample_of(rows.n_rows, EXACT_UP_TO, rng)]
        self.mean_distance_ = mean_distance(X, rows.threads) or 1.0
        self._fit_spaces(X, local_spaces(X, self.space_size, rng))
        features = self._features(X, rows.threads)
        runs = (
            self._finish(features, spread_seeds(features.X, k, rng)) for _ in range(self.n_init)
        )
        best = min(runs, key=lambda solution: solution.sse)
        self.similarity_centers_ = best.centers
        labels = best.labels if len(X) == rows.n_rows else self._assign(rows)
        found = Partition.about_means(rows, labels, k)
        return found._replace(n_iter=best.n_iter, converged=best.converged)

    def _fitted_labels(self, rows: Rows, labels: ndarray) -> ndarray:
        return labels  # similarities do not tie, and a second pass would double the time

    def _assign(self, rows: Rows) -> ndarray:
        size = max(1, _BLOCK_VALUES // len(self.space_centers_))
        blocks = (rows.X[start : start + size] for start in range(0, rows.n_rows, size))
        return np.concatenate(
            [self._features(X, rows.threads).nearest(self.similarity_centers_) for X in blocks]
        )

    def _fit_spaces(self, X: ndarray, spaces: ndarray) -> None:
        sizes = np.bincount(spaces)
        self.space_centers_ = Partition.about_means(Rows(X), spaces, len(sizes)).centers
        distances = np.linalg.norm(X - self.space_centers_[spaces], axis=1)
        self.space_densities_ = np.bincount(spaces, self._similarity(distances)) / sizes

    def _features(self, X: ndarray, n_threads: int) -> Rows:
        """F (eq. 5): a row's similarity to each space's centre, times that space's density."""
        features = np.empty((len(X), len(self.space_centers_)))

        def fill(span: slice, squares: ndarray) -> None:
            similarities = self._similarity(np.sqrt(squares, out=squares))
            np.multiply(similarities, self.space_densities_, out=features[span])

        Targets(self.space_centers_, None, n_threads).map(X, fill)
        return Rows(features, None, n_threads)

    def _similarity(self, distances: ndarray) -> ndarray:
        return np.exp2(distances / -self.mean_distance_)


def local_spaces(X: ndarray, size: int, rng: np.random.Generator) -> ndarray:
    """Algorithm 1: in random order, an unassigned row and its nearest ones form a space.

    Returns each row's space. A scan of all rows finds the same neighbours as the paper's KD-tree,
    and needs no deletions.
    """
    targets, spaces = Targets(X), np.full(len(X), -1, np.int32)
    taken = np.zeros(len(X))
    count = 0
    for row in rng.permutation(len(X)):
        if spaces[row] < 0:
            squares = targets.squares(X[row : row + 1])[0] + taken
            squares[row] = -1  # ahead of its own copies
            members = squares.argpartition(min(size, len(X)) - 1)[:size]
            members = members[spaces[members] < 0]
            spaces[members], taken[members] = count, np.inf
            count += 1
    return spaces


def spread_seeds(X: ndarray, k: int, rng: np.random.Generator) -> ndarray:
    """The paper's start for every K-means: of ten sets of random rows, the one most spread out."""
    seedings = (X[rng.choice(len(X), k, replace=False)] for _ in range(_SEEDINGS))
    return max(seedings, key=lambda seeds: pdist(seeds).sum())
