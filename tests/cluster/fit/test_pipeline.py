"""What holds of any fit: all or nothing, one rule for ties, and bounds on memory and threads."""

import subprocess
import sys
import threading

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array
from sklearn.datasets import load_iris
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_limits

from metaseed import KMeans, Optimizer, OutlierDetector, RobustKMeans, seed_centers
from metaseed.engine import threads
from metaseed.methods import GFPAKMeans

IRIS = load_iris().data


@pytest.mark.parametrize(
    "model",
    [
        KMeans(3, metric="mahalanobis"),
        KMeans("auto"),
        RobustKMeans(3, metric="mahalanobis"),
        OutlierDetector(),
        GFPAKMeans(3),
    ],
)
def test_a_failed_fit_changes_nothing(model):
    before = dict(vars(model.fit(IRIS)))
    with pytest.raises(ValueError, match="NaN"):
        model.fit(np.vstack([IRIS[:, :2], [np.nan, 0]]))
    assert vars(model).keys() == before.keys()
    assert all(value is before[name] for name, value in vars(model).items())


@pytest.mark.filterwarnings("ignore:Number of distinct clusters")
@pytest.mark.parametrize("optimizer", ["memetic", None])
@pytest.mark.parametrize("metric", ["euclidean", "cosine", "mahalanobis"])
def test_a_tie_goes_the_same_way_in_fit_and_predict(metric, optimizer):
    X = np.array([[0.0, 2], [2, 0], [1, 1]])
    for seed in range(6):
        settings = {"metric": metric, "optimizer": optimizer, "random_state": seed}
        model = KMeans(2, **settings).fit(X, sample_weight=[1, 1, 0])
        assert np.array_equal(model.labels_, model.predict(X))
        init = np.random.default_rng(seed).random((5, 2))
        model = KMeans(5, init=init, **settings).fit(X.repeat(3, axis=0))
        assert np.array_equal(model.labels_, model.predict(X.repeat(3, axis=0)))


@pytest.mark.parametrize("storage", [np.asarray, csr_array])
def test_ties_among_many_rows(storage):
    X = np.eye(60)[np.random.default_rng(0).integers(60, size=12_000)]
    weights = X[:, :4].sum(axis=1)
    model = KMeans(4, random_state=0).fit(storage(X), sample_weight=weights)
    assert not model.labels_[weights == 0].any()


@pytest.mark.parametrize("covariance", ["pooled", "per_cluster"])
def test_mahalanobis_with_fewer_weighted_rows_than_clusters(covariance):
    with pytest.warns(ConvergenceWarning, match=r"distinct clusters \(2\)"):
        model = KMeans(4, metric="mahalanobis", covariance=covariance, random_state=0)
        model.fit(IRIS, sample_weight=np.arange(150) % 75 == 0)
    assert model.inertia_ == 0


def test_an_optimizer_that_would_exhaust_the_memory_is_refused():
    X = np.random.default_rng(0).random((1000, 768))
    with pytest.raises(MemoryError, match=r"CMAES on [\d,]+ variables needs about [\d,]+ MB"):
        KMeans(500, optimizer="cmaes").fit(X)


def test_threadpool_limits_hold():
    class Watching(Optimizer):
        def start(self, problem, rng):
            self.problem, self.rng = problem, rng
            seen.append(problem.n_jobs)

        def ask(self, progress):
            return self.problem.sample(2, self.rng)

        def tell(self, candidates, fitness):
            pass

    seen = []
    with threadpool_limits(1):
        KMeans(3, optimizer=Watching()).fit(IRIS)
        KMeans(3, optimizer=Watching(), n_jobs=2).fit(IRIS)
    assert seen == [1, 2]


def test_work_is_done_where_no_thread_can_start(monkeypatch):
    def refuse(self):
        raise RuntimeError("can't start new thread")

    X = np.random.default_rng(0).random((20_000, 3))
    expected = KMeans(100, random_state=0, n_jobs=2).fit(X).inertia_
    monkeypatch.setattr(threads, "pool", threads._Pool)
    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert KMeans(100, random_state=0, n_jobs=2).fit(X).inertia_ == expected


OUTLIVING = """
import threading, numpy
from metaseed import KMeans
def fit():
    threading.main_thread().join()
    print(len(KMeans(50, n_jobs=2).fit(numpy.random.rand(30_000, 3)).cluster_centers_))
threading.Thread(target=fit).start()
"""


def test_a_fit_outlives_the_main_thread():
    run = subprocess.run([sys.executable, "-c", OUTLIVING], capture_output=True, text=True)
    assert (run.stdout.strip(), run.stderr) == ("50", "")


@pytest.mark.parametrize(
    "settings", [{"metric": "mahalanobis"}, {"metric": "cosine"}, {"equal_sizes": True}]
)
def test_a_stream_does_not_go_on_from_another_kind_of_fit(settings):
    model = KMeans(3, **settings).fit(IRIS).set_params(metric="euclidean", equal_sizes=False)
    with pytest.raises(ValueError, match="same n_clusters and metric"):
        model.partial_fit(IRIS)


@pytest.mark.parametrize("parameter", ["init", "fixed_centers"])
def test_centres_in_another_order_of_columns_are_refused(parameter):
    frame = pd.DataFrame(IRIS, columns=list("abcd"))
    with pytest.raises(ValueError, match=f"{parameter} has the columns"):
        KMeans(3, **{parameter: frame[list("dcba")][::50]}).fit(frame)


@pytest.mark.parametrize("n_rows", [10_000, 10_001])
@pytest.mark.parametrize("optimizer", [None, "memetic"])
def test_seed_centers_takes_size_limits_with_or_without_a_search(n_rows, optimizer):
    means = np.array([[0.0, 0], [10, 0], [20, 0]])
    X = means[np.arange(n_rows) % 3] + np.random.default_rng(0).normal(size=(n_rows, 2))
    centers = seed_centers(X, 3, 0, optimizer=optimizer, equal_sizes=True, effort="fast")
    np.testing.assert_allclose(centers[centers[:, 0].argsort()], means, atol=0.3)
