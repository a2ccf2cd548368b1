"""The stream for batches with missing cells. Its clusters stand for the earlier rows."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy import ndarray
from scipy.optimize import linear_sum_assignment

from metaseed._random import as_generator
from metaseed.cluster.fit.budget import Budget
from metaseed.cluster.fit.plans.by_geometry import ObservedPlan
from metaseed.cluster.streaming import Stream, improved
from metaseed.engine.geometry.observed import Observed
from metaseed.engine.kernels.observed import COUNT, MASS, OFFSETS
from metaseed.engine.lloyd.loop import Solution
from metaseed.engine.reduce.coreset import gappy_coreset
from metaseed.engine.reduce.micro_clusters import MicroClusters
from metaseed.engine.refine.observed import ObservedRefiner
from metaseed.engine.rows import gappy
from metaseed.engine.rows.dense import Rows

_PASSES_A_ROUND = 15  # of a search over the clusters and the batch
_KNOWN = 0.1  # of a cluster's weight must lie behind a cell, for a search to go by it


def add_observed(
    stream: Stream,
    rows: Rows,
    centers: ndarray,
    geometry: Observed,
    optimizer: Any,
    budget: Budget,
    random_state: Any,
) -> tuple[Stream, Solution, Observed]:
    """As `Stream.add`, with the geometry that holds the weight behind each cell afterwards."""
    rng = as_generator(random_state if stream.seed is None else stream.seed)
    means, (k, d) = stream.means, centers.shape
    known = stream.mass[:, None].repeat(d, 1) if geometry.cell_mass is None else geometry.cell_mass
    targets, owners, batch = centers.astype(float), np.arange(k), gappy.partition(rows, centers)
    searched = optimizer is not None and batch.totals.mass.any() and stream.is_due(batch.totals)
    if searched:
        earlier = np.where(known >= _KNOWN * known.max(axis=1, keepdims=True), means, np.nan)
        clusters = Rows(earlier, stream.mass, 1)
        targets = _searched(clusters, means, rows, optimizer, budget.share(0.8), rng)
        owners, batch = gappy.nearest(Rows(earlier), targets), gappy.partition(rows, targets)

    table, offsets = np.zeros((k, 3, d + 1)), means - targets[owners]
    table[:, OFFSETS] = np.column_stack(
        [known * offsets, stream.errors + (known * offsets**2).sum(axis=1)]
    )
    table[:, MASS] = table[:, COUNT] = np.column_stack([known, stream.mass])
    np.add.at(batch.table, owners, table)
    (_, mass, errors), known = batch.totals, batch.cell_mass
    means = batch.means(targets, np.where(mass[:, None] > 0, batch.pooled_means(targets), targets))
    errors = np.maximum(errors - (known * (means - targets) ** 2).sum(axis=1), 0)

    pieces, seed = MicroClusters.whole(means, mass, errors), int(rng.integers(2**63))
    stream = replace(stream, means=means, mass=mass, pieces=pieces, seed=seed)
    if searched:
        stream = replace(stream, searched_mass=mass.sum(), usual_cost=errors.sum() / mass.sum())
    centers = means.astype(centers.dtype)
    labels, errors = geometry.nearest(rows, centers), gappy.partition(rows, centers).totals.errors
    return stream, Solution(centers, labels, errors, mass, 1, True), Observed(known)


def _searched(
    clusters: Rows,
    centers: ndarray,
    rows: Rows,
    optimizer: Any,
    budget: Budget,
    rng: np.random.Generator,
) -> ndarray:
    """Better centres for the clusters and the batch together, numbered as `centers` are."""
    k = len(centers)
    parts = (
        clusters.draw(k, rng)[0],
        gappy_coreset(rows, ObservedPlan(rows, k, Observed(), budget).size, rng),
    )
    weights = [np.ones(part.n_rows) if part.weights is None else part.weights for part in parts]
    both = Rows(np.vstack([part.values() for part in parts]), np.concatenate(weights), rows.threads)
    refiner = ObservedRefiner(both)
    # The old centres cannot show groups that differ only in columns which come now.
    starts = np.array([centers, refiner.seed(k, 1, rng, deadline=budget.deadline).centers[0]])
    best = improved(refiner, starts, _PASSES_A_ROUND, optimizer, budget, rng)
    # Centres are matched over the cells that the old ones have.
    return best[linear_sum_assignment(gappy.distances(clusters, best) ** 2)[1]]
