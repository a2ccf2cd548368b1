"""DCK-means, a baseline of the density-weight paper (its reference 11: Zhang et al., 2018).

The steps are those of its abstract. Euclidean distance, and computing weights once, are inferred.
"""

from typing import Any, ClassVar

import numpy as np

from metaseed.engine.rows.dense import Rows
from metaseed.methods import peaks
from metaseed.methods.base import Partition, Predictor


class DCKMeans(Predictor):
    """K-means from density canopies, which also fix k: seeds are chosen by their weight alone.

    Above 5,000 rows the seeds come from a random 5,000.

    Parameters
    ----------
    n_clusters : "auto" or int
        A number keeps the first seeds, or adds farthest rows where there are too few.
    max_iter, random_state, n_jobs
        As in `KMeans`.
    """

    finds_k = True
    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **Predictor._parameter_constraints,
        "n_clusters": peaks.COUNT_OR_AUTO,
    }

    def __init__(
        self,
        n_clusters: int | str = "auto",
        *,
        max_iter: int = 300,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        super().__init__(n_clusters, max_iter=max_iter, random_state=random_state, n_jobs=n_jobs)

    def _cluster(self, rows: Rows, rng: np.random.Generator) -> Partition:
        pool = peaks.seed_pool(rows.n_rows, self.n_clusters, rng)
        distances = peaks.all_distances(rows.X[pool], None, rows.threads)
        seeds = peaks.peak_seeds(distances, self.n_clusters, rows.threads, by_distance=False)
        self.seed_rows_ = pool[seeds]
        return Partition.of(self._finish(rows, rows.X[self.seed_rows_]))
