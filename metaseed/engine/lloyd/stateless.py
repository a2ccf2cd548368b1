"""Passes that carry nothing from one to the next, so that a lost block can be done again."""

from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy import ndarray

from metaseed.engine.rows.tracking import Totals, squared_shifts

if TYPE_CHECKING:
    from metaseed.engine.rows.dense import Rows

Far = tuple[ndarray, ndarray]  # squared distances, descending, and their rows


def totals_of(rows: "Rows", centers: ndarray) -> Totals:
    """The totals of the partition by nearest centre, with no label kept."""
    return rows.reduce(partial(_block_totals, centers), _added)


def _added(parts: Iterable[Totals]) -> Totals:
    first, *others = parts
    return Totals(*map(sum, zip(first, *others, strict=True)))  # type: ignore[arg-type]


def _block_totals(centers: ndarray, block: "Rows") -> Totals:
    return block.measure(centers, block.nearest(centers))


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
    """A step of Lloyd's loop for rows on other machines."""

    def __init__(self, rows: "Rows") -> None:
        self._rows = rows

    @property
    def labels(self) -> Any:
        return self._rows.nearest(self._centers)

    def assign(self, centers: ndarray) -> None:
        if self._rows.spherical:  # centres that overshot their means have left the sphere
            centers[:] = self._rows.as_centers(centers)
        self._centers = centers.copy()
        self._totals = totals_of(self._rows, self._centers)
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
