"""Running the local searches of several candidates on threads, until a deadline or Ctrl-C."""

from collections.abc import Callable
from concurrent.futures import wait
from time import perf_counter

import numpy as np
from numpy import ndarray
from numpy.random import Generator

from metaseed.engine import threads
from metaseed.engine.refine.refiner import Refined

# From a candidate's index, its random seed and the stop flag, to its centres, SSE and work. The
# flag is an array of one item, which kernels can poll: once that is set, the search should return.
Search = Callable[[int, int, ndarray], tuple[ndarray, float, float]]

_WORTH_THREADS = 400_000  # work of one candidate
_UNINTERRUPTED_WORK = 1e8  # a batch this short need not be open to Ctrl-C
_UNTIMED_WORK = 1e6  # nor one this short to the deadline


def run_candidates(
    search: Search, count: int, rng: Generator, *, work: float, n_threads: int, deadline: float
) -> Refined:
    """`search` for `count` candidates, of which each takes `work` at most."""
    seeds, stop = rng.integers(2**63, size=count).tolist(), np.zeros(1, np.int8)
    n_threads = n_threads if work > _WORTH_THREADS else 1

    def run_all() -> Refined:
        outcomes = threads.run(lambda i: search(i, seeds[i], stop), range(count), n_threads)
        centers, sse, spent = zip(*outcomes, strict=True)
        return Refined(np.array(centers), np.array(sse), float(sum(spent)))

    left = deadline - perf_counter()
    if work * count < min(_UNINTERRUPTED_WORK, max(left * 1e9, _UNTIMED_WORK)):
        return run_all()
    # Kernels see neither Ctrl-C nor the clock, so this thread watches both for them.
    stop[0] = left <= 0
    if (job := threads.pool().submit(run_all)) is None:
        return run_all()
    try:
        while not job.done() and (left := deadline - perf_counter()) > 0:
            wait([job], min(left, 0.1))  # on Windows, Ctrl-C does not end a wait
    finally:
        stop[0] = 1
    return job.result()
