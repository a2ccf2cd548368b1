"""`metaseed cluster`: from a table to labelled rows, a model and a report."""

import os
import shlex
import subprocess
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from metaseed._files import whole_files
from metaseed.cli.process import load_scikit_learn
from metaseed.cli.table_options import (
    add_table_options,
    checking_options,
    flag,
    reading_options,
    stem,
)
from metaseed.cli.table_output import show_clusters, show_json, told_warnings
from metaseed.cli.terminal import tell

OUTPUTS = ("clusters.csv", "model.json", "report.html")
_PREPARING = ("columns", "ignore", "scale", "keep_outliers", "keep_placeholders", "date_format")


def add_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("-k", "--clusters", metavar="N|auto", default="auto", help="How many. [auto]")
    add("--out", metavar="DIR", type=Path, help="The folder for the results. [FILE-clusters]")
    add("--columns", metavar="A,B", action="append", help="Use exactly these, of any kind.")
    add("--ignore", metavar="A,B", action="append", default=[], help="Leave these columns out.")
    add("--scale", metavar="HOW", default="standard", help="standard, minmax or none. [standard]")
    add("--keep-outliers", action="store_true", help="Let every row pull on the centres.")
    add("--keep-placeholders", action="store_true", help="Take -999 and the like as real values.")
    add("--optimizer", metavar="NAME", help="One of `metaseed optimizers`, or none. [memetic]")
    add("--effort", metavar="LEVEL", help="fast, balanced or thorough. [balanced]")
    add("--method", metavar="NAME", help="A published method, such as gfpa or density-weight.")
    add("--seed", metavar="N", type=int, default=0, help="Random seed. [0]")
    add_table_options(parser)


def command(given: Namespace) -> None:
    """Find the groups in a table; write clusters.csv, model.json and report.html."""
    from metaseed._progress import ProgressBar
    from metaseed.report.segments import write_report
    from metaseed.tables import cluster_table, read_table
    from metaseed.tables.prepare.scaling import check_scale

    search = {"optimizer": given.optimizer, "effort": given.effort}
    with checking_options():
        n_clusters = _cluster_count(given.clusters)
        if not 0 <= given.seed < 2**32:
            raise ValueError(f"--seed takes a number from 0 to {2**32 - 1}, not {given.seed}.")
        check_scale(given.scale)
        settings = _settings(given.method, n_clusters, search, given.keep_outliers)
    reading = reading_options(given)
    preparing = {name: getattr(given, name) for name in _PREPARING}
    out = given.out or Path(f"{stem(given.file)}-clusters")
    options = {"method": given.method, **search, **preparing, **reading}
    repeat = _repeat_command(given.file, given.clusters, options | {"seed": given.seed, "out": out})

    targets = [out / name for name in OUTPUTS]
    with whole_files(targets, [given.file]) as (rows, model, report), told_warnings() as warnings:
        table = read_table(given.file, **reading)
        load_scikit_learn()
        # A large table's matrix goes beside the results, since /tmp is often memory.
        result = cluster_table(
            table, n_clusters, random_state=given.seed, scratch=rows.parent, **preparing, **settings
        )
        with ProgressBar(enabled=True) as progress:
            result.write_csv(rows, progress=lambda share: progress("Writing", share))
        if result.model is not None:
            result.model.save(model)
        summary = write_report(result, report, repeat, warnings)

    if result.model is None:
        tell(f"The method {given.method} cannot assign new rows, so no model.json was written.")
    summary |= {"warnings": warnings, "outputs": [str(path) for path in targets if path.exists()]}
    (show_json if given.json else show_clusters)(summary)


def _cluster_count(text: str) -> int | str:
    if text.strip().lower() == "auto":
        return "auto"
    if not text.strip().isdecimal() or int(text) < 1:
        raise ValueError(f"-k takes a whole number from 1, or auto, not {text!r}.")
    return int(text)


def _settings(
    method: str | None, n_clusters: int | str, search: dict[str, str | None], keep_outliers: bool
) -> dict[str, Any]:
    """The estimator's part of the arguments, checked before any file is read."""
    given: dict[str, Any] = {name: value for name, value in search.items() if value is not None}
    if method is None:
        from metaseed.optimize import list_optimizers

        if given.get("effort", "fast") not in ("fast", "balanced", "thorough"):
            raise ValueError(f"--effort takes fast, balanced or thorough, not {given['effort']!r}.")
        if given.get("optimizer") == "none":
            given["optimizer"] = None
        elif "optimizer" in given and given["optimizer"].lower() not in (
            known := list_optimizers()
        ):
            raise ValueError(
                f"Unknown optimizer {given['optimizer']!r}; choose from {', '.join(known)}, none."
            )
        return given | {"verbose": "bar"}

    from metaseed.methods import METHODS

    if method not in METHODS:
        raise ValueError(f"Unknown method {method!r}; choose from {', '.join(METHODS)}.")
    if given or keep_outliers:
        option = next(iter(given), "keep-outliers")
        raise ValueError(f"--method runs a method as published, so --{option} does not apply.")
    if n_clusters == "auto" and not METHODS[method].finds_k:
        raise ValueError(f"The method {method} cannot choose the number of clusters; pass -k N.")
    return {"method": METHODS[method]}


def _repeat_command(file: Path, k: str, given: dict[str, Any]) -> str:
    words = ["metaseed", "cluster", "./" * str(file).startswith("-") + str(file), "-k", k]
    for name, value in given.items():
        if value is True:
            words.append(flag(name))
        elif value is not None and value is not False:
            for item in map(str, value if isinstance(value, list) else [value]):
                words += [f"{flag(name)}={item}"] if item.startswith("-") else [flag(name), item]
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)
