import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.datasets import load_iris, load_wine
from sklearn.metrics import adjusted_rand_score

from metaseed import KMeans, RobustKMeans
from metaseed.cluster.metrics import matched_accuracy
from metaseed.engine.assign.mahalanobis import nearest_ellipsoids, neighbor_distances
from metaseed.engine.refine.mahalanobis.descent import PooledDescent


def fit(X, k=3, seed=0, **options):
    return KMeans(k, metric="mahalanobis", random_state=seed, **options).fit(X)


@pytest.mark.parametrize(("load", "least"), [(load_iris, 0.95), (load_wine, 0.94)])
def test_accuracy_on_unscaled_data(load, least):
    X, classes = load(return_X_y=True)
    assert np.mean([matched_accuracy(classes, fit(X, seed=s).labels_) for s in range(6)]) >= least


@pytest.mark.parametrize("covariance", ["pooled", "per_cluster"])
def test_the_result_is_a_fixed_point(make, covariance):
    X = make.rng.random((2000, 3)) @ make.rng.normal(size=(3, 3))
    model = fit(X, 4, covariance=covariance)
    clusters = zip(model.cluster_centers_, np.linalg.inv(model.covariances_), strict=True)
    distances = np.hstack([cdist(X, [center], "mahalanobis", VI=VI) for center, VI in clusters])
    assert model.converged_
    np.testing.assert_allclose(model.transform(X), distances)
    np.testing.assert_array_equal(model.labels_, distances.argmin(axis=1))
    np.testing.assert_array_equal(model.labels_, model.predict(X))
    means = [X[model.labels_ == c].mean(axis=0) for c in range(4)]
    np.testing.assert_allclose(model.cluster_centers_, means)
    assert model.inertia_ == pytest.approx((distances.min(axis=1) ** 2).sum())
    assert model.score(X) == pytest.approx(-model.inertia_)


def test_the_pooled_covariance_is_the_clusters_own():
    X = load_iris().data
    model = fit(X)
    offsets = X - model.cluster_centers_[model.labels_]
    np.testing.assert_allclose(model.covariances_[2], offsets.T @ offsets / (150 - 3), rtol=2e-3)


@pytest.mark.parametrize("kind", [KMeans, RobustKMeans])
@pytest.mark.parametrize("options", [{}, {"covariance": "per_cluster"}, {"n_clusters": "auto"}])
def test_units_do_not_matter(kind, options):
    X = load_wine().data
    scaled = X * np.geomspace(1e-3, 1e6, 13) + 100
    options = {"n_clusters": 3, "metric": "mahalanobis", "random_state": 0, **options}
    plain, other = kind(**options).fit(X), kind(**options).fit(scaled)
    np.testing.assert_array_equal(plain.labels_, other.labels_)
    np.testing.assert_allclose(plain.transform(X), other.transform(scaled), rtol=1e-6)


def test_parallel_stretched_clusters_come_apart(make):
    groups = np.arange(900) % 3
    X = np.column_stack([make.rng.normal(0, 20, 900), make.rng.normal(8 * groups, 1)])
    assert adjusted_rand_score(groups, fit(X @ [[1, 1], [-1, 1]]).labels_) > 0.99


def test_crossed_shapes_need_a_covariance_each(make):
    X = np.vstack(
        [make.rng.normal([0, 0], [5, 0.3], (500, 2)), make.rng.normal([14, 0], [0.3, 5], (500, 2))]
    )
    groups = np.arange(1000) // 500
    each = adjusted_rand_score(groups, fit(X, 2, covariance="per_cluster").labels_)
    assert each > max(0.95, adjusted_rand_score(groups, fit(X, 2).labels_))


def test_outliers_do_not_bend_the_covariance(make):
    X, groups = make.dirty(900, 3, 4, 0.1)
    model = RobustKMeans(3, metric="mahalanobis", random_state=0).fit(X * [1e3, 1, 1, 1e-3])
    assert adjusted_rand_score(groups, model.labels_[:900]) == 1
    assert model.outliers_[900:].all()


@pytest.mark.parametrize("d", [1, 4, 7])
def test_kernels_against_numpy(make, d):
    X, means = make.rng.normal(size=(101, d)), make.rng.normal(size=(5, d))
    whiteners = np.tril(make.rng.normal(size=(5, d, d)))
    squares = (np.einsum("cij,ncj->nci", whiteners, X[:, None] - means) ** 2).sum(axis=2)
    labels, costs = nearest_ellipsoids(X, means, whiteners)
    np.testing.assert_array_equal(labels, squares.argmin(axis=1))
    np.testing.assert_allclose(costs, squares.min(axis=1))
    expected = np.sort(cdist(X, X[:50]), axis=1)[:, :6].sum(axis=1)
    np.testing.assert_allclose(neighbor_distances(X, X[:50], 6), expected)


@pytest.mark.parametrize("estimator", [KMeans, RobustKMeans])
def test_a_rare_flag_does_not_take_over(estimator):
    rng = np.random.default_rng(0)
    groups = rng.integers(3, size=900)
    blobs = 12 * np.eye(3)[groups] + rng.normal(size=(900, 3))
    X = np.column_stack([blobs, np.arange(900) < 5])
    labels = estimator(3, metric="mahalanobis", random_state=0).fit(X).labels_
    assert adjusted_rand_score(groups, labels) > 0.95


@pytest.mark.parametrize("estimator", [KMeans, RobustKMeans])
@pytest.mark.parametrize(("k", "categories"), [(2, [5]), (4, [2]), (7, [3, 4])])
def test_one_hot_columns_do_not_take_over(make, estimator, k, categories):
    X, groups, _ = make.blobs(300, k, 2)
    X = np.hstack([X, *(np.eye(c)[make.rng.integers(c, size=300)] for c in categories)])
    labels = estimator(k, metric="mahalanobis", random_state=0).fit(X).labels_
    assert adjusted_rand_score(groups, labels) > 0.99


@pytest.mark.parametrize("trust", [0, 0.9])
def test_the_pooled_descent_against_numpy(make, trust):
    X, weights = make.rng.random((120, 3)) @ make.rng.normal(size=(3, 3)), make.rng.random(120)
    ridge = np.array([0, 0.01, 0])
    volume, labels = PooledDescent(X, weights, 4, ridge, trust)(np.arange(120) % 4, 100)
    means = np.array([np.average(X[labels == c], 0, weights[labels == c]) for c in range(4)])
    covariance = np.cov((X - means[labels]).T, aweights=weights, bias=True)
    covariance = np.where(np.eye(3), covariance + np.diag(ridge), trust * covariance)
    assert volume == pytest.approx(np.linalg.slogdet(covariance)[1] / 3)
    nearest = cdist(X, means, "mahalanobis", VI=np.linalg.inv(covariance)).argmin(axis=1)
    assert (labels == nearest).mean() > 0.95  # it stops on a small gain, not at a fixed point


@pytest.mark.parametrize("k", [4, range(1, 9)])
def test_a_wild_first_row_blurs_no_other(make, k):
    X, groups, _ = make.blobs(300, 3, 2)
    X[0, 0] = 1e30
    assert adjusted_rand_score(groups[1:], fit(X, k).labels_[1:]) == 1
