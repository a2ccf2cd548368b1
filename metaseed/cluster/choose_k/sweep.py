"""K-means for every k up to a top, each solved from its neighbour's solution."""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from metaseed.cluster.fit.budget import Budget
from metaseed.cluster.sample import SKETCH_WIDTH, Sample, merge_cheapest, search

_WILD = 1e9  # times a typical distance
_RESOLUTION = 1e-10  # times a typical distance: nearer points are equal


class Sweep(NamedTuple):
    """`centers` and `sse` are indexed by k. They concern `sample`."""

    sample: Sample
    centers: list[ndarray]
    sse: ndarray

    @classmethod
    def of(cls, sample: Sample, top: int, rng: np.random.Generator, budget: Budget) -> "Sweep":
        """Up to `top`, or as far as the time goes."""
        middle = sample.middle()
        radii = np.linalg.norm(sample.points - middle, axis=1)
        radii = radii[radii > 1e-14 * np.abs(middle).max()]  # nearer ones differ by rounding
        typical = float(np.quantile(radii, 0.25)) if len(radii) else 1.0
        sample = sample._replace(points=_tamed(sample.points - middle, _WILD * typical))
        tiles, weights = sample.tiles(), sample.weights
        mean = np.average(sample.points, 0, weights)
        total = weights @ ((sample.points - mean) ** 2).sum(axis=1)
        rounding = weights.sum() * (_RESOLUTION * typical) ** 2
        centers, sse = [mean[None]] * 2, [total] * 2
        for k in range(2, top + 1):
            if sse[-1] <= rounding:  # every distinct row has its centre
                found, error = np.vstack([centers[-1], mean]), sse[-1]
            elif k > 3 and not budget.left:
                break
            else:
                found, error = search(tiles, k, rng, centers[-1], deadline=budget.deadline)
            centers.append(found)
            sse.append(min(error, sse[-1]))
        # And back: a small group that took a spare centre late may deserve one earlier.
        for k in range(len(sse) - 2, 1, -1):
            if not budget.left:
                break
            mass = np.bincount(sample.nearest(centers[k + 1]), weights, k + 1)
            merged, cost = merge_cheapest(centers[k + 1], mass)
            if sse[k + 1] + cost < sse[k] * (1 - 1e-4):
                centers[k], sse[k] = search(tiles, k, rng, merged, deadline=budget.deadline)
        return cls(sample, centers, np.maximum(sse, min(rounding, total)))


def seconds_per_row(top: int, n_features: int) -> float:
    """Roughly, of a sweep."""
    return 3e-9 * top * (150 + top * (2 + min(n_features, SKETCH_WIDTH) / 2))


def _tamed(offsets: ndarray, reach: float) -> ndarray:
    """Wild values go on a log scale: the rounding of their mean would outweigh all groups."""
    times = np.abs(offsets) / reach
    if times.max() <= 1:
        return offsets
    return np.where(times > 1, np.sign(offsets) * reach * (1 + np.log(times.clip(1))), offsets)


def dithered(sample: Sample, few: int, size: int, rng: np.random.Generator) -> Sample:
    """Stepped columns spread over their steps: a gap between two ratings is no valley.

    Repeats then become points of their own, about `size` in all. Not so among more than a `few`
    points that share no values: those were copied, and a copy is no new evidence.
    """
    n, d = sample.points.shape
    gaps = np.diff(np.sort(sample.points.T, axis=1), axis=1)
    levels = 1 + np.count_nonzero(gaps, axis=1)
    if n <= few or ((levels > 1) & (levels <= n / 2)).any():
        sample = sample.repeated(size)
    stepped = (levels > 1) & (levels <= len(sample.points) / 2)
    # One or two yes-or-no columns do divide the rows; more only span the corners of a cube.
    if (levels == 2).sum() < 3:
        stepped &= levels > 2
    steps = np.zeros(d)
    for j in np.flatnonzero(stepped):
        steps[j] = np.quantile(gaps[j, gaps[j] > 0], 0.25, method="lower")
    return sample._replace(points=sample.points + steps * (rng.random(sample.points.shape) - 0.5))
