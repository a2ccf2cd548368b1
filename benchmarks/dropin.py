"""Time predict, score, transform and a sparse fit beside scikit-learn's KMeans.

python benchmarks/dropin.py [predict] [sparse]

Exits with status 1 if a target is missed.
"""

import sys
import tracemalloc
from functools import partial

import numpy as np
import sklearn.cluster
from _common import print_table, timed
from scipy.sparse import csr_array, random_array
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.preprocessing import normalize

import metaseed

SHAPES = [  # rows, features, k
    (20_000, 4, 8),
    (100_000, 2, 8),
    (1_000_000, 3, 16),
    (300_000, 16, 20),
    (100_000, 32, 8),
    (100_000, 32, 64),
    (20_000, 32, 256),
    (1, 16, 8),
    (1, 768, 256),
    (20_000, 64, 256),
    (20_000, 128, 64),
    (20_000, 768, 10),
    (20_000, 768, 256),
]


MISSED = " (missed)"


def speedup(method, ours, theirs, X, target):
    repeats = 200 if len(X) == 1 else 15 if X.size < 4e6 and method != "transform" else 5
    slow, fast = (timed(partial(getattr(model, method), X), repeats)[0] for model in (theirs, ours))
    return f"{slow / fast:.1f}×" + MISSED * (slow < target * fast)


def new_rows(shapes=SHAPES):
    rng = np.random.default_rng(0)
    for n, d, k in shapes:
        centers = rng.normal(size=(k, d))
        rows = centers[rng.integers(k, size=n)] + rng.normal(size=(n, d))
        target = 2 if n >= 20_000 and (d <= 32 or k >= 256) else 1
        for X in rows.astype(np.float32), rows:
            theirs, ours = sklearn.cluster.KMeans(1).fit(X[:9]), metaseed.KMeans(1).fit(X[:9])
            theirs.cluster_centers_ = ours.cluster_centers_ = centers.astype(X.dtype)
            targets = {"predict": target, "score": target, "transform": 1}
            cells = [speedup(name, ours, theirs, X, least) for name, least in targets.items()]
            yield f"{n:,} × {d}, {k}", str(X.dtype), *cells


def text_like(n_rows, n_words, n_topics, length, on_topic, seed=0):
    """TF-IDF of documents that draw a share of their words from one topic, the rest from all."""
    rng = np.random.default_rng(seed)
    documents = np.repeat(np.arange(n_rows), 5 + rng.poisson(rng.gamma(3, length / 3, n_rows)))
    zipf = 1 / (np.arange(n_words) + 3.0)
    words = rng.choice(n_words, len(documents), p=zipf / zipf.sum())
    topics = rng.choice(n_topics, n_rows, p=rng.dirichlet(np.full(n_topics, 3)))[documents]
    vocabularies = np.array([rng.permutation(n_words) for _ in range(n_topics)])
    words = np.where(rng.random(len(words)) < on_topic, vocabularies[topics, words], words)
    entries = documents.astype(np.int32), words.astype(np.int32)
    counts = csr_array((np.ones(len(words)), entries), shape=(n_rows, n_words))
    return TfidfTransformer().fit_transform(counts)


def text_sets():
    yield "20 clear topics", text_like(20_000, 50_000, 20, 100, 0.7)
    yield "20 faint topics", text_like(20_000, 50_000, 20, 100, 0.2)
    yield "60 topics, short documents", text_like(20_000, 50_000, 60, 40, 0.3)
    rng = np.random.default_rng(0)  # an integer seed would make scipy shuffle all 10⁹ places
    noise = random_array((20_000, 50_000), density=0.001, format="csr", random_state=rng)
    yield "uniform noise", normalize(noise)


def fit_each_seed(estimator, X, **options):
    """Median seconds and mean SSE."""
    fits = [timed(partial(estimator(20, random_state=i, **options).fit, X)) for i in range(3)]
    return np.median([seconds for seconds, _ in fits]), np.mean([fit.inertia_ for _, fit in fits])


def sparse_fits():
    for name, X in text_sets():
        metaseed.KMeans(20, effort="fast").fit(X)  # loads the kernels
        tracemalloc.start()
        metaseed.KMeans(20, effort="fast").fit(X)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        ours = fit_each_seed(metaseed.KMeans, X, effort="fast")
        theirs = fit_each_seed(sklearn.cluster.KMeans, X, n_init=1)
        verdict = MISSED * bool(ours[0] > theirs[0] or ours[1] >= theirs[1])
        first, second = (f"{sse:,.0f} in {seconds:.2f} s" for seconds, sse in (theirs, ours))
        yield name, f"{X.nnz:,}", first, second + verdict, f"{peak / 1e6:.0f} MB"


TABLES = {
    "predict": (["Rows × features, k", "Type", "predict", "score", "transform"], new_rows),
    "sparse": (["Rows", "Non-zeros", "scikit-learn", "metaseed", "Our peak memory"], sparse_fits),
}

if __name__ == "__main__":
    missed = False
    for header, measure in map(TABLES.get, sys.argv[1:] or TABLES):
        print_table(header, rows := list(measure()))
        missed |= MISSED in str(rows)
    sys.exit(int(missed))
