"""KMeans(missing="ignore") against plain numpy."""

import pickle
from functools import partial

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from missing_values import blanked, blanked_in_blocks, nearest, squares
from scipy.sparse import csr_array
from sklearn.cluster import kmeans_plusplus
from sklearn.datasets import make_blobs
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score

from metaseed import CentroidProblem, KMeans
from metaseed.engine.refine.masked.refiner import MaskedRefiner
from metaseed.engine.rows.dense import Rows


def blobs(n=600, d=5, k=4):
    return make_blobs(n, d, centers=k, random_state=1)[0]


def model(k=4, **options):
    return KMeans(k, **{"missing": "ignore", "random_state": 0} | options)


def assert_fixed_point(fitted, X, weights=None, rtol=1e-9):
    weights = np.ones(len(X)) if weights is None else weights
    centers, labels = fitted.cluster_centers_, np.asarray(fitted.labels_)
    np.testing.assert_array_equal(labels, nearest(X, centers))
    assert fitted.inertia_ == pytest.approx(weights @ squares(X, centers).min(axis=1), rel=rtol)
    for c, center in enumerate(centers):
        rows = np.ma.masked_invalid(X[labels == c].astype(float))
        means = np.ma.average(rows, axis=0, weights=weights[labels == c])
        np.testing.assert_allclose(center[~means.mask], means.compressed(), rtol=rtol)


@pytest.mark.parametrize("d", [1, 2, 3, 7, 70])
@pytest.mark.parametrize("optimizer", ["memetic", None])
def test_a_fit_is_a_fixed_point_of_the_observed_cells(d, optimizer):
    X = blanked(blobs(501, d))
    weights = np.random.default_rng(0).integers(0, 4, len(X)) * 0.7
    assert_fixed_point(model(6, optimizer=optimizer).fit(X, sample_weight=weights), X, weights)


def test_float32_stays_float32():
    X = blanked(blobs().astype("f4"))
    fitted = model().fit(X)
    assert fitted.cluster_centers_.dtype == fitted.transform(X).dtype == np.float32
    assert_fixed_point(fitted, X, rtol=1e-6)


@pytest.mark.parametrize(("scale", "shift"), [(1e-100, 0), (1e100, 0), (1, 1e9)])
def test_units_and_origin_do_not_matter(scale, shift):
    X = blanked(blobs())
    np.testing.assert_array_equal(model().fit(X * scale + shift).labels_, model().fit(X).labels_)


def test_tight_groups_beside_a_wild_cell_are_found():
    X = blanked(blobs())
    wild = np.vstack([X, [[1e30, np.nan, 0, 0, 0]]])
    assert model(5).fit(wild).inertia_ <= 1.01 * model(4).fit(X).inertia_


def test_new_rows_may_miss_cells_though_the_fitted_ones_did_not():
    X = blanked(blobs(), 0.5)
    fitted = pickle.loads(pickle.dumps(model().fit(blobs())))
    expected = squares(X, fitted.cluster_centers_)
    assert (fitted.predict(X) == -1).any()
    for rows in slice(None), slice(3):
        np.testing.assert_array_equal(
            fitted.predict(X[rows]), nearest(X, fitted.cluster_centers_)[rows]
        )
    np.testing.assert_allclose(fitted.transform(X), expected**0.5)
    assert fitted.score(X) == pytest.approx(-expected.min(axis=1).sum())
    assert fitted.predict(np.full((2, 5), np.nan)).tolist() == [-1, -1]


@pytest.mark.parametrize("options", [{}, {"metric": "cosine"}, {"n_clusters": "auto"}])
def test_complete_rows_give_the_same_bytes(options):
    X = blobs()
    plain, ignoring = (model(missing=m).set_params(**options).fit(X) for m in ("error", "ignore"))
    assert plain.cluster_centers_.tobytes() == ignoring.cluster_centers_.tobytes()
    assert plain.transform(X).tobytes() == ignoring.transform(X).tobytes()
    assert (plain.inertia_, plain.score(X)) == (ignoring.inertia_, ignoring.score(X))


@pytest.mark.parametrize("blank", [partial(blanked, share=0.4), blanked_in_blocks])
def test_it_mostly_labels_as_well_as_the_true_centres(blank):
    shortfalls = []
    for seed in range(10):
        X, groups, centers = make_blobs(
            1500, 12, centers=12, random_state=seed, return_centers=True
        )
        X = blank(X)
        ideal = adjusted_rand_score(groups, nearest(X, centers))
        shortfalls.append(ideal - adjusted_rand_score(groups, model(12).fit(X).labels_))
    assert np.mean(np.array(shortfalls) < 0.02) >= 0.8


def test_crossover_yields_children_that_beat_both_parents():
    rng = np.random.default_rng(0)
    X = blanked(make_blobs(4000, 4, centers=80, center_box=(-40, 40), random_state=0)[0], 0.1)
    X = X[~np.isnan(X).all(axis=1)]
    problem, better = CentroidProblem.on(MaskedRefiner(Rows(X)), 50), 0
    for _ in range(10):
        parents = problem.sample(2, rng)
        if (child := problem.recombine(*parents, rng)) is not None:
            sse = [
                squares(X, problem.centers(each)).min(axis=1).sum() for each in (child, *parents)
            ]
            better += sse[0] < min(sse[1:])
    assert better >= 5


def test_the_search_beats_restarts():
    X = blanked(np.random.default_rng(0).normal(size=(600, 6)))
    assert model(20).fit(X).inertia_ < model(20, optimizer=None, n_init=5).fit(X).inertia_


def test_threads_do_not_change_the_result():
    X = blanked(blobs(30_000, 8, 12))
    one, two = (model(12, n_jobs=n, effort="fast").fit(X) for n in (1, 2))
    assert one.cluster_centers_.tobytes() == two.cluster_centers_.tobytes()
    np.testing.assert_array_equal(one.labels_, nearest(X, one.cluster_centers_))


def test_a_cell_that_no_row_of_a_cluster_has_is_the_columns_mean():
    nan = np.nan
    X = np.array([[0, nan, nan], [1, nan, nan], [50, 2, nan], [51, 4, nan], [90, 9, nan]])
    np.testing.assert_allclose(
        model(3).fit(X).cluster_centers_, [[0.5, 5, 0], [50.5, 3, 0], [90, 9, 0]]
    )


def test_empty_clusters_get_rows_while_there_are_distinct_ones():
    X = blanked(blobs())
    fitted = model(init=np.full((4, 5), 1e3), optimizer=None).fit(X)
    assert set(fitted.labels_) >= {0, 1, 2, 3}
    with pytest.warns(ConvergenceWarning, match="distinct clusters"):
        fitted = model().fit(np.tile([[0.1, np.nan], [0.7, 0.3]], (30, 1)))
    assert fitted.converged_
    assert fitted.inertia_ < 1e-25


def test_a_callable_init_gets_complete_rows():
    X = blanked(blobs())
    init = lambda X, k, random_state: kmeans_plusplus(X, k, random_state=random_state)[0]  # noqa: E731
    assert_fixed_point(model(init=init).fit(X), X)


def test_dask_with_gaps_in_one_chunk_only():
    X = blobs()
    X[400:] = blanked(X[400:], 0.5)
    lazy = da.from_array(X, (200, -1))
    with dask.config.set(scheduler="synchronous"):
        fitted = model().fit(lazy)
        assert_fixed_point(fitted, X)
        np.testing.assert_allclose(fitted.transform(lazy), fitted.transform(X))
        assert fitted.score(lazy) == pytest.approx(-fitted.inertia_)


def test_a_frame_with_nullable_columns():
    X = blanked(blobs().round())
    frame = pd.DataFrame(X).astype("Int64")
    np.testing.assert_array_equal(model().fit(frame).labels_, model().fit(X).labels_)


@pytest.mark.parametrize(
    "options", [{"missing": "error"}, {"metric": "cosine"}, {"metric": "mahalanobis"}, {}]
)
def test_a_refusal_says_what_takes_missing_cells(options):
    X = blanked(blobs())
    with pytest.raises(ValueError, match=r'NaN.*missing="ignore", if X is dense and the metric is'):
        model(**options).fit(X if options else csr_array(X))


def test_infinity_and_nothing_at_all_are_refused():
    X = blanked(blobs())
    fitted = model().fit(X)
    X[77, 2] = np.inf
    for call in model().fit, fitted.predict, fitted.transform, fitted.score:
        with pytest.raises(ValueError, match="infinity, first at row 77, column 2"):
            call(X)
    with pytest.raises(ValueError, match="only missing values"):
        model().fit(np.full((9, 2), np.nan))


def test_batches_give_each_cell_its_running_mean():
    X, groups = make_blobs(900, 6, centers=3, random_state=0)
    X[:600, :2] = np.nan  # two columns come late
    X, stream = blanked(X, 0.1), model(3)
    for batch in np.split(X, 6):
        stream = pickle.loads(pickle.dumps(stream.partial_fit(batch)))
        np.testing.assert_array_equal(stream.labels_, nearest(batch, stream.cluster_centers_))
    means = np.array([np.nanmean(X[groups == group], axis=0) for group in range(3)])
    # Where two groups are alike in the early columns, some rows join the other one.
    assert np.median(abs(stream.cluster_centers_[stream.predict(means)] - means)) < 0.01
    np.testing.assert_allclose(stream.cluster_centers_[stream.predict(means)], means, atol=0.5)


@pytest.mark.parametrize("complete_batches", [0, 2])
def test_groups_that_come_late_get_centres(complete_batches):
    X, groups = make_blobs(1000, 8, centers=5, shuffle=False, random_state=0)
    X[100 * complete_batches :] = blanked(X[100 * complete_batches :])
    stream = model(5)
    for batch in [*np.split(X, 10), np.full((3, 8), np.nan)]:
        stream.partial_fit(batch)
    assert stream.labels_.tolist() == [-1] * 3
    assert adjusted_rand_score(groups, stream.predict(X)) > 0.97
