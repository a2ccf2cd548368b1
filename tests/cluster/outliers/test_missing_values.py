"""RobustKMeans(missing="ignore"), and tables with missing values."""

import json
import pickle
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from missing_values import blanked, blanked_in_blocks, nearest
from sklearn.datasets import make_blobs

from metaseed import RobustKMeans
from metaseed.cluster.storing.export import export_state, restore_state
from metaseed.methods import METHODS
from metaseed.tables import TableModel, cluster_table


def robust(k=3, **options):
    return RobustKMeans(k, missing="ignore", random_state=0, **options)


def with_typos(blank=blanked, d=9):
    """Groups, in which every 50th row has a mistyped value, and row 1 has no value."""
    X, groups = make_blobs(600, d, centers=3, random_state=0)
    X, mistyped = blank(X), np.arange(600) % 50 == 0
    X[mistyped, d // 2], X[1] = np.geomspace(50, 1e9, mistyped.sum()), np.nan
    return X, groups, mistyped


@pytest.mark.parametrize("blank", [blanked, blanked_in_blocks])
@pytest.mark.parametrize("k", [3, "auto"])
def test_mistyped_values_are_flagged_and_go_to_the_nearest_centre(k, blank):
    X, _, mistyped = with_typos(blank)
    model = robust(k).fit(X)
    np.testing.assert_array_equal(model.outliers_, mistyped)
    assert (model.labels_[1], model.outlier_scores_[1]) == (-1, 0)
    np.testing.assert_array_equal(model.labels_, nearest(X, model.cluster_centers_))
    means = [np.nanmean(X[~mistyped & (model.labels_ == c)], axis=0) for c in range(3)]
    np.testing.assert_allclose(model.cluster_centers_, means)


@pytest.mark.parametrize("d", [5, 110])
def test_a_score_is_the_least_mahalanobis_distance_over_the_observed_values(d):
    rng = np.random.default_rng(0)
    X = make_blobs(500, d, centers=3, cluster_std=[1, 2, 4], random_state=0)[0]
    X = X @ (np.eye(d) + rng.normal(size=(d, d)) / d**0.5)
    model, new = robust().fit(X), blanked(X[:60] + rng.normal(size=(60, d)) * 3, 0.3)
    ellipsoids = model.model_.outliers.ellipsoids
    covariances = [np.diag(c) if c.ndim == 1 else c for c in ellipsoids.covariances()]

    def score(row, mean, covariance):
        observed = ~np.isnan(row)
        offset = (row - mean)[observed]
        return np.sqrt(offset @ np.linalg.solve(covariance[np.ix_(observed, observed)], offset))

    pairs = list(zip(ellipsoids.means, covariances, strict=True))
    expected = [min(score(row, *pair) for pair in pairs) for row in new]
    np.testing.assert_allclose(model.detect(new).scores, expected, rtol=1e-7)


def test_a_row_that_breaks_a_correlation_is_found():
    rng = np.random.default_rng(0)
    X = blanked(rng.normal(size=(800, 1)) + 0.1 * rng.normal(size=(800, 4)), 0.2)
    X[0] = 1, -1, np.nan, np.nan
    assert np.flatnonzero(robust(1).fit(X).outliers_).tolist() == [0]


def test_stored_models_and_dask_answer_alike():
    X = with_typos()[0]
    model = robust(contamination=0.05).fit(X)
    assert model.outliers_.sum() == 30
    restored = restore_state(json.loads(json.dumps(export_state(model))))
    for other in model, restored, pickle.loads(pickle.dumps(model)):
        np.testing.assert_array_equal(other.predict(X), model.labels_)
    with dask.config.set(scheduler="synchronous"):
        lazy = robust().fit(da.from_array(X, (400, -1)))
        np.testing.assert_array_equal(lazy.labels_, robust().fit(X).labels_)


def table(X):
    return pd.DataFrame(X.round(3), columns=["length", "width", "height", "mass", "price"])


def test_a_unimodal_table_with_missing_values_has_no_groups():
    unimodal = table(blanked(np.random.default_rng(0).normal(size=(400, 5)), 0.3))
    assert not cluster_table(unimodal.dropna(how="all")).estimator.k_selection_.separated


@pytest.mark.parametrize(
    ("options", "fills"),
    [({}, False), ({"metric": "mahalanobis"}, True), ({"method": METHODS["wk"]}, True)],
)
def test_a_table_is_filled_only_for_a_method_that_needs_it(options, fills, tmp_path):
    rows = table(blanked(make_blobs(150, 5, centers=3, random_state=0)[0], 0.15))
    result = cluster_table(rows, 3, **options)
    assert np.isnan(result.prepared.matrix).any() != fills
    assert ("takes the mean" in result.summary()["missing_rule"]) == fills
    result.model.save(path := Path(tmp_path, "model.json"))
    assert ("profiles" in json.loads(path.read_text())) == fills
    again = TableModel.load(path, METHODS).predict(rows)
    np.testing.assert_array_equal(again.labels, result.labels)
    np.testing.assert_allclose(again.outlier_scores, result.outlier_scores)
