"""The options that `cluster` and `predict` share."""

from pathlib import Path
from typing import Annotated

import typer

File = Annotated[Path, typer.Argument(metavar="FILE", help="CSV, text, xlsx, Parquet or npy.")]
Sheet = Annotated[str | None, typer.Option(metavar="NAME", help="The sheet of a workbook.")]
Encoding = Annotated[str | None, typer.Option(metavar="NAME", help="Such as utf-8 or cp1252.")]
Separator = Annotated[str | None, typer.Option(metavar="CHAR", help="A character, tab or space.")]
Decimal = Annotated[str | None, typer.Option(metavar="CHAR", help="The decimal mark: . or ,")]
HeaderRow = Annotated[
    int | None, typer.Option(metavar="N", help="The row with the column names; 0 for none.")
]
DateFormat = Annotated[str | None, typer.Option(metavar="FORMAT", help="Such as %d/%m/%Y.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print the summary as JSON.")]
