"""From an unconstrained optimum to centres that nearly meet the limits, with their dual variables.

Centres first move from clusters that are too small to those that are too large. Lloyd's algorithm
then runs on approximate assignments, with a decaying Hartigan correction.
"""

from functools import partial
from time import perf_counter
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from metaseed.engine.geometry.limited import Limited, LimitedStep
from metaseed.engine.limits.ascent import ApproximateAssignment
from metaseed.engine.limits.multiscale import stratified_sample
from metaseed.engine.lloyd.loop import Stopping
from metaseed.engine.refine.constants import BISECTION_STEP
from metaseed.engine.refine.tiles.packed import tree_order
from metaseed.engine.rows.dense import Rows

_CORRECTION = 4.5, 1.0  # at first and at last; 2 would be Hartigan's
_VIOLATION = 0.025, 0.01  # that an assignment may leave, at first and at last
_OVER_RELAXATION = 1.4  # the correction lengthens the steps too
_SAMPLED = 256  # rows a cluster, where there are more than twice as many
_LAST_SHARE = 0.2  # of the iterations, or of the time: on all rows, after those on a sample
_MOST_LISTINGS = 4  # for each iteration, on average
# Load crosses a wide gap between groups only if a dual variable jumps it, and the ascent's steps
# are too short for that. It is given up after so many iterations in a row that end far off.
_PATIENCE = 3


class Balanced(NamedTuple):
    centers: ndarray
    duals: ndarray
    given_up: bool  # whether the ascent stalled far from the limits


def reallocated(
    rows: Rows, geometry: Limited, centers: ndarray, labels: ndarray, rng: np.random.Generator
) -> ndarray:
    """Give each cluster as many centres as its load calls for, by systematic resampling.

    The method is that of particle filters (Kitagawa 1996).
    In the order of a k-d tree, each one's rounding is made up for by a neighbour.
    """
    k, loads, (lower, upper) = len(centers), geometry.loads(rows, labels), geometry.limits
    order = geometry.limits.matching(loads).argsort()
    allowed = loads.clip(lower[order], upper[order])
    wanted = loads / np.where(allowed > 0, allowed, np.inf)
    if not wanted.any():
        return centers
    order = tree_order(np.array(centers, float), 1)
    running = wanted[order].cumsum()
    parents = order[running.searchsorted((np.arange(k) + 0.5) / k * running[-1])]
    members, copies = labels.argsort(), np.bincount(parents, minlength=k)[parents]
    first, last = (labels[members].searchsorted(parents, side) for side in ("left", "right"))
    drawn = geometry.complete(rows).block(members[rng.integers(first, last)])
    moved = centers[parents] + BISECTION_STEP * (copies > 1)[:, None] * (drawn - centers[parents])
    return np.asarray(moved[geometry.limits.matching(loads[parents] / copies)])


def balanced(
    rows: Rows,
    geometry: Limited,
    centers: ndarray,
    labels: ndarray,
    iterations: int,
    deadline: float,
    rng: np.random.Generator,
) -> Balanced:
    """Iterate so many times, or until the deadline. A sample is stratified by the `labels`."""
    k, whole = len(centers), geometry.relaxation(rows)
    stages = [(whole, 1.0)]
    if rows.n_rows > 2 * _SAMPLED * k:
        sample = stratified_sample(*whole, _SAMPLED * k, rng, labels)
        stages = [(sample, 1 - _LAST_SHARE), (whole, 1.0)]
    centers, duals = geometry.as_centers(centers).astype(rows.dtype), np.zeros(k)
    schedule = _Schedule(iterations, deadline)
    for (points, limits), end in stages:
        solver = ApproximateAssignment(points, limits, duals, rows.threads, deadline)
        solver.tolerance = _VIOLATION[0]
        step = _DampedStep(points, solver, geometry, rows)
        rule = Stopping(
            max_iter=iterations,
            deadline=deadline,
            over_relaxation=_OVER_RELAXATION,
            callback=partial(schedule.advance, solver, end),
        )
        centers, duals = step.converge(centers, rule).centers, solver.duals
        if schedule.given_up or perf_counter() > deadline:
            break
    return Balanced(centers, duals, schedule.given_up)


class _DampedStep(LimitedStep):
    """The load that a cluster lacks counts as lying at its centre.

    The mean of a few rows lies far out. Its dual variable would have to fall steeply, and would
    draw in a flood of rows as soon as the mean came back.
    """

    solver: ApproximateAssignment

    def means(self, centers: ndarray) -> ndarray:
        loads, lower = self.solver.loads(), self.solver.limits.lower
        share = np.divide(loads, lower, out=np.ones(len(loads)), where=loads < lower)
        damped = centers + share[:, None] * (super().means(centers) - centers)
        return self._geometry.as_centers(damped).astype(centers.dtype)


class _Schedule:
    """Lowers the Hartigan correction and the tolerance as iterations or time are used up."""

    def __init__(self, iterations: int, deadline: float) -> None:
        self._iterations, self._began, self._deadline = iterations, perf_counter(), deadline
        self._done, self._stalled, self._progress, self.given_up = 0, 0, 0.0, False

    def advance(self, solver: ApproximateAssignment, end: float, _: int) -> bool:
        """Prepare the next iteration. True if it is the last before the share `end` is reached."""
        self._done += 1
        elapsed = (perf_counter() - self._began) / max(self._deadline - self._began, 1e-9)
        spent = max(self._done, solver.n_listings / _MOST_LISTINGS) / self._iterations
        self._progress = progress = min(max(spent, elapsed, self._progress), 1.0)
        solver.correction = float(np.interp(progress, (0, 1), _CORRECTION))
        solver.tolerance = float(np.interp(progress, (0, 1), _VIOLATION))
        one_row_each = len(solver.duals) / len(solver.labels)
        far_off = solver.violation() > max(_VIOLATION[0], one_row_each)
        self._stalled = self._stalled + 1 if far_off else 0
        self.given_up = self._stalled >= _PATIENCE
        return self.given_up or progress >= end
