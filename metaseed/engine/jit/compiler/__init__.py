"""Replacements for some of numba's passes, which shorten compilation."""
