import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer, load_wine
from sklearn.metrics import adjusted_rand_score, calinski_harabasz_score
from sklearn.preprocessing import scale

from metaseed import KMeans, RobustKMeans

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def fit(X, n_clusters="auto", kind=KMeans):
    return kind(n_clusters, random_state=0, effort="fast").fit(X)


@pytest.mark.parametrize(("k", "d"), [(2, 2), (3, 50), (7, 1), (12, 10), (50, 2), (50, 20)])
def test_separated_blobs_are_counted(make, k, d):
    assert fit(make.blobs(30 * k, k, d)[0]).n_clusters_ == k


def test_stretched_blobs_are_not_halved(make):
    X, groups, centers = make.blobs(1200, 20, 2, gap=25)
    long = groups < 3
    X[long, 0] += 2 * (X[long, 0] - centers[groups[long], 0])
    assert fit(X).n_clusters_ == 20


def test_groups_within_far_groups_are_counted(make):
    X = make.blobs(300, 3, 30)[0]
    assert fit(np.vstack([X, X + 100])).n_clusters_ == 6


@pytest.mark.parametrize("wild", [1e15, -1e30, 9.97e36])
@pytest.mark.parametrize(("n", "count"), [(250, 1), (250, 27), (20_000, 7)])
def test_wild_values_hide_no_group(make, wild, n, count):
    X = make.blobs(n, 5, 4)[0]
    X[:count] = X[0] + make.rng.normal(size=(count, 4))
    X[:count, 0] = wild
    assert fit(X, range(1, 12)).n_clusters_ == 6


@pytest.mark.parametrize(("n", "d", "gap"), [(2000, 10, 4), (5000, 5, 3.2)])
def test_many_blobs_that_touch_are_counted(make, n, d, gap):
    assert fit(make.blobs(n, 12, d, gap)[0], range(1, 20)).n_clusters_ == 12


def test_stretched_blobs_that_touch_are_not_halved(make):
    groups = np.arange(1500) % 2
    X = make.rng.normal([0, 0], [2, 1], (1500, 2)) + groups[:, None] * [5, 3]
    assert fit(X, range(1, 10)).n_clusters_ == 2


@pytest.mark.parametrize("name", ["s1", "s2", "s3", "s4", "a1", "a2", "a3", "unbalance", "birch1"])
def test_public_sets(make, data_folder, name):
    X, groups = make.table(data_folder, name)
    assert fit(X, range(80, 121) if name == "birch1" else "auto").n_clusters_ == len(set(groups))


@pytest.mark.parametrize("d", [2, 10, 50])
def test_one_cloud_is_one_cluster(make, d):
    rng = make.rng
    stretched = rng.normal(size=(400, d)) @ rng.normal(size=(d, d))
    for X in rng.random((400, d)), stretched, rng.integers(1, 6, (400, d)):
        model = fit(X, range(1, 20))
        assert model.n_clusters_ == 1 < model.k_selection_.best_k
        assert "no clearly separated groups" in str(model.k_selection_)


def test_groups_that_touch_are_more_than_one(make):
    wine = scale(load_wine().data)
    assert fit(wine).n_clusters_ == 3
    assert all(fit(wine[make.rng.permutation(178)[:120]]).n_clusters_ > 1 for _ in range(4))
    assert fit(scale(load_breast_cancer().data)).n_clusters_ == 2
    assert fit(load_breast_cancer().data).n_clusters_ > 1


def test_the_default_range_follows_the_rows(make):
    model = fit(make.blobs(60, 3, 3)[0])
    assert model.n_clusters_ == 3
    assert model.k_selection_.k_values.tolist() == list(range(1, 13))


@pytest.mark.parametrize(
    ("counts", "k"), [(range(4, 12), 11), (range(2, 5), 4), (range(15, 20), 15)]
)
def test_a_range_that_misses_warns(make, counts, k):
    with pytest.warns(UserWarning, match="range may be too small"):
        assert fit(make.blobs(600, 12, 5)[0], counts).n_clusters_ == k


def test_a_range_without_one_says_when_there_are_no_groups(make):
    with pytest.warns(UserWarning, match="no clearly separated groups"):
        assert fit(make.rng.normal(size=(300, 4)), range(2, 9)).n_clusters_ > 1


def test_the_curve_is_the_sse_and_the_calinski_harabasz_index(make):
    X = make.blobs(400, 4, 3)[0]
    model = fit(X, range(2, 10))
    selection = model.k_selection_
    at = selection.k_values.tolist().index(4)
    assert selection.sse[at] == pytest.approx(model.inertia_, rel=1e-4)
    assert selection.scores[at] == pytest.approx(
        calinski_harabasz_score(X, model.labels_), rel=1e-4
    )
    assert fit(X, 4).k_selection_ is None


@pytest.mark.parametrize("n", [5000, 60_000])
def test_a_far_pair_is_a_cluster_or_two_outliers(make, n):
    X = np.vstack([make.blobs(n, 3, 2)[0], [[5000, 5000], [5001, 5000]]])
    assert fit(X, range(1, 12)).n_clusters_ == 4
    robust = fit(X, range(1, 12), RobustKMeans)
    assert robust.n_clusters_ == 3
    assert robust.outliers_[n:].all()


@pytest.mark.parametrize(("d", "share"), [(2, 0.2), (5, 0.02), (20, 0.1)])
def test_with_outliers(make, d, share):
    X, groups = make.dirty(600, 5, d, share)
    model = fit(X, kind=RobustKMeans)
    assert model.n_clusters_ == 5
    assert adjusted_rand_score(groups, model.labels_[:600]) == 1
    assert model.outliers_[600:].mean() >= 0.95


@pytest.mark.parametrize("kind", [KMeans, RobustKMeans])
def test_tiny_and_repeated_tables(make, kind):
    for X in [[1.0, 2.0]], [[0.0], [1.0]], np.ones((30, 2)):
        assert fit(X, kind=kind).n_clusters_ == 1
    assert fit(make.rng.normal(size=(4, 3)).repeat(20, axis=0), kind=kind).n_clusters_ == 4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_clusters": range(0, 4)}, "none below 1"),
        ({"n_clusters": range(5, 2)}, "at least one k"),
        ({"n_clusters": range(50, 60)}, "n_samples=20"),
        ({"n_clusters": "auto", "init": np.eye(2)}, "init"),
        ({"n_clusters": "best"}, "n_clusters"),
    ],
)
def test_bad_choices_are_refused(make, options, message):
    with pytest.raises(ValueError, match=message):
        KMeans(**options).fit(make.rng.random((20, 2)))
