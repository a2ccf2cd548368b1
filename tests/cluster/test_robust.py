"""RobustKMeans as an estimator: its promises, and every kind of input."""

import json
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score
from sklearn.utils.estimator_checks import check_estimator

from metaseed import KMeans, OutlierDetector, RobustKMeans
from metaseed.cluster.storing.export import export_state, restore_state


def fit(X, k=3, sample_weight=None, **options):
    return RobustKMeans(k, random_state=0, **options).fit(X, sample_weight=sample_weight)


def assert_detects_as_fitted(model, X, fitted):
    labels, outliers, scores = model.detect(X)
    np.testing.assert_array_equal(labels, fitted.labels_)
    np.testing.assert_array_equal(outliers, fitted.outliers_)
    np.testing.assert_array_equal(scores, fitted.outlier_scores_)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("estimator", [RobustKMeans(3, effort="fast"), OutlierDetector(0.1)])
@pytest.mark.fixed_seed
def test_scikit_learn_checks(estimator):
    reason = "a weighted row is drawn once, and a repeated one several times"
    names = [f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")]
    check_estimator(estimator, expected_failed_checks=dict.fromkeys(names, reason))


@pytest.mark.parametrize("seed", range(6))
def test_centres_and_inertia_concern_the_inliers(seed):
    rng = np.random.default_rng(seed)
    X, weights = rng.standard_t(2, (2000, 3)), rng.uniform(0.5, 2, 2000)
    model = fit(X, 5, weights)
    kept = ~model.outliers_
    assert 0 < model.outliers_.sum() < 200
    rows, labels, weights_kept = X[kept], model.labels_[kept], weights[kept]
    squares = cdist(rows, model.cluster_centers_, "sqeuclidean")
    np.testing.assert_array_equal(labels, squares.argmin(axis=1))
    means = [np.average(rows[labels == c], 0, weights_kept[labels == c]) for c in range(5)]
    np.testing.assert_allclose(model.cluster_centers_, means, atol=1e-9)
    assert model.inertia_ == pytest.approx(weights_kept @ squares.min(axis=1))
    assert model.score(X, sample_weight=weights) == pytest.approx(-model.inertia_)
    assert (np.diff(np.unique(labels, return_index=True)[1]) > 0).all()
    assert_detects_as_fitted(model, X, model)
    assert model.detect(X[7:8]).scores == model.outlier_scores_[7]


@pytest.mark.parametrize(
    "change",
    [
        lambda X: (X + 1e5).astype(np.float32),
        lambda X: X + 1.7e9,
        lambda X: X * 1e-30,
        lambda X: (X * 1e17).astype(np.float32),
        lambda X: np.asfortranarray(X * 1000).astype(int),
        sparse.csr_array,
    ],
)
def test_offset_scale_and_layout_change_nothing(make, change):
    X, _ = make.dirty(600, 3, 3)
    plain, changed = fit(X), fit(change(X))
    np.testing.assert_array_equal(changed.labels_[:600], plain.labels_[:600])
    np.testing.assert_array_equal(changed.outliers_, plain.outliers_)
    np.testing.assert_array_equal(changed.predict(change(X)), changed.labels_)


@pytest.mark.parametrize("options", [{}, {"metric": "mahalanobis"}, {"k": range(1, 8)}])
def test_threads_change_no_byte(make, options):
    X, _ = make.dirty(20_000, 4, 5)
    one, four = (fit(X, n_jobs=n_jobs, **options) for n_jobs in (1, 4))
    assert one.cluster_centers_.tobytes() == four.cluster_centers_.tobytes()
    assert_detects_as_fitted(one, X, four)


def test_a_row_of_weight_zero_has_no_effect(make):
    X = make.rng.random((500, 2))
    weighted = fit(np.vstack([[1e4, 1e4], X]), 3, np.r_[0, np.ones(500)])
    np.testing.assert_allclose(weighted.cluster_centers_, fit(X).cluster_centers_)
    np.testing.assert_allclose(weighted.outlier_scores_[1:], fit(X).outlier_scores_)
    assert weighted.outliers_[0]


def test_a_heavy_row_is_a_cluster(make):
    X = np.vstack([make.blobs(300, 2, 2)[0], [500, 500]])
    assert fit(X).outliers_[-1]
    assert not fit(X, 3, np.r_[np.ones(300), 150]).outliers_.any()


def test_a_giant_weight_makes_no_outliers_of_the_rest(make):
    X, groups, _ = make.blobs(300, 3, 2)
    model = fit(X, 3, np.r_[1e6, np.ones(299)])
    assert not model.outliers_.any()
    np.testing.assert_array_equal(model.labels_, groups)


def test_too_few_distinct_rows_are_said(make):
    with pytest.warns(ConvergenceWarning, match=r"distinct clusters \(4\)"):
        model = fit(make.rng.normal(size=(4, 2)).repeat(20, axis=0), 6)
    assert not model.outliers_.any()


def test_an_array_as_init_keeps_its_numbers(make):
    X, groups, centers = make.blobs(300, 3, 2)
    model = fit(np.vstack([X, make.scattered(20, centers)]), init=centers[::-1])
    np.testing.assert_array_equal(model.labels_[:300], 2 - groups)


@pytest.mark.parametrize("metric", ["euclidean", "mahalanobis"])
def test_a_missing_value_outside_the_sample_is_named(make, metric):
    X = make.blobs(50_000, 3, 2)[0]
    model = fit(X[:300], metric=metric)
    X[41_234, 1] = np.nan
    for call in model.predict, model.fit:
        with pytest.raises(ValueError, match="NaN, first at row 41234, column 1"):
            call(X)


def test_cosine_flags_rows_by_direction(make):
    directions = np.eye(6)[np.arange(400) % 2] + make.rng.normal(0, 0.03, (400, 6))
    X = np.vstack([directions * make.rng.lognormal(0, 3, (400, 1)), np.eye(6)[3:]])
    model = fit(X, 2, metric="cosine")
    assert np.flatnonzero(model.outliers_).tolist() == [400, 401, 402]
    np.testing.assert_allclose(np.linalg.norm(model.cluster_centers_, axis=1), 1)
    np.testing.assert_array_equal(model.labels_[:400], np.arange(400) % 2)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_wide_sparse_rows_stay_sparse(make, metric):
    n, width, topics = 1500, 40_000, np.arange(1500) % 3
    words = make.rng.integers(300, size=(n, 40)) + 300 * topics[:, None]
    X = sparse.csr_array((np.ones(words.size), words.ravel(), np.arange(n + 1) * 40), (n, width))
    X = sparse.vstack([X, 500 * sparse.eye_array(2, width, k=9000)], format="csr")
    fit(X, metric=metric)  # compiles the kernels
    tracemalloc.start()
    model = fit(X, metric=metric)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < n * width * 8 / 5
    assert adjusted_rand_score(topics, model.labels_[:n]) == 1
    assert not model.outliers_[:n].any()
    assert metric == "cosine" or model.outliers_[n:].all()
    assert_detects_as_fitted(model, X, model)


def test_a_mapped_file_is_not_copied(make, tmp_path):
    X, groups = make.dirty(400_000, 3, 32, 0.001)
    np.save(tmp_path / "rows.npy", X.astype(np.float32))
    mapped = np.load(tmp_path / "rows.npy", mmap_mode="r")
    fit(mapped)  # compiles the kernels
    tracemalloc.start()
    model = fit(mapped)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < mapped.nbytes / 2
    assert model.outliers_.sum() == len(X) - len(groups)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"metric": "cosine"},
        {"metric": "mahalanobis"},
        {"metric": "mahalanobis", "covariance": "per_cluster"},
    ],
)
def test_the_state_survives_json(make, dtype, options):
    X = pd.DataFrame(make.dirty(300, 3, 3)[0].astype(dtype), columns=["a", "b", "c"])
    for kind in KMeans, RobustKMeans:
        model = kind(3, random_state=0, **options).fit(X)
        restored = restore_state(json.loads(json.dumps(export_state(model), allow_nan=False)))
        assert type(restored) is kind
        np.testing.assert_array_equal(restored.predict(X), model.labels_)
        np.testing.assert_array_equal(restored.transform(X), model.transform(X))
    assert_detects_as_fitted(restored, X, model)


STATE = {
    "format": 1,
    "estimator": "RobustKMeans",
    "metric": "euclidean",
    "dtype": "float64",
    "centers": [[0, 0], [10, 0]],
    "outliers": {
        "means": [[0, 0], [10, 0]],
        "whiteners": [[[1, 0], [0, 1]], [[2, 0], [0, 2]]],
        "threshold": 5.5,
    },
}


def test_the_first_format_stays_readable():
    labels, outliers, scores = restore_state(STATE).detect([[3, 4], [10, 1], [12, 16]])
    assert (labels.tolist(), outliers.tolist()) == ([0, 1, 1], [False, False, True])
    assert scores.tolist() == [5, 2, 20]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("format", 2),
        ("estimator", ["KMeans"]),
        ("centers", [[0, 0], [1]]),
        ("centers", [[0, None], [1, 1]]),
        ("centers", [[0, 0, 0]]),
        ("feature_names", ["a"]),
        ("metric", "mahalanobis"),
        ("outliers", None),
    ],
)
def test_a_malformed_state_is_refused(name, value):
    with pytest.raises(ValueError, match="state has no usable"):
        restore_state({**STATE, name: value})
