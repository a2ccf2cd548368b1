"""Assignment passes with the 8-bit filter, and the choice between it and the dense kernel."""

import numpy as np
from numpy import ndarray

from metaseed.engine import memory
from metaseed.engine.assign import int8
from metaseed.engine.assign.bounds import GROUP, WIDTH, CenterLayout, ChunkBuffers, HamerlyBounds
from metaseed.engine.assign.quantization import Codes
from metaseed.engine.jit.simd.int8 import PRODUCTS_PER_FLOAT, RUN
from metaseed.engine.rows.blocks import Blocks
from metaseed.engine.rows.tracking import (
    DensePass,
    HamerlyTracker,
    Tracker,
    dense_work,
    sample_median,
)
from metaseed.engine.threads import ScratchPool

WIDEST = 16_384  # features; the integer sums and the error bounds hold up to here
_SAMPLE = 400  # points whose mean is near enough that of all

# Estimates, in nanoseconds of one core as in `dense_work`.
_PRODUCT = 1 / (PRODUCTS_PER_FLOAT * 3 * WIDTH)
_SETUP = 1e5  # of a pass, beyond the dense kernel's
_SETUP_PER_VALUE = 2  # of the centres
_FETCH = 0.2  # of a value of the rows themselves, from memory
_MEASURED = 1.5  # centres that pass the filter for each row, on data without clear groups


def _bounding_work(k: int, d: int, cached: bool) -> float:
    """Of one row, without the centres that have to be measured."""
    reading = 0.03 * d if cached else 30 + 0.25 * d
    return 20 + reading + (k + -k % GROUP) * (d * _PRODUCT + 4.5 / WIDTH)


def _measuring_work(d: int) -> float:
    return 20 + 0.1 * d


def _filter_work(k: int, d: int, cached: bool) -> float:
    return _bounding_work(k, d, cached) + _MEASURED * _measuring_work(d) + _FETCH * d


def saves_time(rows: Blocks, k: int, cached: bool) -> bool:
    """Whether the filter should beat the dense kernel, with or without `cached` codes."""
    n, d = rows.n_rows, rows.n_features
    saved = n * (dense_work(k, d) - _filter_work(k, d, cached))
    return bool(d <= WIDEST and saved > _SETUP + _SETUP_PER_VALUE * k * d)


def pass_work(rows: Blocks, k: int) -> float:
    """Of one row in a full pass of `tracker_for`."""
    d, cached = rows.n_features, _cached_bytes(rows) > 0
    return _filter_work(k, d, cached) if saves_time(rows, k, cached) else dense_work(k, d)


def tracker_for(rows: Blocks, centers: ndarray) -> Tracker:
    """The tracker that is expected to be quickest."""
    cache = _cached_bytes(rows) > 0
    if saves_time(rows, len(centers), cache):
        return HamerlyTracker(FilterPass(rows, centers, cache))
    return HamerlyTracker(DensePass(rows, centers))


def tracker_bytes(rows: Blocks, k: int) -> int:
    """The memory that `tracker_for` takes in proportion to the rows, labels included."""
    return 4 * rows.n_rows + saves_time(rows, k, cached=True) * _cached_bytes(rows)


def assign_nearest(rows: Blocks, centers: ndarray, labels: ndarray) -> None:
    """Write each row's nearest centre into `labels`, with nothing kept for another pass."""
    filtered = saves_time(rows, len(centers), cached=False)
    (FilterPass if filtered else DensePass)(rows, centers).label(labels)


def _cached_bytes(rows: Blocks) -> int:
    """Of the rows' codes; none where memory does not allow keeping them."""
    size = rows.n_rows * Codes.bytes_per_row(rows.n_features)
    return int(size * memory.may_keep(rows.X, size))


def trimmed_mean(points: ndarray, dtype: np.dtype) -> ndarray:
    """The mean of the points that are not far out."""
    with np.errstate(all="ignore"):  # the kernels refuse rows that are not finite
        median = sample_median(points, 16).astype(dtype)
        offsets = points - median
        sizes = abs(offsets).sum(axis=1)
        inliers = sizes <= 2 * sample_median(sizes, len(sizes) + 1)
        mean = median + offsets[inliers].sum(axis=0) / np.count_nonzero(inliers)
    return np.where(np.isfinite(mean), mean, 0).astype(dtype)


def _scratch(k: int, d: int) -> tuple[ChunkBuffers, int8.FilterScratch, Codes]:
    tile_codes = Codes.empty(WIDTH, d, offsets=False)
    return ChunkBuffers.empty(0), int8.FilterScratch.empty(k, d), tile_codes


class FilterPass(DensePass):
    """The 8-bit filter. Once too many centres pass it, the dense kernel takes over."""

    def __init__(self, rows: Blocks, centers: ndarray, cache: bool = False) -> None:
        (k, d), self._cache = centers.shape, cache
        super().__init__(rows, centers)
        self.quantized = int8.QuantizedCenters.empty(k, d).filled(self.centers)
        self._codes = Codes.empty(rows.n_rows, d, offsets=False) if cache else None
        saved = max(self.work - _bounding_work(k, d, cache), _MEASURED * _measuring_work(d))
        self._costs = int8.FilterCosts(saved, _measuring_work(d))
        self._filter_scratch = ScratchPool[tuple[ChunkBuffers, int8.FilterScratch, Codes]]()
        self.work = _filter_work(k, d, cache)

    def _laid_out(self, centers: ndarray) -> CenterLayout:
        """Around the mean, where centres are shortest and the bounds tightest."""
        rows, sample = self.rows, centers[:: 1 + len(centers) // _SAMPLE]
        if self._cache:  # the centres will move, but the codes stay
            weighted = range(rows.n_rows) if rows.weights is None else np.flatnonzero(rows.weights)
            sample = rows.block(np.asarray(weighted[:: max(8, len(weighted) // _SAMPLE)]))
        return CenterLayout.of(centers, trimmed_mean(sample, rows.dtype), -rows.n_features % RUN)

    def move_to(self, centers: ndarray) -> None:
        super().move_to(centers)
        self.quantized = self.quantized and self.quantized.filled(self.centers)
        if not self.quantized:
            self._codes, self.work = None, dense_work(*centers.shape)

    def assign(self, span: slice, bounds: HamerlyBounds, table: ndarray) -> None:
        rows, quantized, cached, done = self.rows, self.quantized, self._codes, 0
        if quantized:
            args = rows.block(span), rows.block_weights(span), self.centers, bounds.part(span)
            with self._filter_scratch.borrow(_scratch, *self.centers.exact.shape) as borrowed:
                chunk, scratch, tile_codes = borrowed
                codes = cached.part(span) if cached else tile_codes
                done, paid = int8.assign(
                    *args, table, chunk, codes, bool(cached), quantized, self._costs, scratch
                )
            if done < 0:
                rows.raise_not_finite()
            if not paid:
                self.quantized = None
        if span.start + done < span.stop:
            super().assign(slice(span.start + done, span.stop), bounds, table)
