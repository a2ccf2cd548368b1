"""Telling measurements from the numbers that only name something: ids, ranks, dates, areas."""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

from metaseed.tables.prepare.evidence import FIRST_SERIAL, Values

ROW_NUMBER, IDENTIFIER, POSTCODE = "row number", "identifier", "postcode"
CODE, LABEL, DATE = "code with leading zeros", "class label or code", "date"
FLAG, COUNTER, RANK, AREA = "two-valued code", "counter", "rank", "area code"


class Rule(NamedTuple):
    """A column has this `role` if its `subject` matches the name and its values pass the test.

    Unless `is_sure`, the values could be measurements too, so the user is warned.
    """

    role: str
    name: str
    test: Callable[[Values], object]
    is_sure: bool


def _last(words: str) -> str:
    """A name that ends in one of these words, or in one and then "number" or a digit."""
    return rf"(.* )?({words})( ({_NUMBER}|id))?( \d+)?"


def _only(words: str) -> str:
    return rf"(({_NUMBER}|id) )?({words})( ({_NUMBER}|id))?( \d+)?"


def _either_end(words: str) -> str:
    return rf"{_last(words)}|({words}) .*"


def _go_round(cycles: list[tuple[int, int]]) -> Callable[[Values], bool]:
    return lambda values: values.go_round(*cycles)


_NUMBER = "number|no|nr|nro|num|n[uú]m[eé]ro?|nummer|номер|#|code|cd|c[oó]d(igo)?|codice|kod|код"
_THING = (
    "customer|cust|client|account|member|user|order|invoice|ticket|patient|employee|student|"
    "respondent|participant|subject|product|item|store|transaction|kunde|konto"
)
_ID = rf"id|uuid|guid|sku|ean|upc|isbn|iban|ssn|({_THING})(id|no|num|number)|index level"
_KEY = rf"{_last(f'{_NUMBER}|key|ref|reference|serial')}|{_THING}|\w+(nr|nummer)|.*(号|编号|代码)"
_ROW = r"#|unnamed.*|level \d|index|idx|(row|line)( ?(n[or]|num|number|index|names?))?|no|seq|obs"
_RANK = "rank|ranking|rk|rnk|rang|platz|position|pos|place|排名"
_PHONE = "phone|tel|telephone|telefon|fax"
_POSTCODE = (
    r"zip ?code|zip|post(al)? ?code|postal|plz|postleitzahl|pin ?code|postnummer|cep|"
    r"\w*(邮编|邮政编码|郵便番号)"
)
_AREA = (
    "county|state|st|fips|statefp|countyfp|geoid|tract|region|district|country|province|"
    "prefecture|municipality|commune|borough|ward|precinct|zone|territory|city|area code|kreis"
)
_LABEL = "label|class|cluster|segment|category|type|code|group"
_UNIT = "target|store|branch|filiale|dept|department|channel|status|gender|sex|cost cent(er|re)"
_STAMP = r"date|datetime|timestamp|ts|dt|epoch|dob|datum|created|updated|since|\w*日期"
_EVENT = "joined|signup|born|birthday|opened|closed|hired|start|end"
_TIME = "time|day|month|period|last|seen|login"
_YEAR = r"year|yr|jahr|année|año|ano|fy|cohort|founded|since|joined|born|yob|\w*年份?"
_PERIOD = "month|monat|quarter|week|day|weekday|hour|period"
_CALENDAR = {  # the words for a part of a date, and the cycles that it runs through
    "month|mon|mo|mnth|monat|mois|mes|月份?": [(1, 12), (0, 11)],
    "quarter|qtr|quartal": [(1, 4)],
    "week|wk|kw|weekofyear|weeknum": [(1, 53), (0, 53)],
    "day|dom|doy|dayof(month|year)|tag|jour|d[ií]a|日": [(1, 31), (1, 366), (0, 6), (1, 7)],
    "weekday|dow|dayofweek": [(0, 6), (1, 7)],
    "hour|hr|stunde|heure|hora": [(0, 23), (1, 24)],
    "minute": [(0, 59)],
}
_ANY = ".*"
SURE, WARNED = True, False

# The first rule that fits decides. A column that fits none is a measurement.
RULES = [
    Rule(DATE, _ANY, Values.are_compact_dates, SURE),
    Rule(DATE, _last(f"{_STAMP}|at"), Values.are_epochs, SURE),
    Rule(DATE, _either_end(f"{_STAMP}|{_EVENT}|{_TIME}|on"), Values.are_epochs, WARNED),
    Rule(DATE, _either_end(f"{_STAMP}|{_TIME}"), lambda v: v.are_compact_dates(digits=6), SURE),
    Rule(DATE, _either_end(_STAMP), lambda v: v.within(FIRST_SERIAL, 60_000), WARNED),
    Rule(DATE, _last(f"{_EVENT}|at|on"), lambda v: v.within(20_000, 55_000), WARNED),
    Rule(DATE, _only(_YEAR), lambda v: v.whole_within(1800, 2100), SURE),
    Rule(DATE, _either_end(_YEAR), lambda v: v.whole_within(1800, 2100), WARNED),
    *(Rule(DATE, _only(part), _go_round(cycles), SURE) for part, cycles in _CALENDAR.items()),
    *(Rule(DATE, _last(part), _go_round(cycles), WARNED) for part, cycles in _CALENDAR.items()),
    Rule(DATE, _only(_PERIOD), lambda v: v.whole_within(0, 53), WARNED),
    Rule(POSTCODE, _last(_POSTCODE), lambda v: v.is_zero_padded or v.n_digits() >= 4, SURE),
    Rule(POSTCODE, _last(_POSTCODE), Values.are_natural, WARNED),
    Rule(IDENTIFIER, _either_end(_ID), Values.all_differ, SURE),
    Rule(IDENTIFIER, _either_end(_ID), Values.are_natural, WARNED),
    Rule(IDENTIFIER, _last(_PHONE), lambda v: v.whole_within(1e5, 1e15), WARNED),
    Rule(IDENTIFIER, _only("mobile|cell"), lambda v: v.whole_within(1e6, 1e15), WARNED),
    Rule(CODE, _ANY, lambda v: v.is_zero_padded and v.are_natural(), SURE),
    Rule(RANK, _last(_RANK), lambda v: v.are_ranks() or v.count_rows(), SURE),
    Rule(ROW_NUMBER, _ANY, lambda v: v.low <= 1 and v.number_rows(), SURE),
    Rule(IDENTIFIER, _ANY, Values.number_rows, SURE),
    Rule(COUNTER, _ANY, Values.count_rows, SURE),
    Rule(RANK, _ANY, Values.are_ranks, SURE),
    Rule(ROW_NUMBER, _ROW, Values.all_differ, WARNED),
    Rule(RANK, _only(_RANK), lambda v: v.whole_within(1, 1e9), WARNED),
    Rule(RANK, _either_end(_RANK), Values.are_drawn_evenly, WARNED),
    Rule(AREA, _only(_AREA), lambda v: v.n_digits() >= 4 or v.are_drawn_evenly(), WARNED),
    Rule(AREA, _last(_AREA), Values.are_jagged, WARNED),
    Rule(LABEL, _only(f"{_LABEL}|{_UNIT}"), Values.repeat, WARNED),
    Rule(IDENTIFIER, _KEY, Values.are_keys, WARNED),
    Rule(LABEL, _last(_LABEL), Values.are_jagged, WARNED),
    Rule(COUNTER, _last(_NUMBER), Values.are_drawn_evenly, WARNED),
    # At the start of a name, such a word may also count things: "No. employees".
    Rule(IDENTIFIER, f"({_NUMBER}) .*", lambda v: v.all_differ() and v.n_digits() >= 5, WARNED),
    Rule(IDENTIFIER, f"({_NUMBER}) .*", lambda v: v.are_keys() and v.are_drawn_evenly(), WARNED),
    Rule(IDENTIFIER, _ANY, Values.are_serials, WARNED),
    Rule(LABEL, _ANY, lambda v: not v.has_name and v.ends_fractions and v.are_classes(), WARNED),
    # Standardised, a yes or no written as 1 or 0 would split every group in two.
    Rule(FLAG, _ANY, lambda v: v.has_name and v.are_ticks(), SURE),
]
_NAMES = [re.compile(rule.name).fullmatch for rule in RULES]
# What follows such a word only qualifies the subject: "Hours per year" are hours.
_QUALIFIER = re.compile(r" (per|of|since|by|in|for|to|from|at|on|with|pro|par|por|last|this) .*")
_COUNT_OF = re.compile(rf"({_NUMBER}) of ")


def subject(name: str) -> str:
    """Return the words that say what a column holds: in lower case, without what qualifies them."""
    name = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Za-z])(?=\d)", " ", name).lower()
    name = re.sub(r"\bn\.? ?[°º]|№", " no ", re.sub(r"(?<=\S) *[(\[].*?[)\]]", " ", name))
    words = " ".join(re.findall(r"[^\W_]+|#", name.replace("/", " per ")))
    return "count" if _COUNT_OF.match(words) else _QUALIFIER.sub("", words)


def find_role(name: str, values: Values) -> Rule | None:
    """Return the rule by which a column of numbers is no measurement, if there is one."""
    if values.are_plainly_measured():
        return None
    rules = _rules_for(re.sub(r"\d+", "0", name))  # a wide table's names differ only in digits
    return next((rule for rule in rules if rule.test(values)), None)


@lru_cache(maxsize=256)
def _rules_for(name: str) -> list[Rule]:
    words = subject(name)
    return [rule for rule, matches in zip(RULES, _NAMES, strict=True) if matches(words)]


def names_a_key(name: str) -> bool:
    """Whether the name is that of an id, a phone number or a postcode."""
    pattern = f"{_either_end(_ID)}|{_KEY}|{_last(f'{_PHONE}|mobile|{_POSTCODE}')}"
    return bool(re.fullmatch(pattern, subject(name)))
