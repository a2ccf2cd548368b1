"""The facts about each column that the rules read, gathered once from the table's sample."""

import datetime
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import polars as pl

from metaseed.tables.dictionary.entry import Entry, as_number, number_text
from metaseed.tables.infer import names
from metaseed.tables.infer.coded import find_coded
from metaseed.tables.infer.evidence import NumberEvidence
from metaseed.tables.infer.placeholders import are_among, are_usual_placeholders, find_placeholders
from metaseed.tables.infer.ratings import find_ratings
from metaseed.tables.prepare import places
from metaseed.tables.prepare.columns import BOX_SEPARATORS, are_listed, level_keys, split_answers
from metaseed.tables.read.cells import is_missing, stacked, tidy, unstacked
from metaseed.tables.read.dates import choose_format, fitting_formats
from metaseed.tables.read.numbers import Notation
from metaseed.tables.read.table import ColumnMetadata, Table
from metaseed.tables.read.vectors import as_text, usual_length

MAX_LEVELS = 100  # of a category
MOST_ANSWERS = 30  # to one question; more values are names of things, such as towns
NOT_AVAILABLE = {"na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null", "\\n"}
_YES_OR_NO = {"yes", "no", "y", "n", "true", "false", "ja", "nein", "oui", "non", "not selected"}
_NO_WORDS, _NO_NOTATION, _NO_METADATA = pl.Series(dtype=pl.String), Notation(), ColumnMetadata()


@dataclass(eq=False)
class ColumnProfile(NumberEvidence):
    """One column's sampled `cells`: its valid `numbers`, and the `words` that are not numbers.

    `known` is what the file or the user declared. The fields from `missing` on are found beside the
    other columns, so that columns on one scale are typed together.
    """

    name: str
    cells: pl.Series
    words: pl.Series
    notation: Notation
    known: Entry
    date_format: str | None  # that the user gave
    n_placeholders: int
    has_name: bool  # in the file's header
    is_stored_category: bool
    measure: str  # that an SPSS file states, such as "nominal"
    may_be_class: bool  # it is first or last in a file without names, and all others have fractions
    missing: list[str]  # proposed codes
    scale_max: int = 0  # of the scale that it shares with other columns, in numbers
    grades: dict[str, int] = field(default_factory=dict)  # of its scale in words
    n_same_labels: int = 0  # columns with the same value labels
    coordinate: str = ""  # "latitude" or "longitude", if it is one of a pair

    @cached_property
    def is_numeric(self) -> bool:
        """Whether most cells are numbers, and not just the ends of bands such as <18 and 65+."""
        return len(self.words) < self.n != sum(n for _, n in self.notation.bounds())

    @cached_property
    def counts(self) -> pl.DataFrame:
        """Each different value's `key`, one spelling as `typed`, and its `count`, in order."""
        counts = as_text(self.cells).alias("cell").value_counts().sort("cell")
        counts = counts.with_columns(key=level_keys(counts["cell"]), typed=tidy(counts["cell"]))
        counts = counts.drop_nulls("key").group_by("key").agg(pl.first("typed"), pl.sum("count"))
        return counts.sort(pl.col("key").cast(pl.Float64, strict=False), "key", nulls_last=True)

    @cached_property
    def keys(self) -> set[str]:
        """The different values, in the form in which they are compared."""
        return set(self.counts["key"])

    def levels(self, missing: Sequence[str]) -> list[str]:
        """Return a spelling of each different value, but for the `missing` ones."""
        return self.counts["typed"].filter(~are_listed(self.counts["typed"], missing)).to_list()

    @property
    def is_mixed(self) -> bool:
        """Whether its words are more than a few remarks, or one such as "refused" many times."""
        return len(self.words) > self.n / 9 and self.words.n_unique() > 2

    def is_birth_year(self) -> bool:
        """Whether the name speaks of birth, and the values are years that have come."""
        if not (self.is_whole and self.is_numeric and names.BIRTH_YEAR.search(self.name)):
            return False
        low, high = np.quantile(self.numbers, [0.01, 0.99])
        return bool(1800 <= low < high <= datetime.date.today().year)

    @property
    def n_blank(self) -> int:
        """The number of empty cells."""
        return len(self.cells) - int(self.counts["count"].sum())

    @property
    def filled_share(self) -> float:
        """The share of the cells that have a value."""
        return (self.n + len(self.words)) / len(self.cells)

    def has_levels(self, rows_each: int) -> bool:
        """Whether its values are few enough for a category, and stand on so many rows each."""
        return len(self.counts) <= min(MAX_LEVELS, len(self.cells) / rows_each)

    @cached_property
    def vector_length(self) -> int:
        """The length of the vectors that it holds, or 0."""
        return usual_length(self.cells)

    @cached_property
    def has_dates(self) -> bool:
        """Whether it is stored as dates, or its words read as dates."""
        if self.cells.dtype in (pl.Date, pl.Datetime) or fitting_formats(self.words):
            return True
        return bool(self.date_format and choose_format(self.words, self.date_format))

    @cached_property
    def answer_lists(self) -> list[list[str]]:
        """The answers in each different cell, if cells held several."""
        return split_answers(self.counts["typed"]).to_list()

    @cached_property
    def options(self) -> list[str]:
        """The different answers among `answer_lists`."""
        answers = {x.strip().lower(): x.strip() for answers in self.answer_lists for x in answers}
        return [answers[key] for key in sorted(answers)]

    def has_several_answers(self) -> bool:
        """Whether cells combine a few answers, which unlike "Last, First" have no fixed place."""
        if not len(self.words) or not self.words.str.contains(f"[{BOX_SEPARATORS}]").any():
            return False
        first = {answers[0].strip() for answers in self.answer_lists if answers}
        later = {x.strip() for answers in self.answer_lists for x in answers[1:]}
        return len(first & later) > 1 and len(self.options) < min(MOST_ANSWERS, len(self.counts))

    def words_match(self, pattern: str) -> bool:
        """Whether most words match."""
        return 2 * self.words.str.contains(pattern).sum() > len(self.words)

    @cached_property
    def digit_excess(self) -> int:
        """The digits in its words, less the letters."""
        digits, letters = (self.words.str.count_matches(kind).sum() for kind in (r"\d", r"\pL"))
        return int(digits) - int(letters)

    @cached_property
    def labelled(self) -> np.ndarray:
        """For each different number, whether the file or the user gave it a label."""
        return np.isin(self.distinct, np.array([*map(as_number, self.known.values)], float))


def profile_columns(
    table: Table, known: Mapping[str, Entry], seek_placeholders: bool, date_format: str | None
) -> dict[str, ColumnProfile]:
    """Profile every column. Values that `known` declares missing or out of range do not count."""
    columns, values = table.sample.get_columns(), table.sample_numbers.copy(order="F")
    entries = [known.get(name, Entry(name)) for name in table.columns]
    is_word = _mark_words(columns, np.isfinite(values))
    for j in (j for j, name in enumerate(table.columns) if name in known):
        is_excluded = entries[j].excludes(values[:, j])
        n_numbers = np.isfinite(values[:, j]).sum()
        if entries[j].line and is_excluded.sum() == n_numbers > is_word[:, j].sum():
            raise entries[j].error("has no value that its min, max and missing leave valid")
        values[is_excluded, j] = np.nan
        if is_word[:, j].any():
            is_word[:, j] &= ~are_listed(columns[j], entries[j].missing)
    is_number, n_codes, coded = (
        np.isfinite(values),
        are_usual_placeholders(values).sum(0),
        find_coded(values),
    )
    n_fractional = (is_number & (values != np.rint(values))).any(axis=0).sum()
    has_one_whole = not table.has_header and n_fractional == len(columns) - 1 >= 3
    n_words, categories, profiles = is_word.sum(axis=0), set(table.origin.categories), {}
    for j, (cells, entry) in enumerate(zip(columns, entries, strict=True)):
        notation = table.notations.get(entry.column, _NO_NOTATION)
        top, codes = coded.get(j, (0, []))
        if n_codes[j]:
            codes = sorted({*codes, *find_placeholders(entry.column, values[:, j], notation)})
        codes = codes * (seek_placeholders and not entry.missing)
        valid = is_number[:, j] & ~are_among(values[:, j], codes)
        profiles[entry.column] = ColumnProfile(
            numbers=values[valid, j],
            rows=table.sample_rows[valid],
            name=entry.column,
            cells=cells,
            words=cells.filter(is_word[:, j]) if n_words[j] else _NO_WORDS,
            notation=notation,
            known=entry,
            date_format=date_format,
            n_placeholders=int(is_number[:, j].sum() - valid.sum()),
            has_name=table.has_header,
            is_stored_category=j in categories or cells.dtype == pl.Boolean,
            measure=table.metadata.get(entry.column, _NO_METADATA).measure,
            may_be_class=j in (0, len(columns) - 1) and has_one_whole,
            missing=list(map(number_text, codes)),
            scale_max=top,
        )
    for pair in places.find_pairs(name for name, p in profiles.items() if p.is_numeric):
        if all(map(places.are_degrees, (profiles[name].numbers for name in pair), places.LIMITS)):
            profiles[pair[0]].coordinate, profiles[pair[1]].coordinate = places.LIMITS
    _compare_answers(list(profiles.values()), is_word | is_number)
    return profiles


def _mark_words(columns: list[pl.Series], is_number: np.ndarray) -> np.ndarray:
    """Mark the cells of text that are neither numbers nor missing, in all columns at once."""
    is_word = np.zeros_like(is_number)
    at = [j for j in np.flatnonzero(~is_number.all(axis=0)) if columns[j].dtype == pl.String]
    marks = ~is_number[:, at].ravel("F")
    marks[marks] = ~is_missing(stacked([columns[j] for j in at]).filter(marks)).to_numpy()
    is_word[:, at] = unstacked(marks, len(at)).reshape(len(is_word), len(at))
    return is_word


def _compare_answers(profiles: list[ColumnProfile], has_value: np.ndarray) -> None:
    """Find the scales that columns share, and whether this file writes a missing value as NA."""
    worded = [p for p in profiles if len(p.words) and len(p.counts) <= MAX_LEVELS]
    answers = {
        p.name: p.counts.filter(~are_listed(p.counts["key"], p.known.missing)) for p in worded
    }
    ratings = find_ratings(answers)
    label_sets = Counter(tuple(p.known.values.items()) for p in profiles)
    for p in profiles:
        p.n_same_labels = label_sets[tuple(p.known.values.items())]
        p.grades, nonresponses = ratings.get(p.name, ({}, []))
        p.missing += nonresponses

    def is_na_missing(p: ColumnProfile, has_value: np.ndarray) -> bool:
        if len(p.words) and not (p.is_numeric or p.grades or p.keys & _YES_OR_NO):
            return False
        return bool(NOT_AVAILABLE & set(level_keys(p.cells.filter(~has_value))))

    with_na = [p for p in worded if p.keys & NOT_AVAILABLE and not p.grades]
    n_value_sets = len({frozenset(p.keys) for p in with_na})
    if n_value_sets > 1 or (with_na and any(map(is_na_missing, profiles, has_value.T))):
        for p in with_na:
            is_na = p.counts["key"].is_in(NOT_AVAILABLE)
            others = p.counts.filter(~is_na)
            # Among codes such as EU it is one of them; beside one word it is the unticked box.
            are_abbreviations = others["typed"].str.contains("^[A-Z]{2,5}$").all()
            if len(others) > 1 and (p.keys & _YES_OR_NO or not are_abbreviations):
                p.missing += p.counts["typed"].filter(is_na).to_list()
