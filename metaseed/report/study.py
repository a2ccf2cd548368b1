"""What shows a comparison of optimizers: a page, and the tables and figures of a paper."""

import re
from os import PathLike
from pathlib import Path
from typing import Any

from metaseed._files import whole_files
from metaseed._text import latex, write_csv
from metaseed.report.page import embed_figure, render_page, save_figure
from metaseed.report.study_plots import convergence_figure, finals_figure, rank_figure
from metaseed.report.study_tables import Grid, as_latex, as_rows, paper_tables

_PREAMBLE = r"""\documentclass{article}
\usepackage[margin=2cm]{geometry}
\usepackage{graphicx}
\newcommand{\fitted}[1]{\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{#1}}
\begin{document}
"""
_ROWS_ON_A_PAGE = 24
_LONGEST_STEM = 100
_ALSO_IN = re.compile(r"^% Also in ([a-z0-9-]+\.(?:tex|pdf)) and ([a-z0-9-]+\.(?:csv|png))$", re.M)
_FOLDERS = re.compile(r"^.*[\\/](?=[^\\/:]+\.\w+:)")  # as in data/iris.csv:k=3


def write_report(study: Any, path: str | PathLike[str], reference: str | None = None) -> None:
    """Write what `compare` returned as one HTML file that needs no other, and no network."""
    study = study.against(reference)
    with whole_files([Path(path)]) as (draft,):
        figures = {
            problem: [
                embed_figure(figure, f"{kind.capitalize()} on {problem}")
                for kind, figure in _figures(study, problem).items()
            ]
            for problem in study.problems
        }
        page = render_page(
            "study.html",
            title="Comparison of optimizers",
            study=study,
            figures=figures,
            ranks=embed_figure(rank_figure(study), "Mean ranks") if len(study.ranks) > 1 else None,
            grids=paper_tables(study),
        )
        draft.write_text(page, encoding="utf-8")


def write_paper(study: Any, folder: str | PathLike[str], reference: str | None = None) -> None:
    """Write each table as LaTeX and CSV, each figure as PDF and PNG, and `paper.tex` with them all.

    Tables mark each optimizer as better or worse than `reference`, by default the study's own.
    The tables and figures of an earlier call that no longer apply are removed.
    """
    folder, grids = Path(folder), paper_tables(study, reference)
    earlier, body = _files_of(folder / "paper.tex"), []
    for grid in grids:
        with whole_files([folder / f"{grid.name}.{end}" for end in ("tex", "csv")]) as (tex, csv):
            tex.write_text(as_latex(grid), encoding="utf-8")
            write_csv(csv, as_rows(grid))
        body += [f"% Also in {grid.name}.tex and {grid.name}.csv", *_table_floats(grid)]
    if len(study.ranks) > 1:
        body.append(_figure_float({"ranks": rank_figure(study)}, _rank_caption(study), folder))
    for problem, stem in zip(study.problems, _stems(study.problems), strict=True):
        figures = {f"{kind}-{stem}": figure for kind, figure in _figures(study, problem).items()}
        caption = f"{problem}: medians and quartiles of the best so far, and each run's end."
        body.append(_figure_float(figures, caption, folder))
    with whole_files([folder / "paper.tex"]) as (draft,):
        draft.write_text(_PREAMBLE + "\n".join([*body, "\\end{document}\n"]), encoding="utf-8")
    for name in earlier - _files_of(folder / "paper.tex"):
        (folder / name).unlink(missing_ok=True)


def _files_of(paper: Path) -> set[str]:
    """Return the files that were written with a `paper.tex`, which names them in comments."""
    text = paper.read_text("utf-8", "replace") if paper.is_file() else ""
    return {name for names in _ALSO_IN.findall(text) for name in names}


def _rank_caption(study: Any) -> str:
    lines = ["Mean ranks. A bar joins optimizers not shown to differ across the problems."]
    if study.friedman_p is not None:
        lines.append(f"Friedman's test that all are alike gives p = {study.friedman_p:.2g}.")
    return " ".join([*lines, *study.caveats["ranks"]])


def _figures(study: Any, problem: str) -> dict[str, Any]:
    timed = {"time": convergence_figure(study, problem, "seconds")} if study.time_limit else {}
    return timed | {
        "convergence": convergence_figure(study, problem),
        "finals": finals_figure(study, problem),
    }


def _stems(labels: list[str]) -> list[str]:
    """File names that LaTeX and every file system take, and that differ in any case."""
    stems: list[str] = []
    for label in labels:
        plain = re.sub("[^a-z0-9]+", "-", _FOLDERS.sub("", label).lower())
        stem = plain[:_LONGEST_STEM].strip("-") or "problem"
        numbered = (f"{stem}-{number}" for number in range(2, len(labels) + 2))
        stems.append(next(name for name in (stem, *numbered) if name not in stems))
    return stems


def _table_floats(grid: Grid) -> list[str]:
    """A long table goes on several pages, each part with its own count of marks."""
    rows = list(grid.rows.items())
    parts = [dict(rows[at : at + _ROWS_ON_A_PAGE]) for at in range(0, len(rows), _ROWS_ON_A_PAGE)]
    caption = rf"\caption{{{latex(grid.caption)}}}"
    return [
        _float("table", f"{caption}\\medskip\n\\fitted{{{as_latex(grid._replace(rows=part))}}}")
        for part in parts
    ]


def _figure_float(figures: dict[str, Any], caption: str, folder: Path) -> str:
    for name, figure in figures.items():
        with whole_files([folder / f"{name}.{end}" for end in ("pdf", "png")]) as drafts:
            for draft in drafts:
                save_figure(figure, draft)
    images = [rf"\includegraphics[width=0.48\linewidth]{{{name}.pdf}}" for name in figures]
    files = [f"% Also in {name}.pdf and {name}.png" for name in figures]
    return _float("figure", "\n".join([*files, *images, rf"\caption{{{latex(caption)}}}"]))


def _float(kind: str, content: str) -> str:
    return f"\\begin{{{kind}}}[!htp]\\centering\n{content}\n\\end{{{kind}}}\n"
