"""`metaseed predict`: apply a model to the next export."""

from pathlib import Path
from typing import Annotated

import typer

from metaseed._files import whole_files
from metaseed.cli import table_options as options
from metaseed.cli.process import load_scikit_learn
from metaseed.cli.table_output import show_assigned, show_json, told_warnings


def command(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A model.json of `cluster`.")],
    file: options.File,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE.csv", help="The labelled rows.  [default: FILE-clusters.csv]"),
    ] = None,
    sheet: options.Sheet = None,
    encoding: options.Encoding = None,
    separator: options.Separator = None,
    decimal: options.Decimal = None,
    header_row: options.HeaderRow = None,
    date_format: options.DateFormat = None,
    as_json: options.AsJson = False,
) -> None:
    """Assign the rows of a new table to the clusters of a model."""
    load_scikit_learn()
    from metaseed._progress import ProgressBar
    from metaseed.methods import METHODS
    from metaseed.tables import TableModel, read_table

    out = out or Path(f"{file.stem}-clusters.csv")
    with whole_files([out], [model, file]) as (draft,), told_warnings() as warnings:
        fitted = TableModel.load(model, METHODS)
        table = read_table(
            file,
            sheet=sheet,
            encoding=encoding,
            separator=separator,
            decimal=decimal,
            header_row=header_row,
        )
        rows = fitted.predict(table, date_format=date_format, scratch=draft.parent)
        with ProgressBar(enabled=True) as progress:
            rows.write_csv(draft, progress=lambda share: progress("Writing", share))

    summary = rows.summary() | {"warnings": warnings, "outputs": [str(out)]}
    (show_json if as_json else show_assigned)(summary)
