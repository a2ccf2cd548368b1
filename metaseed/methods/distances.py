"""Distances between all pairs of two sets of rows, under the feature weights of the papers."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy import ndarray

from metaseed.engine import blas, threads
from metaseed.engine.jit.compiling import kernel
from metaseed.engine.rows.blocks import frozen
from metaseed.engine.rows.dense import Rows
from metaseed.engine.rows.tracking import Assigner

Outcome = TypeVar("Outcome")
_BLOCK_VALUES = 1 << 17  # a block of distances stays in cache
_TILE = 512  # targets at a time, so that their columns stay in cache
_WORTH_BLAS_THREADS = 1_000  # rows


class Weights(NamedTuple):
    """Feature p counts `constant[p] + slope[p]·(x[p] + y[p])` times in the squared distance."""

    constant: ndarray
    slope: ndarray

    @classmethod
    def fixed(cls, weights: ndarray) -> "Weights":
        return cls(weights, np.zeros(len(weights)))


class Targets:
    """Rows laid out for measuring distances to them: Euclidean ones, unless there are weights."""

    def __init__(self, Y: ndarray, weights: Weights | None = None, n_threads: int = 1) -> None:
        self.columns = np.array(Y.T, np.float64, order="C")
        self.weights = weights or Weights.fixed(np.ones(Y.shape[1]))
        self.n_threads = n_threads

    def squares(self, X: ndarray) -> ndarray:
        """Squared distances, with a row for each row of X and a column for each target."""
        out = np.zeros((len(X), self.columns.shape[1]))
        constant, slope = map(frozen, self.weights)
        _add_squares(frozen(np.ascontiguousarray(X)), self.columns, constant, slope, out)
        return out

    def map(self, X: ndarray, function: Callable[[slice, ndarray], Outcome]) -> list[Outcome]:
        """Call `function(span, squares)` on consecutive spans of X, in parallel."""
        return threads.run(
            lambda span: function(span, self.squares(X[span])),
            spans(len(X), self.columns.shape[1]),
            self.n_threads,
        )

    def distances(self, X: ndarray) -> ndarray:
        out = np.empty((len(X), self.columns.shape[1]))
        self.map(X, lambda span, squares: np.sqrt(squares, out=out[span]))
        return out


def spans(n_rows: int, width: int) -> list[slice]:
    """Cut rows into blocks that stay in cache when each row brings `width` values."""
    size = max(8, _BLOCK_VALUES // width)
    return [slice(start, start + size) for start in range(0, n_rows, size)]


def blas_limit(n_rows: int, n_threads: int) -> Any:
    """A context that limits BLAS threads. On small matrices, they only wait for each other."""
    wanted = n_threads if n_rows >= _WORTH_BLAS_THREADS else 1
    return blas.libraries().limit(limits=wanted, user_api="blas")


def mean_distance(X: ndarray, n_threads: int) -> float:
    """The mean Euclidean distance between two different rows."""
    sums = Targets(X, None, n_threads).map(X, lambda _, squares: np.sqrt(squares, squares).sum())
    return float(sum(sums) / max(1, len(X) * (len(X) - 1)))


def nearest(rows: Rows, centers: ndarray, weights: Weights) -> ndarray:
    """Each row's nearest centre by the weighted distance."""

    def nearest_in(span: slice) -> ndarray:
        return Targets(rows.X[span], weights).squares(centers).argmin(axis=0)

    blocks = spans(rows.n_rows, len(centers) + rows.n_features)
    return np.concatenate(threads.run(nearest_in, blocks, rows.threads), dtype=np.int32)


def weighted_assigner(rows: Rows, weights: Weights) -> Assigner:
    def assign(centers: ndarray, labels: ndarray) -> None:
        labels[:] = nearest(rows, centers, weights)

    return assign


@kernel
def _add_squares(
    X: ndarray, columns: ndarray, constant: ndarray, slope: ndarray, out: ndarray
) -> None:
    """Add to `out` (m, n) the squared distances of `X` (m, d) to `columns` (d, n)."""
    for start in range(0, columns.shape[1], _TILE):
        for i in range(X.shape[0]):
            sums = out[i, start : start + _TILE]
            for p in range(X.shape[1]):
                x, values = X[i, p], columns[p, start : start + _TILE]
                base, rate = constant[p], slope[p]
                for j in range(len(sums)):
                    # A new row may lie below the fitted range; it must not turn a weight negative.
                    weight = base + rate * (x + max(values[j], 0.0))
                    sums[j] += weight * (x - values[j]) ** 2
