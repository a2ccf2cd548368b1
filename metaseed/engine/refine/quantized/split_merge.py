"""Bisecting K-means (Steinbach, Karypis and Kumar 2000), and split-merge moves.

The clusters whose bisection gains most are split first, many at a time. A split-merge move frees a
centre by merging two clusters, at Ward's cost (Ward 1963), and uses it to bisect another.
"""

import math
from collections.abc import Sequence
from time import perf_counter

import numpy as np
from numpy import ndarray

from metaseed.engine.reduce.summary import Summary
from metaseed.engine.refine.quantized import two_means
from metaseed.engine.refine.quantized.costs import read_work
from metaseed.engine.refine.quantized.partition import Partition, ThreadScratch, squared_norms
from metaseed.engine.refine.quantized.two_means import MAX_TRIALS, SAMPLE_SIZE, Bisections
from metaseed.engine.refine.tiles.refiner import TileRefiner
from metaseed.engine.rows.dense import Rows

Merge = tuple[float, int, int]  # its cost, the cluster that it frees, and the one that absorbs it

_MAX_FLAT_K = 256  # beyond this, rows are first assigned to coarse clusters
_BRANCHING = 40  # clusters in each coarse one, on average: most then fit in one panel
_SAMPLE_SHARE = 1 / 6  # of the rows, on which clusters are bisected
_SAMPLE_PER_CLUSTER = 12, 200  # the limits of that sample
_MICRO_CLUSTERS = 8  # for each cluster, in `search_micro_clusters`
_MICRO_CLUSTER_PASSES = 50  # the work of each search among them
_TRIED_SHARE = 0.5  # of the clusters, whose bisection a split-merge step tries first
_RATIO_RECOVERY = 1.3  # of a cluster's expected gain in each such step, so that it is tried again
_BATCH_GAIN = 0.25  # clusters are split in one batch if they gain this share of the highest gain
_MIN_BATCH = 16  # a batch fills half the empty clusters at most, or else this many
_BATCH_WORK = 1.5e5  # in Python


def _sample_size(n_rows: int, k: int) -> float:
    least, most = _SAMPLE_PER_CLUSTER
    return min(n_rows, k * min(max(_SAMPLE_SHARE * n_rows / k, least), most))


def bisecting_kmeans(partition: Partition, deadline: float, coarse: bool = False) -> None:
    """Bisect a sample of a new partition into k clusters, and assign the other rows to them.

    A `coarse` partition only routes rows to a finer one, and gets no Hartigan passes.
    """
    clusters, k, n = partition.clusters, partition.k, partition.n_rows
    sampled = partition.rng.random(n) < _sample_size(n, k) / n
    if k > _MAX_FLAT_K and not sampled.all():
        coarser = Partition(partition.points, k // _BRANCHING, partition.rng)
        bisecting_kmeans(coarser, deadline, coarse=True)
        partition.inherit(coarser)
    sample, rest = partition.subset(sampled), partition.subset(~sampled)
    ancestors, _ = _split_best(sample, deadline)
    if k <= _MAX_FLAT_K and 4 * sample.n_rows < n and perf_counter() < deadline:
        sample.reassign(deadline)  # an iteration costs little on so small a sample
        split_and_merge(sample, 0.5, deadline)
        sample.reassign(deadline)
    descendants = np.argsort(ancestors, kind="stable")
    edges = ancestors[descendants].searchsorted(np.arange(k + 1))
    clusters.centers[:] = clusters.means
    uncorrected = np.where(clusters.weights > 0, 0, -1).astype(np.float32)
    assignment = rest.assign_among(descendants, edges, uncorrected)
    partition.set_rows(np.concatenate([rest.order, sample.order]))
    partition.grouped.keys[: rest.n_rows] = rest.grouped.keys
    partition.grouped.keys[rest.n_rows :] = 2 * sample.labels + 1
    partition.work += sample.work + rest.work
    partition.apply_assignment(assignment, -np.inf if coarse else deadline)
    fill_empty_clusters(partition, deadline)  # the sample may have held too few distinct rows
    if not coarse:
        partition.find_merge_partners()


def fill_empty_clusters(partition: Partition, deadline: float) -> None:
    """Bisect clusters until none is empty, or none holds two distinct rows."""
    if not partition.clusters.weights.all():
        _split_best(partition, deadline)
        partition.recompute_stats()


def split_and_merge(partition: Partition, threshold: float, deadline: float) -> float:
    """Fill empty clusters, then make split-merge moves. The SSE is stale until `reassign`.

    As in threshold accepting (Dueck and Scheuer 1990), a move may raise the SSE: by the share
    `threshold` of the merge's cost, which shrinks once the neighbouring centres have adapted.
    """
    (_, _, means, weights, _), partners = partition.clusters, partition.merge_partners
    paired = (partners != np.arange(partition.k)) & (weights > 0) & (weights[partners] > 0)
    pairs = np.column_stack([np.flatnonzero(paired), partners[paired]])
    differences = means[pairs[:, 0]] - means[pairs[:, 1]]
    differences *= partition.grouped.scale
    ward = squared_norms(differences) / (1 / weights[pairs]).sum(axis=1)
    costs = _merge_costs(partition, ward, means, weights, pairs) * (1 - threshold)
    order = costs.argsort(kind="stable")
    merges = zip(costs[order].tolist(), *pairs[order].T.tolist(), strict=True)
    return _split_best(partition, deadline, list(merges))[1]


def subdivide(partition: Partition, count: int, deadline: float) -> tuple[Partition, ndarray]:
    """A partition into up to `count` micro-clusters, and the cluster that each lies in."""
    finer = Partition(partition.points, count, partition.rng)
    finer.inherit(partition)
    ancestors, _ = _split_best(finer, deadline)
    return finer, np.where(finer.clusters.weights > 0, ancestors, 0)


def search_micro_clusters(partition: Partition, deadline: float) -> None:
    """Subdivide the clusters, and run K-means on the parts. The SSE is stale until `reassign`.

    No single row gains by leaving a tight group, so only this moves the group to another cluster.
    """
    k, points, rng = partition.k, partition.points, partition.rng
    finer, _ = subdivide(partition, _MICRO_CLUSTERS * k, deadline)
    partition.grouped, partition.work = finer.grouped, finer.work
    used = np.flatnonzero(finer.clusters.weights)
    spans, _, means, weights, _ = (array[used] for array in finer.clusters)
    means = means.astype(float)
    tiles = TileRefiner(Summary(means, weights, 0.0), points.n_threads, points.spherical)
    starts = np.array([partition.centers, tiles.seed(k, 1, rng).centers[0]], float)
    budget = _MICRO_CLUSTER_PASSES * tiles.pass_work(k)
    found = tiles.refine(starts, rng, budget=budget, deadline=deadline)
    centers = found.centers[found.sse.argmin()]
    labels = Rows(means, None, 1).nearest(centers)
    partition.grouped.keys[:] = np.repeat(2 * labels, spans[:, 2] - spans[:, 0])
    partition.sort_rows()
    partition.clusters.means[:] = centers
    partition.clusters.weights[:] = np.bincount(labels, weights, k)
    partition.work += found.work + 1e6


def _merge_costs(
    partition: Partition, ward: ndarray, means: ndarray, weights: ndarray, pairs: ndarray
) -> ndarray:
    """The cost of merging each pair in the partition's geometry, given Ward's Euclidean cost."""
    if not partition.points.spherical:
        return ward
    (a, b), joint, extra = pairs.T, weights[pairs].sum(axis=1), partition.normalising_cost
    share = (weights[a] / joint).astype(means.dtype)[:, None]
    merged = extra(share * means[a] + (1 - share) * means[b], joint)
    return ward + merged - extra(means[a], weights[a]) - extra(means[b], weights[b])


def _split_best(
    partition: Partition, deadline: float, merges: Sequence[Merge] = ()
) -> tuple[ndarray, float]:
    """Bisect the clusters that gain most: into empty ones, then while that beats the next merge.

    `merges` come cheapest first. Returns the cluster that each one descends from, and what the
    split-merge moves gained over the costs in `merges`.
    """
    k, (spans, centers, means, weights, sse) = partition.k, partition.clusters
    bisections, ancestors, gains = Bisections.empty(means), np.arange(k), np.zeros(k)
    untried, empty = np.flatnonzero(weights), np.flatnonzero(weights == 0)
    pending, changed, net_gain, centers[:] = list(merges[::-1]), set[int](), 0.0, means
    absorbed = [np.empty((0, 3), np.int64)]  # the spans of freed clusters, and their new labels
    if not len(empty):  # try the most promising clusters; the others get their turn later
        ratios = np.minimum(partition.gain_ratios * _RATIO_RECOVERY, 1, out=partition.gain_ratios)
        untried = np.argsort(-sse * ratios, kind="stable")[: math.ceil(k * _TRIED_SHARE)]
    while (len(empty) or pending) and perf_counter() < deadline:
        min_gain, gains[untried] = 0.0 if len(empty) else pending[-1][0], 0
        _try_bisections(partition, untried[sse[untried] >= min_gain], bisections, gains)
        # New halves may gain more than the clusters next in line, so those wait for the next batch.
        ranked = np.flatnonzero(gains > max(min_gain, _BATCH_GAIN * gains.max()))
        ranked = ranked[np.argsort(-gains[ranked], kind="stable")]
        if len(empty):
            parents = ranked[: min(max(len(empty) // 2, _MIN_BATCH), len(empty))]
            freed, empty = np.split(empty, [len(parents)])
            changed.update(parents.tolist())
        else:
            (parents, freed, into), gain = _pair_with_merges(ranked, gains, pending, changed)
            net_gain += gain
            absorbed.append(np.column_stack([spans[freed, ::2], into]))
            share = (weights[freed] / (weights[freed] + weights[into])).astype(means.dtype)[:, None]
            centers[into] = means[into] = means[into] + share * (means[freed] - means[into])
            weights[into] += weights[freed]
        if not len(parents):
            break
        untried = _apply_bisections(partition, parents, freed, bisections)
        ancestors[freed] = ancestors[parents]
    if changed:
        table = np.concatenate([np.column_stack([spans[:, ::2], np.arange(k)]), *absorbed])
        starts, stops, labels = table[table[:, 0].argsort()].T
        partition.grouped.keys[:] = np.repeat(2 * labels, stops - starts)
        partition.sort_rows()
    return ancestors, net_gain


def _apply_bisections(
    partition: Partition, parents: ndarray, freed: ndarray, bisections: Bisections
) -> ndarray:
    """Give one half of each parent to a freed cluster; return the numbers of all halves.

    The heavier half keeps the parent's number, and so stays the origin of its rows' residuals.
    """
    spans, centers, means, weights, sse = partition.clusters
    both, sizes = np.column_stack([parents, freed]), bisections.weights[parents]
    halves = np.where(sizes[:, :1] >= sizes[:, 1:], both, both[:, ::-1]).ravel()
    spans[halves, ::2] = spans[parents][:, [0, 1, 1, 2]].reshape(-1, 2)
    centers[halves] = means[halves] = bisections.means[parents].reshape(len(halves), -1)
    sse[halves] = np.maximum(sse[parents] - bisections.gains[parents], 0).repeat(2)  # upper bounds
    weights[halves], partition.gain_ratios[halves] = sizes.ravel(), 1
    partition.local_scales[freed] = partition.local_scales[parents]
    partition.work += _BATCH_WORK
    return halves


def _pair_with_merges(
    ranked: ndarray, gains: ndarray, merges: list[Merge], changed: set[int]
) -> tuple[ndarray, float]:
    """Pop a merge for each ranked cluster while that pays.

    Returns the parents, the freed and the absorbing clusters; and the net gain.
    No cluster is merged that has already been split or merged, and none is split once merged.
    """
    moves, net_gain = [], 0.0
    for parent in ranked.tolist():
        if not gains[parent]:
            continue
        while merges and not (parent not in merges[-1][1:] and changed.isdisjoint(merges[-1][1:])):
            merges.pop()
        if not merges or gains[parent] <= merges[-1][0]:
            break
        cost, freed, into = merges.pop()
        net_gain += gains[parent] - cost
        moves.append((parent, freed, into))
        changed.update(moves[-1])
        gains[freed] = gains[into] = 0
    return np.array(moves, np.int64).reshape(-1, 3).T, net_gain


def _try_bisections(partition: Partition, listed: ndarray, out: Bisections, gains: ndarray) -> None:
    """Find the listed clusters' bisections, and write their gains in the partition's geometry."""
    clusters, d = partition.clusters, partition.n_features
    # Where few clusters hold most of the SSE, much depends on bisecting each of them well.
    shares = clusters.sse / (clusters.sse.sum() or 1)
    out.n_trials[:] = np.minimum(1 + 2 * MAX_TRIALS * shares, MAX_TRIALS)
    partition.rng.random(out=out.draws)

    def bisect(some: ndarray, scratch: ThreadScratch) -> None:
        two_means.bisect(partition.grouped, clusters, some, out, scratch.trials, scratch.buffers)

    sizes = clusters.spans[listed, 2] - clusters.spans[listed, 0]
    reads = 2 * sizes + sizes.clip(max=SAMPLE_SIZE) * (2 + out.n_trials[listed] / 2) + 10
    partition.run(bisect, listed, reads * read_work(d))
    ratios = out.gains[listed] / clusters.sse[listed].clip(1e-30)
    partition.gain_ratios[listed] = np.maximum(ratios, 1e-3)
    split = listed[out.gains[listed] > 0]
    means, weights = out.means.reshape(-1, d), out.weights.ravel()
    pairs = 2 * split[:, None] + [0, 1]
    gains[split] = _merge_costs(partition, out.gains[split], means, weights, pairs).clip(0)
