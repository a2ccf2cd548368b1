"""Lloyd's algorithm (Lloyd 1982), with optional over-relaxation of the centre update.

The assignment step is a parameter, so every geometry and every kind of storage runs this loop.
"""

from collections.abc import Callable
from time import perf_counter
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy import ndarray

from metaseed.engine.rows.blocks import Totals
from metaseed.engine.rows.tracking import squared_shifts

_RELABEL_BLOCK = 1 << 16  # labels renumbered at a time, so that no copy of them is large
_TIME_MARGIN = 1.3  # time of one more iteration and the final totals, in previous iterations


class Stopping(NamedTuple):
    """When Lloyd's algorithm stops short of a fixed point, and how it runs until then."""

    max_iter: int = 300
    tol: float = 0.0  # converged once the centres' summed squared shift is at most this
    min_gain: float = 0.0  # converged once an update lowers the SSE by less than this fraction
    skip_last_update: bool = False  # drop the update that converged, which saves an assignment
    deadline: float = np.inf  # on `perf_counter`; no iteration starts that might end after it
    min_iter: int = 0  # iterations that the deadline does not cut
    over_relaxation: float = 1.0  # from 1 to 2, centres overshoot their means; the SSE still falls
    callback: Callable[[int], bool | None] | None = None  # gets the iteration count; True stops
    verbose: bool = False  # print scikit-learn's log, which scripts are known to read


DEFAULT_STOPPING = Stopping()


class Solution(NamedTuple):
    """Centres, and the partition that they induce."""

    centers: ndarray
    labels: Any  # None from a step that keeps none
    errors: ndarray  # SSE of each cluster
    mass: ndarray  # total weight of each cluster
    n_iter: int
    converged: bool
    possible_ties: ndarray | None = None  # the rows that may tie between centres; None if any may

    @property
    def sse(self) -> float:
        return float(self.errors.sum())

    def reordered(self, order: ndarray) -> "Solution":
        """This solution with the number i for cluster `order[i]`. Labels are changed in place."""
        numbers, labels = order.argsort().astype(np.int32), self.labels
        if labels is not None:
            for start in range(0, len(labels), _RELABEL_BLOCK):
                block = labels[start : start + _RELABEL_BLOCK]
                numbers.take(block, out=block, mode="clip")
        return self._replace(
            centers=self.centers[order], errors=self.errors[order], mass=self.mass[order]
        )


class Step(Protocol):
    """The assignment and update steps, for any storage of the rows and any distance."""

    def assignment(self) -> tuple[ndarray | None, ndarray | None]:
        """The last assignment's labels and possible ties, as in `Solution`."""

    @property
    def mass(self) -> ndarray:
        """The total weight of each cluster."""

    def assign(self, centers: ndarray) -> None:
        """Give every row a cluster."""

    def means(self, centers: ndarray) -> ndarray:
        """The best centres for the last assignment, which was to `centers`."""

    def measure(self, centers: ndarray) -> Totals:
        """Totals of the last assignment, free of the rounding error of running sums."""


def _is_fixed_point(centers: ndarray, means: ndarray, shifts: ndarray, totals: Totals) -> bool:
    """Whether each shift is negligible beside its cluster's variance, or its mean's last bit."""
    negligible = 1e-20 * totals.errors / np.where(totals.mass > 0, totals.mass, np.inf)
    last_bit = max(1.5 * np.finfo(means.dtype).eps, 1e-15)  # float64 means round several times
    return all(
        (abs(means[c] - centers[c]) <= last_bit * abs(means[c]) + negligible[c] ** 0.5).all()
        for c in np.flatnonzero(shifts > negligible)
    )


def lloyd(step: Step, centers: ndarray, stopping: Stopping = DEFAULT_STOPPING) -> Solution:
    """Alternate assignment and update, from `centers` and in their dtype.

    The labels returned always belong to the centres returned.
    """
    log = print if stopping.verbose else lambda _: None
    log("Initialization complete")
    began = perf_counter()
    step.assign(centers)
    totals = step.measure(centers) if stopping.min_gain else None
    min_decrease = stopping.min_gain * totals.errors.sum() if totals else 0.0
    tiny_shift = (1e-12 * float(max(centers.max(), -centers.min()))) ** 2
    converged, n_iter, n_nonempty = False, 0, 0
    while n_iter < stopping.max_iter and not converged:
        if stopping.verbose:
            totals = totals or step.measure(centers)
            log(f"Iteration {n_iter}, inertia {totals.errors.sum()}.")
        n_iter += 1
        means = step.means(centers)
        shifts = squared_shifts(centers, means)
        if totals is None and shifts.max() <= tiny_shift:
            # Running sums keep the rounding error of every row that came and went: recompute them.
            totals = step.measure(centers)
            means = step.means(centers)
            shifts = squared_shifts(centers, means)
        if totals is not None and _is_fixed_point(centers, means, shifts, totals):
            converged = True
            log(f"Converged at iteration {n_iter - 1}: strict convergence.")
            break
        weights, within_tol = step.mass, shifts.sum() <= stopping.tol
        converged = bool(within_tol or (weights @ shifts < min_decrease and weights.all()))
        if converged:
            rule = f"center shift {shifts.sum()} within tolerance {stopping.tol}"
            rule = rule if within_tol else "passes no longer pay"
            log(f"Converged at iteration {n_iter - 1}: {rule}.")
        now = perf_counter()
        late = n_iter > stopping.min_iter and now + _TIME_MARGIN * (now - began) > stopping.deadline
        began = now
        # The deadline does not leave clusters empty while iterations still fill them.
        n_nonempty, before = int(np.count_nonzero(weights)), n_nonempty
        if late and n_nonempty in (len(weights), before):
            break
        if converged and stopping.skip_last_update:
            break
        last = n_iter == stopping.max_iter or bool(stopping.callback and stopping.callback(n_iter))
        if stopping.over_relaxation > 1 and not (converged or last) and weights.all():
            means += (stopping.over_relaxation - 1) * (means - centers)
        centers, totals = means, None
        step.assign(centers)
        if last:
            break
    if totals is None:
        totals = step.measure(centers)
    labels, possible_ties = step.assignment()
    return Solution(centers, labels, totals.errors, totals.mass, n_iter, converged, possible_ties)
