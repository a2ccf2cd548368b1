"""Small types and chunked stores give what the same numbers give in a plain array."""

import numpy as np
import pytest
import sklearn.cluster
from peaks import peak_bytes

from metaseed import KMeans, RobustKMeans
from metaseed.engine import stores
from metaseed.engine.stores import StoredArray

SMALL_TYPES = ["uint8", "int8", "float16", "bfloat16"]


def groups(n, d, name):
    """Eight overlapping groups in the named type, and the same numbers in float64."""
    dtype = pytest.importorskip("ml_dtypes").bfloat16 if name == "bfloat16" else name
    rng = np.random.default_rng(d)
    X = rng.uniform(40, 80, (8, d))[rng.integers(8, size=n)] + rng.uniform(-40, 40, (n, d))
    X = (X - 60 * (name != "uint8")).astype(dtype)
    return X, X.astype(float)


@pytest.mark.parametrize("name", SMALL_TYPES)
@pytest.mark.parametrize(("d", "k"), [(5, 8), (130, 150)])
def test_small_types_give_scikit_learns_float64_result(name, d, k):
    X, plain = groups(4000, d, name)
    settings = {"init": plain[:k] + 0.01 * np.pi, "n_init": 1, "max_iter": 5, "tol": 0}
    theirs = sklearn.cluster.KMeans(k, **settings).fit(plain)
    ours = KMeans(k, optimizer=None, **settings).fit(X)
    assert ours.cluster_centers_.dtype == np.float64
    np.testing.assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, atol=1e-9)
    np.testing.assert_array_equal(ours.predict(np.asfortranarray(X)), theirs.labels_)
    np.testing.assert_allclose(ours.transform(X[:300]), theirs.transform(plain[:300]), atol=1e-4)
    assert ours.score(X) == pytest.approx(-theirs.inertia_, rel=1e-12)


@pytest.mark.parametrize("name", ["uint8", "bfloat16"])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_a_search_of_small_types_ends_as_that_of_floats(name, metric):
    X, plain = groups(3000, 48, name)
    ours, floats = (KMeans(8, metric=metric, random_state=0).fit(rows) for rows in (X, plain))
    assert ours.inertia_ == pytest.approx(floats.inertia_, rel=1e-5)
    np.testing.assert_array_equal(ours.predict(X), ours.labels_)


@pytest.mark.parametrize("name", ["uint8", "float16"])
def test_small_types_are_not_copied(name):
    X, plain = groups(60_000, 128, name)
    model = KMeans(8, optimizer=None, init=plain[:8], n_init=1, max_iter=2, n_jobs=2)
    assert peak_bytes(lambda: model.fit(X).predict(X)) < X.size


@pytest.mark.parametrize("name", ["float16", "bfloat16"])
def test_a_16_bit_float_that_is_not_finite_is_named(name):
    X, _ = groups(3000, 12, name)
    X[2345, 7] = np.inf
    with pytest.raises(ValueError, match="infinity, first at row 2345, column 7"):
        KMeans(3).fit(X)


def test_numbers_as_text_are_read_as_scikit_learn_reads_them():
    text = [["1", "2.5"], ["1.5", " 2"], ["9", "1e1"], ["8", "11"]]
    for X in text, np.array(text), np.array(text, object), np.array(text, bytes):
        model = KMeans(2).fit(X)
        np.testing.assert_allclose(model.cluster_centers_, [[1.25, 2.25], [8.5, 10.5]])
        assert model.predict(X).tolist() == [0, 0, 1, 1]
    with pytest.raises(ValueError, match="could not convert string to float: 'tall'"):
        KMeans(2).fit([*text, ["tall", "1"]])


class RectilinearStore:
    """Behaves as a zarr array whose chunks differ in size, which only zarr 3.2 and later have."""

    def __init__(self, X):
        self._X, self.shape, self.dtype = X, X.shape, X.dtype

    @property
    def chunks(self):
        raise NotImplementedError("chunks is only defined for regular chunk grids.")

    def __getitem__(self, span):
        return self._X[span].copy()


@pytest.fixture(params=["h5py", "h5py, contiguous", "zarr", "rectilinear"])
def store(request, tmp_path, monkeypatch):
    """Writes an array to a store, whose slabs are kept small."""
    monkeypatch.setattr(stores, "_LEAST_SLAB", 1 << 16)
    if request.param == "rectilinear":
        yield RectilinearStore
        return
    if request.param == "zarr":
        zarr = pytest.importorskip("zarr")
        yield lambda X: zarr.create_array(tmp_path / "z", data=X, chunks=(2500, X.shape[1] - 1))
        return
    with pytest.importorskip("h5py").File(tmp_path / "rows.h5", "w") as file:
        chunked = request.param == "h5py"
        yield lambda X: file.create_dataset("X", data=X, chunks=(700, 3) if chunked else None)


@pytest.mark.parametrize(
    "model",
    [KMeans(8, effort="fast"), KMeans(8, effort="fast", metric="cosine"), RobustKMeans(8)],
    ids=["plain", "cosine", "robust"],
)
def test_a_store_gives_the_bytes_of_its_array(store, model):
    X = groups(6000, 6, "float32")[0]
    weights, stored = np.random.default_rng(0).integers(3, size=len(X)), store(X)
    expected = model.set_params(random_state=0).fit(X, sample_weight=weights).cluster_centers_
    assert model.fit(stored, sample_weight=weights).cluster_centers_.tobytes() == expected.tobytes()
    np.testing.assert_array_equal(model.predict(stored), model.predict(X))


def test_a_store_is_never_read_whole(store):
    X = groups(100_000, 64, "float32")[0]
    stored, model = store(X), KMeans(8, optimizer=None, init=X[:8], n_init=1, max_iter=1, n_jobs=2)
    assert peak_bytes(lambda: model.fit(stored)) < X.nbytes / 2
    with pytest.raises(ValueError, match="X has 64 features"):
        KMeans(2).fit(X[:9, :5]).predict(stored)


def test_stored_rows_come_as_numpy_gives_them(store):
    X = np.arange(9000 * 4).reshape(-1, 4)
    stored, rows = StoredArray(store(X), 1), np.random.default_rng(0).integers(9000, size=50)
    for span in (
        np.s_[:],
        np.s_[2499:7501],
        np.s_[8000:99999],
        np.s_[5:5],
        np.s_[::7],
        rows,
        rows[:0],
    ):
        np.testing.assert_array_equal(stored[span], X[span])
