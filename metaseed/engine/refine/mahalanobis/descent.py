"""Descent under one pooled covariance, on a sample. It is cheap enough to try many starts."""

from time import perf_counter

import numpy as np
from numpy import ndarray

from metaseed.engine.jit.compiling import kernel, part

_LEAST_GAIN = 1e-6  # in the mean log variance
_LEAST_VARIANCE = 1e-24
_LONGEST_CALL = 1e7  # work between looks at the clock and at Ctrl-C


class PooledDescent:
    """Moves points between clusters while the determinant of the pooled covariance falls.

    `points` has columns of about unit spread. `ridge` is added to their variances, and their
    covariances are multiplied by `trust`: with 0, the covariance is diagonal.
    """

    def __init__(
        self, points: ndarray, weights: ndarray, k: int, ridge: ndarray, trust: float
    ) -> None:
        n, d = points.shape
        self._columns = np.zeros((d, n + k))  # the points, then the means
        self._columns[:, :n] = points.T
        self._shares, self._ridge = weights / weights.sum(), ridge + _LEAST_VARIANCE
        self._trust, self.work = float(trust), 0.0
        self.pass_work = n * (5 + d * (4 + (k + (d if trust else 0)) / 4))
        self._scratch = (
            np.empty_like(self._columns),
            np.zeros((d, d if trust else 1)),
            np.empty(k),
            np.empty((2, n)),
        )

    def __call__(
        self, labels: ndarray, max_iter: int, deadline: float = np.inf
    ) -> tuple[float, ndarray]:
        """The mean log variance that is reached from `labels`, and the labels that reach it."""
        labels = labels.astype(np.int64)
        arguments = self._columns, self._shares, self._ridge, self._trust, labels
        while True:
            most = min(max_iter, 1 + int(_LONGEST_CALL / self.pass_work))
            most *= perf_counter() < deadline
            volume, unused = _descend(*arguments, most, *self._scratch)
            self.work += (1 + most - unused) * self.pass_work
            max_iter -= most
            if unused or not (most and max_iter):
                return volume, labels

    def whitener(self) -> ndarray:
        """For the last call's covariance: a lower triangle, or else the diagonal alone."""
        factor = self._scratch[1]
        if factor.shape[1] == 1:
            return 1 / factor[:, 0]
        return np.linalg.inv(np.tril(factor, -1) + np.diag(factor[:, -1]))


@kernel
def _descend(
    columns: ndarray,
    shares: ndarray,
    ridge: ndarray,
    trust: float,
    labels: ndarray,
    max_iter: int,
    work: ndarray,
    factor: ndarray,
    mass: ndarray,
    costs: ndarray,
) -> tuple[float, int]:
    """Returns the mean log variance, and the passes that were not needed."""
    volume = np.inf
    for remaining in range(max_iter, -1, -1):
        _center(columns, shares, labels, mass, work)
        before, volume = volume, _factorise(work, shares, ridge, trust, factor)
        if not remaining or before - volume < _LEAST_GAIN:
            break
        _whiten(columns, factor, work)
        _assign(work, mass, costs, labels)
    return volume, remaining


@part
def _center(
    columns: ndarray, shares: ndarray, labels: ndarray, mass: ndarray, offsets: ndarray
) -> None:
    """Write the means after the points, and each point's offset from its mean."""
    n = len(labels)
    for c in range(len(mass)):
        mass[c] = 0.0
    for i in range(n):
        mass[labels[i]] += shares[i]
    for j in range(columns.shape[0]):
        means = columns[j, n:]
        for c in range(len(mass)):
            means[c] = 0.0
        for i in range(n):
            means[labels[i]] += shares[i] / mass[labels[i]] * columns[j, i]
        for i in range(n):
            offsets[j, i] = columns[j, i] - means[labels[i]]


@part
def _factorise(
    offsets: ndarray, shares: ndarray, ridge: ndarray, trust: float, factor: ndarray
) -> float:
    """Cholesky's factor, with each row's pivot in its last place. Returns the mean log variance."""
    d, last, volume = offsets.shape[0], factor.shape[1] - 1, 0.0
    for j in range(d):
        for other in range(0 if last else j, j + 1):
            entry = 0.0
            for i in range(len(shares)):
                entry += shares[i] * offsets[j, i] * offsets[other, i]
            entry = entry + ridge[j] if other == j else entry * trust
            for earlier in range(min(other, last)):
                entry -= factor[j, earlier] * factor[other, earlier]
            if other < j:
                factor[j, other] = entry / factor[other, last]
            else:
                factor[j, last] = np.sqrt(entry)
                volume += np.log(entry) / d
    return volume


@part
def _whiten(columns: ndarray, factor: ndarray, white: ndarray) -> None:
    (d, count), last = columns.shape, factor.shape[1] - 1
    for j in range(d):
        scale = 1 / factor[j, last]
        for i in range(count):
            white[j, i] = columns[j, i] * scale
        for earlier in range(min(j, last)):
            slope = factor[j, earlier] * scale
            for i in range(count):
                white[j, i] -= slope * white[earlier, i]


@part
def _assign(white: ndarray, mass: ndarray, costs: ndarray, labels: ndarray) -> None:
    n, least, cost = len(labels), costs[0], costs[1]
    for i in range(n):
        least[i] = np.inf
    for c in range(len(mass)):
        if mass[c] == 0:
            continue
        for i in range(n):
            cost[i] = 0.0
        for j in range(white.shape[0]):
            mean = white[j, n + c]
            for i in range(n):
                cost[i] += (white[j, i] - mean) ** 2
        for i in range(n):
            labels[i] = c if cost[i] < least[i] else labels[i]
            least[i] = min(cost[i], least[i])
