"""Limits on the sizes of a table's clusters, and the column that weighs its rows."""

import math
import warnings
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from metaseed.tables.dictionary.plan import one_column
from metaseed.tables.fitting import GIVEN, Fitter, Segments
from metaseed.tables.infer.placeholders import are_among, find_placeholders
from metaseed.tables.prepare.preparation import Prepared
from metaseed.tables.read.table import Table

SUGGESTED = "suggested"  # the basis of a k that was sought without the limits


@dataclass(frozen=True)
class Sizing:
    """As in `KMeans`. With a `weight` column, sizes are its sums."""

    size_min: Any = None
    size_max: Any = None
    equal_sizes: bool = False
    weight: str | None = None

    def __bool__(self) -> bool:
        return bool(self.limits) or self.weight is not None

    @property
    def limits(self) -> dict[str, Any]:
        """The estimator's arguments that are not at their defaults."""
        given = {"size_min": self.size_min, "size_max": self.size_max}
        given["equal_sizes"] = self.equal_sizes or None
        return {name: value for name, value in given.items() if value is not None}

    def after(self, earlier: "Sizing") -> "Sizing":
        """For a refit: new limits take the place of all earlier ones."""
        return replace(self if self.limits else earlier, weight=self.weight or earlier.weight)

    def matched_to(self, table: Table) -> "Sizing":
        """With the table's own spelling of the column."""
        if self.weight is None:
            return self
        return replace(self, weight=one_column(table, self.weight, "--weight"))

    def weights(
        self, table: Table, prepared: Prepared, seek_placeholders: bool
    ) -> np.ndarray | None:
        """One for each row of the matrix. A guess for a blank cell could break a limit unseen."""
        if (name := self.weight) is None:
            return None
        table.check_decimal_mark(name)
        weights = np.concatenate(
            [table.numbers(block[name].to_frame())[:, 0] for block in table.blocks()]
        )
        rows = prepared.table_rows(np.arange(len(prepared.matrix)))
        weights = weights[rows]
        unusable = ~((weights >= 0) & (weights < np.inf))
        if seek_placeholders:
            unusable |= are_among(
                weights, find_placeholders(name, weights, table.notations.get(name))
            )
        if unusable.any():
            others = f" and {unusable.sum() - 1:,} more" * bool(unusable.sum() > 1)
            raise ValueError(
                f"Column {name!r} must weigh every row with a number from 0 up, but line "
                f"{table.lines(rows[unusable][:1])[0]:,}{others} of {table.origin.name} has none."
            )
        if not weights.any():
            raise ValueError(f"Column {name!r} is 0 in every row, so it cannot weigh them.")
        return weights

    def plain(self) -> dict[str, Any]:
        """As JSON values, in which no limit is null."""
        return {name: _plain(value) for name, value in asdict(self).items()}


def _plain(value: Any) -> Any:
    if np.ndim(value):
        return [_plain(each) for each in value]
    value = value.item() if isinstance(value, np.generic) else value
    return None if value == math.inf else value


def sized_segments(
    free: Fitter,
    sizing: Sizing,
    weights: np.ndarray | None,
    n_clusters: Any,
    earlier_centers: np.ndarray | None,
) -> Segments:
    """The segments within the limits. An open k is the one that suits the rows without them."""
    fitter = free.under(sizing.limits, weights)
    if earlier_centers is not None:
        segments = fitter.refitted(earlier_centers)
    elif isinstance(n_clusters, str | range):
        segments = replace(
            fitter.segments(_count(free, sizing, weights, n_clusters)), basis=SUGGESTED
        )
    else:
        segments = replace(fitter.segments(n_clusters), basis=GIVEN)
    segments.limits = _described(free.matrix, segments.estimator, sizing, weights)
    return segments


def _count(free: Fitter, sizing: Sizing, weights: np.ndarray | None, asked: str | range) -> int:
    from metaseed.cluster.limits import Constraints
    from metaseed.engine.geometry.limited import Limited
    from metaseed.engine.rows.dense import Rows

    constraints, rows = Constraints(**sizing.limits), Limited().view(Rows(free.matrix, weights))
    if isinstance(asked, range):
        asked = constraints.possible(asked if asked.step > 0 else asked[::-1], rows, widen=False)
        if len(asked) == 1:
            return asked[0]
    with warnings.catch_warnings(action="ignore"):  # of a fit that is not the result
        k = int(free.segments(asked).estimator.n_clusters_)
    return constraints.possible(range(k, k + 1), rows, widen=True)[0]


def _described(
    matrix: np.ndarray, estimator: Any, sizing: Sizing, weights: np.ndarray | None
) -> Mapping[str, Any]:
    """Each cluster's load and limits, and the SSE of the same rows without limits."""
    from metaseed import KMeans

    k, labels = int(estimator.n_clusters_), estimator.labels_
    counted = labels >= 0
    loads = np.bincount(labels[counted], None if weights is None else weights[counted], k)
    lower = upper = [None] * k
    sse = free_sse = float(estimator.inertia_)
    if sizing.limits:
        lower, upper = (
            np.broadcast_to(np.array(_plain(x), object), k).tolist()
            for x in (sizing.size_min, sizing.size_max)
        )
        if sizing.equal_sizes:
            lower, upper = (limit.tolist() for limit in estimator.model_.geometry.limits)
        inliers = ~getattr(estimator, "outliers_", np.zeros(len(labels), bool))
        kept = ("optimizer", "effort", "time_limit", "metric", "missing", "fixed_centers", "n_jobs")
        settings = {name: getattr(estimator, name) for name in kept}
        free = KMeans(k, init=estimator.cluster_centers_, random_state=0, **settings)
        with warnings.catch_warnings(action="ignore"):
            free.fit(matrix, sample_weight=inliers if weights is None else inliers * weights)
        free_sse = min(float(free.inertia_), sse)
    return sizing.plain() | {
        "loads": loads.tolist(),
        "lower": lower,
        "upper": upper,
        "sse_without_limits": free_sse if sizing.limits else None,
        "cost": sse / free_sse - 1 if sizing.limits and free_sse else None,
    }
