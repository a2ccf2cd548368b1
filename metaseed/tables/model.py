"""The model file: the preparation and the fitted estimator, as versioned, plain JSON."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from metaseed._files import whole_files
from metaseed.tables.dictionary.entry import Entry
from metaseed.tables.dictionary.sheet import Checksums
from metaseed.tables.history import ClusterSizes
from metaseed.tables.labelled import LabelledRows, check_names, without_outliers
from metaseed.tables.model_file import (
    FORMAT,
    VERSION,
    ModelFile,
    StoredLimits,
    check_document,
    read_document,
    require,
)
from metaseed.tables.prepare.columns import feature_owners
from metaseed.tables.prepare.preparation import Preparation
from metaseed.tables.read.sources import as_table
from metaseed.tables.read.table import Table
from metaseed.tables.sizing import Sizing
from metaseed.tables.transactions import Aggregation, aggregated

_OWN_METHOD = "kmeans"
_SETTINGS = ("dtype", "n_sampled", "seeks_placeholders", "n_input_columns")


@dataclass(eq=False)
class TableModel:
    """Assigns the rows of a new table to the clusters that were found in an earlier one.

    `dictionary` has the entries of the inputs, and what was declared of other columns. `written`
    has the checksums by which the next run tells the edits in columns.csv.
    """

    preparation: Preparation
    estimator: Any
    names: dict[int, str] = field(default_factory=dict)
    aggregation: Aggregation | None = None
    cluster_sizes: ClusterSizes | None = None
    scale: str = "standard"
    sizing: Sizing = field(default_factory=Sizing)
    dictionary: dict[str, Entry] = field(default_factory=dict)
    written: Checksums = field(default_factory=dict)

    def rows_of(self, data: Any, date_format: str | None = None) -> Table:
        """Return the table to label: the data, or its totals if the model is of transactions."""
        table = as_table(data)
        if self.aggregation is None:
            return table
        return aggregated(self.aggregation.matched_to(table, date_format), table)

    def predict(
        self, data: Any, *, date_format: str | None = None, scratch: Path | None = None
    ) -> LabelledRows:
        """Label a path, frame or table, matching columns by name and warning of drift."""
        table = self.rows_of(data, date_format)
        prepared = self.preparation.matched_to(table, date_format).apply(table, scratch)
        if hasattr(self.estimator, "detect"):
            assignment = self.estimator.detect(prepared.matrix)
        else:
            labels = self.estimator.predict(prepared.matrix)
            assignment = without_outliers(self.estimator, prepared, labels)
        k = int(self.estimator.n_clusters_)
        return LabelledRows(table, prepared, assignment, k, self.names, self.cluster_sizes)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model, whole or not at all."""
        from metaseed.cluster.storing.export import export_state

        is_method = hasattr(self.estimator, "export_state")
        profiles, k = self.preparation.profiles, self.estimator.n_clusters_
        stored = ModelFile(
            format=FORMAT,
            version=VERSION,
            columns=self.preparation.columns,
            **{name: getattr(self.preparation, name) for name in _SETTINGS},
            scale=self.scale,  # type: ignore[arg-type]
            profiles=None if profiles is None else profiles.tolist(),
            names=[self.names.get(c) for c in range(k)] if self.names else None,
            per=self.aggregation,
            limits=StoredLimits(**self.sizing.plain()) if self.sizing else None,
            dictionary=[replace(entry, reason="", line="") for entry in self.dictionary.values()],
            written=self.written,
            method=type(self.estimator).__name__ if is_method else _OWN_METHOD,
            state=self.estimator.export_state() if is_method else export_state(self.estimator),
        )
        if own := self.cluster_sizes:
            stored.sizes, stored.n_outliers = own.sizes, own.n_outliers
            stored.id_column = own.id_column
        with whole_files([Path(path)]) as (draft,):
            draft.write_text(stored.dumps(), encoding="utf-8")

    @classmethod
    def load(cls, path: str | os.PathLike[str], methods: Mapping[str, Any] = {}) -> "TableModel":
        """Read and check a model file, or the one in a folder; nothing in it is run.

        A model of one of the papers' methods needs `methods=metaseed.methods.METHODS`.
        """
        path = model_path(path)
        document = read_document(path)
        try:
            stored = check_document(document)
            estimator = _estimator(stored, methods)
            require(estimator.n_features_in_ == len(feature_owners(stored.columns)), "state")
            require(stored.profiles or getattr(estimator, "missing", None) == "ignore", "profiles")
            k = estimator.n_clusters_
            names, sizes = _names(stored, k), _cluster_sizes(stored, k, path)
        except ValueError as error:
            raise ValueError(f"{path} is not a usable model. {error}") from error
        columns = [replace(column) for column in stored.columns]  # msgspec skips `__init__`
        profiles = None if stored.profiles is None else np.array(stored.profiles)
        return cls(
            Preparation(columns, profiles, *(getattr(stored, name) for name in _SETTINGS)),
            estimator,
            names,
            stored.per,
            sizes,
            stored.scale,
            Sizing(**vars(stored.limits or StoredLimits())),
            {entry.column: entry for entry in stored.dictionary},
            stored.written,
        )


def model_path(path: str | os.PathLike[str]) -> Path:
    """Return the model file that a path names, which may be its folder."""
    return Path(path) / "model.json" if Path(path).is_dir() else Path(path)


def has_names(path: Path) -> bool:
    """Whether there is a model file at this path, and it names any cluster."""
    try:
        return path.is_file() and "names" in read_document(path)
    except (OSError, ValueError):
        return False


def _names(stored: ModelFile, k: int) -> dict[int, str]:
    require(stored.names is None or len(stored.names) == k, "names")
    return check_names({c: x for c, x in enumerate(stored.names or []) if x is not None}, k)


def _cluster_sizes(stored: ModelFile, k: int, path: Path) -> ClusterSizes | None:
    if stored.sizes is None:
        return None
    require(len(stored.sizes) == k, "sizes")
    require(len(n_outliers := stored.n_outliers or []) == k, "n_outliers")
    sizes = ClusterSizes(stored.sizes, n_outliers, stored.id_column)
    sizes.members = partial(sizes.read_beside, path.resolve())
    return sizes


def _estimator(stored: ModelFile, methods: Mapping[str, Any]) -> Any:
    from metaseed.cluster.storing.export import restore_state

    name = stored.method
    if name == _OWN_METHOD:
        return restore_state(stored.state)
    for method in methods.values():
        if method.__name__ == name and hasattr(method, "predict"):
            return method.restore_state(stored.state)
    advice = "" if methods else "; pass methods=metaseed.methods.METHODS"
    raise ValueError(f"Its method {name!r} is unknown{advice}.")
