"""The page that explains a table's clusters."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

from metaseed._files import whole_files
from metaseed.report import charts, loads, wording
from metaseed.report.page import render_page

# These keep the page under 3 MB for any table.
MOST_CLUSTERS, MOST_COLUMNS, MOST_WARNINGS = 200, 300, 50
_MOST_LINES, _MOST_CELLS = 200, 4_000  # in the profiles
_MOST_LEVELS = 8  # of a category
_CLUSTERS_ACROSS = 8  # in one table of profiles
_MOST_BREAKDOWNS, _MOST_BARS = 6, 12
_NO = ("no", "n", "false", "0", "nein", "non", "(blank)")


class Explained(Protocol):
    """What `metaseed.tables.cluster_table` returns."""

    def summary(self) -> dict[str, Any]: ...
    def map(self) -> dict[str, Any]: ...


def write_report(
    result: Explained, path: str | os.PathLike[str], command: str = "", warnings: Sequence[str] = ()
) -> dict[str, Any]:
    """Write one HTML file that works offline, and return the summary that it shows."""
    summary = result.summary()
    clusters = summary["clusters"][:MOST_CLUSTERS]
    checks = [check["text"] for check in summary["checks"]]
    page = render_page(
        "segments.html",
        title=f"Clusters in {wording.shorten(summary['input']['name'])}",
        summary=summary,
        clusters=clusters,
        profiles=_profiles(summary["profiles"], min(_MOST_LINES, _MOST_CELLS // len(clusters))),
        across=-(-len(clusters) // -(-len(clusters) // _CLUSTERS_ACROSS)),
        breakdowns=_breakdowns(summary["profiles"]) if 1 < len(clusters) <= _MOST_BARS else [],
        most_columns=MOST_COLUMNS,
        map=charts.map_chart(result.map(), most_labels=60),
        decision=_decision(summary),
        splits=charts.splits_chart(summary["levels"]) if len(summary["levels"]) > 1 else None,
        command=command,
        warnings=[wording.shorten(x, 400) for x in warnings[:MOST_WARNINGS] if x not in checks],
        charts=charts,
        loads=loads,
        words=wording,
    )
    with whole_files([Path(path)]) as (draft,):
        draft.write_text(page, encoding="utf-8", errors="replace")
    return summary


def _profiles(columns: list[dict[str, Any]], most_lines: int) -> list[dict[str, Any]]:
    """The most telling columns that fit. Unused ones, which tell less, are sure of some room."""
    shown = [column | {"lines": _telling_lines(column["lines"])} for column in columns]
    unused = [i for i, column in enumerate(shown) if not column["used"]][: most_lines // 10]
    kept = []
    for i in dict.fromkeys([*unused, *range(len(shown))]):
        if (most_lines := most_lines - len(shown[i]["lines"])) >= 0:
            kept.append(i)
    return [shown[i] for i in sorted(kept)]


def _telling_lines(lines: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """One line for a yes or no; of many values, those whose shares differ most."""
    if len(lines) == 2:
        return [max(reversed(lines), key=lambda line: line["level"].lower() not in _NO)]
    if len(lines) <= _MOST_LEVELS:
        return lines
    return sorted(lines, key=lambda line: -_span(line["values"]))[:_MOST_LEVELS]


def _span(shares: list[float | None]) -> float:
    known = [share for share in shares if share is not None] or [0]
    return max(known) - min(known)


def _breakdowns(columns: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The unused categories to draw as bars, such as churn by segment."""
    categories = [c for c in columns if c["kind"] == "category" and not c["used"]]
    few = [column for column in categories if len(column["lines"]) <= _MOST_LEVELS]
    return [
        column | {"lines": _telling_lines(column["lines"])} for column in few[:_MOST_BREAKDOWNS]
    ]


def _decision(summary: dict[str, Any]) -> dict[str, Any] | None:
    """The chart of what decided the number of clusters, if the rows did."""
    k, selection = summary["k"], summary["k_selection"]
    if summary["k_tried"]:
        levels = [level for level in summary["levels"] if level["k"] in summary["k_tried"]]
        counts, values = [level["k"] for level in levels], list(map(wording.weakest, levels))
        return charts.curve_chart(counts, values, k, summary["stable_from"]) | {
            "axis": "Stability of the weakest segment",
            "caption": "The choice is the last point at or above the dashed line."
            if summary["k_basis"] == "slices"
            else "No division reaches the dashed line; the highest point is the steadiest.",
        }
    if not (selection and selection["separated"] and len(selection["k_values"]) > 1):
        return None
    shown = sum(count <= max(12, 2 * k) for count in selection["k_values"])
    return charts.curve_chart(selection["k_values"][:shown], selection["support"][:shown], k) | {
        "axis": "Support for so many separate groups",
        "caption": "How well the rows bear out each number. The large dot is the choice.",
    }
