import numpy as np
import pandas as pd
import pytest
import sklearn.cluster
from scipy import sparse
from threadpoolctl import threadpool_limits

from metaseed import KMeans, RobustKMeans
from metaseed.cluster.metrics import stability


def test_a_group_is_stable_and_the_parts_of_a_round_gaussian_are_not(make):
    X = np.vstack([make.rng.normal(50, 0.1, (200, 6)), make.rng.normal(size=(600, 6))])
    group, *parts = stability(KMeans(4, random_state=0).fit(X), X, 0)
    assert group == 1
    assert max(parts) < 0.7


@threadpool_limits.wrap(1)
def test_it_agrees_with_a_plain_bootstrap(make):
    """Both are means of a few noisy resamples, so they are compared over several sets."""

    def overlaps(model, X, seed):
        other = sklearn.cluster.KMeans(3, n_init=3, random_state=seed).fit(make.rng.choice(X, 300))
        ours, theirs = np.eye(3)[model.labels_], np.eye(3)[other.predict(X)]
        shared = ours.T @ theirs
        return (shared / (ours.sum(0)[:, None] + theirs.sum(0) - shared)).max(axis=1)

    differences = []
    for stretch in 1, 1.3, 1.6, 2, 4:
        X = make.rng.normal(size=(300, 3)) * [stretch, 1.2, 1]
        model = KMeans(3, random_state=0).fit(X)
        expected = np.mean([overlaps(model, X, seed) for seed in range(20)], axis=0)
        differences.append(stability(model, X, 0) - expected)
    assert np.abs(differences).mean() < 0.1
    assert abs(np.mean(differences)) < 0.08


@pytest.mark.parametrize("n", [400, 20_000])
def test_order_and_repeats_change_nothing(make, n):
    X, repeats = make.rng.random((n, 3)), make.rng.integers(4, size=n)
    model = KMeans(5, random_state=0, effort="fast").fit(X)
    shuffled = make.rng.permutation(X.repeat(repeats, axis=0))
    np.testing.assert_allclose(
        stability(model, shuffled, 1), stability(model, X, 1, sample_weight=repeats)
    )


def test_it_follows_the_model(make):
    X, groups = make.dirty(300, 3, 4, 0.1)
    clean = X[: len(groups)]
    lengths = make.rng.lognormal(0, 3, (300, 1))
    directions = (np.eye(4)[groups] + make.rng.normal(0, 0.03, (300, 4))) * lengths
    wide = sparse.hstack([sparse.csr_array(clean), sparse.csr_array((300, 5000))], format="csr")
    for model, rows in [
        (RobustKMeans(3), pd.DataFrame(X, columns=list("abcd"))),
        (KMeans(3, metric="mahalanobis"), np.c_[clean, make.rng.normal(0, 1e6, 300)]),
        (KMeans(3, metric="cosine"), directions),
        (KMeans(3), wide),
    ]:
        assert stability(model.set_params(random_state=0).fit(rows), rows, 0).min() > 0.99


def test_a_cluster_without_rows_gets_zero_and_bad_rows_are_refused(make):
    X, groups, _ = make.blobs(90, 3, 2)
    model = KMeans(3, random_state=0).fit(X)
    assert stability(model, X[groups < 2], 0)[2] == 0
    assert stability(model, X[:1], 0).tolist() == [1, 0, 0]
    with pytest.raises(ValueError, match="features"):
        stability(model, X[:, :1])
    X[4, 1] = np.nan
    with pytest.raises(ValueError, match="row 4, column 1"):
        stability(model, X)
