"""The worst outliers, and the columns that make them so."""

from collections import Counter
from typing import Any

import numpy as np

from metaseed.tables.describe.naming import RowNames
from metaseed.tables.describe.profiles import Profiles, leading_features, plain_value
from metaseed.tables.labelled import LabelledRows
from metaseed.tables.prepare.columns import decode, unskewed
from metaseed.tables.prepare.places import LONGITUDE, longitude_near

_WORST_OUTLIERS = 50
_MOST_EXAMINED = 2_000
_FAR = 3  # standard deviations of a cluster
_LEAST_SPREAD = 0.02  # of a cluster, as a share of the overall one


def worst_outliers(rows: LabelledRows) -> np.ndarray:
    """Return the prepared rows that are the farthest outliers, the worst first."""
    _, outliers, scores = rows.assignment
    flagged = np.flatnonzero(outliers)
    return flagged[np.argsort(-scores[flagged], kind="stable")[:_WORST_OUTLIERS]]


def describe_outliers(
    rows: LabelledRows, profiles: Profiles, names: RowNames
) -> list[dict[str, Any]]:
    """List the worst outliers, each with the features in which it is farthest from its cluster."""
    worst, (labels, _, scores) = worst_outliers(rows), rows.assignment
    table_rows = rows.prepared.table_rows(worst)
    described = []
    for i, row, name, values, distances in zip(
        worst, table_rows, names.of(table_rows), *_distances(rows, profiles, worst), strict=True
    ):
        causes = [
            {
                "feature": j,
                "value": plain_value(column, values[j]),
                "cluster_mean": plain_value(column, profiles.means[labels[i], j]),
            }
            for j in leading_features(distances, max(min(_FAR, distances.max()), 1e-9))
            for column in [profiles.columns[profiles.owners[j]]]
        ]
        described.append(
            {"row": int(row) + 1, "name": name, "cluster": int(labels[i])}
            | {"score": float(scores[i]), "causes": causes}
        )
    return described


def leading_causes(rows: LabelledRows, profiles: Profiles) -> list[dict[str, Any]]:
    """Return the columns in which outliers are most often farthest out, each with its share."""
    flagged = np.flatnonzero(rows.assignment[1])
    flagged = flagged[:: 1 + len(flagged) // _MOST_EXAMINED]
    owners = profiles.owners[_distances(rows, profiles, flagged)[1].argmax(axis=1)]
    return [
        {"name": profiles.columns[j].title, "share": count / len(flagged)}
        for j, count in Counter(sorted(owners.tolist())).most_common(3)
    ]


def _distances(
    rows: LabelledRows, profiles: Profiles, chosen: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The rows' values in the profiles' features, and their distances from their clusters'."""
    columns, owners, labels = profiles.columns, profiles.owners, rows.assignment[0][chosen]
    decoded = decode(rows.prepared.observed(chosen), columns)
    values, scaled = decoded[:, owners], unskewed(decoded, columns)[:, owners]
    means, spreads = np.where(
        np.isnan(profiles.log_moments), [profiles.means, profiles.spreads], profiles.log_moments
    )
    for j, column in enumerate(columns):
        own = owners == j
        if column.levels:  # only the value that a row has can be unusual
            values[:, own] = values[:, own] == np.arange(column.width)
            scaled[:, own] = np.where(values[:, own], 1, np.nan)
            spreads[:, own] = np.sqrt(means[:, own] * (1 - means[:, own]))
        elif column.kind == LONGITUDE:
            scaled[:, own] = longitude_near(scaled[:, own], means[labels][:, own])
    spreads = np.fmax(spreads[labels], _LEAST_SPREAD * np.where(spreads[-1] > 0, spreads[-1], 1))
    return values, np.nan_to_num(np.abs(scaled - means[labels]) / spreads)
