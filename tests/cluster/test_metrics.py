import numpy as np
import pytest
from scipy.spatial.distance import cdist, pdist

from metaseed.cluster import metrics


def test_surplus_clusters_count_as_wrong():
    classes = ["a"] * 4 + ["b"] * 2
    assert metrics.matched_accuracy(classes, [7, 7, 7, 3, 5, 5]) == 5 / 6
    assert metrics.class_accuracies(classes, [7, 7, 7, 3, 5, 5]).tolist() == [0.75, 1]
    assert metrics.class_accuracies(classes, [0] * 6).tolist() == [1, 0]


def test_fuzzy_indices_follow_their_formulas(monkeypatch):
    monkeypatch.setattr(metrics, "_BLOCK_VALUES", 100)
    rng = np.random.default_rng(0)
    X, centers = rng.normal(size=(90, 3)), rng.normal(size=(4, 3))
    squares = cdist(X, centers) ** 2
    u = 1 / squares / (1 / squares).sum(axis=1, keepdims=True)
    assert metrics.partition_coefficient(X, centers) == pytest.approx((u**2).sum() / 90)
    assert metrics.partition_entropy(X, centers) == pytest.approx(-(u * np.log(u)).sum() / 90)
    expected = (u**2 * squares).sum() / 90 / pdist(centers).min() ** 2
    assert metrics.xie_beni(X, centers) == pytest.approx(expected)


def test_a_row_on_a_centre_belongs_wholly_to_it():
    X = np.eye(3)
    assert metrics.partition_coefficient(X, X) == 1
    assert metrics.partition_entropy(X, X) == metrics.xie_beni(X, X) == 0
    assert metrics.xie_beni(X, X[[0, 0]]) == np.inf


def test_bad_input_is_named():
    with pytest.raises(ValueError, match="two centres"):
        metrics.xie_beni(np.eye(2), [[0, 0]])
    with pytest.raises(ValueError, match="2 features"):
        metrics.partition_entropy(np.eye(2), np.eye(3))
    with pytest.raises(ValueError, match="inconsistent"):
        metrics.matched_accuracy([0, 1], [0])
