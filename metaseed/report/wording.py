"""A table's summary in words, for the page and the terminal alike."""

import shlex
from typing import Any

from metaseed.report.page import format_number

_LONGEST_NAME = 80


def shorten(text: object, length: int = _LONGEST_NAME) -> str:
    """Cut a user's text to a length that cannot swell the page, and blank what cannot be shown."""
    whole = str(text)
    cut = whole if len(whole) <= length else whole[: length - 1] + "…"
    return "".join(c if c.isprintable() else " " for c in cut)


def quantity(value: float | str | None, unit: str) -> str:
    """Write a number with its unit; a date is already text."""
    if value is None or isinstance(value, str):
        return value or "–"
    if unit == "%":
        return f"{format_number(round(100 * value, 4), 3)}%"
    if unit in ("$", "£", "¥"):
        return f"{'-' * (value < 0)}{unit}{format_number(abs(value))}"
    return f"{format_number(value)} {unit}".strip()


def traits(summary: dict[str, Any], cluster: dict[str, Any]) -> list[str]:
    """Say what sets a cluster apart, as in "high spend (7,412)"."""
    phrases = []
    for j in cluster["stands_out"]:
        feature, mean = summary["features"][j], cluster["means"][j]
        words = ("early", "late") if isinstance(mean, str) else ("low", "high")
        word = words[cluster["contrasts"][j] > 0]
        phrases.append(f"{word} {shorten(feature['name'])} ({quantity(mean, feature['unit'])})")
    return phrases or _middling(summary, cluster)


def _middling(summary: dict[str, Any], cluster: dict[str, Any]) -> list[str]:
    """Place a cluster that stands out nowhere, in the features that most set the others apart."""
    if summary["k"] == 1:
        return ["all rows"]
    phrases = []
    for j in summary["telling_features"]:
        feature = summary["features"][j]
        own, overall = (
            quantity(x, feature["unit"]) for x in (cluster["means"][j], feature["mean"])
        )
        phrases.append(f"mid-range {shorten(feature['name'])} ({own}; overall {overall})")
    return phrases


def why_this_k(summary: dict[str, Any]) -> str:
    """Say where the number of clusters came from."""
    k, selection = summary["k"], summary["k_selection"]
    if grouped := summary["groups_by_column"]:
        listed = ", ".join(f"{shorten(name)} ({n} groups)" for name, n in list(grouped.items())[:5])
        together = (
            f"The {k} clusters may only slice a column that is evenly spread."
            if selection["separated"]
            else "Taken together, the columns show no clearly separated groups."
        )
        return (
            f"{together} Taken alone, these hold groups: {listed}. "
            f"Pass --columns {shlex.quote(shorten(next(iter(grouped))))} to cluster on that column."
        )
    if selection is not None:
        can_divide = not selection["separated"] and selection["best_k"] > k
        return selection["verdict"] + f" Pass -k {selection['best_k']} for that." * can_divide
    if summary["k_was_given"]:
        return f"{k} cluster{'s' * (k != 1)}, as asked."
    return f"{summary['method']} chose {k} cluster{'s' * (k != 1)} by its own rule."
