"""Spreading runs over processes, or over a Dask cluster."""

import pickle
import signal
import threading
import uuid
import warnings
from collections import deque
from collections.abc import Generator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from contextlib import nullcontext
from time import perf_counter
from typing import Any

import cloudpickle
from threadpoolctl import threadpool_limits

from metaseed.study.runs import Experiment, Run, Task

# About what starting the workers costs: a study that ends sooner is better off without them.
_SECONDS_ALONE = 1.0
_CRASHED = "The process that made this run ended abruptly."
# A Dask worker may make several runs at once, and a problem holds the state of one.
_unpacked = threading.local()
# Its threads share one interpreter, so timed runs would take their seconds from each other.
_clock = threading.Lock()

Runs = Generator[Run, None, None]


def make_runs(experiment: Experiment, tasks: list[Task], n_jobs: int | None, client: Any) -> Runs:
    """Yield each run as it ends."""
    waiting = deque(tasks)
    if client is not None:
        yield from _on_dask(_pack(experiment), tasks, client)
        return
    n_workers = min(_cores(n_jobs), len(waiting))
    try:
        # Packed before any run, so that workers get the problems as they were given.
        packed = _pack(experiment) if n_workers > 1 else None
    except ValueError:
        if n_jobs is not None:
            raise
        packed = None
    if packed is None:
        yield from _in_this_process(experiment, waiting)
        return
    if n_jobs is None and len(tasks) * (experiment.time_limit or 0) < _SECONDS_ALONE:
        yield from _in_this_process(experiment, waiting, perf_counter() + _SECONDS_ALONE)
    yield from _on_processes(packed, waiting, min(n_workers, len(waiting)))


def _cores(n_jobs: int | None) -> int:
    from joblib import effective_n_jobs

    return n_jobs if n_jobs and n_jobs > 0 else effective_n_jobs(n_jobs or -1)


def _in_this_process(
    experiment: Experiment, waiting: deque[Task], give_up_at: float = float("inf")
) -> Runs:
    with threadpool_limits(1):  # as in a worker: threads could change both sums and timings
        while waiting and (run := experiment.run(waiting[0], give_up_at)):
            waiting.popleft()
            yield run


def _pack(experiment: Experiment) -> bytes:
    try:
        return cloudpickle.dumps(
            Experiment(
                experiment.optimizers,
                experiment.problems,
                experiment.max_evals,
                experiment.time_limit,
            )
        )
    except (TypeError, pickle.PicklingError) as error:
        raise ValueError(
            f"The optimizers and problems cannot be sent to workers ({error}); use one job."
        ) from error


def _on_processes(packed: bytes, waiting: deque[Task], n_workers: int) -> Runs:
    """Give each worker a pool of its own, so that a crash is known to be its one run's."""
    from joblib.externals.loky import ProcessPoolExecutor

    one_thread = {f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL")}
    pools: list[Any] = []
    running: dict[Future, tuple[Any, Task]] = {}

    def new_pool() -> Any:
        # With a timeout, the workers of a study that was killed end by themselves.
        pools.append(
            ProcessPoolExecutor(
                1, timeout=5, initializer=_initialize_worker, initargs=[packed], env=one_thread
            )
        )
        return pools[-1]

    idle = [new_pool() for _ in range(n_workers)]
    ended: list[Run] = []
    try:
        while waiting or running or ended:
            while waiting and idle:
                pool, task = idle.pop(), waiting.popleft()
                running[pool.submit(_run_in_worker, task)] = pool, task
            yield from ended
            ended.clear()
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                pool, task = running.pop(future)
                crashed = isinstance(future.exception(), BrokenExecutor)
                ended.append(Run.failed(task, _CRASHED) if crashed else future.result())
                idle.append(new_pool() if crashed else pool)
    finally:
        for pool in pools:
            pool.shutdown(kill_workers=True)


def _initialize_worker(packed: bytes) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides what Ctrl-C means
    _unpacked.packed = packed


def _run_in_worker(task: Task) -> Run | None:
    return _run_packed(task, "", _unpacked.packed)


def _run_packed(task: Task, study: str, packed: bytes) -> Run | None:
    if getattr(_unpacked, "study", None) != study:
        _unpacked.experiment, _unpacked.study = pickle.loads(packed), study
    with _clock if _unpacked.experiment.time_limit else nullcontext():
        return _unpacked.experiment.run(Task(*task))


def _on_dask(packed: bytes, tasks: list[Task], client: Any) -> Runs:
    try:
        if client.status == "running" and not client.nthreads():
            warnings.warn("The Dask cluster has no worker yet; the study waits.", stacklevel=1)
        # Dask blames a worker's death on every task that it held, so each is tried again alone.
        suspects = yield from _submit(packed, tasks, client)
        for task in suspects:
            if (yield from _submit(packed, [task], client)):
                yield Run.failed(task, _CRASHED)
    except Exception as error:  # its class differs between versions
        if client.status == "running":
            raise
        raise OSError("The connection to the Dask cluster has closed.") from error


def _submit(packed: bytes, tasks: list[Task], client: Any) -> Generator[Run, None, list[Task]]:
    """Yield the runs that end, and return the tasks under which workers kept dying."""
    from distributed import KilledWorker, as_completed

    study = uuid.uuid4().hex
    # Unlike scattered data, a task's result is made again if the worker that holds it dies.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        shared = client.submit(bytes, packed, key=f"study-{study}")
    keys = {f"run-{study}-{number}": task for number, task in enumerate(tasks)}
    futures = client.map(_run_packed, tasks, key=list(keys), study=study, packed=shared)
    killed = []
    try:
        ended = as_completed(futures, client.loop, with_results=True, raise_errors=False)
        for future, outcome in ended:
            if isinstance(outcome, Run):
                yield outcome
                continue
            error = outcome if future.cancelled() else future.exception()
            if not isinstance(error, KilledWorker):
                raise OSError(f"The Dask cluster could not make a run: {error!r}")
            killed.append(keys[future.key])
    finally:
        client.cancel([shared, *futures])
    return killed
