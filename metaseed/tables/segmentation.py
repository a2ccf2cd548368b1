"""The whole job on a table: choose and prepare the columns, cluster, and describe the result."""

import inspect
import os
import shlex
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from metaseed.tables.describe.naming import id_column
from metaseed.tables.fitting import Fitter
from metaseed.tables.labelled import check_names
from metaseed.tables.model import TableModel
from metaseed.tables.prepare.choice import Choice, Wishes, choose_columns, keep_columns
from metaseed.tables.prepare.drift import check_units
from metaseed.tables.prepare.preparation import Preparation
from metaseed.tables.prepare.scaling import check_scale
from metaseed.tables.read.dates import check_format
from metaseed.tables.read.sources import as_table
from metaseed.tables.read.table import Table
from metaseed.tables.result import Segmentation
from metaseed.tables.sizing import Sizing, sized_segments
from metaseed.tables.transactions import Aggregation, likely_customer


def cluster_table(
    data: Any,
    n_clusters: int | str | range = "auto",
    *,
    columns: Sequence[str] | None = None,
    add: Sequence[str] = (),
    ignore: Sequence[str] = (),
    per: str | None = None,
    names: Mapping[int, str] | None = None,
    from_model: TableModel | str | os.PathLike[str] | None = None,
    scale: str = "standard",
    keep_outliers: bool = False,
    keep_placeholders: bool = False,
    date_format: str | None = None,
    size_min: Any = None,
    size_max: Any = None,
    equal_sizes: bool = False,
    weight: str | None = None,
    method: type | None = None,
    random_state: int | None = 0,
    scratch: Path | None = None,
    **settings: Any,
) -> Segmentation:
    """Cluster a pandas or polars frame, an array, a path, or the result of `read_table`.

    Parameters
    ----------
    n_clusters : int, "auto" or range
        Unless it is a number: the separated groups, or else the finest stable partition.
    columns, add, ignore : names, optional
        Use exactly these columns, these as well, or never these.
    per : str, optional
        The rows are transactions: first make one row for each value of this column.
    names : {cluster: name}, optional
    from_model : TableModel, or the path of one or of its folder, optional
        Keep its columns, scales, clusters and names, and move its centres to these rows.
    scale : "standard", "minmax" or "none"
    keep_outliers : bool
        Fit `KMeans` to all rows, in place of `RobustKMeans`.
    keep_placeholders : bool
        Take numbers such as -999 as they are, though they seem to stand for a missing value.
    date_format : str, optional
        Such as "%d/%m/%Y", for a date that is used and whose day and month could be swapped.
    size_min, size_max, equal_sizes
        As in `KMeans`. A refit keeps the earlier model's, unless any is given.
    weight : str, optional
        A column of weights, such as demand. Sizes are then its sums.
    method : class, optional
        Another estimator, such as one of `metaseed.methods`.
    scratch : Path, optional
        The folder for the prepared matrix of a large table; by default the system's temporary one.
    **settings
        For the estimator: `optimizer`, `effort`, `n_jobs` and so on.
    """
    from metaseed import KMeans, RobustKMeans

    wishes = Wishes(columns, add, ignore, scale, not keep_placeholders, date_format)
    _check(wishes)
    names = check_names(names or {}, n_clusters if isinstance(n_clusters, Integral) else None)
    sizing = Sizing(size_min, size_max, equal_sizes, weight)
    if sizing and method is not None and not issubclass(method, KMeans):
        raise ValueError("Size limits and weights are not offered with a published method.")
    if from_model is None:
        table, earlier, aggregation = as_table(data), None, None
        if per is not None:
            table, aggregation = _aggregated(table, per, wishes)
            wishes.describing = aggregation.describing
            wishes.measured = set(table.columns) - aggregation.carried
        sizing = sizing.matched_to(table)
        wishes.describing = {**wishes.describing, **sizing.describing}
        _check_count(n_clusters, table.n_rows, table.origin.name)
        preparation, choice = _plan(table, wishes, not keep_outliers)
        method = method or (KMeans if keep_outliers else RobustKMeans)
    else:
        earlier = from_model if isinstance(from_model, TableModel) else TableModel.load(from_model)
        _check_kept(earlier, n_clusters, wishes, per, keep_outliers, method)
        method, n_clusters = type(earlier.estimator), int(earlier.estimator.n_clusters_)
        settings = {"metric": earlier.estimator.metric, **settings}
        names = check_names(earlier.names | names, n_clusters)
        aggregation, scale = earlier.aggregation, earlier.scale
        table = earlier.rows_of(data, date_format)
        sizing = sizing.after(earlier.sizing).matched_to(table)
        preparation = earlier.preparation.matched_to(table, date_format).described_by(table)
        check_units(earlier.preparation.columns, preparation.columns)
        choice = keep_columns(table, preparation.columns, wishes)

    if _can_ignore_missing(method, settings):
        settings, preparation = (
            {**settings, "missing": "ignore"},
            replace(preparation, profiles=None),
        )
    elif preparation.profiles is None:
        preparation = preparation.filling(table)
    prepared = preparation.apply(table, scratch)
    _check_count(n_clusters, len(prepared.matrix), table.origin.name)
    fitter = Fitter(prepared.matrix, method, random_state, settings)
    if sizing:
        weights = sizing.weights(table, prepared, preparation.seeks_placeholders)
        centers = earlier.estimator.cluster_centers_ if earlier else None
        segments = sized_segments(fitter, sizing, weights, n_clusters, centers)
    elif earlier is None:
        segments = fitter.segments(n_clusters)
    else:
        segments = fitter.refitted(earlier.estimator.cluster_centers_)
    names = check_names(names, int(segments.estimator.n_clusters_))
    if aggregation is None and (customer := likely_customer(table, choice.findings)):
        warnings.warn(
            f"The rows look like transactions, so these are clusters of transactions. For segments "
            f"of customers, pass --per {shlex.quote(customer)}.",
            stacklevel=2,
        )
    unused = [finding for finding in choice.findings if finding.name in choice.left_out]
    ids = table.columns[0] if aggregation else id_column(unused)
    aggregation = aggregation and replace(aggregation, n_days=table.origin.n_days)
    model = TableModel(
        preparation, segments.estimator, names, aggregation, scale=scale, sizing=sizing
    )
    return Segmentation(choice, prepared, segments, model, ids, earlier)


def prepare_table(
    data: Any,
    *,
    columns: Sequence[str] | None = None,
    add: Sequence[str] = (),
    ignore: Sequence[str] = (),
    scale: str = "standard",
    keep_placeholders: bool = False,
) -> tuple[np.ndarray, dict[str, str]]:
    """Return the matrix that `KMeans` would get for a table, and each unused column's reason.

    Missing cells are filled, so that any method can take it.
    """
    table, wishes = as_table(data), Wishes(columns, add, ignore, scale, not keep_placeholders)
    _check(wishes)
    preparation, choice = _plan(table, wishes, False)
    return preparation.filling(table).apply(table).matrix, choice.left_out


def _can_ignore_missing(method: type, settings: Mapping[str, Any]) -> bool:
    asked = settings.get("metric", "euclidean"), settings.get("missing", "ignore")
    return "missing" in inspect.signature(method).parameters and asked == ("euclidean", "ignore")


def _check(wishes: Wishes) -> None:
    check_scale(wishes.scale)
    check_format(wishes.date_format)


def _aggregated(table: Table, per: str, wishes: Wishes) -> tuple[Table, Aggregation]:
    with warnings.catch_warnings(record=True) as held:  # of no use if the column is refused
        aggregation = Aggregation.fit(table, per, wishes.seek_placeholders, wishes.date_format)
        totals = aggregation.apply(table)
    if all(block[:, 1].max() == 1 for block in totals.blocks()):
        raise ValueError(
            f"Column {aggregation.key!r} has one row for each value, so --per has no rows to join."
        )
    for warning in held:
        warnings.warn(warning.message, stacklevel=3)
    return totals, aggregation


def _plan(table: Table, wishes: Wishes, robust: bool) -> tuple[Preparation, Choice]:
    if table.n_rows == 1:
        raise ValueError(f"{table.origin.name} has only one row, so there is nothing to cluster.")
    choice = choose_columns(table, wishes)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # overflow is refused
        fitted = Preparation.fit(table, choice.used, wishes.scale, robust, wishes.seek_placeholders)
    return fitted, replace(choice, used=fitted.columns)


def _check_count(n_clusters: object, n_rows: int, source: str) -> None:
    least = min(n_clusters, default=1) if isinstance(n_clusters, range) else n_clusters
    if isinstance(least, int) and least > n_rows:
        raise ValueError(f"k={least} is more than the {n_rows:,} rows to cluster in {source}.")


def _check_kept(
    model: TableModel,
    n_clusters: object,
    wishes: Wishes,
    per: str | None,
    keep_outliers: bool,
    method: type | None,
) -> None:
    """Refuse an option that would change what a refit keeps."""
    if hasattr(model.estimator, "export_state"):
        raise ValueError("--from takes a K-means model, not one of a published method.")
    own_per = model.aggregation.key.casefold() if model.aggregation else None
    differs = {
        "-k": n_clusters not in ("auto", model.estimator.n_clusters_),
        "--columns": wishes.columns is not None,
        "--add": wishes.add,
        "--ignore": wishes.ignore,
        "--per": per is not None and per.casefold() != own_per,
        "--scale": wishes.scale not in ("standard", model.scale),
        "--keep-outliers": keep_outliers and hasattr(model.estimator, "detect"),
        "--keep-placeholders": model.preparation.seeks_placeholders > wishes.seek_placeholders,
        "--method": method is not None,
    }
    if option := next((option for option, given in differs.items() if given), None):
        raise ValueError(f"--from keeps the earlier model's set-up, so {option} cannot change it.")
