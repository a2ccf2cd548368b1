"""A short K-means run on a sample, for the steps that need many: outliers, k and stability."""

from contextlib import suppress
from dataclasses import replace

from numpy.random import Generator

from metaseed.cluster.fit.budget import EFFORTS, Budget
from metaseed.cluster.fit.plans.base import Start
from metaseed.cluster.fit.plans.by_geometry import plans_for
from metaseed.engine.geometry.euclidean import Geometry
from metaseed.engine.refine.refiner import Unresolved
from metaseed.engine.rows.dense import Rows

QUICK_PASSES = 30  # the work of local search; enough to relocate a few misplaced centres
# A coarse summary of a sample would move the borders, and lower the stability that is measured.
_EFFORT = replace(EFFORTS["fast"], summary_points=EFFORTS["balanced"].summary_points)


def quick_fit(rows: Rows, k: int, geometry: Geometry, budget: Budget, rng: Generator) -> Start:
    """One seeding and one local search: the centres, and the geometry that assigns rows to them.

    This is a fit without the optimizer and the final Lloyd iterations. It keeps to the deadline of
    `budget`, but its work is fixed: it does not use up the time, nor grow with the effort.
    """
    plans = plans_for(rows, k, geometry.suited_to(rows), Budget(_EFFORT))
    for plan in plans[-1:] if geometry.constrained else plans:  # only the last finds dual variables
        with suppress(Unresolved):
            reduced = plan.reduced(rng)
            refiner, deadline = reduced.refiner, budget.deadline
            max_work = min(QUICK_PASSES * refiner.pass_work(k), plan.allowance(rows.n_rows).work)
            seeds = refiner.seed(k, 1, rng, deadline=deadline).centers
            refined = refiner.refine(seeds, rng, budget=max_work, deadline=deadline)
            return reduced.lift(refined.centers[0], budget)
    raise AssertionError("The last plan has full precision.")
