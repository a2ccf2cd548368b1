"""K-means on the observed cells only: the objective of k-POD (Chi, Chi and Baraniuk 2016).

A row costs its squared distance over the cells that it has. Each cell of the best centre is the
mean over the cluster's rows that have it, and where none has, the column's mean.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
from numpy import ndarray

from metaseed.engine.assign.masked import NO_CELL, OFFSETS
from metaseed.engine.geometry.euclidean import Geometry
from metaseed.engine.lloyd.loop import Solution, Step, lloyd
from metaseed.engine.rows import masked
from metaseed.engine.rows.blocks import Totals
from metaseed.engine.rows.dense import Rows


@dataclass(frozen=True, eq=False)
class Observed(Geometry):
    """Rows without a missing cell take the Euclidean passes, and so get the same bytes."""

    cell_mass: ndarray | None = None  # as fitted, (k, d): the weight behind each cell of a centre
    blank_label = NO_CELL
    all_blank = "X holds only missing cells."

    def view(self, rows: Rows) -> Rows:
        return rows.transformed(masked.marked)

    def suited_to(self, rows: Rows) -> Geometry:
        return self if masked.has_missing(rows) else Geometry()

    def complete(self, rows: Rows) -> Rows:
        return masked.filled(rows, masked.column_means(rows))

    def nearest(self, rows: Rows, centers: ndarray) -> Any:
        return rows.by_chunk(partial(_nearest, centers), np.int32)

    def distances(self, rows: Rows, centers: ndarray) -> Any:
        dtype = np.result_type(rows.dtype, centers.dtype)
        return rows.by_chunk(partial(_distances, centers), dtype, len(centers))

    def sse(self, rows: Rows, centers: ndarray) -> float:
        if not masked.has_missing(rows):
            return rows.sse(centers)
        return float(masked.partition(rows, centers).totals.errors.sum())

    def converge(
        self, rows: Rows, centers: ndarray, *, tol: float = 0.0, **options: Any
    ) -> tuple[Solution, Self]:
        """Here `tol` is a share of an observed cell's mean variance."""
        if tol:
            sums = masked.partition(rows, masked.column_means(rows)[None])
            tol *= sums.totals.errors.sum() / sums.cell_mass.sum()
        step = _Step(rows, centers := centers.astype(rows.dtype))
        return lloyd(step, centers, tol=tol, **options), replace(
            self, cell_mass=step.sums.cell_mass
        )

    def reordered(self, order: ndarray) -> Self:
        return self if self.cell_mass is None else replace(self, cell_mass=self.cell_mass[order])

    def step(self, rows: Rows, centers: ndarray) -> Step:
        return _Step(rows, centers)


def _nearest(centers: ndarray, rows: Rows) -> ndarray:
    return masked.nearest(rows, centers) if masked.has_missing(rows) else rows.nearest(centers)


def _distances(centers: ndarray, rows: Rows) -> ndarray:
    return masked.distances(rows, centers) if masked.has_missing(rows) else rows.distances(centers)


class _Step:
    """Rows at hand are skipped by bounds. For others, nothing is carried from pass to pass."""

    def __init__(self, rows: Rows, centers: ndarray) -> None:
        self._rows, self._centers = rows, centers.astype(float)
        self._tracker = masked.Tracker(rows, centers) if rows.local else None
        self.sums = masked.Sums(np.zeros((len(centers), 3, rows.n_features + 1)))
        self._column_means: ndarray | None = None
        self._fresh = True  # whether the sums are free of earlier passes' rounding

    def assignment(self) -> tuple[ndarray | None, ndarray | None]:
        if self._tracker is None:
            return None, None
        return self._tracker.labels, np.flatnonzero(self._tracker.margins <= 0)

    @property
    def mass(self) -> ndarray:
        return self.sums.totals.mass

    def assign(self, centers: ndarray) -> None:
        if self._tracker is None:
            self.sums = masked.partition(self._rows, centers.copy())
        else:
            table, self._fresh = self.sums.table, self._column_means is None
            table[:, OFFSETS, :-1] -= self.sums.cell_mass * (centers - self._centers)
            table += self._tracker.follow(centers)
            self._centers[:] = centers
        if self._column_means is None:
            self._column_means = self.sums.pooled_means(self._centers)

    def means(self, centers: ndarray) -> ndarray:
        assert self._column_means is not None
        means = self.sums.means(centers, self._column_means).astype(centers.dtype)
        if len(empty := np.flatnonzero(self.mass <= 0)):
            means[empty] = centers[empty]
            find = partial(_farthest, means.copy(), len(empty))
            points = self._rows.reduce(find, partial(_costliest, len(empty)))[1]
            means[empty[: len(points)]] = points
        return means

    def measure(self, centers: ndarray) -> Totals:
        if self._tracker and not self._fresh:
            self.sums, self._fresh = masked.measure(self._rows, centers, self._tracker.labels), True
        return self.sums.totals


def _farthest(centers: ndarray, count: int, rows: Rows) -> tuple[ndarray, ndarray]:
    """The costs of the farthest rows, and those rows with their centres' values in the gaps."""
    labels, costs = masked.nearest(rows, centers), np.zeros(rows.n_rows)
    masked.measure(rows, centers, labels, costs)
    # Equal rows, off their centre by rounding alone, have nothing to give.
    rounding = ((4 * np.finfo(centers.dtype).eps * centers.astype(float)) ** 2).sum(axis=1)
    costs *= (costs > rounding[labels]) & (rows.weights is None or rows.weights > 0)
    chosen = np.argpartition(costs, -min(count, len(costs)))[-count:]
    chosen = chosen[costs[chosen] > 0]
    points = rows.block(chosen)
    return costs[chosen], np.where(np.isnan(points), centers[labels[chosen]], points)


def _costliest(count: int, parts: Sequence[tuple[ndarray, ndarray]]) -> tuple[ndarray, ndarray]:
    costs, points = map(np.concatenate, zip(*parts, strict=True))
    chosen = np.argsort(-costs, kind="stable")[:count]
    return costs[chosen], points[chosen]
