"""Measures of a clustering: bootstrap stability (Hennig 2007), and validity indices.

The partition coefficient and entropy are Bezdek's (1974, 1975); the third is Xie and Beni's (1991).
"""

from collections.abc import Iterator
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
from metaseed.cluster.fit.budget import UNTIMED
from metaseed.cluster.outliers.model import restricted
from metaseed.cluster.quick_fit import quick_fit
from metaseed.cluster.validation import as_rows
from metaseed.engine import threads
from metaseed.engine.geometry.euclidean import Geometry
from metaseed.engine.geometry.limited import Limited
from metaseed.engine.geometry.observed import Observed
from metaseed.engine.reduce.sample import Sample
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

_BLOCK_VALUES = 1 << 20  # distances that are held at a time
_RESAMPLES = 20
_STABILITY_ROWS, _ROWS_PER_CLUSTER = 3000, 30  # the sample has the larger of the two


def stability(
    model: Any, X: Any, random_state: Any = None, *, sample_weight: Any = None
) -> ndarray:
    """The bootstrap stability of each cluster of a fitted model on X, from 0 to 1.

    The rows are clustered again 20 times under Poisson weights. A cluster's value is its mean
    Jaccard index with its best match (Hennig 2007): 0.75 or more is stable, and at 0.5 or less it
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
    fitted = model.model_.geometry if hasattr(model, "model_") else Geometry()
    metric = fitted.inner if isinstance(fitted, Limited) else fitted
    rows = as_rows(X, sample_weight, getattr(model, "n_jobs", None), model, False, metric)
    if hasattr(model, "detect"):
        rows = restricted(rows, ~model.detect(X).outliers)
    if rows.weights is not None and not rows.weights.any():
        return np.zeros(k)
    sample = Sample.distinct(rows, max(_STABILITY_ROWS, _ROWS_PER_CLUSTER * k))
    centers = np.asarray(model.cluster_centers_, float)
    if metric.adaptive:
        whitener = _whitener(model.covariances_.mean(axis=0))
        sample = sample._replace(points=np.ascontiguousarray(sample.points @ whitener))
        centers = np.ascontiguousarray(centers @ whitener)
    # Whitened rows and unit rows are clustered as Euclidean ones.
    geometry = Geometry() if sample.observed is None else Observed()
    if isinstance(fitted, Limited) and fitted.limits is not None:  # a model file has none
        geometry = fitted
    points = geometry.view(in_memory(sample.points))
    labels = geometry.nearest(points, centers)
    if sample.observed is None and not geometry.constrained:
        points = in_memory(sample.projected(rng).points)

    def overlaps(rng: np.random.Generator) -> ndarray:
        weights = rng.poisson(np.minimum(sample.weights, 1e15)).astype(float)
        weights = weights if weights.any() else sample.weights
        resampled, unfitted = points.reweighted(weights), geometry
        if isinstance(geometry, Limited):
            resampled, unfitted = geometry.resampled(points, weights, rng)
        centers, refitted = quick_fit(resampled, k, unfitted, UNTIMED, rng)
        return _best_overlaps(labels, refitted.nearest(points, centers), sample.weights, k)

    return np.asarray(np.mean(threads.run(overlaps, rng.spawn(_RESAMPLES), rows.threads), axis=0))


def partition_coefficient(X: ArrayLike, centers: ArrayLike) -> float:
    """Σu²/N, from 1/k to 1 (crisp). Memberships u are those of fuzzy c-means, with m = 2."""
    return float(sum(share * (u**2).sum() for u, _, share in _memberships(X, centers)))


def partition_entropy(X: ArrayLike, centers: ArrayLike) -> float:
    """−Σu·ln u/N, from 0 (crisp) to ln k, with the memberships of `partition_coefficient`."""
    return float(sum(share * entr(u).sum() for u, _, share in _memberships(X, centers)))


def xie_beni(X: ArrayLike, centers: ArrayLike) -> float:
    """Σu²‖x − c‖²/N over the least squared distance between centres. Lower is better."""
    distances = pdist(check_array(centers, input_name="centers"), "sqeuclidean")
    if not distances.size:
        raise ValueError("The Xie–Beni index needs at least two centres.")
    spread = sum(share * (u**2 * squares).sum() for u, squares, share in _memberships(X, centers))
    return float(spread / distances.min()) if distances.min() else np.inf


def _whitener(covariance: ndarray) -> Any:
    """What rows are multiplied by for their Euclidean distances to be Mahalanobis ones."""
    if covariance.ndim == 1:
        return sparse.diags_array(covariance**-0.5)
    return np.linalg.inv(np.linalg.cholesky(covariance)).T


def _best_overlaps(labels: ndarray, others: ndarray, weights: ndarray, k: int) -> ndarray:
    """Each cluster's highest Jaccard index with a cluster of `others`."""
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
    for span in gen_batches(len(rows), max(1, _BLOCK_VALUES // len(points))):
        squares = cdist(rows[span], points, "sqeuclidean")
        # Relative to the nearest centre, so that a row on a centre belongs wholly to it.
        nearest = squares.min(axis=1, keepdims=True)
        u = np.divide(nearest, squares, out=np.ones_like(squares), where=squares > 0)
        yield u / u.sum(axis=1, keepdims=True), squares, 1 / len(rows)
