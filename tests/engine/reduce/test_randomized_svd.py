"""The randomized SVD against numpy's exact one."""

import numpy as np
import pytest

from metaseed.engine.reduce.randomized_svd import randomized_svd


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_it_finds_the_leading_axes(dtype, weighted):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((300, 8)) @ rng.standard_normal((8, 90))
    X = (X + rng.standard_normal(X.shape) + 1).astype(dtype)
    shares = rng.dirichlet(np.full(300, 5)).astype(dtype) if weighted else None
    spans = []

    def gram_times(basis):
        spans.append(X.T @ basis)
        return X @ spans[-1]

    found, rotation = randomized_svd(gram_times, rng.standard_normal((300, 16), dtype), shares)
    axes = spans[-1] @ rotation
    np.testing.assert_allclose(axes.T @ axes, np.eye(16), atol=1e-3)
    np.testing.assert_allclose(found, X @ axes, atol=1e-2)
    target = (X - shares @ X) * np.sqrt(shares)[:, None] if weighted else X
    leading = np.linalg.svd(target).Vh[:8]
    np.testing.assert_allclose(np.linalg.norm(leading @ axes, axis=1), 1, atol=1e-3)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("rank", [0, 3])
def test_rows_of_low_rank_keep_their_products(dtype, rank):
    rng = np.random.default_rng(0)
    X = (rng.standard_normal((50, rank)) @ rng.standard_normal((rank, 70))).astype(dtype)
    found, _ = randomized_svd(lambda B: X @ (X.T @ B), rng.standard_normal((50, 16), dtype))
    np.testing.assert_allclose(found @ found.T, X @ X.T, atol=0.02)
