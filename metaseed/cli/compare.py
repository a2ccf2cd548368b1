"""`metaseed compare`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from metaseed.cli.terminal import show, show_table, tell

_DEFAULT_EVALS, _DEFAULT_PROBLEMS = 2000, "booth,mccormick,hump,price1"
_TABLE_DEFAULTS: dict[str, Any] = {"k": None, "refine": True, "scale": "standard", "ignore": ""}
_TABLE_DEFAULTS |= {"keep_placeholders": False}


def add_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--optimizers",
        metavar="A,B",
        action="append",
        required=True,
        help="Names or .py files, each with any parameters: fpa,pso:pop_size=40,mine.py",
    )
    add(
        "--problems",
        metavar="A,B",
        action="append",
        help="Test functions, or tables with a k: rastrigin:dim=30:shifted:rotated, data.csv:k=5, "
        f"data.csv:k=5:refine=false:scale=none:ignore=label [{_DEFAULT_PROBLEMS}]",
    )
    add("--runs", metavar="N", type=int, default=30, help="Of each optimizer on each problem. [30]")
    add("--max-evals", metavar="N", type=int, help=f"Evaluations a run. [{_DEFAULT_EVALS}]")
    add("--time-limit", metavar="S", type=float, help="Seconds a run, in place of --max-evals.")
    add("--controls", action="store_true", help="Add random search and k-means++ restarts.")
    add("--bias-check", action="store_true", help="Look for a bias toward the middle of the box.")
    add("--tolerance", metavar="X", type=float, default=1e-8, help="Values this close tie. [1e-8]")
    add("--seed", metavar="N", type=int, default=0, help="Each run's own seed comes from it. [0]")
    add("--jobs", metavar="N", type=int, help="Processes. [every core]")
    add("--scheduler", metavar="ADDRESS", help="Make the runs on this Dask scheduler's workers.")
    add(
        "--out",
        metavar="DIR",
        type=Path,
        default="study",
        help="The study's folder. The same command resumes it. [study]",
    )


def command(given: Namespace) -> int:
    """Compare optimizers at an equal budget, and say whether they really differ."""
    from contextlib import ExitStack

    from metaseed._progress import ProgressBar
    from metaseed.study import compare
    from metaseed.study.specs import split_list

    texts = split_list(",".join(given.problems or [_DEFAULT_PROBLEMS]))
    out, scheduler = given.out, given.scheduler
    has_budget = given.max_evals is not None or given.time_limit is not None
    with ExitStack() as stack, ProgressBar(True) as bar:
        study = compare(
            split_list(",".join(given.optimizers)),
            [_table_problem(text) or text for text in texts],
            runs=given.runs,
            max_evals=given.max_evals if has_budget else _DEFAULT_EVALS,
            time_limit=given.time_limit,
            random_state=given.seed,
            controls=given.controls,
            bias_check=given.bias_check,
            tolerance=given.tolerance,
            out=out,
            n_jobs=given.jobs,
            client=stack.enter_context(_dask_client(scheduler)) if scheduler else None,
            progress=lambda done, total: bar(f"Run {done:,} of {total:,}", done / total),
        )
    _show_medians(study)
    for sentence in study.verdict:
        show(sentence)

    from metaseed.report.study import write_report

    write_report(study, out / "report.html")
    show(f"Wrote {out / 'report.html'}, {out / 'runs.csv'} and the tables in {out / 'tables'}.")
    worked = {run.optimizer for run in study.runs if not run.error}
    return 0 if worked.issuperset(study.optimizers) else 1


def _table_problem(text: str) -> Any:
    """Return the clustering problem that the text describes, or None if it names no file."""
    from metaseed.optimize import registry, require_count
    from metaseed.study.specs import parse

    head, words, given = parse(text)
    path = Path(head).expanduser()
    if head.lower() in registry.problems.names() or not (path.suffix or path.exists()):
        return None
    for name in (*words, *given):
        if name not in _TABLE_DEFAULTS:
            raise ValueError(registry.unknown_name("table parameter", name, _TABLE_DEFAULTS))
    options = _TABLE_DEFAULTS | dict.fromkeys(words, True) | given
    if options["k"] is None or options["k"] is True:
        raise ValueError(f"A table needs its number of clusters, as in {head}:k=3.")
    require_count(f"In {text}, k", options["k"], 1)
    for name in "refine", "keep_placeholders":
        if options[name] not in (True, False):
            raise ValueError(f"{name} is true or false, not {options[name]!r}.")

    from metaseed.cluster.fit.problem import CentroidProblem
    from metaseed.tables import prepare_table

    ignored = options["ignore"]
    names = ignored if isinstance(ignored, tuple) else str(ignored).strip("()").split(",")
    rows, left_out = prepare_table(
        path,
        ignore=[str(name) for name in names if name != ""],
        scale=str(options["scale"]).lower(),
        keep_placeholders=options["keep_placeholders"],
    )
    if options["k"] > len(rows):
        raise ValueError(f"k={options['k']} is more than the {len(rows):,} rows of {path.name}.")
    for name, reason in left_out.items():
        tell(f"{path.name}: left out {name!r} ({reason.replace('--ignore', 'ignore=')}).")
    # Runs share the cores among themselves, so each keeps to one.
    problem = CentroidProblem(rows, options["k"], bool(options["refine"]), n_jobs=1)
    problem.name = text
    return problem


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
