"""No option and no size falls off a cliff.

python benchmarks/cliffs.py thresholds   steps of 5% across every change of plan
python benchmarks/cliffs.py starts       each kind of `init`, and a subclass of the optimizer
python benchmarks/cliffs.py limits       `time_limit` on every path

Targets: 5% more rows, features or clusters cost under twice the time, and the plans on either side
end within 1% of each other on the same data. No start and no subclass costs over three times the
default's time. A fit returns within its time limit plus 20%.
"""

import argparse
import sys
from functools import partial
from itertools import pairwise
from unittest import mock

import numpy as np
from _common import print_table, timed
from scipy import sparse

from metaseed import KMeans, RobustKMeans
from metaseed.cluster.fit import pipeline
from metaseed.cluster.fit.budget import Budget
from metaseed.cluster.fit.plans.by_geometry import plans_for
from metaseed.cluster.validation import as_rows
from metaseed.engine.geometry.euclidean import Geometry
from metaseed.engine.rows.dense import Rows
from metaseed_plugins import Memetic

STEP = 1.05
# Rows, features and clusters; the one that is a pair is walked from end to end.
WALKS = [
    ((2000, 60_000), 4, 10, "dense"),
    ((5000, 60_000), 20, 50, "dense"),
    ((2000, 60_000), 64, 64, "dense"),
    ((500, 40_000), 256, 16, "dense"),
    ((50, 2500), 4000, 3, "dense"),
    ((50, 600), 20_000, 3, "dense"),
    ((100, 3000), 1500, 30, "dense"),
    (10_000, (2, 300), 100, "dense"),
    (20_000, (2, 100), 500, "dense"),
    (500, (100, 3000), 10, "dense"),
    (20_000, 48, (2, 600), "dense"),
    (5000, 384, (2, 600), "dense"),
    (8000, (20, 200), 20, "sparse"),
]
misses = []


def rows_of(n, d, kind="dense"):
    """Overlapping groups of unequal sizes, with variance falling from column to column."""
    rng = np.random.default_rng(0)
    groups = rng.choice(60, n, p=np.random.default_rng(1).dirichlet(np.ones(60)))
    if kind == "sparse":
        columns = (groups[:, None] * 7 + rng.zipf(1.5, (n, 8))) % d
        places = np.arange(n).repeat(8), columns.ravel()
        return sparse.csr_array((np.ones(8 * n, np.float32), np.int32(places)), (n, d))
    means = np.random.default_rng(2).standard_normal((d, 60), np.float32).T
    X = means[groups] + rng.standard_normal((n, d), np.float32)
    return X * (np.arange(1, d + 1, dtype=np.float32) ** -0.3)


def route(n, d, k, kind, effort):
    """The plan for this shape, and every other choice that a fit makes by size."""
    rows = Rows(np.broadcast_to(np.float32(0), (n, d)))
    rows = as_rows(rows_of(n, d, kind), None, None) if kind == "sparse" else rows
    plan = plans_for(rows, k, Geometry(), Budget.of(effort))[0]
    reduced = plan.size < n / (1 if "Quantized" in type(plan).__name__ else 2)
    reviewed = reduced and getattr(plan, "can_recover", False)
    notes = "reduced" * reduced, "reviewed" * bool(reviewed), "exact" * (n <= pipeline.EXACT_UP_TO)
    return type(plan), " ".join(filter(None, [type(plan).__name__, *notes]))


def fitted(X, k, effort, weights=None, seeds=3, **options):
    """Median seconds, and mean SSE."""
    make = partial(KMeans, k, effort=effort, **options)
    if seeds > 1:
        make(random_state=0, effort="fast").fit(X, None, weights)  # compiles
    models, errors = [make(random_state=seed) for seed in range(seeds)], []
    seconds, _ = timed(lambda: errors.append(models.pop().fit(X, None, weights).inertia_), seeds)
    return seconds, np.mean(errors)


def under_the_next_plan(X, k, larger, plan, effort):
    """The SSE of the same data, padded with weightless rows or empty columns, or else forced."""
    (n, d), (more_rows, more_features, _) = X.shape, larger
    if more_rows > n:
        rows = np.arange(more_rows)
        return fitted(X[rows % n], k, effort, 1.0 * (rows < n))[1]
    if more_features > d:
        if sparse.issparse(X):
            padded = sparse.csr_array((X.data, X.indices, X.indptr), (n, more_features))
        else:
            padded = np.pad(X, [(0, 0), (0, more_features - d)])
        return fitted(padded, k, effort)[1]
    with mock.patch.object(pipeline, "plans_for", lambda *given: [plan(*given)]):
        return fitted(X, k, effort)[1]


def verdict(value, limit, form):
    misses.extend([value] * bool(abs(value) > limit))
    return format(value, form) + " (missed)" * bool(abs(value) > limit)


def thresholds(effort, walks):
    for *shape, kind in walks:
        low, high = next(size for size in shape if isinstance(size, tuple))
        steps = np.unique(
            np.geomspace(low, high, int(np.log(high / low) / np.log(STEP)) + 2).round()
        )
        shapes = [[int(step) if isinstance(s, tuple) else s for s in shape] for step in steps]
        routes = [route(*each, kind, effort) for each in shapes]
        for (small, before), (large, after) in pairwise(zip(shapes, routes, strict=True)):
            if before != after:
                X = rows_of(*small[:2], kind)
                seconds, error = fitted(X, small[2], effort)
                ratio = fitted(rows_of(*large[:2], kind), large[2], effort)[0] / seconds
                gap = under_the_next_plan(X, small[2], large, after[0], effort) / error - 1
                where = "{:,} × {:,}, k={}".format(*small)
                cells = (
                    f"{1000 * seconds:.0f}",
                    verdict(ratio, 2, ".2f"),
                    verdict(gap, 0.01, "+.2%"),
                )
                yield where, f"{before[1]} → {after[1]}", *cells


class Subclass(Memetic):
    pass


def starts(effort):
    shapes = [
        (5000, 4, 20),
        (200_000, 8, 50),
        (40_000, 128, 1024),
        (10_000, 768, 64),
        (300, 20_000, 3),
    ]
    for n, d, k, kind in [*((*shape, "dense") for shape in shapes), (20_000, 5000, 20, "sparse")]:
        X = rows_of(n, d, kind)
        array = X[:k].toarray() if kind == "sparse" else X[:k]
        choices = [
            {"init": "random"},
            {"init": array},
            {"init": lambda X, k, random_state, array=array: array},
            {"optimizer": Subclass()},
        ]
        seconds = fitted(X, k, effort, seeds=2)[0]
        ratios = [fitted(X, k, effort, seeds=1, **choice)[0] / seconds for choice in choices]
        cells = [verdict(ratio, 3, ".2f") for ratio in ratios]
        yield f"{n:,} × {d:,}, k={k}", f"{1000 * seconds:.0f}", *cells


def limits(limit):
    import dask.array as da

    narrow, wide = rows_of(200_000, 8), rows_of(30_000, 256)
    cases = {
        "narrow": (KMeans(50), narrow),
        "narrow, optimizer=None": (KMeans(50, optimizer=None), narrow),
        "narrow, gfpa": (KMeans(50, optimizer="gfpa"), narrow),
        "narrow, n_init=20": (KMeans(200, n_init=20), narrow),
        "narrow, tol=0": (KMeans(200, tol=0), narrow),
        "5,000,000 × 4": (KMeans(20), rows_of(5_000_000, 4)),
        "k=30,000 on 100,000 × 2": (KMeans(30_000), rows_of(100_000, 2)),
        "wide": (KMeans(500), wide),
        "wide, random start": (KMeans(500, init="random"), wide),
        "wide, pso": (KMeans(500, optimizer="pso"), wide),
        "wide, optimizer=None": (KMeans(500, optimizer=None), wide),
        "wide, cosine": (KMeans(500, metric="cosine"), wide),
        "few long rows": (KMeans(10), rows_of(500, 20_000)),
        "sparse": (KMeans(20), rows_of(50_000, 5000, "sparse")),
        "Mahalanobis": (KMeans(30, metric="mahalanobis"), rows_of(50_000, 30)),
        "Mahalanobis, a shape each": (
            KMeans(30, metric="mahalanobis", covariance="per_cluster"),
            rows_of(50_000, 30),
        ),
        "robust": (RobustKMeans(200), rows_of(20_000, 64)),
        "automatic k": (KMeans("auto"), rows_of(50_000, 30)),
        "robust, automatic k": (RobustKMeans("auto"), rows_of(20_000, 10)),
        "partial_fit": (KMeans(50), narrow),
        "Dask": (KMeans(20), da.from_array(narrow, (50_000, -1))),
    }
    for name, (model, X) in cases.items():
        model.set_params(time_limit=limit, random_state=0)
        fit = partial(model.partial_fit if name == "partial_fit" else model.fit, X)
        fit()  # compiles
        yield name, verdict(timed(fit)[0] / limit, 1.2, ".2f")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("part", choices=["thresholds", "starts", "limits"])
    parser.add_argument("--effort", default="balanced")
    parser.add_argument("--limit", type=float, default=0.5)
    parser.add_argument("--walks", type=int, nargs="+", default=range(len(WALKS)))
    args = parser.parse_args()
    if args.part == "thresholds":
        header = [
            "Last shape before",
            "Change",
            "ms",
            "Time after ÷ before",
            "SSE, after against before",
        ]
        print_table(header, thresholds(args.effort, [WALKS[i] for i in args.walks]))
    elif args.part == "starts":
        header = ["Shape", "Default, ms", "Random", "Array", "Callable", "Subclass"]
        print_table(header, starts(args.effort))
    else:
        print_table(["Fit", "Time ÷ limit"], limits(args.limit))
    sys.exit(bool(misses))
