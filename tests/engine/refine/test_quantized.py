"""The refiner for wide rows and many clusters, on its own."""

from time import perf_counter

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans as Reference
from sklearn.preprocessing import normalize

from metaseed import KMeans, MiniBatchKMeans
from metaseed.engine.refine.quantized import QuantizedRefiner
from metaseed.engine.refine.refiner import Unresolved
from metaseed.engine.rows import unit
from metaseed.engine.rows.dense import Rows


def sse(X, centers, weights=None):
    costs = cdist(X, centers, "sqeuclidean").min(axis=1)
    return costs.sum() if weights is None else costs @ weights


def blobs(rng, count, d, n=1500):
    chosen = rng.choice(count, n, p=rng.dirichlet(np.full(count, 0.5)))
    return rng.standard_normal((count, d))[chosen] + 0.3 * rng.standard_normal((n, d))


def far_apart(rng):
    X = blobs(rng, 90, 70)
    X[:, 0] += 1e7 * rng.integers(3, size=len(X))
    return X


def long_rows(rng):
    X = blobs(rng, 200, 70).astype(np.float32)
    X[::64, :2] += 3000
    return X


SHAPES = {
    "one-hot": (lambda rng: np.eye(300, dtype=np.float32)[rng.zipf(1.3, 2000) % 300], 40),
    "heavy tails": (lambda rng: rng.standard_cauchy((1500, 60)).astype(np.float32), 30),
    "blobs": (lambda rng: blobs(rng, 20, 100).astype(np.float32), 5),
    "two clusters": (lambda rng: blobs(rng, 9, 51).astype(np.float32), 2),
    "narrow": (lambda rng: blobs(rng, 50, 7, n=3000).astype(np.float32), 150),
    "far apart": (far_apart, 80),
    "long rows": (long_rows, 70),
}


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("shape", SHAPES)
def test_any_start_ends_near_or_below_scikit_learn(shape, weighted):
    (make, k), rng = SHAPES[shape], np.random.default_rng(0)
    X = make(rng)
    weights = rng.lognormal(0, 2, len(X)) * (rng.random(len(X)) > 0.1) if weighted else None
    peer = Reference(k, random_state=0).fit(X.astype(float), sample_weight=weights)
    refiner = QuantizedRefiner(Rows(X, weights))
    starts = np.array([refiner.seed(k, 1, rng).centers[0], X[:k], X[[0] * k]])
    found = refiner.refine(starts, rng, budget=8 * refiner.pass_work(k))
    for centers, reported in zip(found.centers, found.sse, strict=True):
        assert 0.98 * reported < sse(X, centers, weights) < 1.0001 * reported
    ratios = found.sse / sse(X, peer.cluster_centers_, weights)
    assert ratios.min() < 1.005 and ratios.max() < 1.05


@pytest.mark.parametrize(
    ("n", "d", "groups", "noise", "k"),
    [(6000, 64, 800, 0.1, 400), (12_000, 40, 700, 0.3, 300), (2500, 200, 300, 0.2, 150)],
)
def test_the_least_effort_repairs_a_start_that_cuts_through_many_small_groups(
    n, d, groups, noise, k
):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((groups, d))[rng.integers(groups, size=n)]
    X = (X + noise * rng.standard_normal((n, d))).astype(np.float32)
    peer = Reference(k, n_init=1, random_state=0).fit(X)
    for model in KMeans(k, effort="fast", random_state=0), MiniBatchKMeans(k, random_state=0):
        # One start of scikit-learn itself varies by a few percent.
        assert sse(X, model.fit(X).cluster_centers_) < 1.04 * peer.inertia_


def test_a_start_that_is_nearly_converged_keeps_to_its_budget():
    rng = np.random.default_rng(0)
    refiner = QuantizedRefiner(Rows(rng.standard_normal((20_000, 64), np.float32)))
    found = refiner.refine(refiner.seed(100, 1, rng).centers, rng, budget=refiner.pass_work(100))
    assert found.work < 1.5 * refiner.pass_work(100)


def test_a_good_start_never_comes_back_worse():
    rng = np.random.default_rng(0)
    X = blobs(rng, 300, 60).astype(np.float32)
    refiner = QuantizedRefiner(Rows(X))
    good = refiner.refine(refiner.seed(70, 1, rng).centers, rng).centers
    for iterations in 0.1, 2, 3:
        again = refiner.refine(good, rng, budget=iterations * refiner.pass_work(70)).centers
        assert sse(X, again[0]) <= sse(X, good[0]) * (1 + 1e-6)


def test_on_the_sphere_the_sse_is_that_of_unit_centres():
    rng = np.random.default_rng(0)
    X = blobs(rng, 20, 60) + rng.standard_normal((1500, 60))
    X = (X / np.linalg.norm(X, axis=1, keepdims=True)).astype(np.float32)
    refiner = QuantizedRefiner(Rows(X), spherical=True)
    found = refiner.refine(refiner.seed(10, 1, rng).centers, rng)
    np.testing.assert_allclose(np.linalg.norm(found.centers[0], axis=1), 1, rtol=1e-6)
    # The SSE is that of the last partition, in which a few rows may not be at their nearest centre.
    assert 1 - 1e-5 < found.sse[0] / sse(X, found.centers[0]) < 1.02
    peer = normalize(Reference(10, random_state=0).fit(X).cluster_centers_)
    assert found.sse[0] < sse(X, peer)


def test_rows_too_many_to_copy_at_length_one_are_scaled_as_they_are_read(monkeypatch):
    rng = np.random.default_rng(0)
    X = (blobs(rng, 20, 60) * rng.lognormal(size=(1500, 1))).astype(np.float32)
    monkeypatch.setattr(unit, "_LARGEST_COPY", 0)
    refiner = QuantizedRefiner(unit.normalised(Rows(X)), spherical=True)
    found = refiner.refine(refiner.seed(10, 1, rng).centers, rng)
    assert np.shares_memory(refiner.points, X)
    assert 1 - 1e-5 < found.sse[0] / sse(normalize(X), found.centers[0]) < 1.02


def test_bytes_are_read_in_place_and_give_the_result_of_floats():
    X = np.random.default_rng(0).integers(256, size=(600, 53), dtype=np.uint8)
    refiners = QuantizedRefiner(Rows(X)), QuantizedRefiner(Rows(X.astype(np.float32)))
    assert np.shares_memory(refiners[0].points, X)
    first, second = (each.seed(9, 1, np.random.default_rng(0)) for each in refiners)
    assert first.sse == pytest.approx(second.sse)


def test_past_the_deadline_there_are_still_centres_and_a_true_bound():
    rng = np.random.default_rng(0)
    X = blobs(rng, 50, 60, n=4000).astype(np.float32)
    refiner, past = QuantizedRefiner(Rows(X)), perf_counter()
    seeds = refiner.seed(140, 1, rng, deadline=past)
    found = refiner.refine(seeds.centers, rng, deadline=past)
    assert found.work == 0
    assert len(np.unique(found.centers[0], axis=0)) == 140
    assert sse(X, found.centers[0]) <= found.sse[0] * 1.0001


@pytest.mark.parametrize("value", [np.nan, np.inf, 3e38])
def test_values_past_float32_are_left_to_another_plan(value):
    X = np.zeros((100, 40), np.float32)
    X[57, 33] = value
    with pytest.raises(Unresolved):
        QuantizedRefiner(Rows(X))


def test_an_extreme_value_that_hides_all_other_rows_is_noticed():
    rng = np.random.default_rng(0)
    X = blobs(rng, 20, 60).astype(np.float32)
    X[5, 5] = 1e30
    refiner = QuantizedRefiner(Rows(X))
    with pytest.raises(Unresolved):
        refiner.refine(refiner.seed(10, 1, rng).centers, rng, budget=1)
