"""The interface of a local search: it seeds candidates (sets of k centres) and improves them."""

from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy import ndarray
from numpy.random import Generator


class Refined(NamedTuple):
    centers: ndarray  # (m, k, d) float64
    sse: ndarray  # (m,): the geometry's objective
    work: float  # in rough nanoseconds of one core


class Unresolved(Exception):
    """The clusters are too small for this precision, so the fit must take its next plan."""


class Refiner(Protocol):
    """Takes and returns centres in the units of its points.

    Results do not depend on the number of threads. Deadlines are on the `perf_counter` clock; past
    one, work ends with the best that it has. Ctrl-C takes effect within a second.
    """

    points: Any  # (n, d)
    weights: ndarray | None
    lower: ndarray  # (d,): a box that holds every centre worth having
    upper: ndarray
    n_threads: int
    parallel_candidates: bool  # whether threads take a candidate each, or share one

    def pass_work(self, k: int) -> float:
        """Work of one step of descent for one candidate."""

    def seed(self, k: int, count: int, rng: Generator, *, deadline: float = np.inf) -> Refined:
        """`count` independent starts."""

    def refine(
        self, starts: ndarray, rng: Generator, *, budget: float = np.inf, deadline: float = np.inf
    ) -> Refined:
        """Improve each of `starts`, (m, k, d), for about `budget` work, or until it stalls."""
