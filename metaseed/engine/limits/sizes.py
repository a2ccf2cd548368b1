"""The limits on the clusters' loads."""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

ROUNDING = 1e-12  # of a limit, by which a sum of weights may pass it


class Limits(NamedTuple):
    """Each cluster's least and greatest load. Both are finite."""

    lower: ndarray
    upper: ndarray

    def hold_for(self, loads: ndarray) -> bool:
        lower, upper = self.eased()
        return bool(((lower <= loads) & (loads <= upper)).all())

    def can_bind(self, total: float) -> bool:
        """Whether any partition of this total load could break them."""
        return bool(self.lower.any() or self.upper.min() < total)

    def eased(self, share: float = ROUNDING) -> "Limits":
        return Limits(self.lower * (1 - share), self.upper * (1 + share))

    def counted(self, factor: float) -> "Limits":
        """Times `factor`, in whole numbers. Each one's rounding is made up for by the next."""
        lower = np.diff(np.floor(self.lower.cumsum() * factor), prepend=0)
        upper = np.diff(np.ceil(self.upper.cumsum() * factor), prepend=0)
        return Limits(lower, np.maximum(lower, upper))

    def about(self, loads: ndarray, counts: ndarray, factor: float) -> "Limits":
        """For a sample with these `counts`: the room that the `loads` have, times `factor`."""
        below, above = np.ceil(np.maximum([loads - self.lower, self.upper - loads], 0) * factor)
        return Limits(np.maximum(counts - below, 0), counts + above)

    def targets(self, total: float) -> ndarray:
        """Loads that add up to `total`, each as far through its range as the others."""
        room = self.upper - self.lower
        return np.asarray(self.lower + room * (total - self.lower.sum()) / (room.sum() or 1))

    def matching(self, loads: ndarray) -> ndarray:
        """The order of clusters in which the fullest gets the highest limits, and so on down."""
        if not self.kinds().any():
            return np.arange(len(loads))
        return loads.argsort()[(self.lower + self.upper).argsort(kind="stable").argsort()]

    def kinds(self) -> ndarray:
        """A number for each cluster, which those with the same limits share."""
        return np.unique(self.lower + 1j * self.upper, return_inverse=True)[1]


def water_level(sizes: ndarray, k: int) -> float:
    """Water-filling: the even load of the rest, when each heavier row has a cluster to itself."""
    ordered = np.sort(sizes)
    levels = ordered.cumsum()[: -k - 1 : -1] / np.arange(k, 0, -1)[: len(sizes)]
    return float(levels.min())
