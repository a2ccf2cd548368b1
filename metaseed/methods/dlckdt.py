"""DLCKDT, a baseline of the local-space paper, as that paper describes it.

S. Abudalfa and M. Mikki, "A dynamic linkage clustering using KD-tree", International Arab Journal
of Information Technology 10(3), 2013, 283–289.
"""

from typing import Any, ClassVar

import numpy as np
from numpy import ndarray

from metaseed.cluster.storing.arrays import unusable
from metaseed.engine.rows.dense import Rows
from metaseed.methods.base import Partition, Predictor
from metaseed.methods.distances import Targets


class DLCKDT(Predictor):
    """Single linkage between small groups of rows, each about a node of a balanced KD-tree.

    It takes at most 10,000 rows. The fitted state holds the representatives, which are rows of X.

    Parameters
    ----------
    n_clusters : int
    random_state, n_jobs
        As in `KMeans`. Nothing here is random.

    Attributes
    ----------
    representatives_, representative_labels_ : ndarray
        A row has the cluster of its nearest representative.
    """

    max_rows = 10_000
    representative_labels_: ndarray
    _state: ClassVar[dict[str, str]] = {
        "cluster_centers_": "kd",
        "representatives_": "rd",
        "representative_labels_": "r",
    }
    _parameter_constraints: ClassVar[dict[str, Any]] = {
        name: rule for name, rule in Predictor._parameter_constraints.items() if name != "max_iter"
    }

    def __init__(
        self, n_clusters: int = 8, *, random_state: Any = None, n_jobs: int | None = None
    ) -> None:
        self.n_clusters = n_clusters
        self.random_state = random_state
        self.n_jobs = n_jobs

    def _restore_arrays(self, state: dict[str, Any], sizes: dict[str, int]) -> None:
        super()._restore_arrays(state, sizes)
        if not np.isin(self.representative_labels_, np.arange(sizes["k"])).all():
            raise unusable("representative_labels_")
        self.representative_labels_ = self.representative_labels_.astype(np.intp)

    def _cluster(self, rows: Rows, rng: np.random.Generator) -> Partition:
        from sklearn.cluster import AgglomerativeClustering

        chosen = np.unique(rows.X[grandparents(rows.X)], axis=0)
        if len(chosen) < self.n_clusters:  # the tree is too shallow for so many clusters
            chosen = np.unique(rows.X, axis=0)
        used, groups = np.unique(rows.nearest(chosen), return_inverse=True)
        self.representatives_ = chosen[used]
        k = min(self.n_clusters, len(used))
        merged = np.zeros(len(used), np.int32)
        if k > 1:
            linkage = AgglomerativeClustering(k, metric="precomputed", linkage="single")
            merged[:] = linkage.fit_predict(_closest_pairs(rows, groups))
        self.representative_labels_ = merged
        return Partition.about_means(rows, merged[groups], k)

    def _renumber(self, order: ndarray) -> None:
        super()._renumber(order)
        self.representative_labels_ = order.argsort()[self.representative_labels_]

    def _assign(self, rows: Rows) -> ndarray:
        return self.representative_labels_[rows.nearest(self.representatives_)].astype(np.int32)


def grandparents(X: ndarray) -> list[int]:
    """The rows two levels above a leaf, in the tree whose nodes are medians of features in turn."""
    found: set[int] = set()

    def descend(members: ndarray, ancestors: tuple[int, ...]) -> None:
        if len(members) == 1:
            found.update(ancestors[-2:-1])
        elif len(members):
            members = members[X[members, len(ancestors) % X.shape[1]].argsort(kind="stable")]
            middle = len(members) // 2
            for side in members[:middle], members[middle + 1 :]:
                descend(side, (*ancestors, int(members[middle])))

    descend(np.arange(len(X)), ())
    return sorted(found)


def _closest_pairs(rows: Rows, groups: ndarray) -> ndarray:
    """The least squared distance between the rows of each two groups."""
    X, sizes = rows.X[groups.argsort(kind="stable")], np.bincount(groups)
    starts = sizes.cumsum() - sizes
    targets = Targets(X, None, rows.threads)
    to_groups = targets.map(X, lambda _, squares: np.minimum.reduceat(squares, starts, axis=1))
    return np.minimum.reduceat(np.concatenate(to_groups), starts, axis=0)
