"""Figures of a comparison of optimizers: convergence, final values and ranks."""

import textwrap
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator, MaxNLocator

from metaseed.report.page import plot_text

# Okabe and Ito's colours, which colour-blind readers can tell apart.
_COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#333333")
_DASHES = ("-", "--", ":", "-.")
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
_WIDTH, _LINE = 5.2, 0.2  # inches


class _Scale(NamedTuple):
    """Values as powers of ten above the minimum, with all ties to it on one floor.

    Linear axes labelled with powers draw several times faster than logarithmic ones.
    """

    least: float
    floor: float
    title: str

    def __call__(self, values: np.ndarray) -> np.ndarray:
        heights = np.log10(np.maximum(values - self.least, self.floor))
        return np.where(np.isfinite(values), heights, np.nan)


def convergence_figure(study: Any, problem: str, axis: str = "n_evals") -> Figure:
    """Return the median best so far against "n_evals" or "seconds", between its quartiles."""
    names = list(study.by_problem[problem])
    # The K-means that finishes a run can raise another objective, so a curve may dip below its end.
    seen = np.concatenate([r.history["best"] for o in names for r in study.by_problem[problem][o]])
    scale = _scale(study, problem, seen)
    columns = 1 if max(map(len, names)) > 22 else 2 if max(map(len, names)) > 12 else 3
    legend = _LINE * -(-len(names) // columns)
    figure, axes = _figure(height=2.5, left=0.8, top=legend + 0.15)
    for name, runs in study.by_problem[problem].items():
        end = np.median([getattr(run, axis) for run in runs])
        at = np.linspace(0, end, 101)[1:]
        low, median, high = scale(study.convergence(problem, name, axis, at))
        style = _style(study, name)
        axes.fill_between(at, low, high, color=style["color"], alpha=0.15, linewidth=0)
        axes.plot(at, median, **style)
    axes.set_xlim(left=0)
    axes.set_xlabel("evaluations" if axis == "n_evals" else "seconds")
    axes.xaxis.set_major_locator(MaxNLocator(5))
    _label_powers(axes.yaxis, scale)
    labels = [_short(name, 52) for name in names]
    figure.legend(axes.lines, labels, loc="upper center", ncols=columns, frameon=False, fontsize=9)
    return figure


def finals_figure(study: Any, problem: str) -> Figure:
    """Return each run's final value as a dot, over its optimizer's quartiles and median."""
    names = list(study.by_problem[problem])
    scale = _scale(study, problem, np.concatenate([study.finals(problem, o) for o in names]))
    labels = [_wrapped(name) for name in names]
    left = 0.3 + 0.08 * max(len(line) for label in labels for line in label.split("\n"))
    figure, axes = _figure(height=max(2.5, 0.4 * len(names)), left=left, top=0.35)
    summary = {row.optimizer: row for row in study.summary if row.problem == problem}
    for y, name in enumerate(names):
        finals, row = scale(study.finals(problem, name)), summary[name]
        low, median, high = scale(np.array([row.lower_quartile, row.median, row.upper_quartile]))
        color = _style(study, name)["color"]
        axes.fill_between([low, high], y - 0.3, y + 0.3, color=color, alpha=0.15, linewidth=0)
        axes.plot([median, median], [y - 0.3, y + 0.3], color=color, linewidth=2)
        axes.plot(finals, y + np.linspace(-0.2, 0.2, len(finals)), ".", color=color, alpha=0.6)
    axes.set_yticks(range(len(names)), labels)
    axes.set_ylim(len(names) - 0.5, -0.5)
    _label_powers(axes.xaxis, scale)
    return figure


def rank_figure(study: Any) -> Figure:
    """Return the mean ranks, with a bar beside each run of optimizers that do not differ."""
    names, ranks = zip(*study.ranks, strict=True)
    labels = [_wrapped(name) for name in names]
    left = 0.3 + 0.08 * max(len(line) for label in labels for line in label.split("\n"))
    figure, axes = _figure(height=0.4 * len(names), left=left, top=0.1)
    for y, (name, rank) in enumerate(study.ranks):
        axes.plot(rank, y, "o", color=_style(study, name)["color"])
        axes.annotate(f"{rank:.2f}", (rank, y), (6, -3), textcoords="offset points", fontsize=9)
    groups = alike_groups(names, {(row.first, row.second) for row in study.overall if row.better})
    step = 0.03 * len(names)
    for number, (first, last) in enumerate(groups, start=2):
        axes.plot([1 - step * number] * 2, [first, last], color="#1c2430", linewidth=3)
    axes.set_xlim(1 - step * (len(groups) + 3), len(names) + 4 * step)
    axes.set_xticks(range(1, len(ranks) + 1))
    axes.set_xlabel("mean rank (1 is best)")
    axes.set_yticks(range(len(names)), labels)
    axes.set_ylim(len(names) - 0.5, -0.5)
    return figure


def alike_groups(names: tuple[str, ...], differing: set[tuple[str, str]]) -> list[tuple[int, int]]:
    """Return the first and last position of each longest stretch in which no two names differ."""
    groups: list[tuple[int, int]] = []
    for first in range(len(names)):
        last = max(
            end
            for end in range(first, len(names))
            if not any(
                {(a, b), (b, a)} & differing for a, b in combinations(names[first : end + 1], 2)
            )
        )
        if last > first and not (groups and groups[-1][1] >= last):
            groups.append((first, last))
    return groups


def _scale(study: Any, problem: str, values: np.ndarray) -> _Scale:
    if (minimum := study.minima[problem]) is not None:
        return _Scale(minimum, study.tolerance or 1e-16, "distance above the minimum")
    values = values[np.isfinite(values)]
    least = float(min(values, default=0.0))
    floor = max((study.tolerance or 1e-16) * abs(least), 1e-30)
    # Some value always lies on this floor, so empty decades above it would squeeze all the others.
    if len(gaps := values[values > least + floor] - least):
        floor = max(floor, 10 ** np.floor(np.log10(gaps.min() / 2)))
    return _Scale(least, floor, f"above the lowest seen, {least:.7g}")


def _figure(height: float, left: float, top: float) -> tuple[Figure, Axes]:
    """Margins are given in inches, because working them out would double the time to draw."""
    bottom, right = 0.55, 0.25
    total = bottom + height + top
    figure = Figure((_WIDTH, total))
    box = left / _WIDTH, bottom / total, 1 - (left + right) / _WIDTH, height / total
    axes = figure.add_axes(box)
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(labelsize=9)
    axes.grid(color="#e8ebef")
    axes.set_axisbelow(True)
    return figure, axes


def _label_powers(axis: Axis, scale: _Scale) -> None:
    """Put ticks at round values, and one at the floor, which stands for all that is below it."""
    low, high = axis.get_view_interval()
    floor = np.log10(scale.floor)
    ticks = {power: _plain(10**power) for power in _round_powers(max(low, floor), min(high, 300))}
    if low <= floor:
        clear = floor + (high - low) / 6  # or two labels would collide
        ticks = {power: text for power, text in ticks.items() if power > clear}
        ticks[floor] = f"≤{_plain(float(f'{scale.floor:.1g}'))}"
    axis.set_major_locator(FixedLocator(list(ticks)))
    axis.set_major_formatter(lambda power, _: ticks.get(power, ""))
    axis.set_label_text(scale.title)


def _round_powers(low: float, high: float) -> list[float]:
    """Return the logarithms of a few round numbers, as a logarithmic axis would choose them."""
    if high - low > 2:
        powers = np.array(MaxNLocator(5, integer=True).tick_values(low, high))
    elif high - low > 1:
        powers = np.add.outer(np.arange(np.floor(low), high), np.log10([1, 2, 5])).ravel()
    else:
        unit = np.floor(low)  # the locator takes very small numbers for zero
        ends = 10 ** (low - unit), 10 ** (high - unit)
        values = np.array(MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(*ends))
        powers = unit + np.log10(values[values > 0])
    return [power for power in powers.tolist() if low <= power <= high]


def _plain(value: float) -> str:
    mantissa, _, exponent = f"{value:.10e}".partition("e")
    if -3 <= int(exponent) <= 4:
        return f"{value:.10g}"
    factor = f"{float(mantissa):.10g}×".removeprefix("1×")
    return f"{factor}10{str(int(exponent)).translate(_SUPERSCRIPTS)}"


def _style(study: Any, name: str) -> dict[str, Any]:
    dashes, color = divmod(study.optimizers.index(name), len(_COLORS))
    return {"color": _COLORS[color], "linestyle": _DASHES[dashes % len(_DASHES)]}


def _short(name: str, most: int) -> str:
    half = most // 2
    # matplotlib leaves a label that begins with an underscore out of a legend.
    text = name if len(name) <= most else f"{name[:half]}…{name[-half + 1 :]}"
    return plot_text(f" {text}" if text.startswith("_") else text)


def _wrapped(name: str) -> str:
    return "\n".join(textwrap.wrap(_short(name, 44), 22)) or " "
