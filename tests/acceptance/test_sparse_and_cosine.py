import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse
import sklearn.cluster
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import normalize
from threadpoolctl import threadpool_info, threadpool_limits

from metaseed import KMeans, RobustKMeans
from metaseed.engine.rows import unit

both = pytest.mark.parametrize("Estimator", [KMeans, RobustKMeans])


def documents(n=300, d=600, k=4, length=20, on_topic=0.6):
    """Word counts, in which each topic has words of its own; and the topics."""
    rng, topics = np.random.default_rng(0), np.arange(n) % k
    rows = np.repeat(np.arange(n), length)
    own = rng.integers(15, size=len(rows)) * k + topics[rows]
    words = np.where(rng.random(len(rows)) < on_topic, own, rng.integers(d, size=len(rows)))
    return csr_array((np.ones(len(rows)), (rows, words)), shape=(n, d)), topics


@both
@pytest.mark.parametrize("form", ["csr", "csc", "coo", "lil", "dok", "bsr"])
@pytest.mark.parametrize("kind", ["array", "matrix"])
def test_every_format(Estimator, form, kind):
    X, topics = documents()
    given = getattr(scipy.sparse, f"{form}_{kind}")(X.astype(int))
    assert_array_equal(Estimator(4, random_state=0).fit_predict(given), topics)


@both
@pytest.mark.parametrize("d", [60, 600])
@pytest.mark.parametrize("index", [np.int32, np.int64])
def test_unsorted_and_repeated_entries_count_as_their_sums_and_stay(Estimator, d, index):
    X, topics = documents(d=d)
    columns = np.repeat(X.indices, 2)[::-1].astype(index)
    starts = (2 * (X.nnz - X.indptr[::-1])).astype(index)
    given = csr_array((np.repeat(X.data / 2, 2)[::-1], columns.copy(), starts), shape=X.shape)
    model = Estimator(4, random_state=0).fit(given)
    assert_array_equal(model.labels_, topics)
    assert_allclose(model.transform(given), cdist(X.toarray()[::-1], model.cluster_centers_))
    assert_array_equal(given.indices, columns)


@both
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_memory_follows_the_non_zeros_and_the_centres(Estimator, metric):
    X, topics = documents(n=5000, d=100_000)
    model = Estimator(4, metric=metric, effort="fast", random_state=0).fit(X)
    tracemalloc.start()
    model.fit(X).transform(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 40 * (12 * X.nnz + model.cluster_centers_.nbytes)  # a dense copy takes 900 times
    assert adjusted_rand_score(topics, model.labels_) > 0.99


def test_faint_topics_reach_a_lower_sse_than_scikit_learns():
    X = normalize(documents(2000, 5000, 10, 30, 0.12)[0])
    X.indices, X.indptr = X.indices.astype(np.int32), X.indptr.astype(np.int32)
    theirs = sklearn.cluster.KMeans(10, n_init=3, random_state=0).fit(X)
    assert KMeans(10, effort="fast", random_state=0).fit(X).inertia_ < theirs.inertia_


@pytest.mark.parametrize("sparse", [True, False])
def test_threads_do_not_change_a_fit_that_multiplies_matrices(sparse):
    X, outcomes = documents(6000, 5000, 10, 30, 0.05)[0], set()
    X, before = X if sparse else X[:300].toarray(), threadpool_info()
    for threads in 1, 2, 4:
        with threadpool_limits(threads):
            model = KMeans(10, effort="fast", random_state=0, n_jobs=threads).fit(X)
        outcomes.add((model.cluster_centers_.tobytes(), model.inertia_))
    assert len(outcomes) == 1
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda k: KMeans(k, effort="fast").fit(X), range(2, 8)))
    assert all(library in threadpool_info() for library in before)


@pytest.mark.parametrize(
    ("dtype", "scale", "offset"),
    [("f8", 1, 1.7e9), ("f4", 1, 1e5), ("f4", 1e-30, 0), ("f4", 1e19, 0)],
)
def test_sparse_numbers_stay_right_at_any_offset_and_scale(dtype, scale, offset):
    counts, topics = documents()
    dense = counts.toarray() * scale
    dense[:, -1] += offset
    dense = dense.astype(dtype)
    X = csr_array(dense)
    model = KMeans(4, random_state=0).fit(X)
    distances = cdist(dense, model.cluster_centers_)
    assert_array_equal(model.labels_, topics)
    assert_array_equal(model.predict(X[:3]), topics[:3])
    assert_allclose(model.inertia_, (distances.min(axis=1) ** 2).sum(), rtol=1e-9)
    assert_allclose(model.transform(X), distances, rtol=1e-6)


@both
@pytest.mark.parametrize(("d", "form"), [(2, np.array), (2, csr_array), (500, csr_array)])
@pytest.mark.parametrize("optimizer", ["memetic", None])
def test_cosine_sees_directions_and_puts_a_zero_row_in_cluster_0(Estimator, d, form, optimizer):
    rng, groups = np.random.default_rng(0), np.arange(200) % 2
    angles = groups + rng.normal(0, 0.05, 200)
    unit = np.pad(np.column_stack([np.cos(angles), np.sin(angles)]), [(0, 0), (0, d - 2)])
    X = form(np.insert(unit * 10 ** rng.uniform(-200, 200, (200, 1)), 9, 0, axis=0))
    model = Estimator(2, metric="cosine", optimizer=optimizer, random_state=0).fit(X)
    centers = normalize([unit[groups == c].sum(axis=0) for c in (0, 1)])
    assert_allclose(model.cluster_centers_, centers)
    assert_array_equal(model.labels_, np.insert(groups, 9, 0))
    assert_array_equal(model.predict(X), model.labels_)
    assert_allclose(model.transform(X), np.insert(1 - unit @ centers.T, 9, 1, axis=0), atol=1e-14)
    assert_allclose([model.inertia_, -model.score(X)], ((unit - centers[groups]) ** 2).sum())


def test_cosine_on_rows_that_cancel_or_are_all_zero():
    model = KMeans(1, metric="cosine").fit([[1.0, 0], [-1, 0]])
    assert np.linalg.norm(model.cluster_centers_) == pytest.approx(1)
    assert model.inertia_ == pytest.approx(4)
    with pytest.raises(ValueError, match="zeros"):
        model.fit(np.zeros((5, 2)))


def test_cosine_on_an_array_too_large_to_copy(monkeypatch):
    X = np.random.default_rng(0).normal(size=(30_000, 10))
    X[5] = 0
    model = KMeans(6, metric="cosine", effort="fast", random_state=0)
    labels = model.fit_predict(X)
    monkeypatch.setattr(unit, "_LARGEST_COPY", 0)
    assert_array_equal(model.fit_predict(X), labels)
