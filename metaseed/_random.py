"""One reading of `random_state`."""

from numbers import Integral
from typing import Any

import numpy as np


def as_generator(random_state: Any) -> np.random.Generator:
    """A generator of its own. As in scikit-learn, None draws on numpy's global state."""
    if isinstance(random_state, np.random.Generator):
        return np.random.default_rng(random_state.integers(2**63))
    if random_state is None or isinstance(random_state, np.random.RandomState):
        source: Any = random_state or np.random
        return np.random.default_rng(source.randint(2**63 - 1, dtype=np.int64))
    if not (isinstance(random_state, Integral) and int(random_state) >= 0):
        raise ValueError(
            "random_state must be None, a whole number from 0 up or a numpy generator, "
            f"not {random_state!r}."
        )
    return np.random.default_rng(int(random_state))
