"""`metaseed compare`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from metaseed.cli.terminal import show, show_table, tell

_DEFAULT_EVALS = 2000
_TABLE_DEFAULTS: dict[str, Any] = {"k": None, "refine": True, "scale": "standard", "ignore": ""}
_TABLE_DEFAULTS |= {"keep_placeholders": False}


def command(
    optimizers: Annotated[
        list[str],
        typer.Option(
            metavar="A,B",
            help="Names or .py files, each with any parameters: fpa,pso:pop_size=40,mine.py",
        ),
    ],
    problems: Annotated[
        list[str],
        typer.Option(
            metavar="A,B",
            help="Test functions, or tables with a k: booth, rastrigin:dim=30:shifted:rotated, "
            "data.csv:k=5, data.csv:k=5:refine=false:scale=none:ignore=label",
        ),
    ] = ["booth,mccormick,hump,price1"],  # noqa: B006
    runs: Annotated[int, typer.Option(help="Runs of each optimizer on each problem.")] = 30,
    max_evals: Annotated[
        int | None, typer.Option(help=f"Evaluations a run.  [default: {_DEFAULT_EVALS}]")
    ] = None,
    time_limit: Annotated[
        float | None, typer.Option(help="Seconds a run, in place of --max-evals.")
    ] = None,
    controls: Annotated[
        bool, typer.Option("--controls", help="Add random search and k-means++ restarts.")
    ] = False,
    bias_check: Annotated[
        bool, typer.Option("--bias-check", help="Look for a bias toward the middle of the box.")
    ] = False,
    tolerance: Annotated[float, typer.Option(help="Final values this close are a tie.")] = 1e-8,
    seed: Annotated[int, typer.Option(help="The seed from which each run's own comes.")] = 0,
    jobs: Annotated[int | None, typer.Option(help="Processes.  [default: every core]")] = None,
    scheduler: Annotated[
        str | None,
        typer.Option(metavar="ADDRESS", help="Make the runs on this Dask scheduler's workers."),
    ] = None,
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="The study's folder. The same command resumes it.")
    ] = Path("study"),
) -> None:
    """Compare optimizers at an equal budget, and say whether they really differ."""
    from contextlib import ExitStack

    from metaseed._progress import ProgressBar
    from metaseed.study import compare
    from metaseed.study.specs import split_list

    texts = split_list(",".join(problems))
    with ExitStack() as stack, ProgressBar(True) as bar:
        study = compare(
            split_list(",".join(optimizers)),
            [_table_problem(text) or text for text in texts],
            runs=runs,
            max_evals=_DEFAULT_EVALS if max_evals is None and time_limit is None else max_evals,
            time_limit=time_limit,
            random_state=seed,
            controls=controls,
            bias_check=bias_check,
            tolerance=tolerance,
            out=out,
            n_jobs=jobs,
            client=stack.enter_context(_dask_client(scheduler)) if scheduler else None,
            progress=lambda done, total: bar(f"Run {done:,} of {total:,}", done / total),
        )
    _show_medians(study)
    for sentence in study.verdict:
        show(sentence)

    from metaseed.report.study import write_report

    write_report(study, out / "report.html")
    show(f"Wrote {out / 'report.html'}, {out / 'runs.csv'} and the tables in {out / 'tables'}.")
    if all(run.error for run in study.runs):
        raise typer.Exit(1)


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

    from metaseed.cluster.problem import CentroidProblem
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
