"""Clustering rows that arrive in batches, in memory that does not grow with their number."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy import ndarray

from metaseed.cluster.fit.budget import EFFORTS
from metaseed.cluster.fit.pipeline import Stage
from metaseed.cluster.validation import as_generator
from metaseed.engine.lloyd.loop import Solution
from metaseed.engine.lloyd.stateless import totals_of
from metaseed.engine.reduce.summary import Summary, joined
from metaseed.engine.rows.dense import Rows, condensed
from metaseed.engine.rows.tracking import Totals

_SURPRISE = 2.0  # a batch whose mean cost is this many times the usual brings a search forward
_LEAST_SHARE = 0.25  # of the summary's size, for one batch: coarser cells blur the borders


def _partition(rows: Rows, centers: ndarray) -> tuple[ndarray, Totals]:
    labels = rows.nearest(centers)
    return labels, rows.measure(centers, labels) if rows.local else totals_of(rows, centers)


def _searches(rows: Rows, stage: Stage) -> bool:
    return stage.optimizer is not None and not rows.sketched  # each sketch has axes of its own


class Stream:
    """Each batch moves the centres to running means, and joins a summary of all rows so far.

    The centres are searched for again on that summary whenever the stream has doubled, or a batch
    lies far from them. So a group that comes late still gets a centre, whatever the order.
    """

    def __init__(self, solution: Solution) -> None:
        """Go on from a fit whose rows are gone: its clusters stand for them."""
        self._fit: Solution | None = solution._replace(labels=np.empty(0))
        self._parts: list[Summary] = []

    def begin_with(self, rows: Rows, stage: Stage, rng: np.random.Generator) -> None:
        """Keep a finer summary of the fit's rows than its clusters are."""
        self._open(rng)
        if _searches(rows, stage):
            self._parts = [rows.summary(self._size(stage), rng)]

    def _open(self, rng: np.random.Generator) -> None:
        fit, self._fit, self._rng = self._fit, None, rng
        assert fit is not None
        filled = fit.mass > 0
        self._parts = [Summary(fit.centers[filled].astype(float), fit.mass[filled], fit.sse)]
        self._restart(fit, fit.sse)

    def _restart(self, solution: Solution, sse: float) -> None:
        self._means, self._mass = solution.centers.astype(float), solution.mass.copy()
        self._searched_mass, self._usual_cost = self._mass.sum(), sse / self._mass.sum()

    def _size(self, stage: Stage) -> int:
        return EFFORTS[stage.effort].summary_size(*self._means.shape)

    def add(self, rows: Rows, centers: ndarray, stage: Stage, random_state: Any) -> Solution:
        """Take a batch in. Returns its partition by the new centres, which keep their numbers."""
        totals = _partition(rows, centers)[1]  # refuses a bad batch before anything has changed
        if self._fit is not None:
            self._open(as_generator(random_state))
        sums = totals.offsets + totals.mass[:, None] * (centers - self._means)
        self._mass += totals.mass
        self._means += sums / np.where(self._mass > 0, self._mass, 1)[:, None]
        if _searches(rows, stage):
            error, mass = totals.errors.sum(), totals.mass.sum()
            surprised = error > self._usual_cost * max(_SURPRISE * mass, 0.01 * self._mass.sum())
            share = 1.0 if error > _SURPRISE * self._usual_cost * mass else mass / self._mass.sum()
            self._remember(rows, self._size(stage), share)
            if surprised or self._mass.sum() >= 2 * self._searched_mass:
                self._search(stage, rows.threads)
        centers = rows.as_centers(self._means).astype(centers.dtype)
        labels, totals = _partition(rows, centers)
        return Solution(centers, labels, totals.errors, self._mass.copy(), 1, True)

    def _remember(self, rows: Rows, size: int, share: float) -> None:
        """A batch like the earlier ones needs only its share of the summary's points."""
        self._parts.append(rows.summary(int(size * max(share, _LEAST_SHARE)), self._rng))
        if sum(len(part.points) for part in self._parts) > 8 * size or len(self._parts) > 256:
            self._parts = [condensed(self._parts, size, self._rng, rows.threads)]

    def _search(self, stage: Stage, threads: int) -> None:
        whole, k = joined(self._parts), len(self._means)
        if len(whole.points) >= k:
            resumed = replace(stage, init=self._means, n_init=1, verbose=False)
            solution = resumed.run(Rows(whole.points, whole.weights, threads), k, self._rng)[0]
            self._restart(solution, solution.sse + whole.residual)
