import numpy as np
import pytest
from scipy.spatial.distance import cdist

from metaseed.engine.reduce.summary import Summary, summarise
from metaseed.engine.refine.matching import match_centers
from metaseed.engine.refine.tiles.refiner import TileRefiner
from metaseed.engine.rows.dense import Rows


def tiles_of(X, weights=None):
    return TileRefiner(Summary(X, np.ones(len(X)) if weights is None else weights, 0.0), 2)


def sse(X, centers, weights=1):
    return (weights * cdist(X, centers, "sqeuclidean").min(axis=1)).sum()


@pytest.mark.parametrize("seed", range(25))
def test_pruned_descents_report_the_true_sse_of_k_centres(seed):
    rng = np.random.default_rng(seed)
    n, d = rng.integers(40, 3000), rng.choice([1, 2, 3, 9, 40])
    k = int(rng.integers(2, min(n // 2, 90)))
    X, weights = rng.standard_t(3, size=(n, d)), rng.random(n) + 0.01
    tiles = tiles_of(X, weights)
    seeds = tiles.seed(k, 2, rng)
    refined = tiles.refine(seeds.centers, rng, budget=2e6)
    for found in seeds, refined:
        assert found.centers.shape == (2, k, d)
        np.testing.assert_allclose(
            found.sse, [sse(X, c, weights) for c in found.centers], rtol=1e-4
        )
    assert (refined.sse < seeds.sse).all()


def test_hardly_a_row_can_move_to_advantage_after_a_descent():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 20))
    (centers,) = tiles_of(X).refine(X[None, :12], rng, most_relocated=0).centers
    squares = cdist(X, centers, "sqeuclidean")
    labels, rows = squares.argmin(axis=1), np.arange(200)
    sizes = np.bincount(labels)
    saved = squares[rows, labels] * sizes[labels] / np.maximum(sizes[labels] - 1, 1)
    added = squares * sizes / (sizes + 1)
    added[rows, labels] = np.inf
    assert (added.min(axis=1) < saved).mean() < 0.03  # after Lloyd's method alone, about 0.15


@pytest.mark.parametrize("given", [1, 16])
def test_relocation_spreads_centres_that_start_in_one_blob(given):
    rng = np.random.default_rng(1)
    grid = 20.0 * np.indices((4, 4)).reshape(2, -1).T
    X = np.repeat(grid, 40, axis=0) + rng.normal(size=(640, 2))
    (centers,) = tiles_of(X).refine(X[None, :given], rng, k=16).centers
    assert cdist(grid, centers).min(axis=1).max() < 1


def test_tight_groups_far_apart_are_searched_in_float64():
    rng = np.random.default_rng(2)
    means = np.array([[0, 0], [10, 0], [1e11, 0], [1e11 + 10, 0], [-1e11, 0], [-1e11, 10]])
    X = np.repeat(means, 50, axis=0) + rng.normal(size=(300, 2))
    (centers,) = tiles_of(X).refine(X[None, :6], rng).centers
    assert cdist(means, centers).min(axis=1).max() < 1


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("n", [5_000, 300_000])
def test_a_summary_keeps_weight_mean_spread_and_a_rare_far_group(dtype, n):
    rng = np.random.default_rng(3)
    X = rng.normal(size=(n, 4)).astype(dtype)
    X[1000:1003] += 500
    weights = rng.integers(0, 4, n).astype(float)
    weights[1000:1003] = 1
    points, mass, residual = summarise(Rows(X, weights), 400, rng)
    mean = np.average(X, axis=0, weights=weights)
    assert len(points) <= 800
    assert mass.sum() == weights.sum()
    np.testing.assert_allclose(np.average(points, axis=0, weights=mass), mean, atol=1e-9)
    assert sse(points, [mean], mass) + residual == pytest.approx(sse(X, [mean], weights))
    assert mass[points[:, 0] > 490].sum() == 3


def test_repeated_rows_collapse_into_weights():
    rng = np.random.default_rng(4)
    X = rng.integers(0, 5, size=(40_000, 3)).astype(float)
    points, mass, residual = summarise(Rows(X), 1000, rng)
    distinct, counts = np.unique(X, axis=0, return_counts=True)
    found, index = np.unique(points, axis=0, return_inverse=True)
    np.testing.assert_array_equal(found, distinct)
    np.testing.assert_array_equal(np.bincount(index.ravel(), mass), counts)
    assert residual == 0


@pytest.mark.parametrize("k", [1, 2, 30])
def test_matching_pairs_the_closest_centres_first(k):
    reference, centers = np.random.default_rng(k).normal(size=(2, k, 3))
    gaps, expected = cdist(reference, centers), np.empty(k, int)
    for _ in range(k):
        i, j = np.unravel_index(gaps.argmin(), gaps.shape)
        expected[i], gaps[i], gaps[:, j] = j, np.inf, np.inf
    np.testing.assert_array_equal(match_centers(reference, centers), expected)
    assert sorted(match_centers(np.zeros((k, 3)), np.zeros((k, 3)))) == list(range(k))
