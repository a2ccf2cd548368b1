"""A seeded hunt for inputs on which the default fit loses.

python benchmarks/hunt.py [--first SEED] [--cases N] [--largest PRODUCTS]

Each seed draws a shape, a kind of rows, a storage, weights and a metric. Target: the default ends
no more than 0.5% above one scikit-learn start, and above `optimizer=None`. Under Mahalanobis
distance there is no peer, and the measure is the geometric mean of the pooled covariance's
eigenvalues, with whole numbers blurred over their step.
"""

import argparse
import resource
import sys
import warnings

import numpy as np
import sklearn.cluster
from _common import print_table
from scipy.sparse import csr_array
from sklearn.metrics import pairwise_distances_argmin
from sklearn.preprocessing import normalize

import metaseed

TARGET, MEMORY_CAP = 0.005, 4 << 30


def groups(rng, n, d):
    count = int(rng.integers(2, 120))
    members = (
        rng.zipf(rng.uniform(1.2, 3), n) % count if rng.random() < 0.5 else np.arange(n) % count
    )
    spreads = rng.lognormal(0, rng.uniform(0, 1), count)[members, None]
    return between(rng, 0.3, 30) * rng.normal(size=(count, d))[members] + spreads * rng.normal(
        size=(n, d)
    )


def huge_rows(rng, n, d):
    return groups(rng, n, d) * np.where(rng.random((n, 1)) < 0.02, between(rng, 5, 500), 1)


def topics(rng, n, d):
    words = rng.dirichlet(np.full(d, 0.05), int(rng.integers(2, 60)))
    return rng.poisson(words[rng.integers(len(words), size=n)] * between(rng, 2, 60)).astype(float)


def one_hot(rng, n, d):
    X = np.zeros((n, d))
    for _ in range(rng.integers(1, 4)):
        X[np.arange(n), rng.permutation(d)[rng.zipf(rng.uniform(1.1, 2), n) % d]] = 1
    return X


KINDS = {
    "groups": groups,
    "uniform": lambda rng, n, d: rng.random((n, d)),
    "heavy tails": lambda rng, n, d: rng.standard_t(rng.uniform(1, 4), (n, d)),
    "log-normal": lambda rng, n, d: rng.lognormal(0, rng.uniform(0.5, 2.5), (n, d)),
    "huge rows": huge_rows,
    "huge columns": lambda rng, n, d: groups(rng, n, d) * rng.lognormal(0, 2.5, d),
    "low rank": lambda rng, n, d: groups(rng, n, 4) @ rng.normal(size=(4, d)),
    "duplicates": lambda rng, n, d: groups(rng, n, d)[rng.zipf(rng.uniform(1.1, 1.6), n) % n],
    "ratings": lambda rng, n, d: rng.integers(rng.integers(2, 6), size=(n, d)).astype(float),
    "topics": topics,
    "one-hot": one_hot,
}
SPARSE = ("topics", "one-hot")


def between(rng, low, high):
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def draw(seed, largest):
    rng = np.random.default_rng([seed, 0xC1A55])
    kind = rng.choice([*KINDS, *SPARSE])
    metric = rng.choice(["euclidean", "cosine", "mahalanobis"], p=[0.62, 0.28, 0.1])
    while True:
        n, d, k = (int(between(rng, *span)) for span in [(30, 60_000), (1, 4000), (2, 600)])
        fits = {"cosine": d > 1, "mahalanobis": d <= 40 and (d + 5) * k <= n / 2}.get(metric, True)
        if fits and 2 * k <= n and n * d * (k + 30) <= largest and (d > 9 or kind not in SPARSE):
            break
    X = KINDS[kind](rng, n, d).astype(rng.choice(["float32", "float64"]))
    weights = [None, None, rng.lognormal(0, 2, n), rng.poisson(1, n) * 1.0][rng.integers(4)]
    sparse = kind in SPARSE and metric != "mahalanobis" and rng.random() < 0.6
    name = f"{kind}, {n:,} × {d:,}, k={k}, {metric}" + ", weights" * (weights is not None)
    return name + ", CSR" * sparse, X, sparse, weights, k, str(metric)


def objective(X, weights, metric, model):
    """From the centres, in float64 and without metaseed."""
    if metric == "mahalanobis":
        offsets = X - model.cluster_centers_[model.labels_].astype(float)
        pooled = np.atleast_2d(np.cov(offsets.T, aweights=weights, bias=True))
        rounding = np.array_equal(X, X.round()) / 12 + 1e-12 * X.var(axis=0) + 1e-300
        return np.exp(np.linalg.slogdet(pooled + np.diag(rounding))[1] / X.shape[1])
    X, centers = X.astype(float), model.cluster_centers_.astype(float)
    if metric == "cosine":
        X, centers = normalize(X), normalize(centers)
    middle = np.median(centers, axis=0)
    costs = ((X - centers[pairwise_distances_argmin(X - middle, centers - middle)]) ** 2).sum(
        axis=1
    )
    costs *= X.any(axis=1) if metric == "cosine" else 1
    rounding = 1e-11 * np.median((X * X).sum(axis=1))
    return np.average(costs, weights=weights) + rounding + 1e-300


def excesses(seed, largest):
    """The default's objective above that of each rival, as shares."""
    name, X, sparse, weights, k, metric = draw(seed, largest)
    store = csr_array if sparse else np.asarray
    ours, plain = (
        metaseed.KMeans(k, metric=metric, optimizer=each, random_state=seed).fit(
            store(X), None, weights
        )
        for each in ("memetic", None)
    )
    rivals = [plain]
    if metric != "mahalanobis":
        rows = store(normalize(X) if metric == "cosine" else X)
        rivals.append(sklearn.cluster.KMeans(k, random_state=seed).fit(rows, None, weights))
    own = objective(X, weights, metric, ours)
    return name, [own / objective(X, weights, metric, rival) - 1 for rival in rivals]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("seeds", nargs="*", type=int, help="these cases alone")
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--cases", type=int, default=300)
    parser.add_argument(
        "--largest", type=float, default=4e8, help="most rows × features × (k + 30)"
    )
    args = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
    warnings.filterwarnings("ignore", "Number of distinct clusters")
    worst = []

    def losses():
        for seed in args.seeds or range(args.first, args.first + args.cases):
            name, above = excesses(seed, args.largest)
            worst.append(max(above))
            if args.seeds or worst[-1] > TARGET:
                yield seed, name, *(f"{share:+.2%}" for share in above)

    print_table(["Seed", "Input", "Against optimizer=None", "Against scikit-learn"], losses())
    missed = sum(share > TARGET for share in worst)
    print(f"\n{missed} of {len(worst)} missed; worst {max(worst):+.2%}")
    sys.exit(bool(missed))
