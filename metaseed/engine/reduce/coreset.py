"""A weighted sample that does not overlook far rows (Bachem, Lucic and Krause 2018)."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy import ndarray

from metaseed.engine.rows import masked
from metaseed.engine.rows.blocks import Totals
from metaseed.engine.rows.dense import Rows


def coreset(rows: Rows, size: int, rng: np.random.Generator, pilot: Rows | None = None) -> Rows:
    """About `size` rows in memory: half drawn by weight, half by squared distance from the mean.

    With a `pilot`, a sample whose weights stand for all rows, one pass over them is enough.
    """
    known = pilot or rows
    first = known.partition(np.zeros((1, rows.n_features), rows.dtype))
    mean = (first.offsets / first.mass[0]).astype(rows.dtype)
    return _drawn(rows, size, rng, mean, known.partition(mean), Rows.measure)


def masked_coreset(rows: Rows, size: int, rng: np.random.Generator) -> Rows:
    """The same for rows with missing cells. Up to `size` rows are taken as they are."""
    mean = masked.column_means(rows)[None]  # this pass also refuses infinity
    if rows.n_rows <= size:
        return rows.draw(size, rng)[0]
    return _drawn(rows, size, rng, mean, masked.partition(rows, mean).totals, masked.measure)


def _drawn(
    rows: Rows,
    size: int,
    rng: np.random.Generator,
    mean: ndarray,
    totals: Totals,
    measure: Callable[[Rows, ndarray, ndarray, ndarray], object],
) -> Rows:
    mass, error, seed = totals.mass[0], totals.errors[0] or 1.0, int(rng.integers(2**63))

    def draw(block: Rows) -> tuple[ndarray, ndarray]:
        costs = np.empty(block.n_rows)
        measure(block, mean, np.zeros(block.n_rows, np.int32), costs)
        weights = np.ones(block.n_rows) if block.weights is None else block.weights
        chances = np.minimum(weights * (costs / error + 1 / mass) * (size / 2), 1)
        draws = np.random.default_rng([seed, block.first_row]).random(block.n_rows)
        taken = np.flatnonzero(draws < chances)
        return block.block(taken), weights[taken] / chances[taken]

    def join(parts: Sequence[tuple[ndarray, ndarray]]) -> tuple[ndarray, ndarray]:
        points, weights = zip(*parts, strict=True)
        return np.concatenate(points), np.concatenate(weights)

    return Rows(*rows.reduce(draw, join), rows.threads)
