"""`metaseed cluster`: from a table to labelled rows, a model and a report."""

import os
import shlex
import subprocess
from pathlib import Path
from typing import Annotated, Any

import typer

from metaseed._files import whole_files
from metaseed.cli import table_options as options
from metaseed.cli.process import load_scikit_learn
from metaseed.cli.table_output import show_clusters, show_json, told_warnings
from metaseed.cli.terminal import tell

OUTPUTS = ("clusters.csv", "model.json", "report.html")


def _option(metavar: str, description: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=description)


def command(
    file: options.File,
    k: Annotated[str, _option("N|auto", "The number of clusters.", "-k", "--clusters")] = "auto",
    out: Annotated[
        Path | None, _option("DIR", "The folder for the results.  [default: FILE-clusters]")
    ] = None,
    columns: Annotated[
        list[str] | None, _option("A,B", "Use exactly these; categories and dates are encoded.")
    ] = None,
    ignore: Annotated[list[str] | None, _option("A,B", "Leave these columns out.")] = None,
    scale: Annotated[str, _option("HOW", "standard, minmax or none.")] = "standard",
    keep_outliers: Annotated[
        bool, typer.Option("--keep-outliers", help="Let every row pull on the centres.")
    ] = False,
    keep_placeholders: Annotated[
        bool, typer.Option("--keep-placeholders", help="Never take -999 and the like for missing.")
    ] = False,
    optimizer: Annotated[
        str | None, _option("NAME", "One of `metaseed optimizers`, or none.  [default: memetic]")
    ] = None,
    effort: Annotated[
        str | None, _option("LEVEL", "fast, balanced or thorough.  [default: balanced]")
    ] = None,
    method: Annotated[
        str | None, _option("NAME", "A published method, such as gfpa or density-weight.")
    ] = None,
    seed: Annotated[int, typer.Option(metavar="N", min=0, max=2**32 - 1, help="Random seed.")] = 0,
    sheet: options.Sheet = None,
    encoding: options.Encoding = None,
    separator: options.Separator = None,
    decimal: options.Decimal = None,
    header_row: options.HeaderRow = None,
    date_format: options.DateFormat = None,
    as_json: options.AsJson = False,
) -> None:
    """Find the groups in a table; write clusters.csv, model.json and report.html."""
    from metaseed._progress import ProgressBar
    from metaseed.report.segments import write_report
    from metaseed.tables import cluster_table, read_table

    n_clusters = _cluster_count(k)
    search = {"optimizer": optimizer, "effort": effort}
    settings = _settings(method, n_clusters, search, keep_outliers)
    reading: dict[str, Any] = {"sheet": sheet, "encoding": encoding, "separator": separator}
    reading |= {"decimal": decimal, "header_row": header_row}
    preparing: dict[str, Any] = {"columns": columns, "ignore": ignore or [], "scale": scale}
    preparing |= {"keep_outliers": keep_outliers, "keep_placeholders": keep_placeholders}
    preparing |= {"date_format": date_format}
    out = out or Path(f"{file.stem}-clusters")
    given = {"method": method, **search, **preparing, **reading, "seed": seed, "out": out}

    targets = [out / name for name in OUTPUTS]
    with whole_files(targets, [file]) as drafts, told_warnings() as warnings:
        table = read_table(file, **reading)
        load_scikit_learn()
        # A large table's matrix goes beside the results, since /tmp is often memory.
        result = cluster_table(
            table, n_clusters, random_state=seed, scratch=drafts[0].parent, **preparing, **settings
        )
        with ProgressBar(enabled=True) as progress:
            result.write_csv(drafts[0], progress=lambda share: progress("Writing", share))
        if result.model is not None:
            result.model.save(drafts[1])
        summary = write_report(result, drafts[2], _repeat_command(file, k, given), warnings)

    if result.model is None:
        tell(f"The method {method} cannot assign new rows, so no model.json was written.")
    summary |= {"warnings": warnings, "outputs": [str(path) for path in targets if path.exists()]}
    (show_json if as_json else show_clusters)(summary)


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
    words = [
        "metaseed",
        "cluster",
        f"./{file}" if str(file).startswith("-") else str(file),
        "-k",
        k,
    ]
    for name, value in given.items():
        flag = f"--{name.replace('_', '-')}"
        if value is True:
            words.append(flag)
        elif value is not None and value is not False:
            for item in value if isinstance(value, list) else [value]:
                words += [flag, str(item)]
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)
