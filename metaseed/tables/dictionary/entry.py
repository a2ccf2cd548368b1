"""One line of a data dictionary, and the text of its cells."""

import datetime
import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

INPUT, DESCRIBE, ID, WEIGHT, VALUE, SKIP = ROLES = (
    *("input", "describe", "id", "weight", "value", "skip"),
)
NUMBER, RATING, CATEGORY, BOXES, DATE, LATITUDE, LONGITUDE, VECTOR, TEXT = TYPES = (
    *("number", "rating", "category", "boxes", "date", "latitude", "longitude", "vector", "text"),
)
AGGREGATES = ("sum", "mean", "min", "max", "last", "sum-per-order", "none")
EDITABLE = ("role", "type", "label", "values", "missing", "min", "max", "aggregate")
FIELDS = ("column", *EDITABLE, "reason")
# A blank cell leaves the choice to the rules, so "there is no missing code" needs a word.
NO_CODES = "(none)"


@dataclass(frozen=True)
class Entry:
    """What is known of one column. A field that is empty is not declared.

    `values` maps each value, in order, to its label, which may be the value itself. `missing` holds
    codes as text. `min` and `max` bound the valid range, as numbers or ISO dates. `line` says where
    the entry was declared, for error messages.
    """

    column: str
    role: str = ""
    type: str = ""
    label: str = ""
    values: dict[str, str] = field(default_factory=dict)
    missing: tuple[str, ...] = ()
    min: str = ""
    max: str = ""
    aggregate: tuple[str, ...] = ()
    reason: str = ""
    line: str = field(default="", compare=False)

    def declared(self) -> dict[str, Any]:
        """Return the editable fields that are not blank."""
        fields = {name: getattr(self, name) for name in EDITABLE}
        return {name: value for name, value in fields.items() if value}

    def merged_onto(self, other: "Entry") -> "Entry":
        """Return `other` with the declared fields of this entry. A reason goes with its role."""
        reason = self.reason if self.role and self.role != other.role else other.reason
        return replace(other, **self.declared(), reason=reason, line=self.line or other.line)

    def error(self, problem: str) -> ValueError:
        """Return an error that names the column, and the line that declared it."""
        where = f"{self.line}: column" if self.line else "Column"
        return ValueError(f"{where} {self.column!r} {problem}{'.' * (problem[-1] != '?')}")

    @property
    def missing_numbers(self) -> list[float]:
        """The missing codes that are numbers."""
        return [number for number in map(as_number, self.missing) if number is not None]

    @property
    def bounds(self) -> tuple[float | None, float | None]:
        """`min` and `max` as numbers; a date is its days since 1970."""
        return as_bound(self.min), as_bound(self.max)

    def excludes(self, numbers: np.ndarray) -> np.ndarray:
        """Mark the numbers that are missing codes, or out of a range that is given in numbers."""
        low, high = np.array([as_number(self.min), as_number(self.max)], float)
        return np.isin(numbers, self.missing_numbers) | (numbers < low) | (numbers > high)


def overlay(*layers: Mapping[str, Entry]) -> dict[str, Entry]:
    """Merge dictionaries field by field; a later one wins."""
    merged: dict[str, Entry] = {}
    for layer in layers:
        for name, entry in layer.items():
            merged[name] = entry.merged_onto(merged[name]) if name in merged else entry
    return merged


def as_number(text: str) -> float | None:
    """Read a finite number with either decimal mark, or return None. 1,000 could be two numbers."""
    if re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", text):
        return None
    try:
        number = float(text.removesuffix("%").replace(",", ".").replace("−", "-"))
    except ValueError:
        return None
    return number / 100 ** text.endswith("%") if math.isfinite(number) else None


def as_bound(text: str) -> float | None:
    """Read a number, or an ISO date as days since 1970, or return None."""
    if not re.fullmatch(r"\d{4}-\d\d-\d\d", text):
        return as_number(text)
    try:
        return (datetime.date.fromisoformat(text) - datetime.date(1970, 1, 1)).days
    except ValueError:
        return None


def number_text(number: float) -> str:
    """Write a number in full, without a needless ".0"."""
    return repr(float(number)).removesuffix(".0")


def join_items(items: Iterable[tuple[str, ...]]) -> str:
    """Write items as `a|b`, or pairs as `1=a|2=b`. A backslash escapes either sign."""
    return "|".join("=".join(re.sub(r"[\\|=]", r"\\\g<0>", x) for x in item) for item in items)


def split_items(text: str) -> list[tuple[str, str]]:
    """Undo `join_items`. An item without `=` is paired with itself."""
    pairs = []
    for item in re.findall(r"(?:\\.|[^|])+", text, re.DOTALL):
        found = re.fullmatch(r"((?:\\.|[^=\\])*[^=\\<>]|(?:\\.|[^=\\])*\\.)=(.+)", item, re.DOTALL)
        sides = found.groups() if found else (item, item)
        value, label = (re.sub(r"\\([\\|=])", r"\1", side).strip() for side in sides)
        pairs += [(value, label or value)] * bool(value)
    return pairs
