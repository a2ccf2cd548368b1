"""What the names and the sampled rows of a table of transactions show about its columns."""

import re
from collections.abc import Sequence

import polars as pl

from metaseed.tables.infer.names import subject
from metaseed.tables.prepare.columns import BLANK, level_keys
from metaseed.tables.read.affixes import is_currency
from metaseed.tables.read.cells import tidy
from metaseed.tables.read.table import Table
from metaseed.tables.read.vectors import as_text
from metaseed.tables.transactions.aggregation import (
    CURRENCY,
    KEY,
    ORDER,
    PRICE,
    QUANTITY,
    RATE,
    TOTAL,
)
from metaseed.tables.transactions.grouping import keys_of

PERIOD = "period"
_NAMES = {
    QUANTITY: r"(.* )?(quantity|qty|units|menge|anzahl|cantidad|quantité|数量)( (ordered|sold))?",
    PRICE: r"(unit |item |sale |list )?(price|unitprice|preis|precio|prix)( (each|unit\w*))?|"
    r"(stück|einzel)preis|单价",
    ORDER: r"(invoice|order|receipt|basket|bill|transaction|rechnungs?|auftrags?|bestell)"
    r" ?(id|no|nr|num|number|nummer|#)?",
    TOTAL: r"((line|item|row|net|gross|sales?|total) ?)*(total|subtotal|amount|sales|revenue)|"
    r"(line|total|extended) ?(price|value)|(gesamt|netto)?betrag|gesamtpreis|umsatz|importe|"
    r"montant|金额",
    RATE: r"(.* )?(rate|ratio|percent(age)?|pct|share|rating|score|discount|rabatt|descuento)",
    CURRENCY: r"(.* )?(currency|ccy|währung|waehrung|devise|moneda|valuta|币种)( code)?",
    PERIOD: r"(fiscal |calendar )?(year|quarter|month|week|day|period|wave|jahr|monat|année|año)",
}
_MONEY = re.compile(
    r"(?i)amount|total|sales|revenue|price|spen[dt]|cost|\bfees?\b|\btax|profit|paid|payment|"
    r"refund|\b(net|gross|value)\b|betrag|preis|umsatz|importe|montant"
)
_EVENT = re.compile(r"(?i)invoice|order|purchase|trans|sale|^date$|^datum$")
_NO_SALE = re.compile(r"(?i)\b(fail|cancel|declin|refund|reject|void|unpaid|storn|annul)")
_MAX_EXCEPTIONS = 0.02  # of the rows that repeat a key: a few customers move house
_MIN_PANEL_DENSITY = 0.5  # of all pairs of a key and a period; purchases are far sparser
_VALUES_SHOWN = 5


def named_role(name: str) -> str | None:
    """Return the role, or PERIOD, that a column's name suggests."""
    words = subject(name)
    return next((role for role, pattern in _NAMES.items() if re.fullmatch(pattern, words)), None)


def names_money(name: str) -> bool:
    """Whether the name is that of a sum of money."""
    return named_role(name) in (TOTAL, PRICE) or bool(_MONEY.search(subject(name)))


def names_one_currency(name: str) -> bool:
    """Whether the name says that the amounts are in one currency, as `Amount (USD)` does."""
    words = re.findall(r"[A-Z]{3}(?![a-z])|[A-Z]?[a-z]+|[^\w\s]", name)
    return any(is_currency(word.upper()) or word.lower() == "converted" for word in words)


def names_an_event(name: str) -> bool:
    """Whether a date so named dates a transaction, though each customer may have only one."""
    return bool(_EVENT.search(name))


class KeyedSample:
    """The sampled rows of a table that have a key."""

    def __init__(self, table: Table, key: str, order: str | None) -> None:
        self._table = table
        self._groups = pl.DataFrame({KEY: keys_of(table.sample[key])})
        if order:
            self._groups = self._groups.with_columns(keys_of(table.sample[order]).alias(ORDER))

    def is_attribute(self, name: str) -> bool:
        """Whether a column is constant within nearly every key."""
        rows = self._with(name)
        if ORDER in rows:  # an order's many lines are one observation
            once = rows.filter(pl.col(ORDER).is_null() | pl.struct(pl.all()).is_first_distinct())
            rows = once if once.height > once[KEY].n_unique() else rows
        return _is_constant_within(rows, [KEY])

    def is_per_order(self, name: str) -> bool:
        """Whether a column is constant within nearly every order of several lines."""
        rows = self._with(name)
        return ORDER in rows and _is_constant_within(rows.drop_nulls(), [KEY, ORDER])

    def is_panel(self, periods: Sequence[str]) -> bool:
        """Whether a key has each period only once, and the keys have much the same periods."""
        if not periods:
            return False
        cells = self._table.sample.select(pl.struct(periods).alias(PERIOD))
        rows = self._groups.select(KEY).hstack(cells).drop_nulls(KEY)
        n_pairs = rows[KEY].n_unique() * rows[PERIOD].n_unique()
        is_unique = rows.n_unique() >= (1 - _MAX_EXCEPTIONS) * rows.height
        return is_unique and _MIN_PANEL_DENSITY * n_pairs <= self._table.n_rows <= 2 * n_pairs

    def listed_values(self, name: str) -> str:
        """List a column's commonest values, each with its share of the rows."""
        counts = self._value_counts(name)
        shown = (f"{cell[:30]} {share:.0%}" for cell, share in counts.head(_VALUES_SHOWN).rows())
        n_more = counts.height - _VALUES_SHOWN
        return ", ".join(shown) + f" and {n_more:,} more" * (n_more > 0)

    def marks_failures(self, name: str) -> bool:
        """Whether a column of a few values calls some rows failed, cancelled or the like."""
        values = self._value_counts(name)["cell"]
        return 1 < len(values) <= 2 * _VALUES_SHOWN and any(map(_NO_SALE.search, values))

    def _value_counts(self, name: str) -> pl.DataFrame:
        cells = tidy(as_text(self._table.sample[name])).replace("", None).fill_null(BLANK)
        counts = cells.rename("cell").value_counts(normalize=True, name="share")
        return counts.sort("share", "cell", descending=[True, False])

    def _with(self, name: str) -> pl.DataFrame:
        cells = level_keys(self._table.sample[name])
        return self._groups.with_columns(cell=cells).drop_nulls([KEY, "cell"])


def _is_constant_within(rows: pl.DataFrame, keys: list[str]) -> bool:
    n_groups = rows.n_unique(keys)
    n_repeats, n_exceptions = rows.height - n_groups, rows.n_unique([*keys, "cell"]) - n_groups
    if n_exceptions >= _MAX_EXCEPTIONS * n_repeats:
        return False
    # A column that is nearly always 0, as a refund is, would have few exceptions by chance too.
    other_share = 1 - rows["cell"].unique_counts().to_numpy().max() / rows.height
    return bool(2 * n_exceptions <= other_share * n_repeats)
