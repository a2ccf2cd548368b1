"""Each cluster's load (its number of rows, or their total weight) against its limits, in words."""

from typing import Any

from metaseed.report.wording import shorten, title


def amount(value: float | None) -> str:
    """With all whole digits, since a load may differ from its limit in the last."""
    if value is None:
        return "none"
    return f"{value:,.0f}" if abs(value) >= 1e8 else f"{value:,.9g}"


def header(summary: dict[str, Any]) -> tuple[str, ...]:
    weight = summary["limits"]["weight"]
    return "cluster", "rows" if weight is None else shorten(weight, 40), "at least", "at most"


def lines(summary: dict[str, Any]) -> list[tuple[str, ...]]:
    columns = (summary["limits"][key] for key in ("loads", "lower", "upper"))
    return [
        (title(summary, cluster), *map(amount, values))
        for cluster, values in enumerate(zip(*columns, strict=True))
    ]


def shares(summary: dict[str, Any]) -> list[dict[str, float]]:
    """Each cluster's load and limits in percent of the widest bar, for drawing."""
    limits = summary["limits"]
    named = {"load": limits["loads"], "lower": limits["lower"], "upper": limits["upper"]}
    full = min(
        max(x for column in named.values() for x in column if x is not None),
        2 * max(limits["loads"]),
    )
    return [
        {name: round(100 * x[c] / full, 1) for name, x in named.items() if x[c] and x[c] <= full}
        for c in range(summary["k"])
    ]


def cost(summary: dict[str, Any]) -> str:
    """Say what the limits cost."""
    limits, sse = summary["limits"], summary["sse"]
    if (free := limits["sse_without_limits"]) is None:
        return f"Each row pulls on its centre by its {shorten(limits['weight'], 40)}."
    if sse <= free * (1 + 1e-6):
        return "The limits cost nothing: without them, the SSE would be the same."
    share = "" if limits["cost"] is None else f" by {limits['cost']:.2%}"
    return f"The limits raise the SSE{share}, from {free:.6g} to {sse:.6g}."
