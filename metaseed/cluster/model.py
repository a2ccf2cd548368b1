"""The fitted model: one value that holds all that labels new rows and continues a stream.

Its parts are indexed by cluster, so they are only ever replaced or renumbered together.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy import ndarray
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from sklearn.utils import check_array

from metaseed.cluster.outliers.model import OutlierModel
from metaseed.cluster.streaming import Stream
from metaseed.cluster.validation import as_rows
from metaseed.engine.geometry.euclidean import Geometry
from metaseed.engine.geometry.limited import Limited
from metaseed.engine.geometry.mahalanobis import Mahalanobis
from metaseed.engine.geometry.spherical import project_onto_sphere
from metaseed.engine.limits.sizes import Limits
from metaseed.engine.rows.blocks import frozen
from metaseed.engine.rows.dense import Rows

EDIT_REFUSED = (
    "cluster_centers_ cannot be changed like this, since the rest of the model would not follow. "
    "Use model.renumbered(order) to reorder the clusters, KMeans.from_centers(centers) for a "
    "model with other centres, or edit a copy() of the array."
)


@dataclass(frozen=True, eq=False)
class FittedModel:
    """Centres, and everything else that was fitted along with them.

    Nothing in it is ever changed, with one exception for code written for scikit-learn: it may
    edit the array of centres of a plain Euclidean model, from which no other part is derived.

    Attributes
    ----------
    centers : float32 or float64 array of shape (k, d)
    geometry : Geometry
        The metric, with any covariances, or size limits and their dual variables.
    outliers : OutlierModel or None
    stream : Stream or None
        What `partial_fit` continues from. It matches its clusters to edited centres by itself.
    """

    centers: ndarray
    geometry: Geometry
    outliers: OutlierModel | None = None
    stream: Stream | None = None

    @classmethod
    def from_centers(cls, centers: Any, geometry: Geometry) -> "FittedModel":
        """From a user's centres. For the Euclidean metric, a float array is not copied."""
        if geometry.adaptive or geometry.constrained:
            raise ValueError(EDIT_REFUSED)
        centers = check_array(centers, dtype=[np.float64, np.float32], input_name="centers")
        if geometry.spherical:
            if not centers.any(axis=1).all():
                raise ValueError("A centre of zeros has no direction for metric='cosine'.")
            project_onto_sphere(centers := centers.copy())
        return cls(centers, geometry)

    def labels(self, rows: Rows) -> Any:
        return self.geometry.nearest(rows, self.centers)

    def distances(self, rows: Rows) -> Any:
        return self.geometry.distances(rows, self.centers)

    def sse(self, rows: Rows) -> float:
        return self.geometry.sse(rows, self.centers)

    def labels_with_centers(self, X: Any, centers: ndarray) -> ndarray:
        """The labels of X under other centres, but this model's covariances or dual variables."""
        geometry = self.geometry
        centers = geometry.as_centers(np.array(centers, self.centers.dtype))
        if isinstance(geometry, Mahalanobis):
            moved = geometry.ellipsoids._replace(means=centers.astype(float))
            geometry = replace(geometry, ellipsoids=moved)
        return np.asarray(geometry.nearest(as_rows(X, None, None, None, False, geometry), centers))

    @cached_property
    def public_centers(self) -> ndarray:
        """`cluster_centers_`: writable if the model would follow an edit in place."""
        if self._depends_on_centers() or self.geometry.spherical:
            return ReadOnlyCenters.of(self.centers)
        return self.centers

    def with_centers(self, centers: Any) -> "FittedModel":
        """After an assignment to `cluster_centers_`; a ValueError if a part could not follow."""
        if self._depends_on_centers():
            if not np.array_equal(centers, self.centers):
                raise ValueError(EDIT_REFUSED)
            return self
        # What a stream has counted for each cluster is of no use to centres of another shape.
        fresh = self.from_centers(centers, type(self.geometry)())
        same_shape = fresh.centers.shape == self.centers.shape
        return replace(self, centers=fresh.centers) if same_shape else fresh

    def renumbered(self, order: ndarray) -> "FittedModel":
        """With the number i for cluster `order[i]`."""
        geometry = self.geometry.reordered(order)
        if isinstance(self.geometry, Limited) and self.geometry.limits is not None:
            limits = Limits(*(bound[order] for bound in self.geometry.limits))
            fixed = self.geometry.fixed[self.fixed_order(order)]
            geometry = replace(geometry, limits=limits, fixed=fixed)  # type: ignore[call-arg]
        outliers = self.outliers and self.outliers.renumbered(order)
        stream = self.stream and self.stream.reordered(order)
        return FittedModel(self.centers[order], geometry, outliers, stream)

    def fixed_order(self, order: ndarray) -> ndarray:
        """The order that the fixed centres have among themselves, after this renumbering."""
        geometry = self.geometry
        if not isinstance(geometry, Limited) or geometry.fixed is None or not len(geometry.fixed):
            return np.empty(0, int)
        numbers = linear_sum_assignment(cdist(geometry.fixed, self.centers[order]))[1]
        if numbers.max() >= len(numbers) and np.ptp(geometry.limits, axis=1).any():
            raise ValueError(
                "With a size limit for each cluster, the fixed centres must stay the first "
                f"{len(numbers)} clusters, which is how they are paired with their limits."
            )
        return np.asarray(numbers.argsort(kind="stable"))

    def _depends_on_centers(self) -> bool:
        return self.outliers is not None or self.geometry.adaptive or self.geometry.constrained


def _refusing_edits(name: str) -> Any:
    def checked(self: ndarray, *args: Any, **kwargs: Any) -> Any:
        if not self.flags.writeable:
            raise ValueError(EDIT_REFUSED)
        return getattr(ndarray, name)(self, *args, **kwargs)

    return checked


class ReadOnlyCenters(ndarray):
    """A read-only view whose error says what to do instead. Copies of it are writable."""

    __setitem__, sort, fill = map(_refusing_edits, ["__setitem__", "sort", "fill"])
    __iadd__, __isub__ = map(_refusing_edits, ["__iadd__", "__isub__"])
    __imul__, __itruediv__ = map(_refusing_edits, ["__imul__", "__itruediv__"])

    @classmethod
    def of(cls, centers: ndarray) -> ndarray:
        return frozen(centers).view(cls)

    # In results of arithmetic, in print and in pickles, it is a plain array.

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar or not array.ndim else np.asarray(array)

    def __repr__(self) -> str:
        return repr(np.asarray(self))

    def __reduce_ex__(self, protocol: Any) -> Any:
        return np.array(self).__reduce_ex__(protocol)
