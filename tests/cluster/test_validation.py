"""However the rows arrive, a fit sees the same values, weights and sizes."""

import numpy as np
import pandas as pd
import pytest

from metaseed import KMeans
from metaseed.cluster.validation import as_rows

CONTAINERS = {
    "frame": pd.DataFrame,
    "Fortran order": np.asfortranarray,
    "slice of columns": lambda X: np.hstack([X, X])[:, : X.shape[1]],
    "int64": lambda X: X.astype(np.int64),
}


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("limit", [{"size_max": 1.02}, {"size_min": 0.98}])
@pytest.mark.parametrize("options", [{}, {"missing": "ignore"}, {"metric": "cosine"}])
def test_size_limits_count_weights_in_any_container(container, limit, options):
    rng = np.random.default_rng(0)
    X, weights = np.round(20 * rng.lognormal(size=(600, 3))), rng.uniform(1, 9, 600)
    limits = {name: share * weights.sum() / 6 for name, share in limit.items()}
    plain, other = (
        KMeans(6, effort="fast", random_state=0, **limits, **options).fit(data, None, weights)
        for data in (X, CONTAINERS[container](X))
    )
    loads = np.bincount(other.labels_, weights)
    assert limits.get("size_min", 0) <= loads.min() <= loads.max() <= limits.get("size_max", np.inf)
    np.testing.assert_array_equal(other.labels_, plain.labels_)
    np.testing.assert_array_equal(other.cluster_centers_, plain.cluster_centers_)


@pytest.mark.parametrize("lazy", [False, True])
def test_weights_are_checked_alike_in_memory_and_on_dask(lazy):
    X = np.arange(12.0).reshape(6, 2)
    X = pytest.importorskip("dask.array").from_array(X, (4, 2)) if lazy else X
    for weights, message in [
        (np.zeros(6), "zero for every row"),
        (0, "zero for every row"),
        (np.inf, "finite"),
        ([1, 1, 1, 1, np.nan, 1], "finite|NaN"),
        ([1, 1, 1, 1, -1, 1], "negative, but is at row 4"),
        (np.ones(5), r"expected \(6,\)"),
    ]:
        with pytest.raises(ValueError, match=message):
            as_rows(X, weights, 1)
    assert not np.asarray(as_rows(X, np.zeros(6), 1, allow_zero_weights=True).weights).any()


def test_a_polars_frame_of_float32_gives_the_bytes_of_its_array():
    X = np.random.default_rng(0).random((50, 2), np.float32)
    frame = pytest.importorskip("polars").DataFrame(X)
    expected, found = (KMeans(3, random_state=0).fit(data).cluster_centers_ for data in (X, frame))
    assert found.tobytes() == expected.tobytes()


def test_cosine_centres_of_bytes_are_float32_on_dask_as_in_memory():
    X = np.random.default_rng(0).integers(256, size=(200, 4), dtype=np.uint8)
    for data in X, pytest.importorskip("dask.array").from_array(X, (80, 4)):
        model = KMeans(3, metric="cosine", effort="fast", random_state=0).fit(data)
        assert model.cluster_centers_.dtype == model.transform(data).dtype == np.float32
