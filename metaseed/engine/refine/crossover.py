"""Partition crossover: where two solutions differ in separate places, take the better in each.

After Whitley, Hains and Howe's crossover for tours (2009). Clusters of the two parents that share
many rows form a region. A region can be taken from either parent with little effect on the others.
"""

from typing import Protocol, runtime_checkable

import numpy as np
from numpy import ndarray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

_MOST_SURPLUS = 8  # centres that the regions taken so far may have over, or under, the first's


@runtime_checkable
class Assigning(Protocol):
    """A refiner whose points each go to their nearest centre, which crossover relies on."""

    def assign(self, solutions: ndarray) -> tuple[ndarray, ndarray]:
        """Labels and weighted squared distances, each (m, n), for centres of shape (m, k, d)."""


def taken_regions(labels: ndarray, costs: ndarray, k: int, overlap: float) -> ndarray:
    """For each centre of two parents, (2, k), whether the second parent is better in its region.

    `labels` and `costs` are as `Assigning.assign` returns them. As many centres are true on either
    side. Two clusters are of one region if they share more than `overlap` of the smaller's rows.
    """
    first, second = labels[0].astype(np.int64), labels[1] + np.int64(k)
    sizes = np.bincount(np.concatenate([first, second]), minlength=2 * k)
    pairs, shared = np.unique(first * 2 * k + second, return_counts=True)
    one, other = np.divmod(pairs, 2 * k)
    linked = shared > overlap * np.minimum(sizes[one], sizes[other])
    links = coo_array((shared[linked], (one[linked], other[linked])), (2 * k, 2 * k))
    regions = connected_components(links, directed=False)[1]
    # A row between two regions counts half in each.
    saving = (costs[0] - costs[1]) / 2
    gains = sum(np.bincount(regions[side], saving, 2 * k) for side in (first, second))
    surplus = np.bincount(regions[k:], minlength=2 * k) - np.bincount(regions[:k], minlength=2 * k)
    return _best_regions(np.asarray(gains), surplus)[regions].reshape(2, k)


def _best_regions(gains: ndarray, surplus: ndarray) -> ndarray:
    """The regions of greatest total gain whose surpluses of centres cancel: a knapsack."""
    taken = (surplus == 0) & (gains > 0)
    uneven = np.flatnonzero((surplus != 0) & (np.abs(surplus) <= _MOST_SURPLUS))
    most, steps = _MOST_SURPLUS, []
    totals = np.full(4 * most + 1, -np.inf)  # by surplus so far, with a margin on either side
    totals[2 * most], inner = 0, totals[most:-most]
    for region in uneven:
        with_it = totals[most - surplus[region] :][: len(inner)] + gains[region]
        steps.append(with_it > inner)
        np.maximum(inner, with_it, out=inner)
    at = most
    for region, is_better in zip(uneven[::-1], steps[::-1], strict=True):
        if is_better[at]:
            taken[region], at = True, at - surplus[region]
    return taken
