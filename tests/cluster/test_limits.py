"""Size limits and fixed centres, through the estimators."""

import itertools
import json
import pickle

import dask.array as da
import numpy as np
import polars as pl
import pytest
from scipy.optimize import linear_sum_assignment
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist
from sklearn.datasets import load_iris, make_blobs

from metaseed import KMeans, RobustKMeans
from metaseed.cluster.metrics import stability
from metaseed.cluster.storing.export import export_state, restore_state

X, GROUPS = make_blobs([300, 120, 60, 20], 3, cluster_std=1.5, random_state=0)
WEIGHTS = np.random.default_rng(0).lognormal(size=len(X))


def fit(k=4, rows=X, weights=None, **options):
    return KMeans(k, **{"random_state": 0} | options).fit(rows, sample_weight=weights)


def loads(model, weights=None):
    return np.bincount(model.labels_, weights, model.n_clusters_)


def sse(rows, labels):
    return sum(
        ((rows[labels == c] - rows[labels == c].mean(axis=0)) ** 2).sum() for c in set(labels)
    )


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"optimizer": None},
        {"optimizer": None, "init": "random", "n_init": 2},
        {"optimizer": "pso", "effort": "fast"},
        {"init": X[:4]},
        {"time_limit": 1e-4},
        {"max_iter": 1},
        {"tol": 1e-2},
    ],
    ids=str,
)
def test_the_labels_are_the_best_for_the_centres_and_predict_repeats_them(options):
    model = fit(equal_sizes=True, **options)
    seats = cdist(X, model.cluster_centers_, "sqeuclidean").repeat(125, axis=1)
    assert list(loads(model)) == [125] * 4
    assert model.inertia_ == pytest.approx(seats[linear_sum_assignment(seats)].sum())
    assert np.array_equal(model.predict(X), model.labels_)
    assert model.score(X) == pytest.approx(-model.inertia_)
    assert np.array_equal((model.transform(X) ** 2 + model.prices_).argmin(axis=1), model.labels_)


def test_small_problems_end_at_the_best_of_all_partitions():
    partitions = np.array(list(itertools.product(range(3), repeat=8)))
    counts = np.array([(partitions == c).sum(axis=1) for c in range(3)])
    allowed = partitions[
        (partitions[:, 0] == 0) & (counts.min(axis=0) == 2) & (counts.max(axis=0) == 3)
    ]
    ratios = []
    for seed in range(10):
        rows = np.random.default_rng(seed).normal(size=(8, 3))
        best = min(sse(rows, labels) for labels in allowed)
        ratios.append(fit(3, rows, equal_sizes=True).inertia_ / best)
    assert min(ratios) > 1 - 1e-9 and np.isclose(ratios, 1).sum() >= 8


def test_iris_reaches_its_published_partition():
    assert fit(3, load_iris().data, equal_sizes=True).inertia_ <= 81.3673


def test_limits_that_do_not_bind_change_nothing():
    limited = fit(size_min=5, size_max=400)
    assert np.array_equal(limited.labels_, fit().labels_)
    assert not limited.prices_.any()


@pytest.mark.parametrize("order", [[0, 1, 2, 3], [2, 0, 3, 1], [3, 2, 1, 0]])
def test_clusters_with_limits_of_their_own_keep_their_numbers(order):
    sizes = np.array([300, 120, 60, 20])[order]
    model = fit(size_min=sizes, size_max=sizes)
    assert list(loads(model)) == list(sizes)
    assert model.inertia_ <= sse(X, GROUPS) * (1 + 1e-12)


def test_new_rows_get_about_the_same_shares():
    rows = make_blobs([18_000, 4000, 2000], 4, random_state=0)[0]
    model = fit(5, rows[::2], equal_sizes=True, effort="fast")
    assert np.ptp(loads(model)) == 0
    assert np.abs(np.bincount(model.predict(rows[1::2])) / 2400 - 1).max() < 0.1


def test_a_search_on_a_sample_ends_within_the_limits():
    rows = make_blobs([24_000, 5000, 3000], 2, random_state=0)[0].astype(np.float32)
    weights = np.random.default_rng(0).lognormal(size=len(rows))
    for given in None, weights:
        total = len(rows) if given is None else given.sum()
        model = fit(6, rows, given, size_min=total / 7, size_max=total / 5.5, effort="fast")
        assert total / 7 <= loads(model, given).min() <= loads(model, given).max() <= total / 5.5
        assert model.cluster_centers_.dtype == np.float32


@pytest.mark.parametrize("slack", [0.2, 0.01, 0.0005])
def test_limits_on_weight_hold_and_cost_little(slack):
    gaps = []
    for seed in range(7):
        weights = np.random.default_rng(seed).lognormal(size=len(X))
        even = weights.sum() / 4
        model = fit(weights=weights, size_min=even * (1 - slack), size_max=even * (1 + slack))
        assert np.abs(loads(model, weights) / even - 1).max() <= slack * (1 + 1e-9)
        prices = model.prices_
        priced = cdist(X, model.cluster_centers_, "sqeuclidean") + prices
        bound = weights @ priced.min(axis=1) - even * (prices.sum() + slack * abs(prices).sum())
        gaps.append(model.inertia_ / bound - 1)
    assert min(gaps) > -1e-9
    # The bound splits rows. Limits narrower than a light row leave a wider integrality gap.
    assert np.median(gaps) < (0.01 if slack > 0.001 else 0.05)


def test_whole_weights_fill_their_clusters_to_the_last_unit():
    for seed in range(8):
        rng = np.random.default_rng(seed)
        rows, weights = rng.random((60, 2)), rng.integers(1, 20, 60)
        weights[0] += -weights.sum() % 6
        assert np.ptp(loads(fit(6, rows, weights, size_max=weights.sum() // 6), weights)) == 0


def test_equal_weights_are_counted_like_rows():
    model = fit(weights=np.full(len(X), 0.1), size_max=12.5)
    assert list(loads(model)) == [125] * 4
    assert 10 * model.inertia_ == pytest.approx(fit(size_max=125).inertia_, rel=0.01)


@pytest.mark.parametrize("weights", [WEIGHTS, WEIGHTS**3, WEIGHTS * (WEIGHTS > 1)])
def test_equal_sizes_by_weight_differ_by_one_row_at_most(weights):
    assert np.ptp(loads(fit(7, weights=weights, equal_sizes=True), weights)) <= weights.max()


def test_weights_that_fit_no_partition_are_never_returned():
    with pytest.raises(ValueError, match=r"No partition .* was found"):
        fit(2, X[:3], [2.1, 2.2, 2.3], size_max=3.5)


@pytest.mark.parametrize("limits", [{}, {"size_max": 150}, {"equal_sizes": True}], ids=str)
@pytest.mark.parametrize("optimizer", ["memetic", "de", None])
def test_fixed_centres_stay_and_the_others_are_means(optimizer, limits):
    depots = np.array([X[GROUPS == 2].mean(axis=0) + 0.3, [50.0, 50, 50]])
    model = fit(5, fixed_centers=depots, optimizer=optimizer, effort="fast", **limits)
    assert np.array_equal(model.cluster_centers_[:2], depots)
    for c in range(2, 5):
        assert model.cluster_centers_[c] == pytest.approx(X[model.labels_ == c].mean(axis=0))
    assert np.array_equal(model.predict(X), model.labels_)
    if not limits and optimizer:  # the free centres take the groups that have no depot
        assert model.inertia_ <= sse(X, GROUPS) + 60 * 3 * 0.3**2 + 1e-6


def test_beside_fixed_centres_a_rare_far_group_gets_its_own():
    rows = np.random.default_rng(0).normal(size=(30_000, 2))
    rows[:2] += 1000
    assert sorted(loads(fit(3, rows, fixed_centers=[[0, 0]], effort="fast")))[0] == 2


def test_every_centre_may_be_fixed():
    model = fit(fixed_centers=X[:4], size_max=130)
    assert np.array_equal(model.cluster_centers_, X[:4])
    assert loads(model).max() == 130


def test_under_cosine_a_row_of_zeros_counts_too():
    rows = np.vstack([X, np.zeros((12, 3))])
    model = fit(rows=rows * np.arange(1, 513)[:, None], metric="cosine", equal_sizes=True)
    assert list(loads(model)) == [128] * 4
    assert np.linalg.norm(model.cluster_centers_, axis=1) == pytest.approx(1)
    unit = X / np.linalg.norm(X, axis=1)[:, None]
    assert model.inertia_ == pytest.approx(
        ((unit - model.cluster_centers_[model.labels_[:500]]) ** 2).sum()
    )


@pytest.mark.parametrize("width", [3, 200])
def test_sparse_rows_give_what_dense_ones_do(width):
    rows = np.hstack([X, np.zeros((len(X), width - 3))])
    model = fit(rows=csr_array(rows), size_max=130, effort="fast")
    assert np.array_equal(model.labels_, fit(rows=rows, size_max=130, effort="fast").labels_)
    assert np.array_equal(model.predict(csr_array(rows)), model.labels_)


def test_missing_values_count_for_nothing_and_a_row_of_them_for_no_size():
    rows = np.where(np.random.default_rng(0).random(X.shape) < 0.3, np.nan, X)
    model, blank = fit(rows=rows, missing="ignore", equal_sizes=True), np.isnan(rows).all(axis=1)
    labels, counts = model.labels_[~blank], np.bincount(model.labels_[~blank])
    assert blank.any()
    assert (model.labels_[blank] == -1).all()
    assert np.ptp(counts) <= 1
    costs = np.nansum((rows[~blank, None] - model.cluster_centers_) ** 2, axis=2)
    seats = costs.repeat(counts, axis=1)
    assert model.inertia_ == pytest.approx(seats[linear_sum_assignment(seats)].sum())
    assert model.cluster_centers_[1] == pytest.approx(np.nanmean(rows[~blank][labels == 1], axis=0))
    assert np.array_equal(model.predict(rows), model.labels_)


@pytest.mark.parametrize("contamination", [None, 0.05])
def test_outliers_count_toward_the_sizes_and_pull_no_centre(contamination):
    rows = np.vstack([X, np.random.default_rng(0).uniform(100, 900, (4, 3))])
    model = RobustKMeans(4, equal_sizes=True, contamination=contamination, random_state=0).fit(rows)
    assert list(loads(model)) == [126] * 4
    assert model.outliers_[-4:].all()
    for c, center in enumerate(model.cluster_centers_):
        assert center == pytest.approx(rows[(model.labels_ == c) & ~model.outliers_].mean(axis=0))
    assert np.array_equal(restore_state(export_state(model)).predict(rows), model.labels_)


def test_stability_is_that_of_the_clusters_within_the_limits():
    """Without limits, each group would be a cluster. With them, the larger is cut at one place."""
    rng = np.random.default_rng(0)
    rows = np.column_stack([rng.uniform(0, 10, 600) + 50 * (np.arange(600) < 60), rng.random(600)])
    assert stability(fit(2, rows, equal_sizes=True), rows, 0).min() > 0.9
    assert (
        stability(
            fit(5, rng.normal(size=(300, 6)), equal_sizes=True), rng.normal(size=(300, 6)), 0
        ).max()
        < 0.6
    )


def test_rows_that_are_all_alike_are_shared_out():
    assert list(loads(fit(rows=np.ones((40, 2)), equal_sizes=True))) == [10] * 4


def test_threads_do_not_change_the_result():
    one, two = (fit(9, size_min=40, n_jobs=n) for n in (1, 2))
    assert one.cluster_centers_.tobytes() == two.cluster_centers_.tobytes()


@pytest.mark.filterwarnings("ignore:The best k")
def test_automatic_k_is_one_that_can_meet_the_limits():
    assert fit("auto", size_max=5, effort="fast").n_clusters_ == 100
    weights = np.random.default_rng(0).integers(20, 60, len(X))
    assert loads(fit("auto", X, weights, size_max=100, effort="fast"), weights).max() <= 100
    assert fit("auto", size_min=200).n_clusters_ == 2


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_pickles_and_exported_states_keep_the_prices(metric):
    model = fit(equal_sizes=True, metric=metric)
    state = json.loads(json.dumps(export_state(model)))
    for restored in pickle.loads(pickle.dumps(model)), restore_state(state):
        assert np.array_equal(restored.predict(X), model.labels_)
    assert len(pickle.dumps(model)) < 4 * len(X) + 3000


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"k": 6, "size_max": 80}, "6 clusters of at most 80 hold 480 rows, not 500."),
        ({"size_min": 300}, "4 clusters of at least 300 need 1,200 rows, not 500."),
        ({"k": 2, "size_max": [100, 50]}, "2 clusters of at most 100 + 50 hold 150 rows, not 500."),
        ({"k": range(2, 5), "size_max": 80}, "4 clusters of at most 80 hold 320 rows"),
        ({"size_max": 9, "weights": np.full(500, 2)}, "at most 8 hold a weight of 32, not 1,000."),
        ({"size_max": 9, "weights": np.full(500, 2)}, "multiples of 2, so the limits were rounded"),
        ({"size_max": 400, "weights": [500] + [1] * 499}, "Row 0 alone weighs 500"),
        ({"size_min": 130, "size_max": 120}, "size_min=130 is above size_max=120."),
        ({"size_min": 124.2, "size_max": 124.8}, "none lies between"),
        ({"size_max": [200, 200, 200]}, "one for each of the 4 clusters"),
        ({"size_max": [200, 200, 200, np.nan]}, "numbers from 0 up"),
        ({"size_max": [200, 200, 200, 50], "equal_sizes": True}, "rules out"),
        ({"k": "auto", "size_max": [300, 300]}, "must be a number"),
        ({"fixed_centers": X[:5]}, "5 fixed_centers are more than n_clusters=4."),
        ({"fixed_centers": X[0]}, "must have shape (m, 3)"),
        ({"fixed_centers": [[0, np.nan, 1]]}, "fixed_centers contains NaN"),
        ({"equal_sizes": True, "metric": "mahalanobis"}, "not offered with metric='mahalanobis'"),
        ({"equal_sizes": True, "rows": da.from_array(X)}, "not offered on Dask"),
        ({"equal_sizes": True, "rows": np.vstack([X, [0, np.nan, 0]])}, "NaN, first at row 500"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_met_is_refused_with_the_reason(options, message):
    with pytest.raises(ValueError) as refusal:
        fit(**options)
    assert message in str(refusal.value)


def test_a_null_in_a_series_of_limits_is_no_limit():
    model = fit(size_max=pl.Series([100, None, 100, 100]))
    assert list(loads(model) <= 100) == [True, False, True, True]


def test_batches_are_not_offered():
    assert not hasattr(KMeans(equal_sizes=True), "partial_fit")


@pytest.mark.parametrize(
    ("limits", "message"),
    [
        ({"size_max": {0: 1}}, "a number or None for each cluster"),
        ({"size_min": ["a", 1]}, "a number or None for each cluster"),
        ({"size_min": 0.1}, "count rows"),
        ({"size_max": [0.6, None]}, "count rows"),
    ],
)
def test_limits_that_are_no_counts_are_refused(limits, message):
    with pytest.raises(ValueError, match=message):
        KMeans(2, **limits).fit(np.arange(20.0).reshape(10, 2))
