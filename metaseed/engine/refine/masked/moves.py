"""The `Moves` of the local search on points with missing values, after Fritzke (2020)."""

import numpy as np
from numpy import ndarray

from metaseed.engine.assign import masked as kernels
from metaseed.engine.assign.bounds import WIDTH, Bounds, Centers, label_bits
from metaseed.engine.assign.masked import COUNT, SSE
from metaseed.engine.refine import constants
from metaseed.engine.refine.constants import CALL_WORK, TOLERANCE
from metaseed.engine.refine.masked import descent
from metaseed.engine.refine.masked.descent import Clusters, RunnersUp
from metaseed.engine.rows.dense import Rows
from metaseed.engine.rows.tracking import dense_scratch

_HARTIGAN_PASSES, _WORTH_ANOTHER_PASS = 4, 0.01  # on one list of runners-up; share of points moved

OVERRUN = 1.5  # times its budget, a candidate may spend to finish the perturbation in hand


class MaskedSearch:
    """`rows` are float64 and have weights. Tiles hold their offsets from `origin`."""

    def __init__(
        self, rows: Rows, origin: ndarray, start: ndarray, seed: int, budget: float, stop: ndarray
    ) -> None:
        self._rows, self._origin, self._stop = rows, origin, stop
        self._points, self._weights = rows.block(slice(None)), rows.block_weights(slice(None))
        self._rng, self._most_work, self._work = np.random.default_rng(seed), OVERRUN * budget, 0.0
        (k, d), padded = start.shape, rows.n_rows + WIDTH
        labels = np.full(padded, -1, np.int32)
        self.clusters = Clusters(start.copy(), np.zeros((k, 2 * d + 3)), labels)
        self._scratch = dense_scratch(d)
        self._runners_up = RunnersUp(labels.copy(), *np.zeros((2, padded), np.float32))

    def descend(self, target: float, tol: float = TOLERANCE) -> None:
        s, layout = self.clusters, Centers.of(self.clusters.centers, self._origin)
        # Plain labels have no margin to spare. Before the first pass there are not even those.
        bounds = Bounds(layout.drift[: 0 if s.labels[0] < 0 else None], label_bits(len(s.centers)))
        # With fewer points in a cluster than features, each pulls its centre so near that Lloyd's
        # method stalls. Hartigan's gains more from each pass.
        is_wide = len(self._points) < s.centers.size
        limits = tol, float(target), 0.0 if is_wide else self._most_work - self._work
        point_work = self._rows.pass_work(len(s.centers))
        self._work += CALL_WORK + descent.lloyd(
            self._points,
            self._weights,
            s,
            layout,
            bounds,
            self._scratch,
            limits,
            point_work,
            self._stop,
        )

    def polish(self, target: float) -> float:
        s, (n, d), first = self.clusters, self._points.shape, self.sse()
        while self._work < self._most_work and not self.is_stopped():
            self._find_runners_up()
            before = self.sse()
            for _ in range(_HARTIGAN_PASSES):
                leverage = 1 / s.sums[:, d:SSE].min(axis=1).clip(1e-30)
                given = self._points, self._weights, s, self._runners_up, leverage
                tried, moved = descent.hartigan(*given)
                self._work += 2 * n + (tried + 2 * moved) * (10 + d)
                if moved < _WORTH_ANOTHER_PASS * n:
                    break
            if not before - self.sse() > TOLERANCE * abs(before):
                break
        s.sums[:] = 0  # they hold the rounding of every point that has passed through
        kernels.measure(self._points, self._weights, s.labels, -1, s.centers, s.sums, np.empty(0))
        self._work += n * (5 + d / 2)
        return max(first - self.sse(), 0.0)

    def perturb(self, count: int) -> bool:
        if added := self._split(count):
            self.descend(np.inf, constants.COARSE_TOLERANCE * added)
            self._remove(added)
        return added > 0

    def save(self) -> None:
        self._saved = Clusters(*map(np.copy, self.clusters))
        self._saved_costs = self._runners_up.own_costs[: len(self._weights)] * self._weights

    def restore(self) -> None:
        self.clusters = Clusters(*map(np.copy, self._saved))

    def sse(self) -> float:
        return float(self.clusters.sums[:, SSE].sum())

    def work(self) -> float:
        return self._work

    def is_stopped(self) -> bool:
        return bool(self._stop[0])

    def _find_runners_up(self) -> float:
        """Returns the scale of the distances found."""
        s, layout = self.clusters, Centers.of(self.clusters.centers, self._origin)
        descent.find_runners_up(self._points, s.labels, layout, *self._scratch, self._runners_up)
        self._work += CALL_WORK + len(self._points) * self._rows.pass_work(len(s.centers))
        return layout.scale

    def _split(self, count: int) -> int:
        """Put new centres into up to `count` clusters of high SSE; return how many."""
        (centers, sums, labels), rng, costs = self.clusters, self._rng, self._saved_costs
        k, labelled = len(centers), labels[: len(costs)]
        scores = sums[:, SSE] * (sums[:, COUNT] > 1) * (1 - rng.random(k)) ** -constants.SPLIT_NOISE
        chosen = np.argsort(-scores, kind="stable")[:count]
        chosen, drawn = chosen[scores[chosen] > 0], np.zeros(k, np.int64)
        descent.draw_points(labels, costs, np.bincount(labelled, costs, k) * rng.random(k), drawn)
        takes_tail = rng.random((len(chosen), 1)) < constants.TAIL_PROBABILITY
        offsets = np.nan_to_num(self._points[drawn[chosen]] - centers[chosen])
        new = centers[chosen] + np.where(takes_tail, 1, constants.BISECTION_STEP) * offsets
        sums = np.vstack([sums, np.zeros_like(sums[chosen])])
        self.clusters = Clusters(np.vstack([centers, new]), sums, labels)
        self._work += 2 * CALL_WORK + 3 * len(costs)
        return len(chosen)

    def _remove(self, count: int) -> None:
        scale, s, r = self._find_runners_up(), self.clusters, self._runners_up
        (k, d), n = s.centers.shape, len(self._points)
        losses = np.bincount(s.labels[:n], self._weights * (r.costs - r.own_costs)[:n], k)
        noise = self._rng.random(k) ** constants.REMOVAL_NOISE
        descent.remove(s, losses / scale / scale, noise, count)
        kept = s.centers[:, 0] < np.inf
        numbers = kept.cumsum(dtype=np.int32) - 1
        self.clusters = Clusters(s.centers[kept], s.sums[kept], numbers.take(s.labels))
        self._work += CALL_WORK + 3 * n + k * k * (2 + d / 2)
