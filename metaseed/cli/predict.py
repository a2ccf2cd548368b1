"""`metaseed predict`: apply a model to the next export."""

from argparse import ArgumentError, ArgumentParser, Namespace
from pathlib import Path
from warnings import warn

from metaseed._files import whole_files
from metaseed.cli.own_files import RunFolder, is_labelled_rows, is_model, is_moves
from metaseed.cli.process import load_scikit_learn
from metaseed.cli.table_options import add_table_options, reading_options, stem
from metaseed.cli.table_output import show_assigned, show_json, told_warnings


def add_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", type=Path, help="A model.json of `cluster`, or its folder.")
    add(
        "--out",
        metavar="FILE",
        type=Path,
        help="The labelled rows, as CSV or xlsx. [FILE-clusters.csv]",
    )
    add_table_options(parser)


def command(given: Namespace) -> None:
    """Assign the rows of a new table to the clusters of a model."""
    if not _names_model(given.model) and _names_model(given.file):
        raise ArgumentError(
            None, f"The model comes first: metaseed predict {given.file} {given.model}"
        )
    reading = reading_options(given)
    load_scikit_learn()
    from metaseed._progress import ProgressBar
    from metaseed.methods import METHODS
    from metaseed.tables import TableModel, read_table
    from metaseed.tables.model import model_path
    from metaseed.tables.xlsx import write_workbook

    out = given.out or Path(f"{stem(given.file)}-clusters.csv")
    path, targets = model_path(given.model), [out, out.with_name(f"{out.stem}-moves.csv")]
    _spare_members(out)

    def is_own(file: Path) -> bool:
        return is_labelled_rows(file) if file == out else is_moves(file)

    outputs = whole_files(targets, [path, given.file], is_own, optional=targets[1:])
    with outputs as (draft, moves), told_warnings() as warnings:
        model = TableModel.load(path, METHODS)
        table = read_table(given.file, **reading)
        rows = model.predict(table, date_format=given.date_format, scratch=draft.parent)
        if model.sizing.limits:
            warn(
                "predict keeps the model's prices, not its size limits, so these sizes may break "
                "them; to meet them, use cluster with --from.",
                stacklevel=1,
            )
        if out.suffix.lower() == ".xlsx":
            write_workbook(draft, rows)
        else:
            with ProgressBar(enabled=True) as progress:
                rows.write_csv(draft, progress=lambda share: progress("Writing", share))
        if rows.moves is not None and len(rows.moves):
            rows.write_moves(moves)
        summary = rows.summary()
        written = [str(x) for x in targets[: 1 + moves.exists()]]

    summary |= {"warnings": warnings, "outputs": written}
    (show_json if given.json else show_assigned)(summary)


def _spare_members(out: Path) -> None:
    """The labelled rows beside a model are the only record of its members."""
    if out.name.lower() in ("clusters.csv", "clusters.xlsx") and (
        is_model(out.with_name("model.json")) or RunFolder(out.parent, "cluster").listed
    ):
        raise ValueError(
            f"{out} is for the members of the clusters in that folder; choose another --out."
        )


def _names_model(path: Path) -> bool:
    return path.suffix.lower() == ".json" or (path / "model.json").is_file()
