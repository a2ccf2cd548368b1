"""A bounded, weighted sample of the rows, from which outliers, covariances and k are learnt.

`Sample.distinct` is systematic sampling along a random projection, with probabilities like those of
a lightweight coreset (Bachem, Lucic and Krause 2018), so the order of the rows plays no part.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray
from numpy.random import Generator
from scipy import sparse

from metaseed.engine import memory
from metaseed.engine.geometry.ellipsoids import is_diagonal
from metaseed.engine.reduce.randomized_svd import randomized_svd
from metaseed.engine.rows import masked
from metaseed.engine.rows.blocks import sub_spans
from metaseed.engine.rows.dense import Rows
from metaseed.engine.rows.sparse import in_memory

PROJECTED_FEATURES = 64  # the singular vectors that are kept of a wide or sparse sample
_COLUMN_BLOCK_VALUES = 1 << 21  # that are copied at a time
_MOST_SORTED = 1 << 18  # rows; sorting more would outlast the fit
_FARTHEST_PER_BLOCK = 8  # rows that each block may add to a uniform sample
_FAR = 4  # rows beyond this many mean squared distances are drawn more often, and weigh less
_MEAN_ROUNDING = 2.0**-36  # the share by which the mean of a constant column may miss its value
_WORKING_COPIES = 4  # of a sample, that the steps which use it may hold at once


def size_for(k: int) -> int:
    """How many rows show the shapes of k clusters."""
    return max(4000, 50 * k)


class Sample(NamedTuple):
    points: Any  # float64: C-ordered, or CSR
    weights: ndarray  # positive; about 1 for a typical point
    stands_for: float  # the rows that a point of weight 1 represents
    row_weight: float  # the typical `sample_weight` of such a row
    observed: ndarray | None = None  # False where a value is missing (NaN), or has been imputed

    @classmethod
    def of(cls, rows: Rows, size: int, rng: Generator) -> "Sample":
        """Up to `size` rows of positive weight, uniformly. ValueError if one is not finite."""
        drawn, count = rows.draw(size, rng)
        points = drawn.values().astype(float)
        values = points.data if sparse.issparse(points) else points
        if not np.vdot(values, values) < 1e300:
            rows.raise_not_finite()
        weights = drawn.weights_or_ones()
        return cls(points, weights / weights.mean(), count / drawn.n_rows, float(weights.mean()))

    @classmethod
    def distinct(cls, rows: Rows, size: int) -> "Sample":
        """Up to `size` distinct rows, each weighted by its duplicates, whatever the rows' order.

        Rows on Dask or in a long file, and over 262,144, are drawn by their positions instead.
        """
        if not masked.has_missing(rows):
            return _distinct(rows, size)
        # Sorting needs numbers. One just above the mean is central, and hardly ever a real value.
        means = masked.column_means(rows)
        sentinels = np.nextafter((means + _MEAN_ROUNDING * abs(means)).astype(rows.dtype), np.inf)
        sample = _distinct(masked.filled(rows, sentinels), size)
        observed = sample.points != sentinels
        return sample._replace(points=np.where(observed, sample.points, np.nan), observed=observed)

    def as_rows(self, n_jobs: int = 1) -> Rows:
        return in_memory(self.points, self.weights, n_jobs)

    def subset(self, kept: ndarray) -> "Sample":
        observed = None if self.observed is None else self.observed[kept]
        points, weights = self.points[kept], self.weights[kept]
        return self._replace(points=points, weights=weights, observed=observed)

    def repeated(self, size: int, repeats: ndarray | None = None) -> "Sample":
        """Each point split into `repeats` copies (its weight by default); about `size` at most."""
        repeats = np.minimum(self.weights if repeats is None else repeats, size)
        copies = np.maximum(repeats * (size / max(repeats.sum(), size)), 1).round().astype(int)
        if copies.max() == 1:
            return self
        originals = np.arange(len(copies)).repeat(copies)
        return self._replace(weights=self.weights / copies).subset(originals)

    def nearest(self, centers: ndarray) -> ndarray:
        return in_memory(self.points).nearest(centers)

    def means(self, labels: ndarray, k: int) -> ndarray:
        """Of each cluster; one without points gets the first point."""
        return self.as_rows().means(labels, k)

    def middle(self) -> ndarray:
        """The columns' medians over about 64 dense points: an origin that outliers do not move."""
        return np.median(self.points[:: 1 + len(self.points) // 64], axis=0)

    def deviations(self) -> ndarray:
        """Each dense column's winsorised standard deviation about its median, or 1 if that is 0."""
        offsets = np.abs(self.points - np.median(self.points, axis=0))
        caps = 3 * np.quantile(offsets, 0.75, axis=0)
        spreads = np.sqrt((np.minimum(offsets, np.where(caps > 0, caps, np.inf)) ** 2).mean(axis=0))
        return np.where(spreads > 0, spreads, 1.0)

    def standardised(self) -> "Sample":
        """In units of `deviations`. Sparse points stay as they are."""
        if sparse.issparse(self.points):
            return self
        return self._replace(points=(self.points - self.middle()) / self.deviations())

    def in_unit_free_order(self) -> "Sample":
        """Sorted by standardised values, so that units do not change a seeded search's path."""
        return self.subset(_projections(self.standardised().as_rows()).argsort(kind="stable"))

    def dense_or(self, projected: "Sample") -> ndarray:
        """The points in their own features if they are dense, or else those of `projected`."""
        return projected.points if sparse.issparse(self.points) else self.points

    def projected(self, rng: Generator, residual: bool = False) -> "Sample":
        """Dense points with much the same distances: a truncated SVD of sparse or wide ones.

        With `residual`, a last column holds each point's distance from the subspace.
        """
        points, (n, d) = self.points, self.points.shape
        if not is_diagonal(points):
            return self
        if d <= PROJECTED_FEATURES:
            return self._replace(points=points.toarray(order="C"))
        start = rng.standard_normal((n, min(PROJECTED_FEATURES, n)))
        points = randomized_svd(self._gram_times, start)[0]
        if residual:
            squares = (b.power(2) if sparse.issparse(b) else b**2 for b in self._centred_blocks())
            rest = sum(np.asarray(s.sum(axis=1)).ravel() for s in squares) - (points**2).sum(axis=1)
            points = np.column_stack([points, np.sqrt(np.maximum(rest, 0))])
        return self._replace(points=np.ascontiguousarray(points), observed=None)

    def _column_blocks(self) -> list[slice]:
        """Spans of the dense columns, so that no step holds a second copy of a large sample."""
        width = max(64, _COLUMN_BLOCK_VALUES // len(self.points))
        return sub_spans(slice(0, self.points.shape[1]), width)

    def _centred_blocks(self) -> Iterable[Any]:
        if sparse.issparse(self.points):
            return [self.points]
        middle = self.middle()
        return (self.points[:, span] - middle[span] for span in self._column_blocks())

    def _gram_times(self, basis: ndarray) -> ndarray:
        """points @ points.T @ basis, a few columns at a time where the middle product is large."""
        image = np.zeros_like(basis)
        for points in self._centred_blocks():
            count = min(1 + points.shape[1] // 10_000, basis.shape[1])
            parts = np.array_split(basis, count, axis=1)
            image += np.hstack([points @ (points.T @ part) for part in parts])
        return image

    def floors(self, however_rare: bool = False) -> ndarray:
        """A lower bound on each column's variance within a cluster.

        A column of ratings, or one that is mostly zero, can be constant in a cluster by chance. Its
        next value must not then look infinitely far. If under 1% of rows differ from a constant,
        they set only the variance that they give the whole column, unless `however_rare`.
        """
        if sparse.issparse(self.points):
            used = max(len(np.unique(self.points.indices)), 1)
            typical = np.median(np.asarray(self.points.power(2).sum(axis=1)))
            return np.full(self.points.shape[1], typical / used)
        blocks = (self.points[:, span] for span in self._column_blocks())
        return np.concatenate([_quantisation_variances(block, however_rare) for block in blocks])

    def floors_among(self, rows: Rows) -> ndarray:
        """As `floors`; a column that is constant in the sample gets its variance in all `rows`."""
        floors = self.floors()
        if rows.sparse or self.stands_for == 1:
            return floors
        constant = np.flatnonzero(np.ptp(self.points, axis=0) == 0)
        values, total = self.points[0, constant], self.weights.sum() * self.stands_for

        def squares(block: Rows) -> ndarray:
            with np.errstate(all="ignore"):  # scoring names the rows that are not finite
                offsets = block.values()[:, constant] - values
                return block.weights_or_ones() @ np.nan_to_num(offsets**2, posinf=0)

        if len(constant):
            floors[constant] = sum(rows.per_block(squares, len(constant))) / total / self.row_weight
        return floors

    def fits_beside(self, rows: Rows) -> bool:
        """Whether the sample may be kept: beside a file, it could take the search's memory."""
        return rows.sparse or memory.may_keep(rows.X, _WORKING_COPIES * self.points.nbytes)


def _distinct(rows: Rows, size: int) -> Sample:
    thinning = 1.0
    if not rows.resident or rows.n_rows > max(_MOST_SORTED, size):
        rows, thinning = _thinned(rows, size)
        size = rows.n_rows
    chosen, weights = _deduplicated(rows)
    unit = row_weight = min(float(np.median(weights)), 1.0)  # weights may be shares, not counts
    if len(chosen) > size:
        # Far rows, however few, decide where centres go.
        middle = rows.block(chosen[[len(chosen) // 2]]).astype(float)
        squares = rows.distances(middle)[chosen, 0] ** 2
        importances = weights * np.maximum(squares / (_FAR * np.average(squares, 0, weights)), 1)
        unit = _sampling_interval(importances, size)
        probabilities = np.minimum(importances / unit, 1)
        drawn = np.diff(np.floor(probabilities.cumsum() + 0.5), prepend=0) > 0
        chosen, weights = chosen[drawn], weights[drawn] / probabilities[drawn]
    points = rows.values(chosen).astype(float)
    return Sample(points, weights / unit, thinning * unit / row_weight, row_weight)


def _thinned(rows: Rows, size: int) -> tuple[Rows, float]:
    """A uniform sample plus the few rows too far or heavy to omit; and the rows per point."""
    drawn, count = rows.draw(size, np.random.default_rng(0))
    origin, thinning = drawn.block(slice(1)).astype(float), count / drawn.n_rows

    def costs(block: Rows) -> ndarray:
        return block.weights_or_ones() * block.distances(origin)[:, 0] ** 2

    def costliest(block: Rows) -> tuple[Any, ndarray]:
        own = costs(block)
        chosen = np.flatnonzero(own > limit)
        chosen = chosen[np.argsort(-own[chosen], kind="stable")[:_FARTHEST_PER_BLOCK]]
        return block.values(chosen), block.weights_or_ones()[chosen] / thinning

    try:
        drawn_costs = costs(drawn)
        limit = max(_FAR * drawn_costs.mean(), drawn_costs.max())
        parts = rows.per_block(costliest, rows.n_features) if thinning > 1 else []
    except ValueError:  # a block knows only its own row numbers
        rows.raise_not_finite()
    points, weights = zip((drawn.values(), drawn.weights_or_ones()), *parts, strict=True)
    stacked = sparse.vstack(points, "csr") if rows.sparse else np.vstack(points)
    return in_memory(stacked, np.concatenate(weights)), thinning


def _projections(rows: Rows, mantissas: bool = False) -> ndarray:
    """A sort key for each row: its product with a fixed random direction."""
    direction = np.random.default_rng(0).uniform(1, 2, rows.n_features)

    def project(block: Rows) -> tuple[ndarray]:
        values = block.values().astype(float, copy=mantissas)
        if mantissas:
            stored = values.data if sparse.issparse(values) else values
            stored[:] = np.frexp(stored)[0]
        if sparse.issparse(values):
            return (values @ direction,)
        return (np.einsum("ij,j->i", values, direction),)  # BLAS rounds by a row's position

    return rows.per_row(project, rows.n_features)[0]


def _deduplicated(rows: Rows) -> tuple[ndarray, ndarray]:
    """An index for each distinct row of positive weight, sorted by key, and its total weight."""
    keys, weights = _projections(rows), rows.weights_or_ones()
    if not np.abs(keys).max() < 1e150:
        rows.raise_not_finite()
    order = keys.argsort()
    order = order[weights[order] > 0]
    is_new = np.diff(keys[order], prepend=-np.inf) > 0
    if not is_new.all():
        # A huge value hides its row's other values from the first key, but not from this one.
        second = _projections(rows, mantissas=True)
        order = order[np.lexsort((second[order], keys[order]))]
        is_new[1:] |= np.diff(second[order]) != 0
    return order[is_new], np.add.reduceat(weights[order], np.flatnonzero(is_new))


def _sampling_interval(weights: ndarray, size: int) -> float:
    """The interval at which min(weights / interval, 1) sums to `size`."""
    certain = np.zeros(len(weights), bool)
    while True:
        interval = weights[~certain].sum() / (size - certain.sum())
        if not size > (weights > interval).sum() > certain.sum():
            return float(interval)
        certain = weights > interval


def _quantisation_variances(points: ndarray, however_rare: bool) -> ndarray:
    """step² / 12 (Sheppard's correction), for each column's step between common values; or 0."""
    n, d = points.shape
    ordered = np.sort(points.T, axis=1)
    floors = np.zeros(d)
    common = max(3, n // 100)
    for j in np.flatnonzero((ordered[:, common - 1 :] == ordered[:, : 1 - common]).any(axis=1)):
        values, counts = np.unique(ordered[j], return_counts=True)
        if (counts >= common).sum() > 1:
            floors[j] = np.diff(values[counts >= common]).min() ** 2 / 12
        elif 0 < (others := n - counts.max()) <= n / 2:
            deviations = np.abs(ordered[j] - values[counts.argmax()])
            share = 1 / 12 if however_rare or others >= common else min(others / n, 1 / 12)
            floors[j] = np.median(deviations[deviations > 0]) ** 2 * share
    return floors
