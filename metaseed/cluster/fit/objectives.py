"""The objectives that a search for centres may minimise, evaluated a population at a time."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy import ndarray

from metaseed._memory import require_memory
from metaseed.engine import threads
from metaseed.engine.assign import objectives as kernels
from metaseed.engine.rows.blocks import frozen
from metaseed.engine.rows.dense import Rows
from metaseed.optimize.registry import unknown_name

# By name: the kernel's code, and what reports call it.
BUILT_IN = {
    "sse": (kernels.SSE, "SSE"),
    "distance": (kernels.DISTANCE, "sum of distances"),
    "davies_bouldin": (kernels.DAVIES_BOULDIN, "Davies–Bouldin"),
    "calinski_harabasz": (kernels.CALINSKI_HARABASZ, "−Calinski–Harabasz"),
}
_WORTH_A_THREAD = 100_000  # rough nanoseconds: about what waking one costs, twice
_LARGEST_COPY = 1 << 24  # values; on more, the SSE is summed where the rows lie, as in a fit
_LAYOUT_BYTES = 32  # for each value, while the kernels' copy of the rows is made
_MEDIAN_MAX_ITER, _MEDIAN_TOL = 200, 1e-10  # Weiszfeld's iteration limit and relative tolerance


def objective_title(objective: Any, k: int) -> str:
    """Return what reports call the objective, or refuse it."""
    if callable(objective):
        return getattr(objective, "__name__", type(objective).__name__)
    if not isinstance(objective, str) or objective not in BUILT_IN:
        raise ValueError(unknown_name("objective", str(objective), BUILT_IN))
    kind, title = BUILT_IN[objective]
    if k < 2 and kind in (kernels.DAVIES_BOULDIN, kernels.CALINSKI_HARABASZ):
        raise ValueError(f"The objective {objective!r} compares clusters, so it needs at least 2.")
    return title


class Scorer:
    """An objective on all rows. Candidates have shape (m, k·d); threads do not change results."""

    def __init__(self, rows: Rows, k: int, objective: str | Callable) -> None:
        self.rows, self.k, self.objective = rows, k, objective
        self.work = rows.n_rows * (2 + rows.n_features * (0.2 + 0.03 * k))  # of one candidate
        self._scratch: threads.ScratchPool[kernels.Scratch] = threads.ScratchPool()

    def __reduce__(self) -> tuple[Any, ...]:
        """The layout depends on the processor, so a copy makes its own."""
        return Scorer, (self.rows, self.k, self.objective)

    @cached_property
    def layout(self) -> kernels.Layout:
        rows = self.rows
        require_memory(_LAYOUT_BYTES * rows.n_rows * (rows.n_features + 1), "This objective")
        weights = None if rows.weights is None else np.asarray(rows.weights)
        return kernels.Layout.of(rows.block(slice(None)), weights)

    def values(self, candidates: ndarray) -> ndarray:
        rows, k = self.rows, self.k
        if self.objective == "sse" and rows.n_rows * rows.n_features > _LARGEST_COPY:
            return np.array([rows.sse(centers.reshape(k, -1)) for centers in candidates])
        if isinstance(self.objective, str):
            return self._run(BUILT_IN[self.objective][0], np.require(candidates, float, ["C", "W"]))
        X = frozen(self.layout.rows)
        values = [self.objective(X, centers.reshape(k, -1).copy()) for centers in candidates]
        for value in values:
            if value is None or np.ndim(value):
                raise ValueError(f"objective(X, centers) must return one number, not {value!r}.")
        return np.array(values, float)

    def after_lloyd_iteration(self, candidates: ndarray) -> ndarray:
        """The candidates after one Lloyd iteration. A centre without rows stays where it is."""
        moved = np.array(candidates, float, order="C")
        self._run(kernels.MEANS, moved)
        return moved

    def after_weiszfeld(self, candidates: ndarray) -> ndarray:
        """The candidates at local minima of the sum of distances, by Weiszfeld's algorithm."""
        moved = np.array(candidates, float, order="C")
        for candidate in moved[:, None]:
            before = np.inf
            for _ in range(_MEDIAN_MAX_ITER):
                (value,) = self._run(kernels.MEDIANS, candidate)
                if value >= before * (1 - _MEDIAN_TOL):
                    break
                before = value
        return moved

    def _run(self, kind: int, candidates: ndarray) -> ndarray:
        m, layout = len(candidates), self.layout
        values = np.empty(m)

        def score(span: slice) -> None:
            with self._scratch.borrow(partial(kernels.Scratch.of, layout, self.k)) as scratch:
                kernels.score(layout, scratch, kind, candidates[span], values[span])

        count = max(1, min(self.rows.threads, m, int(m * self.work / _WORTH_A_THREAD)))
        spans = [slice(i * m // count, (i + 1) * m // count) for i in range(count)]
        threads.run(score, spans, count)
        return values
