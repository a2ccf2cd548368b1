"""Pairing the centres of two solutions."""

import numpy as np
from numpy import ndarray

from metaseed.engine.jit.compiling import kernel
from metaseed.engine.jit.tile import distance


def match_centers(reference: ndarray, centers: ndarray) -> ndarray:
    """The order in which `centers` pair off with `reference`, closest pairs first.

    Centres that two solutions share always pair with each other. An optimal assignment would
    instead shift whole chains of them to make room for one that has moved far.
    """
    k = len(centers)
    sides = np.array([reference, centers], np.float64)
    order = np.empty(k, np.int64)
    _match(sides[0], sides[1], order, np.tile(np.arange(k), (2, 1)), np.empty(2 * k, np.int64))
    return order


@kernel
def _match(
    reference: ndarray, centers: ndarray, order: ndarray, free: ndarray, chain: ndarray
) -> None:
    """Follow nearest neighbours from side to side until two are each other's, and pair those."""
    left, depth = order.shape[0], 0
    while left:
        if not depth:
            chain[0], depth = free[0, 0], 1
        side, tip = (depth - 1) % 2, chain[depth - 1]
        own, others = (reference, centers) if side == 0 else (centers, reference)
        nearest = chain[depth - 2] if depth > 1 else free[1, 0]
        least = distance(own, tip, others, nearest) * (1 - 1e-9)
        for i in range(left):
            gap = distance(own, tip, others, free[1 - side, i])
            if gap < least:
                nearest, least = free[1 - side, i], gap
        if depth == 1 or nearest != chain[depth - 2]:
            chain[depth], depth = nearest, depth + 1
            continue
        pair = (tip, nearest) if side == 0 else (nearest, tip)
        order[pair[0]], depth, left = pair[1], depth - 2, left - 1
        for side in range(2):
            for i in range(left):
                if free[side, i] == pair[side]:
                    free[side, i] = free[side, left]
