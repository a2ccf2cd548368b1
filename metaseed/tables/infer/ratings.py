"""Likert-type scales in words, such as "Disagree", "Agree" and "Strongly agree".

An answer is a stem, perhaps negated, and a word of degree. Answers with one stem are ordered by
sign times degree and numbered from 1, as the survey's own coded export would number them.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import polars as pl

from metaseed.tables.prepare.columns import BLANK, level_keys
from metaseed.tables.read.cells import is_missing

LEAST_QUESTIONS = 3  # on one scale; fewer are no questionnaire
LEAST_GRADES = 3  # two are a yes and a no
_MOST_UNKNOWN = 0.02  # of the answers; more would be a grade that is not understood
_NO_ANSWER = (
    r"^(i )?(don'?t know|do not know|dk|not sure|unsure|can'?t say|no (opinion|answer|response)|"
    r"not applicable|does not apply|(prefer|rather) not .*|refused|skipped|wei(ß|ss) (ich )?nicht|"
    r".*\(n/?a\)|unfamiliar|never heard of .*|no experience|not answered|"
    r"keine angabe|(je )?ne sai[st] pas|nsp|sans (avis|opinion)|no (lo )?s[eé]|no sabe|ns/nc)"
    r"( ?/.*)?$"
)

# Only the order of these numbers matters.
_MILD, _PLAIN, _STRONG, _UTMOST = 2, 5, 6, 8
_DEGREES = {  # the first that is found counts
    "not at all|überhaupt nicht|gar nicht|pas du tout|nada": -_UTMOST,
    "not (very|so|too|that|really)|nicht (sehr|so)|weniger|pas (très|vraiment)|no muy": -_MILD,
    "slightly|(?<!quite )a (little|bit)|mildly|un peu|un poco": 1,
    "wenig|peu|poco": -_MILD,
    "somewhat|partly|partially|tend to|rather|probably|eher|etwas|plutôt|algo|más bien": _MILD,
    "moderately|mäßig|moyennement|moderadamente": 3,
    "fairly|quite( a bit)?|mostly|ziemlich|assez|bastante": 4,
    "very( much)?|strongly|much|a lot|highly|sehr|très|muy": _STRONG,
    "extremely|completely|totally|entirely|fully|definitely|voll( und ganz)?|völlig|äußerst|"
    "tout à fait|extrêmement|totalmente|completamente|extremadamente": _UTMOST,
}
_WORDS = {  # for each stem, the words that carry a sign and a degree of their own
    "": {
        "neutral|neutre|undecided|(neither|weder|ni)( .*)?|teils.*|unentschieden|indiferente|"
        "average|fair|ok(ay)?|medium|moderate|(about )?the same|mittel|moyen(ne)?|regular|"
        "sometimes|manchmal|parfois|a veces": 0,
        "never|none|nie(mals)?|jamais|nunca": -9,
    },
    "often": {
        "almost never|hardly ever|casi nunca": -7,
        "rarely|seldom|selten|rarement|rara vez|raramente": -_PLAIN,
        "occasionally|gelegentlich": -1,
        "about half the time": 1,
        "often|frequently|oft|häufig|souvent|a menudo|frecuentemente": _PLAIN,
        "usually|most of the time|almost always|meistens|casi siempre": 7,
        "always|immer|toujours|siempre": 9,
    },
    "daily": {"yearly|annually": 1, "quarterly": 2, "monthly": 3, "weekly": 4, "daily": 5},
    "good": {
        "terrible|awful": -_UTMOST,
        "poor|bad|schlecht|mauvais|mal[oa]": -_PLAIN,
        "below average": -_MILD,
        "above average": _MILD,
        "good|gut|bon|buen[oa]": _PLAIN,
        "excellent|ausgezeichnet|excelente": _UTMOST,
    },
    "high": {"low|niedrig|gering|faible|baj[oa]": -_PLAIN, "high|hoch|élevée?|alt[oa]": _PLAIN},
    "easy": {"difficult|hard": -_PLAIN},
    "better": {"worse": -_PLAIN},
    "support": {"oppose": -_PLAIN},
    "true": {"false": -_PLAIN},
    "d'accord": {"désaccord": -_PLAIN},
}
_AMOUNTS = ("", "high")  # the stems beside which "None" is a grade, and no missing cell
_NEGATION = re.compile(r"\b(not|nicht|pas|no)\b")
_FILLER = re.compile(r"\b(i|ich|en|de)\b|[.,!]")
_OPPOSITE = re.compile(r"^(dis|des|un|in|im)")


class _Answer(NamedTuple):
    stem: str
    strength: int


def is_no_answer(cells: pl.Series) -> pl.Series:
    """Mark the cells that are missing, or say such things as "Don't know"."""
    return is_missing(cells) | level_keys(cells).str.contains(_NO_ANSWER).fill_null(True)


def is_nonresponse(answers: Sequence[str]) -> pl.Series:
    """Mark answers such as "Don't know". "None" and an unticked box are real answers."""
    cells = pl.Series(answers, dtype=pl.String)
    return is_no_answer(cells) & ~level_keys(cells).is_in(["none", BLANK])


def find_ratings(
    columns: Mapping[str, pl.DataFrame],
) -> dict[str, tuple[dict[str, int], list[str]]]:
    """Return each answer's number and the nonresponses, for those columns that hold ratings.

    A column is given as the `key`, spelling (`typed`) and `count` of each value. It takes the
    fullest scale of any column that has all its answers, so like questions are typed together.
    """
    answers, nonresponses, spellings = {}, {}, dict[str, str]()
    for name, counts in columns.items():
        is_answer = ~is_nonresponse(counts["key"].to_list())
        answers[name] = dict(counts.filter(is_answer).select("key", "count").iter_rows())
        nonresponses[name] = counts["typed"].filter(~is_answer).to_list()
        spellings |= dict(counts.select("key", "typed").iter_rows())
    own_scales = {name: _scale(counts) or {} for name, counts in answers.items()}
    # Each scale, with the few other words that stand beside it.
    scales = {tuple(scale): (scale, {*answers[x]}) for x, scale in own_scales.items() if scale}
    fullest = [scales[keys] for keys in sorted(scales, key=lambda keys: (-len(keys), keys))]
    ratings = {}
    for name in answers:
        own = {*(own_scales[name] or answers[name])}
        fitting = (scale for scale, known in fullest if own <= known and len(own & {*scale}) > 1)
        if scale := next(fitting, None):
            ratings[name] = {spellings[key]: n for key, n in scale.items()}, nonresponses[name]
    return ratings


def are_ordered(labels: Sequence[str]) -> bool:
    """Whether these answers are the grades of a scale."""
    return _scale({label.lower(): 1 for label in labels}) is not None


def _scale(counts: Mapping[str, int]) -> dict[str, int] | None:
    """Number the answers in their order, if they have one."""
    numbers = {key: int(key) for key in counts if re.fullmatch(r"[0-9]{1,2}", key)}
    answers = {key: _parse(key) for key in counts if key not in numbers}
    stems = {answer.stem for answer in answers.values()}
    for key, (stem, strength) in answers.items():
        # Only beside its opposite: "important" does not negate "portant".
        if (opposite := _OPPOSITE.sub("", stem)) != stem and opposite in stems:
            answers[key] = _Answer(opposite, -strength)

    def cells_with(stem: str) -> int:
        return sum(counts[key] for key, answer in answers.items() if answer.stem == stem)

    usual = max(sorted(stems - {""}), key=cells_with, default="")
    strengths = {key: a.strength for key, a in answers.items() if a.stem in ("", usual)}
    n_unknown = sum(counts[key] for key in answers.keys() - strengths.keys())
    if usual not in _AMOUNTS:
        strengths.pop("none", None)
    if n_unknown > _MOST_UNKNOWN * sum(counts.values()):
        return None
    if len(set(strengths.values())) < len(strengths):
        return None
    words = sorted(strengths, key=strengths.__getitem__)
    if numbers:
        return _with_worded_ends(numbers, words, strengths.values())
    return {key: i for i, key in enumerate(words, 1)} if len(words) >= LEAST_GRADES else None


def _with_worded_ends(
    numbers: dict[str, int], words: list[str], strengths: Collection[int]
) -> dict[str, int] | None:
    """As in "Not at all", 2, 3, 4, "Very much"; the middle may have a word too."""
    if len(words) < 2 or not min(strengths) < 0 < max(strengths):
        return None
    low, high = min(numbers.values()) - 1, max(numbers.values()) + 1
    free = sorted({*range(low, high + 1)} - {*numbers.values()})
    if len(free) != len(words):
        return None
    grades = numbers | dict(zip(words, free, strict=True))
    return dict(sorted(grades.items(), key=lambda item: item[1]))


@lru_cache(maxsize=4096)
def _parse(key: str) -> _Answer:
    if whole := _look_up(key):
        return whole
    degree = None
    for pattern, value in _DEGREES.items():
        key, n_found = re.subn(rf"\b({pattern})\b", " ", key)
        if n_found:
            degree = value
            break
    key, n_negations = _NEGATION.subn(" ", _FILLER.sub(" ", key))
    stem = " ".join(key.split())
    known = _look_up(stem)
    stem, strength = known if known and known.strength else (stem, _PLAIN)
    if degree is not None:
        strength = degree if strength > 0 else -degree
    return _Answer(stem, strength * (-1) ** n_negations)


def _look_up(text: str) -> _Answer | None:
    for stem, words in _WORDS.items():
        for pattern, strength in words.items():
            if re.fullmatch(pattern, text):
                return _Answer(stem, strength)
    return None
