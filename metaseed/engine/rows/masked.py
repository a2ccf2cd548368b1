"""Dense rows in which NaN marks a missing value. Distances and sums cover the observed ones."""

from typing import Any

import numpy as np
from numpy import ndarray
from scipy.sparse import issparse

from metaseed.engine.assign import masked as kernels
from metaseed.engine.assign.bounds import HamerlyBounds
from metaseed.engine.assign.distances import as_panels
from metaseed.engine.assign.masked import SSE, WEIGHT
from metaseed.engine.rows.blocks import Totals
from metaseed.engine.rows.dense import Rows
from metaseed.engine.rows.mapped import MappedRows
from metaseed.engine.rows.tracking import DensePass, HamerlyTracker, Tracker


class MaskedRows(Rows):
    """A row with no observed value is blank."""

    blank_label = -1

    @property
    def part_class(self) -> type[Rows]:
        return MaskedRows

    def pass_work(self, k: int) -> float:
        return pass_work(self.n_features, k)

    def tracker(self, centers: ndarray) -> Tracker:
        return HamerlyTracker(_MaskedPass(self, centers))

    def assign(self, centers: ndarray, labels: ndarray) -> None:
        _MaskedPass(self, centers).label(labels)

    def distances(self, centers: ndarray) -> ndarray:
        panels = as_panels(np.array(centers, float, order="C"))
        out = np.empty((self.n_rows, len(centers)), np.result_type(self.dtype, centers.dtype))

        def fill_span(span: slice) -> bool:
            kernels.fill_distances(self.block(span), panels, np.empty(panels.shape[2]), out[span])
            return bool(out[span].max() < np.inf)

        if not all(self.map(fill_span, 3 + len(centers) + panels.size / 8)):
            self.raise_not_finite()
        return out

    def measure(
        self, centers: ndarray, labels: ndarray, out: ndarray | None = None, label_mask: int = -1
    ) -> Totals:
        d = self.n_features
        sums = self._measured(kernels.measure, 2 * d + 3, centers, labels, out, label_mask)
        if not sums[:, SSE].sum() < np.inf:
            self.raise_not_finite()
        return Totals(sums[:, :d], sums[:, WEIGHT], sums[:, SSE], sums[:, d:SSE])

    def sse(self, centers: ndarray) -> float:
        return float(self.partition(centers).errors.sum())

    def first_not_finite(self) -> tuple[int, int, float] | None:
        return FilledRows(self, np.zeros(self.n_features)).first_not_finite()


class _MaskedPass(DensePass):
    def __init__(self, rows: Rows, centers: ndarray) -> None:
        super().__init__(rows, centers)
        self.work = rows.pass_work(len(centers))

    def _call_kernel(self, *args: Any) -> bool:
        return bool(kernels.assign(*args)[0] >= 0)

    def changes(self, bounds: HamerlyBounds, width: int = 0) -> ndarray:
        d = self.rows.n_features
        table = super().changes(bounds, 2 * d + 3)
        table[:, :d] += table[:, d:SSE] * self.centers.exact  # from offsets to sums
        return np.delete(table, SSE, axis=1)


class FilledRows(MappedRows):
    """The given rows, with `values` in place of each feature's NaN."""

    def __init__(self, given: Rows, values: ndarray) -> None:
        fill = values.astype(given.dtype)
        super().__init__(given, lambda block: np.where(np.isnan(block), fill, block), given.dtype)


def pass_work(n_features: int, k: int) -> float:
    """Work per row of comparing it with k centres."""
    return 4 + n_features * 0.4 + k * (n_features + 2) / 10


def detect_missing(rows: Rows) -> Rows:
    """Local rows, as `MaskedRows` if they hold NaN."""
    if issparse(rows.X) or rows.X.dtype.kind in "iub":
        return rows
    blank = np.empty(rows.n_rows, bool)

    def count(span: slice) -> int:
        return kernels.count_missing(rows.block(span), blank[span])

    if not any(rows.map(count, 1 + rows.n_features / 3)):
        return rows
    return MaskedRows.like(rows).without(blank)


def has_missing(rows: Rows) -> bool:
    """Whether `detect_missing` has found a missing value, or on Dask will find one."""
    if rows.local:
        return isinstance(rows, MaskedRows)
    return getattr(rows, "transform", None) is detect_missing and rows.reduce(has_missing, any)


def filled(rows: Rows, values: ndarray) -> Rows:
    """Complete rows, with `values` in place of each feature's NaN. Nothing is copied."""
    return rows.transformed(lambda chunk: FilledRows(detect_missing(chunk), values))


def column_means(rows: Rows) -> ndarray:
    """Of the observed values, or 0 for a feature that has none."""
    totals = rows.reduce(_about_origin, lambda parts: sum(parts[1:], parts[0]))
    if not totals.mass.any():
        raise ValueError("X holds only missing values, in the rows that have any weight.")
    return totals.mean_offsets[0]


def _about_origin(rows: Rows) -> Totals:
    return rows.measure(np.zeros((1, rows.n_features)), np.zeros(rows.n_rows, np.int32))
