"""The search lowers the objective that the fit reports."""

import numpy as np
import pytest
import sklearn.cluster
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist
from sklearn.preprocessing import normalize

from metaseed import KMeans
from metaseed.engine.reduce.summary import Summary, summarise
from metaseed.engine.refine.tiles.refiner import TileRefiner
from metaseed.engine.rows.dense import Rows


def around_directions(n, d, count, noise):
    rng = np.random.default_rng(0)
    directions = normalize(rng.normal(size=(count, d)))
    return normalize(
        directions[rng.integers(count, size=n)] + noise * rng.normal(size=(n, d)) / d**0.5
    )


def spherical_sse(X, labels):
    return sum(
        2 * (len(some) - np.linalg.norm(some.sum(axis=0)))
        for some in (X[labels == c] for c in set(labels))
    )


@pytest.mark.parametrize(
    ("n", "d", "noise"), [(2000, 384, 0.3), (2000, 384, 6), (100, 2000, 0.3), (3000, 12, 0.3)]
)
def test_cosine_ends_lower_on_average_than_without_a_search(n, d, noise):
    X = around_directions(n, d, 20, noise)
    searched, plain = (
        [KMeans(10, metric="cosine", optimizer=each, random_state=seed).fit(X) for seed in range(5)]
        for each in ("memetic", None)
    )
    assert searched[0].inertia_ == pytest.approx(spherical_sse(X, searched[0].labels_))
    assert sum(fit.inertia_ for fit in searched) < sum(fit.inertia_ for fit in plain)


@pytest.mark.parametrize("size", [3000, 200])
def test_the_refiner_reports_the_sse_about_unit_centres(size):
    X, rng = around_directions(3000, 6, 20, 0.5), np.random.default_rng(0)
    summary = summarise(Rows(X), size, rng)
    tiles = TileRefiner(summary, 1, spherical=True)
    (centers,), (sse,), _ = tiles.refine(tiles.seed(7, 1, rng).centers, rng)
    np.testing.assert_allclose(np.linalg.norm(centers, axis=1), 1, rtol=1e-5)
    costs = cdist(summary.points, centers, "sqeuclidean").min(axis=1)
    assert sse == pytest.approx(costs @ summary.weights + summary.residual, rel=1e-5)


def test_hardly_a_row_can_lower_the_spherical_sse():
    X, rng = around_directions(60, 30, 6, 2), np.random.default_rng(0)
    tiles = TileRefiner(Summary(X, np.ones(60), 0.0), 1, spherical=True)
    (centers,) = tiles.refine(X[None, :5], rng, most_relocated=0).centers
    labels = cdist(X, centers).argmin(axis=1)
    moves = (np.where(np.arange(60) == row, c, labels) for row in range(60) for c in range(5))
    assert sum(spherical_sse(X, moved) < spherical_sse(X, labels) - 1e-5 for moved in moves) <= 2


@pytest.mark.parametrize(("storage", "most"), [(np.asarray, 1.08), (csr_array, 1.0)])
@pytest.mark.parametrize("k", [64, 200])
def test_one_hot_rows_end_near_or_below_scikit_learn(storage, most, k):
    """Dense, they end up to 4% above it in about a third of the draws, and else far below."""
    X = storage(np.eye(700)[np.random.default_rng(0).zipf(1.3, 4500) % 700])
    theirs = sklearn.cluster.KMeans(k, random_state=0).fit(X).inertia_
    assert KMeans(k, random_state=0).fit(X).inertia_ <= most * theirs
