"""Numbering the clusters of a solution, and breaking ties by the new numbers."""

from functools import partial

from numpy import ndarray

from metaseed.engine.geometry.euclidean import Geometry
from metaseed.engine.lloyd.loop import Solution
from metaseed.engine.rows.blocks import sub_spans
from metaseed.engine.rows.dense import Rows

_PART_VALUES = 1 << 21  # copied at a time, to label possible ties again


def by_first_row(rows: Rows, solution: Solution, geometry: Geometry) -> ndarray:
    """The clusters in the order of their first rows, and then those without."""
    labels = solution.labels
    if labels is None:
        labels = partial(geometry.nearest, centers=solution.centers)
    return geometry.numbering(rows.first_rows(labels, len(solution.centers)).argsort(kind="stable"))


def numbered(
    rows: Rows, solution: Solution, geometry: Geometry, order: ndarray
) -> tuple[Solution, Geometry, bool]:
    """Give cluster `order[i]` the number i. As in `predict`, a tie goes to the lower number.

    The last result says whether that moved a row of positive weight to another cluster.
    """
    solution, geometry = solution.reordered(order), geometry.reordered(order)
    labels, ties, relabelled = solution.labels, solution.possible_ties, False
    if labels is None:
        return solution._replace(labels=geometry.nearest(rows, solution.centers)), geometry, False
    if (order[1:] < order[:-1]).any():
        count = rows.n_rows if ties is None else len(ties)
        for span in sub_spans(slice(0, count), rows.rows_per_part(_PART_VALUES)):
            some = span if ties is None else ties[span]
            again = geometry.nearest(rows.part(some, rows.threads), solution.centers)
            moved = again != labels[some]
            relabelled |= bool((moved if rows.weights is None else rows.weights[some][moved]).any())
            labels[some] = again
    # Rows with no observed value, or no direction, have no nearest centre and get a fixed label.
    # Under size limits, though, a row of zeros counts towards a cluster's size and stays there.
    if geometry.blank_label or not geometry.constrained:
        labels[rows.blank] = geometry.blank_label
    return solution, geometry, relabelled
