"""What the papers' estimators share: validation, numbering, Lloyd's stage and the fitted state."""

import warnings
from numbers import Integral
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy import ndarray
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted, validate_data

from metaseed._random import as_generator
from metaseed._sklearn import Interval
from metaseed.cluster.estimator import Clusterer, all_or_nothing
from metaseed.cluster.fit.budget import EFFORTS
from metaseed.cluster.fit.pipeline import EXACT_UP_TO
from metaseed.cluster.kmeans import KMeans
from metaseed.cluster.model import EDIT_REFUSED, ReadOnlyCenters
from metaseed.cluster.storing.arrays import checked_array, unusable
from metaseed.cluster.validation import check_centers, check_cluster_count
from metaseed.engine.lloyd.loop import Solution, Stopping, lloyd
from metaseed.engine.lloyd.steps import NearestCenter
from metaseed.engine.rows.dense import Rows
from metaseed.engine.rows.tracking import Assigner

COUNT = Interval(Integral, 1, None, closed="left")
DENSE: dict[str, Any] = {"dtype": np.float64, "order": "C", "ensure_all_finite": False}


class Partition(NamedTuple):
    """A method's result. The centres are in the units of the rows."""

    labels: ndarray
    centers: ndarray
    n_iter: int = 1
    converged: bool = True

    @classmethod
    def of(cls, solution: Solution) -> "Partition":
        return cls(solution.labels, solution.centers, solution.n_iter, solution.converged)

    @classmethod
    def about_means(cls, rows: Rows, labels: ndarray, k: int) -> "Partition":
        return cls(labels, rows.means(labels, k))


class Method(Clusterer):
    """A published clustering method. A subclass supplies `_cluster`.

    Attributes
    ----------
    labels_ : ndarray
        Clusters are numbered in the order of their first rows.
    cluster_centers_ : ndarray
        The clusters' means, in the units of X. Read-only where other fitted arrays assign rows.
    inertia_ : float
        The SSE of all rows about their clusters' centres, whatever the method itself minimises.
    n_clusters_ : int
        Clusters that have rows.
    n_iter_, converged_
        Iterations of the final Lloyd stage, and whether it converged before `max_iter`.
    """

    finds_k: ClassVar[bool] = False
    max_rows: ClassVar[int | None] = None
    # The fitted arrays that assign a row, each with a letter an axis: k clusters, d features.
    # See `checked_array`.
    _state: ClassVar[dict[str, str]] = {"cluster_centers_": "kd"}
    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "n_clusters": [COUNT],
        "max_iter": [COUNT],
        "random_state": KMeans._parameter_constraints["random_state"],
        "n_jobs": KMeans._parameter_constraints["n_jobs"],
    }

    def __init__(
        self,
        n_clusters: Any = 8,
        *,
        max_iter: int = 300,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.max_iter = max_iter
        self.random_state = random_state
        self.n_jobs = n_jobs

    @property
    def cluster_centers_(self) -> ndarray:
        check_is_fitted(self)
        return ReadOnlyCenters.of(self._centers) if self._has_derived_state() else self._centers

    @cluster_centers_.setter
    def cluster_centers_(self, centers: ndarray) -> None:
        if self._has_derived_state():
            raise ValueError(EDIT_REFUSED)
        self._centers = centers

    @property
    def _centers(self) -> ndarray:
        return np.asarray(self.__dict__["cluster_centers_"])  # the name under which it is stored

    @_centers.setter
    def _centers(self, centers: ndarray) -> None:
        self.__dict__["cluster_centers_"] = centers

    def _has_derived_state(self) -> bool:
        """Whether any other fitted array would have to change with the centres."""
        return sum(layouts != "d" for layouts in self._state.values()) > 1

    @all_or_nothing
    def fit(self, X: Any, y: Any = None) -> Self:
        """Find each row's cluster."""
        self._validate_params()
        rows = self._rows(X, reset=True)
        if self.max_rows and rows.n_rows > self.max_rows:
            raise ValueError(
                f"{type(self).__name__} compares every pair of rows, so it takes at most "
                f"{self.max_rows:,} of them, not {rows.n_rows:,}."
            )
        if self.n_clusters != "auto":
            check_cluster_count(self.n_clusters, rows)
        found = self._cluster(rows, as_generator(self.random_state))
        self._centers = found.centers
        self.n_iter_, self.converged_ = found.n_iter, found.converged

        first = rows.first_rows(found.labels, len(found.centers))
        order = first.argsort(kind="stable")
        self.n_clusters_ = int(np.count_nonzero(first < rows.n_rows))
        self._renumber(order)
        self.labels_ = self._fitted_labels(rows, order.argsort().astype(np.int32)[found.labels])
        self.inertia_ = float(rows.measure(self._centers, self.labels_).errors.sum())
        self._warn()
        return self

    def _cluster(self, rows: Rows, rng: np.random.Generator) -> Partition:
        raise NotImplementedError

    def _fitted_labels(self, rows: Rows, labels: ndarray) -> ndarray:
        return labels

    def _rows(self, X: Any, reset: bool) -> Rows:
        return finite_rows(validate_data(self, X, reset=reset, **DENSE), self.n_jobs)

    def _finish(self, rows: Rows, centers: ndarray, assigner: Assigner | None = None) -> Solution:
        """Lloyd's algorithm, by Euclidean distance unless there is an `assigner`."""
        centers = centers.astype(rows.dtype)
        min_gain = EFFORTS["balanced"].min_gain * (rows.n_rows > EXACT_UP_TO)
        step = NearestCenter(rows, centers, assigner)
        return lloyd(step, centers, Stopping(max_iter=self.max_iter, min_gain=min_gain))

    def _renumber(self, order: ndarray) -> None:
        """In a fit this also drops the empty clusters, which come last."""
        for name, axes in self._state.items():
            if axes.startswith("k"):
                self.__dict__[name] = self.__dict__[name][order[: self.n_clusters_]]

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if hasattr(self, "n_clusters_"):
            self._restore_arrays(self.__dict__, {"d": self.n_features_in_})

    def _restore_arrays(self, state: dict[str, Any], sizes: dict[str, int]) -> None:
        """Take the fitted arrays from a stored state. `sizes` gains the lengths of their axes."""
        for name, layouts in self._state.items():
            self.__dict__[name] = checked_array(state.get(name), name, layouts, sizes)

    def _warn(self) -> None:
        name = type(self).__name__
        if self.n_clusters != "auto" and self.n_clusters_ < self.n_clusters:
            message = f"{name} found only {self.n_clusters_} of {self.n_clusters} clusters."
            warnings.warn(message, ConvergenceWarning, stacklevel=4)
        if not self.converged_:
            message = f"{name} had not converged after max_iter={self.max_iter} iterations."
            warnings.warn(message, ConvergenceWarning, stacklevel=4)


class Predictor(Method):
    """A method that can assign new rows: by default, to the nearest centre."""

    def predict(self, X: Any) -> ndarray:
        """The cluster of each row."""
        check_is_fitted(self)
        rows = self._rows(X, reset=False)
        check_centers(np.asarray(self._centers), rows)
        return self._assign(rows)

    def export_state(self) -> dict[str, Any]:
        """All that `predict` needs, as plain JSON values."""
        check_is_fitted(self)
        return {name: np.asarray(getattr(self, name)).tolist() for name in self._state}

    @classmethod
    def restore_state(cls, state: Any) -> Self:
        """A model that predicts as the exported one did. A malformed state is a ValueError."""
        if not isinstance(state, dict):
            raise unusable("cluster_centers_")
        model, sizes = cls(), dict[str, int]()
        model._restore_arrays(state, sizes)
        model.n_clusters = model.n_clusters_ = sizes["k"]
        model.n_features_in_ = sizes["d"]
        return model

    def _assign(self, rows: Rows) -> ndarray:
        return rows.nearest(self._centers)

    def _fitted_labels(self, rows: Rows, labels: ndarray) -> ndarray:
        # A row midway between two centres goes to the lower number, and the numbers have changed.
        return self._assign(rows)


def finite_rows(X: ndarray, n_jobs: int | None) -> Rows:
    rows = Rows(X, None, n_jobs)
    if not np.vdot(X, X) < 1e305:
        rows.raise_not_finite()
    return rows


def sample_of(n_rows: int, most: int, rng: np.random.Generator) -> ndarray:
    """The numbers of all rows, or of a random `most` of them, in order."""
    return np.arange(n_rows) if n_rows <= most else np.sort(rng.choice(n_rows, most, replace=False))
