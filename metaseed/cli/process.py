"""What suits a process which runs one command and ends, but not a library."""

import atexit
import gc
import os
import re
import signal
import sys
from pathlib import Path

from metaseed.cli.terminal import tell

NOT_ENOUGH_MEMORY = "Error: Not enough memory under this process's limit; see `ulimit -a`."
_PR_SET_PDEATHSIG = 1
_NO_MEMORY = re.compile(
    r"can't start new thread|(spawn|create) .*thread|allocation .*failed|allocate memory"
)


def tune() -> None:
    """Set up the garbage collector and the allocator, before any large library loads."""
    # The collector would traverse the libraries' objects during their import, and again at exit:
    # a sixth of a small run.
    gc.set_threshold(1_000_000)
    atexit.register(gc.freeze)
    if _memory_is_capped():
        # What these reserve and never touch also counts under a cap: for OpenBLAS, 80 MB for
        # each further core; for the allocators of polars and Arrow, all that they have freed.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
        os.environ.setdefault("_RJEM_MALLOC_CONF", "narenas:1,retain:false")
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
        if sys.platform == "linux" and sys.argv[1:2] in (["cluster"], ["predict"]):
            _watch_from_a_parent()


def ran_out_of_memory(error: object) -> bool:
    """Whether an error is one of the forms that a cap on memory takes, as no room for a thread."""
    return bool(_NO_MEMORY.search(str(error)))


def _watch_from_a_parent() -> None:
    """Go on in a child process, whose parent tells in one sentence if memory runs out.

    polars and OpenBLAS then print a backtrace and end the process, which nothing in it can catch.
    """
    import ctypes
    import tempfile

    native, name = tempfile.mkstemp()  # for what native code prints
    Path(name).unlink()
    if (child := os.fork()) == 0:
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        sys.stderr = os.fdopen(os.dup(2), "w", 1, sys.stderr.encoding, "backslashreplace")
        os.dup2(native, 2)
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C comes once, through the parent
        return
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda *_: os.kill(child, signal.SIGTERM))
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    printed = os.pread(native, 1 << 20, 0)
    if status == 0 or not ran_out_of_memory(printed):
        os.write(2, printed)
    elif status < 0 or b"OpenBLAS" in printed:  # otherwise the child has said so itself
        tell(NOT_ENOUGH_MEMORY)
        status = 1
    os._exit(status if status >= 0 else 128 - status)


def _memory_is_capped() -> bool:
    if sys.platform == "win32":
        return False
    import resource

    limits = (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_DATA, resource.RLIMIT_AS))
    return any(limit != resource.RLIM_INFINITY for limit in limits)


def load_scikit_learn() -> None:
    """Import scikit-learn without pandas, which it loads wherever installed and never uses here."""
    if "pandas" not in sys.modules:
        sys.modules["pandas"] = None  # type: ignore[assignment]
        try:
            import sklearn  # noqa: F401
        finally:
            del sys.modules["pandas"]  # a plugin may want it
