"""A data dictionary as a sheet: reading one, writing columns.csv, and telling the edits in it.

Only a cell that differs from what was written is an edit. So a checksum of each written cell is
kept, in the model file, which must hold no cell of an unused column.
"""

import csv
import os
import re
import warnings
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path
from typing import Any

import polars as pl

from metaseed.tables.dictionary.entry import (
    AGGREGATES,
    EDITABLE,
    FIELDS,
    INPUT,
    NO_CODES,
    RATING,
    ROLES,
    TEXT,
    TYPES,
    Entry,
    as_bound,
    as_number,
    join_items,
    number_text,
    split_items,
)
from metaseed.tables.read.delimited import read_cells
from metaseed.tables.read.table import suggestion

Checksums = dict[str, dict[str, str]]  # of each cell that is not blank, by column and field
_Row = tuple[str, dict[str, str]]  # where it stands, and its cells by field

# A spreadsheet would run these as formulas (CSV injection), or
# save them as another number, date or truth value.
_ALTERED = re.compile(
    r"[-=+@＝＋－＠'\t\r].*|[\W\d_]*\d[\W\d_]*([ap]m?|e[-+]?\d+)?|true|false|"
    r"[\W\d]*(jan|feb|m[aä]r|apr|ma[iy]|jun|jul|aug|sep|o[ck]t|nov|de[cz])[a-z]{0,6}[\W\d]*\d|"
    r"\d+\W*(jan|feb|m[aä]r|apr|ma[iy]|jun|jul|aug|sep|o[ck]t|nov|de[cz])[a-z]{0,6}",
    re.I | re.DOTALL,
)
_WHOLE_NUMBER = re.compile(r"0|-?[1-9]\d{0,9}")
_SPREADSHEET_ERROR = re.compile(r"#(NAME\?|REF!|VALUE!|WERT!|BEZUG!|ERROR!)|Err:\d+")


def read_dictionary(source: Any) -> dict[str, Entry]:
    """Return the entries of a CSV file, a frame, a list of rows or {column: {field: value}}."""
    if isinstance(source, str | os.PathLike):
        path = Path(source)
        return _entries(_file_rows(path / "columns.csv" if path.is_dir() else path))
    if isinstance(source, Mapping):
        if all(isinstance(entry, Entry) for entry in source.values()):
            return dict(source)
        if not all(isinstance(fields, Mapping) for fields in source.values()):
            raise ValueError('A dictionary maps each column to its fields: {"age": {"max": 99}}.')
        source = [{**fields, "column": name} for name, fields in source.items()]
    elif hasattr(source, "columns"):
        source = (
            source.to_dicts() if isinstance(source, pl.DataFrame) else source.to_dict("records")
        )
    rows = [
        (f"Row {i} of the dictionary", {str(field): _text(cell) for field, cell in row.items()})
        for i, row in enumerate(source, 1)
    ]
    for where, cells in rows:
        _check_fields(cells, where)
    return _entries(rows)


def read_edits(path: Path, written: Checksums) -> dict[str, Entry]:
    """Return the cells of an output folder's columns.csv that differ from those `written`."""
    names = {_as_windows_saves(name): name for name in written}
    rows = []
    for where, cells in _file_rows(path):
        name = cells["column"] if cells["column"] in written else names.get(cells["column"])
        own = written.get(name or "", {})
        edited = {
            field: text
            for field, text in cells.items()
            if field in EDITABLE and text and _checksum(text) not in own.get(field, "").split()
        }
        if "missing" in own and cells.get("missing") == "":
            warnings.warn(
                f"{where}: an emptied cell is proposed anew; for no missing code, type {NO_CODES}.",
                stacklevel=2,
            )
        edited |= {field: cells[field] for field in _kept_beside(edited, cells) if cells.get(field)}
        rows.append((where, edited | {"column": name or cells["column"]}))
    return _entries(rows)


def _kept_beside(edited: Mapping[str, str], cells: Mapping[str, str]) -> list[str]:
    """The unedited fields on which a line's edits rest, which must not be proposed anew."""
    kind = cells.get("type", "").lower()
    if edited.keys() & {"type", "values"} and kind != TEXT:
        return ["role", "type", *["values"] * (kind == RATING)]
    return ["role"] * bool(edited.keys() & {"missing", "min", "max"} and cells.get("role") == INPUT)


def as_frame(entries: Iterable[Entry]) -> pl.DataFrame:
    """Return the dictionary as a frame of text, with one row for each entry."""
    rows = [list(_cells(entry).values()) for entry in entries]
    return pl.DataFrame(rows, dict.fromkeys(FIELDS, pl.String), orient="row")


def with_edits(entries: Mapping[str, Entry], edits: Mapping[str, Entry]) -> list[Entry]:
    """Return the lines to write: an edit stays, though an option or another table overrules it."""
    lines = dict(entries)
    for name, edit in edits.items():
        used = entries.get(name, Entry(name, reason="not in this table"))
        reason = used.reason
        if name in entries and edit.role not in ("", used.role):
            reason = f"in the last run: {used.role} ({used.reason})"
        lines[name] = replace(edit.merged_onto(used), reason=reason)
    return list(lines.values())


def checksums(
    lines: Iterable[Entry],
    edits: Mapping[str, Entry] = {},
    earlier: Mapping[str, dict[str, str]] = {},
) -> Checksums:
    """Return the checksums of written lines. An edited cell keeps its earlier one, and so stays."""
    found = {}
    for line in lines:
        edited = edits[line.column].declared() if line.column in edits else {}
        own = {field: x for field, x in earlier.get(line.column, {}).items() if field in edited}
        for field, text in _cells(line).items():
            if text and field in EDITABLE and field not in edited:
                own[field] = " ".join(sorted(map(_checksum, {text, _as_windows_saves(text)})))
        found[line.column] = own
    return found


def write_dictionary(path: Path, lines: Iterable[Entry], separator: str | None) -> None:
    """Write CSV for a spreadsheet, with semicolons if the input had them."""
    with path.open("w", encoding="utf-8-sig", errors="replace", newline="") as file:
        writer = csv.writer(file, delimiter=";" if separator == ";" else ",")
        writer.writerow(FIELDS)
        writer.writerows(map(_guarded, _cells(line).values()) for line in lines)


def _cells(entry: Entry) -> dict[str, str]:
    cells = {field: getattr(entry, field) for field in FIELDS}
    pairs = entry.values.items()
    cells["values"] = join_items((x,) if x == label else (x, label) for x, label in pairs)
    return cells | {field: join_items(zip(cells[field])) for field in ("missing", "aggregate")}


def _guarded(text: str) -> str:
    return f"'{text}" if _ALTERED.fullmatch(text) and not _WHOLE_NUMBER.fullmatch(text) else text


def _checksum(text: str) -> str:
    spaced = " ".join(text.split())  # a spreadsheet may change line ends
    return f"{zlib.crc32(spaced.encode(errors='replace')):x}"


def _as_windows_saves(text: str) -> str:
    """Excel's plain "CSV" has a question mark for each letter that its code page lacks."""
    return text.encode("cp1252", "replace").decode("cp1252")


def _text(cell: Any) -> str:
    """A value from Python, as it would stand in the sheet."""
    if isinstance(cell, Mapping):
        return join_items((_text(value), _text(label)) for value, label in cell.items())
    if isinstance(cell, list | tuple):
        return join_items((_text(value),) for value in cell)
    if cell is None or str(cell) in ("nan", "<NA>"):
        return ""
    return number_text(cell) if isinstance(cell, float) else str(cell).strip()


def _file_rows(path: Path) -> list[_Row]:
    with path.open("rb") as file:
        if file.read(4) in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
            raise ValueError(f"{path} is a workbook; save the dictionary as CSV.")
    lines = [(number, cells) for number, cells in read_cells(path) if any(map(str.strip, cells))]
    if not lines:
        return []
    header = [cell.strip().lower() for cell in lines[0][1]]
    _check_fields(list(filter(None, header)), f"{path}, line {lines[0][0]}")
    rows = []
    for number, cells in lines[1:]:
        where, texts = f"{path}, line {number}", [x.strip().removeprefix("'") for x in cells]
        pairs = list(zip_longest(header, texts, fillvalue=""))
        if extra := [text for field, text in pairs if text and not field]:
            raise ValueError(f"{where}: {extra[0]!r} stands under no field.")
        rows.append((where, dict(pairs)))
    return rows


def _check_fields(fields: Iterable[str], where: str) -> None:
    fields = list(fields)
    if "column" not in fields:
        raise ValueError(
            f"{where}: a dictionary needs the field 'column', with the columns' names."
        )
    for field in fields:
        if field not in FIELDS:
            raise ValueError(f"{where}: {field!r} is not one of the fields {', '.join(FIELDS)}.")
        if fields.count(field) > 1:
            raise ValueError(f"{where}: the field {field!r} stands twice.")


def _entries(rows: Iterable[_Row]) -> dict[str, Entry]:
    entries: dict[str, Entry] = {}
    for where, cells in rows:
        entry = _entry(where, cells)
        if entry.column in entries:
            raise entry.error("has a line already")
        entries[entry.column] = entry
    return {name: entry for name, entry in entries.items() if entry.declared()}


def _numbers_in(code: str) -> list[str]:
    """Split a list of numbers that was typed with commas or semicolons, as in "998, 999"."""
    parts = re.split(r"\s*;\s*|,\s+|,(?=-)", code)
    return parts if all(as_number(part) is not None for part in parts) else [code]


def _entry(where: str, cells: Mapping[str, str]) -> Entry:
    role, kind, label, values, missing, low, high, aggregate = (cells.get(x, "") for x in EDITABLE)
    # Typed into a spreadsheet, -1|99 may have become the formula =-1|99.
    codes = [x for code, _ in split_items(missing.removeprefix("=")) for x in _numbers_in(code)]
    entry = Entry(
        cells["column"],
        role.lower(),
        kind.lower(),
        label,
        dict(split_items(values.removeprefix("="))),
        tuple(codes),
        low,
        high,
        tuple(re.findall(r"[^\s|,;]+", aggregate.lower())),
        reason="set in the dictionary",
        line=where,
    )
    if not entry.column:
        raise ValueError(f"{where}: the name of the column is blank.")
    for field in (
        field for field in EDITABLE if _SPREADSHEET_ERROR.fullmatch(cells.get(field, ""))
    ):
        raise entry.error(
            f"has {cells[field]} under {field}; type an apostrophe first, as in '-1|99"
        )
    words = [("role", entry.role, ROLES), ("type", entry.type, TYPES)]
    for field, word, known in words + [("aggregate", x, AGGREGATES) for x in entry.aggregate]:
        if word and word not in known:
            hint = suggestion(word, known).removesuffix(".")
            problem = f"has the {field} {word!r}, which is not one of {', '.join(known)}"
            raise entry.error(problem + hint)
    if "none" in entry.aggregate and len(entry.aggregate) > 1:
        raise entry.error("has the aggregate none beside another")
    for field, text, bound in zip(("min", "max"), (low, high), entry.bounds, strict=True):
        if text and bound is None:
            raise entry.error(f"has the {field} {text!r}, which is no plain number or ISO date")
    if low and high and as_bound(low) > as_bound(high):  # type: ignore[operator]
        raise entry.error(f"has the min {low}, which is above its max {high}")
    return entry
