"""A summary of a stream that keeps none of its rows: a few micro-clusters for each cluster.

They are the clustering features of BIRCH (Zhang, Ramakrishnan and Livny 1996).
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from metaseed.engine.jit.compiling import kernel
from metaseed.engine.jit.simd.tile import distance
from metaseed.engine.rows.blocks import sub_spans
from metaseed.engine.rows.dense import Rows


class MicroClusters(NamedTuple):
    """Every cluster has one or more. One that lies on a row is its cluster's only one."""

    means: ndarray  # (m, d) float64
    mass: ndarray
    errors: ndarray  # SSE
    edges: ndarray  # (k + 1,): where each cluster's begin

    @classmethod
    def whole(cls, means: ndarray, mass: ndarray, errors: ndarray) -> "MicroClusters":
        """One for each cluster."""
        return cls(means, mass, errors, np.arange(len(mass) + 1))

    @classmethod
    def of(
        cls, points: Rows, within: ndarray, labels: ndarray, parents: ndarray, centers: ndarray
    ) -> "MicroClusters":
        """From the SSE `within` each point, its micro-cluster, and each micro-cluster's cluster.

        A micro-cluster of equal rows would disclose them, so it joins another of its cluster. A
        cluster without rows gets an empty one at its centre.
        """
        k, count = len(centers), len(parents)
        first = points.block(points.first_rows(labels, count) % points.n_rows)
        means, mass, errors = _merged(points, first, labels)
        errors += np.bincount(labels, within, count)
        varied, constant = np.flatnonzero(errors > 0), np.flatnonzero((errors == 0) & (mass > 0))
        empty = np.setdiff1d(np.arange(k), parents[varied])
        order = np.argsort(np.r_[parents[varied], empty], kind="stable")
        zeros = np.zeros(len(empty))
        kept = cls(
            np.concatenate([means[varied], centers[empty]])[order],
            np.r_[mass[varied], zeros][order],
            np.r_[errors[varied], zeros][order],
            np.r_[0, np.bincount(parents[varied], minlength=k).clip(1).cumsum()],
        )
        repeated_rows = Rows(means[constant], mass[constant], 1)
        return kept.joined_by(repeated_rows, parents[constant].astype(np.int32))

    def clusters(self) -> tuple[ndarray, ndarray, float]:
        """Their means and masses, and the SSE of all."""
        k, rows = len(self.edges) - 1, Rows(self.means, self.mass, 1)
        first = self.means[self.edges[:-1]]
        labels = np.repeat(np.arange(k, dtype=np.int32), np.diff(self.edges))
        means, mass, between = _merged(rows, first, labels)
        return means, mass, float(between.sum() + self.errors.sum())

    def reordered(self, order: ndarray) -> "MicroClusters":
        """With cluster `order[i]` as number i."""
        index = np.concatenate([np.arange(self.edges[c], self.edges[c + 1]) for c in order])
        edges = np.r_[0, np.diff(self.edges)[order].cumsum()]
        return MicroClusters(self.means[index], self.mass[index], self.errors[index], edges)

    def joined_by(self, rows: Rows, labels: ndarray) -> "MicroClusters":
        """After each row has joined, within its cluster, the one whose SSE it raises least."""
        after = MicroClusters(self.means.copy(), self.mass.copy(), self.errors.copy(), self.edges)
        for span in sub_spans(slice(0, rows.n_rows), min(rows.block_rows, 1 << 16)):
            _absorb(rows.block(span), rows.block_weights(span), labels[span], after)
        return after


def _merged(points: Rows, origins: ndarray, labels: ndarray) -> tuple[ndarray, ndarray, ndarray]:
    """The mean, weight and SSE of the points with each label, summed about one of them."""
    totals = points.measure(origins, labels)
    shifts = totals.offsets / np.where(totals.mass > 0, totals.mass, 1)[:, None]
    errors = totals.errors - np.einsum("ij,ij->i", shifts, totals.offsets)
    return origins + shifts, totals.mass, errors.clip(0)


@kernel
def _absorb(rows: ndarray, weights: ndarray, labels: ndarray, into: MicroClusters) -> None:
    means, mass, errors, edges = into
    for i in range(rows.shape[0]):
        weight = weights[i] if weights.shape[0] else 1.0
        if weight > 0:
            best, least = edges[labels[i]], np.inf
            for micro in range(edges[labels[i]], edges[labels[i] + 1]):
                cost = distance(rows, i, means, micro) * (mass[micro] / (mass[micro] + weight))
                best, least = micro if cost < least else best, min(cost, least)
            mass[best] += weight
            errors[best] += weight * least
            share = weight / mass[best]
            for j in range(rows.shape[1]):
                mean = means[best, j]
                means[best, j] = rows[i, j] if share == 1 else mean + (rows[i, j] - mean) * share
