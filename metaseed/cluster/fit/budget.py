"""What a fit may spend: counted work, so that results repeat, or else seconds.

Work is in rough nanoseconds of one core. A "start" is one k-means++ seeding, run to convergence.
"""

import math
from dataclasses import dataclass, field, fields, replace
from time import perf_counter
from typing import Any, NamedTuple

MAX_SUMMARY_VALUES = 1 << 23  # unless k itself calls for more
_OVERTIME = 0.08  # the fraction by which the final Lloyd iterations may overrun a time limit
_MAX_RESERVE = 0.35  # the largest fraction of a time limit that is kept for those after the first


def _levels(*values: Any) -> Any:
    """A field of `Effort`, with its values for "fast", "balanced" and "thorough"."""
    return field(metadata={"levels": values})


@dataclass(frozen=True)
class Effort:
    """The settings behind one value of `effort`."""

    starts: float = _levels(0.3, 3.5, 80)  # the search's work, in starts on all rows
    max_summary_starts: float = _levels(1.5, 6, 100)  # an upper bound, in starts on the summary
    min_work: float = _levels(0, 0, 4e8)  # a lower bound
    candidates: int = _levels(2, 4, 100)  # the work is divided among at least this many
    # The search ends once this many candidates have reached the best SSE.
    agreement: int = _levels(2, 6, 200)
    # Replaces the work, for an optimizer that needs whole generations.
    evaluations: int = _levels(40, 100, 600)
    # A summary of many rows has this many points, times the root of k.
    summary_points: int = _levels(500, 2000, 10_000)
    # The work of the local search on the rows, after a coarse summary.
    recovery_starts: float = _levels(0, 0.75, 10)
    # On many rows, Lloyd's algorithm stops once the SSE falls by less than this fraction.
    min_gain: float = _levels(3e-5, 1e-6, 1e-7)
    # Iterations of the search on rows rounded to 8 bits: for few clusters, and for many.
    quantized_iterations: tuple[float, float] = _levels((1, 1.5), (3.5, 10), (100, 400))
    # `min_gain` after that search, per unit of its iteration's work.
    quantized_min_gain: float = _levels(2e-2, 5e-4, 1e-6)
    stream_iterations: int = _levels(2, 2, 10)  # for each candidate, when a stream is searched
    mahalanobis_candidates: int = _levels(4, 12, 60)
    # One feature with up to this many distinct values is solved exactly.
    exact_values: float = _levels(100_000, 100_000, math.inf)

    def summary_size(self, k: int, n_features: int) -> int:
        # In few dimensions, few micro-clusters lie on a border between clusters.
        size = self.summary_points * max(k**0.5, k / 16) * min((n_features + 1) / 8, 1)
        return max(4 * k, min(int(size), MAX_SUMMARY_VALUES // n_features))

    def work(self, n_rows: int, n_points: int, n_features: int, k: int) -> float:
        on_rows = self.starts * start_work(n_rows, n_features, k)
        on_summary = self.max_summary_starts * start_work(n_points, n_features, k)
        return max(self.min_work, min(on_rows, on_summary))


EFFORTS = {
    effort: Effort(*(setting.metadata["levels"][i] for setting in fields(Effort)))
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
        return self._replace(deadline=perf_counter() + fraction * self.seconds_left)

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
        return replace(effort, recovery_starts=0)


UNTIMED = Budget()


def start_work(n_rows: int, n_features: int, k: int) -> float:
    """The work of one start, for a K-means that computes every distance."""
    n_iter = min(10 + (n_rows / k) ** 0.5, 60)
    return 5e5 + 4e4 * k + n_iter * n_rows * (10 + n_features / 2 + k * (0.3 + n_features / 80))
