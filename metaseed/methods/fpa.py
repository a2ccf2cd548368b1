"""FPA-Kmeans, the GFPA-Kmeans paper's baseline without noise or outlier steps (its eqs. 1–3).

X.-S. Yang, "Flower pollination algorithm for global optimization", UCNC 2012, 240–249.
"""

from typing import Any

from metaseed.methods.swarm import SwarmKMeans
from metaseed.optimize import Optimizer
from metaseed_plugins import FPA

# The paper prints only p. The step's scale γ and sign, and clipping, are read from Yang's program.
PRINTED: dict[str, Any] = {"p": 0.8, "gamma": 0.01, "toward_best": False, "redraw": 0}


class FPAKMeans(SwarmKMeans):
    """Flower pollination searches the SSE from random rows, and K-means finishes.

    Parameters
    ----------
    n_clusters : int
    pop_size, n_generations : int
        The number of flowers, and of generations.
    max_iter, random_state, n_jobs
        As in `KMeans`.
    """

    def _optimizer(self) -> Optimizer:
        return FPA(pop_size=self.pop_size, **PRINTED)
