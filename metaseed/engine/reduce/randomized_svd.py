"""Randomized SVD by subspace iteration (Halko, Martinsson and Tropp 2011, algorithm 4.4).

The basis is kept on the side of the rows, so its size does not grow with the features. The last
product is reused for the projection, as in the Nyström method (their algorithm 5.5).
"""

from collections.abc import Callable

import numpy as np
from numpy import ndarray

from metaseed.engine import blas
from metaseed.engine.jit.simd.intrinsics import aligned_zeros

_POWER_ITERATIONS = 3
# Eigenvalues below these shares of the largest are rounding noise.
_RCOND = {np.dtype(np.float32): 1e-5, np.dtype(np.float64): 1e-14}
_RCOND_OF_BASIS = 1e-11  # float32 vectors, whose Gram matrix is taken in float64


@blas.one_thread()
def randomized_svd(
    gram_times: Callable[[ndarray], ndarray], start: ndarray, shares: ndarray | None = None
) -> tuple[ndarray, ndarray]:
    """The coordinates (n, rank) of the rows of X on its leading right singular vectors.

    `gram_times(B)` returns a new array `X @ (X.T @ B)`. `start` is random, (n, rank), and sets the
    precision; it may be overwritten. With `shares`, row weights that sum to 1, the vectors are the
    weighted principal axes, though the coordinates are not centred.

    Also returns `rotation`: the vectors are `X.T @ B @ rotation`, for the last B. They are in no
    particular order, and zero beyond the rank of X.
    """
    image = gram_times(_centred_and_weighted(start, shares))
    for _ in range(_POWER_ITERATIONS):
        basis = _orthonormal(_centred_and_weighted(image, shares))
        image = gram_times(basis)
    centred = image if shares is None else image - shares @ image
    rotation = _whitening(basis.T @ centred, _RCOND[start.dtype], start.dtype)
    return image @ rotation, rotation


def _centred_and_weighted(vectors: ndarray, shares: ndarray | None) -> ndarray:
    """In place. Once their weighted mean is gone, a product with X is one with the centred X."""
    if shares is not None:
        vectors -= shares @ vectors
        if shares.min() < shares.max():
            vectors *= shares[:, None] * len(shares)
    return vectors


def _orthonormal(vectors: ndarray) -> ndarray:
    """A basis of the columns. For float32, a float64 Gram matrix serves, and is quicker than QR."""
    if vectors.dtype == np.float64:
        return np.linalg.qr(vectors).Q
    precise = vectors.astype(np.float64)
    whitening = _whitening(precise.T @ precise, _RCOND_OF_BASIS, vectors.dtype)
    return np.matmul(vectors, whitening, out=aligned_zeros(vectors.shape, np.float32))


def _whitening(gram: ndarray, rcond: float, dtype: np.dtype) -> ndarray:
    """The map that makes vectors with this Gram matrix orthonormal, or zero if they are noise."""
    eigenvalues, eigenvectors = np.linalg.eigh(gram.astype(np.float64))
    floor = float(np.finfo(dtype).tiny) ** 1.5  # the inverse of its root still fits the type
    eigenvalues[eigenvalues <= max(rcond * eigenvalues[-1], floor)] = np.inf
    return np.asarray(eigenvectors / np.sqrt(eigenvalues), dtype)
