"""Passes that carry nothing from one to the next.

They serve rows that are too many to keep bounds for, and rows on other machines, where a block
that is lost must be free to be done again.
"""

from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy import ndarray

from metaseed.engine.lloyd import Totals, squared_shifts

if TYPE_CHECKING:
    from metaseed.engine.rows import Rows

Far = tuple[ndarray, ndarray]  # squared distances, descending, and their rows


def totals_of(rows: "Rows", centers: ndarray) -> Totals:
    """The totals of the partition by nearest centre, with no label kept."""
    return rows.reduce(partial(block_totals, centers, None), added)


def added(parts: Iterable[Totals]) -> Totals:
    first, *others = parts
    return Totals(*map(sum, zip(first, *others, strict=True)))  # type: ignore[arg-type]


def block_totals(centers: ndarray, labels: ndarray | None, block: "Rows") -> Totals:
    """Assign a block. `labels`, if given, is for all rows and receives this block's."""
    nearest = block.nearest(centers)
    if labels is not None:
        labels[block.first_row : block.first_row + block.n_rows] = nearest
    return block.measure(centers, nearest)


def _block_farthest(centers: ndarray, donors: ndarray, count: int, block: "Rows") -> Far:
    labels, costs = block.nearest(centers), np.empty(block.n_rows)
    block.measure(centers, labels, costs)
    costs *= donors[labels] if block.weights is None else donors[labels] & (block.weights > 0)
    chosen = np.argpartition(-costs, min(count, block.n_rows) - 1)[:count]
    return costs[chosen], block.block(chosen)


def _farthest(count: int, parts: Iterable[Far]) -> Far:
    costs, points = map(np.concatenate, zip(*parts, strict=True))
    chosen = np.argsort(-costs, kind="stable")[:count]
    return costs[chosen], points[chosen]


class FreshStep:
    """`labels` is an array to fill, or a function that gives the labels for any centres."""

    def __init__(self, rows: "Rows", labels: ndarray | Callable[[ndarray], Any]) -> None:
        self._rows, self._labels = rows, labels

    @property
    def labels(self) -> Any:
        return self._labels(self._centers) if callable(self._labels) else self._labels

    @labels.setter
    def labels(self, labels: ndarray) -> None:
        self._labels = labels

    def assign(self, centers: ndarray) -> None:
        if self._rows.spherical:  # centres that overshot their means have left the sphere
            centers[:] = self._rows.as_centers(centers)
        self._centers, out = centers.copy(), None if callable(self._labels) else self._labels
        self._totals = self._rows.reduce(partial(block_totals, self._centers, out), added)
        self.mass = self._totals.mass

    def means(self, centers: ndarray) -> ndarray:
        offsets, mass, errors = self._totals
        moves = offsets / np.where(mass > 0, mass, 1)[:, None]
        means = self._rows.as_centers(centers + moves).astype(centers.dtype)
        gains = np.einsum("ij,ij->i", moves, offsets)
        # A mean's last bits depend on the centre that it is reckoned from, and may never settle.
        rounding = self._rows.spherical * (4 * float(np.finfo(centers.dtype).eps)) ** 2
        stays = mass * (squared_shifts(centers, means) - rounding) <= 1e-24 * errors
        means[stays] = centers[stays]
        empty, donors = np.flatnonzero(mass <= 0), errors - gains > 1e-9 * errors
        if len(empty) and donors.any():
            find = partial(_block_farthest, centers, donors, len(empty))
            costs, points = self._rows.reduce(find, partial(_farthest, len(empty)))
            means[empty[: np.count_nonzero(costs)]] = points[costs > 0]
        return means

    def measure(self, centers: ndarray) -> Totals:
        return self._totals
