import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import sparse

from metaseed import KMeans, RobustKMeans, minimize
from metaseed.report.plots import plot_clusters, plot_convergence, plot_k_curve
from metaseed_test_functions import booth


@pytest.fixture
def ax():
    return Figure().subplots()


def test_two_columns_are_drawn_as_they_are(make, ax):
    X = pd.DataFrame(make.dirty(200, 3, 2)[0], columns=["$ spent, in $", "visits"])
    model = RobustKMeans(3, random_state=0).fit(X)
    assert plot_clusters(model, X, ax) is ax
    usual, outliers, centers = (dots.get_offsets() for dots in ax.collections)
    np.testing.assert_array_equal(usual, X[~model.outliers_])
    np.testing.assert_array_equal(outliers, X[model.outliers_])
    np.testing.assert_array_equal(centers, model.cluster_centers_)
    assert ax.get_ylabel() == "visits"
    ax.figure.draw_without_rendering()


@pytest.mark.parametrize(("d", "form"), [(1, np.asarray), (20, np.asarray), (20, sparse.csr_array)])
def test_other_widths_keep_the_centres_apart(make, ax, d, form):
    X = form(make.blobs(30_000, 3, d)[0])
    plot_clusters(KMeans(3, random_state=0).fit(X), X, ax)
    points, centers = (dots.get_offsets().data for dots in ax.collections)
    assert points.shape == (10_000, 2)
    assert np.linalg.norm(centers - np.roll(centers, 1, axis=0), axis=1).min() > 9


def test_the_k_curve_marks_the_answer(make, ax):
    X = make.blobs(100, 4, 2)[0]
    model = KMeans("auto", random_state=0).fit(X)
    curve, mark = plot_k_curve(model, ax).lines
    assert curve.get_xdata()[curve.get_ydata().argmax()] == mark.get_xdata()[0] == 4
    with pytest.raises(ValueError, match="no k curve"):
        plot_k_curve(KMeans(4).fit(X), ax)


def test_convergence_ends_at_the_result(make, ax):
    model = KMeans(8, random_state=0).fit(make.rng.random((500, 2)))
    result = minimize(booth, "pso", max_evals=200, random_state=0)
    fitted, minimized = plot_convergence(result, plot_convergence(model, ax)).lines
    assert fitted.get_ydata()[-1] == model.inertia_
    assert minimized.get_ydata()[-1] == result.fun
