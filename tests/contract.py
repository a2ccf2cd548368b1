"""What the docs promise of a fitted model, checked in plain numpy through public names alone.

`check(model, X, weights)` runs every function marked `@promise`. A new feature adds its own here,
and its options to `CHOICES` in acceptance/test_contract.py.
"""

import pickle
from functools import cached_property

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

EXACT_FIXED_POINT_ROWS = 10_000  # above this, Lloyd's algorithm may stop early
PROMISES = []


def promise(function):
    PROMISES.append(function)
    return function


def check(model, X, weights=None, container=np.array, streamed=False):
    """X is the dense array that was fitted as `container(X)`; for a stream, the last batch."""
    fit = Fit(model, X, weights, container, streamed)
    for verify in PROMISES:
        verify(fit)


class Distances:
    """Squared distances from rows to a model's centres, and bounds on their rounding errors."""

    def __init__(self, model, X):
        rows, centers = np.array(X, float), np.array(model.cluster_centers_, float)
        eps = np.finfo(model.cluster_centers_.dtype).eps
        self.all_missing = np.isnan(rows).all(axis=1)
        self.zero_norm = ~rows.any(axis=1) & (model.metric == "cosine")
        if model.metric == "cosine":
            rows /= np.where(self.zero_norm, 1, np.linalg.norm(rows, axis=1))[:, None]
        offsets = np.nan_to_num(rows[:, None] - centers)
        self.rows, self.squares = rows, (offsets**2).sum(axis=2)
        self.errors = 1e-9 * self.squares + 1e-28 * np.nansum(rows**2, axis=1).max()
        if model.metric == "cosine":
            self.squares[self.zero_norm] = 2  # a cosine distance of 1
            self.errors += 20 * eps
        if model.metric == "mahalanobis":
            for c, covariance in enumerate(model.covariances_):
                whitener = _whitener(covariance)
                self.squares[:, c] = ((offsets[:, c] @ whitener) ** 2).sum(axis=1)
                shift = 4 * eps * np.linalg.norm(abs(centers[c]) @ abs(whitener))
                self.errors[:, c] = (self.squares[:, c] ** 0.5 * (1 + 1e-5) + shift) ** 2 + 1e-8
            self.errors -= self.squares
        prices = getattr(model, "prices_", np.zeros(len(centers)))
        self.costs, self.price_error = self.squares + prices, 1e-9 * abs(prices).max()

    def of(self, labels, values):
        return values[np.arange(len(labels)), labels]

    def misassigned(self, labels):
        """Which rows have a centre that is cheaper than their label's, beyond rounding."""
        cheapest = (self.costs + self.errors).min(axis=1) + self.price_error
        return (self.of(labels, self.costs - self.errors) > cheapest) & ~self.all_missing

    def assert_sse(self, value, labels, weights):
        weights = weights * ~(self.all_missing | self.zero_norm)
        expected, error = (weights @ self.of(labels, each) for each in (self.squares, self.errors))
        assert abs(value - expected) <= error, f"an SSE of {value}, not {expected}"


def _whitener(covariance):
    if covariance.ndim == 1:
        return np.diag(covariance**-0.5)
    return np.linalg.inv(np.linalg.cholesky(covariance)).T


class Fit:
    """A fitted model beside the data that it was given."""

    def __init__(self, model, X, weights=None, container=np.array, streamed=False):
        self.model, self.X, self.container, self.streamed = model, X, container, streamed
        self.sample_weight, self.distances = weights, Distances(model, X)
        self.centers, self.labels = model.cluster_centers_, np.asarray(model.labels_)
        self.k = len(self.centers)
        self.n_fixed = 0 if model.fixed_centers is None else len(model.fixed_centers)
        self.limited = model.equal_sizes or not (model.size_min is None and model.size_max is None)
        self.robust = hasattr(model, "outlier_threshold_")
        self.weights = np.ones(len(X)) if weights is None else np.asarray(weights, float)
        # What each row counts toward the size limits, and toward the centres and the SSE.
        self.sizes = self.weights * ~self.distances.all_missing
        inliers = ~np.asarray(model.outliers_) if self.robust else True
        self.pull = self.sizes * inliers * ~self.distances.zero_norm

    @cached_property
    def queries(self):
        """Some fitted rows, and as many new ones, made by shuffling each column."""
        some = self.X[:: 1 + len(self.X) // 100]
        return np.vstack([some, np.random.default_rng(0).permuted(some, axis=0)])

    def ask(self, method, model=None, **arguments):
        """What a method returns for the queries."""
        return getattr(model or self.model, method)(self.container(self.queries), **arguments)

    @cached_property
    def query_distances(self):
        return Distances(self.model, self.queries)

    @cached_property
    def predicted(self):
        return np.asarray(self.ask("predict"))


@promise
def attributes_have_their_shapes_and_types(fit):
    model, (n, d) = fit.model, fit.X.shape
    assert fit.centers.shape == (model.n_clusters_, d) == (fit.k, model.n_features_in_)
    assert model.n_clusters in (fit.k, "auto")
    assert np.isfinite(fit.centers).all()
    if fit.X.dtype.kind == "f":
        assert fit.centers.dtype == fit.X.dtype
    assert fit.labels.shape == (n,)
    assert fit.labels.dtype.kind == "i"
    assert fit.labels.max() < fit.k
    assert_array_equal(fit.labels < 0, fit.distances.all_missing)


@promise
def each_label_is_the_nearest_center(fit):
    """With prices under limits. Unequal weights split about k rows, and rounding moves others."""
    misassigned = np.flatnonzero(fit.distances.misassigned(fit.labels))
    if fit.limited and np.ptp(fit.weights):
        assert fit.weights[misassigned].sum() <= 2 * fit.k * fit.weights.max()
        assert fit.weights[misassigned].all(), "a row of weight 0 fits into any cluster"
    else:
        assert not len(misassigned), f"rows {misassigned} have a cheaper centre"
    assert fit.limited or fit.n_fixed or not fit.labels[fit.distances.zero_norm].any()


def _size_limits(fit):
    """The least and the greatest load of each cluster."""

    def each(limit, default):
        given = np.broadcast_to(np.array(limit, object), fit.k)
        return np.array([default if value is None else value for value in given], float)

    lower, upper = each(fit.model.size_min, 0), each(fit.model.size_max, np.inf)
    if fit.model.equal_sizes and not np.ptp(fit.weights):
        share, unit = np.count_nonzero(fit.sizes) / fit.k, fit.weights[0]
        return np.maximum(lower, np.floor(share) * unit), np.minimum(upper, np.ceil(share) * unit)
    return lower, upper


@promise
def size_limits_hold(fit):
    loads, (lower, upper) = np.bincount(fit.labels.clip(0), fit.sizes, fit.k), _size_limits(fit)
    rounding = 1e-9 * fit.sizes.sum()
    assert (loads >= lower - rounding).all(), f"loads {loads}, at least {lower}"
    assert (loads <= upper + rounding).all(), f"loads {loads}, at most {upper}"
    if fit.model.equal_sizes:
        assert np.ptp(loads) <= fit.sizes.max() + rounding, f"unequal loads {loads}"


@promise
def limited_labels_are_optimal_without_weights(fit):
    """A minimum-cost flow is optimal if its residual graph has no negative cycle."""
    if not fit.limited or np.ptp(fit.weights):
        return
    k, squares, errors = fit.k, fit.distances.squares, fit.distances.errors
    moves = squares + errors - fit.distances.of(fit.labels, squares - errors)[:, None]
    graph = np.full((k + 1, k + 1), np.inf)  # node k stands for the room within the limits
    counted = fit.labels >= 0
    np.minimum.at(graph[:k, :k], fit.labels[counted], moves[counted])
    loads, (lower, upper) = np.bincount(fit.labels.clip(0), fit.sizes, k), _size_limits(fit)
    graph[:k, k][loads + fit.weights[0] <= upper] = 0
    graph[k, :k][loads - fit.weights[0] >= lower] = 0
    for via in range(k + 1):  # Floyd–Warshall
        graph = np.minimum(graph, graph[:, [via]] + graph[via])
    assert graph.diagonal().min() >= 0


@promise
def fixed_centers_stay(fit):
    if fit.n_fixed:
        fixed = np.array(fit.model.fixed_centers, float)
        if fit.model.metric == "cosine":
            fixed /= np.linalg.norm(fixed, axis=1, keepdims=True)
        assert_allclose(fit.centers[: fit.n_fixed], fixed, rtol=4 * np.finfo(fit.centers.dtype).eps)


@promise
def free_centers_are_the_means_of_their_rows(fit):
    if fit.model.metric == "cosine":
        assert_allclose(np.linalg.norm(fit.centers, axis=1), 1, rtol=1e-6)
    if fit.streamed or len(fit.X) > EXACT_FIXED_POINT_ROWS:
        return
    assert fit.model.converged_
    resolution = 1e-9 if fit.centers.dtype == np.float64 else 1e-6
    for c in range(fit.n_fixed, fit.k):
        members = (fit.labels == c) & (fit.pull > 0)
        rows, weights = fit.distances.rows[members], fit.pull[members]
        observed_weight = weights @ ~np.isnan(rows)
        if (observed := observed_weight > 0).any():
            mean = (weights @ np.nan_to_num(rows))[observed] / observed_weight[observed]
            length = np.linalg.norm(mean) if fit.model.metric == "cosine" else 1
            error = resolution * np.nanmax(abs(rows)) + 1e-30 * abs(fit.centers).max()
            assert_allclose(fit.centers[c, observed] * length, mean, rtol=0, atol=error)


@promise
def clusters_are_numbered_by_their_first_rows(fit):
    keeps_numbers = np.ndim(fit.model.init) or np.ndim(fit.model.size_max) or fit.streamed
    if not (keeps_numbers or np.ndim(fit.model.size_min)):
        free = fit.labels[(fit.pull > 0) & (fit.labels >= fit.n_fixed)]
        assert (np.diff(np.unique(free, return_index=True)[1]) > 0).all()


@promise
def inertia_is_the_sse_of_the_labels(fit):
    fit.distances.assert_sse(fit.model.inertia_, fit.labels, fit.pull)


@promise
def the_result_is_no_worse_than_an_array_init(fit):
    model = fit.model
    other_objective = fit.limited or fit.n_fixed or fit.robust or model.metric == "mahalanobis"
    if np.ndim(model.init) and not (other_objective or fit.streamed):
        init = np.array(model.init, float)
        if model.metric == "cosine":
            init /= np.linalg.norm(init, axis=1, keepdims=True)
        start = np.nansum((fit.distances.rows[:, None] - init) ** 2, axis=2).min(axis=1)
        errors = fit.distances.of(fit.labels, fit.distances.errors)
        assert model.inertia_ <= fit.pull @ (start + errors)


@promise
def predict_gives_the_cheapest_center(fit):
    assert not fit.query_distances.misassigned(fit.predicted).any()
    assert_array_equal(fit.predicted < 0, fit.query_distances.all_missing)
    if not (fit.limited or fit.n_fixed):  # ties too go the same way
        assert_array_equal(np.asarray(fit.model.predict(fit.container(fit.X))), fit.labels)


@promise
def transform_gives_the_distances(fit):
    given, expected = np.asarray(fit.ask("transform")), fit.query_distances
    squares = 2.0 * given if fit.model.metric == "cosine" else given.astype(float) ** 2
    rounding = expected.errors + 100 * np.finfo(given.dtype).eps * expected.squares
    assert given.shape == expected.squares.shape
    assert (abs(squares - expected.squares) <= rounding).all()


@promise
def score_is_minus_the_weighted_sse(fit):
    weights = np.arange(1.0, len(fit.queries) + 1)
    inliers = ~np.asarray(fit.ask("detect").outliers) if fit.robust else True
    score = fit.ask("score", sample_weight=weights)
    fit.query_distances.assert_sse(-score, fit.predicted, weights * inliers)


@promise
def outliers_are_the_rows_above_the_threshold(fit):
    if not fit.robust:
        return
    model = fit.model
    labels, outliers, scores = map(np.asarray, model.detect(fit.container(fit.X)))
    assert_allclose(scores, np.asarray(model.outlier_scores_), 1e-5, 1e-5, equal_nan=False)
    assert_array_equal(outliers, scores > model.outlier_threshold_)
    assert_array_equal(outliers, np.asarray(model.outliers_))
    assert not fit.distances.misassigned(labels).any()
    assert not scores[fit.distances.all_missing].any()


@promise
def a_pickle_gives_the_same_answers(fit):
    loaded = pickle.loads(pickle.dumps(fit.model))
    assert loaded.inertia_ == fit.model.inertia_
    assert_array_equal(loaded.cluster_centers_, fit.centers)
    assert_array_equal(np.asarray(fit.ask("predict", loaded)), fit.predicted)
    if isinstance(fit.model.labels_, np.ndarray):  # lazy labels are left out
        assert_array_equal(loaded.labels_, fit.labels)
    if fit.robust:
        scores = (np.asarray(fit.ask("detect", model).scores) for model in (loaded, fit.model))
        assert_array_equal(*scores)


@promise
def renumbered_permutes_every_answer(fit):
    """The fixed centres stay first, where their size limits expect them."""
    order = np.r_[np.arange(fit.n_fixed)[::-1], np.roll(np.arange(fit.n_fixed, fit.k), 1)]
    other = fit.model.renumbered(order)
    assert_array_equal(fit.model.cluster_centers_, fit.centers)
    assert_array_equal(np.append(order, -1)[np.asarray(other.labels_)], fit.labels)
    for name in "cluster_centers_", "prices_", "covariances_":
        if hasattr(fit.model, name):
            assert_array_equal(getattr(other, name), getattr(fit.model, name)[order])
    renumbered = Fit(other, fit.X, fit.sample_weight, fit.container, fit.streamed)
    assert not renumbered.query_distances.misassigned(renumbered.predicted).any()
    for verify in size_limits_hold, fixed_centers_stay, transform_gives_the_distances:
        verify(renumbered)
    outliers_are_the_rows_above_the_threshold(renumbered)


@promise
def from_centers_gives_the_same_answers(fit):
    model = fit.model
    if fit.limited or fit.robust or model.metric == "mahalanobis" or np.isnan(fit.X).any():
        return
    other = model.from_centers(fit.centers, metric=model.metric)
    assert not fit.query_distances.misassigned(other.predict(fit.queries)).any()
    assert_allclose(other.cluster_centers_, fit.centers, rtol=1e-6)
