"""Clustering rows that arrive in batches, in memory that does not grow with their number."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy import ndarray

from metaseed.cluster.fit.budget import Budget
from metaseed.cluster.fit.pipeline import Pipeline, Settings
from metaseed.cluster.validation import as_generator
from metaseed.engine.geometry.euclidean import Geometry
from metaseed.engine.lloyd.loop import Solution
from metaseed.engine.reduce.summary import Summary, condensed, joined, summarise
from metaseed.engine.rows.blocks import Totals
from metaseed.engine.rows.dense import Rows

_SURPRISE = 2.0  # a batch whose mean cost is this many times the usual brings a search forward
_LEAST_SHARE = 0.25  # of the summary's size, for one batch: coarser cells blur the borders


def _partition(rows: Rows, centers: ndarray) -> tuple[ndarray, Totals]:
    labels = rows.nearest(centers)
    return labels, rows.measure(centers, labels) if rows.local else rows.partition(centers)


def _searches(rows: Rows, settings: Settings) -> bool:
    return settings.optimizer is not None and not rows.sketched  # each sketch has axes of its own


@dataclass(frozen=True, eq=False)
class Stream:
    """Each batch moves the centres to running means, and joins a summary of all rows so far.

    The centres are searched for again on that summary whenever the stream has doubled, or a batch
    lies far from them. So a group that comes late still gets a centre, whatever the order.
    """

    means: ndarray
    mass: ndarray
    searched_mass: float  # at the last search
    usual_cost: float  # of a row, then
    parts: list[Summary]
    seed: int | None = None  # for the next batch; before the first, `random_state` serves

    @classmethod
    def after(cls, solution: Solution) -> "Stream":
        """Go on from a fit whose rows are gone: its clusters stand for them."""
        means, mass, sse = solution.centers.astype(float), solution.mass, solution.sse
        summary = Summary(means[mass > 0], mass[mass > 0], sse)
        return cls(means, mass, mass.sum(), sse / mass.sum(), [summary])

    def remembering(
        self, rows: Rows, settings: Settings, budget: Budget, rng: np.random.Generator
    ) -> "Stream":
        """With a finer summary of the fit's rows than its clusters are."""
        size = budget.effort.summary_size(*self.means.shape)
        parts = [summarise(rows, size, rng)] if _searches(rows, settings) else self.parts
        return replace(self, parts=parts, seed=int(rng.integers(2**63)))

    def add(
        self,
        rows: Rows,
        centers: ndarray,
        geometry: Geometry,
        settings: Settings,
        budget: Budget,
        random_state: Any,
    ) -> tuple["Stream", Solution]:
        """The stream after a batch, and the batch's partition. Clusters keep their numbers."""
        totals = _partition(rows, centers)[1]
        rng = as_generator(random_state if self.seed is None else self.seed)
        sums = totals.offsets + totals.mass[:, None] * (centers - self.means)
        mass = self.mass + totals.mass
        means = self.means + sums / np.where(mass > 0, mass, 1)[:, None]
        stream = replace(self, means=means, mass=mass, seed=int(rng.integers(2**63)))
        if _searches(rows, settings):
            error, added = totals.errors.sum(), totals.mass.sum()
            surprised = error > self.usual_cost * max(_SURPRISE * added, 0.01 * mass.sum())
            share = 1.0 if error > _SURPRISE * self.usual_cost * added else added / mass.sum()
            stream = stream._joined_by(rows, budget.effort.summary_size(*means.shape), share, rng)
            if surprised or mass.sum() >= 2 * self.searched_mass:
                stream = stream._searched(geometry, settings, budget.share(0.8), rng, rows.threads)
        centers = geometry.as_centers(stream.means).astype(centers.dtype)
        labels, totals = _partition(rows, centers)
        return stream, Solution(centers, labels, totals.errors, stream.mass, 1, True)

    def _joined_by(self, rows: Rows, size: int, share: float, rng: np.random.Generator) -> "Stream":
        """A batch like the earlier ones needs only its share of the summary's points."""
        parts = [*self.parts, summarise(rows, int(size * max(share, _LEAST_SHARE)), rng)]
        if sum(len(part.points) for part in parts) > 8 * size or len(parts) > 256:
            parts = [condensed(parts, size, rng, rows.threads)]
        return replace(self, parts=parts)

    def _searched(
        self,
        geometry: Geometry,
        settings: Settings,
        budget: Budget,
        rng: np.random.Generator,
        n_threads: int,
    ) -> "Stream":
        whole, k = joined(self.parts), len(self.means)
        if len(whole.points) < k:
            return self
        rows = Rows(whole.points, whole.weights, n_threads)
        resumed = replace(settings, init=self.means, n_init=1, verbose=False)
        solution = Pipeline(rows, k, geometry, resumed, budget, rng).fit().solution
        means, mass = rows.means(solution.labels, k), solution.mass
        means[mass <= 0] = solution.centers[mass <= 0]
        cost = (solution.sse + whole.residual) / mass.sum()
        return replace(self, means=means, mass=mass, searched_mass=mass.sum(), usual_cost=cost)
