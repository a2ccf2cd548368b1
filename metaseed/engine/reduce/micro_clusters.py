"""A summary of a stream that keeps none of its rows: each cluster in a few pieces.

The pieces are the clustering features of BIRCH (Zhang, Ramakrishnan and Livny 1996).
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from metaseed.engine.jit.compiling import kernel
from metaseed.engine.jit.simd.tile import distance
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
        cls, points: Rows, inner: ndarray, pieces: ndarray, owners: ndarray, centers: ndarray
    ) -> "MicroClusters":
        """From each point's own SSE and piece, and each piece's cluster.

        A piece of equal rows would give them away, so it joins another of its cluster. A cluster
        without rows gets an empty piece at its centre.
        """
        k, count = len(centers), len(owners)
        first = points.block(points.first_rows(pieces, count) % points.n_rows)
        offsets, mass, squares = points.measure(first, pieces)
        moves = offsets / np.where(mass > 0, mass, 1)[:, None]
        errors = (squares - np.einsum("ij,ij->i", moves, offsets)).clip(0)
        errors += np.bincount(pieces, inner, count)
        mixed, lone = np.flatnonzero(errors > 0), np.flatnonzero((errors == 0) & (mass > 0))
        bare = np.setdiff1d(np.arange(k), owners[mixed])
        order, blank = np.argsort(np.r_[owners[mixed], bare], kind="stable"), np.zeros(len(bare))
        means = first + moves
        kept = cls(
            np.concatenate([means[mixed], centers[bare]])[order],
            np.r_[mass[mixed], blank][order],
            np.r_[errors[mixed], blank][order],
            np.r_[0, np.bincount(owners[mixed], minlength=k).clip(1).cumsum()],
        )
        return kept.joined_by(Rows(means[lone], mass[lone], 1), owners[lone].astype(np.int32))

    def clusters(self) -> tuple[ndarray, ndarray, float]:
        """Their means and masses, and the SSE of all."""
        k, rows = len(self.edges) - 1, Rows(self.means, self.mass, 1)
        first = self.means[self.edges[:-1]]
        labels = np.repeat(np.arange(k, dtype=np.int32), np.diff(self.edges))
        offsets, mass, squares = rows.measure(first, labels)
        moves = offsets / np.where(mass > 0, mass, 1)[:, None]
        between = max(squares.sum() - np.einsum("ij,ij->", moves, offsets), 0.0)
        return first + moves, mass, float(between + self.errors.sum())

    def joined_by(self, rows: Rows, labels: ndarray) -> "MicroClusters":
        """After each row has joined the piece of its cluster whose SSE it raises least."""
        after = MicroClusters(self.means.copy(), self.mass.copy(), self.errors.copy(), self.edges)
        for start in range(0, rows.n_rows, size := min(rows.piece_size, 1 << 16)):
            span = slice(start, start + size)
            _absorb(rows.block(span), rows.block_weights(span), labels[span], after)
        return after


@kernel
def _absorb(rows: ndarray, weights: ndarray, labels: ndarray, into: MicroClusters) -> None:
    means, mass, errors, edges = into
    for i in range(rows.shape[0]):
        weight = weights[i] if weights.shape[0] else 1.0
        if weight > 0:
            best, least = edges[labels[i]], np.inf
            for piece in range(edges[labels[i]], edges[labels[i] + 1]):
                cost = distance(rows, i, means, piece) * (mass[piece] / (mass[piece] + weight))
                best, least = piece if cost < least else best, min(cost, least)
            mass[best] += weight
            errors[best] += weight * least
            share = weight / mass[best]
            for j in range(rows.shape[1]):
                mean = means[best, j]
                means[best, j] = rows[i, j] if share == 1 else mean + (rows[i, j] - mean) * share
