"""Few rows of many features, which are searched in the space that they span."""

import numpy as np
import pytest
import sklearn.cluster
from scipy.spatial.distance import cdist, pdist
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

from metaseed import KMeans
from metaseed.engine.reduce.row_space import RowSpace
from metaseed.engine.rows.dense import Rows

X, TRUTH = make_blobs(90, 1000, centers=6, cluster_std=8, random_state=0)


@pytest.mark.parametrize(("shift", "scale"), [(0, 1), (1e9, 1), (0, 1e-100), (0, 1e100)])
def test_coordinates_keep_every_distance(shift, scale):
    given = np.vstack([X, X[:5]]) * scale + shift
    coordinates = RowSpace(Rows(given)).rows.X
    assert coordinates.shape[1] <= len(X)
    np.testing.assert_allclose(pdist(coordinates), pdist(given), rtol=1e-4, atol=scale)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int16])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_groups_are_found(dtype, metric):
    model = KMeans(6, metric=metric, random_state=0).fit(X.astype(dtype))
    assert adjusted_rand_score(TRUTH, model.labels_) == 1


def test_the_result_is_a_fixed_point_below_ten_starts():
    model = KMeans(15, random_state=0).fit(X)
    assert np.array_equal(model.labels_, cdist(X, model.cluster_centers_).argmin(axis=1))
    assert model.inertia_ < sklearn.cluster.KMeans(15, n_init=10, random_state=0).fit(X).inertia_


def test_a_far_row_does_not_blur_the_others():
    labels = KMeans(7, random_state=0).fit_predict(np.vstack([X, np.full(1000, 1e9)]))
    assert adjusted_rand_score([*TRUTH, 6], labels) == 1


def test_rows_of_weight_zero_have_no_effect():
    given, weights = np.vstack([X, np.full(1000, 1e9)]), [1] * len(X) + [0]
    model = KMeans(6, random_state=0).fit(given, sample_weight=weights)
    assert adjusted_rand_score(TRUTH, model.labels_[:-1]) == 1


@pytest.mark.filterwarnings("ignore:Number of distinct clusters")
@pytest.mark.parametrize("value", [0.0, 3e38])
def test_equal_rows(value):
    assert KMeans(3).fit(np.full(X.shape, value, np.float32)).inertia_ == 0


def test_nan_is_named():
    with pytest.raises(ValueError, match="NaN, first at row 90"):
        KMeans(3).fit(np.vstack([X, np.full(1000, np.nan)]))
