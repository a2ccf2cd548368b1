"""Optional replacements for some of numba's passes, which cut compile time to about a third.

They subclass numba's private classes, so `jit.settings` enables them only for tested versions.
"""
