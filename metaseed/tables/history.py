"""Setting a table's clusters beside those of the table that a model was fitted on."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from metaseed.tables.describe.naming import id_keys
from metaseed.tables.read.sources import read_table
from metaseed.tables.read.table import Table

_MOST_LISTED = 20  # ids for each kind of move
_LEAST_KAPPA = 0.5  # Cohen's: halfway from strangers to rows of which none moved


@dataclass(eq=False)
class ClusterSizes:
    """What a model remembers of its rows: counts by cluster, and the column with their ids.

    The ids are no part of a model file. `members` fetches them, each with its cluster, if it can.
    """

    sizes: list[int]
    n_outliers: list[int]
    id_column: str | None
    members: Callable[[], pl.DataFrame | None] = field(default=lambda: None, repr=False)

    def read_beside(self, model_path: Path) -> pl.DataFrame | None:
        """Return the members in the labelled rows next to a model file, if they are its own."""
        path = model_path.with_name("clusters.csv")
        try:
            table = read_table(path, encoding="utf-8-sig", header_row=1, keep_rows=True)
            column = table.find(self.id_column or "") or table.find(f"'{self.id_column}")
        except (OSError, ValueError):
            return None
        if column is None or "cluster" not in table.columns:
            return None
        members = _members(
            (block[column], block["cluster"].cast(pl.Int32, strict=False))
            for block in table.blocks()
        )
        counts = dict(members["cluster"].value_counts().iter_rows())
        return members if counts == {c: n for c, n in enumerate(self.sizes) if n} else None


def members_of(table: Table, column: str, labels: np.ndarray) -> pl.DataFrame:
    """Return the id and the cluster of each row that has a cluster, and its place."""
    return _members(
        table.map_blocks(
            lambda block, start: (block[column], pl.Series(labels[start : start + block.height]))
        )
    )


def _members(blocks: Iterable[tuple[pl.Series, pl.Series]]) -> pl.DataFrame:
    parts = (
        pl.DataFrame({"id": id_keys(ids), "cluster": labels.cast(pl.Int32)})
        for ids, labels in blocks
    )
    return pl.concat(parts).with_row_index("row").filter(pl.col("cluster") >= 0)


def _counts_rows(members: pl.DataFrame) -> bool:
    """Whether each id is just its row's place in the file, from 0 or from 1."""
    offsets = members["id"].cast(pl.Int64, strict=False) - members["row"]
    return offsets.unique().head(2).to_list() in ([0], [1])


def _are_alike(pairs: pl.DataFrame) -> bool:
    """Whether paired rows share a cluster far more often than strangers would."""
    before, now = pairs.drop_nulls().select("earlier_cluster", "cluster").to_numpy().T
    if not len(now):
        return False
    chance = np.bincount(before, minlength=now.max() + 1)[now].mean() / len(now)
    return bool((before == now).mean() - chance >= _LEAST_KAPPA * (1 - chance))


class Comparison:
    """The earlier counts and, where rows can be told apart by their ids, who moved where."""

    def __init__(self, cluster_sizes: ClusterSizes, table: Table, labels: np.ndarray) -> None:
        self._earlier, self.id_column = (
            cluster_sizes,
            cluster_sizes.id_column and table.find(cluster_sizes.id_column),
        )
        earlier = cluster_sizes.members() if self.id_column else None
        self._pairs, self._n_unclear, self._ids_count_rows = None, 0, False
        if self.id_column and earlier is not None:
            both = (
                earlier.rename({"cluster": "earlier_cluster"}),
                members_of(table, self.id_column, labels),
            )
            repeated = pl.concat([each["id"].filter(each["id"].is_duplicated()) for each in both])
            is_clear = pl.col("id").is_not_null() & ~pl.col("id").is_in(
                repeated.drop_nulls().implode()
            )
            before, now = (each.filter(is_clear).drop("row") for each in both)
            self._n_unclear = both[1].height - now.height
            self._pairs = now.join(before, "id", "full", coalesce=True, maintain_order="left_right")
            self._ids_count_rows = all(map(_counts_rows, both))
            if self._ids_count_rows and not _are_alike(self._pairs):
                self._pairs = None

    @property
    def moves(self) -> pl.DataFrame | None:
        """The `id`, `earlier_cluster` and `cluster` of those who changed cluster."""
        if self._pairs is None:
            return None
        moved = self._pairs.filter(pl.col("earlier_cluster") != pl.col("cluster"))
        return moved.select("id", "earlier_cluster", "cluster")

    def summary(self) -> dict[str, Any]:
        """Return the comparison as plain JSON values."""
        cluster_sizes, moves = self._earlier, self.moves
        told: dict[str, Any] = {
            "sizes": cluster_sizes.sizes,
            "outliers_by_cluster": cluster_sizes.n_outliers,
        }
        told |= {
            "n_outliers": sum(cluster_sizes.n_outliers),
            "id_column": self.id_column,
            "moves": None,
        }
        told["ids_count_rows"] = self._ids_count_rows
        if self._pairs is not None and moves is not None:
            flows = moves.group_by("earlier_cluster", "cluster").agg(
                pl.len(), pl.col("id").head(_MOST_LISTED)
            )
            told["moves"] = {
                "n_stayed": self._pairs.drop_nulls().height - moves.height,
                "n_moved": moves.height,
                "n_new": self._pairs["earlier_cluster"].null_count(),
                "n_gone": self._pairs["cluster"].null_count(),
                "n_without_own_id": self._n_unclear,
                "flows": [
                    {"from": earlier, "to": now, "count": count, "ids": ids}
                    for earlier, now, count, ids in flows.sort("earlier_cluster", "cluster").rows()
                ],
            }
        return told
