"""Missing cells neither invent groups nor hide them."""

import dask
import dask.array as da
import numpy as np
import pytest
from missing_values import blanked, blanked_in_blocks
from scipy.stats import multivariate_normal
from sklearn.datasets import make_blobs

from metaseed import KMeans
from metaseed.cluster.fit.budget import Budget
from metaseed.cluster.imputation import imputed_sample
from metaseed.cluster.metrics import stability
from metaseed.cluster.validation import as_rows
from metaseed.engine.geometry.observed import Observed

both_ways = pytest.mark.parametrize("blank", [blanked, blanked_in_blocks])
CLOUDS = {
    "round": lambda rng: rng.normal(size=(400, 3)),
    "correlated": lambda rng: rng.normal(size=(400, 4)) + 3 * rng.normal(size=(400, 1)),
    "uniform": lambda rng: rng.random((400, 3)),
    "skewed": lambda rng: rng.exponential(size=(400, 3)),
    "ratings": lambda rng: rng.binomial(4, 0.5, (400, 4)).astype(float),
    "wide": lambda rng: rng.normal(size=(80, 120)),
}


def auto(X, **weights):
    return KMeans(range(1, 11), missing="ignore", random_state=0).fit(X, **weights)


@both_ways
@pytest.mark.parametrize("cloud", CLOUDS)
def test_one_cloud_stays_one(cloud, blank):
    assert auto(blank(CLOUDS[cloud](np.random.default_rng(1)))).n_clusters_ == 1


@both_ways
@pytest.mark.parametrize(("n", "d", "k"), [(300, 6, 4), (600, 9, 8), (90, 150, 3)])
def test_separated_groups_are_counted(n, d, k, blank):
    assert auto(blank(make_blobs(n, d, centers=k, random_state=2)[0])).n_clusters_ == k


def test_columns_that_are_empty_or_nearly_so_make_no_groups():
    X = np.random.default_rng(0).normal(size=(300, 4))
    X[:, 0] = X[2:, 1] = np.nan
    X[:2, 1] = -3, 3
    assert auto(X).n_clusters_ == 1


def test_the_order_of_the_rows_and_their_storage_do_not_matter():
    X = blanked(make_blobs(300, 5, centers=4, cluster_std=2, random_state=2)[0])
    first = auto(X).k_selection_
    np.testing.assert_allclose(auto(X[::-1]).k_selection_.sse, first.sse)
    with dask.config.set(scheduler="synchronous"):
        assert auto(da.from_array(X, (200, -1))).n_clusters_ == first.k


def test_drawn_cells_keep_the_covariance():
    covariance = np.array([[1, 0.9, -0.5], [0.9, 1, -0.4], [-0.5, -0.4, 1]])
    X = blanked(multivariate_normal(cov=covariance).rvs(2000, random_state=0), 0.4, seed=1)
    sample = imputed_sample(as_rows(X, None, 1, geometry=Observed()), 4000, 1, Budget.of())
    np.testing.assert_allclose(np.cov(sample.points.T), covariance, atol=0.12)
    assert set(sample.points[sample.observed]) == set(X[~np.isnan(X)])


def test_stability_tells_groups_from_slices():
    groups = blanked(make_blobs(200, 8, centers=3, random_state=0)[0])
    cloud = blanked(np.random.default_rng(0).normal(size=(200, 8)))
    firm, loose = (
        stability(KMeans(3, missing="ignore", random_state=0).fit(X), X, 0) for X in (groups, cloud)
    )
    assert firm.min() > 0.95
    assert loose.max() < 0.7
