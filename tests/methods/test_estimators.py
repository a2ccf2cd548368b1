"""What holds for every method."""

import json
import warnings

import numpy as np
import pytest
from sklearn.datasets import make_blobs
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score
from sklearn.utils.estimator_checks import check_estimator

from metaseed.methods import DLCKDT, METHODS, SpectralKMeans, detector, local_space, peaks

every = pytest.mark.parametrize("method", METHODS.values(), ids=METHODS)
PREDICTORS = {name: method for name, method in METHODS.items() if hasattr(method, "predict")}
predictors = pytest.mark.parametrize("method", PREDICTORS.values(), ids=PREDICTORS)


def blobs(n=150, seed=0):
    return make_blobs(n, centers=[[0, 0, 0], [12, 12, 0], [0, 12, 12]], random_state=seed)


def quick(method, k=3, **options):
    model = method(k, random_state=2, **options)
    return model.set_params(n_generations=10) if hasattr(model, "n_generations") else model


@every
@pytest.mark.filterwarnings("ignore")
@pytest.mark.fixed_seed
def test_scikit_learn_conventions(method):
    check_estimator(quick(method), on_skip=None)


@every
def test_results_are_consistent_and_repeat_on_any_threads(method):
    X = np.random.default_rng(0).normal(size=(700, 3))
    before = X.copy()
    model, again = quick(method, n_jobs=1).fit(X), quick(method, n_jobs=2).fit(X)
    assert np.array_equal(X, before)
    assert model.cluster_centers_.tobytes() == again.cluster_centers_.tobytes()
    kept = ~getattr(model, "outliers_", np.zeros(len(X), bool))
    means = [X[kept & (model.labels_ == j)].mean(axis=0) for j in range(3)]
    np.testing.assert_allclose(model.cluster_centers_, means, atol=1e-9)
    assert model.inertia_ == pytest.approx(((X - model.cluster_centers_[model.labels_]) ** 2).sum())
    assert list(dict.fromkeys(model.labels_[kept])) == [0, 1, 2]


@every
@pytest.mark.parametrize(("offset", "unit"), [(0, 1), (1.7e9, 1), (0, 1e-8)])
def test_finds_plain_blobs_at_any_offset_and_unit_beside_a_constant_column(method, offset, unit):
    X, classes = blobs()
    X = np.c_[X * unit + offset, np.full(len(X), 0.1)]
    # One random start, as some baselines have, can put two centres into one blob.
    fits = (quick(method).set_params(random_state=seed).fit_predict(X) for seed in range(6))
    assert any(adjusted_rand_score(classes, labels) == 1 for labels in fits)


@predictors
def test_a_restored_model_predicts_alike(method):
    X, new = blobs()[0], np.random.default_rng(1).normal(0, 20, (300, 3))
    model = quick(method).fit(X)
    restored = method.restore_state(json.loads(json.dumps(model.export_state(), allow_nan=False)))
    assert np.array_equal(restored.predict(X), model.labels_)
    assert np.array_equal(restored.predict(new), model.predict(new))


@predictors
def test_a_damaged_state_is_refused(method):
    state = quick(method).fit(blobs()[0]).export_state()
    for name, value in state.items():
        for damaged in None, "text", [], [value], np.multiply(value, np.nan).tolist():
            with pytest.raises(ValueError, match="has no usable"):
                method.restore_state({**state, name: damaged})
    for damaged in None, {}, []:
        with pytest.raises(ValueError, match="has no usable"):
            method.restore_state(damaged)


@every
def test_too_few_distinct_rows_are_said(method):
    X = np.repeat([[0.0, 1], [5, 1], [0, 7], [6, 6]], 20, axis=0)
    for rows, k, found in (X, 6, 4), (X[:20], 2, 1):
        with pytest.warns(ConvergenceWarning, match=f"only {found} of {k}"):
            model = quick(method, k).fit(rows)
        assert len(model.cluster_centers_) == found
        assert model.inertia_ == pytest.approx(0)


@every
def test_one_cluster_and_as_many_as_rows(method):
    X = np.random.default_rng(0).random((10, 2))
    with warnings.catch_warnings(action="error"):
        model = quick(method, 1).fit(X)
        inliers = X[~getattr(model, "outliers_", np.zeros(len(X), bool))]
        np.testing.assert_allclose(model.cluster_centers_, [inliers.mean(axis=0)])
        assert len(set(quick(method, 10).fit_predict(X))) == 10


@every
def test_bad_input_is_named(method):
    X = blobs()[0]
    with pytest.raises(ValueError, match="n_samples=2"):
        quick(method).fit(X[:2])
    with pytest.raises(ValueError, match="overflow"):
        quick(method).fit(X * 1e200)
    X[7, 1] = np.nan
    with pytest.raises(ValueError, match="row 7, column 1"):
        quick(method).fit(X)


@pytest.mark.parametrize(("method", "limit"), [(DLCKDT, "10,000"), (SpectralKMeans, "5,000")])
def test_quadratic_baselines_name_their_limit(method, limit):
    with pytest.raises(ValueError, match=f"at most {limit}"):
        method(3).fit(np.zeros((100_000, 2)))


@pytest.mark.parametrize("name", ["gfpa", "density-weight", "dck", "zk", "local-space"])
def test_sampling_past_the_exact_size_keeps_the_clusters(name, monkeypatch):
    for module in detector, local_space, peaks:
        monkeypatch.setattr(module, "EXACT_UP_TO", 300)
    X, classes = blobs(3000)
    order = classes.argsort()  # the first rows would not do as a sample
    model = quick(METHODS[name]).fit(X[order])
    assert adjusted_rand_score(classes[order], model.labels_) == 1
    assert np.array_equal(model.predict(X[order]), model.labels_)
