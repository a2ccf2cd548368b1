"""Outliers, Mahalanobis distance and the choice of k: quality and speed beside scikit-learn.

python benchmarks/robust.py speed
python benchmarks/robust.py cost
python benchmarks/robust.py generated [--seed N]
python benchmarks/robust.py real DATA_FOLDER
"""

import argparse
import itertools
import tracemalloc
import warnings

import numpy as np
import sklearn.cluster
from _common import load_table, print_table, timed
from scipy.spatial.distance import cdist
from sklearn.datasets import load_breast_cancer, load_iris, load_wine
from sklearn.ensemble import IsolationForest
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture
from sklearn.neighbors import LocalOutlierFactor
from sklearn.preprocessing import scale

from metaseed import KMeans, RobustKMeans
from metaseed.cluster.metrics import matched_accuracy

WIDTHS = (2, 5, 10, 25, 50)
NOISE_SHARES = (0.1, 0.2, 0.3)
NOISES = {
    "Uniform": lambda rng, X, shape: rng.uniform(X.min(axis=0) - 10, X.max(axis=0) + 10, shape),
    "Gaussian": lambda rng, X, shape: rng.normal(X.mean(axis=0), 2 * X.std() + 5, shape),
    "Cauchy": lambda rng, X, shape: X.mean(axis=0) + 10 * rng.standard_cauchy(shape),
    "A halo around each blob": lambda rng, X, shape: rng.normal(X[: shape[0]], 7),
    "One wrong value": lambda rng, X, shape: (
        X[: shape[0]]
        + np.eye(shape[1])[rng.integers(shape[1], size=shape[0])] * rng.uniform(-60, 60, shape)
    ),
}


def blobs(rng, n, k, d, gap=10):
    """Unit Gaussians of unequal sizes whose centres are at least `gap` apart."""
    centers, side = np.zeros((1, d)), gap / d**0.5
    while len(centers) < k:
        center, side = rng.uniform(-side, side, (1, d)), side * 1.005
        if cdist(center, centers).min() > gap:
            centers = np.vstack([centers, center])
    sizes = rng.uniform(1, 2, k)
    groups = rng.choice(k, n, p=sizes / sizes.sum())
    return centers[groups] + rng.normal(size=(n, d)), groups, centers


def with_outliers(rng, n, k, d, share):
    """Blobs, then outliers: uniform in a box, and six deviations past a typical true row."""
    count = round(n * share)
    X, groups, centers = blobs(rng, n - count, k, d)
    side = 1.5 * np.abs(centers).max() + 12
    noise = rng.uniform(-side, side, (4 * count + 10, d))
    return np.vstack([X, noise[cdist(noise, centers).min(axis=1) > 6 + d**0.5][:count]]), groups


def detect_then_cluster(detector, X, k, seed=0):
    kept = detector.fit_predict(X) > 0
    model = sklearn.cluster.KMeans(k, n_init=10, random_state=seed).fit(X[kept])
    return model.predict(X), ~kept


def robust(X, k, seed=0):
    model = RobustKMeans(k, random_state=seed).fit(X)
    return model.labels_, model.outliers_


def speed(rng):
    X, groups = with_outliers(rng, 100_000, 10, 10, 0.05)
    robust(X, 10)  # loads the kernels
    runs = {
        "RobustKMeans(10)": (lambda: robust(X, 10), 5),
        "IsolationForest + 10 starts": (
            lambda: detect_then_cluster(IsolationForest(n_jobs=-1, random_state=0), X, 10),
            3,
        ),
        "LocalOutlierFactor + 10 starts": (
            lambda: detect_then_cluster(LocalOutlierFactor(n_jobs=-1), X, 10),
            1,
        ),
        'RobustKMeans("auto")': (lambda: robust(X, "auto"), 1),
    }
    results = ((name, *timed(*run)) for name, run in runs.items())
    print_table(
        ["100,000 × 10, 5% outliers", "Seconds", "ARI"],
        (
            [name, f"{seconds:.3f}", f"{adjusted_rand_score(groups, labels[: len(groups)]):.3f}"]
            for name, seconds, (labels, _) in results
        ),
    )

    def choose(X):
        return KMeans(range(2, 31), random_state=0).fit(X)

    def choices():
        for name, gap in ("separated", 10), ("touching", 3):
            X = blobs(rng, 100_000, 12, 10, gap)[0]
            ours, model = timed(lambda X=X: choose(X), 3)
            starts = (sklearn.cluster.KMeans(k, n_init=1, random_state=0) for k in range(2, 31))
            theirs, _ = timed(lambda X=X, starts=starts: [start.fit(X) for start in starts])
            yield name, model.n_clusters_, f"{ours:.3f}", f"{theirs:.2f}", f"{theirs / ours:.1f}"

    print_table(
        ["12 blobs, k = 2…30", "k", "Seconds", "One start per k", "Times faster"], choices()
    )

    def growth():
        for n in 100_000, 1_000_000:
            dirty, clean = with_outliers(rng, n, 10, 10, 0.05)[0], blobs(rng, n, 12, 10)[0]
            row = [f"{n:,}"]
            for run in (lambda X=dirty: robust(X, 10)), (lambda X=clean: choose(X)):
                row.append(f"{timed(run, 3)[0]:.3f}")
                tracemalloc.start()
                run()
                row.append(f"{tracemalloc.get_traced_memory()[1] / 1e6:.0f}")
                tracemalloc.stop()
            yield row

    print_table(["Rows", "RobustKMeans, s", "Peak MB", "Choosing k, s", "Peak MB"], growth())


def cost(rng):
    """Beside `KMeans`, on 20,000 rows of which 1% are outliers, and on one Gaussian."""

    def row(d, k, apart):
        X = rng.normal(size=(20_000, d))
        if apart:
            X += rng.normal(0, 4, (k, d))[rng.integers(k, size=len(X))]
            X[:200] = rng.uniform(-40, 40, (200, d))
        kinds = (kind(k, random_state=0) for kind in (KMeans, RobustKMeans))
        plain, ours = (timed(lambda m=m: m.fit(X), 1 if k > 200 else 3)[0] for m in kinds)
        name = f"{d} columns, k={k:,}" + ("" if apart else ", one Gaussian")
        return name, f"{plain:.3f}", f"{ours:.3f}", f"{ours / plain:.1f}"

    row(64, 200, True)  # loads the kernels
    shapes = [(2, 3), (10, 10), (100, 10), (16, 200), (64, 200), (64, 1000)]
    cases = [*((d, k, True) for d, k in shapes), (64, 30, False), (64, 200, False)]
    print_table(["20,000 rows", "KMeans, s", "RobustKMeans, s", "Times"], (row(*c) for c in cases))


def generated(rng):
    def scattered(share):
        results = []
        for d, (k, n) in itertools.product(WIDTHS, [(3, 500), (6, 2000), (15, 8000)]):
            X, groups = with_outliers(rng, n, k, d, share)
            labels, flagged = robust(X, k)
            true = len(groups)
            found = flagged[true:].mean() if share else 1
            ari = adjusted_rand_score(groups, labels[:true])
            results.append((ari, found, flagged[:true].mean()))
        ari, found, lost = np.transpose(results)
        return f"{share:.0%}", f"{ari.min():.3f}", f"{found.min():.1%}", f"{lost.max():.2%}"

    print_table(
        ["Outliers", "Least ARI", "Fewest outliers flagged", "Most true rows flagged"],
        map(scattered, (0, 0.02, 0.1, 0.2)),
    )

    def among(kind):
        """The mean shares flagged: of the noise that is clear of the blobs, and of true rows."""

        def flags(share, d, k, n):
            X, _, centers = blobs(rng, round(n * (1 - share)), k, d)
            noise = NOISES[kind](rng, X, (n - len(X), d))
            flagged = robust(np.vstack([X, noise]), k)[1]
            clear = cdist(noise, centers).min(axis=1) > 6 + d**0.5
            return flagged[len(X) :][clear].mean(), flagged[: len(X)].mean()

        cases = list(itertools.product(WIDTHS[:4], [(2, 300), (3, 500), (6, 2000), (12, 3000)]))
        means = (np.mean([flags(s, d, *size) for d, size in cases], axis=0) for s in NOISE_SHARES)
        return kind, *(f"{found:.1%} / {lost:.2%}" for found, lost in means)

    def small_group(count, spread, distance, is_cluster):
        right = 0
        for d, n in itertools.product(WIDTHS, (500, 5000)):
            X, groups, centers = blobs(rng, n, 4, d)
            group = rng.normal(centers.max() + distance, spread, (count(n), d))
            labels, flagged = robust(np.vstack([X, group]), 4 + is_cluster)
            kept = adjusted_rand_score(groups, labels[:n]) >= 0.99
            right += kept and abs(flagged[n:].mean() - (not is_cluster)) <= 0.05
        return f"{right} of 10"

    def most_flagged(draw):
        cases = itertools.product(WIDTHS, (300, 3000), (3, 8))
        return f"{max(robust(draw((n, d)), k)[1].mean() for d, n, k in cases):.1%} at most"

    def flagged_of_few(draw):
        cases = itertools.product((5, 8, 10, 20, 40), (1, 2, 5, 10), (2, 3, "auto"))
        shares = [robust(draw(size=(n, d)), k)[1].mean() for n, d, k in cases]
        return f"{np.mean(shares):.1%} on average, {max(shares):.0%} at most"

    def one_far_region():
        hits = []
        for d, n, (low, high) in itertools.product(
            WIDTHS[:3], (400, 3000), [(50, 120), (400, 600)]
        ):
            X = np.vstack([blobs(rng, n, 5, d)[0], rng.uniform(low, high, (n // 8, d))])
            labels, flagged = robust(X, "auto")
            hits.append(labels.max() == 4 and flagged[n:].all())
        return f"{sum(hits)} of {len(hits)}"

    def beside_categories():
        hits = []
        for d, k, sizes in itertools.product(WIDTHS[:3], (2, 5, 9), [(2,), (6,), (3, 4)]):
            X, groups, _ = blobs(rng, 800, k, d)
            X = np.hstack([X, *(np.eye(size)[rng.integers(size, size=800)] for size in sizes)])
            labels = KMeans(k, metric="mahalanobis", random_state=0).fit_predict(X)
            hits.append(adjusted_rand_score(groups, labels) >= 0.99)
        return f"{sum(hits)} of {len(hits)}"

    def touching(gap):
        cases = itertools.product((6, 12), (2000, 20_000), WIDTHS[:4])
        return counted((blobs(rng, n, k, d, gap)[0], [k]) for k, n, d in cases)

    def counted(sets):
        hits = [KMeans("auto", random_state=0).fit(X).n_clusters_ in right for X, right in sets]
        return f"{sum(hits)} of {len(hits)}"

    def accuracy(load, covariance):
        X, classes = load(return_X_y=True)
        model = KMeans(3, metric="mahalanobis", covariance=covariance)
        labels = (model.set_params(random_state=seed).fit(X).labels_ for seed in range(20))
        return f"{np.mean([matched_accuracy(classes, found) for found in labels]):.1%}"

    shapes = list(itertools.product((100, 500, 3000), WIDTHS))
    wine, cancer, several = scale(load_wine().data), scale(load_breast_cancer().data), range(2, 65)
    sets = {
        "2 to 50 blobs: the true k": (
            (blobs(rng, 40 * k, k, d)[0], [k]) for k in (2, 3, 7, 15, 30, 50) for d in WIDTHS
        ),
        "Uniform noise: k = 1": ((rng.random(shape), [1]) for shape in shapes),
        "One stretched Gaussian: k = 1": (
            (rng.normal(size=(n, d)) @ rng.normal(size=(d, d)), [1]) for n, d in shapes
        ),
        "Wine, and subsamples of 60 to 170 rows: k > 1": (
            (rng.permutation(wine)[:n], several) for n in (178, *range(60, 171, 5))
        ),
        "Breast cancer, and subsamples of 300 to 500 rows: k > 1": (
            (rng.permutation(cancer)[:n], several) for n in (569, *range(300, 501, 25))
        ),
    }
    rows = [
        ("A far group of 12 takes no cluster", small_group(lambda n: 12, 0.3, 300, False)),
        ("A sparse cluster of 3% is kept", small_group(lambda n: n // 32, 3, 25, True)),
        ("Log-normal columns, flagged", most_flagged(lambda shape: rng.lognormal(size=shape))),
        ("Ratings from 1 to 5, flagged", most_flagged(lambda shape: rng.integers(1, 6, shape))),
        *((name, counted(some)) for name, some in sets.items()),
        ("6 or 12 blobs as little as 4 apart: the true k", touching(4)),
        ("The same, 3 apart", touching(3)),
        ("Outliers share a far region: all flagged, and the true k", one_far_region()),
        ("5 to 40 Gaussian rows, flagged", flagged_of_few(rng.normal)),
        ("5 to 40 log-normal rows, flagged", flagged_of_few(rng.lognormal)),
        ("Mahalanobis finds blobs beside one-hot columns", beside_categories()),
    ]
    print_table(["Case", "Result"], rows)
    print_table(["Noise", *(f"{share:.0%}" for share in NOISE_SHARES)], map(among, NOISES))
    loaders = {"iris": load_iris, "wine": load_wine}
    print_table(
        ["Mahalanobis accuracy", "pooled", "per_cluster"],
        ([name, accuracy(f, "pooled"), accuracy(f, "per_cluster")] for name, f in loaders.items()),
    )


def real(folder):
    def hdbscan(X, k, seed):
        labels = sklearn.cluster.HDBSCAN(max(5, len(X) // 100), copy=True).fit_predict(X)
        return labels, labels < 0

    def unflagged(make):
        return lambda X, k, seed: (
            make(k, random_state=seed).fit_predict(X),
            np.zeros(len(X), bool),
        )

    methods = {
        "RobustKMeans": robust,
        "KMeans, 10 starts": unflagged(
            lambda k, **seed: sklearn.cluster.KMeans(k, n_init=10, **seed)
        ),
        "GaussianMixture": unflagged(GaussianMixture),
        "HDBSCAN": hdbscan,
        "IsolationForest + KMeans": lambda X, k, seed: detect_then_cluster(
            IsolationForest(random_state=seed), X, k, seed
        ),
    }

    def rows():
        for name, k in ("shuttle", 3), ("zelnik4", 4), ("wine", 3), ("glass", 6):
            X, classes = load_table(folder, name)
            X, odd = scale(X), classes >= 3 if name == "shuttle" else classes < 0
            cells = []
            for method in methods.values():
                results = []
                for seed in range(1 if method is hdbscan else 5):
                    labels, flagged = method(X, k, seed)
                    ari = adjusted_rand_score(classes[~odd], labels[~odd])
                    results.append(
                        (ari, flagged[odd].sum() / max(odd.sum(), 1), flagged[~odd].mean())
                    )
                ari, found, lost = np.mean(results, axis=0)
                cells.append(f"{ari:.2f} / {f'{found:.0%}' if odd.any() else '–'} / {lost:.1%}")
            yield f"{name}, k={k}", *cells

    print("ARI on the true rows / outliers flagged / true rows flagged")
    print_table(["Data", *methods], rows())

    def chosen(name):
        X, classes = load_table(folder, name)
        counts = range(2, 151) if name == "birch1" else "auto"
        found = (kind(counts, random_state=0).fit(X).n_clusters_ for kind in (KMeans, RobustKMeans))
        return name, len(set(classes)), *found

    names = "s1", "s2", "s3", "s4", "a1", "a2", "a3", "unbalance", "birch1", "iris", "waveform"
    print_table(["Data", "True k", "KMeans", "RobustKMeans"], map(chosen, names))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", choices=["speed", "cost", "generated", "real"])
    parser.add_argument("folder", nargs="?", help="the public data sets, for the part 'real'")
    parser.add_argument("--seed", type=int, default=2028)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)
    if arguments.part != "real":
        {"speed": speed, "cost": cost, "generated": generated}[arguments.part](
            np.random.default_rng(arguments.seed)
        )
    elif arguments.folder:
        real(arguments.folder)
    else:
        parser.error("the part 'real' needs the data folder")
