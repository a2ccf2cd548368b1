"""The sample lives in the engine."""

from metaseed.engine.reduce.sample import Sample, size_for

__all__ = ["Sample", "size_for"]
