"""A table's rows with their clusters."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from metaseed._files import whole_files
from metaseed.tables.history import ClusterSizes, Comparison
from metaseed.tables.prepare import filling
from metaseed.tables.prepare.preparation import Prepared
from metaseed.tables.read.table import Table
from metaseed.tables.writing import header_with_results, result_columns, write_frame, write_rows

Assignment = tuple[np.ndarray, np.ndarray, np.ndarray]  # labels, outlier flags, scores
_LONGEST_NAME = 200


@dataclass(eq=False, repr=False)
class LabelledRows:
    """`labels`, `outliers` and `outlier_scores` hold one value for each row of the table.

    A row with no value in any column used has the label -1.
    """

    table: Table
    prepared: Prepared
    assignment: Assignment  # of the prepared rows
    n_clusters: int
    names: dict[int, str] = field(default_factory=dict)
    earlier: ClusterSizes | None = None  # of the rows that the model was fitted on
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

    @property
    def n_outliers(self) -> np.ndarray:
        """The number of outliers in each cluster."""
        labels, outliers, _ = self.assignment
        return np.bincount(labels[outliers], minlength=self.n_clusters)

    @property
    def moves(self) -> pl.DataFrame | None:
        """Who is in another cluster than in the model's own table; None without ids for both."""
        return self._comparison.moves if self._comparison else None

    @cached_property
    def _comparison(self) -> Comparison | None:
        return Comparison(self.earlier, self.table, self.labels) if self.earlier else None

    def results(self, rows: slice = slice(None), decimals: int | None = None) -> pl.DataFrame:
        """Return the result columns alone, with scores rounded to `decimals` if given."""
        scores = self.outlier_scores[rows]
        scores = scores if decimals is None else scores.astype(float).round(decimals)
        return result_columns(self.labels[rows], self.outliers[rows], scores, self.names)

    def to_frame(self) -> Any:
        """Return the rows with the result columns: pandas if the input was, else polars."""
        frame = self.table.origin.frame
        if frame is None:
            frame = pl.concat(self.table.blocks())
        header = header_with_results(list(frame.columns), self.names)
        renamed = dict(zip(frame.columns, header, strict=False))
        if isinstance(frame, pl.DataFrame):
            return frame.rename(renamed).hstack(self.results())
        results = [self.labels, self.outliers, self.outlier_scores]
        results += [self.results().to_series(-1).to_numpy()] if self.names else []
        added = dict(zip(header[frame.shape[1] :], results, strict=True))
        return frame.rename(columns=renamed).assign(**added)

    def write_csv(
        self, path: str | os.PathLike[str], progress: Callable[[float], None] | None = None
    ) -> None:
        """Write the rows as typed, with their results; `progress` gets the share done."""
        if (suffix := Path(path).suffix.lower()) in (".xlsx", ".xls", ".parquet", ".npy"):
            raise ValueError(f"The labelled rows are CSV, so their file cannot end in {suffix}.")
        header = header_with_results(self.table.header, self.names)
        with whole_files([Path(path)], self._inputs) as (draft,):
            write_rows(draft, self.table, header, partial(self.results, decimals=3), progress)

    def write_moves(self, path: str | os.PathLike[str]) -> None:
        """Write `moves` as CSV, with the clusters' names if they have any."""
        if self._comparison is None or (moves := self.moves) is None:
            raise ValueError("Who moved is known only from an id column in both tables.")
        if self.names:
            named = pl.col("^.*cluster$").replace_strict(self.names, default=None)
            moves = moves.with_columns(named.name.suffix("_name"))
        header = [str(self._comparison.id_column), *moves.columns[1:]]
        with whole_files([Path(path)], self._inputs) as (draft,):
            write_frame(draft, self.table, header, moves)

    @property
    def _inputs(self) -> list[Path]:
        return [self.table.origin.path] if self.table.origin.path else []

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
            "outliers_by_cluster": self.n_outliers.tolist(),
            "names": [self.names.get(cluster) for cluster in range(self.n_clusters)],
            "earlier": self._comparison.summary() if self._comparison else None,
            "missing_rule": filling.FILLED if self.prepared.is_filled else filling.IGNORED,
            "missing_cells": {
                column.input_name: int(count)
                for column, count in zip(self.prepared.columns, self.prepared.missing, strict=True)
                if count
            },
        }


def check_names(names: Mapping[Any, Any], k: Any) -> dict[int, str]:
    """Return clusters' names in order, or refuse them. `k` is None while it is not known."""
    for cluster, name in names.items():
        if not (isinstance(name, str) and 0 < len(name.strip()) <= _LONGEST_NAME):
            raise ValueError(f"A cluster's name is text of 1 to {_LONGEST_NAME} characters.")
        if not isinstance(cluster, Integral) or not 0 <= int(cluster) < (k or np.inf):
            known = "from 0" if k is None else f"0 to {k - 1}"
            raise ValueError(f"There is no cluster {cluster!r} to name; they are numbered {known}.")
    tidy = {int(c): name.strip().encode(errors="replace").decode() for c, name in names.items()}
    if len(set(tidy.values())) < len(tidy):
        raise ValueError("Two clusters cannot have the same name.")
    return dict(sorted(tidy.items()))


def without_outliers(estimator: Any, prepared: Prepared, labels: np.ndarray) -> Assignment:
    """Flag no row, and score each by its distance from its centre, if the estimator has centres."""
    scores = np.full(len(labels), np.nan, np.float32)
    if hasattr(estimator, "cluster_centers_"):
        for rows in prepared.slices():
            offsets = prepared.matrix[rows] - estimator.cluster_centers_[labels[rows]]
            scores[rows] = np.linalg.norm(np.where(np.isnan(offsets), 0, offsets), axis=1)
    return labels, np.zeros(len(labels), bool), scores
