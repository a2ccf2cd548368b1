"""K-means with size limits (Bradley, Bennett and Demiriz 2000), or with fixed centres.

The dual variables of the limits, which users know as prices, are added to the squared distances.
Under them the cheapest clusters meet the limits, and new rows are labelled in the same way.
"""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np
from numpy import ndarray

from metaseed.engine.geometry.euclidean import Geometry
from metaseed.engine.limits.ascent import ApproximateAssignment
from metaseed.engine.limits.assignment import Assignment, NoPartition, cluster_sums
from metaseed.engine.limits.costs import DualCenters, SizedPoints, move_to_means
from metaseed.engine.limits.multiscale import label_all, stratified_sample
from metaseed.engine.limits.pinning import capped
from metaseed.engine.limits.sizes import Limits
from metaseed.engine.lloyd.loop import DEFAULT_STOPPING, Solution, Stopping, lloyd
from metaseed.engine.rows import masked
from metaseed.engine.rows.blocks import NO_WEIGHTS, Totals, frozen
from metaseed.engine.rows.dense import Rows
from metaseed.engine.rows.tracking import squared_shifts

_LARGEST_DENSE_COPY = 1 << 25  # values of wide sparse rows
_NO_ROWS = np.empty(0, int)


@dataclass(frozen=True, eq=False)
class Limited(Geometry):
    """The `inner` geometry, within limits. Before a fit it has only that."""

    inner: Geometry = field(default_factory=Geometry)
    limits: Any = None
    fixed: Any = None  # (m, d): the first centres
    prices: Any = None
    total: float = 0.0  # the load of the rows that the limits are for
    constrained = True

    @property
    def spherical(self) -> bool:  # type: ignore[override]
        return self.inner.spherical

    @property
    def all_blank(self) -> str:  # type: ignore[override]
        return self.inner.all_blank

    @property
    def blank_label(self) -> int:  # type: ignore[override]
        return self.inner.blank_label

    def view(self, rows: Rows) -> Rows:
        """Also notes the `sizes` of the rows that get a label. Outliers lose only their weight."""
        viewed = self.inner.view(rows)
        return viewed.with_sizes((viewed if self.blank_label < 0 else rows).weights)

    def complete(self, rows: Rows) -> Rows:
        return self.inner.complete(rows) if masked.has_missing(rows) else rows

    def as_centers(self, points: ndarray) -> ndarray:
        return self.inner.as_centers(points)

    def distances(self, rows: Rows, centers: ndarray) -> Any:
        return self.inner.distances(rows, centers)

    def nearest(self, rows: Rows, centers: ndarray) -> Any:
        if self.prices is not None and not self.prices.any():
            return self.inner.nearest(rows, centers)
        return rows.per_row(partial(self._cheapest, centers), rows.pass_work(len(centers)))[0]

    def sse(self, rows: Rows, centers: ndarray) -> float:
        """About the assigned centres. Before the dual variables are known, it is a lower bound."""
        return float(sum(rows.per_block(partial(self._sse, centers), rows.pass_work(len(centers)))))

    def _cheapest(self, centers: ndarray, block: Rows) -> tuple[ndarray]:
        dual_centers = DualCenters.of(centers, 0.0 if self.prices is None else self.prices)
        labels, reduced_costs = np.empty(block.n_rows, np.int32), np.empty(block.n_rows)
        if not label_all(self.points(block), dual_centers, labels, reduced_costs, 1):
            block.raise_not_finite()
        if masked.has_missing(block):
            labels[np.isnan(block.values()).all(axis=1)] = self.blank_label
        return (labels,)

    def _sse(self, centers: ndarray, block: Rows) -> float:
        labels, distances = self._cheapest(centers, block)[0], np.empty(block.n_rows)
        return float(cluster_sums(self.points(block), centers, labels, distances, 1).errors.sum())

    def check(self, rows: Rows) -> None:
        """Refuse the rows that a fit cannot take."""
        what = "Size limits and fixed_centers are not offered"
        if self.inner.adaptive:
            raise ValueError(f"{what} with metric='mahalanobis'.")
        if not rows.local:
            raise ValueError(f"{what} on Dask; call compute() first.")
        if rows.sparse and rows.n_rows * rows.n_features > _LARGEST_DENSE_COPY:
            raise ValueError(f"{what} on sparse rows this wide; reduce them with TruncatedSVD.")

    def points(self, rows: Rows) -> SizedPoints:
        """The rows, dense and at hand."""
        every = slice(None)
        return SizedPoints(
            rows.block(every), rows.block_weights(every), NO_WEIGHTS, masked.has_missing(rows)
        )

    def problem(self, rows: Rows) -> tuple[SizedPoints, Limits]:
        """The rows with their sizes, and the limits. Equal sizes count as ones, which is exact."""
        points, sizes = self.points(rows), rows.sizes
        if sizes is None:
            return points, self.limits
        unit, counts = sizes.max(), sizes > 0
        if (sizes[counts] != unit).any():
            return points._replace(sizes=sizes), self.limits
        lower, upper = self.limits.eased()
        points = points if counts.all() else points._replace(sizes=frozen(counts * 1.0))
        return points, Limits(np.ceil(lower / unit), np.floor(upper / unit))

    def relaxation(self, rows: Rows) -> tuple[SizedPoints, Limits]:
        """`problem` for a search that may split rows."""
        points, limits = self.problem(rows)
        return capped(points, limits), limits

    def resampled(
        self, rows: Rows, weights: ndarray, rng: np.random.Generator
    ) -> tuple[Rows, Self]:
        """Unweighted rows drawn in proportion to `weights`, with the same shares as limits."""
        weights, size = frozen(weights), max(rows.n_rows, len(self.limits.lower))
        points = self.points(rows)._replace(weights=weights, sizes=weights)
        limits = Limits(*(limit * (weights.sum() / self.total) for limit in self.limits))
        sample, limits = stratified_sample(points, limits, size, rng)
        drawn = self.view(Rows(sample.values, None, 1))
        return drawn, replace(self, limits=limits, prices=None, total=float(size))

    def hold_for(self, rows: Rows, labels: ndarray) -> bool:
        return self.limits.hold_for(self.loads(rows, labels))

    def loads(self, rows: Rows, labels: ndarray) -> ndarray:
        """Each cluster's number of rows, or their total size."""
        return np.bincount(labels.clip(min=0), rows.sizes, len(self.limits.lower)).astype(float)

    def converge(
        self, rows: Rows, centers: ndarray, stopping: Stopping = DEFAULT_STOPPING
    ) -> tuple[Solution, Self]:
        """Where all prices are zero, the limits may be inactive, and plain Lloyd is tried first."""
        if self.prices is not None and not self.prices.any() and not len(self.fixed):
            free, _ = self.inner.suited_to(rows).converge(rows, centers, stopping)
            if free.labels is not None and self.hold_for(rows, free.labels):
                return free._replace(possible_ties=_NO_ROWS), self
        centers = self.as_centers(centers).astype(rows.dtype)
        centers[: len(self.fixed)] = self.fixed
        points, limits = self.problem(rows)
        given = self.prices, rows.threads, rows.raise_not_finite, stopping.deadline
        solver = Assignment(points, limits, *given)
        tol = stopping.tol and stopping.tol * self.complete(rows).mean_variance()
        step = LimitedStep(points, solver, self, rows)
        solution = step.converge(centers, stopping._replace(tol=tol))
        fitted = replace(self, prices=solver.final_duals())
        if rows.sizes is not None and len(idle := np.flatnonzero(rows.sizes == 0)):
            solution.labels[idle] = fitted.nearest(rows.part(idle, rows.threads), solution.centers)
        if not self.hold_for(rows, solution.labels):
            raise NoPartition
        return solution._replace(converged=solution.converged and solver.finished), fitted

    def numbering(self, order: ndarray) -> ndarray:
        """Fixed centres keep their numbers. If any limits differ, all clusters do."""
        if self.limits.kinds().any():
            return np.arange(len(order))
        return np.concatenate([np.arange(len(self.fixed)), order[order >= len(self.fixed)]])

    def matched(self, reference: ndarray, centers: ndarray) -> ndarray:
        m = len(self.fixed)
        others: Any = super().matched(reference[m:], centers[m:]) if m < len(centers) else []
        return self.numbering(np.array([*range(m), *(m + c for c in others)]))

    def reordered(self, order: ndarray) -> Self:
        return replace(self, prices=self.prices[order])


class LimitedStep:
    """A `Step` on `points`, which are the `rows` or a sample of them."""

    def __init__(
        self,
        points: SizedPoints,
        solver: Assignment | ApproximateAssignment,
        geometry: Limited,
        rows: Rows,
    ) -> None:
        self._points, self._geometry, self._threads = points, geometry, rows.threads
        self.solver, self._distances = solver, np.empty(len(points.values))
        self._column_means = masked.column_means(rows) if points.has_missing else None

    def converge(self, centers: ndarray, stopping: Stopping) -> Solution:
        if self._geometry.spherical:  # a longer step would leave the sphere
            stopping = stopping._replace(over_relaxation=1.0)
        return lloyd(self, centers, stopping)

    def assignment(self) -> tuple[ndarray, ndarray]:
        return self.solver.labels.copy(), _NO_ROWS  # ties are decided by the limits

    def assign(self, centers: ndarray) -> None:
        self.solver.solve(centers)
        self._sums = cluster_sums(
            self._points, centers, self.solver.labels, self._distances, self._threads
        )
        self.mass = self._sums.total_weight

    def means(self, centers: ndarray) -> ndarray:
        exact, geometry = centers.astype(float), self._geometry
        given = self._sums, self._distances.copy(), len(geometry.fixed), bool(geometry.spherical)
        move_to_means(self._points, *given, exact)
        if self._column_means is not None:  # for the features that no row of a cluster has
            unseen = (self._sums.missing_weight >= self.mass[:, None]) & (self.mass > 0)[:, None]
            unseen[: len(geometry.fixed)] = False
            exact = np.where(unseen, self._column_means, exact)
        means = exact.astype(centers.dtype)
        # A mean's last bits depend on the centre that it is computed from, and may never converge.
        last_bits = (2 * np.finfo(centers.dtype).eps) ** 2 * np.einsum("ij,ij->i", exact, exact)
        stays = squared_shifts(centers, means) <= last_bits
        means[stays] = centers[stays]
        return means

    def measure(self, centers: ndarray) -> Totals:
        return Totals(self._sums.offsets, self._sums.total_weight, self._sums.errors)
