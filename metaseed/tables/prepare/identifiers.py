"""Telling measurements from the numbers that only name something: ids, postcodes, dates, labels."""

import re

import numpy as np
import polars as pl

ROW_NUMBER, IDENTIFIER, POSTCODE = "row number", "identifier", "postcode"
CODE, LABEL, DATE = "code with leading zeros", "class label or code", "date"
FLAG = "two-valued code"

# Matched against the name in lower case, with single spaces between its words.
_ROW_NAME = re.compile(r"#|unnamed.*|level \d|index|idx|(row|line)( ?(n[or]|num|number|index))?|no")
_ID_NAME = re.compile(
    r"(.* )?(id|uuid|guid|sku|ean|upc|isbn|iban|ssn)( \d+)?|id .*|.*(编号|代码)|"
    r"index level \d+"  # pandas' index, in Parquet
)
_NUMBER_WORD = r"no|nr|nro|num|n[uú]m[eé]ro?|nummer|номер|code|c[oó]d(igo)?|codice|kod|код"
# At the start of a name, such a word may also count things: "No. employees".
_NUMBER_OF_NAME = re.compile(rf"({_NUMBER_WORD}|#) (?!of ).*")
_MAYBE_ID_NAME = re.compile(
    rf"(.* )?({_NUMBER_WORD}|number|key|ref|reference|serial|phone|tel|telephone|mobile|fax)|.*#|"
    r"(?!.*(paid|bid|acid|valid|fluid|liquid|solid|lipid|grid)$).*(id|nr|nummer|号)|"
    r"customer|client|account|member|user|order|invoice|ticket|patient|employee|kunde|konto"
)
_PHONE_NAME = re.compile(
    r"(.* )?(phone|tel|telephone|telefon|mobile|cell|fax)( (no|number))?( \d)?"
)
_POSTCODE_NAME = re.compile(
    r"(.* )?(zip ?(code|5)?|post(al)? ?code|postal|plz|postleitzahl|pin ?code|postnummer|cep)"
    r"( \d+)?|.*(邮编|邮政编码|郵便番号)"
)
_LABEL_NAME = re.compile(
    r"(.* )?(label|class|cluster|segment|category|type|code|group)|target|store|branch|filiale|"
    r"region|district|country|state|dept|department|channel|status|gender|sex|cost cent(er|re)"
)
_CALENDAR_NAME = re.compile(r"month|monat|quarter|week|weekday|day of (week|month)|period")
_DATE_NAME = re.compile(
    r"\b(date|datetime|timestamp|ts|epoch|dob|datum|created|updated|since)\b|日期"
)
_EVENT_NAME = re.compile(r"(.* )?(joined|signup|born|birthday|opened|closed|hired|start|end|at|on)")
_TIME_NAME = re.compile(r"\b(time|at|on|day|signup|joined|last|month|period)\b")
_YEAR_NAME = re.compile(r"\b(year|yr|jahr|fy|cohort|founded|since|joined|born|yob)\b|年")
# Measurements repeat by chance; this many expected repeats, and none seen, rule that out.
_EXPECTED_REPEATS = 10


def why_no_measurement(cells: pl.Series, numbers: np.ndarray) -> str | None:
    """Say what a column of numbers is, if not a measurement. `numbers` are its finite values."""
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", cells.name).lower()
    name = " ".join(re.findall(r"[^\W_]+|#", re.sub(r"\bn\.? ?[°º]|№", " no ", name)))
    is_whole = bool((numbers == np.rint(numbers)).all())
    if _is_date(name, numbers, is_whole):
        return DATE
    if not is_whole or numbers.min() < 0:
        return None
    n_rows, n_distinct = len(numbers), len(np.unique(numbers))
    span, all_differ = numbers.max() - numbers.min() + 1, n_distinct == n_rows
    digits = {len(str(int(end))) for end in (numbers.min(), numbers.max())}
    same_length = min(digits) if len(digits) == 1 else 0

    if _POSTCODE_NAME.fullmatch(name):
        return POSTCODE
    if _ID_NAME.fullmatch(name) or (_PHONE_NAME.fullmatch(name) and np.median(numbers) > 1e6):
        return IDENTIFIER
    if _ROW_NAME.fullmatch(name) and all_differ:
        return ROW_NUMBER
    if cells.dtype == pl.String and cells.str.contains(r"^\s*0\d{2,}\s*$").any():
        return CODE
    may_be_id = _MAYBE_ID_NAME.fullmatch(name) or (
        _NUMBER_OF_NAME.fullmatch(name)
        and ((all_differ and same_length >= 5) or is_evenly_spread(numbers))
    )
    if may_be_id and (n_distinct > 0.9 * n_rows or same_length >= 4):
        return IDENTIFIER
    if _LABEL_NAME.fullmatch(name) and n_distinct <= max(2, n_rows / 2):
        return LABEL
    counts_up = n_rows >= 5 and bool((np.diff(numbers) == 1).all())
    if all_differ and (counts_up or n_rows**2 / (2 * span) > _EXPECTED_REPEATS):
        return ROW_NUMBER if numbers.min() <= 1 else IDENTIFIER
    if all_differ and same_length >= 9 and n_rows >= 10 and (numbers % 10).any():
        return IDENTIFIER
    return None


def resembles_id(numbers: np.ndarray) -> bool:
    """Whether the numbers are whole, all different and evenly spread, whatever their name."""
    is_whole = (numbers == np.rint(numbers)).all() and numbers.min() >= 0
    return bool(is_whole and len(np.unique(numbers)) == len(numbers) and is_evenly_spread(numbers))


def is_evenly_spread(numbers: np.ndarray) -> bool:
    """Kolmogorov's test at 1%; on few rows a bell would pass it, but for its narrow middle."""
    if (n := len(numbers)) < 20:
        return False
    places = (np.sort(numbers) - numbers.min()) / np.ptp(numbers)
    gap = np.abs(places - np.linspace(0, 1, n)).max()
    return bool(gap < 1.63 / np.sqrt(n) and places[3 * n // 4] - places[n // 4] > 1 / 3)


def is_flag(numbers: np.ndarray) -> bool:
    """Whether a column holds only 0 and 1, or 1 and 2, and more often than chance would have it."""
    return len(numbers) >= 20 and set(np.unique(numbers).tolist()) in ({0, 1}, {1, 2})


def is_compact_date(numbers: np.ndarray) -> bool:
    """Whether all numbers read as dates like 20240131."""
    year, month, day = numbers // 10_000, numbers // 100 % 100, numbers % 100
    in_calendar = (month >= 1) & (month <= 12) & (day >= 1) & (day <= 31) & (day % 1 == 0)
    return bool((in_calendar & (year >= 1900) & (year <= 2100)).all())


def _is_date(name: str, numbers: np.ndarray, is_whole: bool) -> bool:
    def within(low: float, high: float) -> bool:
        return bool(low <= numbers.min() and numbers.max() <= high)

    is_epoch = any(within(6e8 * unit, 4e9 * unit) for unit in (1, 1e3, 1e6, 1e9))
    is_serial = within(7_000, 60_000) and " to date" not in name  # a spreadsheet's day count
    return bool(
        is_compact_date(numbers)
        or (_DATE_NAME.search(name) and (is_epoch or is_serial))
        or (_EVENT_NAME.fullmatch(name) and within(20_000, 55_000))
        or (_TIME_NAME.search(name) and (is_epoch or is_compact_date(100 * numbers + 1)))
        or (_CALENDAR_NAME.fullmatch(name) and is_whole and within(0, 53))
        or (_YEAR_NAME.search(name) and is_whole and within(1800, 2100))
    )
