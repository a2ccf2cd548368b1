"""partial_fit."""

import pickle

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans as Reference
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

from metaseed import KMeans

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
