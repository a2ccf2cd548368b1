"""The earlier names of the pre-filter."""

from metaseed.cluster.outliers.prefilter import Prefiltered as Screened
from metaseed.cluster.outliers.prefilter import prefilter as screen

__all__ = ["Screened", "screen"]
