"""Products of 8-bit codes are the integers that numpy gives, whatever the rows are like."""

import numpy as np
import pytest

from metaseed.engine.assign.quantization import Codes, Grid, Panels
from metaseed.engine.jit.compiling import kernel
from metaseed.engine.jit.simd.int8 import PANEL, ROWS, products
from metaseed.engine.jit.simd.intrinsics import store


@kernel
def all_products(codes, chosen, panel, count, out):
    for start in range(0, chosen.shape[0], ROWS):
        dots = products(codes.values, codes.offsets, chosen, start, panel, count)
        for r in range(ROWS):
            store(out, (start + r, 0), dots[r])


def extreme_rows(d):
    """Rows whose products with each other are as large as any can be."""
    rng = np.random.default_rng(d)
    signs = rng.choice([-1.0, 1.0], (6, d))
    pairs = [np.arange(d) // 2 % period == 0 for period in (1, 2, 4, 8, 32, d)]
    single = [np.arange(d) % period == 0 for period in (2, 4, 16, 32, 64, d)]
    rows = np.vstack([signs, pairs, single, rng.normal(size=(6, d)), rng.standard_cauchy((6, d))])
    return np.vstack([rows, -rows]).astype(np.float32)


@pytest.mark.parametrize("d", [1, 3, 30, 64, 65, 200, 1000])
@pytest.mark.parametrize("count", [5, 17, 60])
def test_products_are_exact_and_errors_are_bounded(d, count):
    X = extreme_rows(d)
    codes = Codes.empty(len(X), d)
    assert codes.fill(X, Grid(np.zeros(d, np.float32), 1.0))
    whole = codes.values[:, :d].astype(int)
    lost = np.linalg.norm(X - whole * codes.steps[:, None].astype(float), axis=1)
    assert (lost <= codes.errors).all()
    assert (codes.errors < 0.02 * d**0.5 * abs(X).max(axis=1)).all()

    out, chosen = np.empty((len(X), PANEL), np.float32), np.arange(len(X), dtype=np.int32)
    all_products(codes, chosen, Panels.empty(len(X), d).fill(codes).values[0], count, out)
    np.testing.assert_array_equal(out[:, :count], (whole @ whole[:count].T).astype(np.float32))
