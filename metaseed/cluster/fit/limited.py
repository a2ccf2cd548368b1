"""The search under size limits or fixed centres: its reduction, and its problem."""

from dataclasses import replace

import numpy as np
from numpy import ndarray

from metaseed.cluster.fit.budget import Budget
from metaseed.cluster.fit.problem import CentroidProblem
from metaseed.cluster.fit.reduction import Found, Reduction, Start
from metaseed.engine.geometry.limited import Limited, LimitedStep
from metaseed.engine.limits.balancing import stratified_sample
from metaseed.engine.limits.costs import SizedPoints
from metaseed.engine.lloyd.loop import lloyd
from metaseed.engine.reduce.summary import summarise
from metaseed.engine.refine.constants import OVER_RELAXATION
from metaseed.engine.refine.limited.refiner import LimitedRefiner
from metaseed.engine.refine.matching import match_centers
from metaseed.engine.rows.blocks import NO_WEIGHTS, frozen
from metaseed.engine.rows.dense import Rows

_MIDDLE_SHARE = 8  # one in so many rows is in the sample between the search and the last stage
_MIDDLE_GAIN = 100  # times the effort's `min_gain`


class Sampled(Reduction):
    """All rows or, where they are many, a sample with its share of the limits.

    Micro-clusters serve only without limits, since a limit may have to cut through one.
    """

    refiner: LimitedRefiner
    _geometry: Limited

    def __init__(self, rows: Rows, size: int, geometry: Limited, rng: np.random.Generator) -> None:
        points, limits = geometry.problem(rows)
        self._rows, self._whole = rows, size >= rows.n_rows
        self._unlimited = unlimited = (
            not geometry.limits.lower.any() and geometry.limits.upper.min() >= geometry.total
        )
        if unlimited and not (self._whole or points.has_missing):  # they keep rare, far groups
            means, weights, _ = summarise(rows, size, rng)
            points = SizedPoints(frozen(means), frozen(weights), NO_WEIGHTS, False)
            limits = limits._replace(upper=np.full(len(limits.upper), float(len(means))))
        elif not self._whole:
            points, limits = stratified_sample(points, limits, size, rng)
        largest = (np.fmax if points.has_missing else np.maximum).reduce(
            abs(points.values), None, initial=0
        )
        if not float(largest) < 1e150:
            rows.refuse_values()
        given = geometry.fixed.astype(float), geometry.spherical, rows.threads
        super().__init__(LimitedRefiner(points, limits, *given), geometry)

    def recover(self, found: Found, budget: Budget, rng: np.random.Generator) -> Start:
        """Converge on a larger sample, whose iterations cost far less than those on all rows."""
        rows, centers, geometry = self._rows, found.centers, self._geometry
        size = rows.n_rows // _MIDDLE_SHARE
        if size > 2 * len(self.refiner.points) and budget.left and not self._unlimited:
            points, limits = stratified_sample(*geometry.problem(rows), size, rng)
            if (
                points.has_missing or np.isfinite(points.values).all()
            ):  # or the last stage names the row
                step = LimitedStep(points, limits, geometry, rows)
                settled = lloyd(
                    step,
                    geometry.as_centers(centers),
                    min_gain=_MIDDLE_GAIN * budget.effort.min_gain,
                    lazy=True,
                    stride=1.0 if geometry.spherical else OVER_RELAXATION,
                    deadline=budget.deadline,
                )
                centers = step.means(settled.centers)
        return self.lift(centers, budget)

    def lift(self, centers: ndarray, budget: Budget) -> Start:
        prices = self.refiner.duals_at(centers) if self._whole else None
        return Start(centers, replace(self._geometry, prices=prices))

    def greedy_seeds(self, k: int, budget: Budget, rng: np.random.Generator) -> ndarray:
        return self.refiner.matched_to_limits(
            self.refiner.free.seed(k, 1, rng, deadline=budget.deadline).centers[0]
        )


class LimitedProblem(CentroidProblem):
    _refiner: LimitedRefiner

    def align(self, candidate: ndarray, reference: ndarray) -> ndarray:
        """Only centres with the same limits trade places, and fixed ones never."""
        centers, wanted, kinds = (
            self.centers(candidate).copy(),
            self.centers(reference),
            self._refiner.kinds,
        )
        for kind in np.flatnonzero(np.bincount(kinds) > 1):
            alike = np.flatnonzero(kinds == kind)
            centers[alike] = centers[alike[match_centers(wanted[alike], centers[alike])]]
            self.work += len(alike) ** 2 * (2 + self.n_features / 4)
        return centers.ravel()
