"""A finished study, and what its runs show."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import numpy as np

from metaseed.optimize.registry import unknown_name
from metaseed.study import statistics
from metaseed.study.runs import CLASS_SCORES, Run
from metaseed.study.statistics import ALPHA
from metaseed.study.verdict import sentences, too_few_runs, unranked

TABLES = "summary", "means", "agreement", "ranks", "overall", "pairs", "bias"
# Even random search does somewhat better on a centred bowl, so less than this is no finding.
_BIAS_RATIO = 10


class Summary(NamedTuple):
    """One optimizer on one problem. A failed run counts as the worst."""

    problem: str
    optimizer: str
    median: float
    lower_quartile: float
    upper_quartile: float
    best: float
    worst: float
    median_evals: float
    median_seconds: float
    failed: int


class Mean(NamedTuple):
    """One optimizer on one problem, as papers report it. NaN stands for what is not known.

    `mean_error` is the mean above the problem's minimum. A run succeeds if it ends within the
    target of that minimum or, where none is known, within that share of the study's lowest value.
    `ert`, the expected running time, is all evaluations spent before success, per success.
    """

    problem: str
    optimizer: str
    mean: float
    deviation: float
    mean_error: float
    success_rate: float
    ert: float


class Agreement(NamedTuple):
    """The mean agreement of one optimizer's clusters with a problem's known classes."""

    problem: str
    optimizer: str
    accuracy: float
    ari: float
    nmi: float


class Rank(NamedTuple):
    """An optimizer's rank by median, from 1, averaged over the problems."""

    optimizer: str
    mean_rank: float


class Pair(NamedTuple):
    """Two optimizers on one problem. `effect` is the chance that a run of the first is lower."""

    problem: str
    first: str
    second: str
    better: str
    effect: float
    p: float
    p_holm: float


class Overall(NamedTuple):
    """Two optimizers over all problems, with the first's significant wins and losses."""

    first: str
    second: str
    wins: int
    ties: int
    losses: int
    better: str
    mean_effect: float
    p: float
    p_holm: float


class Bias(NamedTuple):
    """How many times larger an optimizer's error is once the minimum has left the middle."""

    optimizer: str
    biased: bool
    error_ratio: float
    p_holm: float


@dataclass(frozen=True, eq=False, repr=False)
class Study:
    """What `compare` returns. Each table is a list of named tuples; printing gives the verdict.

    Attributes
    ----------
    runs : list of Run
    optimizers, problems : list of str
        The labels, in the order given.
    minima : dict
        The least value of each problem, or None.
    probes : list of pairs
        The labels of the centred and shifted functions of the bias check.
    target : float
        How near the minimum a run must end to be a success.
    reference : str or None
        The optimizer that the verdict and the tables set the others against; None for the first.
    """

    runs: list[Run]
    optimizers: list[str]
    problems: list[str]
    minima: dict[str, float | None]
    probes: list[tuple[str, str]]
    n_runs: int
    max_evals: int | None
    time_limit: float | None
    seed: int
    tolerance: float
    target: float = 1e-8
    reference: str | None = None

    def __repr__(self) -> str:
        return "\n".join(self.verdict)

    @cached_property
    def by_problem(self) -> dict[str, dict[str, list[Run]]]:
        """The runs by problem, then by optimizer."""
        grouped: dict[str, dict[str, list[Run]]] = defaultdict(dict)
        for run in self.runs:
            grouped[run.problem].setdefault(run.optimizer, []).append(run)
        return dict(grouped)

    def against(self, reference: str | None) -> "Study":
        """Return the study with that reference or, for None, with its own or else the first."""
        check_reference(reference, self.optimizers)
        chosen = reference or self.reference or self.optimizers[0]
        if chosen == self.reference:
            return self
        study = replace(self, reference=chosen)
        # The tests take long, and do not depend on the reference.
        vars(study).update({name: vars(self)[name] for name in vars(self).keys() & set(TABLES)})
        return study

    def finals(self, problem: str, optimizer: str) -> np.ndarray:
        """Return the best value of each run."""
        return np.array([run.best for run in self.by_problem[problem][optimizer]])

    def convergence(self, problem: str, optimizer: str, axis: str, at: np.ndarray) -> np.ndarray:
        """Return the quartiles of the best so far at these "n_evals" or "seconds"."""
        curves = [
            np.append(np.inf, run.history["best"])[run.history[axis].searchsorted(at, "right")]
            for run in self.by_problem[problem][optimizer]
        ]
        return statistics.quartiles(np.array(curves))

    @cached_property
    def summary(self) -> list[Summary]:
        rows = []
        for problem in self.problems:
            for optimizer, runs in self.by_problem[problem].items():
                finals = self.finals(problem, optimizer)
                low, median, high = statistics.quartiles(finals).tolist()
                evals, seconds = np.median([(run.n_evals, run.seconds) for run in runs], 0).tolist()
                values = median, low, high, float(finals.min()), float(finals.max())
                failed = sum(bool(run.error) for run in runs)
                rows.append(Summary(problem, optimizer, *values, evals, seconds, failed))
        return rows

    @cached_property
    def means(self) -> list[Mean]:
        rows = []
        for problem in self.problems:
            minimum, lowest = self.minima[problem], self.lowest(problem)
            goal = lowest + self.target * abs(lowest) if minimum is None else minimum + self.target
            for optimizer, runs in self.by_problem[problem].items():
                finals = self.finals(problem, optimizer)
                with np.errstate(all="ignore"):  # a failed run is infinite
                    mean = float(finals.mean())
                    deviation = float(finals.std(ddof=1)) if len(runs) > 1 else np.nan
                error = np.nan if minimum is None else max(float((finals - minimum).mean()), 0.0)
                successes = int((finals <= goal).sum())
                spent = sum(_evaluations_to(goal, run, self.max_evals) for run in runs)
                success = successes / len(runs), spent / successes if successes else np.inf
                rows.append(Mean(problem, optimizer, mean, deviation, error, *success))
        return rows

    @cached_property
    def agreement(self) -> list[Agreement]:
        """For the problems that have `labels`."""
        return [
            Agreement(problem, optimizer, *np.mean(scores, axis=0).tolist())
            for problem in self.problems
            for optimizer, runs in self.by_problem[problem].items()
            if (scores := [run.class_scores for run in runs if run.accuracy is not None])
        ]

    @cached_property
    def too_easy(self) -> list[str]:
        """The problems on which every run of several optimizers reaches one optimum."""
        easy = []
        for problem in self.problems:
            finals = [run.best for runs in self.by_problem[problem].values() for run in runs]
            least = self.minima[problem]
            ends = min(finals) if least is None else least, max(finals)
            alike = np.isfinite(ends).all() and self._tie(problem, *ends)
            if alike and len(self.by_problem[problem]) > 1:
                easy.append(problem)
        return easy

    def lowest(self, problem: str) -> float:
        """Return the lowest finite value of any run, or 0 if there is none."""
        finals = (run.best for runs in self.by_problem[problem].values() for run in runs)
        return min(filter(np.isfinite, finals), default=0.0)

    def best_by_mean(self, problem: str) -> list[str]:
        """Return the optimizer of the lowest finite mean, and those whose means tie with it."""
        means = {row.optimizer: row.mean for row in self.means if row.problem == problem}
        least = min(means.values())
        return [
            name
            for name, mean in means.items()
            if np.isfinite(mean) and self._tie(problem, least, mean)
        ]

    def renamed(self, labels: Mapping[str, str]) -> "Study":
        """Return the study with other labels for those of its optimizers and problems named."""
        check_new_labels(labels, self.optimizers, self.problems)

        def new(label: str) -> str:
            return labels.get(label, label)

        return replace(
            self,
            runs=[
                r._replace(optimizer=new(r.optimizer), problem=new(r.problem)) for r in self.runs
            ],
            optimizers=list(map(new, self.optimizers)),
            problems=list(map(new, self.problems)),
            minima={new(problem): minimum for problem, minimum in self.minima.items()},
            reference=self.reference and new(self.reference),
        )

    def scored_by(self, score: str) -> "Study":
        """Return the study of the problems with classes, with −accuracy, −ari or −nmi as value."""
        problems = list(dict.fromkeys(row.problem for row in self.agreement))
        column = CLASS_SCORES.index(score)
        runs = [
            run._replace(best=np.inf if run.error else -run.class_scores[column])
            for run in self.runs
            if run.problem in problems
        ]
        minima = dict.fromkeys(problems)
        return replace(self, runs=runs, problems=problems, minima=minima, probes=[], tolerance=0.0)

    @cached_property
    def ranks(self) -> list[Rank]:
        """Best first, for the optimizers that ran on every problem."""
        names, table = self._rank_table
        return sorted(map(Rank, names, table.mean(axis=0).tolist()), key=lambda row: row.mean_rank)

    @property
    def unranked(self) -> list[str]:
        """The optimizers that skipped some problems, as controls do."""
        return [name for name in self.optimizers if name not in self._rank_table[0]]

    @cached_property
    def runs_needed(self) -> int:
        """The fewest runs at which any difference on one problem can survive Holm's correction."""
        return statistics.fewest_runs(len(self.pairs))

    @cached_property
    def friedman_p(self) -> float | None:
        """None with fewer than three optimizers or two problems."""
        return statistics.friedman(self._rank_table[1])

    @cached_property
    def pairs(self) -> list[Pair]:
        """Wilcoxon's rank-sum test, with Holm's correction over every pair on every problem."""
        cases, tests = [], []
        for problem in self.problems:
            names = list(self.by_problem[problem])
            finals = [self.finals(problem, name) for name in names]
            for (first, a), (second, b) in combinations(zip(names, finals, strict=True), 2):
                cases.append((problem, first, second))
                tests.append(statistics.rank_sum(a, b, *self._ties(problem)))
        adjusted = statistics.holm([p for p, _ in tests])
        return [
            Pair(*case, _better(*case[1:], effect, p_holm), effect, p, p_holm)
            for case, (p, effect), p_holm in zip(cases, tests, adjusted, strict=True)
        ]

    @cached_property
    def overall(self) -> list[Overall]:
        """Wilcoxon's signed-rank test on the problems' effect sizes, which have no units."""
        met: dict[tuple[str, str], list[Pair]] = defaultdict(list)
        for pair in self.pairs:
            met[pair.first, pair.second].append(pair)
        effects = [np.array([pair.effect for pair in pairs]) for pairs in met.values()]
        p_values = [statistics.signed_rank(effect - 0.5) for effect in effects]
        rows = []
        for ((first, second), pairs), effect, p, p_holm in zip(
            met.items(), effects, p_values, statistics.holm(p_values), strict=True
        ):
            wins, ties, losses = map([pair.better for pair in pairs].count, (first, "", second))
            mean = float(effect.mean())
            better = _better(first, second, mean, p_holm)
            rows.append(Overall(first, second, wins, ties, losses, better, mean, p, p_holm))
        return rows

    @cached_property
    def bias(self) -> list[Bias]:
        """Empty unless the bias check was asked for."""
        rows = []
        for name in self.by_problem.get(self.probes[0][0], ()) if self.probes else ():
            ratios, p_values = [], []
            for probe in self.probes:
                errors = np.array([self.finals(problem, name) for problem in probe])
                centred, shifted = np.median(errors.clip(max(self.tolerance, 1e-30), 1e30), axis=1)
                ratios.append(shifted / centred)
                p_values.append(statistics.rank_sum(errors[0], errors[1], self.tolerance)[0])
            ratio, p = float(np.exp(np.log(ratios).mean())), min(statistics.holm(p_values))
            rows.append(Bias(name, ratio > _BIAS_RATIO and p < ALPHA, ratio, p))
        return rows

    @cached_property
    def verdict(self) -> list[str]:
        """What the study shows, in sentences."""
        return sentences(self)

    @property
    def caveats(self) -> dict[str, list[str]]:
        """The sentences that belong in the caption of what shows the "pairs" or the "ranks"."""
        return {"pairs": too_few_runs(self), "ranks": unranked(self)}

    @property
    def tables(self) -> dict[str, list]:
        """Every table that has rows, by name."""
        return {name: rows for name in TABLES if (rows := getattr(self, name))}

    @cached_property
    def _rank_table(self) -> tuple[list[str], np.ndarray]:
        medians = {(row.problem, row.optimizer): row.median for row in self.summary}
        names = [o for o in self.optimizers if all((p, o) in medians for p in self.problems)]
        ranks = [self._midranks(p, np.array([medians[p, o] for o in names])) for p in self.problems]
        return names, np.array(ranks)

    def _ties(self, problem: str) -> tuple[float, bool]:
        return self.tolerance, self.minima[problem] is not None

    def _tie(self, problem: str, first: float, second: float) -> bool:
        return not np.ptp(self._midranks(problem, np.array([first, second])))

    def _midranks(self, problem: str, values: np.ndarray) -> np.ndarray:
        return statistics.midranks(values, *self._ties(problem))


def check_new_labels(labels: Mapping[str, str], optimizers: list[str], problems: list[str]) -> None:
    """Refuse to rename what is not there, or to give two things one label."""
    for old in labels.keys() - {*optimizers, *problems}:
        raise ValueError(unknown_name("label", old, [*optimizers, *problems]))
    for kind, olds in ("optimizer", optimizers), ("problem", problems):
        require_distinct(kind, [labels.get(old, old) for old in olds])


def check_reference(reference: str | None, optimizers: list[str]) -> None:
    if reference is not None and reference not in optimizers:
        raise ValueError(unknown_name("reference", reference, optimizers))


def require_distinct(kind: str, labels: list[str]) -> None:
    for label, count in Counter(labels).items():
        if count > 1:
            raise ValueError(
                f"Two {kind}s are both called {label!r}; leave one out or, in Python, pass a "
                "dict that gives each its own label."
            )


def _evaluations_to(goal: float, run: Run, max_evals: int | None) -> int:
    if run.best > goal:
        return max_evals or run.n_evals  # a run that failed early has not saved anything
    # A value below the result was lost again when the problem finished the run.
    best = run.history["best"]
    return int(run.history["n_evals"][((run.best <= best) & (best <= goal)).argmax()])


def _better(first: str, second: str, effect: float, p: float) -> str:
    return "" if p >= ALPHA else first if effect > 0.5 else second
