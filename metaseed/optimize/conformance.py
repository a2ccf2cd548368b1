"""The checks that an optimizer must pass, each of which says what to change."""

import copy
import pickle
import random
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from metaseed.optimize.driver import minimize
from metaseed.optimize.loops import Loop
from metaseed.optimize.optimizer import Evaluator, Optimizer, missing_members, require_members
from metaseed.optimize.problem import Problem
from metaseed.optimize.registry import problems, resolve_optimizer

_Told = tuple[np.ndarray, np.ndarray]
_EVALS = 330
_TIE = 1e-6  # values this close, as a share of their size, are one optimum in float32
_CLEARLY_WORSE = 0.85  # of all pairs of a late candidate and a random point; chance gives half
_IN_ONE_PLACE = 0.1  # of the spread of random points
_SIGN = "Lower fitness is better: look for argmax, or > in place of <"
# A class and a loop meet the driver in different places, and a remedy has to name the right one.
_CLASS_WORDS = {
    "rng": "the rng that start receives",
    "state": "there, not on the class",
    "asked": "ask returned",
    "told": "tell receives",
    "next": "what ask returns",
    "sample": "problem.sample(m, rng)",
    "dim": "problem.dim",
}
_LOOP_WORDS = {
    "rng": "np.random.default_rng(seed)",
    "state": "inside the function",
    "asked": "f was called with",
    "told": "f returns",
    "next": "where f is called next",
    "sample": "f.sample(m)",
    "dim": "len(lower)",
}


class ConformanceError(AssertionError):
    """An optimizer failed some checks."""


class Outcome(NamedTuple):
    """How one check ended. Advice is for what is allowed, but weakens a search for centres."""

    check: str
    status: Literal["passed", "advice", "failed"]
    remedy: str = ""


class _Advice(Exception):
    pass


def check_optimizer(optimizer: Any, problem: Problem | None = None) -> list[Outcome]:
    """Run every check, and raise `ConformanceError` with what to change if any fails.

    Parameters
    ----------
    optimizer : str, Optimizer or pymoo algorithm
    problem : Problem, optional
        What to search. By default a bowl or, for an optimizer with `requires`, the first
        registered problem that has those members.

    Returns
    -------
    list of Outcome
    """
    outcomes = list(run_checks(optimizer, problem))
    if failed := [f"{o.check}: {o.remedy}" for o in outcomes if o.status == "failed"]:
        raise ConformanceError("\n".join([f"{optimizer} fails these checks.", *failed]))
    return outcomes


def run_checks(optimizer: Any, problem: Problem | None = None) -> Iterator[Outcome]:
    """Yield the outcome of each check. If the first fails, the others would only repeat it."""
    trial = _Trial(resolve_optimizer(optimizer), problem)
    for title, check, hint in _CHECKS:
        if check in (_pinned_bounds, _one_dimension) and not trial.any_box:
            continue
        if check is _keeps_candidates and trial.is_loop:
            continue  # f returns only the fitness
        try:
            check(trial)
        except _Advice as advice:
            yield Outcome(title, "advice", str(advice))
        except Exception as error:
            fault = str(error) if isinstance(error, ConformanceError) else describe_error(error)
            remedy = hint.format_map(trial.words)
            yield Outcome(title, "failed", f"{fault.rstrip('.')}. {remedy}".strip())
            if check is _runs:
                return
        else:
            yield Outcome(title, "passed")


def describe_error(error: BaseException) -> str:
    """Return an exception in one line, with the last place in a plugin's code that it passed."""
    libraries = (str(Path(__file__).parents[1]) + "/", str(Path(np.__file__).parent), "<", "numpy")
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not Path(frame.filename).as_posix().startswith(libraries)
    ]
    text = f"{type(error).__name__}: {' '.join(str(error).split())}"
    if not frames:
        return text
    last = frames[-1]
    return f"{text} (in {last.name}, {Path(last.filename).name} line {last.lineno})"


def _bowl(lower: list[float], upper: list[float]) -> Problem:
    bottom = 0.4 * np.array(lower) + 0.6 * np.array(upper)
    return Problem(lambda x: ((x - bottom) ** 2).sum(axis=1), lower, upper, name="a bowl")


def _suitable_problem(optimizer: Optimizer) -> Problem:
    if not optimizer.requires:
        return _bowl([-3, 1, -8, 0, 2], [5, 9, 0, 8, 10])
    for name in problems.names():
        try:
            found = problems.get(name)
            problem = found if isinstance(found, Problem) else found()
        except ValueError:
            continue  # it needs arguments, or an extra that is not installed
        if not missing_members(optimizer, problem):
            return problem
    raise ValueError(
        f"No registered problem has {', '.join(optimizer.requires)}, which "
        f"{type(optimizer).__name__} requires; pass one that does as problem=."
    )


def _words(optimizer: Optimizer) -> dict[str, str]:
    return _LOOP_WORDS if isinstance(optimizer, Loop) else _CLASS_WORDS


class _Recorder(Optimizer):
    """Notes what an optimizer asks for, before the driver clips it."""

    def __init__(self, optimizer: Optimizer, asked: list[np.ndarray]) -> None:
        self.optimizer, self.asked = optimizer, asked
        self.words = _words(optimizer)

    def __deepcopy__(self, memo: Any) -> "_Recorder":
        return _Recorder(copy.deepcopy(self.optimizer), self.asked)

    def start(self, problem: Problem, rng: np.random.Generator) -> None:
        self.optimizer.start(problem, rng)
        self.dim = problem.dim

    def drive(self, evaluator: Evaluator) -> None:
        self.evaluator, self.progress = evaluator, evaluator.progress
        self.optimizer.drive(self)

    def evaluate(self, asked: np.ndarray) -> _Told | None:
        points = np.array(asked, dtype=float)
        if points.ndim != 2 or points.shape[1] != self.dim or not len(points):
            raise ConformanceError(
                f"ask returned {'None' if asked is None else f'shape {points.shape}'}. Return an "
                f"array of shape (m, problem.dim), here (m, {self.dim}), with at least one row"
            )
        if np.isnan(points).any():
            raise ConformanceError(f"{self.words['asked']} NaN")
        self.asked.append(points)
        told = self.evaluator.evaluate(asked)
        self.progress = self.evaluator.progress
        return told

    def ask(self, progress: float) -> np.ndarray:
        return self.optimizer.ask(progress)

    def tell(self, candidates: np.ndarray, fitness: np.ndarray) -> None:
        self.optimizer.tell(candidates, fitness)


class _Trial:
    """An optimizer under test, and the problem that it searches."""

    usual: np.ndarray  # what it asked for in the first check

    def __init__(self, optimizer: Optimizer, problem: Problem | None) -> None:
        self.optimizer = optimizer
        self.is_loop, self.words = isinstance(optimizer, Loop), _words(optimizer)
        self.any_box = not optimizer.requires
        self.problem = problem or _suitable_problem(optimizer)
        require_members(optimizer, self.problem)

    def run(
        self,
        problem: Problem | None = None,
        alter: Callable[[np.ndarray, np.ndarray], _Told] | None = None,
        seed: int = 0,
        evals: int = _EVALS,
    ) -> np.ndarray:
        """Return all that was asked for in a run; `alter` changes what the problem hands back."""
        variant: Any = copy.copy(problem or self.problem)
        if alter:
            evaluate = variant.evaluate
            variant.evaluate = lambda candidates: alter(*evaluate(candidates))
        asked: list[np.ndarray] = []
        with np.errstate(all="ignore"):
            minimize(variant, _Recorder(self.optimizer, asked), max_evals=evals, random_state=seed)
        return np.concatenate(asked)


def _runs(trial: _Trial) -> None:
    trial.usual = trial.run()


def _repeats(trial: _Trial) -> None:
    first = trial.usual
    if not np.array_equal(first, trial.run()):
        raise ConformanceError("Two runs with one seed differ")
    if np.array_equal(first, trial.run(seed=1)):
        source = trial.words["rng"]
        raise _Advice(f"Two seeds give the same run; if it draws numbers, take them from {source}.")


def _global_state(trial: _Trial) -> None:
    def states() -> bytes:
        return pickle.dumps((np.random.get_state(), random.getstate()))  # noqa: NPY002

    numpys, pythons = np.random.get_state(), random.getstate()  # noqa: NPY002
    try:
        # Move on first, or a run that seeds them would end where the previous run did.
        np.random.random(), random.random()  # noqa: NPY002
        before = states()
        trial.run(seed=2)
        if states() != before:
            raise ConformanceError("The run used or seeded a global generator")
    finally:
        np.random.set_state(numpys)  # noqa: NPY002
        random.setstate(pythons)


def _missing_values(trial: _Trial) -> None:
    middle = np.median(trial.problem.sample(51, np.random.default_rng(0))[:, 0])
    trial.run(alter=lambda x, fitness: (x, np.where(x[:, 0] > middle, np.nan, fitness)))
    trial.run(alter=lambda x, fitness: (x, fitness * np.nan))


def _any_values(trial: _Trial) -> None:
    trial.run(alter=lambda x, fitness: (x, fitness * 0))
    trial.run(alter=lambda x, fitness: (x, fitness - 40))


def _pinned_bounds(trial: _Trial) -> None:
    trial.run(_bowl([-1, 2, 0], [1, 2, 3]))


def _one_dimension(trial: _Trial) -> None:
    trial.run(_bowl([-1], [4]))


def _descends(trial: _Trial) -> None:
    seen: list[np.ndarray] = []

    def note(candidates: np.ndarray, fitness: np.ndarray) -> _Told:
        seen.append(np.array(fitness))
        return candidates, fitness

    asked = trial.run(alter=note, evals=3 * _EVALS)
    values = np.concatenate(seen)
    problem, rng = copy.copy(trial.problem), np.random.default_rng(0)
    problem.start(rng)
    samples = problem.sample(_EVALS, rng)
    blind = problem.evaluate(samples.copy())[1]
    blind += _TIE * np.abs(blind)
    if (values[-_EVALS:, None] > blind).mean() > _CLEARLY_WORSE:
        raise ConformanceError(f"Its late candidates are clearly worse than random points. {_SIGN}")
    if np.array_equal(trial.usual, trial.run(alter=lambda x, fitness: (x, -fitness))):
        late = asked[-_EVALS:]
        spread = late.std(axis=0).sum() / samples.std(axis=0).sum()
        if spread < _IN_ONE_PLACE or 2 * len(np.unique(late, axis=0)) < len(late):
            raise ConformanceError(
                "It asks for the same few points whatever their fitness. Let the fitness that "
                f"{trial.words['told']} decide {trial.words['next']}"
            )
        raise _Advice("It never reads the fitness, so it can do no better than random search.")
    if values.min() == seen[0].min() > blind.min():
        raise ConformanceError("It never improves on its first candidates. Move them")


def _samples(trial: _Trial) -> None:
    problem: Any = copy.copy(trial.problem)
    sample, drawn = problem.sample, []

    def note(m: int, rng: np.random.Generator) -> np.ndarray:
        drawn.append(m)
        return sample(m, rng)

    problem.sample = note
    trial.run(problem)
    if not drawn:
        raise _Advice(
            f"Take the first candidates from {trial.words['sample']}: for clustering it gives "
            "centres that lie on the data."
        )


def _keeps_candidates(trial: _Trial) -> None:
    middle = (trial.problem.lower + trial.problem.upper) / 2
    moved = trial.run(alter=lambda x, fitness: (0.99 * x + 0.01 * middle, fitness))
    if np.array_equal(trial.usual, moved):
        raise _Advice(
            "Keep the candidates that tell receives, not those that ask returned: for clustering "
            "they have been refined, and the fitness is theirs."
        )


_FROM_RNG = "Draw every random number from {rng}"
_CHECKS: list[tuple[str, Callable[[_Trial], None], str]] = [
    ("Runs to the end of a budget", _runs, ""),
    ("Repeats with a seed", _repeats, f"{_FROM_RNG}, and make all state {{state}}."),
    ("Leaves global generators alone", _global_state, f"{_FROM_RNG}, not np.random or random."),
    (
        "Copes with NaN values",
        _missing_values,
        "For NaN, {told} infinity, perhaps for every candidate: take the first candidates "
        "whatever their fitness, and compare or rank fitness rather than compute with it.",
    ),
    (
        "Copes with equal and negative values",
        _any_values,
        "Do not divide by the fitness or its spread, or use it as odds; use ranks.",
    ),
    ("Copes with lower equal to upper", _pinned_bounds, "Do not divide by the width of the box."),
    ("Copes with one dimension", _one_dimension, "Allow for {dim} == 1, and do not squeeze."),
    ("Goes downhill", _descends, ""),
    ("Begins from problem.sample", _samples, ""),
    ("Keeps the candidates it is told", _keeps_candidates, ""),
]
