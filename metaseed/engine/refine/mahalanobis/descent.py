"""Lloyd's algorithm for the determinant criterion (Friedman and Rubin 1967), on a sample.

Each iteration estimates the pooled covariance, whitens by its Cholesky factor and reassigns. The
whole loop is one kernel, so that many starts are cheap.
"""

from time import perf_counter

import numpy as np
from numpy import ndarray

from metaseed.engine.jit.compiling import kernel, part
from metaseed.engine.refine.constants import LONGEST_CALL

MIN_GAIN = 1e-6  # in the mean log variance
_MIN_VARIANCE = 1e-24


class PooledDescent:
    """Moves points between clusters while the determinant of the pooled covariance falls.

    `points` has columns of about unit spread. `ridge` is added to their variances, and their
    covariances are multiplied by `shrinkage`: with 0, the covariance is diagonal.
    """

    def __init__(
        self, points: ndarray, weights: ndarray, k: int, ridge: ndarray, shrinkage: float
    ) -> None:
        n, d = points.shape
        columns = np.zeros((d, n + k))  # the points, then the means
        columns[:, :n] = points.T
        self._problem = columns, weights / weights.sum(), ridge + _MIN_VARIANCE, float(shrinkage)
        self._factor, self.work = np.zeros((d, d if shrinkage else 1)), 0.0
        self._scratch = np.empty_like(columns), self._factor, np.empty(k), np.empty((2, n))
        self.pass_work = n * (5 + d * (4 + (k + (d if shrinkage else 0)) / 4))

    def __call__(
        self, labels: ndarray, max_iter: int, deadline: float = np.inf
    ) -> tuple[float, ndarray]:
        """The mean log variance that is reached from `labels`, and the labels that reach it."""
        labels = labels.astype(np.int64)
        while True:
            n_iter = min(max_iter, 1 + int(LONGEST_CALL / self.pass_work))
            n_iter *= perf_counter() < deadline
            log_variance, unused = _descend(self._problem, labels, n_iter, self._scratch)
            self.work += (1 + n_iter - unused) * self.pass_work
            max_iter -= n_iter
            if unused or not (n_iter and max_iter):
                return log_variance, labels

    def whitener(self) -> ndarray:
        """For the last call's covariance: a lower triangle, or else the diagonal alone."""
        if self._factor.shape[1] == 1:
            return 1 / self._factor[:, 0]
        return np.linalg.inv(np.tril(self._factor, -1) + np.diag(self._factor[:, -1]))


@kernel
def _descend(problem: tuple, labels: ndarray, max_iter: int, scratch: tuple) -> tuple[float, int]:
    """Returns the mean log variance, and the iterations that were not needed."""
    (columns, shares, ridge, shrinkage), (buffer, factor, cluster_shares, costs) = problem, scratch
    log_variance = np.inf
    for remaining in range(max_iter, -1, -1):
        _update_means(columns, shares, labels, cluster_shares, buffer)
        before, log_variance = log_variance, _cholesky(buffer, shares, ridge, shrinkage, factor)
        if not remaining or before - log_variance < MIN_GAIN:
            break
        _whiten(columns, factor, buffer)
        _assign(buffer, cluster_shares, costs, labels)
    return log_variance, remaining


@part
def _update_means(
    columns: ndarray, shares: ndarray, labels: ndarray, cluster_shares: ndarray, residuals: ndarray
) -> None:
    """Write the means after the points, and each point's residual from its mean."""
    n = len(labels)
    for c in range(len(cluster_shares)):
        cluster_shares[c] = 0.0
    for i in range(n):
        cluster_shares[labels[i]] += shares[i]
    for j in range(columns.shape[0]):
        means = columns[j, n:]
        for c in range(len(cluster_shares)):
            means[c] = 0.0
        for i in range(n):
            means[labels[i]] += shares[i] / cluster_shares[labels[i]] * columns[j, i]
        for i in range(n):
            residuals[j, i] = columns[j, i] - means[labels[i]]


@part
def _cholesky(
    residuals: ndarray, shares: ndarray, ridge: ndarray, shrinkage: float, factor: ndarray
) -> float:
    """Write the factor, with each row's pivot in its last place. Returns the mean log variance."""
    d, last, log_variance = residuals.shape[0], factor.shape[1] - 1, 0.0
    for j in range(d):
        for other in range(0 if last else j, j + 1):
            entry = 0.0
            for i in range(len(shares)):
                entry += shares[i] * residuals[j, i] * residuals[other, i]
            entry = entry + ridge[j] if other == j else entry * shrinkage
            for earlier in range(min(other, last)):
                entry -= factor[j, earlier] * factor[other, earlier]
            if other < j:
                factor[j, other] = entry / factor[other, last]
            else:
                factor[j, last] = np.sqrt(entry)
                log_variance += np.log(entry) / d
    return log_variance


@part
def _whiten(columns: ndarray, factor: ndarray, whitened: ndarray) -> None:
    (d, count), last = columns.shape, factor.shape[1] - 1
    for j in range(d):
        scale = 1 / factor[j, last]
        for i in range(count):
            whitened[j, i] = columns[j, i] * scale
        for earlier in range(min(j, last)):
            slope = factor[j, earlier] * scale
            for i in range(count):
                whitened[j, i] -= slope * whitened[earlier, i]


@part
def _assign(whitened: ndarray, cluster_shares: ndarray, costs: ndarray, labels: ndarray) -> None:
    n, least, cost = len(labels), costs[0], costs[1]
    for i in range(n):
        least[i] = np.inf
    for c in range(len(cluster_shares)):
        if cluster_shares[c] == 0:
            continue
        for i in range(n):
            cost[i] = 0.0
        for j in range(whitened.shape[0]):
            mean = whitened[j, n + c]
            for i in range(n):
                cost[i] += (whitened[j, i] - mean) ** 2
        for i in range(n):
            labels[i] = c if cost[i] < least[i] else labels[i]
            least[i] = min(cost[i], least[i])
