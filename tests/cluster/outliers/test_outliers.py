import numpy as np
import pytest
from sklearn.datasets import load_iris, load_wine
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import scale

from metaseed import KMeans, OutlierDetector, RobustKMeans
from metaseed.cluster.metrics import matched_accuracy
from metaseed.cluster.storing.export import export_state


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
def test_a_tiny_far_group_takes_no_cluster(make, n, d, spread):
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


@pytest.mark.parametrize("k", [8, "auto"])
def test_unbalance_keeps_its_small_clusters(make, data_folder, k):
    X, groups = make.table(data_folder, "unbalance")
    assert_found(fit(X, k), groups)


def test_sparse_clusters_side_by_side_are_kept(make):
    centers = np.array([[0, 0], [12, 0], [80, 0], [92, 0], [80, 12], [92, 12]])
    groups = np.arange(6).repeat([1500, 1500, 100, 100, 100, 100])
    X = centers[groups] + make.rng.normal(size=(3400, 2)) * np.where(groups < 2, 0.7, 2)[:, None]
    model = fit(X, range(1, 12))
    assert model.n_clusters_ == 6
    assert model.outliers_.mean() <= 0.005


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
    shapes = [(n, d) for n in (4, 6, 8, 10, 15, 25) for d in (1, 2, 5)] * 3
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


@pytest.mark.parametrize("k", [3, "auto"])
def test_ten_rows_with_half_of_the_weight_are_a_cluster(make, k):
    X = np.vstack([make.blobs(3000, 2, 3)[0], make.rng.normal(60, 1, (10, 3))])
    model = RobustKMeans(k, random_state=0).fit(X, sample_weight=np.r_[np.ones(3000), [300] * 10])
    assert not model.outliers_[3000:].any()
    assert set(model.labels_[3000:]) == {2}


def test_a_column_with_far_levels_among_many_gives_a_result(make):
    for _ in range(6):
        X, levels = make.rng.normal(size=(300, 200)), make.rng.integers(3, size=300)
        X[:, 0] = 1e8 * levels
        model = fit(X, 3)
        assert adjusted_rand_score(levels, model.labels_) == 1
        assert not model.outliers_.any()


@pytest.mark.parametrize(("n", "k", "d"), [(3000, 10, 16), (1500, 60, 20)])
def test_the_shortlist_misses_no_nearer_cluster(make, monkeypatch, n, k, d):
    monkeypatch.setattr("metaseed.engine.geometry.shortlist._MIN_VALUES", 0)
    X = make.rng.standard_t(4, (n, d)) @ make.rng.normal(size=(d, d)) + 1e6
    model = fit(X, k, effort="fast")
    state = export_state(model)["outliers"]
    each = zip(np.array(state["means"]), np.array(state["whiteners"]), strict=True)
    distances = [np.linalg.norm((X - mean) @ whitener.T, axis=1) for mean, whitener in each]
    np.testing.assert_allclose(model.outlier_scores_, np.min(distances, axis=0), rtol=1e-9)


@pytest.mark.parametrize("n", [1000, 30_000])
def test_rare_exceptions_to_a_constant_get_scores_that_can_be_compared(make, n):
    X = np.c_[make.blobs(n, 3, 2)[0], np.ones(n)]
    X[:4, 2] = 0
    model = fit(X, 3)
    assert np.flatnonzero(model.outliers_).tolist() == [0, 1, 2, 3]
    assert model.outlier_scores_.max() < 2 * np.abs(scale(X[:, 2])).max()


@pytest.mark.parametrize("d", [2, 200])
def test_a_large_flat_scatter_to_one_side_is_no_cluster(make, d):
    X, groups, _ = make.blobs(600, 3, d)
    assert_found(fit(np.vstack([X, make.rng.uniform(300, 900, (120, d))]), 3), groups)


def test_many_outliers_just_past_wide_clusters_do_not_mask_each_other(make):
    X, groups, centers = make.blobs(900, 3, 50, gap=30)
    near = centers[groups[:100]] + make.rng.normal(0, 2.6, (100, 50))
    assert_found(fit(np.vstack([X, near]), 3), groups)


def test_the_flags_do_not_depend_on_the_order_of_the_rows(make):
    X, order = make.rng.standard_t(2, (6000, 3)), make.rng.permutation(6000)
    flags = OutlierDetector(random_state=0).fit(X).outliers_
    assert flags.any()
    np.testing.assert_array_equal(
        OutlierDetector(random_state=0).fit(X[order]).outliers_, flags[order]
    )


def test_many_small_clusters_are_no_outliers(make):
    X = make.rng.normal(0, 4, (200, 16))[make.rng.integers(200, size=4000)]
    assert fit(X + make.rng.normal(size=X.shape), 200, effort="fast").outliers_.mean() <= 0.002


@pytest.mark.parametrize(("kind", "d"), [("box", 3), ("gaussian", 2), ("gaussian", 5), ("typo", 3)])
def test_three_rows_in_ten_can_be_noise(make, kind, d):
    X, _, centers = make.blobs(420, 3, d)
    rng, shape = make.rng, (180, d)
    noise = {
        "box": rng.uniform(X.min(axis=0) - 10, X.max(axis=0) + 10, shape),
        "gaussian": rng.normal(X.mean(axis=0), 15, shape),
        "typo": X[:180] + np.eye(d)[rng.integers(d, size=180)] * rng.uniform(-60, 60, (180, 1)),
    }[kind]
    clear = np.linalg.norm(noise[:, None] - centers, axis=2).min(axis=1) > 6 + d**0.5
    flagged = fit(np.vstack([X, noise]), 3).outliers_
    assert flagged[420:][clear].mean() >= 0.95
    assert flagged[:420].mean() <= 0.005


@pytest.mark.parametrize("count", [30, 60])
def test_wide_noise_off_centre_is_no_cluster(make, count):
    sets = (np.vstack([load_iris().data, make.rng.normal(5, 2.5, (count, 4))]) for _ in range(10))
    assert sum(fit(X, 3).outliers_[150:].mean() >= 0.8 for X in sets) >= 8
