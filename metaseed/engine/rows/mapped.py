"""Rows that are computed from others on demand, a block at a time."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy import ndarray

from metaseed.engine.rows.blocks import frozen
from metaseed.engine.rows.dense import Rows


class MappedRows(Rows):
    """`function` maps a block of the `source` rows to a new one of the same shape, in `dtype`."""

    in_kernel_layout = False

    def __init__(self, source: Rows, function: Callable[[ndarray], ndarray], dtype: Any) -> None:
        super().__init__(source.X, None, source.threads)
        self._carry_from(source)
        vars(self).update(dtype=np.dtype(dtype))
        self._source, self._function = source, function

    def copy_for_user(self) -> Any:
        return np.array(self.block(slice(None)))

    def block(self, span: slice | ndarray) -> ndarray:
        return frozen(self._function(self._source.block(span)))
