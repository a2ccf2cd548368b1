"""Inputs on which users of K-means libraries report wrong results."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from metaseed import KMeans, RobustKMeans
from metaseed.methods import FPAKMeans

both = pytest.mark.parametrize("Estimator", [KMeans, RobustKMeans])
TRIANGLE = np.array([[0.0, 0], [10, 0], [0, 10]])


def blobs(centers, size=100):
    """Unit blobs, and their labels in the order of their first rows."""
    labels = np.tile(np.arange(len(centers)), size)
    return centers[labels] + np.random.default_rng(0).normal(size=centers[labels].shape), labels


def inliers(model):
    return ~getattr(model, "outliers_", np.zeros(len(model.labels_), bool))


def true_sse(model, X):
    errors = (X.astype(float) - model.cluster_centers_[model.labels_]) ** 2
    return errors[inliers(model)].sum()


@both
@pytest.mark.parametrize("size", [100, 10_000])
@pytest.mark.parametrize(
    ("dtype", "scale", "offset"),
    [
        ("f4", 1, 1e5),
        ("f8", 1, 1.7e9),
        ("f8", 1, -1e14),
        ("f4", 1e-30, 0),
        ("f8", 1e-30, 0),
        ("f8", 1e-140, 0),
        ("f4", 1e19, 0),
        ("f4", 1e15, 1e19),
        ("f4", 1e37, 0),
        ("f8", 1e140, 0),
    ],
)
def test_any_offset_and_scale(Estimator, size, dtype, scale, offset):
    rows, labels = blobs(TRIANGLE * 1.3, size)
    X = (rows * scale + offset).astype(dtype)
    model = Estimator(3, random_state=0).fit(X)
    assert_array_equal(model.labels_, labels)
    assert_array_equal(model.predict(X), labels)
    assert model.converged_
    assert_allclose(model.inertia_, true_sse(model, X), rtol=1e-9)
    assert_allclose(model.transform(X), cdist(X, model.cluster_centers_), rtol=1e-6)


@both
@pytest.mark.parametrize("size", [50, 8000])
@pytest.mark.parametrize(("dtype", "gap"), [("f4", 1e6), ("f8", 1e13)])
def test_groups_far_from_each_other(Estimator, size, dtype, gap):
    rows, labels = blobs(np.vstack([TRIANGLE * 1.3 + shift for shift in (-gap, 0, gap)]), size)
    X = rows.astype(dtype)
    model = Estimator(9, random_state=0).fit(X)
    assert_array_equal(model.labels_, labels)
    assert_array_equal(model.predict(X), labels)
    assert_allclose(model.inertia_, true_sse(model, X), rtol=1e-9)


@both
def test_any_type_and_layout_gives_the_same_answer_and_is_left_alone(Estimator):
    rows, labels = blobs(TRIANGLE)
    whole = np.round(rows * 5 + 50)
    forms = [whole.astype(kind) for kind in ("f2", "f4", "f8", ">f8", "u1", "i4", "i8", "O")]
    forms += [np.asfortranarray(whole), whole.repeat(2, axis=1)[:, ::2]]
    for X in forms:
        X.flags.writeable = False
    for X in [*forms, whole.tolist()]:
        model = Estimator(3, random_state=0, copy_x=False).fit(X)
        assert model.cluster_centers_.dtype == ("f4" if X is forms[1] else "f8")
        for other in forms:
            assert_array_equal(model.predict(other), labels)
            assert_allclose(model.transform(other), model.transform(whole), rtol=1e-6)
        assert_array_equal(X, whole)


@both
@pytest.mark.parametrize("n", [2000, 50_000])
def test_one_seed_gives_the_same_bytes(Estimator, n):
    X = np.random.default_rng(0).random((n, 5))
    model = Estimator(12, effort="fast", random_state=3)
    fits = [clone(model).set_params(n_jobs=n_jobs).fit(X) for n_jobs in (1, 2, 4)]
    fits.append(model.fit(X).fit(X))
    outcomes = {(f.cluster_centers_.tobytes(), f.labels_.tobytes(), f.inertia_) for f in fits}
    assert len(outcomes) == 1


@both
def test_a_grid_is_found_and_numbered_alike_on_every_seed(Estimator):
    grid = np.indices((5, 5)).reshape(2, -1).T * 8.0
    X, _ = blobs(grid, 40)
    for seed in range(30):
        assert np.abs(Estimator(25, random_state=seed).fit(X).cluster_centers_ - grid).max() < 1


@both
@pytest.mark.parametrize("options", [{}, {"optimizer": None}, {"init": "random"}])
def test_a_row_of_weight_zero_has_no_effect(Estimator, options):
    X = np.random.default_rng(0).random((500, 2))
    model = Estimator(5, random_state=0, **options)
    without = clone(model).fit(X)
    model.fit(np.insert(X, 7, 1e4, axis=0), sample_weight=np.insert(np.ones(500), 7, 0))
    assert_allclose(model.cluster_centers_, without.cluster_centers_)
    assert_array_equal(np.delete(model.labels_, 7), without.labels_)
    assert_allclose(model.inertia_, without.inertia_)
    with pytest.raises(ValueError, match=r"sample_weight.*row 3"):
        model.fit(X, sample_weight=np.where(np.arange(500) == 3, -1, 1))


@both
@pytest.mark.parametrize("optimizer", ["memetic", None])
def test_few_distinct_rows(Estimator, optimizer):
    X = np.random.default_rng(0).random((10, 2))
    model = Estimator(6, optimizer=optimizer, random_state=0)
    with pytest.warns(ConvergenceWarning, match=r"distinct clusters \(4\)"):
        model.fit(np.tile(X[:4], (20, 1)))
    assert_array_equal(model.labels_, np.tile(range(4), 20))
    assert model.n_iter_ <= 3
    assert model.inertia_ < 1e-25
    for k in 1, 8, 10:
        assert len(set(model.set_params(n_clusters=k).fit_predict(X))) == k
    assert model.inertia_ == 0


@both
def test_the_end_is_a_fixed_point_or_says_that_it_is_not(Estimator):
    X = np.random.default_rng(0).random((3000, 2))
    model = Estimator(8, random_state=0).fit(X)
    kept, labels = X[inliers(model)], model.labels_[inliers(model)]
    assert model.converged_
    assert_allclose(model.cluster_centers_, [kept[labels == c].mean(axis=0) for c in range(8)])
    assert_array_equal(labels, cdist(kept, model.cluster_centers_).argmin(axis=1))
    assert not Estimator(8, optimizer=None, max_iter=2, random_state=0).fit(X).converged_


def test_rows_midway_between_centres_are_labelled_as_predict_labels_them():
    X = np.arange(12.0)[:, None]
    for seed in range(30):
        model = KMeans(4, optimizer=None, random_state=seed)
        assert_array_equal(model.fit_predict(X), model.predict(X))


@both
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize(("value", "name"), [(np.nan, "NaN"), (-np.inf, "infinity")])
@pytest.mark.parametrize(
    ("n", "d", "form"),
    [(60, 4, np.array), (30_000, 4, np.float32), (60, 4, csr_array), (60, 200, csr_array)],
)
def test_the_first_value_that_is_not_finite_is_named(Estimator, metric, value, name, n, d, form):
    X = np.zeros((n, d))
    X[:, :4] = np.random.default_rng(0).random((n, 4))
    model = Estimator(2, metric=metric, effort="fast").fit(form(X))
    X[41, 2] = X[41, 3] = X[-1, 0] = value
    plain = Estimator(2, metric=metric, optimizer=None, init=X[:2])
    for method in model.predict, model.transform, model.score, model.fit, plain.fit:
        with pytest.raises(ValueError, match=f"{name}, first at row 41, column 2"):
            method(form(X))


@pytest.mark.parametrize("effort", ["fast", "balanced"])
def test_a_small_far_group_gets_a_centre(effort):
    X = np.random.default_rng(0).normal(size=(20_010, 2))
    X[5000:5010] += 100
    model = KMeans(2, effort=effort, random_state=0).fit(X)
    assert_array_equal(np.flatnonzero(model.labels_), range(5000, 5010))
    assert_allclose(model.inertia_, true_sse(model, X))


def test_thousands_of_clusters_need_no_matrix_of_distances():
    X = np.random.default_rng(0).random((250_000, 2), np.float32)
    model = KMeans(2000, effort="fast", random_state=0)
    clone(model).fit(X).predict(X)  # compiling takes memory too
    tracemalloc.start()
    model.fit(X).predict(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(X) * 2000 / 8  # one bit for each distance


@both
@pytest.mark.parametrize("n", [1000, 30_000])
def test_a_good_init_comes_back_no_worse_and_with_its_numbers(Estimator, n):
    X = np.random.default_rng(0).random((n, 2))
    good = Estimator(15, random_state=0).fit(X)
    again = Estimator(15, init=good.cluster_centers_[::-1], effort="fast", random_state=1).fit(X)
    assert again.inertia_ <= good.inertia_ * (1 + 1e-12)
    assert np.mean(again.labels_ == 14 - good.labels_) > 0.9


@both
@pytest.mark.parametrize("weight", [np.nan, np.inf])
def test_a_single_weight_must_be_finite(Estimator, weight):
    with pytest.raises(ValueError, match="sample_weight"):
        Estimator(3).fit(blobs(TRIANGLE)[0], sample_weight=weight)


@pytest.mark.parametrize("Estimator", [KMeans, RobustKMeans, FPAKMeans])
def test_earlier_centres_do_not_label_the_wider_rows_of_a_failed_fit(Estimator):
    model = Estimator(3, random_state=0).fit(blobs(TRIANGLE)[0])
    with pytest.raises(ValueError, match="NaN"):
        model.fit(np.full((5, 7), np.nan))
    with pytest.raises(ValueError, match="expecting 2 features"):
        model.predict(np.ones((4, 7)))


@pytest.mark.parametrize(
    ("cells", "error"),
    [
        (pd.date_range("2020", periods=3), TypeError),
        (["1", "x", "2"], ValueError),
        ([[1, 2], [3, 4], [5, 6]], ValueError),
        (np.array([1, pd.NA, 2], object), TypeError),
    ],
)
def test_a_column_that_is_not_numbers_is_named(cells, error):
    with pytest.raises(error, match="column 'odd'"):
        KMeans(2).fit(pd.DataFrame({"spend": np.arange(3.0), "odd": cells}))
