"""Real vectors, beside e-means, SuperKMeans, faiss and MiniBatchKMeans.

python benchmarks/vectors.py FOLDER search|codebooks|stream|recall [NAME[:K] ...]

FOLDER holds one .npy file of rows for each set. Every SSE is scored from the centres on all rows,
and our times include the labels.
"""

import sys
from functools import partial
from pathlib import Path

import numpy as np
from _common import print_table, sse, timed

import metaseed

REPEATS = 3
BATCH = 1024  # MiniBatchKMeans' default
SUBSPACE = 8  # columns for each codebook of a product quantiser
QUERIES, NEIGHBOURS, SCANNED = 1000, 10, (0.02, 0.05)


def ours(X, k, **settings):
    return metaseed.KMeans(k, random_state=0, **settings).fit(X).cluster_centers_


def e_means(X, k):
    from faiss.contrib.e_means import NumpyEmeans

    return NumpyEmeans(X.shape[1], k).train(X)[0]


def super_k_means(X, k):
    from superkmeans import SuperKMeans

    return SuperKMeans(k, X.shape[1]).train(X)


def faiss_k_means(X, k):
    import faiss

    model = faiss.Kmeans(X.shape[1], k, min_points_per_centroid=1)
    model.train(X)
    return model.centroids


def against(run, peer, most):
    """Our time and SSE relative to a peer's, in bold where they miss the target."""
    ratio, gap = run[0] / peer[0], run[1] / peer[1] - 1
    cell = f"{ratio:.2f}×, {gap:+.2%}"
    return cell if ratio <= most and gap <= 0 else f"**{cell}**"


def search(name, X, k):
    def scored(function, repeats=REPEATS):
        seconds, centers = timed(partial(function, X, k), repeats)
        return seconds, sse(X, centers)

    ours(X[:: len(X) // 12_000 + 1], k, effort="fast")  # loads the kernels
    peer = scored(e_means, 1 if k > 256 else REPEATS)
    # A fit may end a little past its limit, so this asks for less than half.
    limited = scored(partial(ours, time_limit=0.48 * peer[0]))
    cells = [
        f"{peer[0]:.2f} s",
        against(limited, peer, 0.5),
        against(scored(ours), peer, 1),
        "",
        "",
    ]
    if k >= 256:
        peer = scored(super_k_means)
        cells[3:] = f"{peer[0]:.2f} s", against(scored(partial(ours, effort="fast")), peer, 1)
    yield [name, f"{k:,}", *cells]


def codebooks(name, X, k):
    import faiss

    parts = np.split(X, X.shape[1] // SUBSPACE, axis=1)
    ours(parts[0], k, effort="fast")
    quantiser = faiss.ProductQuantizer(X.shape[1], len(parts), k.bit_length() - 1)
    peer = timed(partial(quantiser.train, X))[0]
    books = faiss.vector_to_array(quantiser.centroids).reshape(len(parts), k, SUBSPACE)
    seconds, found = timed(lambda: [ours(part, k, effort="fast") for part in parts], REPEATS)
    errors = [sum(map(sse, parts, each)) for each in (found, books)]
    yield [name, len(parts), f"{peer:.2f} s", against((seconds, errors[0]), (peer, errors[1]), 0.5)]


def stream(name, X, k):
    from sklearn.cluster import MiniBatchKMeans

    def streamed(Estimator, rows):
        model = Estimator(k, random_state=0)
        for start in range(0, len(rows), BATCH):
            model.partial_fit(rows[start : start + BATCH])
        return model.cluster_centers_

    def fitted(Estimator, rows):
        return Estimator(k, random_state=0).fit(rows).cluster_centers_

    shuffled = np.random.default_rng(0).permutation(X)
    for use, function, rows, Ours in [
        ("`KMeans.partial_fit`, rows as stored", streamed, X, metaseed.KMeans),
        ("`KMeans.partial_fit`, shuffled", streamed, shuffled, metaseed.KMeans),
        ("`MiniBatchKMeans.fit`", fitted, X, metaseed.MiniBatchKMeans),
    ]:
        runs = [timed(partial(function, each, rows), REPEATS) for each in (Ours, MiniBatchKMeans)]
        run, peer = ((seconds, sse(X, centers)) for seconds, centers in runs)
        yield [name, k, use, f"{peer[0]:.2f} s", against(run, peer, 1)]


def recall(name, X, k):
    """The share of held-out queries' true neighbours that an IVF index finds, by rows scanned."""
    import faiss

    queries, base = np.split(np.random.default_rng(0).permutation(X), [QUERIES])
    truth = faiss.knn(queries, base, NEIGHBOURS)[1]

    def curve(centers):
        lists = faiss.IndexFlatL2(X.shape[1])
        lists.add(np.ascontiguousarray(centers, np.float32))
        index, points = faiss.IndexIVFFlat(lists, X.shape[1], k), [(0.0, 0.0)]
        index.add(base)
        sizes = np.array([index.invlists.list_size(i) for i in range(k)])
        while points[-1][0] < max(SCANNED):
            probed = lists.search(queries, index.nprobe)[1]
            found = index.search(queries, NEIGHBOURS)[1]
            hits = (found[:, :, None] == truth[:, None]).any(axis=1).mean()
            points.append((sizes[probed].sum(axis=1).mean() / len(base), hits))
            index.nprobe += 1 + index.nprobe // 2
        return " / ".join(f"{hits:.2f}" for hits in np.interp(SCANNED, *np.transpose(points)))

    methods = ours, partial(ours, effort="fast"), e_means, super_k_means, faiss_k_means
    centers = [method(base, k) for method in methods]
    errors = [sse(base, each) for each in centers]
    gaps = [f"{error / errors[-1] - 1:+.1%}" for error in errors]
    yield [name, k, *(f"{curve(each)} ({gap})" for each, gap in zip(centers, gaps, strict=True))]


PARTS = {
    "search": (
        search,
        [24, 256, 1024],
        ["Set", "k", "e-means", "`time_limit`", "Default", "SuperKMeans", '`"fast"`'],
    ),
    "codebooks": (codebooks, [256], ["Set", "Codebooks", "`ProductQuantizer`", '`"fast"`']),
    "stream": (stream, [256], ["Set", "k", "Use", "scikit-learn", "metaseed"]),
    "recall": (
        recall,
        [256],
        ["Set", "k", "Default", '`"fast"`', "e-means", "SuperKMeans", "faiss"],
    ),
}


def cases(folder, names, usual):
    for entry in names or sorted(path.stem for path in folder.glob("*.npy")):
        name, _, k = entry.partition(":")
        X = np.load(folder / f"{name}.npy").astype(np.float32)
        yield from ((name, X, each) for each in ([int(k)] if k else usual))


if __name__ == "__main__":
    if len(sys.argv) < 3 or sys.argv[2] not in PARTS:
        sys.exit(__doc__)
    measure, usual, header = PARTS[sys.argv[2]]
    chosen = cases(Path(sys.argv[1]), sys.argv[3:], usual)
    print_table(header, (row for case in chosen for row in measure(*case)))
