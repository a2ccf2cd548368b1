"""Numbers as people type them: decimal commas, grouped thousands, units, accountants' minus."""

import re
import unicodedata

import polars as pl

MISSING = {
    *("", "-", "--", "---", ".", "..", "...", "?", "na", "n/a", "n.a.", "n.a", "k.a.", "<na>"),
    *("nan", "-nan", "nat", "null", "(null)", "\\n", "none", "nil", "missing", "unknown"),
    *("(blank)", "#n/a", "#na", "#nv", "#div/0!", "#value!", "#wert!", "#ref!", "#num!"),
    *("#name?", "#null!", "#spill!", "#calc!", "#data!"),
}

_ABBREVIATED = r"(?:[kK]r|R[sp]|S?Fr|fr|[рР]уб|р|грн|лв)"  # with or without a full stop
_CURRENCY = (
    rf"(?:[A-Z]{{0,2}}\$|[€£¥₹₩₽₺₪₫฿₴₱₦元円]|zł|Kč|Ft|lei|TL|{_ABBREVIATED}\.?|"
    r"USD|EUR|GBP|JPY|CNY|RMB|CHF|CAD|AUD|NZD|INR|BRL|MXN|SEK|NOK|DKK|PLN|CZK|HUF|RUB|ZAR|HKD|SGD)"
)
_MEASURE = (
    r"(?:%|°[CF]?|[mk]?g|t|lbs?|oz|[kcm]?m[23]?|mi|ft|in|m?[lL]|km/h|mph|m/s|m?s|sec|min|h|hrs?|"
    r"hours?|days?|weeks?|months?|years?|yrs?|[kM]?Wh?|[kKMGT]B|[kMG]?Hz|[hk]?Pa|bar|kcal|pcs)"
)
UNIT = f"(?:{_CURRENCY}|{_MEASURE})"
_SAME_UNIT = {"USD": "$", "US$": "$", "EUR": "€", "GBP": "£", "lb": "lbs", "hr": "hrs"} | {
    period: f"{period}s" for period in ("hour", "day", "week", "month", "year", "yr")
}
_DIGITS = (
    r"(?:[0-9]{1,3}(?:[ '][0-9]{3})+(?:[.,][0-9]*)?"
    r"|[0-9]{1,3}(?:,[0-9]{2,3})*,[0-9]{3}(?:\.[0-9]*)?"  # pairs of digits, too, as in India
    r"|[0-9]{1,3}(?:\.[0-9]{3})+(?:,[0-9]*)?"
    r"|[0-9]+(?:[.,][0-9]*)?|[.,][0-9]+)"
)
_EXPONENT = r"(?:[eE][-+]?[0-9]+)?"
_FACTORS = {"k": 1e3, "K": 1e3, "M": 1e6, "bn": 1e9}  # not m, which is also metres
_FACTOR = rf"(?:{'|'.join(_FACTORS)})\b"
# Written in the syntax that Python and polars share.
NUMBER = (
    rf"^[-+(]? ?(?:{_CURRENCY} *[-+(]?)?{_DIGITS}{_EXPONENT}(?:{_FACTOR})?"
    rf"(?:[-)]|/-)? ?{UNIT}?[-)]?$"
)
_MINUS = r"^[^0-9]*[-(]|[^.,/]-[^0-9]*$"  # the dash of 500.- or 500/- only says "no cents"
_BOUND = r"^\s*[<>≤≥]=? *|\+([^0-9]*)$"
_BODY = rf"([.,]?[0-9][0-9., ']*{_EXPONENT})"
_EITHER_MARK = r"^[1-9][0-9]{0,2}[.,][0-9]{3}$"
_SURE_POINT = (
    r"^[-+ $£€]*(?:(?:0?|[0-9]{4,})\.[0-9]+|[0-9]+\.(?:[0-9]{1,2}|[0-9]{4,}))(?:[eE %].*)?$"
)
_ACCOUNTING_ZERO = rf"^(?:({_CURRENCY}) *-+|-+ *({_CURRENCY}))$"  # as Excel shows it: $ -
# The full stop of Rs.500 is no decimal point.
_REWRITES = {_BOUND: "${1}", rf"({_ABBREVIATED})\.": "${1}", _ACCOUNTING_ZERO: "${1}0${2}"}
_PLAIN_SIGNS = {"−": "-", "–": "-", "—": "-", "’": "'", "\x00": ""}

_is_number = re.compile(NUMBER).match
_TO_PLAIN_SIGNS = str.maketrans(_PLAIN_SIGNS)


def cell_kind(cell: str) -> str:
    """Say whether one cell is a "number", "missing" or "text"."""
    text = unicodedata.normalize("NFKC", cell).translate(_TO_PLAIN_SIGNS).strip()
    if _is_number(text):
        return "number"
    return "missing" if text.lower() in MISSING else "text"


def tidy(cells: pl.Series) -> pl.Series:
    """Return cells as trimmed text, with look-alike characters made plain."""
    text = cells.cast(pl.String).str.normalize("NFKC")
    return text.str.replace_many(_PLAIN_SIGNS).str.strip_chars()


def is_missing(cells: pl.Series) -> pl.Series:
    """Mark the cells that are empty or say that there is no value."""
    return tidy(cells).str.to_lowercase().is_in(list(MISSING)).fill_null(True)


def are_bounds(cells: pl.Series) -> pl.Series:
    """Mark the numbers that are capped, such as 5000+ or <5."""
    if cells.dtype != pl.String or not cells.str.contains_any(list("<>≤≥+")).any():
        return pl.repeat(False, len(cells), eager=True)
    return (cells.str.contains(_BOUND) & _bodies(cells)["body"].is_not_null()).fill_null(False)


def parse_numbers(cells: pl.DataFrame, decimal_marks: dict[str, str]) -> pl.DataFrame:
    """Read each cell as a float, or null. 15% is 0.15, 1.2k is 1200, and 5000+ is 5000.

    A column's decimal mark settles only the cells that could be read both ways, such as 1,234.
    """
    plain = cells.select(
        _plain_number(pl.nth(i), decimal_marks.get(name, ".") if dtype == pl.String else ".")
        for i, (name, dtype) in enumerate(cells.schema.items())
    )
    columns = plain.get_columns()
    for i, (numbers, typed) in enumerate(zip(columns, cells.get_columns(), strict=True)):
        if typed.dtype == pl.String and numbers.null_count() > typed.null_count():
            rows = (numbers.is_null() & typed.is_not_null()).arg_true()
            dressed = _dressed_numbers(typed.gather(rows), decimal_marks.get(typed.name, "."))
            columns[i] = numbers.scatter(rows, dressed)
    return pl.DataFrame(columns)


def _plain_number(cell: pl.Expr, decimal_mark: str) -> pl.Expr:
    if decimal_mark == ",":
        has_no_point = ~cell.str.contains(".", literal=True)
        cell = pl.when(has_no_point).then(cell.str.replace(",", ".", literal=True))
    return cell.cast(pl.Float64, strict=False)


def _dressed_numbers(cells: pl.Series, decimal_mark: str) -> pl.Series:
    text, body = pl.col("text"), pl.col("body")
    comma_is_decimal = (
        pl.when(body.str.contains(_EITHER_MARK))
        .then(decimal_mark == ",")
        .otherwise(_shows_decimal_comma(body))
    )
    size = (
        pl.when(comma_is_decimal)
        .then(body.str.replace_all(".", "", literal=True).str.replace(",", ".", literal=True))
        .otherwise(body.str.replace_all(",", "", literal=True))
        .cast(pl.Float64, strict=False)
    )
    sign = pl.when(text.str.contains(_MINUS)).then(-1.0).otherwise(1.0)
    divisor = pl.when(text.str.contains("%", literal=True)).then(100.0).otherwise(1.0)
    factor = text.str.extract(rf"[0-9]({_FACTOR})").replace_strict(_FACTORS, default=1.0)
    return _bodies(cells).select(sign * size * factor / divisor).to_series()


def _bodies(cells: pl.Series) -> pl.DataFrame:
    """Each cell's tidy `text`, and as `body` its digits and marks if it is a number."""
    text = pl.col("text")
    digits = text.str.extract(_BODY).str.replace_many([" ", "'"], [""])
    body = pl.when(text.str.contains(NUMBER)).then(digits)
    texts = tidy(cells)
    for pattern, plain in _REWRITES.items():
        if texts.str.contains(pattern).any():
            texts = texts.str.replace(pattern, plain)
    return texts.to_frame("text").with_columns(body=body)


def _shows_decimal_comma(body: pl.Expr) -> pl.Expr:
    return body.str.contains(r"^[^,]*,[^.,]*$|\..*\.")


def decimal_mark_shown(cells: pl.Series) -> str | None:
    """Return the decimal mark that a column's cells prove, or None if they prove none."""
    if not cells.str.contains(r",|\..*\.").any():  # most columns; no need to take them apart
        return "." if cells.str.contains(_SURE_POINT).any() else None
    body = pl.col("body")
    telling = _bodies(cells.filter(cells.str.contains("[.,]"))).filter(
        ~body.str.contains(_EITHER_MARK)
    )
    if telling.height == 0:
        return None
    commas = telling.select(_shows_decimal_comma(body).sum()).item()
    return "," if 2 * commas > telling.height else "."


def doubtful_cell(cells: pl.Series, usual_mark: str) -> str | None:
    """Return a cell like 1.234 if the column's shape speaks against reading it with `usual_mark`.

    Among whole numbers, the mark in such a cell is more likely to group thousands; where every
    cell has it, to start decimals.
    """
    numbers = _bodies(cells).drop_nulls()
    either = numbers.filter(pl.col("body").str.contains(_EITHER_MARK))
    if either.height == 0:
        return None
    text, body = either.row(0)
    looks_grouped = either.height < numbers.height or text[0] in "$£"
    return text if looks_grouped == (usual_mark in body) else None


def units_shown(cells: pl.Series) -> list[str]:
    """Return the different units, such as $ or kg, that stand beside a column's numbers."""
    if cells.dtype != pl.String or not (has_more := cells.str.contains("[^-+0-9., eE]")).any():
        return []
    dressed = _bodies(cells.filter(has_more)).drop_nulls()["text"]
    units = dressed.str.replace(f"{_BODY}(?:{_FACTOR})?", "")
    units = units.str.strip_chars("-+()/ ").replace(_SAME_UNIT)
    return sorted(set(units.unique()) - {""})
