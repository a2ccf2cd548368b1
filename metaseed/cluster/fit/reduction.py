"""The base of the reductions that are not yet part of their plans."""

import numpy as np
from numpy import ndarray

from metaseed.cluster.fit.budget import Budget
from metaseed.cluster.fit.plans.base import SearchResult, Start
from metaseed.engine.geometry.euclidean import Geometry
from metaseed.engine.refine.refiner import Refiner

Found = SearchResult


class Reduction:
    """Points in the rows' own coordinates, and the `refiner` that holds them."""

    def __init__(self, refiner: Refiner, geometry: Geometry) -> None:
        self.refiner, self._geometry = refiner, geometry

    def project(self, centers: ndarray) -> ndarray:
        """Centres for the rows, as a candidate."""
        return centers

    def greedy_seeds(self, k: int, budget: Budget, rng: np.random.Generator) -> ndarray:
        """A start that no search will improve."""
        return self.refiner.seed(k, 1, rng, deadline=budget.deadline).centers[0]

    def lift(self, centers: ndarray, budget: Budget) -> Start:
        """A candidate, as centres for the rows."""
        return Start(centers, self._geometry)

    def recover(self, found: Found, budget: Budget, rng: np.random.Generator) -> Start:
        """As `lift`, but it also wins back what the reduction hid from the search."""
        return self.lift(found.centers, budget)
