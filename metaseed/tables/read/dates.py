"""Dates as people type them, read as days since 1970."""

import polars as pl

from metaseed.tables.read.cells import is_missing, tidy

# Year-first forms come first, and two-digit years before four, since %Y would also take "24".
FORMATS = (
    *(mark.join(("%Y", "%m", "%d")) for mark in ("-", "/", ".", "")),
    *(f"%d{mark}%m{mark}{year}" for year in ("%y", "%Y") for mark in "/.-"),
    *(f"%m{mark}%d{mark}{year}" for year in ("%y", "%Y") for mark in "/-"),
    *("%d %B %Y", "%d-%b-%y", "%d-%b-%Y", "%B %d, %Y", "%B %d %Y", "%Y年%m月%d日"),
)
_WEEKDAY = r"(?i:(?:mon|tues?|wed(?:nes)?|thu(?:rs?)?|fri|sat(?:ur)?|sun)(?:day)?\.?,? +)"
_TIME = r"(?<hour>\d\d?):(?<minute>\d\d)(?::(?<second>\d\d(?:\.\d+)?))? ?(?<half>[AaPp][Mm])?"
# A zone's abbreviation may mean several offsets, so only a numeric offset is applied.
_ZONE = (
    r"(?:Z|[A-Z]{2,5})? ?(?:(?<side>[-+])(?<hours>\d\d??):?(?<minutes>\d\d)?)?(?: \(.*\)| [A-Z]+)?"
)
_STAMP = rf"^{_WEEKDAY}?(?<day>.*?)(?:(?:,? at |,?[T ]+){_TIME} ?{_ZONE})?$"
_YEAR_1000 = -354_285  # in days; an earlier date is a two-digit year that was misread
_CELLS_TO_TRY = 2_000


def parse_dates(cells: pl.Series, date_format: str) -> pl.Series:
    """Read each cell as days since 1970 (UTC, where it has a zone), or null."""
    if cells.dtype in (pl.Date, pl.Datetime):
        return cells.dt.epoch("ms") / 86_400_000
    days = _days(_split(cells), date_format)
    if date_format in FORMATS:
        return days
    # The user's format may describe the whole cell, with its weekday and time.
    times = tidy(cells).str.to_datetime(date_format, time_unit="ms", strict=False)
    whole = times.dt.epoch("ms") / 86_400_000
    return whole.zip_with((whole > _YEAR_1000).fill_null(False), days)


def fitting_formats(cells: pl.Series) -> list[str]:
    """Return the formats that read the most cells, or none if the column does not hold dates."""
    if cells.dtype in (pl.Date, pl.Datetime):
        return [FORMATS[0]]
    distinct = cells.unique(maintain_order=True)
    if not distinct.cast(pl.String).str.contains(r"\d.+\d\d").any():
        return []
    distinct = distinct.filter(~is_missing(distinct))
    parts = _split(distinct.gather_every(1 + len(distinct) // _CELLS_TO_TRY))
    if not parts["day"].str.contains(r"\d.+\d\d").any():
        return []
    counts = {form: _days(parts, form).count() for form in FORMATS}
    most = max(counts.values())
    return [form for form in FORMATS if counts[form] == most] if 2 * most > len(parts) else []


def check_format(given: str | None) -> None:
    """Refuse a format in another notation, such as DD/MM/YYYY."""
    if given and "%" not in given:
        raise ValueError(f"--date-format takes a format like %d/%m/%Y, not {given!r}.")


def choose_format(cells: pl.Series, given: str | None, known: str | None = None) -> str | None:
    """Return the format of a column of dates: the one `given`, else the one that fits.

    Where day and month could be either way round, a `known` format that fits decides.
    """
    if given:
        try:
            if parse_dates(cells, given).count():
                return given
        except pl.exceptions.PolarsError as error:
            raise ValueError(f"--date-format {given!r} is not a format like %d/%m/%Y.") from error
    formats = fitting_formats(cells)
    if known in formats:
        return known
    if len(formats) > 1 and not parse_dates(cells, formats[0]).equals(
        parse_dates(cells, formats[1])
    ):
        raise ValueError(
            f"The dates in column {cells.name!r}, such as {cells.drop_nulls()[0]!r}, could have "
            f"the day or the month first; pass --date-format {formats[0]} or {formats[1]}."
        )
    return formats[0] if formats else None


def _split(cells: pl.Series) -> pl.DataFrame:
    return tidy(cells).str.extract_groups(_STAMP).struct.unnest()


def _days(parts: pl.DataFrame, date_format: str) -> pl.Series:
    def part(name: str) -> pl.Expr:
        return pl.col(name).cast(pl.Float64, strict=False).fill_null(0)

    day = pl.col("day").str.to_date(date_format, strict=False).cast(pl.Int32)
    afternoon = pl.col("half").str.to_lowercase() == "pm"
    hour = (part("hour") % 12 + 12 * afternoon).fill_null(part("hour"))
    zone = (part("hours") + part("minutes") / 60) * pl.when(side="-").then(-1).otherwise(1)
    hours = hour + part("minute") / 60 + part("second") / 3600 - zone
    return parts.select(pl.when(day > _YEAR_1000).then(day + hours / 24)).to_series()
