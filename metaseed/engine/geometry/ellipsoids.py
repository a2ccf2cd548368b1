"""Clusters as ellipsoids: shrunken covariances, and Mahalanobis distances to them.

Each cluster's covariance is shrunk towards the pooled one, as in regularised discriminant analysis
(Friedman 1989), and the pooled correlations towards zero.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray
from scipy import sparse

from metaseed.engine.assign.mahalanobis import nearest_ellipsoids
from metaseed.engine.rows.blocks import sub_spans

WIDEST_FULL = 100  # columns; wider data gets diagonal covariances
_ROUNDING = 1e-14  # of a mean, relative to it
_MIN_SCALE = 0.01  # a cluster's variance, in units of the pooled one
_MAX_TABLE = 1 << 20  # values in a rows × clusters table


class NotFinite(ValueError):
    """A block held NaN or infinity. The caller that has all rows reports where."""


def is_diagonal(block: Any) -> bool:
    return sparse.issparse(block) or block.shape[1] > WIDEST_FULL


def pseudo_rows(sizes: ndarray, d: int) -> ndarray:
    """The strength, in rows, of the prior that shrinks a cluster's covariance to the pooled one."""
    return min(d, WIDEST_FULL) + 1 + 0.05 * sizes


def correlation_shrinkage(d: int, dof: float) -> float:
    """The factor by which correlations among d columns shrink, given these degrees of freedom."""
    return 1 - min(max((d / max(dof, 1)) ** 2, 1e-6), 1)


class Moments(NamedTuple):
    """Weighted sums over each cluster's rows, taken about given centres."""

    mass: ndarray  # (k,): total weights
    offsets: ndarray  # (k, d)
    products: ndarray  # (k, d, d), or the diagonals alone

    @classmethod
    def of(cls, block: Any, weights: ndarray, labels: ndarray, centers: ndarray) -> "Moments":
        k, d = centers.shape
        mass = np.bincount(labels, weights, k)
        centers = np.asarray(centers, float)
        if sparse.issparse(block):
            members, values = _membership(weights, labels, k), block.astype(float)
            sums, squares = (members @ values).toarray(), (members @ values.power(2)).toarray()
            offsets = sums - mass[:, None] * centers
            return cls(mass, offsets, squares - centers * (sums + offsets))
        diagonal = is_diagonal(block)
        offsets, products = np.zeros((k, d)), np.zeros((k, d) if diagonal else (k, d, d))
        order = np.flatnonzero(weights)
        order = order[labels[order].astype(np.min_scalar_type(k)).argsort(kind="stable")]
        for c, members in enumerate(np.split(order, np.bincount(labels[order]).cumsum()[:-1])):
            rows = block.take(members, axis=0) - centers[c]
            weighted = rows * weights[members, None]
            offsets[c] = weights[members] @ rows
            products[c] = np.einsum("ij,ij->j", weighted, rows) if diagonal else weighted.T @ rows
        return cls(mass, offsets, products)

    @property
    def shifts(self) -> ndarray:
        """From the centres to the means."""
        return self.offsets / np.where(self.mass > 0, self.mass, 1)[:, None]

    def scatter(self) -> ndarray:
        """The products about the means."""
        if self.products.ndim == 2:
            return np.maximum(self.products - self.offsets * self.shifts, 0)
        scatter = self.products - self.offsets[:, :, None] * self.shifts[:, None, :]
        # In a column that is constant within a cluster, only rounding is left.
        significant = np.einsum("cjj->cj", scatter) > 1e-12 * np.einsum("cjj->cj", self.products)
        return scatter * significant[:, :, None] * significant[:, None, :]


class Ellipsoids(NamedTuple):
    """The distance to cluster c is |whiteners[c] @ (row - means[c])|."""

    means: ndarray  # (k, d)
    whiteners: ndarray  # (k, d, d) lower triangular, or the diagonals alone; one may serve all

    @classmethod
    def fit(
        cls, moments: Moments, centers: ndarray, floors: ndarray, pooled: bool = False
    ) -> "Ellipsoids":
        """From moments about `centers`, whose weights count rows. No variance is below `floors`."""
        means = centers + moments.shifts
        scatter, dof = moments.scatter(), np.maximum(moments.mass - 1, 0)
        d, diagonal = means.shape[1], scatter.ndim == 2
        squares = scatter if diagonal else np.einsum("cjj->cj", scatter)
        total = max(dof.sum(), 1.0)
        significant = squares > dof[:, None] * (_ROUNDING * means) ** 2
        varying = significant.any(axis=0)
        variances = _floored(squares.sum(axis=0, where=significant) / total, floors, means)
        # From here on the unit of each column is its pooled deviation.
        units = variances if diagonal else np.outer(variances**0.5, variances**0.5)
        shape = np.ones(d) if diagonal else _correlations(scatter.sum(axis=0), total, variances)
        covariances = shape[None]
        if not pooled:
            # Shrink each covariance towards the pooled one, scaled to the cluster's own variance.
            ratios = (squares / variances)[:, varying].sum(axis=1) / max(varying.sum(), 1)
            ratios = _variance_ratios(ratios, dof)
            prior = pseudo_rows(dof, d)
            covariances = scatter / units + np.multiply.outer(prior * ratios, shape)
            covariances = (covariances.T / (dof + prior)).T
            own = covariances if diagonal else np.einsum("cjj->cj", covariances)
            np.maximum(own, floors / variances, out=own)
        if diagonal:
            return cls(means, (covariances * variances) ** -0.5)
        return cls(means, _whiteners(covariances, variances))

    @classmethod
    def proportional(
        cls, block: ndarray, weights: ndarray, labels: ndarray, centers: ndarray, floors: ndarray
    ) -> "Ellipsoids":
        """Proportional covariances, for clusters with too few rows to estimate their own."""
        k = len(centers)
        mass, offsets = np.bincount(labels, weights, k), block - centers[labels]
        shifts = _membership(weights, labels, k) @ offsets / np.where(mass > 0, mass, 1)[:, None]
        offsets -= shifts[labels]
        offsets[(weights == 0)[:, None] | (np.abs(offsets) <= _ROUNDING * np.abs(block))] = 0
        dof, scatter = np.maximum(mass - 1, 0), (offsets.T * weights) @ offsets
        total = max(float(dof.sum()), 1.0)
        variances = _floored(scatter.diagonal() / total, floors, centers + shifts)
        whitener = _whiteners(_correlations(scatter, total, variances), variances)
        squares = np.bincount(labels, weights * (offsets**2 @ (1 / variances)), k)
        ratios = _variance_ratios(squares / max(int(np.count_nonzero(scatter.diagonal())), 1), dof)
        ratios = np.maximum(ratios, (floors / variances).max())
        return cls(centers + shifts, whitener / np.sqrt(ratios)[:, None, None])

    @property
    def diagonal(self) -> bool:
        return self.whiteners.ndim == 2

    def log_volumes(self) -> ndarray:
        """The log of the geometric mean of each ellipsoid's half-axes."""
        pivots = self.whiteners if self.diagonal else np.einsum("cjj->cj", self.whiteners)
        return -np.log(pivots).mean(axis=1)

    def covariances(self) -> ndarray:
        if self.diagonal:
            return self.whiteners**-2
        deviations = 1 / np.abs(self.whiteners).max(axis=1, keepdims=True)
        factors = np.linalg.inv(self.whiteners * deviations) * deviations.transpose(0, 2, 1)
        return factors @ factors.transpose(0, 2, 1)

    def select(self, clusters: Any) -> "Ellipsoids":
        shared = len(self.whiteners) < len(self.means)
        return Ellipsoids(self.means[clusters], self.whiteners[... if shared else clusters])

    def work(self) -> float:
        """Of finding one row's nearest ellipsoid, in rough nanoseconds."""
        k, d = self.means.shape
        return 5 + d + k * d * (4 if self.diagonal else 4 + d / 2) / 50

    def whiten(self, offsets: ndarray) -> ndarray:
        """One offset for each cluster, in that cluster's standard deviations."""
        if self.diagonal:
            return self.whiteners * offsets
        return (self.whiteners @ offsets[:, :, None])[:, :, 0]

    def nearest(self, block: Any) -> tuple[ndarray, ndarray]:
        """Each row's nearest ellipsoid, and its squared distance."""
        if not (self.diagonal or sparse.issparse(block)):
            labels, costs = nearest_ellipsoids(block, self.means, self.whiteners)
            return labels, finite(costs)
        (n, d), measure = block.shape, self._distance_function(block)
        labels, costs = np.empty(n, np.int32), np.empty(n)
        width = max(len(self.means), 0 if sparse.issparse(block) and self.diagonal else d)
        for span in sub_spans(slice(0, n), max(1, _MAX_TABLE // width)):
            table = measure(block[span])
            labels[span], costs[span] = table.argmin(1), table.min(1)
        return labels, costs

    def squared_distances(self, block: Any) -> ndarray:
        """(rows, clusters)"""
        return self._distance_function(block)(block)

    def _distance_function(self, like: Any) -> Any:
        """A function from blocks of this kind to their tables of squared distances."""
        if not self.diagonal:

            def by_kernel(block: Any) -> ndarray:
                block = block.toarray() if sparse.issparse(block) else block
                alone = (self.select([c]) for c in range(len(self.means)))
                return np.column_stack([one.nearest(block)[1] for one in alone])

            return by_kernel
        origin = None if sparse.issparse(like) else np.median(self.means, axis=0)
        means = self.means if origin is None else self.means - origin
        precisions = np.ascontiguousarray(np.broadcast_to(self.whiteners**2, means.shape).T)
        slopes = np.ascontiguousarray(-2 * precisions * means.T)
        constants = np.einsum("jc,cj,cj->c", precisions, means, means)

        def by_products(block: Any) -> ndarray:
            with np.errstate(all="ignore"):
                rows = block.astype(float) if origin is None else block - origin
                squares = rows.power(2) if origin is None else rows * rows
                return finite(np.maximum(squares @ precisions + rows @ slopes + constants, 0))

        return by_products


def finite(costs: ndarray) -> ndarray:
    if not costs.max(initial=0) < np.inf:
        raise NotFinite("Input X contains NaN or infinity.")
    return costs


def _membership(weights: ndarray, labels: ndarray, k: int) -> Any:
    """The sparse (k, n) matrix that sums each cluster's weighted rows."""
    return sparse.csr_array((weights, (labels, np.arange(len(labels)))), (k, len(labels)))


def _correlations(scatter: ndarray, dof: float, variances: ndarray) -> ndarray:
    shape = scatter / dof / np.outer(variances**0.5, variances**0.5)
    shape *= correlation_shrinkage(len(shape), dof)
    np.fill_diagonal(shape, 1)
    return shape


def _variance_ratios(squares: ndarray, dof: ndarray) -> ndarray:
    """Clusters' variances over the pooled one, shrunk towards 1 by a prior of two rows."""
    return np.maximum((squares + 2) / (dof + 2), _MIN_SCALE)


def _whiteners(shapes: ndarray, variances: ndarray) -> ndarray:
    """Of covariances in units of `variances`."""
    return np.tril(np.linalg.inv(np.linalg.cholesky(shapes))) / variances**0.5


def _floored(variances: ndarray, floors: ndarray, means: ndarray) -> ndarray:
    """Positive variances."""
    variances = np.maximum(variances, floors)
    if variances.all():
        return variances
    rounding = (_ROUNDING * np.abs(means).max(axis=0)) ** 2
    # A constant column has no unit of its own: a thousandth of another spread stands in.
    spreads = np.ptp(means, axis=0) ** 2
    others = variances[variances > 0].min() if variances.any() else spreads.max() or 1.0
    fallback = np.maximum(1e-6 * np.where(spreads > rounding, spreads, others), 100 * rounding)
    return np.where(variances > 0, variances, fallback)
