"""Accuracy against known classes."""

import numpy as np
from numpy import ndarray
from numpy.typing import ArrayLike
from scipy.optimize import linear_sum_assignment
from sklearn.metrics.cluster import contingency_matrix
from sklearn.utils import check_consistent_length, column_or_1d


def matched_accuracy(classes: ArrayLike, labels: ArrayLike) -> float:
    """The share of rows that are right under the best one-to-one matching of clusters to classes.

    Unlike purity, it counts the rows of surplus clusters as wrong.
    """
    right, sizes = _matched_counts(classes, labels)
    return float(right.sum() / sizes.sum())


def class_accuracies(classes: ArrayLike, labels: ArrayLike) -> ndarray:
    """The same share within each class, in the sorted order of the classes."""
    right, sizes = _matched_counts(classes, labels)
    return right / sizes


def _matched_counts(classes: ArrayLike, labels: ArrayLike) -> tuple[ndarray, ndarray]:
    """For each class, its rows in the cluster matched to it, and all its rows."""
    check_consistent_length(classes, labels)
    table = contingency_matrix(column_or_1d(classes), column_or_1d(labels))
    if not table.size:
        raise ValueError("Accuracy needs at least one row.")
    matched, clusters = linear_sum_assignment(table, maximize=True)
    right = np.zeros(len(table))
    right[matched] = table[matched, clusters]
    return right, table.sum(axis=1)
