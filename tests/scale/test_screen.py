"""The 8-bit screen gives the labels that float64 arithmetic gives."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans as Reference

from metaseed import KMeans
from metaseed.engine.rows.dense import Rows
from metaseed.engine.rows.screen import ScreenAssigner

DTYPES = [np.float32, np.float64]


def noise(rng, n, d):
    return rng.standard_normal((n, d))


def decaying(rng, n, d):
    return noise(rng, n, d) / np.arange(1, d + 1)


def counts(rng, n, d):
    return rng.poisson(0.3, (n, d)).astype(float)


def far_from_the_origin(rng, n, d):
    return noise(rng, n, d) + 1e4


def tiny(rng, n, d):
    return noise(rng, n, d) * 1e-30


def huge(rng, n, d):
    return noise(rng, n, d) * 1e19


def uneven_lengths(rng, n, d):
    return noise(rng, n, d) * rng.lognormal(0, 0.5, (n, 1))


def assert_nearest(X, centers, labels):
    costs = cdist(X.astype(float), centers.astype(float), "sqeuclidean")
    np.testing.assert_allclose(costs[np.arange(len(X)), labels], costs.min(axis=1), rtol=1e-13)


def screened(X, centers, repeated=False, n_jobs=None):
    assigner = ScreenAssigner(Rows(X, n_jobs=n_jobs), centers, repeated)
    labels = np.zeros(len(X), np.int32)
    assigner(centers, labels)
    return assigner, labels


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    "make", [noise, decaying, counts, far_from_the_origin, tiny, huge, uneven_lengths]
)
@pytest.mark.parametrize(("n", "d", "k"), [(1001, 37, 70), (500, 130, 193), (777, 64, 5)])
def test_labels_are_nearest_while_centres_move(make, dtype, n, d, k):
    X = make(np.random.default_rng(d), n, d).astype(dtype)
    centers = X[:k].copy()
    assigner, labels = screened(X, centers, repeated=True)
    for _ in range(6):
        assert_nearest(X, centers, labels)
        for c in np.unique(labels):
            centers[c] = X[labels == c].mean(axis=0, dtype=float)
        assigner(centers, labels)
    assert assigner.successor is None


def test_rounding_errors_that_all_point_one_way_do_not_mislead():
    # The row's small features all round to zero, and only they favour the second centre.
    row = np.r_[127.0, 0.0, np.full(126, 0.49)]
    centers = np.zeros((2, 128))
    centers[0, 1], centers[1, 2:] = 12, 1.25
    X = np.vstack([np.zeros((299, 128)), row])
    assigner, labels = screened(X, centers)
    assert assigner.successor is None
    assert labels[-1] == cdist([row], centers).argmin() == 1


def test_ties_go_to_the_first_centre():
    X = noise(np.random.default_rng(0), 600, 64)
    centers = np.tile(X[:50], (3, 1))
    assigner, labels = screened(X, centers)
    assert assigner.successor is None
    assert np.array_equal(labels, cdist(X, X[:50]).argmin(axis=1))


@pytest.mark.parametrize("offset", [1e5, 1e25])
def test_groups_too_far_apart_for_8_bits_go_to_the_dense_kernel(offset):
    X = noise(np.random.default_rng(0), 4000, 48)
    X[::3] += offset
    X[1::3] -= offset
    X[2::3, 0] += offset
    X = X.astype(np.float32)
    assigner, labels = screened(X, X[:20], n_jobs=1)
    assert assigner.successor is not None
    assert_nearest(X, X[:20], labels)


def test_lloyd_follows_scikit_learn_on_any_number_of_threads():
    X = decaying(np.random.default_rng(1), 8000, 130)
    settings = {"init": X[:100], "n_init": 1, "max_iter": 8, "tol": 0}
    reference = Reference(100, **settings).fit(X)
    one, four = (KMeans(100, optimizer=None, n_jobs=n, **settings).fit(X) for n in (1, 4))
    assert np.array_equal(one.labels_, reference.labels_)
    assert np.array_equal(one.predict(np.asfortranarray(X)), reference.labels_)
    assert one.cluster_centers_.tobytes() == four.cluster_centers_.tobytes()

    X[4321, 77] = np.nan
    with pytest.raises(ValueError, match="NaN, first at row 4321, column 77"):
        one.predict(X)
