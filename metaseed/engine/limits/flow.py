"""The arrays in which a transport is worked out."""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from metaseed.engine.jit.simd.intrinsics import aligned_zeros, lane_count
from metaseed.engine.limits.borders import Borders, Shares
from metaseed.engine.limits.costs import AT_ONCE, padded

# The rows of `Flow.nodes`.
PRICE, LOWER, UPPER, QUOTA, EXCESS, REACH, LISTED, COUNT = range(8)
DISTANCE, PARENT, OPEN_DISTANCE, OPEN_PRICE = range(8, 12)  # infinite once a node is closed
WORK, CRUMB, TURN, MOVED = range(4)  # the entries of `Flow.account`


class Flow(NamedTuple):
    """An assignment on its way to the limits. The tariff keeps the prices that it began with."""

    nodes: ndarray  # (12, padded)
    shares: Shares
    borders: Borders
    margins: (
        ndarray  # (n,): at the tariff's prices; once a row has moved, -1 - its place in `moved`
    )
    starts: ndarray  # (k + 1,): of each cluster in the next two
    first_rows: ndarray  # (n,): the rows, by the cluster that they began in
    first_margins: ndarray
    moved: ndarray  # (2, n and a vector): the rows that have moved, and their labels now
    costs: ndarray  # (4, padded)
    members: ndarray  # (n + 4,)
    account: ndarray

    @classmethod
    def of(cls, n_rows: int, lower: ndarray, upper: ndarray) -> "Flow":
        k = len(lower)
        nodes, room = aligned_zeros((OPEN_PRICE + 1, padded(k)), np.float64), 8 * k + 8
        nodes[LOWER, :k], nodes[UPPER, :k] = lower, upper
        parts = np.empty((2, room), np.int32), np.empty(room), np.zeros(1, np.int64)
        return cls(
            nodes,
            Shares(np.empty(n_rows, np.int32), *parts),
            Borders.of(n_rows, k),
            margins=np.empty(n_rows),
            starts=np.empty(k + 1, np.int64),
            first_rows=np.empty(n_rows, np.int32),
            first_margins=np.empty(n_rows),
            moved=np.zeros((2, n_rows + lane_count(np.int32)), np.int32),
            costs=aligned_zeros((AT_ONCE, padded(k)), np.float64),
            members=np.empty(n_rows + room, np.int32),
            account=np.zeros(MOVED + 1),
        )

    @staticmethod
    def needed_bytes(n_rows: int, k: int) -> int:
        return 36 * n_rows + Borders.needed_bytes(n_rows, k)
