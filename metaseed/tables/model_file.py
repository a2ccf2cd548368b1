"""The schema of a model file, which msgspec checks, and the rules that tie its parts together."""

import json
import re
from dataclasses import MISSING, dataclass, field, fields, is_dataclass
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import polars as pl
from msgspec import Meta

from metaseed.tables.dictionary.entry import AGGREGATES, ROLES, TYPES, Entry
from metaseed.tables.dictionary.sheet import Checksums
from metaseed.tables.migrations import MIGRATIONS
from metaseed.tables.prepare.columns import KINDS, Column, Count, feature_owners, level_keys
from metaseed.tables.prepare.places import LATITUDE, LONGITUDE
from metaseed.tables.prepare.row_scale import ROW_SCALES
from metaseed.tables.transactions import Aggregation

FORMAT, VERSION = "metaseed-model", 3
MAX_BYTES = 2 * 10**9

_Size = Annotated[float, Meta(ge=0, lt=1e300)]


@dataclass
class StoredLimits:
    """As `Sizing`, with null for no limit."""

    size_min: _Size | list[_Size | None] | None = None
    size_max: _Size | list[_Size | None] | None = None
    equal_sizes: bool = False
    weight: str | None = None


@dataclass(kw_only=True)
class ModelFile:
    """The keys of a model file. One that holds its default is not written."""

    format: str
    version: int
    columns: Annotated[list[Column], Meta(min_length=1)]
    dtype: Literal["float32", "float64"]
    n_sampled: Annotated[int, Meta(ge=1, le=2**62)]
    seeks_placeholders: bool
    n_input_columns: Annotated[int, Meta(ge=1)]
    scale: Literal["standard", "minmax", "none"]
    profiles: Annotated[list[list[float]], Meta(min_length=1)] | None = None
    names: list[str | None] | None = None
    per: Aggregation | None = None
    limits: StoredLimits | None = None
    sizes: list[Count] | None = None
    n_outliers: list[Count] | None = None
    id_column: str | None = None
    dictionary: list[Entry] = field(default_factory=list)
    written: Checksums = field(default_factory=dict)
    method: str
    state: dict[str, Any]

    def dumps(self) -> str:
        """Return JSON with a line for each key."""
        entries = (
            f"{json.dumps(key)}: {json.dumps(value, ensure_ascii=False, allow_nan=False)}"
            for key, value in _plain(self).items()
        )
        return "{\n" + ",\n".join(entries) + "\n}\n"


def read_document(path: Path) -> dict[str, Any]:
    """Return the JSON of a model file of any version that can be migrated, not yet checked."""
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"{path} is over the limit of 2 GB for a model file.")
    try:
        document = msgspec.json.decode(path.read_bytes().removeprefix(b"\xef\xbb\xbf"))
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not a model file, or is cut off: it is not JSON.") from error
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


def check_document(document: dict[str, Any]) -> ModelFile:
    """Migrate a document to today's version, and check every part but the estimator's state."""
    while document["version"] < VERSION:
        document = MIGRATIONS[document["version"]](document)
    try:
        stored = msgspec.convert(document, ModelFile)
    except msgspec.ValidationError as error:
        # The message ends in the key, as in "missing required field `x`" or "at `$.columns[0].x`".
        key = re.findall(r"field `(\w+)`", str(error)) or re.findall(r"\.(\w+)", str(error))
        raise ValueError(f"Its {key[-1]!r} is missing or damaged: {error}.") from error
    _refuse_unknown(document, stored)
    for column in stored.columns + (stored.per.columns if stored.per else []):
        _check_column(column)
    _check_features(stored)
    for entry in stored.dictionary:
        is_known = entry.role in ("", *ROLES) and entry.type in ("", *TYPES)
        require(is_known and set(entry.aggregate) <= set(AGGREGATES), "dictionary")
    return stored


def require(is_sound: object, key: str) -> None:
    """Refuse a part that does not agree with the others."""
    if not is_sound:
        raise ValueError(f"Its {key!r} is missing or damaged.")


def _plain(value: Any) -> Any:
    """Dataclasses as JSON objects without their defaults, so a new key needs no new version."""
    if isinstance(value, list) and value and is_dataclass(value[0]):
        return list(map(_plain, value))
    if not is_dataclass(value):
        return value
    defaults = _defaults(type(value))  # type: ignore[arg-type]
    own = ((key, getattr(value, key)) for key in defaults)
    return {key: _plain(x) for key, x in own if x != defaults[key]}


@cache
def _defaults(cls: Any) -> dict[str, Any]:
    return {
        f.name: f.default if f.default_factory is MISSING else f.default_factory()
        for f in fields(cls)
    }


def _refuse_unknown(plain: Any, parsed: Any) -> None:
    """Passing over a key would label rows in another way than the model's maker meant."""
    if isinstance(parsed, list) and parsed and is_dataclass(parsed[0]):
        for pair in zip(plain, parsed, strict=True):
            _refuse_unknown(*pair)
    elif is_dataclass(parsed):
        for key, value in plain.items():
            if key not in _defaults(type(parsed)):  # type: ignore[arg-type]
                raise ValueError(f"Its {key!r} is unknown to this metaseed; update metaseed.")
            _refuse_unknown(value, getattr(parsed, key))


def _check_column(column: Column) -> None:
    require(column.kind in KINDS, "kind")
    for key, kind in (("levels", "category"), ("grades", "rating")):
        if names := list(getattr(column, key)):
            keys = level_keys(pl.Series(names, dtype=pl.String)).drop_nulls()
            require(keys.n_unique() == len(names), key)
        require(bool(names) == (column.kind == kind), key)
    require(set(column.codes.values()) <= {*column.levels, *column.grades}, "codes")
    require(column.kind == LONGITUDE or not column.on_globe, "on_globe")
    require(column.kind != "date" or column.date_format, "date_format")
    require(
        column.kind != "vector" or (column.source and column.position < column.length), "length"
    )
    require(not column.option or (column.option.strip() and len(column.levels) == 2), "option")
    require(column.row_scale in ("", *ROW_SCALES * (not column.levels)), "row_scale")
    if column.levels:  # its values are the levels' indices
        require((column.min, column.max, column.placeholders) == (None, None, []), "levels")


def _check_features(stored: ModelFile) -> None:
    columns = stored.columns
    require(len({column.name for column in columns}) == len(columns), "columns")
    require(all(column.length <= len(columns) for column in columns), "length")
    for column in columns:
        require(len(column.shares) == len(column.levels or column.quantiles) > 0, "shares")
    latitudes, longitudes = ([c.kind == kind for c in columns] for kind in (LATITUDE, LONGITUDE))
    require([False, *latitudes] == [*longitudes, False], "kind")
    width = len(feature_owners(columns))
    require(all(len(row) == width for row in stored.profiles or []), "profiles")
