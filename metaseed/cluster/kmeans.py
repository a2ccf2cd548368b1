"""The K-means estimator."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from numbers import Integral, Real
from typing import Any, ClassVar, Self, cast

import numpy as np
from numpy import ndarray
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, validate_data

from metaseed._random import as_generator
from metaseed._sklearn import Interval, StrOptions, validate_parameter_constraints
from metaseed.cluster.choose_k.selection import allowed_counts, choose_k
from metaseed.cluster.estimator import Clusterer, all_or_nothing, defaults_of, shallow_copy
from metaseed.cluster.fit.budget import EFFORTS, Budget
from metaseed.cluster.fit.pipeline import Fit, Pipeline, Settings
from metaseed.cluster.fit.starts import is_array
from metaseed.cluster.limits import PARAMETER_CONSTRAINTS, Constraints
from metaseed.cluster.model import FittedModel
from metaseed.cluster.onnx.export import OnnxExport
from metaseed.cluster.outliers.model import OutlierModel
from metaseed.cluster.streaming import BatchSearch, Stream, first_budget
from metaseed.cluster.validation import as_rows, check_cluster_count, is_lazy, is_lazy_frame
from metaseed.engine.geometry.euclidean import Geometry
from metaseed.engine.geometry.limited import Limited
from metaseed.engine.geometry.mahalanobis import Mahalanobis
from metaseed.engine.geometry.observed import Observed
from metaseed.engine.geometry.spherical import Spherical
from metaseed.engine.rows.blocks import frozen
from metaseed.engine.rows.dense import Rows

_CHOOSING_K = 0.6  # the largest share of a time limit that the choice of k takes
_LATER_BATCH = 0.8  # the share for a later batch's search
_FIRST_BATCH = 0.9  # the share for a first batch's fit; its micro-clusters take the rest
COUNT = Interval(Integral, 1, None, closed="left")


class KMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, OnnxExport, Clusterer):
    """K-means whose centres an optimizer searches for. It can replace scikit-learn's.

    The default optimizer is a memetic algorithm: a genetic algorithm whose candidates are improved
    by local search, with Lloyd's [1]_ and Hartigan's [2]_ moves and by relocating centres. It
    runs on a reduction of the data. Lloyd's algorithm on all rows then finishes.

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
        goes to cluster 0 and has no other effect. With "mahalanobis", covariances are
        estimated along with the centres, and the columns' units do not matter.
    covariance : {"pooled", "per_cluster"}
        For "mahalanobis": one covariance for all clusters, or one each.
    missing : {"error", "ignore"}
        With "ignore", distances, centres and the SSE use only the values that are not NaN [3]_.
        A row without any gets the label -1. For dense rows and the Euclidean metric.
    size_min, size_max : number, or one for each cluster, optional
        Limits on the clusters' rows or, where rows have weights, on their total weight [4]_.
        Clusters whose limits differ keep their numbers.
    equal_sizes : bool
        Sizes differ by one at most; with weights, by the heaviest row at most.
    fixed_centers : array of shape (m, d), optional
        The first m centres, which do not move.
    init : {"k-means++", "random"}, array or callable
        First candidates. The result is never worse than they are.
    n_init : "auto" or int
        How many starts `init` supplies.
    max_iter : int
        The most iterations of the final Lloyd stage.
    tol : float, optional
        As in scikit-learn. By default the final stage reaches an exact fixed point up to 10,000
        rows, and above that stops once an iteration barely lowers the SSE.
    verbose : int or "bar"
        Print scikit-learn's log of the iterations, or with "bar" show a progress bar on long fits.
    random_state : int, RandomState or Generator, optional
    copy_x, algorithm
        Accepted without effect: X is never changed, and the engine chooses how to skip distances.
    n_jobs : int, optional
        Threads; all cores by default.

    Attributes
    ----------
    cluster_centers_, labels_, inertia_, n_iter_
        As in scikit-learn. Clusters are numbered in the order of their first rows. To change
        the centres, see `renumbered` and `from_centers`.
    n_clusters_ : int
    k_selection_ : KSelection or None
        How the number of clusters was chosen, if it was.
    covariances_ : array of shape (k, d, d), or (k, d) above 100 columns
        Only for "mahalanobis".
    prices_ : array of shape (k,)
        Only with limits or fixed centres: the dual variables, added to the squared distances.
    converged_ : bool
        Whether the final stage met its stopping rule before `max_iter`.
    history_ : record array with fields seconds and sse
    model_ : FittedModel
        The centres and all that was fitted with them, as one value. Its fields may change.

    References
    ----------
    .. [1] S. Lloyd, "Least squares quantization in PCM", 1982.
    .. [2] J. Hartigan and M. Wong, "A K-means clustering algorithm", 1979.
    .. [3] J. Chi, E. Chi and R. Baraniuk, "k-POD: a method for k-means clustering of missing
       data", 2016.
    .. [4] P. Bradley, K. Bennett and A. Demiriz, "Constrained K-means clustering", 2000.

    Examples
    --------
    >>> from metaseed import KMeans
    >>> X = [[10, 0], [10, 2], [1, 0], [1, 2]]
    >>> model = KMeans(2, random_state=0).fit(X)
    >>> model.labels_.tolist(), model.cluster_centers_.tolist(), model.inertia_
    ([0, 0, 1, 1], [[10.0, 1.0], [1.0, 1.0]], 4.0)
    >>> model.renumbered([1, 0]).predict([[0, 0], [12, 3]]).tolist()
    [0, 1]
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "n_clusters": [COUNT, StrOptions({"auto"}), range],
        "optimizer": "no_validation",
        "effort": [StrOptions(set(EFFORTS))],
        "time_limit": [Interval(Real, 0, np.inf, closed="neither"), None],
        "metric": [StrOptions({"euclidean", "cosine", "mahalanobis"})],
        "covariance": [StrOptions({"pooled", "per_cluster"})],
        "missing": [StrOptions({"error", "ignore"})],
        **PARAMETER_CONSTRAINTS,
        "init": [StrOptions({"k-means++", "random"}), callable, "array-like"],
        "n_init": [StrOptions({"auto"}), COUNT],
        "max_iter": [COUNT],
        "tol": [Interval(Real, 0, None, closed="left"), None],
        "verbose": ["verbose", StrOptions({"bar"})],
        "random_state": ["random_state", np.random.Generator],
        "copy_x": ["boolean"],
        "algorithm": [StrOptions({"lloyd", "elkan"})],
        "n_jobs": [Interval(Integral, None, -1, closed="right"), COUNT, None],
    }

    _fitted: FittedModel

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

    @classmethod
    def from_centers(cls, centers: ArrayLike, *, metric: str = "euclidean") -> Self:
        """A fitted model with a copy of these centres, of shape (k, d). It has no `labels_`.

        `metric` is "euclidean" or "cosine". A data frame of centres also names the features.
        """
        if metric not in ("euclidean", "cosine"):
            raise ValueError(f"Centres alone define 'euclidean' or 'cosine', not {metric=}.")
        model = cls() if metric == "euclidean" else cls().set_params(metric=metric)
        options = {"dtype": [np.float64, np.float32], "order": "C", "ensure_all_finite": False}
        model.cluster_centers_ = validate_data(model, centers, copy=True, **options)
        model.n_clusters, model.k_selection_ = model.n_clusters_, None
        return model

    @all_or_nothing
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Find the centres, and each row's cluster."""
        budget, rows, rng = self._begin(X, sample_weight)
        self._set_fit(self._pipeline(rows, budget, rng).fit())
        if is_lazy_frame(X):
            self.labels_ = self.predict(X)
        return self

    def _takes_batches(self) -> bool:
        if not isinstance(self.n_clusters, Integral) or self.metric == "mahalanobis":
            raise AttributeError("partial_fit needs a fixed k and a metric other than Mahalanobis.")
        if Constraints.of(self).given:
            raise AttributeError("partial_fit is not offered with size limits or fixed_centers.")
        return True

    @available_if(lambda self: self._takes_batches())
    @all_or_nothing
    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Take in one more batch. Clusters keep their numbers; the first batch needs k rows.

        `labels_` and `inertia_` concern this batch. After `fit`, it continues from that result.
        A later batch whose weights are all zero is labelled, and has no other effect.
        """
        if self.__sklearn_is_fitted__():
            self._add_batch(X, sample_weight)
        else:
            budget, rows, rng = self._begin(X, sample_weight)
            budget = first_budget(budget)
            self._set_fit(self._pipeline(rows, budget.share(_FIRST_BATCH), rng).fit())
            if self._relocates() and (stream := self._fitted.stream):
                search = BatchSearch(None, budget, rng)
                stream = stream.with_micro_clusters(rows, self.model_.geometry, search)
                self._fitted = replace(self._fitted, stream=stream)
        if is_lazy_frame(X):
            self.labels_ = self.predict(X)
        return self

    def _add_batch(self, X: Any, sample_weight: Any) -> None:
        self._validate_params()
        model = self.model_
        is_alike = model.geometry.spherical == (self.metric == "cosine")
        if model.stream is None or not is_alike or self.n_clusters != self.n_clusters_:
            raise ValueError(
                "partial_fit needs the clusters' weights from a fit with the same n_clusters and "
                "metric, and without size limits; centres from from_centers or a model file have "
                "none. To start from given centres, pass them as init to a new model."
            )
        budget = Budget.of(self.effort, self.time_limit)
        rows = self._new_rows(X, sample_weight, allow_zero_weights=True)
        if sample_weight is not None and rows.weight_range()[1] == 0:
            self.labels_, self.inertia_ = model.labels(rows), 0.0
            return
        stream, geometry = model.stream.aligned_to(model.centers, model.geometry)
        rng = as_generator(self.random_state if stream.seed is None else stream.seed)
        optimizer = self.optimizer if self._relocates() else None
        search = BatchSearch(optimizer, budget.share(_LATER_BATCH), rng)
        stream, batch, geometry = stream.add(rows, model.centers, geometry, search)
        self._set_model(FittedModel(batch.centers, geometry, stream=stream))
        self.labels_, self.inertia_ = batch.labels, batch.sse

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
        return self._per_row(X, FittedModel.labels)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the SSE of the rows about their nearest centres."""
        return -self.model_.sse(self._new_rows(X, sample_weight))

    def transform(self, X: Any) -> ndarray:
        """The distance from each row to each centre; by "cosine", 1 minus the cosine."""
        return self._per_row(X, FittedModel.distances)

    @property
    def model_(self) -> FittedModel:
        if not hasattr(self, "_fitted"):
            check_is_fitted(self)  # raises; too slow to ask on every call
        if self.missing == "ignore" and type(self._fitted.geometry) is Geometry:
            # New rows may have missing values, though the fitted ones had none.
            return replace(self._fitted, geometry=Observed())
        return self._fitted

    @property
    def cluster_centers_(self) -> ndarray:
        return self.model_.public_centers

    @cluster_centers_.setter
    def cluster_centers_(self, centers: ArrayLike) -> None:
        if self.__sklearn_is_fitted__():
            self._set_model(self._fitted.with_centers(centers))
        else:
            self._set_model(FittedModel.from_centers(centers, self._unfitted_geometry()))

    @property
    def covariances_(self) -> ndarray:
        if not isinstance(geometry := self.model_.geometry, Mahalanobis):
            raise AttributeError("covariances_ exists after a fit with metric='mahalanobis'.")
        return geometry.covariances()

    @property
    def prices_(self) -> ndarray:
        if not isinstance(geometry := self.model_.geometry, Limited):
            raise AttributeError("prices_ exists after a fit with size limits or fixed_centers.")
        return frozen(geometry.prices)

    def _per_row(self, X: Any, function: Callable[[FittedModel, Rows], Any]) -> Any:
        """`function` of the fitted model and the rows. A Dask frame keeps its index."""
        model = self.model_
        if not is_lazy_frame(X):
            return function(model, as_rows(X, None, self.n_jobs, self, False, model.geometry))
        from metaseed.cluster.distributed import by_partition

        remote = shallow_copy(self)
        remote.n_jobs = 1  # Dask runs the threads
        for name in [name for name, value in vars(remote).items() if is_lazy(value)]:
            delattr(remote, name)
        return by_partition(X, lambda part: function(remote.model_, remote._new_rows(part)))

    def _validate_params(self) -> None:
        # Checking every default again would take a fifth of a small fit.
        defaults = defaults_of(cast(Any, type(self)))
        args = {name: v for name in defaults if (v := getattr(self, name)) is not defaults[name]}
        validate_parameter_constraints(self._parameter_constraints, args, type(self).__name__)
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
        # Centres are read by position, so a frame of them must not order X's columns otherwise.
        names = list(getattr(self, "feature_names_in_", ()))
        for name in "init", "fixed_centers":
            own = list(getattr(getattr(self, name), "columns", ()))
            if own != names and set(own) & set(names):
                raise ValueError(f"{name} has the columns {own}, but X has {names}, in that order.")
        return budget, rows, as_generator(self.random_state)

    def _settings(self) -> Settings:
        return Settings(*(getattr(self, name) for name in Settings._fields))

    def _unfitted_geometry(self) -> Geometry:
        return Limited(self._metric()) if Constraints.of(self).given else self._metric()

    def _metric(self) -> Geometry:
        if self.metric == "mahalanobis":
            return Mahalanobis(pooled=self.covariance == "pooled")
        if self.metric == "cosine":
            return Spherical()
        return Observed() if self.missing == "ignore" else Geometry()

    def _counts(self, rows: Rows) -> range:
        """The numbers of clusters to choose from."""
        if isinstance(self.n_clusters, Integral):
            check_cluster_count(self.n_clusters, rows)
            counts = range(int(self.n_clusters), int(self.n_clusters) + 1)
        elif is_array(self.init):
            raise ValueError(f"An array as init fixes k, so n_clusters={self.n_clusters!r} cannot.")
        else:
            counts = allowed_counts(self.n_clusters, rows.n_rows, rows.weights)
        if isinstance(geometry := self._unfitted_geometry(), Limited):
            return Constraints.of(self).counts(geometry, rows, counts, self.n_clusters)
        return counts

    def _pipeline(self, rows: Rows, budget: Budget, rng: np.random.Generator) -> Pipeline:
        """The fit for the given k, or for the one that is chosen here."""
        counts, geometry = self._counts(rows), self._unfitted_geometry()
        k, self.k_selection_ = counts[0], None
        if not (isinstance(self.n_clusters, Integral) or (geometry.constrained and not counts[1:])):
            selection = choose_k(rows, counts, geometry.adaptive, budget.share(_CHOOSING_K))
            k, self.k_selection_ = selection.k, selection
            if selection.at_edge or (k > 1 and not selection.separated):
                warnings.warn(str(selection), UserWarning, stacklevel=4)
        if isinstance(geometry, Limited):
            geometry = Constraints.of(self).applied(geometry, rows, k)
        return Pipeline(rows, k, geometry, self._settings(), budget, rng)

    def _set_fit(self, fit: Fit, outliers: OutlierModel | None = None) -> None:
        solution, geometry, self.history_ = fit
        can_stream = outliers is None and not (geometry.adaptive or geometry.constrained)
        stream = Stream.from_solution(solution) if can_stream else None
        self._set_model(FittedModel(solution.centers, geometry, outliers, stream))
        self.labels_, self.inertia_ = solution.labels, solution.sse
        self.n_iter_, self.converged_ = solution.n_iter, solution.converged
        found = np.count_nonzero(solution.mass)
        if found < self.n_clusters_ and not geometry.constrained:  # limits may empty a cluster
            warnings.warn(
                f"Number of distinct clusters ({found}) found smaller than n_clusters "
                f"({self.n_clusters_}). Possibly due to duplicate points in X.",
                ConvergenceWarning,
                stacklevel=4,
            )

    def _set_model(self, model: FittedModel) -> None:
        self._fitted = model
        self._fitted = self.model_  # so that later calls need not adjust its geometry again
        self.n_clusters_ = self._n_features_out = len(model.centers)

    def _renumber(self, order: ndarray) -> None:
        """The parameters that have an entry for each cluster follow too, for the next fit."""
        model = self._fitted
        self._set_model(model.renumbered(order))
        for name in "size_min", "size_max", "init", "fixed_centers":
            value = getattr(self, name)
            entries = model.fixed_order(order) if name == "fixed_centers" else order
            if np.ndim(value) and len(value) == len(entries):
                setattr(self, name, _taken(value, entries))

    def _new_rows(self, X: Any, sample_weight: Any = None, **options: bool) -> Rows:
        return as_rows(X, sample_weight, self.n_jobs, self, False, self.model_.geometry, **options)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fitted")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = isinstance(self._metric(), Observed)
        return tags


def _taken(value: Any, entries: ndarray) -> Any:
    """These entries of a parameter. A list stays a list, and a pandas frame a frame."""
    if isinstance(value, list | tuple | range):
        return [value[entry] for entry in entries]
    return getattr(value, "iloc", value)[entries]


def seed_centers(
    X: Any, n_clusters: int, random_state: Any = None, *, sample_weight: Any = None, **options: Any
) -> ndarray:
    """Search for centres, as an `init` for scikit-learn's KMeans or as a codebook.

    `options` are those of `metaseed.KMeans`, such as `optimizer` and `effort`. For many clusters
    among wide rows, it leaves out the exact iterations with which a fit ends.

    Examples
    --------
    >>> import sklearn.cluster
    >>> model = sklearn.cluster.KMeans(8, init=seed_centers, n_init=1)
    """
    model = KMeans(n_clusters, random_state=random_state, **options)
    budget, rows, rng = model._begin(X, sample_weight)
    return model._pipeline(rows, budget, rng).centers()
