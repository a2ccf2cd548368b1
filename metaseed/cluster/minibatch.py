"""scikit-learn's MiniBatchKMeans, on the engine of `KMeans`."""

import math
from numbers import Integral, Real
from typing import Any, ClassVar, Self

from metaseed._sklearn import Interval
from metaseed.cluster.fit.pipeline import Settings
from metaseed.cluster.kmeans import COUNT, KMeans

_SHARED = "init", "max_iter", "verbose", "random_state", "n_init"  # checked as in `KMeans`


class MiniBatchKMeans(KMeans):
    """`KMeans(effort="fast")`, with the arguments of scikit-learn's MiniBatchKMeans.

    Parameters
    ----------
    n_clusters, init, n_init, verbose, random_state
        As in `KMeans`.
    max_iter : int
        The most Lloyd iterations on all rows, after the search.
    compute_labels : bool
        With False, there is no `labels_`.
    tol : float
        As in `KMeans`. With 0, they stop once an iteration barely lowers the SSE.
    reassignment_ratio : float
        With 0, `partial_fit` never relocates a centre: centres are running means.
        Above 0 the value does not matter, since each relocation is judged by the SSE.
    batch_size, max_no_improvement, init_size
        Accepted without effect on the centres: `fit` chooses its own samples.

    Attributes
    ----------
    cluster_centers_, labels_, inertia_, n_iter_
        As in `KMeans`.
    n_steps_ : int
        Calls of `partial_fit`, plus the rows that `fit` passed over, counted in batches.
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **{name: KMeans._parameter_constraints[name] for name in _SHARED},
        "n_clusters": [COUNT],
        "batch_size": [COUNT],
        "compute_labels": ["boolean"],
        "tol": [Interval(Real, 0, None, closed="left")],
        "max_no_improvement": [Interval(Integral, 0, None, closed="left"), None],
        "init_size": [COUNT, None],
        "reassignment_ratio": [Interval(Real, 0, None, closed="left")],
    }

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means++",
        max_iter: int = 100,
        batch_size: int = 1024,
        verbose: int = 0,
        compute_labels: bool = True,
        random_state: Any = None,
        tol: float = 0.0,
        max_no_improvement: int | None = 10,
        init_size: int | None = None,
        n_init: int | str = "auto",
        reassignment_ratio: float = 0.01,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.max_iter = max_iter
        self.batch_size = batch_size
        self.verbose = verbose
        self.compute_labels = compute_labels
        self.random_state = random_state
        self.tol = tol
        self.max_no_improvement = max_no_improvement
        self.init_size = init_size
        self.n_init = n_init
        self.reassignment_ratio = reassignment_ratio

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Find the centres, and each row's cluster."""
        super().fit(X, sample_weight=sample_weight)
        self.n_steps_ = self.n_iter_ * math.ceil(len(self.labels_) / self.batch_size)
        return self._with_labels_as_asked()

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Take in one more batch, as `KMeans.partial_fit` does."""
        super().partial_fit(X, sample_weight=sample_weight)
        self.n_steps_ = getattr(self, "n_steps_", 0) + 1
        return self._with_labels_as_asked()

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Fit, and return the cluster of each row."""
        self.fit(X, sample_weight=sample_weight)
        return self.labels_ if self.compute_labels else self.predict(X)

    def _with_labels_as_asked(self) -> Self:
        if not self.compute_labels:
            del self.labels_
        return self

    def _settings(self) -> Settings:
        return super()._settings()._replace(tol=self.tol or None)

    def _relocates(self) -> bool:
        return self.reassignment_ratio > 0


# What `KMeans` takes beyond these arguments stays at its default, but for the effort.
for _name, _value in KMeans(effort="fast").get_params().items():
    if _name not in MiniBatchKMeans._parameter_constraints:
        setattr(MiniBatchKMeans, _name, _value)
