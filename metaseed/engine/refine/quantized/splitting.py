"""Growing a partition by halving its cells, and moving centres from cheap pairs to such halves."""

import math
from collections.abc import Sequence
from time import perf_counter

import numpy as np
from numpy import ndarray

from metaseed.engine.reduce.summary import Summary
from metaseed.engine.refine.quantized import halving
from metaseed.engine.refine.quantized.costs import read_work
from metaseed.engine.refine.quantized.halving import MOST_TRIALS, Halves
from metaseed.engine.refine.quantized.partition import Partition, Room, squared_lengths
from metaseed.engine.refine.tiles.refiner import TileRefiner
from metaseed.engine.rows.dense import Rows

Offer = tuple[float, int, int]  # the loss in freeing a cell, that cell, and who takes its rows

_FLAT = 256  # with more cells than this, rows are first placed among coarse ones
_BRANCHES = 40  # cells in each coarse one, on average: most then fit in one panel
_SAMPLED = 1 / 6  # the share of the rows that cells are grown on
_ROWS_PER_CELL = 12, 200  # ... within these limits
_PIECES = 8  # for each cell, in `recombine`
_PIECE_PASSES = 50  # ... and the work of each search among them
_TRIED = 0.5  # the share of the cells that a relocation begins by halving
_FORGETTING = 1.3  # each time, a cell that gained little when last halved promises this much more
_WAVE = 0.25  # cells are halved together if they gain at least this share of the highest gain
_SMALLEST_WAVE = 16  # a wave fills half the empty cells at most, or else this many
_WAVE_WORK = 1.5e5  # in Python


def _sample_size(n_rows: int, k: int) -> float:
    return min(n_rows, k * min(max(_SAMPLED * n_rows / k, _ROWS_PER_CELL[0]), _ROWS_PER_CELL[1]))


def grow(partition: Partition, deadline: float, coarse: bool = False) -> None:
    """Halve a new partition's cells on a sample until there are k, and place all rows in them.

    A `coarse` one only serves to place rows in a finer one, and is left rough.
    """
    whole, k, count = partition.cells, partition.k, partition.count
    taken = partition.rng.random(count) < _sample_size(count, k) / count
    if k > _FLAT and not taken.all():
        coarser = Partition(partition.points, k // _BRANCHES, partition.rng)
        grow(coarser, deadline, coarse=True)
        partition.inherit(coarser)
    sample, rest = partition.subset(taken), partition.subset(~taken)
    ancestors = _divide(sample, deadline)
    if k <= _FLAT and 4 * sample.count < count and perf_counter() < deadline:
        sample.step(deadline)  # a round costs little here
        relocate(sample, 0.5, deadline)
        sample.step(deadline)
    family = np.argsort(ancestors, kind="stable")
    whole.centers[:] = whole.means
    pulls = np.where(whole.mass > 0, 0, -1).astype(np.float32)
    stayed, found = rest.choose(family, ancestors[family].searchsorted(np.arange(k + 1)), pulls)
    partition.take(np.concatenate([part.members.order[: part.count] for part in (rest, sample)]))
    partition.members.keys[: rest.count] = rest.members.keys
    partition.members.keys[rest.count :] = 2 * sample.labels + 1
    partition.work += sample.work + rest.work
    partition.follow(stayed, found, -np.inf if coarse else deadline)
    fill(partition, deadline)  # the sample may have held too few distinct rows


def fill(partition: Partition, deadline: float) -> None:
    """Halve cells until none is empty, or no cell holds two distinct rows."""
    if not partition.cells.mass.all():
        _divide(partition, deadline)
        partition.measure()


def relocate(partition: Partition, daring: float, deadline: float) -> None:
    """Fill empty cells, then join cheap pairs and halve other cells with the centres so freed.

    A centre moves even if that loses up to the share `daring` of the cost of joining (Ward 1963),
    which shrinks once the neighbours have closed in. Errors hold again after the next step.
    """
    means, mass, partners = partition.cells.means, partition.cells.mass, partition.partners
    cells = np.flatnonzero((partners != np.arange(partition.k)) & (mass > 0) & (mass[partners] > 0))
    pairs = np.column_stack([cells, partners[cells]])
    gaps = means[cells] - means[partners[cells]]
    gaps *= partition.members.scale
    wards = squared_lengths(gaps) / (1 / mass[pairs]).sum(axis=1)
    losses = _separation(partition, wards, means, mass, pairs) * (1 - daring)
    order = losses.argsort(kind="stable")
    offers = zip(losses[order].tolist(), *pairs[order].T.tolist(), strict=True)
    _divide(partition, deadline, list(offers))


def pieces(partition: Partition, count: int, deadline: float) -> tuple[Partition, ndarray]:
    """A finer partition, of up to `count` cells, and the cell that each was cut from."""
    finer = Partition(partition.points, count, partition.rng)
    finer.inherit(partition)
    ancestors = _divide(finer, deadline)
    return finer, np.where(finer.cells.mass > 0, ancestors, 0)


def recombine(partition: Partition, deadline: float) -> None:
    """Cut the cells into pieces, and search among those for a better way to put them together.

    No row will leave a tight group on its own, so only this moves such a group to another cell.
    Errors hold again after the next step.
    """
    k, points, rng = partition.k, partition.points, partition.rng
    finer, _ = pieces(partition, _PIECES * k, deadline)
    spans, _, means, mass, _ = finer.cells
    used = np.flatnonzero(mass)
    partition.members, partition.work = finer.members, finer.work
    middles = means[used].astype(float)
    tiles = TileRefiner(Summary(middles, mass[used], 0.0), points.n_threads, points.spherical)
    starts = np.array([partition.centers, tiles.seed(k, 1, rng).centers[0]], float)
    found = tiles.refine(starts, rng, budget=_PIECE_PASSES * tiles.pass_work(k), deadline=deadline)
    centers = found.centers[found.sse.argmin()]
    labels = Rows(middles, None, 1).nearest(centers)
    partition.members.keys[:] = np.repeat(2 * labels, (spans[:, 2] - spans[:, 0])[used])
    partition.regroup()
    partition.cells.means[:], partition.cells.mass[:] = centers, np.bincount(labels, mass[used], k)
    partition.work += found.work + 1e6


def _separation(
    partition: Partition, wards: ndarray, means: ndarray, mass: ndarray, pairs: ndarray
) -> ndarray:
    """What it costs to join each pair, given that cost for centres that are means."""
    if not partition.points.spherical:
        return wards
    (one, other), joint, off = pairs.T, mass[pairs].sum(axis=1), partition.off_sphere
    share = (mass[one] / joint).astype(means.dtype)[:, None]
    whole = off(share * means[one] + (1 - share) * means[other], joint)
    return np.asarray(wards + whole - off(means[one], mass[one]) - off(means[other], mass[other]))


def _divide(partition: Partition, deadline: float, offers: Sequence[Offer] = ()) -> ndarray:
    """Halve the cells that gain most: into empty cells, then while that beats the next offer.

    Offers come cheapest first. Returns the cell that each one stems from.
    """
    k, (spans, centers, means, mass, errors) = partition.k, partition.cells
    halves, ancestors, gains = Halves.empty(means), np.arange(k), np.zeros(k)
    fresh, empty, waiting = np.flatnonzero(mass), np.flatnonzero(mass == 0), list(offers[::-1])
    touched, runs, centers[:] = set[int](), [np.empty((0, 3), np.int64)], means
    if not len(empty):  # try the cells that promise most; the others' turn will come
        np.minimum(partition.yields * _FORGETTING, 1, out=partition.yields)
        fresh = np.argsort(-errors * partition.yields, kind="stable")[: math.ceil(k * _TRIED)]
    while (len(empty) or waiting) and perf_counter() < deadline:
        least, gains[fresh] = 0.0 if len(empty) else waiting[-1][0], 0
        _halve(partition, fresh[errors[fresh] >= least], halves, gains)
        # Halves may gain more than the cells next in line, so those wait for the next wave.
        ranked = np.flatnonzero(gains > max(least, _WAVE * gains.max()))
        ranked = ranked[np.argsort(-gains[ranked], kind="stable")]
        if len(empty):
            parents = ranked[: min(max(len(empty) // 2, _SMALLEST_WAVE), len(empty))]
            freed, empty = np.split(empty, [len(parents)])
            touched.update(parents.tolist())
        else:
            parents, freed, heirs = _matched(ranked, gains, waiting, touched)
            runs.append(np.column_stack([spans[freed, ::2], heirs]))
            share = (mass[freed] / (mass[freed] + mass[heirs])).astype(means.dtype)[:, None]
            centers[heirs] = means[heirs] = means[heirs] + share * (means[freed] - means[heirs])
            mass[heirs] += mass[freed]
        if not len(parents):
            break
        fresh = _part(partition, parents, freed, halves)
        ancestors[freed] = ancestors[parents]
    if touched:
        table = np.concatenate([np.column_stack([spans[:, ::2], np.arange(k)]), *runs])
        starts, stops, labels = table[table[:, 0].argsort()].T
        partition.members.keys[:] = np.repeat(2 * labels, stops - starts)
        partition.regroup()
    return ancestors


def _part(partition: Partition, parents: ndarray, freed: ndarray, halves: Halves) -> ndarray:
    """Give one half of each parent to a freed cell; return all these cells.

    The heavier half keeps the number, and so stays the point that rows are rounded about.
    """
    spans, centers, means, mass, errors = partition.cells
    both, sizes = np.column_stack([parents, freed]), halves.mass[parents]
    cells = np.where(sizes[:, :1] >= sizes[:, 1:], both, both[:, ::-1]).ravel()
    spans[cells, ::2] = spans[parents][:, [0, 1, 1, 2]].reshape(-1, 2)
    centers[cells] = means[cells] = halves.means[parents].reshape(len(cells), -1)
    errors[cells] = np.maximum(errors[parents] - halves.gains[parents], 0).repeat(2)  # at most
    mass[cells], partition.radii[freed] = sizes.ravel(), partition.radii[parents]
    partition.yields[cells] = 1
    partition.work += _WAVE_WORK
    return cells


def _matched(ranked: ndarray, gains: ndarray, offers: list[Offer], touched: set[int]) -> ndarray:
    """Give the ranked cells the last offers while that pays. Returns cells, freed cells, heirs.

    No cell is joined that has already been halved or joined, and none is halved once joined.
    """
    moves = []
    for cell in ranked.tolist():
        if not gains[cell]:
            continue
        while offers and not (cell not in offers[-1][1:] and touched.isdisjoint(offers[-1][1:])):
            offers.pop()
        if not offers or gains[cell] <= offers[-1][0]:
            break
        _, freed, heir = offers.pop()
        moves.append((cell, freed, heir))
        touched.update(moves[-1])
        gains[freed] = gains[heir] = 0
    return np.array(moves, np.int64).reshape(-1, 3).T


def _halve(partition: Partition, listed: ndarray, halves: Halves, gains: ndarray) -> None:
    """Find the listed cells' halves, and write what they gain in the partition's geometry."""
    whole, d = partition.cells, partition.n_features
    # Where few cells hold most of the error, much hangs on cutting each of them well.
    shares = whole.errors / (whole.errors.sum() or 1)
    counts = np.minimum(1 + 2 * MOST_TRIALS * shares, MOST_TRIALS).astype(np.int64)
    sizes, draws = (
        whole.spans[listed, 2] - whole.spans[listed, 0],
        partition.rng.random(partition.k),
    )

    def halve(some: ndarray, room: Room) -> None:
        halving.halve(
            partition.members, whole, some, counts, draws, halves, room.trials, room.vectors
        )

    reads = 2 * sizes + sizes.clip(max=halving.ENOUGH) * (2 + counts[listed] / 2) + 10
    partition.run(halve, listed, reads * read_work(d))
    partition.yields[listed] = np.maximum(
        halves.gains[listed] / whole.errors[listed].clip(1e-30), 1e-3
    )
    cut = listed[halves.gains[listed] > 0]
    means, pairs = halves.means.reshape(-1, d), 2 * cut[:, None] + [0, 1]
    gains[cut] = _separation(partition, halves.gains[cut], means, halves.mass.ravel(), pairs).clip(
        0
    )
