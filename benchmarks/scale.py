"""Many rows, wide rows, a file past memory, and Dask, beside the peers.

python benchmarks/scale.py rows|growth|wide|file|dask [ROWSxFEATURESxK ...]

Every result is scored from its centres, on all rows.
"""

import json
import subprocess
import sys
import tempfile
import time
import tracemalloc
from functools import partial
from pathlib import Path

import numpy as np
from _common import print_table, sse, timed

import metaseed

CAP = 10**9  # bytes
# Drawing a batch costs MiniBatchKMeans a pass over all weights, so small ones take it minutes.
ONE_EPOCH = {"batch_size": 1 << 17, "max_iter": 1, "random_state": 0}


def overlapping(n_rows, n_features, k, out=None):
    """Gaussian groups of unequal sizes and spreads, near enough to overlap in any dimension."""
    rng = np.random.default_rng(n_features + k)
    means = rng.normal(size=(k, n_features)) * 4 * k ** (1 / n_features) / n_features**0.5
    means, spreads = means.astype(np.float32), rng.uniform(0.7, 1.3, (k, 1)).astype(np.float32)
    shares = rng.lognormal(size=k)
    out = np.empty((n_rows, n_features), np.float32) if out is None else out
    for block in np.array_split(out, 1 + n_rows // 100_000):
        groups = rng.choice(k, len(block), p=shares / shares.sum())
        block[:] = means[groups] + spreads[groups] * rng.standard_normal(block.shape, np.float32)
    return out


def embeddings(n_rows, n_features, topics=3000):
    """Unit vectors about topics of unequal sizes. Variance falls as 1 / rank, on random axes."""
    rng = np.random.default_rng(n_features)
    axes = np.linalg.qr(rng.normal(size=(n_features, n_features))).Q
    axes = (axes / np.arange(1, n_features + 1)[:, None] ** 0.5).astype(np.float32)
    means, shares = (
        rng.standard_normal((topics, n_features), np.float32),
        rng.lognormal(size=topics),
    )
    X = np.empty((n_rows, n_features), np.float32)
    for block in np.array_split(X, 1 + n_rows // 20_000):
        about = means[rng.choice(topics, len(block), p=shares / shares.sum())]
        block[:] = (about + rng.standard_normal(block.shape, np.float32)) @ axes
        block /= np.linalg.norm(block, axis=1, keepdims=True)
    return X


def ours(X, k, **settings):
    return metaseed.KMeans(k, random_state=0, **settings).fit(X)


def faiss_centers(X, k):
    import faiss

    model = faiss.Kmeans(X.shape[1], k)
    model.train(X)
    return model.centroids


def title(n_rows, n_features, k):
    return f"{n_rows:,} × {n_features}, {k:,}"


def many_rows(n_rows, n_features, k):
    from sklearn.cluster import KMeans, MiniBatchKMeans

    X = overlapping(n_rows, n_features, k)
    ours(X[:300_000], k)  # compiles
    tracemalloc.start()
    ours(X, k)
    memory = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    runs = [
        timed(lambda: ours(X, k).cluster_centers_, 3),
        timed(lambda: KMeans(k, n_init=1, random_state=0).fit(X).cluster_centers_),
        timed(lambda: MiniBatchKMeans(k, **ONE_EPOCH).fit(X).cluster_centers_),
        timed(partial(faiss_centers, X, k)),
    ]
    errors = [sse(X, centers) for _, centers in runs]
    peers = [f"{s:.2f} s, {e / errors[0] - 1:+.2%}" for (s, _), e in zip(runs, errors, strict=True)]
    ratios = f"{runs[1][0] / runs[0][0]:.1f}", f"{memory / X.nbytes:.2f}"
    yield [title(n_rows, n_features, k), f"{runs[0][0]:.2f} s", *peers[1:], *ratios]


def growth(n_rows, n_features, k):
    X = overlapping(n_rows, n_features, k)
    small, large = (timed(partial(ours, X[:n], k), 3)[0] for n in (n_rows // 10, n_rows))
    yield [title(*X.shape, k), f"{small:.2f} s", f"{large:.2f} s", f"{large / small:.1f}"]


def wide(n_rows, n_features, k):
    from superkmeans import SuperKMeans

    X = embeddings(n_rows, n_features)
    ours(X[:20_000], k // 4)  # compiles
    fits = {e: timed(partial(ours, X, k, effort=e), 3) for e in ("fast", "balanced")}
    runs = {f'effort="{e}"': (s, model.cluster_centers_) for e, (s, model) in fits.items()}
    codebook = partial(metaseed.seed_centers, X, k, 0, effort="fast")
    runs['seed_centers, effort="fast"'] = timed(codebook, 3)
    own = list(runs)
    runs["SuperKMeans"] = timed(lambda: SuperKMeans(k, n_features).train(X), 3)
    assign = partial(SuperKMeans(k, n_features).assign, X, runs["SuperKMeans"][1])
    runs["SuperKMeans, with labels"] = runs["SuperKMeans"][0] + timed(assign)[0], assign.args[1]
    runs["faiss"] = timed(partial(faiss_centers, X, k))
    scored = {id(centers): centers for _, centers in runs.values()}
    errors = {key: sse(X, centers) for key, centers in scored.items()}
    for name, (seconds, centers) in runs.items():
        error = errors[id(centers)]
        times = {each: runs[each][0] for each in own if errors[id(runs[each][1])] <= error}
        whole = [s for each, s in times.items() if not each.startswith("seed_centers")]
        shares = [
            f"{min(some) / seconds:.2f}" if some else "missed" for some in (times.values(), whole)
        ]
        cells = f"{seconds:.2f} s", f"{error:,.0f}", *(["", ""] if name in own else shares)
        yield [title(n_rows, n_features, k), name, *cells]


def fit_under_cap(path, estimator, k):
    """Runs in a process of its own. RLIMIT_DATA counts all private memory, but no mapped file."""
    import resource

    resource.setrlimit(resource.RLIMIT_DATA, (CAP, CAP))
    X, began = np.load(path, mmap_mode="r"), time.perf_counter()
    model = getattr(metaseed, estimator)(k, random_state=0).fit(X)
    print(json.dumps([time.perf_counter() - began, model.n_iter_, model.inertia_]))


def file(n_rows, n_features, k):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "rows.npy"
        X = np.lib.format.open_memmap(path, "w+", np.float32, (n_rows, n_features))
        overlapping(n_rows, n_features, k, X).flush()
        for estimator in "KMeans", "RobustKMeans":
            getattr(metaseed, estimator)(k).fit(X[:100_000])  # compiles
            code = f"import scale; scale.fit_under_cap({str(path)!r}, {estimator!r}, {k})"
            run = subprocess.run(
                [sys.executable, "-c", code], cwd=Path(__file__).parent, capture_output=True
            )
            if run.returncode:
                outcome = [run.stderr.decode().splitlines()[-1], "", ""]
            else:
                seconds, passes, error = json.loads(run.stdout)
                outcome = [f"{seconds:.1f} s", passes, f"{error:.5g}"]
            yield [title(*X.shape, k), f"{X.nbytes / 1e9:.1f} GB", estimator, *outcome]


def dask(n_rows, n_features, k, chunk=500_000):
    import dask.array as da
    import psutil
    from dask_ml.cluster import KMeans
    from distributed import Client, LocalCluster, wait

    X = overlapping(n_rows, n_features, k)
    in_memory = sse(X, ours(X, k).cluster_centers_)
    local = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with LocalCluster(host="127.0.0.1", **local) as cluster, Client(cluster) as client:
        parts = [X[start : start + chunk] for start in range(0, n_rows, chunk)]
        held = zip(client.scatter(parts), parts, strict=True)
        lazy = da.concatenate([da.from_delayed(f, p.shape, p.dtype) for f, p in held]).persist()
        wait(lazy)

        def copies():
            """Bytes of the chunks that workers have fetched from each other."""
            logs = client.run(lambda dask_worker: list(dask_worker.transfer_incoming_log)).values()
            sizes = (size for log in logs for entry in log for size in entry["keys"].values())
            return sum(size for size in sizes if size >= parts[-1].nbytes)

        for name, fit in {
            "metaseed": ours,
            "dask-ml": lambda X, k: KMeans(k, random_state=0).fit(X),
        }.items():
            fit(lazy[:: n_rows // 50_000], k if fit is ours else 2)  # workers import their code
            copied, before = (
                -copies(),
                psutil.net_io_counters().bytes_sent,
            )  # the loopback address is counted too
            seconds, model = timed(partial(fit, lazy, k))
            moved = psutil.net_io_counters().bytes_sent - before
            copied += copies()
            gap = f"{sse(X, model.cluster_centers_) / in_memory - 1:+.2%}"
            shape = title(n_rows, n_features, k)
            yield [
                shape,
                name,
                f"{seconds:.1f} s",
                gap,
                model.n_iter_,
                *(f"{b / 1e6:.0f}" for b in (moved, copied)),
            ]


SHAPE = "Rows × features, k"
PARTS = {
    "rows": (
        many_rows,
        "10000000x16x100 3000000x8x50 5000000x3x20 3000000x24x200",
        [
            SHAPE,
            "metaseed",
            "scikit-learn",
            "MiniBatchKMeans",
            "faiss",
            "Times faster",
            "Memory ÷ input",
        ],
    ),
    "growth": (growth, "10000000x16x100 30000000x4x30", [SHAPE, "A tenth", "All", "Ratio"]),
    "wide": (
        wide,
        "200000x768x1024 500000x128x4096",
        [SHAPE, "Method", "Time", "SSE", "Our time to that SSE ÷ its time", "With our labels too"],
    ),
    "file": (
        file,
        "62500000x16x100 1310000x768x1024",
        [SHAPE, "File", "Estimator", "Time", "Iterations", "SSE"],
    ),
    "dask": (
        dask,
        "2000000x16x30",
        [
            SHAPE,
            "Method",
            "Time",
            "SSE against in memory",
            "Iterations",
            "MB moved",
            "Of which chunks",
        ],
    ),
}

if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[1] not in PARTS:
        sys.exit(__doc__)
    measure, shapes, header = PARTS[sys.argv[1]]
    shapes = [map(int, shape.split("x")) for shape in sys.argv[2:] or shapes.split()]
    print_table(header, (row for shape in shapes for row in measure(*shape)))
