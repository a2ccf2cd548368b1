"""Dense rows in which NaN marks a missing cell, and the passes over their observed cells."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import NamedTuple

import numpy as np
from numpy import ndarray
from scipy.sparse import issparse

from metaseed.engine.assign import masked as kernels
from metaseed.engine.assign.distances import as_panels
from metaseed.engine.assign.masked import COUNT, MASS, NO_CELL, OFFSETS, Workspace
from metaseed.engine.rows.blocks import Totals, frozen
from metaseed.engine.rows.dense import Rows

_NO_SUMS, _NO_COSTS = np.empty((0, 0, 0)), np.empty(0)


class MaskedRows(Rows):
    """Only the functions of this file measure them; the methods of `Rows` would refuse NaN."""

    def part(self, span: slice | ndarray, n_jobs: int = 1) -> Rows:
        weights = None if self.weights is None else self.weights[span]
        return MaskedRows(self.block(span), weights, n_jobs)

    def nearest(self, centers: ndarray) -> ndarray:
        return nearest(self, centers)

    def first_not_finite(self) -> tuple[int, int, float] | None:
        return FilledRows.of(self, np.zeros(self.n_features)).first_not_finite()


class FilledRows(Rows):
    in_kernel_layout = False
    _values: ndarray

    @classmethod
    def of(cls, rows: Rows, values: ndarray) -> Rows:
        filled = cls(rows.X, rows.weights, rows.threads)
        filled._values = values
        return filled

    def block(self, span: slice | ndarray) -> ndarray:
        block = super().block(span)
        return frozen(np.where(np.isnan(block), self._values.astype(self.dtype), block))


def marked(rows: Rows) -> Rows:
    """Local rows, as `MaskedRows` if they hold NaN. One with no observed value is blank."""
    if issparse(rows.X) or rows.X.dtype.kind in "iub":
        return rows
    blank = np.empty(rows.n_rows, bool)

    def count(span: slice) -> int:
        return kernels.count_missing(rows.block(span), blank[span])

    if not any(rows.map(count, 1 + rows.n_features / 3)):
        return rows
    return MaskedRows(rows.X, rows.weights, rows.threads).without(blank)


def has_missing(rows: Rows) -> bool:
    """Whether `marked` has found a missing cell, or on Dask will find one."""
    if rows.local:
        return isinstance(rows, MaskedRows)
    return getattr(rows, "transform", None) is marked and rows.reduce(has_missing, any)


def filled(rows: Rows, values: ndarray) -> Rows:
    """Complete rows, with each column's value in its missing cells. Nothing is copied."""
    return rows.transformed(lambda chunk: FilledRows.of(marked(chunk), values))


class Sums(NamedTuple):
    """A partition measured against its centres. `kernels.observed` describes the table."""

    table: ndarray

    @property
    def cell_mass(self) -> ndarray:
        """(k, d): the weight of the cluster's rows that have the column."""
        # Counts are exact; weights that were added and taken away again may not come to zero.
        return self.table[:, MASS, :-1] * (self.table[:, COUNT, :-1] > 0)

    @property
    def totals(self) -> Totals:
        table = self.table
        mass = table[:, MASS, -1] * (table[:, COUNT, -1] > 0)
        return Totals(table[:, OFFSETS, :-1].copy(), mass, table[:, OFFSETS, -1].copy())

    def means(self, centers: ndarray, fallback: ndarray) -> ndarray:
        """The best centres, in float64. A cell that none of its rows has is `fallback`'s."""
        mass = self.cell_mass
        means = centers + self.table[:, OFFSETS, :-1] / np.where(mass > 0, mass, 1)
        return np.where(mass > 0, means, fallback)

    def pooled_means(self, centers: ndarray) -> ndarray:
        """Each column's mean over all clusters, or 0 if no row has it."""
        mass = self.cell_mass
        shares = mass / np.where(mass.any(axis=0), mass.sum(axis=0), 1)
        means = self.means(centers, centers)
        usual = means[mass.argmax(axis=0), np.arange(mass.shape[1])] * mass.any(axis=0)
        return np.asarray(usual + (shares * (means - usual)).sum(axis=0))  # exact if constant


def pass_work(n_features: int, k: int) -> float:
    """Work per row of comparing it with k centres."""
    return 4 + n_features * 0.4 + k * (n_features + 2) / 10


class Tracker:
    """Keeps rows at hand with their nearest centres, in eight bytes a row."""

    def __init__(self, rows: Rows, centers: ndarray) -> None:
        self._rows, self._centers = rows, np.array(centers, float, order="C")
        self._origin, self._scale = Workspace.around(self._centers, 0, rows.dtype)[:2]
        self.labels = np.full(rows.n_rows, NO_CELL, np.int32)
        self.margins = np.zeros(rows.n_rows, np.float32)

    def follow(self, centers: ndarray, tally: bool = True) -> ndarray:
        """Reassign the rows. With `tally`, return the changes to the table of sums."""
        rows, k, drift = self._rows, len(centers), np.zeros(len(centers) + 1, np.float32)
        kernels.find_drifts(((centers - self._centers) ** 2).sum(axis=1), self._scale, drift)
        self._centers[:] = centers

        def assign(span: slice, sums: ndarray = _NO_SUMS) -> None:
            given = rows.block(span), rows.block_weights(span), self._centers, drift
            tiles = Workspace.of(self._origin, self._scale, k)
            state = self.labels[span], self.margins[span], sums, tiles
            if kernels.assign(*given, *state)[0] < 0:
                rows.refuse_values()

        if tally:
            return _add_up(rows, assign, k, pass_work(rows.n_features, k))
        rows.map(assign, pass_work(rows.n_features, k))
        return _NO_SUMS


def nearest(rows: Rows, centers: ndarray) -> ndarray:
    """For rows at hand. One with no observed cell gets -1."""
    tracker = Tracker(rows, centers)
    tracker.follow(centers, tally=False)
    return tracker.labels


def distances(rows: Rows, centers: ndarray) -> ndarray:
    """For rows at hand: (n_rows, k), in float32 if both rows and centres are."""
    panels = as_panels(np.array(centers, float, order="C"))
    out = np.empty((rows.n_rows, len(centers)), np.result_type(rows.dtype, centers.dtype))

    def fill(span: slice) -> bool:
        kernels.fill_distances(rows.block(span), panels, np.empty(panels.shape[2]), out[span])
        return bool(out[span].max() < np.inf)

    if not all(rows.map(fill, 3 + len(centers) + panels.size / 8)):
        rows.refuse_values()
    return out


def measure(rows: Rows, centers: ndarray, labels: ndarray, each: ndarray | None = None) -> Sums:
    """For rows at hand. `each`, if given, receives the squared distance of each labelled row."""
    exact = np.array(centers, float, order="C")

    def measure_span(span: slice, sums: ndarray) -> None:
        out = _NO_COSTS if each is None else each[span]
        kernels.measure(rows.block(span), rows.block_weights(span), labels[span], exact, sums, out)

    sums = Sums(_add_up(rows, measure_span, len(centers), 5 + rows.n_features))
    if not sums.table[:, OFFSETS, -1].sum() < np.inf:
        rows.refuse_values()
    return sums


def partition(rows: Rows, centers: ndarray) -> Sums:
    """The sums of the partition by nearest centre, with no label kept."""
    return rows.reduce(partial(_partition_block, centers), _added)


def _partition_block(centers: ndarray, block: Rows) -> Sums:
    if len(centers) == 1:  # a blank row weighs nothing
        return measure(block, centers, np.zeros(block.n_rows, np.int32))
    return Sums(Tracker(block, centers).follow(centers))


def _added(parts: Sequence[Sums]) -> Sums:
    return Sums(reduce(np.add, [part.table for part in parts]))


def column_means(rows: Rows) -> ndarray:
    """Over the observed cells, or 0 where there is none."""
    origin = np.zeros((1, rows.n_features))
    sums = partition(rows, origin)
    if not sums.cell_mass.any():
        raise ValueError("X holds only missing cells, in the rows that have any weight.")
    return sums.pooled_means(origin)


def _add_up(rows: Rows, function: Callable[[slice, ndarray], None], k: int, work: float) -> ndarray:
    """As `Rows.add_up`, for these tables and at `work` a row."""
    return rows.add_up(function, k, rows.n_rows * work, 3, rows.n_features + 1)
