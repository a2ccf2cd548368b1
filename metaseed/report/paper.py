"""A paper's reproduction as files: a page, its tables as CSV and its plots as PDF and PNG."""

import csv
from collections.abc import Callable, Iterable
from itertools import cycle
from pathlib import Path
from typing import Any

from metaseed._files import whole_files
from metaseed.report.page import embed_figure, render_page, save_figure
from metaseed.report.paper_plots import plot_figure

_FORMATS = "pdf", "png"


def write_findings(
    findings: Any,
    page: Path,
    folder: Path,
    inputs: Iterable[Path],
    is_own: Callable[[Path], bool],
    earlier: Iterable[str],
) -> list[Path]:
    """Write the page, which needs no other file, and return the tables and plots put in `folder`.

    Those of an `earlier` run that this one lacks are removed.
    """
    figures = [plot_figure(plot) for plot in findings.plots]
    images = [
        (plot.title, embed_figure(figure, plot.title))
        for plot, figure in zip(findings.plots, figures, strict=True)
    ]
    html = render_page(
        "paper.html",
        title=findings.title,
        findings=findings,
        claims=[(claim.text, claim.verdict, claim.evidence) for claim in findings.claims],
        tables=[(table, dict(enumerate(table.header))) for table in findings.tables],
        images=images,
    )
    page.write_text(html, encoding="utf-8")

    names = [f"{table.name}.csv" for table in findings.tables]
    names += [f"{plot.name}.{end}" for end in _FORMATS for plot in findings.plots]
    files = [folder / name for name in names]
    stale = [folder / name for name in earlier if name not in names]
    with whole_files([*files, *stale], inputs, is_own, optional=stale) as drafts:
        for table, draft in zip(findings.tables, drafts, strict=False):
            with draft.open("w", encoding="utf-8-sig", newline="") as file:
                csv.writer(file).writerows([table.header, *table.rows])
        for figure, draft in zip(cycle(figures), drafts[len(findings.tables) : len(files)]):
            save_figure(figure, draft)
    return files
