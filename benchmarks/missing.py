"""missing="ignore" beside filling with column means and with scikit-learn's KNNImputer.

python benchmarks/missing.py [groups] [clouds] [cost] [--seed N]
"""

import argparse
import itertools
import warnings
from functools import partial

import numpy as np
from _common import print_table, timed
from scipy.spatial.distance import pdist
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.metrics import adjusted_rand_score

from metaseed import KMeans, RobustKMeans

GROUP_SHAPES = [(400, 2, 3), (600, 3, 5), (300, 6, 4), (1000, 8, 8), (1000, 16, 12), (200, 50, 5)]
CLOUD_SHAPES = [(150, 2), (1000, 3), (500, 8), (150, 40)]
COST_SHAPES = [
    (1000, 5, 4), (100_000, 2, 50), (200_000, 10, 10), (20_000, 64, 30), (10_000, 256, 100)
]  # fmt: skip
CASES = list(itertools.product(["at random", "in blocks"], [0.1, 0.25, 0.4]))
IMPUTERS = {"ignore": None, "column means": SimpleImputer, "KNNImputer": KNNImputer}
SEPARATION = 8  # deviations between the nearest two centres
CLOUDS = {
    "Gaussian": lambda rng, n, d: rng.normal(size=(n, d)),
    "correlated": lambda rng, n, d: rng.normal(size=(n, d)) + 2 * rng.normal(size=(n, 1)),
    "uniform": lambda rng, n, d: rng.random((n, d)),
    "exponential": lambda rng, n, d: rng.exponential(size=(n, d)),
}


def separated(rng, n, d, k, separation=SEPARATION):
    centers = rng.normal(size=(k, d))
    centers *= separation / pdist(centers).min()
    groups = rng.integers(k, size=n)
    return centers[groups] + rng.normal(size=(n, d)), groups, centers


def blanked(X, how, share, rng):
    """In blocks, three sets of rows each lack another run of half the columns."""
    X, (n, d) = X.copy(), X.shape
    if how == "at random":
        X[rng.random(X.shape) < share] = np.nan
        return X
    width = d // 2
    rows = rng.permutation(n)[: min(round(n * share * d / width), n)]
    for some, start in zip(np.array_split(rows, 3), [0, d - width, width // 2], strict=True):
        X[some, start : start + width] = np.nan
    return X


def fitted(X, k, imputer):
    X = X if imputer is None else imputer().fit_transform(X)
    return KMeans(k, missing="ignore", random_state=0).fit(X)


def groups(rng):
    def row(how, share):
        scores, counted = [], []
        for n, d, k in GROUP_SHAPES:
            complete, truth, centers = separated(rng, n, d, k)
            X = blanked(complete, how, share, rng)
            kept = ~np.isnan(X).all(axis=1)
            X, ari = X[kept], partial(adjusted_rand_score, truth[kept])
            ideal = ari(np.nansum((X[:, None] - centers) ** 2, axis=2).argmin(axis=1))
            scores.append([ari(fitted(X, k, f).labels_) - ideal for f in IMPUTERS.values()])
            counted.append([fitted(X, "auto", f).n_clusters_ == k for f in IMPUTERS.values()])
        columns = zip(np.mean(scores, 0), np.min(scores, 0), np.sum(counted, 0), strict=True)
        return [f"{share:.0%} {how}", *(f"{a:+.3f}, {b:+.3f}; {c}" for a, b, c in columns)]

    print(
        f"\nARI less the true centres' (mean, worst); sets of {len(GROUP_SHAPES)} with the true k"
    )
    print_table(["Blank", *IMPUTERS], itertools.starmap(row, CASES))


def clouds(rng):
    def row(how, share):
        sets = [
            blanked(make(rng, *shape), how, share, rng)
            for make in CLOUDS.values()
            for shape in CLOUD_SHAPES
        ]
        found = (sum(fitted(X, "auto", f).n_clusters_ > 1 for X in sets) for f in IMPUTERS.values())
        return [f"{share:.0%} {how}", *found]

    print(f"\nClouds of {len(CLOUDS) * len(CLOUD_SHAPES)} in which groups are found")
    print_table(["Blank", *IMPUTERS], itertools.starmap(row, CASES))


def cost(rng):
    def ratio(kind, k, complete):
        fit = kind(k, missing="ignore", random_state=0).fit
        X = blanked(complete, "at random", 0.3, rng)
        fit(X[:500]), fit(complete[:500])  # loads the kernels
        repeats = 1 if X.size > 1e6 and k == "auto" else 3
        plain, masked = (timed(partial(fit, rows), repeats)[0] for rows in (complete, X))
        return f"{masked * 1e3:,.0f} ms, {masked / plain:.1f}×"

    def row(n, d, k):
        apart, cloud = separated(rng, n, d, k)[0], rng.normal(size=(n, d))
        fits = (
            (KMeans, k, apart),
            (KMeans, k, cloud),
            (KMeans, "auto", apart),
            (RobustKMeans, k, apart),
        )
        return [f"{n:,} × {d}, {k}", *itertools.starmap(ratio, fits)]

    print("\nA fit with 30% of the values missing, and that over the same fit on complete rows")
    header = ["Rows × columns, k", "Groups", "No groups", "Automatic k", "RobustKMeans"]
    print_table(header, itertools.starmap(row, COST_SHAPES))


if __name__ == "__main__":
    parts = {"groups": groups, "clouds": clouds, "cost": cost}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=", ".join(parts))
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in arguments.parts or parts:
        parts[name](np.random.default_rng(arguments.seed))
