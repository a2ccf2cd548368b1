"""The evidence that a file is an output of metaseed, and so may be replaced or removed.

A folder's report.html ends with the checksums of the run's files. Without that record, as for
`predict` and in folders of earlier releases, a file is known by the form in which it is written,
which a spreadsheet or a data frame library does not keep when it saves the file.
"""

import re
import zipfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from metaseed._checksums import append_record, read_record

REPORT = "report.html"
_PAGE = re.compile(
    rb"<!doctype html>\s.{,200}content=\"default-src 'none'; img-src data:; "
    rb"style-src 'unsafe-inline'\">\s+<title>(Clusters in |Comparison of optimizers<|)",
    re.DOTALL,
)
_COMMAND_BY_TITLE = {b"Clusters in ": "cluster", b"Comparison of optimizers<": "compare"}
_BOM = b"\xef\xbb\xbf"
_LABELLED_HEADER = re.compile(rb"([,;])cluster\1outlier\1outlier_score(\1cluster_name)?\n")
_NAMED_HEADER = re.compile(rb"[,;]cluster_name\n")
_FORMULA_GUARD = re.compile("^'(?=[-+=@－＋＝＠])")
_MOVES_HEADER = re.compile(
    rb"([,;])earlier_cluster\1cluster(\1earlier_cluster_name\1cluster_name)?\n"
)
_HEAD_BYTES = 1 << 22  # holds the header of the widest table


class RunFolder:
    """The files that an earlier run of `command` left in a folder; `listed` by its report."""

    def __init__(self, path: Path, command: str) -> None:
        self._command, self._report = command, path / REPORT
        self._record = record = read_record(self._report)
        self.listed = list(record.checksums) if record and record.command == command else []

    def wrote(self, file: Path) -> bool:
        """Whether a file of this folder is as the earlier run wrote it."""
        if file.name == "columns.csv":  # whoever wrote it, its entries are read and written back
            return True
        if file.name == "model.json":  # names may be edited into it, and have their own guard
            return is_model(file)
        if self._record:
            return self._record.command == self._command and self._record.wrote(file)
        if self._command == "cluster" and file.name != REPORT:
            return is_moves(file) if file.name == "moves.csv" else is_labelled_rows(file)
        start = self._report.is_file() and _PAGE.match(_head(self._report))
        return bool(start and _COMMAND_BY_TITLE.get(start[1], "reproduce") == self._command)

    def record(self, report: Path, files: Iterable[Path]) -> None:
        """Leave the evidence for the next run in a finished report."""
        append_record(report, self._command, files)


def is_model(file: Path) -> bool:
    """Whether it is a model file that this release can migrate."""
    from metaseed.tables.model_file import read_document

    try:
        return file.is_file() and bool(read_document(file))
    except (OSError, ValueError):
        return False


def is_labelled_rows(file: Path) -> bool:
    """Whether it has the form of the rows that `cluster` and `predict` write."""
    if file.suffix.lower() != ".xlsx":
        return _has_header(file, _LABELLED_HEADER)
    with suppress(zipfile.BadZipFile, KeyError), zipfile.ZipFile(file) as book:
        has_properties = any(name.startswith("docProps/") for name in book.namelist())
        return not has_properties and b'<sheet name="clusters"' in book.read("xl/workbook.xml")
    return False


def is_moves(file: Path) -> bool:
    """Whether it has the form of the list of who changed cluster."""
    return _has_header(file, _MOVES_HEADER)


def names_in_rows(folder: Path) -> dict[int, str]:
    """The names in a folder's clusters.csv, which alone holds them if the method has no model."""
    from metaseed.tables import read_table

    if not (file := folder / "clusters.csv").is_file() or not _has_header(file, _NAMED_HEADER):
        return {}
    table = read_table(file, encoding="utf-8-sig", header_row=1, keep_rows=True)
    pairs = (block.select("cluster", "cluster_name").unique() for block in table.blocks())
    named = (pair for block in pairs for pair in block.iter_rows() if pair[1])
    return {int(number): _FORMULA_GUARD.sub("", name) for number, name in named}


def _has_header(file: Path, ending: re.Pattern[bytes]) -> bool:
    start = _head(file)
    # A quoted name may hold line breaks.
    header = re.match(rb'(?:"[^"]*"|[^"\n]+)*\n?', start)
    return start.startswith(_BOM) and bool(header and ending.search(header[0]))


def _head(file: Path) -> bytes:
    with file.open("rb") as stream:
        return stream.read(_HEAD_BYTES)
