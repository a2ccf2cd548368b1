"""Dask arrays and frames, in this process and on a cluster of worker processes."""

import contextlib
import gc
import os
import pickle
import signal
import time

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans as Reference
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

from metaseed import KMeans, RobustKMeans

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")
dd = pytest.importorskip("dask.dataframe")
distributed = pytest.importorskip("distributed")


@pytest.fixture(scope="module")
def X():
    return make_blobs(60_000, 5, centers=12, cluster_std=2.0, random_state=0)[0]


@contextlib.contextmanager
def local_cluster(tmp_path):
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            local_directory=str(tmp_path),
        ) as cluster,
        distributed.Client(cluster),
    ):
        yield


def test_fit_matches_the_one_in_memory(X):
    lazy = da.from_array(X, chunks=(3000, 2))
    model = KMeans(12, random_state=0).fit(lazy)
    costs = cdist(X, model.cluster_centers_)
    assert isinstance(model.labels_, da.Array)
    labels = model.labels_.compute()
    assert np.array_equal(labels, costs.argmin(axis=1))
    assert (np.diff(np.unique(labels, return_index=True)[1]) > 0).all()
    assert np.array_equal(model.predict(lazy).compute(), labels)
    np.testing.assert_allclose(model.transform(lazy).compute(), costs)
    assert model.inertia_ == pytest.approx((costs.min(axis=1) ** 2).sum())
    assert model.score(lazy) == pytest.approx(-model.inertia_)
    assert model.inertia_ < 1.001 * KMeans(12, random_state=0).fit(X).inertia_


@pytest.mark.parametrize("tol", [0, 1e-3])
def test_weighted_lloyd_follows_scikit_learn(X, tol):
    X, weights = X[:3000], np.random.default_rng(0).uniform(0.5, 2, 3000)
    settings = {"init": X[:6], "n_init": 1, "tol": tol}
    model = KMeans(6, optimizer=None, **settings)
    model.fit(da.from_array(X, chunks=(700, -1)), sample_weight=weights)
    reference = Reference(6, **settings).fit(X, sample_weight=weights)
    np.testing.assert_allclose(model.cluster_centers_, reference.cluster_centers_)
    assert model.converged_


def test_an_empty_cluster_is_refilled(X):
    init = np.vstack([X[:3], np.full(5, 1e3)])
    model = KMeans(4, optimizer=None, init=init).fit(da.from_array(X[:2000], chunks=(500, -1)))
    assert len(np.unique(model.labels_.compute())) == 4


def test_a_rare_far_group_keeps_its_centre(X):
    X = np.vstack([X, X[:5] + 2000])
    labels = KMeans(2, random_state=0).fit_predict(da.from_array(X, chunks=(2500, -1)))
    assert np.bincount(labels.compute()).tolist() == [60_000, 5]


def test_a_filtered_frame_with_empty_partitions(X):
    frame = pd.DataFrame(X[:4000], columns=list("abcde")).sort_values("a", ignore_index=True)
    lazy = dd.from_pandas(frame, npartitions=5)
    model = KMeans(4, random_state=0).fit(lazy[lazy.a > frame.a[2000]])
    assert list(model.feature_names_in_) == list("abcde")
    assert np.array_equal(model.labels_.compute(), model.predict(frame[2001:]))
    with pytest.raises(ValueError, match="feature names"):
        model.predict(lazy[list("edcba")])
    with pytest.raises(ValueError, match="Column 'town'"):
        model.fit(lazy.assign(town="Ely"))


@pytest.mark.parametrize("on_cluster", [False, True])
def test_some_columns_of_a_parquet_folder(X, tmp_path, on_cluster):
    """Dask fuses the partitions of a narrow projection, so their number changes."""
    table = pd.DataFrame(np.tile(X[:4000], 2), columns=list("abcdefghij"))
    table["w"] = np.random.default_rng(0).uniform(0, 3, len(table))
    dd.from_pandas(table, npartitions=8).to_parquet(tmp_path / "parts")
    frame, points = dd.read_parquet(tmp_path / "parts"), table[["a", "b"]].to_numpy()
    with local_cluster(tmp_path) if on_cluster else contextlib.nullcontext():
        for data, weights in [
            (frame[["a", "b"]], None),
            (frame[["a", "b"]], frame.w),
            (da.from_array(points, (700, 2)), frame.w),
        ]:
            model = KMeans(4, effort="fast", random_state=0).fit(data, sample_weight=weights)
            costs = cdist(points, model.cluster_centers_, "sqeuclidean")
            np.testing.assert_array_equal(model.labels_.compute(), costs.argmin(axis=1))
            factors = 1 if weights is None else table.w.to_numpy()
            assert model.inertia_ == pytest.approx((factors * costs.min(axis=1)).sum())
            if hasattr(data, "columns"):
                labelled = frame.assign(cluster=model.labels_).compute()
                np.testing.assert_array_equal(labelled.cluster, costs.argmin(axis=1))


def test_bad_input_is_named(X):
    X = X.copy()
    with pytest.raises(ValueError, match="must not be negative"):
        KMeans(3).fit(da.from_array(X), sample_weight=-np.ones(len(X)))
    X[45_678, 3] = np.inf
    with pytest.raises(ValueError, match="infinity, first at row 45678, column 3"):
        KMeans(3).fit(da.from_array(X, chunks=(10_000, -1)))


@pytest.mark.parametrize("metric", ["cosine", "mahalanobis"])
def test_other_metrics(metric):
    X, truth = make_blobs(3000, centers=20 * np.eye(3), random_state=0)
    X[7] = 0
    model = KMeans(3, metric=metric, random_state=0).fit(da.from_array(X, chunks=(800, -1)))
    assert adjusted_rand_score(truth, model.labels_.compute()) > 0.99
    assert np.array_equal(model.labels_.compute(), model.predict(X))
    assert model.converged_


def test_many_wide_clusters():
    X, truth = make_blobs(30_000, 80, centers=100, random_state=0)
    model = KMeans(100, random_state=0).fit(da.from_array(X, chunks=(8000, -1)))
    assert adjusted_rand_score(truth, model.labels_.compute()) == 1


@pytest.mark.parametrize("contamination", [None, 0.01])
def test_robust_kmeans_flags_outliers(contamination):
    X, truth = make_blobs(20_000, centers=15 * np.eye(4), random_state=0)
    X[::500] = np.random.default_rng(0).uniform(100, 900, (40, 4))
    model = RobustKMeans(4, contamination=contamination, random_state=0)
    model.fit(da.from_array(X, chunks=(6000, -1)))
    outliers, labels = da.compute(model.outliers_, model.labels_)
    assert outliers[::500].all()
    assert outliers.mean() == pytest.approx(contamination or 0.002, rel=0.4)
    assert adjusted_rand_score(truth[~outliers], labels[~outliers]) == 1
    assert np.array_equal(labels, model.predict(X))


def test_a_fit_outlives_a_worker(tmp_path):
    log, fuse = tmp_path / "reads", tmp_path / "fuse"

    def read(block_id):
        with log.open("a") as file:
            file.write(".")
        if log.stat().st_size > 20:  # partway through the third pass
            with contextlib.suppress(FileNotFoundError):  # only one worker gets the fuse
                fuse.rename(tmp_path / f"killed-{os.getpid()}")
                os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))
        return np.random.default_rng(block_id).standard_normal((5000, 3))

    lazy = da.map_blocks(read, chunks=((5000,) * 8, (3,)), meta=np.empty((0, 0)))
    settings = {"n_clusters": 6, "max_iter": 5, "random_state": 0}
    expected = KMeans(**settings).fit(lazy)
    labels = expected.labels_.compute()
    log.unlink()
    fuse.touch()
    with local_cluster(tmp_path):
        model = KMeans(**settings).fit(lazy)
        assert np.array_equal(model.labels_.compute(), labels)
        outliving = model.predict(lazy.persist())
        gc.collect()
        time.sleep(0.3)  # the scheduler forgets chunks a moment after their last reference goes
        assert np.array_equal(outliving.compute(), labels)
    assert list(tmp_path.glob("killed-*"))
    assert model.cluster_centers_.tobytes() == expected.cluster_centers_.tobytes()


@pytest.mark.parametrize("Estimator", [KMeans, RobustKMeans])
def test_a_stored_model_predicts_and_holds_no_rows(Estimator):
    X = np.random.default_rng(0).random((20_000, 3))
    with dask.config.set(scheduler="synchronous"):
        model = Estimator(4, effort="fast").fit(da.from_array(X, chunks=(7000, 3)))
        stored = pickle.dumps(model)
        assert np.array_equal(pickle.loads(stored).predict(X), model.labels_.compute())
    assert len(stored) < X.nbytes / 20


@pytest.mark.parametrize("stated", [(40, 2), (50, 3)])
def test_a_chunk_of_another_shape_than_stated_is_refused(stated):
    lazy = da.from_delayed(dask.delayed(np.ones((50, 2))), stated, float)
    with dask.config.set(scheduler="synchronous"), pytest.raises(ValueError, match="X states"):
        KMeans(2).fit(lazy)


@pytest.mark.parametrize("library", [np, da])
def test_masked_values_are_refused(library):
    X = library.ma.masked_greater(library.asarray(np.eye(5)), 0.5)
    with dask.config.set(scheduler="synchronous"), pytest.raises(ValueError, match="masked"):
        KMeans(2).fit(X)


def test_a_pandas_series_serves_as_weights():
    X, weights = np.arange(8.0).reshape(4, 2), pd.Series([1, 0, 0, 3])
    with dask.config.set(scheduler="synchronous"):
        model = KMeans(1).fit(da.from_array(X, chunks=2), sample_weight=weights)
    np.testing.assert_allclose(model.cluster_centers_, [np.average(X, 0, weights)])


@pytest.mark.parametrize("Estimator", [KMeans, RobustKMeans])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_labels_fit_back_into_a_frame_with_empty_partitions(Estimator, metric):
    table = pd.DataFrame(np.random.default_rng(0).random((400, 2)), columns=["a", "b"])
    frame = dd.from_pandas(table, npartitions=4).query("index < 50 or index >= 350")
    with dask.config.set(scheduler="synchronous"):
        model = Estimator(3, metric=metric).fit(frame, sample_weight=np.ones(100))
        labelled = frame.assign(fitted=model.labels_, again=model.predict(frame)).compute()
    expected = model.predict(labelled[["a", "b"]])
    assert np.array_equal(labelled.fitted, expected)
    assert np.array_equal(labelled.again, expected)


@pytest.mark.parametrize("Estimator", [KMeans, RobustKMeans])
def test_labels_stay_with_rows_that_come_in_a_new_order_each_time(Estimator):
    X = make_blobs(600, centers=[[0, 0], [30, 0], [0, 30]], random_state=0)[0]
    table = pd.DataFrame(X, columns=["a", "b"]).assign(weight=1.0 * (X[:, 0] < 15))
    frame = dd.from_pandas(table, npartitions=3).map_partitions(lambda part: part.sample(frac=1))
    model = Estimator(2, random_state=0).fit(frame[["a", "b"]], sample_weight=frame.weight)
    assert np.abs(model.cluster_centers_[:, 0]).max() < 1
    expected = model.predict(table[["a", "b"]])
    assert np.array_equal(model.labels_.compute().sort_index(), expected)
    assert np.array_equal(frame.assign(found=model.labels_).compute().sort_index().found, expected)


def test_labels_fit_back_into_a_merged_frame():
    X = make_blobs(3000, centers=[[0, 0], [30, 0], [0, 30]], random_state=0)[0]
    sides = (pd.DataFrame({"key": range(3000), name: X[:, j]}) for j, name in enumerate("ab"))
    merged = dd.merge(*(dd.from_pandas(side, npartitions=6) for side in sides), on="key")
    model = KMeans(3, random_state=0).fit(merged[["a", "b"]])
    labelled = merged.assign(found=model.labels_).compute()
    assert np.array_equal(labelled.found, model.predict(labelled[["a", "b"]]))
