"""Numbering the clusters of a solution, and breaking ties by the new numbers."""

from functools import partial
from typing import NamedTuple

from numpy import ndarray

from metaseed.engine.geometry.euclidean import Geometry
from metaseed.engine.lloyd.loop import Solution
from metaseed.engine.rows.dense import Rows

_PART_VALUES = 1 << 21  # copied at a time, to label possible ties again


class Numbered(NamedTuple):
    solution: Solution
    geometry: Geometry
    relabelled: bool  # whether breaking ties moved a row of positive weight


def by_first_row(rows: Rows, solution: Solution, geometry: Geometry) -> ndarray:
    """The clusters in the order of their first rows, and then those without."""
    labels = solution.labels
    if labels is None:
        labels = partial(geometry.nearest, centers=solution.centers)
    return geometry.numbering(rows.first_rows(labels, len(solution.centers)).argsort(kind="stable"))


def numbered(rows: Rows, solution: Solution, geometry: Geometry, order: ndarray) -> Numbered:
    """Give cluster `order[i]` the number i. As in `predict`, a tie goes to the lower number."""
    solution, geometry = solution.reordered(order), geometry.reordered(order)
    labels, unsure, relabelled = solution.labels, solution.unsure, False
    if labels is None:
        solution = solution._replace(labels=geometry.nearest(rows, solution.centers))
        return Numbered(solution, geometry, False)
    if (order[1:] < order[:-1]).any():
        for some in _in_pieces(unsure, rows):
            again = geometry.nearest(rows.part(some, rows.threads), solution.centers)
            moved = again != labels[some]
            relabelled |= bool((moved if rows.weights is None else rows.weights[some][moved]).any())
            labels[some] = again
    if geometry.blank_label or not geometry.constrained:  # under limits, a row of zeros takes room
        labels[rows.blank] = geometry.blank_label
    return Numbered(solution, geometry, relabelled)


def _in_pieces(chosen: ndarray | None, rows: Rows) -> list[slice] | list[ndarray]:
    """The chosen rows, or with None all rows, in parts of bounded size."""
    size = rows.rows_per_part(_PART_VALUES)
    if chosen is None:
        return [slice(start, start + size) for start in range(0, rows.n_rows, size)]
    return [chosen[start : start + size] for start in range(0, len(chosen), size)]
