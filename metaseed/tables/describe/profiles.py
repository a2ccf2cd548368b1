"""What the clusters are like in some columns, in the table's own units."""

import datetime
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.sparse import csc_array

from metaseed.tables.prepare.columns import Column
from metaseed.tables.prepare.places import LONGITUDE, longitude_near

_TRAITS, _LEAST_TRAIT = 3, 0.3  # how many a cluster gets, and from how many standard deviations
_SHARE_SPREAD = 0.5  # that of an even yes or no: a rare answer stands out only where it is common


class ProfileSums:
    """Sums by cluster over blocks of the values of `read_values`."""

    def __init__(self, columns: Sequence[Column], k: int, typical: np.ndarray) -> None:
        """`typical` holds values near each cluster's, about which sums keep their digits."""
        self.columns, self.k = columns, k
        self.numbers = [j for j, column in enumerate(columns) if not column.levels]
        self.skewed = [i for i, j in enumerate(self.numbers) if columns[j].knee]
        self._cofactors = np.array([columns[self.numbers[i]].knee for i in self.skewed])
        self._round = [i for i, j in enumerate(self.numbers) if columns[j].kind == LONGITUDE]
        self._typical = typical = np.nan_to_num(typical[:, self.numbers])
        for i in self._round:
            typical[:, i] = longitude_near(typical[:, i], columns[self.numbers[i]].center)
        self.origin = self.with_logs(np.median(typical, axis=0, keepdims=True))[0]
        self.count, self.total, self.squares = np.zeros((3, k, len(self.origin)))
        self.levels = {j: np.zeros((k, c.width)) for j, c in enumerate(columns) if c.levels}

    def with_logs(self, numbers: np.ndarray) -> np.ndarray:
        """Return the numbers, followed by the skewed ones on their log scale."""
        if not self.skewed:
            return numbers
        return np.hstack([numbers, np.arcsinh(numbers[:, self.skewed] / self._cofactors)])

    def add(self, values: np.ndarray, labels: np.ndarray, outliers: np.ndarray) -> "ProfileSums":
        """Outliers count toward shares, but would spoil a mean. The label -1 counts nowhere."""
        n, has_cluster, labels = len(labels), labels >= 0, np.maximum(labels, 0)
        for j, counts in self.levels.items():
            known = has_cluster & ~np.isnan(values[:, j])
            cells = labels[known] * counts.shape[1] + values[known, j].astype(int)
            counts += np.bincount(cells, minlength=counts.size).reshape(counts.shape)
        numbers = values[:, self.numbers] if self.levels or self._round else values
        for i in self._round:  # or a cluster across the date line would average to Greenwich
            numbers[:, i] = longitude_near(numbers[:, i], self._typical[labels, i])
        offsets = self.with_logs(numbers) - self.origin
        counted = has_cluster & ~outliers
        members = csc_array((1.0 * counted, labels, np.arange(n + 1)), (self.k, n))
        offsets[~counted] = 0
        if (blank := np.isnan(offsets)).any():
            offsets[blank] = 0
            self.count += members @ ~blank
        else:
            self.count += members.sum(axis=1)[:, None]
        self.total += members @ offsets
        with np.errstate(over="ignore"):  # an unused column may hold anything
            self.squares += members @ np.square(offsets, out=offsets)
        return self


class Profiles:
    """`means` and `spreads` have a row for each cluster and a last one for all.

    Their columns are the features: one for a number, and a share for each value of a category.
    `contrasts` are in standard deviations, and `strengths` the share of each column's variance
    that lies between the clusters.
    """

    def __init__(self, sums: ProfileSums) -> None:
        self.columns, k = list(sums.columns), sums.k
        widths = [len(column.levels) or 1 for column in self.columns]
        self.owners = np.repeat(np.arange(len(widths)), widths)
        self.starts = np.cumsum(widths) - widths
        self.means, self.spreads = np.full((2, k + 1, len(self.owners)), np.nan)
        self.contrasts, self.strengths = np.zeros((k, len(self.owners))), np.zeros(len(widths))
        self.log_moments = np.full((2, k + 1, len(self.owners)), np.nan)  # of skewed columns
        self.is_eligible = self._eligible_features(sums)
        with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
            self._add_numbers(sums)
            for j, counts in sums.levels.items():
                self._add_category(j, counts)
        self.contrasts, self.strengths = (
            np.nan_to_num(self.contrasts),
            np.nan_to_num(self.strengths),
        )

    def _eligible_features(self, sums: ProfileSums) -> np.ndarray:
        """Mark the features that can be traits: of near-copies, only the fullest column's."""
        counts = {j: own.sum() for j, own in sums.levels.items()}
        counts |= dict(zip(sums.numbers, sums.count.sum(axis=0).tolist(), strict=False))
        fullest: dict[str, int] = {}
        for j in sorted(counts, key=lambda j: (-counts[j], j)):
            fullest.setdefault(self.columns[j].copy_of or self.columns[j].name, j)
        return np.isin(self.owners, list(fullest.values()))

    def _add_numbers(self, sums: ProfileSums) -> None:
        count, total, squares = (
            np.vstack([part, part.sum(axis=0)]) for part in (sums.count, sums.total, sums.squares)
        )
        means = sums.origin + total / count
        spreads = np.sqrt(np.maximum(squares / count - (total / count) ** 2, 0))
        spreads[spreads < 1e-6 * spreads[-1]] = 0  # rounding
        unit = np.where(spreads[-1] > 0, spreads[-1], np.nan)
        contrasts = (means[:-1] - means[-1]) / unit
        strengths = np.nansum(count[:-1] * contrasts**2, axis=0) / count[-1]
        n, skewed, at = len(sums.numbers), sums.skewed, self.starts[sums.numbers]
        # Plain means are shown, so a skewed column is high only if it is so by them as well.
        shown = sums.with_logs(means[:, :n])[:, n:]
        by_logs, by_means = contrasts[:, n:], (shown[:-1] - shown[-1]) / unit[n:]
        contrasts[:, skewed] = np.median([by_logs, by_means, np.zeros_like(by_logs)], axis=0)
        strengths[skewed] = strengths[n:]
        self.means[:, at], self.spreads[:, at] = means[:, :n], spreads[:, :n]
        self.log_moments[:, :, at[skewed]] = means[:, n:], spreads[:, n:]
        self.contrasts[:, at], self.strengths[sums.numbers] = contrasts[:, :n], strengths[:n]

    def _add_category(self, j: int, counts: np.ndarray) -> None:
        counts = np.vstack([counts, counts.sum(axis=0)])
        sizes = counts.sum(axis=1, keepdims=True)
        own = self.owners == j
        self.means[:, own] = shares = counts / sizes
        self.contrasts[:, own] = (shares[:-1] - shares[-1]) / _SHARE_SPREAD
        between = np.nansum(sizes[:-1] * (shares[:-1] - shares[-1]) ** 2) / sizes[-1, 0]
        self.strengths[j] = between / (1 - (shares[-1] ** 2).sum() or np.nan)

    def feature(self, j: int) -> dict[str, Any]:
        """Name a feature, and give its mean over all clusters."""
        column = self.columns[self.owners[j]]
        level = column.levels[j - self.starts[self.owners[j]]] if column.levels else None
        return {
            "name": column.title if level is None else f"{column.title} = {level}",
            "kind": column.kind,
            "unit": "%" if column.levels else column.unit,
            "mean": plain_value(column, self.means[-1, j]),
        }

    def plain_means(self) -> list[list[Any]]:
        """Return `means` as JSON values."""
        columns = [self.columns[owner] for owner in self.owners]
        return [list(map(plain_value, columns, row)) for row in self.means.tolist()]

    def shades(self) -> np.ndarray:
        """Return 0 where a cluster is usual, 1 where it stands out, and 2 where it does by far."""
        return np.digitize(np.abs(self.contrasts), [_LEAST_TRAIT, 1])

    def standing_out(self, cluster: int) -> list[int]:
        """Return the few features that set a cluster apart: one of a column and of its copies."""
        contrasts = self.contrasts[cluster]
        is_share = np.isnan(self.spreads[-1])
        sizes = np.where(is_share, contrasts, np.abs(contrasts))  # say what it is, not what not
        return self._leading(sizes, _LEAST_TRAIT)

    def telling_features(self, after: Sequence[int] = ()) -> list[int]:
        """Return the few features in which the clusters differ most, `after` some others."""
        spans = np.median(np.abs(self.contrasts), axis=0)  # not those of one small cluster
        return self._leading(spans, spans[self.is_eligible].max() / 2, after)

    def traits(self, cluster: int, features: Sequence[int]) -> list[dict[str, Any]]:
        """Give a cluster's value in these features, and on which side of the overall one it is."""
        traits = []
        for j in features:
            value = plain_value(self.columns[self.owners[j]], self.means[cluster, j])
            contrast = self.contrasts[cluster, j]
            side = int(np.sign(contrast)) if abs(contrast) >= _LEAST_TRAIT else 0
            traits.append(self.feature(j) | {"value": value, "side": side})
        return [trait for trait in traits if trait["value"] is not None]

    def own_traits(self, cluster: int) -> list[dict[str, Any]]:
        """Those that stand out; if they are few, also those in which other clusters do."""
        own = self.standing_out(cluster)
        return self.traits(cluster, own if len(own) > 1 else self.telling_features(own))

    def described(self, is_used: bool) -> list[dict[str, Any]]:
        """Describe each column: a line for a number, and one for each value of a category."""
        means = list(zip(*self.plain_means(), strict=True))
        spreads = [[x if x < np.inf else None for x in own] for own in self.spreads.T.tolist()]
        shades = (self.shades() * np.sign(self.contrasts)).astype(int).T.tolist()
        return [
            {"name": column.name, "label": column.title, "kind": column.kind, "used": is_used}
            | {"unit": "%" if column.levels else column.unit, "strength": round(strength, 4)}
            | {
                "lines": [
                    {"level": level, "values": list(means[j][:-1]), "overall": means[j][-1]}
                    | {"shades": shades[j], "spreads": None if column.levels else spreads[j]}
                    for j, level in enumerate(column.levels or [None], start)
                ]
            }
            for column, start, strength in zip(
                self.columns, self.starts.tolist(), self.strengths.tolist(), strict=True
            )
        ]

    def _leading(self, sizes: np.ndarray, least: float, after: Sequence[int] = ()) -> list[int]:
        sizes, found = np.where(self.is_eligible, sizes, -1), list[int]()
        sizes[list(after)] = np.inf
        told: set[object] = set()
        for j in np.argsort(-sizes, kind="stable").tolist():
            if len(found) == _TRAITS or not sizes[j] >= least:
                break
            # Answers such as "no internet" repeat over columns, for just the same rows.
            keys = {int(self.owners[j]), self.means[:, j].tobytes()}
            if not keys & told:
                found.append(j)
            told |= keys
        return found


def plain_value(column: Column, value: float) -> float | str | None:
    """Return a value for JSON; a date becomes its ISO text."""
    if value != value or abs(value) == np.inf:
        return None
    if column.kind == "date":
        day = datetime.date(1970, 1, 1).toordinal() + round(value)
        return datetime.date.fromordinal(min(max(day, 1), 3_652_059)).isoformat()
    if column.kind == LONGITUDE:
        return float((value + 180) % 360 - 180 if column.quantiles[-1] <= 180 else value % 360)
    rounding = 1e-6 * abs(column.center) * (column.knee or 1)  # of the scaling
    return 0.0 if abs(value) < rounding else float(value)


def leading_features(values: np.ndarray, least: float) -> list[int]:
    """Return the positions of the few largest values that reach `least`."""
    return [int(j) for j in np.argsort(-values, kind="stable")[:_TRAITS] if values[j] >= least]
