"""Size limits and one feature, beside the published partitions and the peers.

python benchmarks/limits.py records FOLDER    # equal sizes; the folder has a _records.csv
python benchmarks/limits.py peer FOLDER       # k-means-constrained; pendigits.csv and s2.csv
python benchmarks/limits.py large
python benchmarks/limits.py line              # kmeans1d
"""

import csv
import sys
import tracemalloc
from pathlib import Path

import numpy as np
from _common import load_table, print_table, timed
from sklearn.datasets import make_blobs

from metaseed import KMeans

SEEDS = range(5)


def partition_sse(X, labels):
    return sum(((X[labels == c] - X[labels == c].mean(axis=0)) ** 2).sum() for c in set(labels))


def verdict(met):
    return "met" if met else "MISSED"


def fits(X, k, seeds=SEEDS, **options):
    """The median seconds, and each seed's SSE from its labels."""
    seconds, sses = [], []
    for seed in seeds:
        took, model = timed(lambda seed=seed: KMeans(k, random_state=seed, **options).fit(X))
        sizes = np.bincount(model.labels_)
        assert (
            options.get("size_min", 0)
            <= sizes.min()
            <= sizes.max()
            <= options.get("size_max", len(X))
        )
        assert np.ptp(sizes) <= 1 or "equal_sizes" not in options
        seconds.append(took)
        sses.append(partition_sse(X, model.labels_))
    return np.median(seconds), np.array(sses)


def records(folder):
    """Target: within 0.01% of the published SSE, in a hundredth of its time or 20 ms."""
    with (Path(folder) / "_records.csv").open(encoding="utf-8") as file:
        entries = list(csv.DictReader(file))

    def rows():
        for entry in entries:
            X, k = load_table(folder, entry["dataset"])[0], int(entry["k"])
            allowed = max(float(entry["published_seconds"]) / 100, 0.02)
            # A fit may pass its time limit by a little.
            seconds, sses = fits(X, k, equal_sizes=True, time_limit=0.9 * allowed - 0.002)
            gaps, best = sses / float(entry["sse"]) - 1, entry["best_known_sse_3_digits"]
            yield (
                f"{entry['dataset']}, {len(X):,} × {X.shape[1]}, k={k}",
                f"{allowed * 1e3:.0f}",
                f"{seconds * 1e3:.0f}",
                f"{np.median(gaps):+.3%}",
                f"{gaps.max():+.3%}",
                f"{sses.min():.6g} ({float(best):.3g})",
                verdict(seconds <= allowed and np.median(gaps) <= 1e-4),
            )

    header = "Instance", "Allowed ms", "ms", "Median", "Worst", "Lowest (best known)", "Target"
    print_table(header, rows())


def peer(folder):
    """Target: 100 times as fast at default settings, with a lower SSE."""
    from k_means_constrained import KMeansConstrained

    digits, s2 = (load_table(folder, name)[0] for name in ("pendigits", "s2"))
    cases = [
        ("pendigits", digits, 10, 1099, 1100),
        ("pendigits, 5,000 rows", digits[:5000].copy(), 10, 350, 650),
        ("s2", s2, 20, 200, 300),
    ]

    def rows():
        for name, X, k, least, most in cases:
            model = KMeansConstrained(k, least, most, random_state=0)
            theirs, labels = timed(lambda model=model, X=X: model.fit_predict(X))
            ours, sses = fits(X, k, size_min=least, size_max=most)
            gaps = sses / partition_sse(X, labels) - 1
            yield (
                f"{name}, k={k}, {least:,} to {most:,}",
                f"{theirs:.1f} (SSE {partition_sse(X, labels):.9g})",
                f"{ours:.3f}",
                f"{theirs / ours:.0f}×",
                f"{np.median(gaps):+.3%}",
                f"{gaps.max():+.3%}",
                verdict(theirs >= 100 * ours and np.median(gaps) < 0),
            )

    header = "Case", "k-means-constrained, s", "metaseed, s", "Speed", "Median SSE", "Worst"
    print_table((*header, "Target"), rows())


def large():
    """Target: equal sizes take at most ten times as long as no limits."""
    rng = np.random.default_rng(0)
    unequal = rng.multinomial(10**6, rng.dirichlet(np.full(100, 3.0)))
    cases = {
        "100 unequal groups that overlap": lambda: make_blobs(
            unequal, 16, cluster_std=4, random_state=0
        )[0],
        "100 unequal groups far apart": lambda: make_blobs(unequal, 16, random_state=0)[0],
        "one Gaussian cloud": lambda: rng.normal(size=(10**6, 16)),
    }

    def rows():
        for name, make in cases.items():
            X = make()
            KMeans(100, effort="fast").fit(X[:100_000])
            free = timed(lambda X=X: KMeans(100, random_state=0).fit(X))[0]
            tracemalloc.start()
            equal, model = timed(lambda X=X: KMeans(100, equal_sizes=True, random_state=0).fit(X))
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            assert np.ptp(np.bincount(model.labels_)) == 0
            times = f"{free:.2f}", f"{equal:.2f}", f"{equal / free:.1f}×"
            yield name, *times, f"{peak / 1e6:.0f}", verdict(equal <= 10 * free)

    print_table(("1,000,000 × 16", "No limits, s", "Equal, s", "Ratio", "MB", "Target"), rows())


def line():
    """Target: the optimum of kmeans1d, and five times as fast."""
    import kmeans1d

    def rows():
        for n, k in (10**4, 2), (10**4, 5), (10**4, 20), (10**5, 3), (10**5, 50), (10**6, 8):
            x = np.random.default_rng(0).lognormal(size=n)
            model = KMeans(k, effort="thorough" if n > 10**5 else "balanced", random_state=0)
            repeats = 9 if n < 10**5 else 1
            theirs, found = timed(lambda x=x, k=k: kmeans1d.cluster(x, k), repeats)
            ours = timed(lambda x=x, model=model: model.fit(x[:, None]), max(repeats, 3))[0]
            gap = partition_sse(x, model.labels_) / partition_sse(x, np.array(found.clusters)) - 1
            times = f"{theirs * 1e3:.1f}", f"{ours * 1e3:.1f}", f"{theirs / ours:.1f}×"
            yield f"{n:,}", k, *times, f"{gap:+.0e}", verdict(theirs >= 5 * ours and gap < 1e-9)

    print_table(("Values", "k", "kmeans1d, ms", "metaseed, ms", "Speed", "SSE", "Target"), rows())


if __name__ == "__main__":
    warm = np.random.default_rng(0).random((20_000, 2))
    KMeans(5, equal_sizes=True).fit(warm)
    KMeans(5).fit(warm[:, :1])
    {"records": records, "peer": peer, "large": large, "line": line}[sys.argv[1]](*sys.argv[2:])
