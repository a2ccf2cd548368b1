"""Every public path beside its nearest peer, on small, large and awkward inputs.

python benchmarks/sweep.py [fits] [features] [processes]

Target: no ratio above 1 at an equal result.
"""

import pickle
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path

import dask.array as da
import dask_ml.cluster
import numpy as np
import onnxruntime
import pandas as pd
import scipy.sparse
import skl2onnx
from _common import print_table, sse, timed
from k_means_constrained import KMeansConstrained
from scipy.optimize import differential_evolution
from sklearn import cluster, datasets, ensemble, impute, metrics, mixture, preprocessing
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from startup import run

import metaseed
from metaseed.cluster.metrics import stability
from metaseed.optimize import from_loop
from metaseed.tables import cluster_table
from metaseed_test_functions import hump

RNG = np.random.default_rng(10)
SEEDS = 5


def blobs(n_rows, n_features, k, spread=3.0):
    return datasets.make_blobs(n_rows, n_features, centers=k, cluster_std=spread, random_state=7)[0]


def fit_cases():
    mid = blobs(50_000, 10, 20)
    yield "150 rows", datasets.load_iris().data, 3, None
    yield "2,000 × 8", blobs(2000, 8, 10), 8, None
    yield "one feature", RNG.gamma(2, size=(100_000, 1)), 8, None
    yield "k=2", blobs(200_000, 6, 5), 2, None
    yield "k=2, well apart", blobs(200_000, 6, 2, 0.5), 2, None
    yield "k=900 of 1,000 rows", RNG.random((1000, 4)), 900, None
    yield "k=2,000", RNG.random((40_000, 3)), 2000, None
    yield "integers", RNG.poisson(4, (100_000, 6)), 12, None
    yield "bytes", (blobs(50_000, 64, 20, 9) * 2 + 128).clip(0, 255).astype(np.uint8), 16, None
    yield "float16", blobs(50_000, 64, 20, 9).astype(np.float16), 16, None
    yield "Fortran order", np.asfortranarray(mid), 12, None
    yield "data frame", pd.DataFrame(mid), 12, None
    yield "weights", mid, 12, RNG.lognormal(size=len(mid))
    yield "repeated rows", RNG.random((300, 4))[RNG.integers(300, size=300_000)], 10, None
    yield "2,000 × 3,000", blobs(2000, 3000, 12, 30), 10, None
    yield "500 × 5,000", blobs(500, 5000, 12, 30), 8, None
    yield "20,000 × 384, float32", blobs(20_000, 384, 30, 25).astype(np.float32), 16, None
    yield "2,000,000 × 4", blobs(2_000_000, 4, 12), 10, None
    for n_rows, n_features in (150, 4), (200_000, 12):
        X = blobs(n_rows, n_features, 10)
        yield f"partial_fit, {n_rows:,} rows", X, 8, None, in_batches, cluster.MiniBatchKMeans
        yield f"Dask, {n_rows:,} rows", X, 8, None, on_dask, dask_ml.cluster.KMeans


def at_once(model, X, weights):
    model.fit(X, sample_weight=weights)


def in_batches(model, X, weights):
    for batch in np.array_split(X, max(3, len(X) // 5000)):
        model.partial_fit(batch)


def on_dask(model, X, weights):
    model.fit(da.from_array(X, chunks=(len(X) // 2, -1), name=False))


def fit_row(name, X, k, weights, job=at_once, peer=cluster.KMeans):
    """The cheapest setting whose SSE is no higher than the peer's, and the default."""

    def fits(make):
        models = [make(k, random_state=seed) for seed in range(SEEDS * (5 if X.size < 1e5 else 1))]
        job(make(k), X, weights)
        waiting = iter(models)
        seconds, _ = timed(lambda: job(next(waiting), X, weights), len(models))
        scores = [m.inertia_ if weights is not None else sse(X, m.cluster_centers_) for m in models]
        return seconds, np.mean(scores)

    peer_seconds, peer_sse = fits(peer)
    settings = {"optimizer=None": {"optimizer": None}, "fast": {"effort": "fast"}, "default": {}}
    ours = {label: fits(partial(metaseed.KMeans, **given)) for label, given in settings.items()}
    equal = [label for label in ours if ours[label][1] <= peer_sse * (1 + 1e-5)] or ["default"]
    cheapest = min(equal, key=lambda label: ours[label][0])
    cells = [
        f"{s / peer_seconds:.2f}, {e / peer_sse - 1:+.2%}"
        for s, e in (ours[cheapest], ours["default"])
    ]
    return name, f"{1000 * peer_seconds:.1f}", cheapest, *cells


def feature_cases(X):
    """(name, ours, the peer's name, the peer) for everything but a plain fit."""
    fast = partial(metaseed.KMeans, 8, effort="fast", random_state=0)
    plain = partial(cluster.KMeans, 8, random_state=0)
    ours, theirs = fast().fit(X), plain().fit(X)
    for method in "predict", "transform", "score":
        yield (
            method,
            partial(getattr(ours, method), X),
            "KMeans",
            partial(getattr(theirs, method), X),
        )

    def both(name, job, peer="KMeans", other=plain):
        return name, partial(job, fast), peer, partial(job, other)

    def forest_then_kmeans():
        plain().fit(X[ensemble.IsolationForest(random_state=0).fit_predict(X) > 0])

    def best_k():
        labels = (cluster.KMeans(k, random_state=0).fit_predict(X) for k in range(2, 16))
        return max(metrics.calinski_harabasz_score(X, each) for each in labels)

    thin = scipy.sparse.csr_array(np.where(RNG.random(X.shape) < 0.2, X, 0))
    yield both("Pipeline", lambda m: make_pipeline(preprocessing.StandardScaler(), m()).fit(X))
    yield both("GridSearchCV", lambda m: GridSearchCV(m(), {"n_clusters": [4, 9]}, cv=2).fit(X))
    yield both("sparse", lambda m: m().fit(thin))
    lazy = da.from_array(X, chunks=(len(X) // 2, -1))
    spread = dask_ml.cluster.KMeans(8, init=theirs.cluster_centers_, max_iter=1).fit(lazy)
    yield (
        "predict on Dask",
        lambda: ours.predict(lazy).compute(),
        "dask-ml",
        lambda: spread.predict(lazy).compute(),
    )
    yield (
        "cosine",
        lambda: fast(metric="cosine").fit(X),
        "normalize, KMeans",
        lambda: plain().fit(preprocessing.normalize(X)),
    )
    tied = mixture.GaussianMixture(8, covariance_type="tied", random_state=0)
    yield (
        "Mahalanobis",
        lambda: fast(metric="mahalanobis").fit(X),
        "GaussianMixture",
        partial(tied.fit, X),
    )
    yield (
        "RobustKMeans",
        partial(metaseed.RobustKMeans(8).fit, X),
        "IsolationForest, KMeans",
        forest_then_kmeans,
    )
    yield "choice of k", partial(metaseed.KMeans(range(2, 16)).fit, X), "a fit per k", best_k
    yield from later_feature_cases(X, ours, theirs, fast, plain)


def later_feature_cases(X, ours, theirs, fast, plain):
    """Missing cells, limits, warm starts, tables and serving."""
    masked, single = np.where(RNG.random(X.shape) < 0.2, np.nan, X), X.astype(np.float32)
    filled, scaled = (
        make_pipeline(step, plain())
        for step in (impute.SimpleImputer(), preprocessing.StandardScaler())
    )
    ignoring = fast(missing="ignore")
    yield (
        "missing cells",
        partial(ignoring.fit, masked),
        "mean filling",
        partial(filled.fit, masked),
    )
    yield (
        "predict with missing cells",
        partial(ignoring.predict, masked),
        "mean filling",
        partial(filled.predict, masked),
    )
    some = X[:5000].copy()  # the peer takes minutes on more
    equal = KMeansConstrained(8, len(some) // 8, -(-len(some) // 8), n_init=1, random_state=0)
    yield (
        "equal sizes, up to 5,000 of",
        partial(fast(equal_sizes=True).fit, some),
        "k-means-constrained, one start",
        partial(equal.fit, some),
    )
    yield (
        "fixed centres",
        partial(fast(fixed_centers=X[:2]).fit, X),
        "KMeans",
        lambda: plain().fit(X),
    )
    warm = {"init": theirs.cluster_centers_ + 0.1, "n_init": 1}
    yield (
        "warm start",
        partial(fast(optimizer=None, **warm).fit, X),
        "KMeans",
        partial(plain(**warm).fit, X),
    )
    batches = (module.MiniBatchKMeans(8, random_state=0) for module in (metaseed, cluster))
    yield "MiniBatchKMeans", partial(next(batches).fit, X), "its own", partial(next(batches).fit, X)
    yield (
        "stability",
        partial(stability, ours, X),
        "20 resampled fits, of up to 3,000 rows",
        lambda: [plain().fit(X[RNG.integers(len(X), size=min(len(X), 3000))]) for _ in range(20)],
    )
    frame = pd.DataFrame(X).add_prefix("x")
    starts = make_pipeline(scaled[0], plain(n_init=10))
    yield (
        "cluster_table",
        partial(cluster_table, frame, 8),
        "ten starts",
        partial(starts.fit, frame),
    )
    robust = metaseed.RobustKMeans(8).fit(X)
    forest = ensemble.IsolationForest(random_state=0).fit(X)
    yield "detect", partial(robust.detect, X), "IsolationForest", partial(forest.predict, X)
    trips = (partial(lambda m: pickle.loads(pickle.dumps(m)), model) for model in (ours, theirs))
    yield "pickle and load", next(trips), "KMeans", next(trips)
    graphs = ours.to_onnx(), skl2onnx.to_onnx(theirs, single[:1])
    sessions = (onnxruntime.InferenceSession(graph.SerializeToString()) for graph in graphs)
    served = (partial(session.run, None, {"X": single}) for session in sessions)
    yield "ONNX", next(served), "skl2onnx's KMeans", next(served)


def feature_rows():
    def row(name, ours, peer_name, peer):
        ours(), peer()
        repeats = int(np.clip(0.3 / timed(peer)[0], 3, 100))
        seconds, peer_seconds = timed(ours, repeats)[0], timed(peer, repeats)[0]
        return name, peer_name, f"{1000 * peer_seconds:.2f}", f"{seconds / peer_seconds:.2f}"

    for X in blobs(150, 4, 6), blobs(200_000, 12, 10):
        for name, *case in feature_cases(X):
            yield row(f"{name}, {len(X):,} rows", *case)
    box = list(zip(hump.lower, hump.upper, strict=True))
    options = {
        "popsize": 10,
        "maxiter": 199,
        "tol": 0,
        "atol": -1,
        "polish": False,
        "updating": "deferred",
    }
    scipy_de = partial(differential_evolution, lambda x: hump(x.T), box, vectorized=True, **options)
    yield row("minimize", partial(metaseed.minimize, hump, max_evals=4000), "scipy's DE", scipy_de)

    def loop(f, lower, upper, seed):
        differential_evolution(f, list(zip(lower, upper, strict=True)), rng=seed, **options)

    alone = partial(loop, lambda x: hump(x[None])[0], hump.lower, hump.upper, 0)
    wrapped = partial(metaseed.minimize, hump, from_loop(loop), max_evals=4000)
    yield row("from_loop", wrapped, "the same loop, alone", alone)


def process_rows(folder):
    def seconds(*arguments):
        run(folder, *arguments)
        return np.median([run(folder, *arguments)[0] for _ in range(3)])

    read = "import pandas, pickle, sklearn.cluster as c; t = pandas.read_csv('in.csv');"
    fit = (
        "import sklearn.pipeline as p, sklearn.preprocessing as s;"
        "m = p.make_pipeline(s.StandardScaler(), c.KMeans(5, n_init=10));"
        "t.assign(cluster=m.fit_predict(t)).to_csv('out.csv'); pickle.dump(m, open('m', 'wb'))"
    )
    predict = "t.assign(cluster=pickle.load(open('m', 'rb')).predict(t)).to_csv('out.csv')"
    for n_rows in 150, 200_000:
        table = pd.DataFrame(blobs(n_rows, 6, 5).round(3), columns=list("abcdef"))
        table.to_csv(folder / "in.csv", index=False)
        fitting, predicting = seconds("-c", read + fit), seconds("-c", read + predict)
        for command, rest, peer in (
            ("cluster", "--out auto", fitting),
            ("cluster -k 5", "--out five", fitting),
            ("cluster -k 5 --equal-sizes", "--out equal", fitting),
            ("cluster --from five", "--out again", fitting),
            ("predict five", "--out new.csv", predicting),
        ):
            ours = seconds("-m", "metaseed", *f"{command} in.csv {rest}".split())
            name = f"`metaseed {command.replace('five', 'MODEL')}`, {n_rows:,} rows"
            yield name, "pandas script", f"{1000 * peer:.0f}", f"{ours / peer:.2f}"


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    parts = sys.argv[1:] or ["fits", "features", "processes"]
    header = ["Path", "Peer", "Peer, ms", "Our time ÷ the peer's"]
    if "fits" in parts:
        columns = [
            "Fit",
            "Peer, ms",
            "Cheapest as good",
            "Its time, SSE",
            "Default's time, SSE",
        ]
        print_table(columns, (fit_row(*case) for case in fit_cases()))
    if "features" in parts:
        print_table(header, feature_rows())
    if "processes" in parts:
        with tempfile.TemporaryDirectory() as scratch:
            print_table(header, process_rows(Path(scratch)))
