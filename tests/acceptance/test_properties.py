"""What holds for every fit, checked by plain numpy on generated inputs."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist
from sklearn.preprocessing import normalize

from metaseed import KMeans

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

SHAPES = {
    "normal": lambda rng, size: rng.normal(size=size),
    "heavy tails": lambda rng, size: rng.standard_cauchy(size),
    "ties": lambda rng, size: rng.integers(3, size=size),
    "offset": lambda rng, size: rng.normal(size=size) + 1e4 * rng.integers(2, size=size[1]),
    "mostly zero": lambda rng, size: rng.random(size) * (rng.random(size) < 0.05),
}


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(
    seed=st.integers(0, 2**31),
    n=st.integers(1, 300),
    d=st.sampled_from([1, 2, 3, 5, 17, 70, 150]),
    k=st.integers(1, 40),
    shape=st.sampled_from(list(SHAPES)),
    scale=st.sampled_from([1, 1e-25, 1e15]),
    dtype=st.sampled_from([np.float32, np.float64]),
    form=st.sampled_from([np.array, csr_array]),
    metric=st.sampled_from(["euclidean", "cosine"]),
    optimizer=st.sampled_from(["memetic", "gfpa", None]),
    weighted=st.booleans(),
    from_array=st.booleans(),
)
def test_every_fit_is_a_fixed_point_no_worse_than_its_init(
    seed, n, d, k, shape, scale, dtype, form, metric, optimizer, weighted, from_array
):
    rng, k = np.random.default_rng(seed), min(k, n)
    X = (SHAPES[shape](rng, (n, d)) * scale).astype(dtype)
    weights = rng.choice([0, 0.1, 1, 30], n) if weighted else np.ones(n)
    X[0, 0], weights[0] = X[0, 0] or scale, 1
    picked = rng.choice(np.flatnonzero(X.any(axis=1)), k)
    init = X[picked] if from_array else "k-means++"
    model = KMeans(k, optimizer=optimizer, metric=metric, init=init, effort="fast", random_state=0)
    model.fit(form(X), sample_weight=weights if weighted else None)

    rows, centers, labels = X.astype(float), model.cluster_centers_, model.labels_
    blur = 0.0  # rounding of a squared distance
    if metric == "cosine":
        rows, weights = normalize(rows / scale), weights * X.any(axis=1)
        blur = 20 * np.finfo(dtype).eps
    squares = cdist(rows, centers, "sqeuclidean")
    own, blur = squares[np.arange(n), labels], blur + 1e-28 * (rows**2).sum(axis=1).max()
    assert (own <= squares.min(axis=1) * (1 + 1e-9) + blur).all()
    assert_allclose(model.inertia_, weights @ own, rtol=1e-9, atol=blur * weights.sum())
    assert model.converged_
    for c in np.unique(labels[weights > 0]):
        mean = np.average(rows[labels == c], axis=0, weights=weights[labels == c])
        length = np.linalg.norm(mean) if metric == "cosine" else 1
        resolution = 1e-9 if dtype == np.float64 else 1e-6
        assert_allclose(centers[c] * length, mean, atol=resolution * abs(rows[labels == c]).max())
    if from_array:
        start = weights @ cdist(rows, rows[picked], "sqeuclidean").min(axis=1)
        assert model.inertia_ <= start * (1 + 1e-9) + blur * weights.sum()
