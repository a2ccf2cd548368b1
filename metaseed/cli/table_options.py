"""The options that `cluster` and `predict` share."""

from argparse import ArgumentError, ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

_READING = {
    "sheet": ("NAME", str, "The sheet of a workbook."),
    "encoding": ("NAME", str, "Such as utf-8 or cp1252."),
    "separator": ("CHAR", str, "A character, tab or space."),
    "decimal": ("CHAR", str, "The decimal mark: . or ,"),
    "header_row": ("N", int, "The row with the column names; 0 for none."),
}


def add_table_options(parser: ArgumentParser) -> None:
    """Add the table's file, the options for reading it, and --json."""
    parser.add_argument(
        "file",
        metavar="FILE",
        type=Path,
        help="CSV, xlsx, Parquet, npy, JSON lines, SPSS, Stata or SAS.",
    )
    parser.add_argument("--json", action="store_true", help="Print the summary as JSON.")
    add = parser.add_argument_group("reading (by default, worked out from the file)").add_argument
    for name, (metavar, kind, description) in _READING.items():
        add(flag(name), metavar=metavar, type=kind, help=description)
    add("--keep-rows", action="store_true", help="Skip no totals or other rows below the header.")
    add("--date-format", metavar="FORMAT", help="Such as %%d/%%m/%%Y.")


@contextmanager
def checking_options() -> Iterator[None]:
    """Make what is refused inside a mistyped option, which has an exit status of its own."""
    try:
        yield
    except ValueError as error:
        raise ArgumentError(None, str(error)) from error


def reading_options(given: Namespace) -> dict[str, Any]:
    """Return the keywords for `read_table`, having checked them."""
    from metaseed.tables.read.dates import check_format
    from metaseed.tables.read.sources import check_reading

    with checking_options():
        check_reading(given.encoding, given.separator, given.decimal, given.header_row)
        check_format(given.date_format)
    return {name: getattr(given, name) for name in (*_READING, "keep_rows")}


def stem(file: Path) -> str:
    """Return the name from which those of the outputs are made, also for a folder such as `.`."""
    if file.is_dir():
        return file.resolve().name
    is_packed = file.suffix.lower() in (".gz", ".bz2", ".xz", ".zip")
    return Path(file.stem).stem if is_packed else file.stem


def flag(name: str) -> str:
    """Spell a keyword as an option."""
    return f"--{name.replace('_', '-')}"
