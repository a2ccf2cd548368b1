"""The labelled rows and the profiles as a workbook, in which text stays text.

Sheets are put together column by column in polars: XlsxWriter, which takes one cell at a time, is
ten times as slow, and would outlast the rest of a run.
"""

import warnings
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any
from xml.sax.saxutils import quoteattr

import numpy as np
import polars as pl

from metaseed.tables.labelled import LabelledRows
from metaseed.tables.read.sheet_xml import column_letters
from metaseed.tables.read.table import Table
from metaseed.tables.read.vectors import as_text
from metaseed.tables.writing import header_with_results
from metaseed.tables.xlsx_cells import (
    BOLD,
    DECIMALS,
    FORMATS,
    MAX_TEXT_LENGTH,
    PERCENT,
    column_writer,
    restored_cells,
    text_cells,
    typed_cells,
)

MAX_ROWS, MAX_COLUMNS = 1_048_576, 16_384
_FIRST_CUSTOM_FORMAT = 164  # lower ids are built in
_MARKUP_BYTES = 100  # around a cell's value, at most
# A part past 2 GB needs zip64, which must be chosen beforehand and which older programs refuse.
_ZIP64_BYTES = 10**9
_SCHEMAS = "http://schemas.openxmlformats.org"
_MAIN, _LINKS = (
    f"{_SCHEMAS}/spreadsheetml/2006/main",
    f"{_SCHEMAS}/officeDocument/2006/relationships",
)
_TYPE = "application/vnd.openxmlformats-"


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
    formats, hidden = list(FORMATS), rows.table.origin.hidden_columns
    sheets = {"clusters": _sheet(header, _labelled_rows(rows, formats), 14, hidden)}
    if summary:
        titles = ["Column", "Value", "Used", *titles, "All"]
        sheets["profiles"] = _sheet(titles, _profile_rows(summary), 20)
    is_huge = _estimated_bytes(rows.table) > _ZIP64_BYTES
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        parts: dict[str, Iterable[str]] = {n: [xml] for n, xml in _manifest([*sheets]).items()}
        parts["xl/styles.xml"] = [_styles(formats)]
        parts |= {f"xl/worksheets/sheet{i}.xml": xml for i, xml in enumerate(sheets.values(), 1)}
        for name, pieces in parts.items():
            with archive.open(name, "w", force_zip64=is_huge and "sheet1" in name) as part:
                part.write(b'<?xml version="1.0" encoding="UTF-8" standalone="yes"?>\n')
                for piece in pieces:
                    part.write(piece.encode())


def _estimated_bytes(table: Table) -> float:
    row_bytes = table.sample.estimated_size() / table.sample.height
    return table.n_rows * (row_bytes + _MARKUP_BYTES * len(table.columns))


def _styles(formats: Sequence[str]) -> str:
    """One style for each number format; that at the position BOLD has the second font."""
    ids = [0 if form == "General" else _FIRST_CUSTOM_FORMAT + i for i, form in enumerate(formats)]
    codes = [
        f'<numFmt numFmtId="{id_}" formatCode={quoteattr(form)}/>'
        for id_, form in zip(ids, formats, strict=True)
        if id_
    ]
    styles = (
        f'<xf numFmtId="{id_}" fontId="{int(i == BOLD)}" applyNumberFormat="1" applyFont="1"/>'
        for i, id_ in enumerate(ids)
    )
    fonts = (f'<font>{bold}<sz val="11"/><name val="Calibri"/></font>' for bold in ("", "<b/>"))
    return (
        f'<styleSheet xmlns="{_MAIN}"><numFmts count="{len(codes)}">{"".join(codes)}</numFmts>'
        f'<fonts count="2">{"".join(fonts)}</fonts><fills count="2">'
        '<fill><patternFill patternType="none"/></fill>'
        '<fill><patternFill patternType="gray125"/></fill></fills>'
        '<borders count="1"><border/></borders><cellStyleXfs count="1"><xf/></cellStyleXfs>'
        f'<cellXfs count="{len(ids)}">{"".join(styles)}</cellXfs><cellStyles count="1">'
        '<cellStyle name="Normal" xfId="0" builtinId="0"/></cellStyles></styleSheet>'
    )


def _manifest(sheets: Sequence[str]) -> dict[str, str]:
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
    }


def _sheet(
    header: Sequence[str], blocks: Iterable[list[pl.Series]], width: int, hidden: Sequence[int] = ()
) -> Iterator[str]:
    """Blocks hold the XML of each cell from its attributes on, or null for an empty one."""
    columns = (
        f'<col min="{j}" max="{j}" width="{width}" customWidth="1" '
        f'hidden="{int(j - 1 in hidden)}"/>'
        for j in range(1, len(header) + 1)
    )
    yield (
        f'<worksheet xmlns="{_MAIN}"><sheetViews><sheetView workbookViewId="0"><pane ySplit="1" '
        'topLeftCell="A2" activePane="bottomLeft" state="frozen"/></sheetView></sheetViews><cols>'
        f"{''.join(columns)}</cols><sheetData>"
    )
    titles = f' s="{BOLD}"' + text_cells(pl.Series(header, dtype=pl.String))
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
        pl.format(f'<c r="{column_letters(j)}{{}}"{{}}</c>', "row", str(j))
        for j in range(len(columns))
    )
    parts = [pl.format('<row r="{}">', "row"), *cells, pl.lit("</row>")]
    return str(frame.select(pl.concat_str(parts, ignore_nulls=True).str.join()).item())


def _labelled_rows(rows: LabelledRows, formats: list[str]) -> Iterator[list[pl.Series]]:
    """Add the formats that the table needs at once, and return its blocks of cells."""
    table, stored_text = rows.table, rows.table.origin.text_cells
    text_lines = {j: np.concatenate(lines) for j, lines in (stored_text or {}).items()}
    writers = [column_writer(table, name, formats) for name in table.columns if stored_text is None]
    truncated: set[str] = set()

    def cells_of(block: pl.DataFrame, start: int) -> list[pl.Series]:
        columns = block.get_columns()
        truncated.update(cells.name for cells in columns if _is_too_long(cells))
        if stored_text is None:
            own = [write(cells) for write, cells in zip(writers, columns, strict=True)]
        else:
            lines = table.lines(np.arange(start, start + block.height))
            own = [
                restored_cells(x, np.isin(lines, text_lines.get(j, [])))
                for j, x in enumerate(columns)
            ]
        results = rows.results(slice(start, start + block.height), decimals=3)
        return own + [typed_cells(cells) for cells in results.get_columns()]

    def blocks() -> Iterator[list[pl.Series]]:
        yield from table.map_blocks(cells_of)
        for name in sorted(truncated):
            warnings.warn(
                f"In the workbook, cells of column {name!r} were cut to {MAX_TEXT_LENGTH:,} "
                "characters, which is all that a cell holds; a CSV file keeps them whole.",
                stacklevel=4,
            )

    return blocks()


def _is_too_long(cells: pl.Series) -> bool:
    text = as_text(cells)
    return text.dtype == pl.String and (text.str.len_chars() > MAX_TEXT_LENGTH).any()


def _profile_rows(summary: dict[str, Any]) -> Iterator[list[pl.Series]]:
    sizes, clusters = summary["sizes"], summary["clusters"]
    lines: list[tuple[Any, ...]] = [
        ("Rows", None, None, 0, [*sizes, sum(sizes)]),
        ("Share of rows", None, None, PERCENT, [*(size / sum(sizes) for size in sizes), 1]),
        ("Outliers", None, None, 0, [*(c["n_outliers"] for c in clusters), summary["n_outliers"]]),
        ("Stability", None, None, DECIMALS, [*summary["stability"], None]),
    ]
    for column in summary["profiles"]:
        name, used = column["label"], "yes" if column["used"] else "no"
        style = PERCENT if column["unit"] == "%" else 0
        for line in column["lines"]:
            what = "mean" if line["level"] is None else line["level"]
            lines.append((name, what, used, style, [*line["values"], line["overall"]]))
            if line["spreads"]:
                lines.append((name, "standard deviation", used, style, line["spreads"]))
    *labels, styles, values = zip(*lines, strict=True)
    yield [text_cells(pl.Series(cells, dtype=pl.String)) for cells in labels] + [
        pl.Series(list(map(_figure, own, styles)), dtype=pl.String)
        for own in zip(*values, strict=True)
    ]


def _figure(value: float | str | None, style: int) -> str | None:
    if isinstance(value, str):  # a date in ISO form
        return f' t="inlineStr"><is><t>{value}</t></is>'
    return None if value is None else f' s="{style}"><v>{value:.8g}</v>'
