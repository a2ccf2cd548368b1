"""Improved PSO-Kmeans, a baseline of the GFPA-Kmeans paper.

X. Xie and T. Li, "An optimized K-means clustering algorithm based on improved particle swarm
optimization", Computer Technology and Development 24(2), 2014, 34–38. We know it only as that
paper describes it: inertia and flight time vary. The constants are inferred.
"""

from metaseed.methods.swarm import PopulationProblem, SwarmKMeans
from metaseed.optimize import Optimizer
from metaseed_plugins import PSO

_CONVERGED = 0.001  # deviation of the swarm's fitness, as a share of its mean


class PSOKMeans(SwarmKMeans):
    """A particle swarm searches the SSE until it converges, and K-means finishes.

    Parameters
    ----------
    n_clusters : int
    pop_size, n_generations : int
        Particles, and the most generations.
    max_iter, random_state, n_jobs
        As in `KMeans`.
    """

    def _optimizer(self) -> Optimizer:
        return PSO(
            pop_size=self.pop_size,
            inertia=(0.9, 0.4),
            cognitive=2,
            social=2,
            max_speed=0.2,
            flight_time=(1.5, 0.15),
            redraw=0,
        )

    def _is_over(self, problem: PopulationProblem) -> bool:
        fitness = problem.fitness / (problem.fitness.max() or 1)
        return super()._is_over(problem) or fitness.std() < _CONVERGED * fitness.mean()
