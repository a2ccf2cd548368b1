"""Memory-mapped files, and the check on memory before a fit."""

import subprocess
import sys
from concurrent.futures import Future
from types import SimpleNamespace

import numpy as np
import pytest
from peaks import peak_bytes
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score, pairwise_distances_argmin

from metaseed import KMeans, RobustKMeans
from metaseed.engine import memory, threads
from metaseed.engine.rows import blocks, dense


@pytest.fixture
def mapped(tmp_path, monkeypatch):
    """Maps an array, with the limits lowered so that it counts as a long file."""
    monkeypatch.setattr(memory, "SPARE", 1 << 21)
    monkeypatch.setattr(dense, "_LONG_BLOCK", 1 << 18)
    monkeypatch.setattr(blocks, "_LARGEST_COPY", 1 << 15)  # each thread holds one

    def save_and_map(X):
        np.save(tmp_path / "X.npy", X)
        return np.load(tmp_path / "X.npy", mmap_mode="r")

    return save_and_map


@pytest.fixture(params=["threads run", "threads starve"])
def scheduling(request, monkeypatch):
    """On a busy machine jobs wait in the pool's queue, with all that they refer to."""
    if request.param == "threads starve":
        queue = []
        pool = SimpleNamespace(submit=lambda job: queue.append(job) or Future())
        monkeypatch.setattr(threads, "pool", lambda: pool)


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_a_long_file_is_never_copied(mapped, scheduling, dtype):
    X = mapped(make_blobs(600_000, 16, centers=9, cluster_std=3, random_state=0)[0].astype(dtype))
    model = KMeans(9, effort="fast", random_state=0, n_jobs=2)
    assert peak_bytes(lambda: model.fit(X)) < X.nbytes / 4
    assert np.array_equal(
        model.labels_, pairwise_distances_argmin(X.astype(float), model.cluster_centers_)
    )
    assert model.inertia_ == pytest.approx(
        KMeans(9, random_state=0).fit(np.array(X)).inertia_, 1e-3
    )


def test_a_fit_of_narrow_rows_allocates_less_than_half_their_size():
    X = np.random.default_rng(0).random((2_000_000, 3), np.float32)
    model = KMeans(12, effort="fast", random_state=0, n_jobs=2)
    assert peak_bytes(lambda: model.fit(X)) < X.nbytes / 2


def test_a_long_file_of_wide_rows(mapped):
    X, truth = make_blobs(40_000, 90, centers=64, random_state=0)
    labels = KMeans(64, random_state=0).fit_predict(mapped(X.astype(np.float32)))
    assert adjusted_rand_score(truth, labels) > 0.99


def test_a_sample_that_is_drawn_again_gives_the_same_scores(mapped):
    X = make_blobs(9000, 30, centers=4, random_state=0)[0]
    scores = [RobustKMeans(4, random_state=0).fit(each).outlier_scores_ for each in (X, mapped(X))]
    assert np.array_equal(*scores)


def test_outliers_in_a_long_file(mapped):
    X, truth = make_blobs(300_000, centers=15 * np.eye(8), random_state=0)
    X[::10_000] = 1e3
    model = RobustKMeans(8, random_state=0).fit(mapped(X))
    assert model.outliers_[::10_000].all()
    assert adjusted_rand_score(truth, model.labels_) > 0.999


@pytest.mark.parametrize("Estimator", [KMeans, RobustKMeans])
def test_a_fit_too_large_for_any_machine_is_refused_before_it_starts(Estimator):
    X = np.broadcast_to(np.float32(1), (10**13, 4))
    with pytest.raises(MemoryError, match=r"10,000,000,000,000 rows .*needs about [\d,]+ MB"):
        Estimator(3).fit(X)


CAPPED = """
import resource, numpy, psutil, metaseed
model = metaseed.KMeans(3)
cap = psutil.Process().memory_info().data + 100_000_000
resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
model.fit(numpy.broadcast_to(numpy.float32(1), (50_000_000, 4)))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="limits are read on Linux only")
def test_the_memory_check_respects_rlimit_data():
    run = subprocess.run([sys.executable, "-c", CAPPED], capture_output=True, text=True)
    assert "needs about 200 MB beyond the input" in run.stderr


def test_a_long_pass_holds_few_tables_of_sums_at_once(scheduling):
    rows, k = dense.Rows(np.zeros((1 << 16, 1), np.float32), n_jobs=2), 1 << 16
    totals = []

    def count_rows(span, table):
        table[0, 0] += span.stop - span.start

    peak = peak_bytes(lambda: totals.append(rows.sum_tables(count_rows, k, work=2e10)[0, 0]))
    assert totals[-1] == rows.n_rows
    assert peak < 30 * k * 3 * 8  # the work is cut into 200 spans
