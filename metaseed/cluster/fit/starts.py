"""Initial centres: the forms of `init`."""

from typing import Any

import numpy as np
from numpy import ndarray
from scipy.sparse import issparse
from sklearn.utils import check_array

from metaseed.engine.rows.dense import Rows


def is_array(init: Any) -> bool:
    return not isinstance(init, str) and not callable(init)


def initial_centers(init: Any, rows: Rows, k: int, rng: np.random.Generator) -> ndarray:
    """One start from `init`: "random", a callable or an array."""
    if isinstance(init, str):
        probabilities = None if rows.weights is None else rows.weights / rows.weights.sum()
        too_few = probabilities is not None and np.count_nonzero(probabilities) < k
        chosen = rng.choice(rows.n_rows, k, replace=bool(too_few), p=probabilities)
        return rows.block(np.sort(chosen)).copy()
    if callable(init):
        rows.check_finite()
        random_state = np.random.RandomState(rng.integers(2**32))
        init = init(rows.copy_for_user(), k, random_state=random_state)
    init = init.toarray() if issparse(init) else init
    if np.ndim(init) != 2:
        raise ValueError(f"init must have shape (n_clusters, n_features), not {np.shape(init)}.")
    centers = check_array(init, dtype=rows.dtype, order="C", copy=True, input_name="init")
    if not float(np.abs(centers).max()) < 1e150:
        raise ValueError("init holds values so large that their squares overflow float64.")
    if centers.shape != (k, rows.n_features):
        wanted = f"clusters {k}" if len(centers) != k else f"features of the data {rows.n_features}"
        shape = f"The shape of the initial centers {centers.shape}"
        raise ValueError(f"{shape} does not match the number of {wanted}.")
    return centers
