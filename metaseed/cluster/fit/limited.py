"""The search under size limits or fixed centres: its reduction, and its problem."""

import numpy as np
from numpy import ndarray

from metaseed.cluster.fit.budget import Budget
from metaseed.cluster.fit.problem import CentroidProblem
from metaseed.cluster.fit.reduction import Reduction
from metaseed.engine.geometry.limited import Limited
from metaseed.engine.limits.balancing import sampled
from metaseed.engine.refine.limited import LimitedRefiner
from metaseed.engine.refine.matching import match_centers
from metaseed.engine.rows.dense import Rows


class Sampled(Reduction):
    """All rows or, where they are many, a sample with its share of the limits.

    The means of cells would not do: a limit may have to cut through one.
    """

    refiner: LimitedRefiner

    def __init__(self, rows: Rows, size: int, geometry: Limited, rng: np.random.Generator) -> None:
        points, limits = geometry.problem(rows)
        if size < rows.n_rows:
            points, limits = sampled(points, limits, size, rng)
        largest = (np.fmax if points.gaps else np.maximum).reduce(
            abs(points.values), None, initial=0
        )
        if not float(largest) < 1e150:
            rows.refuse_values()
        given = geometry.fixed.astype(float), geometry.spherical, rows.threads
        super().__init__(LimitedRefiner(points, limits, *given), geometry)

    def greedy_seeds(self, k: int, budget: Budget, rng: np.random.Generator) -> ndarray:
        return self.refiner.cast(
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
