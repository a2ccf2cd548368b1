"""All that is said about a table's clusters, gathered from the rest of this package."""

from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from metaseed.tables.describe.checks import Check, run_checks
from metaseed.tables.describe.naming import RowNames, name_column
from metaseed.tables.describe.outlier_causes import describe_outliers, leading_causes
from metaseed.tables.describe.profiles import Profiles, ProfileSums
from metaseed.tables.describe.row_map import map_rows
from metaseed.tables.describe.rules import RuleFinder
from metaseed.tables.dictionary.plan import ColumnPlan
from metaseed.tables.labelled import LabelledRows
from metaseed.tables.prepare.columns import decode, read_values

_TYPICAL = 5
_SMALL_TABLE = 500  # rows, all of which are named
_MOST_RULES = 50
_MANY_OUTLIERS = 10  # from which they may have something in common


class Description:
    """Profiles cover all rows. Rules, typical members and the map come from the table's sample."""

    def __init__(self, rows: LabelledRows, plan: ColumnPlan, centers: np.ndarray) -> None:
        self._rows, self._plan, self._centers = rows, plan, np.asarray(centers, float)
        table, blank = rows.table, rows.prepared.blank_rows
        self._has_cluster = rows.labels[table.sample_rows] >= 0
        self._table_rows = table.sample_rows[self._has_cluster]
        self._sampled = self._table_rows - np.searchsorted(blank, self._table_rows)
        self.names = RowNames(table, name_column(plan))

    @cached_property
    def used(self) -> Profiles:
        """The profiles in the columns that were clustered."""
        prepared, (labels, outliers, _) = self._rows.prepared, self._rows.assignment
        columns = prepared.columns
        sums = ProfileSums(columns, self._rows.n_clusters, decode(self._centers, columns))
        for block in prepared.slices():
            sums.add(decode(prepared.observed(block), columns), labels[block], outliers[block])
        return Profiles(sums)

    @cached_property
    def unused(self) -> Profiles | None:
        """The profiles in the other columns."""
        rows, columns, table = self._rows, self._plan.describing, self._rows.table
        if not columns:
            return None

        def read(block: pl.DataFrame, start: int) -> tuple[np.ndarray, slice]:
            return read_values(table, block, columns), slice(start, start + block.height)

        first = np.fmin.reduce(read_values(table, table.sample.head(100), columns), keepdims=True)
        sums = ProfileSums(columns, rows.n_clusters, first)
        for values, block in table.map_blocks(read):
            sums.add(values, rows.labels[block], rows.outliers[block])
        return Profiles(sums)

    def checks(self) -> list[Check]:
        """Return the checks of the result that fail."""
        labels = self._rows.labels[self._rows.table.sample_rows]
        return run_checks(self._plan, labels, self.used, self.unused)

    def summary(self) -> dict[str, Any]:
        """Return the description as plain JSON values."""
        rows, used = self._rows, self.used
        profiles = used.described(True) + (self.unused.described(False) if self.unused else [])
        return {
            "features": [used.feature(j) for j in range(len(used.owners))],
            "telling_features": used.telling_features(),
            "profiles": sorted(profiles, key=lambda column: -column["strength"]),
            "name_column": self.names.column,
            "n_rows_for_rules": len(self._sampled),
            "clusters": self._clusters(),
            "worst_outliers": describe_outliers(rows, used, self.names),
            "outliers_in_common": self._outliers_in_common(),
        }

    def map(self) -> dict[str, Any]:
        """Return up to a few thousand rows on two axes, for drawing."""
        return map_rows(self._rows, self._sampled, self._centers, self.names)

    def _clusters(self) -> list[dict[str, Any]]:
        rows, used, unused = self._rows, self.used, self.unused
        means, shades, sizes, flagged = (
            used.plain_means(),
            used.shades(),
            rows.sizes,
            rows.n_outliers,
        )
        labels, members = rows.labels[self._table_rows], self._members()
        clusters = []
        for c, contrasts in enumerate(used.contrasts):
            relevance = np.maximum.reduceat(np.abs(contrasts), used.starts) + used.strengths
            relevance *= used.is_eligible[used.starts]
            clusters.append(
                {"cluster": c, "name": rows.names.get(c), "size": int(sizes[c])}
                | {"n_outliers": int(flagged[c]), "means": means[c]}
                | {"contrasts": contrasts.round(2).tolist(), "shades": shades[c].tolist()}
                | {"stands_out": used.standing_out(c), "traits": used.own_traits(c)}
                | {"other_traits": unused.traits(c, unused.standing_out(c)) if unused else []}
                | {"rule": self._rules.rule(labels == c, relevance) if c < _MOST_RULES else None}
                | {"typical": members[c][:_TYPICAL]}
                | {"members": members[c] if rows.table.n_rows <= _SMALL_TABLE else None}
            )
        return clusters

    def _members(self) -> list[list[dict[str, Any]]]:
        """Each cluster's rows, the most typical first; missing values make a row less so."""
        rows, labels = self._rows, self._rows.labels[self._table_rows]
        squares = (rows.prepared.observed(self._sampled) - self._centers[labels]) ** 2
        usual = np.nansum(squares, axis=0) / np.maximum((~np.isnan(squares)).sum(axis=0), 1)
        distances = np.where(np.isnan(squares), usual, squares).sum(axis=1)
        order = np.lexsort((distances, rows.outliers[self._table_rows], labels))
        most = None if rows.table.n_rows <= _SMALL_TABLE else _TYPICAL
        edges = np.searchsorted(labels[order], range(1, rows.n_clusters))
        groups = [own[:most] for own in np.split(self._table_rows[order], edges)]
        names = iter(self.names.of(np.concatenate(groups)))
        return [[{"row": row + 1, "name": next(names)} for row in own.tolist()] for own in groups]

    @cached_property
    def _rules(self) -> RuleFinder:
        table, columns = self._rows.table, self._rows.prepared.columns
        return RuleFinder(columns, read_values(table, table.sample, columns)[self._has_cluster])

    def _outliers_in_common(self) -> dict[str, Any] | None:
        rows, used = self._rows, self.used
        if (flagged := rows.outliers[self._table_rows]).sum() < _MANY_OUTLIERS:
            return None
        rule = self._rules.rule(flagged, (1 + used.strengths) * used.is_eligible[used.starts])
        is_telling = rule and rule["recall"] > 0.5 and rule["precision"] > 5 * flagged.mean()
        return {"causes": leading_causes(rows, used), "rule": rule if is_telling else None}
