"""A bounded sample of the rows, from which outliers, covariances and k are learnt."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray
from scipy import sparse
from scipy.spatial.distance import cdist

from metaseed.engine.geometry.ellipsoids import is_diagonal
from metaseed.engine.reduce.summary import Summary
from metaseed.engine.refine.tiles.refiner import TileRefiner
from metaseed.engine.rows.dense import Rows
from metaseed.engine.rows.sparse import in_memory

SKETCH_WIDTH = 64
_STRIP_VALUES = 1 << 21
_MOST_SORTED = 1 << 18  # rows; sorting more would outlast the fit
_FARTHEST_OF_A_BLOCK = 8
_FAR = 4  # rows beyond this many mean squared distances are drawn more often, and weigh less


def size_for(k: int) -> int:
    """How many rows show the shapes of k clusters."""
    return max(4000, 50 * k)


class Sample(NamedTuple):
    points: Any  # float64: C-ordered, or CSR
    weights: ndarray  # positive; a usual row has about one
    stands_for: float  # rows per point
    row_weight: float  # the rows' own mean weight
    seen: ndarray | None = None  # which cells are observed, if others were drawn

    @classmethod
    def of(cls, rows: Rows, size: int, rng: np.random.Generator) -> "Sample":
        """Up to `size` rows of positive weight. Raises ValueError if one is not finite."""
        drawn, count = rows.draw(size, rng)
        points = drawn.values().astype(float)
        values = points.data if sparse.issparse(points) else points
        if not np.vdot(values, values) < 1e300:
            rows.refuse_values()
        weights = np.ones(drawn.n_rows) if drawn.weights is None else drawn.weights
        return cls(points, weights / weights.mean(), count / drawn.n_rows, float(weights.mean()))

    @classmethod
    def distinct(cls, rows: Rows, size: int) -> "Sample":
        """Up to `size` distinct rows, each weighted by its repeats, whatever the rows' order.

        Rows on Dask or in a long file, and over 262,144, are drawn by their positions instead.
        """
        thinning = 1.0
        if not rows.resident or rows.n_rows > max(_MOST_SORTED, size):
            rows, thinning = _thinned(rows, size)
            size = rows.n_rows
        chosen, weights = _merged(rows)
        row_weight = min(float(np.median(weights)), 1.0)  # weights may be shares, not counts
        unit = row_weight
        if len(chosen) > size:
            # Far rows, however few, decide where centres go (Bachem, Lucic and Krause 2018).
            middle = rows.block(chosen[[len(chosen) // 2]]).astype(float)
            squares = rows.distances(middle)[chosen, 0] ** 2
            needs = weights * np.maximum(squares / (_FAR * np.average(squares, 0, weights)), 1)
            unit = _weight_of_a_draw(needs, size)
            chances = np.minimum(needs / unit, 1)
            hit = np.diff(np.floor(chances.cumsum() + 0.5), prepend=0) > 0  # systematic sampling
            chosen, weights = chosen[hit], weights[hit] / chances[hit]
        points = rows.values(chosen).astype(float)
        return cls(points, weights / unit, thinning * unit / row_weight, row_weight)

    def subset(self, kept: ndarray) -> "Sample":
        seen = None if self.seen is None else self.seen[kept]
        return self._replace(points=self.points[kept], weights=self.weights[kept], seen=seen)

    def repeated(self, size: int) -> "Sample":
        """With a point for each repeat, or for each few if that would make over `size`."""
        repeats = np.minimum(self.weights, size)
        copies = np.maximum(repeats * min(size / repeats.sum(), 1), 1).round().astype(int)
        if copies.max() == 1:
            return self
        each = np.arange(len(copies)).repeat(copies)
        return self.subset(each)._replace(weights=(self.weights / copies)[each])

    def means(self, labels: ndarray, k: int) -> ndarray:
        """Of each cluster; one without points gets the first point."""
        return in_memory(self.points, self.weights).means(labels, k)

    def middle(self) -> ndarray:
        """A place among the dense points, however wild some of them are."""
        return np.asarray(np.median(self.points[:: 1 + len(self.points) // 64], axis=0))

    def deviations(self) -> ndarray:
        """A positive spread for each dense column, which a few extreme values do not sway."""
        offsets = np.abs(self.points - np.median(self.points, axis=0))
        caps = 3 * np.quantile(offsets, 0.75, axis=0)
        spreads = np.sqrt((np.minimum(offsets, np.where(caps > 0, caps, np.inf)) ** 2).mean(axis=0))
        return np.where(spreads > 0, spreads, 1.0)

    def standardised(self) -> "Sample":
        return self._replace(points=(self.points - self.middle()) / self.deviations())

    def tiles(self) -> TileRefiner:
        return TileRefiner(Summary(self.points, self.weights, 0.0), 1)

    def nearest(self, centers: ndarray) -> ndarray:
        return in_memory(self.points).nearest(centers)

    def narrowed(self, rng: np.random.Generator, remainder: bool = False) -> "Sample":
        """Dense points with much the same distances: the leading axes of sparse or wide ones.

        With `remainder`, a last column holds each point's distance from those axes.
        """
        points = self.points
        if not is_diagonal(points):
            return self
        if points.shape[1] <= SKETCH_WIDTH:
            return self._replace(points=points.toarray(order="C"))
        # Subspace iteration on the side of the rows, which is bounded however wide they are.
        basis = rng.standard_normal((points.shape[0], min(SKETCH_WIDTH, points.shape[0])))
        for _ in range(3):
            basis = np.linalg.qr(self._gram_times(basis)).Q
        image = self._gram_times(basis)
        values, vectors = np.linalg.eigh(basis.T @ image)
        sketch = image @ (vectors * np.where(values > 1e-14 * values[-1], values, np.inf) ** -0.5)
        if remainder:
            squares = (s.power(2) if sparse.issparse(s) else s**2 for s in self._centred_strips())
            rest = sum(np.asarray(s.sum(axis=1)).ravel() for s in squares) - (sketch**2).sum(axis=1)
            sketch = np.column_stack([sketch, np.sqrt(np.maximum(rest, 0))])
        return self._replace(points=np.ascontiguousarray(sketch), seen=None)

    def _strips(self) -> list[slice]:
        """Spans of the dense columns, so that no step holds a second copy of a large sample."""
        width = max(64, _STRIP_VALUES // len(self.points))
        return [slice(start, start + width) for start in range(0, self.points.shape[1], width)]

    def _centred_strips(self) -> Iterable[Any]:
        if sparse.issparse(self.points):
            return [self.points]
        middle = self.middle()
        return (self.points[:, strip] - middle[strip] for strip in self._strips())

    def _gram_times(self, basis: ndarray) -> ndarray:
        """points @ points.T @ basis, a few columns at a time where the middle product is large."""
        image = np.zeros_like(basis)
        for points in self._centred_strips():
            slabs = np.array_split(
                basis, min(1 + points.shape[1] // 10_000, basis.shape[1]), axis=1
            )
            image += np.hstack([points @ (points.T @ slab) for slab in slabs])
        return image

    def floors(self, however_rare: bool = False) -> ndarray:
        """The least variance that each column can be said to have within a cluster.

        A column of ratings, or one that is mostly zero, can be constant in a cluster by chance. Its
        next value must not then look infinitely far. Under 1% of rows off a constant count as
        strays, unless `however_rare`: they set only the variance that they give the whole column.
        """
        if sparse.issparse(self.points):
            used = max(len(np.unique(self.points.indices)), 1)
            typical = np.median(np.asarray(self.points.power(2).sum(axis=1)))
            return np.full(self.points.shape[1], typical / used)
        return np.concatenate([_floors(self.points[:, s], however_rare) for s in self._strips()])


def _thinned(rows: Rows, size: int) -> tuple[Rows, float]:
    """A uniform draw and the rows per point, with the few rows too far or heavy to be left out."""
    drawn, count = rows.draw(size, np.random.default_rng(0))
    middle, thinning = drawn.block(slice(1)).astype(float), count / drawn.n_rows

    def costs(block: Rows) -> tuple[ndarray, ndarray]:
        weights = np.ones(block.n_rows) if block.weights is None else block.weights.astype(float)
        return weights, weights * block.distances(middle)[:, 0] ** 2

    def beyond_the_draw(block: Rows) -> tuple[Any, ndarray]:
        weights, own = costs(block)
        chosen = np.flatnonzero(own > limit)
        chosen = chosen[np.argsort(-own[chosen], kind="stable")[:_FARTHEST_OF_A_BLOCK]]
        return block.values(chosen), weights[chosen] / thinning

    try:
        weights, drawn_costs = costs(drawn)
        limit = max(_FAR * drawn_costs.mean(), drawn_costs.max())
        parts = rows.per_block(beyond_the_draw, rows.n_features) if thinning > 1 else []
    except ValueError:  # a block knows only its own row numbers
        rows.refuse_values()
    points, mass = zip((drawn.values(), weights), *parts, strict=True)
    stacked = sparse.vstack(points, "csr") if rows.sparse else np.vstack(points)
    return in_memory(stacked, np.concatenate(mass)), thinning


def _projections(rows: Rows, mantissas: bool = False) -> ndarray:
    """A number for each row that depends on that row alone."""
    direction = np.random.default_rng(0).uniform(1, 2, rows.n_features)

    def project(block: Rows) -> tuple[ndarray]:
        values = block.values().astype(float, copy=mantissas)
        if mantissas:
            cells = values.data if sparse.issparse(values) else values
            cells[:] = np.frexp(cells)[0]
        if sparse.issparse(values):
            return (values @ direction,)
        return (np.einsum("ij,j->i", values, direction),)  # BLAS rounds by a row's position

    return np.asarray(rows.per_row(project, rows.n_features)[0])


def _merged(rows: Rows) -> tuple[ndarray, ndarray]:
    """An index for each distinct row of positive weight, sorted by value, and its total weight."""
    keys = _projections(rows)
    if not np.abs(keys).max() < 1e150:
        rows.refuse_values()
    weights = np.ones(rows.n_rows) if rows.weights is None else rows.weights.astype(float)
    order = keys.argsort()
    order = order[weights[order] > 0]
    is_new = np.diff(keys[order], prepend=-np.inf) > 0
    if not is_new.all():
        # A huge cell hides its row's other cells from the first key, but not from this one.
        second = _projections(rows, mantissas=True)
        order = order[np.lexsort((second[order], keys[order]))]
        is_new[1:] |= np.diff(second[order]) != 0
    return order[is_new], np.add.reduceat(weights[order], np.flatnonzero(is_new))


def _weight_of_a_draw(weights: ndarray, size: int) -> float:
    """The unit at which min(weights / unit, 1) sums to `size`: heavier points are drawn once."""
    certain = np.zeros(len(weights), bool)
    while True:
        unit = weights[~certain].sum() / (size - certain.sum())
        if not size > (weights > unit).sum() > certain.sum():
            return float(unit)
        certain = weights > unit


def _floors(points: ndarray, however_rare: bool) -> ndarray:
    """The variance of rounding to each column's step from one common value to the next, or 0."""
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


def search(
    tiles: TileRefiner,
    k: int,
    rng: np.random.Generator,
    start: ndarray | None = None,
    passes: int = 30,
    deadline: float = np.inf,
) -> tuple[ndarray, float]:
    """Good centres and their SSE, for about the work of `passes`. A `start` may have fewer than k.

    With no passes to spend, no centre is relocated: they only descend.
    """
    starts = tiles.seed(k, 1, rng, deadline=deadline).centers if start is None else start[None]
    work = passes * tiles.pass_work(k)
    refined = tiles.refine(starts, rng, k=k, budget=work, breath=3, deadline=deadline)
    return refined.centers[0], float(refined.sse[0])


def merge_cheapest(centers: ndarray, mass: ndarray) -> tuple[ndarray, float]:
    """One centre fewer, by Ward's rule, and the SSE that this adds."""
    shares = np.maximum(mass / mass.sum(), 1e-100)
    costs = cdist(centers, centers, "sqeuclidean") / np.add.outer(1 / shares, 1 / shares)
    np.fill_diagonal(costs, np.inf)
    a, b = np.unravel_index(costs.argmin(), costs.shape)
    merged = centers.copy()
    merged[a] += (centers[b] - centers[a]) * (shares[b] / (shares[a] + shares[b]))
    return np.delete(merged, b, axis=0), float(costs[a, b] * mass.sum())
