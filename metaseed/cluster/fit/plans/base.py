"""The interface of a plan, with the defaults for a search on a weighted subset of the rows.

Work is estimated by formula, in rough nanoseconds of one core, so that a seed repeats.
"""

import math
from abc import ABC, abstractmethod
from typing import Any, NamedTuple, Self

import numpy as np
from numpy import ndarray

from metaseed.cluster.fit.budget import Budget
from metaseed.cluster.fit.problem import CentroidProblem
from metaseed.engine.geometry.euclidean import Geometry
from metaseed.engine.lloyd.loop import Stopping
from metaseed.engine.refine.refiner import Refiner
from metaseed.engine.rows.dense import Rows


class Allowance(NamedTuple):
    """What the search may spend."""

    work: float  # in all
    min_candidates: int  # the work is divided among at least this many
    max_candidates: int | None = None


class SearchResult(NamedTuple):
    """The best candidate of a search, in the coordinates of the reduced problem."""

    centers: ndarray
    sse: float
    agreed: bool  # whether enough candidates ended there to trust it


class Start(NamedTuple):
    """Where Lloyd's algorithm on all rows begins."""

    centers: ndarray
    geometry: Geometry


class Plan(ABC):
    """A reduction of the rows, the local search on it, and their cost. It knows no optimizer.

    A subclass must define `reduce`. One that changes coordinates also sets `subspace` there, or
    else defines `project` and `lift`.
    """

    final_iterations = 10  # Lloyd iterations on all rows, for which a time limit leaves room
    recovery = 0.0  # the fraction of a time limit that is kept for `recover`
    problem = CentroidProblem
    exact = False  # whether every candidate is refined to the global optimum
    subspace: Any = None  # what `project` and `lift` map through, if anything
    refiner: Any  # what `reduce` returned; only the result of `reduced` has it

    def __init__(self, rows: Rows, k: int, geometry: Geometry, budget: Budget) -> None:
        self.rows, self.k, self.geometry = rows, k, geometry
        self.effort = budget.effort_for(rows.n_rows, self.n_features, k)

    @abstractmethod
    def reduce(self, rng: np.random.Generator) -> Refiner:
        """Build the local search on the reduced rows, and store on `self` what `lift` needs.

        Raises ValueError at a row that is not finite.
        """

    def reduced(self, rng: np.random.Generator) -> Self:
        """A copy that holds the reduction, so that dropping the copy frees its memory."""
        plan = object.__new__(type(self))
        vars(plan).update(vars(self))
        plan.refiner = plan.reduce(rng)
        return plan

    def project(self, centers: ndarray) -> ndarray:
        """Map centres of the rows into the reduced problem."""
        return self.subspace.project(centers) if self.subspace else centers

    def lift(self, centers: ndarray, budget: Budget) -> Start:
        """Map centres of the reduced problem back to the rows."""
        return Start(self.subspace.lift(centers) if self.subspace else centers, self.geometry)

    def recover(self, found: SearchResult, budget: Budget, rng: np.random.Generator) -> Start:
        """Lift the search's result, and improve it where the reduction has lost detail."""
        return self.lift(found.centers, budget)

    def greedy_seeds(self, k: int, budget: Budget, rng: np.random.Generator) -> ndarray:
        """Greedy k-means++ seeds in the reduced problem, for a fit without a search."""
        return self.refiner.seed(k, 1, rng, deadline=budget.deadline).centers[0]

    @property
    def n_features(self) -> int:
        """The reduced problem's number of features."""
        return int(self.rows.n_features)

    @property
    def size(self) -> int:
        """The number of points to which many rows are reduced."""
        return self.effort.summary_size(self.k, self.n_features)

    def allowance(self, n_points: int) -> Allowance:
        """What a search on this many points may spend."""
        work = self.effort.work(self.rows.n_rows, n_points, self.n_features, self.k)
        return Allowance(work, self.effort.candidates)

    def cost(self) -> float:
        """The work of reduction and search. Only plans that compete for the same rows define it."""
        return math.inf

    def stopping(self) -> Stopping:
        """The rule by which Lloyd's algorithm may stop short of a fixed point, on many rows."""
        return Stopping(min_gain=self.effort.min_gain * self.rows.late_iteration_cost)

    def pass_work(self) -> float:
        """The work of one Lloyd iteration on all rows."""
        return self.rows.iteration_work(self.k)

    def pass_seconds(self, reducing: float) -> float:
        """The time of that iteration on this machine, given that `reduce` took `reducing`."""
        k = None if self.geometry.adaptive else self.k
        return self.rows.iteration_seconds(self.pass_work(), reducing, k)

    def search_bytes(self) -> float:
        """Peak memory beside the input, up to the end of the search."""
        n, d = self.rows.n_rows, self.n_features
        summarising = self.rows.working_bytes(n * d) if n > 4 * self.size else 0
        return max(summarising, 20 * min(n, 2 * self.size) * (d + 2))

    def needed_bytes(self) -> float:
        """Peak memory beside the input, for the whole fit."""
        lloyd = 48 * self.k * self.rows.n_features + self.rows.tracker_bytes(self.k)
        return max(self.search_bytes(), lloyd)
