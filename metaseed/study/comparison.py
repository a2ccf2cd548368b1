"""`compare`: plan the runs, make those that are not yet saved, and hand back the study."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import Any

from metaseed.optimize import require_count, require_number
from metaseed.optimize.driver import check_budget
from metaseed.optimize.optimizer import missing_members, require_members
from metaseed.study.controls import all_controls, is_skipped, on_one_thread
from metaseed.study.design import design_of
from metaseed.study.export import write_tables
from metaseed.study.folder import Folder
from metaseed.study.results import Study, check_new_labels, check_reference
from metaseed.study.runs import Experiment, Run, Task, child_seed
from metaseed.study.specs import labelled_optimizers, labelled_problems, registered_problem
from metaseed.study.workers import make_runs

_BIAS_PROBLEMS = [
    (f"bias check/{name}", f"bias check/{name}:shifted")
    for name in ("sphere", "ackley", "rastrigin")
]


def compare(
    optimizers: Any,
    problems: Any,
    *,
    runs: int = 30,
    max_evals: int | None = None,
    time_limit: float | None = None,
    random_state: int = 0,
    controls: bool = False,
    bias_check: bool = False,
    tolerance: float = 1e-8,
    target: float = 1e-8,
    reference: str | None = None,
    short_labels: Mapping[str, str] | None = None,
    out: str | PathLike[str] | None = None,
    n_jobs: int | None = None,
    client: Any = None,
    progress: Callable[[int, int], None] | None = None,
) -> Study:
    """Run every optimizer on every problem with the same budget, and test the differences.

    Parameters
    ----------
    optimizers : list, or dict by label
        Instances, or text such as "gfpa", "pso:pop_size=40", "pso:pop_size=[20,40]" or "mine.py".
    problems : list, or dict by label
        Instances, such as a `CentroidProblem`, or text such as "rastrigin:dim=30:shifted",
        "bbob:function=1-24" or "mine.py".
    runs : int
        Runs of each optimizer on each problem.
    max_evals, time_limit
        The budget of one run: give one of the two. Only evaluations give repeatable results.
    random_state : int
        The seed from which each run's own is derived.
    controls : bool
        Add random search; on clustering problems k-means++ restarts; and on those that refine
        their candidates "resubmit", which only hands back its last one.
    bias_check : bool
        Also run on three centred functions and their shifted copies, and compare the errors.
    tolerance : float
        Final values this close are a tie. It is a share of their size, unless the problem knows
        its minimum.
    target : float
        A run succeeds if it ends this near the problem's minimum or, where none is known, within
        this share of the lowest value in the study.
    reference : str, optional
        The optimizer that the verdict and the tables set the others against, by its short label
        if it has one. By default the first.
    short_labels : dict, optional
        What tables and figures call an optimizer or problem, by its label. So does ":as=NAME" in
        a text. Saved runs keep the full labels, so short ones may change at any time.
    out : path, optional
        A folder that receives each run as it ends, then the tables. The same call resumes it,
        and one with more optimizers, problems or runs makes only those that are missing.
    n_jobs : int, optional
        Processes. By default every core, once the study has lasted a second.
    client : distributed.Client, optional
        Make the runs on a Dask cluster instead.
    progress : callable, optional
        Called with the number of runs that have ended, and the number in all.

    Examples
    --------
    >>> compare(["gfpa", "random"], ["booth"], runs=10, max_evals=1000).pairs[0].better
    'gfpa'
    """
    _check_arguments(runs, max_evals, time_limit, random_state, tolerance, n_jobs)
    if client is not None and not (hasattr(client, "submit") and hasattr(client, "nthreads")):
        raise ValueError(
            f"client takes a distributed.Client, not a {type(client).__name__}; "
            "pass Client(address) or Client(cluster)."
        )
    require_number("target", target)
    runs, seed = int(runs), int(random_state)
    optimizers, short_optimizers = labelled_optimizers(optimizers)
    problems, short_problems = labelled_problems(problems)
    short = short_optimizers | short_problems | dict(short_labels or {})
    experiment = Experiment(
        optimizers,
        problems,
        None if max_evals is None else int(max_evals),
        None if time_limit is None else float(time_limit),
    )
    if time_limit:
        experiment.problems = {
            label: on_one_thread(item) for label, item in experiment.problems.items()
        }
    compared = list(experiment.problems)
    pairings = _pairings(experiment, controls, bias_check)
    check_new_labels(short, list(experiment.optimizers), compared)
    check_reference(reference, [short.get(label, label) for label in experiment.optimizers])
    # Round by round, so that a study cut short is even, and a busy spell slows everyone alike.
    tasks = [
        Task(*pair, child_seed(seed, *pair, number)) for number in range(runs) for pair in pairings
    ]
    folder = None if out is None else Folder(Path(out), design_of(experiment, runs, seed))
    saved = folder.saved_runs() if folder else {}
    ended = {task: saved[task] for task in tasks if task in saved and not saved[task].error}

    with ExitStack() as stack:
        if folder:
            folder.rewrite(list(ended.values()))
            stack.callback(lambda: folder.note_state(design_of(experiment, runs, seed)))
            save = stack.enter_context(folder.appending())
        if progress:
            progress(len(ended), len(tasks))
        waiting = [task for task in tasks if task not in ended]
        for run in stack.enter_context(closing(make_runs(experiment, waiting, n_jobs, client))):
            ended[run.task] = run
            if folder:
                save(run)
            if progress:
                progress(len(ended), len(tasks))

    ordered: list[Run] = [
        ended[task] for first in range(len(pairings)) for task in tasks[first :: len(pairings)]
    ]
    study = Study(
        runs=ordered,
        optimizers=list(experiment.optimizers),
        problems=compared,
        minima={label: problem.minimum for label, problem in experiment.problems.items()},
        probes=_BIAS_PROBLEMS if bias_check else [],
        n_runs=runs,
        max_evals=experiment.max_evals,
        time_limit=experiment.time_limit,
        seed=seed,
        tolerance=tolerance,
        target=target,
    )
    study = study.renamed(short).against(reference)
    if folder:
        folder.rewrite(ordered)
        write_tables(study.tables, folder.path / "tables")
    return study


def _check_arguments(
    runs: Any, max_evals: Any, time_limit: Any, seed: Any, tolerance: Any, n_jobs: Any
) -> None:
    require_count("runs", runs, 1)
    require_count("The seed", seed, 0)
    require_number("tolerance", tolerance)
    check_budget(max_evals, time_limit)
    if max_evals and time_limit:
        raise ValueError("Give max_evals or time_limit, not both: all runs need the same budget.")
    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise ValueError(f"The number of jobs must be at least 1, or -1 for all, not {n_jobs!r}.")


def _pairings(experiment: Experiment, controls: bool, bias_check: bool) -> list[tuple[str, str]]:
    """Add the controls and the problems of the bias check; return who runs on what."""
    for name, control in all_controls().items() if controls else ():
        if not all(is_skipped(control, each) for each in experiment.problems.values()):
            experiment.optimizers.setdefault(name, control)
    for name, optimizer in experiment.optimizers.items():
        # A control may skip some of a mixed study's problems.
        searched = [
            item for item in experiment.problems.values() if not is_skipped(optimizer, item)
        ]
        for problem in searched or experiment.problems.values():
            require_members(optimizer, problem)
        if not searched:
            raise ValueError(f"{name} is a control for problems that refine their candidates.")
    for label in sum(_BIAS_PROBLEMS, ()) if bias_check else ():
        experiment.problems[label] = registered_problem(label.partition("/")[2])
    return [
        (name, label)
        for label, problem in experiment.problems.items()
        for name, optimizer in experiment.optimizers.items()
        if not (is_skipped(optimizer, problem) or missing_members(optimizer, problem))
    ]
