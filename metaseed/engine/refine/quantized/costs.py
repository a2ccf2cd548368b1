"""What the search costs, in bytes and in rough nanoseconds of one core with AVX2."""

from metaseed.engine import memory
from metaseed.engine.jit.simd.int8 import PANEL
from metaseed.engine.refine.quantized.points import in_place
from metaseed.engine.rows.dense import Rows

_ROWS_PER_CLUSTER = 500  # in a sample, which is taken once there are four times as many
_MIN_SAMPLE = 1 << 14


def product_work(n_features: int) -> float:
    """Of comparing a row with one centre."""
    return 0.3 + n_features / 120


def coding_work(n_features: int) -> float:
    """Of taking a row's or a candidate's residual, quantizing it and recording the outcome."""
    return 25 + n_features * 0.6


def read_work(n_features: int) -> float:
    """Of taking a row's residual and adding it up."""
    return 12 + n_features / 5


def iteration_work(n_rows: int, n_features: int, k: int) -> float:
    """Of one iteration of `QuantizedRefiner.refine`."""
    width, product = min(k, PANEL), product_work(n_features)
    coding = (n_rows + k * width) * coding_work(n_features)
    assigning = coding + (n_rows * width + k * k) * product
    return 1e6 + assigning + (7 * n_rows + 25 * k) * read_work(n_features)


def seed_work(n_rows: int, n_features: int, k: int) -> float:
    """Of one start from `QuantizedRefiner.seed`."""
    return 2e6 + 1.6 * iteration_work(n_rows, n_features, k)


def searched_rows(rows: Rows, k: int) -> int:
    """How many of the rows a `QuantizedRefiner` should get: all, or a coreset of this size."""
    size = max(_ROWS_PER_CLUSTER * k, _MIN_SAMPLE)
    allowed_bytes = max(memory.SPARE, rows.n_rows * rows.n_features * rows.resident)
    rows_that_fit = allowed_bytes // (rows.dtype.itemsize * rows.n_features)
    all_fit = in_place(rows) or rows.n_rows <= rows_that_fit
    if rows.resident and rows.n_rows <= 4 * size and all_fit:
        return int(rows.n_rows)
    return int(min(size, max(rows_that_fit // 2, 8 * k), rows.n_rows - 1))


def needed_bytes(rows: Rows, size: int, k: int) -> float:
    """The peak of memory beside the input, in a search on `size` of the rows."""
    copies = 2 if size < rows.n_rows else not in_place(rows)
    row_bytes = 70 + copies * rows.dtype.itemsize * rows.n_features
    return float(size * row_bytes + 64 * k * rows.n_features)
