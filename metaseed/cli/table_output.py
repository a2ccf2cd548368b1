"""What `cluster` and `predict` print: warnings, and the summary in words or as JSON."""

import json
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from metaseed.cli.terminal import show, show_table, tell

_LISTED, _SHOWN_CLUSTERS = 30, 100


@contextmanager
def told_warnings() -> Iterator[list[str]]:
    """Print each warning once, as it arises, and collect them for the report and for --json."""
    told: list[str] = []

    def note(message: Warning | str, *where: Any, **more: Any) -> None:
        if str(message) not in told:
            told.append(str(message))
            tell(f"Warning: {message}")

    with warnings.catch_warnings(action="always", category=UserWarning):
        warnings.showwarning = note
        yield told


def show_json(summary: dict[str, Any]) -> None:
    """Print JSON in ASCII, which is safe in any terminal or pipe."""
    show(json.dumps(summary, allow_nan=False))


def show_clusters(summary: dict[str, Any]) -> None:
    """Print what `cluster` found."""
    from metaseed.report.wording import traits, why_this_k

    _show_reading(summary)
    show(f"Used: {_listing([column['name'] for column in summary['columns_used']])}.")
    if skewed := [column["name"] for column in summary["columns_used"] if column["log_scale"]]:
        show(f"On a log scale, being skewed: {_listing(skewed)}.")
    if directions := [column["name"] for column in summary["columns_used"] if column["by_cosine"]]:
        show(f"Compared by cosine, as embeddings are: {_listing(directions)}.")
    if left_out := [f"{c['name']} ({c['reason']})" for c in summary["columns_left_out"]]:
        show(f"Left out: {_listing(left_out)}.")
    _show_missing(summary)
    show()
    show(why_this_k(summary))
    rows = [
        (c["cluster"], f"{c['size']:,}", f"{c['n_outliers']:,}", ", ".join(traits(summary, c)))
        for c in summary["clusters"][:_SHOWN_CLUSTERS]
    ]
    show_table(("cluster", "rows", "outliers", "what sets it apart"), rows, right=3)
    if summary["k"] > _SHOWN_CLUSTERS:
        show(f"and {summary['k'] - _SHOWN_CLUSTERS:,} more clusters, which --json lists.")
    show()
    show(
        f"SSE {summary['sse']:.6g} ({summary['scale']} scale); outliers: {summary['n_outliers']:,}."
    )
    show(f"Wrote {', '.join(summary['outputs'])}.")


def show_assigned(summary: dict[str, Any]) -> None:
    """Print what `predict` found."""
    _show_reading(summary)
    _show_missing(summary)
    sizes = ((cluster, f"{size:,}") for cluster, size in enumerate(summary["sizes"]))
    show_table(("cluster", "rows"), sizes, right=2)
    show(f"Outliers: {summary['n_outliers']:,}. Wrote {', '.join(summary['outputs'])}.")


def _show_reading(summary: dict[str, Any]) -> None:
    """Say how the file was read."""
    source = summary["input"]
    facts = [f"{summary['n_rows']:,} row{'s' * (summary['n_rows'] != 1)}"]
    facts += [f"encoding {source['encoding']}"] if source["encoding"] else []
    facts += [
        f"{part} {source[part]!r}" for part in ("sheet", "separator", "decimal") if source[part]
    ]
    show(f"Read {source['name']}: {', '.join(facts)}.")
    for note in source["notes"]:
        show(note)


def _show_missing(summary: dict[str, Any]) -> None:
    """Count the missing cells by column, and state the rule for them."""
    if counts := summary["missing_cells"]:
        show(f"Missing cells: {_listing([f'{name} {count:,}' for name, count in counts.items()])}.")
        show(summary["missing_rule"])


def _listing(items: list[str]) -> str:
    """Join the first few items."""
    more = f" and {len(items) - _LISTED:,} more" if len(items) > _LISTED else ""
    return ", ".join(items[:_LISTED]) + more
