"""The clusters' numbers, and the labels that depend on them."""

from functools import partial
from typing import NamedTuple

from numpy import ndarray

from metaseed.engine.geometry.euclidean import Geometry
from metaseed.engine.lloyd.loop import Solution
from metaseed.engine.rows.dense import Rows


class Numbered(NamedTuple):
    solution: Solution
    geometry: Geometry
    untied: bool  # whether a row that counts has changed its cluster


def by_first_row(rows: Rows, solution: Solution, geometry: Geometry) -> ndarray:
    """The clusters in the order of their first rows, and then those without."""
    labels = solution.labels
    if labels is None:
        labels = partial(geometry.nearest, centers=solution.centers)
    return geometry.numbering(rows.first_rows(labels, len(solution.centers)).argsort(kind="stable"))


def numbered(rows: Rows, solution: Solution, geometry: Geometry, order: ndarray) -> Numbered:
    """Give cluster `order[i]` the number i. As in `predict`, a tie goes to the lower number."""
    solution, geometry = solution.reordered(order), geometry.reordered(order)
    labels, unsure, untied = solution.labels, solution.unsure, False
    if labels is None:
        solution = solution._replace(labels=geometry.nearest(rows, solution.centers))
        return Numbered(solution, geometry, False)
    if (order[1:] < order[:-1]).any():
        for some in _in_pieces(unsure, rows):
            again = geometry.nearest(rows.part(some, rows.threads), solution.centers)
            moved = again != labels[some]
            untied |= bool((moved if rows.weights is None else rows.weights[some][moved]).any())
            labels[some] = again
    if geometry.blank_label or not geometry.constrained:  # under limits, a row of zeros takes room
        labels[rows.blank] = geometry.blank_label
    return Numbered(solution, geometry, untied)


def _in_pieces(chosen: ndarray | None, rows: Rows) -> list[slice] | list[ndarray]:
    """So that no copy of them is large."""
    size = rows.n_rows if rows.sparse else 1 + (1 << 21) // rows.n_features
    if chosen is None:
        return [slice(start, start + size) for start in range(0, rows.n_rows, size)]
    return [chosen[start : start + size] for start in range(0, len(chosen), size)]
