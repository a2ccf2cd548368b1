"""What the clusters are like, in the table's own units."""

import datetime
from typing import Any

import numpy as np
from scipy.sparse import csc_array

from metaseed.tables.labelled import LabelledRows
from metaseed.tables.prepare.columns import encode, feature_owners

_TRAITS, _LEAST_TRAIT = 3, 0.3  # how many a cluster gets, and from how many standard deviations


class Profiles:
    """Each cluster's mean and spread in each feature, without outliers and filled-in cells."""

    def __init__(self, rows: LabelledRows) -> None:
        self.columns = rows.prepared.columns
        self.owners = feature_owners(self.columns)
        k, (labels, outliers, _) = rows.n_clusters, rows.assignment
        origin = np.array(rows.prepared.matrix[0], float)  # sums about it keep their digits
        count, total, squares = np.zeros((3, k, len(self.owners)))
        self.n_outliers = np.zeros(k, int)
        skewed = [j for j, owner in enumerate(self.owners) if self.columns[owner].knee]
        amounts = np.zeros((k, len(self.owners)))  # sums in the table's units, of skewed features
        for block in rows.prepared.slices():
            features = rows.prepared.observed(block) - origin
            n = len(features)
            members = csc_array((1.0 - outliers[block], labels[block], np.arange(n + 1)), (k, n))
            for j in skewed:
                amounts[:, j] += members @ np.nan_to_num(self._value(j, features[:, j] + origin[j]))
            known = ~np.isnan(features)
            features[~known] = 0
            count += members.sum(axis=1)[:, None] if known.all() else members @ known
            total += members @ features
            squares += members @ (features * features)
            self.n_outliers += np.bincount(labels[block][outliers[block]], minlength=k)
        self.means, self.spreads = _moments(count, total, squares, origin)
        # The features of the plain means, which are the ones shown; the last row is for all rows.
        with np.errstate(invalid="ignore"):
            counts = np.vstack([count, count.sum(axis=0)])
            self.shown = origin + np.vstack([total, total.sum(axis=0)]) / counts
            plain = np.vstack([amounts, amounts.sum(axis=0)]) / counts
        self.shown[:, skewed] = encode(
            plain[:, skewed], [self.columns[self.owners[j]] for j in skewed]
        )
        count, total, squares = (part.sum(axis=0) for part in (count, total, squares))
        self.overall, self.overall_spread = _moments(count, total, squares, origin)
        self.overall_spread[~(self.overall_spread > 0)] = 1
        self.contrasts = np.nan_to_num((self.means - self.overall) / self.overall_spread)

    def features(self) -> list[dict[str, Any]]:
        """Name each feature, and give its mean over all clusters. A category's are shares."""
        described: list[dict[str, Any]] = []
        for column in self.columns:
            names = [f"{column.name} = {level}" for level in column.levels] or [column.name]
            unit = "%" if column.kind == "category" else column.unit
            described += [{"name": name, "unit": unit} for name in names]
        return [
            feature | {"mean": self.original(j, self.shown[-1, j])}
            for j, feature in enumerate(described)
        ]

    def clusters(self, sizes: np.ndarray) -> list[dict[str, Any]]:
        """Give each cluster's means, their distance from the overall ones, and what stands out."""
        return [
            {
                "cluster": c,
                "size": int(sizes[c]),
                "n_outliers": int(self.n_outliers[c]),
                "means": [self.original(j, mean) for j, mean in enumerate(self.shown[c].tolist())],
                "contrasts": contrasts.round(2).tolist(),
                "shades": np.digitize(np.abs(contrasts), [_LEAST_TRAIT, 1]).tolist(),
                "stands_out": leading_features(np.abs(contrasts), _LEAST_TRAIT),
            }
            for c, contrasts in enumerate(self.contrasts)
        ]

    def telling_features(self) -> list[int]:
        """Return the few features in which the clusters differ most."""
        spans = np.ptp(self.contrasts, axis=0)
        return leading_features(spans, spans.max() / 2)

    def original(self, feature: int, value: float) -> float | str | None:
        """Undo the scaling of one value; a date becomes its ISO text."""
        column = self.columns[self.owners[feature]]
        value = float(self._value(feature, float(value)))
        if value != value:
            return None
        if column.kind == "date":
            day = datetime.date(1970, 1, 1).toordinal() + round(value)
            return datetime.date.fromordinal(min(max(day, 1), 3_652_059)).isoformat()
        rounding = 1e-6 * abs(column.center) * (column.knee or 1)  # of the scaling
        return 0.0 if abs(value) < rounding else value

    def _value(self, feature: int, scaled: Any) -> Any:
        column = self.columns[self.owners[feature]]
        value = scaled * column.scale + column.center
        return column.knee * np.sinh(value) if column.knee else value


def _moments(
    count: np.ndarray, total: np.ndarray, squares: np.ndarray, origin: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    with np.errstate(invalid="ignore", divide="ignore"):
        mean = total / count
        return origin + mean, np.sqrt(np.maximum(squares / count - mean**2, 0))


def leading_features(values: np.ndarray, least: float) -> list[int]:
    """Return the positions of the few largest values that reach `least`."""
    return [int(j) for j in np.argsort(-values, kind="stable")[:_TRAITS] if values[j] >= least]
