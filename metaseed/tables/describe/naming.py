"""The columns by which a reader knows a row, and by which it is found again next month."""

import re

import numpy as np
import polars as pl

from metaseed.tables.dictionary.entry import DESCRIBE, ID, TEXT
from metaseed.tables.dictionary.plan import ColumnPlan
from metaseed.tables.infer import names
from metaseed.tables.infer.profile import ColumnProfile
from metaseed.tables.infer.rules import ROW_NUMBER, are_names
from metaseed.tables.read.cells import tidy
from metaseed.tables.read.table import Table
from metaseed.tables.read.vectors import as_text

_NAME = re.compile(r"name|\bnom\b|nombre|title|имя|名", re.I)
_DISTINCT_IDS, _DISTINCT_NAMES = 0.9, 0.5  # as shares of the rows


def id_column(plan: ColumnPlan) -> str | None:
    """Return the column that tells rows apart: a key if there is one, or else their names."""
    candidates = _candidates(plan, _DISTINCT_IDS)
    return max(candidates, key=lambda p: names.names_a_key(p.name)).name if candidates else None


def name_column(plan: ColumnPlan) -> str | None:
    """Return the column that reads best as a row's name: words before codes."""

    def rank(p: ColumnProfile) -> tuple[bool, ...]:
        is_text = plan.entries[p.name].reason == TEXT
        is_named, is_wordy = bool(_NAME.search(p.name)), p.words_match(r"\p{Ll}\p{Ll}|\p{Lo}")
        return is_text & is_named, is_text & is_wordy, is_text, names.names_a_key(p.name)

    candidates = _candidates(plan, _DISTINCT_NAMES) or _short_texts(plan)
    return max(candidates, key=rank).name if candidates else None


def _candidates(plan: ColumnPlan, least_distinct: float) -> list[ColumnProfile]:
    """The ids that the user chose, or else the proposed ones. Row numbers would pair strangers."""
    proposed, profiles = plan.proposal.entries, plan.proposal.profiles
    ids = [profiles[name] for name, e in plan.entries.items() if e.role == ID]
    if chosen := [p for p in ids if proposed[p.name].role != ID]:
        return chosen
    return [
        p
        for p in ids
        if p.cells.n_unique() >= least_distinct * len(p.cells)
        and (proposed[p.name].reason != ROW_NUMBER or names.names_an_owner(p.name))
    ]


def _short_texts(plan: ColumnPlan) -> list[ColumnProfile]:
    """These can name a row but not identify it, since they may be amounts that were not read."""
    proposed, profiles = plan.proposal.entries, plan.proposal.profiles
    return [
        profiles[name]
        for name, e in plan.entries.items()
        if (e.role, e.type, proposed[name].role) == (DESCRIBE, TEXT, DESCRIBE)
        and are_names(profiles[name])
    ]


def id_keys(cells: pl.Series) -> pl.Series:
    """Return ids as they are compared: 1042 is 1042.0, and an empty cell is null."""
    keys = tidy(as_text(cells)).str.strip_prefix("'").str.replace(r"^(\d+)\.0$", "$1")
    return keys.replace("", None)


class RowNames:
    """Looks up rows' names, reading the table again only for rows outside its sample."""

    def __init__(self, table: Table, column: str | None) -> None:
        self._table, self.column = table, column
        self._known: dict[int, str | None] = {}

    def of(self, rows: np.ndarray) -> list[str | None]:
        """Return the names of these rows of the table."""
        if self.column is None:
            return [None] * len(rows)
        table = self._table
        places = np.flatnonzero(np.isin(table.sample_rows, rows))
        self._note(table.sample_rows[places], table.sample[self.column].gather(places))
        wanted, start = np.setdiff1d(rows, list(self._known)).astype(int), 0
        for block in table.blocks() if len(wanted) else ():
            own = wanted[(wanted >= start) & (wanted < start + block.height)]
            self._note(own, block[self.column].gather(own - start))
            start += block.height
        return [self._known[row] for row in rows.tolist()]

    def _note(self, rows: np.ndarray, cells: pl.Series) -> None:
        self._known.update(zip(rows.tolist(), id_keys(cells).to_list(), strict=True))
