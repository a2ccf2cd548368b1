"""What a reproduction finds, as plain data for a report to show."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from numpy.typing import ArrayLike

Cell = str | int | float | None
# Is told what is being worked on, and the share of it that is done.
Progress = Callable[[str, float], None]


class Table(NamedTuple):
    name: str  # of its file
    title: str
    note: str
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]


class Panel(NamedTuple):
    """One chart. Bars have names for their x."""

    title: str
    kind: Literal["lines", "points", "bars"]
    series: Mapping[str, tuple[ArrayLike, ArrayLike]]
    x_label: str = ""
    y_label: str = ""


class Plot(NamedTuple):
    name: str
    title: str
    panels: Sequence[Panel]


class Claim(NamedTuple):
    """A claim of the paper, judged by the figures of this run. None: the readings disagree."""

    text: str
    holds: bool | None
    evidence: str

    @classmethod
    def under(cls, readings: Mapping[str, "Claim"]) -> "Claim":
        """Join the verdicts on one claim under each reading of what the paper leaves open."""
        first, *others = readings.values()
        agreed = all(claim.holds == first.holds for claim in others)
        evidence = " ".join(
            f"{reading}{'' if agreed else f' ({claim.verdict})'}: {claim.evidence}"
            for reading, claim in readings.items()
        )
        return cls(first.text, first.holds if agreed else None, evidence)

    @property
    def verdict(self) -> str:
        return {True: "holds", False: "does not hold", None: "depends on the reading"}[self.holds]


def joined(readings: Mapping[str, Sequence[Claim]]) -> list[Claim]:
    """`Claim.under` for each of several claims, which every reading lists in the same order."""
    return [
        Claim.under(dict(zip(readings, claims, strict=True)))
        for claims in zip(*readings.values(), strict=True)
    ]


@dataclass
class Findings:
    title: str
    notices: list[str] = field(default_factory=list)
    claims: list[Claim] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    plots: list[Plot] = field(default_factory=list)
