"""The search for many centres among wide rows."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans as Reference
from sklearn.metrics import adjusted_rand_score

from metaseed import KMeans, seed_centers
from metaseed.cluster.fit.plans.by_shape import QuantizedPlan
from metaseed.engine.reduce.coreset import coreset
from metaseed.engine.rows.dense import Rows

K = 200


@pytest.fixture(autouse=True)
def in_8_bits(monkeypatch):
    monkeypatch.setattr(QuantizedPlan, "cost", lambda plan: 0)


@pytest.fixture(scope="module")
def blobs():
    rng = np.random.default_rng(0)
    truth = rng.choice(K, 16_000, p=rng.dirichlet(np.full(K, 4)))
    X = 3 * rng.standard_normal((K, 70))[truth] + rng.standard_normal((len(truth), 70))
    return X.astype(np.float32), truth


@pytest.fixture(scope="module")
def embeddings():
    spectrum = np.arange(1, 71) ** -0.5
    return (np.random.default_rng(1).standard_normal((16_000, 70)) * spectrum).astype(np.float32)


@pytest.mark.parametrize("offset", [0, 1e4])
def test_every_blob_gets_its_centre(blobs, offset):
    X, truth = blobs
    model = KMeans(K, random_state=0).fit(X + np.float32(offset))
    assert adjusted_rand_score(truth, model.labels_) == 1


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_centres_alone_part_the_blobs(blobs, metric):
    X, truth = blobs
    centers = seed_centers(X, K, 0, metric=metric)
    assert centers.dtype == X.dtype
    assert adjusted_rand_score(truth, cdist(X, centers, metric).argmin(axis=1)) > 0.99


def test_sse_is_below_scikit_learns_and_covers_every_row(embeddings):
    model = KMeans(K, random_state=0).fit(embeddings)
    costs = cdist(embeddings, model.cluster_centers_, "sqeuclidean")
    assert np.array_equal(model.labels_, costs.argmin(axis=1))
    assert model.inertia_ == pytest.approx(costs.min(axis=1).sum())
    assert model.inertia_ < Reference(K, random_state=0).fit(embeddings).inertia_
    assert (np.diff(model.history_.sse) < 0).all()


def test_threads_do_not_change_the_result(embeddings):
    fits = [KMeans(K, effort="fast", random_state=3, n_jobs=n).fit(embeddings) for n in (1, 2, 4)]
    assert len({fit.cluster_centers_.tobytes() for fit in fits}) == 1


def test_rows_of_weight_zero_get_no_centre_and_a_few_far_rows_get_one(embeddings):
    X, weights = embeddings.copy(), np.ones(len(embeddings))
    X[:300] += 50
    X[-5:] -= 50
    weights[:300] = 0
    model = KMeans(K, random_state=0).fit(X, sample_weight=weights)
    assert model.cluster_centers_.max() < 25
    assert not np.isin(model.labels_[:-5], model.labels_[-5:]).any()


def test_clusters_too_fine_for_8_bits_are_still_found(blobs):
    X, truth = blobs[0].astype(float), blobs[1]
    X[:, 0] += 1e6 * (truth % 3)
    model = KMeans(K, effort="fast", random_state=0).fit(X)
    assert adjusted_rand_score(truth, model.labels_) > 0.9


def test_fewer_distinct_rows_than_clusters(embeddings):
    with pytest.warns(Warning, match=r"distinct clusters \(40\)"):
        model = KMeans(K, random_state=0).fit(np.tile(embeddings[:40], (400, 1)))
    assert model.inertia_ < 1e-9


def test_cosine_centres_have_length_one(blobs):
    model = KMeans(K, metric="cosine", random_state=0).fit(blobs[0])
    np.testing.assert_allclose(np.linalg.norm(model.cluster_centers_, axis=1), 1, rtol=1e-6)
    assert adjusted_rand_score(blobs[1], model.labels_) > 0.99


def test_a_coreset_keeps_far_rows_and_the_total_weight(embeddings):
    X = embeddings.copy()
    X[100:103] += 100
    sample = coreset(Rows(X), 2000, np.random.default_rng(0))
    assert (sample.X[:, 0] > 50).sum() == 3
    assert sample.n_rows < 2200
    assert sample.weights.sum() == pytest.approx(len(X), rel=0.1)


def test_a_time_limit_is_spent_on_iterations(embeddings, ticking_clock):
    model = KMeans(K, time_limit=0.3, random_state=0, n_jobs=1).fit(embeddings)
    assert model.history_.seconds[-1] > 0.25
    assert model.inertia_ == pytest.approx(-model.score(embeddings))
