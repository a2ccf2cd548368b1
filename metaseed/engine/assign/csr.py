"""K-means kernels for CSR rows.

Float32 products with all centres at once filter the candidates. Their rounding error is bounded,
and where it could change a label, a float64 distance without cancellation decides.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from metaseed.engine.jit.compiling import inline, kernel, part
from metaseed.engine.jit.simd import intrinsics as simd
from metaseed.engine.jit.simd.intrinsics import fma
from metaseed.engine.rows.blocks import frozen

_EPSILON = 2.0**-23


class Matrix(NamedTuple):
    """Some consecutive rows of a CSR matrix in which no entry is stored twice."""

    starts: ndarray  # int64, one more than the rows
    columns: ndarray  # uint32
    values: ndarray

    def part(self, span: slice) -> "Matrix":
        return self._replace(starts=self.starts[span.start : span.stop + 1])


def as_matrix(X: Any) -> Matrix:
    """Of a scipy CSR matrix. All index types share the same kernels."""
    if X.shape[1] > 2**31:
        raise ValueError(f"X has {X.shape[1]} columns; dense centres allow 2**31 at most.")
    columns = np.ascontiguousarray(X.indices, np.int32).view(np.uint32)
    values = np.ascontiguousarray(X.data, np.float32 if X.dtype == np.float32 else np.float64)
    return Matrix(frozen(np.ascontiguousarray(X.indptr, np.int64)), frozen(columns), frozen(values))


@kernel
def has_duplicates(m: Matrix, last_rows: ndarray) -> bool:
    """Whether a row stores a column twice. `last_rows` holds -1 for every column."""
    for row in range(m.starts.shape[0] - 1):
        for entry in range(m.starts[row], m.starts[row + 1]):
            j = m.columns[np.uint64(entry)]
            if last_rows[j] == row:
                return True
            last_rows[j] = row
    return False


class Centers(NamedTuple):
    """Centres with their squared norms, each as an integer part and a fraction.

    Integers add up exactly. So the norm outside a row's columns suffers no cancellation, even if
    those columns hold nearly all of it.
    """

    exact: ndarray  # (k, d) float64
    scales: ndarray  # powers of two that bring the norms near 2**30
    integer_part: ndarray
    fraction: ndarray
    squares: ndarray  # the squared norms, rounded

    @classmethod
    def of(cls, centers: ndarray) -> "Centers":
        k = len(centers)
        exact = np.require(centers, np.float64, ["C", "W"])
        measured = cls(exact, np.empty(k), np.empty(k, np.int64), np.empty(k), np.empty(k))
        _compute_norms(measured)
        return measured


def padded_width(count: int, dtype: Any = np.float32) -> int:
    return count + -count % simd.lane_count(dtype)


def as_table(centers: ndarray, scale: float, dtype: Any = np.float32) -> ndarray:
    """`centers.T * scale`, padded so that a vector can be read past its end."""
    k, d = centers.shape
    table = simd.aligned_zeros((d + -(-simd.lane_count(dtype) // k), k), dtype)
    _transpose(centers, scale, table)
    return table


@kernel
def _transpose(centers: ndarray, scale: float, table: ndarray) -> None:
    for first in range(0, centers.shape[1], 64):
        for c in range(centers.shape[0]):
            for j in range(first, min(first + 64, centers.shape[1])):
                table[np.uint64(j), c] = centers[c, np.uint64(j)] * scale


@inline
def _split_square(value: float) -> tuple[np.int64, np.float64]:
    square = value * value
    integer_part = np.int64(square)
    return integer_part, square - integer_part


@kernel
def _compute_norms(centers: Centers) -> None:
    for c in range(centers.exact.shape[0]):
        square, integer_part, fraction = 0.0, 0, 0.0
        for j in range(centers.exact.shape[1]):
            square += centers.exact[c, j] * centers.exact[c, j]
        scale = math.ldexp(1.0, 30 - math.frexp(math.sqrt(square))[1])
        for j in range(centers.exact.shape[1]):
            integer, rest = _split_square(centers.exact[c, j] * scale)
            integer_part, fraction = integer_part + integer, fraction + rest
        centers.scales[c], centers.squares[c] = scale, square
        centers.integer_part[c], centers.fraction[c] = integer_part, fraction


@part
def _distance(m: Matrix, row: int, centers: Centers, c: int) -> float:
    """One squared distance, in float64."""
    inside, integer_part, fraction, scale = 0.0, 0, 0.0, centers.scales[c]
    for entry in range(m.starts[row], m.starts[row + 1]):
        value = centers.exact[np.uint64(c), m.columns[np.uint64(entry)]]
        difference = m.values[np.uint64(entry)] - value
        inside += difference * difference
        integer, rest = _split_square(value * scale)
        integer_part, fraction = integer_part + integer, fraction + rest
    outside = (centers.integer_part[c] - integer_part) + (centers.fraction[c] - fraction)
    # Fractions summed in two orders differ by rounding where nothing is left.
    return inside + (outside / scale / scale if outside > 1e-14 * fraction else 0.0)


@inline
def products(m: Matrix, row: int, table: ndarray, scale: float, out: ndarray) -> float:
    """Multiply the row, times `scale`, with each column of `table`; return its squared norm."""
    start, stop, square = m.starts[row], m.starts[row + 1], 0.0
    for first in range(0, table.shape[1], simd.lanes(table)):
        sums, square = simd.full(table, 0.0), 0.0
        for entry in range(start, stop):
            value = m.values[np.uint64(entry)] * scale
            square += value * value
            sums = fma(simd.load(table, (m.columns[np.uint64(entry)], first)), value, sums)
        simd.store(out, first, sums)
    return square


@inline
def product_error(m: Matrix, row: int) -> float:
    """Error of the row's float32 product with a centre, relative to their two norms."""
    return _EPSILON * (3 + math.sqrt(m.starts[row + 1] - m.starts[row]))


@kernel
def multiply(m: Matrix, table: ndarray, out: ndarray) -> None:
    """`out = m @ table`, for a table that is a whole number of vectors wide."""
    for row in range(out.shape[0]):
        products(m, row, table, 1.0, out[row])


@kernel
def assign(
    m: Matrix, centers: Centers, table: ndarray, scale: float, dots: ndarray, labels: ndarray
) -> None:
    """Give each row its nearest centre. With an empty table, every distance is computed."""
    k, max_square = centers.squares.shape[0], 0.0
    for c in range(k):
        max_square = max(max_square, centers.squares[c] * scale * scale)
    half = 0.5 * scale
    for row in range(labels.shape[0]):
        best, second, label, limit = np.inf, np.inf, 0, np.inf
        if table.shape[0]:
            square = products(m, row, table, scale, dots)
            for c in range(k):
                cost = centers.squares[c] * scale * half - dots[c]
                label = c if cost < best else label
                best, second = min(best, cost), min(second, max(best, cost))
            if square < 1e70:  # else float32 has overflowed
                error = product_error(m, row) * math.sqrt(square * max_square)
                limit = best + error + 1e-12 * max_square
        if not second > limit:
            best = np.inf
            for c in range(k):
                if not centers.squares[c] * scale * half - dots[c] > limit:
                    cost = _distance(m, row, centers, c)
                    if cost < best:
                        best, label = cost, c
        labels[row] = label


@kernel
def fill_distances(
    m: Matrix, centers: Centers, table: ndarray, dots: ndarray, out: ndarray
) -> None:
    """Fill `out`, (rows, k), from a float64 table or, if that is empty, one by one."""
    for row in range(out.shape[0]):
        square = products(m, row, table, 1.0, dots) if table.shape[0] else np.inf
        for c in range(out.shape[1]):
            both = square + centers.squares[c]
            cost = both - 2 * dots[c]
            out[row, c] = math.sqrt(cost if cost > 1e-4 * both else _distance(m, row, centers, c))


@kernel
def add_rows(m: Matrix, order: ndarray, weights: ndarray, sign: int, out: ndarray) -> None:
    """Add the rows in `order`, times `sign`, to a cluster's sums, weight and count."""
    for row in order:
        weight = sign * (weights[row] if weights.shape[0] else 1.0)
        for entry in range(m.starts[row], m.starts[row + 1]):
            out[m.columns[np.uint64(entry)]] += weight * m.values[np.uint64(entry)]
        out[-2] += weight
        out[-1] += sign * (weight != 0)


@kernel
def costs(m: Matrix, order: ndarray, centers: Centers, c: int, out: ndarray) -> None:
    """The squared distance to centre c, for each row in `order`."""
    for row in order:
        out[row] = _distance(m, row, centers, c)


@kernel
def add_offsets(
    m: Matrix, order: ndarray, weights: ndarray, center: ndarray, stored: ndarray, out: ndarray
) -> None:
    """Add the weighted offsets from `center` of the rows in `order`; `stored` comes as zeros."""
    for row in order:
        weight = weights[row] if weights.shape[0] else 1.0
        for entry in range(m.starts[row], m.starts[row + 1]):
            j = m.columns[np.uint64(entry)]
            out[j] += weight * (m.values[np.uint64(entry)] - center[j])
            stored[j] += weight
        stored[-1] += weight  # in the columns' order of addition, so that a full one cancels
    total_weight = stored[-1]
    for j in range(center.shape[0]):
        out[j] -= center[j] * (total_weight - stored[j])


@kernel
def to_dense(m: Matrix, chosen: ndarray, out: ndarray) -> None:
    """Write the chosen rows over a dense block of zeros."""
    for i in range(chosen.shape[0]):
        for entry in range(m.starts[chosen[i]], m.starts[chosen[i] + 1]):
            out[i, m.columns[np.uint64(entry)]] = m.values[np.uint64(entry)]
