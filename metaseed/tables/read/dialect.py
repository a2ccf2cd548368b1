"""Finding how the cells of a text file are separated and quoted."""

import csv
import re
import threading
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from metaseed.tables.read.numbers import cell_kind

MAX_LINE = 10**7
# Of two that split the rows equally well, the earlier is less often in a cell.
SEPARATORS = "\t;|, "
_SPACE_AFTER_LAST_QUOTE = re.compile(r'(?<=") +(?=\r?$)')
_is_year = re.compile(r"\s*(19|20)\d\d\s*").fullmatch
_ROWS_JUDGED, _CELLS_JUDGED = 20, 200
_LIMIT_LOCK = threading.RLock()


@dataclass(frozen=True)
class Dialect:
    """`padded`: spaces after a separator are style. `escaped`: a backslash guards a quote."""

    separator: str
    padded: bool = True
    escaped: bool = False

    def reader(self, lines: Iterable[str], strict: bool) -> Any:
        """Return Python's reader for these lines; use it within `long_cells`."""
        if self.separator == " ":
            lines = (line.strip().replace("\t", " ") + "\n" for line in lines)
        else:
            lines = (_SPACE_AFTER_LAST_QUOTE.sub("", x) if '" ' in x else x for x in lines)
        if self.escaped:  # any other backslash, as in a path, is a character
            guarded = rf'(\\["\\{re.escape(self.separator)}])|\\'
            lines = (re.sub(guarded, lambda m: m[1] or "\\\\", line) for line in lines)
        return csv.reader(
            lines,
            delimiter=self.separator,
            skipinitialspace=self.padded,
            escapechar="\\" if self.escaped else None,
            strict=strict,
        )

    def has_escapes(self, text: str) -> bool:
        """Whether the text would read differently if it were `escaped`."""
        return '\\"' in text or f"\\{self.separator}" in text

    def closed_up(self, row: list[str], width: int) -> list[str]:
        """Return a row that is too long without its empty cells, if tabs only lined them up."""
        if self.separator != "\t" or len(row) <= width:
            return row
        filled = [cell for cell in row if cell.strip()]
        return filled if len(filled) == width else row


@contextmanager
def long_cells() -> Iterator[None]:
    """Lift the limit of 128 kB on a cell, which is the whole process's, and put it back."""
    with _LIMIT_LOCK:
        limit = csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))
        try:
            yield
        finally:
            csv.field_size_limit(limit)


def find_dialect(lines: list[str], separator: str | None) -> Dialect:
    """Return the dialect of a file's first lines, with the user's `separator` if there is one."""
    text = "".join(lines)
    candidates = [Dialect(each) for each in separator or _single_column(lines) or SEPARATORS]
    candidates = [each for each in candidates if each.separator in text + (separator or ",;")]
    best = max((_with_escapes(each, lines) for each in candidates), key=lambda d: _score(d, lines))
    sign = best.separator
    return replace(best, padded=sign == " " or text.count(f"{sign} ") > 0.8 * text.count(sign))


def aligned_rows(rows: Sequence[list[str]], dialect: Dialect) -> list[list[str]]:
    """Return the first rows without doubled tabs, if that gives more of them one width."""
    if dialect.separator != "\t":
        return list(rows)
    width = usual_width([cell for cell in row if cell.strip()] for row in rows)
    closed = [dialect.closed_up(row, width) for row in rows]
    n_before = sum(len(row) == usual for usual in [usual_width(rows)] for row in rows)
    return closed if sum(len(row) == width for row in closed) > n_before else list(rows)


def usual_width(rows: Iterable[list[str]]) -> int:
    """Return the commonest number of cells in a row."""
    widths = Counter(len(row) for row in rows if row)
    return max(widths, key=lambda width: (widths[width], width), default=1)


def _single_column(lines: list[str]) -> str | None:
    """A separator that leaves a lone column of numbers whole, if that is what the lines are."""
    filled = [line.strip() for line in lines if line.strip()]
    if "," not in filled[0] and all(re.fullmatch(r"-?[\d.]+(,\d+)?", x) for x in filled[1:]):
        return ";" if any("," in line for line in filled) else ","
    return None


def _with_escapes(dialect: Dialect, lines: list[str]) -> Dialect:
    """Take backslashes for escapes only where more rows then have one width."""

    def n_regular(reading: Dialect) -> int:
        return max(Counter(map(len, filter(None, reading.reader(lines, False)))).values())

    escaped = replace(dialect, escaped=True)
    has_escapes = any(map(dialect.has_escapes, lines))
    return escaped if has_escapes and n_regular(escaped) > n_regular(dialect) else dialect


def _score(dialect: Dialect, lines: list[str]) -> tuple[bool, float]:
    """Rank a dialect: by whether the header has the rows' width, then by how regular they are."""
    rows = aligned_rows([row for row in dialect.reader(lines, False) if any(row)], dialect)
    width = usual_width(rows[len(rows) // 2 :])
    regular = [row[:_CELLS_JUDGED] for row in rows if len(row) == width]
    if width == 1 or not regular:
        return False, 0.5 if dialect.separator == "," else 0
    judged = regular[-_ROWS_JUDGED:]
    # A separator that cuts through brackets stands inside a cell.
    whole = sum(all(map(_is_balanced, row)) for row in judged) / len(judged)
    regularity = whole * len(regular) / len(rows)
    n_numbers = sum(map(_count_numbers, judged)) / len(judged)
    names = [cell for cell in regular[0] if not _is_year(cell)]
    has_header = regularity > 0.5 and (
        len(rows[0]) == width or 2 * _count_numbers(names) < n_numbers
    )
    # Spaces also stand inside cells, as in "12 kg", so they must do clearly better.
    return has_header, regularity * (1 + n_numbers) * (0.8 if dialect.separator == " " else 1)


def _count_numbers(row: list[str]) -> int:
    """Count the cells that are numbers, and that no other separator clings to."""
    return sum(cell_kind(cell) == "number" and cell.strip()[-1] not in ",;|" for cell in row)


def _is_balanced(cell: str) -> bool:
    return cell.count("[") == cell.count("]") and cell.count("{") == cell.count("}")
