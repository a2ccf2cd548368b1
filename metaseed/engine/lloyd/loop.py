"""Lloyd's loop over all rows. It takes its assignment step as a part."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np
from numpy import ndarray

from metaseed.engine.rows.tracking import Assigner, Recount, Totals, squared_shifts

if TYPE_CHECKING:
    from metaseed.engine.rows.dense import Rows

_RENUMBERED = 1 << 16  # labels at a time


class Solution(NamedTuple):
    centers: ndarray
    labels: ndarray
    errors: ndarray  # SSE of each cluster
    mass: ndarray  # weight of each cluster
    n_iter: int
    converged: bool

    @property
    def sse(self) -> float:
        return float(self.errors.sum())

    def reordered(self, order: ndarray) -> "Solution":
        """This solution, and its array of labels, with the number i for cluster `order[i]`."""
        numbers, labels = order.argsort().astype(np.int32), self.labels
        if isinstance(labels, ndarray):
            for start in range(0, len(labels), _RENUMBERED):
                some = labels[start : start + _RENUMBERED]
                numbers.take(some, out=some, mode="clip")
        else:  # a Dask array
            labels = labels.map_blocks(numbers.take, dtype=np.int32)
        return self._replace(
            centers=self.centers[order],
            labels=labels,
            errors=self.errors[order],
            mass=self.mass[order],
        )


class Step(Protocol):
    """What the loop needs of the rows, wherever they lie and however distance is measured."""

    @property
    def labels(self) -> ndarray:
        """Those of the last assignment."""

    @property
    def mass(self) -> ndarray:
        """The weight of each cluster."""

    def assign(self, centers: ndarray) -> None:
        """Give every row a cluster."""

    def means(self, centers: ndarray) -> ndarray:
        """The best centres for the last assignment, which was to `centers`."""

    def measure(self, centers: ndarray) -> Totals:
        """Totals of the last assignment, free of any rounding that passes have built up."""


class NearestCenter:
    """The Euclidean step: skips rows by bounds, and updates sums only for rows that moved.

    For another distance, give it another `assigner`.
    """

    def __init__(self, rows: "Rows", centers: ndarray, assigner: Assigner | None = None) -> None:
        self.rows = rows
        self._tracker = Recount(rows, assigner) if assigner else rows.tracker(centers)
        self._table = np.zeros((len(centers), rows.n_features + 2))

    @property
    def labels(self) -> ndarray:
        return self._tracker.labels

    @property
    def mass(self) -> ndarray:
        # Counts are exact; weights that were added and taken away again may not come to zero.
        return self._table[:, -2] * (self._table[:, -1] > 0)

    def assign(self, centers: ndarray) -> None:
        self._table += self._tracker.follow(centers)

    def means(self, centers: ndarray) -> ndarray:
        sums, mass = self._table[:, :-2], self.mass
        if mass.min() > 0:
            return np.divide(sums, mass[:, None], out=np.empty_like(centers), casting="same_kind")
        sums, mass = self._refilled(centers, sums.copy(), mass)
        return np.divide(
            sums, mass[:, None], out=centers.copy(), where=mass[:, None] > 0, casting="same_kind"
        )

    def _refilled(self, centers: ndarray, sums: ndarray, mass: ndarray) -> tuple[ndarray, ndarray]:
        """Hand each empty cluster one of the rows that lie farthest from their centres."""
        rows, costs = self.rows, np.empty(self.rows.n_rows)
        totals = rows.measure(centers, self.labels, costs)
        # A cluster of equal rows, off its centre by rounding alone, has nothing to give.
        spread = totals.errors - (totals.offsets**2).sum(axis=1) / np.where(mass > 0, mass, 1)
        costs *= (spread > 1e-9 * totals.errors)[self.labels]
        if rows.weights is not None:
            costs *= rows.weights > 0
        empty, counts = np.flatnonzero(mass <= 0), self._table[:, -1].copy()
        farthest = np.argpartition(costs, -len(empty))[-len(empty) :]
        farthest = farthest[np.argsort(-costs[farthest], kind="stable")]
        for cluster, row, values in zip(empty, farthest, rows.block(farthest), strict=True):
            donor = self.labels[row]
            if costs[row] > 0 and counts[donor] > 1:
                mass[cluster] = 1.0 if rows.weights is None else rows.weights[row]
                sums[cluster] = values * mass[cluster]
                sums[donor] -= sums[cluster]
                mass[donor] -= mass[cluster]
                counts[donor] -= 1
        return sums, mass

    def measure(self, centers: ndarray) -> Totals:
        totals = self._tracker.measure(centers)
        sums = np.multiply(centers, totals.mass[:, None], out=self._table[:, :-2])
        sums += totals.offsets
        self._table[:, -2] = totals.mass
        return totals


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
    on_pass: Callable[[int], bool | None] | None = None,
    verbose: bool = False,
) -> Solution:
    """Alternate assignment and means, from `centers` and in their type.

    The loop ends at a fixed point, when the centres' summed squared move is at most `tol`, when
    moving them lowers the SSE by less than the share `min_gain`, or when `on_pass` returns True.
    If `lazy`, the move that meets a stop rule is not made, which saves a pass.
    With `stride` between 1 and 2, centres overshoot their means, which still lowers the SSE and
    takes fewer passes. The labels returned always belong to the centres returned.
    `verbose` prints scikit-learn's log, which scripts are known to read.
    """
    say = print if verbose else lambda _: None
    say("Initialization complete")
    step.assign(centers)
    totals = step.measure(centers) if min_gain else None
    least_gain = min_gain * totals.errors.sum() if totals else 0.0
    faint = (1e-12 * float(max(centers.max(), -centers.min()))) ** 2
    converged, n_iter = False, 0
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
        if converged and lazy:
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
    return Solution(centers, step.labels, totals.errors, totals.mass, n_iter, converged)
