"""A sample of the rows on two axes, for the report's map."""

from typing import Any

import numpy as np

from metaseed.tables.describe.outlier_causes import worst_outliers
from metaseed.tables.describe.profiles import Profiles, leading_features
from metaseed.tables.labelled import LabelledRows

_MAP_ROWS, _MAP_CELLS, _MAP_ROWS_PER_CLUSTER = 3_000, 1_000_000, 20


def map_rows(rows: LabelledRows, profiles: Profiles) -> dict[str, Any]:
    """Place a sample of rows on two axes: the features if there are two, else principal ones."""
    matrix, (labels, outliers, _) = rows.prepared.matrix, rows.assignment
    n, d = matrix.shape
    rng = np.random.default_rng(0)
    drawn = rng.choice(n, min(n, _MAP_ROWS, max(200, _MAP_CELLS // d)), replace=False)
    # A small cluster would be missed by the draw.
    rare = np.flatnonzero(np.bincount(labels[drawn], minlength=rows.n_clusters) < 5)[:100]
    extra = [np.flatnonzero(labels == c)[:_MAP_ROWS_PER_CLUSTER].copy() for c in rare]
    shown = np.unique(np.concatenate([drawn, worst_outliers(rows), *extra]))
    points = np.array(matrix[shown], float)
    names = [feature["name"] for feature in profiles.features()]
    share = 1.0
    if d == 1:
        points = np.column_stack([points, rng.random(len(points))])
        axes = [names[0], "(spread out at random)"]
    elif d == 2:
        axes = names
    else:
        inliers = points if outliers[shown].all() else points[~outliers[shown]]
        centered = inliers - inliers.mean(axis=0)
        # A row of zeros changes nothing, but makes sure of two directions.
        _, lengths, directions = np.linalg.svd(np.vstack([centered, np.zeros(d)]), False)
        lengths, directions = lengths[:2], directions[:2]
        # Each axis points toward more of its leading feature.
        directions *= np.sign(directions[[0, 1], np.abs(directions).argmax(axis=1)])[:, None]
        points = (points - inliers.mean(axis=0)) @ directions.T
        share = float((lengths**2).sum() / ((centered**2).sum() or 1))
        axes = [
            ", ".join(f"{'more' if axis[j] > 0 else 'less'} {names[j]}" for j in leading[:2])
            for axis in directions
            for leading in [leading_features(np.abs(axis), np.abs(axis).max() / 2)]
        ]
    return {
        "points": points,
        "labels": labels[shown],
        "outliers": outliers[shown],
        "axes": axes,
        "share": share,
    }
