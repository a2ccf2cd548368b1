"""A study's tables as papers print them: a row for each problem, a column for each optimizer."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from metaseed._text import latex

_SCORES = {"accuracy": "Accuracy", "ari": "Adjusted Rand index", "nmi": "NMI"}
_MARKS = "+", "=", "−"
_FEWEST_DIGITS, _MOST_DIGITS = 4, 9
_ROUNDING = 1e-14  # a deviation below this share of the mean is the arithmetic's own
_RULE = r"\hline\noalign{\smallskip}"  # or exponents would touch it
_PLAIN_FROM, _PLAIN_TO = -3, 5  # powers of ten between which a number needs no exponent


class Cell(NamedTuple):
    value: str
    deviation: str = ""
    mark: str = ""
    best: bool = False

    def __str__(self) -> str:
        return " ".join(
            filter(None, [self.value, self.deviation and f"± {self.deviation}", self.mark])
        )


class Grid(NamedTuple):
    """One table. A cell is None where an optimizer skipped the problem."""

    name: str
    caption: str
    columns: list[str]
    rows: dict[str, list[Cell | None]]
    counts_marks: bool = True

    @property
    def totals(self) -> list[str]:
        """For each column, its count of each mark; empty if the table has no marks."""
        marks = [[cell.mark for cell in c if cell] for c in zip(*self.rows.values(), strict=True)]
        counts = ["/".join(str(column.count(m)) for m in _MARKS) * any(column) for column in marks]
        return counts if self.counts_marks and any(counts) else []


def paper_tables(study: Any, reference: str | None = None) -> list[Grid]:
    """Return the tables that the study has figures for."""
    reference = str(study.against(reference).reference)
    how = (
        f"mean ± standard deviation of {study.n_runs} runs, the best mean in bold. +, = and − mark "
        f"an optimizer that is better than, not shown to differ from, or worse than {reference} "
        "(rank-sum test at 0.05, with Holm's correction over all pairs and problems)."
    )
    grids = [
        _means("values", f"Final value: {how}", study, study.problems, reference, study.finals)
    ]
    if known := [problem for problem in study.problems if study.minima[problem] is not None]:

        def errors(problem: str, optimizer: str) -> np.ndarray:
            return np.maximum(study.finals(problem, optimizer) - study.minima[problem], 0)

        caption = f"Error above the minimum: {how}"
        grids.append(_means("errors", caption, study, known, reference, errors))
    for score, title in _SCORES.items() if study.agreement else ():
        scored = study.scored_by(score)
        caption = f"{title} against the known classes: {how}"
        values = partial(_negated, scored)
        grids.append(_means(score, caption, scored, scored.problems, reference, values))
    return [*grids, *_successes(study), *_tests(study, reference)]


def _negated(study: Any, problem: str, optimizer: str) -> np.ndarray:
    return -study.finals(problem, optimizer)


def _means(
    name: str,
    caption: str,
    study: Any,
    problems: list[str],
    reference: str,
    values: Callable[..., np.ndarray],
) -> Grid:
    marks = {
        (pair.problem, other): mark
        for pair in study.pairs
        for other, mark in _marked(pair, reference).items()
    }
    columns = [o for o in study.optimizers if any(o in study.by_problem[p] for p in problems)]
    rows = {}
    for problem in problems:
        best = study.best_by_mean(problem)
        found = {o: values(problem, o) for o in study.by_problem[problem]}
        digits = _digits([(o in best, float(v.mean())) for o, v in found.items()])
        cells = {
            o: Cell(*_mean_and_deviation(v, digits), marks.get((problem, o), ""), o in best)
            for o, v in found.items()
        }
        rows[problem] = [cells.get(optimizer) for optimizer in columns]
    return Grid(name, " ".join([caption, *study.caveats["pairs"]]), columns, rows)


def _tests(study: Any, reference: str) -> list[Grid]:
    """The p-values behind the marks, and those of the test across the problems."""

    def cells(tests: list[Any]) -> dict[str, Cell]:
        return {
            other: Cell(_number(test.p, 3), mark=mark)
            for test in tests
            for other, mark in _marked(test, reference).items()
        }

    found = {p: cells([t for t in study.pairs if t.problem == p]) for p in study.problems}
    across = cells(study.overall)
    if not (columns := [optimizer for optimizer in study.optimizers if optimizer in across]):
        return []
    meaning = (
        f"against {reference}, before correction. +, = and − mark an optimizer that is better, "
        "not shown to differ, or worse, at 0.05 after Holm's correction over all pairs"
    )
    rows = {problem: [row.get(o) for o in columns] for problem, row in found.items() if row}
    caption = f"The p-value of Wilcoxon's rank-sum test {meaning} and problems."
    overall = f"The p-value of Wilcoxon's signed-rank test across the problems, {meaning}."
    return [
        Grid("p-values", " ".join([caption, *study.caveats["pairs"]]), columns, rows),
        Grid(
            "p-overall", overall, columns, {"All": [across[o] for o in columns]}, counts_marks=False
        ),
    ]


def _marked(test: Any, reference: str) -> dict[str, str]:
    """Return the other optimizer of a tested pair with its mark, if the reference is in it."""
    if reference not in (test.first, test.second):
        return {}
    other = test.second if test.first == reference else test.first
    return {other: {other: "+", "": "=", reference: "−"}[test.better]}


def _digits(means: list[tuple[bool, float]]) -> int:
    """Enough significant digits to show why one mean is in bold and another is not."""
    best, rest = ([mean for is_best, mean in means if is_best == bold] for bold in (True, False))
    for digits in range(_FEWEST_DIGITS, _MOST_DIGITS):
        if not {_number(m, digits) for m in best} & {_number(m, digits) for m in rest}:
            return digits
    return _MOST_DIGITS


def _mean_and_deviation(values: np.ndarray, digits: int) -> tuple[str, str]:
    if not np.isfinite(values).all():
        return f"{np.count_nonzero(~np.isfinite(values))} failed", ""
    mean, spread = values.mean(), values.std(ddof=1) if len(values) > 1 else 0.0
    deviation = _number(spread * (spread > _ROUNDING * abs(mean)), 2) if len(values) > 1 else ""
    return _number(mean, digits), deviation


def _number(value: float, digits: int) -> str:
    if not math.isfinite(value):
        return "–"
    mantissa, _, exponent = f"{value:.{digits - 1}e}".partition("e")
    power = int(exponent)
    if value and not _PLAIN_FROM <= power <= _PLAIN_TO:
        return f"{mantissa}e{power}"
    return f"{value:.{max(digits - 1 - power, 0)}f}" if value else "0"


def _successes(study: Any) -> list[Grid]:
    means = {(row.problem, row.optimizer): row for row in study.means}

    def grid(name: str, caption: str, cost: Callable[[Any], float], text: Callable) -> Grid:
        rows = {}
        for problem in study.problems:
            found = {o: means[problem, o] for o in study.by_problem[problem]}
            least = min(map(cost, found.values()))
            cells = {
                o: Cell(text(row), best=row.success_rate > 0 and cost(row) == least)
                for o, row in found.items()
            }
            rows[problem] = [cells.get(optimizer) for optimizer in study.optimizers]
        return Grid(name, caption, study.optimizers, rows)

    rate = (
        f"Success rate in {study.n_runs} runs. A run succeeds if it ends within {study.target:g} "
        "of the minimum or, where none is known, within that share of the lowest value found."
    )
    time = (
        "Expected running time: the evaluations of all runs, each counted until it succeeds, "
        "divided by the number of successes. A dash stands for no success."
    )
    return [
        grid("success", rate, lambda row: -row.success_rate, lambda row: f"{row.success_rate:.0%}"),
        grid("ert", time, lambda row: row.ert, lambda row: _whole(row.ert)),
    ]


def _whole(value: float) -> str:
    return f"{value:.0f}" if math.isfinite(value) else "–"


def as_rows(grid: Grid) -> list[list[str]]:
    """Return the table as plain text, for a spreadsheet or a word processor."""
    body = [[p, *(str(cell or "") for cell in cells)] for p, cells in grid.rows.items()]
    totals = [["better/same/worse", *grid.totals]] if grid.totals else []
    return [["problem", *grid.columns], *body, *totals]


def as_latex(grid: Grid) -> str:
    """Return a `tabular` that needs no package. Deviations go under the means, to save width."""
    lines = [_line(["Problem", *map(latex, grid.columns)]), _RULE]
    for problem, cells in grid.rows.items():
        lines.append(_line([latex(problem), *(_value(cell) if cell else "" for cell in cells)]))
        deviations = [cell.deviation if cell else "" for cell in cells]
        if any(deviations):
            small = [d and rf"{{\scriptsize$\pm{_math(d)}$}}" for d in deviations]
            lines.append(_line(["", *small]) + "[2pt]")
    if grid.totals:
        lines += [_RULE, _line(["$+$/$=$/$-$", *grid.totals])]
    begin = rf"\begin{{tabular}}{{l{'c' * len(grid.columns)}}}"
    return "\n".join([begin, _RULE, *lines, r"\hline", r"\end{tabular}", ""])


def _line(cells: list[str]) -> str:
    return " & ".join(cells) + r" \\"


def _value(cell: Cell) -> str:
    is_number = cell.value[-1].isdigit()
    text = _math(cell.value) if is_number else latex(cell.value).replace("–", "--")
    if cell.best:
        text = rf"\mathbf{{{text}}}" if is_number else rf"\textbf{{{text}}}"
    mark = cell.mark and f" ${cell.mark.replace('−', '-')}$"
    return (f"${text}$" if is_number else text) + mark


def _math(number: str) -> str:
    mantissa, _, power = number.partition("e")
    return rf"{mantissa}{{\times}}10^{{{power}}}" if power else mantissa
