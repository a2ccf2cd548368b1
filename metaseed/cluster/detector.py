"""The outlier detector of RobustKMeans, on its own."""

from numbers import Real
from typing import Any, ClassVar, Self

from numpy import ndarray
from sklearn.base import OutlierMixin
from sklearn.utils.validation import check_is_fitted

from metaseed._random import as_generator
from metaseed._sklearn import Interval
from metaseed.cluster.choose_k.selection import allowed_counts, choose_k
from metaseed.cluster.estimator import Estimator, all_or_nothing
from metaseed.cluster.fit.budget import UNTIMED
from metaseed.cluster.kmeans import KMeans
from metaseed.cluster.outliers.prefilter import prefilter
from metaseed.cluster.quick_fit import quick_fit
from metaseed.cluster.validation import as_rows
from metaseed.engine.geometry.euclidean import Geometry


class OutlierDetector(OutlierMixin, Estimator):
    """Flags rows that lie far from every group in the data. The columns' units do not matter.

    It finds the groups by itself. As in scikit-learn, `predict` gives -1 for an outlier and 1
    otherwise, and `score_samples` is lower for more unusual rows.

    Parameters
    ----------
    contamination : float above 0, up to 0.5, optional
        The share of rows to flag, if it is known. By default the data decides.
    random_state : int, RandomState or Generator, optional
    n_jobs : int, optional
        Threads; all cores by default.

    Attributes
    ----------
    outliers_, outlier_scores_, outlier_threshold_
        As in `RobustKMeans`.
    offset_ : float
        Minus the threshold: `decision_function` is `score_samples` less this.
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "contamination": [Interval(Real, 0, 0.5, closed="right"), None],
        "random_state": KMeans._parameter_constraints["random_state"],
        "n_jobs": KMeans._parameter_constraints["n_jobs"],
    }

    def __init__(
        self,
        contamination: float | None = None,
        *,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.contamination = contamination
        self.random_state = random_state
        self.n_jobs = n_jobs

    @all_or_nothing
    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn what is usual, and flag the rows of X that are not."""
        self._validate_params()
        rows, rng = as_rows(X, None, self.n_jobs, self), as_generator(self.random_state)
        counts = allowed_counts("auto", rows.n_rows)
        filtered = prefilter(rows, counts, self.contamination, unit_free=True, budget=UNTIMED)
        sample = filtered.sample()
        view = sample.standardised().projected(rng)
        inliers = view.subset(filtered.kept).as_rows()
        k = choose_k(inliers, counts).k
        labels = view.nearest(quick_fit(inliers, k, Geometry(), UNTIMED, rng).centers)
        centers = sample._replace(weights=sample.weights * filtered.kept).means(labels, k)
        model = filtered.refitted(sample, labels, centers, self.contamination)
        self._model, self.outlier_scores_ = model.applied(rows, self.contamination)
        self.outlier_threshold_, self.offset_ = self._model.threshold, -self._model.threshold
        self.outliers_ = self.outlier_scores_ > self.outlier_threshold_
        return self

    def score_samples(self, X: Any) -> ndarray:
        """Minus each row's outlier score."""
        check_is_fitted(self)
        return -self._model.scores(as_rows(X, None, self.n_jobs, self, reset=False))

    def decision_function(self, X: Any) -> ndarray:
        """Negative for outliers."""
        return self.score_samples(X) - self.offset_

    def predict(self, X: Any) -> ndarray:
        """-1 for each outlier, and 1 for each other row."""
        return 1 - 2 * (self.decision_function(X) < 0)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags
