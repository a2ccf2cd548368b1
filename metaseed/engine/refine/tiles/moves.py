"""The `Moves` of the local search on tiles, as kernels."""

import numpy as np
from numpy import ndarray

from metaseed.engine.jit.compiling import part
from metaseed.engine.refine.constants import COARSE_TOLERANCE, TOLERANCE
from metaseed.engine.refine.tiles.descent import (
    HARTIGAN,
    LLOYD,
    SAVED_SSE,
    SSE,
    WORK,
    TileSolution,
    iterate,
)
from metaseed.engine.refine.tiles.packed import TiledPoints
from metaseed.engine.refine.tiles.relocation import remove, split

Search = tuple[TiledPoints, TileSolution]


@part
def grow(search: Search, count: int) -> None:
    """Add `count` centres by splitting clusters, as far as there are distinct points."""
    p, s = search
    while count > 0:
        iterate(p, s, LLOYD, COARSE_TOLERANCE, np.inf)
        added = 0 if s.stop[0] else split(p, s, count)
        count = count - added if added else 0


@part
def descend(search: Search, target: float) -> None:
    iterate(search[0], search[1], LLOYD, TOLERANCE, target)


@part
def polish(search: Search, target: float) -> float:
    p, s = search
    before = s.counters[SSE]
    iterate(p, s, HARTIGAN, TOLERANCE, target)
    gain = before - s.counters[SSE]
    if s.counters[SSE] < target:
        iterate(p, s, LLOYD, np.inf, np.inf)  # one pass, for the exact SSE
    return gain


@part
def perturb(search: Search, count: int) -> bool:
    p, s = search
    added = split(p, s, count)
    if added:
        iterate(p, s, LLOYD, COARSE_TOLERANCE * added, np.inf)
        remove(p, s, added)
    return added > 0


@part
def _copy(source: ndarray, target: ndarray, s: TileSolution) -> None:
    for i in range(source.shape[0]):
        target[i] = source[i]
    s.counters[WORK] += source.shape[0] / 4


@part
def save(search: Search) -> None:
    s = search[1]
    _copy(s.memory, s.saved, s)
    s.counters[SAVED_SSE] = s.counters[SSE]


@part
def restore(search: Search) -> None:
    s = search[1]
    _copy(s.saved, s.memory, s)
    s.counters[SSE] = s.counters[SAVED_SSE]


@part
def sse(search: Search) -> float:
    return search[1].counters[SSE]


@part
def work(search: Search) -> float:
    return search[1].counters[WORK]


@part
def is_stopped(search: Search) -> bool:
    return search[1].stop[0] != 0
