import warnings

import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer, load_wine
from sklearn.metrics import adjusted_rand_score, calinski_harabasz_score
from sklearn.preprocessing import scale

from metaseed import KMeans, RobustKMeans
from metaseed.cluster.choose_k.selection import choose_k
from metaseed.engine.rows.dense import Rows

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


@pytest.mark.parametrize("extreme", [1e15, -1e30, 9.97e36])
@pytest.mark.parametrize(("n", "count"), [(250, 1), (250, 27), (20_000, 7)])
def test_extreme_values_hide_no_group(make, extreme, n, count):
    X = make.blobs(n, 5, 4)[0]
    X[:count] = X[0] + make.rng.normal(size=(count, 4))
    X[:count, 0] = extreme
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
def test_unimodal_data_is_nearly_always_one_cluster(make, d):
    """The test for dips errs on about one such set in a hundred."""
    rng, selections = make.rng, []
    for _ in range(8):
        stretched = rng.normal(size=(400, d)) @ rng.normal(size=(d, d))
        sets = rng.random((400, d)), stretched, rng.integers(1, 6, (400, d))
        selections += [choose_k(Rows(X * 1.0), range(1, 14)) for X in sets]
    single = [each for each in selections if each.k == 1]
    assert len(single) >= 21
    assert all(each.best_k > 1 and "no clearly separated groups" in str(each) for each in single)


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


def test_neither_the_seed_nor_the_order_of_the_rows_matters(make):
    for X in scale(load_wine().data), make.rng.lognormal(size=(9000, 3)):
        models = (KMeans(range(1, 12), random_state=seed, effort="fast") for seed in range(3))
        with warnings.catch_warnings(action="ignore"):
            first, *others = (each.fit(make.rng.permutation(X)).k_selection_ for each in models)
        for other in others:
            assert other.k == first.k
            np.testing.assert_allclose(other.support, first.support)


@pytest.mark.parametrize("kind", [KMeans, RobustKMeans])
def test_weights_act_as_repeats(make, kind):
    X, model = make.blobs(6, 6, 5)[0], kind("auto", random_state=0)
    weighted = model.fit(X, sample_weight=np.full(6, 100)).k_selection_
    repeated = model.fit(X.repeat(100, axis=0)).k_selection_
    assert weighted.k == repeated.k == 6
    np.testing.assert_allclose(weighted.sse, repeated.sse)


def test_duplicates_make_no_groups_and_fractional_weights_hide_none(make):
    model, X = KMeans("auto", random_state=0), make.blobs(300, 4, 3)[0]
    assert model.fit(make.rng.normal(size=(300, 3)).repeat(30, axis=0)).n_clusters_ == 1
    assert model.fit(X, sample_weight=np.full(300, 1 / 300)).n_clusters_ == 4


def test_no_cluster_is_left_empty(make):
    X = make.rng.normal(size=(56, 3))[make.rng.integers(56, size=3000)]
    model = fit(X)
    assert len(set(model.labels_)) == model.n_clusters_ == 56


def test_a_few_far_rows_among_very_many_are_a_group(make):
    X = np.vstack([make.blobs(300_000, 3, 2)[0], make.rng.normal(5000, 1, (3, 2))])
    assert fit(X, range(1, 9)).n_clusters_ == 4


def test_a_runner_up_that_is_nearly_as_good_is_named(make):
    corners = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])[np.arange(800) % 4]
    noise = make.rng.normal(size=(800, 2))
    found = [fit(corners * [30, gap] + noise, range(1, 9)) for gap in np.linspace(3, 7, 17)]
    assert (found[0].n_clusters_, found[-1].n_clusters_) == (2, 4)
    assert found[-1].k_selection_.runner_up is None
    torn = [model.k_selection_ for model in found if model.k_selection_.runner_up]
    assert {2, 4} in [{each.k, each.runner_up} for each in torn]
    assert f"{torn[0].runner_up} is nearly as good" in str(torn[0])


def test_small_groups_beside_a_large_one_and_flat_ones_that_touch(make):
    corners = np.array([[0, 0], [0, 1], [1, 0], [1, 1]]).repeat([750, 80, 80, 80], axis=0)
    assert fit(5 * corners + make.rng.normal(size=(990, 2))).n_clusters_ == 4

    def diamonds():
        diamond = make.rng.uniform(-1, 1, (800, 2)) @ [[0.5, 1], [-0.5, 1]]
        return diamond + np.arange(800)[:, None] % 2 * [2, 0]

    assert sum(fit(diamonds(), range(1, 12)).n_clusters_ == 2 for _ in range(10)) >= 8


def test_public_sets_of_unequal_and_touching_groups(make, data_folder):
    names = "dim032", "sizes4", "engytime", "aggregation", "2d-4c-no9"
    sets = [make.table(data_folder / "groups", name) for name in names]
    assert sum(fit(X).n_clusters_ == len(set(groups)) for X, groups in sets) >= 4


@pytest.mark.parametrize("kind", [KMeans, RobustKMeans])
def test_a_time_limit_that_is_over_at_once_still_gives_a_result(make, kind):
    with warnings.catch_warnings(action="ignore"):
        model = kind("auto", time_limit=1e-6).fit(make.blobs(5000, 8, 4)[0])
    assert model.k_selection_.k_values[-1] < 10
    assert len(set(model.labels_)) == model.n_clusters_


def test_narrow_groups_beside_a_far_wider_one_are_counted(make):
    centers = np.array([[0, 0], [10, 0], [0, 10], [10, 10], [100, 60]]).repeat(200, axis=0)
    spreads = np.repeat([1, 1, 1, 1, 12], 200)[:, None]
    assert fit(make.rng.normal(centers, spreads), range(1, 20)).n_clusters_ == 5


def test_many_groups_of_very_unequal_size_are_counted(make):
    sizes = (3000 / np.arange(1, 31) ** 1.3).astype(int)
    centers = make.blobs(30, 30, 2, gap=7)[2].repeat(sizes, axis=0)
    assert fit(make.rng.normal(centers)).n_clusters_ == 30
