"""The columns by which a reader knows a row, and by which it is found again next month."""

import re
from collections.abc import Iterable, Sequence

import numpy as np
import polars as pl

from metaseed.tables.prepare import roles
from metaseed.tables.prepare.survey import TEXT, Finding
from metaseed.tables.read.cells import tidy
from metaseed.tables.read.table import Table
from metaseed.tables.read.vectors import as_text

_NAME = re.compile(r"name|\bnom\b|nombre|title|имя|名", re.I)
_ROW = re.compile(r"#|unnamed.*|index|idx|(row|line).*")
_LONGEST_NAME = 60  # on average; longer cells are remarks
_DISTINCT_IDS, _DISTINCT_NAMES = 0.9, 0.5  # as shares of the rows


def id_column(findings: Sequence[Finding]) -> str | None:
    """Return the column that tells rows apart: a key if there is one, or else their names."""
    keys = [
        f
        for f in _candidates(findings, _DISTINCT_IDS)
        if f.holds != roles.ROW_NUMBER or not _ROW.fullmatch(roles.subject(f.name))
    ]
    keyed = (f for f in keys if roles.names_a_key(f.name))
    # Mere row numbers would pair strangers.
    return next(
        (
            f.name
            for f in (*keyed, *(f for f in keys if f.holds != roles.ROW_NUMBER and not f.doubt))
        ),
        None,
    )


def name_column(findings: Sequence[Finding]) -> str | None:
    """Return the column that reads best as a row's name: words before codes."""

    def rank(finding: Finding) -> tuple[bool, ...]:
        has_words = finding.words.head(200).str.contains(r"\p{Ll}\p{Ll}|\p{Lo}").sum() * 2
        is_text = finding.holds == TEXT
        is_wordy = is_text and has_words > min(200, len(finding.words))
        is_key = roles.names_a_key(finding.name)
        is_named = is_text and bool(_NAME.search(finding.name))
        return is_named, not finding.doubt, is_wordy, is_text, is_key

    candidates = [
        f
        for f in _candidates(findings, _DISTINCT_NAMES)
        if f.holds != roles.ROW_NUMBER or roles.names_a_key(f.name)
    ]
    return max(candidates, key=rank).name if candidates else None


def _candidates(findings: Sequence[Finding], least_distinct: float) -> Iterable[Finding]:
    for f in findings:
        is_naming = f.holds in (TEXT, roles.IDENTIFIER, roles.CODE, roles.ROW_NUMBER)
        if is_naming and not f.is_set_aside:
            cells = as_text(f.cells).cast(pl.String).drop_nulls()
            is_short = cells.str.len_chars().sum() <= _LONGEST_NAME * len(cells)
            if is_short and cells.n_unique() >= least_distinct * len(f.cells):
                yield f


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
