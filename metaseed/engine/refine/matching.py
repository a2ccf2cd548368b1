"""Greedy matching of two solutions' centres, by the nearest-neighbour chain (Murtagh 1983)."""

import numpy as np
from numpy import ndarray

from metaseed.engine.jit.compiling import kernel
from metaseed.engine.jit.simd.tile import distance
from metaseed.engine.rows.dense import Rows

_SCALAR_WORK = 300_000  # products up to which the chain alone is quicker than vector passes
_PRODUCTS_PER_CALL = 50_000_000  # between checks for Ctrl-C


def match_centers(reference: ndarray, centers: ndarray, n_threads: int = 1) -> ndarray:
    """The order in which `centers` pair off with `reference`, closest pairs first.

    Centres that two solutions share always pair with each other. An optimal assignment would
    instead shift whole chains of them to make room for one that has moved far.
    """
    sides, (k, d) = np.array([reference, centers], np.float64), centers.shape
    order, free, left = np.empty(k, np.int64), np.tile(np.arange(k), (2, 1)), k
    while left * left * d > _SCALAR_WORK:  # pair all that are each other's nearest, in bulk
        one, other = sides[0, free[0]], sides[1, free[1]]
        forth = Rows(one, None, n_threads).nearest(other)
        back = Rows(other, None, n_threads).nearest(one)
        mutual, own = back[forth] == np.arange(left), forth[back] == np.arange(left)
        order[free[0, mutual]] = free[1, forth[mutual]]
        free = np.array([free[0, ~mutual], free[1, ~own]])
        left, before = free.shape[1], left
        if left > 0.9 * before:
            break
    chain, depth = np.empty(2 * left, np.int64), 0
    while left:
        left, depth = _match(sides, order, free, chain, left, depth)
    return order


@kernel
def _match(
    sides: ndarray, order: ndarray, free: ndarray, chain: ndarray, left: int, depth: int
) -> tuple[int, int]:
    """Follow nearest neighbours from side to side until two are each other's, and pair those.

    Returns after a while, with how many are `left` and the chain's `depth`, to go on from.
    """
    work = 0
    while left and work < _PRODUCTS_PER_CALL:
        work += left * sides.shape[2]
        if not depth:
            chain[0], depth = free[0, 0], 1
        side, tip = (depth - 1) % 2, chain[depth - 1]
        own, others = sides[side], sides[1 - side]
        nearest = chain[depth - 2] if depth > 1 else free[1, 0]
        least = distance(own, tip, others, nearest) * (1 - 1e-9)
        for i in range(left):
            square = distance(own, tip, others, free[1 - side, i])
            if square < least:
                nearest, least = free[1 - side, i], square
        if depth == 1 or nearest != chain[depth - 2]:
            chain[depth], depth = nearest, depth + 1
            continue
        pair = (tip, nearest) if side == 0 else (nearest, tip)
        order[pair[0]], depth, left = pair[1], depth - 2, left - 1
        for side in range(2):
            for i in range(left):
                if free[side, i] == pair[side]:
                    free[side, i] = free[side, left]
    return left, depth
