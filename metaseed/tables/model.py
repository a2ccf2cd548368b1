"""The model file: the preparation and the fitted estimator, as versioned, plain JSON."""

import json
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from metaseed._files import whole_files
from metaseed.tables.labelled import LabelledRows, without_outliers
from metaseed.tables.prepare.columns import KINDS, Column, feature_owners, level_keys
from metaseed.tables.prepare.preparation import Preparation
from metaseed.tables.read.sources import as_table

FORMAT, VERSION = "metaseed-model", 1
MAX_BYTES = 2 * 10**9
_OWN_METHOD = "kmeans"


@dataclass(eq=False)
class TableModel:
    """Assigns the rows of a new table to the clusters that were found in an earlier one."""

    preparation: Preparation
    estimator: Any

    def predict(
        self, data: Any, *, date_format: str | None = None, scratch: Path | None = None
    ) -> LabelledRows:
        """Label a path, frame or table, matching columns by name and warning of drift."""
        table = as_table(data)
        prepared = self.preparation.matched_to(table, date_format).apply(table, scratch)
        if hasattr(self.estimator, "detect"):
            assignment = self.estimator.detect(prepared.matrix)
        else:
            labels = self.estimator.predict(prepared.matrix)
            assignment = without_outliers(self.estimator, prepared, labels)
        return LabelledRows(table, prepared, assignment, int(self.estimator.n_clusters_))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model, whole or not at all."""
        from metaseed.cluster.state import export_state

        is_method = hasattr(self.estimator, "export_state")
        document = {
            "format": FORMAT,
            "version": VERSION,
            "columns": [asdict(column) for column in self.preparation.columns],
            "profiles": self.preparation.profiles.tolist(),
            "dtype": self.preparation.dtype,
            "n_sampled": self.preparation.n_sampled,
            "seeks_placeholders": self.preparation.seeks_placeholders,
            "n_input_columns": self.preparation.n_input_columns,
            "method": type(self.estimator).__name__ if is_method else _OWN_METHOD,
            "state": self.estimator.export_state() if is_method else export_state(self.estimator),
        }
        entries = (
            f"{json.dumps(key)}: {json.dumps(value, ensure_ascii=False, allow_nan=False)}"
            for key, value in document.items()
        )
        with whole_files([Path(path)]) as (draft,):
            draft.write_text("{\n" + ",\n".join(entries) + "\n}\n", encoding="utf-8")

    @classmethod
    def load(cls, path: str | os.PathLike[str], methods: Mapping[str, Any] = {}) -> "TableModel":
        """Read and check a model file; nothing in it is run.

        A model of one of the papers' methods needs `methods=metaseed.methods.METHODS`.
        """
        document = _read_document(Path(path))
        try:
            preparation = _preparation(document)
            estimator = _estimator(document, methods)
            _require(estimator.n_features_in_ == preparation.profiles.shape[1], "state")
        except ValueError as error:
            raise ValueError(f"{path} is not a usable model. {error}") from error
        return cls(preparation, estimator)


def _read_document(path: Path) -> dict[str, Any]:
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"{path} is over the limit of 2 GB for a model file.")
    try:
        document = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is cut off, or is not a model file: it is not JSON.") from error
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ValueError(f"{path} is not a model file of metaseed.")
    version = document.get("version")
    if type(version) is int and version > VERSION:
        raise ValueError(
            f"{path} is a version {version} model, newer than this metaseed, which reads "
            f"version {VERSION}; update metaseed."
        )
    if version != VERSION:
        raise ValueError(f"{path} is not a usable model: its version is {version!r}.")
    return document


def _require(is_sound: object, part: str) -> None:
    if not is_sound:
        raise ValueError(f"Its {part!r} is missing or damaged.")


def _all(kind: type, values: Any) -> bool:
    """Whether `values` is a list of texts, or of finite numbers."""
    if kind is str:
        return isinstance(values, list) and all(isinstance(value, str) for value in values)
    return isinstance(values, list) and all(
        type(value) in (int, float) and abs(value) < 1e308 for value in values
    )


def _preparation(document: dict[str, Any]) -> Preparation:
    entries: Any = document.get("columns")
    _require(isinstance(entries, list) and entries, "columns")
    columns = [_column(entry) for entry in entries]
    _require(len({column.name for column in columns}) == len(columns), "columns")
    profiles: Any = document.get("profiles")
    width = len(feature_owners(columns))
    _require(isinstance(profiles, list) and profiles, "profiles")
    _require(all(_all(float, row) and len(row) == width for row in profiles), "profiles")
    _require(document.get("dtype") in ("float32", "float64"), "dtype")
    for count in ("n_sampled", "n_input_columns"):
        _require(_all(float, [document.get(count)]) and document[count] > 0, count)
    _require(isinstance(document.get("seeks_placeholders"), bool), "seeks_placeholders")
    settings = ("dtype", "n_sampled", "seeks_placeholders", "n_input_columns")
    return Preparation(columns, np.array(profiles, float), *(document[name] for name in settings))


def _column(entry: Any) -> Column:
    names = [part.name for part in fields(Column)]
    _require(isinstance(entry, dict) and entry.keys() >= set(names), "columns")
    column = Column(**{name: entry[name] for name in names})
    _require(column.kind in KINDS, "kind")
    _require(_all(str, [column.name, column.unit, column.date_format]), "columns")
    _require(_all(float, [column.center, column.missing_share]), "center")
    _require(_all(float, [column.scale]) and column.scale > 0, "scale")
    _require(_all(float, [column.knee]) and column.knee >= 0, "knee")
    _require(_all(float, column.placeholders), "placeholders")
    _require(_all(float, column.quantiles), "quantiles")
    _require(_all(str, column.levels), "levels")
    keys = level_keys(pl.Series(column.levels, dtype=pl.String)).drop_nulls()
    _require(keys.n_unique() == len(column.levels), "levels")
    described = column.levels if column.kind == "category" else column.quantiles
    _require(_all(float, column.shares) and len(column.shares) == len(described) > 0, "shares")
    _require(column.kind != "date" or column.date_format, "date_format")
    return column


def _estimator(document: dict[str, Any], methods: Mapping[str, Any]) -> Any:
    from metaseed.cluster.state import restore_state

    name = document.get("method")
    if name == _OWN_METHOD:
        return restore_state(document.get("state"))
    for method in methods.values():
        if method.__name__ == name and hasattr(method, "predict"):
            return method.restore_state(document.get("state"))
    advice = "" if methods else "; pass methods=metaseed.methods.METHODS"
    raise ValueError(f"Its method {name!r} is unknown{advice}.")
