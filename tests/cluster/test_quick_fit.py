import numpy as np
import pytest
from missing_values import blanked
from sklearn.metrics import adjusted_rand_score

from metaseed import KMeans
from metaseed.cluster.fit.budget import Budget
from metaseed.cluster.quick_fit import quick_fit
from metaseed.engine.geometry.euclidean import Geometry
from metaseed.engine.geometry.mahalanobis import Mahalanobis
from metaseed.engine.geometry.observed import Observed
from metaseed.engine.geometry.spherical import Spherical
from metaseed.engine.rows.dense import Rows


@pytest.mark.parametrize("geometry", [Geometry(), Spherical(), Observed(), Mahalanobis()], ids=repr)
def test_it_finds_separated_groups_in_any_geometry(make, geometry):
    groups = np.arange(600) % 6
    X = 20 * np.eye(6).repeat(5, axis=1)[groups] + make.rng.normal(size=(600, 30))
    rows = geometry.view(Rows(blanked(X, 0.1) if isinstance(geometry, Observed) else X))
    centers, fitted = quick_fit(rows, 6, geometry, Budget.of(), make.rng)
    assert adjusted_rand_score(groups, fitted.nearest(rows, centers)) == 1


def test_it_keeps_size_limits(make):
    X = make.rng.lognormal(size=(600, 2))
    limited = KMeans(4, equal_sizes=True, random_state=0).fit(X).model_.geometry
    rows = limited.view(Rows(X))
    centers, fitted = quick_fit(rows, 4, limited, Budget.of(), make.rng)
    np.testing.assert_allclose(np.bincount(fitted.nearest(rows, centers)), 150, atol=8)
