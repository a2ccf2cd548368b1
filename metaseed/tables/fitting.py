"""From the prepared matrix to numbered segments.

They are the separated groups if there are any, and else the finest stable partition.
"""

import copy
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from metaseed.tables.solutions import COUNTS, LOOSE, STABLE, SolutionsByK

GROUPS, PARTITION, UNSTABLE, NOTHING = "groups", "slices", "unstable slices", "nothing stable"
GIVEN, EARLIER, METHOD = "given", "earlier model", "method"
_MOST_SORTED_CELLS = 2_000_000  # sorting copies the matrix
_MOST_TRIED = 16  # values of k in a range
_PER_ROW = ("labels_", "outliers_", "outlier_scores_")


@dataclass(eq=False)
class Segments:
    """A fitted `estimator`, and the `basis` on which its number of clusters rests."""

    estimator: Any
    basis: str
    solutions: SolutionsByK
    tried: tuple[int, ...] = ()  # values of k, where no groups are separated
    limits: Mapping[str, Any] | None = None  # the loads, where rows have weights or sizes limits
    retention: np.ndarray | None = None  # after a refit; see `Fitter._retention`

    @cached_property
    def stability(self) -> np.ndarray:
        """For each cluster, its mean Jaccard index under resampling."""
        return self.solutions.adopt(self.estimator).stability


class Fitter:
    """Fits estimators of one class to one matrix, alike for any order of its rows."""

    def __init__(
        self,
        matrix: np.ndarray,
        method: type,
        random_state: int | None,
        settings: Mapping[str, Any],
    ) -> None:
        self.matrix, self._method = matrix, method
        self._weights: np.ndarray | None = None
        self._random_state, self._settings = random_state, settings
        self._order = _order_by_value(matrix) if matrix.size <= _MOST_SORTED_CELLS else None

    def under(self, settings: Mapping[str, Any], weights: np.ndarray | None) -> "Fitter":
        """The same with further settings, and a weight for each row."""
        other = copy.copy(self)
        other._settings, other._weights = {**self._settings, **settings}, weights
        return other

    def segments(self, n_clusters: int | str | range) -> Segments:
        """Find the segments, numbered from the largest."""
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The rows show no clearly separated groups")
            estimator = self._by_size(self._fit(n_clusters))
        selection, solutions = getattr(estimator, "k_selection_", None), self._solutions(estimator)
        if selection is None:
            return Segments(estimator, METHOD if n_clusters == "auto" else GIVEN, solutions)
        found = Segments(estimator, GROUPS if selection.separated else NOTHING, solutions)
        # Small counts have density dips everywhere, also between clusters that are not stable.
        if selection.separated and found.stability.mean() >= STABLE:
            return found
        asked = _ascending(n_clusters)[:_MOST_TRIED] if isinstance(n_clusters, range) else COUNTS
        return self._stable_partition(
            found, tuple(k for k in asked if k > 1 and solutions.allows(k))
        )

    def refitted(self, centers: np.ndarray) -> Segments:
        """Move earlier centres until their steps are smaller than sampling alone would make them.

        On unimodal data, further iterations would rotate the segments for no significant gain.
        """
        (n, d), k = self.matrix.shape, len(centers)
        # Each of k x d means has a variance of about k / n times that within clusters.
        settings = {"optimizer": None, "tol": k * d * (k / n) / 4, **self._settings}
        estimator = self._fit(k, settings | {"init": centers})
        retention = self._retention(estimator, centers)
        # A centre that has no rows would take over some of another's, and bring its name along.
        can_fix = not hasattr(estimator, "prices_") and estimator.metric != "mahalanobis"
        if (is_empty := retention == 0).any() and can_fix:
            order = np.argsort(~is_empty, kind="stable")
            held = {"init": centers[order], "fixed_centers": centers[is_empty]}
            estimator = self._fit(k, settings | held).renumbered(order.argsort())
            retention = self._retention(estimator, centers)
        return Segments(estimator, EARLIER, self._solutions(estimator), retention=retention)

    def _retention(self, estimator: Any, centers: np.ndarray) -> np.ndarray:
        """For each cluster, the share of its rows that are nearest to its own earlier centre."""
        rows, k = self._solutions(estimator).rows, len(centers)
        before = estimator.model_.labels_with_centers(self.matrix[rows], centers)
        now = estimator.labels_[rows]
        sizes = np.bincount(now, minlength=k)
        return np.where(sizes, np.bincount(now, before == now, k) / np.maximum(sizes, 1), np.nan)

    def _stable_partition(self, first: Segments, counts: tuple[int, ...]) -> Segments:
        """The finest partition whose clusters are all stable, on the sample and on all rows."""
        solutions, whole = first.solutions, first.estimator

        def divided(k: int, basis: str) -> Segments:
            estimator = self._fit(k, {**self._settings, "init": solutions.solution(k).centers})
            estimator.k_selection_ = replace(whole.k_selection_, k=1, best_k=k, separated=False)
            return Segments(self._by_size(estimator), basis, solutions, counts)

        def weakest(k: int) -> float:
            return float(solutions.solution(k).stability.min())

        for k in (k for k in reversed(counts) if weakest(k) >= STABLE):
            if first.basis == GROUPS and k == whole.n_clusters_:
                return first
            if (found := divided(k, PARTITION)).stability.min() >= STABLE:
                return found
        if first.basis == GROUPS:
            return first
        must_divide = whole.n_clusters_ > 1  # the range leaves out 1
        if counts and (must_divide or max(map(weakest, counts)) >= LOOSE):
            return divided(max(counts, key=weakest), UNSTABLE)
        return Segments(whole, NOTHING if whole.n_clusters_ == 1 else UNSTABLE, solutions, counts)

    def _fit(self, n_clusters: Any, settings: Mapping[str, Any] | None = None) -> Any:
        given = self._settings if settings is None else settings
        estimator = self._method(n_clusters=n_clusters, random_state=self._random_state, **given)
        rows = slice(None) if self._order is None else self._order
        weighing = {} if self._weights is None else {"sample_weight": self._weights[rows]}
        estimator.fit(self.matrix[rows], **weighing)
        if self._order is None:
            return estimator
        places = self._order.argsort()
        for name in filter(vars(estimator).__contains__, _PER_ROW):
            setattr(estimator, name, getattr(estimator, name)[places])
        return estimator

    def _by_size(self, estimator: Any) -> Any:
        """Of clusters of one size, the one that is lowest in the first column comes first."""
        if not hasattr(estimator, "renumbered"):  # a class of the user's keeps its own numbers
            return estimator
        labels, k = estimator.labels_, int(estimator.n_clusters_)
        sizes = np.sum([np.bincount(piece, minlength=k) for piece in _pieces(labels)], axis=0)
        order = np.lexsort([*estimator.cluster_centers_.T[:8][::-1], -sizes])
        if hasattr(estimator, "model_"):  # a published method has no limits to respect
            order = estimator.model_.geometry.numbering(order)
        return estimator.renumbered(order)

    def _solutions(self, estimator: Any) -> SolutionsByK:
        n, rows = len(self.matrix), self._order
        if rows is None:
            rows = np.sort(np.random.default_rng(0).choice(n, min(n, 100_000), replace=False))
        if hasattr(estimator, "outliers_"):
            rows = rows[~estimator.outliers_[rows]]
        return SolutionsByK(self.matrix, rows, estimator)


def _pieces(labels: np.ndarray) -> list[np.ndarray]:
    """Views so short that no copy of one is large."""
    return np.array_split(labels, 1 + len(labels) // 2**20)


def _ascending(counts: range) -> range:
    return counts if counts.step > 0 else counts[::-1]


def _order_by_value(matrix: np.ndarray) -> np.ndarray:
    """Sort rows along a direction in which only equal rows tie."""
    direction = np.random.default_rng(0).uniform(1, 2, matrix.shape[1])
    keys = np.einsum("ij,j->i", np.nan_to_num(matrix, nan=np.pi), direction)
    return keys.argsort(kind="stable")
