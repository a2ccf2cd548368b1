"""A table's rows with their clusters."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from metaseed._files import whole_files
from metaseed.tables.prepare import filling
from metaseed.tables.prepare.preparation import Prepared
from metaseed.tables.read.table import Table
from metaseed.tables.writing import RESULT_COLUMNS, beside_results, result_columns, write_rows

Assignment = tuple[np.ndarray, np.ndarray, np.ndarray]  # labels, outlier flags, scores


@dataclass(eq=False, repr=False)
class LabelledRows:
    """`labels`, `outliers` and `outlier_scores` hold one value for each row of the table.

    A row with no value in any column used has the label -1.
    """

    table: Table
    prepared: Prepared
    assignment: Assignment  # of the prepared rows
    n_clusters: int
    labels: np.ndarray = field(init=False)
    outliers: np.ndarray = field(init=False)
    outlier_scores: np.ndarray = field(init=False)

    def __post_init__(self) -> None:
        self.labels, self.outliers, self.outlier_scores = map(
            self.prepared.spread, self.assignment, (-1, False, np.nan)
        )

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {len(self.labels):,} rows, {self.n_clusters} clusters>"

    @property
    def sizes(self) -> np.ndarray:
        """The number of rows in each cluster, outliers included."""
        labels = self.assignment[0]
        counts = (
            np.bincount(labels[rows], None, self.n_clusters) for rows in self.prepared.slices()
        )
        return sum(counts, np.zeros(self.n_clusters, int))

    def to_frame(self) -> Any:
        """Return the rows with the three result columns: pandas if the input was, else polars."""
        results = (self.labels, self.outliers, self.outlier_scores)
        frame = self.table.origin.frame
        if frame is None:
            frame = pl.concat(self.table.blocks())
        renamed = dict(zip(frame.columns, beside_results(list(frame.columns)), strict=True))
        if isinstance(frame, pl.DataFrame):
            return frame.rename(renamed).hstack(result_columns(*results))
        return frame.rename(columns=renamed).assign(
            **dict(zip(RESULT_COLUMNS, results, strict=True))
        )

    def write_csv(
        self, path: str | os.PathLike[str], progress: Callable[[float], None] | None = None
    ) -> None:
        """Write the rows as typed, with their results; `progress` gets the share done."""
        if (suffix := Path(path).suffix.lower()) in (".xlsx", ".xls", ".parquet", ".npy"):
            raise ValueError(f"The labelled rows are CSV, so their file cannot end in {suffix}.")
        inputs = [self.table.origin.path] if self.table.origin.path else []
        with whole_files([Path(path)], inputs) as (draft,):
            write_rows(draft, self.table, self.labels, self.outliers, self.outlier_scores, progress)

    def summary(self) -> dict[str, Any]:
        """Return how the table was read and what came of it, as plain JSON values."""
        origin = self.table.origin
        return {
            "input": {
                "name": origin.name,
                "encoding": origin.encoding,
                "separator": origin.separator,
                "decimal": self.table.decimal_mark if origin.separator else None,
                "sheet": origin.sheet,
                "notes": origin.told(),
                "skipped_lines": origin.skipped,
            },
            "n_rows": self.table.n_rows,
            "n_rows_without_cluster": len(self.prepared.blank_rows),
            "k": self.n_clusters,
            "sizes": self.sizes.tolist(),
            "n_outliers": int(np.count_nonzero(self.outliers)),
            "missing_rule": filling.RULE,
            "missing_cells": {
                column.input_name: int(count)
                for column, count in zip(self.prepared.columns, self.prepared.missing, strict=True)
                if count
            },
        }


def without_outliers(estimator: Any, prepared: Prepared, labels: np.ndarray) -> Assignment:
    """Flag no row, and score each by its distance from its centre, if the estimator has centres."""
    scores = np.full(len(labels), np.nan, np.float32)
    if hasattr(estimator, "cluster_centers_"):
        for rows in prepared.slices():
            offsets = prepared.matrix[rows] - estimator.cluster_centers_[labels[rows]]
            scores[rows] = np.linalg.norm(offsets, axis=1)
    return labels, np.zeros(len(labels), bool), scores
