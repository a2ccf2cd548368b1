import numpy as np
import pytest
import sklearn.cluster

from metaseed import KMeans
from metaseed.engine.lloyd.loop import Stopping, lloyd
from metaseed.engine.lloyd.steps import NearestCenter
from metaseed.engine.rows.dense import Rows
from metaseed.engine.rows.int8_filter import FilterPass
from metaseed.engine.rows.tracking import DensePass, HamerlyTracker

TYPES = [np.float32, np.float64]


def tiled(X, centers):
    """By the dense kernel, however few the rows."""
    labels = np.zeros(len(X), np.int32)
    DensePass(Rows(X), centers).label(labels)
    return labels


def nearest(X, centers):
    return ((X[:, None].astype(float) - centers.astype(float)) ** 2).sum(axis=2).argmin(axis=1)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("n", [1, 3, 31, 33, 1025])
@pytest.mark.parametrize("d", [1, 2, 3, 4, 7, 33])
def test_nearest_centre_on_sizes_that_fill_no_tile(dtype, n, d):
    rng = np.random.default_rng(n + d)
    X = rng.normal(size=(n, d)).astype(dtype)
    for k in *range(1, 16), 37:
        centers = rng.normal(size=(k, d)).astype(dtype)
        np.testing.assert_array_equal(Rows(X).nearest(centers), nearest(X, centers))
        np.testing.assert_array_equal(tiled(X, centers), nearest(X, centers))


@pytest.mark.parametrize(
    ("dtype", "offset", "scale"),
    [
        (np.float32, 1e5, 1),
        (np.float32, 0, 1e19),
        (np.float32, 0, 1e-30),
        (np.float64, 1.7e9, 1),
        (np.float64, 0, 1e-100),
    ],
)
def test_nearest_centre_far_from_the_origin_and_from_each_other(dtype, offset, scale):
    rng = np.random.default_rng(0)
    X = (rng.normal(size=(3000, 3)) * scale + offset * rng.integers(-1, 2, (3000, 1))).astype(dtype)
    np.testing.assert_array_equal(tiled(X, X[:20]), nearest(X, X[:20]))


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("far", [1e3, 1e9, 1e15, 1e30])
def test_centres_may_move_far_beyond_where_they_began(dtype, far):
    X = np.random.default_rng(0).normal(size=(2000, 6)).astype(dtype)
    X[::7] *= far
    tracker = HamerlyTracker(DensePass(Rows(X), X[1:7].repeat(2, axis=0)[:9]))
    tracker.reassign(X[1:7].repeat(2, axis=0)[:9])
    tracker.reassign(X[:9])
    costs = ((X[:, None].astype(float) - X[:9]) ** 2).sum(axis=2)
    np.testing.assert_allclose(costs[np.arange(2000), tracker.labels], costs.min(1), rtol=1e-13)


def test_near_ties_are_decided_exactly():
    X = np.column_stack([0.5 + np.arange(-50, 50) * 1e-13, np.zeros(100)])
    centers = np.array([[0.0, 0.0], [1.0, 0.0]])
    np.testing.assert_array_equal(tiled(X, centers), X[:, 0] > 0.5)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("passes", [1, 7, 40])
def test_passes_agree_with_plain_numpy(weighted, passes):
    rng = np.random.default_rng(1)
    X = rng.random((3000, 5))
    weights = rng.random(3000) if weighted else np.ones(3000)
    centers = X[:12]
    for _ in range(passes):
        labels = nearest(X, centers)
        centers = np.array([np.average(X, 0, weights * (labels == c)) for c in range(12)])
    model = KMeans(12, optimizer=None, init=X[:12], n_init=1, max_iter=passes, tol=0)
    model.fit(X, sample_weight=weights if weighted else None)
    np.testing.assert_allclose(model.cluster_centers_, centers, rtol=1e-11)
    np.testing.assert_array_equal(model.labels_, nearest(X, centers))
    assert model.inertia_ == pytest.approx(weights @ ((X - centers[model.labels_]) ** 2).sum(1))


def test_an_empty_cluster_is_repaired_as_scikit_learn_does():
    X = np.random.default_rng(2).normal(size=(200, 2))
    start = np.array([[0.0, 1], [0, -1], [500, 500]])
    theirs = sklearn.cluster.KMeans(3, init=start, n_init=1, tol=0).fit(X)
    solution = lloyd(NearestCenter(Rows(X), start), start)
    np.testing.assert_allclose(solution.centers, theirs.cluster_centers_, atol=1e-12)


def test_a_huge_row_passing_through_a_cluster_leaves_no_trace():
    X = np.append(np.random.default_rng(3).random(100), 1e15)[:, None]
    solution = lloyd(NearestCenter(Rows(X), X[:2]), X[:2])
    np.testing.assert_allclose(np.sort(solution.centers[:, 0]), [X[:100].mean(), 1e15], rtol=1e-12)


@pytest.mark.parametrize("dtype", TYPES)
def test_the_thread_count_changes_no_byte(dtype):
    X = np.random.default_rng(4).normal(size=(150_000, 6)).astype(dtype)
    one, *others = (
        lloyd(NearestCenter(Rows(X, None, n), X[:9]), X[:9], Stopping(max_iter=8))
        for n in (1, 2, 5)
    )
    for other in others:
        assert one.centers.tobytes() == other.centers.tobytes()
        assert one.sse == other.sse


@pytest.mark.parametrize("kind", [DensePass, FilterPass])
def test_rows_that_tie_are_among_the_few_possible_ties(kind):
    X = np.random.default_rng(5).integers(-9, 10, (3000, 40)).astype(np.float32)
    tracker = HamerlyTracker(kind(Rows(X), X[:30]))
    for centers in X[:30] / 2, X[:30]:
        tracker.reassign(centers)
    lowest = np.sort(((X[:, None] - X[:30]) ** 2).sum(axis=2))
    ties = np.flatnonzero(lowest[:, 0] == lowest[:, 1])
    assert set() < set(ties) <= set(tracker.possible_ties())
    assert len(tracker.possible_ties()) < 2 * len(ties)
