"""Whether the clusters that a user names are the ones whose numbers an earlier run showed."""

from typing import Any

import numpy as np

from metaseed.tables.model import TableModel


def is_of_same_table(one: TableModel, other: TableModel) -> bool:
    """Whether both were fitted on as many rows and columns, which are alike where both use them."""
    if not (one.cluster_sizes and other.cluster_sizes) or sum(one.cluster_sizes.sizes) != sum(
        other.cluster_sizes.sizes
    ):
        return False
    first, second = ({c.name: c for c in model.preparation.columns} for model in (one, other))
    return one.preparation.n_input_columns == other.preparation.n_input_columns and all(
        (first[name].quantiles, first[name].shares) == (second[name].quantiles, second[name].shares)
        for name in first.keys() & second.keys()
    )


def has_same_clusters(one: TableModel, other: TableModel) -> bool:
    """Whether each number stands for the same centre in the same columns."""
    names = [[column.name for column in model.preparation.columns] for model in (one, other)]
    centers: list[Any] = [model.estimator.cluster_centers_ for model in (one, other)]
    is_alike = names[0] == names[1] and centers[0].shape == centers[1].shape
    return is_alike and np.allclose(centers[0], centers[1], atol=1e-5, equal_nan=True)
