"""ZK-means, a baseline of the density-weight paper (its reference 9: Zhu et al.).

That paper says only that the seeds are dense rows. The rest is inferred.
"""

import numpy as np

from metaseed.engine.rows.dense import Rows
from metaseed.methods import peaks
from metaseed.methods.base import Partition, Predictor


class ZKMeans(Predictor):
    """K-means from dense rows: the densest row left is a seed, and its neighbours are removed.

    The neighbourhood's radius is the mean distance among the rows left. If they run out, farthest
    rows are added. Above 5,000 rows the seeds come from a random 5,000.

    Parameters
    ----------
    n_clusters : int
    max_iter, random_state, n_jobs
        As in `KMeans`.
    """

    def _cluster(self, rows: Rows, rng: np.random.Generator) -> Partition:
        pool = peaks.seed_pool(rows.n_rows, self.n_clusters, rng)
        distances = among_left = peaks.all_distances(rows.X[pool], None, rows.threads)
        left, seeds = np.arange(len(pool)), list[int]()
        while len(left) and len(seeds) < self.n_clusters:
            radius, density = peaks.densities(among_left)
            seeds.append(int(left[density.argmax()]))
            left = left[peaks.outside(distances[seeds[-1], left], radius)]
            among_left = distances[np.ix_(left, left)]
        self.seed_rows_ = pool[peaks.with_farthest(distances, seeds, self.n_clusters)]
        return Partition.of(self._finish(rows, rows.X[self.seed_rows_]))
