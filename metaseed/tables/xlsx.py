"""The labelled rows and the profiles as a workbook, in which text stays text.

Sheets are put together column by column in polars: a writer that takes one cell at a time would
outlast the rest of a run several times.
"""

import zipfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from metaseed.tables.labelled import LabelledRows
from metaseed.tables.read.vectors import as_text
from metaseed.tables.writing import header_with_results

MAX_ROWS, MAX_COLUMNS, _LONGEST_TEXT = 1_048_576, 16_384, 32_767
_BOLD, _DAY, _MOMENT, _PERCENT, _DECIMALS = range(1, 6)  # the styles in _STYLES
_SERIAL_OF_1970, _FIRST_SURE_SERIAL = 25_569, 61  # spreadsheets disagree before March 1900
_SCHEMAS = "http://schemas.openxmlformats.org"
_MAIN, _LINKS = (
    f"{_SCHEMAS}/spreadsheetml/2006/main",
    f"{_SCHEMAS}/officeDocument/2006/relationships",
)
_TYPE = "application/vnd.openxmlformats-"
_STYLES = (
    f'<styleSheet xmlns="{_MAIN}"><numFmts count="2">'
    '<numFmt numFmtId="164" formatCode="yyyy-mm-dd"/>'
    '<numFmt numFmtId="165" formatCode="yyyy-mm-dd hh:mm:ss"/></numFmts><fonts count="2">'
    + "".join(f'<font>{b}<sz val="11"/><name val="Calibri"/></font>' for b in ("", "<b/>"))
    + '</fonts><fills count="2"><fill><patternFill patternType="none"/></fill><fill>'
    '<patternFill patternType="gray125"/></fill></fills><borders count="1"><border/></borders>'
    '<cellStyleXfs count="1"><xf/></cellStyleXfs><cellXfs count="6">'
    '<xf/><xf fontId="1" applyFont="1"/>'
    + "".join(f'<xf numFmtId="{code}" applyNumberFormat="1"/>' for code in (164, 165, 10, 4))
    + '</cellXfs><cellStyles count="1"><cellStyle name="Normal" xfId="0" builtinId="0"/>'
    "</cellStyles></styleSheet>"
)
# XML cannot hold most control characters, so the format spells them _x0001_.
_ESCAPES = {"&": "&amp;", "<": "&lt;", ">": "&gt;"} | {
    chr(code): f"_x{code:04X}_" for code in (*range(9), *range(11, 32), 0xFFFE, 0xFFFF)
}


def write_workbook(path: Path, rows: LabelledRows, summary: dict[str, Any] | None = None) -> None:
    """Write the sheet "clusters", and "profiles" if there is the summary of a fit."""
    header = header_with_results(rows.table.header, rows.names)
    if rows.table.n_rows >= MAX_ROWS or max(len(header), rows.n_clusters + 4) > MAX_COLUMNS:
        raise ValueError(
            f"A sheet holds {MAX_ROWS - 1:,} rows of {MAX_COLUMNS:,} columns, which is too few for "
            f"{rows.table.origin.name} with its results; use CSV."
        )
    titles = [
        f"Cluster {c}" + (f": {rows.names[c]}" if c in rows.names else "")
        for c in range(rows.n_clusters)
    ]
    sheets = {"clusters": _sheet(header, _labelled_rows(rows), 14)}
    if summary:
        titles = ["Column", "Value", "Used", *titles, "All"]
        sheets["profiles"] = _sheet(titles, _profile_rows(summary), 20)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        parts: dict[str, Iterable[str]] = {name: [xml] for name, xml in _frame([*sheets]).items()}
        parts |= {f"xl/worksheets/sheet{i}.xml": xml for i, xml in enumerate(sheets.values(), 1)}
        for name, pieces in parts.items():
            with archive.open(name, "w") as part:
                part.write(b'<?xml version="1.0" encoding="UTF-8" standalone="yes"?>\n')
                for piece in pieces:
                    part.write(piece.encode())


def _frame(sheets: Sequence[str]) -> dict[str, str]:
    """The parts that say what is where."""
    paths = {f"worksheets/sheet{i + 1}.xml": "worksheet" for i in range(len(sheets))}
    paths["styles.xml"] = "styles"

    def links(targets: dict[str, str]) -> str:
        entries = (
            f'<Relationship Id="rId{i}" Type="{_LINKS}/{kind}" Target="{path}"/>'
            for i, (path, kind) in enumerate(targets.items(), 1)
        )
        space = f"{_SCHEMAS}/package/2006/relationships"
        return f'<Relationships xmlns="{space}">{"".join(entries)}</Relationships>'

    types = (
        f'<Override PartName="/xl/{path}" '
        f'ContentType="{_TYPE}officedocument.spreadsheetml.{kind}+xml"/>'
        for path, kind in {"workbook.xml": "sheet.main", **paths}.items()
    )
    tabs = (
        f'<sheet name="{name}" sheetId="{i}" r:id="rId{i}"/>' for i, name in enumerate(sheets, 1)
    )
    return {
        "[Content_Types].xml": f'<Types xmlns="{_SCHEMAS}/package/2006/content-types">'
        f'<Default Extension="rels" ContentType="{_TYPE}package.relationships+xml"/>'
        f'<Default Extension="xml" ContentType="application/xml"/>{"".join(types)}</Types>',
        "_rels/.rels": links({"xl/workbook.xml": "officeDocument"}),
        "xl/workbook.xml": f'<workbook xmlns="{_MAIN}" xmlns:r="{_LINKS}">'
        f"<bookViews><workbookView/></bookViews><sheets>{''.join(tabs)}</sheets></workbook>",
        "xl/_rels/workbook.xml.rels": links(paths),
        "xl/styles.xml": _STYLES,
    }


def _sheet(header: Sequence[str], blocks: Iterable[list[pl.Series]], width: int) -> Iterator[str]:
    """Blocks hold the XML of each cell from its attributes on, or null for an empty one."""
    yield (
        f'<worksheet xmlns="{_MAIN}"><sheetViews><sheetView workbookViewId="0"><pane ySplit="1" '
        'topLeftCell="A2" activePane="bottomLeft" state="frozen"/></sheetView></sheetViews><cols>'
        f'<col min="1" max="{len(header)}" width="{width}" customWidth="1"/></cols><sheetData>'
    )
    titles = f' s="{_BOLD}"' + _texts(pl.Series(header, dtype=pl.String))
    yield _row_xml([titles[j : j + 1] for j in range(len(header))], 1)
    first = 2
    for cells in blocks:
        yield _row_xml(cells, first)
        first += len(cells[0])
    yield "</sheetData></worksheet>"


def _row_xml(columns: list[pl.Series], first: int) -> str:
    frame = pl.DataFrame({str(j): cells for j, cells in enumerate(columns)})
    frame = frame.with_columns(row=pl.int_range(first, first + frame.height).cast(pl.String))
    cells = (
        pl.format(f'<c r="{_letters(j)}{{}}"{{}}</c>', "row", str(j)) for j in range(len(columns))
    )
    parts = [pl.format('<row r="{}">', "row"), *cells, pl.lit("</row>")]
    return str(frame.select(pl.concat_str(parts, ignore_nulls=True).str.join()).item())


def _letters(column: int) -> str:
    return (_letters(column // 26 - 1) if column >= 26 else "") + chr(ord("A") + column % 26)


def _texts(cells: pl.Series) -> pl.Series:
    text = cells.replace("", None).str.head(_LONGEST_TEXT)
    text = text.str.replace_all(r"_(x[0-9A-Fa-f]{4})", "_x005F_${1}").str.replace_many(_ESCAPES)
    return ' t="inlineStr"><is><t xml:space="preserve">' + text + "</t></is>"


def _numbers(cells: pl.Series, style: int = 0) -> pl.Series:
    text = cells.cast(pl.String).set(
        ~cells.cast(pl.Float64, strict=False).is_finite().fill_null(False), None
    )
    return (f' s="{style}"' if style else "") + ("><v>" + text + "</v>")


def _moments(cells: pl.Series, style: int) -> pl.Series:
    days = cells.cast(pl.Datetime("ms"), strict=False).to_physical() / 86_400_000 + _SERIAL_OF_1970
    return _numbers(days.set((days < _FIRST_SURE_SERIAL).fill_null(False), None), style)


def _truths(cells: pl.Series) -> pl.Series:
    return ' t="b"><v>' + cells.cast(pl.UInt8).cast(pl.String) + "</v>"


def _typed(cells: pl.Series) -> pl.Series:
    """The cells of a column that has a type of its own."""
    if cells.dtype == pl.Boolean:
        return _truths(cells)
    text = as_text(cells).cast(pl.String)
    if cells.dtype in (pl.Date, pl.Datetime):
        return _moments(cells, _DAY if cells.dtype == pl.Date else _MOMENT).fill_null(_texts(text))
    if cells.dtype.is_integer() and (cells.cast(pl.Float64).abs() >= 1e15).any():
        return _texts(text)  # a spreadsheet would round them
    return _numbers(cells) if cells.dtype.is_numeric() else _texts(text)


def _restored(cells: pl.Series, is_text: np.ndarray) -> pl.Series:
    """The cells of a workbook, which were read as text, with the types that they had there."""
    stored = cells.set(pl.Series(is_text), None)
    xml = _numbers(stored)
    if xml.count() < stored.count():
        xml = xml.fill_null(_truths(stored.replace_strict({"TRUE": 1, "FALSE": 0}, default=None)))
        for form, style in (("%Y-%m-%d", _DAY), ("%Y-%m-%d %H:%M:%S%.f", _MOMENT)):
            xml = xml.fill_null(_moments(stored.str.to_datetime(form, strict=False), style))
    return xml.fill_null(_texts(cells)) if xml.count() < cells.count() else xml


def _labelled_rows(rows: LabelledRows) -> Iterator[list[pl.Series]]:
    table, text_cells = rows.table, rows.table.origin.text_cells
    text_lines = {j: np.concatenate(lines) for j, lines in (text_cells or {}).items()}

    def cells_of(block: pl.DataFrame, start: int) -> list[pl.Series]:
        results = rows.results(slice(start, start + block.height), decimals=3).get_columns()
        if text_cells is None:
            return [_typed(cells) for cells in (*block.get_columns(), *results)]
        lines = table.lines(np.arange(start, start + block.height))
        return [
            _restored(cells, np.isin(lines, text_lines.get(j, [])))
            for j, cells in enumerate(block.get_columns())
        ] + [_typed(cells) for cells in results]

    return table.map_blocks(cells_of)


def _profile_rows(summary: dict[str, Any]) -> Iterator[list[pl.Series]]:
    sizes, clusters = summary["sizes"], summary["clusters"]
    lines: list[tuple[Any, ...]] = [
        ("Rows", None, None, 0, [*sizes, sum(sizes)]),
        ("Share of rows", None, None, _PERCENT, [*(size / sum(sizes) for size in sizes), 1]),
        ("Outliers", None, None, 0, [*(c["n_outliers"] for c in clusters), summary["n_outliers"]]),
        ("Stability", None, None, _DECIMALS, [*summary["stability"], None]),
    ]
    for column in summary["profiles"]:
        name, used = column["label"], "yes" if column["used"] else "no"
        style = _PERCENT if column["unit"] == "%" else 0
        for line in column["lines"]:
            what = "mean" if line["level"] is None else line["level"]
            lines.append((name, what, used, style, [*line["values"], line["overall"]]))
            if line["spreads"]:
                lines.append((name, "standard deviation", used, style, line["spreads"]))
    *labels, styles, values = zip(*lines, strict=True)
    yield [_texts(pl.Series(cells, dtype=pl.String)) for cells in labels] + [
        pl.Series(list(map(_figure, own, styles)), dtype=pl.String)
        for own in zip(*values, strict=True)
    ]


def _figure(value: float | str | None, style: int) -> str | None:
    if isinstance(value, str):  # a date in ISO form
        return f' t="inlineStr"><is><t>{value}</t></is>'
    return None if value is None else f' s="{style}"><v>{value:.8g}</v>'
