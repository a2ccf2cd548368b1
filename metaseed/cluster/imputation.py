"""Stochastic imputation of a sample, from which k and the clusters' covariances are learnt.

Any best guess for a missing value puts many rows on the same values, which then look like groups.
So the value is drawn, as in multiple imputation (Rubin 1987): from a Gaussian mixture that is
fitted to the observed values by EM (Ghahramani and Jordan 1994), with its size chosen by BIC.
No imputed value reaches a centre, a label or a score.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy import ndarray
from scipy.cluster.hierarchy import average, fcluster
from scipy.spatial.distance import pdist

from metaseed.cluster.fit.budget import Budget
from metaseed.cluster.quick_fit import quick_fit
from metaseed.engine.assign.conditional import ConditionalWorkspace, draw_missing, padded
from metaseed.engine.geometry.ellipsoids import WIDEST_FULL
from metaseed.engine.geometry.observed import Observed
from metaseed.engine.reduce.sample import Sample
from metaseed.engine.rows.dense import Rows

_TIME_SHARE = 0.4  # of what the caller has left
_GROWTH = 1.6  # from one number of components that is tried to the next
_EXTRA_COMPONENTS = 16  # in the largest mixture, so that outliers can have their own
_ROWS_PER_COMPONENT = 4, 20  # in the largest mixture: at least, and as many as are worth fitting
_MIN_FITTED_ROWS = 1000
_PRIOR_ROWS = 6.0  # the weight with which a component's variances shrink to the pooled ones
_TRIAL_ITERATIONS, _FINAL_ITERATIONS = 3, 16  # of EM: for each candidate mixture, and for the best
_EM_TOL = 0.004  # EM ends when a row's responsibilities change by less, on average
_ASINH_COFACTOR = 100  # typical distances, beyond which values go on a log scale
_MIN_VARIANCE = 1e-12  # of a column's mean square: the likelihoods cannot resolve less
_MAX_RESIDUAL = 3.0  # standard deviations, at which residuals are winsorised for the correlations


def imputed_sample(rows: Rows, size: int, max_groups: int, budget: Budget) -> Sample:
    """`Sample.distinct`, with any missing value drawn. The order of the rows plays no part."""
    sample = Sample.distinct(rows, size)
    if sample.observed is None:
        return sample
    # Duplicates of an incomplete row may differ in what is missing, so each gets its own draw.
    repeats = sample.weights / np.median(sample.weights) * ~sample.observed.all(axis=1)
    sample = sample.repeated(size, repeats)
    observed = ~np.isnan(sample.points)
    points = np.where(observed, sample.points, 0)
    used = slice(None) if (is_used := observed.any(axis=0)).all() else is_used
    if not observed[:, used].all():
        args = points[:, used], observed[:, used], sample.weights
        points[:, used] = _imputed(*args, max_groups, budget.share(_TIME_SHARE))
    return sample._replace(points=points)


def _imputed(
    points: ndarray, observed: ndarray, weights: ndarray, max_groups: int, budget: Budget
) -> ndarray:
    ordered = np.sort(np.where(observed, points, np.inf).T.copy(), axis=1)
    columns = [column[:count] for column, count in zip(ordered, observed.sum(axis=0), strict=True)]
    medians = np.array([column[len(column) // 2] for column in columns])
    offsets = (points - medians) * observed
    radii = np.abs(offsets).max(axis=1)
    cofactor = _ASINH_COFACTOR * float(np.median(radii[radii > 0])) if radii.any() else 1.0
    # A discrete column can be constant in a component by chance, and takes only its own values.
    distinct = (np.append(c[:-1][c[:-1] < c[1:]], c[-1]) for c in columns)
    levels = {j: level for j, level in enumerate(distinct) if len(level) <= len(columns[j]) / 2}
    steps = np.zeros(len(medians))
    for j, level in levels.items():
        steps[j] = np.quantile(np.diff(level), 0.25) / cofactor if len(level) > 1 else 0
    values = np.arcsinh(offsets / cofactor)
    floors = steps**2 / 12 + _MIN_VARIANCE * (squares := values**2).mean(axis=0) + 1e-100
    data = _Observations(np.hstack([observed, values, squares]), weights / weights.mean(), floors)
    rng = np.random.default_rng(0)
    values = _best_mixture(data, max_groups, rng, budget).draw(data, rng)
    low, high = data.values.min(axis=0), data.values.max(axis=0)
    margin = np.minimum(high - low, 1)  # a wide component of outliers must not draw larger ones
    values = medians + cofactor * np.sinh(values.clip(low - margin, high + margin))
    for j, level in levels.items():
        values[:, j] = level[((level[1:] + level[:-1]) / 2).searchsorted(values[:, j])]
    return np.where(observed, points, values)


class _Observations(NamedTuple):
    """The sufficient statistics of rows that are centred on their columns' medians."""

    powers: ndarray  # (n, 3 d): each observed value to the powers 0, 1 and 2; 0 for a missing one
    weights: ndarray  # their mean is 1
    floors: ndarray  # each column's least variance

    @property
    def observed(self) -> ndarray:
        return self.powers[:, : len(self.floors)] > 0

    @property
    def values(self) -> ndarray:
        return self.powers[:, len(self.floors) : 2 * len(self.floors)]


class _DiagonalMixture(NamedTuple):
    """Gaussians with diagonal covariances, so that a missing value simply drops out."""

    proportions: ndarray  # (k,)
    means: ndarray  # (k, d)
    variances: ndarray
    kept: ndarray  # which of the components before the M step still have weight
    penalty: float  # as in BIC, but each parameter counts only the values observed for it

    @classmethod
    def of(cls, data: _Observations, responsibilities: ndarray) -> "_DiagonalMixture":
        """The M step, from (k, n) responsibilities."""
        weighted, d = responsibilities * data.weights, len(data.floors)
        sizes = weighted.sum(axis=1)
        kept = sizes > min(1e-3, sizes.max() / 2)
        counts, sums, squares = (weighted @ data.powers)[kept].reshape(-1, 3, d).swapaxes(0, 1)
        means = sums / (counts + 1e-6)  # where nothing is observed, the column's median
        scatter, freedom = np.maximum(squares - sums * means, 0), np.maximum(counts - 1, 0)
        # A geometric mean, so that a wide component of outliers does not set the pooled variance.
        # The log of a variance is biased low by about 1 over its degrees of freedom.
        logs, total = np.log(scatter / np.maximum(freedom, 1) + data.floors), freedom.sum(axis=0)
        unbiased = (freedom * logs + np.minimum(freedom, 1)).sum(axis=0)
        pooled = np.exp(unbiased / np.maximum(total, 1e-9)) * (total >= 1)
        variances = (scatter + _PRIOR_ROWS * pooled) / (freedom + _PRIOR_ROWS)
        factors = np.minimum(counts, 1) + np.log((1 + counts) * (1 + counts / _PRIOR_ROWS))
        penalty = (factors.sum() + len(means) * math.log(sizes.sum())) / 2
        variances = np.maximum(variances, data.floors)
        return cls(sizes[kept] / sizes.sum(), means, variances, kept, penalty)

    def responsibilities(self, data: _Observations) -> tuple[ndarray, float]:
        """The E step: (k, n), and the rows' mean log-likelihood."""
        slopes = self.means / self.variances
        terms = np.log(self.variances) + self.means * slopes, -2 * slopes, 1 / self.variances
        logs = (-0.5 * np.hstack(terms)) @ data.powers.T
        logs += np.log(self.proportions)[:, None]
        logs -= (highest := logs.max(axis=0))
        posterior = np.exp(logs.clip(-40, out=logs), dtype=np.float32)  # lower ones are subnormal
        posterior /= (totals := posterior.sum(axis=0))
        return posterior, float((highest + np.log(totals)) @ data.weights) / len(totals)

    def draw(self, data: _Observations, rng: np.random.Generator) -> ndarray:
        """A component for each row, then its values given the observed ones.

        The residuals within components share one correlation matrix, unless the rows are wide.
        """
        (n, d), observed = data.values.shape, data.observed
        drawn = (self.responsibilities(data)[0].cumsum(axis=0)[:-1] < rng.random(n)).sum(axis=0)
        means, deviations = self.means[drawn], np.sqrt(self.variances)[drawn]
        noise = np.zeros((n, d))
        noise[~observed] = rng.standard_normal(observed.size - np.count_nonzero(observed))
        if d > WIDEST_FULL:
            return np.asarray(means + deviations * noise)
        residuals = ((data.values - means) / deviations).clip(-_MAX_RESIDUAL, _MAX_RESIDUAL)
        precision = np.linalg.inv(_correlations(residuals * observed, observed))
        rows = np.where(observed, residuals, np.nan).copy("C")
        draw_missing(rows, np.zeros(d), padded(precision), noise, ConditionalWorkspace.of(d))
        return np.asarray(means + deviations * rows)


def _correlations(residuals: ndarray, observed: ndarray) -> ndarray:
    """Pairwise-complete correlations, shrunk by their sampling variance, and positive definite."""
    pairs, squares = observed.T.astype(float) @ observed, (residuals**2).T @ observed
    r = residuals.T @ residuals / np.sqrt(squares * squares.T + 1e-300)
    variances = (1 - r**2 * (pairs > _PRIOR_ROWS)) ** 2 / np.maximum(pairs, 1)
    r *= np.maximum(1 - variances / (r**2 + 1e-300), 0)
    np.fill_diagonal(r, 1)
    values, vectors = np.linalg.eigh(r)
    # A negative eigenvalue shows how far the others may be off.
    r = vectors * np.maximum(values, max(-values[0], 1e-3)) @ vectors.T
    return np.asarray(r / np.sqrt(np.outer(r.diagonal(), r.diagonal())))


class _FittedMixture(NamedTuple):
    mixture: _DiagonalMixture
    responsibilities: ndarray
    evidence: float  # the log-likelihood, less the penalty


def _em(
    data: _Observations, responsibilities: ndarray, budget: Budget, most: int = _TRIAL_ITERATIONS
) -> _FittedMixture:
    for _ in range(most):
        mixture, before = _DiagonalMixture.of(data, responsibilities), responsibilities
        responsibilities, likelihood = mixture.responsibilities(data)
        moved = np.abs(responsibilities - before[mixture.kept]).sum() / len(data.weights)
        if moved < _EM_TOL or not budget.seconds_left:
            break
    evidence = len(data.weights) * likelihood - mixture.penalty
    return _FittedMixture(mixture, responsibilities, evidence)


def _best_mixture(
    data: _Observations, max_groups: int, rng: np.random.Generator, budget: Budget
) -> _DiagonalMixture:
    """On a subset of the rows: the best of ever smaller mixtures, each merged from the last."""
    largest, (least, enough) = _GROWTH * max_groups + _EXTRA_COMPONENTS, _ROWS_PER_COMPONENT
    chosen = rng.permutation(len(data.weights)) < max(enough * largest, _MIN_FITTED_ROWS)
    chosen[data.observed.argmax(axis=0)] = True  # a value of every column
    n, weights = int(chosen.sum()), data.weights[chosen]
    data = data._replace(powers=data.powers[chosen], weights=weights / weights.mean())
    largest = max(min(largest, n / least), 2)
    counts = np.geomspace(largest, 1, 2 + int(math.log(largest, _GROWTH))).round().astype(int)

    rows = Observed().view(Rows(np.where(data.observed, data.values, np.nan), data.weights, 1))
    labels = rows.nearest(quick_fit(rows, int(counts[0]), Observed(), budget, rng).centers)
    best = found = _em(data, labels == np.unique(labels)[:, None], budget)
    for k in counts[1:].tolist():
        if k < len(found.responsibilities) and (budget.seconds_left or k == 1):
            found = _em(data, _merged(found.responsibilities, k), budget)
            best = found if found.evidence > best.evidence else best
    best = _em(data, best.responsibilities, budget, _FINAL_ITERATIONS)
    # A redundant component may hold just the rows of a group that lack some columns, and know
    # nothing of those. Merge such components, twice as many each time until that fails, then fewer.
    merges, growing = 1, True
    while 0 < merges < (k := len(best.responsibilities)) and budget.seconds_left:
        found = _em(data, _merged(best.responsibilities, k - merges), budget)
        if found.evidence < best.evidence:
            merges, growing = merges // 2, False
        else:
            best, merges = found, min(merges * (1 + growing), k // 2)
    return best.mixture


def _merged(responsibilities: ndarray, k: int) -> ndarray:
    """For k components, by average linkage on the merge criterion of Ueda et al. (2000).

    That is the cosine between two components' responsibilities. Their means would not serve, since
    a component may have seen none of the features in which it differs from another.
    """
    cosines = 1 - pdist(responsibilities, "cosine")
    labels = fcluster(average(-np.log(cosines.clip(1e-15, 1))), k, "maxclust")
    return np.asarray((labels == np.unique(labels)[:, None]) @ responsibilities)
