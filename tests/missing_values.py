"""Rows with missing cells, and plain numpy for them."""

import numpy as np


def blanked(X, share=0.3, seed=0):
    return np.where(np.random.default_rng(seed).random(X.shape) < share, np.nan, X).astype(X.dtype)


def blanked_in_blocks(X):
    """Two sources of rows, each of which lacks a third of the columns."""
    X, half, third = X.copy(), len(X) // 2, X.shape[1] // 3
    X[:half, :third] = X[half:, -third:] = np.nan
    return X


def squares(X, centers):
    return np.nansum((X[:, None].astype(float) - centers) ** 2, axis=2)


def nearest(X, centers):
    return np.where(np.isnan(X).all(axis=1), -1, squares(X, centers).argmin(axis=1))
