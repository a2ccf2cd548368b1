"""Complete samples of rows with missing cells, from which k and the clusters' shapes are learnt.

Any best guess for a missing cell piles rows onto shared values, and those piles look like groups.
So the cell is drawn, as in multiple imputation (Rubin 1987): from a Gaussian mixture that is fitted
to the observed cells by EM (Ghahramani and Jordan 1994), with as few components as they bear out.
No drawn value reaches a centre, a label or a score.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from metaseed.cluster.fit.budget import Budget
from metaseed.cluster.sample import Sample
from metaseed.engine.assign.conditional import Scratch, draw_missing
from metaseed.engine.geometry.ellipsoids import WIDEST_FULL
from metaseed.engine.refine.masked.refiner import MaskedRefiner
from metaseed.engine.rows import masked
from metaseed.engine.rows.blocks import frozen
from metaseed.engine.rows.dense import Rows

_TIME_SHARE = 0.4  # of what the caller has left
_GROWTH = 1.6  # from one number of components that is tried to the next
_FEWEST_TRIED = 16  # components at the top, so that outliers can have their own
_ROWS_PER_COMPONENT = 4, 20  # at the top: at least, and as many as are worth fitting
_FEWEST_FITTED = 1000  # rows
_PSEUDO_ROWS = 6.0  # with which a component's variances lean on the usual ones
_TRIAL_STEPS, _EM_STEPS = 4, 16  # of EM, at most: for each number of components, and for the best
_EM_GAIN = 1e-3  # the least gain in a row's log-likelihood that pays
_REACH = 100  # typical distances, beyond which values go on a log scale
_LEAST_VARIANCE = 1e-12  # of a column's mean square: the likelihoods cannot resolve less
_WILD_RESIDUAL = 3.0  # deviations, at which a residual is cut for the correlations


def observed_sample(rows: Rows, size: int) -> Sample:
    """`Sample.distinct` of rows with missing cells, which stay NaN."""
    marks = np.nextafter(masked.column_means(rows).astype(rows.dtype), np.inf)
    sample = Sample.distinct(masked.filled(rows, marks), size)
    return sample._replace(points=np.where(sample.points == marks, np.nan, sample.points))


def complete_sample(rows: Rows, size: int, most_groups: int, budget: Budget) -> Sample:
    """`Sample.distinct`, with any missing cell drawn. The order of the rows plays no part."""
    if not masked.has_missing(rows):
        return Sample.distinct(rows, size)
    sample, rng = _apart(observed_sample(rows, size), size), np.random.default_rng(0)
    seen, budget = ~np.isnan(sample.points), budget.share(_TIME_SHARE)
    points, used = np.where(seen, sample.points, 0), seen.any(axis=0)
    if not seen[:, used].all():
        given = points[:, used], seen[:, used], sample.weights
        points[:, used] = _drawn(*given, most_groups, rng, budget)
    return sample._replace(points=points, seen=seen)


def _apart(sample: Sample, size: int) -> Sample:
    """With a point for each repeat of a row with gaps, since those may differ in their gaps."""
    repeats = np.minimum(sample.weights / np.median(sample.weights), size)
    repeats *= np.isnan(sample.points).any(axis=1)
    copies = np.maximum(repeats * min(size / (repeats.sum() or 1), 1), 1).round().astype(int)
    each = np.arange(len(copies)).repeat(copies)
    return sample._replace(weights=sample.weights / copies).subset(each)


def _drawn(
    points: ndarray,
    seen: ndarray,
    weights: ndarray,
    most_groups: int,
    rng: np.random.Generator,
    budget: Budget,
) -> ndarray:
    columns = [np.sort(column[has]) for column, has in zip(points.T, seen.T, strict=True)]
    middle = np.array([column[len(column) // 2] for column in columns])
    offsets = (points - middle) * seen
    radii = np.abs(offsets).max(axis=1)
    unit = _REACH * float(np.median(radii[radii > 0])) if radii.any() else 1.0
    # A stepped column can be constant in a component by chance, and takes only its own values.
    levels = {j: level for j, c in enumerate(columns) if len(level := np.unique(c)) <= len(c) / 2}
    steps = np.zeros(len(middle))
    for j, level in levels.items():
        steps[j] = np.quantile(np.diff(level), 0.25) / unit if len(level) > 1 else 0
    cells = _Cells.of(np.arcsinh(offsets / unit), seen, weights, steps)
    values = _best_mixture(cells, most_groups, rng, budget).draw(cells, rng)
    low, high = cells.values.min(axis=0), cells.values.max(axis=0)
    reach = np.minimum(high - low, 1)  # a wide component of wild values must not draw wilder ones
    values = middle + unit * np.sinh(values.clip(low - reach, high + reach))
    for j, level in levels.items():
        values[:, j] = level[((level[1:] + level[:-1]) / 2).searchsorted(values[:, j])]
    return np.where(seen, points, values)


class _Cells(NamedTuple):
    """Rows about their columns' medians."""

    powers: ndarray  # (n, 3 d): each observed cell to the powers 0, 1 and 2; 0 for a missing one
    weights: ndarray  # their mean is 1
    floors: ndarray  # each column's least variance

    @classmethod
    def of(cls, values: ndarray, seen: ndarray, weights: ndarray, steps: ndarray) -> "_Cells":
        powers = np.hstack([seen, values, values**2])
        floors = steps**2 / 12 + _LEAST_VARIANCE * (values**2).mean(axis=0) + 1e-100
        return cls(powers, weights / weights.mean(), floors)

    @property
    def seen(self) -> ndarray:
        return self.powers[:, : len(self.floors)] > 0

    @property
    def values(self) -> ndarray:
        return self.powers[:, len(self.floors) : 2 * len(self.floors)]


class _Mixture(NamedTuple):
    """Gaussians with independent columns, so that a missing cell simply drops out."""

    shares: ndarray  # (k,)
    means: ndarray  # (k, d)
    variances: ndarray
    complexity: float  # Occam's factor for the parameters, as BIC has it but cell by cell

    @classmethod
    def of(cls, cells: _Cells, memberships: ndarray) -> "_Mixture":
        """The M step, from (k, n) memberships."""
        memberships = memberships * cells.weights
        mass = memberships.sum(axis=1)
        kept = mass > min(1e-3, mass.max() / 2)
        counts, sums, squares = np.hsplit((memberships @ cells.powers)[kept], 3)
        means = sums / (counts + 1e-6)  # where it has seen nothing, the column's median
        scatter, freedom = np.maximum(squares - sums * means, 0), np.maximum(counts - 1, 0)
        # A geometric mean, so that a wide component of outliers does not set the usual variance.
        own = np.log(scatter / np.maximum(freedom, 1) + cells.floors)
        usual = np.exp((freedom * own).sum(axis=0) / np.maximum(freedom.sum(axis=0), 1e-9))
        usual = np.where(freedom.sum(axis=0) >= 1, usual, 0)
        variances = (scatter + _PSEUDO_ROWS * usual) / (freedom + _PSEUDO_ROWS)
        factors = np.minimum(counts, 1) + np.log1p(counts) + np.log1p(counts / _PSEUDO_ROWS)
        complexity = (factors.sum() + len(means) * math.log(mass.sum())) / 2
        return cls(mass[kept] / mass.sum(), means, np.maximum(variances, cells.floors), complexity)

    def memberships(self, cells: _Cells) -> tuple[ndarray, float]:
        """The E step: (k, n), and the rows' mean log-likelihood."""
        slopes = self.means / self.variances
        terms = np.log(self.variances) + self.means * slopes, -2 * slopes, 1 / self.variances
        logs = (-0.5 * np.hstack(terms)) @ cells.powers.T
        logs += np.log(self.shares)[:, None]
        logs -= (highest := logs.max(axis=0))
        chances = np.exp(logs.clip(-40, out=logs), dtype=np.float32)  # lower ones are no use
        chances /= (totals := chances.sum(axis=0))
        return chances, float(np.average(highest + np.log(totals), 0, cells.weights))

    def draw(self, cells: _Cells, rng: np.random.Generator) -> ndarray:
        """A component for each row, then its cells, correlated as the observed ones are there."""
        (n, d), seen = cells.values.shape, cells.seen
        drawn = (self.memberships(cells)[0].cumsum(axis=0)[:-1] < rng.random(n)).sum(axis=0)
        means, deviations = self.means[drawn], np.sqrt(self.variances)[drawn]
        noise = rng.standard_normal((n, d))
        if d > WIDEST_FULL:
            return np.asarray(means + deviations * noise)
        residuals = ((cells.values - means) / deviations).clip(-_WILD_RESIDUAL, _WILD_RESIDUAL)
        precision = np.linalg.inv(_correlations(residuals * seen, seen))
        rows = np.where(seen, residuals, np.nan).copy("C")
        draw_missing(rows, np.zeros(d), frozen(precision), noise, Scratch.of(d))
        return np.asarray(means + deviations * rows)


def _correlations(residuals: ndarray, seen: ndarray) -> ndarray:
    """Over the rows that have both columns, shrunk by their noise, and positive definite."""
    pairs, spreads = seen.T.astype(float) @ seen, (residuals**2).T @ seen
    found = residuals.T @ residuals / np.sqrt(spreads * spreads.T + 1e-300)
    noise = (1 - found**2 * (pairs > _PSEUDO_ROWS)) ** 2 / np.maximum(pairs, 1)
    found *= np.maximum(1 - noise / (found**2 + 1e-300), 0)
    np.fill_diagonal(found, 1)
    values, vectors = np.linalg.eigh(found)
    # A negative eigenvalue shows how far the others may be off.
    found = vectors * np.maximum(values, max(-values[0], 1e-3)) @ vectors.T
    return np.asarray(found / np.sqrt(np.outer(found.diagonal(), found.diagonal())))


def _best_mixture(
    cells: _Cells, most_groups: int, rng: np.random.Generator, budget: Budget
) -> _Mixture:
    top, (least, enough) = _GROWTH * most_groups + _FEWEST_TRIED, _ROWS_PER_COMPONENT
    chosen = rng.permutation(len(cells.weights)) < max(enough * top, _FEWEST_FITTED)
    chosen[cells.seen.argmax(axis=0)] = True  # a value of every column
    n, weights = int(chosen.sum()), cells.weights[chosen]
    cells = cells._replace(powers=cells.powers[chosen], weights=weights / weights.mean())
    top = max(min(top, n / least), min(n, 2))
    counts = np.unique(np.geomspace(1, top, 2 + int(math.log(top, _GROWTH))).round().astype(int))
    rows = Rows(np.where(cells.seen, cells.values, np.nan).copy("C"), cells.weights, 1)
    refiner, best = MaskedRefiner(rows), _fitted(cells, np.ones((1, n)), budget)
    for k in counts[1:].tolist():
        if budget.left:
            seeds = refiner.seed(k, 1, rng, deadline=budget.deadline).centers[0]
            found = _fitted(cells, masked.nearest(rows, seeds) == np.arange(k)[:, None], budget)
            best = found if found.evidence > best.evidence else best
    best = _fitted(cells, best.memberships, budget, _EM_STEPS)
    # A spare component may hold just the rows of a group that lack some columns, and know nothing
    # of those. It shares these rows with the group's own (the merge criterion of Ueda et al. 2000).
    while len(memberships := best.memberships) > 1 and budget.left:
        overlaps = (memberships := memberships.astype(float)) @ memberships.T
        overlaps /= np.sqrt(np.outer(overlaps.diagonal(), overlaps.diagonal()))
        a, b = np.unravel_index(np.triu(overlaps + 1, 1).argmax(), overlaps.shape)
        merged = np.delete(memberships, b, axis=0)
        merged[a] += memberships[b]
        if (found := _fitted(cells, merged, budget)).evidence < best.evidence:
            break
        best = found
    return best.mixture


class _Fitted(NamedTuple):
    mixture: _Mixture
    memberships: ndarray
    evidence: float  # the log-likelihood, less the complexity


def _fitted(
    cells: _Cells, memberships: ndarray, budget: Budget, steps: int = _TRIAL_STEPS
) -> _Fitted:
    before = -np.inf
    for _ in range(steps):
        mixture = _Mixture.of(cells, memberships)
        memberships, fit = mixture.memberships(cells)
        if fit - before < _EM_GAIN or not budget.left:
            break
        before = fit
    return _Fitted(mixture, memberships, len(cells.weights) * fit - mixture.complexity)
