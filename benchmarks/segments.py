"""Segments of tables: categories beside k-prototypes, refits, and the cost of a whole run.

python benchmarks/segments.py [categories] [large] [refit] [run] [--exports DIR] [--baseline DIR]

`categories` and `large` need the package kmodes. `refit` also takes the tables in --exports.
`run` also times the checkout of another version that --baseline names.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.metrics import adjusted_rand_score

from metaseed.tables import cluster_table

# Numbers, the spread of their groups' means, and telling and idle categories.
KINDS = {
    "4 telling numbers, 3 idle categories": (4, 1.7, 0, 3),
    "1 idle number, 8 telling categories": (1, 0.0, 8, 0),
    "2 weak numbers, 4 telling and 2 idle categories": (2, 0.8, 4, 2),
}


def mixed_table(kind, n_rows, seed):
    """Three to five groups. In a telling category, each group favours one of 2 to 5 values."""
    n_numbers, spread, n_telling, n_idle = KINDS[kind]
    rng = np.random.default_rng(seed)
    k = int(rng.integers(3, 6))
    groups = rng.choice(k, n_rows, p=rng.dirichlet([10] * k))
    numbers = rng.normal(size=(k, n_numbers))[groups] * spread + rng.normal(
        size=(n_rows, n_numbers)
    )
    columns = {f"number {j}": values for j, values in enumerate(numbers.T)}
    for j in range(n_telling + n_idle):
        n_levels = rng.integers(2, 6)
        codes = rng.integers(n_levels, size=n_rows)
        if j < n_telling:
            favoured = rng.permutation(np.arange(max(k, n_levels)) % n_levels)[groups]
            codes = np.where(rng.random(n_rows) < rng.uniform(0.5, 0.8), favoured, codes)
        columns[f"item {j}"] = np.array(list("abcde"))[codes]
    return pl.DataFrame(columns), groups, k


def k_prototypes(frame, k, **options):
    from kmodes.kprototypes import KPrototypes

    numbers = pl.selectors.numeric()
    rows = frame.with_columns((numbers - numbers.mean()) / numbers.std()).to_numpy()
    categories = [j for j, dtype in enumerate(frame.dtypes) if dtype == pl.String]
    return KPrototypes(k, random_state=0, **options).fit_predict(rows, categorical=categories)


def categories(n_tables):
    print(
        f"Mean ARI on {n_tables} tables of 600 rows, given k: ours, all columns named, k-prototypes"
    )
    for kind in KINDS:
        scores = []
        for seed in range(n_tables):
            frame, groups, k = mixed_table(kind, 600, seed)
            found = (
                cluster_table(frame, k).labels,
                cluster_table(frame, k, columns=frame.columns).labels,
                k_prototypes(frame, k),
            )
            scores.append([adjusted_rand_score(groups, labels) for labels in found])
        print(f"  {kind:50}", *(f"{score:.3f}" for score in np.mean(scores, axis=0)), flush=True)


def large():
    """A whole fit of k-prototypes would take many minutes, so only its least part is timed."""
    print("100,000 rows, processor seconds: our fit; one pass of one of k-prototypes' ten starts")
    for kind in KINDS:
        frame, groups, k = mixed_table(kind, 100_000, 0)
        cluster_table(frame[:21_000], k)  # loads the kernels
        began = time.process_time()
        labels = cluster_table(frame, k).labels
        between = time.process_time()
        k_prototypes(frame, k, n_init=1, max_iter=1)
        own, other = between - began, time.process_time() - between
        score = adjusted_rand_score(groups, labels)
        print(f"  {kind:50} {own:.2f} s (ARI {score:.3f}); {other:.1f} s", flush=True)


def blobs(n_rows, n_columns, spread, seed=0):
    rng = np.random.default_rng(seed)
    centers = spread * rng.normal(size=(5, n_columns)) / np.sqrt(n_columns)
    noise = rng.normal(size=(n_rows, n_columns)) * np.geomspace(1, 0.3, n_columns)
    return pl.DataFrame((centers[rng.integers(5, size=n_rows)] + noise + 10).round(3))


def kept_numbers(data, seed):
    """The clusters, and the shares of rows that keep theirs after a refit and after `predict`.

    Nine rows in ten come back, shuffled, each number with noise of 5% of its column's spread.
    """
    fitted, rng = cluster_table(data), np.random.default_rng(seed)
    table, frame = fitted.table, pl.concat(fitted.table.blocks())
    for column in fitted.preparation.columns:
        if column.kind in ("number", "latitude", "longitude"):
            values = table.numbers(frame.select(column.name))[:, 0]
            noise = 0.05 * rng.normal(size=len(values))
            if column.knee:  # on the log scale, where its spread was measured
                values = column.knee * np.sinh(
                    np.arcsinh(values / column.knee) + noise * column.scale
                )
            else:
                values = values + noise * np.nanstd(values)
            frame = frame.with_columns(pl.Series(column.name, values, nan_to_null=True))
    rows = rng.permutation(len(frame))[: int(0.9 * len(frame))]
    again = cluster_table(frame[rows], from_model=fitted.model), fitted.model.predict(frame[rows])
    return fitted.n_clusters, *((new.labels == fitted.labels[rows]).mean() for new in again)


def refit(exports):
    print("Rows that keep their number: k, after --from, after predict")
    tables = {f"5 groups, spread {spread}": blobs(3000, 6, spread) for spread in (6, 2, 0)}
    files = sorted(exports.glob("[a-z]*")) if exports else []
    for name, data in (tables | {path.name: path for path in files}).items():
        k, refitted, predicted = kept_numbers(data, 0)
        print(f"  {name:24} {k:3} {refitted:7.1%} {predicted:7.1%}", flush=True)


def whole_runs(baseline):
    print("metaseed cluster on 10,000 x 20, best of 3: seconds here, and in the baseline")
    with tempfile.TemporaryDirectory() as folder:
        for name, spread in (("5 groups", 6), ("one cloud", 0)):
            blobs(10_000, 20, spread).write_csv(Path(folder, "in.csv"))
            trees = [Path(__file__).parents[1], *([baseline] if baseline else [])]
            times = [[seconds(tree.resolve(), folder) for tree in trees] for _ in range(3)]
            print(f"  {name:12}", *(f"{best:.2f}" for best in np.min(times, axis=0)), flush=True)


def seconds(tree, folder):
    path = os.pathsep.join(str(tree / part) for part in ("", "plugins", "test_functions"))
    command, began = (
        [sys.executable, "-c", "import metaseed.cli as c; exit(c.main())", "cluster", "in.csv"],
        time.perf_counter(),
    )
    environment = os.environ | {"PYTHONPATH": path}
    subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True)
    return time.perf_counter() - began


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["categories", "large", "refit", "run"])
    parser.add_argument("--tables", type=int, default=6)
    parser.add_argument("--exports", type=Path)
    parser.add_argument("--baseline", type=Path)
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    parts = {
        "categories": lambda: categories(given.tables),
        "large": large,
        "refit": lambda: refit(given.exports),
        "run": lambda: whole_runs(given.baseline),
    }
    for part in given.parts:
        parts[part]()


if __name__ == "__main__":
    main()
