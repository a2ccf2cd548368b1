"""Hartigan's criterion for moving a single point (Hartigan 1975; Hartigan and Wong 1979).

Unlike Lloyd's assignment, it allows for the shift of both means, so it escapes some of Lloyd's
fixed points. A point moves if joining another cluster adds less to the SSE than leaving saves.
"""

from typing import Any

from metaseed.engine.jit.compiling import inline

_ROUNDING = 1e-6  # a smaller relative gain could move a point back and forth for ever


@inline
def corrected_cost(squared_distance: Any, cluster_weight: Any, weight: Any) -> Any:
    """The SSE that a point adds to a cluster, per unit of its `weight`; of scalars or vectors.

    With a negative `weight`, it is the SSE that the point saves by leaving.
    """
    return squared_distance * cluster_weight / (cluster_weight + weight)


@inline
def is_gain(added: float, saved: float) -> bool:
    return added < saved * (1 - _ROUNDING)
