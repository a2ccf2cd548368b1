"""The worst outliers, and the columns that make them so."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from metaseed.tables.describe.profiles import Profiles, leading_features
from metaseed.tables.labelled import LabelledRows
from metaseed.tables.prepare import roles

_WORST_OUTLIERS = 50
_NAMING_REASONS = (roles.IDENTIFIER, "text", roles.CODE)


def worst_outliers(rows: LabelledRows) -> np.ndarray:
    """Return the prepared rows that are the farthest outliers, the worst first."""
    _, outliers, scores = rows.assignment
    flagged = np.flatnonzero(outliers)
    return flagged[np.argsort(-scores[flagged], kind="stable")[:_WORST_OUTLIERS]]


def describe_outliers(
    rows: LabelledRows, profiles: Profiles, left_out: Mapping[str, str]
) -> list[dict[str, Any]]:
    """List the worst outliers, each with the features in which it is farthest from its cluster."""
    worst = worst_outliers(rows)
    labels, _, scores = rows.assignment
    table_rows = rows.prepared.table_rows(worst)
    names = _row_names(rows, table_rows, left_out)
    described = []
    for i, row, features in zip(worst, table_rows, rows.prepared.observed(worst), strict=True):
        usual = profiles.means[labels[i]]
        spread = np.fmax(profiles.spreads[labels[i]], 0.02 * profiles.overall_spread)
        distances = np.nan_to_num(np.abs(features - usual) / spread)
        causes = [
            {
                "feature": j,
                "value": profiles.original(j, features[j]),
                "cluster_mean": profiles.original(j, profiles.shown[labels[i], j]),
            }
            for j in leading_features(distances, max(min(3, distances.max()), 1e-9))
        ]
        described.append(
            {"row": int(row) + 1, "name": names.get(row), "cluster": int(labels[i])}
            | {"score": float(scores[i]), "causes": causes}
        )
    return described


def _row_names(rows: LabelledRows, wanted: np.ndarray, left_out: Mapping[str, str]) -> dict:
    """The cells by which a reader finds these rows, from the first column that names rows."""
    column = next((n for why in _NAMING_REASONS for n in left_out if left_out[n] == why), None)
    names, start = {}, 0
    if column is not None and len(wanted):
        for block in rows.table.blocks():
            for row in wanted[(wanted >= start) & (wanted < start + block.height)].tolist():
                cell = block[column][row - start]
                names[row] = None if cell is None else str(cell)
            start += block.height
    return names
