"""A clustering problem that needs no file."""

import numpy as np

import metaseed
from metaseed.optimize import require_count


def blobs(
    k: int = 8,
    rows: int = 300,
    features: int = 2,
    refine: bool | str = True,
    seed: int = 0,
    objective: str = "sse",
) -> metaseed.Problem:
    """Return the search for k centres in 2k overlapping Gaussian groups of unequal sizes."""
    for name, value in ("k", k), ("rows", rows), ("features", features):
        require_count(name, value, 1)
    rng = np.random.default_rng(seed)
    groups = rng.choice(2 * k, rows, p=rng.dirichlet(np.full(2 * k, 2.0)))
    side = 4 * (2 * k) ** (1 / features)
    X = rng.uniform(0, side, (2 * k, features))[groups] + rng.standard_normal((rows, features))
    problem = metaseed.CentroidProblem(X, k, refine, objective)
    problem.name = f"blobs:k={k}:rows={rows}:features={features}:refine={refine}:seed={seed}"
    problem.name += f":objective={objective}" * (objective != "sse")
    return problem
