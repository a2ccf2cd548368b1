"""`metaseed compare`."""

import re
import warnings
from argparse import ArgumentParser, Namespace
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from metaseed._checksums import read_record
from metaseed._files import check_own
from metaseed.cli.own_files import REPORT, RunFolder
from metaseed.cli.terminal import show, show_table, tell

_DEFAULT_EVALS, _DEFAULT_PROBLEMS = 2000, "booth,mccormick,hump,price1"
_CLASSES_SHOWN = 10
_TABLE_DEFAULTS: dict[str, Any] = {"k": None, "refine": True, "scale": "standard", "ignore": ""}
_TABLE_DEFAULTS |= {"keep_placeholders": False, "objective": "sse", "labels": None}
_TABLE_DEFAULTS |= {"columns": "", "add": "", "sheet": None, "header_row": None}


def add_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--optimizers",
        metavar="A,B",
        action="append",
        required=True,
        help="Names or .py files, each with any parameters: fpa,pso:pop_size=40,mine.py. Sweep one "
        "with pso:pop_size=[20,40], and give a short label with :as=NAME.",
    )
    add(
        "--problems",
        metavar="A,B",
        action="append",
        help="Test functions, .py files, or tables with a k: rastrigin:dim=30:shifted:rotated, "
        "bbob:function=1-24, mine.py, data.csv:k=5:scale=none:ignore=id, "
        f"data.csv:k=3:labels=COLUMN:objective=distance:refine=final [{_DEFAULT_PROBLEMS}]",
    )
    add("--runs", metavar="N", type=int, default=30, help="Of each optimizer on each problem. [30]")
    add("--max-evals", metavar="N", type=float, help=f"Evaluations a run. [{_DEFAULT_EVALS}]")
    add("--time-limit", metavar="S", type=float, help="Seconds a run, in place of --max-evals.")
    add("--controls", action="store_true", help="Add random, kmeans++ and resubmit.")
    add("--bias-check", action="store_true", help="Look for a bias toward the middle of the box.")
    add("--tolerance", metavar="X", type=float, default=1e-8, help="Values this close tie. [1e-8]")
    add("--target", metavar="X", type=float, default=1e-8, help="An error that succeeds. [1e-8]")
    add("--reference", metavar="LABEL", help="Whom the others are set against. [the first]")
    add("--seed", metavar="N", type=int, default=0, help="Each run's own seed comes from it. [0]")
    add("--jobs", metavar="N", type=int, help="Processes. [every core]")
    add("--scheduler", metavar="ADDRESS", help="Make the runs on this Dask scheduler's workers.")
    add(
        "--out",
        metavar="DIR",
        type=Path,
        default="study",
        help="The study's folder. The same command resumes it, and a larger one adds. [study]",
    )


def command(given: Namespace) -> int:
    """Compare optimizers at an equal budget, and say whether they really differ."""
    from metaseed._progress import ProgressBar
    from metaseed.study import compare
    from metaseed.study.syntax import split_list

    problems, short_labels = _problems(split_list(",".join(given.problems or [_DEFAULT_PROBLEMS])))
    out, scheduler = given.out, given.scheduler
    _check_folder(out)
    has_budget = given.max_evals is not None or given.time_limit is not None
    with ExitStack() as stack, ProgressBar(True) as bar:
        study = compare(
            split_list(",".join(given.optimizers)),
            problems,
            runs=given.runs,
            max_evals=given.max_evals if has_budget else _DEFAULT_EVALS,
            time_limit=given.time_limit,
            random_state=given.seed,
            controls=given.controls,
            bias_check=given.bias_check,
            tolerance=given.tolerance,
            target=given.target,
            reference=given.reference,
            short_labels=short_labels,
            out=out,
            n_jobs=given.jobs,
            client=stack.enter_context(_dask_client(scheduler)) if scheduler else None,
            progress=lambda done, total: bar(f"Run {done:,} of {total:,}", done / total),
        )
    _show_medians(study)
    for sentence in study.verdict:
        show(sentence)

    from metaseed.report.study import write_paper, write_report

    write_report(study, out / "report.html")
    write_paper(study, out / "paper")
    show(f"Wrote {out / 'report.html'}, and beside it runs.csv, tables/ and paper/.")
    worked = {run.optimizer for run in study.runs if not run.error}
    return 0 if worked.issuperset(study.optimizers) else 1


def _check_folder(out: Path) -> None:
    """Refuse before the runs what could not be written after them."""
    if (out / "study.json").exists():  # any other folder with a report is refused by the study
        check_own([out / REPORT], RunFolder(out, "compare").wrote)
    if paper := read_record(out / "paper" / "paper.tex"):
        check_own([out / "paper" / name for name in (paper.holder, *paper.checksums)], paper.wrote)


def _problems(texts: list[str]) -> tuple[list[Any], dict[str, str]]:
    """Put clustering problems in the place of tables, and return their short labels too."""
    from metaseed.optimize import registry
    from metaseed.study.syntax import expand, parse

    problems, short_labels = [], dict[str, str]()
    for text in texts:
        path = Path(head := parse(text).head).expanduser()
        is_file = head.lower() not in registry.problems.names() and (path.suffix or path.exists())
        if not is_file or path.suffix == ".py":
            problems.append(text)
            continue
        for form, short in expand(text):
            with _advice_as_parameters():
                problems.append(_table_problem(path, form))
            short_labels |= {form: short} if short else {}
    return problems, short_labels


@contextmanager
def _advice_as_parameters() -> Iterator[None]:
    """The reader of tables advises options of `metaseed cluster`, which are parameters here."""
    try:
        with warnings.catch_warnings(record=True) as held:
            yield
    except ValueError as error:
        raise ValueError(_as_parameters(error)) from error
    finally:
        for warning in held:
            warnings.warn(_as_parameters(warning.message), stacklevel=1)


def _as_parameters(message: object) -> str:
    def respelt(option: re.Match) -> str:
        if (name := option[1].replace("-", "_")) not in _TABLE_DEFAULTS:
            return option[0]
        return f":{name}" if _TABLE_DEFAULTS[name] is False else f":{name}="

    return re.sub(r"--([a-z-]+)(?: (?=\d))?", respelt, str(message))


def _names(text: str) -> list[str]:
    """Read one column's name, or several as (A,B)."""
    from metaseed.study.syntax import split_list

    names = split_list(text[1:-1]) if text.startswith("(") else filter(None, [text])
    return [name.strip("'\"") for name in names]


def _table_problem(path: Path, text: str) -> Any:
    from metaseed.optimize import registry, require_count
    from metaseed.study.syntax import parse

    head, words, given = parse(text)
    for name in (*words, *given):
        if name not in _TABLE_DEFAULTS:
            raise ValueError(registry.unknown_name("table parameter", name, _TABLE_DEFAULTS))
    options: dict[str, Any] = _TABLE_DEFAULTS | dict.fromkeys(words, True) | given
    if options["k"] is None or options["k"] is True:
        raise ValueError(f"A table needs its number of clusters, as in {head}:k=3.")
    require_count(f"In {text}, k", options["k"], 1)
    if options["keep_placeholders"] not in (True, False):
        raise ValueError(
            f"keep_placeholders is true or false, not {options['keep_placeholders']!r}."
        )

    from metaseed import CentroidProblem
    from metaseed.tables import prepare_table, read_table

    if options["header_row"] is not None:
        require_count("header_row", options["header_row"], 0)
    table = read_table(path, sheet=options["sheet"], header_row=options["header_row"])
    column = None if options["labels"] is None else _class_column(table, str(options["labels"]))
    rows, left_out = prepare_table(
        table,
        columns=_names(str(options["columns"])) or None,
        add=_names(str(options["add"])),
        ignore=[*_names(str(options["ignore"])), *filter(None, [column])],
        scale=str(options["scale"]).lower(),
        keep_placeholders=options["keep_placeholders"],
    )
    classes = _classes(table, column, left_out, len(rows)) if column else None
    if options["k"] > len(rows):
        raise ValueError(f"k={options['k']} is more than the {len(rows):,} rows of {path.name}.")
    for name, reason in left_out.items():
        if name != column:
            tell(f"{path.name}: left out {name!r} ({_as_parameters(reason)}).")
    # Runs share the cores among themselves, so each keeps to one.
    problem = CentroidProblem(
        rows, options["k"], options["refine"], options["objective"], labels=classes, n_jobs=1
    )
    problem.name = text
    return problem


def _class_column(table: Any, name: str) -> str:
    from metaseed.optimize.registry import unknown_name

    if (column := table.find(name)) is None:
        raise ValueError(unknown_name(f"column of {table.origin.name}", name, table.columns))
    return column


def _classes(table: Any, column: str, left_out: dict[str, str], n_rows: int) -> Any:
    """Return the column's text for the rows that are clustered: those with a value to go by."""
    import polars as pl

    text = pl.all().cast(pl.String).fill_null("").str.strip_chars()
    used = [name for name in table.columns if name not in {*left_out, column}]
    cells = pl.concat(block.select(column, *used).select(text) for block in table.blocks())
    if cells.height != n_rows:
        cells = cells.filter(pl.any_horizontal(pl.col(used) != ""))
    if cells.height != n_rows:
        raise ValueError(
            f"{table.origin.name} has rows with a class but no usable value; remove those rows."
        )
    # Shown, because a misspelt class, or "NA" for a blank, would silently be one more.
    counts = Counter(filter(None, cells[column])).most_common()
    shown = ", ".join(f"{name} ({count:,})" for name, count in counts[-_CLASSES_SHOWN:])
    start = "the rarest are " * (len(counts) > _CLASSES_SHOWN)
    tell(f"{table.origin.name}: {len(counts):,} classes in {column!r}: {start}{shown}.")
    return cells[column].to_numpy()


def _dask_client(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise ValueError(
            '--scheduler needs the dask extra: pip install ".[dask]" in metaseed\'s folder.'
        ) from None
    return Client(address, timeout=10, set_as_default=False)


def _show_medians(study: Any) -> None:
    medians = {(row.problem, row.optimizer): f"{row.median:.7g}" for row in study.summary}
    show_table(
        ["median", *study.optimizers],
        [[p, *(medians.get((p, o), "") for o in study.optimizers)] for p in study.problems],
    )
    show()
