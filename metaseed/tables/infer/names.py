"""The words by which a column's name tells what it holds. Patterns match the name's `subject`."""

import re

NUMBER = "number|no|nr|nro|num|n[uú]m[eé]ro?|nummer|номер|#|code|cd|c[oó]d(igo)?|codice|kod|код"


def last(words: str) -> str:
    """Match a name that ends in one of these words, or in one and then "number" or a digit."""
    return rf"(.* )?({words})( ({NUMBER}|id))?( \d+)?"


def only(words: str) -> str:
    """Match one of these words alone, or beside "number"."""
    return rf"(({NUMBER}|id) )?({words})( ({NUMBER}|id))?( \d+)?"


def either_end(words: str) -> str:
    """Match a name that starts or ends with one of these words."""
    return rf"{last(words)}|({words}) .*"


_THING = (
    "customer|cust|client|account|member|user|order|invoice|ticket|patient|employee|student|"
    "respondent|participant|subject|product|item|store|transaction|kunde|konto"
)
_ABBREVIATED = "resp|response|case|subj?|emp|hh|pers|person|rec|record|part|acct|u|p"
ID = either_end(
    rf"id|uuid|guid|sku|ean|upc|isbn|iban|ssn|({_THING})(id|no|num|number)|({_ABBREVIATED})id|"
    "index level"
)
KEY = rf"{last(f'{NUMBER}|key|ref|reference|serial')}|{_THING}|\w+(nr|nummer)|.*(号|编号|代码)"
ROW = r"#|unnamed.*|level \d|index|idx|(row|line)( ?(n[or]|num|number|index|names?))?|no|seq|obs"
RANK = "rank|ranking|rk|rnk|rang|platz|position|pos|place|排名"
PHONE = last("phone|tel|telephone|telefon|fax") + "|" + only("mobile|cell")
POSTCODE = last(
    r"zip ?code|zip|post(al)? ?code|postal|plz|postleitzahl|pin ?code|postnummer|cep|"
    r"\w*(邮编|邮政编码|郵便番号)"
)
AREA = (
    "county|state|st|fips|statefp|countyfp|geoid|tract|region|district|country|province|"
    "prefecture|municipality|commune|borough|ward|precinct|zone|territory|city|area code|kreis"
)
CLASS = "label|cluster|segment"
LABEL = f"{CLASS}|class|category|type|code|group"
UNIT = "target|store|branch|filiale|dept|department|channel|status|cost cent(er|re)"
STAMP = r"date|datetime|timestamp|ts|dt|epoch|dob|datum|created|updated|since|\w*日期"
EVENT = "joined|signup|born|birthday|opened|closed|hired|start|end"
TIME = "time|day|month|period|last|seen|login"
YEAR = r"year|yr|jahr|année|año|ano|fy|cohort|founded|since|joined|born|yob|\w*年份?"
PERIOD = "month|monat|quarter|week|day|weekday|hour|period"
CALENDAR = {  # the words for a part of a date, and the cycles that it runs through
    "month|mon|mo|mnth|monat|mois|mes|月份?": [(1, 12), (0, 11)],
    "quarter|qtr|quartal": [(1, 4)],
    "week|wk|kw|weekofyear|weeknum": [(1, 53), (0, 53)],
    "day|dom|doy|dayof(month|year)|weekday|dow|dayofweek|tag|jour|d[ií]a|日": [
        *((1, 31), (1, 366), (0, 6), (1, 7))
    ],
    "hour|stunde|heure|hora": [(0, 23), (1, 24)],
    "minute": [(0, 59)],
}
WEIGHT = r"(.* )?(weights?|wt|wgt|wght|gewicht|poids|peso)( \w+)?"
SURVEY_WEIGHT = (
    r"(.* )?(survey|sampl(e|ing)|case|person|household|final|fnl|design|p) ?(weight|wg?t)"
)
OUTCOME = (
    r"(.* )?(churn(ed)?|attrition|exited|retained|cancell?ed|converted|conversion|response|"
    r"responded|default(ed)?|fraud|survived|outcome|target|label|class|cluster|segment|y)"
    r"( (flag|label|status|value|ind|yn))?"
)
# Searched in the whole name, since "of birth" is only a qualifier. "Births" are a count.
BIRTH_YEAR = re.compile(
    r"birth(?!s|\W?(weight|rate|count))|(?<![a-z])born|\byob\b|geburts|jahrgang|naissance\b|"
    r"nacimiento\b|рожд|出生年|生年",
    re.I,
)

# What follows such a word only qualifies the subject: "Hours per year" are hours.
_QUALIFIER = re.compile(r" (per|of|since|by|in|for|to|from|at|on|with|pro|par|por|last|this) .*")
_COUNT_OF = re.compile(rf"({NUMBER}) of ")


def subject(name: str) -> str:
    """Return the words that say what a column holds: in lower case, without what qualifies them."""
    name = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Za-z])(?=\d)", " ", name).lower()
    name = re.sub(r"\bn\.? ?[°º]|№", " no ", re.sub(r"(?<=\S) *[(\[].*?[)\]]", " ", name))
    words = " ".join(re.findall(r"[^\W_]+|#", name.replace("/", " per ")))
    return "count" if _COUNT_OF.match(words) else _QUALIFIER.sub("", words)


def names_an_owner(name: str) -> bool:
    """Whether the name is that of a key, and not of the row's own number."""
    return names_a_key(name) and not re.fullmatch(r"#|(row|line).*", subject(name))


def names_a_key(name: str) -> bool:
    """Whether the name is that of an id, a phone number or a postcode."""
    return bool(re.fullmatch(f"{ID}|{KEY}|{PHONE}|{POSTCODE}", subject(name)))
