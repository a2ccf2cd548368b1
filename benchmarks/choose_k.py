"""The choice of k: beside the usual indices, without each of its parts, and under shuffling.

python benchmarks/choose_k.py generated [--sets N] [--seed N]
python benchmarks/choose_k.py parts [PATH ...] [--sets N] [--seed N]
python benchmarks/choose_k.py labelled PATH ...
python benchmarks/choose_k.py shuffled FOLDER    (any tables that the command reads)

A PATH is a folder of CSV files with a column `label`, or an .npz file with NAME.X and NAME.k.
"""

import argparse
import warnings
from collections import Counter
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import _groups
import numpy as np
import polars as pl
from _common import load_table, print_table
from scipy.spatial.distance import cdist
from sklearn.datasets import load_wine
from sklearn.preprocessing import scale

from metaseed import KMeans
from metaseed.cluster.choose_k import criterion, selection
from metaseed.cluster.choose_k.dips import DensityDips
from metaseed.cluster.choose_k.path import SolutionPath
from metaseed.cluster.fit.budget import Budget
from metaseed.engine.reduce.sample import Sample
from metaseed.tables import cluster_table, read_table

RIVAL_ROWS, REFERENCES = 1000, 5
WITHOUT = {
    "Nothing": {},
    "The least elbow": {"MIN_ELBOW": 1},
    "The elbow's sharpness": {"MAX_ELBOW": 1},
    "The allowance for noise in the gains": {"GAIN_NOISE": 1e-9},
    "Empty dips in place of an elbow": {"EMPTY_DIP": 0},
    "The significance of the dips": {"MIN_EVIDENCE": -np.inf},
    "The preference for deep dips": {"DENSITY_PENALTY": 0},
    "The preference for more groups": {"GROUPS_POWER": 0},
    "The stable count at larger k": {"PLATEAU": np.inf},
}


def chosen(X):
    """The k of `KMeans("auto")`, and the solution path behind it."""
    with mock.patch.object(selection, "supports", wraps=criterion.supports) as spy:
        k = KMeans("auto", effort="fast", random_state=0).fit(X).n_clusters_
    return k, spy.call_args.args[0]


def some_rows(path):
    points = path.sample.points
    return np.random.default_rng(0).permutation(points)[:RIVAL_ROWS]


def calinski_harabasz(path, ks):
    n, sse = path.sample.weights.sum(), path.sse
    return max(ks[1:], key=lambda k: (sse[1] - sse[k]) / sse[k] * (n - k) / (k - 1))


def silhouette(path, ks):
    X = some_rows(path)
    distances = cdist(X, X).astype(np.float32)

    def width(k):
        labels = np.unique(cdist(X, path.centers[k]).argmin(axis=1), return_inverse=True)[1]
        sizes, own = np.bincount(labels), (np.arange(len(X)), labels)
        sums = distances @ np.eye(len(sizes), dtype=np.float32)[labels]
        within, means = sums[own] / np.maximum(sizes[labels] - 1, 1), sums / sizes
        means[own] = np.inf
        nearest = means.min(axis=1)
        return np.nanmean((nearest - within) / np.maximum(within, nearest) * (sizes[labels] > 1))

    return max(ks[1:], key=width)


def gap_statistic(path, ks):
    """Tibshirani, Walther and Hastie's, with boxes on the principal axes, and their stop rule."""
    X, rng = some_rows(path), np.random.default_rng(0)
    sides = np.ptp(X @ np.linalg.svd(X - X.mean(axis=0), full_matrices=False).Vh.T, axis=0)
    boxes = [rng.random((len(X), len(sides))) * sides for _ in range(REFERENCES)]

    def log_sse(points, top):
        sample = Sample(points, np.ones(len(points)), 1, 1)
        return np.log(SolutionPath.of(sample, top, rng, Budget.of()).sse)

    for top in min(12, ks[-1]), ks[-1]:
        theirs = np.array([log_sse(box, top) for box in boxes])
        gaps = theirs.mean(axis=0) - log_sse(X, top)
        errors = theirs.std(axis=0) * np.sqrt(1 + 1 / REFERENCES)
        for k in range(1, top):
            if gaps[k] >= gaps[k + 1] - errors[k + 1]:
                return k
    return ks[-1]


def bic(path, ks):
    """Of round Gaussians with one variance, as in Pelleg and Moore's X-means."""
    sample = path.sample
    n, d = sample.weights.sum(), sample.points.shape[1]

    def value(k):
        mass = np.bincount(sample.nearest(path.centers[k]), sample.weights)
        mixing = mass[mass > 0] @ np.log(mass[mass > 0] / n)
        return mixing - n * d / 2 * np.log(path.sse[k] / (n - k)) - k * (d + 1) / 2 * np.log(n)

    return max(ks, key=value)


RIVALS = {
    "Calinski–Harabasz": calinski_harabasz,
    "Silhouette": silhouette,
    "Gap statistic": gap_statistic,
    "BIC": bic,
}


def answers(X):
    """Ours, then each rival's on the same K-means solutions and the same range."""
    k, path = chosen(X)
    ks = selection.allowed_counts("auto", len(X))[: len(path.sse) - 1]
    return [k, *(rival(path, ks) for rival in RIVALS.values())]


def families(rng, count):
    for name in _groups.GROUPS:
        yield name, [_groups.groups(rng, name) for _ in range(count)]
    yield "Large beside small", [_groups.large_and_small(rng) for _ in range(count)]
    yield "Unimodal", [_groups.unimodal(rng, name) for name in [*_groups.UNIMODAL] * count]
    yield "One wide group", [_groups.one_wide(rng) for _ in range(count)]
    yield "Many, of very unequal size", [_groups.many_unequal(rng) for _ in range(count)]


def generated(rng, count):
    def rows():
        for name, sets in families(rng, count):
            hits = [np.equal(answers(X), len(set(labels))) for X, labels in sets]
            yield name, len(sets), *np.sum(hits, axis=0)

    print_table(["Family", "Sets", "metaseed", *RIVALS], rows())


def labelled_sets(places):
    """Each set's name, rows and true k."""
    for place in map(Path, places):
        if place.is_dir():
            for file in sorted(place.glob("[!_]*.csv")):
                X, labels = load_table(place, file.stem)
                yield file.stem, X, len(set(labels) - {-1})
        else:
            with np.load(place) as arrays:
                for name in (key[:-2] for key in arrays if key.endswith(".X")):
                    yield name, arrays[f"{name}.X"], int(arrays[f"{name}.k"])


def ablated(X):
    """The answer without each part. All share one solution path, and its tests for dips."""
    path, answers = chosen(X)[1], []
    dips = cache(lambda k: DensityDips.between(path.sample, path.centers[k]))
    cached = SimpleNamespace(between=lambda _, centers: dips(len(centers)))
    most = selection.allowed_counts("auto", len(X))[-1]
    for constants in WITHOUT.values():
        with mock.patch.dict(vars(criterion), constants, DensityDips=cached):
            answers.append(np.clip(criterion.supports(path, Budget.of()).argmax(), 1, most))
    return np.array(answers)


def parts(places, rng, count):
    drawn = [(X, len(set(y))) for _, sets in families(rng, count) for X, y in sets]
    columns = {
        "with groups": [(X, k) for X, k in drawn if k > 1],
        "unimodal": [(X, k) for X, k in drawn if k == 1],
        "labelled": [(X, k) for _, X, k in labelled_sets(places)],
    }
    columns = {f"Of {len(sets)} {name}": sets for name, sets in columns.items() if sets}
    right = (sum(ablated(X) == k for X, k in sets) for sets in columns.values())
    print_table(["Left out", *columns], zip(WITHOUT, *right, strict=True))


def labelled(places):
    def rows():
        hits = []
        for name, X, true in labelled_sets(places):
            hits.append(np.equal(found := answers(X), true))
            yield name, true, *found
        yield "Right", len(hits), *np.sum(hits, axis=0)

    print_table(["Data", "True k", "metaseed", *RIVALS], rows())


def shuffled(folder, rng, count):
    def tally(name, k_of):
        found = Counter(k_of(seed) for seed in range(count))
        return name, ", ".join(f"{k}: {times}" for k, times in found.most_common())

    def of_table(frame):
        return lambda seed: cluster_table(frame[rng.permutation(len(frame))], random_state=seed)

    def rows():
        wine = scale(load_wine().data)
        model = KMeans("auto")
        yield tally(
            "wine",
            lambda s: model.set_params(random_state=s).fit(rng.permutation(wine)).n_clusters_,
        )
        for file in sorted(Path(folder).glob("[a-z]*")):
            fit = of_table(pl.concat(read_table(file).blocks()))
            yield tally(file.name, lambda seed, fit=fit: fit(seed).n_clusters)

    print_table(["Table", "k: times"], rows())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", choices=["generated", "parts", "labelled", "shuffled"])
    parser.add_argument("places", nargs="*", metavar="PATH")
    parser.add_argument("--sets", type=int, default=10, help="of each family")
    parser.add_argument("--seed", type=int, default=2028)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    generator = np.random.default_rng(arguments.seed)
    if arguments.part == "generated":
        generated(generator, arguments.sets)
    elif arguments.part == "parts":
        parts(arguments.places, generator, arguments.sets)
    elif not arguments.places:
        parser.error(f"the part {arguments.part!r} needs a path")
    elif arguments.part == "labelled":
        labelled(arguments.places)
    else:
        shuffled(arguments.places[0], generator, 20)
