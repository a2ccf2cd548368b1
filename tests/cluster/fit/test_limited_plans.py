"""Size limits by way of the unconstrained problem, and the bounds on a fit's work."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.datasets import make_blobs

from metaseed import KMeans, RobustKMeans
from metaseed.cluster.fit.plans import limited, relaxed
from metaseed.engine.limits import assignment, multiscale
from metaseed.engine.limits.flow import MOVED


def refuse(*_):
    pytest.fail("This step should not have been needed.")


def count_moves(monkeypatch):
    """A list that receives the number of rows that each exact flow moves."""
    moved, solve = [], multiscale.MultiscaleSolver.solve

    def counted(self, *given):
        outcome = solve(self, *given)
        moved.append(self.flow.counters[MOVED])
        return outcome

    monkeypatch.setattr(multiscale.MultiscaleSolver, "solve", counted)
    return moved


def priced(model, X):
    return cdist(X, model.cluster_centers_, "sqeuclidean") + model.prices_


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("n", "d", "k"), [(800, 2, 6), (11_000, 48, 40)])
def test_a_limit_that_never_binds_gives_the_free_fit(n, d, k, weighted, metric, monkeypatch):
    monkeypatch.setattr(assignment.Assignment, "solve", refuse)
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=(n, d)), rng.random(n) if weighted else None
    free, loose = (
        KMeans(k, metric=metric, effort="fast", random_state=0, **limits).fit(X, None, weights)
        for limits in ({}, {"size_min": 1, "size_max": n / 2})
    )
    assert np.array_equal(loose.labels_, free.labels_)
    assert loose.inertia_ == pytest.approx(free.inertia_)
    assert not loose.prices_.any()


@pytest.mark.parametrize(
    "options",
    [
        {"equal_sizes": True},
        {"size_max": 24},
        {"size_min": [10, 24] * 50},
        {"equal_sizes": True, "metric": "cosine"},
    ],
    ids=["equal", "most", "each", "cosine"],
)
@pytest.mark.parametrize("d", [3, 40])
def test_balancing_the_free_optimum_ends_as_low_as_the_exact_search(d, options, monkeypatch):
    X = np.random.default_rng(0).normal(size=(2000, d)) * np.linspace(1, 0.3, d)
    monkeypatch.setattr(relaxed, "_is_prohibitive", lambda _: False)
    monkeypatch.setattr(relaxed, "_affords_few", lambda *_: False)
    exact = KMeans(100, random_state=0, **options).fit(X)
    monkeypatch.setattr(relaxed, "_is_prohibitive", lambda _: True)
    monkeypatch.setattr(limited.LimitedPlan, "reduce", refuse)
    model = KMeans(100, random_state=0, **options).fit(X)
    counts = np.bincount(model.labels_)
    assert counts.max() <= options.get("size_max", 20 if "equal_sizes" in options else len(X))
    assert (counts >= options.get("size_min", 0)).all()
    assert np.array_equal(model.predict(X), model.labels_)
    assert model.inertia_ < (1.06 if d == 3 else 1.01) * exact.inertia_


def test_the_ascent_converges_on_few_rows_a_cluster_in_many_dimensions(monkeypatch):
    """Otherwise the exact solver gets most rows to move, which takes it minutes at a large k."""
    X = np.random.default_rng(0).normal(size=(3000, 200))
    X *= np.random.default_rng(1).uniform(0.7, 1.3, (3000, 1))
    moved = count_moves(monkeypatch)
    monkeypatch.setattr(relaxed, "_is_prohibitive", lambda _: True)
    assert np.ptp(np.bincount(KMeans(200, equal_sizes=True, random_state=0).fit_predict(X))) == 0
    assert moved[0] < 0.15 * len(X)


def test_groups_far_apart_are_left_to_the_exact_search(monkeypatch):
    """The ascent cannot move load across the gaps, and would end far above."""
    X = make_blobs([1190, 530, 170, 70, 40] * 2, 8, center_box=(-99, 99), random_state=0)[0]
    monkeypatch.setattr(relaxed, "_affords_few", lambda *_: True)
    searches, reduce = [], limited.LimitedPlan.reduce
    monkeypatch.setattr(limited.LimitedPlan, "reduce", lambda *a: searches.append(1) or reduce(*a))
    assert np.ptp(np.bincount(KMeans(20, equal_sizes=True, random_state=0).fit_predict(X))) == 0
    assert searches


@pytest.mark.parametrize("weighted", [False, True])
def test_an_assignment_that_time_cuts_short_meets_the_limits_and_has_not_converged(weighted):
    rng = np.random.default_rng(0)
    X, weights = rng.lognormal(size=(4000, 2)), rng.lognormal(size=4000) if weighted else None
    model = KMeans(400, equal_sizes=True, time_limit=1e-6, random_state=0).fit(X, None, weights)
    assert np.ptp(np.bincount(model.labels_, weights)) <= (weights.max() if weighted else 0)
    assert not model.converged_
    costs = ((X - model.cluster_centers_[model.labels_]) ** 2).sum(axis=1)
    assert model.inertia_ == pytest.approx(costs @ weights if weighted else costs.sum())


def test_a_broken_limit_is_never_returned(monkeypatch):
    monkeypatch.setattr(assignment.Assignment, "_is_valid", lambda *_: True)
    with pytest.raises(ValueError, match="No partition"):
        KMeans(2, size_max=3.5).fit(np.eye(3), sample_weight=[2.1, 2.2, 2.3])


def test_equal_rows_are_dealt_out_and_not_moved_one_by_one(monkeypatch):
    moved = count_moves(monkeypatch)
    labels = KMeans(41, equal_sizes=True, random_state=0).fit_predict(np.ones((2001, 33)))
    assert np.ptp(np.bincount(labels)) == 1
    assert max(moved) < 41


def test_under_heavy_tailed_weights_the_labels_cost_about_what_predict_does():
    """A partition that disregards distance, as the last resort does, costs ten times as much."""
    ratios = []
    for seed in range(6):
        rng = np.random.default_rng(seed)
        X, weights = rng.normal(size=(3000, 2)), np.ceil(100 * (1 + rng.pareto(1, 3000)))
        model = KMeans(30, equal_sizes=True, random_state=seed).fit(X, sample_weight=weights)
        assert np.ptp(np.bincount(model.labels_, weights)) <= weights.max()
        assert model.converged_
        ratios.append(
            model.inertia_
            / (weights @ ((X - model.cluster_centers_[model.predict(X)]) ** 2).sum(axis=1))
        )
    assert np.median(ratios) < 1.1
    assert max(ratios) < 2


@pytest.mark.parametrize("estimator", [KMeans, RobustKMeans])
def test_weights_of_17_orders_of_magnitude_on_mostly_equal_rows(estimator):
    for seed in range(4):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(255, 5)) * (rng.random((255, 1)) < 0.3)
        weights = 10 ** rng.uniform(-8.5, 8.5, 255)
        model = estimator(7, equal_sizes=True, random_state=seed).fit(X, sample_weight=weights)
        assert np.ptp(np.bincount(model.labels_, weights, 7)) <= weights.max() * (1 + 1e-9)


def test_predict_differs_on_few_rows_under_weights_like_populations():
    rng, k = np.random.default_rng(0), 25
    X = make_blobs(rng.integers(50, 1000, 20), cluster_std=1.5, random_state=0)[0]
    weights = np.ceil(rng.lognormal(8, 1.6, len(X)))
    mean = weights.sum() / k
    weights = weights.clip(max=0.7 * mean)
    mean, differing = weights.sum() / k, []
    for seed in range(3):
        model = KMeans(k, size_min=0.95 * mean, size_max=1.05 * mean, random_state=seed)
        labels = model.fit_predict(X, sample_weight=weights)
        differing.append(np.count_nonzero(model.predict(X) != labels))
    assert np.median(differing) <= max(2 * k, len(X) / 200)


def test_no_weighted_row_is_left_on_a_boundary_where_onnx_could_round_otherwise():
    onnxruntime = pytest.importorskip("onnxruntime")
    for seed in range(3):
        rng = np.random.default_rng(seed)
        X, weights = rng.normal(size=(600, 7)).astype(np.float32), rng.lognormal(size=600)
        model = KMeans(12, equal_sizes=True, random_state=seed).fit(X, sample_weight=weights)
        two = np.sort(priced(model, X.astype(float)), axis=1)[:, :2]
        assert np.diff(two).min() > 1e-13
        session = onnxruntime.InferenceSession(model.to_onnx().SerializeToString())
        labels = session.run(None, {session.get_inputs()[0].name: X})[0]
        assert np.array_equal(labels, model.predict(X))
