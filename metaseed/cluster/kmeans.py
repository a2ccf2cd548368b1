"""The K-means estimator."""

import inspect
import warnings
from functools import cache
from numbers import Integral, Real
from typing import Any, ClassVar, Self, cast

import numpy as np
from numpy import ndarray
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    ClusterMixin,
    TransformerMixin,
)
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils._param_validation import Interval, StrOptions, validate_parameter_constraints
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from metaseed.cluster.choose_k.selection import allowed_counts, choose_k
from metaseed.cluster.fit import mahalanobis
from metaseed.cluster.fit.budget import EFFORTS
from metaseed.cluster.fit.pipeline import Outcome, Stage
from metaseed.cluster.fit.starts import is_array
from metaseed.cluster.streaming import Stream
from metaseed.cluster.validation import as_generator, as_rows, check_cluster_count, is_lazy
from metaseed.engine.rows.dense import Rows


class KMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator):
    """K-means whose centres an optimizer searches for. It stands in for scikit-learn's.

    Parameters
    ----------
    n_clusters : int, "auto" or range
        With "auto" or a range, the number is chosen from the data; see `k_selection_`.
    optimizer : str, Optimizer, pymoo algorithm or None
        What searches the centres. With None there is no search, only Lloyd from `init`.
    effort : {"fast", "balanced", "thorough"}
        The search's amount of work. A seed gives the same result on any number of threads.
    time_limit : float, optional
        Seconds to spend, in place of `effort`.
    metric : {"euclidean", "cosine", "mahalanobis"}
        With "cosine", rows count by direction alone and centres have length 1. A row of zeros
        goes to cluster 0 and has no other effect. With "mahalanobis", the clusters' shape is
        learnt along with them, and the columns' units do not matter.
    covariance : {"pooled", "per_cluster"}
        For "mahalanobis": one shape for all clusters, or a shape each.
    init : {"k-means++", "random"}, array or callable
        First candidates. The result is never worse than they are.
    n_init : "auto" or int
        How many starts `init` supplies.
    max_iter : int
        Most passes of the last K-means stage.
    tol : float, optional
        As in scikit-learn. By default the last stage reaches an exact fixed point up to 10,000
        rows, and above that stops when passes no longer pay.
    verbose : int or "bar"
        Print scikit-learn's log of the passes, or with "bar" show a progress bar on long work.
    random_state : int, RandomState or Generator, optional
    copy_x, algorithm
        Accepted without effect: X is never changed, and the engine chooses how to skip distances.
    n_jobs : int, optional
        Threads; all cores by default.

    Attributes
    ----------
    cluster_centers_, labels_, inertia_, n_iter_
        As in scikit-learn. Clusters are numbered in the order of their first rows.
    n_clusters_ : int
    k_selection_ : KSelection or None
        How the number of clusters was chosen, if it was.
    covariances_ : array of shape (k, d, d), or (k, d) above 100 columns
        Only for "mahalanobis".
    converged_ : bool
        Whether the last stage met its stop rule before `max_iter`.
    history_ : record array with fields seconds and sse
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "n_clusters": [Interval(Integral, 1, None, closed="left"), StrOptions({"auto"}), range],
        "optimizer": "no_validation",
        "effort": [StrOptions(set(EFFORTS))],
        "time_limit": [Interval(Real, 0, np.inf, closed="neither"), None],
        "metric": [StrOptions({"euclidean", "cosine", "mahalanobis"})],
        "covariance": [StrOptions({"pooled", "per_cluster"})],
        "init": [StrOptions({"k-means++", "random"}), callable, "array-like"],
        "n_init": [StrOptions({"auto"}), Interval(Integral, 1, None, closed="left")],
        "max_iter": [Interval(Integral, 1, None, closed="left")],
        "tol": [Interval(Real, 0, None, closed="left"), None],
        "verbose": ["verbose", StrOptions({"bar"})],
        "random_state": ["random_state", np.random.Generator],
        "copy_x": ["boolean"],
        "algorithm": [StrOptions({"lloyd", "elkan"})],
        "n_jobs": [
            Interval(Integral, None, -1, closed="right"),
            Interval(Integral, 1, None, closed="left"),
            None,
        ],
    }

    cluster_centers_: ndarray
    n_clusters_: int
    _stream: Stream
    _metric: Any = None  # fitted Mahalanobis distances

    def __init__(
        self,
        n_clusters: Any = 8,
        *,
        optimizer: Any = "memetic",
        effort: str = "balanced",
        time_limit: float | None = None,
        metric: str = "euclidean",
        covariance: str = "pooled",
        init: Any = "k-means++",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float | None = None,
        verbose: int | str = 0,
        random_state: Any = None,
        copy_x: bool = True,
        algorithm: str = "lloyd",
        n_jobs: int | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.optimizer = optimizer
        self.effort = effort
        self.time_limit = time_limit
        self.metric = metric
        self.covariance = covariance
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.verbose = verbose
        self.random_state = random_state
        self.copy_x = copy_x
        self.algorithm = algorithm
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Find the centres, and each row's cluster."""
        self._validate_params()
        rows = self._rows(X, sample_weight)
        self._keep(self._cluster(self._stage(), rows, as_generator(self.random_state)))
        return self

    def _seeds(self, X: Any, sample_weight: Any) -> ndarray:
        self._validate_params()
        rows, rng = self._rows(X, sample_weight), as_generator(self.random_state)
        if isinstance(self.n_clusters, Integral) and not self._unit_free:
            found = self._stage().seeds(rows, self._counts(rows)[0], rng)
            if found is not None:
                return found
        self._keep(self._cluster(self._stage(), rows, rng))
        return self.cluster_centers_

    def _takes_batches(self) -> bool:
        if not isinstance(self.n_clusters, Integral) or self._unit_free:
            raise AttributeError(
                "partial_fit needs a fixed k, and another metric than Mahalanobis."
            )
        return True

    @available_if(lambda self: self._takes_batches())
    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Take in one more batch. Clusters keep their numbers; the first batch needs k rows.

        `labels_` and `inertia_` concern this batch. After `fit`, it goes on from that result.
        """
        self._validate_params()
        if not self.__sklearn_is_fitted__():
            rows, rng = self._rows(X, sample_weight), as_generator(self.random_state)
            self._keep(self._cluster(self._stage(), rows, rng))
            self._stream.begin_with(rows, self._stage(), rng)
        elif self.n_clusters != self.n_clusters_ or not hasattr(self, "_stream"):
            raise ValueError("partial_fit can only go on from a fit with the same n_clusters.")
        else:
            rows = self._new_rows(X, sample_weight)
            batch = self._stream.add(rows, self.cluster_centers_, self._stage(), self.random_state)
            self.cluster_centers_, self.labels_ = batch.centers, batch.labels
            self.inertia_ = batch.sse
        return self

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> ndarray:
        """Fit, and return the cluster of each row."""
        return self.fit(X, sample_weight=sample_weight).labels_

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> ndarray:
        """Fit, and return the distance from each row to each centre."""
        return self.fit(X, sample_weight=sample_weight).transform(X)

    def predict(self, X: Any) -> ndarray:
        """The cluster of each row."""
        return self._nearest(self._new_rows(X))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the SSE of the rows about their nearest centres."""
        return -self._sse(self._new_rows(X, sample_weight))

    def transform(self, X: Any) -> ndarray:
        """The distance from each row to each centre; by "cosine", 1 minus the cosine."""
        rows = self._new_rows(X)
        return (
            self._metric.distances(rows) if self._metric else rows.distances(self.cluster_centers_)
        )

    @property
    def covariances_(self) -> ndarray:
        if self._metric is None:
            raise AttributeError("covariances_ exists after a fit with metric='mahalanobis'.")
        each = self._metric.ellipsoids.covariances()
        return each.repeat(self.n_clusters_ // len(each), axis=0)

    def _nearest(self, rows: Rows, centers: ndarray | None = None) -> ndarray:
        if self._metric:
            return self._metric.nearest(rows)
        return rows.nearest(self.cluster_centers_ if centers is None else centers)

    def _sse(self, rows: Rows) -> float:
        return self._metric.sse(rows) if self._metric else rows.sse(self.cluster_centers_)

    def _validate_params(self) -> None:
        # Checking every default again would take a fifth of a small fit.
        defaults = _defaults(cast(Any, type(self)))
        given = {name: v for name in defaults if (v := getattr(self, name)) is not defaults[name]}
        validate_parameter_constraints(self._parameter_constraints, given, type(self).__name__)
        if is_array(self.init) and self.n_init not in ("auto", 1):
            message = (
                "Explicit initial center position passed: performing only one init in "
                f"{type(self).__name__} instead of n_init={self.n_init}."
            )
            warnings.warn(message, RuntimeWarning, stacklevel=3)
        if self.algorithm == "elkan" and np.array_equal(self.n_clusters, 1):
            message = "algorithm='elkan' doesn't make sense for a single cluster; it is ignored."
            warnings.warn(message, RuntimeWarning, stacklevel=3)

    def _stage(self) -> Stage:
        return Stage(
            self.optimizer,
            self.effort,
            self.time_limit,
            self.init,
            self.n_init,
            self.max_iter,
            self.tol,
            self.verbose,
        )

    @property
    def _unit_free(self) -> bool:
        return self.metric == "mahalanobis"

    def _rows(self, X: Any, sample_weight: Any) -> Rows:
        rows = as_rows(X, sample_weight, self.n_jobs, self, metric=self.metric)
        if self._unit_free and rows.sketched:
            raise ValueError("metric='mahalanobis' does not take wide sparse data; try 'cosine'.")
        return rows

    def _counts(self, rows: Rows) -> range:
        """The numbers of clusters to choose from."""
        if isinstance(self.n_clusters, Integral):
            check_cluster_count(self.n_clusters, rows)
            return range(int(self.n_clusters), int(self.n_clusters) + 1)
        if is_array(self.init):
            raise ValueError(f"An array as init fixes k, so n_clusters={self.n_clusters!r} cannot.")
        return allowed_counts(self.n_clusters, rows.n_rows)

    def _cluster(self, stage: Stage, rows: Rows, rng: np.random.Generator) -> Outcome:
        counts = self._counts(rows)
        k, self.k_selection_, self._metric = counts[0], None, None
        if not isinstance(self.n_clusters, Integral):
            self.k_selection_ = selection = choose_k(rows, counts, rng, self._unit_free)
            k = selection.k
            if selection.at_edge or (k > 1 and not selection.separated):
                warnings.warn(str(selection), UserWarning, stacklevel=3)
        if not self._unit_free:
            return stage.run(rows, k, rng)
        outcome, self._metric = mahalanobis.fit(stage, rows, k, self.covariance == "pooled", rng)
        return outcome

    def _keep(self, outcome: Outcome) -> None:
        solution, self.history_ = outcome
        self.cluster_centers_, self.labels_ = solution.centers, solution.labels
        self.inertia_, self.n_iter_ = solution.sse, solution.n_iter
        self.converged_, self._stream = solution.converged, Stream(solution)
        self.n_clusters_ = self._n_features_out = len(solution.centers)
        if (found := np.count_nonzero(solution.mass)) < self.n_clusters_:
            warnings.warn(
                f"Number of distinct clusters ({found}) found smaller than n_clusters "
                f"({self.n_clusters_}). Possibly due to duplicate points in X.",
                ConvergenceWarning,
                stacklevel=3,
            )

    def _new_rows(self, X: Any, sample_weight: Any = None) -> Rows:
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)  # raises; too slow to ask on every call
        return as_rows(X, sample_weight, self.n_jobs, self, reset=False, metric=self.metric)

    def __getstate__(self) -> dict[str, Any]:
        # After a fit on Dask, `labels_` and the like would take the whole input along.
        return {name: v for name, v in super().__getstate__().items() if not is_lazy(v)}

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "cluster_centers_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        tags.input_tags.sparse = True
        return tags


def seed_centers(
    X: Any, n_clusters: int, random_state: Any = None, *, sample_weight: Any = None, **options: Any
) -> ndarray:
    """Search for centres, as an `init` for scikit-learn's KMeans or as a codebook.

    `options` are those of `metaseed.KMeans`, such as `optimizer` and `effort`. For many clusters
    among wide rows, it leaves out the exact passes with which a fit ends.

    Examples
    --------
    >>> import sklearn.cluster
    >>> model = sklearn.cluster.KMeans(8, init=seed_centers, n_init=1)
    """
    return KMeans(n_clusters, random_state=random_state, **options)._seeds(X, sample_weight)


@cache
def _defaults(estimator: Any) -> dict[str, Any]:
    parameters = inspect.signature(estimator).parameters
    return {name: parameters[name].default for name in estimator._get_param_names()}
