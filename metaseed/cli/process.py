"""Settings that suit a process which runs one command and ends, but not a library."""

import atexit
import gc
import os
import re
import sys


def tune() -> None:
    """Set up the collector and the allocator, before any large library loads."""
    # The collector would comb the libraries' objects all through their import, and again at exit:
    # a sixth of a small run.
    gc.set_threshold(1_000_000)
    atexit.register(gc.freeze)
    if _memory_is_capped():
        # What these reserve and never touch also counts under a cap: for OpenBLAS, 80 MB for
        # each further core; for the allocators of polars and Arrow, all that they have freed.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
        os.environ.setdefault("_RJEM_MALLOC_CONF", "narenas:1,retain:false")
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")


def ran_out_of_memory(error: BaseException) -> bool:
    """Whether an error is one of the forms that a cap on memory takes: no room for a thread."""
    signs = r"can't start new thread|(spawn|create) .*thread|allocation failed|allocate memory"
    return bool(re.search(signs, str(error)))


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
