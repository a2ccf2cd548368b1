import numpy as np
import pytest
from sklearn.preprocessing import scale

from metaseed import RobustKMeans


@pytest.mark.parametrize("k", [3, "auto"])
@pytest.mark.parametrize("seed", range(3))
def test_the_top_of_groups_that_differ_by_factors_is_not_flagged(k, seed):
    rng = np.random.default_rng(seed)
    groups = rng.choice(3, 600, p=[0.5, 0.3, 0.2])
    X = scale(rng.lognormal(np.array([[4, 1], [6.5, 2.7], [9, 4.4]])[groups], [0.4, 0.3]))
    assert RobustKMeans(k, random_state=0).fit(X).outliers_.mean() <= 0.03


@pytest.mark.parametrize("k", [4, "auto"])
@pytest.mark.parametrize(("n", "count"), [(20_000, 40), (2000, 200)])
def test_outliers_scattered_over_one_far_region_are_flagged(k, n, count):
    rng = np.random.default_rng(0)
    blobs = 15 * np.eye(4)[rng.integers(4, size=n)] + rng.normal(size=(n, 4))
    X = np.vstack([blobs, rng.uniform(100, 900, (count, 4))])
    model = RobustKMeans(k, random_state=0).fit(X)
    assert model.n_clusters_ == 4
    assert np.flatnonzero(model.outliers_).tolist() == list(range(n, n + count))


@pytest.mark.parametrize(
    ("count", "draw"),
    [
        (60, lambda rng, shape: rng.uniform(500, 700, shape)),
        (30, lambda rng, shape: rng.uniform(30, 80, shape)),
        (30, lambda rng, shape: rng.normal(600, 150, shape)),
    ],
)
def test_many_outliers_in_one_region_do_not_become_clusters(make, count, draw):
    X = np.vstack([make.blobs(300, 4, 4)[0], draw(make.rng, (count, 4))])
    model = RobustKMeans(range(1, 20), random_state=0).fit(X)
    assert model.n_clusters_ == 4
    assert np.flatnonzero(model.outliers_).tolist() == list(range(300, 300 + count))
