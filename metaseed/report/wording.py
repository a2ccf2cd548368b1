"""A table's summary in words, for the page and the terminal alike."""

import shlex
from typing import Any

from metaseed.report.page import format_number

_LONGEST_NAME = 80
_SIDES = {  # the words for below, near and above the overall mean
    "date": ("early", "mid-range", "late"),
    "year": ("early", "mid-range", "late"),
    "latitude": ("southern", "central", "northern"),
    "longitude": ("western", "central", "eastern"),
}
_MOST_LEVELS = 4  # in one condition of a rule


def shorten(text: object, length: int = _LONGEST_NAME) -> str:
    """Cut a user's text to a length that cannot swell the page, and blank what cannot be shown."""
    whole = str(text)
    cut = whole if len(whole) <= length else whole[: length - 1] + "…"
    return "".join(c if c.isprintable() else " " for c in cut)


def count(n: int, noun: str) -> str:
    """Write a count with its noun, as in "1,200 rows"."""
    return f"{n:,} {noun}{'s' * (n != 1)}"


def percent(share: float) -> str:
    """Round a share, but never to none or all unless it is."""
    if 0 < share < 0.005 or 0.995 <= share < 1:
        return "<1%" if share < 0.5 else ">99%"
    return f"{share:.0%}"


def quantity(value: float | str | None, unit: str, kind: str = "", digits: int = 4) -> str:
    """Write a number with its unit; a date is already text."""
    if value is None or isinstance(value, str):
        return value or "–"
    if kind == "year":
        return f"{value:.0f}"
    if kind == "rating":
        return f"{round(value, 1):g} {unit}".strip()
    if unit == "%":
        return f"{format_number(round(100 * value, 1 if kind == 'category' else 8), digits - 1)}%"
    if unit in ("$", "£", "¥"):
        return f"{'-' * (value < 0)}{unit}{format_number(abs(value), digits)}"
    return f"{format_number(value, digits)} {shorten(unit, 12)}".strip()


def title(summary: dict[str, Any], cluster: int) -> str:
    """Return a cluster's number, with its name if it has one."""
    name = summary["names"][cluster]
    return f"{cluster} {shorten(name)}" if name else str(cluster)


def trait(found: dict[str, Any], brief: bool = False) -> str:
    """Say one thing about a cluster, as in "high spend (7,412)"."""
    name, kind, side = shorten(found["name"]), found["kind"], found["side"]
    own, overall = (quantity(found[key], found["unit"], kind) for key in ("value", "mean"))
    if kind == "category":
        if found["value"] < found["mean"]:  # or it would read as what the cluster is
            name = f"{'less often' if found['value'] else 'never'} {name}"
        return f"{name} ({own})" if brief else f"{name} ({own}; overall {overall})"
    word = _SIDES.get(kind, ("low", "mid-range", "high"))[side + 1]
    return (
        f"{word} {name} ({own})" if side or brief else f"{word} {name} ({own}; overall {overall})"
    )


def traits(summary: dict[str, Any], cluster: dict[str, Any]) -> list[str]:
    """Say what sets a cluster apart, in the columns that were used."""
    if not cluster["size"]:
        return ["no rows"]
    return ["all rows"] if summary["k"] == 1 else [trait(found) for found in cluster["traits"]]


def stability_word(summary: dict[str, Any], stability: float) -> str:
    """Put a cluster's stability into a word."""
    if stability >= summary["stable_from"]:
        return "stable"
    return "loose" if stability >= summary["loose_from"] else "unstable"


def rule(found: dict[str, Any]) -> str:
    """Write a rule's conditions, as in "spend > 500 and plan is Basic"."""
    return " and ".join(map(_condition, found["conditions"]))


def _condition(condition: dict[str, Any]) -> str:
    name = shorten(condition["name"])
    if "among" in condition:
        among, others = condition["among"], condition["others"]
        is_negated = len(others) < len(among)
        levels = [shorten(level, 40) for level in (others if is_negated else among)]
        if len(levels) > _MOST_LEVELS:
            levels[_MOST_LEVELS - 1 :] = [f"{len(levels) - _MOST_LEVELS + 1} more values"]
        return f"{name} is {'not ' * is_negated}{' or '.join(levels)}"
    low, high = (
        quantity(condition[side], condition["unit"], condition["kind"], 12)
        if side in condition
        else ""
        for side in ("above", "at_most")
    )
    if low and high:
        return f"{low} < {name} ≤ {high}"
    return f"{name} > {low}" if low else f"{name} ≤ {high}"


def member(row: dict[str, Any]) -> str:
    """Return a row's name, or else its number."""
    return shorten(row["name"], 40) if row["name"] else f"row {row['row']:,}"


def used_as(column: dict[str, Any]) -> str:
    """Say what a column was clustered as."""
    in_row = f", scaled within the row ({column['row_scale']})" * bool(column["row_scale"])
    if column["grades"]:
        return f"rating, {grades(column)}{in_row}"
    kinds = {"age": "age, from the year of birth", "boxes": "a yes or no for each answer"}
    kinds |= {kind: f"{kind} of a place on the globe" for kind in ("latitude", "longitude")}
    how = ", on a log scale" * column["log_scale"] + ", by cosine" * column["by_cosine"]
    return kinds.get(column["kind"], column["kind"]) + how + in_row


def grades(column: dict[str, Any]) -> str:
    """Say how the answers of a rating are numbered."""
    worded = ((n, answer) for answer, n in column["grades"].items() if answer != str(n))
    return ", ".join(f"{n} = {shorten(answer, 40)}" for n, answer in worded)


def copies(summary: dict[str, Any]) -> list[str]:
    """List each set of columns that share one weight."""
    sets: dict[str, list[str]] = {}
    for column in summary["columns_used"]:
        if column["copy_of"]:
            sets.setdefault(column["copy_of"], []).append(shorten(column["name"]))
    return [
        ", ".join(names[:3]) + f" and {len(names) - 3:,} more" * (len(names) > 3)
        for names in sets.values()
        if len(names) > 1
    ]


def outliers_in_common(summary: dict[str, Any]) -> str:
    """Say why there are many outliers, or nothing if there are few."""
    if not (common := summary["outliers_in_common"]):
        return ""
    causes = ", ".join(f"{shorten(c['name'])} ({percent(c['share'])})" for c in common["causes"])
    told = f"The outliers are most often farthest out in {causes}."
    if found := common["rule"]:
        told += f" {percent(found['recall'])} of them are rows where {rule(found)}."
    return told


def movement(summary: dict[str, Any]) -> str:
    """Say how many changed cluster since the model's table, or why that is not known."""
    earlier = summary["earlier"]
    moves, doubt = earlier["moves"], ""
    if earlier["ids_count_rows"]:
        doubt = f"{shorten(earlier['id_column'])} only counts the rows in both tables"
        if not moves:
            return f"{doubt}, and rows of one number are not alike, so who moved is not known."
        doubt = f" {doubt}, so this holds only if they are in the same order."
    if not moves:
        needs = "the earlier clusters.csv beside the model" if earlier["id_column"] else ""
        return f"To tell who moved where takes {needs or 'the same id column in both tables'}."
    unclear = moves["n_without_own_id"]
    counts = (
        f"By {shorten(earlier['id_column'])}: {moves['n_stayed']:,} stayed in their cluster, "
        f"{moves['n_moved']:,} moved, {moves['n_new']:,} are new and {moves['n_gone']:,} are gone."
    )
    return counts + f" Rows without an id of their own: {unclear:,}." * bool(unclear) + doubt


def why_this_k(summary: dict[str, Any]) -> str:
    """Say where the number of clusters came from."""
    k, basis, tried = summary["k"], summary["k_basis"], summary["k_tried"]
    advice = _lone_columns(summary["groups_by_column"])
    if basis == "groups":
        doubt = f"The {k} clusters may only slice a column that is evenly spread."
        return doubt + advice if advice else str(summary["k_selection"]["verdict"])
    if basis == "suggested" and summary["limits"]["sse_without_limits"] is None:
        return f"{count(k, 'cluster')}: what suits the rows without weights. Pass -k for another."
    if summary["k_selection"] is None:
        return {
            "given": f"{count(k, 'cluster')}, as asked.",
            "suggested": f"{count(k, 'cluster')}: what suits the rows alone, or the nearest number "
            "that can meet the limits. Pass -k for another.",
            "earlier model": f"{count(k, 'cluster')}, kept from the earlier model.",
            "method": f"{summary['method']} chose {count(k, 'cluster')} by its own rule.",
        }[basis]
    finding = "The rows show no clearly separated groups"
    if not tried:
        return f"{finding}, and are too few to slice.{advice}"
    span = f"{tried[0]} to {tried[-1]}" if len(tried) > 1 else str(tried[0])
    if basis == "nothing stable":
        levels = [level for level in summary["levels"] if level["k"] in tried]
        steadiest = max(levels, key=weakest)["k"]
        return (
            f"{finding}, and no division in {span} comes back when they are resampled, so they "
            f"stay one cluster. Pass -k {steadiest} for the steadiest.{advice}"
        )
    which = (
        f"the finest of the divisions in {span} that come back when the rows are resampled"
        if basis == "slices"
        else f"the steadiest of the divisions in {span}, though it is not stable"
    )
    return f"{finding}. These {k} segments are slices of one cloud: {which}.{advice}"


def sources(segment: dict[str, Any]) -> str:
    """Name the segments of the coarser division that give this one a fifth of its rows or more."""
    shares = segment["sources"]
    givers = [str(c) for c, share in enumerate(shares) if share and 5 * share >= segment["share"]]
    return f", from {' and '.join(givers)}" if givers else ""


def weakest(level: dict[str, Any]) -> float:
    """Return the lowest stability among a division's clusters."""
    return float(min(cluster["stability"] for cluster in level["clusters"]))


def _lone_columns(grouped: dict[str, int]) -> str:
    if not grouped:
        return ""
    listed = ", ".join(f"{shorten(name)} ({n} groups)" for name, n in list(grouped.items())[:5])
    return (
        f" Taken alone, these hold groups: {listed}. "
        f"Pass --columns {shlex.quote(shorten(next(iter(grouped))))} to cluster on that column."
    )
