"""Candidate lists and the dual ascent on them, against numpy and the exact solver."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from metaseed.engine.limits.ascent import ApproximateAssignment
from metaseed.engine.limits.assignment import Assignment
from metaseed.engine.limits.candidates import CandidateLister
from metaseed.engine.limits.costs import SizedPoints
from metaseed.engine.limits.sizes import Limits, water_level
from metaseed.engine.rows.blocks import NO_WEIGHTS, frozen


def points_of(X, sizes=NO_WEIGHTS):
    return SizedPoints(frozen(X), frozen(sizes), frozen(sizes), False)


@pytest.mark.parametrize(("d", "gap", "tolerance"), [(3, 0, 1e-12), (70, 0, 0.02), (70, 1e4, 1e-9)])
@pytest.mark.parametrize("k", [4, 67])
def test_lists_hold_the_cheapest_clusters_also_where_8_bits_are_too_coarse(k, d, gap, tolerance):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(501, d)) + gap * (np.arange(501) % 2)[:, None]
    lister = CandidateLister(points_of(X), k, 6, 2)
    for _ in range(2):  # the second listing starts from the first
        centers, duals = X[:k] + rng.normal(size=(k, d)) / 2, rng.normal(size=k)
        lists, squares = lister.at(centers, duals), cdist(X, centers, "sqeuclidean")
        listed = np.take_along_axis(squares + duals, lists.clusters, axis=1)
        assert listed == pytest.approx(np.sort(squares + duals)[:, :6], rel=tolerance)
        assert lists.costs == pytest.approx(
            listed - duals[lists.clusters], rel=4 * tolerance, abs=1e-9
        )
        rows, slots = lists.entries
        assert np.array_equal(
            lists.clusters[rows, slots], np.repeat(range(k), np.diff(lists.starts[:-1]))
        )


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("d", [2, 40])
def test_the_ascent_approaches_the_exact_assignment(d, weighted):
    rng, n, k = np.random.default_rng(0), 3000, 20
    X, sizes = rng.normal(size=(n, d)), rng.uniform(0.5, 1.5, n) if weighted else NO_WEIGHTS
    points, limits, centers = (
        points_of(X, sizes),
        Limits(*np.full((k, 2), [135.0, 160]).T.copy()),
        X[:k] / 2,
    )
    exact = Assignment(points, limits, None, 1, pytest.fail)
    exact.solve(centers)
    ascent = ApproximateAssignment(points, limits, np.zeros(k), 1)
    for _ in range(40):
        ascent.solve(centers)
    assert ascent.violation() < 0.005
    assert np.mean(ascent.labels == exact.labels) > 0.97
    assert np.mean(cdist(X, centers).argmin(axis=1) == exact.labels) < 0.95


def test_the_water_level_leaves_out_the_rows_that_fill_a_cluster():
    assert water_level(np.array([1.0, 2, 3, 2]), 2) == 4
    assert water_level(np.array([100.0, 1, 2, 3, 20]), 4) == 3
