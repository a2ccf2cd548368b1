import numpy as np
from scipy.spatial.distance import cdist

from metaseed.cluster.choose_k.path import SolutionPath
from metaseed.cluster.fit.budget import Budget
from metaseed.engine.reduce.sample import Sample


def path_of(X, max_k, rng):
    return SolutionPath.of(Sample(X, np.ones(len(X)), 1, 1), max_k, rng, Budget.of())


def test_each_sse_is_that_of_its_centres(make):
    path = path_of(make.rng.lognormal(size=(500, 3)), 12, make.rng)
    for k in range(1, 13):
        assert len(path.centers[k]) == k
        squares = cdist(path.sample.points, path.centers[k], "sqeuclidean")
        np.testing.assert_allclose(path.sse[k], squares.min(axis=1).sum(), rtol=2e-3)


def test_a_cut_across_two_groups_is_undone(make):
    """Standardised, two diamonds have a local optimum that halves both, and its k=3 keeps that."""
    groups, found = np.arange(800) % 2, 0
    for _ in range(40):
        X = make.rng.uniform(-1, 1, (800, 2)) @ [[0.5, 1], [-0.5, 1]] + groups[:, None] * [2, 0]
        X /= X.std(axis=0)
        within = sum(400 * X[groups == g].var(axis=0).sum() for g in (0, 1))
        found += path_of(X, 6, make.rng).sse[2] <= 1.01 * within
    assert found >= 39
