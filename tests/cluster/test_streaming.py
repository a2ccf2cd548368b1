"""partial_fit."""

import pickle

import numpy as np
import pytest
import sklearn.cluster
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.cluster import KMeans as Reference
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

from metaseed import KMeans, MiniBatchKMeans
from metaseed.cluster import streaming
from metaseed.engine.refine.quantized import QuantizedRefiner

CENTERS = 12.0 * np.mgrid[1:4, 1:4].reshape(2, -1).T


@pytest.fixture(scope="module")
def blobs():
    return make_blobs(18_000, centers=CENTERS, random_state=0)


def streamed(model, X, size):
    for start in range(0, X.shape[0], size):
        model.partial_fit(X[start : start + size])
    return model


@pytest.mark.parametrize("in_order", [False, True])
def test_any_order_of_rows_comes_near_a_whole_fit(blobs, in_order):
    X, truth = blobs
    model = streamed(KMeans(9, random_state=0), X[truth.argsort()] if in_order else X, 500)
    assert -model.score(X) < 1.002 * Reference(9, init=CENTERS).fit(X).inertia_


def test_clusters_keep_their_numbers_and_labels_concern_the_batch(blobs):
    X = blobs[0]
    model = KMeans(9, random_state=0).partial_fit(X[:300])
    first = model.predict(CENTERS)
    streamed(model, X[300:6000], 300)
    assert np.array_equal(model.predict(CENTERS), first)
    costs = cdist(X[5700:6000], model.cluster_centers_, "sqeuclidean")
    assert np.array_equal(model.labels_, costs.argmin(axis=1))
    assert model.inertia_ == pytest.approx(costs.min(axis=1).sum())


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_clusters_keep_their_numbers_when_a_search_relocates_centres(metric):
    X = make_blobs([250, 150, 120, 80], 4, cluster_std=2.5, random_state=1)[0]
    X /= np.linalg.norm(X, axis=1, keepdims=True)
    for seed in range(10):
        model = streamed(KMeans(4, metric=metric, random_state=seed), X[:200], 100)
        before = model.cluster_centers_.copy()
        shifts = cdist(before, model.partial_fit(X[200:300]).cluster_centers_)
        is_mutual = shifts.argmin(axis=0)[shifts.argmin(axis=1)] == np.arange(4)
        assert np.array_equal(shifts.argmin(axis=1)[is_mutual], np.flatnonzero(is_mutual))


def test_one_centre_is_the_weighted_mean_of_a_fit_and_the_rows_after_it(blobs):
    X, weights = blobs[0][:200], np.arange(200.0)
    model = KMeans(1).fit(X[:100], sample_weight=weights[:100])
    for i in range(100, 200):
        model.partial_fit(X[i : i + 1], sample_weight=weights[i : i + 1])
    np.testing.assert_allclose(model.cluster_centers_[0], np.average(X, 0, weights))


def test_a_bad_batch_and_pickling_leave_no_trace(blobs):
    X = blobs[0][:4000]
    model = streamed(KMeans(12, random_state=0), X[:1000], 500)
    with pytest.raises(ValueError, match="NaN"):
        model.partial_fit(np.full((5, 2), np.nan))
    streamed(model := pickle.loads(pickle.dumps(model)), X[1000:], 500)
    unbroken = streamed(KMeans(12, random_state=0), X, 500)
    assert model.cluster_centers_.tobytes() == unbroken.cluster_centers_.tobytes()
    with pytest.raises(ValueError, match="same n_clusters"):
        model.set_params(n_clusters=3).partial_fit(X)


def test_the_model_does_not_grow_with_the_stream():
    model, rng = KMeans(4, effort="fast", random_state=0), np.random.default_rng(0)
    for _ in range(100):
        model.partial_fit(rng.random((4000, 2)))
    assert len(pickle.dumps(model)) < 100 * 4000 * 2 * 8 / 8


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_sparse_batches(metric):
    rng = np.random.default_rng(0)
    truth = rng.integers(3, size=900)
    X = np.zeros((900, 3000))
    X[np.arange(900)[:, None], 1000 * truth[:, None] + rng.integers(20, size=(900, 15))] = 1
    model = streamed(KMeans(3, metric=metric, random_state=0), sparse.csr_array(X), 300)
    assert adjusted_rand_score(truth, model.predict(X)) == 1


def test_without_an_optimizer_centres_are_running_means(blobs):
    X, truth = blobs
    model = streamed(KMeans(9, optimizer=None, init=CENTERS), X, 500)
    means = [X[truth == c].mean(axis=0) for c in range(9)]
    np.testing.assert_allclose(model.cluster_centers_, means)


def stored_vectors(value, d):
    if isinstance(value, dict):
        return [found for part in value.values() for found in stored_vectors(part, d)]
    return list(value) if isinstance(value, np.ndarray) and value.shape[1:] == (d,) else []


@pytest.mark.parametrize("size", [40, 700])
def test_a_pickle_holds_no_row_that_is_not_a_centre(size):
    X = np.random.default_rng(0).standard_t(2, (1400, 6))
    model = KMeans(30, random_state=0)
    for batch in np.split(X, len(X) // size):
        stored = stored_vectors(model.partial_fit(batch).__getstate__(), 6)
        others = cdist(stored, model.cluster_centers_).min(axis=1) > 1e-9
        assert (cdist(stored, X).min(axis=1)[others] > 1e-6).all()
    assert others.sum() > 30


def test_no_search_sees_more_than_the_batch_and_a_bounded_summary(monkeypatch):
    sizes, rng = [], np.random.default_rng(0)

    def noting(rows, **options):
        sizes.append(rows.n_rows)
        return QuantizedRefiner(rows, **options)

    monkeypatch.setattr(streaming, "QuantizedRefiner", noting)
    model = KMeans(4, random_state=0)
    for step in range(30):  # every batch is a surprise
        model.partial_fit(rng.standard_normal((300, 2)) + 4.0**step)
    assert len(sizes) == 30
    assert max(sizes) <= 300 + 4 * 64


def test_wide_groups_that_come_one_after_another_all_get_a_centre():
    X, truth = make_blobs(6000, 80, centers=100, random_state=0)
    model = streamed(KMeans(100, random_state=0), X[truth.argsort()].astype(np.float32), 500)
    assert adjusted_rand_score(truth, model.predict(X.astype(np.float32))) > 0.99


def test_mini_batch_kmeans_takes_scikit_learns_arguments_and_ends_below_it(blobs):
    X, peer = blobs[0], sklearn.cluster.MiniBatchKMeans(20, random_state=0, batch_size=500)
    model = MiniBatchKMeans(**peer.get_params())
    assert MiniBatchKMeans().get_params() == sklearn.cluster.MiniBatchKMeans().get_params()
    assert model.fit(X).inertia_ < peer.fit(X).inertia_
    assert np.array_equal(model.labels_, cdist(X, model.cluster_centers_).argmin(axis=1))
    assert model.n_steps_ == 36 * model.n_iter_
    model, peer = (streamed(clone(each), X, 500) for each in (model, peer))
    assert pickle.loads(pickle.dumps(model)).score(X) > peer.score(X)
    assert model.n_steps_ == peer.n_steps_


def test_mini_batch_kmeans_without_labels_or_reassignment(blobs):
    X, truth = blobs
    model = MiniBatchKMeans(9, random_state=0, compute_labels=False, reassignment_ratio=0)
    assert adjusted_rand_score(truth, model.fit_predict(X)) == 1
    before = model.cluster_centers_
    model.partial_fit(np.full((50, 2), 1e3))
    assert not hasattr(model, "labels_")
    assert 0 < np.abs(model.cluster_centers_ - before).max() < 30
    with pytest.raises(ValueError, match="'batch_size' parameter"):
        MiniBatchKMeans(batch_size=0).fit(X)


@pytest.mark.parametrize("options", [{}, {"metric": "cosine"}, {"missing": "ignore"}])
def test_it_goes_on_from_centres_that_were_sorted_by_hand(options):
    X = make_blobs([400, 200, 100, 50], 5, random_state=0)[0]
    if "missing" in options:
        X[::3, 0] = np.nan
    kept, edited = (KMeans(4, random_state=0, **options).partial_fit(X[:500]) for _ in range(2))
    order = [2, 0, 3, 1]
    edited.cluster_centers_ = edited.cluster_centers_[order]
    expected = kept.partial_fit(X[500:]).cluster_centers_[order]
    np.testing.assert_allclose(edited.partial_fit(X[500:]).cluster_centers_, expected, atol=1e-3)


def test_a_centre_that_was_moved_by_hand_keeps_its_weight():
    model = KMeans(2, optimizer=None).partial_fit([[0.0], [0.0], [0.0], [10.0]])
    model.cluster_centers_ = [[2], [10]]
    assert model.partial_fit([[6.0]]).cluster_centers_.tolist() == [[3.0], [10.0]]
    model.cluster_centers_ = model.cluster_centers_[:1]
    with pytest.raises(ValueError, match="pass them as init"):
        model.partial_fit([[6.0]])


def test_the_optimizer_also_searches_later_batches_with_missing_cells(monkeypatch):
    X = make_blobs(400, 4, centers=3, random_state=0)[0]
    X[::3, 0] = np.nan
    model = KMeans(3, optimizer="pso", effort="fast", missing="ignore", random_state=0)
    model.partial_fit(X[:50])
    searches, minimize = [], streaming.minimize

    def noting(problem, search, **options):
        searches.append(type(search).__name__)
        return minimize(problem, search, **options)

    monkeypatch.setattr(streaming, "minimize", noting)
    best = KMeans(3, missing="ignore", random_state=0).fit(X).score(X)
    assert model.partial_fit(X[50:]).score(X) == pytest.approx(best, rel=1e-2)
    assert searches == ["PSO"]
