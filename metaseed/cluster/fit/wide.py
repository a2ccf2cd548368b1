"""The default search where rows are wide and clusters many, so that no summary is small."""

from collections.abc import Callable
from time import perf_counter

import numpy as np
from numpy import ndarray

from metaseed.cluster.fit.budget import Effort
from metaseed.engine import memory
from metaseed.engine.reduce.coreset import coreset
from metaseed.engine.refine.quantized import WideSearch
from metaseed.engine.rows import screen
from metaseed.engine.rows.dense import Rows

_ROWS_PER_CLUSTER = 500  # more than this, and the search takes a sample
_DARING = 0.65  # at first; see `WideSearch.improve`
_CALM = 0.7  # the share of the search after which no daring is left


def suits(rows: Rows, k: int) -> bool:
    d = rows.n_features
    return 32 <= d <= screen.WIDEST and k >= 64 and rows.n_rows * k * d >= 2e8 and not rows.sketched


def searched_rows(rows: Rows, k: int) -> int:
    """How many rows the search holds the codes of."""
    in_place = rows.local and memory.may_keep(rows.X, screen.code_bytes(rows))
    if in_place and rows.n_rows <= 4 * _ROWS_PER_CLUSTER * k:
        return rows.n_rows
    most = memory.SPARE // (2 * rows.dtype.itemsize * rows.n_features)
    return min(_ROWS_PER_CLUSTER * k, max(most, 8 * k), rows.n_rows - 1)


def wide_centers(
    rows: Rows,
    k: int,
    rng: np.random.Generator,
    starts: int,
    effort: Effort,
    deadline: float,
    report: Callable[[float | None, float], None],
) -> ndarray | None:
    """Centres, or None where 8 bits a feature do not show the clusters.

    `report` gets the SSE, where the search sees all rows, and the share of the search done.
    """
    size, began = searched_rows(rows, k), perf_counter()
    last_stage = 4 * rows.n_rows * k * rows.n_features / (3e11 * rows.threads)  # seconds, roughly
    deadline -= min(last_stage, (deadline - began) / 2)
    seen = rows if size == rows.n_rows else coreset(rows, size, rng)
    grid, codes = screen.encoded(seen, keep=True)
    if codes is None:
        return None
    tried = (WideSearch(seen, grid, codes, k, rng) for _ in range(starts))
    search = min((each for each in tried if each.start()), key=lambda s: s.sse, default=None)
    if search is None:
        return None
    # Few rows are cheap to go over, and get more rounds.
    rounds = effort.wide_rounds * min(max(3e7 / (size * (30 + rows.n_features / 3)), 1), 4)
    best, centers, stalled, progress = search.sse, search.centers, 0, 0.0
    while progress < 1 and perf_counter() < deadline:
        search.improve(_DARING * max(1 - progress / _CALM, 0) * (stalled < 4))
        stalled = stalled + 1 if abs(search.sse - best) < effort.min_gain * best else 0
        if search.sse < best:
            best, centers = search.sse, search.centers
        if deadline < np.inf:
            progress = min((perf_counter() - began) / (deadline - began), 1)
        else:
            progress = 1 if stalled > 6 else min(search.rounds / rounds, 1)
        report(best if seen is rows else None, progress)
    return centers if search.trustworthy else None


def min_gain(effort: Effort, k: int) -> float:
    """The last stage's rule for stopping. A pass costs k / 64 times the products of a round."""
    return effort.wide_gain * min(k / 1000, 1) ** 2
