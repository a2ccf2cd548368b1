"""What stands around a number: signs, units, magnitudes, footnote flags and labels.

A cell's *shape* is the cell with 0 for its number: `$2.95B` has the shape `$0B`. A shape's *factor*
is what the number is multiplied by. Some shapes mean the same anywhere. Others, such as `0 b`, mean
what the rest of their column shows.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import product
from typing import Any

import numpy as np

from metaseed.tables.read.encoding import CODE_PAGES


def _misdecoded(signs: str) -> str:
    """A pattern for what these signs become when a file is read in the wrong encoding."""
    found = set()
    for sign, written, read in product(signs, ("utf-8", *CODE_PAGES), CODE_PAGES):
        with suppress(UnicodeError):
            found.add(unicodedata.normalize("NFKC", sign.encode(written).decode(read)).strip())
    return "|".join(re.escape(text) for text in sorted(found) if not text.isascii())


_CURRENCY = (
    r"(?:[A-Z]{0,2}\$|[€£¥₹₩₽₺₪₫฿₴₱₦元円원]|zł|Kč|Ft|lei|TL|RM|[kK]r|R[sp]|S?Fr|fr|[рР]уб|р|грн|лв|"
    "USD|EUR|GBP|JPY|CNY|RMB|CHF|CAD|AUD|NZD|INR|BRL|MXN|SEK|NOK|DKK|PLN|CZK|HUF|RUB|ZAR|HKD|SGD|"
    "AED|SAR|QAR|ILS|TRY|EGP|KES|NGN|GHS|KRW|TWD|THB|VND|IDR|MYR|PHP|PKR|BDT|ARS|CLP|COP|RON|UAH|"
    f"{_misdecoded('£€¥￥￦')})"
)
_MEASURE = (
    r"(?:%|°[CF]?|[mk]?g|t|lbs?|oz|[kcm]?m[23]?|mi|ft|in|m?[lL]|km/h|mph|m/s|m?s|sec|min|h|hrs?|"
    r"hours?|days?|weeks?|months?|years?|yrs?|[kM]?Wh?|[kKMGT]B|[kMG]?Hz|[hk]?Pa|bar|kcal|pcs)"
)
UNIT = f"(?:{_CURRENCY}|{_MEASURE})"
_SAME_UNIT = {"USD": "$", "US$": "$", "EUR": "€", "GBP": "£", "lb": "lbs", "hr": "hrs"} | {
    period: f"{period}s" for period in ("hour", "day", "week", "month", "year", "yr")
}
_MAGNITUDES = {
    word: factor
    for factor, words in {
        1e3: "k thousand tsd тыс",
        1e4: "万 萬 만",
        1e5: "lakh lakhs lac",
        1e6: "m mm mn mln mil mio million millions млн",
        1e7: "cr crore crores",
        1e8: "亿 億 억",
        1e9: "b bn bln bil mrd billion billions млрд",
        1e12: "t tn trn trillion",
    }.items()
    for word in words.split()
}
_OTHER_MEANINGS = {"m", "mm", "mil", "b", "t", "cr"}  # metres, a flag, tonnes, credit
# Signs in other words. Each set applies to a column that has exactly these on one side.
_DIRECTIONS: list[dict[str, int]] = [
    *({plus: 1, minus: -1} for plus, minus in ("NS", "EW", "▲▼", "↑↓", ("DR", "CR"), ("Dr", "Cr"))),
    *({plus: 1, "": 1, minus: -1} for plus, minus in ("▲▼", "↑↓", ("DR", "CR"), ("Dr", "Cr"))),
    *({"": 1, minus: -1} for minus in ("CR", "DR", "Dr", "▲", "△", "▼")),  # as in books of account
]
_MAX_GRADES = 21  # of a scale with labels, such as 0 to 20
_MAX_SHAPES = 200

_is_unit = re.compile(UNIT).fullmatch
is_currency = re.compile(_CURRENCY).fullmatch
# The letters that statistical offices use. Any other is a flag only beside unflagged numbers.
_is_official_flag = re.compile(r"[bcdefnprsu]{1,3}").fullmatch
_is_flag = re.compile(r"[a-z]|[bcdefnprsu]{2,3}").fullmatch
_is_degree = re.compile(
    r"(?i)\b(agree|(dis)?satisf\w+|(un)?likely|very|not at all|never|always|poor|good|low|high|"
    r"(un)?important|neutral|extremely|strongly|best|worst|sehr|très|muy)\b"
).search
# 4th, 12.jpg, 13-Jan and 12 Main Street: what follows these numbers is no unit.
_is_name = re.compile(r"0(?:th$|[-._@]\w|.*[A-Z][a-z]+ \w|.*\w [A-Z][a-z]+)").search
_FOOTNOTE = re.compile(r"[*†‡§]+|\[\w{1,4}\]|\((?:[a-zA-Z]|\d\d?)\)")
_SIGNS_BEFORE = re.compile(r"[-+(\[<>≤≥=~≈'\"`\s]")
_SIGNS_AFTER = re.compile(r"^[.,/]-|^[.,](?!\w)|[-+()\]'\"\s]")


@dataclass(frozen=True)
class Affix:
    """A shape in parts. `head` and `tail` are what is left without signs and footnote marks."""

    head: str
    tail: str
    sign: int
    is_bound: bool
    is_glued: bool  # the tail follows the number without a space


@lru_cache(maxsize=4096)
def affix_of(shape: str) -> Affix:
    """Take a shape apart."""
    before, _, after = shape.partition("0")
    after = _FOOTNOTE.sub("", after).rstrip()
    sides = _SIGNS_BEFORE.sub(" ", before), _SIGNS_AFTER.sub(" ", after)
    head, tail = (" ".join(side.split()).rstrip(".") for side in sides)
    # The dash of 500.- or 500/- only says "no cents", and that of "1 - Poor" joins a label.
    is_negative = re.search(r"-\S*$|^\W*-|^[^\w(]*\(|^\S*\s*\($", before) or re.search(
        rf"^-\s*(?:\W*|{UNIT})$|[^.,/]-$", after
    )
    is_bound = bool(re.search("[<>≤≥]", before) or "+" in after)
    return Affix(head, tail, -1 if is_negative else 1, is_bound, not after.startswith(" "))


@dataclass
class Affixes:
    """The factor of each shape that a column's sampled cells have, and the units among them."""

    factors: dict[str, float] = field(default_factory=dict)
    units: list[str] = field(default_factory=list)
    flagged: list[str] = field(default_factory=list)  # the shapes whose letters were passed over
    refused: set[str] = field(default_factory=set)  # the sampled shapes that are no numbers

    def factor(self, shape: str) -> float | None:
        """Return the factor of any shape, or None if such a cell is no number in this column."""
        if shape in self.factors:
            return self.factors[shape]
        if shape in self.refused:
            return None
        # A shape that the sample lacked may add a sign, a magnitude or a footnote, but no unit.
        affix = affix_of(shape)
        factor, tail = _magnitude(affix, affix.tail, are_magnitudes=False)
        unit, _, flag = tail.rpartition(" ")
        if _is_official_flag(flag) and _unit_of(affix.head, unit) == "".join(self.units):
            tail = unit
        return affix.sign * factor if _unit_of(affix.head, tail) in ("", *self.units) else None


def _unit_of(*sides: str) -> str:
    return " ".join(dict.fromkeys(_SAME_UNIT.get(side, side) for side in sides if side))


@lru_cache(maxsize=4096)
def is_number_anywhere(shape: str) -> bool:
    """Whether cells of this shape are numbers, whatever else their column holds."""
    affix = affix_of(shape)
    tail = _magnitude(affix, affix.tail, are_magnitudes=True)[1]
    return (
        _is_sign(affix.head)
        and not _is_name(shape)
        and any(_is_sign(rest) or _is_unit(rest) for rest in (tail, _unflagged(tail)))
    )


def learn_affixes(sizes: Mapping[str, np.ndarray]) -> Affixes:
    """Work out a column's affixes from the unsigned numbers of each of its shapes."""
    shapes = sorted(sizes, key=lambda shape: -len(sizes[shape]))[:_MAX_SHAPES]
    affixes = {shape: affix_of(shape) for shape in shapes}
    n_cells = sum(map(len, sizes.values()))
    found = Affixes(_labels(affixes, sizes))
    rest = _directions({s: affix for s, affix in affixes.items() if s not in found.factors})

    are_magnitudes = _are_magnitudes(rest, sizes)
    factors, tails = {}, {}
    for shape, affix in rest.items():
        factors[shape], tails[shape] = _magnitude(affix, affix.tail, are_magnitudes)
    flagged = _flagged(rest, tails)
    tails |= flagged
    counts = {shape: len(sizes[shape]) for shape in rest}
    usual_head = _shared({shape: affix.head for shape, affix in rest.items()}, counts, n_cells)
    usual_tail = _shared(tails, counts, n_cells)

    units = set()
    for shape, affix in rest.items():
        head, tail = affix.head, tails[shape]
        if tail and usual_tail.startswith(tail[:-1] or tail) and (sizes[shape] == 1).all():
            tail = usual_tail  # its singular
        head_fits = _is_sign(head) or (head == usual_head and _are_amounts(head, sizes[shape]))
        tail_fits = _is_sign(tail) or _is_unit(tail) or (tail == usual_tail and not _is_name(shape))
        if head_fits and tail_fits:
            found.factors[shape] = affix.sign * factors[shape]
            found.flagged += [shape] * (shape in flagged)
            # A stray symbol, as in "12?", is a remark and no second unit.
            both = (u for u in (head, tail) if u in (usual_head, usual_tail) or _is_unit(u))
            units.add(_unit_of(*both))
    found.refused = set(shapes) - found.factors.keys()
    # "$5" beside "$5/month" is one unit, told more or less fully.
    found.units = sorted(u for u in units if u and not any(u in x.split()[:-1] for x in units))
    return found


def _shared(texts: Mapping[str, str], counts: Mapping[str, int], n_cells: int) -> str:
    """The text that most cells have on one side of their number, or ""."""
    totals = Counter[str]()
    for shape, text in texts.items():
        totals[text] += counts[shape]
    return next((text for text, total in totals.items() if 2 * total > n_cells), "")


def _is_sign(text: str) -> bool:
    """Whether text is nothing, symbols alone, or a currency: no name of a thing starts so."""
    return bool(not re.search(r"[^\W_]|[#№:/\\]", text) or is_currency(text))


def _are_amounts(head: str, sizes: np.ndarray) -> bool:
    """After a word, whole numbers are names (C1042, Shop 4), and so are versions."""
    return bool((sizes % 1).any()) and head.lower() not in ("v", "ver", "version")


def _unflagged(tail: str) -> str:
    unit, _, last = tail.rpartition(" ")
    return unit if _is_flag(last) else tail


def _magnitude(affix: Affix, tail: str, are_magnitudes: bool) -> tuple[float, str]:
    """Split a tail into the factor of its first word, if that is a magnitude, and the rest."""
    match = re.match(r"([^\W\d]+?)\.?(?:\b|(?=[元円원]))\s*(.*)", tail)
    if not match or (factor := _MAGNITUDES.get(match[1].lower())) is None:
        return 1.0, tail
    word, rest = match.groups()
    is_sure = word.lower() not in _OTHER_MEANINGS and (affix.is_glued or word != "K")
    is_sure |= affix.is_glued and word == "M"
    is_money = bool(is_currency(affix.head) or is_currency(rest))
    if rest[:1] != "/" and (is_sure or are_magnitudes or (is_money and affix.is_glued)):
        return factor, rest
    return 1.0, tail


def _are_magnitudes(affixes: Mapping[str, Affix], sizes: Mapping[str, np.ndarray]) -> bool:
    """Whether letters such as m, B and t multiply their numbers."""
    factors = {shape: _magnitude(a, a.tail, True)[0] for shape, a in affixes.items()}
    scaled = [shape for shape in affixes if factors[shape] > 1]
    bare = [shape for shape, affix in affixes.items() if _is_sign(affix.tail)]
    others = set(affixes) - {*scaled, *bare}
    if not scaled or any(_is_flag(affixes[s].tail) or _is_unit(affixes[s].tail) for s in others):
        return False
    if len({factors[shape] for shape in scaled}) > 1:
        return {affixes[shape].tail for shape in scaled} != {"m", "mm"}
    if not bare:
        return bool(is_currency(affixes[scaled[0]].head))
    own, plain = (np.concatenate([sizes[s] for s in shapes]) for shapes in (scaled, bare))
    return is_nearer_scaled(own, factors[scaled[0]], plain)


def is_nearer_scaled(sizes: np.ndarray, factor: float, others: np.ndarray) -> bool:
    """Whether numbers are more of the size of the `others` when multiplied by `factor`."""
    own, usual = (np.log(np.median(x[x > 0])) if x.any() else 0.0 for x in (sizes, others))
    return bool(abs(own + np.log(factor) - usual) < abs(own - usual))


def _directions(affixes: dict[str, Affix]) -> dict[str, Affix]:
    """Turn north and south, or debit and credit, into the signs that they stand for."""
    for side in ("head", "tail"):
        words = {shape: getattr(affix, side).lstrip("° ") for shape, affix in affixes.items()}
        for signs in _DIRECTIONS:
            if signs.keys() == set(words.values()):
                blank: dict[str, Any] = {side: ""}
                return {
                    shape: replace(affix, sign=min(affix.sign, signs[words[shape]]), **blank)
                    for shape, affix in affixes.items()
                }
    return affixes


def _flagged(affixes: Mapping[str, Affix], tails: Mapping[str, str]) -> dict[str, str]:
    """Return the tail without its flag, for each shape that ends in a footnote's letter."""
    distinct = set(tails.values())
    if len(distinct) == 1 or all(_is_unit(tail) for tail in distinct - {""}):
        return {}
    found, seen = {}, {(affixes[shape].head, tail) for shape, tail in tails.items()}
    for shape, tail in tails.items():
        unit, _, last = tail.rpartition(" ")
        stands_bare = (affixes[shape].head, unit) in seen  # 60p beside £1.20 is pence
        is_capital = len(last) == 1 and last.isascii() and last.isupper()
        if (stands_bare and (is_capital or _is_flag(last))) or (
            all(map(_is_official_flag, distinct)) and not affixes[shape].is_glued
        ):
            found[shape] = unit
    return found


def _labels(affixes: Mapping[str, Affix], sizes: Mapping[str, np.ndarray]) -> dict[str, float]:
    """The shapes that name a grade of a scale, as "1 - Not at all" does: each has one number."""
    worded = [
        shape
        for shape, affix in affixes.items()
        if re.search(r"[^\W\d]{2}", affix.head + affix.tail) and not is_number_anywhere(shape)
        if len(sizes[shape]) > 1 or _is_degree(shape)
    ]
    if not worded or any(np.ptp(sizes[shape]) for shape in worded):
        return {}
    numbers = np.concatenate([affix.sign * sizes[shape] for shape, affix in affixes.items()])
    grades = np.unique(numbers)
    if len(grades) > min(_MAX_GRADES, len(numbers) / 2) or (grades % 1).any():
        return {}
    # Where every value has its word, they may be the codes of a category: 1 - North, 2 - South.
    if len(worded) == len(affixes) and not any(map(_is_degree, worded)):
        return {}
    return {shape: -1.0 if re.search(r"-0", shape) else 1.0 for shape in worded}
