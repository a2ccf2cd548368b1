"""A study's findings in plain words."""

from collections import Counter
from itertools import count
from typing import Any

import numpy as np

from metaseed._text import visible
from metaseed.study.statistics import ALPHA, rank_sum

# With more pairs than this, only the leader's are spelled out; the tables have the rest.
_MOST_PAIRS = 6


def sentences(study: Any) -> list[str]:
    """Return a `Study`'s findings, then whatever limits them."""
    parts = _differences, _too_easy, _too_few_problems, _bias, _failures, _unequal_times
    return [visible(sentence) for part in parts for sentence in part(study)]


def _differences(study: Any) -> list[str]:
    if not study.pairs:
        return ["There is one optimizer, so nothing to compare it with; controls would add some."]
    if study.too_easy == study.problems:
        return []
    if not any(row.wins or row.losses or row.better for row in study.overall):
        if study.n_runs < (needed := _fewest_runs(len(study.pairs))):
            runs = _count(study.n_runs, "run")
            return [f"No difference can be shown with {runs} each; it takes at least {needed}."]
        return [f"No difference was found between {_listed(study.optimizers)} on any problem."]

    lines, rows = [], study.overall
    if len(study.ranks) > 2:
        leaders = [row for row in study.ranks if row.mean_rank == study.ranks[0].mean_rank]
        names = [row.optimizer for row in leaders]
        lines.append(
            f"{_listed(names)} {'share' if names[1:] else 'has'} the best mean rank, "
            f"{leaders[0].mean_rank:.2f} of {len(study.ranks)}."
        )
        if len(rows) > _MOST_PAIRS:
            rows = [row for row in rows if names[0] in (row.first, row.second)]
    lines += [_pair(study, row) for row in rows]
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


def _fewest_runs(n_pairs: int) -> int:
    """Return the runs at which two optimizers whose results never overlap are first told apart."""
    return next(
        n for n in count(1) if rank_sum(*np.arange(2 * n).reshape(2, -1))[0] * n_pairs < ALPHA
    )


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
