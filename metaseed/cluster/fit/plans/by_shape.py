"""The plans for a plain SSE, and the choice among them by estimated cost."""

import math
from typing import Any

import numpy as np

from metaseed.cluster.fit.budget import Budget
from metaseed.cluster.fit.plans.base import Allowance, Plan
from metaseed.cluster.fit.problem import LONGEST_CANDIDATE
from metaseed.cluster.fit.reduction import Projected, Reduction, Sketched, Summarised
from metaseed.engine import memory
from metaseed.engine.geometry.euclidean import Geometry
from metaseed.engine.reduce.coreset import coreset
from metaseed.engine.reduce.row_space import RowSpace
from metaseed.engine.reduce.sketch import Sketch, rank_for
from metaseed.engine.reduce.summary import summarise
from metaseed.engine.refine import quantized
from metaseed.engine.refine.tiles.refiner import TileRefiner
from metaseed.engine.rows.dense import Rows

_OVERHEAD = 1.6  # a search's time over its counted work
_LONG_TILE = 4000  # features at which a tile fills the second cache
_SLOW_TO_SETTLE = 400  # clusters, from which the 8-bit search gets its most rounds
_CHEAP_ROUND = 8e6  # work
# Below both of these, boxes prune so well that tiles end lower in the same time.
_WIDE = 32  # features
_MANY_VALUES = 1500  # in all centres
_NARROWEST = 6  # features; below, they do so at any k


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
        return 32 * self.rows.n_rows**2 + super().search_bytes()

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


def plans_by_shape(rows: Rows, k: int, geometry: Geometry, budget: Budget) -> list[Plan]:
    """Those that cost less than the plan of full precision, cheapest first, and then that one."""
    given = rows, k, geometry, budget
    if rows.sparse:
        return [SketchPlan(*given)]
    exact, rivals = SummaryPlan(*given), list[Plan]()
    given = rows.narrowed(), k, geometry, budget  # these two may copy the rows
    if rows.resident and 1 < k < rows.n_rows < rows.n_features:
        rivals.append(RowSpacePlan(*given))
    d = rows.n_features
    if k > 1 and _NARROWEST <= d <= quantized.WIDEST and (d >= _WIDE or k * d >= _MANY_VALUES):
        rivals.append(QuantizedPlan(*given))
    return [*sorted((p for p in rivals if p.cost() < exact.cost()), key=lambda p: p.cost()), exact]
