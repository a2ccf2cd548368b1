"""K-means that sets outliers aside."""

from dataclasses import replace
from numbers import Real
from typing import Any, ClassVar, NamedTuple, Self

from numpy import ndarray

from metaseed._memory import require_memory
from metaseed._sklearn import Interval
from metaseed.cluster.estimator import all_or_nothing
from metaseed.cluster.fit.pipeline import Fit, Pipeline
from metaseed.cluster.kmeans import KMeans
from metaseed.cluster.model import FittedModel
from metaseed.cluster.outliers.model import OutlierModel, restricted
from metaseed.cluster.outliers.prefilter import prefilter
from metaseed.cluster.validation import is_lazy_frame
from metaseed.engine.reduce.sample import size_for
from metaseed.engine.rows.dense import Rows

# Shares of the time left: for the outlier pre-filter, then the inliers' fit. Scoring has the rest.
_PREFILTER, _CLUSTERING = 0.25, 0.5
# A second search can gain no more than the rows that rejoin have added to the SSE. It runs if they
# raise that by this factor.
_REJOINED = 1.01


class Detection(NamedTuple):
    """For each row: its cluster, whether it is an outlier, and its outlier score."""

    labels: ndarray
    outliers: ndarray
    scores: ndarray


class RobustKMeans(KMeans):
    """K-means on the rows that are not outliers. Every row gets a cluster, outliers too.

    Distance to the nearest neighbours proposes outliers, and the data decides how many there are.
    An outlier has no effect on the centres, and goes to the nearest one like any row.

    Parameters
    ----------
    contamination : float from 0 to 0.5, optional
        The share of rows to flag, if it is known.
    n_clusters, optimizer, effort, time_limit, metric, covariance, and the rest
        As in `KMeans`.

    Attributes
    ----------
    outliers_ : bool array of shape (n_rows,)
    outlier_scores_ : array of shape (n_rows,)
        Each row's least Mahalanobis distance to a cluster.
    outlier_threshold_ : float
        A row is an outlier if its score is above this.
    cluster_centers_, inertia_, labels_, and the rest
        As in `KMeans`. Centres, `inertia_`, `score` and the clusters' order leave outliers out.
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **KMeans._parameter_constraints,
        "contamination": [Interval(Real, 0, 0.5, closed="both"), None],
    }

    def __init__(
        self,
        n_clusters: Any = 8,
        *,
        contamination: float | None = None,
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
        arguments = locals()  # scikit-learn needs each one in the signature, so no **kwargs
        super().__init__(**{name: arguments[name] for name in KMeans._parameter_constraints})
        self.contamination = contamination

    @all_or_nothing
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Find the outliers, the centres of the other rows, and every row's cluster."""
        budget, rows, rng = self._begin(X, sample_weight)
        counts = self._counts(rows)
        _require_memory(rows, counts[-1])
        unit_free, early = self._unfitted_geometry().adaptive, budget.share(_PREFILTER)
        filtered = prefilter(rows, counts, self.contamination, unit_free, early)
        kept = filtered.model.inliers(rows)
        pipeline = self._pipeline(restricted(rows, kept), budget.share(_CLUSTERING), rng)
        k, unfitted, settings = pipeline.k, pipeline.geometry, pipeline.settings
        for may_repeat in settings.optimizer is not None and not unit_free, False:
            solution, geometry, history = pipeline.fit()
            # Labels are cheap to recompute. Dropping them keeps peak memory to that of the result.
            solution = solution if geometry.constrained else solution._replace(labels=None)
            del pipeline

            # The pre-filter's clusters were a sample's. The final scores concern the final ones.
            sample = filtered.sample()
            labels = geometry.nearest(sample.as_rows(), solution.centers)
            model = filtered.refitted(sample, labels, solution.centers, self.contamination)
            del sample, labels
            model, scores = model.applied(rows, self.contamination)
            unchanged = bool((kept == (scores <= model.threshold)).all())
            kept = scores <= model.threshold
            if unchanged or not (may_repeat and budget.seconds_left):
                break
            # Rows that rejoin may deserve a centre, which Lloyd's algorithm would not give them.
            if geometry.sse(restricted(rows, kept), solution.centers) < _REJOINED * solution.sse:
                break
            share = budget.share(_CLUSTERING)
            pipeline = Pipeline(restricted(rows, kept), k, unfitted, settings, share, rng)
        del kept
        if not unchanged:  # converge again, on the slightly different inliers
            inliers = restricted(rows, scores <= model.threshold)
            pipeline = Pipeline(inliers, k, geometry, settings, budget, rng)
            n_iter = solution.n_iter
            solution, geometry, order = pipeline.resume(solution.centers)
            del inliers, pipeline
            solution = solution._replace(n_iter=max(n_iter, solution.n_iter))
            model = model.renumbered(order)
            history.sse[-1] = solution.sse
        elif solution.labels is None:
            solution = solution._replace(labels=geometry.nearest(rows, solution.centers))

        self._set_fit(Fit(solution, geometry, history), model)
        if is_lazy_frame(X):
            self.labels_, self.outliers_, self.outlier_scores_ = self.detect(X)
        else:
            self.outliers_, self.outlier_scores_ = scores > model.threshold, scores
        return self

    def detect(self, X: Any) -> Detection:
        """Each row's cluster, whether it is an outlier, and its score."""
        if is_lazy_frame(X):
            labels, scores = self.predict(X), self._per_row(X, _scores)
        else:
            rows = self._new_rows(X)
            labels, scores = self.model_.labels(rows), _scores(self.model_, rows)
        return Detection(labels, scores > self.outlier_threshold_, scores)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the SSE of the rows that are not outliers."""
        model, rows = self.model_, self._new_rows(X, sample_weight)
        return -model.sse(restricted(rows, _outliers_of(model).inliers(rows)))

    @property
    def outlier_threshold_(self) -> float:
        return _outliers_of(self.model_).threshold

    @outlier_threshold_.setter
    def outlier_threshold_(self, value: float) -> None:
        outliers = _outliers_of(self.model_).with_threshold(value)
        self._set_model(replace(self._fitted, outliers=outliers))

    def _set_model(self, model: FittedModel) -> None:
        _outliers_of(model)  # refuses centres alone
        super()._set_model(model)

    def _takes_batches(self) -> bool:
        return False


def _outliers_of(model: FittedModel) -> OutlierModel:
    if model.outliers is None:
        raise ValueError(
            "Centres alone cannot score outliers. Use KMeans.from_centers(centers), fit with them "
            "as init, or reorder a fitted model's clusters with renumbered(order)."
        )
    return model.outliers


def _scores(model: FittedModel, rows: Rows) -> Any:
    return _outliers_of(model).scores(rows)


def _require_memory(rows: Rows, k: int) -> None:
    """A float64 sample is drawn, and each row gets a label, a score and a flag."""
    sample = min(size_for(k), rows.n_rows) * rows.values_per_row
    result = rows.n_local_rows * (4 + rows.dtype.itemsize + 1)
    size = 8 * sample + max(rows.dtype.itemsize * sample, result)
    require_memory(size, f"Finding the outliers among {rows.n_rows:,} rows")
