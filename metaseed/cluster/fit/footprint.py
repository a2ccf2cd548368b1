"""The memory that a fit needs beyond its input, worked out before it starts."""

from metaseed.cluster.fit import wide
from metaseed.cluster.sample import size_for
from metaseed.engine import memory
from metaseed.engine.rows import screen
from metaseed.engine.rows.dense import Rows


def needed_bytes(rows: Rows, k: int, summary_size: int | None) -> float:
    """An estimate of the peak. `summary_size` is None for the search of wide rows."""
    n, d = rows.n_rows if rows.local else 0, rows.n_features
    last_stage = 4 * n + 48 * k * d
    if rows.sketched:
        last_stage += 20 * n
    elif rows.local:
        last_stage += screen.tracker_bytes(rows, k) - 4 * n
    if summary_size is None:
        seen = wide.searched_rows(rows, k)
        sample = seen * d * 2 * rows.dtype.itemsize if seen < rows.n_rows else 0
        search = max(seen * (d + 60), sample) + 48 * k * d
        return max(search, last_stage)
    width = rows.search_features(k)
    merging = n * width if rows.resident else memory.SPARE / 2
    search = 20 * min(rows.n_rows, 2 * summary_size) * (width + 2)
    return max(merging if n > 4 * summary_size else 0, search, last_stage)


def check_memory(rows: Rows, k: int, summary_size: int | None) -> None:
    job = f"Fitting {k:,} clusters to {rows.n_rows:,} rows of {rows.n_features:,} features"
    memory.require(needed_bytes(rows, k, summary_size), job)


def check_memory_for_outliers(rows: Rows, k: int) -> None:
    """A float64 sample is drawn, and each row gets a label, a score and a flag."""
    sample = 0 if rows.sketched else min(size_for(k), rows.n_rows) * rows.n_features
    result = rows.local * rows.n_rows * (4 + rows.dtype.itemsize + 1)
    size = 8 * sample + max(rows.dtype.itemsize * sample, result)
    memory.require(size, f"Finding the outliers among {rows.n_rows:,} rows")
