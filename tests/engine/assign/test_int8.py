"""The 8-bit filter gives the labels that float64 arithmetic gives."""

from functools import partial

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans as Reference

from metaseed import KMeans
from metaseed.engine.rows.dense import Rows
from metaseed.engine.rows.int8_filter import FilterPass
from metaseed.engine.rows.tracking import DensePass, HamerlyTracker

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


def a_few_huge_rows(rng, n, d):
    return noise(rng, n, d) + 1e3 * (np.arange(n) % 50 == 0)[:, None] * (np.arange(d) % 30 == 0)


def assert_nearest(X, centers, labels):
    costs = cdist(X.astype(float), centers.astype(float), "sqeuclidean")
    np.testing.assert_allclose(costs[np.arange(len(X)), labels], costs.min(axis=1), rtol=1e-13)


def screened(X, centers, n_jobs=None):
    filter_pass, labels = FilterPass(Rows(X, n_jobs=n_jobs), centers), np.zeros(len(X), np.int32)
    filter_pass.label(labels)
    return filter_pass, labels


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    "make",
    [noise, decaying, counts, far_from_the_origin, tiny, huge, uneven_lengths, a_few_huge_rows],
)
@pytest.mark.parametrize(
    ("n", "d", "k", "cache"), [(1101, 37, 70, True), (500, 130, 193, False), (777, 64, 5, True)]
)
def test_labels_are_nearest_while_centres_move(make, dtype, n, d, k, cache):
    X = make(np.random.default_rng(d), n, d).astype(dtype)
    centers = X[:k].copy()
    filter_pass = FilterPass(Rows(X), centers, cache)
    tracker, sums = HamerlyTracker(filter_pass), 0
    for _ in range(6):
        sums = sums + tracker.reassign(centers)
        labels = tracker._packed & tracker._label_mask  # `labels` would erase the bounds
        assert_nearest(X, centers, labels)
        np.testing.assert_array_equal(sums[:, -1], np.bincount(labels, minlength=k))
        for c in np.unique(labels):
            centers[c] = X[labels == c].mean(axis=0, dtype=float)
    assert filter_pass.quantized


def test_rows_too_far_out_for_codes_are_labelled_all_the_same():
    X = noise(np.random.default_rng(0), 600, 70)
    X[100::50] *= np.logspace(8, 13, 10)[:, None]
    filter_pass, labels = screened(X, X[:60])
    assert filter_pass.quantized
    assert_nearest(X, X[:60], labels)


def test_rounding_errors_that_all_point_one_way_do_not_mislead():
    # The row's small features all round to zero, and only they favour the second centre.
    row = np.r_[127.0, 0.0, np.full(126, 0.49)]
    centers = np.zeros((2, 128))
    centers[0, 1], centers[1, 2:] = 12, 1.25
    X = np.vstack([np.zeros((299, 128)), row])
    filter_pass, labels = screened(X, centers)
    assert filter_pass.quantized
    assert labels[-1] == cdist([row], centers).argmin() == 1


def test_ties_go_to_the_first_centre():
    X = noise(np.random.default_rng(0), 600, 64)
    centers = np.tile(X[:50], (3, 1))
    filter_pass, labels = screened(X, centers)
    assert filter_pass.quantized
    assert np.array_equal(labels, cdist(X, X[:50]).argmin(axis=1))


@pytest.mark.parametrize(("offset", "stays"), [(1e3, False), (1e5, False), (1e25, True)])
def test_groups_too_far_apart_for_8_bits_go_to_the_dense_kernel(offset, stays):
    """Unless float32 cannot tell their centres apart either: then ruling out groups still pays."""
    X = noise(np.random.default_rng(0), 4000, 48)
    X[::3] += offset
    X[1::3] -= offset
    X[2::3, 0] += offset
    X = X.astype(np.float32)
    filter_pass, labels = screened(X, X[:20], n_jobs=1)
    assert bool(filter_pass.quantized) == stays
    assert_nearest(X, X[:20], labels)


def test_lloyd_follows_scikit_learn_on_any_number_of_threads(monkeypatch):
    X = decaying(np.random.default_rng(1), 8000, 130)
    monkeypatch.setattr("metaseed.engine.rows.int8_filter.saves_time", lambda *_, **__: True)
    settings = {"init": X[:100], "n_init": 1, "max_iter": 8, "tol": 0}
    reference = Reference(100, **settings).fit(X)
    one, four = (KMeans(100, optimizer=None, n_jobs=n, **settings).fit(X) for n in (1, 4))
    assert np.array_equal(one.labels_, reference.labels_)
    assert np.array_equal(one.predict(np.asfortranarray(X)), reference.labels_)
    assert one.cluster_centers_.tobytes() == four.cluster_centers_.tobytes()

    X[4321, 77] = np.nan
    with pytest.raises(ValueError, match="NaN, first at row 4321, column 77"):
        one.predict(X)


@pytest.mark.parametrize("kind", [DensePass, FilterPass])
def test_rounding_that_piles_up_over_many_features_does_not_mislead(kind):
    # Each row adds up 4,000 equal terms, whose float32 errors do not cancel.
    level = np.linspace(0.5 - 2e-5, 0.5 + 2e-5, 400)
    X, centers = np.tile(level[:, None], 4000), np.tile([[-0.3], [0.1], [0.9], [-0.7], [-2]], 4000)
    labels = np.zeros(400, np.int32)
    kind(Rows(X), centers).label(labels)
    np.testing.assert_array_equal(labels, 1 + (level > 0.5))


def hard_rows(rng):
    """A random shape and kind of rows, with uneven columns, rows and offset."""
    n, d = rng.choice([17, 300, 1100]), int(np.exp(rng.uniform(0, 5)))
    kinds = [
        noise(rng, n, d),
        rng.standard_cauchy((n, d)),
        np.eye(d)[rng.zipf(1.3, n) % d],
        noise(rng, n, d) + noise(rng, 5, d)[rng.integers(5, size=n)] * 10 ** rng.uniform(0, 8),
    ]
    X = kinds[rng.integers(len(kinds))] * rng.lognormal(0, rng.choice([0, 3]), d)
    X = X * rng.lognormal(0, rng.choice([0, 3]), (n, 1)) + rng.choice([0, 1e6])
    return X.astype(rng.choice(DTYPES))


@pytest.mark.parametrize("kind", [DensePass, partial(FilterPass, cache=True)])
def test_labels_are_nearest_on_random_hard_rows(kind):
    for rng in np.random.default_rng(0).spawn(60):
        X = hard_rows(rng)
        centers = X[: rng.integers(1, 40)].copy()
        tracker = HamerlyTracker(kind(Rows(X), centers))
        for _ in range(3):
            tracker.reassign(centers)
            labels = tracker._packed & tracker._label_mask
            assert_nearest(X, centers, labels)
            for c in np.unique(labels):
                centers[c] = X[labels == c].mean(axis=0, dtype=float)
