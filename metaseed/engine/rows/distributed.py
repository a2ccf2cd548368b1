"""Rows in a Dask array. Each chunk gets the passes of `Rows`; only their results travel."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import dask
import dask.array as da
import numpy as np
from numpy import ndarray

from metaseed.engine.rows.blocks import Outcome, Totals, check_not_masked
from metaseed.engine.rows.dense import Rows

_FAN_IN = 16  # results that one task merges


def _checked_chunk(X: Any, weights: Any, first_row: int, shape: tuple[int, int]) -> Rows:
    if not isinstance(X, ndarray):
        raise ValueError(f"The chunks of X must be numpy arrays, not {type(X).__name__}.")
    if X.shape != shape:  # Dask does not check, and the kernels trust it
        raise ValueError(f"The chunk at row {first_row} has shape {X.shape}, but X states {shape}.")
    check_not_masked(X)
    return Rows(X, weights, 1)  # Dask runs the threads


class DaskRows(Rows):
    """X has known chunks that span all columns; weights have the same chunks.

    Per-row results, such as labels, are lazy Dask arrays with the same chunks.
    """

    local = False
    weights: Any
    transform: Callable[[Rows], Rows] | None = None  # applied to each chunk

    def __init__(self, X: Any, weights: Any, n_jobs: int | None) -> None:
        self._given_chunks = X.chunks[:1]
        if 0 in X.chunks[0]:
            filled = np.flatnonzero(X.chunks[0])
            X, weights = X.blocks[filled], None if weights is None else weights.blocks[filled]
        super().__init__(X, None, n_jobs)
        vars(self).update(weights=weights)
        self._starts = np.cumsum([0, *X.chunks[0]]).tolist()
        # Optimised apart, rows and weights would each get a copy of a shuffle that they share; and
        # a lazy result would not keep persisted chunks alive.
        self._chunks = X.to_delayed(optimize_graph=False).ravel()

    def reweighted(self, weights: Any) -> Self:
        return self._replace(weights=da.asarray(weights).astype(float).rechunk(self.X.chunks[:1]))

    def weight_range(self) -> tuple[float, float]:
        return dask.compute(*super().weight_range())  # both in one pass

    def transformed(self, function: Callable[[Rows], Rows]) -> Rows:
        return self._replace(transform=function)

    def _tasks(self, function: Callable[[Rows], Any]) -> list[Any]:
        def on_chunk(X: Any, weights: Any, first_row: int, shape: tuple[int, int]) -> Any:
            block = _checked_chunk(X, weights, first_row, shape)
            block = transform(block) if transform else block
            return function(block._replace(first_row=first_row))

        transform = self.transform  # a task that referred to `self` would carry the whole graph
        weights = None if self.weights is None else self.weights.to_delayed(optimize_graph=False)
        weights = [None] * len(self._chunks) if weights is None else weights
        task = dask.delayed(on_chunk, pure=False, traverse=False)
        shapes = [(n, self.n_features) for n in self.X.chunks[0]]
        return list(map(task, self._chunks, weights, self._starts, shapes))

    def reduce(
        self, function: Callable[[Rows], Outcome], merge: Callable[[Sequence[Outcome]], Outcome]
    ) -> Outcome:
        tasks = self._tasks(function)
        while len(tasks) > _FAN_IN:
            groups = [tasks[i : i + _FAN_IN] for i in range(0, len(tasks), _FAN_IN)]
            tasks = [dask.delayed(merge, pure=False)(group) for group in groups]
        return merge(dask.compute(*tasks))

    def by_chunk(self, function: Callable[[Rows], ndarray], dtype: Any, *width: int) -> Any:
        return self._joined(self._tasks(function), dtype, *width)

    def _joined(self, tasks: list[Any], dtype: Any, *width: int) -> Any:
        pairs = zip(tasks, self.X.chunks[0], strict=True)
        whole = da.concatenate([da.from_delayed(task, (n, *width), dtype) for task, n in pairs])
        return whole.rechunk((*self._given_chunks, *width))

    def per_block(self, function: Callable[[Rows], Outcome], work: float) -> list[Outcome]:
        chunks = dask.compute(*self._tasks(lambda chunk: chunk.per_block(function, work)))
        return [outcome for chunk in chunks for outcome in chunk]

    def per_row(
        self, function: Callable[[Rows], tuple[ndarray, ...]], work: float
    ) -> tuple[Any, ...]:
        tasks = self._tasks(lambda chunk: chunk.per_row(function, work))
        examples = function(Rows(np.zeros((1, self.n_features), self.dtype), None, 1))
        return tuple(
            self._joined([task[i] for task in tasks], example.dtype, *example.shape[1:])
            for i, example in enumerate(examples)
        )

    def draw(self, size: int, rng: np.random.Generator) -> tuple[Rows, int]:
        def count(chunk: Rows) -> int:
            return chunk.n_rows if chunk.weights is None else int(np.count_nonzero(chunk.weights))

        unweighted = self.weights is None and self.transform is None
        counts = self.X.chunks[0] if unweighted else dask.compute(*self._tasks(count))
        total, seed = sum(counts), int(rng.integers(2**63))
        ranks = np.sort(rng.choice(total, min(size, total), replace=False))
        shares = np.diff(ranks.searchsorted(np.cumsum([0, *counts])))
        quota = dict(zip(self._starts, shares.tolist(), strict=False))

        def draw_some(chunk: Rows) -> tuple[ndarray, ndarray]:
            generator = np.random.default_rng([seed, chunk.first_row])
            some = chunk.draw(quota[chunk.first_row], generator)[0]
            return some.X, some.weights_or_ones()

        tasks = [task for task, share in zip(self._tasks(draw_some), shares, strict=True) if share]
        points, weights = map(np.concatenate, zip(*dask.compute(*tasks), strict=True))
        return Rows(points, None if unweighted else weights, 1), total

    def block(self, span: slice | ndarray) -> ndarray:
        some = Rows(self.X[span].compute())
        return (self.transform(some) if self.transform else some).block(slice(None))

    def nearest(self, centers: ndarray) -> Any:
        return self.by_chunk(lambda block: block.nearest(centers), np.int32)

    def distances(self, centers: ndarray) -> Any:
        dtype = np.result_type(self.dtype, centers.dtype)
        return self.by_chunk(lambda block: block.distances(centers), dtype, len(centers))

    def sse(self, centers: ndarray) -> float:
        return float(self.partition(centers).errors.sum())

    def _totals_about(self, point: ndarray) -> Totals:
        return self.partition(point)

    def first_rows(self, labels: Any, k: int) -> ndarray:
        n_rows = self.n_rows

        def find(chunk: Rows) -> ndarray:
            first = chunk.first_rows(labels, k)
            return np.where(first < chunk.n_rows, chunk.first_row + first, n_rows)

        first, tasks, count = np.full(k, n_rows), self._tasks(find), 2
        while tasks and first.max() == n_rows:
            first = np.min([first, *dask.compute(*tasks[:count])], axis=0)
            tasks, count = tasks[count:], 8 * count
        return first

    def first_not_finite(self) -> tuple[int, int, float] | None:
        def search_chunk(block: Rows) -> Any:
            found = block.first_not_finite()
            return found and (block.first_row + found[0], *found[1:])

        return next(filter(None, dask.compute(*self._tasks(search_chunk))), None)
