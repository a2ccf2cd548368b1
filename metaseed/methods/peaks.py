"""Seeds at density peaks, as the density-weight paper (eqs. 4–9) and its baselines choose them."""

from numbers import Integral
from typing import Any

import numpy as np
from numpy import ndarray

from metaseed._sklearn import StrOptions
from metaseed.methods.base import COUNT, sample_of
from metaseed.methods.distances import Targets, Weights, blas_limit, spans

EXACT_UP_TO = 5_000  # rows; beyond, seeds come from a random sample of this many
COUNT_OR_AUTO = [COUNT, StrOptions({"auto"})]
_PRODUCT_ROWS = 512  # in one matrix product, which bounds memory


def seed_pool(n_rows: int, k: Any, rng: np.random.Generator) -> ndarray:
    """The rows from which seeds are chosen."""
    if k != "auto" and k > EXACT_UP_TO:
        raise ValueError(f"Density seeding gives at most {EXACT_UP_TO:,} clusters, not {k:,}.")
    return sample_of(n_rows, EXACT_UP_TO, rng)


def all_distances(X: ndarray, weights: Weights | None, n_threads: int) -> ndarray:
    return Targets(X, weights, n_threads).distances(X)


def densities(distances: ndarray) -> tuple[float, ndarray]:
    """R, the mean distance (eq. 4), and the rows nearer than R to each, itself included (eq. 5)."""
    n = len(distances)
    radius = float(distances.sum() / max(1, n * (n - 1)))
    return radius, np.count_nonzero(distances < radius, axis=1)


def outside(distances: ndarray, radius: float) -> ndarray:
    """Which rows stay candidates, given their distances to a new seed. Its copies never do."""
    return (distances >= radius) & (distances > 0)


def peak_seeds(distances: ndarray, k: Any, n_threads: int, by_distance: bool) -> list[int]:
    """The densest row, then rows of great weight that lie R from all seeds, until none is left.

    With `by_distance`, a weight is multiplied by the distance to the previous seed (eq. 9).
    A whole number `k` keeps the first k seeds, or adds farthest rows.
    """
    radius, density = densities(distances)
    seeds = [int(density.argmax())]
    candidates = np.flatnonzero(outside(distances[seeds[0]], radius))
    with blas_limit(len(distances), n_threads):
        weights = _weights(distances, radius, density, candidates)
    while len(candidates):
        scores = weights * distances[seeds[-1], candidates] if by_distance else weights
        seeds.append(int(candidates[scores.argmax()]))
        stay = outside(distances[seeds[-1], candidates], radius)
        candidates, weights = candidates[stay], weights[stay]
    return with_farthest(distances, seeds, int(k)) if isinstance(k, Integral) else seeds


def with_farthest(distances: ndarray, seeds: list[int], k: int) -> list[int]:
    """The first k seeds, completed by farthest-first traversal if they are too few."""
    seeds = seeds[:k]
    to_nearest_seed = distances[seeds].min(axis=0)
    while len(seeds) < k:
        seeds.append(int(to_nearest_seed.argmax()))
        np.minimum(to_nearest_seed, distances[seeds[-1]], out=to_nearest_seed)
    return seeds


def _weights(distances: ndarray, radius: float, density: ndarray, wanted: ndarray) -> ndarray:
    """W = ρs/a (eq. 8) of the `wanted` rows. Only candidates need it, and it is the cubic part."""
    rho = density[wanted]
    summed, separation = np.empty(len(wanted)), np.empty(len(wanted))
    for start in range(0, len(wanted), _PRODUCT_ROWS):
        # Eq. 6 sums over all pairs of a neighbourhood: a quadratic form in its indicator.
        span = slice(start, start + _PRODUCT_ROWS)
        members = (distances[wanted[span]] < radius).astype(np.float64)
        summed[span] = np.einsum("ij,ij->i", members @ distances, members)
    for span in spans(len(wanted), len(distances)):
        own, denser = distances[wanted[span]], density > rho[span, None]
        # Eq. 7: the nearest denser row is never beyond the farthest row, which stands in for it.
        separation[span] = np.where(denser, own, own.max(axis=1, keepdims=True)).min(axis=1)
    spread = summed / np.maximum(1, rho * (rho - 1))
    return np.divide(rho * separation, spread, out=np.zeros(len(wanted)), where=spread > 0)
