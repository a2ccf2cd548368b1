"""`metaseed cluster`: from a table to labelled rows, a model and a report."""

import inspect
import os
import re
import shlex
import subprocess
import warnings
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from metaseed._files import whole_files
from metaseed.cli.folder_dictionary import FolderDictionary
from metaseed.cli.own_files import RunFolder, names_in_rows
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

if TYPE_CHECKING:
    from metaseed.tables import TableModel

OUTPUTS = ("clusters.csv", "model.json", "report.html", "columns.csv")
_PREPARING = (
    *("columns", "add", "ignore", "per", "spread", "scale", "row_scale"),
    *("keep_outliers", "keep_placeholders", "date_format"),
)
_SIZING = ("size_min", "size_max", "equal_sizes", "weight")
_UNSET: tuple[object, ...] = (None, False, [], "standard")
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def add_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("-k", "--clusters", metavar="N|A-B|auto", default="auto", help="How many. [auto]")
    add("--out", metavar="DIR", type=Path, help="The folder for the results. [FILE-clusters]")
    add("--columns", metavar="A,B", action="append", help="Use exactly these, of any kind.")
    add("--add", metavar="A,B", action="append", default=[], help="Use these as well.")
    add("--ignore", metavar="A,B", action="append", default=[], help="Leave these columns out.")
    add("--dictionary", metavar="FILE", type=Path, help="Roles, types and codes, as columns.csv.")
    add("--per", metavar="COLUMN", help="Make one row for each customer from transactions.")
    add("--spread", metavar="COLUMN", help="With --per: a column for each of its values.")
    add("--name", metavar="N=TEXT", action="append", default=[], help="Name a cluster.")
    add("--from", dest="model", type=Path, help="Keep the clusters of this model, or its folder.")
    add("--scale", metavar="HOW", default="standard", help="standard, minmax or none. [standard]")
    add("--row-scale", metavar="HOW", help="center, share or standard: compare shapes, not levels.")
    add("--keep-outliers", action="store_true", help="Let every row pull on the centres.")
    add("--keep-placeholders", action="store_true", help="Take -999 and the like as real values.")
    add("--size-min", metavar="N", help="The fewest rows in a cluster, or the least weight.")
    add("--size-max", metavar="N", help="The most rows in a cluster, or the most weight.")
    add("--equal-sizes", action="store_true", help="Make all clusters of one size.")
    add("--weight", metavar="COLUMN", help="Weigh the rows, as by demand; sizes are its sums.")
    add("--optimizer", metavar="NAME", help="One of `metaseed optimizers`, or none. [memetic]")
    add("--effort", metavar="LEVEL", help="fast, balanced or thorough. [balanced]")
    add("--method", metavar="NAME", help="A published method, such as gfpa or density-weight.")
    add("--seed", metavar="N", type=int, default=0, help="Random seed. [0]")
    add_table_options(parser)


def command(given: Namespace) -> None:
    """Find the groups in a table; write clusters.csv, columns.csv, model.json and report.html."""
    from metaseed._progress import ProgressBar
    from metaseed.report.segments import write_report
    from metaseed.tables import cluster_table, read_table
    from metaseed.tables.model import model_path
    from metaseed.tables.prepare.row_scale import check_row_scale
    from metaseed.tables.prepare.scaling import check_scale

    search = {"optimizer": given.optimizer, "effort": given.effort}
    with checking_options():
        n_clusters = _cluster_count(given.clusters)
        names = _names(given.name)
        if not 0 <= given.seed < 2**32:
            raise ValueError(f"--seed takes a number from 0 to {2**32 - 1}, not {given.seed}.")
        check_scale(given.scale)
        check_row_scale(given.row_scale)
        if given.spread and not (given.per or given.model):
            raise ValueError("--spread needs --per, which says whose rows are joined.")
        settings = _settings(given.method, n_clusters, search, given.keep_outliers)
        sizing = _sizing(given)
    reading = reading_options(given)
    preparing = {name: getattr(given, name) for name in _PREPARING}
    out = given.out or Path(f"{stem(given.file)}-clusters")
    folder = FolderDictionary(out, given.dictionary)
    options = {"method": given.method, **search, "dictionary": folder.other, **preparing, **reading}
    options |= {name: getattr(given, name) for name in sizing}
    shaping = [value for name, value in options.items() if name not in reading]
    is_bare = n_clusters == "auto" and not given.seed and all(x in _UNSET for x in shaping)
    options |= {"name": given.name, "from": given.model, "seed": given.seed, "out": out}

    targets = [out / name for name in (*OUTPUTS, "clusters.xlsx", "moves.csv")]
    is_workbook, earlier = _is_workbook(given.file), RunFolder(out, "cluster")
    optional = targets[len(OUTPUTS) + is_workbook :]
    inputs = [given.file, *([model_path(given.model)] if given.model else [])]
    inputs += folder.inputs
    if not (names or given.model):
        _spare_names(out)
    # These are refused only after work that may warn, and a refusal is one sentence.
    may_be_refused = bool(names or given.per or given.model or sizing or folder.is_read)
    outputs = whole_files(targets, inputs, earlier.wrote, optional)
    with outputs as drafts, told_warnings(may_be_refused) as told:
        rows, model, report, columns, workbook, moves = drafts
        declared = folder.read()
        table = read_table(given.file, **reading)
        load_scikit_learn()
        # A large table's matrix goes beside the results, since /tmp is often memory.
        lasting = {"names": names, "from_model": given.model, "scratch": rows.parent}
        preparing["dictionary"] = declared
        result = cluster_table(
            table, n_clusters, random_state=given.seed, **lasting, **preparing, **sizing, **settings
        )
        if names and result.model is not None:
            kept = _earlier_names(out, result.model, is_bare)
            result.names.update(kept)
            result.model.names.update(kept)
            options["name"] = [*given.name, *(f"{n}={name}" for n, name in kept.items())]
        has_per = bool(result.model.aggregation if result.model else given.per)
        _check_names_kept(out, result.names, names, has_per)
        repeat = _repeat_command(given.file, given.clusters, options)
        with ProgressBar(enabled=True) as progress:
            result.write_csv(rows, progress=lambda share: progress("Writing", share))
        folder.write(result, columns)
        if result.model is not None:
            result.model.save(model)
        if result.moves is not None and len(result.moves):
            result.write_moves(moves)
        if is_workbook:
            result.write_xlsx(workbook)
        summary = write_report(result, report, repeat, told)
        if result.model is None:
            folder.note_in_report(report)
        earlier.record(report, drafts)
        written = [str(out / draft.name) for draft in drafts if draft.exists()]

    if result.model is None:
        tell(f"The method {given.method} cannot assign new rows, so no model.json was written.")
    summary |= {"warnings": told, "outputs": written, "dictionary": folder.summary()}
    (show_json if given.json else show_clusters)(summary)


def _cluster_count(text: str) -> int | str | range:
    if text.strip().lower() == "auto":
        return "auto"
    found = re.fullmatch(r"\s*(\d{1,18})\s*(?:(?:[-–]|\.\.)\s*(\d{1,18})\s*)?", text)
    low, high = (int(found[1]), int(found[2] or found[1])) if found else (0, 0)
    if not 1 <= low <= high:
        raise ValueError(
            f"-k takes a whole number from 1, a range like 3-6, or auto, not {text!r}."
        )
    return low if low == high else range(low, high + 1)


def _names(texts: list[str]) -> dict[int, str]:
    names: dict[int, str] = {}
    for text in (one for several in texts for one in re.split(r",(?=\s*\d+\s*=)", several)):
        if not (found := re.fullmatch(r"\s*(-?\d{1,18})\s*=(.*\S.*)", text, re.DOTALL)):
            raise ValueError(
                f'--name takes a number and a name, like 2="Cash users", not {text!r}.'
            )
        if names.setdefault(int(found[1]), found[2]) != found[2]:
            raise ValueError(f"--name gives cluster {found[1]} two names.")
    return names


def _spare_names(out: Path) -> None:
    """An export often has one name every month, and so one folder for its results."""
    from metaseed.tables.model import has_names

    if has_names(out / "model.json"):
        raise ValueError(
            f"{out} holds named clusters, which this run would lose; choose another --out, and "
            f"pass --from {shlex.quote(str(out))} if they are to be kept."
        )


def _check_names_kept(
    out: Path, names: dict[int, str], given: dict[int, str], has_per: bool
) -> None:
    """Each name in `out` must be in this run's `names`, unless --name gives its number another."""
    from metaseed.tables.model_file import read_document

    earlier = read_document(out / "model.json") if (out / "model.json").exists() else {}
    if given and earlier.get("per") and not has_per:
        raise ValueError(
            f"The last run into {out} had --per, so the numbers in --name would mean other rows; "
            "repeat its options, which its report lists, or choose another --out."
        )
    named = dict(enumerate(earlier.get("names") or [])) if earlier else names_in_rows(out)
    for number, name in named.items():
        if name and name not in names.values() and number not in given:
            raise ValueError(
                f"{out} holds a cluster named {name!r}, which this run would lose; choose another "
                "--out, or repeat the options and names that its report lists."
            )


def _earlier_names(out: Path, model: "TableModel", is_bare: bool) -> dict[int, str]:
    """The names in `out` that still hold. Its clusters are those whose numbers the user saw."""
    from metaseed.methods import METHODS
    from metaseed.tables import TableModel
    from metaseed.tables.renaming import has_same_clusters, is_of_same_table

    try:
        shown = TableModel.load(out / "model.json", METHODS)
    except (OSError, ValueError):
        return {}
    if not is_of_same_table(shown, model):
        return {}
    if has_same_clusters(shown, model):
        taken = model.names.values()
        return {n: x for n, x in shown.names.items() if n not in model.names and x not in taken}
    doubt = f"The last run into {out} found other clusters in this table"
    if is_bare:
        raise ValueError(
            f"{doubt}, so the numbers in --name would mean other rows; repeat its options, which "
            f"its report lists, or pass -k {model.estimator.n_clusters_} to name the default ones."
        )
    warnings.warn(f"{doubt}; check that each name is on the cluster that you meant.", stacklevel=2)
    return {}


def _sizing(given: Namespace) -> dict[str, Any]:
    sizing = {
        name: value for name in _SIZING if (value := getattr(given, name)) not in (None, False)
    }
    if sizing and given.method:
        option = flag(next(iter(sizing)))
        raise ValueError(f"--method runs a method as published, so {option} does not apply.")
    for name in sizing.keys() & {"size_min", "size_max"}:
        # Without a weight, 1.000 can only be a thousand that would be read as one.
        weighed = given.weight or given.model  # a model may bring its own
        pattern = r"\d{1,18}(\.\d+)?([eE][-+]?\d\d?)?" if weighed else r"\d{1,18}"
        if not re.fullmatch(pattern, sizing[name].strip()):
            kind = "a number such as 1500 or 2.5" if weighed else "a whole number of rows"
            raise ValueError(
                f"{flag(name)} takes {kind}, without separators, not {sizing[name]!r}."
            )
        sizing[name] = float(sizing[name])
    if sizing.get("size_min", 0) > sizing.get("size_max", float("inf")):
        raise ValueError(f"--size-min {given.size_min} is above --size-max {given.size_max}.")
    return sizing


def _is_workbook(file: Path) -> bool:
    if not file.is_file():
        return False
    with file.open("rb") as start:
        return start.read(4) in _WORKBOOKS


def _settings(
    method: str | None, n_clusters: object, search: dict[str, str | None], keep_outliers: bool
) -> dict[str, Any]:
    """The estimator's part of the arguments, checked before any file is read."""
    given: dict[str, Any] = {name: value for name, value in search.items() if value is not None}
    if "optimizer" in given:
        given["optimizer"] = _optimizer(given["optimizer"])
    if method is None:
        if given.get("effort", "fast") not in ("fast", "balanced", "thorough"):
            raise ValueError(f"--effort takes fast, balanced or thorough, not {given['effort']!r}.")
        return given | {"verbose": "bar"}

    from metaseed.methods import METHODS

    if method not in METHODS:
        raise ValueError(f"Unknown method {method!r}; choose from {', '.join(METHODS)}.")
    takes = inspect.signature(METHODS[method]).parameters
    refused = [name for name, value in given.items() if name not in takes or value is None]
    if refused or keep_outliers:
        option = next(iter(refused), "keep-outliers")
        raise ValueError(f"--method runs a method as published, so --{option} does not apply.")
    if isinstance(n_clusters, range):
        raise ValueError(f"The method {method} cannot choose from a range; pass -k N.")
    if n_clusters == "auto" and not METHODS[method].finds_k:
        raise ValueError(f"The method {method} cannot choose the number of clusters; pass -k N.")
    return given | {"method": METHODS[method]}


def _optimizer(name: str) -> str | None:
    from metaseed.optimize import list_optimizers

    if name != "none" and name.lower() not in (known := list_optimizers()):
        raise ValueError(f"Unknown optimizer {name!r}; choose from {', '.join(known)}, none.")
    return None if name == "none" else name


def _repeat_command(file: Path, k: str, given: dict[str, Any]) -> str:
    words = ["metaseed", "cluster", "./" * str(file).startswith("-") + str(file), "-k", k]
    for name, value in given.items():
        if value is True:
            words.append(flag(name))
        elif value is not None and value is not False:
            for item in map(str, value if isinstance(value, list) else [value]):
                words += [f"{flag(name)}={item}"] if item.startswith("-") else [flag(name), item]
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)
