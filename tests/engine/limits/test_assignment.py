"""The assignment within limits, against scipy's exact solvers."""

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment, linprog
from scipy.sparse import eye_array, kron, vstack
from sklearn.datasets import make_blobs

from metaseed.engine.limits import arcs, multiscale
from metaseed.engine.limits.assignment import Assignment
from metaseed.engine.limits.costs import SizedPoints
from metaseed.engine.limits.flow import WORK
from metaseed.engine.limits.rounding import Rounding
from metaseed.engine.limits.sizes import Limits
from metaseed.engine.rows.blocks import NO_WEIGHTS, frozen

KINDS = {
    "gaussian": lambda rng, n, d: rng.normal(size=(n, d)),
    "grid with ties": lambda rng, n, d: rng.integers(4, size=(n, d)).astype(float),
    "duplicates": lambda rng, n, d: rng.normal(size=(3, d))[rng.integers(3, size=n)],
    "one point": lambda rng, n, d: np.ones((n, d)),
    "far groups": lambda rng, n, d: rng.normal(size=(n, d)) + 1e3 * rng.poisson(0.5, (n, 1)),
    "missing": lambda rng, n, d: np.where(
        rng.random((n, d)) < 0.2, np.nan, rng.normal(size=(n, d))
    ),
}


def squared(X, centers):
    return np.nansum((X[:, None] - centers) ** 2, axis=2)


def assignment(X, limits, sizes=NO_WEIGHTS):
    points = SizedPoints(frozen(X), frozen(sizes), frozen(sizes), bool(np.isnan(X).any()))
    return Assignment(points, limits, None, 1, pytest.fail)


def case(kind, seed, most_rows=90):
    rng = np.random.default_rng(seed)
    n, d = rng.integers(20, most_rows), rng.integers(1, 6)
    X, k = KINDS[kind](rng, n, d), rng.integers(1, 19)
    counts = rng.multinomial(n, rng.dirichlet(np.full(k, 3.0)))
    ease = rng.choice([0, 1, 3, n], 2)
    lower = np.maximum(counts - rng.integers(ease[0] + 1, size=k), 0)
    upper = np.minimum(counts + rng.integers(ease[1] + 1, size=k), n)
    return rng, X, np.nan_to_num(X[rng.choice(n, k)]), Limits(lower * 1.0, upper * 1.0)


def least_cost(costs, limits):
    """Each cluster offers a seat for each row that it may take, and its first must be taken."""
    seats = np.repeat(np.arange(costs.shape[1]), limits.upper.astype(int))
    ranks = np.concatenate([np.arange(most) for most in limits.upper])
    spare = np.where(ranks < limits.lower[seats], np.inf, 0.0)
    table = np.vstack([costs[:, seats], np.tile(spare, (len(seats) - len(costs), 1))])
    return table[linear_sum_assignment(table)].sum()


def least_fractional_cost(costs, sizes, limits):
    n, k = costs.shape
    loads = kron(np.ones((1, n)), eye_array(k))
    bounds = np.concatenate([limits.upper, -limits.lower])
    rows = kron(eye_array(n), np.ones((1, k)))
    return linprog(costs.ravel(), vstack([loads, -loads]), bounds, rows, sizes).fun


@pytest.mark.parametrize("short_queues", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_it_is_the_optimal_one_as_the_centres_move(kind, short_queues, monkeypatch):
    if short_queues:
        monkeypatch.setattr(arcs, "_depth", lambda *_: 2)
    for seed in range(15):
        rng, X, centers, limits = case(kind, seed)
        solver = assignment(X, limits)
        for _ in range(3):
            solver.solve(centers)
            costs, counts = squared(X, centers), np.bincount(solver.labels, None, len(centers))
            assert (limits.lower <= counts).all()
            assert (counts <= limits.upper).all()
            found = costs[np.arange(len(X)), solver.labels].sum()
            assert found == pytest.approx(least_cost(costs, limits), rel=1e-11, abs=1e-9)
            centers = centers + rng.integers(-1, 2, centers.shape)


@pytest.mark.parametrize("straight_to_samples", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_dual_variables_prove_it_optimal_on_many_rows(kind, straight_to_samples, monkeypatch):
    if straight_to_samples:
        monkeypatch.setattr(multiscale, "_LEVEL_WORK", 1)
    rng = np.random.default_rng(0)
    X, k = KINDS[kind](rng, 12_000, 3), 12
    centers = np.nan_to_num(X[:k])
    solver = assignment(X, Limits(np.full(k, 800.0), np.full(k, 1100.0)))
    for step in 1, 0.1, 0:
        solver.solve(centers)
        priced, counts = squared(X, centers) + solver.duals, np.bincount(solver.labels)
        assert (priced[np.arange(len(X)), solver.labels] - priced.min(axis=1)).max() < 1e-7
        assert 800 <= counts.min() <= counts.max() <= 1100
        assert (counts[solver.duals > 0] == 1100).all()
        assert (counts[solver.duals < 0] == 800).all()
        centers = centers + step * rng.normal(size=centers.shape)


def test_far_groups_cost_little_more_than_labelling():
    """Equal sizes cut through these groups, so every pass moves the dual variables a long way."""
    rng, n, k = np.random.default_rng(0), 100_000, 80
    X = make_blobs(rng.multinomial(n, rng.dirichlet(np.full(k, 3.0))), 16, random_state=0)[0]
    solver, centers, passes = assignment(X, Limits(*np.full((2, k), n / k))), X[:k], []
    inner = solver._solver
    for _ in range(5):
        inner.flow.counters[WORK] = 0
        solver.solve(centers)
        passes.append(inner.flow.counters[WORK] / inner.pass_work)
        centers = np.array([X[solver.labels == c].mean(axis=0) for c in range(k)])
    assert np.mean(passes) < 4


@pytest.mark.parametrize("kind", ["gaussian", "far groups"])
def test_the_dual_variables_alone_repeat_the_labels(kind):
    ties = 0
    for seed in range(70):
        rng, X, centers, limits = case(kind, seed, most_rows=400)
        centers = centers + rng.normal(size=centers.shape)
        solver = assignment(X, limits)
        for _ in range(1 + seed % 2):  # a second pass begins with rows on the boundaries
            solver.solve(centers)
        priced = squared(X, centers) + solver.final_duals()
        excess = priced[np.arange(len(X)), solver.labels] - priced.min(axis=1)
        assert excess.max() <= 1e-14 * abs(priced).max()
        ties += (priced.argmin(axis=1) != solver.labels).any()
    assert ties <= 2  # where the dual variables are large, rounding can hide a narrow margin


def test_a_greedy_completion_meets_limits_on_counts_exactly():
    for seed in range(300):
        rng, X, centers, limits = case("gaussian", seed)
        points, k = SizedPoints(frozen(X), NO_WEIGHTS, NO_WEIGHTS, False), len(centers)
        given = centers, np.zeros(k), rng.random(len(X)), np.empty(0, int), 0.0, 1
        labels = rng.integers(k, size=len(X), dtype=np.int32)
        completed = Rounding(points, limits, *given).completed(labels)
        assert limits.hold_for(np.bincount(completed, None, k))


def test_a_split_row_may_cross_several_arcs():
    """To rows this close together, every way between two clusters costs the same."""
    for seed in range(200):
        rng = np.random.default_rng(seed)
        X, sizes = 1e-60 * rng.normal(size=(30, 2)), rng.lognormal(size=30).clip(max=3)
        limits = Limits(np.zeros(7), np.full(7, sizes.sum() / 6))
        solver = assignment(X, limits, sizes)
        solver.solve(rng.normal(size=(7, 2)) * 10.0 ** rng.choice([0, -60], (7, 1)))
        assert limits.hold_for(np.bincount(solver.labels, sizes, 7))


@pytest.mark.parametrize("kind", KINDS)
def test_with_weights_the_dual_variables_are_those_of_the_linear_program(kind):
    for seed in range(5):
        rng, X, centers, _ = case(kind, seed)
        sizes, centers = rng.uniform(0.1, 2, len(X)), centers[:6]
        even = np.full(len(centers), sizes.sum() / len(centers))
        limits = Limits(0.85 * even, 1.1 * even)
        solver = assignment(X, limits, sizes)
        solver.solve(centers)
        costs, duals = squared(X, centers), solver.duals
        dual = sizes @ (costs + duals).min(axis=1)
        dual -= duals @ np.where(duals > 0, limits.upper, limits.lower)
        assert dual == pytest.approx(least_fractional_cost(costs, sizes, limits), 1e-6, 1e-6)
        assert limits.hold_for(np.bincount(solver.labels, sizes))
