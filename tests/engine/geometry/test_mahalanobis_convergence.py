"""The last stage under Mahalanobis distance, on more rows than are taken to a fixed point."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from metaseed import KMeans


def log_determinant(X, labels):
    means = np.array([X[labels == c].mean(axis=0) for c in range(labels.max() + 1)])
    return np.linalg.slogdet(np.cov((X - means[labels]).T))[1], means


def test_rows_without_groups_converge_to_a_nearly_stationary_partition():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((40_000, 8)) @ rng.standard_normal((8, 8)) + 1e4
    model = KMeans(47, metric="mahalanobis", random_state=0).fit(X)
    assert model.converged_
    before, means = log_determinant(X, model.labels_)
    precision = np.linalg.inv(np.cov((X - means[model.labels_]).T))
    after, _ = log_determinant(X, cdist(X, means, "mahalanobis", VI=precision).argmin(axis=1))
    assert (before - after) / 8 < 1e-4


@pytest.mark.parametrize("covariance", ["pooled", "per_cluster"])
def test_the_inertia_is_that_of_the_returned_covariances(covariance):
    rng = np.random.default_rng(0)
    X, weights = rng.lognormal(0, 0.5, (12_000, 4)) * [1, 1e3, 1e-3, 5], rng.random(12_000)
    model = KMeans(6, metric="mahalanobis", covariance=covariance, random_state=0)
    model.fit(X, sample_weight=weights)
    clusters = zip(model.cluster_centers_, np.linalg.inv(model.covariances_), strict=True)
    distances = np.hstack([cdist(X, [center], "mahalanobis", VI=VI) for center, VI in clusters])
    np.testing.assert_array_equal(model.labels_, distances.argmin(axis=1))
    assert model.inertia_ == pytest.approx(weights @ distances.min(axis=1) ** 2)


def test_separate_clusters_converge_at_once():
    rng = np.random.default_rng(0)
    X = 10 * rng.standard_normal((5, 6))[rng.integers(5, size=30_000)]
    X = (X + rng.standard_normal(X.shape)) @ rng.standard_normal((6, 6))
    assert KMeans(5, metric="mahalanobis", random_state=0).fit(X).n_iter_ <= 3
