"""Lightweight coresets (Bachem, Lucic and Krause 2018): samples that do not overlook far rows."""

from collections.abc import Sequence

import numpy as np
from numpy import ndarray
from numpy.random import Generator

from metaseed.engine.rows.dense import Rows
from metaseed.engine.rows.masked import column_means


def coreset(rows: Rows, size: int, rng: Generator, pilot: Rows | None = None) -> Rows:
    """About `size` rows in memory: half drawn by weight, half by squared distance from the mean.

    With a `pilot`, a sample whose weights stand for all rows, one pass over them is enough.
    """
    known = pilot or rows
    mean = column_means(known)[None].astype(rows.dtype)
    totals = known.partition(mean)
    weight, sse, seed = totals.mass[0], totals.errors[0] or 1.0, int(rng.integers(2**63))

    def draw(block: Rows) -> tuple[ndarray, ndarray]:
        costs = np.empty(block.n_rows)
        block.measure(mean, np.zeros(block.n_rows, np.int32), costs)
        weights = block.weights_or_ones()
        probabilities = np.minimum(weights * (costs / sse + 1 / weight) * (size / 2), 1)
        draws = np.random.default_rng([seed, block.first_row]).random(block.n_rows)
        taken = np.flatnonzero(draws < probabilities)
        return block.block(taken), weights[taken] / probabilities[taken]

    def join(parts: Sequence[tuple[ndarray, ndarray]]) -> tuple[ndarray, ndarray]:
        points, weights = zip(*parts, strict=True)
        return np.concatenate(points), np.concatenate(weights)

    return Rows(*rows.reduce(draw, join), rows.threads)


def masked_coreset(rows: Rows, size: int, rng: Generator) -> Rows:
    """The same, but up to `size` rows are taken as they are."""
    if rows.n_rows > size:
        return coreset(rows, size, rng)
    column_means(rows)  # to refuse infinity, and data with no observed value
    return rows if rows.local and rows.weights is None else rows.draw(size, rng)[0]
