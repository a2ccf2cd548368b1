"""Lloyd's loop over all rows. It takes its assignment step as a part."""

from collections.abc import Callable
from time import perf_counter
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy import ndarray

from metaseed.engine.rows.blocks import Totals
from metaseed.engine.rows.tracking import squared_shifts

_RENUMBERED = 1 << 16  # labels at a time
_SLOWER = 1.3  # a pass and the closing totals, against the pass before


class Solution(NamedTuple):
    centers: ndarray
    labels: Any  # None from a step that keeps none
    errors: ndarray  # SSE of each cluster
    mass: ndarray  # weight of each cluster
    n_iter: int
    converged: bool
    unsure: ndarray | None = None  # the rows that may tie between centres; None if any may

    @property
    def sse(self) -> float:
        return float(self.errors.sum())

    def reordered(self, order: ndarray) -> "Solution":
        """This solution, and its array of labels, with the number i for cluster `order[i]`."""
        numbers, labels = order.argsort().astype(np.int32), self.labels
        if labels is not None:
            for start in range(0, len(labels), _RENUMBERED):
                some = labels[start : start + _RENUMBERED]
                numbers.take(some, out=some, mode="clip")
        return self._replace(
            centers=self.centers[order],
            errors=self.errors[order],
            mass=self.mass[order],
        )


class Step(Protocol):
    """What the loop needs of the rows, wherever they lie and however distance is measured."""

    def assignment(self) -> tuple[ndarray | None, ndarray | None]:
        """The last one's labels and unsure rows, as in `Solution`."""

    @property
    def mass(self) -> ndarray:
        """The weight of each cluster."""

    def assign(self, centers: ndarray) -> None:
        """Give every row a cluster."""

    def means(self, centers: ndarray) -> ndarray:
        """The best centres for the last assignment, which was to `centers`."""

    def measure(self, centers: ndarray) -> Totals:
        """Totals of the last assignment, free of any rounding that passes have built up."""


def _only_rounding(centers: ndarray, means: ndarray, shifts: ndarray, totals: Totals) -> bool:
    """Whether each shift is lost in its cluster's spread, or in the last bit of its mean."""
    lost = 1e-20 * totals.errors / np.where(totals.mass > 0, totals.mass, np.inf)
    last_bit = max(1.5 * np.finfo(means.dtype).eps, 1e-15)  # float64 means round several times
    return all(
        (abs(means[c] - centers[c]) <= last_bit * abs(means[c]) + lost[c] ** 0.5).all()
        for c in np.flatnonzero(shifts > lost)
    )


def lloyd(
    step: Step,
    centers: ndarray,
    *,
    max_iter: int = 300,
    tol: float = 0.0,
    min_gain: float = 0.0,
    lazy: bool = False,
    stride: float = 1.0,
    deadline: float = np.inf,
    least_passes: int = 0,
    on_pass: Callable[[int], bool | None] | None = None,
    verbose: bool = False,
) -> Solution:
    """Alternate assignment and means, from `centers` and in their type.

    The loop ends at a fixed point, when the centres' summed squared move is at most `tol`, when
    moving them lowers the SSE by less than the share `min_gain`, or when `on_pass` returns True.
    After `least_passes`, it also ends where one more might pass `deadline`, on `perf_counter`.
    If `lazy`, the move that meets a stop rule is not made, which saves a pass.
    With `stride` between 1 and 2, centres overshoot their means, which still lowers the SSE and
    takes fewer passes. The labels returned always belong to the centres returned.
    `verbose` prints scikit-learn's log, which scripts are known to read.
    """
    say = print if verbose else lambda _: None
    say("Initialization complete")
    began = perf_counter()
    step.assign(centers)
    totals = step.measure(centers) if min_gain else None
    least_gain = min_gain * totals.errors.sum() if totals else 0.0
    faint = (1e-12 * float(max(centers.max(), -centers.min()))) ** 2
    converged, n_iter, filled = False, 0, 0
    while n_iter < max_iter and not converged:
        if verbose:
            totals = totals or step.measure(centers)
            say(f"Iteration {n_iter}, inertia {totals.errors.sum()}.")
        n_iter += 1
        means = step.means(centers)
        shifts = squared_shifts(centers, means)
        if totals is None and shifts.max() <= faint:
            # Running sums keep the rounding of every row that passed through: look afresh.
            totals = step.measure(centers)
            means = step.means(centers)
            shifts = squared_shifts(centers, means)
        if totals is not None and _only_rounding(centers, means, shifts, totals):
            converged = True
            say(f"Converged at iteration {n_iter - 1}: strict convergence.")
            break
        mass = step.mass
        converged = bool(shifts.sum() <= tol or (mass @ shifts < least_gain and mass.all()))
        if converged:
            rule = f"center shift {shifts.sum()} within tolerance {tol}"
            rule = rule if shifts.sum() <= tol else "passes no longer pay"
            say(f"Converged at iteration {n_iter - 1}: {rule}.")
        now = perf_counter()
        late, began = n_iter > least_passes and now + _SLOWER * (now - began) > deadline, now
        # Time is no reason to leave clusters empty, while passes still fill them.
        filled, before = int(np.count_nonzero(mass)), filled
        if (late and filled in (len(mass), before)) or (converged and lazy):
            break
        last = n_iter == max_iter or bool(on_pass and on_pass(n_iter))
        if stride > 1 and not (converged or last) and mass.all():
            means += (stride - 1) * (means - centers)
        centers, totals = means, None
        step.assign(centers)
        if last:
            break
    if totals is None:
        totals = step.measure(centers)
    labels, unsure = step.assignment()
    return Solution(centers, labels, totals.errors, totals.mass, n_iter, converged, unsure)
