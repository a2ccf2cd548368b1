"""The fitted model is one value: it is renumbered, built from centres or edited as a whole."""

import copy
import pickle

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import sklearn.cluster
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from stored_models import as_input, fit, next_centers, rows, unfitted

from metaseed import KMeans, MiniBatchKMeans, RobustKMeans
from metaseed.cluster.storing.export import export_state, restore_state

CLUSTERERS = [kind for kind in unfitted() if kind != "detector"]
PER_CLUSTER = "cluster_centers_", "prices_", "covariances_"
CENTERS = np.array([[5.0, 0], [0, 0.5]])


def assert_same(one, other):
    np.testing.assert_allclose(one, other, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("kind", CLUSTERERS)
def test_a_renumbered_copy_differs_in_the_numbers_alone(kind):
    model, X = fit(kind), as_input(kind, rows(1))
    before, order = pickle.dumps(model), np.roll(np.arange(model.n_clusters_), 1)
    renumbered = model.renumbered(order)
    for other in renumbered, pickle.loads(pickle.dumps(renumbered)):
        for name in filter(lambda name: hasattr(model, name), PER_CLUSTER):
            assert_same(getattr(other, name), getattr(model, name)[order])
        if hasattr(model, "labels_"):
            assert (order[other.labels_] == model.labels_).all()
        if hasattr(model, "predict"):
            assert (order[other.predict(X)] == model.predict(X)).all()
        if isinstance(model, KMeans):
            assert_same(other.transform(X), model.transform(X)[:, order])
            assert_same(other.score(X), model.score(X))
            assert (restore_state(export_state(other)).predict(X) == other.predict(X)).all()
        if hasattr(model, "detect"):
            assert_same(other.detect(X).scores, model.detect(X).scores)
        if hasattr(model, "partial_fit"):
            assert_same(next_centers(kind, other), next_centers(kind, model)[order])
    assert pickle.dumps(model) == before


def test_the_limits_of_each_cluster_follow_it():
    model, order = fit("limit-lists"), [2, 0, 1]
    other = model.renumbered(order)
    assert (other.size_min, other.size_max) == ([35, 10, None], [None, 20, 40])
    assert (np.bincount(clone(other).fit(rows(0)).labels_) == np.bincount(other.labels_)).all()
    assert_same(other.model_.geometry.limits, np.array(model.model_.geometry.limits)[:, order])


def test_fixed_centres_and_initial_centres_follow():
    X = pd.DataFrame(rows(0), columns=list("abc"))
    model = KMeans(3, init=X[:3], fixed_centers=X[:2], random_state=0).fit(X)
    other = model.renumbered([2, 1, 0])
    assert other.init.equals(X.iloc[[2, 1, 0]]) and other.fixed_centers.equals(X.iloc[[1, 0]])
    assert_same(other.cluster_centers_[1:], other.fixed_centers)
    assert other.renumbered([2, 1, 0]).fixed_centers.equals(X[:2])
    model.set_params(size_max=[40, 50, 60]).fit(X)
    assert model.renumbered([1, 0, 2]).size_max == [50, 40, 60]
    with pytest.raises(ValueError, match="fixed centres must stay the first 2"):
        model.renumbered([2, 1, 0])


def test_equal_fixed_centres_follow_too():
    X = rows(0)
    other = KMeans(5, fixed_centers=X[[0, 1, 0]]).fit(X).renumbered([2, 1, 0, 4, 3])
    assert_same(other.fixed_centers, other.cluster_centers_[:3])


@pytest.mark.parametrize("container", [np.asarray, da.from_array, dd.from_array])
def test_a_row_without_a_label_keeps_none_also_on_dask(container):
    X, numbers = rows(0)[:88], np.array([1, 2, 0, -1])
    X[4] = np.nan
    with dask.config.set(scheduler="synchronous"):
        model = KMeans(3, missing="ignore", random_state=0).fit(container(X))
        other = model.renumbered([2, 0, 1])
        assert type(other.labels_) is type(model.labels_)
        assert np.asarray(model.labels_)[4] == -1
        assert (np.asarray(other.labels_) == numbers[np.asarray(model.labels_)]).all()


@pytest.mark.parametrize(
    "order",
    [[0, 1], [0, 1, 1], [1, 2, 3], [-1, 0, 1], [0.0, 1, 2], [[0, 1, 2]], 3, None, "012", {0: 1}],
    ids=str,
)
def test_a_bad_order_is_refused(order):
    with pytest.raises(ValueError, match="each whole number from 0 to 2 once"):
        KMeans.from_centers(np.eye(3)).renumbered(order)


def test_an_unfitted_model_has_no_centres_and_no_numbers():
    assert not hasattr(KMeans(), "cluster_centers_")
    with pytest.raises(NotFittedError):
        KMeans(2).renumbered([1, 0])


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_a_model_from_centres_measures_as_scipy_does(metric, dtype):
    centers, X = (10 * rows(0)[:7]).astype(dtype), rows(1)
    expected, model = cdist(X, centers, metric), KMeans.from_centers(centers, metric=metric)
    centers[:] = 1
    for other in model, pickle.loads(pickle.dumps(model)):
        assert (other.predict(X) == expected.argmin(axis=1)).all()
        assert_same(other.transform(X), expected)
        assert (other.n_clusters, other.n_clusters_, other.n_features_in_) == (7, 7, 3)
        assert len(other.get_feature_names_out()) == 7


def test_a_frame_of_centres_names_the_features():
    model = MiniBatchKMeans.from_centers(pd.DataFrame(CENTERS, columns=["a", "b"]))
    assert model.predict(pd.DataFrame({"a": [4], "b": [0]})).tolist() == [0]
    with pytest.raises(ValueError, match="feature names"):
        model.predict(pd.DataFrame({"b": [0], "a": [4]}))


@pytest.mark.parametrize(
    ("estimator", "centers", "metric", "message"),
    [
        (KMeans, CENTERS, "mahalanobis", "not metric='mahalanobis'"),
        (KMeans, [[0, 0], [1, 1]], "cosine", "no direction"),
        (KMeans, [[np.nan, 0]], "euclidean", "NaN"),
        (KMeans, [1, 2], "euclidean", "2D array"),
        (RobustKMeans, CENTERS, "euclidean", "cannot score outliers"),
    ],
)
def test_centres_that_make_no_model_are_refused(estimator, centers, metric, message):
    with pytest.raises(ValueError, match=message):
        estimator.from_centers(centers, metric=metric)


@pytest.mark.parametrize("is_fitted", [False, True])
def test_assigned_centres_count_by_direction_under_cosine(is_fitted):
    model = KMeans(2, metric="cosine")
    model = model.fit([[1, 1], [1, -1]]) if is_fitted else model
    model.cluster_centers_ = CENTERS
    assert model.predict([[1, 0.1]]).tolist() == [0]
    assert_same(model.transform([[1, 0.1]]), cdist([[1, 0.1]], CENTERS, "cosine"))
    assert CENTERS[0, 0] == 5


def reverse(model):
    model.cluster_centers_ = model.cluster_centers_[::-1].copy()


def reverse_in_place(model):
    model.cluster_centers_[:] = model.cluster_centers_[::-1].copy()


def shift(model):
    model.cluster_centers_ += 3


def scale_by_an_alias(model):
    centers = model.cluster_centers_
    centers *= 2


def move_one_value(model):
    model.cluster_centers_[0][1] = 7


def sort(model):
    model.cluster_centers_.sort(axis=0)


DERIVED = ["method-gfpa", "method-density-weight", "method-local-space", "method-dlckdt"]
IN_PLACE = [reverse_in_place, shift, scale_by_an_alias, move_one_value, sort]


@pytest.mark.parametrize("edit", [reverse, *IN_PLACE])
@pytest.mark.parametrize("kind", ["kmeans", "stream", "minibatch"])
def test_a_euclidean_model_follows_an_edit_as_scikit_learns_does(kind, edit):
    ours, X = pickle.loads(pickle.dumps(fit(kind))), rows(1)
    theirs = sklearn.cluster.KMeans(3, n_init=1).fit(X)
    theirs.cluster_centers_ = ours.cluster_centers_.copy()
    edit(ours), edit(theirs)
    for model in ours, pickle.loads(pickle.dumps(ours)), restore_state(export_state(ours)):
        assert (model.predict(X) == theirs.predict(X)).all()
        assert_same(model.transform(X), theirs.transform(X))


@pytest.mark.parametrize("kind", ["kmeans", "stream", "stream-missing"])
@pytest.mark.parametrize("reload", [copy.deepcopy, lambda model: model])
def test_a_stream_follows_centres_that_were_reordered_in_place(kind, reload):
    model = reload(fit(kind))
    expected = next_centers(kind, model)[::-1]
    reverse_in_place(model)
    assert_same(next_centers(kind, model), expected)


def test_the_number_of_clusters_follows_assigned_centres():
    model = fit("stream-missing")
    model.cluster_centers_ = model.cluster_centers_[:2]
    model = pickle.loads(pickle.dumps(model)).renumbered([1, 0])
    assert model.n_clusters_ == len(model.get_feature_names_out()) == 2


@pytest.mark.parametrize("kind", ["equal-sizes", "fixed", "pooled", "robust", "cosine", *DERIVED])
def test_an_edit_that_the_model_cannot_follow_is_refused(kind):
    model = fit(kind)
    before = pickle.dumps(model)
    for edit in IN_PLACE if kind == "cosine" else [reverse, *IN_PLACE]:
        with pytest.raises(ValueError, match=r"renumbered.*from_centers"):
            edit(model)
    assert pickle.dumps(model) == before


def test_read_only_centres_are_otherwise_a_plain_array():
    centers = fit("robust").cluster_centers_
    assert type(centers * 2) is type(pickle.loads(pickle.dumps(centers))) is np.ndarray
    assert type(centers.sum()) is np.float64
    assert repr(centers).startswith("array(")
    edited = centers.copy()
    edited[0] = 1
    edited += 1
    assert edited[0].tolist() == [2, 2, 2] != centers[0].tolist()


def test_a_threshold_that_is_set_holds_everywhere():
    model, X = fit("robust"), rows(0)
    model.outlier_threshold_ = np.inf
    for other in model, pickle.loads(pickle.dumps(model)), restore_state(export_state(model)):
        assert not other.detect(X).outliers.any()
        assert_same(other.score(X), -(other.transform(X).min(axis=1) ** 2).sum())


@pytest.mark.parametrize("kind", ["robust", "cosine", "pooled", "limit-lists", "missing"])
def test_labels_with_other_centres_keep_the_metric_and_the_prices(kind):
    model, X = fit(kind), as_input(kind, rows(1))
    moved = model.cluster_centers_[::-1] + 0.5
    offsets = np.nan_to_num(X[:, None] - moved)
    costs = (offsets**2).sum(axis=2) + getattr(model, "prices_", 0)
    if kind == "cosine":
        costs = cdist(X, moved, "cosine")
    if kind == "pooled":
        costs = cdist(X, moved, "mahalanobis", VI=np.linalg.inv(model.covariances_[0]))
    assert (model.model_.labels_with_centers(X, moved) == costs.argmin(axis=1)).all()


@pytest.mark.parametrize("kind", ["stream", "stream-cosine", "stream-missing", "minibatch"])
@pytest.mark.parametrize("weights", [0, np.zeros(90), pd.Series([0] * 90)], ids=type)
def test_a_batch_of_weight_zero_is_labelled_and_has_no_other_effect(kind, weights):
    model, untouched, X = fit(kind), fit(kind), as_input(kind, rows(1))
    model.partial_fit(X, sample_weight=weights)
    assert (model.labels_ == untouched.predict(X)).all() and model.inertia_ == 0
    assert (
        model.partial_fit(X).cluster_centers_ == untouched.partial_fit(X).cluster_centers_
    ).all()
    with pytest.raises(ValueError, match="sample_weight"):
        model.partial_fit(X, sample_weight=np.zeros(5))
    for first_call in clone(model).fit, clone(model).partial_fit:
        with pytest.raises(ValueError, match="zero"):
            first_call(X, sample_weight=weights)


@pytest.mark.parametrize("method", ["predict", "transform", "score"])
def test_a_nan_written_into_the_centres_is_blamed_on_them(method):
    model = KMeans.from_centers(CENTERS)
    model.cluster_centers_[1, 0] = np.nan
    with pytest.raises(ValueError, match="cluster_centers_ contains NaN"):
        getattr(model, method)(CENTERS[:1])


def test_errors_about_bare_centres_name_the_cause():
    with pytest.raises(ValueError, match=r"Input centers contains NaN\.$"):
        KMeans.from_centers([[np.nan, 1]])
    with pytest.raises(ValueError, match="centres from from_centers"):
        KMeans.from_centers(CENTERS).partial_fit(CENTERS)


def test_labels_of_removed_centres_are_not_renumbered():
    model = KMeans(4, random_state=0).fit(np.eye(4))
    model.cluster_centers_ = model.cluster_centers_[:3]
    assert not hasattr(model.renumbered([0, 1, 2]), "labels_")


@pytest.mark.filterwarnings("error")
def test_a_cluster_that_its_limit_empties_is_not_blamed_on_duplicates():
    X = np.random.default_rng(0).normal(size=(60, 2))
    assert set(KMeans(3, size_max=[0, 60, 60], random_state=0).fit(X).labels_) == {1, 2}
