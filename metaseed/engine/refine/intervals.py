"""Exact 1-D K-means by dynamic programming (Grønlund, Larsen, Mathiasen and Nielsen 2017).

Clusters are intervals of the sorted values. With a penalty for each interval (a Lagrange
multiplier) and k left free, one pass finds the best partition. The penalty is searched until there
are k intervals, so time and memory do not grow with k.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray
from numpy.random import Generator

from metaseed.engine.jit.compiling import inline, kernel, part
from metaseed.engine.refine.refiner import Refined, Unresolved
from metaseed.engine.rows.dense import Rows

_BIN_SIZE = 64  # the first penalty comes from solving on bins of at most this many values
_MIN_BINS = 4  # per interval, for that penalty to be of use
VALUE_WORK = 100  # of one pass, for each value


class Values(NamedTuple):
    """Distinct and ascending, with their positive weights."""

    values: ndarray
    weights: ndarray


def distinct_values(rows: Rows, most: float) -> Values:
    """Those of rows with one feature. Raises Unresolved as soon as there are more than `most`."""

    def of_block(block: Rows) -> Values:
        values, weights = np.asarray(block.block(slice(None))[:, 0], float), block.weights
        if len(values) > 4 * most:  # if values seldom repeat, the first few already are too many
            head = slice(int(2 * most))
            _distinct(values[head], None if weights is None else weights[head], most)
        found = _distinct(values, weights, most)
        if len(found.values) and not np.abs(found.values[[0, -1]]).max() < 1e150:
            block.raise_not_finite()
        return found

    def merge(parts: Sequence[Values]) -> Values:
        if len(parts) == 1:
            return parts[0]
        values, weights = map(np.concatenate, zip(*parts, strict=True))
        return _distinct(values, weights, most)

    return rows.reduce(of_block, merge)


def _distinct(values: ndarray, weights: ndarray | None = None, most: float = np.inf) -> Values:
    """As `np.unique` with summed weights, but quicker where no value repeats."""
    if weights is None:
        values = np.sort(values)
    else:
        order = np.flatnonzero(weights)
        order = order[values[order].argsort()]
        values, weights = values[order], np.asarray(weights[order], float)
    is_new = np.ones(len(values), bool)
    is_new[1:] = values[1:] != values[:-1]
    if np.count_nonzero(is_new) > most:
        raise Unresolved
    if is_new.all():
        return Values(values, np.ones(len(values)) if weights is None else weights)
    starts = np.flatnonzero(is_new)
    if weights is None:
        return Values(values[starts], np.diff(starts, append=len(values)).astype(float))
    return Values(values[starts], np.add.reduceat(weights, starts))


def kmeans_1d(values: ndarray, k: int) -> ndarray:
    """The optimal centres of finite values, ascending: k, or one for each distinct value."""
    return _PenaltySearch(_distinct(np.asarray(values, float))).split(k).means


class IntervalRefiner:
    """A `Refiner` that takes every start to the optimum."""

    parallel_candidates, n_threads = False, 1
    weights: Any

    def __init__(self, values: Values, k: int) -> None:
        self.points, self.weights = values.values[:, None], values.weights
        self.lower, self.upper = self.points[0], self.points[-1]
        best = _PenaltySearch(values).split(k)
        self._centers, self._sse = np.resize(best.means, (k, 1)), best.sse

    def pass_work(self, k: int) -> float:
        return VALUE_WORK * len(self.points)

    def seed(self, k: int, count: int, rng: Generator, **_: Any) -> Refined:
        return Refined(np.array([self._centers] * count), np.full(count, self._sse), 0.0)

    def refine(self, starts: ndarray, rng: Generator, **_: Any) -> Refined:
        return self.seed(len(self._centers), len(starts), rng)


class _Split(NamedTuple):
    cuts: ndarray  # from 0 to n
    means: ndarray
    sse: float
    penalty: float  # at which it is the best


class _PenaltySearch:
    def __init__(self, values: Values) -> None:
        self._values, n = values, len(values.values)
        self._sums, self._places = np.empty((3, n + 1)), np.empty((3, n + 1), np.int64)

    def split(self, k: int, roughly: bool = False) -> _Split:
        """The best into k intervals, or into fewer if there are fewer values."""
        values, n = self._values.values, len(self._values.values)
        few, many = self._measured(np.array([0, n]), np.inf), _Split(np.arange(n + 1), values, 0, 0)
        if k == 1 or k >= n:
            return few if k == 1 else many
        penalty = self._first_penalty(k, few.sse)
        while True:
            # At this penalty the two tie, and any better split has a count between theirs.
            breakeven = (few.sse - many.sse) / (len(many.means) - len(few.means))
            penalty = penalty if many.penalty < penalty < few.penalty else breakeven
            found = self._best_at(penalty)
            count = len(found.means)
            is_between = len(few.means) < count < len(many.means)
            if count == k or (roughly and abs(count - k) < k / 100):
                return found
            if penalty == breakeven and not is_between:
                return self._measured(_spliced(few.cuts, many.cuts, k), penalty)
            if is_between:
                few, many = (found, many) if count < k else (few, found)
            # On a smooth density, the SSE falls as 1 / k², and so the penalty as 1 / k³.
            penalty = penalty * (count / k) ** 3 if is_between else 0.0

    def _first_penalty(self, k: int, total_sse: float) -> float:
        values, weights = self._values
        if len(values) < _BIN_SIZE * _MIN_BINS * k:
            return 4 * total_sse / k**3
        # Bins are short both in count and in length, or the tails would be too coarse.
        edges = np.linspace(values[0], values[-1], len(values) // _BIN_SIZE)
        begins = np.zeros(len(values), bool)
        begins[::_BIN_SIZE] = begins[values.searchsorted(edges)] = True
        starts = np.flatnonzero(begins)
        totals = np.add.reduceat(weights, starts)
        bins = Values(np.add.reduceat(weights * values, starts) / totals, totals)
        return _PenaltySearch(bins).split(k, roughly=True).penalty

    def _best_at(self, penalty: float) -> _Split:
        count = _solve_penalised(*self._values, penalty, self._sums, self._places)
        return self._measured(self._places[1, :count][::-1].copy(), penalty)

    def _measured(self, cuts: ndarray, penalty: float) -> _Split:
        means = np.empty(len(cuts) - 1)
        return _Split(cuts, means, _measure(*self._values, cuts, means), penalty)


def _spliced(few: ndarray, many: ndarray, k: int) -> ndarray:
    """From two best splits at one penalty, a third with k intervals.

    It follows the finer, then the coarser, from where an interval of one lies within the other's.
    """
    lead = k - (len(few) - 1)
    shifted = many[lead : lead + len(few)]
    joint = ((few[:-1] <= shifted[:-1]) & (shifted[1:] <= few[1:])).argmax()
    return np.concatenate([many[: joint + lead + 1], few[joint + 1 :]])


@inline
def _is_better(sums: ndarray, new: int, old: int, end: int) -> bool:
    """Whether an interval that ends at `end` had better begin at `new` than at `old`."""
    i, j, e = np.uint64(old), np.uint64(new), np.uint64(end)
    long, short = sums[1, e] - sums[1, i], sums[1, e] - sums[1, j]
    longer, shorter = sums[0, e] - sums[0, i], sums[0, e] - sums[0, j]
    return bool(sums[2, j] - sums[2, i] <= short * (short / shorter) - long * (long / longer))


@inline
def _first_better_end(sums: ndarray, new: int, old: int, low: int, high: int, guess: int) -> int:
    """Exponential search from `guess`: the first end in (low, high] at which `new` is better."""
    probe, step = min(max(guess, low + 1), high - 1), 1
    while low + 1 < high:
        if _is_better(sums, new, old, probe):
            high, probe = probe, probe - step
        else:
            low, probe = probe, probe + step
        step *= 2
        if not low < probe < high:
            probe, step = (low + high) >> 1, high
    return high


@part
def _solve_run(first: int, last: int, penalty: float, sums: ndarray, places: ndarray) -> None:
    """For each end up to `last`, where the last interval of its best split begins.

    A later beginning that is better stays so (the quadrangle inequality), so the candidates
    form a monotone queue.
    """
    begins, queue, since = places[0], places[1], places[2]
    head = tail = guess = queue[first] = since[first] = first
    for end in range(first + 1, last + 1):
        while head < tail and since[head + 1] <= end:
            head += 1
        begins[end] = begin = queue[head]
        total, weight = sums[1, end] - sums[1, begin], sums[0, end] - sums[0, begin]
        sums[2, end] = sums[2, begin] + penalty - (total * (total / weight) if weight > 0 else 0.0)
        if end == last:
            return
        while tail >= head and _is_better(sums, end, queue[tail], max(since[tail], end + 1)):
            tail -= 1
        start = end + 1
        if tail >= head:
            low = max(since[tail], end + 1)
            start = guess = _first_better_end(sums, end, queue[tail], low, last + 1, guess + 1)
        if start <= last:
            tail += 1
            queue[tail], since[tail] = end, start


@kernel
def _solve_penalised(
    values: ndarray, weights: ndarray, penalty: float, sums: ndarray, places: ndarray
) -> int:
    """Write the best split's cuts to `places[1]`, from n down to 0, and return their number.

    `sums` gets running weights, running weighted values, and least costs less the sum of squares.
    """
    n, first = values.shape[0], 0
    for last in range(1, n + 1):
        # A gap that costs more than the penalty to bridge is surely cut. Each run between such
        # gaps has its own origin, so that rounding in a far group does not swamp the others.
        if last < n:
            left, right = weights[last - 1], weights[last]
            if (values[last] - values[last - 1]) ** 2 * left * right <= penalty * (left + right):
                continue
        origin, weight, total = values[(first + last) >> 1], 0.0, 0.0
        sums[0, first] = sums[1, first] = sums[2, first] = 0.0
        for i in range(first, last):
            weight, total = weight + weights[i], total + weights[i] * (values[i] - origin)
            sums[0, i + 1], sums[1, i + 1] = weight, total
        _solve_run(np.int64(first), last, penalty, sums, places)
        first = last
    places[1, 0], count = n, 1
    while places[1, count - 1]:
        places[1, count], count = places[0, places[1, count - 1]], count + 1
    return count


@kernel
def _measure(values: ndarray, weights: ndarray, cuts: ndarray, means: ndarray) -> float:
    sse = 0.0
    for c in range(means.shape[0]):
        some, w = values[cuts[c] : cuts[c + 1]], weights[cuts[c] : cuts[c + 1]]
        origin, weight, total = some[some.shape[0] >> 1], 0.0, 0.0
        for i in range(some.shape[0]):
            weight, total = weight + w[i], total + w[i] * (some[i] - origin)
        means[c] = mean = origin + total / weight
        for i in range(some.shape[0]):
            sse += w[i] * (some[i] - mean) ** 2
    return sse
