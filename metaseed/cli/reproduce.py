"""`metaseed reproduce`."""

from argparse import ArgumentParser, Namespace
from importlib import import_module
from pathlib import Path
from typing import Any

from metaseed.cli.own_files import REPORT, RunFolder
from metaseed.cli.terminal import show, show_table, tell

_PAPERS = ("gfpa", "density-weight", "local-space")
_HOLDS = {True: "yes", False: "no", None: "depends"}
_GLASS_FEATURES = 9
_MOST_GLASS_ROWS = 5_000


def add_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("paper", choices=_PAPERS, help="Whose experiments to run.")
    add("--out", metavar="DIR", type=Path, help="Where the files go. [reproduced-PAPER]")
    add(
        "--glass",
        metavar="FILE",
        type=Path,
        help="UCI's glass data, for density-weight: any id, nine features, then the class.",
    )
    add("--runs", metavar="N", type=int, help="Repeats. [the paper's 50 or 100]")
    add("--seed", metavar="N", type=int, default=0, help="Each run's own seed comes from it. [0]")


def command(given: Namespace) -> None:
    """Rerun a paper's experiments, and write its tables and plots, published beside measured."""
    from metaseed._files import whole_files
    from metaseed._progress import ProgressBar
    from metaseed.methods.experiments.trials import Bench
    from metaseed.optimize import require_count
    from metaseed.report.paper import write_findings

    paper, glass = given.paper, given.glass
    require_count("--seed", given.seed, 0)
    if given.runs is not None:
        require_count("--runs", given.runs, 1)
    if glass and paper != "density-weight":
        raise ValueError(f"--glass is for density-weight; the {paper} paper does not use it.")
    out = given.out or Path(f"reproduced-{paper}")
    data, inputs = ({"glass": _read_glass(glass)}, [glass]) if glass else ({}, [])
    experiments = import_module(f"metaseed.methods.experiments.{paper.replace('-', '_')}")
    earlier = RunFolder(out, "reproduce")
    with whole_files([out / REPORT], inputs, earlier.wrote) as (page,), ProgressBar(True) as bar:
        findings = experiments.reproduce(Bench(given.runs, given.seed, bar), **data)
        files = write_findings(findings, page, out, inputs, earlier.wrote, earlier.listed)
        earlier.record(page, files)

    for notice in findings.notices:
        tell(notice)
    verdicts = [[_HOLDS[c.holds], c.text, c.evidence] for c in findings.claims]
    show_table(["holds", "claim", "measured"], verdicts)
    show()
    show(f"Wrote {out / 'report.html'}, and beside it the tables and the plots.")


def _read_glass(path: Path) -> tuple[Any, Any]:
    import numpy as np

    from metaseed.tables import read_table

    table = read_table(path)
    if len(table.columns) - _GLASS_FEATURES not in (1, 2):
        raise ValueError(
            f"{path} has {len(table.columns)} columns; glass has nine features and then the "
            "class, perhaps after an id."
        )
    if table.n_rows > _MOST_GLASS_ROWS:
        raise ValueError(f"{path} has {table.n_rows:,} rows, and glass has 214.")
    *names, last = table.columns[-_GLASS_FEATURES - 1 :]
    X = table.numbers(table.sample.select(names))
    classes = table.sample[last].cast(str).fill_null("").str.strip_chars().to_numpy()
    missing = np.argwhere(np.c_[~np.isfinite(X), classes == ""])
    if len(missing):
        row, column = missing[0]
        name = [*names, last][column]
        raise ValueError(f"{path} has no usable value in data row {row + 1}, column {name!r}.")
    kinds, numbers = np.unique(classes, return_inverse=True)
    if not 2 <= len(kinds) <= 7:
        raise ValueError(f"The last column of {path} has {len(kinds)} classes, and glass has six.")
    return X, numbers
