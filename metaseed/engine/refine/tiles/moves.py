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
    State,
    iterate,
)
from metaseed.engine.refine.tiles.packed import Packed
from metaseed.engine.refine.tiles.relocation import remove, split

Search = tuple[Packed, State]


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
    before = s.account[SSE]
    iterate(p, s, HARTIGAN, TOLERANCE, target)
    gain = before - s.account[SSE]
    if s.account[SSE] < target:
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
def _copy(source: ndarray, target: ndarray, s: State) -> None:
    for i in range(source.shape[0]):
        target[i] = source[i]
    s.account[WORK] += source.shape[0] / 4


@part
def save(search: Search) -> None:
    s = search[1]
    _copy(s.memory, s.saved, s)
    s.account[SAVED_SSE] = s.account[SSE]


@part
def restore(search: Search) -> None:
    s = search[1]
    _copy(s.saved, s.memory, s)
    s.account[SSE] = s.account[SAVED_SSE]


@part
def sse(search: Search) -> float:
    return search[1].account[SSE]


@part
def work(search: Search) -> float:
    return search[1].account[WORK]


@part
def is_stopped(search: Search) -> bool:
    return search[1].stop[0] != 0
