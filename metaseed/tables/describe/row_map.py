"""A sample of the rows on two axes, for the report's map."""

from typing import Any

import numpy as np

from metaseed.tables.describe.naming import RowNames
from metaseed.tables.describe.outlier_causes import worst_outliers
from metaseed.tables.describe.profiles import leading_features
from metaseed.tables.labelled import LabelledRows
from metaseed.tables.prepare.columns import Column, decode, feature_owners
from metaseed.tables.prepare.places import LATITUDE, LONGITUDE, longitude_near

_MAP_ROWS, _MAP_CELLS, _MAP_ROWS_PER_CLUSTER = 3_000, 1_000_000, 20


def map_rows(
    rows: LabelledRows, sampled: np.ndarray, centers: np.ndarray, names: RowNames
) -> dict[str, Any]:
    """Place some of the `sampled` rows on two axes: the columns if two, else principal ones."""
    columns, (labels, outliers, _) = rows.prepared.columns, rows.assignment
    rng = np.random.default_rng(0)
    size = min(len(sampled), _MAP_ROWS, max(200, _MAP_CELLS // centers.shape[1]))
    drawn = rng.choice(sampled, size, replace=False)
    # A small cluster would be missed by the draw.
    rare = np.flatnonzero(np.bincount(labels[drawn], minlength=rows.n_clusters) < 5)[:100]
    extra = [np.flatnonzero(labels == c)[:_MAP_ROWS_PER_CLUSTER].copy() for c in rare]
    shown = np.unique(np.concatenate([drawn, worst_outliers(rows), *extra]))
    features = np.array(rows.prepared.matrix[shown], float)
    features = np.where(np.isnan(features), centers[labels[shown]], features)
    if len(columns) <= 2 and not any(column.levels for column in columns):
        points, axes = _on_own_axes(decode(features, columns), columns, rng)
        share = 1.0
    else:
        points, axes, share = _on_principal_axes(features, ~outliers[shown], columns)
    table_rows = rows.prepared.table_rows(shown)
    return {
        "points": points,
        "labels": labels[shown],
        "outliers": outliers[shown],
        "rows": table_rows + 1,
        "names": names.of(table_rows),
        "axes": axes,
        "share": share,
    }


def _axis(
    name: str, kind: str = "component", unit: str = "", cofactor: float = 0
) -> dict[str, Any]:
    return {"name": name, "kind": kind, "unit": unit, "cofactor": cofactor}


def _on_own_axes(
    values: np.ndarray, columns: list[Column], rng: np.random.Generator
) -> tuple[np.ndarray, list[dict[str, Any]]]:
    axes = [_axis(column.title, column.kind, column.unit, column.knee) for column in columns]
    if len(columns) == 1:
        jittered = np.column_stack([values, rng.random(len(values))])
        return jittered, [*axes, _axis("(spread out at random)", "none")]
    if [column.kind for column in columns] == [LATITUDE, LONGITUDE]:
        values[:, 1] = longitude_near(values[:, 1], columns[1].center)
        return values[:, ::-1], axes[::-1]
    return values, axes


def _on_principal_axes(
    features: np.ndarray, usual: np.ndarray, columns: list[Column]
) -> tuple[np.ndarray, list[dict[str, Any]], float]:
    inliers = features[usual] if usual.any() else features
    centered = inliers - inliers.mean(axis=0)
    # A row of zeros changes nothing, but makes sure of two directions.
    _, lengths, directions = np.linalg.svd(np.vstack([centered, 0 * centered[0]]), False)
    lengths, directions = lengths[:2], directions[:2]
    # Each axis points toward more of its leading feature.
    directions *= np.sign(directions[[0, 1], np.abs(directions).argmax(axis=1)])[:, None]
    points = (features - inliers.mean(axis=0)) @ directions.T
    share = float((lengths**2).sum() / ((centered**2).sum() or 1))
    return points, [_axis(_meaning(direction, columns)) for direction in directions], share


def _meaning(direction: np.ndarray, columns: list[Column]) -> str:
    """Name the two columns that grow most along a direction."""
    owners, phrases = feature_owners(columns), []
    pulls = np.sqrt(np.bincount(owners, direction**2))
    for j in leading_features(pulls, pulls.max() / 2)[:2]:
        column, own = columns[j], direction[owners == j]
        if column.levels:
            phrases.append(f"{column.title} = {column.levels[own.argmax()]}")
        else:
            phrases.append(f"{'more' if own[0] > 0 else 'less'} {column.title}")
    return ", ".join(phrases)
