"""What `cluster_table` returns."""

import os
import warnings
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from metaseed._files import whole_files
from metaseed.tables.describe.description import Description
from metaseed.tables.describe.lone_columns import groups_by_column
from metaseed.tables.describe.splits import describe_levels
from metaseed.tables.dictionary import sheet
from metaseed.tables.dictionary.entry import Entry
from metaseed.tables.dictionary.plan import ColumnPlan
from metaseed.tables.fitting import GIVEN, Segments
from metaseed.tables.history import ClusterSizes, members_of
from metaseed.tables.labelled import LabelledRows, without_outliers
from metaseed.tables.model import TableModel
from metaseed.tables.prepare.preparation import Prepared
from metaseed.tables.solutions import COUNTS, LOOSE, STABLE
from metaseed.tables.xlsx import write_workbook


class Segmentation(LabelledRows):
    """The labelled rows, the fitted `estimator`, and `left_out`: each unused column's reason."""

    def __init__(
        self,
        plan: ColumnPlan,
        prepared: Prepared,
        segments: Segments,
        model: TableModel,
        id_column: str | None,
        earlier: TableModel | None,
    ) -> None:
        self.estimator = estimator = segments.estimator
        if hasattr(estimator, "outliers_"):
            assignment = (estimator.labels_, estimator.outliers_, estimator.outlier_scores_)
        else:
            assignment = without_outliers(estimator, prepared, estimator.labels_)
        k, cluster_sizes = int(estimator.n_clusters_), earlier.cluster_sizes if earlier else None
        super().__init__(plan.table, prepared, assignment, k, model.names, cluster_sizes)
        self.preparation, self.left_out, self.scale = (
            model.preparation,
            plan.left_out,
            model.scale,
        )
        self._plan, self._segments = plan, segments
        own = ClusterSizes(self.sizes.tolist(), self.n_outliers.tolist(), id_column)
        if id_column:
            own.members = partial(members_of, self.table, id_column, self.labels)
        self._model = replace(model, cluster_sizes=own, written=sheet.checksums(self._lines({})))
        if segments.retention is not None:
            self._warn_of_lost_clusters(segments.retention)

    @property
    def model(self) -> TableModel | None:
        """What labels new rows, or None if the method cannot."""
        return self._model if hasattr(self.estimator, "predict") else None

    @property
    def k_selection(self) -> Any:
        """Whether the rows hold `separated` groups, and how many; None if k was not sought."""
        return getattr(self.estimator, "k_selection_", None)

    @property
    def stability(self) -> np.ndarray:
        """For each cluster, how well it comes back under resampling, from 0 to 1."""
        return self._segments.stability

    @property
    def dictionary(self) -> pl.DataFrame:
        """The data dictionary that was used, with the fields of columns.csv, as text."""
        return sheet.as_frame(self._lines({}))

    @cached_property
    def checks(self) -> list[dict[str, Any]]:
        """The checks of the result that fail, each with its `kind`, `columns` and `text`."""
        return self._description.checks()

    def write_dictionary(
        self,
        path: str | os.PathLike[str],
        edits: Mapping[str, Entry] = {},
        earlier: Mapping[str, dict[str, str]] = {},
    ) -> sheet.Checksums:
        """Write the data dictionary as CSV, to edit in a spreadsheet; return its cells' checksums.

        `edits` to a file that this one replaces, whose checksums were the `earlier` ones, are kept.
        """
        lines = self._lines(edits)
        with whole_files([Path(path)], self._inputs) as (draft,):
            sheet.write_dictionary(draft, lines, self.table.origin.separator)
        self._model.written = sheet.checksums(lines, self._matched(edits), earlier)
        return self._model.written

    def _lines(self, edits: Mapping[str, Entry]) -> list[Entry]:
        return sheet.with_edits(self._plan.lines, self._matched(edits))

    def _matched(self, edits: Mapping[str, Entry]) -> dict[str, Entry]:
        """Under this table's spelling of the names."""
        names = {x: x if x in self._plan.sources else self.table.find(x) or x for x in edits}
        return {names[x]: replace(edit, column=names[x]) for x, edit in edits.items()}

    def summary(self) -> dict[str, Any]:
        """Return all that the report says, as plain JSON values."""
        return dict(self._summary)

    def map(self) -> dict[str, Any]:
        """Return up to a few thousand rows on two axes, for drawing."""
        return self._description.map()

    def write_xlsx(self, path: str | os.PathLike[str]) -> None:
        """Write a workbook: the rows with their results, and a sheet of profiles."""
        with whole_files([Path(path)], self._inputs) as (draft,):
            write_workbook(draft, self, self._summary)

    @cached_property
    def _summary(self) -> dict[str, Any]:
        segments, described = self._segments, self._description.summary()
        stability = self.stability.round(3).tolist()
        for cluster, own in zip(described["clusters"], stability, strict=True):
            cluster["stability"] = own
        counts = [k for k in sorted({*COUNTS, *segments.tried}) if segments.solutions.allows(k)]
        return (
            super().summary()
            | described
            | {
                "checks": self.checks,
                "method": type(self.estimator).__name__,
                "sse": float(self.estimator.inertia_),
                "scale": self.scale,
                "columns_used": [
                    {
                        "name": column.input_name,
                        "kind": "boxes" if column.option else column.kind,
                        "unit": column.unit,
                    }
                    | {"log_scale": bool(column.knee), "by_cosine": column.by_cosine}
                    | {"weight": round(column.weight, 3), "copy_of": column.copy_of or None}
                    | {"grades": column.grades or None, "row_scale": column.row_scale or None}
                    | {"doubt": self._plan.doubts.get(column.name)}
                    | {"label": self._plan.entries[column.input_name].label or None}
                    for column in self.preparation.columns
                    if column.position == 0
                ],
                "columns_left_out": [
                    {"name": name, "reason": reason} for name, reason in self.left_out.items()
                ],
                "k_selection": _plain_selection(self.k_selection),
                "k_basis": segments.basis,
                "k_was_given": segments.basis == GIVEN,
                "k_tried": list(segments.tried),
                "groups_by_column": self._groups_by_column(),
                "limits": segments.limits,
                "stability": stability,
                "stable_from": STABLE,
                "loose_from": LOOSE,
                "levels": describe_levels(
                    segments.solutions, self.prepared, counts, self.n_clusters
                ),
                "outliers_sought": hasattr(self.estimator, "outliers_"),
            }
        )

    @cached_property
    def _description(self) -> Description:
        return Description(self, self._plan, self.estimator.cluster_centers_)

    def _groups_by_column(self) -> dict[str, int]:
        if self.k_selection is None or len({c.input_name for c in self.preparation.columns}) == 1:
            return {}
        return groups_by_column(self, self._description.used, self.k_selection.separated)

    def _warn_of_lost_clusters(self, retention: np.ndarray) -> None:
        is_empty = self.sizes == 0
        for cluster in np.flatnonzero(is_empty | (retention < 0.5)).tolist():
            name = f" ({self.names[cluster]!r})" if cluster in self.names else ""
            fate = (
                "has no rows in this table; its centre stays where it was"
                if is_empty[cluster]
                else "has moved so far that most of its rows are nearer to other earlier centres; "
                "check that it still means the same"
            )
            warnings.warn(f"Cluster {cluster}{name} {fate}.", stacklevel=4)


def _plain_selection(selection: Any) -> dict[str, Any] | None:
    if selection is None:
        return None
    return {
        "verdict": str(selection),
        "separated": bool(selection.separated),
        "best_k": int(selection.best_k),
        "runner_up": selection.runner_up,
        **{
            name: getattr(selection, name).tolist()
            for name in ("k_values", "sse", "scores", "support")
        },
    }
