"""Spherical K-means (Dhillon and Modha 2001): rows and centres have length 1.

Between unit vectors the squared distance is twice the cosine distance, so the Euclidean kernels
are used unchanged. Only the centres differ: they are the means, projected onto the sphere.
"""

from functools import partial
from typing import Any

import numpy as np
from numpy import ndarray

from metaseed.engine.geometry.euclidean import Geometry
from metaseed.engine.lloyd.loop import Step
from metaseed.engine.rows.dense import Rows
from metaseed.engine.rows.tracking import squared_shifts
from metaseed.engine.rows.unit import directions, normalised, unit_rows

_UNIT_TOLERANCE = 1e-6  # of a squared length; above the rounding error of a float32 unit vector


class Spherical(Geometry):
    spherical = True

    def view(self, rows: Rows) -> Rows:
        return normalised(rows)

    def as_centers(self, points: ndarray) -> ndarray:
        return directions(points)

    def distances(self, rows: Rows, centers: ndarray) -> Any:
        """1 minus the cosine."""
        dtype = np.result_type(rows.dtype, centers.dtype)
        return rows.by_chunk(partial(_cosine_distances, centers), dtype, len(centers))

    def step(self, rows: Rows, centers: ndarray) -> Step:
        return _SphericalStep(super().step(rows, centers))


def project_onto_sphere(centers: ndarray) -> None:
    """Scale to length 1, in place. Centres that have that length already keep their exact bits."""
    is_off = np.abs(np.einsum("ij,ij->i", centers, centers, dtype=float) - 1) > _UNIT_TOLERANCE
    if is_off.any():
        centers[is_off] = directions(centers[is_off])


def _cosine_distances(centers: ndarray, rows: Rows) -> ndarray:
    out = rows.distances(centers)
    out *= out
    out *= 0.5
    out[rows.blank] = 1
    return out


class _SphericalStep:
    """A Euclidean step whose centres stay on the sphere."""

    def __init__(self, step: Step) -> None:
        self._step, self.assignment, self.measure = step, step.assignment, step.measure

    @property
    def mass(self) -> ndarray:
        return self._step.mass

    def assign(self, centers: ndarray) -> None:
        project_onto_sphere(centers)  # over-relaxation moves them off it
        self._step.assign(centers)

    def means(self, centers: ndarray) -> ndarray:
        means, stays = unit_rows(self._step.means(centers))  # if they sum to 0, any will do
        # Scaling has rounding error, so the last bits may never converge.
        stays |= squared_shifts(centers, means) <= (2 * float(np.finfo(centers.dtype).eps)) ** 2
        means[stays] = centers[stays]
        return means
