"""The ways to make a problem small enough to search, and the choice among them by their cost.

Costs are in rough nanoseconds of one core. They are formulas, so a seed repeats its fit.
"""

import math
from abc import ABC, abstractmethod
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from metaseed.cluster.fit.budget import Budget, start_work
from metaseed.cluster.fit.limited import LimitedProblem, Sampled
from metaseed.cluster.fit.problem import LONGEST_CANDIDATE, CentroidProblem
from metaseed.cluster.fit.reduction import Projected, Reduction, Sketched, Standardised, Summarised
from metaseed.cluster.sample import size_for
from metaseed.engine import memory
from metaseed.engine.geometry.ellipsoids import WIDEST_FULL
from metaseed.engine.geometry.euclidean import Geometry
from metaseed.engine.geometry.limited import Limited
from metaseed.engine.geometry.mahalanobis import Mahalanobis
from metaseed.engine.geometry.observed import Observed
from metaseed.engine.limits import assignment, balancing
from metaseed.engine.reduce.coreset import coreset, gappy_coreset
from metaseed.engine.reduce.row_space import RowSpace
from metaseed.engine.reduce.sketch import Sketch, rank_for
from metaseed.engine.reduce.summary import summarise
from metaseed.engine.refine import quantized
from metaseed.engine.refine.intervals import IntervalRefiner, distinct_values
from metaseed.engine.refine.observed import ObservedRefiner
from metaseed.engine.refine.tiles import TileRefiner
from metaseed.engine.rows import gappy, screen
from metaseed.engine.rows.dense import Rows

_OVERHEAD = 1.6  # a search's time over its counted work
_LONG_TILE = 4000  # features at which a tile fills the second cache
_WORTH_TIMING = 0.01  # seconds of a pass, from which a share of it is timed
_TIMED_SHARE = 32
_FOR_GAPS = 1.0  # times the work of a search on complete rows
_PASSES_A_SEARCH = 30  # over its sample, that a search with missing cells should afford
_FEWEST_A_CLUSTER = 150  # rows in that sample
_FOR_LIMITS = 2.5  # times the work of a search without them, whose descents are far cheaper
_SHORT_PASS = 2000  # rows
_PRICING, _MOST_PRICED = 230, 4e5  # work of a start for each row and cluster, up to so many
_MOST_KINDS = 4  # of limits, that each add as much work again
_LEAST_SHARE = 2e6  # work for each candidate under limits, where even a short descent takes this
_SLOW_MACHINE = 2  # times the estimated work
_SLOW_TO_SETTLE = 400  # clusters, from which the 8-bit search gets its most rounds
_CHEAP_ROUND = 8e6  # work
# Below both of these, boxes prune so well that tiles end lower in the same time.
_WIDE = 32  # features
_MANY_VALUES = 1500  # in all centres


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
        return rows.n_rows * (
            rows.pass_work(self.k) + (0 if rows.sketched else rows.n_features / 2)
        )

    def pass_seconds(self, reducing: float) -> float:
        """The same on this machine, now, where `reduce` has taken `reducing` seconds."""
        rows, estimate = self.rows, self.pass_work() / 1e9 / self.rows.threads
        if not rows.local:
            return max(reducing, estimate)
        if rows.sketched or self.geometry.adaptive or estimate < _WORTH_TIMING:
            return _SLOW_MACHINE * estimate
        # Laying the centres out takes as long as labelling several rows for each.
        count = max(rows.n_rows // _TIMED_SHARE, min(rows.n_rows // 8, 16 * self.k), 1)
        centers, began = rows.block(slice(self.k)), perf_counter()
        rows.part(slice(count), rows.threads).partition(centers)
        return min((perf_counter() - began) * rows.n_rows / count, 2 * _SLOW_MACHINE * estimate)

    def needed_bytes(self) -> float:
        rows, k = self.rows, self.k
        last_stage = 48 * k * rows.n_features
        if rows.local:
            last_stage += 24 * rows.n_rows if rows.sketched else screen.tracker_bytes(rows, k)
        return max(self.search_bytes(), last_stage)


class SummaryPlan(Plan):
    """Tiles of the rows themselves or, where they are many, of the means of small cells."""

    @property
    def size(self) -> int:
        return self.effort.summary_size(self.k, self.n_features)

    def reduce(self, rng: np.random.Generator) -> Reduction:
        return Summarised(self.rows, self.size, self.geometry, rng)

    def allowance(self, n_points: int) -> Allowance:
        work = self.effort.work(self.rows.n_rows, n_points, self.n_features, self.k)
        return Allowance(work, self.effort.candidates)

    def search_bytes(self) -> float:
        rows, width = self.rows, self.n_features
        merging = rows.n_rows * width if rows.resident else memory.SPARE / 2
        tiles = 20 * min(rows.n_rows, 2 * self.size) * (width + 2)
        return max(merging if rows.local and rows.n_rows > 4 * self.size else 0, tiles)

    def cost(self) -> float:
        n, d, k = self.rows.n_rows, self.n_features, self.k
        m = n if n <= 2 * self.size else self.size
        merging = n * (40 + 6 * d) * (m < n)  # with the passes that make up for it
        packing = m * d * 12
        two_descents = 2 * m * (30 + d) * (3 + k * 0.4)
        out_of_cache = 1 + min(d / _LONG_TILE, 1) / 2
        searching = max(self.allowance(m).work, two_descents) * out_of_cache
        return _OVERHEAD * (merging + packing + searching)


class RowSpacePlan(SummaryPlan):
    """Few rows of many features, in the space that they span."""

    @property
    def n_features(self) -> int:
        return int(self.rows.n_rows)

    def reduce(self, rng: np.random.Generator) -> Reduction:
        space = RowSpace(self.rows, self.geometry.spherical)
        return Projected(space, Summarised(space.rows, self.size, self.geometry, rng))

    def search_bytes(self) -> float:
        return 24 * self.rows.n_rows**2 + super().search_bytes()

    def cost(self) -> float:
        n, d = self.rows.n_rows, self.rows.n_features
        return 1e6 + n * d * (4 + n / 80) + n**3 / 16 + super().cost()


class SketchPlan(SummaryPlan):
    """Wide sparse rows, on their leading principal axes."""

    recovery = 0.25

    @property
    def n_features(self) -> int:
        return rank_for(self.k)

    def reduce(self, rng: np.random.Generator) -> Reduction:
        sketch = Sketch(self.rows, self.n_features, rng, self.geometry.spherical)
        summary = summarise(sketch.rows, self.size, rng)
        summary = summary._replace(residual=summary.residual + sketch.residual)
        tiles = TileRefiner(summary, self.rows.threads, self.geometry.spherical)
        return Sketched(sketch, Reduction(tiles, self.geometry))


class QuantizedPlan(Plan):
    """Wide rows in 8 bits, all of them or a weighted sample: a round hardly grows with k."""

    def __init__(self, rows: Rows, k: int, geometry: Geometry, budget: Budget) -> None:
        super().__init__(rows, k, geometry, budget)
        self.size = quantized.searched_rows(rows, k)
        self.last_passes = 1 if self.size == rows.n_rows else 3

    def reduce(self, rng: np.random.Generator) -> Reduction:
        rows = self.rows if self.size == self.rows.n_rows else coreset(self.rows, self.size, rng)
        refiner = quantized.QuantizedRefiner(rows, spherical=self.geometry.spherical)
        return Reduction(refiner, self.geometry)

    def allowance(self, n_points: int) -> Allowance:
        each = quantized.round_work(n_points, self.n_features, self.k)
        # Many clusters take longer to settle, and where rounds cost little there are more of them.
        least, most = self.effort.rounds
        rounds = least + (most - least) * min(self.k / _SLOW_TO_SETTLE, 1)
        rounds = max(rounds, min(most * _CHEAP_ROUND / each, 2 * most))
        return Allowance(rounds * each, 1, math.ceil(rounds / LONGEST_CANDIDATE))

    def search_bytes(self) -> float:
        return quantized.needed_bytes(self.rows, self.size, self.k)

    def cost(self) -> float:
        n, d, m = self.rows.n_rows, self.n_features, self.size
        sampling = n * (10 + d) * (m < n)
        searching = quantized.seed_work(m, d, self.k) + self.allowance(m).work
        overhead = 1.1 + (_OVERHEAD - 1.1) * min(_WIDE / d, 1)  # long rows hide the bookkeeping
        return 1.2e7 + m * d + overhead * (sampling + searching)

    def stopping(self) -> dict[str, Any]:
        # An exact pass must gain as much for its work as a late round. Rounds on a sample gain
        # less on all rows than they show.
        rounds = self.pass_work() / quantized.round_work(self.rows.n_rows, self.n_features, self.k)
        least = self.effort.exact_gain * rounds * self.size / self.rows.n_rows
        return {"min_gain": max(least, super().stopping()["min_gain"]), "lazy": True}


class CovariancePlan(Plan):
    """A standardised sample, on which Mahalanobis distances are learnt."""

    geometry: Mahalanobis

    def reduce(self, rng: np.random.Generator) -> Reduction:
        return Standardised(self.rows, self.k, self.geometry, rng)

    def allowance(self, n_points: int) -> Allowance:
        count = self.effort.covariances
        return Allowance(count * start_work(n_points, self.n_features, self.k), count, count)

    def pass_work(self) -> float:
        d = self.n_features
        depth = 1 if d > WIDEST_FULL else d
        # The last stage keeps no labels, so it ends with one more pass.
        return 2 * self.rows.n_rows * (40 + d * (4 + depth / 8 + self.k * (4 + depth / 2) / 50))

    def search_bytes(self) -> float:
        return 80 * min(self.rows.n_rows, size_for(self.k)) * self.n_features


class ObservedPlan(SummaryPlan):
    """Rows with missing cells, all of them or a weighted sample: no mean can stand for several."""

    def __init__(self, rows: Rows, k: int, geometry: Geometry, budget: Budget) -> None:
        super().__init__(rows, k, geometry, budget)
        # The effort buys about the time that it would on complete rows, whichever plan those get.
        complete = plans_for(rows, k, Geometry(), budget)[0]
        self._work, self._stopping = _FOR_GAPS * complete.cost(), complete.stopping()

    @property
    def size(self) -> int:
        each = _PASSES_A_SEARCH * gappy.pass_work(self.n_features, self.k)
        affordable = max(int(self._work / each), _FEWEST_A_CLUSTER * self.k)
        return min(2 * super().size, affordable)

    def reduce(self, rng: np.random.Generator) -> Reduction:
        sample = gappy_coreset(self.rows, self.size, rng)
        return Reduction(ObservedRefiner(sample), self.geometry)

    def allowance(self, n_points: int) -> Allowance:
        passes = self._work / (n_points * gappy.pass_work(self.n_features, self.k))
        shares = min(math.ceil(passes / _PASSES_A_SEARCH), self.effort.candidates)
        return Allowance(self._work, shares)

    def stopping(self) -> dict[str, Any]:
        return self._stopping | {"lazy": False}  # the centres come from a sample

    def pass_work(self) -> float:
        return self.rows.n_rows * (gappy.pass_work(self.n_features, self.k) + self.n_features)

    def pass_seconds(self, reducing: float) -> float:
        return max(reducing, _SLOW_MACHINE * self.pass_work() / 1e9 / self.rows.threads)

    def needed_bytes(self) -> float:
        rows, d = self.rows, self.n_features
        sample = min(rows.n_rows, self.size) * (20 * d + 60 * rows.threads)
        return max(sample, 9 * rows.n_rows * rows.local) + 100 * rows.threads * self.k * d


class LimitedPlan(SummaryPlan):
    """Size limits or fixed centres, on the rows or a sample of them."""

    geometry: Limited
    problem = LimitedProblem

    def reduce(self, rng: np.random.Generator) -> Reduction:
        self.exact = len(self.geometry.fixed) == self.k
        size = self.rows.n_rows if self.rows.n_rows <= 2 * self.size else self.size
        return Sampled(self.rows, size, self.geometry, rng)

    def allowance(self, n_points: int) -> Allowance:
        work, shares, _ = super().allowance(n_points)
        # In few features, finding the prices outweighs the distances.
        pricing = self.effort.starts * _PRICING * min(n_points * self.k, _MOST_PRICED)
        work = max(_FOR_LIMITS * work, pricing, _LEAST_SHARE * shares)
        # Where limits differ, the search must also find which cluster is to have which.
        kinds = min(self.geometry.limits.kinds().max() + 1, _MOST_KINDS)
        return Allowance(work * kinds, shares * kinds)

    def pass_work(self) -> float:
        return 2 * self.rows.n_rows * balancing.pass_work(self.n_features, self.k)

    def pass_seconds(self, reducing: float) -> float:
        return _SLOW_MACHINE * self.pass_work() / 1e9  # the flow has one thread

    def stopping(self) -> dict[str, Any]:
        # These passes skip no row, so the more rows there are, the more each must gain.
        factor = min(self.rows.n_rows / _SHORT_PASS, 1000)
        return {"min_gain": self.effort.min_gain * factor, "lazy": True}

    def needed_bytes(self) -> float:
        return assignment.needed_bytes(self.rows, 2 * self.size, self.k)


class IntervalPlan(SummaryPlan):
    """The distinct values of one feature, which dynamic programming splits into intervals."""

    exact = True

    def reduce(self, rng: np.random.Generator) -> Reduction:
        values = distinct_values(self.rows, self.effort.exact_values)
        return Reduction(IntervalRefiner(values, self.k), self.geometry)

    def allowance(self, n_points: int) -> Allowance:
        return Allowance(1.0, 1, 1)

    def pass_seconds(self, reducing: float) -> float:
        return 0.0  # the search takes no time, so none need be kept from it

    def search_bytes(self) -> float:
        return 100 * min(self.rows.n_rows, 4 * self.effort.exact_values)


def plans_for(rows: Rows, k: int, geometry: Geometry, budget: Budget) -> list[Plan]:
    """The plans to try, cheapest first. The last has full precision, and always serves."""
    given = rows, k, geometry, budget
    if geometry.constrained:
        return [LimitedPlan(*given)]
    if geometry.adaptive:
        return [CovariancePlan(*given)]
    general = ObservedPlan if isinstance(geometry, Observed) else SummaryPlan
    if rows.n_features == 1 and not geometry.spherical:
        return [IntervalPlan(*given), general(*given)]
    if general is ObservedPlan:
        return [general(*given)]
    if rows.sketched:
        return [SketchPlan(*given)]
    exact, rivals = SummaryPlan(*given), list[Plan]()
    given = rows.narrowed(), k, geometry, budget  # these two may copy the rows
    if rows.resident and 1 < k < rows.n_rows < rows.n_features:
        rivals.append(RowSpacePlan(*given))
    d = rows.n_features
    if k > 1 and 1 < d <= quantized.WIDEST and (d >= _WIDE or k * d >= _MANY_VALUES):
        rivals.append(QuantizedPlan(*given))
    return [*sorted((p for p in rivals if p.cost() < exact.cost()), key=lambda p: p.cost()), exact]
