"""What a refit with --from keeps of the earlier model, and which options and edits it refuses."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from metaseed.tables.dictionary.entry import INPUT, Entry, overlay
from metaseed.tables.dictionary.plan import (
    ColumnOptions,
    ColumnPlan,
    keep_columns,
    match_entries,
    warn_of_absent,
)
from metaseed.tables.model import TableModel
from metaseed.tables.prepare.drift import check_units
from metaseed.tables.prepare.preparation import Preparation
from metaseed.tables.read.sources import as_table

_KEPT = "--from keeps the earlier model's set-up"


def check_options(
    model: TableModel,
    n_clusters: object,
    options: ColumnOptions,
    per: str | None,
    spread: str | None,
    keep_outliers: bool,
    method: type | None,
) -> None:
    """Refuse an option that would change what a refit keeps."""
    if hasattr(model.estimator, "export_state"):
        raise ValueError("--from takes a K-means model, not one of a published method.")
    step = model.aggregation
    own_per = step.key.casefold() if step else None
    own_spread = step.spread.column.casefold() if step and step.spread else None
    row_scales = {column.row_scale for column in model.preparation.columns}
    differs = {
        "-k": n_clusters not in ("auto", model.estimator.n_clusters_),
        "--columns": options.columns is not None,
        "--add": options.add,
        "--ignore": options.ignore,
        "--per": per is not None and per.casefold() != own_per,
        "--spread": spread is not None and spread.casefold() != own_spread,
        "--scale": options.scale not in ("standard", model.scale),
        "--row-scale": options.row_scale not in (None, *row_scales),
        "--keep-outliers": keep_outliers and hasattr(model.estimator, "detect"),
        "--keep-placeholders": model.preparation.seeks_placeholders > options.seek_placeholders,
        "--method": method is not None,
    }
    if option := next((option for option, given in differs.items() if given), None):
        raise ValueError(f"{_KEPT}, so {option} cannot change it.")


def plan_refit(
    model: TableModel, data: Any, declared: Mapping[str, Entry], date_format: str | None
) -> tuple[ColumnPlan, Preparation]:
    """Find the earlier model's columns in a new table. Edits may change labels and descriptions."""
    source = as_table(data)
    table = model.rows_of(source, date_format)
    preparation = model.preparation.matched_to(table, date_format).described_by(table)
    check_units(model.preparation.columns, preparation.columns, table.origin.period_dependent)
    warn_of_absent(declared, [source, table])
    stored, edits = (match_entries(x, table) for x in (model.dictionary, declared))
    used = {column.input_name for column in preparation.columns}
    for name, edit in edits.items():
        if name in used:
            _refuse_change(edit, stored.get(name, Entry(name, INPUT)))
        elif edit.role == INPUT:
            raise edit.error(f"was not an input, and {_KEPT}")
    plan = keep_columns(table, preparation.columns, overlay(stored, edits), date_format)
    if model.aggregation:
        stored, edits = (match_entries(x, source) for x in (model.dictionary, declared))
        for name in (name for name in source.columns if name not in plan.entries):
            kept = stored.get(name, Entry(name))
            if name in edits:
                _refuse_change(edits[name], kept)
            plan.sources[name] = replace(kept, reason="as in the earlier model")
    return plan, preparation


def _refuse_change(edit: Entry, kept: Entry) -> None:
    """Only what the model states can be contradicted; one of an earlier version states little."""
    is_whole = kept.role == INPUT and kept.type
    for name, value in edit.declared().items():
        is_stated = is_whole or getattr(kept, name) or name in ("role", "min", "max", "aggregate")
        if name != "label" and is_stated and value != getattr(kept, name):
            raise edit.error(f"differs in its {name} from the earlier model, and {_KEPT}")
