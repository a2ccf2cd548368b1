"""The model file: the preparation and the fitted estimator, as versioned, plain JSON."""

import json
import math
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from metaseed._files import whole_files
from metaseed.tables.history import ClusterSizes
from metaseed.tables.labelled import LabelledRows, check_names, without_outliers
from metaseed.tables.migrations import MIGRATIONS
from metaseed.tables.prepare.columns import KINDS, Column, feature_owners, level_keys
from metaseed.tables.prepare.places import LATITUDE, LONGITUDE
from metaseed.tables.prepare.preparation import Preparation
from metaseed.tables.prepare.scaling import SCALES
from metaseed.tables.read.sources import as_table
from metaseed.tables.read.table import Table
from metaseed.tables.sizing import Sizing
from metaseed.tables.transactions import DATE, KEY, ROLES, Aggregation

FORMAT, VERSION = "metaseed-model", 2
MAX_BYTES = 2 * 10**9
_OWN_METHOD = "kmeans"
_SETTINGS = ("dtype", "n_sampled", "seeks_placeholders", "n_input_columns")
_KEYS = {"format", "version", "columns", *_SETTINGS, "method", "state"}
_KEYS |= {"profiles", "scale", "names", "per", "sizes", "n_outliers", "id_column"}  # optional
_KEYS |= {"limits", "per_days"}
_DEFAULTS = vars(Column(""))


@dataclass(eq=False)
class TableModel:
    """Assigns the rows of a new table to the clusters that were found in an earlier one."""

    preparation: Preparation
    estimator: Any
    names: dict[int, str] = field(default_factory=dict)
    aggregation: Aggregation | None = None
    cluster_sizes: ClusterSizes | None = None
    scale: str = "standard"
    sizing: Sizing = field(default_factory=Sizing)

    def rows_of(self, data: Any, date_format: str | None = None) -> Table:
        """Return the table to label: the data, or its totals if the model is of transactions."""
        table = as_table(data)
        if self.aggregation is None:
            return table
        return self.aggregation.matched_to(table, date_format).apply(table)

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
        document = {
            "format": FORMAT,
            "version": VERSION,
            "columns": [_entry(column) for column in self.preparation.columns],
            **{name: getattr(self.preparation, name) for name in _SETTINGS},
            **self._optional_parts(),
            "method": type(self.estimator).__name__ if is_method else _OWN_METHOD,
            "state": self.estimator.export_state() if is_method else export_state(self.estimator),
        }
        entries = (
            f"{json.dumps(key)}: {json.dumps(value, ensure_ascii=False, allow_nan=False)}"
            for key, value in document.items()
        )
        with whole_files([Path(path)]) as (draft,):
            draft.write_text("{\n" + ",\n".join(entries) + "\n}\n", encoding="utf-8")

    def _optional_parts(self) -> dict[str, Any]:
        parts: dict[str, Any] = {"scale": self.scale}
        if self.preparation.profiles is not None:
            parts["profiles"] = self.preparation.profiles.tolist()
        if self.names:
            parts["names"] = [self.names.get(c) for c in range(self.estimator.n_clusters_)]
        if step := self.aggregation:
            pairs = zip(step.columns, step.roles, strict=True)
            parts["per"] = [{"role": role, **_entry(column)} for column, role in pairs]
            parts["per_days"] = step.n_days
        if self.sizing:
            parts["limits"] = self.sizing.plain()
        if self.cluster_sizes:
            parts |= {
                key: getattr(self.cluster_sizes, key)
                for key in ("sizes", "n_outliers", "id_column")
            }
        return parts

    @classmethod
    def load(cls, path: str | os.PathLike[str], methods: Mapping[str, Any] = {}) -> "TableModel":
        """Read and check a model file, or the one in a folder; nothing in it is run.

        A model of one of the papers' methods needs `methods=metaseed.methods.METHODS`.
        """
        path = model_path(path)
        document = _read_document(path)
        try:
            while document["version"] < VERSION:
                document = MIGRATIONS[document["version"]](document)
            _require_known(document, _KEYS)
            preparation = _preparation(document)
            estimator = _estimator(document, methods)
            _require(estimator.n_features_in_ == len(feature_owners(preparation.columns)), "state")
            ignores = getattr(estimator, "missing", None) == "ignore"
            _require(ignores or preparation.profiles is not None, "profiles")
            k, scale = estimator.n_clusters_, document.get("scale", "standard")
            _require(scale in SCALES, "scale")
            sizing = Sizing.from_plain(document.get("limits", {}))
            _require(sizing is not None, "limits")
            lasting = _names(document, k), _aggregation(document), _cluster_sizes(document, k, path)
        except ValueError as error:
            raise ValueError(f"{path} is not a usable model. {error}") from error
        return cls(preparation, estimator, *lasting, scale, sizing or Sizing())


def model_path(path: str | os.PathLike[str]) -> Path:
    """Return the model file that a path names, which may be its folder."""
    return Path(path) / "model.json" if Path(path).is_dir() else Path(path)


def has_names(path: Path) -> bool:
    """Whether there is a model file at this path, and it names any cluster."""
    try:
        return path.is_file() and "names" in _read_document(path)
    except (OSError, ValueError):
        return False


def _entry(column: Column) -> dict[str, Any]:
    """A key that holds its default is left out, so a new key needs no new version."""
    return {key: value for key, value in vars(column).items() if value != _DEFAULTS[key]}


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
    if type(version) is not int or version < 1:
        raise ValueError(f"{path} is not a usable model: its version is {version!r}.")
    return document


def _require(is_sound: object, part: str) -> None:
    if not is_sound:
        raise ValueError(f"Its {part!r} is missing or damaged.")


def _require_known(part: Mapping[str, Any], known: Any) -> None:
    """Passing over a key would label rows in another way than the model's maker meant."""
    if unknown := sorted(part.keys() - known):
        raise ValueError(f"Its {unknown[0]!r} is unknown to this metaseed; update metaseed.")


def _is_number(value: Any) -> bool:
    """Whether it is a finite float, or a whole number that numpy can hold."""
    return math.isfinite(value) if type(value) is float else _is_count(value, least=-(2**63))


def _is_count(value: Any, least: int = 0) -> bool:
    return type(value) is int and least <= value < 2**63


def _is_text(value: Any) -> bool:
    return isinstance(value, str)


def _are(test: Callable[[Any], bool]) -> Callable[[Any], bool]:
    return lambda values: isinstance(values, list) and all(map(test, values))


_COLUMN_KEYS: dict[str, Callable[[Any], bool]] = {
    **dict.fromkeys(["name", "unit", "date_format", "source", "copy_of"], _is_text),
    **dict.fromkeys(["center", "missing_share"], _is_number),
    **dict.fromkeys(["placeholders", "quantiles", "shares"], _are(_is_number)),
    **dict.fromkeys(["position", "length", "as_of"], _is_count),
    "kind": lambda kind: kind in KINDS,
    "levels": _are(_is_text),
    **dict.fromkeys(["scale", "weight"], lambda factor: _is_number(factor) and factor > 0),
    "knee": lambda knee: _is_number(knee) and knee >= 0,
    "affixes": lambda factors: isinstance(factors, dict) and all(map(_is_number, factors.values())),
    "grades": lambda grades: isinstance(grades, dict) and all(map(_is_number, grades.values())),
    **dict.fromkeys(["by_cosine", "on_globe"], lambda flag: isinstance(flag, bool)),
}


def _preparation(document: dict[str, Any]) -> Preparation:
    entries: Any = document.get("columns")
    _require(isinstance(entries, list) and entries, "columns")
    columns = [_column(entry) for entry in entries]
    _require(len({column.name for column in columns}) == len(columns), "columns")
    _require(all(column.length <= len(columns) for column in columns), "length")
    for column in columns:
        described = column.levels if column.kind == "category" else column.quantiles
        _require(len(column.shares) == len(described) > 0, "shares")
    latitudes, longitudes = ([c.kind == kind for c in columns] for kind in (LATITUDE, LONGITUDE))
    _require([False, *latitudes] == [*longitudes, False], "kind")
    profiles: Any = document.get("profiles")
    width = len(feature_owners(columns))
    if profiles is not None:
        _require(isinstance(profiles, list) and profiles, "profiles")
        _require(all(_are(_is_number)(row) and len(row) == width for row in profiles), "profiles")
        profiles = np.array(profiles, float)
    _require(document.get("dtype") in ("float32", "float64"), "dtype")
    for count in ("n_sampled", "n_input_columns"):
        _require(_is_count(document.get(count), least=1), count)
    _require(isinstance(document.get("seeks_placeholders"), bool), "seeks_placeholders")
    return Preparation(columns, profiles, *(document[name] for name in _SETTINGS))


def _column(entry: Any) -> Column:
    _require(isinstance(entry, dict) and "name" in entry, "columns")
    _require_known(entry, _COLUMN_KEYS.keys())
    for key, value in entry.items():
        _require(_COLUMN_KEYS[key](value), key)
    column = Column(**entry)
    for key, kind in (("levels", "category"), ("grades", "rating")):
        if names := list(getattr(column, key)):
            keys = level_keys(pl.Series(names, dtype=pl.String)).drop_nulls()
            _require(keys.n_unique() == len(names), key)
        _require(bool(names) == (column.kind == kind), key)
    _require(column.kind == LONGITUDE or not column.on_globe, "on_globe")
    _require(column.kind != "date" or column.date_format, "date_format")
    _require(
        column.kind != "vector" or (column.source and column.position < column.length), "length"
    )
    return column


def _names(document: dict[str, Any], k: int) -> dict[int, str]:
    names = document.get("names", [None] * k)
    _require(isinstance(names, list) and len(names) == k, "names")
    return check_names({c: name for c, name in enumerate(names) if name is not None}, k)


def _aggregation(document: dict[str, Any]) -> Aggregation | None:
    if "per" not in document:
        return None
    entries = document["per"]
    _require(_are(lambda e: isinstance(e, dict) and e.get("role") in ROLES)(entries), "per")
    roles = [entry.pop("role") for entry in entries]
    columns = [_column(entry) for entry in entries]
    _require(roles[:1] == [KEY] and roles.count(KEY) == 1, "per")
    for column, role in zip(columns, roles, strict=True):
        _require(column.kind in (("date",) if role == DATE else ("number", "rating")), "per")
    _require(_is_count(n_days := document.get("per_days", 0)), "per_days")
    return Aggregation(columns, roles, n_days)


def _cluster_sizes(document: dict[str, Any], k: int, path: Path) -> ClusterSizes | None:
    if "sizes" not in document:
        return None
    for key in ("sizes", "n_outliers"):
        _require(_are(_is_count)(document.get(key)) and len(document[key]) == k, key)
    _require(isinstance(document.get("id_column"), str | None), "id_column")
    cluster_sizes = ClusterSizes(
        document["sizes"], document["n_outliers"], document.get("id_column")
    )
    cluster_sizes.members = partial(cluster_sizes.read_beside, path.resolve())
    return cluster_sizes


def _estimator(document: dict[str, Any], methods: Mapping[str, Any]) -> Any:
    from metaseed.cluster.storing.export import restore_state

    name = document.get("method")
    if name == _OWN_METHOD:
        return restore_state(document.get("state"))
    for method in methods.values():
        if method.__name__ == name and hasattr(method, "predict"):
            return method.restore_state(document.get("state"))
    advice = "" if methods else "; pass methods=metaseed.methods.METHODS"
    raise ValueError(f"Its method {name!r} is unknown{advice}.")
