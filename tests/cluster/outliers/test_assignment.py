"""An outlier goes to the nearest centre, like any row."""

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

from metaseed import RobustKMeans
from metaseed.tables import cluster_table


def customers():
    """Three tiers with correlated columns, and six members of the top tier who spend far more."""
    rng, tiers = np.random.default_rng(0), np.arange(900) % 3
    level = 6.0 * tiers + rng.normal(size=900)
    X = level[:, None] + rng.normal(size=(900, 3)) * np.array([0.1, 0.3, 0.6])[tiers, None]
    extreme = np.flatnonzero(tiers == 2)[-6:]
    X[extreme, 0] += np.geomspace(15, 200, 6)
    X[extreme, 1:] = rng.normal(4, 1, (6, 2))  # by these columns alone, they are of a lower tier
    return X, extreme


def costs(model, X):
    centers = model.cluster_centers_
    if model.metric == "mahalanobis":
        offsets, precisions = X[:, None] - centers, np.linalg.inv(model.covariances_)
        return np.einsum("nci,cij,ncj->nc", offsets, precisions, offsets)
    if model.metric == "cosine":
        return cdist(X, centers, "cosine")
    return np.nansum((X[:, None] - centers) ** 2, axis=2) + getattr(model, "prices_", 0)


@pytest.mark.parametrize("weighted", [False, True])
def test_the_highest_spenders_stay_in_the_top_tier(weighted):
    X, extreme = customers()
    weights = 1 + np.arange(900) % 4 if weighted else None
    model = RobustKMeans(3, random_state=0).fit(X, sample_weight=weights)
    assert model.outliers_[extreme].all()
    assert (model.labels_[extreme] == model.cluster_centers_[:, 0].argmax()).all()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"metric": "cosine"},
        {"metric": "mahalanobis"},
        {"metric": "mahalanobis", "covariance": "per_cluster"},
        {"missing": "ignore"},
        {"size_max": [200, 400, 400]},
    ],
    ids=str,
)
def test_every_label_is_that_of_the_lowest_cost(options):
    X, rng = customers()[0], np.random.default_rng(1)
    new = X + rng.normal(0, 8, X.shape)
    if "missing" in options:
        X[::4, 1] = new[::4, 1] = np.nan
    model = RobustKMeans(3, contamination=0.05, random_state=0, **options).fit(X)
    assert (model.labels_ == costs(model, X).argmin(axis=1)).all()
    labels, outliers, _ = model.detect(new)
    assert outliers.mean() > 0.25
    assert (labels == costs(model, new).argmin(axis=1)).all()
    assert (labels == model.predict(new)).all()


def test_on_dask_too():
    X = customers()[0]
    with dask.config.set(scheduler="synchronous"):
        model = RobustKMeans(3, random_state=0).fit(da.from_array(X, (400, -1)))
        assert np.asarray(model.outliers_).sum() >= 6
        assert (np.asarray(model.labels_) == costs(model, X).argmin(axis=1)).all()


@pytest.mark.fixed_seed
@pytest.mark.parametrize("k", [3, 4, 5])
def test_a_shops_six_highest_spenders_are_in_its_top_segment(exports_folder, tmp_path, k):
    sales = pd.read_csv(exports_folder / "retail_2011-03.csv", dtype=str)
    sales[sales["InvoiceDate"] >= "2011-03-16"].to_csv(tmp_path / "sales.csv", index=False)
    result = cluster_table(tmp_path / "sales.csv", k, per="CustomerID")
    spend = pd.Series(result.to_frame()["amount_sum"].cast(float).to_numpy())
    highest = spend.nlargest(6).index
    ranks = spend.groupby(result.labels).median().rank(ascending=False)[result.labels[highest]]
    assert ranks.max() == 1
