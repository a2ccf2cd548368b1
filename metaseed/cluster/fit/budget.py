"""What a fit may spend: counted work, so that results repeat, or else seconds.

Work is in rough nanoseconds of one core. A "start" is one k-means++ seeding, run to convergence.
"""

import math
from time import perf_counter
from typing import Any, NamedTuple

MAX_SUMMARY_VALUES = 1 << 23  # unless k itself calls for more
_OVERTIME = 0.08  # the fraction by which the final Lloyd iterations may overrun a time limit
_MAX_RESERVE = 0.35  # the largest fraction of a time limit that is kept for those after the first


class Effort(NamedTuple):
    """The settings behind one value of `effort`."""

    starts: float  # the search's work, in starts on all rows
    max_summary_starts: float  # an upper bound on that work, in starts on the summary
    min_work: float  # a lower bound on it
    candidates: int  # the work is divided among at least this many
    agreement: int  # the search ends once this many candidates have reached the best SSE
    evaluations: int  # replaces the work, for an optimizer that needs whole generations
    summary_points: int  # a summary of many rows has this many points, times the root of k
    recovery_starts: float  # work of the local search on the rows, after a coarse summary
    min_gain: float  # on many rows, Lloyd stops once the SSE falls by less than this fraction
    quantized_iterations: tuple[float, float]  # of the 8-bit search: for few clusters, and many
    stream_iterations: int  # iterations for each candidate, when a stream is searched
    quantized_min_gain: float  # `min_gain` after the 8-bit search, per unit of its iteration's work
    mahalanobis_candidates: int
    exact_values: float  # one feature with up to this many distinct values is solved exactly

    def summary_size(self, k: int, n_features: int) -> int:
        # In few dimensions, few micro-clusters lie on a border between clusters.
        size = self.summary_points * max(k**0.5, k / 16) * min((n_features + 1) / 8, 1)
        return max(4 * k, min(int(size), MAX_SUMMARY_VALUES // n_features))

    def work(self, n_rows: int, n_points: int, n_features: int, k: int) -> float:
        on_rows = self.starts * start_work(n_rows, n_features, k)
        on_summary = self.max_summary_starts * start_work(n_points, n_features, k)
        return max(self.min_work, min(on_rows, on_summary))


_FAST_BALANCED_THOROUGH: dict[str, Any] = {
    "starts": (0.3, 3.5, 80),
    "max_summary_starts": (1.5, 6, 100),
    "min_work": (0, 0, 4e8),
    "candidates": (2, 4, 100),
    "agreement": (2, 6, 200),
    "evaluations": (40, 100, 600),
    "summary_points": (500, 2000, 10_000),
    "recovery_starts": (0, 0.75, 10),
    "min_gain": (3e-5, 1e-6, 1e-7),
    "quantized_iterations": ((1, 1.5), (3.5, 10), (100, 400)),
    "stream_iterations": (2, 2, 10),
    "quantized_min_gain": (2e-2, 5e-4, 1e-6),
    "mahalanobis_candidates": (4, 12, 60),
    "exact_values": (100_000, 100_000, math.inf),
}
EFFORTS = {
    effort: Effort(**{name: values[i] for name, values in _FAST_BALANCED_THOROUGH.items()})
    for i, effort in enumerate(["fast", "balanced", "thorough"])
}


class Budget(NamedTuple):
    """An effort and a deadline. It is made once for a fit; each step gets it, or a share of it."""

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
    def seconds_left(self) -> float:
        """Seconds; infinite without a time limit."""
        return max(self.deadline - perf_counter(), 0.0)

    def share(self, fraction: float) -> "Budget":
        """For a step that may take this fraction of the time that is left."""
        return (
            self._replace(deadline=perf_counter() + fraction * self.seconds_left)
            if self.timed
            else self
        )

    @property
    def hard_deadline(self) -> float:
        """When a fit must end: a little past `deadline`, which a search may thus run up to."""
        return self.deadline + _OVERTIME * (self.deadline - self.began)

    def reserving(self, seconds: float, count: int) -> "Budget":
        """With time reserved for one Lloyd iteration of `seconds`, and if possible for `count`."""
        kept = max(1.3 * seconds, min(count * seconds, _MAX_RESERVE * self.seconds_left))
        return self._replace(deadline=min(self.deadline, self.hard_deadline - kept))

    def effort_for(self, n_rows: int, n_features: int, k: int) -> Effort:
        """The effort that was asked for, or the one that suits the time limit."""
        if not self.timed:
            return self.effort
        starts = (self.deadline - self.began) * 1e9 / start_work(n_rows, n_features, k)
        effort = EFFORTS["fast" if starts < 0.3 else "balanced" if starts < 10 else "thorough"]
        return effort._replace(recovery_starts=0)


def start_work(n_rows: int, n_features: int, k: int) -> float:
    """The work of one start, for a K-means that computes every distance."""
    n_iter = min(10 + (n_rows / k) ** 0.5, 60)
    return 5e5 + 4e4 * k + n_iter * n_rows * (10 + n_features / 2 + k * (0.3 + n_features / 80))
