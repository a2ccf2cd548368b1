"""A weighted summary of many rows: the means of micro-clusters.

Blocks are summarised separately and their summaries merged, as in merge-and-reduce (Har-Peled and
Mazumdar 2004).
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy import ndarray
from numpy.random import Generator

from metaseed.engine import threads
from metaseed.engine.reduce.divisive import divide_into_micro_clusters, merge_equal
from metaseed.engine.rows.dense import Rows


class Summary(NamedTuple):
    points: ndarray  # (m, d)
    weights: ndarray  # (m,) float64, all positive
    residual: float  # the SSE within the micro-clusters, a constant in every solution's SSE


def summarise(rows: Rows, size: int, rng: Generator) -> Summary:
    """At most about `size` weighted float64 points that stand for the rows of positive weight.

    Up to twice as many rows are returned as they are, with duplicates merged.
    Raises ValueError if any is not finite.
    """
    if rows.local and rows.n_rows <= 2 * size:
        weights = rows.weights_or_ones()
        kept = slice(None) if weights.all() else np.flatnonzero(weights)
        points = np.array(rows.block(kept), np.float64)
        if not np.vdot(points, points) < 1e305:
            rows.raise_not_finite()
        return Summary(*merge_equal(points, np.array(weights[kept], float)), 0.0)
    if not rows.resident:
        return _summarise_by_blocks(rows, size, rng)
    count = max(rows.n_rows // max(4 * size, 1 << 16), 2 if rows.n_rows > 4 * size else 1)
    generators = rng.spawn(count)

    def summarise_span(i: int) -> Summary:
        span = slice(rows.n_rows * i // count, rows.n_rows * (i + 1) // count)
        block, weights = rows.block(span), rows.block_weights(span)
        n_points = _block_share(len(block), rows.n_rows, size)
        return Summary(*divide_into_micro_clusters(block, weights, n_points, generators[i]))

    parts = _concatenated(threads.run(summarise_span, range(count), rows.threads))
    if not parts.residual < np.inf:
        rows.raise_not_finite()
    return parts if count <= 2 else _reduced([parts], size, rng, rows.threads)


def _summarise_by_blocks(rows: Rows, size: int, rng: Generator) -> Summary:
    """In memory that does not grow with the rows."""
    seed, n_rows = int(rng.integers(2**63)), rows.n_rows
    n_jobs = rows.threads if rows.local else 1

    def summarise_block(block: Rows) -> Summary:
        n_points = _block_share(block.n_rows, n_rows, size)
        return summarise(block, n_points, np.random.default_rng([seed, block.first_row]))

    def merge(parts: Sequence[Summary]) -> Summary:
        return _reduced(parts, size, np.random.default_rng(seed), n_jobs)

    return rows.reduce(summarise_block, merge)


def _block_share(block_rows: int, n_rows: int, size: int) -> int:
    """A block's share of a summary of `size` points, but at least one for 16 rows."""
    return min(size, max(64, block_rows // 16, -(-size * block_rows // n_rows)))


def _concatenated(parts: Sequence[Summary]) -> Summary:
    points, weights, residuals = zip(*parts, strict=True)
    return Summary(np.concatenate(points), np.concatenate(weights), sum(residuals))


def _reduced(parts: Sequence[Summary], size: int, rng: Generator, n_jobs: int) -> Summary:
    """One summary of about `size` points, from several."""
    whole = _concatenated(parts)
    if not len(whole.points):
        return whole
    merged = summarise(Rows(whole.points, whole.weights, n_jobs), size, rng)
    return merged._replace(residual=merged.residual + whole.residual)
