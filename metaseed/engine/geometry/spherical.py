"""Spherical K-means (Dhillon and Modha 2001): rows and centres have length 1.

Between unit vectors the squared distance is twice the cosine distance, so every Euclidean pass
serves as it is. Only the centres differ: they are the means, brought back to the sphere.
"""

from typing import Any, Self

import numpy as np
from numpy import ndarray

from metaseed.engine.jit.compiling import kernel
from metaseed.engine.lloyd.loop import NearestCenter, Step
from metaseed.engine.rows.blocks import frozen
from metaseed.engine.rows.dense import Rows
from metaseed.engine.rows.sparse import SparseRows, WideSparseRows

_LARGEST_COPY = 1 << 28  # bytes; the unit rows of a larger array are made as they are needed


@kernel
def _normalise(values: ndarray, starts: ndarray, out: ndarray, blank: ndarray) -> None:
    """Scale each run of values to length 1. One that is not finite is copied, to be found later."""
    for row in range(blank.shape[0]):
        given, unit = values[starts[row] : starts[row + 1]], out[starts[row] : starts[row + 1]]
        scale, square = 1.0, 0.0
        for j in range(given.shape[0]):
            square += np.float64(given[j]) * given[j]
        if not 1e-280 < square < 1e280:
            scale, square = 2.0**-600 if square > 1 else 2.0**600, 0.0
            for j in range(given.shape[0]):
                unit[j] = given[j] * scale if given.itemsize == 8 else given[j]
            for j in range(given.shape[0]):
                square += np.float64(unit[j]) * unit[j]
            given = unit
        factor = 1 / np.sqrt(square) if 0 < square < np.inf else 1.0
        for j in range(given.shape[0]):
            unit[j] = given[j] * factor
        blank[row] = square == 0


def unit_rows(block: ndarray, out: ndarray | None = None) -> tuple[ndarray, ndarray]:
    """The rows of a float array at length 1, and which of them are zero."""
    out = np.empty(block.shape, block.dtype) if out is None else out
    blank, starts = np.empty(len(block), bool), np.arange(len(block) + 1) * block.shape[1]
    _normalise(frozen(block.ravel()), frozen(starts), out.ravel(), blank)
    return out, blank


class _UnitView:
    """Stands for the unit rows of an array that is too large to copy."""

    def __init__(self, rows: Rows) -> None:
        self.rows, self.shape, self.dtype = rows, rows.X.shape, rows.dtype
        self.base = rows.X  # as a numpy view has

    def __getitem__(self, span: slice | ndarray) -> ndarray:
        return unit_rows(self.rows.block(span))[0]

    def __array__(self, dtype: Any = None, copy: Any = None) -> ndarray:
        return self[:]


class _SphericalStep(NearestCenter):
    def assign(self, centers: ndarray) -> None:
        # Centres that overshot their means have left the sphere; the others must keep their bits.
        off = np.abs(np.einsum("ij,ij->i", centers, centers, dtype=float) - 1) > 1e-6
        if off.any():
            centers[off] = self.rows.as_centers(centers[off])
        super().assign(centers)

    def means(self, centers: ndarray) -> ndarray:
        plain = super().means(centers)
        means, stays = unit_rows(plain)  # for rows that cancel out, any centre is as good
        stays |= (plain == centers).all(axis=1)
        means[stays] = centers[stays]
        return means


class _OnSphere(Rows):
    """A row of zeros has no direction: its weight and cluster are 0, and its distances 1."""

    spherical = True
    blank: ndarray

    def _leave_out(self, blank: ndarray) -> None:
        self.blank = np.flatnonzero(blank)
        if len(self.blank):
            self.weights = frozen(~blank * (1.0 if self.weights is None else self.weights))

    def reweighted(self, weights: ndarray) -> Self:
        weights = np.array(weights, float)
        weights[self.blank] = 0
        return super().reweighted(weights)

    def step(self, centers: ndarray) -> Step:
        return _SphericalStep(self, centers)

    def as_centers(self, points: ndarray) -> ndarray:
        centers, blank = unit_rows(points)
        centers[blank, 0] = 1
        return centers

    def relabel(self, labels: ndarray) -> None:
        labels[self.blank] = 0

    def nearest(self, centers: ndarray) -> ndarray:
        labels = super().nearest(centers)
        self.relabel(labels)
        return labels

    def distances(self, centers: ndarray) -> ndarray:
        """1 minus the cosine."""
        out = super().distances(centers)
        out *= out
        out *= 0.5
        out[self.blank] = 1
        return out


class UnitRows(_OnSphere):
    def __init__(self, X: Any, weights: ndarray | None = None, n_jobs: int | None = None) -> None:
        given = Rows(X, None, n_jobs)
        fits = X.size * given.dtype.itemsize <= _LARGEST_COPY
        unit = np.empty(X.shape, given.dtype) if fits else _UnitView(given)
        super().__init__(unit, weights, n_jobs)

        def find_blank(span: slice) -> ndarray:
            if isinstance(unit, ndarray):
                return unit_rows(given.block(span), unit[span])[1]
            return np.asarray(~X[span].any(axis=1))

        self._leave_out(np.concatenate(self.map(find_blank, self.n_features)))


class UnitSparseRows(_OnSphere, SparseRows):
    def __init__(self, X: Any, weights: ndarray | None = None, n_jobs: int | None = None) -> None:
        starts, _, values = SparseRows(X).matrix
        unit, blank = np.zeros_like(values), np.empty(X.shape[0], bool)
        _normalise(values, starts, unit, blank)
        super().__init__(type(X)((unit, X.indices, X.indptr), X.shape), weights, n_jobs)
        self._leave_out(blank)


class UnitWideSparseRows(UnitSparseRows, WideSparseRows):
    pass
