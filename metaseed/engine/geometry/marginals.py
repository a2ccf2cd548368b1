"""Mahalanobis distances of rows with missing values: to each Gaussian's marginal on the others."""

import numpy as np
from numpy import ndarray

from metaseed.engine.assign import conditional
from metaseed.engine.assign.conditional import ConditionalWorkspace, Gaussians, padded
from metaseed.engine.assign.distances import as_panels
from metaseed.engine.geometry.ellipsoids import Ellipsoids, finite
from metaseed.engine.jit.simd.intrinsics import aligned_zeros
from metaseed.engine.rows.blocks import frozen


class Marginals:
    def __init__(self, ellipsoids: Ellipsoids) -> None:
        means, whiteners = np.array(ellipsoids.means, float, order="C"), ellipsoids.whiteners
        scales, eigenvalues = whiteners, np.ones((1, 1))
        correlations = precisions = np.empty((0, 0, 0))
        if not ellipsoids.diagonal:
            covariances = ellipsoids.covariances()
            scales = np.einsum("cjj->cj", covariances) ** -0.5
            correlations = covariances * scales[:, :, None] * scales[:, None, :]
            precisions = whiteners.transpose(0, 2, 1) @ whiteners
            eigenvalues = np.linalg.eigvalsh(correlations)[:, -1:]
        scales = np.array(np.broadcast_to(scales, means.shape), float, order="C")
        matrices = padded(precisions), padded(correlations, np.float32)
        panels = as_panels(means), as_panels(scales / np.sqrt(eigenvalues))
        self._gaussians = Gaussians(means, scales, *matrices, *panels)

    def squared_distances(self, block: ndarray) -> ndarray:
        """From each row to its nearest ellipsoid; 0 if all its values are missing."""
        gaussians, rows = self._gaussians, frozen(np.ascontiguousarray(block, float))
        costs = np.empty(len(block))
        panels, d, width = gaussians.mean_panels.shape
        workspace = ConditionalWorkspace.of(d, is_diagonal=not len(gaussians.precisions))
        bounds = aligned_zeros((panels, width), float)
        conditional.nearest_marginals(rows, gaussians, bounds, costs, workspace)
        return finite(costs)
