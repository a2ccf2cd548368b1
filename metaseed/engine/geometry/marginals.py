"""Mahalanobis distances of rows with missing cells: to each ellipsoid's shadow on their others."""

import numpy as np
from numpy import ndarray

from metaseed.engine.assign.conditional import Scratch, nearest_marginals
from metaseed.engine.geometry.ellipsoids import Ellipsoids, NotFinite
from metaseed.engine.rows.blocks import frozen


class Marginals:
    def __init__(self, ellipsoids: Ellipsoids) -> None:
        (k, d), whiteners = ellipsoids.means.shape, ellipsoids.whiteners
        scales, precisions, shrinks = whiteners, np.empty((0, 0, 0)), np.ones(1)
        correlations = precisions
        if not ellipsoids.diagonal:
            covariances = ellipsoids.covariances()
            scales = np.einsum("cjj->cj", covariances) ** -0.5
            correlations = covariances * scales[:, :, None] * scales[:, None, :]
            precisions = whiteners.transpose(0, 2, 1) @ whiteners
            shrinks = 1 / np.linalg.eigvalsh(correlations)[:, -1]
        parts = ellipsoids.means, np.broadcast_to(scales, (k, d)), precisions
        self._parts = [np.array(part, float, order="C") for part in parts]
        self._parts += [np.array(correlations, np.float32, order="C"), np.resize(shrinks, k)]

    def nearest(self, block: ndarray) -> tuple[ndarray, ndarray]:
        """Each row's nearest ellipsoid and its squared distance, which is 0 if it has no cell."""
        means, _, precisions = self._parts[:3]
        labels, costs = np.empty(len(block), np.int32), np.empty(len(block))
        rows, scratch = frozen(np.ascontiguousarray(block, float)), Scratch.of(precisions.shape[1])
        nearest_marginals(rows, *self._parts, np.empty(len(means)), labels, costs, scratch)
        if not costs.max(initial=0) < np.inf:
            raise NotFinite("Input X contains infinity.")
        return labels, costs
