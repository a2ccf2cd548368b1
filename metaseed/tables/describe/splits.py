"""Divisions in 2, 3, ... side by side: which segments split into which."""

from itertools import pairwise
from typing import Any

import numpy as np

from metaseed.tables.describe.profiles import Profiles, ProfileSums
from metaseed.tables.prepare.columns import decode
from metaseed.tables.prepare.preparation import Prepared
from metaseed.tables.solutions import SolutionsByK


def describe_levels(
    solutions: SolutionsByK, prepared: Prepared, counts: list[int], chosen: int
) -> list[dict[str, Any]]:
    """Describe each level's segments, and the share of all rows that each takes from each above.

    Segments are numbered by size, as `-k` would; those of the `chosen` level keep their numbers.
    """
    columns, n = prepared.columns, len(solutions.rows)
    values, no_outliers = decode(prepared.observed(solutions.rows), columns), np.zeros(n, bool)
    levels: list[dict[str, Any]] = []
    partitions = []
    for k in counts:
        centers, labels, stability = solutions.solution(k)
        sizes = np.bincount(labels, minlength=k)
        order = np.arange(k) if k == chosen else np.argsort(-sizes, kind="stable")
        labels = order.argsort()[labels]
        sums = ProfileSums(columns, k, decode(centers[order].astype(float), columns))
        profiles = Profiles(sums.add(values, labels, no_outliers))
        segments = [
            {"cluster": c, "share": float(sizes[own] / n), "traits": profiles.own_traits(c)}
            | {"stability": round(float(stability[own]), 3), "sources": []}
            for c, own in enumerate(order)
        ]
        levels.append({"k": k, "clusters": segments})
        partitions.append(labels)
    for level, (coarse, fine), n_coarse in zip(
        levels[1:], pairwise(partitions), counts, strict=False
    ):
        shares = np.bincount(fine * n_coarse + coarse, minlength=level["k"] * n_coarse) / n
        for segment, own in zip(level["clusters"], shares.reshape(-1, n_coarse), strict=True):
            segment["sources"] = own.round(4).tolist()
    return levels
