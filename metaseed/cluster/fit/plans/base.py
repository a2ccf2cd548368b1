"""What a plan is. Costs are formulas, in rough nanoseconds of one core, so a seed repeats."""

import math
from abc import ABC, abstractmethod
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from metaseed.cluster.fit.budget import Budget
from metaseed.cluster.fit.problem import CentroidProblem
from metaseed.cluster.fit.reduction import Reduction
from metaseed.engine.geometry.euclidean import Geometry
from metaseed.engine.rows import int8_filter
from metaseed.engine.rows.dense import Rows

_WORTH_TIMING = 0.01  # seconds of a pass, from which a share of it is timed
_TIMED_SHARE = 32
SLOW_MACHINE = 2  # times the estimated work


class Allowance(NamedTuple):
    """What an effort buys under a plan."""

    work: float  # in all
    shares: int  # the least number of candidates that share it
    most_candidates: int | None = None


class Plan(ABC):
    """A reduction of the rows and a refiner for it. No plan knows the optimizer."""

    last_passes = 10  # over all rows, for which a time limit leaves room
    recovery = 0.0  # the share of a time limit for winning back what the reduction hid
    problem = CentroidProblem
    exact = False  # whether any candidate comes back as the optimum

    def __init__(self, rows: Rows, k: int, geometry: Geometry, budget: Budget) -> None:
        self.rows, self.k, self.geometry = rows, k, geometry
        self.effort = budget.effort_for(rows.n_rows, self.n_features, k)

    @property
    def n_features(self) -> int:
        """Of the reduction."""
        return int(self.rows.n_features)

    @abstractmethod
    def reduce(self, rng: np.random.Generator) -> Reduction:
        """Raises ValueError at a row that is not finite."""

    @abstractmethod
    def allowance(self, n_points: int) -> Allowance:
        """For a reduction of this many points."""

    @abstractmethod
    def search_bytes(self) -> float:
        """The peak of memory beside the input, up to the end of the search."""

    def cost(self) -> float:
        """Up to the end of the search. A plan that has no rival need not say."""
        return math.inf

    def stopping(self) -> dict[str, Any]:
        """The options of `lloyd` by which many rows may stop short of a fixed point."""
        # Late passes are cheap only where bounds let them skip rows, and none need be fetched.
        return {"min_gain": self.effort.min_gain * (1 if self.rows.resident else 10)}

    def pass_work(self) -> float:
        """Of labelling all rows, and adding them up."""
        rows = self.rows
        return rows.n_rows * (rows.pass_work(self.k) + (0 if rows.sparse else rows.n_features / 2))

    def pass_seconds(self, reducing: float) -> float:
        """The same on this machine, now, where `reduce` has taken `reducing` seconds."""
        rows, estimate = self.rows, self.pass_work() / 1e9 / self.rows.threads
        if not rows.local:
            return max(reducing, estimate)
        if rows.sparse or self.geometry.adaptive or estimate < _WORTH_TIMING:
            return SLOW_MACHINE * estimate
        # Laying the centres out takes as long as labelling several rows for each.
        count = max(rows.n_rows // _TIMED_SHARE, min(rows.n_rows // 8, 16 * self.k), 1)
        centers, began = rows.block(slice(self.k)), perf_counter()
        rows.part(slice(count), rows.threads).partition(centers)
        return min((perf_counter() - began) * rows.n_rows / count, 2 * SLOW_MACHINE * estimate)

    def needed_bytes(self) -> float:
        rows, k = self.rows, self.k
        last_stage = 48 * k * rows.n_features
        if rows.local:
            last_stage += 24 * rows.n_rows if rows.sparse else int8_filter.tracker_bytes(rows, k)
        return max(self.search_bytes(), last_stage)
