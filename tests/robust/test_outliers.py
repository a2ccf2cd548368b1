import numpy as np
import pytest
from sklearn.datasets import load_wine
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import scale

from metaseed import KMeans, OutlierDetector, RobustKMeans
from metaseed.cluster.metrics import matched_accuracy


def fit(X, k, **options):
    return RobustKMeans(k, random_state=0, **options).fit(X)


def assert_found(model, groups):
    n = len(groups)
    assert adjusted_rand_score(groups, model.labels_[:n]) >= 0.99
    assert model.outliers_[:n].mean() <= 0.005
    assert model.outliers_[n:].sum() >= 0.95 * len(model.outliers_[n:])


@pytest.mark.parametrize("d", [2, 10, 50, 150])
@pytest.mark.parametrize("share", [0, 0.03, 0.2])
def test_scattered_outliers_are_flagged_and_the_clusters_kept(make, d, share):
    X, groups = make.dirty(900, 4, d, share)
    assert_found(fit(X, 4), groups)


def test_many_rows_are_judged_by_a_sample(make):
    X, groups = make.dirty(30_000, 5, 4, 0.1)
    assert_found(fit(X, 5), groups)


def test_one_extreme_row_costs_no_cluster(make):
    X, groups, _ = make.blobs(150, 3, 2)
    X = np.vstack([X, [1e9, -1e9]])
    assert adjusted_rand_score(groups, KMeans(3, random_state=0).fit(X).labels_[:-1]) < 0.7
    model = fit(X, 3)
    assert_found(model, groups)
    assert model.labels_[-1] in (0, 1, 2)


@pytest.mark.parametrize(("n", "d"), [(300, 2), (300, 50), (20_000, 5)])
@pytest.mark.parametrize("spread", [0, 1])
def test_a_far_clump_takes_no_cluster(make, n, d, spread):
    X, groups, _ = make.blobs(n, 3, d)
    assert_found(fit(np.vstack([X, make.rng.normal(1000, spread, (12, d))]), 3), groups)


@pytest.mark.parametrize(("n", "d"), [(500, 2), (1000, 10), (1000, 50), (10_000, 3)])
def test_a_sparse_real_cluster_is_kept(make, n, d):
    X, groups, centers = make.blobs(n, 3, d)
    sparse = make.rng.normal(centers.max() + 25, 3, (round(0.031 * n), d))
    assert_found(fit(np.vstack([X, sparse]), 4), np.r_[groups, [3] * len(sparse)])


def test_noise_that_reaches_the_clusters_is_flagged_up_to_their_ends(make):
    X, _, centers = make.blobs(800, 2, 2)
    noise = make.rng.uniform(centers.min() - 10, centers.max() + 10, (200, 2))
    distances = np.linalg.norm(noise[:, None] - centers, axis=2).min(axis=1)
    model = fit(np.vstack([X, noise]), 2)
    assert model.outliers_[800:][distances > 5.2].all()
    assert model.outliers_[:800].mean() <= 0.005


def test_unbalance_keeps_its_small_clusters(make, data_folder):
    X, groups = make.table(data_folder, "unbalance")
    assert_found(fit(X, 8), groups)


@pytest.mark.parametrize("d", [2, 10, 50])
def test_clean_data_is_left_alone(make, d):
    rng = make.rng
    assert fit(rng.normal(size=(1000, d)), 3).outliers_.mean() <= 0.002
    assert fit(rng.lognormal(size=(1000, d)), 3).outliers_.mean() <= 0.03
    assert (
        fit(rng.exponential(size=(1000, d)) * (rng.random((1000, d)) < 0.2), 3).outliers_.mean()
        <= 0.03
    )
    for chances in None, [0.03, 0.04, 0.08, 0.25, 0.6]:
        ratings = fit(1 + rng.choice(5, (1000, d), p=chances), 8)
        assert ratings.outliers_.mean() <= 0.01
        assert np.isfinite(ratings.outlier_scores_).all()


@pytest.mark.filterwarnings("ignore:The best k")
@pytest.mark.parametrize("k", [2, "auto"])
@pytest.mark.parametrize("draw", ["normal", "lognormal"])
def test_small_clean_tables_are_left_alone(make, draw, k):
    shapes = [(n, d) for n in (4, 6, 8, 10, 15, 25) for d in (1, 2, 5)]
    shares = [fit(getattr(make.rng, draw)(size=shape), k).outliers_.mean() for shape in shapes]
    assert np.mean(shares) <= 0.02


@pytest.mark.parametrize("k", [2, "auto"])
def test_a_typo_among_ten_rows_is_flagged(make, k):
    X = make.blobs(10, 2, 2)[0]
    X[3, 1] = 150
    assert np.flatnonzero(fit(X, k).outliers_).tolist() == [3]


def test_wine():
    X, classes = load_wine(return_X_y=True)
    assert matched_accuracy(classes, fit(scale(X), 3).labels_) > 0.94


@pytest.mark.parametrize(
    ("X", "k"),
    [
        (np.array([[5.0]] * 7 + [[1], [2], [9]]), 2),
        (np.ones((20, 3)), 1),
        (np.random.default_rng(0).normal(size=(12, 30)), 3),
        (np.random.default_rng(0).normal(size=(10, 2)), 10),
        (np.array([[1.0, 2.0]]), 1),
    ],
)
def test_degenerate_rows_get_finite_scores(X, k):
    model = fit(X, k)
    assert np.isfinite(model.outlier_scores_).all()
    assert len(set(model.labels_[~model.outliers_])) == k


def test_a_row_off_a_constant_column_scores_high(make):
    X = np.column_stack([make.blobs(300, 3, 2)[0], np.full(300, 0.1)])
    odd = X[:1] + np.array([0, 0, 5])
    assert fit(X, 3).detect(odd).outliers.all()
    assert np.flatnonzero(fit(np.vstack([X, odd]), 3).outliers_).tolist() == [300]


def test_scores_are_mahalanobis_distances_in_any_units(make):
    X = make.rng.normal(size=(3000, 3)) @ make.rng.normal(size=(3, 3))
    offsets = X - X.mean(axis=0)
    expected = np.sqrt((offsets @ np.linalg.inv(np.cov(X.T)) * offsets).sum(axis=1))
    scores = fit(X, 1).outlier_scores_
    np.testing.assert_allclose(scores, expected, rtol=0.01)
    np.testing.assert_allclose(fit(X * [1e6, 1, 1e-3], 1).outlier_scores_, scores, rtol=1e-7)


def test_an_outlier_joins_the_mahalanobis_nearest_cluster(make):
    long = make.rng.normal([0, 0], [3, 0.3], (400, 2))
    compact = make.rng.normal([30, 12], 0.5, (400, 2))
    model = fit(np.vstack([long, compact, [40, 0]]), 2)
    assert model.outliers_[-1]
    assert model.transform([[40, 0]]).argmin() == 1
    assert model.labels_[-1] == 0


@pytest.mark.parametrize("share", [0, 0.01, 0.1, 0.5])
@pytest.mark.parametrize("n", [500, 6000])
def test_contamination_fixes_the_share(make, share, n):
    model = fit(make.blobs(n, 3, 4)[0], 3, contamination=share)
    assert model.outliers_.sum() == round(share * n)
    assert (model.outliers_ == (model.outlier_scores_ > model.outlier_threshold_)).all()


def test_the_detector_works_alone_and_in_any_units(make):
    X, groups = make.dirty(600, 4, 3, 0.1)
    planted = np.arange(len(X)) >= len(groups)
    for units in 1, np.array([1e6, 1, 1e-3]):
        detector = OutlierDetector(random_state=0)
        assert (detector.fit_predict(X * units) == np.where(planted, -1, 1)).all()
        assert (detector.outliers_ == planted).all()
        assert (detector.score_samples(X * units) == -detector.outlier_scores_).all()
