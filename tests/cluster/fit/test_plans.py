"""A new kind of fit takes a geometry and a local search, and no change to the pipeline."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from metaseed.cluster.fit.budget import Budget
from metaseed.cluster.fit.pipeline import Pipeline, Settings
from metaseed.cluster.fit.plans.base import Plan
from metaseed.cluster.fit.plans.by_geometry import PLANS
from metaseed.engine.geometry.euclidean import Geometry
from metaseed.engine.refine.refiner import Refined
from metaseed.engine.rows.dense import Rows


class OnGrid(Geometry):
    """K-means whose centres have whole coordinates. The best centre is the rounded mean."""

    def as_centers(self, points):
        return np.round(points)

    def step(self, rows, centers):
        step = super().step(rows, centers)
        means = step.means
        step.means = lambda centers: np.round(means(centers))
        return step


class GridRefiner:
    weights, n_threads, parallel_candidates = None, 1, True

    def __init__(self, rows):
        self.rows, self.points = rows, rows.X
        self.lower, self.upper = rows.X.min(axis=0), rows.X.max(axis=0)

    def pass_work(self, k):
        return self.rows.iteration_work(k)

    def seed(self, k, count, rng, **limits):
        return self.refine([rng.choice(self.points, k, replace=False) for _ in range(count)], rng)

    def refine(self, starts, rng, **limits):
        ends = [OnGrid().converge(self.rows, start)[0] for start in starts]
        return Refined(np.array([e.centers for e in ends]), np.array([e.sse for e in ends]), 0.0)


class GridPlan(Plan):
    def reduce(self, rng):
        return GridRefiner(self.rows)


@pytest.mark.parametrize("optimizer", ["memetic", "pso", None])
def test_a_new_geometry_gets_every_optimizer(monkeypatch, optimizer):
    monkeypatch.setitem(PLANS, OnGrid, GridPlan)
    rng, truth = np.random.default_rng(0), np.array([[0.0, 0], [30, 0]])
    X = truth[np.arange(200) % 2] + rng.normal(0.2, 0.5, (200, 2))
    settings = Settings(optimizer, n_init=3)
    solution = Pipeline(Rows(X), 2, OnGrid(), settings, Budget.of("fast"), rng).fit().solution
    np.testing.assert_array_equal(solution.centers, truth)
    assert solution.sse == pytest.approx(cdist(X, truth, "sqeuclidean").min(axis=1).sum())


def test_only_the_reduced_copy_of_a_plan_holds_the_reduction():
    plan = GridPlan(Rows(np.eye(3)), 2, OnGrid(), Budget())
    assert isinstance(plan.reduced(np.random.default_rng(0)).refiner, GridRefiner)
    assert not hasattr(plan, "refiner")
