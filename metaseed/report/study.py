"""What shows a comparison of optimizers: a page, and the tables and figures of a paper."""

import re
from os import PathLike
from pathlib import Path
from typing import Any

from metaseed._checksums import append_record, read_record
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
_PAPER, _IMAGE_FORMATS = "paper.tex", ("pdf", "png")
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
    The tables and figures of an earlier call that no longer apply are removed. If another file,
    or one that was edited, would be replaced, ValueError is raised and nothing is written.
    """
    folder, grids = Path(folder), paper_tables(study, reference)
    stems = dict(zip(study.problems, _stems(study.problems), strict=True))
    kinds = [*["time"] * bool(study.time_limit), "convergence", "finals"]
    images = ["ranks"] * (len(study.ranks) > 1)
    images += [f"{kind}-{stem}" for stem in stems.values() for kind in kinds]
    names = [_PAPER, *(f"{grid.name}.{end}" for grid in grids for end in ("tex", "csv"))]
    names += [f"{image}.{end}" for image in images for end in _IMAGE_FORMATS]
    earlier, record = _files_of(folder / _PAPER), read_record(folder / _PAPER)
    stale = [folder / name for name in sorted(earlier.difference(names))]

    def is_own(file: Path) -> bool:
        return record.wrote(file) if record else file.name in earlier

    with whole_files([*(folder / x for x in names), *stale], (), is_own, stale) as paths:
        drafts, body = {path.name: path for path in paths}, []
        for grid in grids:
            drafts[f"{grid.name}.tex"].write_text(as_latex(grid), encoding="utf-8")
            write_csv(drafts[f"{grid.name}.csv"], as_rows(grid))
            body += [f"% Also in {grid.name}.tex and {grid.name}.csv", *_table_floats(grid)]
        if len(study.ranks) > 1:
            body.append(_figure_float({"ranks": rank_figure(study)}, _rank_caption(study), drafts))
        for problem, stem in stems.items():
            figures = {f"{kind}-{stem}": x for kind, x in _figures(study, problem).items()}
            caption = f"{problem}: medians and quartiles of the best so far, and each run's end."
            body.append(_figure_float(figures, caption, drafts))
        text = _PREAMBLE + "\n".join([*body, "\\end{document}\n% "])
        drafts[_PAPER].write_text(text, encoding="utf-8")
        append_record(drafts[_PAPER], "compare", paths)


def _files_of(paper: Path) -> set[str]:
    """Return a `paper.tex` and the files written with it, if it names any in comments."""
    text = paper.read_text("utf-8", "replace") if paper.is_file() else ""
    return {name for names in _ALSO_IN.findall(text) for name in (paper.name, *names)}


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


def _figure_float(figures: dict[str, Any], caption: str, drafts: dict[str, Path]) -> str:
    for name, figure in figures.items():
        for end in _IMAGE_FORMATS:
            save_figure(figure, drafts[f"{name}.{end}"])
    images = [rf"\includegraphics[width=0.48\linewidth]{{{name}.pdf}}" for name in figures]
    files = [f"% Also in {name}.pdf and {name}.png" for name in figures]
    return _float("figure", "\n".join([*files, *images, rf"\caption{{{latex(caption)}}}"]))


def _float(kind: str, content: str) -> str:
    return f"\\begin{{{kind}}}[!htp]\\centering\n{content}\n\\end{{{kind}}}\n"
