"""The whole job on a table: choose and prepare the columns, cluster, and describe the result."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from metaseed.tables.describe.lone_columns import groups_by_column
from metaseed.tables.describe.outlier_causes import describe_outliers
from metaseed.tables.describe.profiles import Profiles
from metaseed.tables.describe.row_map import map_rows
from metaseed.tables.labelled import LabelledRows, without_outliers
from metaseed.tables.model import TableModel
from metaseed.tables.prepare.choice import choose_columns
from metaseed.tables.prepare.preparation import Preparation
from metaseed.tables.prepare.scaling import check_scale
from metaseed.tables.read.dates import check_format
from metaseed.tables.read.sources import as_table
from metaseed.tables.read.table import Table


@dataclass(eq=False, repr=False)
class Segmentation(LabelledRows):
    """The labelled rows, the fitted `estimator`, and `left_out`: each unused column's reason."""

    preparation: Preparation
    estimator: Any
    left_out: dict[str, str]
    scale: str

    @property
    def model(self) -> TableModel | None:
        """What labels new rows, or None if the method cannot."""
        can_assign = hasattr(self.estimator, "predict")
        return TableModel(self.preparation, self.estimator) if can_assign else None

    def summary(self) -> dict[str, Any]:
        """Return all that the report says, as plain JSON values."""
        return super().summary() | {
            "method": type(self.estimator).__name__,
            "sse": float(self.estimator.inertia_),
            "scale": self.scale,
            "columns_used": [
                {"name": column.input_name, "kind": column.kind, "unit": column.unit}
                | {"log_scale": bool(column.knee), "by_cosine": column.by_cosine}
                for column in self.preparation.columns
                if column.position == 0
            ],
            "columns_left_out": [
                {"name": name, "reason": reason} for name, reason in self.left_out.items()
            ],
            "k_selection": _plain_selection(getattr(self.estimator, "k_selection_", None)),
            "groups_by_column": self._groups_by_column,
            "k_was_given": self.estimator.n_clusters != "auto",
            "outliers_sought": hasattr(self.estimator, "outliers_"),
            "features": self._profiles.features(),
            "telling_features": self._profiles.telling_features(),
            "clusters": self._profiles.clusters(self.sizes),
            "worst_outliers": describe_outliers(self, self._profiles, self.left_out),
        }

    def map(self) -> dict[str, Any]:
        """Return up to a few thousand rows on two axes, for drawing."""
        return map_rows(self, self._profiles)

    @cached_property
    def _groups_by_column(self) -> dict[str, int]:
        selection = getattr(self.estimator, "k_selection_", None)
        if selection is None or len({c.input_name for c in self.preparation.columns}) == 1:
            return {}
        return groups_by_column(self, self._profiles.contrasts, selection.separated)

    @cached_property
    def _profiles(self) -> Profiles:
        return Profiles(self)


def cluster_table(
    data: Any,
    n_clusters: int | str | range = "auto",
    *,
    columns: Sequence[str] | None = None,
    ignore: Sequence[str] = (),
    scale: str = "standard",
    keep_outliers: bool = False,
    keep_placeholders: bool = False,
    date_format: str | None = None,
    method: type | None = None,
    random_state: int | None = 0,
    scratch: Path | None = None,
    **settings: Any,
) -> Segmentation:
    """Cluster a pandas or polars frame, an array, a path, or the result of `read_table`.

    Parameters
    ----------
    columns, ignore : names, optional
        Use exactly these columns, or never these. By default the measurements are used.
    scale : "standard", "minmax" or "none"
    keep_outliers : bool
        Fit `KMeans` to all rows, in place of `RobustKMeans`.
    keep_placeholders : bool
        Take numbers such as -999 as they are, though they seem to stand for a missing value.
    date_format : str, optional
        Such as "%d/%m/%Y", for a date among `columns` whose day and month could be swapped.
    method : class, optional
        Another estimator, such as one of `metaseed.methods`.
    scratch : Path, optional
        The folder for the prepared matrix of a large table; by default the system's temporary one.
    **settings
        For the estimator: `optimizer`, `effort`, `n_jobs` and so on.
    """
    table = as_table(data)
    _check_count(n_clusters, table.n_rows, table.origin.name)
    preparation, left_out = _plan(
        table, columns, ignore, scale, not keep_outliers, not keep_placeholders, date_format
    )
    prepared = preparation.apply(table, scratch)
    _check_count(n_clusters, len(prepared.matrix), table.origin.name)
    if method is None:
        from metaseed import KMeans, RobustKMeans

        method = KMeans if keep_outliers else RobustKMeans
    estimator = method(n_clusters=n_clusters, random_state=random_state, **settings)
    estimator.fit(prepared.matrix)
    if hasattr(estimator, "outliers_"):
        assignment = (estimator.labels_, estimator.outliers_, estimator.outlier_scores_)
    else:
        assignment = without_outliers(estimator, prepared, estimator.labels_)
    k = int(estimator.n_clusters_)
    return Segmentation(table, prepared, assignment, k, preparation, estimator, left_out, scale)


def prepare_table(
    data: Any,
    *,
    columns: Sequence[str] | None = None,
    ignore: Sequence[str] = (),
    scale: str = "standard",
    keep_placeholders: bool = False,
) -> tuple[np.ndarray, dict[str, str]]:
    """Return the matrix that `KMeans` would get for a table, and each unused column's reason."""
    table = as_table(data)
    preparation, left_out = _plan(table, columns, ignore, scale, False, not keep_placeholders, None)
    return preparation.apply(table).matrix, left_out


def _plan(
    table: Table,
    named: Sequence[str] | None,
    ignored: Sequence[str],
    scale: str,
    robust: bool,
    seek_placeholders: bool,
    date_format: str | None,
) -> tuple[Preparation, dict[str, str]]:
    check_scale(scale)
    check_format(date_format)
    if table.n_rows == 1:
        raise ValueError(f"{table.origin.name} has only one row, so there is nothing to cluster.")
    used, left_out = choose_columns(table, named, ignored, date_format, seek_placeholders)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # overflow is refused
        return Preparation.fit(table, used, scale, robust, seek_placeholders), left_out


def _check_count(n_clusters: object, n_rows: int, source: str) -> None:
    if isinstance(n_clusters, int) and n_clusters > n_rows:
        raise ValueError(f"k={n_clusters} is more than the {n_rows:,} rows to cluster in {source}.")


def _plain_selection(selection: Any) -> dict[str, Any] | None:
    if selection is None:
        return None
    return {
        "verdict": str(selection),
        "separated": bool(selection.separated),
        "best_k": int(selection.best_k),
        **{name: getattr(selection, name).tolist() for name in ("k_values", "sse", "scores")},
    }
