"""Measures of a clustering: its stability, and those that the papers report."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy import ndarray
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.spatial.distance import cdist, pdist
from scipy.special import entr
from sklearn.metrics import rand_score
from sklearn.utils import check_array, gen_batches
from sklearn.utils.validation import check_is_fitted

from metaseed._random import as_generator
from metaseed.cluster.accuracy import class_accuracies, matched_accuracy
from metaseed.cluster.completion import observed_sample
from metaseed.cluster.fit.limited import labels_anew
from metaseed.cluster.sample import Sample, search
from metaseed.cluster.validation import as_rows
from metaseed.engine import threads
from metaseed.engine.geometry.euclidean import Geometry
from metaseed.engine.geometry.observed import Observed
from metaseed.engine.geometry.spherical import Spherical
from metaseed.engine.refine.masked.refiner import MaskedRefiner
from metaseed.engine.rows import masked
from metaseed.engine.rows.dense import Rows
from metaseed.engine.rows.sparse import in_memory

__all__ = [
    "class_accuracies",
    "matched_accuracy",
    "partition_coefficient",
    "partition_entropy",
    "rand_score",
    "stability",
    "xie_beni",
]

_BLOCK_CELLS = 1 << 20
_RESAMPLES = 20
_OBSERVED_PASSES = 30  # of one resample's search, where cells are missing
_STABILITY_ROWS, _ROWS_PER_CLUSTER = 3000, 30


def stability(
    model: Any, X: Any, random_state: Any = None, *, sample_weight: Any = None
) -> ndarray:
    """How well each cluster of a fitted model comes back when X is resampled, from 0 to 1.

    The rows are clustered anew 20 times under Poisson weights. A cluster's value is its mean
    Jaccard overlap with its best match (Hennig 2007): 0.75 or more is stable, and at 0.5 or less it
    has dissolved. Outliers are left out, and a cluster without rows in X gets 0. Size limits
    hold in each resample, as shares.

    It looks at 3,000 rows, or 30 a cluster if that is more, chosen whatever their order.

    Examples
    --------
    >>> from sklearn.datasets import make_blobs
    >>> from metaseed import KMeans
    >>> X, _ = make_blobs(300, centers=[[0, 0], [20, 0], [0, 20]], random_state=0)
    >>> stability(KMeans(3).fit(X), X)
    array([1., 1., 1.])
    """
    check_is_fitted(model, "cluster_centers_")
    k, rng = len(model.cluster_centers_), as_generator(random_state)
    metric = getattr(model, "metric", "euclidean")
    geometry: Geometry = Spherical() if metric == "cosine" else Geometry()
    if metric == "euclidean" and getattr(model, "missing", None) == "ignore":
        geometry = Observed()
    rows = as_rows(X, sample_weight, getattr(model, "n_jobs", None), model, False, geometry)
    if hasattr(model, "detect"):
        kept = ~model.detect(X).outliers
        rows = rows.reweighted(kept if rows.weights is None else kept * rows.weights)
    if rows.weights is not None and not rows.weights.any():
        return np.zeros(k)
    gaps, size = masked.has_missing(rows), max(_STABILITY_ROWS, _ROWS_PER_CLUSTER * k)
    sample = observed_sample(rows, size) if gaps else Sample.distinct(rows, size)
    centers = np.asarray(model.cluster_centers_, float)
    if metric == "mahalanobis":
        whitener = _whitener(model.covariances_.mean(axis=0))
        sample = sample._replace(points=np.ascontiguousarray(sample.points @ whitener))
        centers = np.ascontiguousarray(centers @ whitener)
    nearest = partial(masked.nearest, Rows(sample.points, None, 1))
    labels = nearest(centers) if gaps else sample.nearest(centers)
    if limited := getattr(getattr(model, "_geometry", None), "total", 0) and model._geometry:
        whole = limited.inner.view(in_memory(sample.points))
        labels = limited.nearest(whole, centers)
    elif not gaps:
        sample = sample.narrowed(rng)

    def overlaps(rng: np.random.Generator) -> ndarray:
        resampled = sample._replace(weights=rng.poisson(np.minimum(sample.weights, 1e15)) * 1.0)
        if limited and resampled.weights.any():
            found = labels_anew(limited, whole, resampled.weights, rng)
            return _best_overlaps(labels, found, sample.weights, k)
        resampled = resampled.subset(resampled.weights > 0) if resampled.weights.any() else sample
        if gaps:
            found = nearest(_observed_search(resampled, k, rng))
        else:
            found = sample.nearest(search(resampled.tiles(), k, rng)[0])
        return _best_overlaps(labels, found, sample.weights, k)

    return np.asarray(np.mean(threads.run(overlaps, rng.spawn(_RESAMPLES), rows.threads), axis=0))


def partition_coefficient(X: ArrayLike, centers: ArrayLike) -> float:
    """Σu²/N, from 1/k to 1 (crisp). Memberships u are inverse to squared distance, and sum to 1."""
    return float(sum(share * (u**2).sum() for u, _, share in _memberships(X, centers)))


def partition_entropy(X: ArrayLike, centers: ArrayLike) -> float:
    """−Σu·ln u/N, from 0 (crisp) to ln k, with the memberships of `partition_coefficient`."""
    return float(sum(share * entr(u).sum() for u, _, share in _memberships(X, centers)))


def xie_beni(X: ArrayLike, centers: ArrayLike) -> float:
    """Σu²‖x − c‖²/N over the least squared distance between centres. Lower is better."""
    gaps = pdist(check_array(centers, input_name="centers"), "sqeuclidean")
    if not gaps.size:
        raise ValueError("The Xie–Beni index needs at least two centres.")
    spread = sum(share * (u**2 * squares).sum() for u, squares, share in _memberships(X, centers))
    return float(spread / gaps.min()) if gaps.min() else np.inf


def _observed_search(sample: Sample, k: int, rng: np.random.Generator) -> ndarray:
    refiner = MaskedRefiner(Rows(sample.points, sample.weights, 1))
    seeds, work = refiner.seed(k, 1, rng).centers, _OBSERVED_PASSES * refiner.pass_work(k)
    return np.asarray(refiner.refine(seeds, rng, budget=work).centers[0])


def _whitener(covariance: ndarray) -> Any:
    """What rows are multiplied by for their Euclidean distances to be Mahalanobis ones."""
    if covariance.ndim == 1:
        return sparse.diags_array(covariance**-0.5)
    return np.linalg.inv(np.linalg.cholesky(covariance)).T


def _best_overlaps(labels: ndarray, others: ndarray, weights: ndarray, k: int) -> ndarray:
    """Each cluster's highest Jaccard overlap with a cluster of `others`."""
    pairs, pair_of = np.unique(labels * np.int64(k) + others, return_inverse=True)
    (own, other), shared = np.divmod(pairs, k), np.bincount(pair_of, weights)
    either = np.bincount(labels, weights)[own] + np.bincount(others, weights)[other] - shared
    best = np.zeros(k)
    np.maximum.at(best, own, np.minimum(shared / either, 1))
    return best


def _memberships(X: ArrayLike, centers: ArrayLike) -> Iterator[tuple[ndarray, ndarray, float]]:
    """Block by block: memberships, squared distances, and 1/N."""
    rows, points = check_array(X, input_name="X"), check_array(centers, input_name="centers")
    if rows.shape[1] != points.shape[1]:
        raise ValueError(f"X has {rows.shape[1]} features, but the centres have {points.shape[1]}.")
    for span in gen_batches(len(rows), max(1, _BLOCK_CELLS // len(points))):
        squares = cdist(rows[span], points, "sqeuclidean")
        # Relative to the nearest centre, so that a row on a centre belongs wholly to it.
        nearest = squares.min(axis=1, keepdims=True)
        u = np.divide(nearest, squares, out=np.ones_like(squares), where=squares > 0)
        yield u / u.sum(axis=1, keepdims=True), squares, 1 / len(rows)
