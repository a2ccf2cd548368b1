"""The plans that minimise the plain SSE, and the choice among them by estimated cost."""

import math

import numpy as np
from numpy import ndarray

from metaseed.cluster.fit.budget import MAX_SUMMARY_VALUES, Budget, start_work
from metaseed.cluster.fit.plans.base import Allowance, Plan, SearchResult, Start
from metaseed.cluster.fit.problem import MAX_CANDIDATE_ITERATIONS
from metaseed.engine.geometry.euclidean import Geometry
from metaseed.engine.lloyd.loop import Stopping
from metaseed.engine.reduce.coreset import coreset
from metaseed.engine.reduce.row_space import RowSpace
from metaseed.engine.reduce.sketch import Sketch, rank_for
from metaseed.engine.reduce.summary import Summary, summarise
from metaseed.engine.refine.quantized import QuantizedRefiner, costs, points
from metaseed.engine.refine.tiles.refiner import TileRefiner
from metaseed.engine.rows.dense import Rows

_OVERHEAD = 1.6  # a search's time over its counted work
_CACHE_FEATURES = 4000  # at this many features, a tile fills the L2 cache
_RECOVERY_ROWS_PER_POINT = 8  # on more rows, `recover` would outlast the rest of the fit
_COARSE_SUMMARY = 0.015  # a summary is coarse if it overstates the SSE by this fraction
_MANY_CLUSTERS = 400  # from this k, the 8-bit search gets its most iterations
_CHEAP_ITERATION = 8e6  # work below which the 8-bit search gets extra iterations
# Below both of these, bounding boxes prune so well that tiles reach a lower SSE in the same time.
_WIDE_FEATURES = 32
_MANY_CENTER_VALUES = 1500
_MIN_QUANTIZED_FEATURES = 6  # with fewer, they do so at any k


class SummaryPlan(Plan):
    """Searches the rows themselves or, where they are many, the means of micro-clusters."""

    _is_lossy = False  # whether the summary merges unequal rows

    def reduce(self, rng: np.random.Generator) -> TileRefiner:
        summary = summarise(self.rows, self.size, rng)
        self._is_lossy = summary.residual > 0
        return _tile_refiner(summary, self)

    def greedy_seeds(self, k: int, budget: Budget, rng: np.random.Generator) -> ndarray:
        trials = 4 if k < 20 else 8  # as many as scikit-learn draws, or more
        return self.refiner.seed(k, 1, rng, trials=trials, deadline=budget.deadline).centers[0]

    @property
    def can_recover(self) -> bool:
        """Whether the effort affords a local search on the rows themselves."""
        most = min(_RECOVERY_ROWS_PER_POINT * self.size, MAX_SUMMARY_VALUES // self.n_features)
        return bool(self.effort.recovery_starts) and 0 < self.rows.n_local_rows <= most

    def recover(self, found: SearchResult, budget: Budget, rng: np.random.Generator) -> Start:
        """Relocate centres on the rows: in many dimensions, a summary blurs overlapping groups."""
        rows, centers = self.rows, found.centers
        in_doubt = self._is_lossy and not found.agreed
        if in_doubt and self.can_recover and found.sse > (1 + _COARSE_SUMMARY) * rows.sse(centers):
            work = self.effort.recovery_starts * start_work(rows.n_rows, rows.n_features, self.k)
            refiner = _tile_refiner(summarise(rows, rows.n_rows, rng), self)
            for _ in range(2):
                twice = np.array([centers] * 2)
                refined = refiner.refine(twice, rng, budget=work / 4, most_relocated=3, patience=2)
                centers = refined.centers[refined.sse.argmin()]
        return self.lift(centers, budget)

    def cost(self) -> float:
        n, d, k = self.rows.n_rows, self.n_features, self.k
        m = n if n <= 2 * self.size else self.size
        summarising = n * (40 + 6 * d) * (m < n)  # with the extra Lloyd iterations that it causes
        tiling = m * d * 12
        two_descents = 2 * m * (30 + d) * (3 + k * 0.4)
        out_of_cache = 1 + min(d / _CACHE_FEATURES, 1) / 2
        searching = max(self.allowance(m).work, two_descents) * out_of_cache
        return _OVERHEAD * (summarising + tiling + searching)


class RowSpacePlan(SummaryPlan):
    """Searches few rows of many features in the space that they span, which keeps every SSE."""

    @property
    def n_features(self) -> int:
        return int(self.rows.n_rows)

    def reduce(self, rng: np.random.Generator) -> TileRefiner:
        self.subspace = RowSpace(self.rows, self.geometry.spherical)
        return _tile_refiner(summarise(self.subspace.rows, self.size, rng), self)

    def search_bytes(self) -> float:
        return 32 * self.rows.n_rows**2 + super().search_bytes()

    def cost(self) -> float:
        n, d = self.rows.n_rows, self.rows.n_features
        return 1e6 + n * d * (4 + n / 80) + n**3 / 16 + super().cost()


class SketchPlan(Plan):
    """Searches wide sparse rows on their leading principal axes."""

    recovery = 0.25

    @property
    def n_features(self) -> int:
        return rank_for(self.k)

    def reduce(self, rng: np.random.Generator) -> TileRefiner:
        self.subspace = sketch = Sketch(self.rows, self.n_features, rng, self.geometry.spherical)
        summary = summarise(sketch.rows, self.size, rng)
        return _tile_refiner(summary._replace(residual=summary.residual + sketch.residual), self)

    def recover(self, found: SearchResult, budget: Budget, rng: np.random.Generator) -> Start:
        """Apply Hartigan's method to the sparse matrix itself."""
        # One of its passes costs less than a Lloyd iteration, so a smaller gain repays it.
        min_gain = self.effort.min_gain / 8
        return Start(self.subspace.lift(found.centers, min_gain, budget.deadline), self.geometry)


class QuantizedPlan(Plan):
    """Searches wide rows, or a coreset of them, in 8 bits: an iteration hardly grows with k."""

    def __init__(self, rows: Rows, k: int, geometry: Geometry, budget: Budget) -> None:
        super().__init__(rows, k, geometry, budget)
        self._size = costs.searched_rows(rows, k)
        self.final_iterations = 1 if self._size == rows.n_rows else 3

    @property
    def size(self) -> int:
        return self._size

    def reduce(self, rng: np.random.Generator) -> QuantizedRefiner:
        rows = self.rows if self.size == self.rows.n_rows else coreset(self.rows, self.size, rng)
        return QuantizedRefiner(rows, spherical=self.geometry.spherical)

    def allowance(self, n_points: int) -> Allowance:
        iteration = costs.iteration_work(n_points, self.n_features, self.k)
        # Many clusters converge more slowly, and where iterations are cheap there are more of them.
        least, most = self.effort.quantized_iterations
        n_iter = least + (most - least) * min(self.k / _MANY_CLUSTERS, 1)
        n_iter = max(n_iter, min(most * _CHEAP_ITERATION / iteration, 2 * most))
        return Allowance(n_iter * iteration, 1, math.ceil(n_iter / MAX_CANDIDATE_ITERATIONS))

    def search_bytes(self) -> float:
        return costs.needed_bytes(self.rows, self.size, self.k)

    def cost(self) -> float:
        n, d, m = self.rows.n_rows, self.n_features, self.size
        sampling = n * (10 + d) * (m < n)
        searching = costs.seed_work(m, d, self.k) + self.allowance(m).work
        # On long rows, the bookkeeping is small beside the distances.
        overhead = 1.1 + (_OVERHEAD - 1.1) * min(_WIDE_FEATURES / d, 1)
        return 1.2e7 + m * d + overhead * (sampling + searching)

    def stopping(self) -> Stopping:
        # An exact iteration must gain as much for its work as a late 8-bit one. Those on a coreset
        # gain less on all rows than they show.
        n = self.rows.n_rows
        relative_work = self.pass_work() / costs.iteration_work(n, self.n_features, self.k)
        min_gain = self.effort.quantized_min_gain * relative_work * self.size / n
        return Stopping(min_gain=max(min_gain, super().stopping().min_gain), skip_last_update=True)


def _tile_refiner(summary: Summary, plan: Plan) -> TileRefiner:
    if not len(summary.points):
        raise ValueError("X holds only rows of zeros, which have no direction.")
    return TileRefiner(summary, plan.rows.threads, plan.geometry.spherical)


def plans_by_shape(rows: Rows, k: int, geometry: Geometry, budget: Budget) -> list[Plan]:
    """The plans that cost less than the one of full precision, cheapest first, then that one."""
    if rows.sparse:
        return [SketchPlan(rows, k, geometry, budget)]
    n, d = rows.n_rows, rows.n_features
    kinds: list[type[Plan]] = []
    if 1 < k < n < d and rows.may_copy(n * d):
        kinds.append(RowSpacePlan)
    is_wide = d >= _WIDE_FEATURES or k * d >= _MANY_CENTER_VALUES
    if k > 1 and is_wide and _MIN_QUANTIZED_FEATURES <= d <= points.WIDEST:
        kinds.append(QuantizedPlan)
    exact = SummaryPlan(rows, k, geometry, budget)
    others = [kind(rows.as_float32(), k, geometry, budget) for kind in kinds]  # these may copy rows
    return [*sorted((p for p in others if p.cost() < exact.cost()), key=lambda p: p.cost()), exact]
