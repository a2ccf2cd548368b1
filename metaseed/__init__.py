"""K-means with a lower SSE, sooner: a pluggable optimizer searches, one shared stage finishes."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from metaseed.cluster.detector import OutlierDetector
    from metaseed.cluster.fit.problem import CentroidProblem
    from metaseed.cluster.kmeans import KMeans, seed_centers
    from metaseed.cluster.minibatch import MiniBatchKMeans
    from metaseed.cluster.robust import RobustKMeans
    from metaseed.optimize import (
        Optimizer,
        Problem,
        check_optimizer,
        list_optimizers,
        minimize,
        register_optimizer,
    )
    from metaseed.study import compare

__version__ = "0.1.0"
__all__ = [
    "CentroidProblem",
    "KMeans",
    "MiniBatchKMeans",
    "Optimizer",
    "OutlierDetector",
    "Problem",
    "RobustKMeans",
    "check_optimizer",
    "compare",
    "list_optimizers",
    "minimize",
    "register_optimizer",
    "seed_centers",
]

# Names load on first use, so that `metaseed --help` pays for neither numba nor scikit-learn.
_MODULES = {
    "CentroidProblem": "cluster.fit.problem",
    "KMeans": "cluster.kmeans",
    "MiniBatchKMeans": "cluster.minibatch",
    "OutlierDetector": "cluster.detector",
    "RobustKMeans": "cluster.robust",
    "compare": "study",
    "seed_centers": "cluster.kmeans",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'metaseed' has no attribute {name!r}")
    value = getattr(import_module(f"metaseed.{_MODULES.get(name, 'optimize')}"), name)
    globals()[name] = value
    return value


def __dir__() -> list[str]:
    return sorted(__all__)
