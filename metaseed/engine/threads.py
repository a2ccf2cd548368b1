"""Running tasks on several threads, with results in task order."""

import itertools
import operator
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import copy_context
from functools import cache, partial, reduce
from queue import SimpleQueue
from threading import Semaphore, Thread
from typing import Any, Generic, TypeVar, cast

from metaseed._sklearn import allowed_threads

Task = TypeVar("Task")
Outcome = TypeVar("Outcome")
Buffers = TypeVar("Buffers")

# Work is counted in rough nanoseconds of one core. The counts are formulas, not clock readings.
_WORTH_A_THREAD = 150_000
_BLOCK_WORK = 400_000
_LONGEST_BLOCK = 100_000_000  # Ctrl-C waits for the running blocks


def thread_count(n_jobs: int | None) -> int:
    """None means all cores; a negative number counts down from there, as in joblib."""
    if n_jobs is None:
        return allowed_threads()
    return n_jobs if n_jobs > 0 else max(1, allowed_threads() + 1 + n_jobs)


class _Pool:
    """A thread pool. Unlike Python's executor, it still works once the main thread has ended."""

    def __init__(self) -> None:
        self._jobs: SimpleQueue[tuple[Future, Callable[[], Any]]] = SimpleQueue()
        self._idle = Semaphore(0)

    def submit(self, function: Callable[[], Outcome]) -> "Future[Outcome] | None":
        """None if no thread is to be had: the caller then does the work."""
        if not self._idle.acquire(blocking=False):
            try:
                Thread(target=self._serve, name="metaseed", daemon=True).start()
            except RuntimeError:
                return None
        job: Future[Outcome] = Future()
        self._jobs.put((job, function))
        return job

    def _serve(self) -> None:
        while True:
            self._run(*self._jobs.get())

    def _run(self, job: Future, function: Callable[[], Any]) -> None:
        try:
            outcome = function() if job.set_running_or_notify_cancel() else None
        except BaseException as error:
            self._idle.release()
            job.set_exception(error)
        else:
            self._idle.release()
            if job.running():
                job.set_result(outcome)


@cache
def pool() -> _Pool:
    """The process's worker threads, which start as they are needed."""
    return _Pool()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=pool.cache_clear)  # a child inherits no threads


def split(n_rows: int, work: float, most: int = 256) -> list[slice]:
    """Cut rows into blocks by the work alone, so that no result depends on the thread count."""
    wanted = max(min(most, (work / _BLOCK_WORK) ** 0.5 * 2), work / _LONGEST_BLOCK)
    count = 1 if work < _WORTH_A_THREAD else 2 * max(1, int(wanted / 2))
    size = -(-n_rows // (64 * count)) * 64
    return [slice(start, min(start + size, n_rows)) for start in range(0, n_rows, max(size, 1))]


def run(function: Callable[[Task], Outcome], tasks: Sequence[Task], threads: int) -> list[Outcome]:
    """`[function(task) for task in tasks]`, on this thread and up to `threads - 1` others."""
    if threads == 1 or len(tasks) <= 1:
        return [function(task) for task in tasks]
    outcomes: list[Any] = [None] * len(tasks)
    tickets = itertools.count()

    def drain() -> None:
        while (ticket := next(tickets)) < len(tasks):
            outcomes[ticket] = function(tasks[ticket])

    count = min(threads, len(tasks)) - 1
    others = [pool().submit(partial(copy_context().run, drain)) for _ in range(count)]
    try:
        drain()
        for other in others:
            if other and not other.cancel():
                other.result()
        return outcomes
    finally:
        # A job that is still queued keeps `drain` alive: leave it no task to run or data to hold.
        function, tasks, outcomes = cast(Any, None), (), []


def summed(function: Callable[[Task], Any], tasks: Sequence[Task], threads: int, most: int) -> Any:
    """The sum, in task order, of the new arrays that `function` returns.

    `split` cuts long work into more than its `most` blocks, so few results are held at once.
    """
    size = max(most, 4 * threads)
    waves = (run(function, tasks[at : at + size], threads) for at in range(0, len(tasks), size))
    return reduce(operator.iadd, itertools.chain.from_iterable(waves))


class ScratchPool(Generic[Buffers]):
    """Working memory that threads borrow: allocating it anew can cost as much as a small task."""

    def __init__(self) -> None:
        self._idle: list[tuple[tuple[Any, ...], Buffers]] = []

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy starts empty: copied arrays would lose their alignment and their shared memory."""
        return ScratchPool, ()

    @contextmanager
    def borrow(self, allocate: Callable[..., Buffers], *sizes: Any) -> Iterator[Buffers]:
        """`allocate(*sizes)`, or what an earlier borrower of the same sizes has handed back."""
        try:
            entry = self._idle.pop()
        except IndexError:
            entry = None
        if entry is None or entry[0] != sizes:
            entry = sizes, allocate(*sizes)
        yield entry[1]
        self._idle.append(entry)
