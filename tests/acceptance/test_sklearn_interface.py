"""What a program written for scikit-learn's KMeans relies on."""

import multiprocessing
import pickle
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn.cluster
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from sklearn.base import clone
from sklearn.datasets import make_blobs
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from metaseed import KMeans, RobustKMeans, seed_centers

X = make_blobs(300, 3, centers=4, random_state=0)[0]
both = pytest.mark.parametrize("Estimator", [KMeans, RobustKMeans])


@both
@pytest.mark.filterwarnings("ignore")
def test_estimator_checks(Estimator):
    excused = {
        f"check_sample_weight_equivalence_on_{kind}_data": "scikit-learn's KMeans fails it too"
        for kind in ("dense", "sparse")
    }
    results = check_estimator(Estimator(), expected_failed_checks=excused, on_fail=None)
    assert [(r["check_name"], r["exception"]) for r in results if r["status"] == "failed"] == []
    assert sum(result["status"] == "passed" for result in results) > 50


def test_scikit_learns_own_tests():
    script = Path(__file__).parents[2] / "benchmarks" / "sklearn_suite.py"
    command = [
        sys.executable,
        script,
        "-k",
        "not (elkan or sparse_matrix)",
    ]  # those repeat the others
    run = subprocess.run(command, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr


@pytest.mark.parametrize(("max_iter", "tol"), [(1, 0), (3, 0), (300, 0), (300, 1e-4), (300, 1e-2)])
def test_without_a_search_it_is_scikit_learns_lloyd(max_iter, tol):
    rows = np.random.default_rng(0).normal(size=(2000, 4))
    options = {"init": rows[:7], "max_iter": max_iter, "tol": tol}
    theirs = sklearn.cluster.KMeans(7, **options).fit(rows)
    ours = KMeans(7, optimizer=None, **options).fit(rows)
    assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, atol=1e-12)
    assert_array_equal(ours.labels_, theirs.labels_)
    assert ours.n_iter_ == theirs.n_iter_
    assert_allclose(ours.transform(rows), theirs.transform(rows))
    assert ours.score(rows) == pytest.approx(theirs.score(rows))


@pytest.mark.parametrize(
    ("optimizer", "n_init", "calls"), [(None, "auto", 10), (None, 3, 3), ("memetic", 3, 3)]
)
def test_a_callable_init_is_asked_n_init_times_and_may_spoil_its_rows(optimizer, n_init, calls):
    seen, rows = [], X.copy()

    def shuffled(given, k, random_state):
        random_state.shuffle(given)
        seen.append(given[0, 0])
        return given[:k]

    KMeans(4, optimizer=optimizer, init=shuffled, n_init=n_init, random_state=0).fit(rows)
    assert len(seen) == calls
    assert len(set(seen)) > 1
    assert_array_equal(rows, X)


@both
@pytest.mark.parametrize("seed", [int, np.int32, np.random.RandomState, np.random.default_rng])
def test_every_form_of_random_state_repeats(Estimator, seed):
    first, second = (Estimator(30, effort="fast", random_state=seed(5)).fit(X) for _ in range(2))
    assert_array_equal(first.cluster_centers_, second.cluster_centers_)


@both
@pytest.mark.parametrize("library", [pd, pl])
def test_frames_keep_their_names(Estimator, library):
    frame = library.DataFrame(dict(zip("abc", X.T, strict=True)))
    if not hasattr(sklearn.cluster.KMeans(1).fit(frame), "feature_names_in_"):
        pytest.skip("this scikit-learn does not read the names of such a frame")
    model = Estimator(4, random_state=0).set_output(transform=library.__name__)
    distances = model.fit_transform(frame)
    assert isinstance(distances, library.DataFrame)
    assert list(distances.columns) == [f"{Estimator.__name__.lower()}{i}" for i in range(4)]
    assert list(model.feature_names_in_) == ["a", "b", "c"]
    assert_array_equal(model.predict(frame), Estimator(4, random_state=0).fit_predict(X))
    with pytest.raises(ValueError, match="same order"):
        model.predict(frame[["b", "a", "c"]])
    with pytest.warns(UserWarning, match="valid feature names"):
        model.predict(X)
    assert not hasattr(model.fit(X), "feature_names_in_")


@both
def test_weights_reach_fit_predict_and_fit_transform(Estimator):
    weights = (X[:, 0] > 0).astype(float)
    model = Estimator(4, random_state=0)
    fitted = clone(model).fit(X, None, weights)
    assert_array_equal(model.fit_predict(X, None, weights), fitted.labels_)
    assert_array_equal(model.fit_transform(X, None, weights), fitted.transform(X))
    assert (fitted.cluster_centers_[:, 0] > 0).all()


@both
def test_pickle_pipeline_and_grid_search(Estimator):
    pipeline = make_pipeline(StandardScaler(), Estimator(random_state=0))
    name = f"{Estimator.__name__.lower()}__n_clusters"
    search = GridSearchCV(pipeline, {name: [2, 4]}, cv=2, error_score="raise").fit(X)
    assert search.best_params_ == {name: 4}
    assert_array_equal(pickle.loads(pickle.dumps(search)).predict(X), search.predict(X))


def test_grid_search_in_processes():
    search = GridSearchCV(KMeans(random_state=0), {"n_clusters": [2, 4]}, cv=2)
    alone = clone(search).fit(X).cv_results_["mean_test_score"]
    assert_array_equal(search.set_params(n_jobs=2).fit(X).cv_results_["mean_test_score"], alone)


def threaded_fit(seed):
    rows = np.random.default_rng(0).random((30_000, 4))
    return KMeans(10, effort="fast", random_state=seed, n_jobs=2).fit(rows).inertia_


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_from_several_threads_and_after_a_fork():
    expected = list(map(threaded_fit, range(4)))
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(threaded_fit, range(4))) == expected
    if "fork" in multiprocessing.get_all_start_methods():
        with multiprocessing.get_context("fork").Pool(1) as children:
            assert children.map_async(threaded_fit, range(4)).get(60) == expected


@both
@pytest.mark.parametrize(
    "bad",
    [
        {"n_clusters": 0},
        {"n_clusters": 301},
        {"n_clusters": 2.5},
        {"init": "best"},
        {"init": np.zeros((3, 3))},
        {"init": np.zeros(8)},
        {"init": np.full((8, 3), np.nan)},
        {"n_init": 0},
        {"max_iter": 0},
        {"tol": -1},
        {"algorithm": "full"},
        {"copy_x": "yes"},
        {"verbose": -1},
        {"random_state": "seed"},
        {"metric": "manhattan"},
        {"effort": "huge"},
        {"optimizer": "none such"},
        {"time_limit": 0},
        {"n_jobs": 0},
    ],
    ids=lambda bad: next(iter(bad)),
)
def test_a_bad_argument_is_named(Estimator, bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        Estimator(**bad).fit(X)


@both
def test_bad_data_is_explained(Estimator):
    with pytest.raises(NotFittedError):
        Estimator().predict(X)
    model = Estimator(2).fit(X)
    for rows, message in (X[:, :2], "2 features"), (X[0], "2D array"), (X[:0], "0 sample"):
        with pytest.raises(ValueError, match=message):
            model.predict(rows)
    with pytest.raises(ValueError, match="overflow"):
        model.fit(X * 1e200)
    broken = csr_array(X)
    broken.indices[5] = 3
    with pytest.raises(ValueError, match="indices"):
        model.fit(broken)


def test_verbose_prints_and_silence_is_silent(capsys):
    with warnings.catch_warnings(action="error"):
        quiet = KMeans(9, optimizer=None, random_state=0).fit(X)
    assert capsys.readouterr() == ("", "")
    loud = KMeans(9, optimizer=None, random_state=0, verbose=1).fit(X)
    assert capsys.readouterr().out.count("inertia") == loud.n_iter_
    assert_array_equal(loud.labels_, quiet.labels_)


@pytest.mark.parametrize("form", [np.array, csr_array])
def test_seed_centers_is_an_init_for_scikit_learn(form):
    rows = form(make_blobs(2000, centers=40, cluster_std=0.4, random_state=0)[0])
    seeded = sklearn.cluster.KMeans(40, init=seed_centers, n_init=1, random_state=0).fit(rows)
    assert seeded.inertia_ < sklearn.cluster.KMeans(40, random_state=0).fit(rows).inertia_
