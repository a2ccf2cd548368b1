"""Every option holds on every path through a fit."""

from typing import ClassVar

import dask
import dask.array as da
import numpy as np
import pytest
from scipy.sparse import csr_array
from sklearn.datasets import make_blobs

from metaseed import KMeans, RobustKMeans
from metaseed.cluster.fit.budget import Budget
from metaseed.cluster.fit.plans import by_geometry, by_shape
from metaseed.cluster.validation import as_rows
from metaseed.engine.geometry.euclidean import Geometry
from metaseed_plugins import Memetic


def blobs(n, d, k):
    return make_blobs(n, d, centers=k, cluster_std=2.0, random_state=0)[0]


def mostly_zero(X):
    return csr_array(X * (np.random.default_rng(0).random(X.shape) < 0.05))


def with_missing(X):
    return np.where(np.random.default_rng(0).random(X.shape) < 0.2, np.nan, X)


WIDE = 96
# The rows, the estimator's arguments, and the plan that they must lead to.
PATHS = {
    "narrow": (blobs(600, 3, 8), {"n_clusters": 8}, by_shape.SummaryPlan),
    "wide": (blobs(1500, WIDE, 70).astype("f4"), {"n_clusters": 70}, by_shape.QuantizedPlan),
    "few long rows": (blobs(60, 3000, 6), {"n_clusters": 6}, by_shape.RowSpacePlan),
    "sparse": (mostly_zero(blobs(500, 400, 5)), {"n_clusters": 5}, by_shape.SketchPlan),
    "cosine": (blobs(600, 8, 8), {"n_clusters": 8, "metric": "cosine"}, None),
    "mahalanobis": (blobs(300, 3, 4), {"n_clusters": 4, "metric": "mahalanobis"}, None),
    "missing": (with_missing(blobs(400, 6, 5)), {"n_clusters": 5, "missing": "ignore"}, None),
    "robust": (blobs(400, 3, 4), {"n_clusters": 4}, None),
    "robust, missing": (
        with_missing(blobs(200, 4, 3)),
        {"n_clusters": 3, "missing": "ignore"},
        None,
    ),
    "automatic k": (blobs(400, 6, 4), {"n_clusters": range(2, 7)}, None),
    "limits": (blobs(400, 3, 4), {"n_clusters": 4, "equal_sizes": True}, None),
    "one feature": (blobs(600, 1, 8), {"n_clusters": 8}, by_geometry.IntervalPlan),
    "stream": (blobs(900, 3, 8), {"n_clusters": 8}, None),
    "dask": (blobs(900, 3, 8), {"n_clusters": 8}, None),
}
every_path = pytest.mark.parametrize("path", PATHS)


@pytest.fixture(autouse=True)
def wide_rows_in_8_bits(monkeypatch):
    """Rows on which that plan is the cheapest would make these tests slow."""
    monkeypatch.setattr(
        by_shape.QuantizedPlan, "cost", lambda self: 0 if self.n_features == WIDE else np.inf
    )


class Counting(Memetic):
    """The default optimizer, but it notes what it is asked and given."""

    asked: ClassVar[list] = []
    limits: ClassVar[list] = []

    def start(self, problem, rng):
        self.limits.append(problem.deadline)
        super().start(problem, rng)

    def ask(self, progress):
        self.asked.append(super().ask(progress))
        return self.asked[-1]


class Generational(Counting):
    generational = True
    requires = ("X", "sample_weight", "n_clusters", "n_features")

    def start(self, problem, rng):
        assert problem.X.shape[1] == problem.n_features
        super().start(problem, rng)


def fit(path, weights=None, extra=None, **options):
    X, arguments, _ = PATHS[path]
    X = X if extra is None else extra(X)
    Counting.asked.clear()
    Counting.limits.clear()
    kind = RobustKMeans if path.startswith("robust") else KMeans
    model = kind(**{"optimizer": Counting(), "random_state": 0} | arguments | options)
    if path == "stream":
        for half in slice(0, None, 2), slice(1, None, 2):
            model.partial_fit(X[half], sample_weight=None if weights is None else weights[half])
        return model
    with dask.config.set(scheduler="synchronous"):
        return model.fit(da.from_array(X, (500, -1)) if path == "dask" else X, None, weights)


def candidates():
    return sum(map(len, Counting.asked))


def first_rows(X, k, random_state=None):
    return X[:k].toarray() if hasattr(X, "toarray") else np.array(X[:k])


@pytest.mark.parametrize("path", [name for name in PATHS if PATHS[name][2]])
def test_the_paths_are_what_they_are_called(path):
    X, arguments, expected = PATHS[path]
    plans = by_geometry.plans_for(
        as_rows(X, None, 1), arguments["n_clusters"], Geometry(), Budget()
    )
    assert type(plans[0]) is expected


@every_path
def test_the_default_optimizer_is_the_same_under_any_name(path):
    models = [fit(path, optimizer=each) for each in ("memetic", "Memetic", Memetic(), Counting())]
    assert candidates() > 0
    assert len({model.cluster_centers_.tobytes() for model in models}) == 1


@pytest.mark.parametrize("path", [name for name in PATHS if name != "one feature"])
def test_more_effort_buys_more_candidates(path):
    counts = []
    for effort in "fast", "balanced":
        fit(path, optimizer=Generational(), effort=effort)
        counts.append(candidates() / len(Counting.limits))
    assert 30 <= counts[0] <= 40 < counts[1] <= 100


@pytest.mark.parametrize("options", [{}, {"optimizer": Generational()}, {"time_limit": 60}])
def test_an_exact_plan_asks_once(options):
    assert len(fit("one feature", **options).history_) == len(Counting.asked) == 1


@every_path
def test_a_time_limit_reaches_the_search(path, ticking_clock):
    before = Budget.of().began
    fit(path, time_limit=0.05, n_jobs=1)
    assert candidates() > 0
    assert before < min(Counting.limits) <= max(Counting.limits) <= Budget.of().began + 0.05


@every_path
@pytest.mark.parametrize("optimizer", [Counting(), None])
def test_init_supplies_as_many_starts_as_asked(path, optimizer):
    calls = []

    def init(X, k, random_state):
        calls.append(k)
        return first_rows(X[random_state.permutation(X.shape[0])], k)

    model = fit(path, optimizer=optimizer, init=init, n_init=3, effort="fast")
    assert calls == [model.n_clusters_] * 3
    assert (candidates() > 0) == (optimizer is not None)


@every_path
def test_a_random_start_is_searched(path):
    searched = fit(path, init="random")
    assert candidates() > 0
    X, plain = PATHS[path][0], fit(path, init="random", n_init=1, optimizer=None)
    if path == "mahalanobis":
        assert np.linalg.det(searched.covariances_[0]) <= 1.001 * np.linalg.det(
            plain.covariances_[0]
        )
    else:
        assert searched.score(X) >= 1.001 * plain.score(X)


@pytest.mark.parametrize("path", [name for name in PATHS if name != "automatic k"])
def test_an_array_as_init_keeps_its_numbers(path):
    X, good = PATHS[path][0], fit(path)
    again = fit(path, init=good.cluster_centers_[::-1], effort="fast")
    assert candidates() > 0
    assert np.mean(again.predict(X) == good.n_clusters_ - 1 - good.predict(X)) > 0.9


@every_path
def test_rows_of_weight_zero_draw_no_centre(path):
    X = PATHS[path][0]
    weights, factors = (
        np.random.default_rng(0).uniform(1, 3, X.shape[0]),
        np.ones(X.shape[0], X.dtype),
    )
    weights[:10], factors[:10] = 0, -1e4
    model = fit(
        path,
        weights,
        lambda X: type(X)(X * factors[:, None]) if path == "sparse" else X * factors[:, None],
    )
    assert candidates() > 0
    assert np.abs(model.cluster_centers_).max() < 30


def test_a_stream_asks_the_optimizer_whenever_it_searches():
    X, model = PATHS["stream"][0], KMeans(8, optimizer=Counting(), random_state=0)
    model.partial_fit(X)
    Counting.asked.clear()
    assert len(set(model.partial_fit(X + 1000).labels_)) > 1
    assert candidates() > 0
