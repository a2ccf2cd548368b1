"""`metaseed compile`: ahead-of-time compilation, by running the warm-up fits."""

import signal
import tempfile
import warnings
from argparse import ArgumentError, ArgumentParser, Namespace
from contextlib import suppress
from pathlib import Path

from metaseed._memory import available
from metaseed._progress import ProgressBar
from metaseed.cli.terminal import show

_BYTES_PER_PROCESS = 700e6  # for the libraries and the compiler


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--jobs", type=int, metavar="N", help="Processes; by default one for each core."
    )


def command(given: Namespace) -> None:
    """Compile every kernel now, as for a container image, so that no later run has to."""
    if given.jobs is not None and given.jobs < 1:
        raise ArgumentError(None, f"--jobs must be 1 or more, not {given.jobs}.")
    import multiprocessing
    from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, wait

    from joblib import cpu_count

    from metaseed.cli.warmup import STAGES
    from metaseed.engine.jit.processor import CPU_NAME

    folder, done, total = _writable_cache_folder(), 0, sum(map(len, STAGES))
    jobs = given.jobs or max(1, min(cpu_count(), int(available() / _BYTES_PER_PROCESS)))
    spawn = multiprocessing.get_context("spawn")
    with ProgressBar(True) as bar, ProcessPoolExecutor(jobs, spawn, _prepare_worker) as pool:
        try:
            for stage in STAGES:
                pending = {pool.submit(warm_up) for warm_up in stage}
                while pending:
                    bar("Compiling", done / total)
                    finished, pending = wait(pending, timeout=0.5)
                    done += len([job.result() for job in finished])
        except BrokenExecutor as error:
            raise OSError("A compiling process was killed; try --jobs 1.") from error
        finally:
            for worker in multiprocessing.active_children() if done < total else []:
                worker.kill()  # or Ctrl-C would wait for the compiler
    show(f"Compiled for {CPU_NAME} processors, in {folder}")


def _prepare_worker() -> None:
    from metaseed.engine.jit.waiting import compile_ahead_of_time

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends it
    warnings.simplefilter("ignore")  # they would concern the synthetic data
    compile_ahead_of_time()


def _writable_cache_folder() -> Path | str:
    """The cache folder that will be written. Raises OSError if none is writable."""
    from metaseed.engine.jit.settings import PLAIN_NUMBA

    if PLAIN_NUMBA:
        return "numba's cache"
    from metaseed.engine.jit.cache import folders

    for folder in folders():
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
            return folder
    places = " or ".join(map(str, folders()))
    raise OSError(f"Cannot write to {places}; set NUMBA_CACHE_DIR to a folder that allows it.")
