"""Missing values neither invent groups nor hide them."""

import dask
import dask.array as da
import numpy as np
import pytest
from missing_values import blanked, blanked_in_blocks
from scipy.spatial.distance import pdist
from scipy.stats import multivariate_normal
from sklearn.datasets import make_blobs

from metaseed import KMeans
from metaseed.cluster.choose_k.selection import choose_k
from metaseed.cluster.fit.budget import Budget
from metaseed.cluster.imputation import imputed_sample
from metaseed.cluster.metrics import stability
from metaseed.cluster.validation import as_rows
from metaseed.engine.geometry.observed import Observed
from metaseed.engine.reduce.sample import Sample

UNIMODAL = {
    "round": lambda rng: rng.normal(size=(400, 3)),
    "correlated": lambda rng: rng.normal(size=(400, 4)) + 3 * rng.normal(size=(400, 1)),
    "uniform": lambda rng: rng.random((400, 3)),
    "skewed": lambda rng: rng.exponential(size=(400, 3)),
    "ratings": lambda rng: rng.binomial(4, 0.5, (400, 4)).astype(float),
    "wide": lambda rng: rng.normal(size=(80, 120)),
}


def auto(X, **weights):
    return KMeans(range(1, 11), missing="ignore", random_state=0).fit(X, **weights)


def chosen_k(X):
    return choose_k(as_rows(X, None, 1, geometry=Observed()), range(1, 11)).k


@pytest.mark.parametrize(("blank", "most"), [(blanked, 3), (blanked_in_blocks, 6)])
def test_unimodal_data_is_seldom_divided(blank, most):
    rng = np.random.default_rng(1)
    sets = [blank(draw(rng)) for draw in UNIMODAL.values() for _ in range(5)]
    assert sum(chosen_k(X) > 1 for X in sets) <= most


@pytest.mark.parametrize("blank", [blanked, blanked_in_blocks])
@pytest.mark.parametrize(("n", "d", "k"), [(300, 9, 4), (600, 15, 8), (90, 150, 3)])
def test_separated_groups_are_counted(n, d, k, blank):
    sets = [blank(make_blobs(n, d, centers=k, random_state=seed)[0]) for seed in range(8)]
    assert sum(chosen_k(X) == k for X in sets) >= 6


def test_incomplete_rows_of_a_group_make_no_group_of_their_own():
    rng, right = np.random.default_rng(0), 0
    for _ in range(40):
        centers = rng.normal(size=(5, 3))
        X = (centers * 8 / pdist(centers).min())[rng.integers(5, size=600)]
        X += rng.normal(size=X.shape)
        X[:400, 0] = X[400:, 2] = np.nan
        right += chosen_k(X) == 5
    assert right >= 29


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


def test_imputed_values_keep_the_covariance():
    covariance = np.array([[1, 0.9, -0.5], [0.9, 1, -0.4], [-0.5, -0.4, 1]])
    X = blanked(multivariate_normal(cov=covariance).rvs(4000, random_state=0), 0.4, seed=1)
    sample = imputed_sample(as_rows(X, None, 1, geometry=Observed()), 4000, 1, Budget.of())
    np.testing.assert_allclose(np.cov(sample.points.T), covariance, atol=0.18)  # 5 standard errors
    assert set(sample.points[sample.observed]) == set(X[~np.isnan(X)])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_values_of_a_constant_column_count_as_observed(dtype):
    rng = np.random.default_rng(0)
    X = blanked(np.tile(rng.normal(size=70), (9, 1)).astype(dtype))
    rows = as_rows(X, rng.uniform(1, 2, 9), 1, geometry=Observed())
    assert Sample.distinct(rows, 100).observed.sum() == (~np.isnan(X)).sum()


def test_stability_tells_groups_from_divisions_of_one_gaussian():
    groups = blanked(make_blobs(200, 8, centers=3, random_state=0)[0])
    unimodal = blanked(np.random.default_rng(0).normal(size=(200, 8)))
    model = KMeans(3, missing="ignore", random_state=0)
    firm, loose = (stability(model.fit(X), X, 0) for X in (groups, unimodal))
    assert firm.min() > 0.95
    assert loose.max() < 0.7
