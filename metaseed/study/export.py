"""A study's tables as CSV and LaTeX."""

import math
from pathlib import Path
from typing import Any

from metaseed._files import whole_files
from metaseed._text import latex, write_csv
from metaseed.study.results import TABLES


def write_tables(tables: dict[str, list], folder: Path) -> None:
    """Write NAME.csv in full precision and NAME.tex rounded, for each table."""
    for name in TABLES:  # one without rows now may be left over from a smaller study
        with whole_files([folder / f"{name}.csv", folder / f"{name}.tex"]) as (csv, tex):
            if rows := tables.get(name):
                write_csv(csv, [rows[0]._fields, *rows])
                tex.write_text(_latex(rows), encoding="utf-8")


def _latex(rows: list) -> str:
    columns = "".join("l" if isinstance(cell, str | bool) else "r" for cell in rows[0])
    header = [field.replace("_", " ") for field in rows[0]._fields]
    first, *rest = (" & ".join(map(_cell, row)) + r" \\" for row in (header, *rows))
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
