"""The state of the min-cost flow solver in `transport`."""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from metaseed.engine.jit.simd.intrinsics import aligned_zeros, lane_count
from metaseed.engine.limits.arcs import Allocation, Arcs
from metaseed.engine.limits.costs import AT_ONCE, padded

# The rows of `Flow.nodes`: the dual variable; the limits on the flow to the sink, and that flow;
# the node's excess; its threshold in `pricing`, and whether it is priced; its number of rows.
DUAL, LOWER, UPPER, OUTFLOW, EXCESS, THRESHOLD, PRICED, COUNT = range(8)
# Dijkstra's labels. The last two are infinite for a node whose distance is final.
DISTANCE, PARENT, OPEN_DISTANCE, OPEN_DUAL = range(8, 12)
WORK, TOLERANCE, NEXT_SOURCE, PATHS_LEFT, MOVED = range(5)  # the entries of `Flow.counters`


class Flow(NamedTuple):
    """A pseudoflow: optimal for its dual variables, but not yet within the limits."""

    nodes: ndarray  # (12, padded)
    allocation: Allocation
    arcs: Arcs
    # (n,): of the runner-up centre, at the first dual variables. For a row that has moved, -1 minus
    # its index in `moved`.
    reduced_costs: ndarray
    starts: ndarray  # (k + 1,): of each cluster in the next two
    first_rows: ndarray  # (n,): the rows, by the cluster that they began in
    first_reduced_costs: ndarray
    moved: ndarray  # (2, n and a vector): the rows that have moved, and their labels now
    costs: ndarray  # (4, padded)
    members: ndarray  # (n + room for parts,)
    counters: ndarray

    @classmethod
    def of(cls, n_rows: int, lower: ndarray, upper: ndarray) -> "Flow":
        k = len(lower)
        nodes, room = aligned_zeros((OPEN_DUAL + 1, padded(k)), np.float64), 8 * k + 8
        nodes[LOWER, :k], nodes[UPPER, :k] = lower, upper
        parts = np.empty((3, room), np.int32), np.empty(room), np.zeros(1, np.int64)
        return cls(
            nodes,
            Allocation(np.empty(n_rows, np.int32), *parts),
            Arcs.of(n_rows, k),
            reduced_costs=np.empty(n_rows),
            starts=np.empty(k + 1, np.int64),
            first_rows=np.empty(n_rows, np.int32),
            first_reduced_costs=np.empty(n_rows),
            moved=np.zeros((2, n_rows + lane_count(np.int32)), np.int32),
            costs=aligned_zeros((AT_ONCE, padded(k)), np.float64),
            members=np.empty(n_rows + room, np.int32),
            counters=np.zeros(MOVED + 1),
        )

    @staticmethod
    def needed_bytes(n_rows: int, k: int) -> int:
        return 36 * n_rows + Arcs.needed_bytes(n_rows, k)
