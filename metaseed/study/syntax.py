"""The text form of optimizers and problems, such as `gfpa:pop_size=30` or `sphere:dim=[5,10]`."""

import ast
import math
import re
from itertools import product
from typing import Any, NamedTuple

_COLON = r":(?![\\/])"  # but not the one after a Windows drive letter
# These take names, in which brackets and dashes mean nothing.
_NAMES = ("as", "labels", "ignore", "columns", "add", "sheet")
_MOST_SWEPT = 1000  # more is a slip of the finger, and would take long even to list


class Spec(NamedTuple):
    """A name or path, the bare words after it, and its `key=value` parameters."""

    head: str
    words: list[str]
    parameters: dict[str, Any]


def split_list(text: str) -> list[str]:
    """Split at the commas that are outside brackets."""
    parts, depth = [""], 0
    for sign in text:
        depth += (sign in "([") - (sign in ")]")
        if sign == "," and depth <= 0:
            parts.append("")
        else:
            parts[-1] += sign
    return [part.strip() for part in parts if part.strip()]


def parse(text: str) -> Spec:
    """Read one item, in which nothing is swept."""
    head, *parts = (part.strip() for part in re.split(_COLON, text))
    spec = Spec(head, [], {})
    for part in filter(None, parts):
        key, equals, value = (piece.strip() for piece in part.partition("="))
        if equals:
            spec.parameters[key] = value if key in _NAMES else _value(value)
        else:
            spec.words.append(key)
    return spec


def expand(text: str) -> list[tuple[str, str]]:
    """Return an item for each value of `key=[a,b]` or `key=1-24`, with its short label or ""."""
    head, *parts = re.split(_COLON, text)
    short, choices = "", []
    for part in parts:
        key, _, value = (piece.strip() for piece in part.partition("="))
        if key == "as":
            short = value
        elif key not in _NAMES and (values := _swept(value, text)):
            choices.append([(f"{key}={each}", f" {each}") for each in values])
        else:
            choices.append([(part, "")])
    if math.prod(map(len, choices)) > _MOST_SWEPT:
        raise ValueError(f"{text!r} stands for more than {_MOST_SWEPT:,} items.")
    return [
        (":".join([head, *(c[0] for c in chosen)]), short and short + "".join(c[1] for c in chosen))
        for chosen in product(*choices)
    ]


def _swept(value: str, text: str) -> list[str]:
    if ends := re.fullmatch(r"(\d+)\s*(?:-|–|\.\.)\s*(\d+)", value):
        values = list(map(str, range(int(ends[1]), int(ends[2]) + 1)[: _MOST_SWEPT + 1]))
    elif re.fullmatch(r"[\d.]+\s*[-–]\s*[\d.]+", value):
        values = []  # a range of decimals has no step
    elif value.startswith("["):
        items = split_list(value[1:-1]) if value.endswith("]") else []
        values = [each for item in items for each in _swept(item, text) or [item]]
    else:
        return []
    if not values:
        raise ValueError(
            f"In {text!r}, write a sweep as [10,20,40] or as a rising range of whole numbers, 1-24."
        )
    return values


def _value(text: str) -> Any:
    try:
        return ast.literal_eval(text.title() if text.lower() in ("true", "false", "none") else text)
    except (ValueError, SyntaxError):
        return text
