"""Iterated local search (Lourenço, Martin and Stützle 2003): perturb, descend, accept or revert.

Each geometry supplies its `Moves`. The loop is plain Python that numba can compile too, so it
serves both moves that are methods of a class and moves that are a module of kernels.
"""

from typing import Any, Protocol

import numpy as np


class Moves(Protocol):
    """The local search of one candidate, which holds a current solution and a saved one."""

    def descend(self, target: float) -> None:
        """Go to a local optimum, or give up once an SSE of `target` is out of reach."""

    def polish(self, target: float) -> float:
        """Go on by a costlier method, such as Hartigan's; return the SSE that it gains.

        Like `descend`, it may give up on `target`.
        """

    def perturb(self, count: int) -> bool:
        """Relocate up to `count` centres of the solution just saved or restored, if any can be."""

    def save(self) -> None: ...

    def restore(self) -> None: ...

    def sse(self) -> float: ...

    def work(self) -> float:
        """Done so far, in rough nanoseconds of one core."""

    def is_stopped(self) -> bool:
        """Whether time has run out, or Ctrl-C was pressed."""


def iterated_local_search(
    moves: Any, search: Any, most_relocated: int, patience: int, tol: float, budget: float
) -> None:
    """Leave `search` at the best solution found. `moves` is its class, or a module like one.

    Each perturbation that gains less than the share `tol` relocates one centre fewer than the last.
    The search ends after more than `patience` such failures with one centre, or `budget` work.
    """
    best, polishing_gain, failures = np.inf, 0.0, 0
    while True:
        # The first polish shows how far above the best a descent may end and still be worth one.
        moves.descend(search, best + polishing_gain)
        if moves.sse(search) < best + polishing_gain:
            gain = moves.polish(search, best)
            if best == np.inf:
                polishing_gain = gain
        sse, stopped = moves.sse(search), moves.is_stopped(search)
        failures += not sse < best * (1 - tol)
        if best == np.inf or (sse < best and not stopped):  # one cut short may have surplus centres
            best = sse
            moves.save(search)
        else:
            moves.restore(search)
        if stopped or failures >= patience + most_relocated or moves.work(search) >= budget:
            return
        if not (most_relocated and moves.perturb(search, max(1, most_relocated - failures))):
            return
