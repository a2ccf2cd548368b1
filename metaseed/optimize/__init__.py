"""Optimizers, the problems that they search, and the driver that stands between the two."""

from metaseed.optimize.conformance import ConformanceError, check_optimizer
from metaseed.optimize.driver import Result, State, minimize
from metaseed.optimize.loops import from_loop
from metaseed.optimize.optimizer import Optimizer
from metaseed.optimize.parameters import require_count, require_number
from metaseed.optimize.problem import Problem
from metaseed.optimize.registry import list_optimizers, register_optimizer, resolve_optimizer

__all__ = [
    "ConformanceError",
    "Optimizer",
    "Problem",
    "Result",
    "State",
    "check_optimizer",
    "from_loop",
    "list_optimizers",
    "minimize",
    "register_optimizer",
    "require_count",
    "require_number",
    "resolve_optimizer",
]
