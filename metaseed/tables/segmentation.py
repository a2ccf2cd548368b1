"""The whole job on a table: choose and prepare the columns, cluster, and describe the result."""

import inspect
import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from metaseed.tables.describe.naming import id_column
from metaseed.tables.describe.repeated import recurring_customer, transactions_hint
from metaseed.tables.dictionary.entry import INPUT, Entry, overlay
from metaseed.tables.dictionary.per_key import plan_per_key
from metaseed.tables.dictionary.plan import (
    ColumnOptions,
    ColumnPlan,
    declared_weight,
    match_entries,
    plan_columns,
    warn_of_absent,
)
from metaseed.tables.dictionary.sheet import read_dictionary
from metaseed.tables.fitting import Fitter
from metaseed.tables.labelled import check_names
from metaseed.tables.model import TableModel
from metaseed.tables.prepare.preparation import Preparation
from metaseed.tables.prepare.row_scale import check_row_scale
from metaseed.tables.prepare.scaling import check_scale
from metaseed.tables.read.dates import check_format
from metaseed.tables.read.sources import as_table
from metaseed.tables.read.table import Table
from metaseed.tables.refit import check_options, plan_refit
from metaseed.tables.result import Segmentation
from metaseed.tables.sizing import Sizing, sized_segments
from metaseed.tables.transactions import Aggregation


def cluster_table(
    data: Any,
    n_clusters: int | str | range = "auto",
    *,
    columns: Sequence[str] | None = None,
    add: Sequence[str] = (),
    ignore: Sequence[str] = (),
    dictionary: Any = None,
    per: str | None = None,
    spread: str | None = None,
    names: Mapping[int, str] | None = None,
    from_model: TableModel | str | os.PathLike[str] | None = None,
    scale: str = "standard",
    row_scale: str | None = None,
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
    dictionary : path, data frame, list of rows or {column: {field: value}}, optional
        A data dictionary, or part of one. It wins over the proposal, and the options over it.
    per : str, optional
        The rows are transactions: first make one row for each value of this column.
    spread : str, optional
        With `per`: make a column for each value of this column, such as a category or a year.
    names : {cluster: name}, optional
    from_model : TableModel, or the path of one or of its folder, optional
        Keep its columns, scales, clusters and names, and move its centres to these rows.
    scale : "standard", "minmax" or "none"
    row_scale : "center", "share" or "standard", optional
        Scale like inputs within each row, so that their shape counts and their level does not.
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

    options = ColumnOptions(
        columns, add, ignore, weight, scale, row_scale, not keep_placeholders, date_format
    )
    _check(options)
    declared = _declared(dictionary)
    names = check_names(names or {}, n_clusters if isinstance(n_clusters, Integral) else None)
    sizing = Sizing(size_min, size_max, equal_sizes, weight)
    if from_model is None:
        plan, aggregation = _plan(as_table(data), declared, options, per, spread)
        table, earlier, sizing = plan.table, None, replace(sizing, weight=plan.weight)
        _check_count(n_clusters, table.n_rows, table.origin.name)
        preparation = _fit_scales(plan, options, robust=not keep_outliers)
        method = method or (KMeans if keep_outliers else RobustKMeans)
    else:
        earlier = from_model if isinstance(from_model, TableModel) else TableModel.load(from_model)
        check_options(earlier, n_clusters, options, per, spread, keep_outliers, method)
        method, n_clusters = type(earlier.estimator), int(earlier.estimator.n_clusters_)
        settings = {"metric": earlier.estimator.metric, **settings}
        names = check_names(earlier.names | names, n_clusters)
        aggregation, scale = earlier.aggregation, earlier.scale
        plan, preparation = plan_refit(earlier, data, declared, date_format)
        table, sizing = plan.table, replace(sizing, weight=weight or declared_weight(declared))
        sizing = sizing.after(earlier.sizing).matched_to(table)
    if sizing and not issubclass(method, KMeans):
        raise ValueError("Size limits and weights are not offered with a published method.")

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
    if aggregation is None and (customer := recurring_customer(plan)):
        warnings.warn(transactions_hint(customer), stacklevel=2)
    ids = table.columns[0] if aggregation else id_column(plan)
    aggregation = aggregation and replace(aggregation, n_days=table.origin.n_days)
    kept = _entries_to_keep(plan, overlay(earlier.dictionary, declared) if earlier else declared)
    model = TableModel(
        preparation, segments.estimator, names, aggregation, None, scale, sizing, kept
    )
    return Segmentation(plan, prepared, segments, model, ids, earlier)


def prepare_table(
    data: Any,
    *,
    columns: Sequence[str] | None = None,
    add: Sequence[str] = (),
    ignore: Sequence[str] = (),
    dictionary: Any = None,
    scale: str = "standard",
    row_scale: str | None = None,
    keep_placeholders: bool = False,
) -> tuple[np.ndarray, dict[str, str]]:
    """Return the matrix that `KMeans` would get for a table, and each unused column's reason.

    Missing cells are filled, so that any method can take it.
    """
    options = ColumnOptions(columns, add, ignore, None, scale, row_scale, not keep_placeholders)
    _check(options)
    plan, _ = _plan(as_table(data), _declared(dictionary), options)
    preparation = _fit_scales(plan, options, robust=False)
    return preparation.filling(plan.table).apply(plan.table).matrix, plan.left_out


def _declared(dictionary: Any) -> dict[str, Entry]:
    return {} if dictionary is None else read_dictionary(dictionary)


def _can_ignore_missing(method: type, settings: Mapping[str, Any]) -> bool:
    asked = settings.get("metric", "euclidean"), settings.get("missing", "ignore")
    return "missing" in inspect.signature(method).parameters and asked == ("euclidean", "ignore")


def _check(options: ColumnOptions) -> None:
    check_scale(options.scale)
    check_row_scale(options.row_scale)
    check_format(options.date_format)


def _plan(
    table: Table,
    declared: Mapping[str, Entry],
    options: ColumnOptions,
    per: str | None = None,
    spread: str | None = None,
) -> tuple[ColumnPlan, Aggregation | None]:
    if table.n_rows == 1:
        raise ValueError(f"{table.origin.name} has only one row, so there is nothing to cluster.")
    if per is not None:
        plan, aggregation = plan_per_key(table, declared, options, per, spread)
    elif spread is not None:
        raise ValueError("--spread needs --per, which says whose rows are joined.")
    else:
        plan, aggregation = plan_columns(table, match_entries(declared, table), options), None
    warn_of_absent(declared, [table, plan.table])
    return plan, aggregation


def _fit_scales(plan: ColumnPlan, options: ColumnOptions, robust: bool) -> Preparation:
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # overflow is refused
        return Preparation.fit(
            plan.table, plan.inputs, options.scale, robust, options.seek_placeholders
        )


def _entries_to_keep(plan: ColumnPlan, declared: Mapping[str, Entry]) -> dict[str, Entry]:
    """The inputs' entries. Of other columns, only what was declared: the rest shows their cells."""
    kept = {
        name: entry if entry.role == INPUT else replace(entry, values={}, missing=())
        for name, entry in plan.sources.items()
    }
    kept |= match_entries(declared, plan.table)
    for name, entry in plan.entries.items():
        if entry.role == INPUT:
            kept[name] = entry
        elif name in plan.decided:
            kept[name] = replace(kept.get(name, Entry(name)), role=entry.role)
    return kept


def _check_count(n_clusters: object, n_rows: int, source: str) -> None:
    least = min(n_clusters, default=1) if isinstance(n_clusters, range) else n_clusters
    if isinstance(least, int) and least > n_rows:
        raise ValueError(f"k={least} is more than the {n_rows:,} rows to cluster in {source}.")
