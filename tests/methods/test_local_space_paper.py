import numpy as np
import pytest
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist, pdist
from sklearn.metrics import rand_score

from metaseed.methods import DLCKDT, LocalSpaceKMeans, SpectralKMeans
from metaseed.methods.dlckdt import grandparents
from metaseed.methods.experiments.datasets import noisy_discs, noisy_iris
from metaseed.methods.local_space import spread_seeds


def is_fixed_point(features, labels):
    means = [features[labels == j].mean(axis=0) for j in range(labels.max() + 1)]
    return np.array_equal(cdist(features, means).argmin(axis=1), labels)


@pytest.mark.parametrize("seed", range(3))
def test_agrees_with_the_formulas(seed):
    X = noisy_discs(37, np.random.default_rng(seed))[0]
    free, spaces, mean = list(range(len(X))), [], pdist(X).mean()
    for row in np.random.default_rng(seed).permutation(len(X)):
        if row in free:
            free.sort(key=lambda other: np.linalg.norm(X[other] - X[row]))
            spaces.append(X[free[:10]])
            del free[:10]
    centers = np.array([space.mean(axis=0) for space in spaces])
    densities = [np.mean(2 ** (-cdist(s, [s.mean(axis=0)]) / mean)) for s in spaces]

    model = LocalSpaceKMeans(3, random_state=seed).fit(X)
    np.testing.assert_allclose(model.space_centers_, centers)
    np.testing.assert_allclose(model.space_densities_, densities)
    assert is_fixed_point(densities * 2 ** (-cdist(X, centers) / mean), model.labels_)


@pytest.mark.parametrize(("extent", "expected"), [(1, 0.889), (5, 0.854)])
def test_rand_index_on_noisy_iris(extent, expected):
    scores = []
    for seed in range(100):
        X, classes = noisy_iris(0.2, extent, np.random.default_rng(seed))
        scores.append(rand_score(classes, LocalSpaceKMeans(4, random_state=seed).fit_predict(X)))
    assert np.mean(scores) == pytest.approx(expected, abs=0.015)


def test_seeds_are_the_most_spread_of_ten():
    X, rng = np.random.default_rng(0).random((50, 2)), np.random.default_rng(1)
    spreads = [pdist(X[rng.choice(50, 4, replace=False)]).sum() for _ in range(10)]
    assert pdist(spread_seeds(X, 4, np.random.default_rng(1))).sum() == max(spreads)


def test_grandparents_in_a_full_tree():
    assert grandparents(np.arange(15.0)[:, None]) == [3, 11]
    assert grandparents(np.arange(31.0)[:, None]) == [3, 11, 19, 27]


@pytest.mark.parametrize("k", [2, 5])
def test_dlckdt_merges_by_the_closest_pair(k):
    X = noisy_discs(30, np.random.default_rng(0))[0][::3]
    groups, distances = cdist(X, X[grandparents(X)]).argmin(axis=1), cdist(X, X)
    linked = groups[:, None] == groups
    while connected_components(linked)[0] > k:
        labels = connected_components(linked)[1]
        linked.flat[np.where(labels[:, None] == labels, np.inf, distances).argmin()] = True
    assert rand_score(connected_components(linked)[1], DLCKDT(k).fit_predict(X)) == 1


@pytest.mark.parametrize(("kind", "power"), [("gaussian", 2), ("exponential", 1)])
def test_spectral_agrees_with_a_dense_eigendecomposition(kind, power):
    X = noisy_iris(0.2, 1, np.random.default_rng(0))[0]
    similarity = 2 ** -((cdist(X, X) / pdist(X).mean()) ** power) - np.eye(len(X))
    degrees = similarity.sum(axis=1)
    vectors = np.linalg.eigh(similarity / np.sqrt(np.outer(degrees, degrees)))[1][:, -4:]
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    assert is_fixed_point(
        vectors, SpectralKMeans(4, similarity=kind, random_state=0).fit_predict(X)
    )
