"""Numbers as people type them: decimal commas, grouped thousands, and whatever surrounds them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from metaseed.tables.read.affixes import (
    UNIT,
    Affixes,
    affix_of,
    is_nearer_scaled,
    is_number_anywhere,
    learn_affixes,
)
from metaseed.tables.read.cells import MISSING, stacked, tidy, tidy_cell, unstacked

# The patterns are written in the syntax that Python and polars share.
_DIGITS = (
    r"(?:[0-9]{1,3}(?:[ '][0-9]{3})+(?:[.,][0-9]*)?"
    r"|[0-9]{1,3}(?:,[0-9]{2,3})*,[0-9]{3}(?:\.[0-9]*)?"  # pairs of digits, too, as in India
    r"|[0-9]{1,3}(?:\.[0-9]{3})+(?:,[0-9]*)?"
    r"|[0-9]+(?:[.,][0-9]*)?|[.,][0-9]+)"
)
_EXPONENT = r"(?:[eE][-+]?[0-9]+)?"
# A spreadsheet takes these for numbers, though they may start with a sign.
AMOUNT = (
    rf"^[-+(]? ?(?:{UNIT}\.? *[-+(]?)?{_DIGITS}{_EXPONENT}(?:[kKMBT]|bn)?"
    rf"(?:[-)]|/-)? ?(?:{UNIT}\.?)?[-)]?$"
)
# Further digits belong to a unit (m2, l/100km) or a footnote; else the cell is no one number.
_TAIL = r"(?:[^0-9]|[a-z][23]\b|(?:/|per )10+|\[[0-9]+\]| \([0-9][0-9]?\))"
_ONE_NUMBER = rf"^[^0-9]{{0,60}}{_DIGITS}{_EXPONENT}{_TAIL}*$"
_BODY = rf"[.,]?[0-9](?:[0-9., ']*[0-9])?{_EXPONENT}"
_EITHER_MARK = r"^[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}$"
_DECIMAL_COMMA = r"^[^,]*,[^.,]*$|\..*\."
_INVISIBLE = r"[\u00ad\u061c\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufe00-\ufe0f\ufeff]"
_RAISED = r"([0-9%] ?)[⁽]?[⁰¹²³⁴-⁹ᵃ-ᶻ]+⁾?"  # a footnote, which `tidy` would add to the digits
_REWRITES = {
    r"([^\W0-9]|/)\.([0-9])": "${1}. ${2}",  # the full stop of Rs.500 is no decimal point
    rf"^(?:({UNIT}) *-+|-+ *({UNIT}))$": "${1}0${2}",  # zero, as Excel shows it: $ -
}
# Arabic, Persian, Devanagari and Bengali digits, and the Arabic marks.
_OTHER_DIGITS = {chr(zero + i): str(i) for zero in (0x660, 0x6F0, 0x966, 0x9E6) for i in range(10)}
_OTHER_DIGITS |= {"٫": ".", "٬": ","}

_is_plain = re.compile(r"-?[0-9]+(?:[.,][0-9]+)?").fullmatch
_is_one_number = re.compile(_ONE_NUMBER).match
_is_vector = re.compile(r"\s*[\[{][-+\d\s.,;eE]*\d[\s.]*[\]}]\s*").fullmatch
_TO_ASCII_DIGITS = str.maketrans(_OTHER_DIGITS)


@dataclass
class Notation:
    """How the numbers of one column of text are written, as far as its sampled cells show."""

    mark: str = "."  # decides only the cells that could be read both ways, such as 1,234
    affixes: Affixes = field(default_factory=Affixes)
    proven_mark: str | None = None
    either_way: str = ""  # such a cell
    is_grouped: bool = False  # its mark seems to group thousands
    is_zero_padded: bool = False
    caps: set[float] = field(default_factory=set)  # the numbers of cells such as 5000+
    examples: dict[str, tuple[str, int]] = field(default_factory=dict)  # by shape: cell, count

    def bounds(self) -> list[tuple[str, int]]:
        """Return a cell and the count for each shape of capped number, such as 5000+ or <5."""
        read = self.affixes.factors
        return [seen for s, seen in self.examples.items() if s in read and affix_of(s).is_bound]


def cell_shape(cell: str) -> str | None:
    """Return one cell with 0 for its number, or None if it does not hold one number."""
    if _is_plain(cell):
        return "0"
    if not cell.isascii():
        cell = re.sub(_RAISED, r"\1", re.sub(_INVISIBLE, "", cell)).translate(_TO_ASCII_DIGITS)
    text = tidy_cell(cell)
    return re.sub(_BODY, "0", text, count=1) if _is_one_number(text) else None


def cell_kind(cell: str) -> str:
    """Say whether one cell, taken alone, is a "number" (or a vector), "missing" or "text"."""
    shape = cell_shape(cell)
    if shape == "0" or (is_number_anywhere(shape) if shape else _is_vector(cell)):
        return "number"
    return "missing" if tidy_cell(cell).lower() in MISSING else "text"


def parse_numbers(columns: Sequence[pl.Series], notations: Mapping[str, Notation]) -> np.ndarray:
    """Read each cell as a float, or NaN. 15% is 0.15, 1.2k is 1200, and 5000+ is 5000."""
    values = np.full((len(columns[0]) if columns else 0, len(columns)), np.nan, order="F")
    texts: dict[str, list[int]] = {".": [], ",": []}
    for j, cells in enumerate(columns):
        dtype = cells.dtype
        if dtype == pl.String:
            texts[notations[cells.name].mark].append(j)
        elif dtype.is_float() or dtype.is_integer():
            values[:, j] = cells.to_numpy()
        elif dtype.is_numeric() or dtype == pl.Boolean:
            values[:, j] = cells.cast(pl.Float64).to_numpy()
    for mark, at in texts.items():
        if at:
            affixes = [notations[columns[j].name].affixes for j in at]
            numbers = _parse_stack(stacked([columns[j] for j in at]), mark, affixes)
            values[:, at] = unstacked(numbers, len(at))
    return values


def _parse_stack(cells: pl.Series, mark: str, affixes: Sequence[Affixes]) -> np.ndarray:
    typed = cells
    if mark == ",":  # a point is made unreadable here, and is read with the cells that have affixes
        cells = cells.str.replace_many([",", "."], [".", "_"])
    plain = cells.cast(pl.Float64, strict=False)
    if plain.null_count() == typed.null_count():
        return plain.to_numpy()
    parts = _split_affixes(typed, plain, len(affixes))
    shapes = parts.select("column", "shape").unique()
    factors = [affixes[column].factor(shape) for column, shape in shapes.iter_rows()]
    parts = parts.join(
        shapes.with_columns(factor=pl.Series(factors, dtype=pl.Float64)), on=["column", "shape"]
    )
    divisor = pl.when(pl.col("shape").str.contains("%", literal=True)).then(100.0).otherwise(1.0)
    values = plain.to_numpy(writable=True)
    affixed = parts.select(_magnitude(mark) * pl.col("factor") / divisor).to_series()
    values[parts["at"].to_numpy()] = affixed.to_numpy()
    return values


def _split_affixes(cells: pl.Series, plain: pl.Series, n_columns: int) -> pl.DataFrame:
    """For the stacked cells that hold one number but not a `plain` one: its digits and shape."""
    at = (plain.is_null() & cells.is_not_null()).arg_true()
    at = at.filter(cells.gather(at).str.contains(r"\d|-\W*$|^\s*-"))  # or an accountant's zero
    typed = texts = cells.gather(at)
    if texts.str.contains(r"[^\x00-\x7f]").any():
        texts = texts.str.replace_all(_INVISIBLE, "").str.replace_many(_OTHER_DIGITS)
        texts = texts.str.replace(_RAISED, "${1}")
    texts = tidy(texts)
    for pattern, replacement in _REWRITES.items():
        if texts.str.contains(pattern).any():
            texts = texts.str.replace(pattern, replacement)
    text = pl.col("text")
    return (
        pl.DataFrame({"at": at, "typed": typed, "text": texts})
        .filter(text.str.contains(_ONE_NUMBER))
        .select(
            "at",
            "typed",
            column=pl.col("at") // max(1, len(cells) // n_columns),
            body=text.str.extract(_BODY, 0).str.replace_many([" ", "'"], [""]),
            shape=text.str.replace(_BODY, "0"),
        )
    )


def _magnitude(mark: str) -> pl.Expr:
    body = pl.col("body")
    comma_is_decimal = (
        pl.when(body.str.contains(_EITHER_MARK))
        .then(mark == ",")
        .otherwise(body.str.contains(_DECIMAL_COMMA))
    )
    return (
        pl.when(comma_is_decimal)
        .then(body.str.replace_many([".", ","], ["", "."]))
        .otherwise(body.str.replace_all(",", "", literal=True))
        .cast(pl.Float64, strict=False)
    )


def learn_notations(columns: Sequence[pl.Series]) -> dict[str, Notation]:
    """Return what the cells of each column of text show. Their `mark` is left to the caller."""
    notations = [Notation() for _ in columns]
    if not columns:
        return {}
    cells = stacked(columns)
    plain = cells.cast(pl.Float64, strict=False)
    parts = _split_affixes(cells, plain, len(columns)).with_columns(size=_magnitude("."))
    is_read = _learn_affixes(parts, unstacked(plain, len(columns)), notations)
    read = parts.filter(is_read)
    bodies = cells.clone().scatter(plain.is_null().arg_true(), None)
    bodies.scatter(read["at"], read["body"])

    def having(pattern: str) -> np.ndarray:
        return unstacked(bodies.str.contains(pattern).fill_null(False), len(columns))

    either = having(_EITHER_MARK)
    n_decisive = (having("[.,]") & ~either).sum(axis=0)
    n_commas = (having(_DECIMAL_COMMA) & ~either).sum(axis=0)
    n_others = (having("") & ~either).sum(axis=0)
    n_padded = having("^0[0-9]{2,}$").sum(axis=0)
    n_either, first_either = either.sum(axis=0), either.argmax(axis=0).tolist()
    for j, notation in enumerate(notations):
        notation.is_zero_padded = bool(n_padded[j])
        if n_decisive[j]:
            notation.proven_mark = "," if 2 * n_commas[j] > n_decisive[j] else "."
        elif n_either[j]:
            # Among whole numbers the mark more likely groups thousands; in every cell, decimals.
            notation.either_way = columns[j][first_either[j]].strip()
            notation.is_grouped = bool(n_others[j]) or notation.either_way[0] in "$£"
    return {cells.name: notation for cells, notation in zip(columns, notations, strict=True)}


def _learn_affixes(parts: pl.DataFrame, plain: np.ndarray, notations: list[Notation]) -> np.ndarray:
    """Give each notation its affixes, and mark the `parts` that these make numbers."""
    sizes, typed = parts["size"].to_numpy(), parts["typed"]
    rows: dict[int, dict[str, np.ndarray]] = {}
    groups = parts.with_row_index().group_by("column", "shape", maintain_order=True).agg("index")
    for column, shape, members in groups.iter_rows():
        rows.setdefault(column, {})[shape] = np.array(members)
    is_read = np.zeros(len(sizes), bool)
    for column, by_shape in rows.items():
        own = {shape: sizes[members] for shape, members in by_shape.items()}
        bare = np.concatenate([own.pop("0", []), np.abs(plain[:, column])])
        if len(bare := bare[np.isfinite(bare)]):
            own["0"] = bare
        affixes = notations[column].affixes = learn_affixes(own)
        if affixes.units == ["%"] and len(bare):
            _match_percentages(affixes, own)
        for shape in by_shape.keys() & affixes.factors.keys():
            is_read[by_shape[shape]] = True
            example = typed[int(by_shape[shape][0])].strip()
            notations[column].examples[shape] = example, len(by_shape[shape])
            if affix_of(shape).is_bound:
                notations[column].caps.update(affixes.factors[shape] * np.unique(own[shape]))
    return is_read


def _match_percentages(affixes: Affixes, sizes: Mapping[str, np.ndarray]) -> None:
    """Beside 0.2, 15% is 0.15; beside 20, whose sign was left off, it is 15."""
    shapes = [shape for shape in affixes.factors if "%" in shape]
    if not is_nearer_scaled(np.concatenate([sizes[s] for s in shapes]), 0.01, sizes["0"]):
        affixes.factors |= {shape: 100 * affixes.factors[shape] for shape in shapes}
        affixes.units = []
