"""What `cluster` and `predict` print: warnings, and the summary in words or as JSON."""

import json
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from metaseed.cli.terminal import show, show_table, tell

_LISTED, _SHOWN_CLUSTERS, _SHOWN_FLOWS, _SHOWN_IDS = 30, 100, 12, 5


@contextmanager
def told_warnings(on_success: bool = False) -> Iterator[list[str]]:
    """Print each warning once, as it arises or `on_success`; collect them for the summary too."""
    told: list[str] = []

    def note(message: Warning | str, *where: Any, **more: Any) -> None:
        if str(message) not in told:
            told.append(str(message))
            if not on_success:
                tell(f"Warning: {message}")

    with warnings.catch_warnings(action="always", category=UserWarning):
        warnings.showwarning = note
        yield told
    for message in told if on_success else ():
        tell(f"Warning: {message}")


def show_json(summary: dict[str, Any]) -> None:
    """Print JSON in ASCII, which is safe in any terminal or pipe."""
    show(json.dumps(summary, allow_nan=False))


def show_clusters(summary: dict[str, Any]) -> None:
    """Print what `cluster` found."""
    from metaseed.report import loads, wording

    for check in summary["checks"]:
        show(f"Check ({check['kind']}): {check['text']}")
        show()
    _show_reading(summary)
    _show_dictionary(summary["dictionary"])
    show(f"Used: {_listing([column['name'] for column in summary['columns_used']])}.")
    if skewed := [column["name"] for column in summary["columns_used"] if column["log_scale"]]:
        show(f"On a log scale, being skewed: {_listing(skewed)}.")
    if directions := [column["name"] for column in summary["columns_used"] if column["by_cosine"]]:
        show(f"Compared by cosine, as embeddings are: {_listing(directions)}.")
    for kinds, how in (
        (("age",), "As an age"),
        (("latitude", "longitude"), "As places on the globe"),
    ):
        if names := [
            column["name"] for column in summary["columns_used"] if column["kind"] in kinds
        ]:
            show(f"{how}: {_listing(names)}.")
    if boxes := [column["name"] for column in summary["columns_used"] if column["kind"] == "boxes"]:
        show(f"As a yes or no for each answer: {_listing(boxes)}.")
    if scaled := [column for column in summary["columns_used"] if column["row_scale"]]:
        names = [column["name"] for column in scaled]
        show(f"Scaled within each row ({scaled[0]['row_scale']}): {_listing(names)}.")
    scales: dict[str, list[str]] = {}
    for column in (column for column in summary["columns_used"] if column["grades"]):
        scales.setdefault(wording.grades(column), []).append(
            wording.shorten(column["label"] or column["name"], 24)
        )
    for grades, names in scales.items():
        show(f"As ratings ({grades}): {_listing(names)}.")
    if copies := wording.copies(summary):
        show(f"Near-copies, which share one weight: {_listing(copies, '; ')}.")
    if left_out := [f"{c['name']} ({c['reason']})" for c in summary["columns_left_out"]]:
        show(f"Left out: {_listing(left_out)}.")
    for column in [c for c in summary["columns_used"] if c["doubt"]][:_LISTED]:
        show(f"Used, but unsure: {column['name']} ({column['doubt']}).")
    _show_missing(summary)
    show()
    show(wording.why_this_k(summary))
    rows = [
        (
            wording.title(summary, c["cluster"]),
            f"{c['size']:,}",
            f"{c['n_outliers']:,}",
            f"{c['stability']:.2f}",
            ", ".join(wording.traits(summary, c)),
        )
        for c in summary["clusters"][:_SHOWN_CLUSTERS]
    ]
    show_table(("cluster", "rows", "outliers", "stability", "what sets it apart"), rows, right=4)
    if summary["k"] > _SHOWN_CLUSTERS:
        show(f"and {summary['k'] - _SHOWN_CLUSTERS:,} more clusters, which --json lists.")
    if summary["limits"]:
        show()
        show_table(loads.header(summary), loads.lines(summary)[:_SHOWN_CLUSTERS], right=4)
        show(loads.cost(summary))
    if summary["earlier"]:
        show()
        _show_counts(summary)
    show()
    if common := wording.outliers_in_common(summary):
        show(common)
    show(
        f"SSE {summary['sse']:.6g} ({summary['scale']} scale); outliers: {summary['n_outliers']:,}."
    )
    show(f"Wrote {', '.join(summary['outputs'])}.")
    show(
        f"To change how a column is used, edit {summary['dictionary']['path']} and run this again."
    )


def show_assigned(summary: dict[str, Any]) -> None:
    """Print what `predict` found."""
    _show_reading(summary)
    _show_missing(summary)
    _show_counts(summary)
    earlier = f" (earlier {summary['earlier']['n_outliers']:,})" if summary["earlier"] else ""
    show(f"Outliers: {summary['n_outliers']:,}{earlier}. Wrote {', '.join(summary['outputs'])}.")


def _show_counts(summary: dict[str, Any]) -> None:
    """Print sizes and outliers, beside the earlier ones if the model has them, and who moved."""
    from metaseed.report.wording import movement, title

    earlier, header, columns = summary["earlier"], ["cluster"], []
    for name, key in (("rows", "sizes"), ("outliers", "outliers_by_cluster")):
        header += [name, "earlier"] if earlier else [name]
        columns += [summary[key], earlier[key]] if earlier else [summary[key]]
    rows = [
        (title(summary, cluster), *(f"{n:,}" for n in counts))
        for cluster, counts in enumerate(zip(*columns, strict=True))
    ]
    show_table(header, rows, right=len(header))
    if earlier:
        show(movement(summary))
    if earlier and earlier["moves"] and (flows := earlier["moves"]["flows"]):
        rows = [
            (
                title(summary, flow["from"]),
                title(summary, flow["to"]),
                f"{flow['count']:,}",
                ", ".join(flow["ids"][:_SHOWN_IDS]) + ", ..." * (flow["count"] > _SHOWN_IDS),
            )
            for flow in sorted(flows, key=lambda flow: -flow["count"])[:_SHOWN_FLOWS]
        ]
        show_table(("from", "to", "rows", "who"), rows, right=3)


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


def _show_dictionary(dictionary: dict[str, Any]) -> None:
    """Say which edits were used."""
    if edits := [f"{e['column']} ({', '.join(e['fields'])})" for e in dictionary["edits"]]:
        show(f"Using your edits in {dictionary['path']}: {_listing(edits)}.")
    if dictionary["given"]:
        show(f"Using the dictionary {dictionary['given']}, for this run.")
    if changed := dictionary["changed"]:
        show(
            f"Lines that differ from the last run's, as options last one run: {_listing(changed)}."
        )


def _show_missing(summary: dict[str, Any]) -> None:
    """Count the missing cells by column, and state the rule for them."""
    if counts := summary["missing_cells"]:
        show(f"Missing cells: {_listing([f'{name} {count:,}' for name, count in counts.items()])}.")
        show(summary["missing_rule"])


def _listing(items: list[str], separator: str = ", ") -> str:
    """Join the first few items."""
    more = f" and {len(items) - _LISTED:,} more" if len(items) > _LISTED else ""
    return separator.join(items[:_LISTED]) + more
