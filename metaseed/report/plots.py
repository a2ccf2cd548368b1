"""Plots of fitted estimators. Each draws on the axes that it is given, or on new ones."""

from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from numpy import ndarray
from scipy.sparse import issparse
from sklearn.decomposition import PCA
from sklearn.preprocessing import normalize
from sklearn.utils.validation import check_array, check_is_fitted

from metaseed.report.page import plot_text

_MOST_DRAWN = 10_000  # ordinary rows, and as many outliers
_MOST_NUMBERED = 30  # centres


def plot_clusters(model: Any, X: Any, ax: Axes | None = None) -> Axes:
    """Rows coloured by cluster, outliers as crosses, and the centres.

    More than two columns are projected on the principal axes of the rows that are not outliers.
    Of very many rows, a sample is drawn.
    """
    check_is_fitted(model)
    if hasattr(model, "detect"):
        labels, outliers = (np.asarray(part) for part in model.detect(X)[:2])
    else:
        labels = np.asarray(model.predict(X))
        outliers = np.zeros(len(labels), bool)
    drawn = np.sort(np.concatenate([_some(~outliers & (labels >= 0)), _some(outliers)]))
    labels, outliers = labels[drawn], outliers[drawn]
    rows = check_array(X, accept_sparse="csr", ensure_all_finite=False)[drawn].astype(float)
    if not issparse(rows):  # a missing value is drawn at its centre's value
        rows = np.where(np.isnan(rows), model.cluster_centers_[labels], rows)
    points, centers, titles = _plane(model, rows, labels, outliers)

    ax = _axes(ax)
    palette = colormaps["tab10" if len(centers) <= 10 else "tab20"]
    colors = palette(labels % palette.N)
    size = float(np.clip(4000 / len(points), 3, 24))
    x, y = points.T
    ax.scatter(x[~outliers], y[~outliers], s=size, c=colors[~outliers], linewidths=0, alpha=0.8)
    if outliers.any():
        ax.scatter(x[outliers], y[outliers], s=24, c=colors[outliers], marker="x", label="outliers")
    numbered = len(centers) <= _MOST_NUMBERED
    ax.scatter(
        centers[:, 0],
        centers[:, 1],
        s=170 if numbered else 16,
        c="white",
        edgecolors="black",
        label="centres",
    )
    for number, (x, y) in enumerate(centers if numbered else ()):
        ax.text(x, y, str(number), ha="center", va="center_baseline", fontsize=8)
    ax.set(xlabel=titles[0], ylabel=titles[1])
    ax.legend()
    return ax


def plot_k_curve(model: Any, ax: Axes | None = None) -> Axes:
    """The support for each k that was tried, which decided; the SSE behind it; and the answer."""
    selection = getattr(model, "k_selection_", None)
    if selection is None:
        raise ValueError("There is no k curve: fit with n_clusters='auto' or a range first.")
    ax, defined = _axes(ax), selection.k_values > 1
    curve, title = selection.support, "support for this many groups"
    if curve is None:  # a model from before there was one
        curve, title = selection.scores, "Calinski–Harabasz index"
    ax.plot(selection.k_values[defined], curve[defined], marker=".")
    behind = ax.twinx()
    behind.plot(selection.k_values, selection.sse, color="gray", linewidth=1)
    behind.set(ylabel="SSE (gray)", yscale="log" if selection.sse.all() else "linear")
    label = f"k = {selection.k}"
    if not selection.separated:
        label = f"no clearly separated groups; try k = {selection.best_k}"
    ax.axvline(selection.best_k, color="black", linestyle="--", linewidth=1, label=label)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set(xlabel="number of clusters", ylabel=title)
    ax.legend()
    return ax


def plot_convergence(run: Any, ax: Axes | None = None, label: str | None = None) -> Axes:
    """The best so far: of an estimator against seconds, or of `minimize` against evaluations."""
    if hasattr(run, "history"):
        x, y, titles = run.history.n_evals, run.history.best, ("evaluations", "best value")
    else:
        check_is_fitted(run, "history_")
        x, y, titles = run.history_.seconds, run.history_.sse, ("seconds", "SSE")
    ax = _axes(ax)
    ax.step(x, y, where="post", marker=".", label=label)
    ax.set(xlabel=titles[0], ylabel=titles[1])
    if label is not None:
        ax.legend()
    return ax


def _axes(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    from matplotlib import pyplot  # it picks a back end, which given axes do not need

    return pyplot.subplots(layout="constrained")[1]


def _some(mask: ndarray) -> ndarray:
    rows = np.flatnonzero(mask)
    return np.random.default_rng(0).choice(rows, min(len(rows), _MOST_DRAWN), replace=False)


def _plane(
    model: Any, rows: Any, labels: ndarray, outliers: ndarray
) -> tuple[ndarray, ndarray, list[str]]:
    """Two coordinates for the rows and for the centres, and their names."""
    centers, d = np.asarray(model.cluster_centers_, float), rows.shape[1]
    metric = getattr(model, "metric", "euclidean")
    rows = normalize(rows) if metric == "cosine" else rows
    if d <= 2:
        rows = rows.toarray() if issparse(rows) else rows
        given = getattr(model, "feature_names_in_", ["column 0", "column 1"])
        names = [*map(plot_text, given[:d]), "cluster"][:2]
        numbers = np.arange(len(centers))
        return np.c_[rows, labels][:, :2], np.c_[centers, numbers][:, :2], names
    usual = ~outliers if (~outliers).sum() > 2 else np.ones_like(outliers)
    if metric == "mahalanobis":  # or the column with the largest unit would fill the picture
        rows = rows.toarray() if issparse(rows) else rows
        spreads = rows[usual].std(axis=0)
        rows, centers = (part / np.where(spreads > 0, spreads, 1) for part in (rows, centers))
    solver = "arpack" if issparse(rows) else "randomized"
    axes = PCA(2, svd_solver=solver, random_state=0).fit(rows[usual])
    shares = enumerate(axes.explained_variance_ratio_, 1)
    names = [f"principal axis {i} ({share:.0%} of the variance)" for i, share in shares]
    return axes.transform(rows), axes.transform(centers), names
