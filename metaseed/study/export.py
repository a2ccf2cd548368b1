"""A study's tables as CSV and LaTeX."""

import math
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from metaseed._files import whole_files
from metaseed._text import latex, write_csv
from metaseed.study.results import TABLES


def write_tables(tables: dict[str, list], folder: Path) -> None:
    """Write NAME.csv in full precision and NAME.tex rounded, for each table."""
    for name in TABLES:  # one without rows now may be left over from a smaller study
        rows, pair = tables.get(name), [folder / f"{name}.csv", folder / f"{name}.tex"]
        is_own = partial(_is_table, rows[0]._fields if rows else ())
        with whole_files(pair, is_own=is_own, optional=pair) as (csv, tex):
            if rows:
                write_csv(csv, [rows[0]._fields, *rows])
                tex.write_text(_latex(rows), encoding="utf-8")


def _is_table(fields: Sequence[str], file: Path) -> bool:
    """Whether a file has the header of these `fields`, or the same as its twin in CSV or LaTeX."""
    csv, tex = (
        path.read_text("utf-8", "replace") if path.is_file() else ""
        for path in map(file.with_suffix, (".csv", ".tex"))
    )
    stated = csv.partition("\n")[0].split(",")
    if f"\\hline\n{_latex_header(stated)}\n" in tex:
        return True
    if file.suffix == ".csv":
        return stated == list(fields)
    return f"\\hline\n{_latex_header(fields)}\n" in tex


def _latex_header(fields: Sequence[str]) -> str:
    return _latex_row([field.replace("_", " ") for field in fields])


def _latex_row(cells: Sequence[Any]) -> str:
    return " & ".join(map(_cell, cells)) + r" \\"


def _latex(rows: list) -> str:
    columns = "".join("l" if isinstance(cell, str | bool) else "r" for cell in rows[0])
    first, rest = _latex_header(rows[0]._fields), map(_latex_row, rows)
    begin, rule = rf"\begin{{tabular}}{{{columns}}}", r"\hline"
    return "\n".join([begin, rule, first, rule, *rest, rule, r"\end{tabular}", ""])


def _cell(value: Any) -> str:
    if isinstance(value, str):
        return latex(value)
    if isinstance(value, bool):
        return "yes" if value else "no"
    if not math.isfinite(value):
        return "--"
    mantissa, _, exponent = f"{value:.6g}".partition("e")
    return rf"${mantissa} \times 10^{{{int(exponent)}}}$" if exponent else f"${mantissa}$"
