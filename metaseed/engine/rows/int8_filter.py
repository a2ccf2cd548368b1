"""Passes on the 8-bit screen, and the choice between it and the dense kernel."""

from functools import partial

import numpy as np
from numpy import ndarray

from metaseed.engine import memory
from metaseed.engine.assign import int8
from metaseed.engine.assign.bounds import GROUP, WIDTH, Bounds, Centers, Chunk
from metaseed.engine.assign.quantization import Codes
from metaseed.engine.jit.simd.int8 import PRODUCTS_PER_FLOAT, RUN
from metaseed.engine.rows.blocks import Blocks
from metaseed.engine.rows.tracking import (
    DensePass,
    MarginTracker,
    Spares,
    Tracker,
    dense_work,
    middle,
)

WIDEST = 16_384  # features; the integer sums and the allowances for rounding hold up to here
_SAMPLE = 400  # points whose mean is near enough that of all

# Estimates, in nanoseconds of one core as in `dense_work`.
_PRODUCT = 1 / (PRODUCTS_PER_FLOAT * 3 * WIDTH)
_SETUP = 1e5  # of a pass, beyond the dense kernel's
_SETUP_PER_VALUE = 2  # of the centres
_FETCH = 0.2  # of a value of the rows themselves, from memory
_MEASURED = 1.5  # centres for each row, on data without clear groups


def _bounding_work(k: int, d: int, kept: bool) -> float:
    """Of one row, without the centres that have to be measured."""
    reading = 0.03 * d if kept else 30 + 0.25 * d
    return 20 + reading + (k + -k % GROUP) * (d * _PRODUCT + 4.5 / WIDTH)


def _measuring_work(d: int) -> float:
    return 20 + 0.1 * d


def _screen_work(k: int, d: int, kept: bool) -> float:
    return _bounding_work(k, d, kept) + _MEASURED * _measuring_work(d) + _FETCH * d


def saves_time(rows: Blocks, k: int, kept: bool) -> bool:
    """Whether the screen should be quicker than the dense kernel, with or without `kept` codes."""
    n, d = rows.n_rows, rows.n_features
    saved = n * (dense_work(k, d) - _screen_work(k, d, kept))
    return bool(d <= WIDEST and saved > _SETUP + _SETUP_PER_VALUE * k * d)


def pass_work(rows: Blocks, k: int) -> float:
    """Of one row in a full pass of `tracker_for`."""
    d, kept = rows.n_features, _kept_bytes(rows) > 0
    return _screen_work(k, d, kept) if saves_time(rows, k, kept) else dense_work(k, d)


def tracker_for(rows: Blocks, centers: ndarray) -> Tracker:
    """The tracker that is expected to be quickest."""
    keep = _kept_bytes(rows) > 0
    if saves_time(rows, len(centers), keep):
        return MarginTracker(ScreenPass(rows, centers, keep))
    return MarginTracker(DensePass(rows, centers))


def tracker_bytes(rows: Blocks, k: int) -> int:
    """The memory that `tracker_for` takes in proportion to the rows, labels included."""
    return 4 * rows.n_rows + saves_time(rows, k, kept=True) * _kept_bytes(rows)


def assign_nearest(rows: Blocks, centers: ndarray, labels: ndarray) -> None:
    """Write each row's nearest centre into `labels`, with nothing kept for another pass."""
    screened = saves_time(rows, len(centers), kept=False)
    (ScreenPass if screened else DensePass)(rows, centers).label(labels)


def _kept_bytes(rows: Blocks) -> int:
    """Of the rows' codes; none where memory does not allow keeping them."""
    size = rows.n_rows * Codes.bytes_per_row(rows.n_features)
    return int(size * memory.may_keep(rows.X, size))


def _typical_mean(points: ndarray, dtype: np.dtype) -> ndarray:
    """The mean of the points that are not far out."""
    with np.errstate(all="ignore"):  # the kernels turn down rows that are not finite
        median = middle(points[:: 1 + len(points) // 16], dtype)
        offsets = points - median
        sizes = abs(offsets).sum(axis=1)
        usual = sizes <= 2 * middle(sizes, sizes.dtype)
        mean = median + offsets[usual].sum(axis=0) / np.count_nonzero(usual)
    return np.where(np.isfinite(mean), mean, 0).astype(dtype)


def _scratch(k: int, d: int) -> tuple[Chunk, int8.Scratch, Codes]:
    return Chunk.empty(), int8.Scratch.empty(k, d), Codes.empty(WIDTH, d, offsets=False)


class ScreenPass(DensePass):
    """The screen. It hands over to the dense kernel for good where too many centres pass it."""

    def __init__(self, rows: Blocks, centers: ndarray, keep: bool = False) -> None:
        (k, d), self._keep = centers.shape, keep
        super().__init__(rows, centers)
        self.coded = int8.CodedCenters.empty(k, d).filled(self.centers)
        self._codes = Codes.empty(rows.n_rows, d, offsets=False) if keep else None
        saved = max(self.work - _bounding_work(k, d, keep), _MEASURED * _measuring_work(d))
        self._costs = int8.Costs(saved, _measuring_work(d))
        self._screen_scratch = Spares(partial(_scratch, k, d))
        self.work = _screen_work(k, d, keep)

    def _laid_out(self, centers: ndarray) -> Centers:
        """Around the mean, where centres are shortest and the bounds tightest."""
        rows, sample = self.rows, centers[:: 1 + len(centers) // _SAMPLE]
        if self._keep:  # the centres will move, but the codes stay
            weighty = range(rows.n_rows) if rows.weights is None else np.flatnonzero(rows.weights)
            sample = rows.block(np.asarray(weighty[:: max(8, len(weighty) // _SAMPLE)]))
        return Centers.of(centers, _typical_mean(sample, rows.dtype), -rows.n_features % RUN)

    def move_to(self, centers: ndarray) -> None:
        super().move_to(centers)
        self.coded = self.coded and self.coded.filled(self.centers)
        if not self.coded:
            self._codes, self.work = None, dense_work(*centers.shape)

    def assign(self, span: slice, bounds: Bounds, marks: ndarray, table: ndarray) -> None:
        rows, coded, done = self.rows, self.coded, 0
        if coded:
            chunk, scratch, tile_codes = spare = self._screen_scratch.take()
            done, paid = int8.assign(
                rows.block(span),
                rows.block_weights(span),
                self.centers,
                bounds,
                marks[span],
                table,
                chunk,
                self._codes.part(span) if self._codes else tile_codes,
                self._codes is not None,
                coded,
                self._costs,
                scratch,
            )
            self._screen_scratch.append(spare)
            if done < 0:
                rows.refuse_values()
            if not paid:
                self.coded = None
        if span.start + done < span.stop:
            super().assign(slice(span.start + done, span.stop), bounds, marks, table)
