"""Arrays that lie in a chunked store, such as an HDF5 file or a zarr folder."""

from functools import lru_cache
from numbers import Integral
from typing import Any

import numpy as np
from numpy import ndarray

_LEAST_SLAB = 1 << 22  # bytes; a read costs a store up to a millisecond, however little it is
_LARGEST_SLAB = 1 << 26  # taller chunks than this are read in parts, and so more than once


def is_store(X: Any) -> bool:
    """Whether X is a table that is read by slicing, as those of h5py and zarr are."""
    return (
        # Reading `chunks` raises in zarr, if they differ in size.
        (hasattr(type(X), "chunks") or hasattr(X, "chunks"))
        and not hasattr(X, "to_numpy")  # xarray
        and isinstance(getattr(X, "dtype", None), np.dtype)
        and len(getattr(X, "shape", None) or ()) == 2
    )


def _chunk_height(store: Any) -> int:
    """The rows in a chunk, or 1 where there are no chunks or they differ in height."""
    try:
        height = store.chunks[0] if store.chunks else 1
    except NotImplementedError:  # zarr's rectilinear chunks
        return 1
    return int(height) if isinstance(height, Integral) else 1


class StoredArray:
    """An array view of a store, for row slices and row indices. It reads slabs of whole chunks.

    A store decompresses a chunk for each request, so each reader's last slab is kept.
    """

    def __init__(self, store: Any, readers: int) -> None:
        self.shape, self.dtype = tuple(store.shape), store.dtype
        row_bytes = self.shape[1] * self.dtype.itemsize
        chunk = _chunk_height(store)
        whole_chunks = chunk * -(-_LEAST_SLAB // (chunk * row_bytes))
        self._height = height = int(min(whole_chunks, 1 + _LARGEST_SLAB // row_bytes))

        @lru_cache(readers + 1)
        def slab(number: int) -> ndarray:
            return np.asarray(store[number * height : (number + 1) * height])

        self._slab = slab

    def __getitem__(self, span: slice | ndarray) -> ndarray:
        if isinstance(span, slice):
            start, stop, step = span.indices(self.shape[0])
            if step == 1 and start < stop:
                return self._between(start, stop)
            span = np.arange(start, stop, step)
        rows = np.flatnonzero(span) if span.dtype == bool else span
        slabs, places = np.divmod(rows, self._height)
        out, order = np.empty((len(slabs), self.shape[1]), self.dtype), slabs.argsort()
        numbers, starts = np.unique(slabs[order], return_index=True)
        for number, some in zip(numbers.tolist(), np.split(order, starts)[1:], strict=True):
            out[some] = self._slab(number)[places[some]]
        return out

    def _between(self, start: int, stop: int) -> ndarray:
        out = np.empty((stop - start, self.shape[1]), self.dtype)
        for first in range(start - start % self._height, stop, self._height):
            part = self._slab(first // self._height)[max(start - first, 0) : stop - first]
            out[max(first - start, 0) :][: len(part)] = part
        return out
