import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.datasets import load_iris, load_wine, make_blobs
from sklearn.preprocessing import scale

from metaseed.cluster.metrics import matched_accuracy
from metaseed.engine.rows.dense import Rows
from metaseed.methods import (
    FPAKMeans,
    GFPAKMeans,
    IABCKMeans,
    PSOKMeans,
    detect_outliers,
    detector,
)
from metaseed.methods.experiments.datasets import three_gaussians
from metaseed.methods.gfpa import mean_deviation_centers
from metaseed.methods.iabc import _FoodSources
from metaseed.methods.swarm import PopulationProblem


def detect_by_matrix(X):
    n = len(X)
    squares = np.sort(cdist(X, X, "sqeuclidean"), axis=1)
    remoteness = squares[:, min(int(np.ceil(0.05 * n)), 50)]
    top = np.sort(remoteness)[::-1][: max(2, int(np.ceil(0.1 * n)))]
    counts = (squares < (top[:-1] - top[1:]).max()).sum(axis=1)
    ordered = np.sort(counts)[::-1]
    suspects = counts <= ordered[1 + (ordered[:-1] / ordered[1:]).argmax()]
    suspects &= ordered[0] > ordered[-1]
    distances = np.sqrt(remoteness)
    return counts, suspects, suspects & (distances > 2 * np.percentile(distances, 90))


@pytest.mark.parametrize("seed", range(12))
def test_detector_agrees_with_the_full_matrix(seed):
    rng = np.random.default_rng(seed)
    X = rng.standard_t(2 + seed % 4, (rng.integers(20, 1200), rng.integers(1, 12)))
    counts, suspects, flagged = detect_by_matrix(X)
    found = detect_outliers(X)
    assert np.array_equal(found.counts, counts)
    assert np.array_equal(found.outliers, flagged)
    assert np.array_equal(detect_outliers(X, guard=False).outliers, suspects)


def test_the_guard_spares_clean_data():
    X = scale(load_wine().data)
    assert detect_outliers(X, guard=False).outliers.sum() == 60
    assert not GFPAKMeans(3, random_state=0).fit(X).outliers_.any()


def test_a_sparse_cluster_is_no_outlier_but_a_stray_beside_it_is():
    rng = np.random.default_rng(0)
    X = np.r_[rng.normal(0, 1, (2000, 2)), rng.normal(300, 20, (100, 2)), [[700, 700]]]
    found = detect_outliers(X, threshold=len(X))
    assert (found.scores[2000:] > 1).all()
    assert found.outliers[2100]
    assert found.outliers[2000:2100].sum() <= 2  # at this threshold, its fringe is weakly outlying


def test_many_scattered_outliers_are_no_cluster():
    rng = np.random.default_rng(0)
    X = np.r_[rng.normal(0, 1, (4000, 2)), rng.uniform(-100, 100, (300, 2))]
    found = detect_outliers(X, threshold=len(X))
    assert found.outliers.sum() > 280
    assert np.array_equal(found.outliers, found.scores > 1)


def test_unbalanced_clusters_are_kept(data_folder):
    X = np.loadtxt(data_folder / "unbalance.csv", delimiter=",", skiprows=1, usecols=(0, 1))
    assert detect_outliers(X).outliers.sum() <= 5


def test_ratings_with_one_stray_row():
    X = np.r_[np.random.default_rng(0).integers(1, 4, (2000, 2)), [[3, 4], [40, 40]]]
    found = detect_outliers(X)
    assert np.flatnonzero(found.outliers).tolist() == [2001]
    assert np.isfinite(found.scores).all()


def test_a_larger_threshold_adds_weak_outliers():
    X = np.r_[make_blobs(300, random_state=0)[0], [[60, 60], [12, 0], [-9, -4]]]
    strong = GFPAKMeans(3, random_state=0).fit(X)
    weak = GFPAKMeans(3, density_threshold=303, random_state=0).fit(X)
    assert np.flatnonzero(strong.outliers_).tolist() == [300]
    assert np.flatnonzero(weak.outliers_).tolist() == [300, 301, 302]
    with pytest.raises(ValueError, match="leaves 0 of"):
        GFPAKMeans(3, density_threshold=303, guard=False).fit(X)


def test_a_sample_of_neighbours_still_finds_far_rows(monkeypatch):
    monkeypatch.setattr(detector, "EXACT_UP_TO", 500)
    X = np.random.default_rng(0).normal(size=(5000, 10))
    X[:10] *= 30
    assert np.flatnonzero(detect_outliers(X, random_state=0).outliers).tolist() == list(range(10))


@pytest.mark.parametrize("n_features", [2, 120])
def test_an_outlier_joins_the_cluster_that_points_at_it(n_features):
    rng = np.random.default_rng(0)
    X = rng.normal(0, 0.01, (401, n_features))
    X[:200, :2], X[200:400, :2] = rng.normal(0, [3, 0.3], (200, 2)), rng.normal(20, 0.3, (200, 2))
    X[400, :2] = 45, 0
    model = GFPAKMeans(2, random_state=0).fit(X)
    assert cdist(X[400:], model.cluster_centers_).argmin() == 1
    assert model.outliers_[400]
    assert model.labels_[400] == 0
    assert np.array_equal(GFPAKMeans.restore_state(model.export_state()).predict(X), model.labels_)


def test_setting_outliers_aside_saves_the_clusters():
    X, classes = three_gaussians(3, 15, np.random.default_rng(0))
    with_steps, without = (
        matched_accuracy(classes[:300], method(3, random_state=0).fit(X).labels_[:300])
        for method in (GFPAKMeans, FPAKMeans)
    )
    assert with_steps > 0.95 > 0.75 > without


@pytest.mark.parametrize("method", [GFPAKMeans, FPAKMeans, PSOKMeans, IABCKMeans])
@pytest.mark.parametrize(
    ("load", "accuracy", "sse"), [(load_iris, 0.89, 78.851), (load_wine, 0.702, 2_370_690)]
)
def test_iris_and_wine_end_at_the_lowest_known_sse(method, load, accuracy, sse):
    X, classes = load(return_X_y=True)
    for seed in range(2):
        model = method(3, random_state=seed).fit(X)
        assert matched_accuracy(classes, model.labels_) == pytest.approx(accuracy, abs=0.004)
        # GFPA-Kmeans sets a wine aside, which moves a centre off the mean of all its rows.
        assert model.inertia_ == pytest.approx(sse, rel=3e-3 if method is GFPAKMeans else 1e-4)
        assert model.n_generations_ == 100 or (method is PSOKMeans and model.n_generations_ < 100)


@pytest.mark.parametrize("n_rows", [100, 5000])
def test_fitness_is_the_plain_sse(n_rows):
    rng = np.random.default_rng(0)
    X, candidates = rng.normal(size=(n_rows, 4)), rng.normal(size=(5, 12))
    expected = [cdist(X, c.reshape(3, 4), "sqeuclidean").min(axis=1).sum() for c in candidates]
    np.testing.assert_allclose(PopulationProblem(Rows(X), 3).evaluate(candidates)[1], expected)


@pytest.mark.parametrize("optimizer", ["abc", "memetic", "de"])
def test_any_optimizer_takes_the_place_of_gfpa(optimizer, monkeypatch):
    scored, evaluate = [], PopulationProblem.evaluate
    monkeypatch.setattr(
        PopulationProblem, "evaluate", lambda self, x: scored.append(len(x)) or evaluate(self, x)
    )
    X = np.vstack([load_iris().data, [[20, 1, 20, 1]]])
    model = GFPAKMeans(3, optimizer=optimizer, n_generations=9, random_state=0).fit(X)
    assert sum(scored) == 200
    assert np.flatnonzero(model.outliers_).tolist() == [150]
    assert cdist(X[:150], model.cluster_centers_, "sqeuclidean").min(axis=1).sum() < 78.86


def test_mean_deviation_centers():
    X = np.array([[8.0, 0], [12, 2]])
    assert mean_deviation_centers(X, 4).tolist() == [[9, 0.5], [10, 1], [11, 1.5], [12, 2]]


def test_bees_start_by_the_distance_product():
    X = np.random.default_rng(0).normal(size=(60, 2))
    for source in _FoodSources(Rows(X), 5).sample(3, np.random.default_rng(0)).reshape(3, 5, 2):
        for j in range(1, 5):
            distances = cdist(X, source[:j])
            assert np.array_equal(source[j], X[(distances.min(1) * distances.max(1)).argmax()])
