"""One feature is solved exactly."""

from dataclasses import replace
from itertools import combinations

import dask
import dask.array as da
import numpy as np
import pytest

from metaseed import KMeans
from metaseed.cluster.fit import budget
from metaseed.cluster.fit.plans import by_geometry
from metaseed.engine.refine.intervals import IntervalRefiner, Values, kmeans_1d

KINDS = {
    "normal": lambda rng, n: rng.normal(size=n),
    "heavy tails": lambda rng, n: rng.standard_cauchy(n),
    "repeats": lambda rng, n: rng.poisson(12, n) * 1.0,
    "evenly spaced": lambda rng, n: np.arange(n) * 1.0,
    "far groups": lambda rng, n: rng.normal(size=n) + 1e9 * rng.integers(3, size=n),
}


def least_sses(values, weights, most):
    """For each k up to `most`, by the textbook recurrence over all intervals."""
    order = values.argsort()
    x, w, n = values[order], weights[order], len(values)
    costs = np.full((n + 1, n + 1), np.inf)
    for i in range(n):
        offsets, mass = x[i:] - x[i], w[i:].cumsum()
        costs[i, i + 1 :] = (w[i:] * offsets**2).cumsum() - (w[i:] * offsets).cumsum() ** 2 / mass
    best = [costs[0]]
    for _ in range(most - 1):
        best.append((best[-1][:, None] + costs).min(axis=0))
    return [each[-1] for each in best]


@pytest.mark.filterwarnings("ignore:Number of distinct clusters")
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_a_default_fit_finds_the_optimum(kind, weighted):
    for seed in range(12):
        rng = np.random.default_rng(seed)
        x, k = KINDS[kind](rng, rng.integers(30, 150)), rng.integers(1, 25)
        weights = rng.lognormal(0, 2, len(x)) if weighted else np.ones(len(x))
        model = KMeans(k, random_state=0).fit(
            x[:, None], sample_weight=weights if weighted else None
        )
        assert model.inertia_ == pytest.approx(least_sses(x, weights, k)[-1], rel=1e-7, abs=1e-9)
        assert model.history_.sse[-1] == model.inertia_


@pytest.mark.parametrize("kind", ["normal", "heavy tails", "evenly spaced"])
def test_every_k_is_reached(kind):
    """Evenly spaced values make many k equally good at one fee."""
    x = np.sort(KINDS[kind](np.random.default_rng(0), 400))
    for k, least in enumerate(least_sses(x, np.ones(400), 90), 1):
        found = IntervalRefiner(Values(x, np.ones(400)), k).seed(k, 1, None)
        assert len(np.unique(found.centers)) == k
        assert found.sse[0] == pytest.approx(least, rel=1e-9)


def test_many_rows_of_few_values_are_solved_wherever_they_lie():
    x = np.random.default_rng(0).poisson(40, 250_000) * 1.0
    values, counts = np.unique(x, return_counts=True)
    with dask.config.set(scheduler="synchronous"):
        for X in x[:, None], x[:, None].astype(np.uint8), da.from_array(x[:, None], 100_000):
            assert KMeans(9).fit(X).inertia_ == pytest.approx(least_sses(values, counts, 9)[-1])


@pytest.mark.parametrize(("effort", "exact"), [("balanced", False), ("thorough", True)])
def test_beyond_the_limit_only_a_thorough_fit_is_exact(effort, exact, monkeypatch):
    solved = []
    lowered = replace(budget.EFFORTS["balanced"], exact_values=100)
    monkeypatch.setitem(budget.EFFORTS, "balanced", lowered)
    monkeypatch.setattr(
        by_geometry, "IntervalRefiner", lambda *a: solved.append(a) or IntervalRefiner(*a)
    )
    x = np.random.default_rng(0).normal(size=500)
    model = KMeans(4, effort=effort, random_state=0).fit(x[:, None])
    assert bool(solved) == exact
    assert model.inertia_ < 1.01 * least_sses(x, np.ones(500), 4)[-1]


def test_a_value_that_is_not_finite_is_named():
    with pytest.raises(ValueError, match="NaN, first at row 2"):
        KMeans(2).fit([[0.0], [1.0], [np.nan], [3.0]])


@pytest.mark.parametrize("k", [1, 2, 3, 12])
def test_the_plain_function_matches_exhaustive_search(k):
    values = np.random.default_rng(k).lognormal(size=14).round(1)
    ordered, k_found = np.sort(values), min(k, len(np.unique(values)))
    splits = (np.split(ordered, cuts) for cuts in combinations(range(1, 14), k_found - 1))
    least = min(sum(len(part) * part.var() for part in parts) for parts in splits)
    centers = kmeans_1d(values, k)
    assert len(centers) == k_found
    assert (np.diff(centers) > 0).all()
    assert ((values[:, None] - centers) ** 2).min(axis=1).sum() == pytest.approx(least, abs=1e-12)
