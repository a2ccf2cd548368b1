"""Rank statistics in which each pair of values ties, or not, by its own distance."""

from collections.abc import Sequence
from itertools import count

import numpy as np

ALPHA = 0.05
# Sums of floats that should be equal differ by about this share.
_ROUNDING = 1e-13


def midranks(values: np.ndarray, tolerance: float = 0.0, absolute: bool = True) -> np.ndarray:
    """Return 1, plus the values clearly below each, plus half of those that tie with it.

    Two values tie if they are within `tolerance`, taken as it is or as a share of their size. A
    value between them changes nothing, so ties do not chain.
    """
    values = values.clip(-1e300, 1e300)
    size = np.abs(values)
    reach = (_ROUNDING * size + (tolerance if absolute else tolerance * size)) / 2
    reach += np.finfo(float).tiny
    low, high = values - reach, values + reach
    below, not_above = np.sort(high).searchsorted(low), np.sort(low).searchsorted(high, "right")
    return (below + not_above + 1) / 2


def quartiles(values: np.ndarray) -> np.ndarray:
    """Return the three quartiles along the first axis, of values that may be infinite."""
    below, above = (
        np.quantile(values, [0.25, 0.5, 0.75], 0, method=m) for m in ("lower", "higher")
    )
    with np.errstate(invalid="ignore"):
        between = np.quantile(values.clip(-1e300, 1e300), [0.25, 0.5, 0.75], axis=0)
    return np.where(np.isinf(above), above, np.where(np.isinf(below), below, between))


def rank_sum(
    first: np.ndarray, second: np.ndarray, tolerance: float = 0.0, absolute: bool = True
) -> tuple[float, float]:
    """Return Wilcoxon's rank-sum p-value, and the chance that a run of `first` is the lower.

    The chance, in which a tie counts half, is Vargha and Delaney's effect size A. With ties, the
    variance is that of permuting the midranks (Gehan, 1965; Mantel, 1967): where ties fall into
    groups, that is the usual correction.
    """
    from scipy.stats import mannwhitneyu, norm

    m, n = len(first), len(second)
    ranks = midranks(np.concatenate([first, second]), tolerance, absolute)
    lead = float((ranks[m:] - ranks.mean()).sum())
    if not np.ptp(ranks):
        return 1.0, 0.5
    if np.array_equal(np.sort(ranks), np.arange(1, m + n + 1)):
        p = mannwhitneyu(ranks[m:], ranks[:m]).pvalue  # exact, for few runs
    else:
        p = 2 * norm.sf((abs(lead) - 0.5) / np.sqrt(m * n * ranks.var(ddof=1) / (m + n)))
    return min(float(p), 1.0), 0.5 + lead / (m * n)


def fewest_runs(n_tests: int) -> int:
    """Return the runs at which two samples that never overlap differ, as one of so many tests."""
    return next(
        n for n in count(1) if rank_sum(*np.arange(2 * n).reshape(2, -1))[0] * n_tests < ALPHA
    )


def signed_rank(differences: np.ndarray) -> float:
    """Return Wilcoxon's signed-rank p-value."""
    from scipy.stats import permutation_test, rankdata, wilcoxon

    differences = differences.round(12)
    differences = differences[differences != 0]
    if len(differences) < 2:
        return 1.0
    if len(differences) > 13:
        return float(wilcoxon(differences).pvalue)
    # With ties among few problems the tables do not hold, so every pattern of signs is tried.
    signed = np.sign(differences) * rankdata(np.abs(differences))
    return float(permutation_test([signed], np.sum, permutation_type="samples").pvalue)


def friedman(ranks: np.ndarray) -> float | None:
    """Return Friedman's p-value for ranks of shape (problems, optimizers), if there are enough."""
    from scipy.stats import chi2

    if ranks.shape[0] < 2 or ranks.shape[1] < 3:
        return None
    if not np.ptp(ranks):
        return 1.0
    # This form allows for any pattern of ties; scipy's would rank the midranks again.
    centred, freedom = ranks - ranks.mean(), ranks.shape[1] - 1
    return float(chi2.sf(freedom * (centred.sum(axis=0) ** 2).sum() / (centred**2).sum(), freedom))


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjust p-values so that the chance of any false finding among them stays at the level."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    scaled = np.asarray(p_values)[order] * np.arange(len(order), 0, -1)
    adjusted[order] = np.maximum.accumulate(scaled).clip(max=1)
    return adjusted.tolist()
