"""K-means solutions for every k up to a maximum, each warm-started from its neighbour's.

A forward pass adds one centre at a time, as global K-means does (Likas, Vlassis and Verbeek 2003),
but by splitting a cluster. A backward pass tries Ward's merges (Ward 1963) of the finer solutions.
"""

from functools import partial
from typing import NamedTuple, Self

import numpy as np
from numpy import ndarray
from scipy.spatial.distance import cdist

from metaseed.cluster.fit.budget import Budget
from metaseed.cluster.quick_fit import QUICK_PASSES
from metaseed.engine.reduce.sample import PROJECTED_FEATURES, Sample
from metaseed.engine.reduce.summary import Summary
from metaseed.engine.refine.tiles.refiner import TileRefiner

_EXTREME = 1e9  # times a typical distance: values beyond go on a log scale
_RESOLUTION = 1e-10  # times a typical distance: nearer points are equal
_LEAST_GAIN = 1e-4  # the share of the SSE by which a merged solution must be better
_RELOCATED = 3  # centres at a time; a warm start has few that are misplaced


class SolutionPath(NamedTuple):
    """`centers` and `sse` are indexed by k. They concern `sample`."""

    sample: Sample
    centers: list[ndarray]
    sse: ndarray

    @classmethod
    def of(cls, sample: Sample, max_k: int, rng: np.random.Generator, budget: Budget) -> Self:
        """Up to `max_k`, or as far as the time goes."""
        middle = sample.middle()
        radii = np.linalg.norm(sample.points - middle, axis=1)
        radii = radii[radii > 1e-14 * np.abs(middle).max()]  # nearer ones differ by rounding
        typical = float(np.quantile(radii, 0.25)) if len(radii) else 1.0
        sample = sample._replace(points=_compressed(sample.points - middle, _EXTREME * typical))
        points, weights = sample.points, sample.weights
        refiner = TileRefiner(Summary(points, weights, 0.0), 1)
        refine = partial(refiner.refine, most_relocated=_RELOCATED, deadline=budget.deadline)

        def solve(start: ndarray, k: int) -> tuple[ndarray, float]:
            max_work = QUICK_PASSES * refiner.pass_work(k)
            refined = refine(start[None], rng, k=k, budget=max_work)
            return refined.centers[0], float(refined.sse[0])

        mean = np.average(points, 0, weights)
        total = weights @ ((points - mean) ** 2).sum(axis=1)
        rounding = weights.sum() * (_RESOLUTION * typical) ** 2
        centers, sse = [mean[None]] * 2, [total] * 2
        for k in range(2, max_k + 1):
            if sse[-1] <= rounding:  # every distinct row has its centre
                found, error = np.vstack([centers[-1], mean]), sse[-1]
            elif k > 3 and not budget.seconds_left:
                break
            else:
                found, error = solve(centers[-1], k)
            centers.append(found)
            sse.append(min(error, sse[-1]))

        # A small group that got a centre late may deserve one earlier. Merging starts from each of
        # the next two solutions, since two merges can lead out of a local optimum where one cannot.
        merged: list[_Partition] = []
        for k in range(len(sse) - 2, 1, -1):
            if not budget.seconds_left:
                break
            sizes = np.bincount(sample.nearest(centers[k + 1]), weights, k + 1)
            finer = _Partition(centers[k + 1], sizes, sse[k + 1])
            merged = [partition.merged() for partition in (finer, *merged[:1])]
            best = min(merged, key=lambda partition: partition.sse)
            if best.sse < sse[k] * (1 - _LEAST_GAIN):
                centers[k], sse[k] = solve(best.centers, k)
        return cls(sample, centers, np.maximum(sse, min(rounding, total)))


class _Partition(NamedTuple):
    centers: ndarray
    weights: ndarray  # of the clusters
    sse: float

    def merged(self) -> "_Partition":
        """With one cluster fewer, by the merge that adds least to the SSE."""
        centers, total = self.centers.copy(), self.weights.sum()
        shares = np.maximum(self.weights / total, 1e-100)
        costs = cdist(centers, centers, "sqeuclidean") / np.add.outer(1 / shares, 1 / shares)
        np.fill_diagonal(costs, np.inf)
        a, b = np.unravel_index(costs.argmin(), costs.shape)
        shares[a] += shares[b]
        centers[a] += (centers[b] - centers[a]) * (shares[b] / shares[a])
        kept = np.arange(len(shares)) != b
        return _Partition(centers[kept], shares[kept] * total, self.sse + costs[a, b] * total)


def seconds_per_row(max_k: int, n_features: int) -> float:
    """A rough cost of a solution path, by which its sample is fitted to a time limit."""
    return 3e-9 * max_k * (150 + max_k * (2 + min(n_features, PROJECTED_FEATURES) / 2))


def _compressed(offsets: ndarray, limit: float) -> ndarray:
    """Values beyond `limit` on a log scale: the rounding of their mean would outweigh any group."""
    ratios = np.abs(offsets) / limit
    if ratios.max() <= 1:
        return offsets
    return np.where(ratios > 1, np.sign(offsets) * limit * (1 + np.log(ratios.clip(1))), offsets)
