"""A study's findings in plain words."""

from collections import Counter
from itertools import count
from typing import Any

from metaseed._text import visible
from metaseed.study.statistics import ALPHA

# With more pairs than this, only the reference's are spelled out; the tables have the rest.
_MOST_PAIRS = 6


def sentences(study: Any) -> list[str]:
    """Return a `Study`'s findings, then whatever limits them."""
    findings = [_differences, _too_easy, _too_few_problems, _bias, _repeated_runs]
    has_results = any(not run.error for run in study.runs)
    parts = [*findings, _failures, _unequal_times] if has_results else [_failures]
    return [visible(sentence) for part in parts for sentence in part(study)]


def too_few_runs(study: Any) -> list[str]:
    """Even results that never overlap have a p-value, which Holm's correction then multiplies."""
    if not study.pairs or any(p.better for p in study.pairs) or study.n_runs >= study.runs_needed:
        return []
    return [
        f"No difference can be shown with {_count(study.n_runs, 'run')} each on any one problem, "
        f"among {_count(len(study.pairs), 'comparison')}; it takes at least {study.runs_needed}."
    ]


def unranked(study: Any) -> list[str]:
    """Say which optimizers the mean ranks leave out."""
    if not (names := study.unranked):
        return []
    return [f"The ranks leave out {_listed(names)}, which did not run on every problem."]


def _differences(study: Any) -> list[str]:
    if not study.pairs:
        return ["There is one optimizer, so nothing to compare it with; controls would add some."]
    if study.too_easy == study.problems:
        return []
    lines = too_few_runs(study)
    differing = [row for row in study.overall if row.wins or row.losses or row.better]
    if not differing:
        everyone = _listed(study.optimizers)
        return lines or [f"No difference was found between {everyone} on any problem."]

    if len(study.ranks) > 2:
        leaders = [row for row in study.ranks if row.mean_rank == study.ranks[0].mean_rank]
        names = [row.optimizer for row in leaders]
        lines.append(
            f"{_listed(names)} {'share' if names[1:] else 'has'} the best mean rank, "
            f"{leaders[0].mean_rank:.2f} of {len(study.ranks)}."
        )
        lines += unranked(study)
    rows, reference = study.overall, study.reference or study.optimizers[0]
    if len(rows) > _MOST_PAIRS:
        rows = [row for row in rows if reference in (row.first, row.second)]
    lines += [_pair(study, row) for row in rows]
    if others := len(study.overall) - len(rows):
        lines.append(
            f"Of the {others} pairs without {reference}, "
            f"{len(set(differing) - set(rows)) or 'none'} differ, overall or on some problem; "
            "the tables list them all."
        )
    if not any(row.better for row in study.overall):
        lines.append(
            f"This holds for the {_count(len(study.problems), 'problem')} tried: the evidence is "
            "not enough to call any optimizer better in general."
        )
    return lines


def _too_easy(study: Any) -> list[str]:
    if not (easy := study.too_easy):
        return []
    optimum = "its optimum" if easy[1:] else f"the same optimum, {study.lowest(easy[0]):.7g}"
    return [
        f"{_listed(easy)} {'are' if easy[1:] else 'is'} too easy to tell the optimizers apart: "
        f"every run reaches {optimum}. Take a harder problem, or a smaller budget."
    ]


def _too_few_problems(study: Any) -> list[str]:
    """Even a win on every problem has a p-value, which Holm's correction then multiplies."""
    n_pairs, tried = len(study.overall), len(study.problems)
    needed = next(n for n in count(2) if 2 / 2**n * n_pairs < ALPHA)
    if not n_pairs or tried >= needed or study.too_easy == study.problems:
        return []
    return [
        f"With {_count(tried, 'problem')}, no pair of {len(study.optimizers)} optimizers can reach "
        f"p < {ALPHA} across problems; it takes at least {needed} problems."
    ]


def _pair(study: Any, row: Any) -> str:
    ahead, behind = row.first, row.second
    if ahead != row.better and (row.better or row.losses > row.wins):
        ahead, behind = behind, ahead
    met = [pair for pair in study.pairs if (pair.first, pair.second) == (row.first, row.second)]
    won, lost = ([pair.problem for pair in met if pair.better == name] for name in (ahead, behind))
    general = f"{ahead} is the better across the problems (p = {row.p_holm:.2g})"
    if not (won or lost):
        single = f"No difference between {ahead} and {behind} on any one problem"
        return f"{single}, though {general}." if row.better else f"{single}."
    text = f"{ahead} beats {behind} on {_share(won, len(met))}"
    if lost:
        text += f" and loses on {_share(lost, len(met))}"
    if row.ties:
        text += f", with no difference on {row.ties}"
    return f"{text}; {general}." if row.better else f"{text}."


def _share(problems: list[str], total: int) -> str:
    if total == 1 and problems:
        return problems[0]
    named = f" ({', '.join(problems)})" if 0 < len(problems) <= 3 else ""
    return f"{len(problems)} of {_count(total, 'problem')}{named}"


def _bias(study: Any) -> list[str]:
    lines = []
    for row in study.bias:
        if row.biased:
            lines.append(
                f"{row.optimizer} is drawn to the middle of the box: its error is "
                f"{row.error_ratio:.2g} times as large once the minimum is moved away, so judge "
                "it on shifted functions only."
            )
    if study.bias and not lines:
        checked = _listed([row.optimizer for row in study.bias])
        lines.append(f"No bias toward the middle of the box was found in {checked}.")
    return lines


def _repeated_runs(study: Any) -> list[str]:
    """Runs may well end at one optimum, but by chance they do not take the same steps to it."""
    lines = []
    for name in study.optimizers:
        paths = [
            {tuple(run.history[["n_evals", "best"]].tolist()) for run in by_optimizer[name]}
            for by_optimizer in study.by_problem.values()
            if name in by_optimizer
        ]
        steps = max(len(path) for distinct in paths for path in distinct)
        if study.n_runs > 1 and steps > 2 and all(len(distinct) == 1 for distinct in paths):
            lines.append(
                f"{name} made the same run with every seed, so its {study.n_runs} runs are worth "
                "one, and its p-values overstate the evidence. If it draws random numbers, it "
                "ignores the seed that it is given."
            )
    return lines


def _failures(study: Any) -> list[str]:
    failed = [run for run in study.runs if run.error]
    first_error = {run.optimizer: run.error for run in reversed(failed)}
    return [
        f"{name} failed in {_count(n, 'run')}, counted as the worst: {first_error[name]}"
        for name, n in Counter(run.optimizer for run in failed).items()
    ]


def _unequal_times(study: Any) -> list[str]:
    if study.time_limit or len(study.ranks) < 2 or any(row.failed for row in study.summary):
        return []
    (shortest, fastest), *_, (longest, slowest) = sorted(
        (sum(row.median_seconds for row in study.summary if row.optimizer == name), name)
        for name, _ in study.ranks
    )
    if longest < 5 * shortest:
        return []
    return [
        f"Equal evaluations were not equal time: {slowest} took {longest / shortest:.0f} times as "
        f"long as {fastest}."
    ]


def _count(n: int, noun: str) -> str:
    return f"{n} {noun}{'' if n == 1 else 's'}"


def _listed(names: list[str]) -> str:
    return f"{', '.join(names[:-1])} and {names[-1]}" if names[1:] else names[0]
