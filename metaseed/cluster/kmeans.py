"""The K-means estimator."""

import warnings
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any, ClassVar, Self, cast

import numpy as np
from numpy import ndarray
from sklearn.base import (
    ClassNamePrefixFeaturesOutMixin,
    ClusterMixin,
    TransformerMixin,
)
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from metaseed._random import as_generator
from metaseed._sklearn import Interval, StrOptions, validate_parameter_constraints
from metaseed.cluster.choose_k.selection import allowed_counts, choose_k
from metaseed.cluster.estimator import Estimator, all_or_nothing, defaults_of, twin
from metaseed.cluster.fit.budget import EFFORTS, Budget
from metaseed.cluster.fit.pipeline import Fit, Pipeline, Settings
from metaseed.cluster.fit.starts import is_array
from metaseed.cluster.limits import PARAMETER_CONSTRAINTS, Constraints
from metaseed.cluster.onnx.export import OnnxExport
from metaseed.cluster.streaming import Stream, first_budget
from metaseed.cluster.validation import (
    as_rows,
    check_cluster_count,
    check_same_columns,
    is_lazy,
    is_lazy_frame,
)
from metaseed.engine.geometry.euclidean import Geometry
from metaseed.engine.geometry.limited import Limited
from metaseed.engine.geometry.mahalanobis import Mahalanobis
from metaseed.engine.geometry.observed import Observed
from metaseed.engine.geometry.spherical import Spherical
from metaseed.engine.rows.dense import Rows

_CHOOSING_K = 0.6  # the most of a time limit that the choice of k takes


class KMeans(
    ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, OnnxExport, Estimator
):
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
    missing : {"error", "ignore"}
        With "ignore", a NaN cell counts for nothing in distances, centres and the SSE, and a row
        with no other cell gets the label -1. For dense rows and the Euclidean metric.
    size_min, size_max : number, or one for each cluster, optional
        Limits on the clusters' rows or, where rows have weights, on their weight. Clusters whose
        limits differ keep their numbers.
    equal_sizes : bool
        Sizes differ by one at most; with weights, by the heaviest row at most.
    fixed_centers : array of shape (m, d), optional
        The first m centres, which do not move.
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
    prices_ : array of shape (k,)
        Only with limits or fixed centres: what `predict` adds to each squared distance.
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
        "missing": [StrOptions({"error", "ignore"})],
        **PARAMETER_CONSTRAINTS,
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
    _geometry: Geometry | None = None  # as fitted

    def __init__(
        self,
        n_clusters: Any = 8,
        *,
        optimizer: Any = "memetic",
        effort: str = "balanced",
        time_limit: float | None = None,
        metric: str = "euclidean",
        covariance: str = "pooled",
        missing: str = "error",
        size_min: Any = None,
        size_max: Any = None,
        equal_sizes: bool = False,
        fixed_centers: Any = None,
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
        self.missing = missing
        self.size_min = size_min
        self.size_max = size_max
        self.equal_sizes = equal_sizes
        self.fixed_centers = fixed_centers
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.verbose = verbose
        self.random_state = random_state
        self.copy_x = copy_x
        self.algorithm = algorithm
        self.n_jobs = n_jobs

    @all_or_nothing
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Find the centres, and each row's cluster."""
        budget, rows, rng = self._begin(X, sample_weight)
        self._keep(self._pipeline(rows, budget, rng).fit())
        if is_lazy_frame(X):
            self.labels_ = self.predict(X)
        return self

    def _takes_batches(self) -> bool:
        if not isinstance(self.n_clusters, Integral) or self._unfitted_geometry().adaptive:
            raise AttributeError(
                "partial_fit needs a fixed k, and another metric than Mahalanobis."
            )
        if Constraints.of(self).given:
            raise AttributeError("partial_fit is not offered with size limits or fixed_centers.")
        return True

    @available_if(lambda self: self._takes_batches())
    @all_or_nothing
    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Take in one more batch. Clusters keep their numbers; the first batch needs k rows.

        `labels_` and `inertia_` concern this batch. After `fit`, it goes on from that result.
        """
        if self.__sklearn_is_fitted__():
            self._add_batch(X, sample_weight)
        else:
            budget, rows, rng = self._begin(X, sample_weight)
            budget = first_budget(budget)
            self._keep(self._pipeline(rows, budget.share(0.9), rng).fit())
            if self._relocates():
                self._stream = self._stream.remembering(rows, self._fitted_geometry(), budget, rng)
        if is_lazy_frame(X):
            self.labels_ = self.predict(X)
        return self

    def _add_batch(self, X: Any, sample_weight: Any) -> None:
        self._validate_params()
        fitted = self._fitted_geometry()
        alike = fitted.spherical == (self.metric == "cosine") and not (
            fitted.adaptive or fitted.constrained
        )
        if not (alike and hasattr(self, "_stream")) or self.n_clusters != self.n_clusters_:
            raise ValueError(
                "partial_fit can only go on from a fit with the same n_clusters and metric, "
                "and without size limits. To start from other centres, pass them as init."
            )
        budget, rows = Budget.of(self.effort, self.time_limit), self._new_rows(X, sample_weight)
        centers = np.asarray(self.cluster_centers_)
        centers = centers if centers.dtype == np.float32 else centers.astype(float, copy=False)
        stream, geometry = self._stream.at(centers, fitted)
        optimizer = self.optimizer if self._relocates() else None
        given: Any = rows, centers, geometry, optimizer, budget, self.random_state
        self._stream, batch, self._geometry = stream.add(*given)
        self.cluster_centers_, self.labels_, self.inertia_ = batch.centers, batch.labels, batch.sse

    def _relocates(self) -> bool:
        """Whether a stream's centres are searched for, and are not just running means."""
        return self.optimizer is not None

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> ndarray:
        """Fit, and return the cluster of each row."""
        return self.fit(X, sample_weight=sample_weight).labels_

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> ndarray:
        """Fit, and return the distance from each row to each centre."""
        return self.fit(X, sample_weight=sample_weight).transform(X)

    def predict(self, X: Any) -> ndarray:
        """The cluster of each row."""
        return self._per_row(X, lambda model, rows: model._nearest(rows))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the SSE of the rows about their nearest centres."""
        return -self._sse(self._new_rows(X, sample_weight))

    def transform(self, X: Any) -> ndarray:
        """The distance from each row to each centre; by "cosine", 1 minus the cosine."""
        return self._per_row(X, lambda model, rows: model._distances(rows))

    @property
    def covariances_(self) -> ndarray:
        if not isinstance(self._geometry, Mahalanobis):
            raise AttributeError("covariances_ exists after a fit with metric='mahalanobis'.")
        return self._geometry.covariances()

    @property
    def prices_(self) -> ndarray:
        if not isinstance(self._geometry, Limited):
            raise AttributeError("prices_ exists after a fit with size limits or fixed_centers.")
        return self._geometry.prices

    def _per_row(self, X: Any, function: Callable[[Any, Rows], Any]) -> Any:
        """What `function` makes of this model and the rows. A Dask frame keeps its index."""
        if not is_lazy_frame(X):
            return function(self, self._new_rows(X))
        from metaseed.cluster.distributed import by_partition

        check_is_fitted(self)
        model = twin(self)
        model.n_jobs = 1  # Dask runs the threads
        for name in [name for name, value in vars(model).items() if is_lazy(value)]:
            delattr(model, name)
        return by_partition(X, lambda part: function(model, model._new_rows(part)))

    def _nearest(self, rows: Rows) -> ndarray:
        return self._fitted_geometry().nearest(rows, self.cluster_centers_)

    def _distances(self, rows: Rows) -> ndarray:
        return self._fitted_geometry().distances(rows, self.cluster_centers_)

    def _sse(self, rows: Rows) -> float:
        return self._fitted_geometry().sse(rows, self.cluster_centers_)

    def _validate_params(self) -> None:
        # Checking every default again would take a fifth of a small fit.
        defaults = defaults_of(cast(Any, type(self)))
        given = {name: v for name in defaults if (v := getattr(self, name)) is not defaults[name]}
        validate_parameter_constraints(self._parameter_constraints, given, type(self).__name__)
        if is_array(self.init) and self.n_init not in ("auto", 1):
            message = (
                "Explicit initial center position passed: performing only one init in "
                f"{type(self).__name__} instead of n_init={self.n_init}."
            )
            warnings.warn(message, RuntimeWarning, stacklevel=5)
        if self.algorithm == "elkan" and np.array_equal(self.n_clusters, 1):
            message = "algorithm='elkan' doesn't make sense for a single cluster; it is ignored."
            warnings.warn(message, RuntimeWarning, stacklevel=5)

    def _begin(self, X: Any, sample_weight: Any) -> tuple[Budget, Rows, np.random.Generator]:
        """Start the clock, and check the parameters and the data."""
        self._validate_params()
        budget = Budget.of(self.effort, self.time_limit)
        rows = as_rows(X, sample_weight, self.n_jobs, self, geometry=self._unfitted_geometry())
        for name in "init", "fixed_centers":
            check_same_columns(self, name)
        return budget, rows, as_generator(self.random_state)

    def _settings(self) -> Settings:
        return Settings(
            self.optimizer, self.init, self.n_init, self.max_iter, self.tol, self.verbose
        )

    def _unfitted_geometry(self) -> Geometry:
        return Limited(self._metric()) if Constraints.of(self).given else self._metric()

    def _metric(self) -> Geometry:
        if self.metric == "mahalanobis":
            return Mahalanobis(pooled=self.covariance == "pooled")
        if self.metric == "cosine":
            return Spherical()
        return Observed() if self.missing == "ignore" else Geometry()

    def _fitted_geometry(self) -> Geometry:
        geometry = self._geometry or self._unfitted_geometry()  # users may set the centres by hand
        # New rows may miss cells, though the fitted ones did not.
        return Observed() if self.missing == "ignore" and type(geometry) is Geometry else geometry

    def _counts(self, rows: Rows) -> range:
        """The numbers of clusters to choose from."""
        if isinstance(geometry := self._unfitted_geometry(), Limited):
            return Constraints.of(self).counts(geometry, rows, self._wanted(rows), self.n_clusters)
        return self._wanted(rows)

    def _wanted(self, rows: Rows) -> range:
        if isinstance(self.n_clusters, Integral):
            check_cluster_count(self.n_clusters, rows)
            return range(int(self.n_clusters), int(self.n_clusters) + 1)
        if is_array(self.init):
            raise ValueError(f"An array as init fixes k, so n_clusters={self.n_clusters!r} cannot.")
        return allowed_counts(self.n_clusters, rows.n_rows, rows.weights)

    def _pipeline(self, rows: Rows, budget: Budget, rng: np.random.Generator) -> Pipeline:
        """For the k that was given, or else is chosen here."""
        counts, geometry = self._counts(rows), self._unfitted_geometry()
        k, self.k_selection_ = counts[0], None
        if not (isinstance(self.n_clusters, Integral) or (geometry.constrained and not counts[1:])):
            selection = choose_k(
                rows, counts, unit_free=geometry.adaptive, budget=budget.share(_CHOOSING_K)
            )
            self.k_selection_ = selection
            k = selection.k
            if selection.at_edge or (k > 1 and not selection.separated):
                warnings.warn(str(selection), UserWarning, stacklevel=4)
        if isinstance(geometry, Limited):
            geometry = Constraints.of(self).applied(geometry, rows, k)
        return Pipeline(rows, k, geometry, self._settings(), budget, rng)

    def _keep(self, fit: Fit) -> None:
        solution, self._geometry, self.history_ = fit
        self.cluster_centers_, self.labels_ = solution.centers, solution.labels
        self.inertia_, self.n_iter_ = solution.sse, solution.n_iter
        self.converged_, self._stream = solution.converged, Stream.after(solution)
        self.n_clusters_ = self._n_features_out = len(solution.centers)
        if (
            found := np.count_nonzero(solution.mass)
        ) < self.n_clusters_ and self.fixed_centers is None:
            warnings.warn(
                f"Number of distinct clusters ({found}) found smaller than n_clusters "
                f"({self.n_clusters_}). Possibly due to duplicate points in X.",
                ConvergenceWarning,
                stacklevel=4,
            )

    def _renumber(self, order: ndarray) -> None:
        """After `fit`, give cluster `order[i]` the number i, in all but `labels_`."""
        self.cluster_centers_ = self.cluster_centers_[order]
        self._geometry = self._fitted_geometry().reordered(order)
        self._stream = self._stream.reordered(order, self._stream.means[order])

    def _new_rows(self, X: Any, sample_weight: Any = None) -> Rows:
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)  # raises; too slow to ask on every call
        return as_rows(X, sample_weight, self.n_jobs, self, False, self._fitted_geometry())

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "cluster_centers_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = isinstance(self._metric(), Observed)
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
    model = KMeans(n_clusters, random_state=random_state, **options)
    budget, rows, rng = model._begin(X, sample_weight)
    return model._pipeline(rows, budget, rng).centers()
