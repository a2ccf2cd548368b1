"""K-means on the observed values only: the objective of k-POD (Chi, Chi and Baraniuk 2016).

A row costs its squared distance over its observed features. Each coordinate of the best centre is
the mean of the cluster's observed values or, where it has none, of the whole column's.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy import ndarray

from metaseed.engine.geometry.euclidean import Geometry
from metaseed.engine.rows import masked
from metaseed.engine.rows.dense import Rows


@dataclass(frozen=True, eq=False)
class Observed(Geometry):
    """Rows without a missing value take the Euclidean passes, and so get the same bytes."""

    cell_mass: ndarray | None = None  # as fitted, (k, d): the weight behind each coordinate

    blank_label = masked.MaskedRows.blank_label
    all_blank = "X holds only missing values."

    def view(self, rows: Rows) -> Rows:
        return rows.transformed(masked.detect_missing)

    def suited_to(self, rows: Rows) -> Geometry:
        return self if masked.has_missing(rows) else Geometry()

    def complete(self, rows: Rows) -> Rows:
        return masked.filled(rows, masked.column_means(rows))

    def after(self, step: Any) -> Self:
        return replace(self, cell_mass=np.array(step.totals.observed))

    def reordered(self, order: ndarray) -> Self:
        return self if self.cell_mass is None else replace(self, cell_mass=self.cell_mass[order])
