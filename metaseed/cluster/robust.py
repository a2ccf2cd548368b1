"""K-means that sets outliers aside."""

from dataclasses import replace
from numbers import Real
from time import perf_counter
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy import ndarray
from sklearn.utils._param_validation import Interval

from metaseed.cluster.fit import mahalanobis
from metaseed.cluster.fit.footprint import check_memory_for_outliers
from metaseed.cluster.fit.pipeline import Outcome, Stage
from metaseed.cluster.fit.starts import is_array
from metaseed.cluster.kmeans import KMeans
from metaseed.cluster.outliers.model import OutlierModel
from metaseed.cluster.outliers.screening import Screened, screen
from metaseed.cluster.validation import as_generator
from metaseed.engine.lloyd.loop import Solution
from metaseed.engine.rows.dense import Rows, in_memory


class Detection(NamedTuple):
    """For each row: its cluster, whether it is an outlier, and its outlier score."""

    labels: ndarray
    outliers: ndarray
    scores: ndarray


class RobustKMeans(KMeans):
    """K-means on the rows that are not outliers. Every row gets a cluster, outliers too.

    Distance to the nearest neighbours proposes outliers, and the data decides how many there are.
    An outlier joins the cluster that is nearest by Mahalanobis distance.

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
        self.contamination = contamination
        super().__init__(
            n_clusters,
            optimizer=optimizer,
            effort=effort,
            time_limit=time_limit,
            metric=metric,
            covariance=covariance,
            init=init,
            n_init=n_init,
            max_iter=max_iter,
            tol=tol,
            verbose=verbose,
            random_state=random_state,
            copy_x=copy_x,
            algorithm=algorithm,
            n_jobs=n_jobs,
        )

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Find the outliers, the centres of the other rows, and every row's cluster."""
        began = perf_counter()
        self._validate_params()
        rows, rng, stage = (
            self._rows(X, sample_weight),
            as_generator(self.random_state),
            self._stage(),
        )
        counts = self._counts(rows)
        check_memory_for_outliers(rows, counts[-1])
        screened = screen(rows, counts, self.contamination, rng, self._unit_free)
        kept = screened.model.inliers(rows)
        if stage.time_limit is not None:
            stage = replace(stage, time_limit=max(began + stage.time_limit - perf_counter(), 1e-3))
        solution, history = self._cluster(stage, _only(rows, kept), rng)
        # Labels are quickly found again. Without them, no more is ever held than the result.
        solution = solution._replace(labels=np.empty(0))

        # The screening's clusters were a sample's. The final scores concern the final clusters.
        model = self._model_of(screened, solution.centers)
        model, scores = model.applied(rows, self.contamination)
        unchanged = bool((kept == (scores <= model.threshold)).all())
        del kept
        if unchanged:
            solution = solution._replace(labels=self._nearest(rows, solution.centers))
        else:
            inliers = _only(rows, scores <= model.threshold)
            solution, model = self._finish(stage, inliers, solution, model)
            del inliers
            history.sse[-1] = solution.sse

        self._outlier_model, self.outlier_threshold_ = model, model.threshold
        self._keep(Outcome(solution, history))
        self.outliers_, self.outlier_scores_ = scores > model.threshold, scores
        self.labels_ = model.rejoined(rows, solution.labels, self.outliers_)
        return self

    def detect(self, X: Any) -> Detection:
        """Each row's cluster, whether it is an outlier, and its score."""
        rows = self._new_rows(X)
        scores = self._outlier_model.scores(rows)
        outliers = scores > self.outlier_threshold_
        labels = self._outlier_model.rejoined(rows, self._nearest(rows), outliers)
        return Detection(labels, outliers, scores)

    def predict(self, X: Any) -> ndarray:
        """The cluster of each row: the nearest, and for an outlier the Mahalanobis-nearest."""
        return self.detect(X).labels

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the SSE of the rows that are not outliers."""
        rows = self._new_rows(X, sample_weight)
        return -self._sse(_only(rows, self._outlier_model.inliers(rows)))

    def _takes_batches(self) -> bool:
        return False

    def _model_of(self, screened: Screened, centers: ndarray) -> OutlierModel:
        sample, kept, floors = screened.sample(), screened.kept, screened.floors
        labels = self._nearest(in_memory(sample.points), centers)
        model, scores = OutlierModel.fit(sample, kept, labels, centers, floors)
        return model.flagging(self.contamination, scores, len(centers))

    def _finish(
        self, stage: Stage, inliers: Rows, solution: Solution, model: OutlierModel
    ) -> tuple[Solution, OutlierModel]:
        """Let the centres settle on slightly other rows, and number them again."""
        passes = solution.n_iter
        if self._metric is None:
            solution = stage.finish(inliers, solution.centers)
        else:
            solution, self._metric = mahalanobis.finish(stage, inliers, self._metric)
        solution = solution._replace(n_iter=max(passes, solution.n_iter))
        if is_array(stage.init):
            return solution, model
        order = np.argsort(inliers.first_rows(solution.labels, len(solution.mass)), kind="stable")
        self._metric = self._metric and self._metric.select(order)
        return solution.reordered(order), model._replace(ellipsoids=model.ellipsoids.select(order))


def _only(rows: Rows, kept: Any) -> Rows:
    if isinstance(kept, ndarray) and kept.all():
        return rows
    return rows.reweighted(kept if rows.weights is None else kept * rows.weights)
