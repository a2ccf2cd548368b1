"""What a fit may spend: counted work, so that results repeat, or else seconds."""

import math
from time import perf_counter
from typing import NamedTuple

LARGEST_SUMMARY = 1 << 23  # values, unless k itself calls for more
_OVERTIME = 0.08  # the share by which the last stage may overrun a time limit
_LAST_STAGE = 0.35  # the most of a time limit that is kept for passes beyond the first


class Effort(NamedTuple):
    starts: float  # the search's work, in ordinary k-means++ starts on all rows
    most_starts: float  # ... but no more than this many on their summary
    least_work: float  # ... and no less than this, in rough nanoseconds of one core
    candidates: int  # the work is shared among this many at least
    agreement: int  # the search ends once this many candidates have found the same best
    evaluations: int  # in place of the work, for an optimizer that needs whole generations
    points: int  # a summary that stands for many rows has this many points, times the root of k
    review: float  # starts' worth of relocation on the rows themselves, after a coarse summary
    min_gain: float  # on many rows, the last stage stops when a pass gains less than this share
    rounds: tuple[float, float]  # of the 8-bit search, for few clusters and for many
    stream_rounds: int  # of that search, each time that a stream calls for it
    exact_gain: float  # `min_gain` after that search, for an exact pass that costs one round
    covariances: int  # candidates under Mahalanobis distance
    exact_values: float  # one feature with up to this many distinct values is solved exactly

    def summary_size(self, k: int, n_features: int) -> int:
        # In few dimensions, few cells lie on a border between clusters.
        size = self.points * max(k**0.5, k / 16) * min((n_features + 1) / 8, 1)
        return max(4 * k, min(int(size), LARGEST_SUMMARY // n_features))

    def work(self, n_rows: int, n_points: int, n_features: int, k: int) -> float:
        on_rows = self.starts * start_work(n_rows, n_features, k)
        on_summary = self.most_starts * start_work(n_points, n_features, k)
        return max(self.least_work, min(on_rows, on_summary))


EFFORTS = {
    "fast": Effort(
        starts=0.3,
        most_starts=1.5,
        least_work=0,
        candidates=2,
        agreement=2,
        evaluations=40,
        points=500,
        review=0,
        min_gain=3e-5,
        rounds=(1, 1.5),
        stream_rounds=2,
        exact_gain=2e-2,
        covariances=4,
        exact_values=100_000,
    ),
    "balanced": Effort(
        starts=3.5,
        most_starts=6,
        least_work=0,
        candidates=4,
        agreement=6,
        evaluations=100,
        points=2000,
        review=0.75,
        min_gain=1e-6,
        rounds=(3.5, 10),
        stream_rounds=2,
        exact_gain=5e-4,
        covariances=12,
        exact_values=100_000,
    ),
    "thorough": Effort(
        starts=80,
        most_starts=100,
        least_work=4e8,
        candidates=100,
        agreement=200,
        evaluations=600,
        points=10_000,
        review=10,
        min_gain=1e-7,
        rounds=(100, 400),
        stream_rounds=10,
        exact_gain=1e-6,
        covariances=60,
        exact_values=math.inf,
    ),
}


class Budget(NamedTuple):
    """Made once for a fit. Each step gets it, or a share of it."""

    effort: Effort = EFFORTS["balanced"]
    began: float = 0.0  # this and the deadline are on the `perf_counter` clock
    deadline: float = math.inf

    @classmethod
    def of(cls, effort: str = "balanced", time_limit: float | None = None) -> "Budget":
        began = perf_counter()
        return cls(EFFORTS[effort], began, began + (time_limit or math.inf))

    @property
    def timed(self) -> bool:
        return self.deadline < math.inf

    @property
    def left(self) -> float:
        """Seconds; infinite without a time limit."""
        return max(self.deadline - perf_counter(), 0.0)

    def share(self, fraction: float) -> "Budget":
        """For a step that may take this fraction of the time that is left."""
        return self._replace(deadline=perf_counter() + fraction * self.left) if self.timed else self

    @property
    def last_moment(self) -> float:
        """When a fit must end: a little past the deadline, which a search can so use up."""
        return self.deadline + _OVERTIME * (self.deadline - self.began)

    def less_passes(self, seconds: float, count: int) -> "Budget":
        """With time kept back for up to `count` passes over all rows, and surely for one."""
        kept = max(1.3 * seconds, min(count * seconds, _LAST_STAGE * self.left))
        return self._replace(deadline=min(self.deadline, self.last_moment - kept))

    def effort_for(self, n_rows: int, n_features: int, k: int) -> Effort:
        """The effort that was asked for, or the one that suits the time limit."""
        if not self.timed:
            return self.effort
        starts = (self.deadline - self.began) * 1e9 / start_work(n_rows, n_features, k)
        effort = EFFORTS["fast" if starts < 0.3 else "balanced" if starts < 10 else "thorough"]
        return effort._replace(review=0)


def start_work(n_rows: int, n_features: int, k: int) -> float:
    """Roughly what seeding and converging costs a K-means that skips no distance."""
    passes = min(10 + (n_rows / k) ** 0.5, 60)
    return 5e5 + 4e4 * k + passes * n_rows * (10 + n_features / 2 + k * (0.3 + n_features / 80))
