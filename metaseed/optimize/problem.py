"""What an optimizer searches: a function on a box."""

from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike


class Problem:
    """A function to minimise between bounds.

    Parameters
    ----------
    function : callable or None
        Takes candidates of shape (m, dim) and returns their m values. NaN counts as the worst
        value. A subclass that overrides `evaluate` passes None.
    lower, upper : array-like of shape (dim,)
        The box. One of the two may be a single number, and they may be equal in places.
    name : str, optional
        What reports call the problem.
    minimizers : array-like of shape (n, dim), optional
        Every point at which the function is least, where they are known.
    minimum : float, optional
        The least value, where it is known.

    Attributes
    ----------
    batch_size : int or None
        The most candidates that one call of `evaluate` is given. A costly problem lowers it, so
        that the driver looks at the budget more often.
    work : float
        A counter that `evaluate` may raise and `start` resets; `max_work` is compared with it.
    """

    batch_size: int | None = None
    work: float = 0.0
    # What a run changes, or what cannot change its result: no part of the problem's identity.
    transient: tuple[str, ...] = ("work",)

    def __init__(
        self,
        function: Callable[[np.ndarray], ArrayLike] | None,
        lower: ArrayLike,
        upper: ArrayLike,
        *,
        name: str | None = None,
        minimizers: ArrayLike | None = None,
        minimum: float | None = None,
    ) -> None:
        if not callable(function) and type(self).evaluate is Problem.evaluate:
            raise ValueError(f"The function to minimise must be callable, not {function!r}.")
        self.function = function
        self.lower, self.upper = _box(lower, upper)
        self.dim = len(self.lower)
        self.name: str = name or getattr(function, "__name__", type(self).__name__)
        self.minimizers = None if minimizers is None else np.array(minimizers, float, ndmin=2)
        self.minimum = minimum

    def start(self, rng: np.random.Generator) -> None:
        """Prepare for a run. The generator is the problem's own for as long as the run lasts."""

    def sample(self, m: int, rng: np.random.Generator) -> np.ndarray:
        """Return m candidates to begin from, of shape (m, dim)."""
        return self.lower + (self.upper - self.lower) * rng.random((m, self.dim))

    def evaluate(self, candidates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the candidates, which a subclass may improve first, and their fitness."""
        return candidates, self._values(candidates.copy())

    def finish(self, x: np.ndarray, fun: float) -> tuple[np.ndarray, float]:
        """Return a run's result, given its best candidate and that candidate's fitness."""
        return x, fun

    def __call__(self, x: ArrayLike) -> np.ndarray | float:
        """Return the function's value at one point, or its values at several."""
        points = np.array(x, dtype=float)
        if points.ndim not in (1, 2) or points.shape[-1] != self.dim:
            raise ValueError(
                f"{self.name} takes points of {self.dim} coordinates, not shape {points.shape}."
            )
        values = self.evaluate(np.atleast_2d(points))[1]
        return float(values[0]) if points.ndim == 1 else values

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}, dim={self.dim}>"

    def _values(self, points: np.ndarray) -> np.ndarray:
        if self.function is None:
            raise ValueError(f"{self.name} has no function to call.")
        if len(points) == self.dim > 1:
            # A function that reduces the wrong axis of a square would pass the test below.
            return np.concatenate([self._values(points[:1]), self._values(points[1:])])
        values = np.asarray(self.function(points), dtype=float)
        if values.shape != (len(points),):
            raise ValueError(
                f"The function must return one value for each row of its {points.shape} argument, "
                f"but it returned shape {values.shape}; reduce along axis=1 or, for a function "
                "f of one point, pass lambda rows: [f(x) for x in rows]."
            )
        return values


class ProblemView:
    """A problem as an optimizer sees it: its own bounds, the budget, and no evaluation."""

    def __init__(
        self, problem: Problem, max_evals: int | None = None, time_limit: float | None = None
    ) -> None:
        box = {"lower": problem.lower.copy(), "upper": problem.upper.copy(), "dim": problem.dim}
        vars(self).update(box, _problem=problem, sample=problem.sample)
        vars(self).update(max_evals=max_evals, time_limit=time_limit)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._problem)  # so that isinstance answers as it would for the problem

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_problem"), name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self):
            vars(self)[name] = value
        else:
            setattr(self._problem, name, value)

    def evaluate(self, *points: Any) -> NoReturn:
        raise ValueError(
            "An optimizer may not evaluate the problem itself, since the budget would not count "
            "it; return those points from ask."
        )

    __call__ = function = finish = exact_value = evaluate


def no_problem(given: Any) -> str:
    """Return the end of a sentence that refuses this in place of a `Problem`."""
    if hasattr(given, "shape"):
        return "a table; to cluster it, pass CentroidProblem(X, k)."
    if getattr(given, "__annotations__", {}).get("return") in (Problem, "Problem"):
        return f"the function that makes one; call it, as in {given.__name__}()."
    return f"{given!r}; wrap a function as Problem(function, lower, upper)."


def open_upper(problem: Problem) -> np.ndarray:
    """Upper bounds for libraries that refuse a box without width; the driver clips them again."""
    lower = problem.lower
    return np.where(problem.upper > lower, problem.upper, lower + 1 + np.abs(lower))


def _box(lower: ArrayLike, upper: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    low, high = np.array(lower, float, ndmin=1), np.array(upper, float, ndmin=1)
    if np.ndim(lower) == 0:
        low = np.full(high.shape, low[0])
    elif np.ndim(upper) == 0:
        high = np.full(low.shape, high[0])
    if low.ndim != 1 or low.shape != high.shape or not low.size:
        raise ValueError(
            "lower and upper must each list one bound for every dimension, "
            f"but their shapes are {low.shape} and {high.shape}."
        )
    sound = np.isfinite(low) & np.isfinite(high) & (low <= high)
    if not sound.all():
        at = int(sound.argmin())
        raise ValueError(
            f"Bounds must be finite, with lower at most upper, but dimension {at} "
            f"runs from {low[at]} to {high[at]}."
        )
    return low, high
