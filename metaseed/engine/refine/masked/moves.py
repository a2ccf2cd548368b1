"""The `Moves` of the local search on points with missing values, after Fritzke (2020)."""

from functools import cache

import numpy as np
from numpy import ndarray

from metaseed.engine.assign import masked as kernels
from metaseed.engine.assign.bounds import (
    WIDTH,
    CenterLayout,
    ChunkBuffers,
    HamerlyBounds,
    label_mask,
)
from metaseed.engine.assign.masked import COUNT, SSE
from metaseed.engine.refine import constants
from metaseed.engine.refine.constants import CALL_WORK, TOLERANCE
from metaseed.engine.refine.masked import descent
from metaseed.engine.refine.masked.descent import Clusters, RunnersUp
from metaseed.engine.rows.dense import Rows

_HARTIGAN_PASSES, _WORTH_ANOTHER_PASS = 4, 0.01  # on one list of runners-up; share of points moved

OVERRUN = 1.5  # times its budget, a candidate may spend to finish the perturbation in hand


def has_small_clusters(n_points: int, n_features: int, k: int) -> bool:
    """Whether clusters have fewer points than features.

    Each point then pulls its centre so near that Lloyd's method stalls, and Hartigan's takes over.
    """
    return n_points < k * n_features


class MaskedSearch:
    """`rows` are float64 and have weights. `frame` is their median and their box's corners."""

    def __init__(
        self, rows: Rows, frame: ndarray, start: ndarray, seed: int, budget: float, stop: ndarray
    ) -> None:
        self._rows, self._stop = rows, stop
        self._layouts = cache(
            lambda k: CenterLayout.of(np.resize(frame[1:], (k, len(frame[0]))), frame[0])
        )
        self._points, self._weights = rows.block(slice(None)), rows.block_weights(slice(None))
        self._rng, self._most_work, self._work = np.random.default_rng(seed), OVERRUN * budget, 0.0
        (k, d), padded = start.shape, rows.n_rows + WIDTH
        labels = np.full(padded, -1, np.int32)
        self.clusters = Clusters(start.copy(), np.zeros((k, 2 * d + 3)), labels)
        self._chunk = ChunkBuffers.empty(d)
        self._runners_up = RunnersUp(labels.copy(), *np.zeros((2, padded), np.float32))

    def descend(self, target: float, tol: float = TOLERANCE) -> None:
        s, layout, (k, d) = self.clusters, self._layout(), self.clusters.centers.shape
        # Plain labels are read as margins of zero. Before the first pass there are not even those.
        drift, n = layout.drift[: 0 if s.labels[0] < 0 else None], len(self._points)
        bounds = HamerlyBounds(s.labels[:n], drift, label_mask(k))
        one_pass = has_small_clusters(n, d, k)
        stopping = tol, float(target), 0.0 if one_pass else self._most_work - self._work
        args = self._points, self._weights, s, layout, bounds, self._chunk, stopping
        work = descent.lloyd(*args, self._rows.pass_work(k), self._stop)
        self._work += CALL_WORK + work

    def polish(self, target: float) -> float:
        s, (n, d), first = self.clusters, self._points.shape, self.sse()
        while self._work < self._most_work and not self.is_stopped():
            self._find_runners_up()
            before = self.sse()
            for _ in range(_HARTIGAN_PASSES):
                leverage = 1 / s.sums[:, d:SSE].min(axis=1).clip(1e-30)
                args = self._points, self._weights, s, self._runners_up, leverage
                tried, moved = descent.hartigan(*args)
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
        n, k = len(self._points), len(self._saved.centers)
        self._costs = self._runners_up.own_costs[:n] * self._weights
        self._cluster_costs = np.bincount(self._saved.labels[:n], self._costs, k)

    def restore(self) -> None:
        self.clusters = Clusters(*map(np.copy, self._saved))

    def sse(self) -> float:
        return float(self.clusters.sums[:, SSE].sum())

    def work(self) -> float:
        return self._work

    def is_stopped(self) -> bool:
        return bool(self._stop[0])

    def _layout(self) -> CenterLayout:
        centers = self.clusters.centers
        return self._layouts(len(centers)).moved_to(centers)

    def _find_runners_up(self) -> float:
        """Returns the scale of the distances found."""
        s, layout = self.clusters, self._layout()

        def find(span: slice, chunk: ChunkBuffers | None = None) -> None:
            out = RunnersUp(*(values[span.start :] for values in self._runners_up))
            chunk = chunk or ChunkBuffers.empty(self._rows.n_features)
            descent.find_runners_up(self._points[span], s.labels[span.start :], layout, chunk, out)

        if self._rows.threads > 1:
            self._rows.map(find, self._rows.pass_work(len(s.centers)))
        else:
            find(slice(0, len(self._points)), self._chunk)
        self._work += CALL_WORK + len(self._points) * self._rows.pass_work(len(s.centers))
        return layout.scale

    def _split(self, count: int) -> int:
        """Put new centres into up to `count` clusters of high SSE; return how many."""
        (centers, sums, labels), rng, costs = self.clusters, self._rng, self._costs
        k = len(centers)
        scores = sums[:, SSE] * (sums[:, COUNT] > 1) * (1 - rng.random(k)) ** -constants.SPLIT_NOISE
        chosen = np.argsort(-scores, kind="stable")[:count]
        chosen, drawn = chosen[scores[chosen] > 0], np.zeros(k, np.int64)
        descent.draw_points(labels, costs, self._cluster_costs * rng.random(k), drawn)
        takes_tail = rng.random((len(chosen), 1)) < constants.TAIL_PROBABILITY
        offsets = self._points[drawn[chosen]] - centers[chosen]
        offsets[np.isnan(offsets)] = 0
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
