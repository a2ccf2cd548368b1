"""All that metaseed takes from scikit-learn's private modules."""

from sklearn.utils._openmp_helpers import _openmp_effective_n_threads
from sklearn.utils._param_validation import Interval, StrOptions, validate_parameter_constraints

__all__ = [
    "Interval",
    "StrOptions",
    "allowed_threads",
    "validate_parameter_constraints",
]


def allowed_threads() -> int:
    """The cores that scikit-learn may use here: `threadpool_limits` and OMP_NUM_THREADS count."""
    return int(_openmp_effective_n_threads(only_physical_cores=False))
